//! MySQL and MariaDB. Users' SQL runs only as prepared statements, which cannot hold a second statement.

mod catalog;
mod connect;
mod members;
mod modes;
mod opening;
mod position;
mod positions;
mod stage;
mod tripwire;
mod types;
mod variables;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
pub(super) use connect::MySql;
use futures::FutureExt;
use futures::future::BoxFuture;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, Params, Row, Value};
pub(super) use positions::Positions;

use self::modes::Modes;
use self::opening::Deferred;
use self::tripwire::{Tripwires, Wired};
use self::variables::Variables;
use super::{
    Connection, ENDED_BY_ADMINISTRATOR, Greeting, LOCK_NOT_AVAILABLE, Opening, Outlet, Position, SNAPSHOT_LOST, Stamp,
};
use crate::row::Batch;
use crate::sql::{
    Access, Bound, Catalog, Description, Dialect, Listing, Name, Names, Plan, Search, Stage, Statement, Type,
};
use crate::{Error, ErrorKind, Result};

/// How many statements a connection keeps prepared.
const KEPT_STATEMENTS: usize = 32;

struct Link {
    conn: Conn,
    opts: Opts,
    is_mariadb: bool,
    /// The `sql_mode` that a new connection has.
    servers_modes: String,
    modes: Modes,
    /// The account's or the server's limit on a statement, which Riffle may only tighten.
    own_timeout: Option<Duration>,
    tag: Arc<str>,
    /// Statements that undo what this session alone set or made.
    undo: String,
    variables: Variables,
    /// Its transaction outlasts each session.
    keeps_snapshot: bool,
    /// The session's temporary tables that have been given rows.
    filled: HashSet<String>,
    quickest_script: Duration,
    last_script: Instant,
    /// How many it has begun.
    snapshots: u64,
    /// The names for which this session's tripwires speak.
    watched: Option<Arc<Names>>,
    deferred: Option<Deferred>,
    tripwires: Tripwires,
}

impl Link {
    async fn query(&mut self, statement: &Statement) -> Result<Batch> {
        Ok(self.run_once(statement).await?.1)
    }

    async fn query_kept(&mut self, statement: &Statement) -> Result<Batch> {
        let rows = self.conn.exec(format!("{}{}", self.tag, statement.text), params(statement)).await;
        Ok(batch_of(&rows.map_err(failure)?))
    }

    /// Does not keep the statement prepared.
    async fn run_once(&mut self, statement: &Statement) -> Result<(Vec<Type>, Batch)> {
        self.modes.check(statement)?;
        let prepared = self.conn.prep(statement.text.as_str()).await.map_err(failure)?;
        let read = async {
            let result = self.conn.exec_iter(&prepared, params(statement)).await?;
            let columns = result.columns_ref().iter().map(types::of_column).collect();
            Ok((columns, batch_of(&result.collect_and_drop::<Row>().await?)))
        };
        let outcome = read.await;
        self.conn.close(prepared).await.and(outcome).map_err(failure)
    }

    async fn stream(
        &mut self,
        prepared: &mysql_async::Statement,
        statement: &Statement,
        mut wired: Option<Wired>,
        outlet: Outlet,
    ) -> Result<()> {
        let mut rows = self.conn.exec_iter(prepared, params(statement)).await.map_err(failure)?;
        let first_column = usize::from(wired.is_some());
        if statement.reports_columns {
            outlet.report(rows.columns_ref().iter().skip(first_column).map(types::of_column).collect());
        }
        let (mut batch, mut wanted) = (Batch::default(), true);
        while let Some(row) = rows.next().await.map_err(failure)? {
            if wanted {
                wired.iter_mut().for_each(|wired| wired.inspect(&row));
                types::push_row(&row, first_column, &mut batch);
                wanted = !batch.is_full() || outlet.send(&mut batch).await;
            }
        }
        if let Some(wired) = wired {
            wired.finish(self).await?;
        }
        if !batch.is_empty() {
            outlet.send(&mut batch).await;
        }
        Ok(())
    }

    async fn set_modes(&mut self, list: String) -> Result<()> {
        self.script(format!("SET sql_mode = {}", Value::from(list).as_sql(false))).await.map(drop)
    }

