//! PostgreSQL's wire protocol, before PostgreSQL shards.
//!
//! The `pgwire` crate negotiates TLS, frames the messages and checks SCRAM. A client's settings, savepoints and
//! cursors live here, above [the session layer](crate::wire).

mod command;
mod copy;
mod cursor;
mod estimates;
mod execute;
mod extended;
mod link;
mod nesting;
mod parameters;
mod prepared;
mod rows;
mod session;
mod set_config;
mod startup;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::broker::Snapshots;
use crate::listen::{Listener, Shutdown};
use crate::reload::{Generation, Live};
use crate::sql::Dialect;
use crate::{Error, ErrorKind, Result, wire};

/// What `pg_export_snapshot()` gave, and the user to whom.
type SnapshotId = (String, Option<String>);

pub(crate) struct Port {
    shared: Arc<wire::Port>,
    /// Salting is slow, so they are kept for as long as the settings that they came from.
    passwords: Mutex<(Weak<Generation>, Arc<startup::Passwords>)>,
    /// What a shard reports to a new client.
    defaults: OnceCell<Vec<(&'static str, String)>>,
    exported: Mutex<HashMap<SnapshotId, Weak<Snapshots>>>,
}

impl Port {
    pub fn new(live: Live, shutdown: Shutdown) -> Result<Self> {
        let current = live.current();
        let passwords = Mutex::new((Arc::downgrade(&current), Arc::new(startup::Passwords::new(&current.settings))));
        let shared = wire::Port::new(Dialect::Postgres, live, shutdown)?;
        Ok(Self { shared, passwords, defaults: OnceCell::new(), exported: Mutex::default() })
    }

    fn passwords(&self) -> Arc<startup::Passwords> {
        let (current, mut kept) = (self.shared.live.current(), self.passwords.lock());
        if !kept.0.ptr_eq(&Arc::downgrade(&current)) {
            *kept = (Arc::downgrade(&current), Arc::new(startup::Passwords::new(&current.settings)));
        }
        kept.1.clone()
    }

    pub async fn serve(self, listener: Listener) {
        let port = Arc::new(self);
        listener.serve(port.shared.shutdown.clone(), |stream| startup::converse(port.clone(), stream)).await;
    }
}

/// An error with the SQLSTATE that PostgreSQL gives for the same mistake.
fn refusal(sqlstate: &str, message: impl std::fmt::Display) -> Error {
    ErrorKind::BadRequest.error(message).with_sqlstate(sqlstate)
}
