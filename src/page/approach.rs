//! Gets near a deep row when each stream is a server's many shards.
//!
//! Merging those to walk them is dear, but each counts its own index quickly. So a few shards suggest a key, and all
//! count their rows before it. The guess aims low, and each step leaves about the square root of the last one's error.
//! Only the counts are trusted, so a poor guess costs a step and never a row.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;

use super::fences::held_bytes;
use super::{Cut, Source, Start, Ties};
use crate::Result;
use crate::row::Value;

const MOST_STEPS: usize = 12;
/// A sample should pass about this many rows, in at most this many shards.
const SAMPLE_ROWS: f64 = 4000.0;
const MOST_SAMPLED_SHARDS: u64 = 16;
/// Fetching this many rows, or a few for each shard, is cheaper than another step.
const NEAR_ROWS: u64 = 1024;
const NEAR_ROWS_PER_SHARD: u64 = 8;

const MOST_PIVOTS: usize = 64;

/// Keys that lay near earlier pages, by the rows that were then before them. They only say where to count first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pivots(BTreeMap<u64, Arc<[Value]>>);

impl Pivots {
    pub fn size_bytes(&self) -> usize {
        self.0.values().flat_map(|key| key.iter()).map(held_bytes).sum()
    }

    /// The last before this offset, unless a sample would come nearer.
    fn take_near(&mut self, offset: u64) -> Option<Arc<[Value]>> {
        let at = *self.0.range(offset - offset / 32..=offset).next_back()?.0;
        self.0.remove(&at)
    }

    fn add(&mut self, offset: u64, key: Arc<[Value]>) {
        if self.0.len() >= MOST_PIVOTS {
            self.0 = std::mem::take(&mut self.0).into_iter().step_by(2).collect();
        }
        self.0.insert(offset, key);
    }
}

#[async_trait]
pub(crate) trait United: Source {
    fn shard_count(&self, server: usize) -> u64;

    /// Among `shards` of the server's shards, the key of the row that has `offset` others between it and `from`.
    async fn sample(&self, server: usize, shards: u64, from: Option<&Cut>, offset: u64)
    -> Result<Option<Arc<[Value]>>>;

    /// No row after this key is needed.
    fn set_ceiling(&self, key: Arc<[Value]>);
}

/// With `bounded`, it also finds a ceiling beyond that many rows of the page. Says whether it got near.
pub(crate) async fn approach(
    source: &dyn United,
    mut start: Start,
    mut bounded: Option<u64>,
    pivots: &mut Pivots,
) -> Result<(Start, bool)> {
    let servers = 0..start.from.len();
    let total: u64 = servers.clone().map(|server| source.shard_count(server)).sum();
    let sampled = servers.clone().max_by_key(|server| source.shard_count(*server)).filter(|_| total > 0);
    let (Some(sampled), near) = (sampled, NEAR_ROWS.max(NEAR_ROWS_PER_SHARD * total)) else { return Ok((start, true)) };
    let between = async |from: &[Option<Cut>], to: &Cut| {
        let counts = servers.clone().map(|server| source.count(server, from[server].as_ref(), Some(to)));
        try_join_all(counts).await.map(|counts| counts.into_iter().sum::<u64>())
    };
    // A sampled shard's share of the rows, and the fewest shards that have not run out.
    let (mut share, mut least) = (1.0 / total as f64, 1);
    let (whole_skip, mut hint) = (start.skip, pivots.take_near(start.skip).filter(|_| start.skip > near));
    // A gap beyond the page's start, and the rows before it. Counting back from there spares a second long count.
    let mut beyond: Option<(Cut, u64)> = None;
    // Counting up to a value of the first key alone is much quicker, until the rows that tie on it are too many.
    let mut is_coarse = true;
    for _ in 0..MOST_STEPS {
        let is_near = start.skip <= near;
        let goal = match bounded {
            _ if !is_near => start.skip,
            Some(rows) => start.skip.saturating_add(rows),
            None => break,
        } as f64;
        let shards = ((SAMPLE_ROWS / (goal * share)) as u64)
            .min(MOST_SAMPLED_SHARDS)
            .max(least)
            .min(source.shard_count(sampled));
        let expected = goal * share * shards as f64;
        let margin = if is_near { 2.0 * expected.sqrt() + 2.0 } else { -2.0 * expected.sqrt() };
        let (offset, is_hinted) = ((expected + margin).max(1.0) as u64, hint.is_some());
        let key = match hint.take() {
            None => source.sample(sampled, shards, start.from[sampled].as_ref(), offset).await?,
            hinted => hinted,
        };
        let Some(key) = key else {
            (share, least) = (share / 4.0, shards.saturating_mul(4));
            if is_near || offset == 1 && shards == source.shard_count(sampled) {
                break;
            }
            continue;
        };
        let cut = Cut {
            key: if is_coarse && !is_hinted { key.iter().take(1).cloned().collect() } else { key },
            ties: Ties::First(0),
        };
        let cuts = vec![Some(cut.clone()); servers.len()];
        let counted_back = match beyond.as_ref().filter(|(_, before)| !is_near && *before / 2 < start.skip) {
            // None lie between if the sampled row is beyond that gap too.
            Some((gap, before)) => {
                Some(between(&cuts, gap).await?).filter(|rows| *rows > 0).and_then(|rows| before.checked_sub(rows))
            }
            None => None,
        };
        let passed = match counted_back {
            Some(passed) => passed,
            None => between(&start.from, &cut).await?,
        };
        if is_coarse && passed == 0 && !is_hinted {
            is_coarse = false;
        } else if !is_hinted {
            share = offset as f64 / shards as f64 / passed.max(1) as f64;
        }
        if (1..=start.skip).contains(&passed) {
            (start, beyond) = (Start::new(cuts, start.skip - passed), None);
        } else if passed > 0 {
            if bounded.is_some_and(|rows| passed >= start.skip.saturating_add(rows)) {
                source.set_ceiling(cut.key.clone());
                bounded.take_if(|_| is_near);
            }
            beyond = Some((cut, passed));
        }
    }
    if let Some(cut) = start.from[0].as_ref().filter(|_| start.skip < whole_skip) {
        pivots.add(whole_skip - start.skip, cut.key.clone());
    }
    let is_near = start.skip <= near;
    Ok((start, is_near))
}
