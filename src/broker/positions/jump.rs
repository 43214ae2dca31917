//! Gets near a deep row by the shards' position indexes.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{OptionFuture, try_join_all};

use super::reader::{Extent, Indexed, Reader};
use crate::Result;
use crate::broker::source::Shards;
use crate::page::{Ask, BLOCK_ROWS, Bracket, Cut, Guesses, MARK_ROWS, Mark, Marked, Marks, Spot, Start, Ties, bracket};
use crate::plan::Tallied;
use crate::row::Value;

/// A shard sorts all its pending changes for each read of marks, and walks about this many rows in the time of one.
const ROWS_PER_CHANGE: u64 = 16;
const FEW_CHANGES: u64 = 4096;
const MOST_COUNTS: usize = 4;

/// What the last request for these rows found. With it, marks are fetched in the same trip as the seals.
#[derive(Clone, Debug, Default)]
pub(in crate::broker) struct Hints {
    extents: Vec<Extent>,
    guesses: Guesses,
}

impl Hints {
    pub fn size_bytes(&self) -> usize {
        256 * (1 + self.extents.len()) + self.guesses.size_bytes()
    }
}

/// The indexes, in the direction in which the query's rows are read.
struct Directed<'r, 'a> {
    reader: &'r Reader<'a>,
    extents: &'r [Extent],
    /// For each of the query's first keys, the index's.
    layout: &'r [usize],
    is_reversed: bool,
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
            let measured = self.measure();
            let guessed = (hints.extents.len() == self.indexed.len() && is_worth_it(&hints.extents)).then(|| {
                let directed = Directed { reader: self, extents: &hints.extents, layout: &layout, is_reversed };
                directed.send(&hints.guesses.asks(&directed.ends(), aim(self)))
            });
            let extents = measured.await?;
            early = match OptionFuture::from(guessed).await.filter(|_| extents.iter().all(Option::is_some)).transpose()
            {
                Ok(early) => early,
                Err(error) => return self.spurn(error).map(|()| None),
            };
            self.keep_trusted(extents);
        }
        hints.extents = self.extents.clone().unwrap_or_default();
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
        directed.add(found, &mut shards);
        let found = bracket(source, &directed, &mut shards, aim).await?;
        hints.guesses.note(&found);
        let start = match self.covers_every_shard() && !is_united {
            true => directed.start_from_marks(source, &found, (skip, wanted)),
            false => directed.start_from_key(source, (&mut shards, found), skip).await?,
        };
        let is_near = !is_united && start.skip <= 4 * MARK_ROWS * start.from.len() as u64;
        Ok(Some((start, is_near)))
    }
}

/// One shard's marks as they were fetched, and the folded ranks within which those are all that it has.
type Fetched = (Vec<Tallied>, Option<std::ops::RangeInclusive<i64>>);

impl<'r> Directed<'r, '_> {
    fn ends(&self) -> Vec<Spot> {
        self.extents
            .iter()
            .map(|extent| Spot { place: extent.places[1].abs_diff(extent.places[0]), rank: extent.rows })
            .collect()
    }

    /// A mark lies before all the rows with its key, in the index's own direction.
    fn cut(&self, key: &Arc<[Value]>) -> Cut {
        Cut { key: key.clone(), ties: if self.is_reversed { Ties::All } else { Ties::First(0) } }
    }

    /// The statements are queued at once.
    fn send(&self, asks: &[Ask]) -> impl Future<Output = Result<Vec<Fetched>>> + use<> {
        let (reader, mut written) = (self.reader, HashMap::new());
        let send = |((own, extent), ask): ((&'r Indexed<'_>, &Extent), &Ask)| {
            let marks = written.entry(own.name()).or_insert_with(|| reader.tally(own).marks_within());
            let every = ask.every_mark.as_ref().map(|places| extent.folded(places, self.is_reversed));
            let some = ask.some_marks.as_ref().map(|(places, step)| {
                reader.tally(own).some_blocks(&extent.folded(places, self.is_reversed), *step, BLOCK_ROWS)
            });
            let [marks, blocks] = [every.as_ref().map(|folded| marks.of(folded)), some]
                .map(|statement| OptionFuture::from(statement.map(|statement| reader.send(own, statement))));
            async move {
                let marks = marks.await.transpose()?.map(|found| Tallied::read_within(&found));
                let blocks = blocks.await.transpose()?.map(|found| Tallied::read(&found));
                Ok((marks.into_iter().chain(blocks).flatten().collect(), every))
            }
        };
        try_join_all(self.reader.indexed.iter().zip(self.extents).zip(asks).map(send).collect::<Vec<_>>())
    }

    fn add(&self, found: Vec<Fetched>, shards: &mut [Marks]) {
        for (((tallied, every), extent), marks) in found.into_iter().zip(self.extents).zip(shards) {
            let [start, end] = extent.places;
            let place = |folded: i64| (if self.is_reversed { end - folded } else { folded - start }).max(0) as u64;
            let mark = |mark: &Tallied| {
                let rank = ((mark.folded + mark.changed - extent.before).max(0) as u64).min(extent.rows);
                let spot =
                    Spot { place: place(mark.folded), rank: if self.is_reversed { extent.rows - rank } else { rank } };
                Mark { key: self.layout.iter().map(|at| mark.key[*at].clone()).collect(), spot }
            };
            let within = tallied.iter().filter(|mark| extent.has(mark)).chain(extent.edges.iter().flatten());
            let every = every.map(|folded| [place(*folded.start()), place(*folded.end())]);
            marks.add(within.map(mark).collect(), every.map(|[a, b]| a.min(b)..=a.max(b)));
        }
    }

    /// Each shard starts from a mark of its own.
    fn start_from_marks(&self, source: &Shards<'_>, found: &Bracket, (skip, wanted): (u64, u64)) -> Start {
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

#[async_trait]
impl Marked for Directed<'_, '_> {
    async fn fetch(&self, asks: &[Ask], shards: &mut [Marks]) -> Result<()> {
        self.reader.count_flight();
        self.add(self.send(asks).await?, shards);
        Ok(())
    }
}
