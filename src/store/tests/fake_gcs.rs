//! The part of Cloud Storage's XML API that the store uses, on loopback.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use bytes::Bytes;
use parking_lot::Mutex;

pub const TOKEN: &str = "dummy-gcs-token";
/// Small, so that listings take several requests.
const LISTING_PAGE: usize = 2;

type Objects = Arc<Mutex<BTreeMap<String, Bytes>>>;

/// Gives the endpoint. The server stops with the test's runtime.
pub async fn start() -> String {
    let routes = Router::new().route("/{bucket}", get(list)).route("/{bucket}/{*name}", any(object));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let app = routes.layer(DefaultBodyLimit::disable()).with_state(Objects::default());
    tokio::spawn(axum::serve(listener, app).into_future());
    endpoint
}

async fn object(
    State(objects): State<Objects>,
    Path((_, name)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let authorization = headers["authorization"].to_str().unwrap();
    if authorization != format!("Bearer {TOKEN}") {
        let reply = format!("{authorization} is refused <Error><Code>InvalidToken</Code>{authorization}</Error>");
        return (StatusCode::UNAUTHORIZED, reply).into_response();
    }
    let version = [("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
    let mut objects = objects.lock();
    if method == Method::PUT {
        objects.insert(name, body);
        return version.into_response();
    }
    let Some(bytes) = objects.get(&name).cloned() else { return StatusCode::NOT_FOUND.into_response() };
    if method == Method::DELETE {
        objects.remove(&name);
        return StatusCode::NO_CONTENT.into_response();
    }
    let Some(range) = headers.get("range") else { return (version, bytes).into_response() };
    let (first, last) = range.to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
    let (first, last) = (first.parse().unwrap(), last.parse::<usize>().unwrap().min(bytes.len() - 1));
    if first > last {
        return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
    }
    let content_range = [("content-range", format!("bytes {first}-{last}/{}", bytes.len()))];
    (StatusCode::PARTIAL_CONTENT, version, content_range, bytes.slice(first..=last)).into_response()
}

async fn list(State(objects): State<Objects>, Query(query): Query<HashMap<String, String>>) -> String {
    let prefix = &query["prefix"];
    let entry = |(name, bytes): (&String, &Bytes)| match name.strip_prefix(prefix)?.split_once('/') {
        Some((folder, _)) if query.contains_key("delimiter") => {
            Some(format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"))
        }
        _ => Some(format!(
            "<Contents><Key>{name}</Key><Size>{}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>",
            bytes.len()
        )),
    };
    let entries: BTreeSet<String> = objects.lock().iter().filter_map(entry).collect();
    let after = query.get("continuation-token").cloned().unwrap_or_default();
    let page: Vec<_> = entries.into_iter().filter(|entry| hex::encode(entry) > after).take(LISTING_PAGE).collect();
    let token = |last| format!("<NextContinuationToken>{}</NextContinuationToken>", hex::encode(last));
    let next = page.get(LISTING_PAGE - 1).map(token).unwrap_or_default();
    format!("<ListBucketResult>{}{next}</ListBucketResult>", page.concat())
}
