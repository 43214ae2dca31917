//! The position cache, or page map: what earlier requests learnt of a query's rows, kept for as long as it can be trusted.
//!
//! A shard's entries are trusted while its version proves that nothing was committed, or for `maxStaleMs`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

use super::attempt::Run;
use super::positions::Hints;
use super::{Digest, digest};
use crate::Result;
use crate::page::{Fences, Shares};
use crate::plan::names_the_clock;
use crate::row::{Batch, Value};
use crate::sql::{Bound, Table, Volatility};

pub(super) struct Slot {
    /// Held while a request adds to it, so that concurrent ones share that work.
    entry: Arc<Mutex<Entry>>,
    size_bytes: AtomicUsize,
}

pub(super) struct Entry {
    /// By session: when its entries were true, and the version that they are exact for.
    seen: Vec<Option<(Instant, Option<String>)>>,
    /// Counted from the start, and from the end.
    pub fences: [Arc<Fences>; 2],
    pub counts: Vec<Option<u64>>,
    pub fragments: Option<Vec<Arc<Vec<Batch>>>>,
}

/// One request's hold on an entry.
pub(super) struct Hit {
    pub entry: OwnedMutexGuard<Entry>,
    /// Whether what this request adds will probably not be used again.
    pub is_fleeting: bool,
    /// Nothing for an entry that only this request has.
    shared: Option<(Digest, Arc<Slot>)>,
}

impl Hit {
    /// Whether no other request will see what is added to it.
    pub fn is_private(&self) -> bool {
        self.shared.is_none()
    }
}

impl Slot {
    fn new(sessions: usize) -> Arc<Self> {
        let fences = [(); 2].map(|()| Arc::new(Fences::new(sessions)));
        let entry = Entry { seen: vec![None; sessions], fences, counts: vec![None; sessions], fragments: None };
        Arc::new(Self { entry: Arc::new(Mutex::new(entry)), size_bytes: 1024.into() })
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Relaxed)
    }
}

impl Entry {
    fn forget(&mut self, session: usize) {
        let from_end = self.seen.len() - 1 - session;
        Arc::make_mut(&mut self.fences[0]).forget(session);
        Arc::make_mut(&mut self.fences[1]).forget(from_end);
        (self.seen[session], self.counts[session], self.fragments) = (None, None, None);
    }
}

impl Run<'_> {
    /// Gives an empty entry of the request's own when `may_share` is false, or when nothing could be trusted.
    pub async fn look_up(&self, may_share: bool) -> Result<Hit> {
        let (request, sessions) = (self.request, &self.snapshot.sessions);
        let allows_stale = !request.max_stale.is_zero() && self.prepared.plan.volatility <= Volatility::Clock;
        if !may_share || !(allows_stale || (self.is_provable() && !self.prepared.schema.churn.always_changes())) {
            let entry = Slot::new(sessions.len()).entry.clone().lock_owned().await;
            return Ok(Hit { entry, is_fleeting: true, shared: None });
        }
        let key = self.cache_key(allows_stale);
        let slot = self.snapshot.broker.0.positions.get_with(key, || Slot::new(sessions.len()));
        let (mut entry, mut is_fleeting) = (slot.entry.clone().lock_owned().await, false);
        for (index, session) in sessions.iter().enumerate() {
            let is_trusted = match &entry.seen[index] {
                Some((at, _)) if allows_stale && at.elapsed() <= request.max_stale => true,
                Some((_, version @ Some(_))) => session.stamp().await?.version == *version,
                _ => false,
            };
            if !is_trusted {
                is_fleeting |= entry.seen[index].is_some();
                entry.forget(index);
            }
        }
        Ok(Hit { entry, is_fleeting, shared: Some((key, slot)) })
    }

    /// Names what is kept of this request's rows. `variant` tells apart two things of one kind.
    fn cache_key(&self, variant: bool) -> Digest {
        let used = self.request.text.body_params().into_iter().map(|index| &self.request.params[index]);
        let scalars = self.inputs.scalars.iter().map(|scalar| &scalar.value);
        let params = format!("{:?} {:?}", used.collect::<Vec<_>>(), scalars.collect::<Vec<_>>());
        let fingerprints: Vec<&String> =
            self.prepared.schema.servers.iter().map(|server| &server.whole.fingerprint).collect();
        digest(&(
            self.prepared.key,
            fingerprints,
            params,
            &self.request.text.literals,
            &self.aim.shards,
            &self.request.user,
            variant,
        ))
    }

    /// These are only guesses, so they outlive any write, and a request works on a copy of its own.
    pub fn cached_shares(&self, is_reversed: bool) -> Shares {
        self.snapshot.broker.0.shares.get(&self.cache_key(is_reversed)).map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    pub fn cache_shares(&self, is_reversed: bool, shares: Shares) {
        self.snapshot.broker.0.shares.insert(self.cache_key(is_reversed), Arc::new(shares));
    }

    pub fn cached_hints(&self, is_reversed: bool) -> Hints {
        self.snapshot.broker.0.hints.get(&self.cache_key(is_reversed)).map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    pub fn cache_hints(&self, is_reversed: bool, hints: Hints) {
        self.snapshot.broker.0.hints.insert(self.cache_key(is_reversed), Arc::new(hints));
    }

    /// Notes which snapshot the additions came from, and how stale the rest was.
    pub async fn write_back(&self, Hit { mut entry, shared, .. }: Hit) -> Result<()> {
        let Some((key, slot)) = shared else { return Ok(()) };
        let mut staleness = Duration::ZERO;
        for (seen, session) in entry.seen.iter_mut().zip(&self.snapshot.sessions) {
            let current = session.stamp().await?.version.filter(|_| self.is_provable());
            match seen {
                Some((at, version)) if version.is_none() || *version != current => {
                    if *at != self.request.started {
                        staleness = staleness.max(at.elapsed().max(Duration::from_millis(1)));
                    }
                    *version = None;
                }
                _ => *seen = Some((self.request.started, current)),
            }
        }
        self.stale_ms.fetch_max(staleness.as_millis() as u64, Relaxed);
        let fragments = entry.fragments.iter().flatten().flat_map(|batches| batches.iter()).map(Batch::held_bytes);
        let size_bytes = 1024 + fragments.chain(entry.fences.iter().map(|fences| fences.size_bytes())).sum::<usize>();
        // The cache weighs an entry only when it is inserted.
        if slot.size_bytes.swap(size_bytes, Relaxed) != size_bytes {
            self.snapshot.broker.0.positions.insert(key, slot);
        }
        Ok(())
    }

    /// Whether an unchanged shard must give the same rows again.
    fn is_provable(&self) -> bool {
        let is_clock = |param: &Bound| matches!(param, Bound::Value(Value::Text(text)) if names_the_clock(&String::from_utf8_lossy(text)));
        let is_inlined =
            |table: &Table| self.prepared.schema.is_sharded && self.snapshot.broker.0.layout.inlines(table);
        self.prepared.plan.volatility == Volatility::Pure
            && !self.request.params.iter().any(is_clock)
            && self.prepared.schema.catalog().tables.values().all(|table| table.steady || is_inlined(table))
    }
}
