//! A bounded pool whose places can be reserved before any connection is made, so that shards connect all at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Connection, Engine, Lifetime};
use crate::settings::keys;
use crate::{Error, ErrorKind, Result};

pub(super) type Lease = managed::Object<Manager>;

#[derive(Clone)]
pub(super) struct Pool {
    pub shard: Arc<str>,
    connections: managed::Pool<Manager>,
    places: Arc<Semaphore>,
    pub lifetime: Lifetime,
    /// Set when a connection fails. All the pools of one endpoint share it.
    has_failed: Arc<AtomicBool>,
}

/// The right to one connection of a pool.
pub(crate) struct Permit {
    pub(super) pool: Pool,
    _place: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(
        shard: Arc<str>,
        manager: Manager,
        size: usize,
        lifetime: Lifetime,
        has_failed: Arc<AtomicBool>,
    ) -> Self {
        // The connection used last has the warmest caches.
        let builder = managed::Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo);
        let connections = builder.build().expect("no timeout needs a runtime");
        Self { shard, connections, places: Arc::new(Semaphore::new(size)), lifetime, has_failed }
    }

    pub fn pipelines(&self) -> bool {
        self.connections.manager().engine.pipelines()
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
    pub fn note_loss(&self) {
        self.has_failed.store(true, Relaxed);
        self.close_idle(Duration::ZERO);
    }

    /// Closes the connections that nobody has taken for this long.
    pub fn close_idle(&self, age: Duration) {
        self.connections.retain(|_, metrics| metrics.last_used() < age);
    }

    pub fn status(&self) -> deadpool::Status {
        self.connections.status()
    }
}

pub(super) struct Manager {
    pub engine: Arc<dyn Engine>,
    pub connect_timeout: Duration,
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
