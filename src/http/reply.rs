//! Replies in Pinot's shape.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::observe::CALL;
use crate::access::Caller;
use crate::broker::Summary;
use crate::error::Clues;
use crate::memory::Reservation;
use crate::store::Metadata;
use crate::{Column, Error, ErrorKind, Page};

const COPIED_BYTES: usize = 128 << 10;

/// Pinot's clients expect these, though they mean nothing here.
const IDLE_COUNTERS: [&str; 27] = [
    "totalDocs",
    "numEntriesScannedInFilter",
    "numEntriesScannedPostFilter",
    "numSegmentsQueried",
    "numSegmentsProcessed",
    "numSegmentsMatched",
    "numConsumingSegmentsQueried",
    "numConsumingSegmentsProcessed",
    "numConsumingSegmentsMatched",
    "minConsumingFreshnessTimeMs",
    "numSegmentsPrunedByBroker",
    "numSegmentsPrunedByServer",
    "numSegmentsPrunedInvalid",
    "numSegmentsPrunedByLimit",
    "numSegmentsPrunedByValue",
    "brokerReduceTimeMs",
    "offlineThreadCpuTimeNs",
    "realtimeThreadCpuTimeNs",
    "offlineSystemActivitiesCpuTimeNs",
    "realtimeSystemActivitiesCpuTimeNs",
    "offlineResponseSerializationCpuTimeNs",
    "realtimeResponseSerializationCpuTimeNs",
    "offlineTotalCpuTimeNs",
    "realtimeTotalCpuTimeNs",
    "explainPlanNumEmptyFilterSegments",
    "explainPlanNumMatchAllFilterSegments",
    "cursorResultWriteTimeMs",
];

/// A query's answer or error. Pinot's other counters are present too, and are 0.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_table: Option<ResultTable>,
    exceptions: Vec<Exception>,
    /// The rows of the whole result. Absent while a result is still being stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    num_rows_result_set: Option<u64>,
    /// The first row's offset, where it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_rows: Option<u64>,
    #[serde(flatten)]
    #[schema(ignore)]
    live: Option<Live>,
    #[serde(flatten)]
    #[schema(ignore)]
    stored: Option<Stored>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Plan>,
    /// How old the remembered positions and totals were. Above 0 the page may be inexact.
    stale_ms: u64,
    time_used_ms: u64,
    request_id: Option<String>,
    broker_id: Option<String>,
    num_servers_queried: usize,
    num_servers_responded: usize,
    num_docs_scanned: u64,
    partial_result: bool,
    num_groups_limit_reached: bool,
    max_rows_in_join_reached: bool,
    segment_statistics: [u8; 0],
    trace_info: BTreeMap<String, String>,
    #[serde(flatten, serialize_with = "idle_counters")]
    #[schema(ignore)]
    idle: (),
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ResultTable {
    data_schema: DataSchema,
    rows: Vec<Vec<serde_json::Value>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct DataSchema {
    column_names: Vec<String>,
    column_data_types: Vec<String>,
    column_native_types: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Exception {
    error_code: u16,
    message: String,
    /// The database's advice, which also ends the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<SqlPosition>,
}

/// The place of a mistake in the request's `sql`, in Unicode code points from 0.
#[derive(Serialize, ToSchema)]
struct SqlPosition {
    offset: usize,
    length: usize,
}

impl From<&Error> for Exception {
    fn from(error: &Error) -> Self {
        let Clues { hint, position, .. } = error.clues();
        let position = position.map(|range| SqlPosition { offset: range.start, length: range.len() });
        Self { error_code: error.kind().pinot_code(), message: error.to_string(), hint, position }
    }
}

/// For diagnosis. Its values may change between releases.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Plan {
    shape: String,
    strategy: String,
    round_trips: u64,
    /// Every row that any shard sent for the request.
    rows_fetched: u64,
}

/// What a live page adds.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Live {
    #[serde(skip_serializing_if = "Option::is_none")]
    total_rows: Option<u64>,
    next_page_token: Option<String>,
    prev_page_token: Option<String>,
    /// The first row's token, on any page with rows.
    start_token: Option<String>,
    end_token: Option<String>,
}

