//! How earlier offsets were divided among the shards. Writes move every row, but hardly change this.
//!
//! ```text
//! before row 1,000 lay 700 of east's and 300 of west's     Before row 1,500 lie about 1,000 and 500, so each shard
//! before row 2,000 lay 1,300 and 700                       goes straight there and sets its fences around that place.
//! ```
//!
//! This only says where to look. The page is still proved by fences of the request's own snapshot.

use std::ops::Range;

use super::seek::FETCHABLE_ROWS;
use super::{Fences, Landings, Merge, Pivots, Start};

const MOST_MARKS: usize = 96;
const MARKS_PER_WALK: usize = 32;
/// Hash placement scatters a share by about its square root.
pub(super) const DEVIATIONS: u64 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Shares {
    /// By their totals, no two of which are equal.
    marks: Vec<Mark>,
    /// How far recent estimates were out on any one shard, beyond their slack.
    error: u64,
    pub pivots: Pivots,
    pub landings: Landings,
}

#[derive(Clone, Debug)]
struct Mark {
    total: u64,
    passed: Vec<u64>,
    /// How far any of `passed` may be out.
    slack: u64,
}

impl Mark {
    fn new(passed: Vec<u64>, slack: u64) -> Self {
        Self { total: passed.iter().sum(), passed, slack }
    }

    /// Not if it is too vague to be told from the newer one, or if some shard would go backwards between the two.
    fn adds_to(&self, newer: &Self) -> bool {
        let (low, high) = if self.total < newer.total { (self, newer) } else { (newer, self) };
        let pairs = || low.passed.iter().zip(&high.passed);
        pairs().any(|(low, high)| low.abs_diff(*high) > self.slack)
            && pairs().all(|(low, high)| low.saturating_sub(*high) <= 2 * (self.slack + newer.slack))
    }
}

impl Shares {
    pub fn size_bytes(&self) -> usize {
        256 + self.pivots.size_bytes()
            + self.landings.size_bytes()
            + self.marks.iter().map(|mark| size_of::<Mark>() + size_of_val(&mark.passed[..])).sum::<usize>()
    }

    /// For each shard, the rows among which row `skip` probably falls. Nothing if that is too vague to save work.
    pub(super) fn windows(&self, skip: u64) -> Option<Vec<Range<u64>>> {
        let guess = self.estimate(skip)?;
        let pages = self.marks.iter().filter(|mark| mark.slack <= 2 * FETCHABLE_ROWS);
        let distance = pages.map(|mark| mark.total.abs_diff(skip)).fold(skip, u64::min);
        let window = |passed: &u64| {
            // Chance acts on the rows from the nearest earlier page. One deviation of them all allows for the writes since.
            let unseen = (u128::from(*passed) * u128::from(distance) / u128::from(skip.max(1))) as u64;
            let scatter = (DEVIATIONS * unseen.isqrt() + passed.isqrt()).min(DEVIATIONS * passed.isqrt());
            let margin = scatter + guess.slack + 2 * self.error;
            passed.saturating_sub(margin)..passed + margin
        };
        let windows: Vec<_> = guess.passed.iter().map(window).collect();
        (windows.iter().map(|window| window.start).sum::<u64>() > skip / 2).then_some(windows)
    }

    /// Between two marks, each shard is taken to go at a steady pace. Past the last one, nothing is assumed.
    fn estimate(&self, total: u64) -> Option<Mark> {
        let at = self.marks.partition_point(|mark| mark.total <= total);
        let Some(above) = self.marks.get(at) else { return self.marks.last().cloned() };
        let origin = Mark::new(vec![0; above.passed.len()], above.slack);
        let below = self.marks[..at].last().unwrap_or(&origin);
        let part = (total - below.total) as f64 / (above.total - below.total) as f64;
        let between = |low: u64, high: u64| (low as f64 + part * (high as f64 - low as f64)) as u64;
        let passed = below.passed.iter().zip(&above.passed).map(|(low, high)| between(*low, *high));
        Some(Mark::new(passed.collect(), between(below.slack, above.slack)))
    }

    /// Replaces the marks up to row `skip`, which every shard's fences have passed with no leap.
    pub(super) fn note_walk(&mut self, fences: &Fences, skip: u64) {
        let walked = &fences.sorted[..fences.first_beyond(skip).map_or(fences.sorted.len(), |index| index + 1)];
        let (mut passed, mut stride, mut marks) = (vec![0; fences.ends.len()], 0, Vec::new());
        for stretch in walked.chunks(walked.len().div_ceil(MARKS_PER_WALK).max(1)) {
            for fence in stretch {
                stride = stride.max(fence.passed - std::mem::replace(&mut passed[fence.shard], fence.passed));
            }
            marks.push(Mark::new(passed.clone(), stride));
        }
        let covered = passed.iter().sum();
        self.marks.retain(|mark| mark.total > covered);
        marks.into_iter().for_each(|mark| self.insert(mark));
    }

    /// Notes where a page turned out to start, and how well that was foreseen.
    pub(super) fn note_page(&mut self, start: &Start) {
        let found = Mark::new(start.passed.clone(), start.reach.iter().max().map_or(0, |reach| reach / 2));
        if let Some(guess) = self.estimate(found.total).filter(|_| self.covers(found.total)) {
            let error = guess.passed.iter().zip(&found.passed).map(|(guess, found)| guess.abs_diff(*found)).max();
            self.error = error.unwrap_or(0).saturating_sub(guess.slack + found.slack).max(self.error / 2);
        }
        if found.total > 0 {
            // An older mark beside it would be preferred by every offset on that side.
            self.marks.retain(|mark| mark.total.abs_diff(found.total) > start.skip && mark.adds_to(&found));
            self.insert(found);
        }
    }

    /// Notes a page that was fetched with no probe.
    pub fn note_landed(&mut self, merge: &Merge<'_>) {
        let passed = merge.passed();
        self.note_page(&Start { passed: passed.clone(), ..Start::new(vec![None; passed.len()], 0) });
    }

    fn covers(&self, total: u64) -> bool {
        self.marks.last().is_some_and(|last| total <= last.total)
    }

    /// Past the limit, drops the mark whose neighbours are closest for their depth.
    fn insert(&mut self, mark: Mark) {
        self.marks.insert(self.marks.partition_point(|other| other.total < mark.total), mark);
        if self.marks.len() > MOST_MARKS {
            let crowding =
                |at: &usize| self.marks[at + 1].total / (self.marks[at + 1].total - self.marks[at - 1].total);
            let crowded = (1..self.marks.len() - 1).max_by_key(crowding);
            self.marks.remove(crowded.expect("there are more than two"));
        }
    }
}
