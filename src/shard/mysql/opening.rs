//! Begins a session's snapshot, and reads its tables' definitions.
//!
//! On MySQL both can be left to the first statement, which saves a trip and half the server's work on a short page. With
//! autocommit off, its first read takes the snapshot, and its tripwire speaks for the definitions.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::modes::Modes;
use super::{Link, catalog, position, stage, tripwire};
use crate::Result;
use crate::shard::{Connection, Opening, Stamp};
use crate::sql::{Dialect, Name, Names};

const START: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
/// A firewall may have forgotten a connection that was idle for longer, and a trip of its own finds that out soonest.
const RECENT: Duration = Duration::from_secs(10);

/// A join can have 61.
const TABLES_PER_LOCK: usize = 60;

/// An opening that has not been sent.
pub(super) struct Deferred {
    pub names: Arc<Names>,
    fingerprint: Arc<OnceLock<String>>,
}

impl Deferred {
    pub fn report(&self, fingerprint: String) {
        let _ = self.fingerprint.set(fingerprint);
    }
}

/// A false condition that makes the server open and lock these tables. In a simpler one, it would run a view of one row.
pub(super) fn naming(tables: &[&Name]) -> String {
    let aliased = |(at, table): (usize, &&Name)| format!("{} t{at}", Dialect::MySql.quote_name(table));
    let tables: Vec<String> = tables.iter().enumerate().map(aliased).collect();
    format!("(0 AND EXISTS (SELECT 1 FROM DUAL WHERE false AND EXISTS (SELECT 1 FROM {})))", tables.join(", "))
}

/// SHOW keeps no lock, so without these a table could be swapped for another before the first statement reads it.
fn held_definitions(names: &Names) -> String {
    let tables: Vec<&Name> = catalog::defined(names).collect();
    let locks = tables.chunks(TABLES_PER_LOCK).map(|some| format!("; DO {}", naming(some)));
    locks.chain([catalog::definitions(names)]).collect()
}

impl Link {
    pub(super) async fn open(&mut self, opening: &Opening) -> Result<Stamp> {
        // Temporary tables go into the current database.
        if let Some(home) = &opening.home {
            self.enter(home).await?;
        }
        let (client, limits, deferrable) =
            (self.client_variables(opening), self.limits(opening), self.deferrable(opening));
        let mut text = self.variables.change_to(client, limits);
        // A read-only session could make no temporary tables.
        if deferrable.is_some() || !opening.stages.is_empty() {
            text += self.variables.begin_implicitly(deferrable.is_some());
        }
        self.tag = format!("{}{}", opening.tag.shared, self.variables.comments()).into();
        self.watched.clone_from(&deferrable);
        self.snapshots += u64::from(!self.keeps_snapshot);
        if let Some(names) = deferrable.filter(|_| text.is_empty() && self.last_script.elapsed() < RECENT) {
            let fingerprint = Arc::default();
            self.deferred = Some(Deferred { names, fingerprint: Arc::clone(&fingerprint) });
            return Ok(Stamp { late_fingerprint: Some(fingerprint), ..self.stamp() });
        }
        if !text.is_empty() && !opening.stages.is_empty() {
            self.script(std::mem::take(&mut text) + "DO 0").await?;
        }
        for stage in &opening.stages {
            stage::create(self, stage).await?;
        }
        if opening.freeze_clock {
            text += "SET timestamp = @@timestamp; ";
            self.undo += "; SET timestamp = DEFAULT";
        }
        text.extend(opening.is_on_replica.then(|| format!("{}; ", position::query(self, true))));
        text += if self.keeps_snapshot { "DO 0" } else { START };
        let definitions = if opening.definitions.is_some() { held_definitions } else { catalog::definitions };
        text.extend(opening.watched.as_deref().map(definitions));
        let mut results = self.script(text).await?;
        let replayed = opening.is_on_replica.then(|| position::take(self, &mut results, true));
        Ok(Stamp {
            fingerprint: opening.watched.as_ref().map(|_| catalog::fingerprint(&results)),
            replayed,
            ..self.stamp()
        })
    }

    /// Sends an opening that was deferred, for a statement that cannot stand for it.
    pub(super) async fn open_now(&mut self) -> Result<()> {
        if self.deferred.is_some() {
            self.open_after("").await?;
        }
        Ok(())
    }

    /// Runs a statement of Riffle's, and in the same trip any opening that was deferred. Gives that one's fingerprint.
    pub(super) async fn open_after(&mut self, statement: &str) -> Result<Option<String>> {
        let Some(deferred) = self.deferred.take() else { return self.script(statement.to_owned()).await.map(|_| None) };
        let separator = if statement.is_empty() { "" } else { "; " };
        let text = format!("{statement}{separator}{START}{}", held_definitions(&deferred.names));
        let fingerprint = catalog::fingerprint(&self.script(text).await?);
        deferred.report(fingerprint.clone());
        Ok(Some(fingerprint))
    }

    /// The names to watch, if a session that reads rows needs nothing else of its opening.
    fn deferrable(&self, opening: &Opening) -> Option<Arc<Names>> {
        let is_plain = opening.definitions.is_some()
            && opening.home.is_none()
            && opening.stages.is_empty()
            && !opening.freeze_clock
            && !opening.is_on_replica;
        let are_only_tables = |names: &Arc<Names>| {
            names.search == Default::default() && (1..=tripwire::MOST_TABLES).contains(&catalog::defined(names).count())
        };
        opening.watched.clone().filter(|names| is_plain && self.has_tripwires() && are_only_tables(names))
    }

    /// Nothing that these servers report proves that a shard is unchanged, so it has no version.
    fn stamp(&self) -> Stamp {
        Stamp {
            round_trip: Some(self.quickest_script),
            backend: Some(self.conn.id().into()),
            keeps_lasting_values: self.has_tripwires(),
            ..Stamp::default()
        }
    }

    /// The client's variables, with the modes that are to hold. Only a client's own ask for groups to be checked.
    fn client_variables(&mut self, opening: &Opening) -> Vec<(String, String)> {
        let (modes, mut variables): (Vec<_>, Vec<_>) =
            opening.settings.iter().cloned().partition(|(name, _)| name == "sql_mode");
        self.modes = match modes.last() {
            Some((_, own)) => Modes::of(own, opening.converts_dates),
            None => Modes { checks_groups: false, ..Modes::of(&self.servers_modes, opening.converts_dates) },
        };
        if !modes.is_empty() || self.modes.rejects_zero_dates {
            variables.push(("sql_mode".to_owned(), self.modes.list.clone()));
        }
        variables
    }

    /// The time is in whole seconds, so that most sessions have the same.
    fn limits(&self, opening: &Opening) -> String {
        let ours = Duration::from_secs(opening.timeout.as_secs().min(1_000_000) + 3);
        let (limit, lock_wait) =
            (self.own_timeout.map_or(ours, |own| own.min(ours)), opening.lock_wait.map_or("DEFAULT", |_| "1"));
        match self.is_mariadb {
            true => format!("max_statement_time = {}, lock_wait_timeout = {lock_wait}", limit.as_secs_f64()),
            false => format!("max_execution_time = {}, lock_wait_timeout = {lock_wait}", limit.as_millis()),
        }
    }
}
