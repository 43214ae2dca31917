//! What all the shards' catalogs agree on for a query's names, and whether that still holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::snapshot::Snapshot;
use crate::error::fail;
use crate::plan::{self, Text};
use crate::settings::keys;
use crate::shard::Session;
use crate::sql::{Catalog, Guard, Name, Names, Table, TableColumn, TableKind};
use crate::{ErrorKind, Result};

pub(super) struct Schema {
    pub catalog: Catalog,
    /// Columns that some shard lacks or defines differently, each with a sentence that says how.
    pub differences: Vec<(String, String)>,
    /// Sentences about what differs among the shards and only limits plans: keys, NOT NULLs and the order of columns.
    pub warnings: Vec<String>,
    pub watched: Arc<Names>,
    /// By shard.
    pub fingerprints: BTreeMap<usize, String>,
    pub locked: BTreeMap<usize, Arc<[Name]>>,
    needs_second_look: bool,
    /// The last version at which each shard still had its fingerprint.
    confirmed: Mutex<BTreeMap<usize, String>>,
    /// How many requests in a row found some shard changed, and most shards changed.
    some_changed: AtomicU32,
    most_changed: AtomicU32,
}

impl Schema {
    pub async fn load(snapshot: &Snapshot<'_>, text: &Text, mut names: Names) -> Result<Self> {
        let (is_sharded, layout) = (snapshot.sessions.len() > 1, &snapshot.broker.0.layout);
        let found = loop {
            let found = snapshot.sessions[0].catalog(names.clone()).await?;
            let known = names.clone();
            for table in found.tables.values().filter(|_| is_sharded) {
                let is_unread = layout.is_replicated(table) && matches!(table.kind, TableKind::View(_));
                for definition in table.definitions().filter(|_| !is_unread) {
                    let text = Text::of_definition(text.dialect, definition, text.limits);
                    let more = text.map(|text| plan::names(&text)).unwrap_or_default();
                    names.tables.extend(more.tables);
                    names.functions.extend(more.functions);
                }
            }
            if names == known {
                break found;
            }
        };
        names.tables.retain(|name| found.tables.contains_key(name));
        let is_deep = |catalog: &Catalog| catalog.tables.values().any(|table| table.is_deep);
        let mut watched = Arc::new(Names { is_deep: is_deep(&found), ..names });
        let (mut fingerprints, mut catalogs) = read_each(snapshot, &watched).await?;
        if !watched.is_deep && catalogs.iter().any(is_deep) {
            Arc::make_mut(&mut watched).is_deep = true;
            (fingerprints, catalogs) = read_each(snapshot, &watched).await?;
        }
        let mut schema = Self {
            catalog: catalogs[0].clone(),
            differences: Vec::new(),
            warnings: Vec::new(),
            watched,
            locked: snapshot.shards.iter().copied().zip(catalogs.iter().map(tables_to_lock)).collect(),
            needs_second_look: false,
            fingerprints: snapshot.shards.iter().copied().zip(fingerprints).collect(),
            confirmed: Mutex::default(),
            some_changed: 0.into(),
            most_changed: 0.into(),
        };
        for (session, catalog) in catalogs.iter().enumerate().skip(1) {
            schema.merge(catalog, [snapshot.name(0), snapshot.name(session)])?;
        }
        let is_inlined =
            |name| is_sharded && schema.catalog.tables.get(name).is_some_and(|table| layout.inlines(table));
        let mut tables = catalogs.iter().flat_map(|catalog| &catalog.tables);
        schema.needs_second_look = tables.any(|(name, table)| table.guard == Guard::SecondLook && !is_inlined(name));
        if !snapshot.broker.settings().flag(keys::TRUST_FOREIGN_KEYS) {
            schema.catalog.tables.values_mut().for_each(|table| table.references.clear());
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
            if table.kind != theirs.kind || table.policies != theirs.policies {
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
            let order = |table: &Table| {
                table
                    .columns
                    .iter()
                    .filter(|column| !column.hidden)
                    .map(|column| column.name.clone())
                    .collect::<Vec<_>>()
            };
            let [our_order, their_order] = [&*table, theirs].map(order);
            table.columns_differ |= our_order != their_order;
            if our_order != their_order && BTreeSet::from_iter(&our_order) == BTreeSet::from_iter(&their_order) {
                self.warnings.push(format!(
                    "{name} has its columns in another order on shard {shard} than on shard {first}, \
                     so * follows shard {first} and its whole row cannot be read as one value"
                ));
            }
            let alike: Vec<String> = table
                .columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| defined(table, name) == defined(theirs, name))
                .collect();
            let [ours, others] = [&*table, theirs].map(constraints);
            let lost = |what| format!("{name} has {what} on some shards only, so Riffle does not rely on it");
            self.warnings.extend(ours.symmetric_difference(&others).map(lost));
            table
                .unique_keys
                .retain(|key| theirs.unique_keys.contains(key) && key.iter().all(|column| alike.contains(column)));
            table.references.retain(|reference| theirs.references.contains(reference));
            table.steady &= theirs.steady;
            table.is_sealed |= theirs.is_sealed;
            for column in &mut table.columns {
                column.not_null &= theirs.columns.iter().any(|other| other.name == column.name && other.not_null);
            }
        }
        for (name, theirs) in &other.functions {
            let function = self.catalog.functions.entry(name.clone()).or_insert_with(|| theirs.clone());
            function.volatility = function.volatility.max(theirs.volatility);
            function.user_defined |= theirs.user_defined;
            function.runs_sql |= theirs.runs_sql;
        }
        self.catalog.hooks.extend(other.hooks.iter().cloned());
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
            let is_unchanged = stamp.version.is_some() && stamp.version.as_ref() == self.confirmed.lock().get(shard);
            if is_unchanged && !self.needs_second_look {
                return Ok((true, false));
            }
            let fingerprint = match stamp.fingerprint.filter(|_| !self.needs_second_look) {
                Some(fingerprint) => fingerprint,
                None => snapshot.aside(Some(index), |side| Box::pin(side.fingerprint(self.watched.clone()))).await?,
            };
            let is_current = Some(&fingerprint) == self.fingerprints.get(shard);
            self.confirmed.lock().extend(stamp.version.filter(|_| is_current).map(|version| (*shard, version)));
            Ok::<_, crate::Error>((is_current, !is_unchanged))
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
        !self.needs_second_look && (self.some_changed.load(Relaxed) > 0 || self.confirmed.lock().is_empty())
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

/// Each shard's fingerprint and catalog. The fingerprint comes first, so that a change in between is noticed later.
async fn read_each(snapshot: &Snapshot<'_>, names: &Arc<Names>) -> Result<(Vec<String>, Vec<Catalog>)> {
    let read = async |session: &Session| {
        Ok::<_, crate::Error>((session.fingerprint(names.clone()).await?, session.catalog((**names).clone()).await?))
    };
    Ok(try_join_all(snapshot.sessions.iter().map(read)).await?.into_iter().unzip())
}

/// With their schemas, because the locks come before the request's search path is set.
fn tables_to_lock(catalog: &Catalog) -> Arc<[Name]> {
    let tables = catalog.tables.values().filter(|table| table.guard == Guard::Lock);
    tables.map(|table| Name { schema: Some(table.schema.clone()), name: table.name.name.clone() }).collect()
}

fn constraints(table: &Table) -> BTreeSet<String> {
    let keys = table.unique_keys.iter().map(|key| format!("the unique key ({})", key.join(", ")));
    let not_null = table.columns.iter().filter(|column| column.not_null && !column.hidden);
    keys.chain(not_null.map(|column| format!("NOT NULL for {}", column.name))).collect()
}
