//! Marks that earlier snapshots had, kept in sheets where jumps have been going. They only say where a page probably is.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::directed::Directed;
use super::reader::Indexed;
use crate::Result;
use crate::page::{BLOCK_ROWS, Bracket};
use crate::plan::Tallied;
use crate::row::{Batch, Cell, Value};
use crate::shard::Session;
use crate::sql::Statement;

/// About 8,000 marks.
const SHEET_ROWS: i64 = 1 << 19;
/// Marks with longer keys are not kept.
const MOST_SHEET_BYTES: usize = 4 << 20;
/// However little the sheets help, loading them then adds a small part to the work of the jumps.
const MOST_JUMPS_PER_LOAD: u32 = 256;
const LOAD_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(in crate::broker) struct MarkCache {
    /// By an index's id and the sheet's number.
    sheets: Cache<(u64, i64), Arc<Sheet>>,
    /// Loads use the few connections that requests rank keys on, so only one runs at a time.
    loader: Arc<Semaphore>,
}

/// One shard's marks in a range of folded ranks, and a block's worth on either side.
pub(super) struct Sheet {
    /// In order, and parallel to `keys`.
    marks: Vec<Kept>,
    keys: Batch,
    /// How far writes had moved the two ranks of the mark that was last checked.
    drift: Mutex<[i64; 2]>,
}

struct Kept {
    block: i64,
    folded: i64,
    changed: i64,
}

/// Spaces out the loads for one set of tables. Each waits for twice as many jumps as the last, less the hits since.
#[derive(Default)]
pub(in crate::broker) struct Loads(Mutex<Turns>);

#[derive(Default)]
struct Turns {
    jumps: u32,
    last_wait: u32,
}

impl MarkCache {
    pub fn new(capacity_bytes: u64) -> Self {
        let loader = Arc::new(Semaphore::new(usize::from(capacity_bytes > 0)));
        Self { sheets: crate::broker::cache(capacity_bytes, Sheet::size_bytes).build(), loader }
    }
}

impl Sheet {
    fn size_bytes(&self) -> usize {
        self.keys.held_bytes() + size_of_val(&self.marks[..])
    }

    /// Nothing if it is too large.
    async fn load(session: Session, statement: Statement) -> Result<Option<Self>> {
        let (mut batches, mut found, mut size_bytes) = (session.stream(statement), Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            found.extend(batch.rows().map(Tallied::read_within));
            size_bytes += batch.size_bytes();
            if size_bytes > MOST_SHEET_BYTES {
                return Ok(None);
            }
        }
        found.sort_by_key(|mark| mark.folded);
        let mut keys = Batch::default();
        found.iter().for_each(|mark| keys.push_row(mark.key.iter().map(Value::cell)));
        keys.shrink_to_fit();
        let marks = found.iter().map(|&Tallied { block, folded, changed, .. }| Kept { block, folded, changed });
        Ok(Some(Self { marks: marks.collect(), keys, drift: Mutex::default() }))
    }

    /// As they probably are now. Their ids are their places in the sheet.
    pub fn within(&self, folded: &RangeInclusive<i64>) -> Vec<Tallied> {
        let drift = *self.drift.lock();
        let first = self.marks.partition_point(|mark| mark.folded + drift[0] < *folded.start());
        let end = self.marks.partition_point(|mark| mark.folded + drift[0] <= *folded.end());
        let mark = |at: usize| Tallied {
            block: self.marks[at].block,
            id: at as i64,
            folded: self.marks[at].folded + drift[0],
            changed: self.marks[at].changed + drift[1],
            key: self.keys.row(at).cells().map(Cell::to_value).collect(),
            ..Tallied::default()
        };
        (first..end).map(mark).collect()
    }

    /// Takes one of its marks, with the ranks that a snapshot has just given it.
    pub fn correct(&self, mark: &Tallied) {
        let kept = &self.marks[mark.id as usize];
        *self.drift.lock() = [mark.folded - kept.folded, mark.changed - kept.changed];
    }
}

impl Loads {
    pub(super) fn note_hit(&self) {
        let mut turns = self.0.lock();
        turns.last_wait = turns.last_wait.saturating_sub(1);
    }

    /// Counts a jump that had to fetch marks.
    fn is_due(&self) -> bool {
        let mut turns = self.0.lock();
        let wait = (2 * turns.last_wait).clamp(2, MOST_JUMPS_PER_LOAD);
        turns.jumps += 1;
        let is_due = turns.jumps >= wait;
        if is_due {
            *turns = Turns { jumps: 0, last_wait: wait };
        }
        is_due
    }
}

impl Directed<'_, '_> {
    pub fn sheet(&self, own: &Indexed<'_>, folded: i64) -> Option<Arc<Sheet>> {
        self.cache().sheets.get(&(own.id(), folded / SHEET_ROWS))
    }

    /// In its turn, and without the request waiting.
    pub fn cache_marks_around(&self, bracket: &Bracket) {
        let (reader, MarkCache { sheets, loader }) = (self.reader, self.cache().clone());
        let Some(permit) = loader.try_acquire_owned().ok().filter(|_| reader.loads.is_due()) else { return };
        let load = |(own, number): (&Indexed<'_>, i64)| {
            let range = number * SHEET_ROWS - BLOCK_ROWS as i64..=(number + 1) * SHEET_ROWS + BLOCK_ROWS as i64;
            let statement = reader.whole_tally(own).marks_within().of(&range);
            ((own.id(), number), reader.snapshot.detach(own.session), statement)
        };
        let loads: Vec<_> = self.sheets_to_load(bracket).into_iter().map(load).collect();
        tokio::spawn(async move {
            let _permit = permit;
            for (key, session, statement) in loads {
                match timeout(LOAD_TIME, async { Sheet::load(session.await, statement).await }).await {
                    Ok(Ok(Some(sheet))) => sheets.insert(key, Arc::new(sheet)),
                    Ok(Err(error)) => return tracing::debug!(%error, "a position index's marks could not be cached"),
                    Ok(Ok(None)) | Err(_) => return,
                }
            }
        });
    }

    /// As many as there are shards, at most. If none that the bracket lies in is missing, those were out of date.
    fn sheets_to_load(&self, bracket: &Bracket) -> Vec<(&Indexed<'_>, i64)> {
        let (indexed, sheets) = (&self.reader.indexed, &self.cache().sheets);
        let is_missing = |(own, number): &(&Indexed<'_>, i64)| !sheets.contains_key(&(own.id(), *number));
        let numbers = self.extents.iter().zip(bracket.low_spots());
        let numbers = numbers.map(|(extent, spot)| self.folded(extent, spot.place) / SHEET_ROWS);
        let wanted: Vec<_> = indexed.iter().zip(numbers).collect();
        if !wanted.iter().any(is_missing) {
            return wanted;
        }
        // Among shards that hold ranges a jump needs only one new sheet, so others take up the rest of the turn.
        let has_room = sheets.policy().max_capacity().is_some_and(|bytes| sheets.weighted_size() < bytes / 2);
        let others = indexed.iter().zip(self.extents).zip(&wanted).filter(|_| has_room);
        let others = others.flat_map(|((own, extent), (_, at))| {
            let [first, last] = extent.places.map(|folded| folded / SHEET_ROWS);
            (first..=last).filter(move |number| number != at).map(move |number| (own, number))
        });
        wanted.iter().copied().chain(others).filter(is_missing).take(indexed.len()).collect()
    }

    fn cache(&self) -> &MarkCache {
        &self.reader.snapshot.broker.0.marks
    }
}
