//! One request's snapshot of one shard.
//!
//! A task owns the connection and runs the request's statements in turn, so shards work and decode in parallel. When
//! the request drops its `Session`, for whatever reason, that task cancels what is running and resets the connection.

mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::watchdog::Watchdog;
use super::pool::{Lease, Permit};
use super::{Connection, ENDED_BY_ADMINISTRATOR, Greeting, Opening, Position, Stamp};
use crate::row::{Batch, BatchStream};
use crate::sql::{Access, Catalog, Description, Listing, Name, Names, Search, Stage, Statement, Type};
use crate::{Error, ErrorKind, Result};

/// How far a shard may run ahead of the merge.
const QUEUED_BATCHES: usize = 2;
/// Letting an unwanted statement end is cheaper than a new connection, if it ends this soon.
const DRAIN_TIME: Duration = Duration::from_millis(100);
/// A busy broker may take this long to see that a connection was closed.
const PROMPT_TIME: Duration = Duration::from_millis(100);
const CLEANUP_TIME: Duration = Duration::from_secs(5);

/// Given the connection or why there is none. Gives back its error, if it had one.
type Job = Box<dyn for<'c> FnOnce(Result<&'c mut dyn Connection>) -> BoxFuture<'c, Option<Error>> + Send>;

pub(crate) struct Session {
    jobs: mpsc::UnboundedSender<Job>,
    stamp: Shared<BoxFuture<'static, Result<Stamp>>>,
    state: Arc<State>,
    closer: DropGuard,
    task: tokio::task::JoinHandle<()>,
}

#[derive(Default)]
struct State {
    shard: Arc<str>,
    pipelines: bool,
    trips: AtomicU64,
    rows: AtomicU64,
    reused: AtomicBool,
    /// It waits for the broker to take a batch, and not for the shard.
    is_held_back: AtomicBool,
    /// The time spent on statements that have ended, and the start of the one that has not.
    busy: parking_lot::Mutex<(Duration, Option<Instant>)>,
    /// Why the link was given up for dead.
    lost: watch::Sender<Option<Error>>,
    reported: parking_lot::Mutex<Option<Vec<Type>>>,
}

impl State {
    fn busy_time(&self) -> Duration {
        let (ended, since) = *self.busy.lock();
        ended + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn blame(&self, error: Error) -> Error {
        error.at(format_args!("shard {}", self.shard))
    }

    /// Whether a statement that was to begin the snapshot, and has failed, met a connection that was already dead. One
    /// that was killed on purpose fails in the same way, but later.
    fn never_began(&self, stamp: &Stamp) -> bool {
        let is_prompt = self.busy_time() < PROMPT_TIME + 2 * stamp.round_trip.unwrap_or_default();
        stamp.late_fingerprint.as_ref().is_some_and(|late| late.get().is_none())
            && (is_prompt || self.lost.borrow().is_some())
    }

    /// For an error that came before the snapshot was known to have begun.
    fn unreached(&self, error: Error) -> Error {
        let server = (error.sqlstate() != ENDED_BY_ADMINISTRATOR).then(|| self.shard.clone());
        self.blame(error).with_unreachable_server(server)
    }
}

/// Where a statement's rows go.
pub(super) struct Outlet {
    batches: mpsc::Sender<Result<Batch>>,
    state: Arc<State>,
}

impl Outlet {
    /// Hands on the batch, and leaves an empty one in its place. False if nobody is reading any more.
    pub async fn send(&self, batch: &mut Batch) -> bool {
        self.state.is_held_back.store(true, Relaxed);
        let is_wanted = self.batches.send(Ok(self.take(batch))).await.is_ok();
        self.state.is_held_back.store(false, Relaxed);
        is_wanted
    }

    /// For an engine whose types are certain only once a statement has run.
    pub fn report(&self, columns: Vec<Type>) {
        *self.state.reported.lock() = Some(columns);
    }

    fn take(&self, batch: &mut Batch) -> Batch {
        self.state.rows.fetch_add(batch.len() as u64, Relaxed);
        let next = if batch.is_full() { batch.successor() } else { Batch::default() };
        std::mem::replace(batch, next)
    }
}

impl Session {
    pub fn open(permit: Permit, opening: Arc<Opening>) -> Self {
        let state = Arc::new(State {
            shard: permit.pool.site.name.clone(),
            pipelines: permit.pool.engine().pipelines(),
            ..State::default()
        });
        let (jobs, queue) = mpsc::unbounded_channel();
        let (stamped, stamp) = oneshot::channel();
        let (closed, sessions) =
            (permit.pool.site.lifetime.closing.child_token(), permit.pool.site.lifetime.sessions.clone());
        let task = sessions.spawn(serve(permit, opening, stamped, queue, closed.clone(), state.clone()));
        let blamed = state.clone();
        let stamp = async move { stamp.await.map_err(|_| crashed())?.await.map_err(|error| blamed.unreached(error)) };
        Self { jobs, stamp: stamp.boxed().shared(), state, closer: closed.drop_guard(), task }
    }

