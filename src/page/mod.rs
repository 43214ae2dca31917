//! Builds one ordered page from several ordered shards.
//!
//! ```text
//! east: 1 4 9     page 1 = 1 2 3    resume after 3
//! west: 2 3 8     page 2 = 4 8 9    resume after 9
//! ```
//!
//! Every strategy ends in a merge. They differ in how close to the page that merge starts.
//! All of them read forwards only: to read backwards, the caller gives a reversed [`Source`].

mod approach;
mod fences;
mod landing;
mod leap;
mod lookup_twice;
mod marks;
mod merge;
mod rank;
mod seek;
mod shares;
mod spread;
#[cfg(test)]
mod tests;
pub(crate) mod token;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use approach::{Pivots, United, approach};
use async_trait::async_trait;
pub(crate) use fences::Fences;
pub(crate) use landing::{Landed, Landings, land, rows_after_probe};
pub(crate) use leap::leap_in_two_steps;
pub(crate) use lookup_twice::lookup_twice;
pub(crate) use marks::{Ask, BLOCK_MARKS, BLOCK_ROWS, Bracket, Guesses, MARK_ROWS, Mark, Marked, Marks, Spot, bracket};
pub(crate) use merge::{Merge, Picked};
pub(crate) use seek::{Walk, seek};
pub(crate) use shares::Shares;
pub(crate) use spread::Spread;

use crate::error::fail;
use crate::row::{BatchStream, Cell, KeyOrder, Value};
use crate::{Error, Result};

/// With few different limits, pages share their statements' plans.
const LIMIT_STEP: u64 = 16;

/// How to reach a page at an offset. Every strategy gives the same rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// `Merge` near the start. Beyond it, a position index if the shards have one, and otherwise `Seek`.
    #[default]
    Auto,
    /// Streams the skipped rows from every shard and discards them.
    Merge,
    /// Probes each shard at its equal share of the offset, and merges from the smallest probe.
    LookupTwice,
    /// Finds the page by sampling keys, and moves few rows at any depth.
    Seek,
}

impl Strategy {
    const NAMES: [(Self, &'static str); 4] =
        [(Self::Auto, "auto"), (Self::Merge, "merge"), (Self::LookupTwice, "lookup-twice"), (Self::Seek, "seek")];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(strategy, _)| *strategy == self).map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wanted = text.trim().replace('_', "-");
        match Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&wanted)) {
            Some((strategy, _)) => Ok(*strategy),
            None => fail!(BadRequest, "there is no strategy \"{text}\": use auto, merge, lookup-twice or seek"),
        }
    }
}

/// The total order: the keys, then the shard's index, then a count of the rows that tie even so.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub keys: Vec<Key>,
    /// No two rows of a shard have equal keys. If not, rows with the same last key are identical in every way.
    pub unique: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    /// Where the key is in a fetched row.
    pub column: usize,
    pub order: KeyOrder,
    /// Only a shard can compare two values of this key.
    pub remote: bool,
}

/// A gap between two rows of one shard.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cut {
    pub key: Arc<[Value]>,
    pub ties: Ties,
}

/// How many of the rows that equal a cut's key lie before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ties {
    All,
    First(u64),
}

impl Cut {
    /// The gap after the `nth` row with this key, counting from 1.
    pub fn after(order: &Order, key: Arc<[Value]>, nth: u64) -> Self {
        Self { key, ties: if order.unique { Ties::All } else { Ties::First(nth) } }
    }

    /// The same gap in the total order, as seen from another shard that comes earlier or later.
    pub fn seen_from(&self, other: std::cmp::Ordering) -> Self {
        let ties = match other {
            std::cmp::Ordering::Less => Ties::All,
            std::cmp::Ordering::Equal => self.ties,
            std::cmp::Ordering::Greater => Ties::First(0),
        };
        Self { key: self.key.clone(), ties }
    }

    /// The rows equal to the key that a read from here must pass over.
    pub fn skipped_ties(&self) -> u64 {
        match self.ties {
            Ties::All => 0,
            Ties::First(count) => count,
        }
    }
}

/// Where a merge starts.
#[derive(Clone, Debug)]
pub(crate) struct Start {
    pub from: Vec<Option<Cut>>,
    /// Rows to discard before the page.
    pub skip: u64,
    /// For each shard, a bound on its share of the discarded rows. A merge takes it only as a guess.
    pub reach: Vec<u64>,
    /// For each shard, the rows that `from` has been moved past.
    passed: Vec<u64>,
}

impl Start {
    pub fn new(from: Vec<Option<Cut>>, skip: u64) -> Self {
        Self { reach: vec![skip; from.len()], passed: vec![0; from.len()], from, skip }
    }

    /// What to ask of each shard. One seldom fills both its reach and the whole page, and when it does, it is asked again.
    fn limits(&self, wanted: u64, spread: &Spread) -> Vec<u64> {
        let (share, most) = (spread.most_of(wanted), self.skip.saturating_add(wanted));
        let limit = |reach: &u64| {
            if *reach >= self.skip {
                return spread.most_of(most);
            }
            let likely = share.max(*reach).saturating_add(share.min(wanted / 4));
            likely.div_ceil(LIMIT_STEP).saturating_mul(LIMIT_STEP).min(most)
        };
        self.reach.iter().map(limit).collect()
    }

    /// A start that reads no shard.
    pub fn past_the_end() -> Self {
        Self::new(Vec::new(), 0)
    }
}

/// Ordered shards, each in one snapshot.
#[async_trait]
pub(crate) trait Source: Sync {
    fn order(&self) -> &Order;

    fn shard_name(&self, shard: usize) -> &str;

    fn rows(&self, shard: usize, from: Option<&Cut>, limit: Option<u64>) -> BatchStream;

    /// Like `rows`, from the gap after the shard's first `lead`.
    async fn rows_after(&self, shard: usize, lead: u64, limit: u64) -> Result<BatchStream>;

    /// The gaps after every `stride`-th row from `from`: `count` of them, or fewer if the shard ends.
    async fn fences(&self, shard: usize, from: Option<&Cut>, stride: u64, count: u64) -> Result<Vec<Cut>>;

    /// The gap after `lead` rows from `from`, and then up to `count` fences beyond it.
    async fn leap(&self, shard: usize, from: Option<&Cut>, lead: u64, stride: u64, count: u64) -> Result<Vec<Cut>>;

    /// Whether a few more statements take less time than close fences do.
    async fn has_dear_fences(&self) -> Result<bool>;

    /// The number of rows between two gaps.
    async fn count(&self, shard: usize, from: Option<&Cut>, to: Option<&Cut>) -> Result<u64>;

    /// A number for each value of a remote key, such that the numbers compare as the values do.
    async fn rank(&self, key: usize, values: &[Cell<'_>]) -> Result<Vec<i64>>;
}