    /// MariaDB, and MySQL before this, give a variable its type each time that a statement is run. A kept snapshot may be
    /// older than any statement.
    fn has_tripwires(&self) -> bool {
        !self.is_mariadb && self.conn.server_version() >= (8, 0, 22) && !self.keeps_snapshot
    }

    /// Runs Riffle's own statements in one trip, and gives each one's rows.
    async fn script(&mut self, text: String) -> Result<Vec<Batch>> {
        let started = Instant::now();
        let mut results = self.conn.query_iter(text).await.map_err(failure)?;
        (self.quickest_script, self.last_script) = (self.quickest_script.min(started.elapsed()), started);
        let mut batches = Vec::new();
        while !results.is_empty() {
            batches.push(batch_of(&results.collect::<Row>().await.map_err(failure)?));
        }
        results.drop_result().await.map_err(failure)?;
        Ok(batches)
    }
}

#[async_trait]
impl Connection for Link {
    async fn begin(&mut self, opening: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>> {
        Ok(std::future::ready(Ok(self.open(opening).await?)).boxed())
    }

    /// A read-only transaction could make no temporary tables. This one is never committed, and every statement has been
    /// prepared in a read-only one, where a function or a sequence that would write is refused.
    async fn keep_snapshot(&mut self) -> Result<()> {
        self.keeps_snapshot = true;
        self.script("START TRANSACTION WITH CONSISTENT SNAPSHOT".to_owned()).await.map(drop)
    }

    async fn is_waiting(&mut self, backend: u64) -> Result<bool> {
        let waits = "command = 'Sleep' OR state IN ('Writing to net', 'Sending to client')";
        let found = self
            .script(format!("SELECT 1 FROM information_schema.processlist WHERE id = {backend} AND ({waits})"))
            .await?;
        Ok(found.iter().any(|rows| !rows.is_empty()))
    }

    async fn run(&mut self, statement: Statement, outlet: Outlet) -> Result<()> {
        self.modes.check(&statement)?;
        if let Some(wired) = Wired::prepare(self, &statement).await? {
            return self.stream(&wired.prepared.clone(), &statement, Some(wired), outlet).await;
        }
        self.open_now().await?;
        let prepared = self.conn.prep(format!("{}{}", self.tag, statement.text)).await.map_err(failure)?;
        let outcome = self.stream(&prepared, &statement, None, outlet).await;
        if statement.is_reusable { outcome } else { outcome.and(self.conn.close(prepared).await.map_err(failure)) }
    }

    async fn start_query(&mut self, statement: Statement) -> Result<BoxFuture<'static, Result<Batch>>> {
        self.modes.check(&statement)?;
        if let Some(wired) = Wired::prepare(self, &statement).await? {
            return Ok(std::future::ready(Ok(wired.query(self, &statement).await?)).boxed());
        }
        self.open_now().await?;
        let mut rows = match statement.plan {
            Plan::KeptWithTables if !self.is_mariadb => self.query_kept(&statement).await?,
            _ => self.query(&statement).await?,
        };
        if let Some(lasting) = &statement.lasting {
            rows = tripwire::filled(&rows, lasting, tripwire::work_out(self, lasting).await?.as_deref());
        }
        Ok(std::future::ready(Ok(rows)).boxed())
    }

    async fn describe(&mut self, statement: &Statement, _: &[u32]) -> Result<Description> {
        let checks_groups = self.modes.checks_groups && statement.is_as_written;
        if checks_groups {
            self.set_modes(self.modes.with_checked_groups()).await?;
        }
        let prepared = self.conn.prep(statement.text.as_str()).await.map_err(failure);
        if checks_groups {
            self.set_modes(self.modes.list.clone()).await?;
        }
        let prepared = prepared?;
        let columns = prepared.columns().iter().map(types::of_column).collect();
        // Left in the driver's cache, it would give these columns again after the table has changed.
        self.conn.close(prepared).await.map_err(failure)?;
        Ok(Description { columns, params: Vec::new() })
    }

    async fn describe_values(&mut self, shape: &Statement) -> Result<Vec<Type>> {
        types::describe_values(self, shape).await
    }

    async fn access(&mut self, statement: &Statement, _: bool) -> Result<Access> {
        let steps = self.query(&Statement { text: format!("EXPLAIN {}", statement.text), ..statement.clone() }).await?;
        let sorts = steps
            .rows()
            .flat_map(|row| row.cells())
            .filter_map(|cell| cell.string())
            .any(|text| text.contains("Using filesort") || text.contains("-> Sort"));
        Ok(if sorts { Access::Sorted } else { Access::Index })
    }

