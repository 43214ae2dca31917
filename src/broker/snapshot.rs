//! One request's sessions on the servers that it reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};

use super::route::Route;
use super::{Broker, Snapshots};
use crate::row::Batch;
use crate::shard::{Endpoint, Opening, Session};
use crate::sql::Statement;

pub(super) struct Snapshot<'a> {
    pub broker: &'a Broker,
    pub route: &'a Route,
    /// Places among the route's servers, parallel to `sessions`.
    pub servers: Vec<usize>,
    pub sessions: Vec<Session>,
    /// Where each session is, and its home.
    places: Vec<(Arc<Endpoint>, Option<String>)>,
    /// The most that any of them can be behind its primary. Nothing if they are all on primaries.
    pub lag: Option<Duration>,
    opening: Opening,
    side_trips: AtomicU64,
    side_rows: AtomicU64,
}

impl<'a> Snapshot<'a> {
    /// On primaries, for planning. A replica may lack a migration, and what is learnt here is cached.
    pub async fn open(broker: &'a Broker, route: &'a Route, servers: &[usize], opening: Opening) -> Self {
        Self::within((Duration::ZERO, None), (broker, route), servers, opening, |_, opening| opening).await
    }

    /// `for_server` adds what is one server's own to the common opening.
    pub async fn open_each(
        broker: &'a Broker,
        route: &'a Route,
        servers: &[usize],
        opening: Opening,
        for_server: impl Fn(usize, Opening) -> Opening,
    ) -> Self {
        Self::within((route.allowed_lag(), route.snapshots.as_deref()), (broker, route), servers, opening, for_server)
            .await
    }

    async fn within(
        (allowed_lag, held): (Duration, Option<&Snapshots>),
        (broker, route): (&'a Broker, &'a Route),
        servers: &[usize],
        opening: Opening,
        for_server: impl Fn(usize, Opening) -> Opening,
    ) -> Self {
        let (mut sessions, mut places, mut lag) = (Vec::new(), Vec::new(), None);
        let hold = |server: usize| held?.of(&route.servers[server].name);
        let choose = |server: &usize| match hold(*server) {
            Some(hold) => (hold.endpoint.clone(), None),
            None => route.servers[*server].choose(allowed_lag),
        };
        let chosen: Vec<_> = servers.iter().map(choose).collect();
        for (endpoint, _) in &chosen {
            endpoint.allow_for_recovery().await;
        }
        for (server, (endpoint, own_lag)) in servers.iter().zip(chosen) {
            let (own, login, sharer) =
                (for_server(*server, opening.clone()), route.login.as_ref(), route.sharer.as_ref());
            places.push((endpoint.clone(), own.home.clone()));
            sessions.push(match hold(*server) {
                Some(hold) => hold.session(login, sharer, own).await,
                None => Session::open(endpoint.permit(login, sharer).await, Arc::new(own)),
            });
            lag = lag.max(own_lag);
        }
        let (side_trips, side_rows) = Default::default();
        Self { broker, route, servers: servers.to_vec(), sessions, places, lag, opening, side_trips, side_rows }
    }

    /// Waits for the connections to go back, so that the request's next step can have the same ones.
    pub async fn close(self) {
        join_all(self.sessions.into_iter().map(Session::close)).await;
    }

    pub fn name(&self, session: usize) -> &'a str {
        &self.route.servers[self.servers[session]].name
    }

    /// Runs short work on another connection, because this snapshot's own may be in the middle of a stream. With no
    /// session named, the shards take turns.
    pub async fn aside<T>(
        &self,
        session: Option<usize>,
        work: impl for<'s> Fn(&'s Session) -> BoxFuture<'s, crate::Result<T>>,
    ) -> crate::Result<T> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let session = session.unwrap_or_else(|| TURN.fetch_add(1, Relaxed) % self.places.len());
        loop {
            let side = self.detach(session).await;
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

    /// Opens a session on another connection to the same place, which may outlive the request.
    pub fn detach(&self, session: usize) -> impl Future<Output = Session> + use<> {
        let ((endpoint, home), login) = (self.places[session].clone(), self.route.login.clone());
        let opening = Arc::new(Opening { watched: None, single_use: false, home, ..self.opening.clone() });
        async move { Session::open(endpoint.side_permit(login.as_ref()).await, opening) }
    }

    pub fn is_on_replica(&self, session: usize) -> bool {
        !Arc::ptr_eq(&self.places[session].0, &self.route.servers[self.servers[session]].primary)
    }

    /// Nothing if the primary of that session's replica does not answer.
    pub async fn ask_primary(&self, session: usize, statement: Statement) -> Option<Batch> {
        let primary = Some(&self.route.servers[self.servers[session]].primary).filter(|primary| !primary.is_down())?;
        let opening = Opening { timeout: self.opening.timeout, ..Opening::default() };
        Session::open(primary.side_permit(self.route.login.as_ref()).await, Arc::new(opening))
            .fetch_ahead(statement)
            .await
            .ok()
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
