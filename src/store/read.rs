//! Finds a result and reads rows from it: one range read for each segment that they touch.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::bucket::Name;
use super::draft::Draft;
use super::index::{Entry, Index};
use super::manifest::{Manifest, damaged};
use super::{Metadata, ResultId, Shared, Slice, not_found};
use crate::error::fail;
use crate::settings::keys;
use crate::{Error, ErrorKind, Result};

/// The uncompressed size of each piece of a scan.
const PIECE_BYTES: u64 = 2 << 20;
const PARALLEL_READS: usize = 2;

pub(super) enum Source {
    Writing(Arc<Draft>),
    Complete(Arc<Manifest>),
}

/// What to read for a range of rows.
struct Plan {
    metadata: Arc<Metadata>,
    rows: Range<u64>,
    parts: Vec<Part>,
}

/// Consecutive blocks of one segment.
struct Part {
    entries: Vec<Entry>,
    /// The blocks themselves, if the segment is not yet in the bucket.
    unsent: Option<Vec<Bytes>>,
}

impl Source {
    /// Waits until there are `needed` rows or there will be no more, then plans to read those that `choose` picks.
    async fn plan(&self, needed: u64, choose: impl Fn(&Index) -> Range<u64>) -> Result<Plan> {
        let plan = |metadata: &Arc<Metadata>, index: &Index, unsent: &dyn Fn(&Entry) -> Option<Bytes>| {
            let rows = choose(index);
            let segments = index.covering(&rows).chunk_by(|a, b| a.segment == b.segment);
            let part =
                |entries: &[Entry]| Part { entries: entries.into(), unsent: entries.iter().map(unsent).collect() };
            Plan { metadata: metadata.clone(), parts: segments.map(part).collect(), rows }
        };
        let manifest = match self {
            Self::Complete(manifest) => manifest.clone(),
            Self::Writing(draft) => {
                draft.wait_for_rows(needed).await;
                let progress = draft.progress.borrow();
                let unsent = |entry: &Entry| progress.unsent.get(&entry.rows().start).cloned();
                let Some(outcome) = &progress.outcome else {
                    return Ok(plan(&progress.metadata, &progress.index, &unsent));
                };
                outcome.clone()?
            }
        };
        Ok(plan(&manifest.metadata, &manifest.index, &|_| None))
    }
}

impl Shared {
    /// Finds an unexpired result. A cached manifest may be that of a result which another broker has since deleted.
    pub(super) async fn find(&self, id: ResultId) -> Result<Source> {
        if let Some(draft) = self.draft(id) {
            return self.unexpired(id, draft.expires_ms).map(|()| Source::Writing(draft));
        }
        if let Some((metadata, error)) = self.failures.get(&id) {
            return self.unexpired(id, metadata.expires_ms).and(Err(error));
        }
        let mut manifest = self.manifest(id).await?;
        if manifest.is_none() {
            self.check_not_leased(id).await?;
            // The writer may have finished between the two looks.
            manifest = self.manifest(id).await?;
        }
        let manifest = manifest.ok_or_else(|| not_found(id))?;
        self.unexpired(id, manifest.metadata.expires_ms).map(|()| Source::Complete(manifest))
    }

    pub(super) async fn check_not_leased(&self, id: ResultId) -> Result<()> {
        match self.lease_holder(id).await? {
            Some(writer) => fail!(NotReady, "result {id} is still being written by {}; ask again shortly", writer.id),
            None => Ok(()),
        }
    }

    fn unexpired(&self, id: ResultId, expires_ms: u64) -> Result<()> {
        if self.now_ms() < expires_ms { Ok(()) } else { Err(not_found(id)) }
    }

    pub(super) async fn manifest(&self, id: ResultId) -> Result<Option<Arc<Manifest>>> {
        if let Some(manifest) = self.manifests.get(&id) {
            return Ok(Some(manifest));
        }
        let Some(encoded) = self.bucket.get(id, Name::Manifest).await? else { return Ok(None) };
        let manifest = Arc::new(Manifest::decode(id, &encoded, self.bucket.location(id))?);
        self.manifests.insert(id, manifest.clone());
        Ok(Some(manifest))
    }

    /// Asks the bucket, and not the cache, whether the result is still there.
    pub(super) async fn confirm(&self, id: ResultId) -> Result<()> {
        if self.bucket.size(id, Name::Manifest).await?.is_none() {
            self.forget(id);
            return Err(not_found(id));
        }
        Ok(())
    }

    pub(super) async fn read(&self, id: ResultId, rows: Range<u64>, max_bytes: u64) -> Result<Slice> {
        let _reading = self.ledger.pin(id);
        let source = self.find(id).await?;
        let plan = source.plan(rows.end, |_| rows.clone()).await?;
        // A page with rows learns of a deletion from its segments.
        if plan.parts.is_empty() && plan.metadata.rows.is_some() {
            self.confirm(id).await?;
        }
        self.fetch(&source, plan, max_bytes).await
    }