    async fn catalog(&mut self, names: &Names) -> Result<Catalog> {
        catalog::read(self, names).await
    }

    async fn fingerprint(&mut self, names: &Names) -> Result<String> {
        catalog::read_fingerprint(self, names).await
    }

    async fn tables_read(&mut self, statement: &Statement, _: &[Name]) -> Result<Vec<Name>> {
        catalog::unqualified_table(self, statement).await.map(Vec::from_iter)
    }

    async fn enter(&mut self, schema: &str) -> Result<()> {
        self.script(format!("USE {}", Dialect::MySql.quote(schema))).await.map(drop)
    }

    async fn list(&mut self, search: &Search) -> Result<Listing> {
        members::list(self, search).await
    }

    async fn signatures(&mut self, tables: &[Name]) -> Result<Vec<Option<String>>> {
        members::signatures(self, tables).await
    }

    async fn position(&mut self, as_replica: bool) -> Result<Position> {
        position::read(self, as_replica).await
    }

    async fn stage(&mut self, stage: &Stage, rows: Arc<Vec<Batch>>) -> Result<()> {
        stage::fill(self, stage, &rows).await
    }

    async fn greeting(&mut self) -> Result<Greeting> {
        catalog::greeting(self).await
    }

    /// Only temporary tables were written, and committing them is quicker than rolling them back.
    async fn end(&mut self) -> Result<()> {
        self.filled.clear();
        self.deferred = None;
        let undo = std::mem::take(&mut self.undo);
        self.script(format!("{}{undo}", if self.keeps_snapshot { "DO 0" } else { "COMMIT" })).await.map(drop)
    }

    fn canceller(&self) -> BoxFuture<'static, ()> {
        let (opts, id) = (self.opts.clone(), self.conn.id());
        let kill = async move {
            let mut killer = Conn::new(opts).await?;
            killer.query_drop(format!("KILL {id}")).await?;
            killer.disconnect().await
        };
        kill.map(Result::unwrap_or_default).boxed()
    }

    fn is_reusable(&self) -> bool {
        !self.conn.is_disconnected()
    }
}

fn batch_of(rows: &[Row]) -> Batch {
    let mut batch = Batch::default();
    rows.iter().for_each(|row| types::push_row(row, 0, &mut batch));
    batch
}

fn params(statement: &Statement) -> Params {
    let value = |param: &Bound| match param {
        Bound::Value(value) => types::bound(value.cell()),
        Bound::Binary(bytes) => bytes.as_slice().into(),
        Bound::Literal(text) => text.as_ref().into(),
    };
    statement.params.iter().map(value).collect::<Vec<_>>().into()
}

fn failure(error: mysql_async::Error) -> Error {
    let refusal = match error {
        mysql_async::Error::Server(refusal) => refusal,
        mysql_async::Error::Io(cause) => return ErrorKind::Unavailable.error(cause),
        other => return ErrorKind::Unavailable.error(other),
    };
    let kind = match refusal.code {
        1064 | 1149 => ErrorKind::Syntax,
        1049 | 1109 | 1146 => ErrorKind::UnknownTable,
        1054 => ErrorKind::UnknownColumn,
        1792 => ErrorKind::NotReadOnly,
        // MySQL cannot open a temporary table twice in one statement.
        1137 => ErrorKind::Unsupported,
        1044 | 1142 | 1143 | 1227 | 1370 => ErrorKind::Forbidden,
        1205 | 1969 | 3024 => ErrorKind::Timeout,
        1317 => ErrorKind::Cancelled,
        1053 | 1927 | 4031 => ErrorKind::Unavailable,
        _ if ["21", "22", "23", "42"].iter().any(|class| refusal.state.starts_with(class)) => ErrorKind::Invalid,
        _ => ErrorKind::Execution,
    };
    let sqlstate = match refusal.code {
        1205 => LOCK_NOT_AVAILABLE,
        1412 => SNAPSHOT_LOST,
        1927 => ENDED_BY_ADMINISTRATOR,
        _ => &refusal.state,
    };
    kind.error(&refusal.message).with_sqlstate(sqlstate).with_number(refusal.code)
}
