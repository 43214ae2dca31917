//! Merges the shards' streams, holding about one batch of each.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;

use super::{Cut, Key, Order, Source, Spread, Start, rank};
use crate::Result;
use crate::row::{Batch, BatchStream, Row, Value};

pub(crate) struct Merge<'s> {
    source: &'s dyn Source,
    lanes: Vec<Lane>,
    /// The lane and row of each merged row that is ready, of which those from `taken` on are unread.
    picks: Vec<(usize, usize)>,
    taken: usize,
    skip: u64,
    wanted: Option<u64>,
    spread: &'s Spread,
    /// Each shard's rows of the page so far. Empty for a whole result.
    held: Vec<u64>,
}

/// A merged row and where it came from.
#[derive(Clone, Copy)]
pub(crate) struct Picked<'a> {
    pub row: Row<'a>,
    pub shard: usize,
    /// Its place among the shard's rows with the same key, from 1.
    pub nth: u64,
}

impl Picked<'_> {
    pub fn key(&self, order: &Order) -> Arc<[Value]> {
        key_of(order, self.row)
    }
}

/// One shard's stream, and its rows that are not merged yet.
struct Lane {
    stream: Option<BatchStream>,
    /// Rows until the stream's limit. At 0 the shard may have more, which a further read would bring.
    allowance: Option<u64>,
    batch: Batch,
    /// Parallel to `batch` when keys can repeat, and otherwise empty.
    nths: Vec<u64>,
    next: usize,
    /// The shard's rows before the stream, and those of the stream that have been discarded.
    passed: [u64; 2],
    /// The gap after the last row received.
    end: Option<Cut>,
}

impl<'s> Merge<'s> {
    /// Starts reading every shard, for `wanted` rows after those to skip.
    pub fn new(source: &'s dyn Source, start: Start, wanted: Option<u64>, spread: &'s Spread) -> Self {
        let limits = wanted.map(|rows| start.limits(rows, spread));
        let open = |(shard, from): (usize, &Option<Cut>)| {
            let limit = limits.as_ref().map(|limits| limits[shard]);
            ((wanted != Some(0)).then(|| source.rows(shard, from.as_ref(), limit)), limit)
        };
        let streams = start.from.iter().enumerate().map(open).collect();
        Self::of(source, start, streams, wanted, spread)
    }

    /// Each stream has its limit, and begins where `start` has passed to.
    pub(super) fn of_streams(
        source: &'s dyn Source,
        start: Start,
        streams: impl Iterator<Item = (BatchStream, u64)>,
        wanted: u64,
        spread: &'s Spread,
    ) -> Self {
        let streams = streams.map(|(stream, limit)| (Some(stream), Some(limit))).collect();
        Self::of(source, start, streams, Some(wanted), spread)
    }

    fn of(
        source: &'s dyn Source,
        start: Start,
        streams: Vec<(Option<BatchStream>, Option<u64>)>,
        wanted: Option<u64>,
        spread: &'s Spread,
    ) -> Self {
        let lane = |((stream, allowance), (end, passed))| {
            let (batch, nths) = Default::default();
            Lane { stream, allowance, batch, nths, next: 0, passed: [passed, 0], end }
        };
        let lanes: Vec<Lane> = streams.into_iter().zip(start.from.into_iter().zip(start.passed)).map(lane).collect();
        let held = vec![0; wanted.map_or(0, |_| lanes.len())];
        Self { source, lanes, picks: Vec::new(), taken: 0, skip: start.skip, wanted, spread, held }
    }

    /// The gap after each stream's first row. It must be called before anything is merged.
    pub(super) async fn first_rows(&mut self) -> Result<Vec<Option<Cut>>> {
        self.refill().await?;
        let order = self.source.order();
        let first = |lane: &Lane| lane.batch.rows().next().map(|row| Cut::after(order, key_of(order, row), 1));
        Ok(self.lanes.iter().map(first).collect())
    }

    /// Reads up to the page.
    pub async fn discard(&mut self) -> Result<()> {
        while self.skip > 0 && self.has_picks().await? {
            let count = self.skip.min((self.picks.len() - self.taken) as u64);
            for (shard, _) in &self.picks[self.taken..][..count as usize] {
                self.lanes[*shard].passed[1] += 1;
            }
            (self.skip, self.taken) = (self.skip - count, self.taken + count as usize);
        }
        Ok(())
    }

    /// Each shard's rows before the page, once those have been discarded.
    pub(super) fn passed(&self) -> Vec<u64> {
        self.lanes.iter().map(|lane| lane.passed.iter().sum()).collect()
    }

    pub(super) fn has_discarded_from_all(&self) -> bool {
        self.lanes.iter().all(|lane| lane.passed[1] > 0)
    }

