//! Gets near a deep row by the shards' position indexes.

use futures::future::{OptionFuture, try_join_all};

use super::NEAR_MARKS;
use super::directed::Directed;
use super::reader::{Extent, Indexed, Reader};
use super::shortcut::Luck;
use crate::Result;
use crate::broker::source::Shards;
use crate::page::{BLOCK_ROWS, Bracket, Cut, Guesses, MARK_ROWS, Mark, Marks, Start, bracket};

/// A shard sorts all its pending changes for each read of marks, and walks about this many rows in the time of one.
const ROWS_PER_CHANGE: u64 = 16;
const FEW_CHANGES: u64 = 4096;
const MOST_COUNTS: usize = 4;

/// What the last request for these rows found. With it, marks are fetched in the same trip as the seals.
#[derive(Clone, Debug, Default)]
pub(in crate::broker) struct Hints {
    pub(super) extents: Vec<Extent>,
    pub(super) guesses: Guesses,
    pub(super) luck: Luck,
}

impl Hints {
    pub fn size_bytes(&self) -> usize {
        256 * (1 + self.extents.len()) + self.guesses.size_bytes()
    }

    pub(super) fn note_extents(&mut self, extents: &[Extent]) {
        self.luck.note_extents(&self.extents, extents);
        self.extents = extents.to_vec();
    }
}

impl Reader<'_> {
    /// A start near the row at `skip`, and whether it is near enough to merge from. `is_united` asks for the same gap on
    /// all shards. Nothing if no index helps.
    pub async fn jump(
        &mut self,
        source: &Shards<'_>,
        (skip, wanted): (u64, u64),
        is_united: bool,
        hints: &mut Hints,
    ) -> Result<Option<(Start, bool)>> {
        let Some((layout, is_turned)) = self.fit.order.clone() else { return Ok(None) };
        let is_reversed = is_turned != source.is_reversed();
        let aim = |reader: &Self| {
            let shards = reader.indexed.len() + reader.others.iter().map(Vec::len).sum::<usize>();
            (u128::from(skip) * reader.indexed.len() as u128 / shards as u128) as u64
        };
        let is_worth_it = |extents: &[Extent]| {
            extents.iter().map(|extent| extent.pending.saturating_sub(FEW_CHANGES)).sum::<u64>() * ROWS_PER_CHANGE
                <= skip
        };
        let mut early = None;
        if self.extents.is_none() {
            self.count_flight();
            let measured = self.measure(true);
            let guessed = (hints.extents.len() == self.indexed.len() && is_worth_it(&hints.extents)).then(|| {
                let directed = Directed { reader: self, extents: &hints.extents, layout: &layout, is_reversed };
                directed.send(&hints.guesses.asks(&directed.ends(), aim(self)))
            });
            let extents = measured.await?;
            early = match OptionFuture::from(guessed).await.transpose() {
                Ok(early) => early.filter(|_| extents.iter().all(Option::is_some)),
                Err(error) => return self.spurn(error).map(|()| None),
            };
            self.keep_trusted(extents);
        }
        hints.note_extents(self.extents.as_deref().unwrap_or_default());
        if self.indexed.is_empty() || !is_worth_it(&hints.extents) {
            return Ok(None);
        }
        let directed = Directed { reader: self, extents: &hints.extents, layout: &layout, is_reversed };
        let (ends, aim) = (directed.ends(), aim(self));
        if self.covers_every_shard() && skip >= ends.iter().map(|end| end.rank).sum() {
            return Ok(Some((Start::past_the_end(), true)));
        }
        let mut shards: Vec<Marks> = ends.iter().copied().map(Marks::ending_at).collect();
        let found = match early {
            Some(found) => found,
            None => {
                self.count_flight();
                directed.send(&hints.guesses.asks(&ends, aim)).await?
            }
        };
        directed.add(&found, &mut shards);
        let found = bracket(source, &directed, &mut shards, aim).await?;
        hints.guesses.note(&found);
        if self.wants_cached_marks && self.covers_every_shard() {
            directed.cache_marks_around(&found);
        }
        let start = match self.covers_every_shard() && !is_united {
            true => directed.start_from_marks(source, &found, (skip, wanted)),
            false => directed.start_from_key(source, (&mut shards, found), skip).await?,
        };
        let is_near = !is_united && start.skip <= NEAR_MARKS * MARK_ROWS * start.from.len() as u64;
        Ok(Some((start, is_near)))
    }
}

impl Directed<'_, '_> {
    /// Each shard starts from a mark of its own.
    pub fn start_from_marks(&self, source: &Shards<'_>, found: &Bracket, (skip, wanted): (u64, u64)) -> Start {
        let mut start = Start::new(vec![None; self.reader.snapshot.sessions.len()], skip - found.passed());
        let reaches = found.likely_reach(skip.saturating_add(wanted));
        for ((own, low), reach) in self.reader.indexed.iter().zip(&found.low).zip(reaches) {
            let stream = source.session_index(own.session);
            start.from[stream] = low.as_ref().map(|mark| self.cut(&mark.key));
            start.reach[stream] = start.skip.min(reach);
        }
        start
    }

    /// All shards count their rows up to one key: from their last marks, or with no index from the last such key.
    async fn start_from_key(
        &self,
        source: &Shards<'_>,
        (shards, mut found): (&mut [Marks], Bracket),
        skip: u64,
    ) -> Result<Start> {
        let reader = self.reader;
        // The last key that was not beyond the page, and the rows before it that have an index and that have none.
        let (mut reached, mut indexed, mut others) = (None::<Cut>, 0, 0);
        for _ in 0..MOST_COUNTS {
            let Some(cut) = found.key.as_ref().map(|key| self.cut(key)) else { break };
            let from_mark = |(own, low): (&Indexed<'_>, &Option<Mark>)| {
                source.count_among(
                    own.session,
                    &[own.member],
                    low.as_ref().map(|mark| self.cut(&mark.key)).as_ref(),
                    Some(&cut),
                )
            };
            let walk = |(session, members): (usize, &Vec<_>)| {
                source.count_among(session, members, reached.as_ref(), Some(&cut))
            };
            reader.count_flight();
            let near = try_join_all(reader.indexed.iter().zip(&found.low).map(from_mark).collect::<Vec<_>>());
            let walked = try_join_all(reader.others.iter().enumerate().map(walk).collect::<Vec<_>>());
            let now_indexed = found.passed() + near.await?.iter().sum::<u64>();
            let now_others = others + walked.await?.iter().sum::<u64>();
            // Only then is the key known to lie beyond the last one.
            if now_indexed <= indexed {
                break;
            }
            let rank = now_indexed + now_others;
            if rank <= skip {
                (reached, indexed, others) = (Some(cut), now_indexed, now_others);
            }
            if reader.covers_every_shard() || (rank <= skip && skip - rank <= BLOCK_ROWS) {
                break;
            }
            let aim = now_indexed as f64 * skip as f64 / rank as f64 - 3.0 * (skip.abs_diff(rank) as f64).sqrt();
            found = bracket(source, self, shards, aim as u64).await?;
        }
        Ok(Start::new(vec![reached; reader.snapshot.sessions.len()], skip - indexed - others))
    }
}
