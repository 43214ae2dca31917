//! One broker: its address, its health, and requests to it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use futures::stream;
use tokio::sync::watch;
use url::Url;

use super::message::{Outgoing, end_to_end};
use crate::error::fail;
use crate::settings::mask_url;
use crate::{Error, ErrorKind, Result};

/// After this many health checks in a row have timed out, the requests that wait on a broker are given up.
const CHECKS_UNTIL_SILENT: u32 = 3;

pub(super) struct Broker {
    /// The URL's origin, for messages and metrics.
    pub name: String,
    url: Url,
    client: reqwest::Client,
    check_timeout: Duration,
    health: watch::Sender<Health>,
}

#[derive(Default)]
struct Health {
    /// Unknown until the first check.
    ready: Option<bool>,
    timed_out_checks: u32,
    /// The `brokerHost` and `brokerPort` of its replies, which need not be its URL's.
    advertised: Option<(String, u16)>,
}

/// A request that got no reply.
pub(super) struct Failure {
    pub error: Error,
    /// Whether the broker may have received the request.
    pub delivered: bool,
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    let is_origin = |url: &Url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && is_origin(&url) => Ok(url),
        _ => fail!(Settings, "the broker \"{}\" should be http(s)://HOST[:PORT]", mask_url(text)),
    }
}

impl Broker {
    pub fn new(url: Url, client: reqwest::Client, check_timeout: Duration) -> Self {
        Self { name: url.origin().ascii_serialization(), url, client, check_timeout, health: watch::Sender::default() }
    }

    pub fn is_ready(&self) -> bool {
        self.health.borrow().ready == Some(true)
    }

    pub fn has_advertised(&self) -> bool {
        self.health.borrow().advertised.is_some()
    }

    /// Whether this is the broker's configured or advertised address.
    pub fn is_at(&self, host: &str, port: Option<u16>) -> bool {
        let health = self.health.borrow();
        let advertised = health.advertised.as_ref().map(|(host, port)| (host.as_str(), *port));
        let configured = self.url.host_str().zip(self.url.port_or_known_default());
        let bare = |host: &str| host.trim_matches(['[', ']']).to_ascii_lowercase();
        let matches = |(own_host, own_port)| bare(own_host) == bare(host) && port.is_none_or(|port| port == own_port);
        advertised.into_iter().chain(configured).any(matches)
    }

    pub async fn check_health(&self) {
        let request = self.prepare(&Outgoing::new(Method::GET, "/health/ready"));
        let reply = request.timeout(self.check_timeout).send().await;
        let timed_out = reply.as_ref().is_err_and(reqwest::Error::is_timeout);
        let advertised = reply.as_ref().ok().and_then(|reply| advertised(reply.headers()));
        self.health.send_modify(|health| {
            health.timed_out_checks = if timed_out { health.timed_out_checks.saturating_add(1) } else { 0 };
            health.advertised = advertised.or(health.advertised.take());
        });
        match reply {
            Ok(reply) => self.set_ready(reply.status().is_success(), reply.status()),
            Err(error) => self.set_ready(false, root_cause(&error)),
        }
    }

    /// Gives the reply as soon as its head arrives. Dropping it hangs up on the broker, which cancels the work.
    pub async fn send(self: &Arc<Self>, request: &Outgoing) -> Result<Response, Failure> {
        let mut reply = self.unless_silent(self.prepare(request).send()).await?;
        let (status, headers) = (reply.status(), end_to_end(std::mem::take(reply.headers_mut())));
        // An error here cuts the client's connection, so that half a body never looks whole.
        let chunks = stream::try_unfold((self.clone(), reply), |(broker, mut reply)| async move {
            let chunk = broker.unless_silent(reply.chunk()).await.map_err(|failure| failure.error)?;
            Ok::<_, Error>(chunk.map(|chunk| (chunk, (broker, reply))))
        });
        let mut response = Response::new(Body::from_stream(chunks));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    /// Takes only the path and query from the request, so that nothing in it can choose the server.
    fn prepare(&self, request: &Outgoing) -> reqwest::RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(request.uri.path());
        url.set_query(request.uri.query());
        self.client.request(request.method.clone(), url).headers(request.headers.clone()).body(request.body.clone())
    }

    /// A query may rightly take an hour, so it is the health checks that tell a slow broker from a frozen one.
    async fn unless_silent<T>(&self, exchange: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
        let mut health = self.health.subscribe();
        let already_silent = health.borrow().timed_out_checks >= CHECKS_UNTIL_SILENT;
        let (cause, delivered) = tokio::select! {
            biased;
            _ = health.wait_for(|health| health.timed_out_checks >= CHECKS_UNTIL_SILENT) => {
                ("its health checks time out".to_owned(), !already_silent)
            }
            outcome = exchange => match outcome {
                Ok(value) => return Ok(value),
                Err(error) => (root_cause(&error), !error.is_connect()),
            },
        };
        if !delivered {
            self.set_ready(false, &cause);
        }
        let error = ErrorKind::Unavailable.error(format_args!("broker {} does not answer: {cause}", self.name));
        Err(Failure { error, delivered })
    }

    fn set_ready(&self, ready: bool, cause: impl std::fmt::Display) {
        metrics::gauge!("riffle_proxy_broker_ready", "broker" => self.name.clone()).set(u8::from(ready));
        match (self.health.send_if_modified(|health| health.ready.replace(ready) != Some(ready)), ready) {
            (true, true) => tracing::info!(broker = self.name, "a broker is ready"),
            (true, false) => tracing::warn!(broker = self.name, %cause, "a broker is not ready"),
            (false, _) => {}
        }
    }
}

fn advertised(headers: &HeaderMap) -> Option<(String, u16)> {
    let text = |name| headers.get(name)?.to_str().ok();
    Some((text("x-riffle-broker-host")?.to_owned(), text("x-riffle-broker-port")?.parse().ok()?))
}

/// The outer errors say only that a request failed, and quote a URL that may hold SQL.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
