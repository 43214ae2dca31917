//! Health, metrics and settings.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::extract::Body;
use super::openapi::Failed;
use super::{App, Failure, Front};
use crate::ErrorKind;
use crate::access::Caller;
use crate::settings::{from_json, keys};

const LIVE_SETTINGS: [&keys::Key; 4] = [keys::QUOTA_ENABLED, keys::QUOTA_MB, keys::QUOTA_CRITICAL, keys::QUOTA_TARGET];

/// Answers for as long as the process runs.
#[utoipa::path(get, path = "/health/live", tag = "operations", security(()), responses((status = 200, body = String)))]
pub(super) async fn live() -> &'static str {
    "OK"
}

/// Whether the broker takes requests. A shard that is down does not make it unready.
#[utoipa::path(get, path = "/health/ready", tag = "operations", security(()), responses((status = 200, body = String), (status = 503, body = String)))]
pub(super) async fn ready(State(app): State<App>) -> Response {
    let origin = app.broker.origin();
    let mut response = "OK".into_response();
    // The proxy matches these with FORWARD_HOST and FORWARD_PORT.
    for (name, value) in [("x-riffle-broker-host", &origin.host), ("x-riffle-broker-port", &origin.port.to_string())] {
        response.headers_mut().extend(HeaderValue::from_str(value).map(|value| (HeaderName::from_static(name), value)));
    }
    response
}

/// The same as `/health/ready`.
#[utoipa::path(get, path = "/health", tag = "operations", security(()), responses((status = 200, body = String), (status = 503, body = String)))]
pub(super) async fn health(app: State<App>) -> Response {
    ready(app).await
}

/// Counters and gauges in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", tag = "operations", responses((status = 200, body = String), Failed))]
pub(super) async fn metrics(State(front): State<Front>) -> Response {
    let servers = front.live.current().broker.as_ref().and_then(|broker| broker.servers().ok()).unwrap_or_default();
    if let Some(broker) = &front.live.current().broker {
        metrics::gauge!("riffle_memory_bytes", "state" => "used").set(broker.memory().used_bytes() as f64);
        metrics::gauge!("riffle_memory_bytes", "state" => "budget").set(broker.memory().most_bytes() as f64);
        metrics::gauge!("riffle_running_queries").set(broker.running().len() as f64);
    }
    let mut pools: BTreeMap<&str, [usize; 3]> = BTreeMap::new();
    for server in servers.iter() {
        let (open, idle) = server.connections();
        let counts = pools.entry(server.primary.label()).or_default();
        *counts = [
            counts[0] + open.saturating_sub(idle),
            counts[1] + idle,
            counts[2] + usize::from(server.primary.is_down()),
        ];
    }
    for (shard, counts) in pools {
        metrics::gauge!("riffle_server_down", "shard" => shard.to_owned()).set(counts[2] as f64);
        for (state, count) in ["busy", "idle"].into_iter().zip(counts) {
            metrics::gauge!("riffle_pool_connections", "shard" => shard.to_owned(), "state" => state).set(count as f64);
        }
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], front.metrics.render()).into_response()
}

#[derive(serde::Serialize, utoipa::ToSchema)]
pub(super) struct User {
    /// Null when authentication is off.
    name: Option<String>,
    admin: bool,
}

/// Whose credentials these are.
#[utoipa::path(get, path = "/user", tag = "operations", responses((status = 200, body = User), Failed))]
pub(super) async fn user(Extension(caller): Extension<Caller>) -> Json<User> {
    Json(User { name: caller.name, admin: caller.is_admin })
}

/// The settings in force, with secrets masked.
#[utoipa::path(get, path = "/cluster/configs", tag = "operations", responses((status = 200, body = BTreeMap<String, String>), Failed))]
pub(super) async fn configs(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<BTreeMap<String, String>>, Failure> {
    caller.check_admin()?;
    Ok(Json(app.live.in_force().lock().await.masked()))
}

/// Changes any of the four quota settings, until the broker restarts or reloads. If one value is bad, none is changed.
#[utoipa::path(post, path = "/cluster/configs", tag = "operations", request_body = BTreeMap<String, String>, responses((status = 200, body = BTreeMap<String, String>), Failed))]
pub(super) async fn change_configs(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Body(changes): Body<serde_json::Map<String, serde_json::Value>>,
) -> Result<Json<serde_json::Value>, Failure> {
    caller.check_admin()?;
    let mut settings = app.live.in_force().lock().await;
    let mut changed = settings.clone();
    for (key, value) in from_json(changes)? {
        if !LIVE_SETTINGS.iter().any(|live| live.name.eq_ignore_ascii_case(key.trim())) {
            return Err(ErrorKind::BadRequest
                .error(format_args!("{key} cannot be changed while Riffle runs; only the four quota settings can, and /cluster/reload reads the file again"))
                .into());
        }
        changed.set_literal(&key, &value)?;
    }
    app.broker.set_quota(&changed).await?;
    *settings = changed;
    Ok(Json(serde_json::json!({"status": "Updated cluster config."})))
}

#[derive(serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reloaded {
    /// Keys whose new values take effect only after a restart.
    needs_restart: Vec<&'static str>,
}

/// Reads the settings file, secrets and certificates again. If anything in them is bad, nothing changes.
#[utoipa::path(post, path = "/cluster/reload", tag = "operations", responses((status = 200, body = Reloaded), Failed))]
pub(super) async fn reload(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Reloaded>, Failure> {
    caller.check_admin()?;
    Ok(Json(Reloaded { needs_restart: app.live.reload().await? }))
}
