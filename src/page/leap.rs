//! Fences only the stretch of each shard where a page is expected.
//!
//! The rows before it are passed over in one step, with no key to compare them with, which is the fastest way through an
//! index. Where the guess falls short, the walk goes on from there. Where it goes too far, that shard is walked again.

use std::ops::Range;

use futures::future::try_join_all;

use super::fences::Fence;
use super::seek::{FENCES_PER_SHARD, FETCHABLE_ROWS};
use super::{Fences, Source, Start};
use crate::Result;

/// Fences this close leave nothing to refine.
const LEAST_STRIDE: u64 = FETCHABLE_ROWS - 8;

/// Leaves alone the shards of which `map` knows anything.
pub(super) async fn leap(source: &dyn Source, start: &Start, windows: &[Range<u64>], map: &mut Fences) -> Result<()> {
    let last = map.last_within(map.sorted.len());
    let unknown = (0..last.len()).filter(|shard| last[*shard].is_none() && map.ends[*shard].is_none());
    let replies = try_join_all(unknown.map(async |shard| {
        let (lead, rows) = (windows[shard].start.max(1), windows[shard].end - windows[shard].start);
        let Some(cut) = source.fences(shard, start.from[shard].as_ref(), lead, 1).await?.pop() else {
            return Ok(None);
        };
        let stride = (rows / FENCES_PER_SHARD).max(LEAST_STRIDE);
        let asked = rows / stride + 1;
        let cuts = source.fences(shard, Some(&cut), stride, asked).await?;
        Result::Ok(Some((Fence { shard, passed: lead, cut }, stride, asked, cuts)))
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
