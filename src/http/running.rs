//! The queries that are running, under Pinot's routes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Params, Segment, flag};
use super::openapi::Failed;
use super::{App, Failure};
use crate::ErrorKind;
use crate::access::Caller;
use crate::broker::Running;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Detail {
    /// Gives an object for each query, and not only its SQL.
    #[serde(default, deserialize_with = "flag")]
    verbose: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Shown {
    Sql(String),
    #[serde(rename_all = "camelCase")]
    Verbose {
        sql: String,
        user: Option<String>,
        application: Option<String>,
        age_ms: u64,
        state: String,
        rows: u64,
    },
}

fn visible(app: &App, caller: &Caller) -> impl Iterator<Item = Arc<Running>> {
    app.broker.running().into_iter().filter(|running| caller.may_touch(running.user.as_ref()))
}

/// The queries that are running on any port, by their `requestId`. Users see their own, and admins all.
#[utoipa::path(get, path = "/queries", tag = "operations", params(Detail), responses((status = 200, body = BTreeMap<String, Shown>), Failed))]
pub(super) async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(detail): Params<Detail>,
) -> Json<BTreeMap<String, Shown>> {
    let shown = |running: &Running| match detail.verbose {
        Some(true) => Shown::Verbose {
            sql: running.sql.clone(),
            user: running.user.clone(),
            application: running.application.clone(),
            age_ms: running.started.elapsed().as_millis() as u64,
            state: (*running.state.lock()).to_owned(),
            rows: running.rows.load(Relaxed),
        },
        _ => Shown::Sql(running.sql.clone()),
    };
    Json(visible(&app, &caller).map(|running| (running.id.to_string(), shown(&running))).collect())
}

/// Cancels a running query. Its client gets the error code 503.
#[utoipa::path(delete, path = "/query/{id}", tag = "operations", params(("id" = String, Path)), responses((status = 200, body = String), Failed))]
pub(super) async fn cancel(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
) -> Result<String, Failure> {
    let found = visible(&app, &caller).find(|running| running.id.to_string() == id);
    found.ok_or_else(|| ErrorKind::NotFound.error("no query with that id is running"))?.cancelled.cancel();
    Ok(format!("Cancelled query: {id}"))
}
