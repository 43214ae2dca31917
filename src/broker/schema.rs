//! What all the shards' catalogs agree on for a query's names, and whether that still holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::snapshot::Snapshot;
use crate::error::fail;
use crate::plan::Text;
use crate::shard::Session;
use crate::sql::{Catalog, Names, Table, TableColumn, TableKind};
use crate::{ErrorKind, Result};

pub(super) struct Schema {
    pub catalog: Catalog,
    /// Columns that some shard lacks or defines differently, each with a sentence that says how.
    pub differences: Vec<(String, String)>,
    pub watched: Arc<Names>,
    /// By shard.
    pub fingerprints: BTreeMap<usize, String>,
    /// The last version at which each shard still had its fingerprint.
    confirmed: Mutex<BTreeMap<usize, String>>,
    /// How many requests in a row found some shard changed, and most shards changed.
    some_changed: AtomicU32,
    most_changed: AtomicU32,
}

impl Schema {
    pub async fn load(snapshot: &Snapshot<'_>, text: &Text, mut names: Names) -> Result<Self> {
        let is_sharded = snapshot.sessions.len() > 1;
        let found = loop {
            let found = snapshot.sessions[0].catalog(names.clone()).await?;
            let known = names.clone();
            for table in
                found.tables.values().filter(|table| is_sharded && !snapshot.broker.0.layout.is_replicated(table))
            {
                if let TableKind::View(definition) = &table.kind {
                    let more = text.view_names(definition);
                    names.tables.extend(more.tables);
                    names.functions.extend(more.functions);
                }
            }
            if names == known {
                break found;
            }
        };
        names.tables.retain(|name| found.tables.contains_key(name));
        let watched = Arc::new(names);
        // The fingerprint comes first, so that a change in between is noticed later.
        let read = async |session: &Session| {
            Ok::<_, crate::Error>((
                session.fingerprint(watched.clone()).await?,
                session.catalog((*watched).clone()).await?,
            ))
        };
        let (fingerprints, catalogs): (Vec<String>, Vec<Catalog>) =
            try_join_all(snapshot.sessions.iter().map(read)).await?.into_iter().unzip();
        let mut schema = Self {
            catalog: catalogs[0].clone(),
            differences: Vec::new(),
            watched,
            fingerprints: snapshot.shards.iter().copied().zip(fingerprints).collect(),
            confirmed: Mutex::default(),
            some_changed: 0.into(),
            most_changed: 0.into(),
        };
        for (session, catalog) in catalogs.iter().enumerate().skip(1) {
            schema.merge(catalog, [snapshot.name(0), snapshot.name(session)])?;
        }
        for (shard, session) in snapshot.shards.iter().zip(&snapshot.sessions) {
            schema.confirmed.get_mut().extend(session.stamp().await?.version.map(|version| (*shard, version)));
        }
        Ok(schema)
    }

    fn merge(&mut self, other: &Catalog, [first, shard]: [&str; 2]) -> Result<()> {
        for (name, table) in self.catalog.tables.iter_mut().filter(|(_, table)| table.kind != TableKind::System) {
            let Some(theirs) = other.tables.get(name) else {
                fail!(UnknownTable, "shard {shard}: there is no table {name}, which shard {first} has");
            };
            if table.kind != theirs.kind {
                fail!(ShardsDiffer, "{name} is defined differently on shards {first} and {shard}");
            }
            let defined = |table: &Table, name: &str| {
                let column = table.columns.iter().find(|column| column.name == name);
                column.map_or_else(
                    || "missing".to_owned(),
                    |column| format!("{} {}", column.type_name, column.collation).trim().to_owned(),
                )
            };
            for TableColumn { name: column, .. } in
                table.columns.iter().chain(&theirs.columns).filter(|column| !column.hidden)
            {
                let (ours, theirs) = (defined(table, column), defined(theirs, column));
                if ours != theirs {
                    self.differences.push((
                        column.clone(),
                        format!("{name}.{column} is {ours} on shard {first}, but {theirs} on shard {shard}"),
                    ));
                }
            }
            let alike: Vec<String> = table
                .columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| defined(table, name) == defined(theirs, name))
                .collect();
            table
                .unique_keys
                .retain(|key| theirs.unique_keys.contains(key) && key.iter().all(|column| alike.contains(column)));
            table.references.retain(|reference| theirs.references.contains(reference));
            table.steady &= theirs.steady;
            for column in &mut table.columns {
                column.not_null &= theirs.columns.iter().any(|other| other.name == column.name && other.not_null);
            }
        }
        for (name, theirs) in &other.functions {
            let function = self.catalog.functions.entry(name.clone()).or_insert_with(|| theirs.clone());
            function.volatility = function.volatility.max(theirs.volatility);
            function.user_defined |= theirs.user_defined;
        }
        Ok(())
    }

    /// A column that is half-way through a migration troubles only the queries that read it.
    pub fn check_agreement(&self, text: &Text) -> Result<()> {
        let has_view = self.catalog.tables.values().any(|table| matches!(table.kind, TableKind::View(_)));
        match self.differences.iter().find(|(column, _)| has_view || text.may_read(column)) {
            Some((_, difference)) => {
                Err(ErrorKind::ShardsDiffer.error(format_args!("the shards' columns differ: {difference}")))
            }
            None => Ok(()),
        }
    }

    /// Whether every shard of the snapshot still has these definitions.
    pub async fn is_current(&self, snapshot: &Snapshot<'_>) -> Result<bool> {
        let verdicts = try_join_all((0..snapshot.sessions.len()).map(|index| async move {
            let (shard, stamp) = (&snapshot.shards[index], snapshot.sessions[index].stamp().await?);
            if stamp.version.is_some() && stamp.version.as_ref() == self.confirmed.lock().get(shard) {
                return Ok((true, false));
            }
            let fingerprint = match stamp.fingerprint {
                Some(fingerprint) => fingerprint,
                None => snapshot.aside(Some(index), |side| Box::pin(side.fingerprint(self.watched.clone()))).await?,
            };
            let is_current = Some(&fingerprint) == self.fingerprints.get(shard);
            self.confirmed.lock().extend(stamp.version.filter(|_| is_current).map(|version| (*shard, version)));
            Ok::<_, crate::Error>((is_current, true))
        }))
        .await?;
        let changed = verdicts.iter().filter(|(_, has_changed)| *has_changed).count();
        for (streak, goes_on) in [(&self.some_changed, changed > 0), (&self.most_changed, 2 * changed > verdicts.len())]
        {
            streak.store(if goes_on { streak.load(Relaxed).saturating_add(1) } else { 0 }, Relaxed);
        }
        Ok(verdicts.iter().all(|(is_current, _)| *is_current))
    }

    /// Then the next snapshot should bring its fingerprint along, and save a trip.
    pub fn is_busy(&self) -> bool {
        self.some_changed.load(Relaxed) > 0 || self.confirmed.lock().is_empty()
    }

    /// Then waiting to learn that nothing changed is not worth a trip.
    pub fn always_changes(&self) -> bool {
        self.most_changed.load(Relaxed) > 1 || self.confirmed.lock().is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        let columns: usize = self.catalog.tables.values().map(|table| table.columns.len()).sum();
        1024 + 256 * (columns + self.watched.functions.len())
            + self.fingerprints.values().map(String::len).sum::<usize>()
    }
}
