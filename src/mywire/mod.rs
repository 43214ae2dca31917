//! MySQL's wire protocol, before MySQL or MariaDB shards. A client's variables and prepared statements live here, above
//! [the session layer](crate::wire).
//!
//! `DEPRECATE_EOF`, `SESSION_TRACK`, `QUERY_ATTRIBUTES` and compression are not offered, and every client does without.

mod charset;
mod command;
mod execute;
mod handshake;
mod link;
mod packet;
mod params;
mod prepared;
mod rewrite;
mod server;
mod session;
mod show;
mod sql_mode;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::listen::{Listener, Shutdown};
use crate::reload::Live;
use crate::sql::Dialect;
use crate::{Error, ErrorKind, Result, wire};

pub(crate) struct Port {
    shared: Arc<wire::Port>,
    server: OnceCell<server::Server>,
}

impl Port {
    pub fn new(live: Live, shutdown: Shutdown) -> Result<Self> {
        Ok(Self { shared: wire::Port::new(Dialect::MySql, live, shutdown)?, server: OnceCell::new() })
    }

    pub async fn serve(self, listener: Listener) {
        let port = Arc::new(self);
        listener.serve(port.shared.shutdown.clone(), |stream| handshake::converse(port.clone(), stream)).await;
    }
}

/// An error with the number and SQLSTATE that MySQL gives for the same mistake.
fn refusal((number, sqlstate): (u16, &str), message: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.error(message).with_sqlstate(sqlstate).with_number(number)
}

/// As a shard's session reads it, whose mode always has backslash escapes.
fn literal(text: &str) -> String {
    mysql_common::Value::from(text).as_sql(false)
}
