//! Finds a deep row among marks: gaps whose ranks on their own shards are known, and which can be fetched by rank.
//!
//! ```text
//! east   0 ····|640····|704····|768       Before any mark lie at least the rows before each shard's last mark up to it,
//! west   0 ······|320····|384····         and at most those before each shard's next. The page follows the last mark
//!                                         whose most is within the offset.
//! ```
//!
//! Where to fetch marks is a guess, from earlier pages or from the last bracket. A poor one costs a trip and never a row.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Source, rank};
use crate::Result;
use crate::row::Value;

pub(crate) const MARK_ROWS: u64 = 64;
pub(crate) const BLOCK_MARKS: usize = 96;
pub(crate) const BLOCK_ROWS: u64 = MARK_ROWS * BLOCK_MARKS as u64;

const MOST_TRIPS: usize = 6;
const BLOCKS_PER_TRIP: u64 = 32;
/// Among evenly mixed shards, a bracket is no more marks wide on any.
const EVEN_MARKS: u64 = 3;
/// With what a merge adds to it, this leaves about one page in a hundred to ask a shard again.
const SHARE_MARGIN: u64 = 14;
const MOST_GUESSES: usize = 128;
/// A shard's last mark is within so many rows of its end.
const EDGE_ROWS: u64 = 4 * MARK_ROWS;

/// An offset, and each shard's place there.
type Point = (u64, Vec<u64>);

/// One shard's marks that have been fetched, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Marks {
    known: Vec<Mark>,
    end: Spot,
    /// Every mark in these places is known.
    fetched: Vec<RangeInclusive<u64>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Mark {
    /// Some of the first keys, and as many in every mark.
    pub key: Arc<[Value]>,
    pub spot: Spot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Spot {
    /// What it is fetched by: about its rank, but for the latest writes.
    pub place: u64,
    pub rank: u64,
}

/// What to fetch from one shard.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ask {
    pub every_mark: Option<RangeInclusive<u64>>,
    /// About one in so many places, and some near either end.
    pub some_marks: Option<(RangeInclusive<u64>, u64)>,
}

#[async_trait]
pub(crate) trait Marked: Sync {
    /// Adds to each shard's marks.
    async fn fetch(&self, asks: &[Ask], shards: &mut [Marks]) -> Result<()>;
}

/// The marks on either side of an offset.
#[derive(Debug)]
pub(crate) struct Bracket {
    /// A key before which lie no more rows than the offset.
    pub key: Option<Arc<[Value]>>,
    /// Each shard's last mark up to that key.
    pub low: Vec<Option<Mark>>,
    /// No row before the offset lies beyond these.
    high: Vec<Spot>,
    /// All the rows before each low mark, if the other shards' were halfway between marks of their own there.
    likely_ranks: Vec<u64>,
}

/// How earlier offsets were divided among the shards' places.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guesses(std::collections::BTreeMap<u64, Vec<u64>>);

impl Marks {
    pub fn ending_at(end: Spot) -> Self {
        Self { end, ..Self::default() }
    }

    /// A mark that it has already is not added again.
    pub fn add(&mut self, mut marks: Vec<Mark>, every_mark: Option<RangeInclusive<u64>>) {
        // Marks with no rows between them are in an order that only the shard knows, and one of them is enough.
        marks.append(&mut self.known);
        marks.sort_by_key(|mark| mark.spot);
        marks.dedup_by_key(|mark| mark.spot.rank);
        self.known = marks;
        self.fetched.extend(every_mark);
    }

    fn spot(&self, at: usize) -> Spot {
        self.known.get(at).map_or(self.end, |mark| mark.spot)
    }
}

impl Bracket {
    pub fn low_spots(&self) -> Vec<Spot> {
        self.low.iter().map(|mark| mark.as_ref().map(|mark| mark.spot).unwrap_or_default()).collect()
    }

    pub fn passed(&self) -> u64 {
        self.low_spots().iter().map(|spot| spot.rank).sum()
    }

    /// Nothing unless the known marks leave few rows before the offset.
    pub async fn near(source: &dyn Source, shards: &[Marks], offset: u64) -> Result<Option<Self>> {
        Ok(Some(Self::find(source, shards, offset).await?).filter(|bracket| bracket.is_near(offset)))
    }

