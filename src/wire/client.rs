//! One connection, as the broker and other connections see it.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Port;
use crate::broker::{Param, Request, Snapshots};
use crate::error::fail;
use crate::settings::keys;
use crate::sql::Bound;
use crate::store::ResultId;
use crate::{Error, ErrorKind, Query, Result};

pub(crate) struct Client {
    pub port: Arc<Port>,
    pub handle: Arc<Handle>,
    /// That of the statement which is being run.
    request_id: ResultId,
    transaction: Option<Transaction>,
}

/// By which another connection can stop this one.
pub(crate) struct Handle {
    pub id: u32,
    /// What a PostgreSQL cancel request must give.
    pub secret: i32,
    /// Nothing when authentication is off.
    user: Mutex<Option<String>>,
    cancelled: Notify,
    pub ended: CancellationToken,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Isolation {
    ReadUncommitted,
    #[default]
    ReadCommitted,
    RepeatableRead,
}

struct Transaction {
    isolation: Isolation,
    has_read: bool,
    snapshots: Arc<Snapshots>,
}

/// One message's entry in the logs and metrics.
pub(crate) struct Observation {
    route: &'static str,
    handle: Arc<Handle>,
    span: tracing::Span,
    /// What to log of the SQL, if statements are logged.
    logged: Option<String>,
    runs: bool,
    application: Option<String>,
}

impl Isolation {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadUncommitted => "read uncommitted",
            Self::ReadCommitted => "read committed",
            Self::RepeatableRead => "repeatable read",
        }
    }

    /// Takes a name in any letter case, with a space or a hyphen.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.to_lowercase().replace('-', " ");
        let levels = [Self::ReadUncommitted, Self::ReadCommitted, Self::RepeatableRead];
        match levels.into_iter().find(|level| level.name() == name) {
            Some(level) => Ok(level),
            None if name == "serializable" => {
                fail!(
                    Unsupported,
                    "shards share no order of transactions, so Riffle gives no more than REPEATABLE READ"
                )
            }
            None => fail!(BadRequest, "\"{name:.40}\" is not an isolation level"),
        }
    }
}

impl Handle {
    pub fn user(&self) -> Option<String> {
        self.user.lock().clone()
    }

    /// Does nothing unless a statement is running.
    pub fn cancel(&self) {
        self.cancelled.notify_waiters();
    }
}

impl Client {
    pub fn new(port: Arc<Port>) -> Self {
        let handle = loop {
            let id = rand::random_range(1..i32::MAX as u32);
            if let Entry::Vacant(place) = port.clients.lock().entry(id) {
                let (user, cancelled, ended) = Default::default();
                break place.insert(Arc::new(Handle { id, secret: rand::random(), user, cancelled, ended })).clone();
            }
        };
        Self { port, handle, request_id: ResultId::random(), transaction: None }
    }

    pub fn log_in(&mut self, user: Option<String>) {
        (*self.handle.user.lock(), self.transaction) = (user, None);
    }

    /// Nothing outside a transaction.
    pub fn isolation(&self) -> Option<Isolation> {
        self.transaction.as_ref().map(|transaction| transaction.isolation)
    }

    /// Starts a transaction, or changes the level of one that has read nothing.
    pub fn begin(&mut self, isolation: Isolation) -> Result<()> {
        match &self.transaction {
            Some(open) if open.isolation == isolation => {}
            Some(open) if open.has_read => return Err(too_late("the isolation level")),
            _ => self.transaction = Some(Transaction { isolation, has_read: false, snapshots: Arc::default() }),
        }
        Ok(())
    }

    pub fn end(&mut self) {
        self.transaction = None;
    }

    /// Nothing outside a REPEATABLE READ transaction.
    pub fn snapshots(&self) -> Option<&Arc<Snapshots>> {
        let repeats = |transaction: &&Transaction| transaction.isolation == Isolation::RepeatableRead;
        self.transaction.as_ref().filter(repeats).map(|transaction| &transaction.snapshots)
    }

