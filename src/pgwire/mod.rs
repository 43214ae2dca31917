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
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio_rustls::TlsAcceptor;

use crate::error::fail;
use crate::listen::{Listener, Shutdown};
use crate::reload::{Generation, Live};
use crate::sql::Dialect;
use crate::{Broker, Error, ErrorKind, Result};

/// The process id and the secret with which a client can cancel its query.
type CancelKey = (i32, i32);

pub(crate) struct Port {
    live: Live,
    shutdown: Shutdown,
    /// Salting is slow, so they are kept for as long as the settings that they came from.
    passwords: Mutex<(Weak<Generation>, Arc<startup::Passwords>)>,
    running: Mutex<HashMap<CancelKey, Arc<Notify>>>,
    /// What a shard reports to a new client.
    defaults: OnceCell<Vec<(&'static str, String)>>,
}

impl Port {
    pub fn new(live: Live, shutdown: Shutdown) -> Result<Self> {
        let (broker, current) = (live.broker(), live.current());
        if broker.dialect() != Dialect::Postgres {
            fail!(Settings, "--pg-listen needs PostgreSQL shards, and these are {}", broker.dialect().name());
        }
        let passwords = Mutex::new((Arc::downgrade(&current), Arc::new(startup::Passwords::new(&current.settings))));
        Ok(Self { live, shutdown, passwords, running: Mutex::default(), defaults: OnceCell::new() })
    }

    fn broker(&self) -> Broker {
        self.live.broker()
    }

    fn tls(&self) -> Option<TlsAcceptor> {
        let mut config = Arc::unwrap_or_clone(self.live.current().tls.clone()?);
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Some(TlsAcceptor::from(Arc::new(config)))
    }

    fn passwords(&self) -> Arc<startup::Passwords> {
        let (current, mut kept) = (self.live.current(), self.passwords.lock());
        if !kept.0.ptr_eq(&Arc::downgrade(&current)) {
            *kept = (Arc::downgrade(&current), Arc::new(startup::Passwords::new(&current.settings)));
        }
        kept.1.clone()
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