    fn is_near(&self, offset: u64) -> bool {
        offset.checked_sub(self.passed()).is_some_and(|between| between <= 2 * MARK_ROWS * self.low.len() as u64)
    }

    /// For each shard, the most rows that probably lie between its low mark and the row at `end`, but for any beyond
    /// its high mark.
    pub fn likely_reach(&self, end: u64) -> Vec<u64> {
        let most: Vec<u64> =
            self.high.iter().zip(self.low_spots()).map(|(high, low)| high.rank.saturating_sub(low.rank)).collect();
        let is_even = self.low.iter().all(Option::is_some) && most.iter().all(|rows| *rows <= EVEN_MARKS * MARK_ROWS);
        if !is_even {
            return most;
        }
        let share = |rank: &u64| (end.saturating_sub(*rank) / most.len() as u64).saturating_add(SHARE_MARGIN);
        most.iter().zip(&self.likely_ranks).map(|(most, rank)| share(rank).min(*most)).collect()
    }

    async fn find(source: &dyn Source, shards: &[Marks], offset: u64) -> Result<Self> {
        let owned = |(shard, marks): (usize, &Marks)| (0..marks.known.len()).map(move |at| (shard, at));
        let items: Vec<(usize, usize)> = shards.iter().enumerate().flat_map(owned).collect();
        let keys: Vec<&[Value]> = items.iter().map(|(shard, at)| &*shards[*shard].known[*at].key).collect();
        let mut passed = vec![0; shards.len()];
        let (mut least, mut most) = (0, shards.iter().map(|marks| marks.spot(0).rank).sum::<u64>());
        let (mut key, mut low, mut likely_ranks) = (None, passed.clone(), vec![0; shards.len()]);
        for item in rank::sorted_keys(source, &keys).await? {
            let (shard, at) = items[item];
            let marks = &shards[shard];
            if at != passed[shard] {
                return Err(rank::marks_out_of_order());
            }
            least += marks.spot(at).rank - at.checked_sub(1).map_or(0, |last| marks.spot(last).rank);
            if most <= offset {
                (key, low[shard], likely_ranks[shard]) = (Some(&marks.known[at].key), at + 1, least.midpoint(most));
            }
            if least >= offset {
                break;
            }
            most += marks.spot(at + 1).rank.saturating_sub(marks.spot(at).rank);
            passed[shard] += 1;
        }
        Ok(Self {
            key: key.cloned(),
            likely_ranks,
            low: shards
                .iter()
                .zip(low)
                .map(|(marks, count)| Some(marks.known[count.checked_sub(1)?].clone()))
                .collect(),
            high: shards.iter().zip(passed).map(|(marks, at)| marks.spot(at)).collect(),
        })
    }

    /// As points between which the offset lies.
    fn ends(&self) -> [Point; 2] {
        [self.low_spots(), self.high.clone()]
            .map(|spots| (spots.iter().map(|spot| spot.rank).sum(), spots.iter().map(|spot| spot.place).collect()))
    }
}

impl Guesses {
    pub fn size_bytes(&self) -> usize {
        self.0.values().map(|places| 64 + size_of_val(&places[..])).sum()
    }

    /// For shards that end at about these spots.
    pub fn asks(&self, ends: &[Spot], offset: u64) -> Vec<Ask> {
        let start = (0, vec![0; ends.len()]);
        let end = (ends.iter().map(|end| end.rank).sum(), ends.iter().map(|end| end.place).collect());
        let point =
            |(offset, places): (&u64, &Vec<u64>)| (places.len() == ends.len()).then(|| (*offset, places.clone()));
        let low = self.0.range(..=offset).next_back().and_then(point).unwrap_or(start);
        let high = self.0.range(offset.saturating_add(1)..).next().and_then(point).unwrap_or(end);
        windows(&in_turn([low, high], ends, offset), offset)
            .into_iter()
            .map(|window| Ask { every_mark: Some(window), some_marks: None })
            .collect()
    }

