//! `/openapi.json`, generated from the handlers and their types.

use axum::Json;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoResponses, OpenApi, ToSchema};

use super::reply::{Live, Reply, Stored};
use super::{admin, fleet, query, running, stored, tables};

#[derive(OpenApi)]
#[openapi(
    info(title = "Riffle", description = "Any page of any query over sharded SQL databases."),
    security((), ("bearer" = []), ("basic" = [])),
    paths(
        query::post_sql, query::get_sql, query::post_multistage, query::page, query::explain,
        stored::page, stored::page_for_startree, stored::metadata, stored::metadata_for_startree, stored::export,
        stored::list, stored::list_for_startree, stored::delete, stored::delete_for_startree, stored::sweep,
        running::list, running::cancel, tables::list, tables::schema,
        admin::health, admin::live, admin::ready, admin::metrics, admin::configs, admin::change_configs, admin::reload,
        admin::user, fleet::servers, fleet::positions,
    )
)]
struct Api;

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it only describes")]
pub(super) enum Failed {
    /// The request was refused. `exceptions` says why.
    #[response(status = "4XX")]
    Refused(Reply),
    /// A shard or the result store failed. `exceptions` says which.
    #[response(status = "5XX")]
    Broke(Reply),
}

#[derive(serde::Serialize, ToSchema)]
pub(super) struct LivePage {
    #[serde(flatten)]
    reply: Reply,
    #[serde(flatten)]
    live: Live,
}

#[derive(serde::Serialize, ToSchema)]
pub(super) struct StoredPage {
    #[serde(flatten)]
    reply: Reply,
    #[serde(flatten)]
    stored: Stored,
}

pub(super) async fn document() -> Json<utoipa::openapi::OpenApi> {
    let mut api = Api::openapi();
    let components = api.components.get_or_insert_default();
    for (name, scheme) in [("bearer", HttpAuthScheme::Bearer), ("basic", HttpAuthScheme::Basic)] {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
    }
    Json(api)
}
