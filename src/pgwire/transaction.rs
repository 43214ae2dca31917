//! Transactions and savepoints. They undo settings and cursors, since nothing else can change.

use std::sync::Arc;

use super::refusal;
use super::session::Session;
use crate::Result;
use crate::sql::{Dialect, lex};
use crate::wire::{Isolation, edited};

const MAX_SAVEPOINTS: usize = 1000;

impl Session<'_> {
    pub fn begin(&mut self, isolation: Option<Isolation>) -> Result<()> {
        self.client.begin(isolation.unwrap_or(self.isolation()))?;
        if self.saved.is_empty() { self.save("") } else { Ok(()) }
    }

    /// That of the open transaction, or else of the next.
    pub fn isolation(&self) -> Isolation {
        let default = || Isolation::named(self.state.current.known("default_transaction_isolation")?).ok();
        self.client.isolation().or_else(default).unwrap_or_default()
    }

    /// One shard's id would be of no use, so `pg_export_snapshot()` gives one for the snapshots of all.
    pub fn with_exported_snapshot(&self, sql: &str) -> Result<String> {
        let exports = |_: &_| sql.to_ascii_lowercase().contains("pg_export_snapshot");
        let Some(snapshots) = self.client.snapshots().filter(exports) else { return Ok(sql.to_owned()) };
        let (id, lexemes) = (format!("{:032X}", rand::random::<u128>()), lex(Dialect::Postgres, sql)?);
        let mut exported = self.port.exported.lock();
        exported.retain(|_, snapshots| snapshots.strong_count() > 0);
        let known = exported.iter().find(|(_, known)| known.as_ptr() == Arc::as_ptr(snapshots));
        let id = known.map_or(id, |((id, _), _)| id.clone());
        exported.insert((id.clone(), self.client.handle.user()), Arc::downgrade(snapshots));
        let call = |(at, run): (usize, &[crate::sql::Lexeme])| {
            let first = at.checked_sub(2).filter(|before| lexemes[*before].is("pg_catalog")).unwrap_or(at);
            let is_call = run[0].is("pg_export_snapshot") && &sql[run[1].range.start..run[2].range.end] == "()";
            is_call.then(|| {
                (lexemes[first].range.start..run[2].range.end, format!("(SELECT '{id}'::text AS pg_export_snapshot)"))
            })
        };
        Ok(edited(sql, 0..sql.len(), lexemes.windows(3).enumerate().filter_map(call).collect()))
    }

    pub fn import_snapshot(&mut self, id: &str) -> Result<()> {
        let found = self
            .port
            .exported
            .lock()
            .get(&(id.to_owned(), self.client.handle.user()))
            .and_then(|found| found.upgrade());
        let invalid = || refusal("22023", format_args!("invalid snapshot identifier: \"{id:.40}\""));
        self.client.share_snapshots(found.ok_or_else(invalid)?)
    }

    pub fn check_in_transaction(&self, what: &str) -> Result<()> {
        if self.saved.is_empty() {
            Err(refusal("25P01", format_args!("{what} can only be used in transaction blocks")))
        } else {
            Ok(())
        }
    }

    pub fn save(&mut self, name: &str) -> Result<()> {
        if self.saved.len() > MAX_SAVEPOINTS {
            return Err(refusal("54000", format_args!("a transaction may have {MAX_SAVEPOINTS} open savepoints")));
        }
        self.saved.push((name.to_owned(), self.state.clone()));
        Ok(())
    }

    pub fn savepoint(&self, name: &str) -> Result<usize> {
        self.check_in_transaction("a savepoint")?;
        let found = self.saved.iter().rposition(|(saved, _)| saved == name).filter(|level| *level > 0);
        found.ok_or_else(|| refusal("3B001", format_args!("savepoint \"{name}\" does not exist")))
    }

    pub fn roll_back_to(&mut self, level: usize) {
        self.saved.truncate(level + 1);
        (self.state, self.has_failed) = (self.saved[level].1.clone(), false);
        self.cursors.retain(|_, cursor| cursor.depth <= level);
    }

    pub fn keep_down_to(&mut self, level: usize) {
        self.saved.truncate(level);
        self.cursors.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(level));
    }

    pub fn end(&mut self, commits: bool, chains: bool) -> Result<&'static str> {
        let commits = commits && !self.has_failed;
        if !commits && !self.saved.is_empty() {
            self.roll_back_to(0);
        }
        self.keep_down_to(0);
        self.state.current = self.state.lasting.clone();
        self.committed = self.state.clone();
        self.cursors.retain(|_, cursor| cursor.is_held);
        self.portals.clear();
        let isolation = self.client.isolation();
        self.client.end();
        if chains {
            self.begin(isolation)?;
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }
}
