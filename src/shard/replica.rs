//! Proves how far a replica can be behind.
//!
//! What a replica says of its own lag is wrong on an idle primary, or when it has lost its primary. So the primary's
//! position is sampled on the broker's clock, and the lag is the age of the newest sample that the replica has applied.
//! If either server cannot be reached, that age simply grows.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Endpoint, Opening, Position, Session};
use crate::error::fail;
use crate::{ErrorKind, Result};

const SAMPLES_PER_LIMIT: u32 = 8;
const PERIODS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// Of a replica that is further behind than these cover, every other one is dropped.
const MOST_SAMPLES: usize = 1024;

pub(super) struct Replica {
    pub endpoint: Arc<Endpoint>,
    labels: [(&'static str, String); 2],
    state: Mutex<State>,
    /// Why its latest probe failed.
    problem: Mutex<Option<String>>,
}

/// A replica as it was last seen.
pub(crate) struct ReplicaStatus {
    pub address: String,
    pub lag: Option<Duration>,
    pub problem: Option<String>,
}

#[derive(Default)]
struct State {
    /// Those of the primary that it has yet to reach, oldest first.
    samples: VecDeque<(Instant, Position)>,
    /// It has every write from before this time.
    complete_at: Option<Instant>,
}

impl Position {
    pub(super) fn covers(&self, other: &Self) -> bool {
        other.progress.iter().all(|(stream, count)| self.progress.get(stream) >= Some(count))
    }

    fn is_ahead_of(&self, other: &Self) -> bool {
        other.progress.iter().any(|(stream, count)| self.progress.get(stream) > Some(count))
    }
}

impl Replica {
    pub fn new(shard: &str, address: &str, endpoint: Endpoint) -> Self {
        let labels = [("shard", shard.to_owned()), ("replica", address.to_owned())];
        Self { endpoint: Arc::new(endpoint), labels, state: Mutex::default(), problem: Mutex::default() }
    }

    /// Nothing if that is unknown, or a connection has failed since it was last seen to be well.
    pub fn lag(&self) -> Option<Duration> {
        self.state.lock().complete_at.filter(|_| !self.endpoint.site.has_failed.load(Relaxed)).map(|at| at.elapsed())
    }

    pub fn status(&self) -> ReplicaStatus {
        ReplicaStatus { address: self.labels[1].1.clone(), lag: self.lag(), problem: self.problem.lock().clone() }
    }

    pub fn count_read(&self) {
        metrics::counter!("riffle_replica_reads_total", &self.labels).increment(1);
    }

    /// Runs for as long as the replica is in the settings.
    pub async fn watch(replica: Weak<Self>, primary: Weak<Endpoint>, limit: Duration) {
        let period = (limit / SAMPLES_PER_LIMIT).clamp(PERIODS.0, PERIODS.1);
        while let Some((replica, primary)) = replica.upgrade().zip(primary.upgrade()) {
            let problem = replica.probe(&primary).await.err().map(|error| error.to_string());
            let last_problem = std::mem::replace(&mut *replica.problem.lock(), problem.clone());
            match &problem {
                _ if problem == last_problem => {}
                Some(problem) => tracing::warn!("{problem}"),
                None => tracing::info!("shard {}: its replica {} is back", replica.labels[0].1, replica.labels[1].1),
            }
            let lag = replica.lag().map_or(f64::INFINITY, |lag| lag.as_secs_f64());
            metrics::gauge!("riffle_replica_lag_seconds", &replica.labels).set(lag);
            drop((replica, primary));
            tokio::time::sleep(period).await;
        }
    }

    pub async fn probe(&self, primary: &Endpoint) -> Result<()> {
        let applied =
            position(&self.endpoint, true).await.inspect_err(|_| self.endpoint.site.has_failed.store(true, Relaxed))?;
        let sampled_at = Instant::now();
        let written = position(primary, false).await;

        let mut state = self.state.lock();
        if let Some(reason) = why_no_copy(&applied, written.as_ref().ok()) {
            *state = State::default();
            fail!(
                Settings,
                "shard {}: its replica {} is not used, because {reason}",
                self.labels[0].1,
                self.labels[1].1
            );
        }
        let mut proved = self.endpoint.site.applied.lock();
        if proved.as_ref().is_some_and(|proved| !applied.covers(proved)) {
            state.complete_at = None;
        }
        state.samples.extend(written.iter().map(|written| (sampled_at, written.clone())));
        if let Some(newest) = state.samples.iter().rposition(|(_, sample)| applied.covers(sample)) {
            state.complete_at = Some(state.samples[newest].0);
            *proved = state.samples.drain(..=newest).next_back().map(|(_, sample)| sample);
        }
        if state.samples.len() > MOST_SAMPLES {
            state.samples = state.samples.drain(..).step_by(2).collect();
        }
        self.endpoint.site.has_failed.store(false, Relaxed);
        written.map(drop)
    }
}

/// `written` was read after `applied`.
fn why_no_copy(applied: &Position, written: Option<&Position>) -> Option<&'static str> {
    match written {
        _ if !applied.is_replica => Some("it is not a copy of the shard: it is not replicating, or has been promoted"),
        None => None,
        Some(written) if written.progress.is_empty() => {
            Some("its lag cannot be proved: the shard must be a primary, and on MySQL have a binary log with GTIDs")
        }
        Some(written) if applied.identity != written.identity || applied.is_ahead_of(written) => {
            Some("it is not a copy of the shard: it follows another server, or its URL names another database")
        }
        Some(written) if !written.progress.keys().any(|stream| applied.progress.contains_key(stream)) => {
            Some("it is not a copy of the shard: it has none of the shard's writes")
        }
        Some(_) => None,
    }
}

async fn position(endpoint: &Endpoint, as_replica: bool) -> Result<Position> {
    let timeout = 2 * endpoint.site.health.connect_timeout;
    let ask = async {
        let session =
            Session::open(endpoint.side_permit(None).await, Arc::new(Opening { timeout, ..Opening::default() }));
        let position = session.position(as_replica).await;
        session.close().await;
        position
    };
    let late = |_| ErrorKind::Timeout.error(format_args!("shard {}: it does not answer", endpoint.name()));
    tokio::time::timeout(timeout, ask).await.map_err(late)?
}
