//! Lookup Twice, made exact.
//!
//! ```text
//! east: 1 2 3 4 5 6       OFFSET 4: each shard's share is 2 rows, so the probes find 2 and 8.
//! west: 7 8 9 10 11 12    The pivot is 2. Two rows lie at or below it, so merge on from it and skip 2.
//! ```
//!
//! The published form reads only up to each shard's probe, and so answers 7, 8 here. Reading on from the pivot is
//! always right, but moves as many rows as the shards have drifted apart.

use futures::future::try_join_all;

use super::seek::FETCHABLE_ROWS;
use super::shares::DEVIATIONS;
use super::{Cut, Source, Start, rank};
use crate::Result;

pub(crate) async fn lookup_twice(source: &dyn Source, start: Start) -> Result<Start> {
    let share = start.skip / start.from.len() as u64;
    if share == 0 {
        return Ok(start);
    }
    let probe = |(shard, from)| source.fences(shard, Option::as_ref(from), share, 1);
    let probes = try_join_all(start.from.iter().enumerate().map(probe)).await?;
    let probes: Vec<_> = probes.into_iter().map(|mut found| (share, found.pop())).collect();
    from_lowest_probe(source, start, &probes).await
}

/// Each probe is the gap after so many of a shard's rows, if it has that many. They add up to no more than the skip.
pub(super) async fn from_lowest_probe(
    source: &dyn Source,
    start: Start,
    probes: &[(u64, Option<Cut>)],
) -> Result<Start> {
    let from = || start.from.iter().map(Option::as_ref).enumerate();
    let (shards, found): (Vec<usize>, Vec<&Cut>) =
        probes.iter().enumerate().filter_map(|(shard, (_, probe))| Some((shard, probe.as_ref()?))).unzip();
    let Some(&lowest) = rank::sorted(source, &shards, |item, key| found[item].key[key].cell()).await?.first() else {
        // Every shard is shorter than its share, so the page is past the end.
        return Ok(Start::past_the_end());
    };
    let pivots: Vec<Cut> = from().map(|(shard, _)| found[lowest].seen_from(shard.cmp(&shards[lowest]))).collect();
    let shards = &shards;
    let below = try_join_all(from().zip(&pivots).map(|((shard, from), pivot)| async move {
        match &probes[shard] {
            (share, _) if shard == shards[lowest] => Ok(*share),
            (share, Some(probe)) => Ok(share.saturating_sub(source.count(shard, Some(pivot), Some(probe)).await?)),
            (_, None) => source.count(shard, from, Some(pivot)).await,
        }
    }))
    .await?;
    let passed = start.passed.iter().zip(&below).map(|(before, below)| before + below).collect();
    Ok(Start { passed, ..Start::new(pivots.into_iter().map(Some).collect(), start.skip - below.iter().sum::<u64>()) })
}

/// Looks up again from each pivot. Where rows are evenly mixed, each step leaves about the square root of what the last
/// one did. Says whether it got near, and gives up at the first step that shows them not to be.
pub(super) async fn home_in(source: &dyn Source, mut start: Start) -> Result<(Start, bool)> {
    let shard_count = start.from.len() as u64;
    while start.skip > FETCHABLE_ROWS * shard_count {
        let before = start.skip;
        start = lookup_twice(source, start).await?;
        if start.skip > before / 2 {
            return Ok((start, false));
        }
    }
    let share = start.skip / shard_count;
    start.reach.fill(start.skip.min(share + (DEVIATIONS + 1) * share.isqrt()));
    Ok((start, true))
}
