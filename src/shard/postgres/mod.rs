//! PostgreSQL. Only a direct connection keeps settings or prepared statements beyond a transaction, so a pooler in
//! transaction mode can stand in between.

mod catalog;
mod connect;
mod cursor;
mod decode;
mod explain;
mod fingerprint;
mod hooks;
mod locks;
mod members;
mod opening;
mod passfile;
mod pooler;
mod positions;
mod prepared;
mod types;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::BytesMut;
pub(super) use connect::Postgres;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
pub(super) use positions::Positions;
use tokio_postgres::RowStream;
use tokio_postgres::types::{Format, IsNull, ToSql, Type as PgType, to_sql_checked};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use self::prepared::Runner;
use super::{Connection, Greeting, LOCK_NOT_AVAILABLE, Opening, Outlet, Position, SNAPSHOT_LOST, Stamp, Tag};
use crate::row::{Batch, Value};
use crate::sql::{
    Access, Bound, Catalog, Description, Dialect, Listing, Name, Names, Plan, Search, Stage, Statement, Type,
};
use crate::{Error, ErrorKind, Result};

/// Taking or dropping a row of the driver's is an atomic operation, which waits until the last row's cells are in memory.
/// Rows that have arrived are decoded together, so that those waits overlap.
const ROWS_PER_RUN: usize = 64;

struct Link {
    runner: Arc<Runner>,
    tls: MakeRustlsConnect,
    known_types: Arc<types::Known>,
    /// The driver has prepared statements of its own, which a pooler would not keep for it.
    has_named_statements: bool,
    can_watch_client: bool,
    /// The backend that it keeps for good, and on which it has made the fixed settings.
    own_backend: Option<u64>,
    /// That backend, or a statement that should be prepared on it, may not be there.
    has_lost_state: Arc<AtomicBool>,
    /// The database has no encoding, so an error's position is in bytes and not characters.
    counts_bytes: bool,
    tag: Tag,
    /// The search path of this transaction, once it is known, without any home.
    path: Option<String>,
    _driver: AbortOnDropHandle<()>,
}

impl Link {
    async fn execute_batch(&self, text: &str) -> Result<()> {
        self.runner.client.batch_execute(text).await.map_err(failure)
    }

    /// The next statement follows in the same flight, and fails if this did.
    fn send_batch(&self, text: String) -> Result<BoxFuture<'static, Result<()>>> {
        let runner = self.runner.clone();
        sent(async move { runner.client.batch_execute(&text).await.map_err(failure) }.boxed())
    }

    fn send_query(&self, statement: Statement) -> Result<BoxFuture<'static, Result<Batch>>> {
        let runner = self.runner.clone();
        sent(async move { runner.query(&statement).await }.boxed())
    }

    async fn start(&self, statement: &Statement) -> Result<RowStream> {
        self.runner.start(statement).await
    }

    async fn query(&self, statement: &Statement) -> Result<Batch> {
        self.runner.query(statement).await
    }
}

/// The first poll queues a request, so that the next statement follows in the same flight.
fn sent<T: Send + 'static>(mut request: BoxFuture<'static, Result<T>>) -> Result<BoxFuture<'static, Result<T>>> {
    match (&mut request).now_or_never() {
        Some(outcome) => Ok(std::future::ready(Ok(outcome?)).boxed()),
        // The driver reads no later reply until this one is taken.
        None => Ok(tokio::spawn(request).map(|done| done.map_err(|e| ErrorKind::Internal.error(e))?).boxed()),
    }
}

