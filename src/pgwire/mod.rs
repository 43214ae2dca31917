//! PostgreSQL's wire protocol, before PostgreSQL shards.
//!
//! The `pgwire` crate negotiates TLS, frames the messages and checks SCRAM. A client holds no shard connection between
//! statements: its transaction, settings and cursors live here, and each query takes its own snapshot.

mod command;
mod cursor;
mod execute;
mod extended;
mod link;
mod parameters;
mod rows;
mod session;
mod startup;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio_rustls::TlsAcceptor;

use crate::access::Users;
use crate::error::fail;
use crate::listen::{Listener, Shutdown};
use crate::sql::Dialect;
use crate::{Broker, Error, ErrorKind, Result, tls};

/// The process id and the secret with which a client can cancel its query.
type CancelKey = (i32, i32);

pub(crate) struct Port {
    broker: Broker,
    users: Arc<Users>,
    shutdown: Shutdown,
    tls: Option<TlsAcceptor>,
    passwords: Arc<startup::Passwords>,
    running: Mutex<HashMap<CancelKey, Arc<Notify>>>,
    /// What a shard reports to a new client.
    defaults: OnceCell<Vec<(&'static str, String)>>,
}

impl Port {
    pub fn new(broker: Broker, users: Arc<Users>, shutdown: Shutdown) -> Result<Self> {
        if broker.dialect() != Dialect::Postgres {
            fail!(Settings, "--pg-listen needs PostgreSQL shards, and these are {}", broker.dialect().name());
        }
        let tls = tls::server_config(broker.settings())?.map(|mut config| {
            config.alpn_protocols = vec![b"postgresql".to_vec()];
            TlsAcceptor::from(Arc::new(config))
        });
        let passwords = Arc::new(startup::Passwords::new(broker.settings()));
        Ok(Self { broker, users, shutdown, tls, passwords, running: Mutex::default(), defaults: OnceCell::new() })
    }

    pub async fn serve(self, listener: Listener) {
        let port = Arc::new(self);
        listener.serve(port.shutdown.clone(), |stream| startup::converse(port.clone(), stream)).await;
    }
}

/// An error with the SQLSTATE that PostgreSQL gives for the same mistake.
fn refusal(sqlstate: &str, message: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.error(message).with_sqlstate(sqlstate)
}
