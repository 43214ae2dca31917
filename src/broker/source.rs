//! Real shards as the strategies see them. All the logical shards of one server are one stream to those.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::{OptionFuture, try_join_all};
use parking_lot::Mutex;

use super::attempt::Run;
use super::snapshot::Snapshot;
use crate::Result;
use crate::error::fail;
use crate::page::{Cut, Key, Order, Source, Start, Ties, United, leap_in_two_steps, rows_after_probe};
use crate::plan::{Gap, Reading, Rows};
use crate::row::{Batch, BatchStream, Cell, Value};
use crate::shard::{Session, Stamp};
use crate::sql::{Dialect, Member, Sample, Statement};

/// MySQL sorts by a prefix of each value. This many bytes fit in it under any collation.
const MYSQL_MAX_KEY_BYTES: usize = 16_000;
/// About how much longer MySQL takes to number a row than to pass over it.
const NUMBERING_TIME: Duration = Duration::from_micros(2);
/// Within this, the trips of three more statements take less time than numbering a leap's window.
const NEAR_TRIP: Duration = Duration::from_micros(700);

pub(super) struct Shards<'a> {
    snapshot: &'a Snapshot<'a>,
    reading: Reading<'a>,
    /// By session: the shards that its stream is of.
    members: Vec<Vec<&'a Member>>,
    ceiling: Mutex<Option<Arc<[Value]>>>,
    /// The session whose server ranks keys, unless they take turns.
    ranker: Option<usize>,
    /// Rows that the next statement for rows passes over by itself.
    offset: AtomicU64,
    order: Order,
    is_reversed: bool,
    /// By shard: its open cursor over the keys, and the last fence that this gave.
    cursors: Mutex<HashMap<usize, (u64, Cut)>>,
}

impl<'a> Shards<'a> {
    pub fn new(run: &Run<'a>, rows: &Rows, reading: Reading<'a>, unique: bool, is_reversed: bool) -> Self {
        let keys = reading.key_columns.iter().map(|&(column, order, remote)| Key { column, order, remote }).collect();
        let (snapshot, members, ranker) =
            (run.snapshot, run.members(&rows.audience), run.prepared.schema.is_pinned.then_some(run.coordinator));
        let (order, (ceiling, cursors)) = (Order { keys, unique }, Default::default());
        Self { snapshot, reading, members, ceiling, ranker, offset: 0.into(), order, is_reversed, cursors }
    }

    /// One shard has nobody to be merged with, so it can skip rows itself. Among ties it would lose their count.
    pub fn push_down_skip(&self, start: Start) -> Start {
        if self.members.iter().map(Vec::len).collect::<Vec<_>>() != [1] || !self.order.unique {
            return start;
        }
        self.offset.store(start.skip, Relaxed);
        Start::new(start.from, 0)
    }

    pub fn is_reversed(&self) -> bool {
        self.is_reversed
    }

    /// The rows of some of a session's shards between two gaps, neither of which is among ties. It is queued at once.
    pub fn count_among(
        &self,
        session: usize,
        members: &[&Member],
        from: Option<&Cut>,
        to: Option<&Cut>,
    ) -> impl Future<Output = Result<u64>> + use<> {
        let count = || {
            self.snapshot.sessions[session]
                .fetch_ahead(self.reading.of(members, None).count(from.map(gap), to.map(gap)))
        };
        let counts = OptionFuture::from((!members.is_empty()).then(count));
        async {
            Ok(counts
                .await
                .transpose()?
                .iter()
                .flat_map(Batch::rows)
                .filter_map(|row| row.get(0).integer())
                .sum::<i64>() as u64)
        }
    }

