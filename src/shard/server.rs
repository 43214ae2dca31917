//! One URL of the settings: a primary with its replicas, and a pool on each for every login.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use glob::Pattern;
use parking_lot::Mutex;

use super::health::{Health, Prober};
use super::pool::{Permit, Pool, Purpose, Site};
use super::replica::{Replica, ReplicaStatus};
use super::{Engine, Lifetime, address};
use crate::error::fail;
use crate::settings::keys;
use crate::sql::Dialect;
use crate::{Result, Settings};

/// Connections that order keys for other requests, which never waits for anything. One may be loading marks.
const SIDE_CONNECTIONS: usize = 2;

pub(crate) struct Server {
    pub name: Arc<str>,
    pub dialect: Dialect,
    /// Its address and database.
    pub address: String,
    /// Which of its schemas are shards, in order, each with whether it excludes. With none, it is one shard itself.
    patterns: Vec<(Pattern, bool)>,
    pub primary: Arc<Endpoint>,
    pub(super) replicas: Vec<Arc<Replica>>,
    turn: AtomicUsize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub role: String,
    pub password: String,
}

/// A primary or a replica.
pub(crate) struct Endpoint {
    pub(super) site: Arc<Site>,
    engine: Arc<dyn Engine>,
    pool_size: usize,
    /// The main pool and the side pool.
    pools: Mutex<HashMap<Option<Login>, [Pool; 2]>>,
}

impl Server {
    pub(super) fn new(
        name: &str,
        url: &str,
        settings: &Settings,
        lifetime: &Lifetime,
        is_labelled: bool,
    ) -> Result<Self> {
        let dialect = address::dialect(url)?;
        let own = |key| settings.family(key).find(|(server, _)| *server == name).map(|(_, value)| value);
        let has_schemas = matches!(dialect, Dialect::Postgres | Dialect::MySql);
        let patterns =
            own(keys::SERVER_SCHEMAS).or(settings.text(keys::SCHEMAS)).map(patterns).transpose()?.unwrap_or_default();
        if !has_schemas && (!patterns.is_empty() || own(keys::REPLICA).is_some()) {
            fail!(
                Settings,
                "{} has no schemas or replicas; for a folder of SQLite files, put * in the path",
                dialect.name()
            );
        }
        let mut replicas = Vec::new();
        for replica in own(keys::REPLICA).into_iter().flat_map(address::split_list) {
            if address::dialect(replica)? != dialect {
                fail!(Settings, "a replica must use the same engine as its shard");
            }
            let address = address::server_and_database(replica);
            let endpoint =
                Endpoint::new(&format!("{name} (replica {address})"), replica, settings, lifetime, is_labelled)?;
            replicas.push(Arc::new(Replica::new(name, address, endpoint)));
        }
        Ok(Self {
            name: name.into(),
            dialect,
            address: address::server_and_database(url).to_owned(),

            patterns,
            primary: Arc::new(Endpoint::new(name, url, settings, lifetime, is_labelled)?),
            replicas,
            turn: AtomicUsize::new(0),
        })
    }

