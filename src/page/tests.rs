//! Every strategy against one sorted vector.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::executor::block_on;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::strategy::Strategy as _;
use proptest::test_runner::RngSeed;

use super::{Strategy, *};
use crate::ErrorKind;
use crate::row::{Batch, Compare};

/// Shards that are sorted vectors of one integer key.
struct Vectors {
    shards: Vec<Vec<i64>>,
    order: Order,
    batch_rows: usize,
    has_dear_fences: bool,
    moved: AtomicU64,
    walked: AtomicU64,
    probes: AtomicU64,
    shares: Mutex<Shares>,
    spread: Spread,
}

impl Vectors {
    fn new(mut shards: Vec<Vec<i64>>, unique: bool, remote: bool) -> Self {
        if unique {
            shards.iter_mut().for_each(Vec::dedup);
        }
        let order = KeyOrder { compare: Compare::Plain, descending: false, nulls_first: false };
        let order = Order { keys: vec![Key { column: 0, order, remote }], unique };
        Self {
            shards,
            order,
            batch_rows: 97,
            has_dear_fences: false,
            moved: 0.into(),
            walked: 0.into(),
            probes: 0.into(),
            shares: Mutex::default(),
            spread: Spread::default(),
        }
    }

    fn index(&self, shard: usize, cut: &Cut) -> usize {
        let key = cut.key[0].cell().integer().unwrap();
        match cut.ties {
            Ties::All => self.shards[shard].partition_point(|row| *row <= key),
            Ties::First(count) => self.shards[shard].partition_point(|row| *row < key) + count as usize,
        }
    }

    fn start(&self, shard: usize, from: Option<&Cut>) -> usize {
        from.map_or(0, |cut| self.index(shard, cut))
    }

    /// Each row's key, shard and place among its ties.
    fn all(&self) -> Vec<(i64, usize, u64)> {
        let numbered = |(shard, rows): (usize, &Vec<i64>)| {
            let runs = rows.chunk_by(|a, b| a == b);
            runs.flat_map(|run| run.iter().zip(1..).map(|(key, nth)| (*key, shard, nth))).collect::<Vec<_>>()
        };
        let mut all: Vec<_> = self.shards.iter().enumerate().flat_map(numbered).collect();
        all.sort();
        all
    }

    fn page(&self, start: Start, rows: u64, how: How, map: &mut Arc<Fences>) -> Result<Vec<(i64, usize, u64)>> {
        block_on(async {
            let start = match how {
                (Strategy::LookupTwice, _) => lookup_twice(self, start).await?,
                (Strategy::Seek, walk) => {
                    let mut shares = self.shares.lock().clone();
                    let start = seek(self, start, walk, map, &mut shares).await?;
                    *self.shares.lock() = shares;
                    start
                }
                _ => start,
            };
            picks(Merge::new(self, start, Some(rows), &self.spread)).await
        })
    }

    /// The page's keys, and whether it was landed on or near.
    fn next_page(&self, offset: u64, rows: u64, landings: &mut Landings) -> Result<(Vec<i64>, Option<bool>)> {
        block_on(async {
            let (count, leads) = (self.shards.len(), landings.leads(offset));
            let (landed, is_on) = match leads {
                Some(leads) => {
                    let landed = land(self, leads, (offset, rows), &self.spread).await?;
                    let is_on = matches!(landed, Landed::On(_));
                    (landed, Some(is_on))
                }
                None => (Landed::Near(Start::new(vec![None; count], offset)), None),
            };
            let mut merge = match landed {
                Landed::On(merge) => merge,
                Landed::Near(start) => {
                    let map = &mut Arc::new(Fences::new(start.from.len()));
                    let start = seek(self, start, Walk::Coarse, map, &mut Shares::default()).await?;
                    Merge::new(self, start, Some(rows), &self.spread)
                }
            };
            merge.discard().await?;
            landings.note(&merge, offset);
            let mut keys = Vec::new();
            while let Some(run) = merge.next().await? {
                keys.extend(run.map(|picked| picked.row.get(0).integer().unwrap()));
            }
            Ok((keys, is_on))
        })
    }

    fn jump(&self, offset: u64, rows: u64, how: How) -> Result<Vec<(i64, usize, u64)>> {
        let count = self.shards.len();
        self.page(Start::new(vec![None; count], offset), rows, how, &mut Arc::new(Fences::new(count)))
    }
}

