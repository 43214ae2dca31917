//! Stored results: written once, read in any range, and removed by age and by size.
//!
//! ```text
//! riffle-results/ID/lease            while a broker is writing
//!                   segment-000000   compressed blocks of rows, one PUT
//!                   segment-000001
//!                   manifest         written last: the columns, and where each block lies
//! ```
//!
//! A result exists for other brokers exactly while its manifest does. A page is a binary search in the cached manifest
//! and a range read, so it costs the same in a result of any size.
//! Rows are read as bytes: those that were written, or the JSON of the cells that were.

mod block;
mod bucket;
mod cloud;
mod columnar;
mod connect;
mod draft;
mod failures;
mod index;
mod lease;
mod ledger;
mod manifest;
mod metadata;
mod quota;
mod read;
mod sweep;
#[cfg(test)]
mod tests;
mod upload;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use block::{Block, Slice};
use bucket::{Bucket, Name};
pub(crate) use columnar::Columnar;
use draft::Draft;
use futures::stream::BoxStream;
use ledger::Ledger;
use manifest::Manifest;
pub(crate) use metadata::{Header, Metadata, Origin, ResultId, not_found};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use quota::Quota;
use read::Source;
pub(crate) use sweep::Schedule;
use tokio_util::task::AbortOnDropHandle;
pub(crate) use writer::Writer;

use crate::error::fail;
use crate::settings::keys;
use crate::{Error, ErrorKind, Result, Settings};

/// Counted in encoded bytes, which are about half of what a manifest takes in memory.
const MANIFEST_CACHE_BYTES: u64 = 16 << 20;
const REMEMBERED_FAILURES: u64 = 1024;

/// Milliseconds since the Unix epoch.
type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// One broker's view of the result store.
#[derive(Clone)]
pub(crate) struct Store {
    shared: Arc<Shared>,
    _cleaners: Option<Arc<AbortOnDropHandle<()>>>,
}

struct Shared {
    bucket: Bucket,
    protocol: &'static str,
    origin: Origin,
    clock: Clock,
    opened_ms: u64,
    expiration_ms: u64,
    drafts: Mutex<HashMap<ResultId, Arc<Draft>>>,
    manifests: Cache<ResultId, Arc<Manifest>>,
    /// Why recent writers failed, for readers that were not waiting at that moment.
    failures: Cache<ResultId, (Arc<Metadata>, Error)>,
    /// Why each result's latest export was cut short, which the export itself had no way to say.
    cut_exports: Cache<ResultId, Error>,
    ledger: Ledger,
    /// What the store can hold, whatever the quota.
    capacity: Quota,
    quota: Mutex<Quota>,
    evicting: tokio::sync::Mutex<()>,
}

impl Store {
    /// Checks the settings, tries the store, and starts the cleaners, which stop with the last clone.
    pub async fn open(settings: &Settings, origin: Origin) -> Result<Self> {
        let bucket = connect::bucket(settings, &connect::environment())?;
        let clock = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let store = Self::new(bucket, settings, origin, Arc::new(clock));
        store.probe().await?;
        store.set_quota(settings).await?;
        let (shared, schedule) = (store.shared.clone(), Schedule::from_settings(settings));
        let cleaners = tokio::spawn(async move { shared.clean(schedule).await });
        Ok(Self { _cleaners: Some(Arc::new(AbortOnDropHandle::new(cleaners))), ..store })
    }

    fn new(bucket: Bucket, settings: &Settings, origin: Origin, clock: Clock) -> Self {
        let protocol = connect::protocol(settings);
        let capacity = match protocol {
            "memory" => Quota::of(settings.number(keys::MEMORY_STORE_MB) << 20, keys::MEMORY_STORE_MB),
            _ => Quota::UNLIMITED,
        };
        let manifests = Cache::builder()
            .max_capacity(MANIFEST_CACHE_BYTES)
            .weigher(|_, manifest: &Arc<Manifest>| manifest.encoded_bytes.min(MANIFEST_CACHE_BYTES) as u32);
        let shared = Shared {
            bucket,
            protocol,
            origin,
            opened_ms: clock(),
            clock,
            expiration_ms: settings.duration(keys::EXPIRATION).as_millis() as u64,
            drafts: Mutex::default(),
            manifests: manifests.eviction_policy(EvictionPolicy::lru()).build(),
            failures: Cache::builder().max_capacity(REMEMBERED_FAILURES).eviction_policy(EvictionPolicy::lru()).build(),
            cut_exports: Cache::builder()
                .max_capacity(REMEMBERED_FAILURES)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            ledger: Ledger::default(),
            capacity,
            quota: Mutex::new(capacity),
            evicting: tokio::sync::Mutex::default(),
        };
        Self { shared: Arc::new(shared), _cleaners: None }
    }

    /// Writes, reads, lists and deletes, so that a missing permission stops the start and not the first query.
    async fn probe(&self) -> Result<()> {
        let (shared, id) = (&self.shared, ResultId::random());
        shared.put_lease(id, u64::MAX).await?;
        if shared.bucket.get(id, Name::Lease).await?.is_none() {
            fail!(Unavailable, "the result store {} does not return what was written to it", shared.bucket.url);
        }
        shared.remove(id).await
    }

