//! One try at a request: a snapshot of the shards that it aims at, and the plan's statements in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;

use super::aim::{Aim, Proof};
use super::positions::Reader;
use super::prepare::Prepared;
use super::range::{Found, Range};
use super::snapshot::Snapshot;
use super::watch::Watch;
use super::{Broker, Pace, Request, Running, Sink, Summary};
use crate::error::fail;
use crate::plan::{Audience, Inputs, Method, Selection, Span, may_convert_dates};
use crate::row::Row;
use crate::shard::{ENDED_BY_ADMINISTRATOR, LOCK_NOT_AVAILABLE, Opening, SNAPSHOT_LOST};
use crate::sql::{Dialect, Member, Type, Volatility};
use crate::{Error, ErrorKind, Result, Strategy};

/// How long one attempt waits for a table's lock.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Run<'a> {
    pub request: &'a Request,
    pub prepared: &'a Prepared,
    pub snapshot: &'a Snapshot<'a>,
    pub aim: &'a Aim,
    pub inputs: Inputs,
    /// The session that runs the coordinator query.
    pub coordinator: usize,
    /// The sink has been told of the columns.
    pub has_begun: AtomicBool,
    pub stale_ms: AtomicU64,
    pub strategy: parking_lot::Mutex<&'static str>,
}

/// Why an attempt gave no answer. Only after `Failed` may the sink have been given anything.
pub(super) enum Setback {
    /// It guessed the wrong shards.
    Missed,
    Locked(Error),
    /// It must wait for memory, or for a place among the long requests.
    Cramped,
    /// Its plan, its snapshot or a pooled connection was out of date.
    Stale(Error),
    /// It had too much to gather.
    Overflowed(Error),
    Failed(Error),
}

impl Broker {
    pub(super) async fn attempt(
        &self,
        request: &Request,
        prepared: &Prepared,
        (range, pace): (&Range, Pace),
        may_guess: bool,
        sink: &mut dyn Sink,
    ) -> Result<(Found, Summary), Setback> {
        let (plan, schema, inputs) = (&prepared.plan, &prepared.schema, prepared.inputs(request));
        let aim = self.aim(request, prepared, &inputs, may_guess).await.map_err(Setback::Failed)?;
        let (servers, coordinator) = choose_servers(request, prepared, &aim);
        let inputs = Inputs { members: schema.servers[servers[coordinator]].members.clone(), ..inputs };
        let stages: Vec<_> = plan.gathers().flat_map(|gather| gather.stages(&inputs)).collect();
        let tables = schema.catalog().tables.values().filter(|_| request.route.snapshots.is_some());
        let opening = Opening {
            lock_wait: Some(request.lock_timeout.map_or(LOCK_WAIT, |own| own.min(LOCK_WAIT))),
            converts_dates: inputs.dialect() == Dialect::MySql && may_convert_dates(&request.text, schema.catalog()),
            freeze_clock: plan.volatility == Volatility::Clock,
            single_use: schema.catalog().functions.values().any(|function| function.user_defined)
                && plan.volatility == Volatility::ShardLocal,
            table_names: tables.map(|table| table.name.name.clone()).collect(),
            ..self.opening(request, pace)
        };
        // It would take the connection, and so the snapshot, with it.
        if opening.single_use && request.route.snapshots.is_some() && inputs.dialect() == Dialect::MySql {
            let refusal = "a REPEATABLE READ transaction can call only the stored functions that are declared pure";
            return Err(Setback::Failed(ErrorKind::Unsupported.error(refusal)));
        }
        let only: Vec<Option<&Member>> = servers.iter().map(|server| only_shard(prepared, &aim, *server)).collect();
        let (watches, could_narrow): (Vec<_>, Vec<_>) =
            servers.iter().zip(&only).map(|(server, only)| schema.servers[*server].watch(*only)).unzip();
        let for_server = |server, opening| {
            let session = servers.partition_point(|earlier| *earlier < server);
            let is_staged = inputs.dialect() == Dialect::MySql && session == coordinator;
            let stages = stages.iter().filter(|_| is_staged).map(|(_, stage)| stage.clone()).collect();
            Opening { stages, ..schema.locking(server, &watches[session], opening) }
        };
        request.running.enter("waiting for connections");
        let snapshot = Snapshot::open_each(self, &request.route, &servers, opening, for_server).await;
        request.running.enter("running");
        let _timed = Timed(&snapshot, &request.running);
        let proof = self.prove(&aim, prepared, &inputs, &snapshot);
        let (stale_ms, strategy) = (0.into(), Strategy::Merge.name().into());
        let mut run = Run {
            request,
            prepared,
            snapshot: &snapshot,
            aim: &aim,
            inputs,
            coordinator,
            has_begun: false.into(),
            stale_ms,
            strategy,
        };
        let readied = async {
            for (session, member) in only.iter().enumerate().filter(|(session, _)| could_narrow[*session]) {
                let member = member.expect("only one shard's watch is narrowed");
                schema.servers[servers[session]].narrow_to(member, &snapshot.sessions[session]).await?;
            }
            run.work_out_inputs().await
        };
        let readied = readied.await;
        let mut sink = Confirmed { run: &run, sink, watches: &watches, proof, rows: 0, is_outdated: false };
        let found = match readied.map(|()| &plan.method) {
            Err(error) => Err(error),
            Ok(Method::Rows(rows)) => run.rows(rows, request.window, range, true, &mut sink).await,
            Ok(Method::Coordinator(coordinator)) => run.coordinate(coordinator, range, &mut sink).await,
            Ok(Method::Verbatim(verbatim)) => run.verbatim(verbatim, range, &mut sink).await,
        };
        let (round_trips, rows_fetched) = snapshot.traffic();
        metrics::counter!("riffle_shard_trips_total").increment(round_trips);
        metrics::counter!("riffle_shard_rows_total").increment(rows_fetched);
        let found = match found {
            Ok(found) => found,
            Err(error) => return Err(sink.setback(error).await),
        };
        if aim.needs_proof() {
            metrics::counter!("riffle_routed_total", "outcome" => "proved").increment(1);
        }
        let summary = Summary {
            shape: plan.shape.to_owned(),
            strategy: run.strategy.lock().to_string(),
            shards: plan
                .audiences()
                .map(|audience| run.members(audience).iter().map(Vec::len).sum())
                .max()
                .unwrap_or(1),
            round_trips,
            rows_fetched,
            stale_ms: run.stale_ms.load(Relaxed) + snapshot.lag.map_or(0, |lag| lag.as_millis().max(1) as u64),
            time_used_ms: request.started.elapsed().as_millis() as u64,
        };
        Ok((found, summary))
    }
}

