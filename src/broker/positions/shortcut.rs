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
    marks: Vec<Option<(Tallied, Arc<Sheet>)>>,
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

    fn takes_rest(&mut self) -> bool {
        self.rest.checked_sub(1).map(|rest| self.rest = rest).is_some()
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
        if !self.covers_every_shard() || hints.extents.len() != self.indexed.len() || hints.luck.takes_rest() {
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
        if let Some(extents) = measured.await.transpose()? {
            if extents.iter().any(Option::is_none) {
                return Ok(None);
            }
            self.keep_trusted(extents);
        }
        let marks = match ranked.await {
            Ok(marks) => marks,
            Err(error) => return self.spurn(error).map(|()| None),
        };

        let extents = self.extents.as_deref().unwrap_or_default();
        let directed = Directed { reader: self, extents, layout: &layout, is_reversed };
        let is_near =
            |passed: &Vec<u64>| skip <= passed.iter().sum::<u64>() + NEAR_MARKS * MARK_ROWS * passed.len() as u64;
        let is_hit = match marks.and_then(|marks| directed.passed(source, &marks)).filter(is_near) {
            Some(passed) => merge.arrives(&passed, skip).await?,
            None => false,
        };
        hints.luck.note(is_hit);
        if is_hit {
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
            let folded = ask.every_mark.iter().map(|places| extent.folded(places, self.is_reversed));
            let marks = folded.flat_map(|folded| sheet.within(folded)).collect();
            ((marks, None), sheet)
        };
        let (found, sheets): (_, Vec<_>) = asks.zip(self.extents).map(recall).unzip();
        let mut shards: Vec<Marks> = self.ends().into_iter().map(Marks::ending_at).collect();
        self.add(found, &mut shards);
        let bracket = match Bracket::near(source, &shards, offset).await {
            Ok(Some(bracket)) => bracket,
            // Old marks can be out of order with a filter's edges.
            Err(error) if error.kind() != ErrorKind::ShardsDiffer => return Err(error),
            Ok(None) | Err(_) => return Ok(None),
        };
        let cached = |((low, extent), sheet): ((&Option<Mark>, &Extent), Arc<Sheet>)| {
            let Some(low) = low else { return Some(None) };
            let folded = self.folded(extent, low.spot.place);
            let is_low = |mark: &Tallied| self.layout.iter().map(|at| &mark.key[*at]).eq(low.key.iter());
            let mark = sheet.within(folded..=folded).find(is_low)?;
            Some(Some((mark, sheet)))
        };
        let marks: Option<_> = bracket.low.iter().zip(self.extents).zip(sheets).map(cached).collect();
        Ok(marks.map(|marks| Guess { bracket, marks }))
    }

    /// The same marks in this snapshot, unless one has gone. The statements are queued at once.
    fn rank(
        &self,
        marks: Vec<Option<(Tallied, Arc<Sheet>)>>,
    ) -> impl Future<Output = Result<Option<Vec<Option<Tallied>>>>> + use<> {
        let rank = |(own, cached): (&Indexed<'_>, Option<(Tallied, Arc<Sheet>)>)| {
            let sent =
                cached.map(|(mark, sheet)| (self.reader.send(own, self.reader.tally(own).rank(&mark)), mark, sheet));
            async {
                let Some((found, mark, sheet)) = sent else { return Ok(Some(None)) };
                let guessed = mark.folded + mark.changed;
                let mark = mark.ranked(&found.await?);
                Ok(mark.inspect(|mark| sheet.correct(mark.folded + mark.changed - guessed)).map(Some))
            }
        };
        let ranked = try_join_all(self.reader.indexed.iter().zip(marks).map(rank).collect::<Vec<_>>());
        async { ranked.await.map(|marks| marks.into_iter().collect()) }
    }

    /// By stream: the rows before these marks. Nothing if one may lie outside the span.
    fn passed(&self, source: &Shards<'_>, marks: &[Option<Tallied>]) -> Option<Vec<u64>> {
        let mut passed = vec![0; self.reader.snapshot.sessions.len()];
        for ((own, extent), mark) in self.reader.indexed.iter().zip(self.extents).zip(marks) {
            if let Some(mark) = mark {
                passed[source.session_index(own.session)] = extent.has(mark).then(|| self.spot(extent, mark).rank)?;
            }
        }
        Some(passed)
    }
}
