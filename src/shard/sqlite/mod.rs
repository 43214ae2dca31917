//! SQLite files. Queries open them read-only.

mod catalog;
mod file;
mod math;
mod positions;
mod threads;
mod types;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use file::{File, Identity, Touch};
use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture};
pub(super) use positions::Positions;
use rusqlite::types::ValueRef;
use rusqlite::{Connection as Database, ErrorCode, params_from_iter};
use tokio::sync::{mpsc, oneshot};

use super::{Connection, Engine, Greeting, Opening, Outlet, Stamp, Writer};
use crate::error::fail;
use crate::row::{Batch, Cell};
use crate::settings::keys;
use crate::sql::{
    Access, Bound, Catalog, Description, Listing, Name, Names, Search, Stage, Statement, Type, column_name,
};
use crate::{Error, ErrorKind, Result};

const STEPS_BETWEEN_CHECKS: i32 = 10_000;

/// It may wait for its reader, and its thread then serves other connections.
type Task = Box<dyn for<'d> FnOnce(&'d mut Database) -> LocalBoxFuture<'d, ()> + Send>;

pub(super) struct Sqlite(Arc<File>);

impl Sqlite {
    pub fn new(path: &str) -> Result<Self> {
        Ok(Self(Arc::new(File::new(path)?)))
    }
}

#[async_trait]
impl Engine for Sqlite {
    async fn writer(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(positions::FileWriter(Arc::new(self.0.open_to_write()?.into()))))
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let opened_at = self.0.touch().filter(|touch| touch.is_settled());
        let (mut database, identity) = self.0.open()?;
        let stopped = Arc::new(AtomicBool::new(false));
        let is_stopped = stopped.clone();
        database.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || is_stopped.load(Relaxed))).map_err(failure)?;
        types::add_digest_function(&mut database).map_err(failure)?;
        math::add_functions(&database).map_err(failure)?;
        let (tasks, mut queue) = mpsc::unbounded_channel::<Task>();
        threads::run(move || {
            Box::pin(async move {
                while let Some(task) = queue.recv().await {
                    task(&mut database).await;
                }
            })
        })?;
        Ok(Box::new(Link { file: self.0.clone(), identity, opened_at, begun_at: None, schema: None, tasks, stopped }))
    }
}

/// For all connections of the process together. Their caches give way at half of it.
pub(crate) fn limit_heap(bytes: u64) {
    let limits = format!("PRAGMA hard_heap_limit = {bytes}; PRAGMA soft_heap_limit = {}", bytes / 2);
    Database::open_in_memory()
        .and_then(|database| database.execute_batch(&limits))
        .expect("an empty database takes any pragma");
}

struct Link {
    file: Arc<File>,
    identity: Identity,
    /// The connection's cached pages and schema are good only while the file stays as it was then.
    opened_at: Option<Touch>,
    begun_at: Option<Touch>,
    /// The schema's version, and a digest of its text. Another file's schema may have the same version.
    schema: Option<(i64, String)>,
    tasks: mpsc::UnboundedSender<Task>,
    stopped: Arc<AtomicBool>,
}

impl Link {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_async(|database| Box::pin(std::future::ready(work(database)))).await
    }

    async fn with_async<T: Send + 'static>(
        &self,
        work: impl for<'d> FnOnce(&'d mut Database) -> LocalBoxFuture<'d, Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self.tasks.send(Box::new(|database| Box::pin(async move { drop(reply.send(work(database).await)) })));
        replied.await.map_err(|_| ErrorKind::Unavailable.error("its thread has stopped"))?
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
    }
}

#[async_trait]
impl Connection for Link {
    async fn begin(&mut self, _: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>> {
        let (file, identity, known) = (self.file.clone(), self.identity, self.schema.take());
        let begun = self.with(move |database| {
            file.check_log(identity)?;
            let before = file.version(identity);
            database.execute_batch("BEGIN").map_err(failure)?;
            let schema = schema(database, known)?;
            Ok((file.touch(), before.filter(|before| file.version(identity).as_ref() == Some(before)), schema))
        });
        let (touch, version, schema) = begun.await?;
        let stamp = Stamp { version, fingerprint: Some(schema.1.clone()), ..Stamp::default() };
        (self.begun_at, self.schema) = (touch, Some(schema));
        Ok(std::future::ready(Ok(stamp)).boxed())
    }

    async fn run(&mut self, statement: Statement, outlet: Outlet) -> Result<()> {
        let (file, identity, begun_at) = (self.file.clone(), self.identity, self.begun_at);
        self.with_async(move |database| {
            Box::pin(async move {
                let check = || file.check_not_overwritten(identity, begun_at);
                let rest = read(database, &statement, async |batch| check().is_ok() && outlet.send(batch).await).await;
                let mut rest = check().and(rest)?;
                if !rest.is_empty() {
                    outlet.send(&mut rest).await;
                }
                Ok(())
            })
        })
        .await
    }

    async fn start_query(&mut self, statement: Statement) -> Result<BoxFuture<'static, Result<Batch>>> {
        Ok(std::future::ready(Ok(self.with(move |database| query(database, &statement)).await?)).boxed())
    }