    /// For a merge that was started on a guess: takes each shard's true rows before its stream, and reads up to the row
    /// at `offset`. False unless all of those are then seen to lie before that row.
    pub async fn arrives(&mut self, passed: &[u64], offset: u64) -> Result<bool> {
        let Some(skip) = offset.checked_sub(passed.iter().sum()) else { return Ok(false) };
        self.skip = skip;
        self.lanes.iter_mut().zip(passed).for_each(|(lane, rows)| lane.passed[0] = *rows);
        self.discard().await?;
        Ok(self.lanes.iter().all(|lane| lane.passed[0] == 0 || lane.passed[1] > 0))
    }

    /// The next run of rows, never empty.
    pub async fn next(&mut self) -> Result<Option<impl ExactSizeIterator<Item = Picked<'_>> + Clone>> {
        let Some(range) = self.advance().await? else {
            self.spread.note(&std::mem::take(&mut self.held));
            return Ok(None);
        };
        if self.wanted.is_some() {
            self.picks[range.clone()].iter().for_each(|(shard, _)| self.held[*shard] += 1);
        }
        let lanes = &self.lanes[..];
        let batches: Arc<[_]> = lanes.iter().map(|lane| (&lane.batch, &lane.nths)).collect();
        Ok(Some(self.picks[range].iter().map(move |&(shard, index)| {
            let (batch, nths) = batches[shard];
            Picked { row: batch.row(index), shard, nth: nths.get(index).copied().unwrap_or(1) }
        })))
    }

    async fn advance(&mut self) -> Result<Option<Range<usize>>> {
        self.discard().await?;
        if self.skip > 0 || !self.has_picks().await? {
            return Ok(None);
        }
        let (first, count) = (self.taken, self.wanted.unwrap_or(u64::MAX).min((self.picks.len() - self.taken) as u64));
        self.wanted = self.wanted.map(|wanted| wanted - count);
        self.taken += count as usize;
        Ok(Some(first..self.taken))
    }

    /// When all have been taken, it refills the lanes and merges until one of them runs dry.
    async fn has_picks(&mut self) -> Result<bool> {
        if self.wanted != Some(0) && self.taken == self.picks.len() {
            self.refill().await?;
            self.picks.clear();
            self.taken = 0;
            match self.is_ranked() {
                true => self.pick_ranked().await?,
                false => self.pick_locally(self.needed().unwrap_or(u64::MAX)),
            }
        }
        Ok(self.wanted != Some(0) && self.taken < self.picks.len())
    }

    async fn refill(&mut self) -> Result<()> {
        let (source, remote, needed) = (self.source, self.is_ranked(), self.needed());
        let lanes = self.lanes.iter_mut().enumerate().filter(|(_, lane)| remote || lane.is_dry());
        try_join_all(lanes.map(|(shard, lane)| lane.refill(source, shard, needed, remote))).await.map(drop)
    }

    fn is_ranked(&self) -> bool {
        self.lanes.len() > 1 && self.source.order().keys.iter().any(|key| key.remote)
    }

    fn needed(&self) -> Option<u64> {
        self.wanted.map(|wanted| wanted.saturating_add(self.skip))
    }

    fn pick_locally(&mut self, needed: u64) {
        let order = self.source.order();
        let (batches, mut next): (Vec<&Batch>, Vec<usize>) =
            self.lanes.iter().map(|lane| (&lane.batch, lane.next)).unzip();
        let head = |shard: usize, index: usize| Head::new(order, shard, batches[shard].row(index));
        let waiting = (0..next.len()).filter(|shard| next[*shard] < batches[*shard].len());
        let mut heap: BinaryHeap<Head<'_>> = waiting.map(|shard| head(shard, next[shard])).collect();
        while let Some(mut first) = heap.peek_mut().filter(|_| (self.picks.len() as u64) < needed) {
            let shard = first.shard;
            self.picks.push((shard, next[shard]));
            next[shard] += 1;
            if next[shard] == batches[shard].len() {
                break;
            }
            *first = head(shard, next[shard]);
        }
        drop(heap);
        self.lanes.iter_mut().zip(next).for_each(|(lane, next)| lane.next = next);
    }

    async fn pick_ranked(&mut self) -> Result<()> {
        let waiting = |(shard, lane): (usize, &Lane)| (lane.next..lane.batch.len()).map(move |index| (shard, index));
        let items: Vec<(usize, usize)> = self.lanes.iter().enumerate().flat_map(waiting).collect();
        let shards: Vec<usize> = items.iter().map(|(shard, _)| *shard).collect();
        let batches: Vec<&Batch> = self.lanes.iter().map(|lane| &lane.batch).collect();
        let keys = &self.source.order().keys;
        let cell = |item: usize, key: usize| batches[items[item].0].row(items[item].1).get(keys[key].column);
        for item in rank::sorted(self.source, &shards, cell).await? {
            self.picks.push(items[item]);
            let lane = &mut self.lanes[shards[item]];
            lane.next += 1;
            if lane.is_dry() && lane.may_have_more() {
                break;
            }
        }
        Ok(())
    }
}