#[async_trait]
impl Connection for Link {
    async fn begin(&mut self, opening: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>> {
        (self.tag, self.path) = (opening.tag.clone(), None);
        self.runner.set_scope(opening::scope(opening));
        let unset = opening::fixed_settings(self.can_watch_client).filter(|_| self.own_backend.is_none());
        // In one message, the two have one reply, which wakes the broker once.
        let (description, prepares) = self.runner.in_script(opening::description(opening));
        let script = format!("{}; {description}", opening::beginning(opening, unset));
        let (runner, imported, own_backend) = (self.runner.clone(), opening.snapshot.clone(), self.own_backend);
        let has_lost_state = self.has_lost_state.clone();
        // This runs to its end even if nobody waits for the stamp.
        let begun = async move {
            let replies = runner.client.simple_query(&script).await.map_err(failure);
            let stamp = opening::stamp(replies, imported.as_deref(), own_backend);
            match (&stamp, prepares) {
                (Ok(_), _) => {}
                // The tables are locked before anything is prepared.
                (Err(error), Some(key)) if error.sqlstate() == LOCK_NOT_AVAILABLE => runner.forget(&key),
                (Err(error), _) => {
                    has_lost_state.store(prepares.is_some() || error.kind() == ErrorKind::Unavailable, Relaxed)
                }
            }
            stamp
        };
        sent(begun.boxed())
    }

    async fn start_query(&mut self, statement: Statement) -> Result<BoxFuture<'static, Result<Batch>>> {
        self.send_query(statement)
    }

    async fn is_waiting(&mut self, backend: u64) -> Result<bool> {
        let text = format!(
            "SELECT 1 FROM pg_stat_activity WHERE pid = {backend} AND (state LIKE 'idle in%' OR wait_event = 'ClientWrite')"
        );
        Ok(!self.query(&Statement::new(text, [])).await?.is_empty())
    }

    async fn run(&mut self, mut statement: Statement, outlet: Outlet) -> Result<()> {
        if !statement.text.is_empty() {
            statement.text.insert_str(0, if statement.plan == Plan::Fresh { &self.tag.own } else { &self.tag.shared });
        }
        if let Some(sample) = statement.sample {
            outlet.send(&mut cursor::sample(self, statement, sample).await?).await;
            return Ok(());
        }
        let mut runs = pin!(self.start(&statement).await?.try_ready_chunks(ROWS_PER_RUN));
        drop(statement);
        let (mut batch, mut wanted) = (Batch::default(), true);
        while let Some(rows) = runs.try_next().await.map_err(|error| failure(error.1))? {
            for row in &rows {
                if wanted {
                    decode::push_row(row, &mut batch)?;
                    wanted = !batch.is_full() || outlet.send(&mut batch).await;
                }
            }
        }
        if !batch.is_empty() {
            outlet.send(&mut batch).await;
        }
        Ok(())
    }

    async fn describe(&mut self, statement: &Statement, declared: &[u32]) -> Result<Description> {
        types::describe(self, statement, declared).await
    }

    async fn describe_values(&mut self, shape: &Statement) -> Result<Vec<Type>> {
        types::describe_values(self, shape).await
    }

    async fn access(&mut self, statement: &Statement, insist: bool) -> Result<Access> {
        explain::access(self, statement, insist).await
    }

    async fn catalog(&mut self, names: &Names) -> Result<Catalog> {
        catalog::read(self, names).await
    }

    async fn fingerprint(&mut self, names: &Names) -> Result<String> {
        Ok(self
            .query(&Statement::new(format!("SELECT {}", fingerprint::expression(names)), []))
            .await?
            .row(0)
            .string(0))
    }

    async fn tables_read(&mut self, statement: &Statement, _: &[Name]) -> Result<Vec<Name>> {
        locks::tables_read(self, statement).await
    }

    async fn enter(&mut self, schema: &str) -> Result<()> {
        members::enter(self, schema).await
    }

    async fn list(&mut self, search: &Search) -> Result<Listing> {
        members::list(self, search).await
    }

    async fn signatures(&mut self, tables: &[Name]) -> Result<Vec<Option<String>>> {
        members::signatures(self, tables).await
    }

    async fn position(&mut self, as_replica: bool) -> Result<Position> {
        let lsn = if as_replica {
            "pg_last_wal_replay_lsn()"
        } else {
            "CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END"
        };
        let text = format!(
            "SELECT system_identifier || ' ' || current_database(), pg_is_in_recovery(), ({lsn} - '0/0')::int8 FROM pg_control_system()"
        );
        let found = self.query(&Statement::new(text, [])).await?;
        Ok(Position {
            identity: found.row(0).string(0),
            is_replica: found.row(0).flag(1),
            progress: found.row(0).get(2).integer().map(opening::progress).unwrap_or_default(),
        })
    }

