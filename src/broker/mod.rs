//! The library's front, and the one module that joins plans, shards, strategies and the store.
//!
//! ```text
//! Query ──▶ request ──▶ prepare ──▶ snapshot ──▶ rows | coordinator ──────▶ sink
//!           options     a cached    a session    the plan's statements        a page, a stored
//!           and text    plan        per shard    and the strategies           result or a stream
//! ```

mod admission;
mod agreement;
mod aim;
mod attempt;
mod check;
mod coordinator;
mod cursor;
mod discovery;
mod estimate;
mod explain;
mod gather;
mod inspect;
mod locate;
mod mistake;
mod overview;
mod page;
mod planning;
mod position_cache;
mod positions;
mod prepare;
mod pull;
mod query;
mod range;
mod read;
mod reflect;
mod request;
mod results;
mod route;
mod rows;
mod run;
mod running;
mod schema;
mod sink;
mod snapshot;
mod source;
mod stored;
mod stream;
mod survey;
mod transaction;
mod types;
mod verbatim;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use check::Finding;
pub(crate) use cursor::StoredCursor;
pub(crate) use explain::Explanation;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
pub use page::Page;
pub(crate) use positions::{Health, Report, Upkeep};
pub(crate) use query::{Anchor, Param};
pub use query::{PageRequest, Query};
pub(crate) use reflect::Shown;
pub(crate) use request::{Pace, Request};
pub(crate) use run::Summary;
pub(crate) use running::Running;
pub(crate) use sink::{JsonRows, Sink};
pub use stored::StoredResult;
pub(crate) use stored::{Encoding, Unclaimed};
pub use stream::RowStream;
use tokio_util::task::TaskTracker;
pub(crate) use transaction::Snapshots;

use crate::error::fail;
use crate::memory::Budget;
use crate::page::Shares;
use crate::plan::{Layout, Limits};
use crate::settings::keys;
use crate::shard::{Fleet, Lifetime, Server};
use crate::sql::Dialect;
use crate::store::{Origin, Store};
use crate::{Result, Settings};

/// A plan is confirmed against the schema for every request. This only lets new statistics change its choices.
const PLAN_LIFETIME: Duration = Duration::from_secs(300);

/// What a file's few connections take, whatever the queries are.
const SQLITE_FILE_BYTES: u64 = 512 << 10;

/// About 30 MB.
const MOST_REMEMBERED_KEYS: u64 = 100_000;

/// For where pages have lain in position indexes.
const HINT_BYTES: u64 = 8 << 20;

/// Names a cached thing by a hash of all that it depends on.
type Digest = [u8; 32];

/// Serves pages of queries over a set of shards. Clones share its connections, caches and stored results.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    settings: Settings,
    fleet: Arc<Fleet>,
    layout: Layout,
    limits: Limits,
    admission: admission::Admission,
    schemas: Cache<Digest, Arc<schema::Schema>>,
    plans: Cache<Digest, Arc<prepare::Prepared>>,
    positions: Cache<Digest, Arc<position_cache::Slot>>,
    shares: Cache<Digest, Arc<Shares>>,
    hints: Cache<Digest, Arc<positions::Hints>>,
    marks: positions::MarkCache,
    /// The shard on which each routing key was last seen.
    directory: Cache<Digest, Arc<str>>,
    lasting: Lasting,
}

/// What a reload does not replace.
#[derive(Clone)]
struct Lasting {
    lifetime: Lifetime,
    store: Store,
    origin: Origin,
    memory: Arc<Budget>,
    running: running::Registry,
    /// Those that have been seen to have a position index.
    indexed_servers: Arc<parking_lot::Mutex<HashSet<Arc<str>>>>,
    /// Results that are still being stored after their submitters were answered.
    background: TaskTracker,
}

impl Broker {
    /// Checks the settings and opens the result store. Shards are connected to when they are first needed.
    pub async fn new(settings: &Settings) -> Result<Self> {
        Self::at(settings, "localhost", 0).await
    }

    /// `host` and `port` are where clients reach this broker, unless the settings say otherwise.
    pub(crate) async fn at(settings: &Settings, host: &str, port: u16) -> Result<Self> {
        let lifetime = Lifetime::default();
        let (fleet, layout) = (Fleet::start(settings, lifetime.clone())?, Layout::new(settings)?);
        let host = settings.text(keys::BROKER_HOST).unwrap_or(host).to_owned();
        let id = settings.text(keys::BROKER_ID).map_or_else(|| format!("Broker_{host}_{port}"), str::to_owned);
        let origin = Origin { id, host, port };
        let store = Store::open(settings, origin.clone()).await?;
        // SQLite's heap gets the other half.
        let memory = Budget::new(
            (settings.number(keys::MEMORY_MB) << 20) / if fleet.dialect == Dialect::Sqlite { 2 } else { 1 },
        );
        let (running, indexed_servers, background) = Default::default();
        Ok(Self::of(
            settings,
            (fleet, layout),
            Lasting { lifetime, store, origin, memory, running, indexed_servers, background },
        ))
    }

