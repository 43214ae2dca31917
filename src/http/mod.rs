//! The HTTP interface. It translates requests and replies, and knows nothing of how pages are found.

mod admin;
mod console;
mod extract;
mod fleet;
mod guard;
mod observe;
mod openapi;
mod query;
mod reply;
mod running;
mod server;
mod stored;
mod tables;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRef, Request, State};
use axum::routing::{delete, get, post};
use reply::Failure;
pub(crate) use reply::error_response;
pub(crate) use server::Front;
use tower_http::compression::{CompressionLayer, CompressionLevel};

use crate::reload::Live;
use crate::settings::keys;
use crate::{Broker, ErrorKind};

/// What one request is served with, whatever is reloaded meanwhile.
#[derive(Clone)]
struct App {
    broker: Broker,
    live: Live,
}

impl FromRef<Live> for App {
    fn from_ref(live: &Live) -> Self {
        Self { broker: live.broker(), live: live.clone() }
    }
}

async fn limit_body(State(app): State<App>, mut request: Request) -> Request {
    DefaultBodyLimit::max(4 * app.broker.settings().number(keys::MAX_SQL_BYTES) as usize).apply(&mut request);
    request
}

pub(crate) fn routes(live: Live) -> Router {
    Router::new()
        .route("/query", post(query::post_multistage))
        .route("/query/sql", post(query::post_sql).get(query::get_sql))
        .route("/query/page", post(query::page))
        .route("/query/explain", post(query::explain))
        .route("/queries", get(running::list))
        .route("/query/{id}", delete(running::cancel))
        .route("/query/resultStore", get(stored::list_for_startree))
        .route("/query/resultStore/{id}", delete(stored::delete_for_startree))
        .route("/query/{id}/results", get(stored::page_for_startree))
        .route("/query/{id}/metadata", get(stored::metadata_for_startree))
        .route("/query/{id}/export", get(stored::export))
        .route("/responseStore", get(stored::list).delete(stored::sweep))
        .route("/responseStore/{id}", get(stored::metadata).delete(stored::delete))
        .route("/responseStore/{id}/results", get(stored::page))
        .route("/tables", get(tables::list))
        .route("/tables/{name}/schema", get(tables::schema))
        .route("/cluster/configs", get(admin::configs).post(admin::change_configs))
        .route("/cluster/reload", post(admin::reload))
        .route("/cluster/servers", get(fleet::servers))
        .route("/cluster/positions", get(fleet::positions))
        .route("/user", get(admin::user))
        .route("/health", get(admin::health))
        .route("/health/ready", get(admin::ready))
        .route("/openapi.json", get(openapi::document))
        .route("/", get(console::index))
        .route("/console/{name}", get(console::asset))
        .fallback(async || Failure::from(ErrorKind::NotFound.error("there is no such route; /openapi.json lists them")))
        .layer(axum::middleware::map_request_with_state(live.clone(), limit_body))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .layer(axum::middleware::from_fn(observe::name_route))
        .with_state(live)
}
