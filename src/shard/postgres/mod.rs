//! PostgreSQL. All state is local to the transaction, and rows are read by unnamed statements, so a pooler in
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
mod passfile;
mod positions;
mod types;

use std::fmt::Write;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::BytesMut;
pub(super) use connect::Postgres;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
pub(super) use positions::Positions;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::types::{Format, IsNull, ToSql, Type as PgType, to_sql_checked};
use tokio_postgres::{Client, RowStream, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Connection, Greeting, LOCK_NOT_AVAILABLE, Opening, Outlet, Position, SNAPSHOT_LOST, Stamp};
use crate::error::fail;
use crate::row::{Batch, Value};
use crate::sql::{Access, Bound, Catalog, Description, Dialect, Listing, Name, Names, Search, Stage, Statement, Type};
use crate::{Error, ErrorKind, Result};

/// Text forms must read back as the same value, UNION ALL must keep its branches' order, and compiling a probe costs
/// more than running it.
const PREAMBLE: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL TimeZone = 'UTC'; \
    SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1; SET LOCAL standard_conforming_strings = on; \
    SET LOCAL enable_parallel_append = off; SET LOCAL jit = off";

/// Makes the server notice a closed connection in the middle of a statement, and stop. That works for a broker that was
/// killed too, and behind PgBouncer, which drops the driver's cancel requests or, at version 1.18, exits on them.
const WATCH_CLIENT: &str = "SET LOCAL client_connection_check_interval = 100";

/// Differs after a restart, and after a crash, which keeps the start time and can give transaction ids out again. Recovery
/// resets the statistics, but before version 15 those are slow to read, so there a version holds only for one backend.
const RUN: &str = "concat(pg_postmaster_start_time(), CASE WHEN current_setting('server_version_num')::int >= 150000 \
    THEN pg_stat_get_bgwriter_stat_reset_time()::text ELSE pg_backend_pid()::text END)";

/// How an import fails once the exporter has gone, according to the version and to whether its file is left.
const NO_SUCH_SNAPSHOT: [&str; 3] = ["22023", "42704", "55000"];

/// The role's or the server's, which Riffle may only tighten.
const OWN_TIMEOUT_MS: &str =
    "nullif(1000 * extract(epoch FROM current_setting('statement_timeout')::interval), 0)::int8";

struct Link {
    client: Arc<Client>,
    tls: MakeRustlsConnect,
    known_types: Arc<types::Known>,
    /// The driver has prepared statements of its own, which a pooler would not keep for it.
    has_named_statements: bool,
    can_watch_client: bool,
    /// The database has no encoding, so an error's position is in bytes and not characters.
    counts_bytes: bool,
    tag: Arc<str>,
    /// The search path of this transaction, once it is known, without any home.
    path: Option<String>,
    _driver: AbortOnDropHandle<()>,
}

impl Link {
    async fn start(&self, statement: &Statement) -> Result<RowStream> {
        start(&self.client, statement).await
    }

    async fn query(&self, statement: &Statement) -> Result<Batch> {
        query(&self.client, statement).await
    }
}

/// Every result column must have a built-in type, or the driver's type lookup would wait behind the rows.
async fn start(client: &Client, statement: &Statement) -> Result<RowStream> {
    let params = statement.params.iter().map(|bound| (Param(bound), PgType::UNKNOWN));
    client.query_typed_raw(&statement.text, params).await.map_err(failure)
}