    /// Like dropping it, but returns once the connection is back in its pool.
    pub async fn close(self) {
        drop((self.jobs, self.closer));
        let _ = self.task.await;
    }

    pub async fn stamp(&self) -> Result<Stamp> {
        let mut stamp = self.stamp.clone().await?;
        if let Some(late) = &stamp.late_fingerprint {
            stamp.fingerprint = late.get().cloned();
        }
        Ok(stamp)
    }

    /// Counts a trip whose statements were all fetched ahead.
    pub fn count_flight(&self) {
        self.state.trips.fetch_add(self.state.pipelines.into(), Relaxed);
    }

    /// The statements sent so far, and the rows that they returned.
    pub fn traffic(&self) -> (u64, u64) {
        (self.state.trips.load(Relaxed), self.state.rows.load(Relaxed))
    }

    /// How long its statements have taken so far.
    pub fn busy_time(&self) -> Duration {
        self.state.busy_time()
    }

    /// Whether the connection came from the pool, where it may have died unnoticed.
    pub fn was_reused(&self) -> bool {
        self.state.reused.load(Relaxed)
    }

    /// The columns of the last statement, if they came with its rows.
    pub fn reported_columns(&self) -> Option<Vec<Type>> {
        self.state.reported.lock().take().filter(|columns| !columns.is_empty())
    }

    pub fn stream(&self, statement: Statement) -> BatchStream {
        let (batches, mut received) = mpsc::channel(QUEUED_BATCHES);
        let outlet = Outlet { batches, state: self.state.clone() };
        let outcome = self.call(move |connection| connection.run(statement, outlet));
        // Only the statement's own success ends the stream. A task that died must not look like the last row.
        let failure = stream::once(outcome).filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        stream::poll_fn(move |context| received.poll_recv(context)).chain(failure).boxed()
    }

    /// For statements with few rows.
    pub async fn fetch(&self, statement: Statement) -> Result<Batch> {
        let mut batches = self.stream(statement);
        let mut all = batches.try_next().await?.unwrap_or_default();
        while let Some(batch) = batches.try_next().await? {
            all.append(&batch);
        }
        Ok(all)
    }

    /// Like `fetch`, but it is queued at once, and an engine that pipelines does not keep the next statement waiting for it.
    pub fn fetch_ahead(&self, statement: Statement) -> BoxFuture<'static, Result<Batch>> {
        let started = self.call(|connection| async move { connection.start_query(statement).await }.boxed());
        self.state.trips.fetch_sub(self.state.pipelines.into(), Relaxed);
        let (state, stamp) = (self.state.clone(), self.stamp.clone());
        async move {
            let rows = started.await?;
            stamp.await?;
            rows.await.map_err(|error| state.blame(error))
        }
        .boxed()
    }

    /// For a look at the catalog, which is no part of a request's traffic.
    pub async fn look_up(&self, statement: Statement) -> Result<Batch> {
        let rows = self.fetch_ahead(statement);
        self.state.trips.fetch_sub((!self.state.pipelines).into(), Relaxed);
        rows.await
    }

    pub async fn describe(&self, statement: Statement, declared: Vec<u32>) -> Result<Description> {
        self.call(|connection| async move { connection.describe(&statement, &declared).await }.boxed()).await
    }

    pub async fn describe_values(&self, shape: Statement) -> Result<Vec<Type>> {
        self.call(|connection| async move { connection.describe_values(&shape).await }.boxed()).await
    }

    pub async fn access(&self, statement: Statement, insist: bool) -> Result<Access> {
        self.call(move |connection| async move { connection.access(&statement, insist).await }.boxed()).await
    }

    pub async fn catalog(&self, names: Names) -> Result<Catalog> {
        self.call(|connection| async move { connection.catalog(&names).await }.boxed()).await
    }

    pub async fn fingerprint(&self, names: Arc<Names>) -> Result<String> {
        self.call(|connection| async move { connection.fingerprint(&names).await }.boxed()).await
    }

    pub async fn tables_read(&self, statement: Statement, shadowed: Vec<Name>) -> Result<Vec<Name>> {
        self.call(|connection| async move { connection.tables_read(&statement, &shadowed).await }.boxed()).await
    }

    pub async fn enter(&self, schema: String) -> Result<()> {
        self.call(|connection| async move { connection.enter(&schema).await }.boxed()).await
    }

    pub async fn list(&self, search: Search) -> Result<Listing> {
        self.call(|connection| async move { connection.list(&search).await }.boxed()).await
    }

    pub async fn signatures(&self, tables: Vec<Name>) -> Result<Vec<Option<String>>> {
        self.call(|connection| async move { connection.signatures(&tables).await }.boxed()).await
    }

    pub(super) async fn position(&self, as_replica: bool) -> Result<Position> {
        self.call(move |connection| connection.position(as_replica)).await
    }