    /// Nothing if none of the server's shards is asked.
    fn statement<T>(&self, shard: usize, write: impl FnOnce(&Reading<'_>) -> T) -> Option<T> {
        let (members, ceiling) = (&self.members[self.session_index(shard)], self.ceiling.lock().clone());
        (!members.is_empty()).then(|| write(&self.reading.of(members, ceiling.as_deref())))
    }

    async fn fetch(&self, shard: usize, statement: Option<Statement>) -> Result<Batch> {
        let Some(statement) = statement else { return Ok(Batch::default()) };
        self.session(shard).fetch(statement).await
    }

    /// Ties between shards are settled by their order, so reading backwards reverses that too.
    pub fn session_index(&self, shard: usize) -> usize {
        if self.is_reversed { self.snapshot.sessions.len() - 1 - shard } else { shard }
    }

    fn session(&self, shard: usize) -> &Session {
        &self.snapshot.sessions[self.session_index(shard)]
    }

    /// To a distant shard, two trips for each fence take longer than numbering the rows.
    async fn hops_one_by_one(&self, shard: usize, stride: u64) -> Result<bool> {
        let numbering = NUMBERING_TIME.saturating_mul(stride.try_into().unwrap_or(u32::MAX));
        Ok(self.reading.can_hop_one_by_one(stride)
            && self.session(shard).stamp().await?.round_trip.is_some_and(|trip| trip < numbering / 2))
    }

    async fn ask_fences(&self, shard: usize, from: Option<&Cut>, stride: u64, count: u64) -> Result<Vec<Cut>> {
        let steps = self.cursor_steps(shard, from, stride, count);
        let cursor = steps.as_ref().and_then(|steps| steps.sample).map(|sample| sample.cursor);
        let statement = steps.or_else(|| self.statement(shard, |reading| reading.fences(from.map(gap), stride, count)));
        let cuts = self.cuts(&self.fetch(shard, statement).await?);
        if let Some(open) = cursor.zip(cuts.last().cloned()).filter(|_| cuts.len() as u64 == count) {
            self.cursors.lock().insert(shard, open);
        }
        Ok(cuts)
    }

    fn cuts(&self, fences: &Batch) -> Vec<Cut> {
        let width = self.order.keys.len();
        let cut = |row: crate::row::Row<'_>| {
            let nth = row.cells().nth(width).and_then(Cell::integer).unwrap_or(1);
            Cut::after(&self.order, row.cells().take(width).map(Cell::to_value).collect(), nth as u64)
        };
        fences.rows().map(cut).collect()
    }

    /// Opens a cursor, or reads on in one that stands at `from`, where that is the quickest way to fences.
    fn cursor_steps(&self, shard: usize, from: Option<&Cut>, stride: u64, count: u64) -> Option<Statement> {
        static CURSORS: AtomicU64 = AtomicU64::new(0);
        let open = self.cursors.lock().remove(&shard);
        let (cursor, statement) = match from {
            _ if !self.reading.needs_fence_cursor(stride) => return None,
            None => (CURSORS.fetch_add(1, Relaxed), self.statement(shard, |reading| reading.all_keys())?),
            Some(from) => (open.filter(|(_, at)| at == from)?.0, Statement::default()),
        };
        Some(Statement { sample: Some(Sample { stride, count, cursor }), ..statement })
    }
}

fn gap(cut: &Cut) -> Gap<'_> {
    Gap { key: &cut.key, ties: if let Ties::First(count) = cut.ties { Some(count) } else { None } }
}