impl Lane {
    fn is_dry(&self) -> bool {
        self.next == self.batch.len()
    }

    fn may_have_more(&self) -> bool {
        self.stream.is_some() || self.allowance == Some(0)
    }

    /// Leaves the lane dry only if its shard has ended. Ranking costs a trip, so for it the lane is filled right up.
    async fn refill(&mut self, source: &dyn Source, shard: usize, needed: Option<u64>, remote: bool) -> Result<()> {
        if remote && self.next > 0 {
            let mut rest = Batch::default();
            self.batch.rows().skip(self.next).for_each(|row| rest.push_row(row.cells()));
            self.nths.drain(..self.next.min(self.nths.len()));
            (self.batch, self.next) = (rest, 0);
        }
        while self.is_dry() || (remote && !self.batch.is_full()) {
            if self.stream.is_none() && self.allowance == Some(0) && self.is_dry() {
                self.stream = Some(source.rows(shard, self.end.as_ref(), needed));
                self.allowance = needed;
            }
            let Some(stream) = &mut self.stream else { break };
            match stream.try_next().await? {
                Some(batch) => self.receive(source, shard, batch)?,
                None => self.stream = None,
            }
        }
        Ok(())
    }

    fn receive(&mut self, source: &dyn Source, shard: usize, batch: Batch) -> Result<()> {
        let order = source.order();
        let Some(last) = batch.rows().next_back() else { return Ok(()) };
        if !self.ascends(order, &batch) {
            return Err(rank::out_of_order(source, shard));
        }
        if self.is_dry() {
            self.nths.clear();
        }
        if let (false, Some(key)) = (order.unique, order.keys.last()) {
            let mut run = self.end.as_ref().map(|end| (end.key[end.key.len() - 1].cell(), end.skipped_ties()));
            for cell in batch.rows().map(|row| row.get(key.column)) {
                let nth = run.filter(|(previous, _)| *previous == cell).map_or(1, |(_, nth)| nth + 1);
                self.nths.push(nth);
                run = Some((cell, nth));
            }
        }
        self.end = Some(Cut::after(order, key_of(order, last), self.nths.last().copied().unwrap_or(1)));
        self.allowance = self.allowance.map(|allowance| allowance.saturating_sub(batch.len() as u64));
        if self.is_dry() {
            (self.batch, self.next) = (batch, 0);
        } else {
            self.batch.append(&batch);
        }
        Ok(())
    }

    /// The shard promised sorted rows, but a collation mismatch would skip rows unnoticed. Ranking checks remote keys.
    fn ascends(&self, order: &Order, batch: &Batch) -> bool {
        if order.keys.iter().any(|key| key.remote) {
            return true;
        }
        let follows_end = self.end.as_ref().is_none_or(|end| {
            let pairs = order.keys.iter().zip(end.key.iter());
            let difference = pairs.map(|(key, end)| key.order.cmp(end.cell(), batch.row(0).get(key.column)));
            difference.into_iter().find(|ordering| ordering.is_ne()) != Some(Ordering::Greater)
        });
        follows_end && batch.rows().is_sorted_by(|a, b| compare(order, *a, *b).is_le())
    }
}

fn key_of(order: &Order, row: Row<'_>) -> Arc<[Value]> {
    order.keys.iter().map(|key| row.get(key.column).to_value()).collect()
}

#[inline(always)]
fn compare(order: &Order, a: Row<'_>, b: Row<'_>) -> Ordering {
    for key in &order.keys {
        let ordering = key.order.cmp_column(a, b, key.column);
        if ordering.is_ne() {
            return ordering;
        }
    }
    Ordering::Equal
}

/// A lane's next row. The first in the order is the greatest, which is what a heap gives.
struct Head<'a> {
    /// The first key, if it is a number or a time, such that the smaller comes first. That settles most comparisons.
    ordinal: Option<i64>,
    order: &'a Order,
    row: Row<'a>,
    shard: usize,
}

impl<'a> Head<'a> {
    #[inline(always)]
    fn new(order: &'a Order, shard: usize, row: Row<'a>) -> Self {
        let ordinal =
            |key: &Key| row.ordinal(key.column).map(|value| if key.order.descending { !value } else { value });
        Self { ordinal: order.keys.first().and_then(ordinal), order, row, shard }
    }
}

impl Ord for Head<'_> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        match self.ordinal.zip(other.ordinal) {
            Some((own, others)) if own != others => others.cmp(&own),
            _ => compare(self.order, other.row, self.row).then(other.shard.cmp(&self.shard)),
        }
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}