    pub async fn stage(&self, stage: Stage, rows: Arc<Vec<Batch>>) -> Result<()> {
        self.call(|connection| async move { connection.stage(&stage, rows).await }.boxed()).await
    }

    pub async fn leave_stages(&self) -> Result<()> {
        self.call(|connection| connection.leave_stages()).await
    }

    pub async fn greeting(&self) -> Result<Greeting> {
        self.call(|connection| connection.greeting()).await
    }

    /// Queues the work at once, whether or not the result is awaited.
    fn call<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: for<'c> FnOnce(&'c mut dyn Connection) -> BoxFuture<'c, Result<T>> + Send + 'static,
    {
        let (reply, replied) = oneshot::channel();
        let job: Job = Box::new(|connection| {
            Box::pin(async move {
                let outcome = async { work(connection?).await }.await;
                let error = outcome.as_ref().err().cloned();
                let _ = reply.send(outcome);
                error
            })
        });
        self.state.trips.fetch_add(1, Relaxed);
        let _ = self.jobs.send(job);
        let (state, stamp) = (self.state.clone(), self.stamp.clone());
        async move {
            match replied.await.unwrap_or_else(|_| Err(state.lost.borrow().clone().unwrap_or_else(crashed))) {
                Ok(value) => Ok(value),
                // If the snapshot never began, that is the cause.
                Err(error) => match state.never_began(&stamp.await?) {
                    true => Err(state.unreached(error)),
                    false => Err(state.blame(error)),
                },
            }
        }
    }
}

fn crashed() -> Error {
    ErrorKind::Internal.error("the task that reads a shard stopped unexpectedly")
}

/// Closes the connection unless it was reset, so that no way out of `serve` pools one with an open snapshot.
struct Held(Option<Lease>);

impl Drop for Held {
    fn drop(&mut self) {
        drop(self.0.take().map(Lease::take));
    }
}

async fn serve(
    permit: Permit,
    opening: Arc<Opening>,
    stamped: oneshot::Sender<BoxFuture<'static, Result<Stamp>>>,
    mut jobs: mpsc::UnboundedReceiver<Job>,
    closed: CancellationToken,
    state: Arc<State>,
) {
    let (mut held, watchdog) = (Held(None), Watchdog::new(&permit, &state));
    let drain_time = if permit.pool.keeps_snapshot() { CLEANUP_TIME } else { DRAIN_TIME };
    let beginning = async {
        let lease = held.0.insert(permit.pool.lease().await?);
        state.reused.store(Lease::metrics(lease).recycle_count > 0, Relaxed);
        watchdog.watch(permit.pool.begin(lease, &opening)).await?
    };
    let Some(begun) = until_abandoned(&closed, drain_time, beginning).await else { return };
    let mut broken = begun.as_ref().err().cloned();
    let stamp = watchdog.follow(begun.unwrap_or_else(|error| std::future::ready(Err(error)).boxed()));
    let _ = stamped.send(stamp);
    let is_loss = |error: &Error| error.kind() == ErrorKind::Unavailable;
    let mut has_failed = broken.clone();
    loop {
        if broken.as_ref().is_some_and(is_loss) {
            permit.pool.note_loss();
        }
        // A pipelined beginning may still be unanswered, though no statement waits behind it.
        let job = tokio::select! {
            biased;
            job = closed.run_until_cancelled(jobs.recv()) => job.flatten(),
            error = watchdog.until_begun_or_dead(), if broken.is_none() => {
                broken = Some(error);
                continue;
            }
        };
        let Some(job) = job else { break };
        let (Some(lease), None) = (&mut held.0, &broken) else {
            job(Err(broken.clone().unwrap_or_else(crashed))).await;
            continue;
        };
        let cancel = lease.canceller();
        match until_abandoned(&closed, drain_time, watchdog.watch(job(Ok(&mut ***lease)))).await {
            Some(outcome) => {
                let error = outcome.unwrap_or_else(Some);
                has_failed = has_failed.or(error.clone());
                broken = error.filter(is_loss);
            }
            // A cancel request can arrive late and hit the next statement, so this connection runs no other.
            None => {
                watchdog.record(has_failed);
                return timeout(CLEANUP_TIME, cancel).await.unwrap_or_default();
            }
        }
    }
    watchdog.record(has_failed.or(broken.clone()));
    if let (Some(lease), None) = (&mut held.0, broken)
        && matches!(timeout(CLEANUP_TIME, lease.end()).await, Ok(Ok(())))
        && !opening.single_use
    {
        drop(held.0.take());
    }
}

/// Gives nothing if the session was dropped and the work did not end soon after.
async fn until_abandoned<T>(
    closed: &CancellationToken,
    drain_time: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let abandoned = async {
        closed.cancelled().await;
        tokio::time::sleep(drain_time).await;
    };
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = abandoned => None,
    }
}