    pub fn share_snapshots(&mut self, snapshots: Arc<Snapshots>) -> Result<()> {
        match &mut self.transaction {
            Some(open) if open.has_read => return Err(too_late("the snapshot")),
            Some(open) if open.isolation == Isolation::RepeatableRead => {
                (open.snapshots, open.has_read) = (snapshots, true)
            }
            _ => fail!(Unsupported, "a snapshot can be imported only into a REPEATABLE READ transaction"),
        }
        Ok(())
    }

    /// The query as this client's, outside its transaction.
    pub fn own(&self, query: Query, params: &[Bound]) -> Query {
        let params = params.iter().cloned().map(Param::Wire).collect();
        Query { params, user: self.handle.user(), id: Some(self.request_id), ..query }
    }

    /// A request that reads in the transaction.
    pub fn accept(&mut self, query: Query, params: &[Bound]) -> Result<Request> {
        self.transaction.iter_mut().for_each(|transaction| transaction.has_read = true);
        self.port.broker().accept(&Query { snapshots: self.snapshots().cloned(), ..self.own(query, params) })
    }

    /// Returns when a client that is waiting must go. Unless it `may_be_stopped`, a shutdown waits for it.
    pub async fn until_dismissed(&self, may_be_stopped: bool) -> Error {
        let key = keys::IDLE_TRANSACTION_TIMEOUT;
        let (limit, holds) =
            (self.port.broker().settings().duration(key), self.snapshots().is_some_and(|own| own.are_held()));
        let (sqlstate, why) = tokio::select! {
            () = self.port.shutdown.closing.cancelled(), if may_be_stopped => ("57P01", "Riffle is stopping".to_owned()),
            () = self.handle.ended.cancelled() => ("57P01", "it was killed".to_owned()),
            () = tokio::time::sleep(limit), if holds => {
                ("25P03", format!("its REPEATABLE READ transaction was idle for {limit:?} ({key})"))
            }
        };
        ErrorKind::Unavailable.error(format_args!("terminating connection because {why}")).with_sqlstate(sqlstate)
    }

    /// Starts a new request. `sql` is given if the message runs a statement.
    pub fn observe(&mut self, sql: Option<&str>, application: Option<&String>) -> Observation {
        self.request_id = ResultId::random();
        let broker = Some(self.port.broker()).filter(|broker| broker.settings().flag(keys::LOG_STATEMENTS));
        Observation {
            route: self.port.name,
            handle: self.handle.clone(),
            span: tracing::info_span!("request", id = %self.request_id, user = self.handle.user().as_deref()),
            application: application.filter(|_| broker.is_some()).cloned(),
            logged: broker.zip(sql).map(|(broker, sql)| broker.loggable(sql)),
            runs: sql.is_some(),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.port.clients.lock().remove(&self.handle.id);
    }
}

impl Observation {
    /// Drops the work if the statement is cancelled or the connection ends.
    pub async fn run(self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let started = Instant::now();
        let outcome = tokio::select! {
            outcome = work.instrument(self.span.clone()) => outcome,
            () = self.handle.cancelled.notified() => Err(ErrorKind::Cancelled.error("canceling statement due to user request")),
            () = self.handle.ended.cancelled() => Err(ErrorKind::Cancelled.error("the connection has ended")),
        };
        if self.runs || outcome.is_err() {
            let label = outcome.as_ref().map_or_else(|error| format!("{:?}", error.kind()), |()| "ok".to_owned());
            metrics::counter!("riffle_requests_total", "route" => self.route, "outcome" => label).increment(1);
            metrics::histogram!("riffle_request_seconds", "route" => self.route).record(started.elapsed());
        }
        let _entered = self.span.enter();
        if let Some(sql) = self.logged {
            tracing::info!(ms = started.elapsed().as_millis() as u64, application = self.application, sql, "statement");
        }
        outcome.inspect_err(|error| tracing::info!(error = error.to_string(), "failed"))
    }
}

fn too_late(what: &str) -> Error {
    ErrorKind::BadRequest.error(format_args!("{what} must be set before any query")).with_sqlstate("25001")
}
