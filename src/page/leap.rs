//! Fences only the stretch of each shard where a page is expected.
//!
//! The rows before it are passed over in one step, with no key to compare them with, which is the fastest way through an
//! index. Where the guess falls short, the walk goes on from there. Where it goes too far, that shard is walked again.

use std::ops::Range;

use futures::future::try_join_all;

use super::fences::Fence;
use super::seek::{FENCES_PER_SHARD, FETCHABLE_ROWS, MIN_STRIDE};
use super::shares::DEVIATIONS;
use super::{Cut, Fences, Shares, Source, Start};
use crate::Result;

/// Fences this close leave nothing to refine.
const CLOSE_STRIDE: u64 = FETCHABLE_ROWS - 8;
/// A narrow window still has this many, which leaves fewer rows to fetch.
const LEAST_FENCES: u64 = 20;
/// Each shard's first rows, by which a first jump judges how all are mixed.
const SCOUTED_ROWS: u64 = 4096;
/// A shorter walk is not worth scouting.
const LEAST_SCOUTED_SHARE: u64 = 8 * SCOUTED_ROWS;

/// How to start on a page of shards that keep changing.
pub(super) enum Outset {
    Walk,
    /// To these rows of each shard.
    Leap(Vec<Range<u64>>),
    /// By counting, since the shards are evenly mixed or the page is too near for that to matter.
    HomeIn,
}

/// Goes by earlier pages, or else by the shards' first rows.
pub(super) async fn outset(source: &dyn Source, start: &Start, map: &mut Fences, shares: &Shares) -> Result<Outset> {
    // Among ties, a shard numbers the rows that it passes over.
    let may_guess = map.sorted.is_empty() && source.order().unique;
    let windows = match shares.windows(start.skip) {
        Some(windows) => Some(windows),
        None if !may_guess => None,
        None if start.skip / (start.from.len() as u64) < LEAST_SCOUTED_SHARE => return Ok(Outset::HomeIn),
        None => scout(source, start, map).await?,
    };
    let Some(windows) = windows else { return Ok(Outset::Walk) };
    let is_even = windows.iter().map(|window| window.start).max() < windows.iter().map(|window| window.end).min();
    Ok(if may_guess && is_even && source.has_dear_fences().await? { Outset::HomeIn } else { Outset::Leap(windows) })
}

/// Windows for a page, if the shards' first rows are as evenly mixed as a hash deals them. If not, the fences that showed
/// it go into the empty `map`, as the walk's first.
async fn scout(source: &dyn Source, start: &Start, map: &mut Fences) -> Result<Option<Vec<Range<u64>>>> {
    let (shard_count, margin) = (start.from.len(), DEVIATIONS * SCOUTED_ROWS.isqrt());
    let share = start.skip / shard_count as u64;
    let pairs = try_join_all(start.from.iter().enumerate().map(async |(shard, from)| {
        let cuts = source.leap(shard, from.as_ref(), SCOUTED_ROWS - margin, 2 * margin, 1).await?;
        let fence = |(cut, passed)| Fence { shard, passed, cut };
        Result::Ok(cuts.into_iter().zip([SCOUTED_ROWS - margin, SCOUTED_ROWS + margin]).map(fence).collect::<Vec<_>>())
    }))
    .await?;
    let mut fences = Fences::new(shard_count);
    fences.extend(source, pairs.concat()).await?;
    let is_low = |fence: &Fence| fence.passed < SCOUTED_ROWS;
    if fences.sorted.len() < 2 * shard_count || !fences.sorted[..shard_count].iter().all(is_low) {
        map.sorted = fences.sorted;
        return Ok(None);
    }
    // Going too far costs a second walk, so the windows allow for as much skew as the first rows could hide.
    let window = share - share / SCOUTED_ROWS * margin..share + DEVIATIONS * share.isqrt();
    Ok(Some(vec![window; shard_count]))
}

/// Leaves alone the shards of which `map` knows anything.
pub(super) async fn leap(source: &dyn Source, start: &Start, windows: &[Range<u64>], map: &mut Fences) -> Result<()> {
    let last = map.last_within(map.sorted.len());
    let unknown = (0..last.len()).filter(|shard| last[*shard].is_none() && map.ends[*shard].is_none());
    let replies = try_join_all(unknown.map(async |shard| {
        let (lead, rows) = (windows[shard].start.max(1), windows[shard].end - windows[shard].start);
        let stride = (rows / FENCES_PER_SHARD).max((rows / LEAST_FENCES).clamp(MIN_STRIDE, CLOSE_STRIDE));
        let asked = rows / stride + 1;
        let mut cuts = source.leap(shard, start.from[shard].as_ref(), lead, stride, asked).await?.into_iter();
        Result::Ok(cuts.next().map(|cut| (Fence { shard, passed: lead, cut }, stride, asked, cuts.collect())))
    }))
    .await?;
    let (mut new, mut landings, mut strides) = (Vec::new(), vec![None; last.len()], 0);
    for (landing, stride, asked, cuts) in replies.into_iter().flatten() {
        let following = map.number(landing.shard, landing.passed, stride, asked, cuts);
        landings[landing.shard] = Some(landing.passed).filter(|lead| *lead > stride);
        strides += stride;
        new.extend([landing].into_iter().chain(following));
    }
    map.extend(source, new).await?;
    if let Some(at) = map.sorted.iter().rposition(|fence| landings[fence.shard] == Some(fence.passed)) {
        let passed: u64 = map.last_within(at + 1).into_iter().map(|fence| map.passed(fence)).sum();
        map.dense_from = map.dense_from.max(passed + strides);
    }
    Ok(())
}

/// [`Source::leap`], for a shard that has no one statement for it.
pub(crate) async fn leap_in_two_steps(
    source: &dyn Source,
    shard: usize,
    from: Option<&Cut>,
    (lead, stride, count): (u64, u64, u64),
) -> Result<Vec<Cut>> {
    let mut cuts = source.fences(shard, from, lead, 1).await?;
    if let Some(landing) = cuts.first().cloned() {
        cuts.extend(source.fences(shard, Some(&landing), stride, count).await?);
    }
    Ok(cuts)
}