/// Each row's key, shard and place among its ties.
async fn picks(mut merge: Merge<'_>) -> Result<Vec<(i64, usize, u64)>> {
    let mut page = Vec::new();
    while let Some(run) = merge.next().await? {
        page.extend(run.map(|picked| (picked.row.get(0).integer().unwrap(), picked.shard, picked.nth)));
    }
    Ok(page)
}

#[async_trait]
impl Source for Vectors {
    fn order(&self) -> &Order {
        &self.order
    }

    fn shard_name(&self, shard: usize) -> &str {
        ["first", "other"][shard.min(1)]
    }

    fn rows(&self, shard: usize, from: Option<&Cut>, limit: Option<u64>) -> BatchStream {
        let rest = &self.shards[shard][self.start(shard, from)..];
        let rest = &rest[..limit.unwrap_or(u64::MAX).min(rest.len() as u64) as usize];
        self.moved.fetch_add(rest.len() as u64, Relaxed);
        let batch = |keys: &[i64]| {
            let mut batch = Batch::default();
            keys.iter().for_each(|key| batch.push_row([Cell::Int(*key)]));
            Ok(batch)
        };
        stream::iter(rest.chunks(self.batch_rows).map(batch).collect::<Vec<_>>()).boxed()
    }

    async fn rows_after(&self, shard: usize, lead: u64, limit: u64) -> Result<BatchStream> {
        rows_after_probe(self, shard, lead, limit).await
    }

    async fn fences(&self, shard: usize, from: Option<&Cut>, stride: u64, count: u64) -> Result<Vec<Cut>> {
        let (rows, start) = (&self.shards[shard], self.start(shard, from));
        let cut = |index: usize| {
            let nth = index + 1 - rows.partition_point(|row| *row < rows[index]);
            Cut::after(&self.order, [Value::Int(rows[index])].into(), nth as u64)
        };
        let indexes = (start..rows.len()).skip(stride as usize - 1).step_by(stride as usize).take(count as usize);
        let cuts: Vec<Cut> = indexes.map(cut).collect();
        self.probes.fetch_add(1, Relaxed);
        self.moved.fetch_add(cuts.len() as u64, Relaxed);
        self.walked.fetch_add(stride.saturating_mul(count).min((rows.len() - start) as u64), Relaxed);
        Ok(cuts)
    }

    async fn leap(&self, shard: usize, from: Option<&Cut>, lead: u64, stride: u64, count: u64) -> Result<Vec<Cut>> {
        leap_in_two_steps(self, shard, from, (lead, stride, count)).await
    }

    async fn has_dear_fences(&self) -> Result<bool> {
        Ok(self.has_dear_fences)
    }

    async fn count(&self, shard: usize, from: Option<&Cut>, to: Option<&Cut>) -> Result<u64> {
        Ok((to.map_or(self.shards[shard].len(), |to| self.index(shard, to)) - self.start(shard, from)) as u64)
    }

