//! The configured brokers, and the order in which to try them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::http::HeaderMap;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use moka::sync::Cache;
use url::Url;

use super::broker::{Broker, parse_url};
use super::message::{FORWARD_HOST, FORWARD_PORT};
use crate::error::fail;
use crate::settings::keys;
use crate::store::ResultId;
use crate::tls::{self, Verify};
use crate::{ErrorKind, Result, Settings};

const REMEMBERED_RESULTS: u64 = 100_000;
/// Short, so that it is the proxy that closes an idle connection, and never the broker just as it is reused.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Fleet {
    pub brokers: Vec<Arc<Broker>>,
    /// The broker that last served each result. It is only a hint.
    pub holders: Cache<ResultId, Arc<Broker>>,
    turn: AtomicUsize,
}

impl Fleet {
    pub fn new(urls: &[String], settings: &Settings) -> Result<Self> {
        let mut urls = urls.iter().map(|url| parse_url(url)).collect::<Result<Vec<_>>>()?;
        urls.sort();
        urls.dedup();
        if urls.is_empty() {
            fail!(Settings, "the proxy has no brokers; give each one with --broker URL");
        }
        let timeout = settings.duration(keys::PROXY_TIMEOUT);
        let client = client(&urls, timeout, settings)?;
        let brokers = urls.into_iter().map(|url| Arc::new(Broker::new(url, client.clone(), timeout))).collect();
        Ok(Self { brokers, holders: Cache::new(REMEMBERED_RESULTS), turn: AtomicUsize::new(0) })
    }

    /// Checks each broker on its own schedule, so that a slow one delays no other. Runs until it is dropped.
    pub async fn watch_health(&self, period: Duration) {
        let watch = |broker: Arc<Broker>| async move {
            loop {
                broker.check_health().await;
                tokio::time::sleep(period).await;
            }
        };
        join_all(self.brokers.iter().cloned().map(watch)).await;
    }

    pub async fn any_ready(&self) -> bool {
        self.any_after_checks(Broker::is_ready, |_| true).await
    }

    /// The ready brokers, starting from the next in turn. The others follow, since one may just have come back.
    pub fn in_turn(&self) -> Vec<Arc<Broker>> {
        let (mut ready, others): (Vec<_>, Vec<_>) = self.brokers.iter().cloned().partition(|broker| broker.is_ready());
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len());
        ready.rotate_left(first.unwrap_or(0));
        ready.extend(others);
        ready
    }

    /// The brokers at the address in `FORWARD_HOST` and `FORWARD_PORT`, if the request has those.
    pub async fn named_by(&self, headers: &HeaderMap) -> Result<Option<Vec<Arc<Broker>>>> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let (host, port) = match (text(FORWARD_HOST), text(FORWARD_PORT).map(str::parse::<u16>).transpose()) {
            (None, Ok(None)) => return Ok(None),
            (Some(host), Ok(port)) => (host, port),
            _ => fail!(BadRequest, "FORWARD_HOST and FORWARD_PORT should be a reply's brokerHost and brokerPort"),
        };
        if !self.any_after_checks(|broker| broker.is_at(host, port), |broker| !broker.has_advertised()).await {
            fail!(BadRequest, "FORWARD_HOST and FORWARD_PORT name none of this proxy's brokers; leave them out");
        }
        Ok(Some(self.brokers.iter().filter(|broker| broker.is_at(host, port)).cloned().collect()))
    }

    /// Whether any broker is `wanted`. Before saying no, checks the `doubtful` ones, which may just have started.
    async fn any_after_checks(&self, wanted: impl Fn(&Broker) -> bool, doubtful: fn(&Broker) -> bool) -> bool {
        let mut checks = FuturesUnordered::new();
        for broker in self.brokers.iter().filter(|broker| doubtful(broker)) {
            checks.push(broker.check_health());
        }
        while !self.brokers.iter().any(|broker| wanted(broker)) {
            if checks.next().await.is_none() {
                return false;
            }
        }
        true
    }
}

fn client(urls: &[Url], connect_timeout: Duration, settings: &Settings) -> Result<reqwest::Client> {
    // With no TLS to verify, the proxy also starts on a machine that has no certificates.
    let verify = if urls.iter().any(|url| url.scheme() == "https") { Verify::IssuerAndName } else { Verify::Nothing };
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client_config(verify, settings.text(keys::TLS_CA), None)?)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(connect_timeout)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build()
        .map_err(|error| ErrorKind::Settings.error(error).at("the proxy's HTTP client"))
}
