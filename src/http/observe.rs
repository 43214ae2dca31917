//! Gives each request an id, and logs and counts it.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::Instrument;

use super::Front;
use crate::Error;
use crate::store::ResultId;

const LATENCY_BUCKETS_SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];

/// What every reply to one request carries. A stored result takes the id of the request that made it.
#[derive(Clone)]
pub(super) struct Call {
    pub id: ResultId,
    pub broker_id: Option<String>,
    pub started: Instant,
}

tokio::task_local! {
    pub(super) static CALL: Call;
}

pub(super) async fn observe(State(front): State<Front>, request: Request, next: Next) -> Response {
    let broker_id = front.live.current().broker.as_ref().map(|broker| broker.origin().id.clone());
    let call = Call { id: ResultId::random(), broker_id, started: Instant::now() };
    let span = tracing::info_span!("request", id = %call.id, user = tracing::field::Empty);
    let (method, path, started) = (request.method().clone(), request.uri().path().to_owned(), call.started);
    let mut response = CALL.scope(call, next.run(request)).instrument(span.clone()).await;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let (status, elapsed) = (response.status().as_u16(), started.elapsed());
    let route = response.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str);
    let error = response.extensions().get::<Error>();
    let outcome = error.map_or_else(|| "ok".to_owned(), |error| format!("{:?}", error.kind()));
    metrics::counter!("riffle_requests_total", "route" => route.to_owned(), "outcome" => outcome).increment(1);
    metrics::histogram!("riffle_request_seconds", "route" => route.to_owned()).record(elapsed);
    let ms = elapsed.as_millis() as u64;
    span.in_scope(|| match error {
        Some(error) => tracing::info!(%method, path, status, ms, error = error.to_string(), "failed"),
        None if path.starts_with("/health") || path == "/metrics" => {}
        None => tracing::info!(%method, path, status, ms, "answered"),
    });
    response
}

/// Metrics are labelled by route, because paths hold ids.
pub(super) async fn name_route(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = next.run(request).await;
    route.map(|route| response.extensions_mut().insert(route));
    response
}

pub(super) fn install_metrics() -> PrometheusHandle {
    static HANDLE: OnceLock<PrometheusHandle> = OnceLock::new();
    let install = || {
        let recorder =
            PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS_SECONDS).expect("there are buckets").build_recorder();
        let (handle, kept) = (recorder.handle(), recorder.handle());
        let _ = metrics::set_global_recorder(recorder);
        // Samples pile up until they are folded into the buckets, and nobody may be scraping.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                kept.run_upkeep();
            }
        });
        handle
    };
    HANDLE.get_or_init(install).clone()
}
