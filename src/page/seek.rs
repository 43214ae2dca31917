//! Finds a deep row by merging fences, not rows.
//!
//! First it walks: the shards that lag are asked for more fences until all have passed the page. How many each is
//! asked for follows its share of the rows so far, so that skewed shards cost few extra trips and little extra walking.
//! Then it refines: the bracket around the page is fenced again, more finely, until it is small enough to fetch.

use std::sync::Arc;

use futures::future::try_join_all;

use super::leap::{Outset, leap, outset};
use super::lookup_twice::home_in;
use super::{Fences, Shares, Source, Start};
use crate::Result;

/// Fewer make the bracket wide, and more cost a descent of the index each.
pub(super) const FENCES_PER_SHARD: u64 = 64;
const FIRST_ASK: u64 = 4;
/// A trip may multiply what has been walked by this much more.
const GROWTH: u64 = 3;
/// Below this many rows to skip on each shard, fetching them is cheaper than another probe.
pub(super) const FETCHABLE_ROWS: u64 = 96;
pub(super) const MIN_STRIDE: u64 = 16;
const MAP_STRIDE: u64 = 48;
const MAP_FENCES: u64 = 24_000;

/// How the first fences are gathered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Walk {
    /// As cheaply as possible for this one page.
    Coarse,
    /// Straight to where the page is expected, because the shards change too often for fences on the way to be of use.
    Leaping,
    /// So closely that later pages need no probe at all.
    Fine,
    /// In one trip with no refining, because no index serves the order and each probe is a sort.
    Once,
}

/// `map` holds fences counted from `start`, and gains those that the walk finds. `shares` learns where the page was.
pub(crate) async fn seek(
    source: &dyn Source,
    start: Start,
    walk: Walk,
    map: &mut Arc<Fences>,
    shares: &mut Shares,
) -> Result<Start> {
    let (shard_count, skip) = (start.from.len() as u64, start.skip);
    if skip < MIN_STRIDE * shard_count.max(1) {
        return Ok(start);
    }
    let coarse = (skip / (FENCES_PER_SHARD * shard_count)).max(MIN_STRIDE);
    let stride = match walk {
        Walk::Coarse | Walk::Leaping => coarse,
        Walk::Fine => (skip / MAP_FENCES).max(MAP_STRIDE).min(coarse),
        Walk::Once => (skip / 2).isqrt(),
    };
    if skip < map.dense_from {
        *map = Arc::new(Fences::new(start.from.len()));
    }
    if walk == Walk::Leaping {
        match outset(source, &start, Arc::make_mut(map), shares).await? {
            Outset::Walk => {}
            Outset::Leap(windows) => leap(source, &start, &windows, Arc::make_mut(map)).await?,
            Outset::HomeIn => {
                let (mut start, is_near) = home_in(source, start).await?;
                if !is_near {
                    let (mut map, mut unshared) = (Fences::new(start.from.len()).into(), Shares::default());
                    start = Box::pin(seek(source, start, Walk::Coarse, &mut map, &mut unshared)).await?;
                }
                shares.note_page(&start);
                return Ok(start);
            }
        }
    }
    let mut has_walked = false;
    loop {
        let asks = next_asks(map, skip, stride, walk);
        if asks.iter().all(|ask| *ask == 0) {
            break;
        }
        probe(source, &start, stride, &asks, Arc::make_mut(map)).await?;
        has_walked = true;
    }
    let start = map.narrow(&start);
    if walk == Walk::Once {
        return Ok(start);
    }
    if has_walked && map.dense_from == 0 {
        shares.note_walk(map, skip);
    }
    let start = refine(source, start).await?;
    shares.note_page(&start);
    Ok(start)
}