    pub fn protocol(&self) -> &'static str {
        self.shared.protocol
    }

    /// Who submitted a result whose writer failed on this broker not long ago.
    pub fn failed_owner(&self, id: ResultId) -> Option<Option<String>> {
        self.shared.failures.get(&id).map(|(metadata, _)| metadata.header.owner.clone())
    }

    pub async fn begin(&self, header: Header) -> Result<Writer> {
        Writer::begin(self.shared.clone(), header).await
    }

    /// Fails with `NotReady` while another broker writes the result. One whose query failed is `NotFound`.
    pub async fn metadata(&self, id: ResultId) -> Result<Arc<Metadata>> {
        let shared = &self.shared;
        // The caller cannot check who is asking, so an owned result's error is not shown.
        let failed = |metadata: &Metadata, error: Error| match (&metadata.header.owner, error.kind()) {
            (_, ErrorKind::NotFound) | (Some(_), _) => not_found(id),
            (None, _) => ErrorKind::NotFound.error(format_args!("{} The query failed: {error}", not_found(id))),
        };
        if let Some((metadata, error)) = shared.failures.get(&id) {
            return Err(failed(&metadata, error));
        }
        match shared.find(id).await? {
            Source::Complete(manifest) => shared.confirm(id).await.map(|()| manifest.metadata.clone()),
            Source::Writing(draft) => {
                draft.metadata().map_err(|error| failed(&draft.progress.borrow().metadata, error))
            }
        }
    }

    /// Reads `rows` rows from `offset`, or fewer at the end. Waits for rows that this broker is still writing, and
    /// gives the writer's error if it has failed.
    pub async fn read(&self, id: ResultId, offset: u64, rows: u64, max_bytes: u64) -> Result<Slice> {
        self.shared.read(id, offset..offset.saturating_add(rows), max_bytes).await
    }

    /// Reads to the end in bounded pieces, none of them empty. This broker's cleaners spare the result meanwhile.
    pub async fn scan(&self, id: ResultId, offset: u64) -> Result<BoxStream<'static, Result<Slice>>> {
        self.shared.clone().scan(id, offset).await
    }

    /// Waits for this broker's writer to finish.
    pub async fn complete(&self, id: ResultId) -> Result<Arc<Metadata>> {
        let manifest = match self.shared.find(id).await? {
            Source::Writing(draft) => draft.settled().await?,
            Source::Complete(manifest) => self.shared.confirm(id).await.map(|()| manifest)?,
        };
        Ok(manifest.metadata.clone())
    }

    /// The complete results of every broker on the store, and those that this one is writing, oldest first.
    pub async fn list(&self) -> Result<Vec<Arc<Metadata>>> {
        // Taken first, so that a result that completes during the listing is in at least one of the two.
        let drafts: Vec<_> = self.shared.drafts.lock().values().cloned().collect();
        let mut results = self.shared.take_stock().await?;
        results.extend(drafts.iter().filter_map(|draft| draft.metadata().ok()));
        let now_ms = self.shared.now_ms();
        results.retain(|metadata| !metadata.header.private && now_ms < metadata.expires_ms);
        results.sort_by_key(|metadata| (metadata.submitted_ms, metadata.header.id));
        results.dedup_by_key(|metadata| metadata.header.id);
        Ok(results)
    }

    /// Cancels the writer if it is this broker's. Fails with `NotReady` if it is another's.
    pub async fn delete(&self, id: ResultId) -> Result<()> {
        if let Some(draft) = self.shared.draft(id) {
            let cancelled = draft.delete();
            draft.closed.cancelled().await;
            if cancelled {
                return Ok(());
            }
        }
        match self.metadata(id).await {
            Err(error) if error.kind() != ErrorKind::Internal => Err(error),
            // A result with a damaged manifest can be deleted too.
            _ => self.shared.remove(id).await,
        }
    }

    /// Deletes the results that expire by the given time, or by now, and what dead writers left. A failure is reported
    /// only after every other result has been tried.
    pub async fn sweep(&self, expired_before_ms: Option<u64>) -> Result<u64> {
        self.shared.sweep(expired_before_ms.unwrap_or_else(|| self.shared.now_ms())).await
    }

    /// Applies the four quota settings, and evicts at once if they call for it.
    pub async fn set_quota(&self, settings: &Settings) -> Result<()> {
        *self.shared.quota.lock() = Quota::from_settings(settings, self.shared.capacity)?;
        if settings.flag(keys::QUOTA_ENABLED) {
            if let Err(error) = self.shared.take_stock().await {
                tracing::warn!(%error, "the quota may not yet count results from before the start");
            }
            self.shared.enforce_quota().await;
        }
        Ok(())
    }
}

impl Shared {
    fn now_ms(&self) -> u64 {
        (self.clock)()
    }

    fn draft(&self, id: ResultId) -> Option<Arc<Draft>> {
        self.drafts.lock().get(&id).cloned()
    }

    /// Drops what is remembered of a result that is gone.
    fn forget(&self, id: ResultId) {
        self.manifests.invalidate(&id);
        self.ledger.remove(id);
    }
}