#[async_trait]
impl Source for Shards<'_> {
    fn order(&self) -> &Order {
        &self.order
    }

    fn shard_name(&self, shard: usize) -> &str {
        self.snapshot.name(self.session_index(shard))
    }

    fn rows(&self, shard: usize, from: Option<&Cut>, limit: Option<u64>) -> BatchStream {
        let statement =
            self.statement(shard, |reading| reading.rows(from.map(gap), limit, self.offset.swap(0, Relaxed)));
        statement.map_or_else(|| futures::stream::empty().boxed(), |statement| self.session(shard).stream(statement))
    }

    async fn rows_after(&self, shard: usize, lead: u64, limit: u64) -> Result<BatchStream> {
        match self.statement(shard, |reading| reading.rows_after(lead, limit)).flatten() {
            Some(statement) => Ok(self.session(shard).stream(statement)),
            None => rows_after_probe(self, shard, lead, limit).await,
        }
    }

    async fn fences(&self, shard: usize, from: Option<&Cut>, stride: u64, count: u64) -> Result<Vec<Cut>> {
        if !self.hops_one_by_one(shard, stride).await? {
            return self.ask_fences(shard, from, stride, count).await;
        }
        let mut cuts: Vec<Cut> = Vec::new();
        while (cuts.len() as u64) < count {
            let Some(cut) = self.ask_fences(shard, cuts.last().or(from), stride, 1).await?.pop() else { break };
            cuts.push(cut);
        }
        Ok(cuts)
    }

    async fn leap(&self, shard: usize, from: Option<&Cut>, lead: u64, stride: u64, count: u64) -> Result<Vec<Cut>> {
        if let Some(Some(statement)) = self.statement(shard, |reading| reading.leap(from.map(gap), lead, stride, count))
        {
            return Ok(self.cuts(&self.session(shard).fetch(statement).await?));
        }
        leap_in_two_steps(self, shard, from, (lead, stride, count)).await
    }

    async fn has_dear_fences(&self) -> Result<bool> {
        if !self.reading.numbers_rows_for_fences() {
            return Ok(false);
        }
        let stamps = try_join_all(self.snapshot.sessions.iter().map(Session::stamp)).await?;
        let is_near = |stamp: &Stamp| stamp.round_trip.is_some_and(|trip| trip < NEAR_TRIP);
        Ok(stamps.iter().all(is_near))
    }

    async fn count(&self, shard: usize, from: Option<&Cut>, to: Option<&Cut>) -> Result<u64> {
        let counts =
            self.fetch(shard, self.statement(shard, |reading| reading.count(from.map(gap), to.map(gap)))).await?;
        let between: i64 = counts.rows().filter_map(|row| row.get(0).integer()).sum();
        Ok((between as u64 + to.map_or(0, Cut::skipped_ties)).saturating_sub(from.map_or(0, Cut::skipped_ties)))
    }

    async fn rank(&self, key: usize, values: &[Cell<'_>]) -> Result<Vec<i64>> {
        let is_too_long = |value: &Cell<'_>| matches!(value, Cell::Text(text) | Cell::Bytes(text) if text.len() > MYSQL_MAX_KEY_BYTES);
        if self.snapshot.broker.dialect() == Dialect::MySql && values.iter().any(is_too_long) {
            fail!(
                TooLarge,
                "a sort key is over {MYSQL_MAX_KEY_BYTES} bytes, more than the shards can sort by; order by LEFT(key, 1000)"
            );
        }
        let Some(statement) = self.reading.rank(key, values) else {
            fail!(Internal, "these shards are never asked to rank keys")
        };
        let ranks = self.snapshot.aside(self.ranker, |side| Box::pin(side.fetch(statement.clone()))).await?;
        let ranks: Vec<i64> = ranks.rows().filter_map(|row| row.get(0).integer()).collect();
        if ranks.len() != values.len() {
            fail!(Execution, "a shard ranked {} of {} keys", ranks.len(), values.len());
        }
        Ok(ranks)
    }
}

#[async_trait]
impl United for Shards<'_> {
    fn shard_count(&self, server: usize) -> u64 {
        self.members[self.session_index(server)].len() as u64
    }

    async fn sample(
        &self,
        server: usize,
        shards: u64,
        from: Option<&Cut>,
        offset: u64,
    ) -> Result<Option<Arc<[Value]>>> {
        let all = &self.members[self.session_index(server)];
        let some: Vec<&Member> = (0..shards as usize).map(|nth| all[nth * all.len() / shards as usize]).collect();
        let found = self.session(server).fetch(self.reading.of(&some, None).key_at(from.map(gap), offset)).await?;
        Ok(found.rows().next().map(|row| row.cells().take(self.order.keys.len()).map(Cell::to_value).collect()))
    }

    fn set_ceiling(&self, key: Arc<[Value]>) {
        *self.ceiling.lock() = Some(key);
    }
}
