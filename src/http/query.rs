//! The routes that take SQL.

use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Body, Params, flag};
use super::observe::CALL;
use super::openapi::{Failed, LivePage};
use super::reply::Reply;
use super::{App, Failure, error_response};
use crate::access::Caller;
use crate::broker::{Anchor, Explanation, JsonRows, Param};
use crate::error::fail;
use crate::settings::parse_flag;
use crate::{ErrorKind, PageRequest, Query, Result};

/// Pinot's clients send fields of their own, so unknown ones are ignored.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SqlBody {
    #[schema(example = "SELECT * FROM orders ORDER BY created_at LIMIT 5")]
    sql: String,
    /// Values for the placeholders, `$1` or `?`.
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    params: Option<Vec<Box<RawValue>>>,
    /// `key=value;key=value`, with `timeoutMs`, `strategy`, `maxStaleMs` and `decimalsAs` among the keys.
    query_options: Option<String>,
    /// Asks only the shards with these names.
    shards: Option<Vec<String>>,
    /// `auto`, `merge`, `lookup-twice` or `seek`.
    strategy: Option<String>,
    /// How old remembered positions and totals may be. Above 0 the answer may be inexact.
    max_stale_ms: Option<u64>,
}

/// The fields of `SqlBody`, and which page is wanted. A misspelt field would give the wrong page, so it is refused.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PageBody {
    #[schema(example = "SELECT * FROM orders ORDER BY created_at")]
    sql: String,
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    params: Option<Vec<Box<RawValue>>>,
    query_options: Option<String>,
    shards: Option<Vec<String>>,
    strategy: Option<String>,
    max_stale_ms: Option<u64>,
    /// The page size.
    #[schema(example = 5)]
    num_rows: Option<u64>,
    /// Rows to skip from the start, or from `after`, `before` or the end.
    offset: Option<u64>,
    /// A token from an earlier page of the same `sql` and `params`.
    after: Option<String>,
    before: Option<String>,
    /// Counts from the end.
    from_end: Option<bool>,
    /// Adds `totalRows`.
    with_total: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Storing {
    /// Stores the result and returns its first page, in StarTree's spelling.
    #[serde(default, deserialize_with = "flag")]
    do_paginate: Option<bool>,
    /// The same, in Apache Pinot's.
    #[serde(default, deserialize_with = "flag")]
    get_cursor: Option<bool>,
    /// The size of that first page.
    num_rows: Option<u64>,
    /// `false` answers as soon as the first page exists.
    #[serde(default, deserialize_with = "flag")]
    wait: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct SqlParams {
    #[param(example = "SELECT count(*) FROM orders")]
    sql: String,
    query_options: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Extent {
    /// Explains the whole answer, as it is read to be stored, and not a page.
    #[serde(default, deserialize_with = "flag")]
    whole: Option<bool>,
}

impl SqlBody {
    fn into_query(self, caller: &Caller, headers: &HeaderMap) -> Result<Query> {
        let pieces = self
            .query_options
            .iter()
            .flat_map(|options| options.split(';'))
            .map(str::trim)
            .filter(|piece| !piece.is_empty());
        let option = |piece: &str| match piece.split_once('=') {
            Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
            None => fail!(BadRequest, "the query option \"{piece}\" should be key=value"),
        };
        let database = headers
            .get("database")
            .map(|name| ("database".to_owned(), String::from_utf8_lossy(name.as_bytes()).into()));
        Ok(Query {
            options: database.map(Ok).into_iter().chain(pieces.map(option)).collect::<Result<_>>()?,
            params: self.params.into_iter().flatten().map(|json| Param::Json(json.to_string())).collect(),
            shards: self.shards,
            strategy: self.strategy.as_deref().map(str::parse).transpose()?,
            max_stale: self.max_stale_ms.map(Duration::from_millis),
            user: caller.name.clone(),
            id: Some(CALL.with(|call| call.id)),
            ..Query::new(self.sql)
        })
    }
}

impl PageBody {
    fn split(self, app: &App, caller: &Caller, headers: &HeaderMap) -> Result<(Query, PageRequest)> {
        let Self { sql, params, query_options, shards, strategy, max_stale_ms, .. } = self;
        let anchor = match (self.after, self.before, self.from_end.unwrap_or(false)) {
            (None, None, false) => Anchor::Start,
            (None, None, true) => Anchor::End,
            (Some(token), None, false) => Anchor::After(token),
            (None, Some(token), false) => Anchor::Before(token),
            _ => fail!(BadRequest, "give only one of after, before and fromEnd"),
        };
        let rows = self.num_rows.unwrap_or(app.broker.default_page_rows());
        let page = PageRequest {
            rows,
            offset: self.offset.unwrap_or(0),
            anchor,
            with_total: self.with_total.unwrap_or(false),
        };
        Ok((SqlBody { sql, params, query_options, shards, strategy, max_stale_ms }.into_query(caller, headers)?, page))
    }
}

/// The whole answer, or the first page of a stored result.
///
/// A failed query has status 200, unless the request has the header `Pinot-Use-Http-Status-For-Errors: true`.
#[utoipa::path(post, path = "/query/sql", tag = "queries", params(Storing), request_body = SqlBody, responses((status = 200, body = Reply), Failed))]
pub(super) async fn post_sql(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(storing): Params<Storing>,
    headers: HeaderMap,
    Body(body): Body<SqlBody>,
) -> Response {
    answer(&app, &storing, body.into_query(&caller, &headers)).await.unwrap_or_else(|error| {
        let mut response = error_response(&error);
        let wants_status =
            headers.get("pinot-use-http-status-for-errors").and_then(|value| parse_flag(value.to_str().ok()?));
        if wants_status != Some(true) && !matches!(error.kind(), ErrorKind::BadRequest | ErrorKind::Busy) {
            *response.status_mut() = StatusCode::OK;
        }
        response
    })
}

/// The same as `POST /query/sql`. With Pinot as the source, it asks for the multi-stage engine.
#[utoipa::path(post, path = "/query", tag = "queries", params(Storing), request_body = SqlBody, responses((status = 200, body = Reply), Failed))]
pub(super) async fn post_multistage(
    app: State<App>,
    caller: Extension<Caller>,
    storing: Params<Storing>,
    headers: HeaderMap,
    Body(mut body): Body<SqlBody>,
) -> Response {
    body.query_options = Some(format!("useMultistageEngine=true;{}", body.query_options.unwrap_or_default()));
    post_sql(app, caller, storing, headers, Body(body)).await
}

/// The same as `POST /query/sql`, with the SQL in the query string.
#[utoipa::path(get, path = "/query/sql", tag = "queries", params(SqlParams, Storing), responses((status = 200, body = Reply), Failed))]
pub(super) async fn get_sql(
    app: State<App>,
    caller: Extension<Caller>,
    storing: Params<Storing>,
    Params(SqlParams { sql, query_options }): Params<SqlParams>,
    headers: HeaderMap,
) -> Response {
    post_sql(app, caller, storing, headers, Body(SqlBody { sql, query_options, ..SqlBody::default() })).await
}

async fn answer(App { broker, .. }: &App, storing: &Storing, query: Result<Query>) -> Result<Response> {
    let request = broker.accept(&query?)?;
    if storing.do_paginate != Some(true) && storing.get_cursor != Some(true) && request.cursor_rows.is_none() {
        return Ok(Reply::whole(broker.answer(&request, 0).await?, request.memory));
    }
    let asked = [request.cursor_rows, storing.num_rows].into_iter().flatten().find(|rows| *rows > 0);
    let (rows, id) = (asked.unwrap_or(broker.default_page_rows()), CALL.with(|call| call.id));
    let encoding = JsonRows::new(&request);
    if storing.wait == Some(false) {
        broker.start_storing(request, id, encoding, false, rows).await?;
    } else {
        broker.store_result(&request, id, encoding, false, None).await?;
        drop(request);
    }
    let unclaimed = broker.discard_on_drop(id);
    let memory = broker.memory().reservation();
    let (page, metadata) = broker.fetch_page(id, (0, rows), &memory).await?;
    unclaimed.keep();
    Ok(Reply::stored(page, memory, &metadata, rows))
}

/// A live page, by offset or by token. Nothing is kept on the server.
#[utoipa::path(post, path = "/query/page", tag = "queries", request_body = PageBody, responses((status = 200, body = LivePage), Failed))]
pub(super) async fn page(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    RawQuery(misplaced): RawQuery,
    headers: HeaderMap,
    Body(body): Body<PageBody>,
) -> Result<Response, Failure> {
    if misplaced.is_some_and(|fields| !fields.is_empty()) {
        return Err(ErrorKind::BadRequest.error("a live page's fields go in the body, not in the query string").into());
    }
    let (query, page) = body.split(&app, &caller, &headers)?;
    let request = app.broker.accept(&query)?;
    Ok(Reply::live(app.broker.page_of(&request, &page).await?, request.memory))
}

/// How a page would be served, and which index would make it faster. The query is not run.
#[utoipa::path(post, path = "/query/explain", tag = "queries", params(Extent), request_body = PageBody, responses((status = 200, body = Explanation), Failed))]
pub(super) async fn explain(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(extent): Params<Extent>,
    headers: HeaderMap,
    Body(body): Body<PageBody>,
) -> Result<Json<Explanation>, Failure> {
    let (query, page) = body.split(&app, &caller, &headers)?;
    let page = (extent.whole != Some(true)).then_some(&page);
    Ok(Json(app.broker.explain(&app.broker.accept(&query)?, page).await?))
}
