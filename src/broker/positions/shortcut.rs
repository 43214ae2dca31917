//! Fetches a deep page from cached marks, in the same trip that finds their true ranks.
//!
//! The cache only chooses where each shard starts. The page stands if the request's own snapshot still has those marks,
//! and the merge discards a row after each: then all the rows that their ranks count lie before the page.

use std::sync::Arc;

use futures::future::{OptionFuture, try_join_all};

use super::directed::Directed;
use super::mark_cache::Sheet;
use super::reader::{Extent, Indexed, Reader};
use super::{Hints, NEAR_MARKS};
use crate::broker::source::Shards;
use crate::page::{Ask, Bracket, MARK_ROWS, Mark, Marks, Merge, Spread};
use crate::plan::Tallied;
use crate::{ErrorKind, Result};

/// Rows that writes may add before a page unnoticed, beyond what a bracket leaves room for anyway.
const MARGIN: u64 = 16;
const LONGEST_REST: u32 = 256;

/// How a query's shortcuts have been going.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Luck {
    /// In a row.
    misses: u32,
    /// Jumps that are still to go without one.
    rest: u32,
    /// Between the last two jumps, writes changed the shards' counts of rows by more than a bracket allows for.
    is_shifting: bool,
}

/// Where the cache puts a page.
struct Guess {
    bracket: Bracket,
    /// For each of its low marks.
    marks: Vec<Option<Cached>>,
}

type Cached = (Tallied, Arc<Sheet>);

/// What a snapshot has where a shard's stream was started.
enum Found {
    FirstRow,
    Mark(Tallied),
    Gone,
}

impl Luck {
    pub fn note_extents(&mut self, last: &[Extent], now: &[Extent]) {
        let [before, after] = [last, now].map(|extents| extents.iter().map(|extent| extent.rows).sum::<u64>());
        self.is_shifting = last.len() == now.len() && before.abs_diff(after) > MARGIN * now.len() as u64;
    }

    /// A miss corrects the cache, so only the second in a row shows that writes outrun it.
    fn note(&mut self, is_hit: bool) {
        self.misses = if is_hit { 0 } else { self.misses.saturating_add(1) };
        if !is_hit && self.misses.is_multiple_of(2) {
            self.rest = 2u32.saturating_pow(self.misses).min(LONGEST_REST);
        }
        let outcome = if is_hit { "hit" } else { "missed" };
        metrics::counter!("riffle_positions_shortcuts_total", "outcome" => outcome).increment(1);
    }

    /// Counts a jump, and says whether it is to go without a shortcut.
    fn sit_out(&mut self) -> bool {
        let is_resting = self.rest > 0;
        self.rest -= u32::from(is_resting);
        is_resting
    }
}

impl Reader<'_> {
    /// A merge that stands at the row at `skip`, if cached marks lead there. Each server must be one shard.
    pub async fn shortcut<'s>(
        &mut self,
        source: &'s Shards<'_>,
        (skip, wanted): (u64, u64),
        spread: &'s Spread,
        hints: &mut Hints,
    ) -> Result<Option<Merge<'s>>> {
        let Some((layout, is_turned)) = self.fit.order.clone() else { return Ok(None) };
        let (is_reversed, aim) = (is_turned != source.is_reversed(), skip.saturating_sub(MARGIN));
        self.wants_cached_marks = true;
        let is_resting = hints.luck.sit_out();
        if is_resting || !self.covers_every_shard() || hints.extents.len() != self.indexed.len() {
            return Ok(None);
        }
        let hinted = Directed { reader: self, extents: &hints.extents, layout: &layout, is_reversed };
        let Some(sheets) = hinted.sheets(&hints.guesses.asks(&hinted.ends(), aim)) else { return Ok(None) };
        // Ranks from the end move with every write, and a filter's extent takes two trips of its own.
        if self.is_filtered() || (is_reversed && hints.luck.is_shifting) {
            self.counts().await?;
        }
        if !self.covers_every_shard() {
            return Ok(None);
        }
        let extents = self.extents.as_ref().unwrap_or(&hints.extents);
        let directed = Directed { reader: self, extents, layout: &layout, is_reversed };
        let asks = hints.guesses.asks(&directed.ends(), aim);
        let Some(guess) = directed.guess(source, asks.iter().zip(sheets), aim).await? else { return Ok(None) };

        // Nothing may be queued behind the rows, which a shard sends only as fast as they are merged.
        let measured = OptionFuture::from(self.extents.is_none().then(|| self.measure(false)));
        let ranked = directed.rank(guess.marks);
        let start = directed.start_from_marks(source, &guess.bracket, (skip, wanted));
        let mut merge = Merge::new(source, start, Some(wanted), spread);
        let measured = measured.await.transpose()?;
        let starts = ranked.await.or_else(|error| self.spurn(error).map(|()| vec![Found::Gone]))?;
        if let Some(extents) = measured {
            if extents.iter().any(Option::is_none) {
                hints.luck.note(false);
                return Ok(None);
            }
            self.keep_trusted(extents);
        }

        let extents = self.extents.as_deref().unwrap_or_default();
        let directed = Directed { reader: self, extents, layout: &layout, is_reversed };
        let is_near =
            |passed: &Vec<u64>| skip <= passed.iter().sum::<u64>() + NEAR_MARKS * MARK_ROWS * passed.len() as u64;
        let is_hit = match directed.passed(source, &starts).filter(is_near) {
            Some(passed) => merge.arrives(&passed, skip).await?,
            None => false,
        };
        hints.luck.note(is_hit);
        if is_hit {
            self.loads.note_hit();
            hints.note_extents(extents);
            hints.guesses.note(&guess.bracket);
        }
        Ok(is_hit.then_some(merge))
    }
}

