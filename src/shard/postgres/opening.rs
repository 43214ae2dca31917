//! The statements that begin a snapshot, and say what it shows.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_literal;
use tokio_postgres::SimpleQueryMessage;

use super::{fingerprint, members, quoted};
use crate::error::fail;
use crate::shard::{Exported, Opening, Position, SNAPSHOT_LOST, Stamp, snapshot_ended};
use crate::sql::{Plan, Statement};
use crate::{ErrorKind, Result};

/// Text forms must read back as the same value, UNION ALL must keep its branches' order, and compiling a probe costs
/// more than running it.
const FIXED_SETTINGS: [&str; 6] = [
    "TimeZone = 'UTC'",
    "DateStyle = ISO",
    "extra_float_digits = 1",
    "standard_conforming_strings = on",
    "enable_parallel_append = off",
    "jit = off",
];

/// Makes the server notice a closed connection in the middle of a statement, and stop. That works for a broker that was
/// killed too, and behind PgBouncer, which drops the driver's cancel requests or, at version 1.18, exits on them.
pub(super) const WATCH_CLIENT: &str = "client_connection_check_interval = 100";

/// Differs after a restart, and after a crash, which keeps the start time and can give transaction ids out again. Recovery
/// resets the statistics, but before version 15 those are slow to read, so there a version holds only for one backend.
const RUN: &str = "concat(pg_postmaster_start_time(), CASE WHEN current_setting('server_version_num')::int >= 150000 \
    THEN pg_stat_get_bgwriter_stat_reset_time()::text ELSE pg_backend_pid()::text END)";

/// How an import fails once the exporter has gone, according to the version and to whether its file is left.
const NO_SUCH_SNAPSHOT: [&str; 3] = ["22023", "42704", "55000"];

/// The role's or the server's, which Riffle may only tighten.
const OWN_TIMEOUT_MS: &str =
    "nullif(1000 * extract(epoch FROM current_setting('statement_timeout')::interval), 0)::int8";

/// What every snapshot needs. A connection that keeps its backend sets these once.
pub(super) fn fixed_settings(can_watch_client: bool) -> impl Iterator<Item = &'static str> {
    FIXED_SETTINGS.into_iter().chain(can_watch_client.then_some(WATCH_CLIENT))
}

/// `unset` has those of the fixed settings that the connection lacks.
pub(super) fn beginning<'a>(opening: &Opening, unset: impl Iterator<Item = &'a str>) -> String {
    let mut steps = vec!["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".to_owned()];
    steps.extend(opening.snapshot.as_ref().map(|it| format!("SET TRANSACTION SNAPSHOT {}", escape_literal(&it.id))));
    steps.extend(unset.map(|setting| format!("SET LOCAL {setting}")));
    steps.extend(opening.lock_wait.map(|wait| format!("SET LOCAL lock_timeout = {}", wait.as_millis().max(1))));
    // The first SELECT takes the snapshot, to which a table that is truncated or rewritten later looks empty.
    if !opening.locked.is_empty() {
        let tables: Vec<String> = opening.locked.iter().map(quoted).collect();
        steps.push(format!("LOCK TABLE {} IN ACCESS SHARE MODE", tables.join(", ")));
    }
    if opening.settings.iter().any(|(name, _)| name == "search_path") {
        steps.push(format!("SELECT set_config('{}', current_schemas(false)::text, true)", members::ROLE_SCHEMAS));
    }
    for (name, value) in opening.settings.iter() {
        steps.push(format!("SELECT set_config({}, {}, true)", escape_literal(name), escape_literal(value)));
    }
    steps.extend(opening.home.as_ref().map(|home| members::entering(home, "current_setting('search_path')")));
    steps.join("; ")
}

/// All that decides what a statement's text means. A plan may use an index that an imported, older snapshot must not.
pub(super) fn scope(opening: &Opening) -> Option<String> {
    let definitions = opening.definitions.as_ref().filter(|_| opening.snapshot.is_none())?;
    Some(format!("{:?}", (definitions, &opening.home, &opening.settings)))
}

/// It also sets the time limit. That is in whole seconds, so that most requests share this text. With a parameter, each
/// connection would plan it five more times before it kept the plan.
pub(super) fn description(opening: &Opening) -> Statement {
    let timeout_ms = opening.timeout.as_secs().saturating_add(2).saturating_mul(1000).min(i32::MAX as u64);
    let fingerprint = opening.watched.as_deref().map_or_else(|| "NULL".to_owned(), fingerprint::expression);
    let rewritten = opening.snapshot.as_ref().map_or_else(|| "NULL".to_owned(), |_| rewritten(&opening.table_names));
    // A standby's snapshot does not name exactly what it sees, and a Citus node's says nothing of the other nodes.
    let text = format!(
        "SELECT pg_is_in_recovery() OR to_regclass('pg_dist_partition') IS NOT NULL, pg_current_snapshot()::text, \
         {RUN}, {fingerprint}, pg_backend_pid(), {rewritten}, (pg_last_wal_replay_lsn() - '0/0')::int8, \
         set_config('statement_timeout', least({OWN_TIMEOUT_MS}, {timeout_ms})::text, true)"
    );
    let plan = if opening.snapshot.is_some() { Plan::Fresh } else { Plan::Kept };
    Statement { plan, ..Statement::new(text, []) }
}

/// `replies` are to a script that ends with the description. `own_backend` has the fixed settings, if any backend does.
pub(super) fn stamp(
    replies: Result<Vec<SimpleQueryMessage>>,
    imported: Option<&Exported>,
    own_backend: Option<u64>,
) -> Result<Stamp> {
    let replies = match replies {
        Err(error) if imported.is_some() && NO_SUCH_SNAPSHOT.contains(&error.sqlstate()) => {
            return Err(snapshot_ended());
        }
        replies => replies?,
    };
    let [.., SimpleQueryMessage::Row(row), SimpleQueryMessage::CommandComplete(_)] = &replies[..] else {
        fail!(Execution, "it did not describe its snapshot")
    };
    let cell = |at: usize| row.try_get(at).ok().flatten();
    let (transactions, backend) = (cell(1).unwrap_or_default(), cell(4).and_then(|id| id.parse().ok()));
    if own_backend.is_some() && backend != own_backend {
        fail!(Unavailable, "a connection that seemed direct has been given another backend");
    }
    if imported.is_some_and(|imported| transactions != imported.transactions) {
        return Err(snapshot_ended());
    }
    if let Some(table) = cell(5) {
        let message = format!("{table} has been truncated or rewritten since the transaction's snapshot");
        return Err(ErrorKind::Execution.error(message).with_sqlstate(SNAPSHOT_LOST));
    }
    let replayed = cell(6).and_then(|bytes| bytes.parse().ok());
    Ok(Stamp {
        version: (cell(0) == Some("f")).then(|| format!("{transactions} {}", cell(2).unwrap_or_default())),
        fingerprint: cell(3).map(str::to_owned),
        backend,
        keeps_plans: own_backend.is_some(),
        replayed: replayed.map(|bytes| Position { progress: progress(bytes), ..Position::default() }),
        ..Stamp::default()
    })
}

/// The log is one stream, counted in bytes.
pub(super) fn progress(bytes: i64) -> BTreeMap<String, u64> {
    [(String::new(), bytes.unsigned_abs())].into()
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