/// Fences the bracket around the page more and more finely.
async fn refine(source: &dyn Source, mut start: Start) -> Result<Start> {
    let shard_count = start.from.len() as u64;
    while start.skip > FETCHABLE_ROWS * shard_count {
        let bracket = start.reach.iter().fold(0u64, |sum, reach| sum.saturating_add(*reach));
        let stride = (bracket / (FENCES_PER_SHARD * shard_count)).max(MIN_STRIDE);
        // Rows past a shard's reach come after the page, so the shard may as well end there.
        let ends = start.reach.iter().copied().map(Some).collect();
        let mut fences = Fences { ends, ..Fences::new(0) };
        let asks: Vec<u64> = start.reach.iter().map(|reach| reach / stride).collect();
        probe(source, &start, stride, &asks, &mut fences).await?;
        let narrowed = fences.narrow(&start);
        if narrowed.skip == start.skip && narrowed.reach == start.reach {
            break;
        }
        start = narrowed;
    }
    Ok(start)
}

/// One round trip, in which each shard gives as many further fences as it is asked for.
async fn probe(source: &dyn Source, start: &Start, stride: u64, asks: &[u64], fences: &mut Fences) -> Result<()> {
    let last = fences.last_within(fences.sorted.len());
    let asked = || asks.iter().copied().enumerate().filter(|(_, ask)| *ask > 0);
    let replies = try_join_all(asked().map(|(shard, ask)| {
        let from = last[shard].map(|index| &fences.sorted[index].cut).or(start.from[shard].as_ref());
        source.fences(shard, from, stride, ask)
    }))
    .await?;
    let mut new = Vec::new();
    for ((shard, ask), cuts) in asked().zip(replies) {
        new.extend(fences.number(shard, fences.passed(last[shard]), stride, ask, cuts));
    }
    fences.extend(source, new).await
}

/// How many more fences to ask of each shard. All 0 once every shard has passed the page or ended.
fn next_asks(fences: &Fences, skip: u64, stride: u64, walk: Walk) -> Vec<u64> {
    let last = fences.last_within(fences.sorted.len());
    let beyond = fences.first_beyond(skip).unwrap_or(usize::MAX);
    let lags = |shard: usize| fences.ends[shard].is_none() && last[shard].is_none_or(|index| index < beyond);
    let each =
        |ask: &dyn Fn(usize) -> u64| (0..last.len()).map(|shard| if lags(shard) { ask(shard) } else { 0 }).collect();
    let alone = |shard: usize| skip.saturating_sub(fences.passed(last[shard])) / stride + 1;
    if walk == Walk::Once || last.len() == 1 {
        return each(&alone);
    }
    let lowest = (0..last.len()).filter(|shard| lags(*shard)).map(|shard| last[shard]).min().flatten();
    let Some(frontier) = lowest else {
        let first_ask = FIRST_ASK.max(skip / stride / (16 * last.len() as u64));
        return each(&|shard| if last[shard].is_none() { first_ask } else { 0 });
    };
    // Up to the frontier every shard's fences are known, so this much of the distribution is certain.
    let known: Vec<u64> = fences.last_within(frontier + 1).into_iter().map(|fence| fences.passed(fence)).collect();
    let walked: u64 = known.iter().sum();
    let budget = walked.saturating_mul(GROWTH).min(skip.saturating_sub(walked)) as f64;
    let leader = fences.sorted[frontier].shard;
    // Other shards are, on average, half a stride past their last fence below the frontier.
    let weight = |shard: usize| known[shard] + if shard == leader || known[shard] == 0 { 0 } else { stride / 2 };
    let total_weight: u64 = (0..last.len()).filter(|shard| lags(*shard)).map(weight).sum();
    let run = fences.sorted[..=frontier].iter().rev().take_while(|fence| fence.shard == leader).count() as u64;
    each(&|shard| {
        let mut share = (budget * weight(shard) as f64 / total_weight as f64) as u64;
        if shard == leader && run >= FIRST_ASK {
            // It alone holds this stretch of keys, whatever its share of the earlier ones.
            share = share.max(known.iter().copied().max().unwrap_or(0).min(budget as u64));
        }
        let wanted = (known[shard] + share + stride).saturating_sub(fences.passed(last[shard]));
        wanted.div_ceil(stride).min(alone(shard))
    })
}
