//! How evenly a query's recent pages were spread over the shards.
//!
//! Any one shard could hold a whole page, but where a hash places rows, each holds about its share. Asking for little more
//! than that moves a fraction of the rows. A shard that has more is asked again, so a poor guess costs a trip and never a row.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::shares::DEVIATIONS;

const WHOLE: u32 = 1 << 16;
/// One uneven page is remembered for a dozen or two even ones.
const FADING: u32 = 8;
/// A smaller page says little, and costs little to ask of every shard.
const LEAST_ROWS: u64 = 16;
const LEAST_STEP: u64 = 8;

/// The largest part of a page that one shard has lately held, out of `WHOLE`.
#[derive(Debug)]
pub(crate) struct Spread(AtomicU32);

impl Default for Spread {
    fn default() -> Self {
        Self(WHOLE.into())
    }
}

impl Spread {
    /// The most of so many consecutive rows that one shard is likely to hold.
    pub(super) fn most_of(&self, rows: u64) -> u64 {
        let share = (u128::from(rows) * u128::from(self.0.load(Relaxed))).div_ceil(WHOLE.into()) as u64;
        let likely = share.saturating_add(DEVIATIONS * share.isqrt());
        // With few different limits, pages share their statements' plans.
        let step = (1 << likely.max(1).ilog2().saturating_sub(1)).max(LEAST_STEP);
        likely.max(1).div_ceil(step).saturating_mul(step).min(rows)
    }

    /// `held` has each shard's rows of one page.
    pub(super) fn note(&self, held: &[u64]) {
        let (Some(most), rows @ LEAST_ROWS..) = (held.iter().max(), held.iter().sum::<u64>()) else { return };
        let (part, known) = ((u128::from(*most) * u128::from(WHOLE) / u128::from(rows)) as u32, self.0.load(Relaxed));
        self.0.store(part.max(known - known.saturating_sub(part) / FADING), Relaxed);
    }
}