impl Directed<'_, '_> {
    /// Nothing unless every shard's is cached.
    fn sheets(&self, asks: &[Ask]) -> Option<Vec<Arc<Sheet>>> {
        let sheet = |((own, extent), ask): ((&Indexed<'_>, &Extent), &Ask)| {
            let places = ask.every_mark.as_ref()?;
            self.sheet(own, self.folded(extent, places.start().midpoint(*places.end())))
        };
        self.reader.indexed.iter().zip(self.extents).zip(asks).map(sheet).collect()
    }

    async fn guess(
        &self,
        source: &Shards<'_>,
        asks: impl Iterator<Item = (&Ask, Arc<Sheet>)>,
        offset: u64,
    ) -> Result<Option<Guess>> {
        let recall = |((ask, sheet), extent): ((&Ask, Arc<Sheet>), &Extent)| {
            let marks = ask.every_mark.as_ref().map(|places| sheet.within(&extent.folded(places, self.is_reversed)));
            ((marks.unwrap_or_default(), None), sheet)
        };
        let (found, sheets): (Vec<_>, Vec<_>) = asks.zip(self.extents).map(recall).unzip();
        let mut shards: Vec<Marks> = self.ends().into_iter().map(Marks::ending_at).collect();
        self.add(&found, &mut shards);
        let bracket = match Bracket::near(source, &shards, offset).await {
            Ok(Some(bracket)) => bracket,
            // Old marks can be out of order with a filter's edges.
            Err(error) if error.kind() != ErrorKind::ShardsDiffer => return Err(error),
            Ok(None) | Err(_) => return Ok(None),
        };
        let mut marks = Vec::new();
        for ((low, (recalled, _)), sheet) in bracket.low.iter().zip(found).zip(sheets) {
            let is_low = |low: &Mark, mark: &Tallied| self.layout.iter().map(|at| &mark.key[*at]).eq(low.key.iter());
            match low.as_ref().map(|low| recalled.into_iter().find(|mark| is_low(low, mark))) {
                // It is one of a filter's edges.
                Some(None) => return Ok(None),
                mark => marks.push(mark.flatten().map(|mark| (mark, sheet))),
            }
        }
        Ok(Some(Guess { bracket, marks }))
    }

    /// The statements are queued at once.
    fn rank(&self, marks: Vec<Option<Cached>>) -> impl Future<Output = Result<Vec<Found>>> + use<> {
        let rank = |(own, cached): (&Indexed<'_>, Option<Cached>)| {
            let sent = cached.map(|cached| (self.reader.send(own, self.reader.tally(own).rank(&cached.0)), cached));
            async {
                let Some((ranks, (mark, sheet))) = sent else { return Ok(Found::FirstRow) };
                Ok(mark.ranked(&ranks.await?).inspect(|mark| sheet.correct(mark)).map_or(Found::Gone, Found::Mark))
            }
        };
        try_join_all(self.reader.indexed.iter().zip(marks).map(rank).collect::<Vec<_>>())
    }

    /// By stream: the rows before its start. Nothing if a mark has gone, or may lie outside the span.
    fn passed(&self, source: &Shards<'_>, starts: &[Found]) -> Option<Vec<u64>> {
        let mut passed = vec![0; self.reader.snapshot.sessions.len()];
        for ((own, extent), start) in self.reader.indexed.iter().zip(self.extents).zip(starts) {
            passed[source.session_index(own.session)] = match start {
                Found::FirstRow => 0,
                Found::Mark(mark) if extent.has(mark) => self.spot(extent, mark).rank,
                Found::Mark(_) | Found::Gone => return None,
            };
        }
        Some(passed)
    }
}
