//! One request's sessions on the shards that it reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use futures::future::{BoxFuture, join_all};

use super::Broker;
use crate::shard::{Opening, Session};

pub(super) struct Snapshot<'a> {
    pub broker: &'a Broker,
    /// Indexes among the broker's shards, parallel to `sessions`.
    pub shards: Vec<usize>,
    pub sessions: Vec<Session>,
    opening: Opening,
    side_trips: AtomicU64,
    side_rows: AtomicU64,
}

impl<'a> Snapshot<'a> {
    pub async fn open(broker: &'a Broker, shards: &[usize], opening: Opening) -> Self {
        Self::open_each(broker, shards, opening, |_, opening| opening).await
    }

    /// `for_shard` adds what is one shard's own to the common opening.
    pub async fn open_each(
        broker: &'a Broker,
        shards: &[usize],
        opening: Opening,
        for_shard: impl Fn(usize, Opening) -> Opening,
    ) -> Self {
        let mut sessions = Vec::new();
        for shard in shards {
            let own = Arc::new(for_shard(*shard, opening.clone()));
            sessions.push(Session::open(broker.shards()[*shard].permit().await, own));
        }
        Self { broker, shards: shards.to_vec(), sessions, opening, side_trips: 0.into(), side_rows: 0.into() }
    }

    /// Waits for the connections to go back, so that the request's next step can have the same ones.
    pub async fn close(self) {
        join_all(self.sessions.into_iter().map(Session::close)).await;
    }

    pub fn name(&self, session: usize) -> &'a str {
        &self.broker.shards()[self.shards[session]].name
    }

    /// Runs short work on another connection, because this snapshot's own may be in the middle of a stream. With no
    /// session named, the shards take turns.
    pub async fn aside<T>(
        &self,
        session: Option<usize>,
        work: impl for<'s> Fn(&'s Session) -> BoxFuture<'s, crate::Result<T>>,
    ) -> crate::Result<T> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let shard = &self.broker.shards()
            [self.shards[session.unwrap_or_else(|| TURN.fetch_add(1, Relaxed) % self.shards.len())]];
        let opening = Arc::new(Opening { watched: None, single_use: false, ..self.opening.clone() });
        loop {
            let side = Session::open(shard.side_permit().await, opening.clone());
            let outcome = work(&side).await;
            let (trips, rows) = side.traffic();
            self.side_trips.fetch_add(trips, Relaxed);
            self.side_rows.fetch_add(rows, Relaxed);
            // A dead connection empties its pool, so the next try has a new one.
            if !(side.was_reused()
                && outcome.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Unavailable))
            {
                return outcome;
            }
        }
    }

    /// The most statements that any one shard ran, and the rows that all of them sent.
    pub fn traffic(&self) -> (u64, u64) {
        let (trips, rows) =
            self.sessions.iter().map(Session::traffic).fold((0, 0), |all, one| (one.0.max(all.0), all.1 + one.1));
        (trips + self.side_trips.load(Relaxed), rows + self.side_rows.load(Relaxed))
    }

    pub fn reused_a_connection(&self) -> bool {
        self.sessions.iter().any(Session::was_reused)
    }
}
