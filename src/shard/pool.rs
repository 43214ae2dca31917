//! A bounded pool whose places can be reserved before any connection is made, so that shards connect all at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::health::{Health, Prober};
use super::{Connection, Engine, Lifetime, Opening, Position, Stamp, snapshot_ended};
use crate::{Error, ErrorKind, Result};

pub(super) type Lease = managed::Object<Manager>;

#[derive(Clone)]
pub(super) struct Pool {
    pub site: Arc<Site>,
    connections: managed::Pool<Manager>,
    places: Arc<Semaphore>,
    /// Each user's share of the places.
    shares: Arc<Mutex<HashMap<String, Arc<Semaphore>>>>,
    pub prober: Arc<Prober>,
}

/// What all the pools of one primary or replica share.
pub(super) struct Site {
    pub name: Arc<str>,
    /// Its name in metrics.
    pub label: Arc<str>,
    pub lifetime: Lifetime,
    pub health: Arc<Health>,
    /// Set when a connection fails.
    pub has_failed: AtomicBool,
    /// What a replica was last proved to have applied. A crash can take it back to before that.
    pub applied: Mutex<Option<Position>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Rows,
    /// Short statements that read no table of the user's.
    Side,
}

/// The right to one connection of a pool.
pub(crate) struct Permit {
    pub(super) pool: Pool,
    _places: (Option<OwnedSemaphorePermit>, OwnedSemaphorePermit),
}

/// How many of these places one of several users may take.
pub(crate) fn user_share(places: usize) -> usize {
    (places * 3 / 4).max(1)
}

impl Pool {
    pub fn new(site: Arc<Site>, engine: Arc<dyn Engine>, purpose: Purpose, size: usize, prober: Arc<Prober>) -> Self {
        Self::of(Manager { engine, site, purpose, only: None }, size, prober)
    }

    /// A pool of one new connection, whose sessions all read in the snapshot that it takes now.
    pub async fn with_kept_snapshot(&self) -> Result<Self> {
        let (site, engine) = (self.site.clone(), self.connections.manager().engine.clone());
        let mut connection = site.health.connect(&*engine).await?;
        connection.keep_snapshot().await?;
        let manager = Manager { engine, site, purpose: Purpose::Rows, only: Some(Some(connection).into()) };
        Ok(Self::of(manager, 1, self.prober.clone()))
    }

    fn of(manager: Manager, size: usize, prober: Arc<Prober>) -> Self {
        let site = manager.site.clone();
        // The connection used last has the warmest caches.
        let builder = managed::Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo);
        let connections = builder.build().expect("no timeout needs a runtime");
        Self { site, connections, places: Arc::new(Semaphore::new(size)), shares: Arc::default(), prober }
    }

    /// Whether no other connection could take the place of its own.
    pub fn keeps_snapshot(&self) -> bool {
        self.connections.manager().only.is_some()
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.connections.manager().engine
    }

    /// `user` is given if others share the pool.
    pub async fn permit(&self, user: Option<&String>) -> Permit {
        let take = async |places: Arc<Semaphore>| places.acquire_owned().await.expect("it is never closed");
        let new_share = || Arc::new(Semaphore::new(user_share(self.status().max_size)));
        let share = user.map(|user| self.shares.lock().entry(user.clone()).or_insert_with(new_share).clone());
        let own = OptionFuture::from(share.map(take)).await;
        Permit { pool: self.clone(), _places: (own, take(self.places.clone()).await) }
    }

    pub async fn lease(&self) -> Result<Lease> {
        self.site.health.check()?;
        self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => ErrorKind::Internal.error(other),
        })
    }

    /// Behind a pooler, a connection outlives a replica's restart. So each snapshot is checked too.
    pub async fn begin(&self, lease: &mut Lease, opening: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>> {
        let (site, applied) = (self.site.clone(), self.connections.manager().applied());
        let on_replica = applied.is_some().then(|| Opening { is_on_replica: true, ..opening.clone() });
        let stamp = lease.begin(on_replica.as_ref().unwrap_or(opening)).await?;
        let check = move |stamp: Stamp| match stamp.replayed.as_ref().zip(applied) {
            Some((replayed, applied)) if !replayed.covers(&applied) => {
                site.has_failed.store(true, Relaxed);
                Err(gone_back())
            }
            _ => Ok(stamp),
        };
        Ok(async move { check(stamp.await?) }.boxed())
    }

    /// When one connection turns out dead, the shard has probably restarted and the rest are dead too.
    pub fn note_loss(&self) {
        self.site.has_failed.store(true, Relaxed);
        self.close_idle(Duration::ZERO);
    }

    /// Closes the connections that nobody has taken for this long.
    pub fn close_idle(&self, age: Duration) {
        self.prober.close_idle(age);
        self.connections.retain(|_, metrics| metrics.last_used() < age);
    }

    pub fn status(&self) -> deadpool::Status {
        self.connections.status()
    }
}

pub(super) struct Manager {
    engine: Arc<dyn Engine>,
    site: Arc<Site>,
    purpose: Purpose,
    /// The one connection that there will ever be, until it is first leased.
    only: Option<Mutex<Option<Box<dyn Connection>>>>,
}

fn gone_back() -> Error {
    ErrorKind::Unavailable.error("it has yet to replay writes that it had before a restart")
}

impl Manager {
    fn applied(&self) -> Option<Position> {
        self.site.applied.lock().clone().filter(|_| self.purpose == Purpose::Rows)
    }

    /// A request may have chosen a replica before it restarted, so new connections are checked.
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut connection = self.site.health.connect(&*self.engine).await?;
        if let Some(applied) = self.applied() {
            let position = tokio::time::timeout(self.site.health.connect_timeout, connection.position(true)).await;
            if !position.map_err(|_| ErrorKind::Unavailable.error("it does not answer"))??.covers(&applied) {
                return Err(gone_back());
            }
        }
        Ok(connection)
    }
}

impl managed::Manager for Manager {
    type Type = Box<dyn Connection>;
    type Error = Error;

    async fn create(&self) -> Result<Self::Type> {
        match &self.only {
            Some(only) => only.lock().take().ok_or_else(snapshot_ended),
            None => self.connect().await,
        }
    }

    async fn recycle(&self, connection: &mut Self::Type, _: &Metrics) -> RecycleResult<Error> {
        if connection.is_reusable() { Ok(()) } else { Err(RecycleError::message("closed")) }
    }
}
