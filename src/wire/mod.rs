//! The session layer of the PostgreSQL and MySQL ports: all that does not depend on a protocol's bytes or a dialect.
//!
//! ```text
//! pgwire ─┐           client       its user, transaction, cancelling and log lines
//!         ├─▶ wire    statements   what it has prepared                              ─▶ broker
//! mywire ─┘           rows         results, as the port encodes them
//! ```
//!
//! A client holds no shard connection between statements, unless it asks for REPEATABLE READ.

mod client;
mod outbox;
mod rows;
mod statements;
mod words;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use client::{Client, Handle, Isolation};
pub(crate) use outbox::Outbox;
use parking_lot::Mutex;
pub(crate) use rows::Rows;
pub(crate) use statements::Statements;
use tokio_rustls::TlsAcceptor;
pub(crate) use words::{Words, edited, items, statements};

use crate::error::fail;
use crate::listen::Shutdown;
use crate::reload::Live;
use crate::sql::Dialect;
use crate::{Broker, Query, Result};

/// What the clients of one listener share.
pub(crate) struct Port {
    /// The route's name in metrics.
    name: &'static str,
    pub live: Live,
    pub shutdown: Shutdown,
    clients: Mutex<HashMap<u32, Arc<Handle>>>,
}

impl Port {
    pub fn new(dialect: Dialect, live: Live, shutdown: Shutdown) -> Result<Arc<Self>> {
        let (name, flag) =
            if dialect == Dialect::Postgres { ("postgres", "--pg-listen") } else { ("mysql", "--mysql-listen") };
        let shards = live.broker().dialect();
        if shards != dialect {
            fail!(Settings, "{flag} needs {} shards, and these are {}", dialect.name(), shards.name());
        }
        Ok(Arc::new(Self { name, live, shutdown, clients: Mutex::default() }))
    }

    pub fn broker(&self) -> Broker {
        self.live.broker()
    }

    pub fn tls(&self, protocols: &[&[u8]]) -> Option<TlsAcceptor> {
        let mut config = Arc::unwrap_or_clone(self.live.current().tls.clone()?);
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Some(TlsAcceptor::from(Arc::new(config)))
    }

    pub fn client(&self, id: u32) -> Option<Arc<Handle>> {
        self.clients.lock().get(&id).cloned()
    }

    /// The cells of a short query that reads no sharded table, as text.
    pub async fn ask(&self, query: &Query) -> Result<Vec<Vec<Option<String>>>> {
        Ok(text_cells(&self.broker().answer_on_any_server(query).await?))
    }
}

pub(crate) fn text_cells(page: &crate::Page) -> Vec<Vec<Option<String>>> {
    let text = |cell| match cell {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    page.rows()
        .map(|row| serde_json::from_str::<Vec<_>>(row).unwrap_or_default().into_iter().map(text).collect())
        .collect()
}
