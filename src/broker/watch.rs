//! Confirms, in each request's snapshot, that the definitions which its plan was made from still hold.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::schema::{OnServer, Schema};
use super::snapshot::Snapshot;
use crate::Result;
use crate::shard::{Opening, Session};
use crate::sql::{Member, Name, Names, Search};

/// Some of one server's definitions.
pub(super) struct Watch {
    pub names: Arc<Names>,
    pub fingerprint: String,
    pub locked: Arc<[Name]>,
    /// The last version at which the server still had this fingerprint.
    pub confirmed: Mutex<Option<String>>,
}

/// A fingerprint that is brought in vain costs a fraction of the trip to fetch one.
const BUSY_REQUESTS: u32 = 4;

pub(super) struct Churn {
    has_versions: bool,
    /// For how many more requests the servers count as busy.
    busy_for: AtomicU32,
    /// How many requests in a row found most servers changed.
    most_changed: AtomicU32,
}

impl Churn {
    pub fn new(has_versions: bool) -> Self {
        Self { has_versions, busy_for: 0.into(), most_changed: 0.into() }
    }

    /// Then waiting to learn that nothing changed is not worth a trip.
    pub fn always_changes(&self) -> bool {
        self.most_changed.load(Relaxed) > 1 || !self.has_versions
    }

    fn note(&self, changed: usize, servers: usize) {
        let (busy_for, streak) = (self.busy_for.load(Relaxed), self.most_changed.load(Relaxed));
        self.busy_for.store(if changed > 0 { BUSY_REQUESTS } else { busy_for.saturating_sub(1) }, Relaxed);
        self.most_changed.store(if 2 * changed > servers { streak.saturating_add(1) } else { 0 }, Relaxed);
    }
}

impl OnServer {
    /// The watch for a request that reads only this shard of the server, if any, and whether a narrower could be made.
    pub fn watch(&self, only: Option<&Member>) -> (Arc<Watch>, bool) {
        let only = only.filter(|_| !self.whole.names.members.is_empty());
        let narrow = only.and_then(|member| self.narrow.lock().get(&member.name).cloned());
        let could_narrow = only.is_some() && narrow.is_none();
        (narrow.unwrap_or_else(|| self.whole.clone()), could_narrow)
    }

    /// Makes a watch of one logical shard, so that its requests neither lock nor look at the others' tables.
    pub async fn narrow_to(&self, member: &Member, session: &Session) -> Result<()> {
        let is_of = |member: &Member, name: &Name| {
            member.schema.as_ref().is_none_or(|schema| name.schema.as_ref() == Some(schema))
                && (!self.is_numbered(name) || member.tables.values().any(|table| *table == name.name))
        };
        let others: HashSet<&Name> = self
            .whole
            .names
            .members
            .iter()
            .filter(|name| !is_of(member, name) && !is_of(&self.members.home, name))
            .collect();
        let is_kept =
            |name: &&Name| !others.contains(name) && !others.contains(&Name { schema: None, name: name.name.clone() });
        let members = self.whole.names.members.iter().filter(is_kept).cloned().collect();
        let names = Arc::new(Names { members, search: Search::default(), ..(*self.whole.names).clone() });
        // It is the plan's only if the whole is still the plan's afterwards.
        let fingerprint = session.fingerprint(names.clone()).await?;
        if session.fingerprint(self.whole.names.clone()).await? == self.whole.fingerprint {
            let locked = self.whole.locked.iter().filter(is_kept).cloned().collect();
            self.narrow
                .lock()
                .insert(member.name.clone(), Arc::new(Watch { names, fingerprint, locked, confirmed: None.into() }));
        }
        Ok(())
    }

    fn is_numbered(&self, name: &Name) -> bool {
        self.whole.names.search.prefixes.iter().any(|prefix| name.name.starts_with(prefix))
            && self
                .members
                .groups
                .values()
                .flatten()
                .any(|member| member.tables.values().any(|table| *table == name.name))
    }
}

impl Schema {
    /// For a session that only looks at this server's definitions.
    pub fn at_home(&self, server: usize, opening: Opening) -> Opening {
        Opening { home: self.servers[server].members.home.schema.clone(), ..opening }
    }

    /// For one whose snapshot is to be checked. On a busy server it brings its fingerprint along, and saves a trip.
    pub fn watching(&self, server: usize, watch: &Watch, opening: Opening) -> Opening {
        let is_busy = self.churn.busy_for.load(Relaxed) > 0 || !self.churn.has_versions;
        Opening {
            watched: (is_busy && !self.needs_second_look).then(|| watch.names.clone()),
            ..self.at_home(server, opening)
        }
    }

    /// For one that reads rows.
    pub fn locking(&self, server: usize, watch: &Watch, opening: Opening) -> Opening {
        let definitions = Some(watch.fingerprint.clone());
        Opening { locked: watch.locked.clone(), definitions, ..self.watching(server, watch, opening) }
    }

    /// `watches` are parallel to the snapshot's sessions.
    pub async fn is_current(&self, snapshot: &Snapshot<'_>, watches: &[Arc<Watch>]) -> Result<bool> {
        let verdicts = try_join_all(watches.iter().enumerate().map(|(index, watch)| async move {
            let stamp = snapshot.sessions[index].stamp().await?;
            let is_unchanged = stamp.version.is_some() && stamp.version == *watch.confirmed.lock();
            if is_unchanged && !self.needs_second_look {
                return Ok((true, false));
            }
            let fingerprint = match stamp.fingerprint.filter(|_| !self.needs_second_look) {
                Some(fingerprint) => fingerprint,
                None => snapshot.aside(Some(index), |side| Box::pin(side.fingerprint(watch.names.clone()))).await?,
            };
            let is_current = fingerprint == watch.fingerprint;
            if is_current {
                *watch.confirmed.lock() = stamp.version;
            }
            Ok::<_, crate::Error>((is_current, !is_unchanged))
        }))
        .await?;
        self.churn.note(verdicts.iter().filter(|(_, has_changed)| *has_changed).count(), verdicts.len());
        Ok(verdicts.iter().all(|(is_current, _)| *is_current))
    }
}
