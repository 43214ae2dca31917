//! The statements that begin a snapshot, and say what it shows.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_literal;

use super::{fingerprint, members, quoted};
use crate::error::fail;
use crate::row::Batch;
use crate::shard::{Exported, Opening, Position, SNAPSHOT_LOST, Stamp, snapshot_ended};
use crate::sql::{Plan, Statement};
use crate::{ErrorKind, Result};

/// Text forms must read back as the same value, UNION ALL must keep its branches' order, and compiling a probe costs
/// more than running it.
const PREAMBLE: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL TimeZone = 'UTC'; \
    SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1; SET LOCAL standard_conforming_strings = on; \
    SET LOCAL enable_parallel_append = off; SET LOCAL jit = off";

/// Makes the server notice a closed connection in the middle of a statement, and stop. That works for a broker that was
/// killed too, and behind PgBouncer, which drops the driver's cancel requests or, at version 1.18, exits on them.
pub(super) const WATCH_CLIENT: &str = "SET LOCAL client_connection_check_interval = 100";

/// Differs after a restart, and after a crash, which keeps the start time and can give transaction ids out again. Recovery
/// resets the statistics, but before version 15 those are slow to read, so there a version holds only for one backend.
const RUN: &str = "concat(pg_postmaster_start_time(), CASE WHEN current_setting('server_version_num')::int >= 150000 \
    THEN pg_stat_get_bgwriter_stat_reset_time()::text ELSE pg_backend_pid()::text END)";

/// How an import fails once the exporter has gone, according to the version and to whether its file is left.
const NO_SUCH_SNAPSHOT: [&str; 3] = ["22023", "42704", "55000"];

/// The role's or the server's, which Riffle may only tighten.
const OWN_TIMEOUT_MS: &str =
    "nullif(1000 * extract(epoch FROM current_setting('statement_timeout')::interval), 0)::int8";

pub(super) fn beginning(opening: &Opening, can_watch_client: bool) -> String {
    let mut steps = vec![PREAMBLE.to_owned()];
    steps.extend(opening.snapshot.as_ref().map(|it| format!("SET TRANSACTION SNAPSHOT {}", escape_literal(&it.id))));
    steps.extend(can_watch_client.then(|| WATCH_CLIENT.to_owned()));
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

pub(super) fn stamp(described: Result<Batch>, imported: Option<&Exported>, keeps_plans: bool) -> Result<Stamp> {
    let described = match described {
        Err(error) if imported.is_some() && NO_SUCH_SNAPSHOT.contains(&error.sqlstate()) => {
            return Err(snapshot_ended());
        }
        described => described?,
    };
    let Some(row) = described.rows().next() else { fail!(Execution, "it did not describe its snapshot") };
    if imported.is_some_and(|imported| row.string(1) != imported.transactions) {
        return Err(snapshot_ended());
    }
    if let Some(table) = row.get(5).string() {
        let message = format!("{table} has been truncated or rewritten since the transaction's snapshot");
        return Err(ErrorKind::Execution.error(message).with_sqlstate(SNAPSHOT_LOST));
    }
    Ok(Stamp {
        version: (!row.flag(0)).then(|| format!("{} {}", row.string(1), row.string(2))),
        fingerprint: row.get(3).string(),
        round_trip: None,
        backend: row.get(4).integer().map(i64::unsigned_abs),
        keeps_plans,
        replayed: row.get(6).integer().map(|bytes| Position { progress: progress(bytes), ..Position::default() }),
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
