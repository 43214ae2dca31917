//! Runs a request in one snapshot, and again if its plan or a pooled connection is stale, or a table is locked.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::prepare::Prepared;
use super::range::{Found, Range};
use super::snapshot::Snapshot;
use super::{Broker, Pace, Request, Sink};
use crate::error::fail;
use crate::plan::{Audience, Fragment, Inputs, Method, Selection};
use crate::row::Row;
use crate::shard::{LOCK_NOT_AVAILABLE, Opening, SNAPSHOT_LOST};
use crate::sql::{Dialect, Member, Type, Volatility};
use crate::{ErrorKind, Result, Strategy};

const MOST_ATTEMPTS: usize = 3;
/// For a migration to take the locks that an attempt gave up.
const PAUSE_FOR_LOCKS: Duration = Duration::from_millis(20);
pub(super) const RANDOM_ROWS: &str = "a random order or filter differs for each live page; store the result with doPaginate=true, or print it with --all";

/// How a request was answered. The names are part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Summary {
    pub shape: String,
    pub strategy: String,
    pub shards: usize,
    pub round_trips: u64,
    pub rows_fetched: u64,
    pub stale_ms: u64,
    pub time_used_ms: u64,
}

pub(super) struct Run<'a> {
    pub request: &'a Request,
    pub prepared: &'a Prepared,
    pub snapshot: &'a Snapshot<'a>,
    pub inputs: Inputs,
    /// The session that runs the coordinator query.
    pub coordinator: usize,
    pub stale_ms: AtomicU64,
    pub strategy: parking_lot::Mutex<Strategy>,
}

