//! Serves a range of a query whose rows each come from one shard.

use futures::future::try_join_all;

use super::Sink;
use super::attempt::Run;
use super::position_cache::{Entry, Hit};
use super::positions::{POSITIONS, Reader};
use super::range::{Found, Range, total_within};
use super::source::Shards;
use crate::error::fail;
use crate::page::token::{Position, Token};
use crate::page::{
    Cut, Fences, Merge, Picked, Pivots, Shares, Source, Start, Ties, Walk, approach, lookup_twice, seek,
};
use crate::plan::{Inputs, Rows, Window};
use crate::row::Batch;
use crate::settings::keys;
use crate::sql::{Access, Dialect, Volatility};
use crate::{Result, Strategy};

/// Up to this many skipped rows from all shards together, moving them is cheaper than probing. A probe that has to sort
/// costs far more than one on an index.
const MERGED_WITH_INDEX: u64 = 2048;
const MERGED_WITH_SORT: u64 = 32_768;
/// A page that is read from the other end is held whole, to turn it round.
const MOST_TURNED_ROWS: u64 = 10_000;

/// A read in one direction.
struct Read<'a> {
    is_reversed: bool,
    from: Option<&'a Position>,
    skip: u64,
    rows: Option<u64>,
    /// One more row is read, to learn whether there are more.
    peeks: bool,
}

/// What a read met, in the query's order.
struct Met {
    rows: u64,
    ends: Option<[Position; 2]>,
    has_more: bool,
}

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

pub(super) fn check_fit(rows: &Rows, position: &Position, window: Window) -> Result<()> {
    let fits = position.order == rows.order_checksum()
        && position.key.len() == rows.key_types.len() + usize::from(rows.has_shard_key());
    if !fits || position.offset.is_some() == (window == Window::default()) {
        fail!(BadRequest, "the page token no longer fits this query, whose tables have changed; start again");
    }
    Ok(())
}