    pub(super) async fn scan(self: Arc<Self>, id: ResultId, offset: u64) -> Result<BoxStream<'static, Result<Slice>>> {
        let reading = self.ledger.pin(id);
        let source = self.find(id).await?;
        if matches!(source, Source::Complete(_)) {
            self.confirm(id).await?;
        }
        let pieces = stream::try_unfold((self, source, reading, offset), |(shared, source, reading, row)| async move {
            let plan = source.plan(row.saturating_add(1), |index| row..index.end_of_piece(row, PIECE_BYTES)).await?;
            if plan.parts.is_empty() {
                return Ok(None);
            }
            let next_row = plan.rows.end;
            let slice = shared.fetch(&source, plan, u64::MAX).await?;
            Ok(Some((slice, (shared, source, reading, next_row))))
        });
        Ok(pieces.boxed())
    }

    async fn fetch(&self, source: &Source, plan: Plan, max_bytes: u64) -> Result<Slice> {
        let Plan { metadata, rows, parts } = plan;
        let id = metadata.header.id;
        // The index gives the least size of the blocks that are wanted whole. Each is measured once it is open.
        let least_bytes = |entry: &Entry| {
            if entry.overlap(&rows).len() == entry.seal.rows as usize { entry.seal.least_row_bytes() } else { 0 }
        };
        let mut page_bytes: u64 = parts.iter().flat_map(|part| &part.entries).map(least_bytes).sum();
        check_size(page_bytes, max_bytes)?;

        let mut runs = Vec::new();
        let mut loads = stream::iter(parts).map(|part| self.load(id, source, part)).buffered(PARALLEL_READS);
        while let Some(blocks) = loads.try_next().await? {
            for (entry, stored) in blocks {
                let run = entry.seal.open(&stored, entry.overlap(&rows));
                let run = run.ok_or_else(|| damaged_segment(id, entry.segment, "fails its checksum"))?;
                page_bytes = page_bytes + run.row_bytes() - least_bytes(&entry);
                check_size(page_bytes, max_bytes)?;
                runs.push(run);
                // A large page would otherwise keep the thread from other requests.
                if runs.len() % 8 == 0 {
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(Slice { metadata, runs })
    }

    async fn load(&self, id: ResultId, source: &Source, part: Part) -> Result<Vec<(Entry, Bytes)>> {
        let Part { entries, unsent } = part;
        if let Some(blocks) = unsent {
            return Ok(entries.into_iter().zip(blocks).collect());
        }
        let (segment, start, end) =
            (entries[0].segment, entries[0].bytes().start, entries[entries.len() - 1].bytes().end);
        let name = Name::Segment(segment);
        let mut stored = match self.bucket.get_range(id, name, start..end).await {
            Ok(Some(stored)) if stored.len() as u64 == end - start => stored,
            Ok(Some(_)) => return Err(damaged_segment(id, segment, "is cut short")),
            Ok(None) => return Err(self.why_missing(id, source, segment).await),
            // A range that starts past the end fails like an outage, but asking again would not help.
            Err(error) if start > 0 && self.is_shorter(id, name, end).await => {
                tracing::debug!(%id, %error, "a range is beyond its segment");
                return Err(damaged_segment(id, segment, "is cut short"));
            }
            Err(error) => return Err(error),
        };
        Ok(entries.into_iter().map(|entry| (entry, stored.split_to(entry.seal.stored_bytes as usize))).collect())
    }

    /// Waits only briefly, since the store has just failed a request.
    async fn is_shorter(&self, id: ResultId, name: Name, bytes: u64) -> bool {
        let size = tokio::time::timeout(self.bucket.timeout / 10, self.bucket.size(id, name)).await;
        matches!(size, Ok(Ok(Some(size))) if size < bytes)
    }

    async fn why_missing(&self, id: ResultId, source: &Source, segment: u32) -> Error {
        let still_there = match source {
            Source::Writing(draft) => match draft.outcome() {
                None => Ok(()),
                Some(Ok(_)) => self.confirm(id).await,
                Some(Err(error)) => Err(error),
            },
            Source::Complete(_) => self.confirm(id).await,
        };
        still_there.err().unwrap_or_else(|| damaged_segment(id, segment, "is missing"))
    }
}

fn damaged_segment(id: ResultId, segment: u32, how: &str) -> Error {
    damaged(id, format_args!("{} {how}", Name::Segment(segment)))
}

fn check_size(page_bytes: u64, max_bytes: u64) -> Result<()> {
    if page_bytes <= max_bytes {
        return Ok(());
    }
    let key = keys::MAX_PAGE_BYTES;
    Err(ErrorKind::TooLarge
        .error(format_args!("the page is over {max_bytes} bytes; ask for fewer rows, or raise {key}")))
}
