//! Serves a range of a query whose rows each come from one shard.

use futures::future::try_join_all;

use super::Sink;
use super::attempt::Run;
use super::locate::resume;
use super::position_cache::Entry;
use super::positions::Reader;
use super::range::{Found, Range};
use super::read::{Course, Met, Read};
use super::source::Shards;
use crate::error::fail;
use crate::page::token::{Position, Token};
use crate::page::{Merge, Picked, Source, Spread, Start};
use crate::plan::{Inputs, Rows, Window};
use crate::row::Batch;
use crate::settings::keys;
use crate::{Result, Strategy};

/// A read with a limit has a head only if it is so many times as long.
const LEAST_HEADS: u64 = 8;
/// From all shards together, since any one could hold the whole head.
const MOST_HEAD_ROWS: u64 = 100_000;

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
        let reads_from_end = Course::is_from_end(range, window);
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
        if let Token::Row(position) = &range.from {
            check_fit(rows, position, window)?;
        }
        let course = Course::choose(range, window, whole_total, is_deep)?;
        let read = &course.read;
        let inputs = Inputs { total: whole_total.unwrap_or(0), ..self.inputs.clone() };
        let is_whole = read.rows.is_none() && read.skip == 0 && read.from.is_none();
        let reading = rows.reading(&inputs, &sink.selection(rows.output_types.len()), read.is_reversed, is_whole);
        let source = Shards::new(self, rows, reading, rows.ordered.unique || is_whole, read.is_reversed);
        let unknown = Spread::default();
        let spread = if may_share && self.may_ask_again(rows) { &self.prepared.spread } else { &unknown };
        if let Some(head) = self.head(rows, read, sink) {
            self.write_back(hit).await?;
            return Ok(course.found(self.deliver_head_first(rows, &source, [&head, read], sink).await?, window));
        }
        let mut found = self.jump(rows, &source, (read, spread), positions).await?;
        let may_land = found.is_none() && may_share && self.may_land(rows, read);
        if may_land && hit.is_private() {
            found = self.land(&source, read, spread).await?;
        }
        let mut merge = match found {
            Some(merge) => merge,
            None => {
                let start = self.locate(rows, &source, (read, range.is_inclusive), may_share, &mut hit).await?;
                Merge::new(&source, start, read.wanted(), spread)
            }
        };
        self.write_back(hit).await?;
        if may_land {
            self.note_landing(&mut merge, read).await?;
        }
        let met = self.deliver(rows, &source, merge, read, sink, false).await?;
        Ok(course.found(met, window))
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

    /// For the rows of a page that was read backwards.
    pub fn check_turned(&self, held: &Batch) -> Result<()> {
        let max_bytes = self.snapshot.broker.settings().number(keys::MAX_PAGE_BYTES);
        if held.size_bytes() as u64 > 2 * max_bytes {
            fail!(TooLarge, "the page is over {max_bytes} bytes ({}); ask for fewer rows", keys::MAX_PAGE_BYTES);
        }
        Ok(())
    }

    /// The first rows of a long read, if they are awaited and can be had by a short statement of their own. Asked for
    /// all its rows, a shard may prefer a sort to its index, and it fills every buffer on the way.
    fn head(&self, rows: &Rows, read: &Read<'_>, sink: &dyn Sink) -> Option<Read<'static>> {
        let awaited = sink.awaited_rows()?;
        let is_worth_it = read.rows.is_none_or(|rows| rows / LEAST_HEADS > awaited)
            && awaited.saturating_mul(self.snapshot.sessions.len() as u64) <= MOST_HEAD_ROWS
            && !rows.audience.is_logical();
        let is_from_start = !read.is_reversed && read.from.is_none() && read.skip == 0;
        let can_resume = self.may_ask_again(rows) && rows.ordered.unique && !rows.ordered.has_fickle_keys;
        let head = Read { is_reversed: false, from: None, skip: 0, rows: Some(awaited), peeks: true };
        (is_worth_it && is_from_start && can_resume).then_some(head)
    }

    async fn deliver_head_first(
        &self,
        rows: &Rows,
        source: &Shards<'_>,
        [head, whole]: [&Read<'_>; 2],
        sink: &mut dyn Sink,
    ) -> Result<Met> {
        let (shard_count, spread) = (self.snapshot.sessions.len(), Spread::default());
        let merge = Merge::new(source, Start::new(vec![None; shard_count], 0), head.wanted(), &spread);
        let met = self.deliver(rows, source, merge, head, sink, false).await?;
        let Some([first, last]) = met.ends.clone().filter(|_| met.has_more) else { return Ok(met) };
        let from = try_join_all((0..shard_count).map(|shard| resume(rows, source, shard, &last, false, false))).await?;
        let (rest, spread) = (Read { rows: whole.rows.map(|rows| rows - met.rows), ..*whole }, Spread::default());
        let merge = Merge::new(source, Start::new(from, 0), rest.wanted(), &spread);
        let more = self.deliver(rows, source, merge, &rest, sink, true).await?;
        Ok(Met {
            rows: met.rows + more.rows,
            ends: Some([first, more.ends.map_or(last, |[_, last]| last)]),
            has_more: more.has_more,
        })
    }

    async fn deliver(
        &self,
        rows: &Rows,
        source: &Shards<'_>,
        mut merge: Merge<'_>,
        read: &Read<'_>,
        sink: &mut dyn Sink,
        mut has_begun: bool,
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

        let (mut met, mut held) = (Met { rows: 0, ends: None, has_more: false }, Batch::default());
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