/// What a stored result adds.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stored {
    /// The query string of the next page.
    next_offset_params: Option<String>,
    complete: bool,
    broker_host: String,
    broker_port: u16,
    submission_time_ms: u64,
    expiration_time_ms: u64,
    bytes_written: u64,
    cursor_fetch_time_ms: u64,
    /// The query, in the metadata and the listing that its owner asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    sql: Option<String>,
    /// Why the latest export from this broker was cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    export_failure: Option<String>,
}

fn idle_counters<S: serde::Serializer>((): &(), serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(IDLE_COUNTERS.map(|name| (name, 0)))
}

impl Reply {
    fn new() -> Self {
        let call = CALL.try_with(Clone::clone).ok();
        Self {
            time_used_ms: call.as_ref().map_or(0, |call| call.started.elapsed().as_millis() as u64),
            request_id: call.as_ref().map(|call| call.id.to_string()),
            broker_id: call.and_then(|call| call.broker_id),
            num_rows_result_set: Some(0),
            ..Self::default()
        }
    }

    fn of(summary: &Summary) -> Self {
        let Summary { shape, strategy, shards, round_trips, rows_fetched, stale_ms, .. } = summary.clone();
        Self {
            plan: (!shape.is_empty()).then_some(Plan { shape, strategy, round_trips, rows_fetched }),
            num_servers_queried: shards,
            num_servers_responded: shards,
            num_docs_scanned: rows_fetched,
            stale_ms,
            ..Self::new()
        }
    }

    pub fn whole(page: Page, memory: Arc<Reservation>) -> Response {
        Self { num_rows_result_set: Some(page.len), ..Self::of(&page.summary) }.with_rows(page, memory)
    }

    pub fn live(page: Page, memory: Arc<Reservation>) -> Response {
        let [start_token, end_token] = page.ends.clone().map_or([None, None], |ends| ends.map(Some));
        let live = Live {
            total_rows: page.total,
            next_page_token: page.next.clone(),
            prev_page_token: page.previous.clone(),
            start_token,
            end_token,
        };
        let reply = Self { offset: page.offset, num_rows: Some(page.len), live: Some(live), ..Self::of(&page.summary) };
        Self { num_rows_result_set: Some(page.len), ..reply }.with_rows(page, memory)
    }

    /// A stored result without its rows.
    pub fn described(metadata: &Metadata, caller: &Caller, cut_export: Option<Error>) -> Self {
        let mut reply = Self::metadata(metadata);
        if let Some(stored) = &mut reply.stored {
            stored.sql = metadata.header.sql.clone().filter(|_| metadata.header.owner == caller.name);
            stored.export_failure = cut_export.map(|error| error.to_string());
        }
        reply
    }

    pub fn with_failure(self, failure: Option<&Error>) -> Self {
        Self { exceptions: failure.map(Exception::from).into_iter().collect(), ..self }
    }

    fn metadata(metadata: &Metadata) -> Self {
        let summary: Summary = serde_json::from_value(metadata.header.summary.clone()).unwrap_or_default();
        let reply = Self::of(&summary);
        let stored = Stored {
            next_offset_params: None,
            complete: metadata.rows.is_some(),
            broker_host: metadata.origin.host.clone(),
            broker_port: metadata.origin.port,
            submission_time_ms: metadata.submitted_ms,
            expiration_time_ms: metadata.expires_ms,
            bytes_written: metadata.bytes,
            cursor_fetch_time_ms: reply.time_used_ms,
            sql: None,
            export_failure: None,
        };
        Self {
            num_rows_result_set: metadata.rows,
            offset: Some(0),
            num_rows: metadata.rows,
            stored: Some(stored),
            time_used_ms: summary.time_used_ms,
            request_id: Some(metadata.header.id.to_string()),
            broker_id: Some(metadata.origin.id.clone()),
            ..reply
        }
    }

