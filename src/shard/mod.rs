//! The databases behind the broker: one trait, and a folder for each engine.

mod address;
mod fleet;
mod health;
mod hold;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "pinot")]
mod pinot;
mod pool;
mod positions;
#[cfg(feature = "postgres")]
mod postgres;
mod replica;
mod server;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use address::setting_for_argument;
use async_trait::async_trait;
pub(crate) use fleet::{Fleet, Lifetime};
use futures::future::BoxFuture;
pub(crate) use hold::Hold;
pub(crate) use pool::user_share;
pub(crate) use positions::{Blueprint, PositionSql, Writer, position_sql};
pub(crate) use server::{Endpoint, Login, Server};
use session::Outlet;
pub(crate) use session::Session;
#[cfg(feature = "sqlite")]
pub(crate) use sqlite::limit_heap as limit_sqlite_heap;

use crate::row::Batch;

use crate::Result;
use crate::sql::{Access, Catalog, Description, Listing, Name, Names, Search, Stage, Statement, Type};

/// PostgreSQL's SQLSTATE, which MySQL's like error is given too.
pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";

/// `pg_terminate_backend`, `KILL` or a shutdown.
pub(crate) const ENDED_BY_ADMINISTRATOR: &str = "57P01";

/// The snapshot cannot go on, and a new one may: a standby's conflict with recovery, or MySQL's changed definition.
pub(crate) const SNAPSHOT_LOST: &str = "40001";

fn snapshot_ended() -> crate::Error {
    let message = "the transaction's snapshot ended with its connection; roll back";
    crate::ErrorKind::Execution.error(message).with_sqlstate(SNAPSHOT_LOST)
}

/// How a session begins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Opening {
    /// The shard stops a statement by itself after this long, in case the broker is gone.
    pub timeout: Duration,
    /// PostgreSQL's run-time parameters, MySQL's session variables, or Pinot's query options.
    pub settings: Arc<[(String, String)]>,
    /// The schema, or MySQL database, in which names with none are looked for first.
    pub home: Option<String>,
    /// Names whose definitions the stamp should cover.
    pub watched: Option<Arc<Names>>,
    /// The fingerprint that the statements' tables have, or else their rows are not used.
    pub definitions: Option<String>,
    /// Tables to hold against rewrites, from before the snapshot.
    pub locked: Arc<[Name]>,
    /// A statement waits only this long for a table's lock, and then fails with `LOCK_NOT_AVAILABLE`.
    pub lock_wait: Option<Duration>,
    pub tag: Tag,
    /// Tables that the session will fill. MySQL cannot create them once its snapshot has begun.
    pub stages: Vec<Stage>,
    /// MySQL's modes against zero dates may change the query's values.
    pub converts_dates: bool,
    /// Every statement must see the same time.
    pub freeze_clock: bool,
    /// The query may leave state that a rollback does not undo.
    pub single_use: bool,
    /// On PostgreSQL, an exported snapshot to read in.
    pub snapshot: Option<Arc<Exported>>,
    /// With one, the query's tables, which must not have been rewritten since. Not all of them can be `locked`.
    pub table_names: Arc<[String]>,
    /// The stamp must say how far the replica has got.
    pub is_on_replica: bool,
}

/// A comment to put before each statement that reads rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tag {
    pub own: Arc<str>,
    /// Without the request's id, for a statement that may be kept prepared by its text.
    pub shared: Arc<str>,
}

/// What a snapshot shows of the shard.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stamp {
    /// Equal versions prove equal contents. Not every engine has one.
    pub version: Option<String>,
    /// Changes when the definition of a watched name does.
    pub fingerprint: Option<String>,
    /// Nothing has been sent yet. The first statement brings the fingerprint, most often before its rows.
    late_fingerprint: Option<Arc<OnceLock<String>>>,
    /// The quickest that the connection has been, on the engines where that changes how fences are found.
    pub round_trip: Option<Duration>,
    /// The server's own id for the process or thread that holds the snapshot.
    pub backend: Option<u64>,
    /// A statement that is run again is not planned again.
    pub keeps_plans: bool,
    /// A statement may have a [`crate::sql::Lasting`] value.
    pub keeps_lasting_values: bool,
    /// How far a replica had got through its primary's writes.
    replayed: Option<Position>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Greeting {
    pub version: String,
    /// The default collation, with its library's version where that is known.
    pub collation: String,
    /// Why the role can do more than read.
    pub privilege: Option<String>,
    /// What else an operator should know.
    pub caution: Option<&'static str>,
    pub tables: Vec<String>,
}