    async fn rank(&self, _: usize, values: &[Cell<'_>]) -> Result<Vec<i64>> {
        Ok(values.iter().map(|value| value.integer().unwrap()).collect())
    }
}

type How = (Strategy, Walk);

const SEEK: How = (Strategy::Seek, Walk::Coarse);
const LEAP: How = (Strategy::Seek, Walk::Leaping);
const EVERY_WAY: [How; 6] = [
    (Strategy::Merge, Walk::Coarse),
    (Strategy::LookupTwice, Walk::Coarse),
    SEEK,
    (Strategy::Seek, Walk::Fine),
    (Strategy::Seek, Walk::Once),
    LEAP,
];

/// Hash, range, one big shard with an empty one, and long runs.
fn place(placement: u8, rows: usize, shard_count: usize, tie_rows: usize) -> Vec<Vec<i64>> {
    let mut shards = vec![Vec::new(); shard_count];
    for row in 0..rows {
        let hash = crc32fast::hash(&(row as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()) as usize;
        let shard = match placement {
            0 => hash % shard_count,
            1 => row * shard_count / rows,
            2 if !hash.is_multiple_of(5) => 0,
            2 => hash / 5 % shard_count.saturating_sub(1).max(1),
            _ => row / (1 + rows / 23) % shard_count,
        };
        shards[shard].push((row / tie_rows) as i64);
    }
    shards
}

fn layouts() -> impl proptest::strategy::Strategy<Value = (Vec<Vec<i64>>, bool, bool)> {
    let sizes = (0..4u8, prop_oneof![0..40usize, 0..12_000usize], 1..7usize, prop_oneof![Just(1usize), 1..900usize]);
    (
        sizes.prop_map(|(placement, rows, shards, ties)| place(placement, rows, shards, ties)),
        any::<bool>(),
        any::<bool>(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_strategy_gives_the_sorted_vectors_page((shards, unique, remote) in layouts(), at in 0.0..1.1, rows in 0..300u64) {
        let source = Vectors::new(shards, unique, remote);
        let all = source.all();
        let offset = (all.len() as f64 * at) as usize;
        let wanted: Vec<_> = all.iter().copied().skip(offset).take(rows as usize).collect();
        for how in EVERY_WAY {
            prop_assert_eq!(&source.jump(offset as u64, rows, how)?, &wanted, "{:?}", how);
            prop_assert_eq!(source.jump(i64::MAX as u64, rows, how)?, []);
        }
    }

    #[test]
    fn a_page_is_exact_however_evenly_the_last_ones_were_spread((shards, unique, remote) in layouts(), at in 0.0..1.0, rows in 17..900u64) {
        let source = Vectors::new(shards, unique, remote);
        let all = source.all();
        for (offset, how) in [(0, EVERY_WAY[0]), (40, EVERY_WAY[0]), ((all.len() as f64 * at) as usize, SEEK)] {
            (0..60).for_each(|_| source.spread.note(&[1; 32]));
            let wanted: Vec<_> = all.iter().copied().skip(offset).take(rows as usize).collect();
            prop_assert_eq!(source.jump(offset as u64, rows, how)?, wanted);
        }
    }

    #[test]
    fn a_page_beside_the_last_is_exact_whatever_was_written(
        (shards, _, remote) in layouts(),
        at in 0.0..1.0,
        steps in prop::collection::vec((-90..300i64, 0..6usize, prop_oneof![-30..30i64, -9000..300i64]), 8),
    ) {
        let (mut source, mut landings) = (Vectors::new(shards, true, remote), Landings::default());
        let mut offset = (source.all().len() as f64 * at) as u64;
        for (step, shard, written) in steps {
            let wanted: Vec<i64> = source.all().iter().skip(offset as usize).take(30).map(|row| row.0).collect();
            prop_assert_eq!(source.next_page(offset, 30, &mut landings)?.0, wanted);
            offset = offset.saturating_add_signed(step);
            if let Some(rows) = source.shards.get_mut(shard) {
                let (first, gone) = (rows.first().copied().unwrap_or(0), rows.len().min((-written).max(0) as usize));
                rows.splice(..gone, first - written..first);
            }
        }
    }

    #[test]
    fn a_guessed_start_gives_the_page_or_is_refused((shards, unique, remote) in layouts(), at in 0.0..1.0, errors in prop::collection::vec(-40..4i64, 12), guess in 0..300u64) {
        let source = Vectors::new(shards, unique, remote);
        let all = source.all();
        let offset = (all.len() as f64 * at) as usize;
        let cut = |(shard, error): (usize, &i64)| {
            let before = all[..offset].iter().filter(|(_, own, _)| *own == shard).count();
            let key = source.shards[shard].get(before.checked_add_signed(*error as isize)?)?;
            Some(Cut { key: [Value::Int(*key)].into(), ties: Ties::First(0) })
        };
        let from: Vec<_> = (0..source.shards.len()).zip(errors.iter().cycle()).map(cut).collect();
        let passed: Vec<_> = from.iter().enumerate().map(|(shard, cut)| source.start(shard, cut.as_ref()) as u64).collect();
        let mut merge = Merge::new(&source, Start::new(from, guess), Some(20), &source.spread);
        if block_on(merge.arrives(&passed, offset as u64))? {
            prop_assert_eq!(block_on(picks(merge))?, all.into_iter().skip(offset).take(20).collect::<Vec<_>>());
        } else {
            prop_assert!(errors.iter().any(|error| *error >= 0));
        }
    }

    #[test]
    fn every_strategy_resumes_after_any_row((shards, unique, remote) in layouts(), at in 0.0..1.0, skip in 0..3000usize) {
        let source = Vectors::new(shards, unique, remote);
        let all = source.all();
        prop_assume!(!all.is_empty());
        let index = (all.len() as f64 * at) as usize;
        let (key, last_shard, nth) = all[index];
        let cut = Cut::after(&source.order, [Value::Int(key)].into(), nth);
        let from: Vec<_> = (0..source.shards.len()).map(|shard| Some(cut.seen_from(shard.cmp(&last_shard)))).collect();
        let wanted: Vec<_> = all.iter().copied().skip(index + 1 + skip).take(20).collect();
        for how in EVERY_WAY {
            let map = &mut Arc::new(Fences::new(from.len()));
            prop_assert_eq!(&source.page(Start::new(from.clone(), skip as u64), 20, how, map)?, &wanted, "{:?}", how);
        }
    }

    #[test]
    fn a_map_stays_exact_as_shards_change((shards, unique, remote) in layouts(), jumps in prop::collection::vec((0..12_000usize, 2..6usize, 0..12usize), 8)) {
        let mut source = Vectors::new(shards, unique, remote);
        let count = source.shards.len();
        let mut map = Arc::new(Fences::new(count));
        for (offset, how, changed) in jumps {
            if let Some(rows) = source.shards.get_mut(changed) {
                rows.drain(..rows.len() / 3);
                Arc::make_mut(&mut map).forget(changed);
            }
            let wanted: Vec<_> = source.all().into_iter().skip(offset).take(9).collect();
            prop_assert_eq!(source.page(Start::new(vec![None; count], offset as u64), 9, EVERY_WAY[how], &mut map)?, wanted);
        }
    }
}

#[test]
fn lookup_twice_answers_its_counter_example() {
    let source = Vectors::new(vec![(1..=6).collect(), (7..=12).collect()], true, false);
    assert_eq!(source.jump(4, 2, EVERY_WAY[1]).unwrap(), [(5, 0, 1), (6, 0, 1)]);
}

#[test]
fn evenly_spread_pages_move_few_rows_until_one_is_not() {
    let mut source = Vectors::new(place(0, 100_000, 8, 1), true, false);
    let moved = |source: &Vectors| {
        assert_eq!(source.jump(0, 1000, EVERY_WAY[0]).unwrap()[999].0, 999);
        source.moved.swap(0, Relaxed)
    };
    let even: Vec<u64> = (0..40).map(|_| moved(&source)).collect();
    assert_eq!((even[0], even[39]), (8000, 8 * 192));
    source.shards = place(1, 100_000, 8, 1);
    assert_eq!([moved(&source), moved(&source)], [8 * 192 + 1000 - 192, 8000]);
}

#[test]
fn a_leap_near_an_earlier_page_is_not_blurred_by_the_walk_to_it() {
    let source = Vectors::new(place(0, 1_000_000, 8, 1), true, false);
    source.jump(900_000, 50, SEEK).unwrap();
    source.moved.store(0, Relaxed);
    assert_eq!(source.jump(900_050, 50, LEAP).unwrap()[0].0, 900_050);
    let moved = source.moved.into_inner();
    assert!(moved < 1200, "{moved}");
}

#[test]
fn a_landing_walks_once_even_when_it_misses_and_is_then_not_tried() {
    let (mut source, mut landings) = (Vectors::new(place(0, 1_000_000, 8, 1), true, false), Landings::default());
    let mut written = 0;
    for (offset, new_rows, outcome) in [
        (600_000, 0, None),
        (600_050, 9, Some(true)),
        (600_000, 9, Some(true)),
        (600_050, 900, Some(false)),
        (600_100, 0, None),
    ] {
        source.shards[0].splice(..0, -written - new_rows..-written);
        (written, source.walked, source.moved) = (written + new_rows, 0.into(), 0.into());
        let (keys, is_on) = source.next_page(offset, 50, &mut landings).unwrap();
        assert_eq!((keys[0], is_on), (offset as i64 - written, outcome));
        let (walked, moved) = (source.walked.load(Relaxed), source.moved.load(Relaxed));
        assert!(is_on.is_none() || walked < 615_000 && moved < 2500, "at {offset}: walked {walked}, moved {moved}");
    }
}

#[test]
fn seek_moves_few_rows_and_walks_little_extra() {
    for (placement, most_walked) in [(0, 1.15), (1, 1.3), (2, 1.2), (3, 1.8)] {
        let source = Vectors::new(place(placement, 1_000_000, 8, 1), true, false);
        assert_eq!(source.jump(600_000, 50, SEEK).unwrap()[0].0, 600_000);
        let (moved, walked) = (source.moved.into_inner(), source.walked.into_inner() as f64 / 600_000.0);
        assert!(moved < 3000 && walked < most_walked, "placement {placement}: moved {moved}, walked {walked}");
    }
}

#[test]
fn a_leap_after_writes_takes_few_probes_and_walks_each_row_once() {
    for (placement, most_walked, probes_each) in [(0, 1.05, 2), (1, 1.1, 4), (2, 1.1, 4), (3, 1.4, 4)] {
        let mut source = Vectors::new(place(placement, 1_000_000, 8, 1), true, false);
        source.jump(600_000, 50, SEEK).unwrap();
        for (write, offset) in [(1, 600_000), (2, 600_050), (3, 350_000)] {
            source.shards.iter_mut().zip(0..).for_each(|(rows, shard)| rows.insert(0, -8 * write - shard));
            (source.walked, source.probes) = Default::default();
            assert_eq!(source.jump(offset, 50, LEAP).unwrap()[0].0, offset as i64 - 8 * write);
            let (walked, probes) = (source.walked.load(Relaxed) as f64 / offset as f64, source.probes.load(Relaxed));
            assert!(
                walked < most_walked && probes <= 8 * probes_each,
                "{placement} at {offset}: {walked} walks, {probes} probes"
            );
        }
    }
}

#[test]
fn a_first_jump_leaps_over_hashed_rows_and_loses_little_on_others() {
    for (placement, most_walked, probes_each) in [(0, 1.07, 5), (1, 1.4, 12), (2, 1.3, 12), (3, 1.9, 16)] {
        let source = Vectors::new(place(placement, 1_000_000, 8, 1), true, false);
        assert_eq!(source.jump(600_000, 50, LEAP).unwrap()[0].0, 600_000);
        let (walked, probes) = (source.walked.into_inner() as f64 / 600_000.0, source.probes.into_inner());
        assert!(walked < most_walked && probes <= 8 * probes_each, "{placement}: {walked} walks, {probes} probes");
    }
}

#[test]
fn hashed_rows_need_no_fences_where_those_are_dear() {
    let source = Vectors { has_dear_fences: true, ..Vectors::new(place(0, 1_000_000, 8, 1), true, false) };
    for (offset, probes_each) in [(600_000, 4), (600_050, 2), (10_000, 1)] {
        assert_eq!(source.jump(offset, 50, LEAP).unwrap()[0].0, offset as i64);
        let (probes, moved) = (source.probes.swap(0, Relaxed), source.moved.swap(0, Relaxed));
        assert!(probes <= 8 * probes_each && moved < 1200, "at {offset}: {probes} probes, {moved} rows");
    }
}

#[test]
fn a_first_jump_is_exact_where_only_the_first_rows_are_evenly_mixed() {
    for placement in 1..4 {
        let later = place(placement, 360_000, 4, 1);
        let shards = place(0, 40_000, 4, 1).into_iter().zip(later);
        let joined =
            shards.map(|(first, later)| first.into_iter().chain(later.iter().map(|key| key + 40_000)).collect());
        let shards: Vec<Vec<i64>> = joined.collect();
        let offsets = [140_000, 399_990, 400_000, i64::MAX];
        for (offset, has_dear_fences) in offsets.into_iter().flat_map(|offset| [(offset, false), (offset, true)]) {
            let source = Vectors { has_dear_fences, ..Vectors::new(shards.clone(), true, false) };
            let page = source.jump(offset as u64, 50, LEAP).unwrap();
            let keys: Vec<i64> = page.iter().map(|row| row.0).collect();
            assert_eq!(keys, (offset..400_000).take(50).collect::<Vec<_>>(), "placement {placement}");
        }
    }
}

#[test]
fn a_leap_by_another_layouts_shares_is_exact_and_soon_given_up() {
    for (before, after) in [(0, 1), (1, 0), (0, 2), (2, 3), (3, 1)] {
        let mut source = Vectors::new(place(before, 400_000, 8, 1), true, false);
        source.jump(300_000, 50, SEEK).unwrap();
        source.shards = place(after, 320_000, 8, 1);
        for most_walked in [3.5, 1.8] {
            source.walked = 0.into();
            assert_eq!(source.jump(300_000, 50, LEAP).unwrap()[0].0, 300_000);
            let walked = source.walked.load(Relaxed) as f64 / 300_000.0;
            assert!(walked < most_walked, "from {before} to {after}: {walked} walks");
        }
    }
}

#[test]
fn a_leaps_fences_serve_the_next_page_but_not_an_early_one() {
    let source = Vectors::new(place(0, 1_000_000, 8, 1), true, false);
    source.jump(600_000, 50, SEEK).unwrap();
    let map = &mut Arc::new(Fences::new(8));
    for (offset, how, most_walked) in [(600_000, LEAP, 650_000), (600_050, SEEK, 0), (20_000, SEEK, 25_000)] {
        source.walked.store(0, Relaxed);
        assert_eq!(source.page(Start::new(vec![None; 8], offset), 50, how, map).unwrap()[0].0, offset as i64);
        assert!(source.walked.load(Relaxed) <= most_walked, "at {offset}: {:?}", source.walked);
    }
}

#[test]
fn a_shard_out_of_order_is_named() {
    for remote in [false, true] {
        let error = Vectors::new(vec![vec![1, 2], vec![4, 3]], true, remote).jump(0, 4, EVERY_WAY[0]).unwrap_err();
        assert!(error.kind() == ErrorKind::ShardsDiffer && error.to_string().contains("shard other"), "{error}");
    }
}

/// Each vector is a server of ten shards, among which its rows are dealt in turn.
#[async_trait]
impl United for Vectors {
    fn shard_count(&self, _: usize) -> u64 {
        10
    }

    async fn sample(
        &self,
        server: usize,
        shards: u64,
        from: Option<&Cut>,
        offset: u64,
    ) -> Result<Option<Arc<[Value]>>> {
        self.probes.fetch_add(1, Relaxed);
        let rows = self.shards[server].iter().enumerate().skip(self.start(server, from));
        let mut sampled = rows.filter(|(index, _)| (*index as u64) % 10 < shards);
        Ok(sampled.nth(offset as usize).map(|(_, key)| [Value::Int(*key)].into()))
    }

    fn set_ceiling(&self, _: Arc<[Value]>) {}
}

#[test]
fn an_approach_is_exact_with_any_skew_and_with_stale_pivots() {
    let even = |step: i64| (0..3).map(|server| (0..20_000).map(|row| (3 * row + server) / step).collect()).collect();
    let ranges = (0..3).map(|server| (server * 20_000..(server + 1) * 20_000).collect()).collect();
    let lopsided = vec![(0..50_000).collect(), (0..300).map(|row| row * 7).collect(), Vec::new()];
    // The same pivots go from one set of rows to the next, as if all had been rewritten.
    let mut pivots = Pivots::default();
    for shards in [even(1), even(5000), ranges, lopsided, even(2)] {
        let vectors = Vectors::new(shards, false, false);
        let all = vectors.all();
        for offset in [0, 1500, 30_000, 30_050, 49_990, 59_999, 70_000] {
            let start = Start::new(vec![None; 3], offset as u64);
            let (start, _) = block_on(approach(&vectors, start, Some(20), &mut pivots)).unwrap();
            let page = vectors.page(start, 20, (Strategy::Merge, Walk::Once), &mut Arc::new(Fences::new(3))).unwrap();
            assert_eq!(page, all.iter().skip(offset).take(20).copied().collect::<Vec<_>>(), "at {offset}");
        }
    }
}

#[test]
fn a_pivot_spares_the_next_page_its_samples() {
    let vectors =
        Vectors::new((0..2).map(|server| (0..50_000).map(|row| 2 * row + server).collect()).collect(), true, false);
    let mut pivots = Pivots::default();
    let samples = [80_000, 80_050].map(|offset| {
        assert!(block_on(approach(&vectors, Start::new(vec![None; 2], offset), None, &mut pivots)).unwrap().1);
        vectors.probes.swap(0, Relaxed)
    });
    assert!(samples[0] > 0 && samples[1] == 0, "{samples:?}");
}