    pub fn note(&mut self, bracket: &Bracket) {
        if self.0.len() >= MOST_GUESSES {
            self.0 = std::mem::take(&mut self.0).into_iter().step_by(2).collect();
        }
        let [(offset, places), _] = bracket.ends();
        self.0.insert(offset, places);
    }
}

/// Narrows two points to the offset's stretch, if shards that hold ranges take turns between them: first those that
/// run out, then those that are gone through whole, then those that begin.
fn in_turn([mut low, high]: [Point; 2], ends: &[Spot], offset: u64) -> [Point; 2] {
    let turn = |((from, to), end): ((&u64, &u64), &Spot)| match (*from > EDGE_ROWS, to + EDGE_ROWS >= end.place) {
        (true, true) => Some(0),
        (false, true) => Some(1),
        (true, false) if from.abs_diff(*to) > EDGE_ROWS => None,
        (_, false) => Some(2),
    };
    let Some(turns) = low.1.iter().zip(&high.1).zip(ends).map(turn).collect::<Option<Vec<_>>>() else {
        return [low, high];
    };
    for last_turn in 0..2 {
        let place =
            |shard: usize| if turns[shard] <= last_turn { high.1[shard].max(low.1[shard]) } else { low.1[shard] };
        let places: Vec<u64> = (0..turns.len()).map(place).collect();
        let next = (low.0 + places.iter().sum::<u64>() - low.1.iter().sum::<u64>(), places);
        if offset < next.0 {
            return [low, next];
        }
        low = next;
    }
    [low, high]
}

/// Where each shard's share of the offset should lie, if the shards' rows are evenly mixed between two points.
fn windows([(from, low), (to, high)]: &[Point; 2], offset: u64) -> Vec<RangeInclusive<u64>> {
    let (gone, width) = (offset.saturating_sub(*from) as f64, to.saturating_sub(*from).max(1) as f64);
    let distance = gone.min(width - gone).max(0.0);
    let window = |(from, to): (&u64, &u64)| {
        let share = (to.saturating_sub(*from) as f64 / width).min(1.0);
        // Chance scatters a share by about its square root, and the bracket is a mark wide for each shard.
        let margin =
            (4.0 * (distance * share).sqrt() + MARK_ROWS as f64 * (3.0 + 2.0 * share * low.len() as f64)) as u64;
        let (middle, margin) = (from + (gone.min(width) * share) as u64, margin.min(BLOCK_ROWS));
        middle.saturating_sub(margin)..=middle + margin
    };
    low.iter().zip(high).map(window).collect()
}

/// Fetches marks until few rows lie between the bracket and the offset, or no more marks do.
pub(crate) async fn bracket(
    source: &dyn Source,
    marked: &dyn Marked,
    shards: &mut [Marks],
    offset: u64,
) -> Result<Bracket> {
    for trip in 0.. {
        let bracket = Bracket::find(source, shards, offset).await?;
        if bracket.passed() > offset {
            return Err(rank::marks_out_of_order());
        }
        if trip == MOST_TRIPS || bracket.is_near(offset) {
            return Ok(bracket);
        }
        let ends = bracket.ends();
        let ask = |(shard, window): (usize, RangeInclusive<u64>)| {
            let (low, high, fetched) = (ends[0].1[shard], ends[1].1[shard], &shards[shard].fetched);
            let (width, is_new) = (high.saturating_sub(low), |wanted: &RangeInclusive<u64>| {
                !fetched.iter().any(|known| known.contains(wanted.start()) && known.contains(wanted.end()))
            });
            let is_wide = width > 2 * BLOCK_ROWS;
            Ask {
                every_mark: Some(if is_wide { window } else { low..=high })
                    .filter(|wanted| width > MARK_ROWS && is_new(wanted)),
                // Once a guess has missed, the rows are not evenly mixed.
                some_marks: (is_wide && !fetched.is_empty()).then_some((low..=high, width / BLOCKS_PER_TRIP)),
            }
        };
        let asks: Vec<Ask> = windows(&ends, offset).into_iter().enumerate().map(ask).collect();
        if asks.iter().all(|ask| ask.every_mark.is_none() && ask.some_marks.is_none()) {
            return Ok(bracket);
        }
        marked.fetch(&asks, shards).await?;
    }
    unreachable!("the trips are counted")
}