async fn query(client: &Client, statement: &Statement) -> Result<Batch> {
    let (mut rows, mut batch) = (pin!(start(client, statement).await?), Batch::default());
    while let Some(row) = rows.try_next().await.map_err(failure)? {
        decode::push_row(&row, &mut batch)?;
    }
    Ok(batch)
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
        let timeout_ms = opening.timeout.as_millis().saturating_add(1000).min(i32::MAX as u128);
        let mut text = PREAMBLE.to_owned();
        self.tag = opening.tag.clone();
        let imported = opening.snapshot.clone();
        text.extend(imported.as_ref().map(|it| format!("; SET TRANSACTION SNAPSHOT {}", escape_literal(&it.id))));
        if self.can_watch_client {
            text.extend(["; ", WATCH_CLIENT]);
        }
        text.extend(opening.lock_wait.map(|wait| format!("; SET LOCAL lock_timeout = {}", wait.as_millis().max(1))));
        // The first SELECT takes the snapshot, to which a table that is truncated or rewritten later looks empty.
        if !opening.locked.is_empty() {
            let tables: Vec<String> = opening.locked.iter().map(quoted).collect();
            let _ = write!(text, "; LOCK TABLE {} IN ACCESS SHARE MODE", tables.join(", "));
        }
        if opening.settings.iter().any(|(name, _)| name == "search_path") {
            let _ =
                write!(text, "; SELECT set_config('{}', current_schemas(false)::text, true)", members::ROLE_SCHEMAS);
        }
        for (name, value) in opening.settings.iter() {
            let _ = write!(text, "; SELECT set_config({}, {}, true)", escape_literal(name), escape_literal(value));
        }
        self.path = None;
        text.extend(
            opening
                .home
                .as_ref()
                .map(|home| format!("; {}", members::entering(home, "current_setting('search_path')"))),
        );
        let fingerprint = opening.watched.as_deref().map_or_else(|| "NULL".to_owned(), fingerprint::expression);
        let rewritten =
            opening.snapshot.as_ref().map_or_else(|| "NULL".to_owned(), |_| rewritten(&opening.table_names));
        // A standby's snapshot does not name exactly what it sees, and a Citus node's says nothing of the other nodes.
        let _ = write!(
            text,
            "; SELECT pg_is_in_recovery() OR to_regclass('pg_dist_partition') IS NOT NULL, pg_current_snapshot(), \
             {RUN}, {fingerprint}, pg_backend_pid(), {rewritten}, \
             set_config('statement_timeout', least({OWN_TIMEOUT_MS}, {timeout_ms})::text, true)"
        );
        let client = self.client.clone();
        let stamp = async move {
            let lost = || {
                let message = "the transaction's snapshot ended with its connection; roll back";
                ErrorKind::Execution.error(message).with_sqlstate(SNAPSHOT_LOST)
            };
            let explain = |error: Error| {
                if imported.is_some() && NO_SUCH_SNAPSHOT.contains(&error.sqlstate()) { lost() } else { error }
            };
            let messages = client.simple_query(&text).await.map_err(failure).map_err(explain)?;
            let Some(SimpleQueryMessage::Row(row)) = messages.iter().nth_back(1) else {
                fail!(Execution, "it did not describe its snapshot");
            };
            if imported.is_some_and(|imported| row.get(1) != Some(&imported.transactions)) {
                return Err(lost());
            }
            if let Some(table) = row.get(5) {
                let message = format!("{table} has been truncated or rewritten since the transaction's snapshot");
                return Err(ErrorKind::Execution.error(message).with_sqlstate(SNAPSHOT_LOST));
            }
            let version = (row.get(0) == Some("f")).then(|| [1, 2].map(|at| row.get(at).unwrap_or("")).join(" "));
            Ok(Stamp {
                version,
                fingerprint: row.get(3).map(str::to_owned),
                round_trip: None,
                backend: row.get(4).and_then(|pid| pid.parse().ok()),
            })
        };
        sent(stamp.boxed())
    }

    async fn start_query(&mut self, statement: Statement) -> Result<BoxFuture<'static, Result<Batch>>> {
        let client = self.client.clone();
        sent(async move { query(&client, &statement).await }.boxed())
    }

    async fn is_waiting(&mut self, backend: u64) -> Result<bool> {
        let text = format!(
            "SELECT 1 FROM pg_stat_activity WHERE pid = {backend} AND (state LIKE 'idle in%' OR wait_event = 'ClientWrite')"
        );
        Ok(!self.query(&Statement::new(text, [])).await?.is_empty())
    }

    async fn run(&mut self, mut statement: Statement, outlet: Outlet) -> Result<()> {
        if !statement.text.is_empty() {
            statement.text.insert_str(0, &self.tag);
        }
        if let Some(sample) = statement.sample {
            outlet.send(&mut cursor::sample(self, statement, sample).await?).await;
            return Ok(());
        }
        let (mut rows, mut batch) = (pin!(self.start(&statement).await?), Batch::default());
        drop(statement);
        let mut wanted = true;
        while let Some(row) = rows.try_next().await.map_err(failure)? {
            if wanted {
                decode::push_row(&row, &mut batch)?;
                wanted = !batch.is_full() || outlet.send(&mut batch).await;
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
        let progress = found.row(0).get(2).integer().map(|bytes| (String::new(), bytes.unsigned_abs()));
        Ok(Position {
            identity: found.row(0).string(0),
            is_replica: found.row(0).flag(1),
            progress: progress.into_iter().collect(),
        })
    }

    /// The rows travel with the statement. They have no index, so a nested loop over them would be quadratic.
    async fn stage(&mut self, _: &Stage, _: Arc<Vec<Batch>>) -> Result<()> {
        self.client.batch_execute("SET LOCAL enable_nestloop = off").await.map_err(failure)
    }

    async fn leave_stages(&mut self) -> Result<()> {
        self.client.batch_execute("SET LOCAL enable_nestloop = DEFAULT").await.map_err(failure)
    }

    async fn greeting(&mut self) -> Result<Greeting> {
        catalog::greeting(self).await
    }

    async fn end(&mut self) -> Result<()> {
        let text = if self.has_named_statements { "ROLLBACK; DEALLOCATE ALL" } else { "ROLLBACK" };
        self.client.batch_execute(text).await.map_err(failure)
    }

    fn canceller(&self) -> BoxFuture<'static, ()> {
        if self.can_watch_client {
            return std::future::ready(()).boxed();
        }
        let (client, tls) = (self.client.clone(), self.tls.clone());
        async move { client.cancel_token().cancel_query(tls).await.unwrap_or_default() }.boxed()
    }

    fn is_reusable(&self) -> bool {
        !self.client.is_closed() && !self.has_named_statements
    }
}

/// An expression for a table, among these and the locked ones, whose file is newer than the snapshot. It would look empty.
fn rewritten(names: &[String]) -> String {
    format!(
        "(SELECT min(relname::text) FROM (SELECT oid, relname, relfilenode FROM pg_class WHERE relkind IN ('r', 'm') \
         AND relfilenode <> 0 AND (relname = ANY (ARRAY[{}]::name[]) OR oid IN (SELECT relation FROM pg_locks \
         WHERE pid = pg_backend_pid())) OFFSET 0) seen WHERE relfilenode IS DISTINCT FROM pg_relation_filenode(oid))",
        names.iter().map(|name| escape_literal(name)).collect::<Vec<_>>().join(", ")
    )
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