/// Notes the slowest server, also of an attempt that is dropped at its deadline.
struct Timed<'a>(&'a Snapshot<'a>, &'a Running);

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        if let Some((at, session)) = self.0.sessions.iter().enumerate().max_by_key(|(_, session)| session.busy_time()) {
            *self.1.slowest.lock() = (session.busy_time(), self.0.name(at).into());
        }
    }
}

/// Their places in the route, in order, and which of them runs the coordinator query.
fn choose_servers(request: &Request, prepared: &Prepared, aim: &Aim) -> (Vec<usize>, usize) {
    let (plan, schema) = (&prepared.plan, &prepared.schema);
    // Ids in a catalog mean something only on the server that gave them, so such queries always go to the same one.
    let pinned = (schema.is_pinned || matches!(plan.method, Method::Verbatim(_))).then_some(schema.reference);
    let turn = usize::from(prepared.key[0]);
    let mut servers = match &aim.shards {
        _ if plan.audiences().next().is_none() => vec![pinned.unwrap_or(turn % schema.servers.len())],
        Some(shards) => shards.iter().map(|(server, _)| *server).chain(pinned).collect(),
        None => request.route.all(),
    };
    servers.sort_unstable();
    servers.dedup();
    let coordinator = servers.iter().position(|server| Some(*server) == pinned).unwrap_or(turn % servers.len());
    (servers, coordinator)
}

/// The one shard of this server that is asked, if the others are not.
fn only_shard<'p>(prepared: &'p Prepared, aim: &Aim, server: usize) -> Option<&'p Member> {
    let mut own = aim.shards.as_ref()?.iter().filter(|(at, _)| *at == server);
    let (_, name) = own.next().filter(|_| own.next().is_none())?;
    let mut named =
        prepared.schema.servers[server].members.groups.values().flatten().filter(|member| member.name == *name);
    named.next().filter(|_| named.next().is_none())
}

