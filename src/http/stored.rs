//! The routes of stored results, in StarTree's and Apache Pinot's spellings. Both reach the same results.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Params, Segment, flag};
use super::openapi::{Failed, StoredPage};
use super::reply::Reply;
use super::{App, Failure};
use crate::access::Caller;
use crate::export::{Encoder, Format};
use crate::store::Metadata;
use crate::{Error, ErrorKind, Result};

/// What an export holds at most: blocks that are read ahead, and for Parquet and Arrow a group of rows.
const EXPORT_BYTES: u64 = 8 << 20;
const TYPED_EXPORT_BYTES: u64 = 48 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Slice {
    /// The first row, from 0. Only `/responseStore` may leave it out.
    offset: Option<u64>,
    num_rows: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Export {
    /// `csv`, `csv-safe` (for spreadsheets), `jsonl`, `parquet` or `arrow`.
    #[param(example = "csv")]
    format: Option<String>,
    offset: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Whose {
    /// Lists only the caller's own results, which any user may do.
    #[serde(default, deserialize_with = "flag")]
    mine: Option<bool>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Failures {
    /// Takes in the caller's own results whose queries failed, for as long as the broker remembers them.
    #[serde(default, deserialize_with = "flag")]
    with_failed: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Sweep {
    /// Milliseconds since 1970. The default is now.
    expired_before: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listing {
    result_metadata_list: Vec<Listed>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Listed {
    request_id: String,
    broker_id: String,
    submission_time_ms: u64,
    expiration_time_ms: u64,
    /// Empty while the result is still being stored.
    response_metadata: Vec<Files>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Files {
    r#type: &'static str,
    num_rows: u64,
    data_file: String,
    metadata_file: String,
}

/// A page of a stored result.
#[utoipa::path(get, path = "/responseStore/{id}/results", tag = "stored", params(("id" = String, Path), Slice), responses((status = 200, body = StoredPage), Failed))]
pub(super) async fn page(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
    Params(slice): Params<Slice>,
) -> Result<Response, Failure> {
    let result = app.broker.results(&caller).readable(&id).await?;
    let rows = slice.num_rows.unwrap_or(app.broker.default_page_rows());
    let (_admitted, memory) = (app.broker.admit(caller.name.as_ref())?, app.broker.memory().reservation());
    let (page, metadata) = app.broker.fetch_page(result, (slice.offset.unwrap_or(0), rows), &memory).await?;
    Ok(Reply::stored(page, memory, &metadata, rows))
}

/// A page of a stored result. `offset` is required.
#[utoipa::path(get, path = "/query/{id}/results", tag = "stored", params(("id" = String, Path), Slice), responses((status = 200, body = StoredPage), Failed))]
pub(super) async fn page_for_startree(
    app: State<App>,
    caller: Extension<Caller>,
    id: Segment,
    slice: Params<Slice>,
) -> Result<Response, Failure> {
    slice.0.offset.ok_or_else(|| ErrorKind::BadRequest.error("the parameter offset is required"))?;
    page(app, caller, id, slice).await
}

/// What is known of a stored result.
#[utoipa::path(get, path = "/responseStore/{id}", tag = "stored", params(("id" = String, Path)), responses((status = 200, body = StoredPage), Failed))]
pub(super) async fn metadata(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
) -> Result<Json<Reply>, Failure> {
    let results = app.broker.results(&caller);
    let result = results.find(&id).await?;
    Ok(Json(Reply::described(&result, &caller, results.cut_export(&result))))
}

/// What is known of a stored result, as an array of one.
#[utoipa::path(get, path = "/query/{id}/metadata", tag = "stored", params(("id" = String, Path)), responses((status = 200, body = Vec<StoredPage>), Failed))]
pub(super) async fn metadata_for_startree(
    app: State<App>,
    caller: Extension<Caller>,
    id: Segment,
) -> Result<Json<[Reply; 1]>, Failure> {
    Ok(Json([metadata(app, caller, id).await?.0]))
}

/// The stored results, oldest first.
#[utoipa::path(get, path = "/responseStore", tag = "stored", params(Whose, Failures), responses((status = 200, body = Vec<StoredPage>), Failed))]
pub(super) async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(whose): Params<Whose>,
    Params(failures): Params<Failures>,
) -> Result<Json<Vec<Reply>>, Failure> {
    let results = app.broker.results(&caller);
    let sound = results.list(whose.mine == Some(true)).await?;
    let failed = if failures.with_failed == Some(true) { results.failed() } else { Vec::new() };
    let all = sound.iter().map(|result| (result, None)).chain(failed.iter().map(|(result, why)| (result, Some(why))));
    // One that fails between the two listings is in both, and the later entry wins.
    let by_age: BTreeMap<_, _> = all.map(|entry| ((entry.0.submitted_ms, entry.0.header.id), entry)).collect();
    let replies = by_age
        .into_values()
        .map(|(result, failure)| Reply::described(result, &caller, results.cut_export(result)).with_failure(failure));
    Ok(Json(replies.collect()))
}

/// The stored results, and where their files are.
#[utoipa::path(get, path = "/query/resultStore", tag = "stored", params(Whose), responses((status = 200, body = Listing), Failed))]
pub(super) async fn list_for_startree(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(whose): Params<Whose>,
) -> Result<Json<Listing>, Failure> {
    let r#type = if app.broker.results(&caller).are_in_memory() { "memory" } else { "fs" };
    let listed = |result: &Arc<Metadata>| {
        let folder = result.location.trim_end_matches('/');
        let files = |num_rows| Files {
            r#type,
            num_rows,
            data_file: format!("{folder}/"),
            metadata_file: format!("{folder}/manifest"),
        };
        Listed {
            request_id: result.header.id.to_string(),
            broker_id: result.origin.id.clone(),
            submission_time_ms: result.submitted_ms,
            expiration_time_ms: result.expires_ms,
            response_metadata: result.rows.map(files).into_iter().collect(),
        }
    };
    Ok(Json(Listing {
        result_metadata_list: app
            .broker
            .results(&caller)
            .list(whose.mine == Some(true))
            .await?
            .iter()
            .map(listed)
            .collect(),
    }))
}

/// Deletes a stored result, and cancels its query if that is still running.
#[utoipa::path(delete, path = "/responseStore/{id}", tag = "stored", params(("id" = String, Path), Failures), responses((status = 200, body = String), Failed))]
pub(super) async fn delete(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
    Params(failures): Params<Failures>,
) -> Result<String, Failure> {
    let results = app.broker.results(&caller);
    if !(failures.with_failed == Some(true) && results.forget_failed(&id).await?) {
        results.delete(&id).await?;
    }
    Ok(format!("Query Results for {id} deleted."))
}

/// The same as `DELETE /responseStore/{id}`.
#[utoipa::path(delete, path = "/query/resultStore/{id}", tag = "stored", params(("id" = String, Path)), responses((status = 200, body = String), Failed))]
pub(super) async fn delete_for_startree(
    app: State<App>,
    caller: Extension<Caller>,
    id: Segment,
) -> Result<String, Failure> {
    delete(app, caller, id, Params(Failures::default())).await
}

/// Deletes the results that expire before a time.
#[utoipa::path(delete, path = "/responseStore", tag = "stored", params(Sweep), responses((status = 200, body = String), Failed))]
pub(super) async fn sweep(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(sweep): Params<Sweep>,
) -> Result<String, Failure> {
    Ok(format!("Deleted {} expired response(s).", app.broker.results(&caller).sweep(sweep.expired_before).await?))
}

/// Streams a stored result as a file. If it fails part of the way, the connection is cut.
#[utoipa::path(get, path = "/query/{id}/export", tag = "stored", params(("id" = String, Path), Export), responses((status = 200, content_type = "*/*"), Failed))]
pub(super) async fn export(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Segment(id): Segment,
    Params(export): Params<Export>,
) -> Result<Response, Failure> {
    let format: Format = export.format.as_deref().unwrap_or("csv").parse()?;
    let (user, memory) = (caller.name.as_ref(), app.broker.memory().reservation());
    memory.spend((if format.is_typed() { TYPED_EXPORT_BYTES } else { EXPORT_BYTES }).min(memory.most_bytes()))?;
    let admitted = (app.broker.admit(user)?, app.broker.admit_long(user)?, memory);
    let (metadata, slices) =
        app.broker.results(&caller).scan(&id, export.offset.unwrap_or(0), format.is_typed()).await?;
    let writing = (Encoder::new(format, &metadata.header.columns)?, slices, admitted);
    let pieces = stream::try_unfold(Some(writing), async |writing| {
        let Some((mut encoder, mut slices, admitted)) = writing else { return Ok::<_, Error>(None) };
        let Some(slice) = slices.try_next().await? else { return Ok(Some((encoder.finish()?, None))) };
        slice.rows().try_for_each(|row| encoder.push_row(row))?;
        Ok(Some((encoder.take(), Some((encoder, slices, admitted)))))
    });
    let (span, note_cut) = (tracing::Span::current(), app.broker.results(&caller).watch_export(&metadata));
    let pieces = pieces.inspect_err(move |error| {
        note_cut(error);
        span.in_scope(|| tracing::warn!(error = error.to_string(), "an export was cut short"))
    });
    let name = format!("attachment; filename=\"{id}.{}\"", format.extension());
    Ok((
        [(header::CONTENT_TYPE, format.content_type()), (header::CONTENT_DISPOSITION, &name)],
        Body::from_stream(pieces),
    )
        .into_response())
}
