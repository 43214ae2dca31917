//! A serving broker's rounds of the position indexes: it measures their backlogs, and folds them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::LOST;
use super::site::Site;
use crate::audit::Unwatched;
use crate::settings::keys;
use crate::shard::Server;
use crate::sql::IndexName;
use crate::{Broker, Result};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// A large fleet's round is long, and should not keep its servers busy.
const PAUSES_PER_ROUND: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Requests report the servers on which they find indexes. The others are looked at this often.
const SEARCH_PERIOD: Duration = Duration::from_secs(300);
/// Fewer are folded only once the writes have stopped.
const ENOUGH_CHANGES: u64 = 128;
/// A fold holds each change's id. A larger backlog is left to `riffle positions fold`.
const MOST_CHANGES: u64 = 2_000_000;

pub(crate) struct Upkeep {
    next_search: Instant,
    /// By server and index, as of the last round.
    pending: HashMap<(Arc<str>, IndexName), u64>,
    /// Servers on which a fold has failed, and when to try again.
    resting: HashMap<Arc<str>, Instant>,
}

impl Upkeep {
    /// `current` gives the broker that the last reload made.
    pub async fn run(current: impl Fn() -> Broker) {
        let mut upkeep =
            Self { next_search: Instant::now() + SEARCH_PERIOD, pending: HashMap::new(), resting: HashMap::new() };
        loop {
            let started = Instant::now();
            upkeep.round(&current()).await;
            tokio::time::sleep((started.elapsed() * PAUSES_PER_ROUND).clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    async fn round(&mut self, broker: &Broker) {
        let indexed = &broker.0.lasting.indexed_servers;
        let searches = self.next_search <= Instant::now();
        if searches {
            self.next_search = Instant::now() + SEARCH_PERIOD;
        } else if indexed.lock().is_empty() {
            return;
        }
        let (last_pending, mut sums) = (std::mem::take(&mut self.pending), BTreeMap::<String, [u64; 2]>::new());
        for server in broker.servers().unwrap_or_default().iter() {
            let was_indexed = indexed.lock().contains(&server.name);
            if !(searches || was_indexed) {
                continue;
            }
            match self.tend(broker, server, &last_pending).await {
                Ok(found) => {
                    let _ = if found.is_some() {
                        indexed.lock().insert(server.name.clone())
                    } else {
                        indexed.lock().remove(&server.name)
                    };
                    if let Some([pending, untrusted]) = found.or(was_indexed.then_some([0, 0])) {
                        let sum = sums.entry(server.primary.label().to_owned()).or_default();
                        *sum = [sum[0] + pending, sum[1] + untrusted];
                    }
                }
                Err(error) => tracing::debug!(%error, "the position indexes could not be read"),
            }
        }
        for (shard, [pending, untrusted]) in sums {
            metrics::gauge!("riffle_positions_pending", "shard" => shard.clone()).set(pending as f64);
            metrics::gauge!("riffle_positions_untrusted", "shard" => shard).set(untrusted as f64);
        }
    }

    /// Gives the changes that were pending and the indexes that cannot be trusted, if the server has any index.
    async fn tend(
        &mut self,
        broker: &Broker,
        server: &Arc<Server>,
        last_pending: &HashMap<(Arc<str>, IndexName), u64>,
    ) -> Result<Option<[u64; 2]>> {
        let site = Site::new(broker, server.clone(), &Unwatched)?;
        let (all, mut pending, mut untrusted) = (site.list().await?, 0, 0);
        for listed in &all {
            let Ok(opened) = site.open(listed).await? else {
                untrusted += 1;
                continue;
            };
            let (status, key) = (&opened.status, (server.name.clone(), listed.name.clone()));
            (pending, untrusted) = (pending + status.pending, untrusted + u64::from(!status.is_sealed));
            let is_due = status.pending >= ENOUGH_CHANGES
                || (status.pending > 0 && last_pending.get(&key) == Some(&status.pending))
                || if status.is_sealed {
                    status.folded.is_none() && last_pending.contains_key(&key)
                } else {
                    status.seal != LOST
                };
            self.pending.insert(key, status.pending);
            let may_fold = broker.settings().flag(keys::FOLD_POSITIONS)
                && self.resting.get(&server.name).is_none_or(|until| *until <= Instant::now());
            if !is_due || !may_fold || status.pending > MOST_CHANGES {
                continue;
            }
            let outcome = match site.fold(opened).await {
                Ok(true) => "ok",
                Ok(false) => "overtaken",
                Err(error) => {
                    tracing::warn!(error = error.to_string(), "a position index could not be folded");
                    let rest = if error.kind().is_transient() { LEAST_PAUSE } else { SEARCH_PERIOD };
                    self.resting.insert(server.name.clone(), Instant::now() + rest);
                    "failed"
                }
            };
            metrics::counter!("riffle_positions_folds_total", "outcome" => outcome).increment(1);
        }
        Ok((!all.is_empty()).then_some([pending, untrusted]))
    }
}
