//! Which servers a request asks, and as whom.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::admission::has_several_users;
use super::{Broker, Digest, Snapshots, digest};
use crate::error::fail;
use crate::shard::{Login, Server};
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Route {
    /// In the order of their names.
    pub servers: Arc<[Arc<Server>]>,
    /// The names that were asked for, of servers or of their logical shards, if not all.
    pub only: Option<Vec<String>>,
    pub login: Option<Login>,
    /// The user, if others could want the same connections.
    pub sharer: Option<String>,
    pub max_lag: Duration,
    /// The same for two routes only if they see the same tables with the same rights.
    pub id: Digest,
    /// Set if servers have been left out because they are down: why the first was. Only what needs none of them may be answered.
    pub outage: Option<Error>,
    /// Those of the client's transaction, if it keeps any.
    pub snapshots: Option<Arc<Snapshots>>,
    prefers_primaries: Arc<AtomicBool>,
}

/// Whether `name` is the shard's own, or that of the server or schema that it is in.
pub(super) fn covers(name: &str, shard: &str) -> bool {
    shard.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Broker {
    pub(super) fn route(&self, names: Option<&[String]>, user: Option<&String>, max_lag: Duration) -> Result<Route> {
        let mut servers = self.0.fleet.servers()?;
        if let Some(names) = names {
            let is_on = |name: &String, server: &Server| {
                *name == *server.name || (self.is_logical(server) && covers(&server.name, name))
            };
            if let Some(unknown) = names.iter().find(|name| !servers.iter().any(|server| is_on(name, server))) {
                fail!(BadRequest, "there is no shard named \"{unknown}\"");
            }
            if names.is_empty() {
                fail!(BadRequest, "the list of shards is empty; leave it out to ask them all");
            }
            servers = servers.iter().filter(|server| names.iter().any(|name| is_on(name, server))).cloned().collect();
        }
        let (only, login) = (names.map(<[String]>::to_vec), self.0.fleet.login(user).cloned());
        let id = digest(&(servers.iter().map(|server| &server.name).collect::<Vec<_>>(), &only, &login));
        let sharer = user.filter(|_| has_several_users(self.settings())).cloned();
        Ok(Route {
            sharer,
            servers,
            only,
            login,
            max_lag,
            id,
            outage: None,
            snapshots: None,
            prefers_primaries: Arc::default(),
        })
    }

    /// Whether the two users' queries run with the same rights.
    pub(crate) fn share_a_login(&self, user: Option<&String>, other: Option<&String>) -> bool {
        let [role, other] = [user, other].map(|user| self.0.fleet.login(user).map(|login| &login.role));
        role == other
    }

    /// To every primary, with the roles of the URLs.
    pub(super) fn plain_route(&self) -> Result<Route> {
        self.route(None, None, Duration::ZERO)
    }

    /// Whether it may hold several shards.
    pub(super) fn is_logical(&self, server: &Server) -> bool {
        server.has_schemas() || self.0.layout.all_numbered().next().is_some()
    }
}

impl Route {
    /// The same route without the server that the error found down, if that leaves any.
    pub fn around(&self, error: &Error) -> Option<Self> {
        let down = error.unreachable_server().filter(|_| self.only.is_none())?;
        let servers: Arc<[_]> = self.servers.iter().filter(|server| *server.name != *down).cloned().collect();
        let outage = self.outage.clone().or_else(|| Some(error.clone().with_unreachable_server(None)));
        let id = digest(&("around", servers.iter().map(|server| &server.name).collect::<Vec<_>>(), &self.login));
        (1..self.servers.len()).contains(&servers.len()).then(|| Self { servers, outage, id, ..self.clone() })
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.servers.len()).collect()
    }

    /// A client that names one shard's schema means that shard, but a table's name means them all.
    pub fn check_search_path(&self, session: &[(String, String)]) -> Result<()> {
        let paths = session.iter().filter(|(name, _)| name == "search_path");
        let mut schemas = paths.flat_map(|(_, path)| path.split(',')).map(|schema| schema.trim().trim_matches('"'));
        let is_shard = |schema: &&str| {
            !schema.starts_with("pg_")
                && *schema != "$user"
                && self.servers.iter().any(|server| server.has_shard_in(schema))
        };
        if let Some(schema) = schemas.find(is_shard) {
            fail!(BadRequest, "{schema} is one shard, so it cannot be in the search_path; filter by _shard instead");
        }
        Ok(())
    }

    pub fn allowed_lag(&self) -> Duration {
        if self.prefers_primaries.load(Relaxed) { Duration::ZERO } else { self.max_lag }
    }

    pub fn avoid_replicas(&self) {
        self.prefers_primaries.store(true, Relaxed);
    }
}