impl<'a> Run<'a> {
    /// For each session, the shards that are asked.
    pub fn members(&self, audience: &Audience) -> Vec<Vec<&'a Member>> {
        let asked = |server: &usize| {
            let mut members = audience.members(&self.inputs, &self.prepared.schema.servers[*server].members);
            members.retain(|member| self.aim.asks(*server, member));
            members
        };
        self.snapshot.servers.iter().map(asked).collect()
    }

    /// Nothing if no position index serves these rows.
    pub async fn positions<'r>(&'r self, span: Option<&'r Span>, audience: &Audience) -> Result<Option<Reader<'r>>> {
        Reader::open((self.request, &self.prepared.schema, self.snapshot), &self.inputs, span, self.members(audience))
            .await
    }

    /// Runs what the plan's method needs the values of.
    async fn work_out_inputs(&mut self) -> Result<()> {
        if let Some(scalars) = &self.prepared.plan.scalars {
            self.inputs.scalars = self.scalars(scalars).await?;
        }
        if let Some(counted) = &self.prepared.plan.counted {
            self.inputs.total = self.count_pulled(counted).await?;
        }
        Ok(())
    }
}

/// Lets no row through until the plan and the aim are known to fit the snapshot. The checks travel with the first statement.
struct Confirmed<'a> {
    run: &'a Run<'a>,
    sink: &'a mut dyn Sink,
    watches: &'a [Arc<Watch>],
    proof: Proof,
    rows: u64,
    is_outdated: bool,
}

impl Confirmed<'_> {
    async fn setback(&mut self, mut error: Error) -> Setback {
        let Run { request, prepared, snapshot, aim, .. } = self.run;
        if error.wants_room() && (!self.run.has_begun.load(Relaxed) || self.sink.rewind()) {
            return Setback::Cramped;
        }
        if self.run.has_begun.load(Relaxed) {
            return Setback::Failed(error.with_unreachable_server(None));
        }
        // On the wrong shard, any error may come of the rows that are not there.
        if aim.needs_proof() && error.unreachable_server().is_none() && matches!(self.proof.clone().await, Ok(false)) {
            metrics::counter!("riffle_routed_total", "outcome" => "missed").increment(1);
            return request
                .route
                .outage
                .clone()
                .filter(|_| aim.shards.is_none())
                .map_or(Setback::Missed, Setback::Failed);
        }
        // A statement that had begun may have been ended on purpose, so only a replica's is tried elsewhere.
        let may_reconnect = (error.unreachable_server().is_some() && snapshot.reused_a_connection())
            || (snapshot.lag.is_some() && error.sqlstate() != ENDED_BY_ADMINISTRATOR);
        // Planning around a server is of no use to a query that needs them all.
        if aim.shards.is_none() && prepared.plan.routing.is_none() && prepared.plan.audiences().next().is_some() {
            error = error.with_unreachable_server(None);
        }
        let is_stale = match error.kind() {
            _ if self.is_outdated || error.sqlstate() == SNAPSHOT_LOST => true,
            _ if error.sqlstate() == LOCK_NOT_AVAILABLE => return Setback::Locked(error),
            ErrorKind::Unavailable if may_reconnect => {
                return Setback::Stale(error);
            }
            ErrorKind::TooLarge => return Setback::Overflowed(error),
            ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Busy | ErrorKind::Cancelled => false,
            _ => !prepared.schema.is_current(snapshot, self.watches).await.unwrap_or(false),
        };
        if !is_stale {
            return Setback::Failed(error);
        }
        snapshot.broker.forget(prepared);
        // A replica may not yet have a migration that the plan was made after.
        request.route.avoid_replicas();
        Setback::Stale(error)
    }
}

#[async_trait]
impl Sink for Confirmed<'_> {
    fn selection(&self, width: usize) -> Selection {
        self.sink.selection(width)
    }

    fn awaited_rows(&self) -> Option<u64> {
        self.sink.awaited_rows()
    }

    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        if !self.proof.clone().await? {
            fail!(Unavailable, "the rows are not on the shards that were asked");
        }
        if !self.run.prepared.schema.is_current(self.run.snapshot, self.watches).await? {
            self.is_outdated = true;
            fail!(Unavailable, "a table that the query reads kept changing while it was planned; try again");
        }
        self.run.has_begun.store(true, Relaxed);
        self.sink.begin(columns).await
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.rows += 1;
        self.sink.push(row)
    }

    async fn flush(&mut self) -> Result<()> {
        self.run.request.running.rows.store(self.rows, Relaxed);
        self.sink.flush().await
    }
}
