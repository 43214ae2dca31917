//! Finds where on each shard a read of rows starts, by a position index or by a strategy.

use futures::future::try_join_all;

use super::attempt::Run;
use super::position_cache::Hit;
use super::positions::{POSITIONS, Reader};
use super::read::Read;
use super::source::Shards;
use crate::page::token::Position;
use crate::page::{
    Cut, Fences, Landed, Merge, Pivots, Shares, Source, Spread, Start, Ties, Walk, approach, land, lookup_twice, seek,
};
use crate::plan::Rows;
use crate::sql::{Access, Dialect, Volatility};
use crate::{Result, Strategy};

/// Up to this many skipped rows from all shards together, moving them is cheaper than probing. A probe that has to sort
/// costs far more than one on an index.
const MERGED_WITH_INDEX: u64 = 2048;
const MERGED_WITH_SORT: u64 = 32_768;
/// A page's rows, without the one that it peeks at.
const MOST_REPEATED_ROWS: u64 = 2048;

/// The strategy that runs when this one is asked for.
pub(super) fn choose(asked: Strategy, rows: &Rows, dialect: Dialect, skip: u64, shard_count: usize) -> Strategy {
    // Probes and the fetch must see the same rows, and SQLite's clock moves on between statements.
    let is_repeatable =
        rows.volatility < if dialect == Dialect::Sqlite { Volatility::Clock } else { Volatility::Random };
    let merged = if rows.access == Access::Sorted { MERGED_WITH_SORT } else { MERGED_WITH_INDEX };
    match asked {
        _ if !is_repeatable => Strategy::Merge,
        Strategy::Auto if skip.saturating_mul(shard_count as u64) <= merged => Strategy::Merge,
        Strategy::Auto => Strategy::Seek,
        asked => asked,
    }
}

