//! The servers, their replicas and their position indexes, for admins.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::openapi::Failed;
use super::{App, Failure};
use crate::access::Caller;
use crate::audit::Unwatched;
use crate::broker::{Health, Report};
use crate::settings::keys;
use crate::shard::Server;
use crate::{ErrorKind, Result};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ServerState {
    name: String,
    engine: String,
    /// Its host and database, with no credentials. Null for a file.
    address: Option<String>,
    /// Why it cannot serve, or null.
    problem: Option<String>,
    /// Empty if there is a problem.
    shards: Vec<String>,
    /// From this broker, to the primary and its replicas.
    open_connections: usize,
    idle_connections: usize,
    replicas: Vec<ReplicaState>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ReplicaState {
    address: String,
    /// The most that it can be behind, or null if that is unknown.
    lag_ms: Option<u64>,
    /// Whether that is within `riffle.query.maxReplicaLag`.
    serving: bool,
    problem: Option<String>,
}

/// One shard's position index.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct IndexState {
    shard: String,
    table: String,
    order: String,
    /// `trusted`, `unbuilt` or `untrusted`.
    state: &'static str,
    /// Why it is untrusted.
    problem: Option<String>,
    rows: Option<u64>,
    /// Changes that are yet to be folded in.
    pending: u64,
    bytes: Option<u64>,
}

/// Asks each server whether it answers and which shards it has, and gives its replicas' lag.
#[utoipa::path(get, path = "/cluster/servers", tag = "operations", responses((status = 200, body = Vec<ServerState>), Failed))]
pub(super) async fn servers(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<ServerState>>, Failure> {
    caller.check_admin()?;
    let most_lag = app.broker.settings().duration(keys::MAX_REPLICA_LAG);
    let state = |(server, shards): (Arc<Server>, Result<Vec<String>>)| {
        let (open_connections, idle_connections) = server.connections();
        let replicas = server.replica_statuses().map(|replica| ReplicaState {
            address: replica.address,
            lag_ms: replica.lag.map(|lag| lag.as_millis() as u64),
            serving: replica.lag.is_some_and(|lag| lag < most_lag),
            problem: replica.problem,
        });
        ServerState {
            name: server.name.to_string(),
            engine: server.dialect.name().to_owned(),
            address: Some(server.address.clone()).filter(|address| !address.is_empty()),
            problem: shards.as_ref().err().map(ToString::to_string),
            shards: shards.unwrap_or_default(),
            open_connections,
            idle_connections,
            replicas: replicas.collect(),
        }
    };
    Ok(Json(app.broker.shards_by_server().await?.into_iter().map(state).collect()))
}

/// Each shard's position indexes, as `riffle positions list` gives them. Every server has to answer.
#[utoipa::path(get, path = "/cluster/positions", tag = "operations", responses((status = 200, body = Vec<IndexState>), Failed))]
pub(super) async fn positions(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<IndexState>>, Failure> {
    caller.check_admin()?;
    let allowed = app.broker.settings().duration(keys::TIMEOUT);
    let late = |_| ErrorKind::Timeout.error(format_args!("the indexes were not listed in time ({})", keys::TIMEOUT));
    let reports = tokio::time::timeout(allowed, app.broker.list_positions(&Unwatched)).await.map_err(late)??;
    Ok(Json(reports.into_iter().map(IndexState::from).collect()))
}

impl From<Report> for IndexState {
    fn from(Report { shard, table, order, rows, pending, bytes, health }: Report) -> Self {
        let (state, problem) = match health {
            Health::Trusted => ("trusted", None),
            Health::Unbuilt => ("unbuilt", None),
            Health::Untrusted(why) => ("untrusted", Some(why)),
        };
        Self { shard, table, order, state, problem, rows, pending, bytes }
    }
}