    /// The rows travel with the statement. They have no index, so a nested loop over them would be quadratic.
    async fn stage(&mut self, _: &Stage, _: Arc<Vec<Batch>>) -> Result<()> {
        // No plan that is made under this setting should be kept.
        self.runner.set_scope(None);
        self.send_batch("SET LOCAL enable_nestloop = off".to_owned()).map(drop)
    }

    async fn leave_stages(&mut self) -> Result<()> {
        self.send_batch("SET LOCAL enable_nestloop = DEFAULT".to_owned()).map(drop)
    }

    async fn greeting(&mut self) -> Result<Greeting> {
        catalog::greeting(self).await
    }

    async fn end(&mut self) -> Result<()> {
        match self.has_named_statements {
            true => self.execute_batch("ROLLBACK; DEALLOCATE ALL").await,
            false => self.runner.roll_back().await,
        }
    }

    fn canceller(&self) -> BoxFuture<'static, ()> {
        if self.can_watch_client {
            return std::future::ready(()).boxed();
        }
        let (token, tls) = (self.runner.client.cancel_token(), self.tls.clone());
        async move { token.cancel_query(tls).await.unwrap_or_default() }.boxed()
    }

    fn is_reusable(&self) -> bool {
        !self.runner.client.is_closed() && !self.has_named_statements && !self.has_lost_state.load(Relaxed)
    }
}

fn quoted(name: &Name) -> String {
    Dialect::Postgres.quote_name(name)
}

/// A value of whatever type the statement expects.
#[derive(Debug)]
struct Param<'a>(&'a Bound);

impl ToSql for Param<'_> {
    fn to_sql(&self, _: &PgType, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self.0 {
            Bound::Value(Value::Null) => return Ok(IsNull::Yes),
            Bound::Value(value) => {
                let mut text = Vec::new();
                value.cell().write_text(&mut text);
                out.extend_from_slice(&text);
            }
            Bound::Binary(bytes) => out.extend_from_slice(bytes),
            Bound::Literal(text) => out.extend_from_slice(text),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &PgType) -> bool {
        true
    }

    fn encode_format(&self, _: &PgType) -> Format {
        if matches!(self.0, Bound::Binary(_)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

fn failure(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let cause = std::error::Error::source(&error);
        let is_lost = error.is_closed() || cause.is_some_and(|cause| cause.is::<std::io::Error>());
        let kind = if is_lost { ErrorKind::Unavailable } else { ErrorKind::Execution };
        return kind.error(cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")));
    };
    // On a standby, a deadlock is with recovery.
    let code = if refusal.code().code() == "40P01" { SNAPSHOT_LOST } else { refusal.code().code() };
    let kind = match code {
        "42601" => ErrorKind::Syntax,
        "42P01" | "3F000" => ErrorKind::UnknownTable,
        "42703" => ErrorKind::UnknownColumn,
        "25006" => ErrorKind::NotReadOnly,
        "42501" => ErrorKind::Forbidden,
        "57014" | LOCK_NOT_AVAILABLE => ErrorKind::Timeout,
        // Behind a pooler, another client may have left a statement of the same name.
        "42P05" | "26000" => ErrorKind::Unavailable,
        _ if refusal.severity() == "FATAL" => ErrorKind::Unavailable,
        _ if code.starts_with("42") || code.starts_with("22") => ErrorKind::Invalid,
        _ => ErrorKind::Execution,
    };
    let hint = refusal.hint().map(|hint| format!(". {hint}")).unwrap_or_default();
    let error = kind.error(format_args!("{}{hint}", refusal.message())).with_sqlstate(code);
    error.with_clue(|clues| clues.hint = refusal.hint().map(str::to_owned))
}
