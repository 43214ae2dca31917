//! Times a session's statements, and gives them up when its link is dead.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::{Instant, sleep_until};

use super::State;
use crate::shard::Stamp;
use crate::shard::pool::Permit;
use crate::{Error, ErrorKind, Result};

/// A snapshot waits for no one lock as long as this. A pooled connection that has begun none by then is given up for a new one.
const POOLED_BEGIN_TIME: Duration = Duration::from_secs(2);

pub(super) struct Watchdog<'a> {
    permit: &'a Permit,
    state: &'a Arc<State>,
    started: Instant,
    stamp: OnceLock<Shared<BoxFuture<'static, Result<Stamp>>>>,
}

impl<'a> Watchdog<'a> {
    pub fn new(permit: &'a Permit, state: &'a Arc<State>) -> Self {
        Self { permit, state, started: Instant::now(), stamp: OnceLock::new() }
    }

    /// The same stamp, which also fails if the link is given up first.
    pub fn follow(&self, stamp: BoxFuture<'static, Result<Stamp>>) -> BoxFuture<'static, Result<Stamp>> {
        let (stamp, mut lost) = (self.stamp.get_or_init(|| stamp.shared()).clone(), self.state.lost.subscribe());
        Box::pin(async move {
            let lost = async { lost.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()) };
            tokio::select! {
                biased;
                stamp = stamp => stamp,
                Some(error) = lost => Err(error),
            }
        })
    }

    /// Drops the work if the link dies under it.
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.state.busy.lock().1 = Some(Instant::now());
        let outcome = tokio::select! {
            biased;
            done = work => Ok(done),
            error = self.until_dead() => Err(error),
        };
        let busy_time = self.state.busy_time();
        *self.state.busy.lock() = (busy_time, None);
        outcome
    }

    /// Never returns once the snapshot has begun.
    pub async fn until_begun_or_dead(&self) -> Error {
        tokio::select! {
            biased;
            _ = self.begun() => std::future::pending().await,
            error = self.until_dead() => error,
        }
    }

    async fn begun(&self) {
        match self.stamp.get() {
            Some(stamp) => drop(stamp.clone().await),
            None => std::future::pending().await,
        }
    }

    async fn until_dead(&self) -> Error {
        let (pool, state) = (&self.permit.pool, self.state);
        if !pool.engine().can_be_probed() {
            return std::future::pending().await;
        }
        let backend = || self.stamp.get()?.clone().now_or_never()?.ok()?.backend;
        let progress = || (!state.is_held_back.load(Relaxed)).then(|| state.rows.load(Relaxed));
        let overdue = async {
            sleep_until(self.started + POOLED_BEGIN_TIME).await;
            if !state.reused.load(Relaxed) || self.begun().now_or_never().is_some() {
                std::future::pending::<()>().await;
            }
        };
        let error = tokio::select! {
            error = pool.site.health.until_dead(pool.engine(), &pool.prober, backend, progress) => error,
            () = overdue => ErrorKind::Unavailable.error("a pooled connection has gone silent"),
        };
        state.lost.send_replace(Some(error.clone()));
        error
    }

    pub fn record(&self, error: Option<Error>) {
        let label = &self.permit.pool.site.label;
        metrics::histogram!("riffle_server_seconds", "shard" => label.clone()).record(self.state.busy_time());
        if let Some(error) = error {
            metrics::counter!("riffle_server_errors_total", "shard" => label.clone(), "kind" => format!("{:?}", error.kind())).increment(1);
        }
    }
}