    /// A broker with other settings, and this one's store. Requests that this one is running go on as they were.
    pub(crate) fn reloaded(&self, settings: &Settings) -> Result<Self> {
        let (layout, fleet) = (Layout::new(settings)?, Fleet::start(settings, self.0.lasting.lifetime.clone())?);
        if fleet.dialect != self.dialect() {
            fail!(Settings, "the shards are {}, and another engine needs a restart", self.dialect().name());
        }
        Ok(Self::of(settings, (fleet, layout), self.0.lasting.clone()))
    }

    /// For one that has been replaced.
    pub(crate) fn close_idle_connections(&self) {
        self.0.fleet.close_idle(Duration::ZERO);
    }

    fn of(settings: &Settings, (fleet, layout): (Arc<Fleet>, Layout), lasting: Lasting) -> Self {
        let [plan_bytes, position_bytes, mark_bytes] =
            [keys::PLAN_CACHE_MB, keys::PAGE_MAP_MB, keys::MARK_CACHE_MB].map(|key| settings.number(key) << 20);
        Self(Arc::new(Shared {
            settings: settings.clone(),
            fleet,
            layout,
            limits: Limits::new(settings),
            admission: admission::Admission::new(settings),
            schemas: cache(plan_bytes / 4, schema::Schema::size_bytes).build(),
            plans: cache(plan_bytes / 4 * 3, prepare::Prepared::size_bytes).time_to_live(PLAN_LIFETIME).build(),
            positions: cache(position_bytes / 8 * 7, position_cache::Slot::size_bytes).build(),
            shares: cache(position_bytes / 8, Shares::size_bytes).build(),
            hints: cache(HINT_BYTES, positions::Hints::size_bytes).build(),
            marks: positions::MarkCache::new(mark_bytes),
            directory: Cache::new(MOST_REMEMBERED_KEYS),
            lasting,
        }))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn memory(&self) -> &Arc<Budget> {
        &self.0.lasting.memory
    }

    /// SQLite has one heap for the whole process, so only a program that is Riffle alone should call this.
    #[cfg(feature = "sqlite")]
    pub(crate) fn limit_sqlite_heap(&self) {
        if self.dialect() == Dialect::Sqlite {
            let files = self.servers().map_or(0, |servers| servers.len() as u64);
            crate::shard::limit_sqlite_heap(self.memory().most_bytes() + files * SQLITE_FILE_BYTES);
        }
    }

    fn store(&self) -> &Store {
        &self.0.lasting.store
    }

    pub(crate) async fn set_quota(&self, settings: &Settings) -> Result<()> {
        self.store().set_quota(settings).await
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.0.lasting.origin
    }

    pub(crate) fn servers(&self) -> Result<Arc<[Arc<Server>]>> {
        self.0.fleet.servers()
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.0.fleet.dialect
    }

    /// Returns once no result is being stored in the background.
    pub(crate) async fn settle(&self) {
        self.0.lasting.background.close();
        self.0.lasting.background.wait().await;
    }

    /// For a process that is about to end, whose statements would otherwise run on in the shards.
    pub(crate) async fn stop_statements(&self) {
        self.0.lasting.lifetime.end().await;
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Broker").field(&self.0.settings).finish()
    }
}

fn cache<K: Eq + std::hash::Hash + Send + Sync + 'static, T: Send + Sync + 'static>(
    capacity_bytes: u64,
    size_bytes: fn(&T) -> usize,
) -> moka::sync::CacheBuilder<K, Arc<T>, Cache<K, Arc<T>>> {
    let weigher = move |_: &K, value: &Arc<T>| size_bytes(value).try_into().unwrap_or(u32::MAX);
    Cache::builder().max_capacity(capacity_bytes).weigher(weigher).eviction_policy(EvictionPolicy::lru())
}

/// A collision would serve one query's rows for another, so the hash is a cryptographic one.
fn digest(value: &impl std::hash::Hash) -> Digest {
    struct Sha256(ring::digest::Context);
    impl std::hash::Hasher for Sha256 {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            unreachable!("only the whole digest is read")
        }
    }
    let mut hasher = Sha256(ring::digest::Context::new(&ring::digest::SHA256));
    value.hash(&mut hasher);
    hasher.0.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}
