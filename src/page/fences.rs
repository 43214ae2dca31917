//! Sampled keys of every shard in one order, and what they prove about where a row lies.
//!
//! ```text
//! east: rows 100 and 200 have keys C and K      At F, east has passed 100 to 199 rows and west exactly 100:
//! west: rows 100 and 200 have keys F and P      200 to 299 in all. So row 300 comes after F.
//! ```

use super::{Cut, Source, Start, rank};
use crate::Result;
use crate::row::{Cell, Value};

/// A shared allocation's counts, and what the allocator rounds it up by.
const ALLOCATION_BYTES: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Fence {
    pub shard: usize,
    /// How many of the shard's rows lie before the cut.
    pub passed: u64,
    pub cut: Cut,
}

/// Kept between requests, this is the page map.
#[derive(Clone, Debug)]
pub(crate) struct Fences {
    pub(super) sorted: Vec<Fence>,
    /// For each shard whose end was reached, a bound on its rows.
    pub(super) ends: Vec<Option<u64>>,
    /// After a leap, rows before this offset may have no fence near them.
    pub(super) dense_from: u64,
}

impl Fences {
    pub fn new(shard_count: usize) -> Self {
        Self { sorted: Vec::new(), ends: vec![None; shard_count], dense_from: 0 }
    }

    /// Drops what is known of a shard that has changed. The others' fences stay true.
    pub fn forget(&mut self, shard: usize) {
        self.sorted.retain(|fence| fence.shard != shard);
        self.sorted.shrink_to_fit();
        self.ends[shard] = None;
        if self.sorted.is_empty() {
            self.dense_from = 0;
        }
    }

    pub fn size_bytes(&self) -> usize {
        let key_bytes = self.sorted.iter().flat_map(|fence| fence.cut.key.iter()).map(held_bytes);
        self.sorted.capacity() * size_of::<Fence>() + self.sorted.len() * ALLOCATION_BYTES + key_bytes.sum::<usize>()
    }

    /// Where each shard's last fence is among the first `count`.
    pub(super) fn last_within(&self, count: usize) -> Vec<Option<usize>> {
        let (mut last, mut missing) = (vec![None; self.ends.len()], self.ends.len());
        for (index, fence) in self.sorted[..count].iter().enumerate().rev() {
            if last[fence.shard].is_none() {
                last[fence.shard] = Some(index);
                missing -= 1;
            }
            if missing == 0 {
                break;
            }
        }
        last
    }

    pub(super) fn passed(&self, fence: Option<usize>) -> u64 {
        fence.map_or(0, |index| self.sorted[index].passed)
    }

    /// The first fence with more than `skip` rows provably at or below it.
    pub(super) fn first_beyond(&self, skip: u64) -> Option<usize> {
        let (mut passed, mut total) = (vec![0; self.ends.len()], 0);
        self.sorted.iter().position(|fence| {
            total += fence.passed - std::mem::replace(&mut passed[fence.shard], fence.passed);
            total > skip
        })
    }

    /// Numbers the cuts that a shard gave after `passed` rows, and notes its end if it gave fewer than `asked`.
    pub(super) fn number(&mut self, shard: usize, passed: u64, stride: u64, asked: u64, cuts: Vec<Cut>) -> Vec<Fence> {
        let found = cuts.len() as u64;
        if found < asked {
            self.ends[shard] = Some(passed + found * stride + (stride - 1));
        }
        cuts.into_iter().zip(1..).map(|(cut, n)| Fence { shard, passed: passed + n * stride, cut }).collect()
    }

    /// Adds fences that follow their shards' last ones. Those below all of these keep their places.
    pub(super) async fn extend(&mut self, source: &dyn Source, new: Vec<Fence>) -> Result<()> {
        let last = self.last_within(self.sorted.len());
        let Some(settled) = new.iter().map(|fence| last[fence.shard].unwrap_or(0)).min() else { return Ok(()) };
        let mut open: Vec<&Fence> = self.sorted[settled..].iter().chain(&new).collect();
        open.sort_by_key(|fence| fence.shard);
        let shards: Vec<usize> = open.iter().map(|fence| fence.shard).collect();
        let order = rank::sorted(source, &shards, |item, key| open[item].cut.key[key].cell()).await?;
        let merged: Vec<Fence> = order.into_iter().map(|item| open[item].clone()).collect();
        self.sorted.splice(settled.., merged);
        Ok(())
    }

    /// Moves `start`, from which these fences were counted, as near to its first wanted row as they prove safe.
    ///
    /// Every shard must have ended, or have a fence at or beyond [`Self::first_beyond`].
    pub(super) fn narrow(&self, start: &Start) -> Start {
        let beyond = self.first_beyond(start.skip).unwrap_or(self.sorted.len());
        // For each shard, the most rows that it can have up to the fence under examination.
        let mut most: Vec<u64> = self.ends.iter().map(|end| end.unwrap_or(u64::MAX)).collect();
        for fence in self.sorted[beyond..].iter().rev() {
            most[fence.shard] = fence.passed;
        }
        let tops = most.clone();
        let mut total: u128 = most.iter().map(|rows| u128::from(*rows)).sum();
        if total <= u128::from(start.skip) {
            return Start::past_the_end();
        }
        let safe = self.sorted[..beyond].iter().rposition(|fence| {
            total =
                total + u128::from(fence.passed) - u128::from(std::mem::replace(&mut most[fence.shard], fence.passed));
            total <= u128::from(start.skip)
        });
        let last = self.last_within(safe.map_or(0, |index| index + 1));
        let cut = |(shard, last): (usize, &Option<usize>)| {
            last.map(|index| self.sorted[index].cut.clone()).or_else(|| start.from[shard].clone())
        };
        Start {
            from: last.iter().enumerate().map(cut).collect(),
            skip: start.skip - last.iter().map(|last| self.passed(*last)).sum::<u64>(),
            reach: tops.iter().zip(&last).map(|(top, last)| top - self.passed(*last)).collect(),
            passed: start.passed.iter().zip(&last).map(|(before, last)| before + self.passed(*last)).collect(),
        }
    }
}

/// What a value of a remembered key takes up.
pub(super) fn held_bytes(value: &Value) -> usize {
    match value.cell() {
        Cell::Text(bytes) | Cell::Bytes(bytes) | Cell::Decimal(bytes) => {
            size_of::<Value>() + ALLOCATION_BYTES + bytes.len()
        }
        _ => size_of::<Value>(),
    }
}
