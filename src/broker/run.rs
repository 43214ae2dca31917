//! Runs a request in one snapshot, and again if its plan, its aim or a connection fails in a way that another may not.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attempt::Setback;
use super::prepare::Prepared;
use super::range::{Found, Range};
use super::{Broker, Pace, Request, Sink};
use crate::error::fail;
use crate::page::token::Token;
use crate::plan::{Gather, Joining, Window};
use crate::sql::Volatility;
use crate::{Error, ErrorKind, Result};

const MOST_ATTEMPTS: usize = 3;
/// For a migration to take the locks that an attempt gave up.
const PAUSE_FOR_LOCKS: Duration = Duration::from_millis(20);
pub(super) const RANDOM_ROWS: &str = "a random order or filter differs for each live page; store the result with doPaginate=true, or print it with --all";

/// How a request was answered. The names are part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Summary {
    pub shape: String,
    pub strategy: String,
    pub shards: usize,
    pub round_trips: u64,
    pub rows_fetched: u64,
    pub stale_ms: u64,
    pub time_used_ms: u64,
}

impl Broker {
    /// Sends the answer to the sink, from the row at `offset` to the end.
    pub(crate) async fn stream(
        &self,
        request: &Request,
        offset: u64,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> Result<Summary> {
        Ok(self.run(request, &Range { skip: offset, ..Range::WHOLE }, pace, sink).await?.1)
    }

    /// Sends the whole answer, and gives the number of rows that it would have with no LIMIT or OFFSET.
    pub(crate) async fn stream_and_count(&self, request: &Request, sink: &mut dyn Sink) -> Result<u64> {
        let mut unlimited = request.clone();
        let Window { offset, limit } = std::mem::take(&mut unlimited.window);
        let range = Range { skip: offset, rows: limit, with_total: true, ..Range::WHOLE };
        let (found, _) = self.run(&unlimited, &range, Pace::Long, sink).await?;
        found.total.ok_or_else(|| ErrorKind::Internal.error("the rows were not counted"))
    }

    pub(super) async fn run(
        &self,
        request: &Request,
        range: &Range,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> Result<(Found, Summary)> {
        // Boxed, since it is large and each caller's future would otherwise hold a copy on the stack.
        let outcome = self.in_time(request, pace, Box::pin(self.despite_outages(request, range, pace, sink))).await;
        self.log_if_slow(&request.running, outcome.as_ref().map(|(_, summary)| summary));
        outcome
    }

    /// Leaves out each server that turns out to be down, for as long as the query may not need it.
    async fn despite_outages(
        &self,
        request: &Request,
        range: &Range,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> Result<(Found, Summary)> {
        if pace == Pace::Long && !sink.may_stay_short() {
            match self.try_to_be_long(request) {
                Err(error) if error.wants_room() => self.wait_for_room(request).await?,
                outcome => outcome?,
            }
        }
        let mut request = Cow::Borrowed(request);
        loop {
            match self.attempts(&request, range, pace, sink).await {
                Ok(done) => return sink.finish().await.map(|()| done),
                // The servers that are left may lack what the settings name.
                Err(error) if error.kind() == ErrorKind::Settings => {
                    return Err(request.route.outage.clone().unwrap_or(error));
                }
                Err(error) => request = Cow::Owned(request.around(&error).ok_or(error)?),
            }
        }
    }

    async fn attempts(
        &self,
        request: &Request,
        range: &Range,
        pace: Pace,
        sink: &mut dyn Sink,
    ) -> Result<(Found, Summary)> {
        let (mut request, mut attempts_left, mut may_guess) = (Cow::Borrowed(request), MOST_ATTEMPTS, true);
        loop {
            let prepared = self.prepare(&request).await?;
            if range.is_page && prepared.plan.row_volatility == Volatility::Random {
                fail!(Unsupported, "{RANDOM_ROWS}");
            }
            if let Some(joining) = other_joining(&request, &prepared, range) {
                request = Cow::Owned(request.with_joining(joining));
                continue;
            }
            self.hold_snapshots(&request).await?;
            request.memory.refund(u64::MAX);
            match Box::pin(self.attempt(&request, &prepared, (range, pace), may_guess, sink)).await {
                Ok(done) => return Ok(done),
                Err(Setback::Missed) => may_guess = false,
                Err(Setback::Locked(error)) => make_way_for_migrations(&request, error).await?,
                Err(Setback::Cramped) => self.wait_for_room(&request).await?,
                Err(Setback::Stale(error)) if attempts_left > 1 => {
                    attempts_left -= 1;
                    tracing::debug!(%error, "trying again");
                }
                Err(Setback::Overflowed(error))
                    if request.joining == Joining::Pulled && request.text.has_word("count") =>
                {
                    self.prepare(&request.with_joining(Joining::Counted)).await.map_err(|_| error)?;
                    prepared.overflows.store(true, Relaxed);
                    request = Cow::Owned(request.with_joining(Joining::Counted));
                }
                Err(Setback::Stale(error) | Setback::Overflowed(error) | Setback::Failed(error)) => return Err(error),
            }
        }
    }
}

/// A token that a gathered join gave must resume in one, and a count that has been too large to gather is pulled.
fn other_joining(request: &Request, prepared: &Prepared, range: &Range) -> Option<Joining> {
    if request.joining != Joining::Pulled {
        return None;
    }
    if matches!(range.from, Token::Offset(_)) && prepared.plan.method.gather().is_some_and(Gather::is_led) {
        return Some(Joining::Gathered);
    }
    prepared.overflows.load(Relaxed).then_some(Joining::Counted)
}

/// Migrations on two shards can each wait for a request that waits for the other, and no one server sees that deadlock.
/// So a request that meets a lock lets go of every shard while it waits.
async fn make_way_for_migrations(request: &Request, locked: Error) -> Result<()> {
    if request.lock_timeout.is_some_and(|timeout| request.started.elapsed() >= timeout) {
        return Err(locked);
    }
    tokio::time::sleep(PAUSE_FOR_LOCKS).await;
    Ok(())
}