    pub fn has_schemas(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether this schema is one of its shards.
    pub fn has_shard_in(&self, schema: &str) -> bool {
        let matching = || self.patterns.iter().filter(|(pattern, _)| pattern.matches(schema));
        matching().next().is_some() && matching().all(|(_, excludes)| !excludes)
    }

    /// The next replica that provably lags by less than this, with its lag, or else the primary.
    pub fn choose(&self, most_lag: Duration) -> (Arc<Endpoint>, Option<Duration>) {
        let fit: Vec<_> = self
            .replicas
            .iter()
            .filter_map(|replica| Some((replica, replica.lag().filter(|lag| *lag < most_lag)?)))
            .collect();
        if fit.is_empty() {
            return (self.primary.clone(), None);
        }
        let (replica, lag) = fit[self.turn.fetch_add(1, Relaxed) % fit.len()];
        replica.count_read();
        (replica.endpoint.clone(), Some(lag))
    }

    pub fn replica_statuses(&self) -> impl Iterator<Item = ReplicaStatus> {
        self.replicas.iter().map(|replica| replica.status())
    }

    /// Why each replica that cannot serve cannot.
    pub async fn check_replicas(&self) -> Vec<String> {
        let verdicts =
            futures::future::join_all(self.replicas.iter().map(|replica| replica.probe(&self.primary))).await;
        verdicts.into_iter().filter_map(|verdict| Some(verdict.err()?.to_string())).collect()
    }

    fn pools(&self) -> impl Iterator<Item = Pool> {
        let endpoints = [&self.primary].into_iter().chain(self.replicas.iter().map(|replica| &replica.endpoint));
        endpoints.flat_map(|endpoint| endpoint.pools.lock().values().flatten().cloned().collect::<Vec<_>>())
    }

    pub(super) fn close_idle(&self, age: Duration) {
        self.pools().for_each(|pool| pool.close_idle(age));
    }

    /// How many connections are open, and how many of those are idle.
    pub fn connections(&self) -> (usize, usize) {
        let probers = self.pools().step_by(2).filter(|pool| pool.prober.is_open()).count();
        self.pools()
            .map(|pool| pool.status())
            .fold((probers, probers), |(open, idle), pool| (open + pool.size, idle + pool.available))
    }
}

fn patterns(list: &str) -> Result<Vec<(Pattern, bool)>> {
    let pattern = |text: &str| {
        let stars = text.trim_start_matches('!').trim().split('*').map(Pattern::escape).collect::<Vec<_>>().join("*");
        Pattern::new(&stars).map(|pattern| (pattern, text.starts_with('!')))
    };
    match list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(pattern).collect::<Result<Vec<_>, _>>() {
        Ok(patterns) if patterns.iter().any(|(_, excludes)| !excludes) => Ok(patterns),
        _ => fail!(Settings, "{} is \"{list}\", but should be patterns such as tenant_*, !tenant_test", keys::SCHEMAS),
    }
}

impl Endpoint {
    fn new(name: &str, url: &str, settings: &Settings, lifetime: &Lifetime, is_labelled: bool) -> Result<Self> {
        let engine: Arc<dyn Engine> = match address::dialect(url)? {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => Arc::new(super::postgres::Postgres::new(url, settings)?),
            #[cfg(feature = "mysql")]
            Dialect::MySql => Arc::new(super::mysql::MySql::new(url, settings)?),
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => Arc::new(super::sqlite::Sqlite::new(address::sqlite_path(url))?),
            #[cfg(feature = "pinot")]
            Dialect::Pinot => Arc::new(super::pinot::Pinot::new(url, settings)?),
            #[allow(unreachable_patterns, reason = "it is reached only if a feature is off")]
            other => fail!(Settings, "this build of Riffle lacks the Cargo feature for {}", other.name()),
        };
        let health = Health::new(engine.clone(), settings.duration(keys::CONNECT_TIMEOUT));
        let label = if is_labelled { name } else { "*" };
        let site = Site {
            name: name.into(),
            label: label.into(),
            lifetime: lifetime.clone(),
            health,
            has_failed: false.into(),
            applied: Mutex::default(),
        };
        Ok(Self {
            site: Arc::new(site),
            engine,
            pool_size: settings.number(keys::POOL_SIZE) as usize,
            pools: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.site.name
    }

    pub fn label(&self) -> &str {
        &self.site.label
    }

    pub fn is_down(&self) -> bool {
        self.site.health.is_down()
    }

    /// Waits a moment if it has stopped answering. The caller should hold no other server's connection.
    pub async fn allow_for_recovery(&self) {
        self.site.health.allow_for_recovery().await;
    }

    /// Waits for the right to a connection. Requests take these in the servers' order, so that two cannot deadlock.
    pub async fn permit(&self, login: Option<&Login>, user: Option<&String>) -> Permit {
        self.pool(login, Purpose::Rows).permit(user).await
    }

    /// A connection outside the pools, with the role of the URL.
    pub async fn writer(&self) -> Result<Box<dyn super::Writer>> {
        let late = |_| crate::ErrorKind::Unavailable.error("it took no connection in time");
        tokio::time::timeout(self.site.health.connect_timeout, self.engine.writer()).await.map_err(late)?
    }

    /// A connection for one short statement, while the request's own are busy streaming.
    pub async fn side_permit(&self, login: Option<&Login>) -> Permit {
        self.pool(login, Purpose::Side).permit(None).await
    }

    fn pool(&self, login: Option<&Login>, purpose: Purpose) -> Pool {
        let new = || {
            let with_login =
                |login| self.engine.with_login(login).expect("logins are refused for engines that have none");
            let engine = login.map_or_else(|| self.engine.clone(), with_login);
            let prober = Arc::<Prober>::default();
            [(Purpose::Rows, self.pool_size), (Purpose::Side, SIDE_CONNECTIONS)]
                .map(|(purpose, size)| Pool::new(self.site.clone(), engine.clone(), purpose, size, prober.clone()))
        };
        self.pools.lock().entry(login.cloned()).or_insert_with(new)[purpose as usize].clone()
    }
}