    async fn describe(&mut self, statement: &Statement, _: &[u32]) -> Result<Description> {
        let text = statement.text.clone();
        self.with(move |database| Ok(Description { columns: types::describe(database, &text)?, params: Vec::new() }))
            .await
    }

    async fn describe_values(&mut self, shape: &Statement) -> Result<Vec<Type>> {
        let shape = shape.clone();
        self.with(move |database| types::describe_values(database, &shape)).await
    }

    async fn access(&mut self, statement: &Statement, _: bool) -> Result<Access> {
        let explain = Statement { text: format!("EXPLAIN QUERY PLAN {}", statement.text), ..statement.clone() };
        let steps = self.with(move |database| query(database, &explain)).await?;
        let access = |step: String| match step.strip_prefix("USE TEMP B-TREE FOR ") {
            Some(what) if what.ends_with("OF ORDER BY") => Access::PartlySorted,
            Some(_) => Access::Sorted,
            None => Access::Index,
        };
        Ok(steps.rows().map(|row| access(row.string(3))).max().unwrap_or(Access::Index))
    }

    async fn catalog(&mut self, names: &Names) -> Result<Catalog> {
        let names = names.clone();
        self.with(move |database| catalog::read(database, &names)).await
    }

    async fn fingerprint(&mut self, _: &Names) -> Result<String> {
        let known = self.schema.clone();
        self.with(move |database| Ok(schema(database, known)?.1)).await
    }

    async fn tables_read(&mut self, statement: &Statement, shadowed: &[Name]) -> Result<Vec<Name>> {
        let (text, shadowed) = (statement.text.clone(), shadowed.to_vec());
        self.with(move |database| catalog::tables_read(database, &text, &shadowed)).await
    }

    async fn list(&mut self, search: &Search) -> Result<Listing> {
        let (text, prefixes) = (
            "SELECT lower(name) FROM sqlite_schema WHERE type IN ('table', 'view') ORDER BY 1",
            search.prefixes.clone(),
        );
        let found = self.with(move |database| query(database, &Statement::new(text, []))).await?;
        let names =
            found.rows().map(|row| row.string(0)).filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        Ok(Listing { schemas: Vec::new(), tables: names.map(|name| Name { schema: None, name }).collect() })
    }

    async fn signatures(&mut self, tables: &[Name]) -> Result<Vec<Option<String>>> {
        let text = "SELECT lower(tbl_name), group_concat(replace(sql, tbl_name, ''), ';' ORDER BY sql) FROM sqlite_schema GROUP BY 1";
        let found = self.with(move |database| query(database, &Statement::new(text, []))).await?;
        let known: std::collections::HashMap<String, String> =
            found.rows().map(|row| (row.string(0), row.string(1))).collect();
        Ok(tables.iter().map(|table| known.get(&table.name).cloned()).collect())
    }

    /// The temporary database is writable, and the rollback empties it.
    async fn stage(&mut self, stage: &Stage, rows: Arc<Vec<Batch>>) -> Result<()> {
        let Stage { name, types, indexed, .. } = stage.clone();
        let column = |(index, ty): (usize, &Type)| {
            format!("{} {} COLLATE {}", column_name(index), ty.cast, ty.collation.as_deref().unwrap_or("BINARY"))
        };
        let columns: Vec<String> = types.iter().enumerate().map(column).collect();
        let fill = move |database: &Database| {
            database.execute_batch(&format!(
                "DROP TABLE IF EXISTS temp.{name}; CREATE TEMP TABLE {name} ({})",
                columns.join(", ")
            ))?;
            let mut insert =
                database.prepare(&format!("INSERT INTO {name} VALUES ({})", vec!["?"; types.len()].join(", ")))?;
            for row in rows.iter().flat_map(Batch::rows) {
                insert.execute(params_from_iter(row.cells().take(types.len()).map(bound)))?;
            }
            let index = |at: &usize| format!("CREATE INDEX temp.{name}_{at} ON {name} ({});", column_name(*at));
            database.execute_batch(&indexed.iter().map(index).collect::<String>())
        };
        self.with(move |database| fill(database).map_err(failure)).await
    }

    async fn greeting(&mut self) -> Result<Greeting> {
        self.with(|database| catalog::greeting(database)).await
    }