impl Broker {
    /// Sends the answer to the sink, from the row at `offset` to the end.
    pub(crate) async fn stream(
        &self,
        request: &Request,
        offset: u64,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> Result<Summary> {
        Ok(self.run(request, &Range { skip: offset, ..Range::WHOLE }, pace, sink).await?.1)
    }

    pub(super) async fn run(
        &self,
        request: &Request,
        range: &Range,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> Result<(Found, Summary)> {
        let attempts = async {
            let mut attempts_left = MOST_ATTEMPTS;
            loop {
                let prepared = self.prepare(request).await?;
                if range.rows.is_some() && prepared.plan.row_volatility == Volatility::Random {
                    fail!(Unsupported, "{RANDOM_ROWS}");
                }
                match self.attempt(request, &prepared, range, pace, sink).await {
                    // Migrations on two shards can each wait for a request that waits for the other, and no one
                    // server sees that deadlock. So a request lets go of every shard while it waits.
                    (Err(error), true) if error.sqlstate() == LOCK_NOT_AVAILABLE => {
                        tokio::time::sleep(PAUSE_FOR_LOCKS).await;
                    }
                    (Err(error), true) if attempts_left > 1 => {
                        attempts_left -= 1;
                        tracing::debug!(%error, "trying again");
                    }
                    (outcome, _) => return outcome,
                }
            }
        };
        self.in_time(request, pace, attempts).await
    }

    /// Also says whether another attempt might succeed.
    async fn attempt(
        &self,
        request: &Request,
        prepared: &Prepared,
        range: &Range,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> (Result<(Found, Summary)>, bool) {
        let (plan, schema, inputs) = (&prepared.plan, &prepared.schema, prepared.inputs(request));
        // Ids in a catalog mean something only on the server that gave them, so such queries always go to the same one.
        let turn = match plan.method {
            Method::Rows(_) | Method::Coordinator(_) if !schema.is_pinned => {
                usize::from(prepared.key[0]) % schema.servers.len()
            }
            _ => schema.reference,
        };
        let inputs = Inputs { members: schema.servers[turn].members.clone(), ..inputs };
        let is_everywhere = match &plan.method {
            Method::Rows(rows) => rows.is_sharded,
            other => other.gather().is_some_and(|gather| !gather.fragments.is_empty()),
        };
        let gathers = plan.method.gather().into_iter().chain(plan.scalars.as_ref().map(|scalars| &scalars.gather));
        let stages: Vec<_> = gathers.flat_map(|gather| gather.stages(&inputs)).collect();
        let (servers, coordinator) = if is_everywhere { (request.route.all(), turn) } else { (vec![turn], 0) };
        let opening = Opening {
            is_impatient: true,
            freeze_clock: plan.volatility == Volatility::Clock,
            single_use: schema.catalog().functions.values().any(|function| function.user_defined)
                && plan.volatility == Volatility::ShardLocal,
            ..self.opening(request, pace)
        };
        let for_server = |server, opening| {
            let is_staged = inputs.dialect() == Dialect::MySql && server == turn;
            let stages = stages.iter().filter(|_| is_staged).map(|(_, stage)| stage.clone()).collect();
            Opening { stages, ..schema.locking(server, opening) }
        };
        let snapshot = Snapshot::open_each(self, &request.route, &servers, opening, for_server).await;
        let mut run = Run {
            request,
            prepared,
            snapshot: &snapshot,
            inputs,
            coordinator,
            stale_ms: 0.into(),
            strategy: Strategy::Merge.into(),
        };
        let readied = match &plan.scalars {
            Some(scalars) => run.scalars(scalars).await.map(|scalars| run.inputs.scalars = scalars),
            None => Ok(()),
        };
        let mut sink = Confirmed { run: &run, sink, has_begun: false, is_outdated: false };
        let found = match readied.map(|()| &plan.method) {
            Err(error) => Err(error),
            Ok(Method::Rows(rows)) => run.rows(rows, request.window, range, true, &mut sink).await,
            Ok(Method::Coordinator(coordinator)) => run.coordinate(coordinator, range, &mut sink).await,
            Ok(Method::Verbatim(verbatim)) => run.verbatim(verbatim, range, &mut sink).await,
        };
        let (round_trips, rows_fetched) = snapshot.traffic();
        metrics::counter!("riffle_shard_trips_total").increment(round_trips);
        metrics::counter!("riffle_shard_rows_total").increment(rows_fetched);
        let error = match found {
            Ok(found) => {
                let summary = Summary {
                    shape: plan.shape.to_owned(),
                    strategy: run.strategy.lock().to_string(),
                    shards: run.shards_asked(),
                    round_trips,
                    rows_fetched,
                    stale_ms: run.stale_ms.load(Relaxed) + snapshot.lag.map_or(0, |lag| lag.as_millis().max(1) as u64),
                    time_used_ms: request.started.elapsed().as_millis() as u64,
                };
                return (Ok((found, summary)), false);
            }
            Err(error) => error,
        };
        let may_retry = match error.kind() {
            _ if sink.has_begun => false,
            _ if sink.is_outdated => {
                self.forget(prepared);
                // A replica may not yet have a migration that the plan was made after.
                request.route.avoid_replicas();
                true
            }
            _ if error.sqlstate() == SNAPSHOT_LOST => {
                request.route.avoid_replicas();
                self.forget(prepared);
                true
            }
            _ if error.sqlstate() == LOCK_NOT_AVAILABLE => true,
            ErrorKind::Unavailable => snapshot.reused_a_connection() || snapshot.lag.is_some(),
            ErrorKind::Timeout | ErrorKind::TooLarge => false,
            _ => {
                let is_stale = !schema.is_current(&snapshot).await.unwrap_or(false);
                is_stale.then(|| (self.forget(prepared), request.route.avoid_replicas())).is_some()
            }
        };
        (Err(error), may_retry)
    }
}

impl<'a> Run<'a> {
    /// For each session, the shards that are asked.
    pub fn members(&self, audience: &Audience) -> Vec<Vec<&'a Member>> {
        let servers = self.snapshot.servers.iter().map(|server| &self.prepared.schema.servers[*server]);
        servers.map(|server| audience.members(&self.inputs, &server.members)).collect()
    }

    fn shards_asked(&self) -> usize {
        let plan = &self.prepared.plan;
        let gathers = plan.method.gather().into_iter().chain(plan.scalars.as_ref().map(|scalars| &scalars.gather));
        let rows = if let Method::Rows(rows) = &plan.method { rows.is_sharded.then_some(&rows.audience) } else { None };
        let audiences = gathers.flat_map(|gather| &gather.fragments).map(Fragment::audience).chain(rows);
        audiences.map(|audience| self.members(audience).iter().map(Vec::len).sum()).max().unwrap_or(1)
    }
}

/// Lets no row through until the plan is known to fit the snapshot. The check travels with the first statement.
struct Confirmed<'a> {
    run: &'a Run<'a>,
    sink: &'a mut dyn Sink,
    has_begun: bool,
    is_outdated: bool,
}

#[async_trait]
impl Sink for Confirmed<'_> {
    fn selection(&self, width: usize) -> Selection {
        self.sink.selection(width)
    }

    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        if !self.run.prepared.schema.is_current(self.run.snapshot).await? {
            self.is_outdated = true;
            fail!(Unavailable, "a table that the query reads kept changing while it was planned; try again");
        }
        self.has_begun = true;
        self.sink.begin(columns).await
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.sink.push(row)
    }

    async fn flush(&mut self) -> Result<()> {
        self.sink.flush().await
    }
}