impl Run<'_> {
    pub fn strategy_for(&self, rows: &Rows, skip: u64) -> Strategy {
        // A merge is one statement on each shard.
        if self.prepared.schema.catalog().without_snapshot().next().is_some() {
            return Strategy::Merge;
        }
        // Each branch of a server's statement that it does not merge lazily reads the skipped rows too.
        let is_dear = rows.audience.is_logical() && !self.inputs.engine.execution().merges_branches;
        let readers = if is_dear {
            self.members(&rows.audience).iter().map(Vec::len).sum()
        } else {
            self.snapshot.sessions.len()
        };
        choose(self.request.strategy, rows, self.inputs.dialect(), skip, readers)
    }

    /// Whether a second statement for a shard's rows would be cheap, and would see the same ones as the first.
    pub fn may_ask_again(&self, rows: &Rows) -> bool {
        self.request.strategy == Strategy::Auto
            && rows.access == Access::Index
            && self.strategy_for(rows, u64::MAX) == Strategy::Seek
    }

    /// Nothing if no position index helps.
    pub async fn jump<'s>(
        &self,
        rows: &Rows,
        source: &'s Shards<'_>,
        (read, spread): (&Read<'_>, &'s Spread),
        positions: Option<Reader<'_>>,
    ) -> Result<Option<Merge<'s>>> {
        let is_deep = read.from.is_none()
            && (read.rows != Some(0) || read.peeks)
            && self.strategy_for(rows, read.skip) == Strategy::Seek;
        let Some(mut positions) = positions.filter(|_| is_deep) else { return Ok(None) };
        let (mut hints, is_united) = (self.cached_hints(read.is_reversed), rows.audience.is_logical());
        let range = (read.skip, read.wanted().unwrap_or(u64::MAX));
        if self.is_cheap_to_repeat(rows, read)
            && let Some(merge) = positions.shortcut(source, range, spread, &mut hints).await?
        {
            self.cache_hints(read.is_reversed, hints);
            *self.strategy.lock() = POSITIONS;
            return Ok(Some(merge));
        }
        let found = positions.jump(source, range, is_united, &mut hints).await?;
        self.cache_hints(read.is_reversed, hints);
        let Some((start, is_near)) = found else { return Ok(None) };
        *self.strategy.lock() = POSITIONS;
        let start = match rows.access {
            _ if is_near => start,
            _ if is_united => self.approach(rows, source, (start, read), &mut Pivots::default()).await?,
            Access::Sorted => seek_afresh(source, start, Walk::Once).await?,
            _ => seek_afresh(source, start, Walk::Coarse).await?,
        };
        Ok(Some(Merge::new(source, start, read.wanted(), spread)))
    }

    /// Whether it is so short and cheap that reading it again, or from another place, would waste little.
    fn is_cheap_to_repeat(&self, rows: &Rows, read: &Read<'_>) -> bool {
        read.rows.is_some_and(|rows| rows <= MOST_REPEATED_ROWS)
            && read.wanted() != Some(0)
            && self.may_ask_again(rows)
            && !rows.audience.is_logical()
    }

    /// Whether the read is a deep page that each shard could start on by its count of rows.
    pub fn may_land(&self, rows: &Rows, read: &Read<'_>) -> bool {
        read.from.is_none()
            && self.is_cheap_to_repeat(rows, read)
            && self.strategy_for(rows, read.skip) == Strategy::Seek
            && self.request.max_stale.is_zero()
            && rows.ordered.unique
    }

    /// Nothing unless an earlier page was near. It leaves no fences, and so suits only shards that keep changing.
    pub async fn land<'s>(
        &self,
        source: &'s Shards<'_>,
        read: &Read<'_>,
        spread: &'s Spread,
    ) -> Result<Option<Merge<'s>>> {
        let leads = self.cached_shares(read.is_reversed).landings.leads(read.skip);
        let leads = leads.filter(|leads| leads.len() == self.snapshot.sessions.len());
        let Some((leads, wanted)) = leads.zip(read.wanted()) else { return Ok(None) };
        *self.strategy.lock() = Strategy::Seek.name();
        Ok(Some(match land(source, leads, (read.skip, wanted), spread).await? {
            Landed::On(merge) => {
                let mut shares = self.cached_shares(read.is_reversed);
                shares.note_landed(&merge);
                self.cache_shares(read.is_reversed, shares);
                merge
            }
            Landed::Near(start) => {
                Merge::new(source, seek_afresh(source, start, Walk::Coarse).await?, Some(wanted), spread)
            }
        }))
    }

    pub async fn note_landing(&self, merge: &mut Merge<'_>, read: &Read<'_>) -> Result<()> {
        merge.discard().await?;
        let mut shares = self.cached_shares(read.is_reversed);
        shares.landings.note(merge, read.skip);
        self.cache_shares(read.is_reversed, shares);
        Ok(())
    }

    async fn approach(
        &self,
        rows: &Rows,
        source: &Shards<'_>,
        (start, read): (Start, &Read<'_>),
        pivots: &mut Pivots,
    ) -> Result<Start> {
        let needs_ceiling = !self.inputs.engine.execution().merges_branches || rows.access == Access::Sorted;
        let bounded = read.rows.filter(|_| needs_ceiling).map(|rows| rows.saturating_add(1));
        match approach(source, start, bounded, pivots).await? {
            (start, true) => Ok(start),
            (start, false) => seek_afresh(source, start, Walk::Once).await,
        }
    }

    /// Gets as near to the read's first row as the strategy can.
    pub async fn locate(
        &self,
        rows: &Rows,
        source: &Shards<'_>,
        (read, is_inclusive): (&Read<'_>, bool),
        may_share: bool,
        hit: &mut Hit,
    ) -> Result<Start> {
        let shard_count = self.snapshot.sessions.len();
        let from = match read.from {
            Some(position) => {
                try_join_all(
                    (0..shard_count).map(|shard| resume(rows, source, shard, position, read.is_reversed, is_inclusive)),
                )
                .await?
            }
            None => vec![None; shard_count],
        };
        let (start, strategy) = (Start::new(from, read.skip), self.strategy_for(rows, read.skip));
        *self.strategy.lock() = strategy.name();
        let walk = match rows.access {
            Access::Sorted => Walk::Once,
            _ if read.from.is_some() => Walk::Coarse,
            _ if !self.request.max_stale.is_zero() => Walk::Fine,
            _ if hit.is_fleeting => Walk::Leaping,
            _ => Walk::Coarse,
        };
        let map = &mut hit.entry.fences[usize::from(read.is_reversed)];
        match strategy {
            _ if read.rows == Some(0) && !read.peeks => Ok(start),
            Strategy::LookupTwice => lookup_twice(source, start).await,
            Strategy::Seek if rows.audience.is_logical() => {
                let is_remembered = may_share && read.from.is_none();
                let mut shares = if is_remembered { self.cached_shares(read.is_reversed) } else { Shares::default() };
                let start = self.approach(rows, source, (start, read), &mut shares.pivots).await?;
                if is_remembered {
                    self.cache_shares(read.is_reversed, shares);
                }
                Ok(start)
            }
            Strategy::Seek if read.from.is_some() => seek_afresh(source, start, walk).await,
            Strategy::Seek if may_share && matches!(walk, Walk::Coarse | Walk::Leaping) => {
                let mut shares = self.cached_shares(read.is_reversed);
                let start = seek(source, start, walk, map, &mut shares).await?;
                self.cache_shares(read.is_reversed, shares);
                Ok(start)
            }
            Strategy::Seek => seek(source, start, walk, map, &mut Shares::default()).await,
            Strategy::Merge if self.request.strategy == Strategy::Auto => Ok(source.push_down_skip(start)),
            Strategy::Auto | Strategy::Merge => Ok(start),
        }
    }
}

/// Seeks from a start of which nothing is known, and remembers nothing.
async fn seek_afresh(source: &Shards<'_>, start: Start, walk: Walk) -> Result<Start> {
    let mut fences = Fences::new(start.from.len()).into();
    seek(source, start, walk, &mut fences, &mut Shares::default()).await
}

/// The gap on one shard just beyond a token's row, or just before it.
pub(super) async fn resume(
    rows: &Rows,
    source: &Shards<'_>,
    shard: usize,
    position: &Position,
    is_reversed: bool,
    is_inclusive: bool,
) -> Result<Option<Cut>> {
    let side = if rows.is_sharded { source.shard_name(shard).cmp(&position.shard) } else { std::cmp::Ordering::Equal };
    let cut = |ties| Cut { key: position.key.clone(), ties };
    if side.is_ne() || rows.ordered.unique {
        let own = if is_inclusive { Ties::First(0) } else { Ties::All };
        return Ok(Some(cut(own).seen_from(if is_reversed { side.reverse() } else { side })));
    }
    // Some of the identical rows may have gone, and skipping as many as there were would pass over others.
    let ties = source.count(shard, Some(&cut(Ties::First(0))), Some(&cut(Ties::All))).await?;
    let passed = if position.from_end == is_reversed { position.nth } else { (ties + 1).saturating_sub(position.nth) };
    Ok(Some(cut(Ties::First(passed.saturating_sub(is_inclusive.into()).min(ties)))))
}