    async fn end(&mut self) -> Result<()> {
        self.with(|database| database.execute_batch("ROLLBACK").map_err(failure)).await
    }

    /// Dropping the connection, which always follows, is what stops the statement.
    fn canceller(&self) -> BoxFuture<'static, ()> {
        std::future::ready(()).boxed()
    }

    fn is_reusable(&self) -> bool {
        self.file.identity() == Some(self.identity) && self.opened_at.is_some() && self.file.touch() == self.opened_at
    }
}

/// This read is also what makes BEGIN take its snapshot.
fn schema(database: &Database, known: Option<(i64, String)>) -> Result<(i64, String)> {
    let version: i64 = database.query_row("PRAGMA schema_version", [], |row| row.get(0)).map_err(failure)?;
    if let Some(known) = known.filter(|(own, _)| *own == version) {
        return Ok(known);
    }
    let text =
        query(database, &Statement::new("SELECT group_concat(sql, ';') FROM sqlite_schema", []))?.row(0).string(0);
    Ok((version, hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))))
}

fn query(database: &Database, statement: &Statement) -> Result<Batch> {
    read(database, statement, async |_| true).now_or_never().expect("it has nobody to wait for")
}

/// Offers each full batch to `hand_on`, and stops if that gives false. Returns the rows that were not taken.
async fn read(
    database: &Database,
    statement: &Statement,
    mut hand_on: impl AsyncFnMut(&mut Batch) -> bool,
) -> Result<Batch> {
    let mut prepared = database.prepare_cached(&statement.text).map_err(failure)?;
    if !prepared.readonly() {
        fail!(NotReadOnly, "the statement writes, and Riffle only reads");
    }
    let (width, stride) = (prepared.column_count(), statement.sample.map_or(1, |sample| sample.stride));
    let mut rows = prepared.query(params(statement)).map_err(failure)?;
    let (mut batch, mut passed) = (Batch::default(), 0);
    while let Some(row) = rows.next().map_err(failure)? {
        passed += 1;
        if passed < stride {
            continue;
        }
        passed = 0;
        batch.push_row((0..width).map(|column| cell(row.get_ref_unwrap(column))));
        if batch.is_full() && !hand_on(&mut batch).await {
            break;
        }
    }
    Ok(batch)
}

fn params(statement: &Statement) -> impl rusqlite::Params {
    params_from_iter(statement.params.iter().map(|param| match param {
        Bound::Value(value) => bound(value.cell()),
        Bound::Binary(bytes) => bound(Cell::Bytes(bytes)),
        Bound::Literal(text) => bound(Cell::Text(text)),
    }))
}

fn cell(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(value) => Cell::Int(value),
        ValueRef::Real(value) => Cell::Double(value),
        ValueRef::Text(text) => Cell::Text(text),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes),
    }
}

fn bound(cell: Cell<'_>) -> ValueRef<'_> {
    match cell {
        Cell::Null => ValueRef::Null,
        Cell::Bool(value) => ValueRef::Integer(value.into()),
        Cell::Int(value) | Cell::Timestamp(value) | Cell::Instant(value) => ValueRef::Integer(value),
        Cell::Date(value) => ValueRef::Integer(value.into()),
        Cell::Float(value) => ValueRef::Real(value.into()),
        Cell::Double(value) => ValueRef::Real(value),
        Cell::Decimal(digits) => ValueRef::Real(String::from_utf8_lossy(digits).parse().unwrap_or(f64::NAN)),
        Cell::Text(text) | Cell::Json(text) => ValueRef::Text(text),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

fn failure(error: rusqlite::Error) -> Error {
    let (code, message) = match &error {
        // Its own text would repeat the whole statement.
        rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg.clone()),
        other => (other.sqlite_error_code(), other.to_string()),
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let kind = match code {
        Some(ErrorCode::DatabaseBusy | ErrorCode::CannotOpen | ErrorCode::NotADatabase) => ErrorKind::Unavailable,
        Some(ErrorCode::ReadOnly) => ErrorKind::NotReadOnly,
        Some(ErrorCode::OutOfMemory) => {
            return ErrorKind::TooLarge
                .error(format_args!("SQLite has used its half of the memory ({})", keys::MEMORY_MB));
        }
        _ if says(&["no such table"]) => ErrorKind::UnknownTable,
        _ if says(&["no such column"]) => ErrorKind::UnknownColumn,
        _ if says(&["syntax error", "incomplete input", "unrecognized token"]) => ErrorKind::Syntax,
        Some(ErrorCode::Unknown | ErrorCode::TypeMismatch | ErrorCode::TooBig) => ErrorKind::Invalid,
        _ => ErrorKind::Execution,
    };
    kind.error(message)
}
