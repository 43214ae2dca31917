//! Marks that earlier snapshots had, kept in sheets where jumps have been going. They only say where a page probably is.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use futures::TryStreamExt;
use moka::sync::Cache;
use parking_lot::Mutex;

use super::directed::Directed;
use super::reader::Indexed;
use crate::Result;
use crate::page::{BLOCK_ROWS, Bracket};
use crate::plan::Tallied;
use crate::row::{Batch, Cell, Value};
use crate::shard::Session;
use crate::sql::Statement;

/// About 8,000 marks, which a shard sends in the time of twenty jumps.
const SHEET_ROWS: i64 = 1 << 19;
/// Marks with longer keys are not kept.
const MOST_SHEET_BYTES: usize = 4 << 20;
/// However little the sheets help, loading them then adds a small part to the work of the jumps.
const MOST_JUMPS_PER_LOAD: u32 = 256;

/// By an index's id and the sheet's number.
pub(in crate::broker) type MarkCache = Cache<(u64, i64), Arc<Sheet>>;

/// One shard's marks in a range of folded ranks, and a block's worth on either side.
pub(in crate::broker) struct Sheet {
    /// In order, and parallel to `keys`.
    marks: Vec<Kept>,
    keys: Batch,
    /// How far writes had moved the mark that was last checked.
    drift: AtomicI64,
}

#[derive(Clone, Copy)]
struct Kept {
    block: i64,
    folded: i64,
    changed: i64,
}

/// Spaces out the loads for one set of tables. Each waits for twice as many jumps as the last.
#[derive(Default)]
pub(in crate::broker) struct Loads(Mutex<Turns>);

#[derive(Default)]
struct Turns {
    jumps: u32,
    last_wait: u32,
    is_loading: bool,
}

struct Turn(Arc<Loads>);

impl Sheet {
    pub fn size_bytes(&self) -> usize {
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
        Ok(Some(Self { marks: marks.collect(), keys, drift: 0.into() }))
    }

    /// As they probably are now.
    pub(super) fn within(&self, folded: RangeInclusive<i64>) -> impl Iterator<Item = Tallied> {
        let first = self.marks.partition_point(|mark| mark.folded < *folded.start());
        let (end, drift) = (self.marks.partition_point(|mark| mark.folded <= *folded.end()), self.drift.load(Relaxed));
        (first..end).map(move |at| {
            let (Kept { block, folded, changed }, key) =
                (self.marks[at], self.keys.row(at).cells().map(Cell::to_value));
            Tallied { block, folded, changed: changed + drift, key: key.collect(), ..Tallied::default() }
        })
    }

    /// Takes how much further on one of its marks was than `within` said.
    pub(super) fn correct(&self, error: i64) {
        self.drift.fetch_add(error, Relaxed);
    }
}

impl Loads {
    /// Counts a jump that had to fetch marks.
    fn take_turn(self: &Arc<Self>) -> Option<Turn> {
        let mut turns = self.0.lock();
        let wait = (2 * turns.last_wait).clamp(2, MOST_JUMPS_PER_LOAD);
        turns.jumps += u32::from(!turns.is_loading);
        (turns.jumps >= wait).then(|| {
            *turns = Turns { jumps: 0, last_wait: wait, is_loading: true };
            Turn(self.clone())
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.0.lock().is_loading = false;
    }
}

impl Directed<'_, '_> {
    pub fn sheet(&self, own: &Indexed<'_>, folded: i64) -> Option<Arc<Sheet>> {
        self.cache().get(&(own.id(), folded / SHEET_ROWS))
    }

    /// In its turn, and without the request waiting. If no sheet is missing, they were out of date.
    pub fn cache_marks_around(&self, bracket: &Bracket) {
        let (reader, cache) = (self.reader, self.cache().clone());
        let Some(turn) = reader.loads.take_turn().filter(|_| cache.policy().max_capacity() != Some(0)) else { return };
        let numbers = self.extents.iter().zip(bracket.low_spots());
        let numbers = numbers.map(|(extent, spot)| self.folded(extent, spot.place) / SHEET_ROWS);
        let (missing, held): (Vec<_>, Vec<_>) =
            reader.indexed.iter().zip(numbers).partition(|(own, number)| !cache.contains_key(&(own.id(), *number)));
        let load = |(own, number): (&Indexed<'_>, i64)| {
            let range = number * SHEET_ROWS - BLOCK_ROWS as i64..=(number + 1) * SHEET_ROWS + BLOCK_ROWS as i64;
            let statement = reader.whole_tally(own).marks_within().of(&range);
            ((own.id(), number), reader.snapshot.detach(own.session), statement)
        };
        let loads: Vec<_> = if missing.is_empty() { held } else { missing }.into_iter().map(load).collect();
        tokio::spawn(async move {
            let _turn = turn;
            for (key, session, statement) in loads {
                match Sheet::load(session.await, statement).await {
                    Ok(Some(sheet)) => cache.insert(key, Arc::new(sheet)),
                    Ok(None) => return,
                    Err(error) => return tracing::debug!(%error, "a position index's marks could not be cached"),
                }
            }
        });
    }

    fn cache(&self) -> &MarkCache {
        &self.reader.snapshot.broker.0.marks
    }
}
