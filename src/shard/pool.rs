//! A bounded pool whose places can be reserved before any connection is made, so that shards connect all at once.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Connection, Engine};
use crate::settings::keys;
use crate::{Error, ErrorKind, Result};

pub(super) type Lease = managed::Object<Manager>;

#[derive(Clone)]
pub(super) struct Pool {
    pub shard: Arc<str>,
    connections: managed::Pool<Manager>,
    places: Arc<Semaphore>,
    pub closing: CancellationToken,
    pub sessions: TaskTracker,
}

/// The right to one connection of a pool.
pub(crate) struct Permit {
    pub(super) pool: Pool,
    _place: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(shard: Arc<str>, engine: Arc<dyn Engine>, size: usize, connect_timeout: Duration) -> Self {
        let builder = managed::Pool::builder(Manager { engine, connect_timeout }).max_size(size);
        // The connection used last has the warmest caches.
        let connections = builder.queue_mode(QueueMode::Lifo).build().expect("no timeout needs a runtime");
        let (closing, sessions) = Default::default();
        Self { shard, connections, places: Arc::new(Semaphore::new(size)), closing, sessions }
    }

    pub async fn permit(&self) -> Permit {
        Permit { pool: self.clone(), _place: self.places.clone().acquire_owned().await.expect("it is never closed") }
    }

    pub async fn lease(&self) -> Result<Lease> {
        self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => ErrorKind::Internal.error(other),
        })
    }

    /// When one connection turns out dead, the shard has probably restarted and the rest are dead too.
    pub fn drop_idle(&self) {
        self.connections.retain(|_, _| false);
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.sessions.close();
        self.sessions.wait().await;
    }

    pub fn status(&self) -> deadpool::Status {
        self.connections.status()
    }
}

pub(super) struct Manager {
    engine: Arc<dyn Engine>,
    connect_timeout: Duration,
}

impl managed::Manager for Manager {
    type Type = Box<dyn Connection>;
    type Error = Error;

    async fn create(&self) -> Result<Self::Type> {
        let (timeout, key) = (self.connect_timeout, keys::CONNECT_TIMEOUT);
        let late = |_| ErrorKind::Unavailable.error(format_args!("it took no connection within {timeout:?} ({key})"));
        tokio::time::timeout(timeout, self.engine.connect()).await.map_err(late)?
    }

    async fn recycle(&self, connection: &mut Self::Type, _: &Metrics) -> RecycleResult<Error> {
        if connection.is_reusable() { Ok(()) } else { Err(RecycleError::message("closed")) }
    }
}