    pub fn stored(page: Page, memory: Arc<Reservation>, metadata: &Metadata, asked_rows: u64) -> Response {
        let mut reply = Self { offset: page.offset, num_rows: Some(page.len), ..Self::metadata(metadata) };
        let next = page.offset.unwrap_or(0).saturating_add(page.len);
        if let Some(stored) =
            reply.stored.as_mut().filter(|_| page.len > 0 && metadata.rows.is_none_or(|rows| next < rows))
        {
            stored.next_offset_params = Some(format!("offset={next}&numRows={asked_rows}"));
        }
        reply.with_rows(page, memory)
    }

    /// The rows are JSON already, so they are spliced in and never parsed.
    fn with_rows(self, page: Page, memory: Arc<Reservation>) -> Response {
        // Inside a string its quotes would be escaped, so this can only be the real field.
        const NO_ROWS: &str = "\"rows\":[]";
        let each = |text: fn(&Column) -> String| page.columns.iter().map(text).collect();
        let data_schema = DataSchema {
            column_names: each(|column| column.name.clone()),
            column_data_types: each(Column::data_type),
            column_native_types: each(|column| column.native_type.clone()),
        };
        let envelope = Self { result_table: Some(ResultTable { data_schema, rows: Vec::new() }), ..self }.to_json();
        let (before, after) =
            envelope.split_at(envelope.find(NO_ROWS).expect("it was just written") + NO_ROWS.len() - 1);
        memory.keep(page.json.len() as u64);
        if page.json.len() <= COPIED_BYTES {
            return respond(StatusCode::OK, -1, [before.as_bytes(), &page.json, after.as_bytes()].concat().into());
        }
        let (rows, length) = (Bytes::from_owner(Unsent { json: page.json, _memory: memory }), envelope.len());
        // In pieces, so that a compressor makes no second copy of it all.
        let pieces = rows.chunks(COPIED_BYTES).map(|piece| rows.slice_ref(piece));
        let pieces: Vec<Bytes> =
            [before.to_owned().into()].into_iter().chain(pieces).chain([after.to_owned().into()]).collect();
        let mut response = respond(
            StatusCode::OK,
            -1,
            Body::from_stream(futures::stream::iter(pieces.into_iter().map(Ok::<_, Error>))),
        );
        response.headers_mut().insert(header::CONTENT_LENGTH, (length + rows.len()).into());
        response
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

/// A reply counts against the memory budget until its last byte has been written.
struct Unsent {
    json: Vec<u8>,
    _memory: Arc<Reservation>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn respond(status: StatusCode, error_code: i32, body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::HeaderName::from_static("x-pinot-error-code"), error_code.into()),
    ];
    (status, headers, body).into_response()
}

pub(crate) fn error_response(error: &Error) -> Response {
    let (kind, error_code) = (error.kind(), error.kind().pinot_code());
    let reply = Reply::new().with_failure(Some(error));
    let status = StatusCode::from_u16(kind.http_status()).expect("every kind has a valid status");
    let mut response = respond(status, error_code.into(), reply.to_json().into());
    let (name, value) = match kind {
        ErrorKind::Unauthenticated => (header::WWW_AUTHENTICATE, Some("Bearer realm=\"riffle\"")),
        _ => (header::RETRY_AFTER, matches!(kind, ErrorKind::NotReady | ErrorKind::Busy).then_some("1")),
    };
    response.headers_mut().extend(value.map(|value| (name, HeaderValue::from_static(value))));
    response.extensions_mut().insert(error.clone());
    response
}

/// An error that a handler can return.
pub(super) struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        error_response(&self.0)
    }
}
