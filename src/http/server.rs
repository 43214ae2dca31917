//! What a broker and the proxy both put before their routes: TLS, limits, access, logs, liveness and metrics.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_LENGTH;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::normalize_path::NormalizePath;
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::{Failure, admin, error_response, guard, observe};
use crate::listen::{GREETING_TIME, Listener, Shutdown};
use crate::reload::Live;
use crate::settings::keys;
use crate::{ErrorKind, Result};

const SMALL_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Front {
    pub(super) live: Live,
    pub(super) metrics: PrometheusHandle,
    shutdown: Shutdown,
}

impl Front {
    pub fn new(live: Live, shutdown: Shutdown) -> Self {
        Self { live, metrics: observe::install_metrics(), shutdown }
    }

    pub fn scheme(&self) -> &'static str {
        if self.live.current().tls.is_some() { "https" } else { "http" }
    }

    pub async fn serve(self, listener: Listener, routes: Router) {
        let panicked =
            |_| error_response(&ErrorKind::Internal.error("Riffle failed on this request; its log says where"));
        let router = Router::new()
            .route("/health/live", get(admin::live))
            .route("/metrics", get(admin::metrics))
            .with_state(self.clone())
            .fallback_service(routes)
            .layer(CatchPanicLayer::custom(panicked))
            .layer(from_fn_with_state(self.shutdown.clone(), report_draining))
            .layer(from_fn_with_state(self.clone(), guard::admit))
            .layer(from_fn(read_small_body))
            .layer(from_fn_with_state(self.clone(), observe::observe))
            .layer(RequestBodyTimeoutLayer::new(GREETING_TIME));
        let service = NormalizePath::trim_trailing_slash(router);
        let handle = |stream| {
            let (service, tls, shutdown) =
                (service.clone(), self.live.current().tls.clone().map(TlsAcceptor::from), self.shutdown.clone());
            let mut stream = Box::pin(TimeoutWriter::new(stream));
            stream.as_mut().set_timeout_pinned(Some(self.live.current().settings.duration(keys::STALL_TIMEOUT)));
            async move {
                let Some(tls) = tls else { return converse(stream, service, shutdown).await };
                if let Ok(Ok(stream)) = tokio::time::timeout(GREETING_TIME, tls.accept(stream)).await {
                    converse(stream, service, shutdown).await;
                }
            }
        };
        listener.serve(self.shutdown.clone(), handle).await;
    }
}

/// When the client hangs up, the request's work is dropped, which cancels its statements.
async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, service: NormalizePath<Router>, shutdown: Shutdown) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(4 * GREETING_TIME);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    if shutdown.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// If a request is refused with its body unread, the connection closes under the client's next request.
async fn read_small_body(request: Request, next: Next) -> Result<Response, Failure> {
    let length = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let Some(length @ 1..=SMALL_BODY_BYTES) = length else { return Ok(next.run(request).await) };
    let (parts, body) = request.into_parts();
    let bytes = axum::body::to_bytes(body, length).await.map_err(|error| ErrorKind::BadRequest.error(error))?;
    Ok(next.run(Request::from_parts(parts, bytes.into())).await)
}

async fn report_draining(State(shutdown): State<Shutdown>, request: Request, next: Next) -> Response {
    if shutdown.draining.is_cancelled() && matches!(request.uri().path(), "/health" | "/health/ready") {
        return (axum::http::StatusCode::SERVICE_UNAVAILABLE, "DRAINING").into_response();
    }
    next.run(request).await
}
