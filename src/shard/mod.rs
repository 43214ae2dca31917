//! The databases behind the broker: one trait, and a folder for each engine.

mod address;
mod mysql;
mod pinot;
mod pool;
mod postgres;
mod session;
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use address::setting_for_argument;
use async_trait::async_trait;
use futures::future::BoxFuture;
pub(crate) use pool::Permit;
use pool::Pool;
use session::Outlet;
pub(crate) use session::Session;

use crate::error::fail;
use crate::row::Batch;
use crate::settings::keys;
use crate::sql::{Access, Catalog, Description, Dialect, Name, Names, Stage, Statement, Type};
use crate::{Result, Settings};

/// Connections that order keys for other requests. They never wait for anything, so a few are enough.
const SIDE_CONNECTIONS: usize = 2;

/// PostgreSQL's SQLSTATE, which MySQL's like error is given too.
pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";

pub(crate) struct Shard {
    pub name: Arc<str>,
    pub dialect: Dialect,
    main: Pool,
    side: Pool,
}

impl Shard {
    /// The configured shards, by name. None is connected to yet.
    pub fn all(settings: &Settings) -> Result<Vec<Self>> {
        let mut shards = Vec::new();
        let mut places = std::collections::HashMap::new();
        for (name, url) in settings.family(keys::SHARD) {
            let shard = Self::new(name, url, settings).map_err(|error| error.at(format_args!("shard {name}")))?;
            if let Some(other) = places.insert(address::place(url)?, name) {
                fail!(Settings, "shards {other} and {name} are one database, whose rows would then come twice");
            }
            shards.push(shard);
        }
        let Some(first) = shards.first() else {
            fail!(Settings, "there are no shards: give --shard URL, or set riffle.shard.NAME");
        };
        if let Some(other) = shards.iter().find(|shard| shard.dialect != first.dialect) {
            fail!(Settings, "shards {} and {} use different engines, and all must use one", first.name, other.name);
        }
        if first.dialect == Dialect::Pinot && shards.len() > 1 {
            fail!(Settings, "a Pinot cluster must be the only shard");
        }
        Ok(shards)
    }

    fn new(name: &str, url: &str, settings: &Settings) -> Result<Self> {
        let dialect = address::dialect(url)?;
        let engine: Arc<dyn Engine> = match dialect {
            Dialect::Postgres => Arc::new(postgres::Postgres::new(url, settings)?),
            Dialect::MySql => Arc::new(mysql::MySql::new(url, settings)?),
            Dialect::Sqlite => Arc::new(sqlite::Sqlite::new(address::sqlite_path(url))?),
            Dialect::Pinot => Arc::new(pinot::Pinot::new(url, settings)?),
        };
        let name: Arc<str> = name.into();
        let pool = |size| Pool::new(name.clone(), engine.clone(), size, settings.duration(keys::CONNECT_TIMEOUT));
        let (main, side) = (pool(settings.number(keys::POOL_SIZE) as usize), pool(SIDE_CONNECTIONS));
        Ok(Self { name, dialect, main, side })
    }

    /// Waits for the right to a connection. Requests take these in shard order, so that two cannot deadlock.
    pub async fn permit(&self) -> Permit {
        self.main.permit().await
    }

    /// A connection for one short statement, while the request's own are busy streaming.
    pub async fn side_permit(&self) -> Permit {
        self.side.permit().await
    }

    /// Cancels every session.
    pub async fn close(&self) {
        tokio::join!(self.main.close(), self.side.close());
    }

    /// How many connections are open, and how many of those are idle.
    pub fn connections(&self) -> (usize, usize) {
        let (main, side) = (self.main.status(), self.side.status());
        (main.size + side.size, main.available + side.available)
    }
}

/// How a session begins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Opening {
    /// The shard stops a statement by itself after this long, in case the broker is gone.
    pub timeout: Duration,
    /// PostgreSQL's run-time parameters, or Pinot's query options.
    pub settings: Arc<[(String, String)]>,
    /// Names whose definitions the stamp should cover.
    pub watched: Option<Arc<Names>>,
    /// Tables to hold against rewrites, from before the snapshot.
    pub locked: Arc<[Name]>,
    /// A statement waits only a second for a table's lock, and then fails with `LOCK_NOT_AVAILABLE`.
    pub is_impatient: bool,
    /// Tables that the session will fill. MySQL cannot create them once its snapshot has begun.
    pub stages: Vec<Stage>,
    /// Every statement must see the same time.
    pub freeze_clock: bool,
    /// The query may leave state that a rollback does not undo.
    pub single_use: bool,
}

/// What a snapshot shows of the shard.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stamp {
    /// Equal versions prove equal contents. Not every engine has one.
    pub version: Option<String>,
    /// Changes when the definition of a watched name does.
    pub fingerprint: Option<String>,
    /// The quickest that the connection has been, on the engines where that changes how fences are found.
    pub round_trip: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Server {
    pub version: String,
    /// The default collation, with its library's version where that is known.
    pub collation: String,
    /// Why the role can do more than read.
    pub privilege: Option<String>,
    pub tables: Vec<String>,
}

#[async_trait]
trait Engine: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Connection>>;
}

/// An error of the kind `Unavailable` from any method means that the connection is lost.
#[async_trait]
trait Connection: Send {
    /// Starts a read-only snapshot. An engine that pipelines returns before the shard has answered.
    async fn begin(&mut self, opening: &Opening) -> Result<BoxFuture<'static, Result<Stamp>>>;

    async fn run(&mut self, statement: Statement, outlet: Outlet) -> Result<()>;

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

    /// Readies the session to run a coordinator query on these rows.
    async fn stage(&mut self, stage: &Stage, rows: Arc<Vec<Batch>>) -> Result<()>;

    /// Undoes what staging did to how other statements run.
    async fn leave_stages(&mut self) -> Result<()> {
        Ok(())
    }

    async fn server(&mut self) -> Result<Server>;

    /// Ends the snapshot, and undoes whatever the session set or made.
    async fn end(&mut self) -> Result<()>;

    /// Stops the statement that is running when the result is awaited.
    fn canceller(&self) -> BoxFuture<'static, ()>;

    fn is_reusable(&self) -> bool;
}