/// A PostgreSQL snapshot that other connections may read in.
#[derive(Debug)]
pub(crate) struct Exported {
    id: String,
    /// Which transactions it sees. After a restart, the same id can name another snapshot.
    transactions: String,
}

/// How far a server has got through its history of writes.
#[derive(Clone, Debug, Default)]
struct Position {
    /// The same on a primary and its replicas.
    identity: String,
    is_replica: bool,
    /// For each stream of writes, a count that only grows.
    progress: std::collections::BTreeMap<String, u64>,
}

#[async_trait]
trait Engine: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// Only position indexes are ever written.
    async fn writer(&self) -> Result<Box<dyn Writer>> {
        Err(crate::ErrorKind::NotReadOnly.error("this engine is only read"))
    }

    /// Whether a statement can be sent before the last one has been answered.
    fn pipelines(&self) -> bool {
        false
    }

    /// Whether it is behind a link that can die, and can say what a backend is doing.
    fn can_be_probed(&self) -> bool {
        false
    }

    /// The same server, for another role. Nothing if it has no roles.
    fn with_login(&self, _: &Login) -> Option<Arc<dyn Engine>> {
        None
    }
}

/// An error of the kind `Unavailable` from any method means that the connection is lost.
#[async_trait]
trait Connection: Send {
    /// Starts a read-only snapshot. An engine that pipelines returns before the shard has answered.
    async fn begin(&mut self, opening: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>>;

    /// Starts a snapshot that later sessions share, and that ends only with the connection.
    async fn keep_snapshot(&mut self) -> Result<()> {
        Err(crate::ErrorKind::Unsupported.error("this engine keeps no snapshot between statements"))
    }

    async fn run(&mut self, statement: Statement, outlet: Outlet) -> Result<()>;

    /// For a statement with few rows. An engine that pipelines returns before the shard has answered.
    async fn start_query(&mut self, statement: Statement) -> Result<BoxFuture<'static, Result<Batch>>>;

    /// `declared` holds the type ids that a PostgreSQL client gave its parameters, or 0.
    async fn describe(&mut self, statement: &Statement, declared: &[u32]) -> Result<Description>;

    /// The types of a query's columns, with their collations and who can sort them.
    async fn describe_values(&mut self, shape: &Statement) -> Result<Vec<Type>>;

    /// `insist` asks whether any index could give the order, even where sorting today's few rows is cheaper.
    async fn access(&mut self, statement: &Statement, insist: bool) -> Result<Access>;

    async fn catalog(&mut self, names: &Names) -> Result<Catalog>;

    async fn fingerprint(&mut self, names: &Names) -> Result<String>;

    /// The users' tables that the statement would read, with their schemas. It is not run. CTEs hide the `shadowed` ones.
    ///
    /// An engine that cannot list them gives only one that the statement names with no schema.
    async fn tables_read(&mut self, statement: &Statement, shadowed: &[Name]) -> Result<Vec<Name>>;

    /// Makes this schema the home, in the place of any other.
    async fn enter(&mut self, _schema: &str) -> Result<()> {
        Ok(())
    }

    async fn list(&mut self, search: &Search) -> Result<Listing>;

    /// For each table that exists, a text that is the same for two tables only if their definitions are, but for their own
    /// names and schemas. This is far quicker than reading the catalog for each.
    async fn signatures(&mut self, tables: &[Name]) -> Result<Vec<Option<String>>>;

    /// What a replica has applied, or what a primary has written. Nothing for an engine with no replicas.
    async fn position(&mut self, _as_replica: bool) -> Result<Position> {
        Ok(Position::default())
    }

    /// Readies the session to run a coordinator query on these rows, in the place of any that it was given before.
    async fn stage(&mut self, stage: &Stage, rows: Arc<Vec<Batch>>) -> Result<()>;

    /// Undoes what staging did to how other statements run.
    async fn leave_stages(&mut self) -> Result<()> {
        Ok(())
    }

    async fn greeting(&mut self) -> Result<Greeting>;

    /// Ends the snapshot, and undoes whatever the session set or made.
    async fn end(&mut self) -> Result<()>;

    /// Whether that backend is known to be waiting for its client. It is asked outside any snapshot.
    async fn is_waiting(&mut self, _backend: u64) -> Result<bool> {
        Ok(false)
    }

    /// Stops the statement that is running when the result is awaited.
    fn canceller(&self) -> BoxFuture<'static, ()>;

    fn is_reusable(&self) -> bool;
}