impl Run<'_> {
    /// `may_share` is false for a fragment of a larger query, which the page map does not cover.
    pub async fn rows(
        &self,
        rows: &Rows,
        window: Window,
        range: &Range,
        may_share: bool,
        sink: &mut dyn Sink,
    ) -> Result<Found> {
        let is_windowed = window != Window::default();
        let reads_from_end = range.counts_from_end() && range.is_backward && !is_windowed;
        let needs_total = range.with_total || rows.needs_total() || (range.counts_from_end() && !reads_from_end);
        if let Some(table) = self.prepared.schema.catalog().without_snapshot().find(|_| needs_total) {
            fail!(
                Unsupported,
                "{} has no snapshots, so a page and its total could disagree; count in a query of its own, or convert it to InnoDB",
                table.name
            );
        }
        let is_by_key = matches!(range.from, Token::Row(_));
        let is_deep = !is_by_key && self.strategy_for(rows, range.skip.saturating_add(window.offset)) == Strategy::Seek;
        let mut positions =
            self.positions(rows.ordered.span.as_deref().filter(|_| needs_total || is_deep), &rows.audience).await?;
        let is_indexed =
            positions.as_ref().is_some_and(|found| found.covers_every_shard() && (found.gives_order() || !is_deep));
        let mut hit = self.look_up(may_share && (needs_total || is_deep) && !is_indexed).await?;
        if needs_total {
            self.count(rows, &mut hit.entry, positions.as_mut()).await?;
        }
        let whole_total: Option<u64> = hit.entry.counts.iter().copied().sum();
        let total = whole_total.map(|total| total_within(window, total));
        let mut found =
            Found { total: total.filter(|_| range.with_total), has_before: true, has_after: true, ..Found::default() };
        // The offset of the gap that the read starts from, after its skip.
        let (read, gap) = match &range.from {
            Token::Row(position) => {
                check_fit(rows, position, window)?;
                let moved = |at: u64| {
                    if range.is_backward {
                        at.saturating_sub(range.skip)
                    } else {
                        at.saturating_add(range.skip).saturating_add(1)
                    }
                };
                let gap = position.offset.map(moved);
                let room = if range.is_backward {
                    gap
                } else {
                    gap.zip(window.limit).map(|(gap, limit)| limit.saturating_sub(gap))
                };
                let peeks = room.zip(range.rows).is_none_or(|(room, rows)| room > rows);
                (
                    Read {
                        is_reversed: range.is_backward,
                        from: Some(position),
                        skip: range.skip,
                        rows: range.rows.into_iter().chain(room).min(),
                        peeks,
                    },
                    gap,
                )
            }
            _ if reads_from_end => {
                found.has_after = range.skip > 0;
                (
                    Read { is_reversed: true, from: None, skip: range.skip, rows: range.rows, peeks: true },
                    total.map(|total| total.saturating_sub(range.skip)),
                )
            }
            _ => {
                let span = range.span(window, total)?;
                let first = span.within(window).offset;
                found.has_before = span.start > 0;
                match whole_total.zip(span.rows) {
                    Some((all, wanted)) if is_deep && first > all / 2 && wanted <= MOST_TURNED_ROWS => {
                        let wanted = wanted.min(all.saturating_sub(first));
                        let end = span.start + wanted;
                        found.has_after = total.is_some_and(|total| end < total);
                        (
                            Read {
                                is_reversed: true,
                                from: None,
                                skip: all.saturating_sub(first + wanted),
                                rows: Some(wanted),
                                peeks: false,
                            },
                            Some(end),
                        )
                    }
                    _ => (
                        Read { is_reversed: false, from: None, skip: first, rows: span.rows, peeks: span.peeks },
                        Some(span.start),
                    ),
                }
            }
        };
        let inputs = Inputs { total: whole_total.unwrap_or(0), ..self.inputs.clone() };
        let is_whole = read.rows.is_none() && read.skip == 0 && read.from.is_none();
        let reading = rows.reading(&inputs, &sink.selection(rows.output_types.len()), read.is_reversed, is_whole);
        let source = Shards::new(self, rows, reading, rows.ordered.unique || is_whole, read.is_reversed);
        let start = match self.jump(rows, &source, &read, positions).await? {
            Some(start) => start,
            None => self.locate(rows, &source, (&read, range.is_inclusive), may_share, &mut hit).await?,
        };
        let merge = Merge::new(&source, start, read.rows.map(|rows| rows.saturating_add(read.peeks.into())));
        self.write_back(hit).await?;
        let met = self.deliver(rows, &source, merge, &read, sink).await?;
        if !read.is_reversed {
            found.has_after = met.has_more;
        } else if is_by_key || reads_from_end {
            found.has_before = met.has_more;
        }
        found.offset = if read.is_reversed { gap.map(|gap| gap.saturating_sub(met.rows)) } else { gap };
        found.offset = found.offset.or((!found.has_before).then_some(0));
        let offsets = found.offset.filter(|_| is_windowed).map(|offset| [offset, offset + met.rows.saturating_sub(1)]);
        let token = |(position, end): (Position, usize)| {
            Token::Row(Position { offset: offsets.map(|offsets| offsets[end]), ..position })
        };
        found.ends = met.ends.map(|[first, last]| [(first, 0), (last, 1)].map(token));
        Ok(found)
    }

    fn strategy_for(&self, rows: &Rows, skip: u64) -> Strategy {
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

    async fn count(&self, rows: &Rows, entry: &mut Entry, positions: Option<&mut Reader<'_>>) -> Result<()> {
        let source = Shards::new(self, rows, rows.reading(&self.inputs, &Vec::new(), false, true), true, false);
        let source = &source;
        if let Some(positions) = positions {
            let indexed = positions.counts().await?;
            let walk = |(session, members): (usize, &Vec<_>)| source.count_among(session, members, None, None);
            let mut counts = try_join_all(positions.others.iter().enumerate().map(walk).collect::<Vec<_>>()).await?;
            indexed.into_iter().for_each(|(session, rows)| counts[session] += rows);
            entry.counts = counts.into_iter().map(Some).collect();
        }
        let missing = entry.counts.iter_mut().enumerate().filter(|(_, count)| count.is_none());
        try_join_all(
            missing.map(async |(shard, count)| source.count(shard, None, None).await.map(|found| *count = Some(found))),
        )
        .await?;
        Ok(())
    }

    /// Nothing if no position index helps.
    async fn jump(
        &self,
        rows: &Rows,
        source: &Shards<'_>,
        read: &Read<'_>,
        positions: Option<Reader<'_>>,
    ) -> Result<Option<Start>> {
        let is_deep = read.from.is_none()
            && (read.rows != Some(0) || read.peeks)
            && self.strategy_for(rows, read.skip) == Strategy::Seek;
        let Some(mut positions) = positions.filter(|_| is_deep) else { return Ok(None) };
        let mut hints = self.cached_hints(read.is_reversed);
        let found = positions.jump(source, read.skip, rows.audience.is_logical(), &mut hints).await?;
        self.cache_hints(read.is_reversed, hints);
        let Some((start, is_near)) = found else { return Ok(None) };
        *self.strategy.lock() = POSITIONS;
        let (mut fences, walk) = (
            Fences::new(start.from.len()).into(),
            if rows.access == Access::Sorted { Walk::Once } else { Walk::Coarse },
        );
        Ok(Some(match is_near {
            true => start,
            false if rows.audience.is_logical() => {
                self.approach(rows, source, (start, read), &mut Pivots::default()).await?
            }
            false => seek(source, start, walk, &mut fences, &mut Shares::default()).await?,
        }))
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
        let mut fences = Fences::new(start.from.len()).into();
        match approach(source, start, bounded, pivots).await? {
            (start, true) => Ok(start),
            (start, false) => seek(source, start, Walk::Once, &mut fences, &mut Shares::default()).await,
        }
    }

    /// Gets as near to the read's first row as the strategy can.
    async fn locate(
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
            Strategy::Seek if read.from.is_some() => {
                seek(source, start, walk, &mut Fences::new(shard_count).into(), &mut Shares::default()).await
            }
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

    /// For the rows of a page that was read backwards.
    pub fn check_turned(&self, held: &Batch) -> Result<()> {
        let max_bytes = self.snapshot.broker.settings().number(keys::MAX_PAGE_BYTES);
        if held.size_bytes() as u64 > 2 * max_bytes {
            fail!(TooLarge, "the page is over {max_bytes} bytes ({}); ask for fewer rows", keys::MAX_PAGE_BYTES);
        }
        Ok(())
    }

    async fn deliver(
        &self,
        rows: &Rows,
        source: &Shards<'_>,
        mut merge: Merge<'_>,
        read: &Read<'_>,
        sink: &mut dyn Sink,
    ) -> Result<Met> {
        let order = rows.order_checksum();
        let position = |picked: Picked<'_>| Position {
            order,
            key: picked.key(source.order()),
            shard: if rows.is_sharded { source.shard_name(picked.shard).to_owned() } else { String::new() },
            nth: picked.nth,
            from_end: read.is_reversed && !rows.ordered.unique,
            offset: None,
        };

        let (mut met, mut held, mut has_begun) =
            (Met { rows: 0, ends: None, has_more: false }, Batch::default(), false);
        while let Some(run) = merge.next().await? {
            if !std::mem::replace(&mut has_begun, true) {
                sink.begin(&self.prepared.columns).await?;
            }
            let shown =
                read.rows.map_or(run.len(), |rows| run.len().min((rows - met.rows).try_into().unwrap_or(usize::MAX)));
            (met.rows, met.has_more) = (met.rows + shown as u64, shown < run.len());
            let mut ends: Option<[Picked<'_>; 2]> = None;
            for picked in run.take(shown) {
                ends = Some([ends.map_or(picked, |[first, _]| first), picked]);
                sink.positions().into_iter().for_each(|positions| positions.push(position(picked)));
                if read.is_reversed { held.push_row(picked.row.cells()) } else { sink.push(picked.row)? }
            }
            if let Some([first, last]) = ends {
                met.ends = Some([met.ends.map_or_else(|| position(first), |[first, _]| first), position(last)]);
            }
            self.check_turned(&held)?;
            sink.flush().await?;
        }
        if !has_begun {
            sink.begin(&self.prepared.columns).await?;
        }
        if read.is_reversed {
            held.rows().rev().try_for_each(|row| sink.push(row))?;
            sink.positions().into_iter().for_each(|positions| positions.reverse());
            sink.flush().await?;
            met.ends.iter_mut().for_each(|ends| ends.reverse());
        }
        Ok(met)
    }
}

/// The gap on one shard just beyond a token's row, or just before it.
async fn resume(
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
