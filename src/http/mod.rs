//! The HTTP interface. It translates requests and replies, and knows nothing of how pages are found.

mod admin;
mod console;
mod extract;
mod guard;
mod observe;
mod openapi;
mod query;
mod reply;
mod server;
mod stored;
mod tables;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{delete, get, post};
use reply::Failure;
pub(crate) use reply::error_response;
pub(crate) use server::Front;
use tower_http::compression::{CompressionLayer, CompressionLevel};

use crate::settings::keys;
use crate::{Broker, ErrorKind, Settings};

#[derive(Clone)]
struct App {
    broker: Broker,
    /// The broker's settings, with the changes that have been posted since it started.
    settings: Arc<tokio::sync::Mutex<Settings>>,
}

pub(crate) fn routes(broker: Broker) -> Router {
    let app = App { settings: Arc::new(broker.settings().clone().into()), broker };
    Router::new()
        .route("/query", post(query::post_multistage))
        .route("/query/sql", post(query::post_sql).get(query::get_sql))
        .route("/query/page", post(query::page))
        .route("/query/explain", post(query::explain))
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
        .route("/health", get(admin::health))
        .route("/health/ready", get(admin::ready))
        .route("/openapi.json", get(openapi::document))
        .route("/", get(console::index))
        .route("/console/{name}", get(console::asset))
        .fallback(async || Failure::from(ErrorKind::NotFound.error("there is no such route; /openapi.json lists them")))
        .layer(DefaultBodyLimit::max(4 * app.broker.settings().number(keys::MAX_SQL_BYTES) as usize))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .layer(axum::middleware::from_fn(observe::name_route))
        .with_state(app)
}
