//! Fetches a page beside an earlier one with no probe, on shards that have been written to since.
//!
//! ```text
//! page 41 began after 1,010 of east's rows and 990 of west's      For page 42, east passes over 994 rows and west 974,
//! east ····994|· · · 1,010 · · ·                                  and both send what follows. If the merge then discards
//! west ····974|· · · · 990 · · ·                                  a row of each, neither passed over any of the page.
//! ```
//!
//! If one did, the first rows serve as Lookup Twice's probes, so that no shard is walked again.

use std::collections::VecDeque;

use futures::future::try_join_all;

use super::lookup_twice::from_lowest_probe;
use super::seek::FETCHABLE_ROWS;
use super::{Merge, Source, Spread, Start};
use crate::Result;
use crate::row::BatchStream;

/// For several readers of one query.
const MOST_PAGES: usize = 16;
const LEAST_MARGIN: u64 = 16;
/// One large drift is remembered for a dozen pages.
const FADING: u64 = 8;

/// Where a query's latest pages began.
#[derive(Clone, Debug, Default)]
pub(crate) struct Landings {
    /// Each shard's rows before a page, the latest first.
    pages: VecDeque<Vec<u64>>,
    /// The most that writes have lately taken from one shard's rows before an offset, between two pages.
    drift: u64,
}

pub(crate) enum Landed<'s> {
    /// It has discarded the rows before the page.
    On(Merge<'s>),
    /// A start that is probably near the page.
    Near(Start),
}

impl Landings {
    pub fn size_bytes(&self) -> usize {
        self.pages.iter().map(|passed| size_of::<Vec<u64>>() + size_of_val(&passed[..])).sum()
    }

    /// The latest page so near that the rows between can be fetched, and what each shard must have had before `skip` then.
    fn beside(&self, skip: u64) -> Option<(usize, Vec<u64>)> {
        self.pages.iter().enumerate().find_map(|(at, passed)| {
            let total: u64 = passed.iter().sum();
            let back = total.saturating_sub(skip);
            let is_near = back <= FETCHABLE_ROWS && skip.saturating_sub(total) <= FETCHABLE_ROWS * passed.len() as u64;
            is_near.then(|| (at, passed.iter().map(|rows| rows.saturating_sub(back)).collect()))
        })
    }

    /// The rows that each shard is to pass over, if they probably all lie before `skip`.
    pub fn leads(&self, skip: u64) -> Option<Vec<u64>> {
        let margin = Some(LEAST_MARGIN + 2 * self.drift).filter(|margin| *margin <= FETCHABLE_ROWS)?;
        self.beside(skip)?.1.into_iter().map(|rows| rows.checked_sub(margin).filter(|lead| *lead > 0)).collect()
    }

    /// Takes a merge from the first row that has discarded its rows. Where the shards' rows are not mixed, counting back
    /// from a probe could be a whole walk, so such a page is not kept.
    pub fn note(&mut self, merge: &Merge<'_>, skip: u64) {
        let passed = merge.passed();
        if passed.iter().sum::<u64>() != skip {
            return;
        }
        if let Some((at, least)) = self.beside(skip) {
            let lost = least.iter().zip(&passed).map(|(least, rows)| least.saturating_sub(*rows)).max();
            self.drift = lost.unwrap_or(0).max(self.drift - self.drift.div_ceil(FADING));
            self.pages.remove(at);
        }
        if merge.has_discarded_from_all() {
            self.pages.push_front(passed);
            self.pages.truncate(MOST_PAGES);
        }
    }
}

/// For an order with no ties on a shard. `leads` must add up to less than `skip`, by a row for each shard.
pub(crate) async fn land<'s>(
    source: &'s dyn Source,
    leads: Vec<u64>,
    (skip, wanted): (u64, u64),
    spread: &'s Spread,
) -> Result<Landed<'s>> {
    let (shard_count, rest) = (leads.len(), skip - leads.iter().sum::<u64>());
    let reach = vec![rest.min(2 * rest / shard_count as u64); shard_count];
    let start = Start { reach, passed: leads.clone(), ..Start::new(vec![None; shard_count], rest) };
    let limits = start.limits(wanted, spread);
    let asked = leads.iter().zip(&limits).enumerate();
    let streams = try_join_all(asked.map(|(shard, (lead, limit))| source.rows_after(shard, *lead, *limit))).await?;
    let mut merge = Merge::of_streams(source, start, streams.into_iter().zip(limits), wanted, spread);
    let probes = merge.first_rows().await?;
    merge.discard().await?;
    if merge.has_discarded_from_all() {
        return Ok(Landed::On(merge));
    }
    drop(merge);
    let probes: Vec<_> = leads.iter().map(|lead| lead + 1).zip(probes).collect();
    from_lowest_probe(source, Start::new(vec![None; shard_count], skip), &probes).await.map(Landed::Near)
}

/// [`Source::rows_after`], for a shard that has no one statement for it.
pub(crate) async fn rows_after_probe(source: &dyn Source, shard: usize, lead: u64, limit: u64) -> Result<BatchStream> {
    Ok(match source.fences(shard, None, lead, 1).await?.first() {
        Some(cut) => source.rows(shard, Some(cut), Some(limit)),
        None => Box::pin(futures::stream::empty()),
    })
}
