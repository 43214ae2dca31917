//! One front door for several brokers.
//!
//! ```text
//! a query                      ──▶ the next ready broker, or another if that one fails
//! a stored result              ──▶ each broker in turn, until one has it
//! a listing, change or sweep   ──▶ every broker, with the replies merged
//! ```
//!
//! The proxy holds no users and no results. It passes credentials on, and connects only to the configured brokers.

mod broker;
mod every;
mod fleet;
mod message;
mod one;
mod sweeper;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use every::Listing;
use fleet::Fleet;
use message::Outgoing;
use sweeper::Sweeper;
use tokio_util::task::AbortOnDropHandle;

use crate::error::fail;
use crate::http::error_response;
use crate::settings::keys;
use crate::store::ResultId;
use crate::{Result, Settings};

/// Serves every path. Starts the health checks and the sweeps on the current runtime; they stop with the router.
pub(crate) fn router(brokers: &[String], settings: &Settings) -> Result<Router> {
    let fleet = Arc::new(Fleet::new(brokers, settings)?);
    let (sweeper, health_period) = (Sweeper::new(settings)?, settings.duration(keys::PROXY_HEALTH_PERIOD));
    let tended = fleet.clone();
    let chores = tokio::spawn(async move {
        tokio::join!(tended.watch_health(health_period), sweeper.run(&tended));
    });
    let max_body_bytes = 4 * settings.number(keys::MAX_SQL_BYTES) as usize;
    let proxy = Arc::new(Proxy { fleet, max_body_bytes, _chores: AbortOnDropHandle::new(chores) });
    let handle =
        move |request| async move { proxy.serve(request).await.unwrap_or_else(|error| error_response(&error)) };
    Ok(Router::new().fallback(handle))
}

struct Proxy {
    fleet: Arc<Fleet>,
    max_body_bytes: usize,
    _chores: AbortOnDropHandle<()>,
}

enum Route {
    Health,
    Stored(ResultId),
    List(Listing),
    ChangeSettings,
    Sweep,
    ListRunning,
    Cancel,
    AnyBroker,
}

impl Route {
    fn of(method: &Method, path: &str) -> Self {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        match (method, segments.as_slice()) {
            (_, ["health"] | ["health", "ready"]) => Self::Health,
            (&Method::GET, ["query", "resultStore"]) => Self::List(Listing::StarTree),
            (&Method::GET, ["responseStore"]) => Self::List(Listing::Pinot),
            (&Method::DELETE, ["responseStore"]) => Self::Sweep,
            (&Method::GET, ["queries"]) => Self::ListRunning,
            (&Method::DELETE, ["query", _]) => Self::Cancel,
            (&Method::POST, ["cluster", "configs" | "reload"]) => Self::ChangeSettings,
            (_, ["query", "resultStore", id] | ["query", id, _] | ["responseStore", id, ..]) => {
                id.parse().map_or(Self::AnyBroker, Self::Stored)
            }
            _ => Self::AnyBroker,
        }
    }
}

impl Proxy {
    async fn serve(&self, request: Request) -> Result<Response> {
        let (fleet, route) = (&self.fleet, Route::of(request.method(), request.uri().path()));
        let named = fleet.named_by(request.headers()).await?;
        let request = Outgoing::read(request, self.max_body_bytes).await?;
        match (route, named) {
            (Route::Health, None) if fleet.any_ready().await => Ok("OK".into_response()),
            (Route::Health, None) => fail!(Unavailable, "no broker is ready"),
            (Route::Stored(id), named) => one::find(fleet, id, named.as_deref().unwrap_or_default(), &request).await,
            (Route::ChangeSettings, _) => every::change_settings(fleet, request).await,
            (Route::ListRunning, _) => every::list_running(fleet, request).await,
            (Route::Cancel, _) => every::cancel(fleet, request).await,
            (Route::Sweep, _) => every::sweep(fleet, request).await,
            (Route::List(listing), None) => every::list(fleet, listing, request).await,
            (Route::AnyBroker, None) => one::spread(&fleet.in_turn(), &request).await,
            (Route::Health | Route::List(_) | Route::AnyBroker, Some(named)) => one::spread(&named, &request).await,
        }
    }
}
