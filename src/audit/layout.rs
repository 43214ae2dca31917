//! Works out where rows are: which tables are copies, which follow a parent, and which column is the tenant's.
//!
//! Rows can refute a guess, but can also fit one by chance. So a line counts as proved only where chance is a poor
//! explanation: the rows lie on several shards, and either a foreign key backs it or there are enough of them.

use std::collections::{BTreeMap, BTreeSet};

use super::census::Tally;
use super::inventory::{Column, Inspected};
use super::{Auditor, Proposal};
use crate::Result;
use crate::settings::keys::{self, Key};
use crate::sql::Dialect;

const ENOUGH_ROWS: u64 = 20;
const TENANTS: [&str; 10] =
    ["tenant", "account", "org", "organization", "company", "customer", "workspace", "shop", "site", "user"];

struct Study<'a> {
    auditor: &'a Auditor<'a>,
    /// Those that are not replicated, with the census of their primary keys.
    sharded: Vec<(&'a Inspected, Option<Tally>)>,
    parents: Vec<Link<'a>>,
    /// Some foreign key does not lead to a row of its own shard.
    has_broken_key: bool,
    proposals: Vec<Proposal>,
}

struct Link<'a> {
    child: Column<'a>,
    parent: Column<'a>,
    evidence: String,
}

pub(super) async fn propose(auditor: &Auditor<'_>) -> Result<Vec<Proposal>> {
    let mut study =
        Study { auditor, sharded: Vec::new(), parents: Vec::new(), has_broken_key: false, proposals: Vec::new() };
    study.find_copies().await?;
    let guesses = study.find_parents().await?;
    let keyed = study.find_rootless_keys().await?;
    study.find_roots(keyed);
    study.list_parents();
    study.judge_global_keys();
    study.proposals.extend(guesses);
    study.proposals.iter_mut().for_each(|proposal| proposal.is_proved &= !auditor.is_sample);
    Ok(study.proposals)
}

fn names_a_tenant(column: &str) -> bool {
    TENANTS.contains(&column.strip_suffix("id").unwrap_or(column).trim_end_matches('_'))
}

fn key_of(key: &Key, table: &Inspected) -> String {
    key.name.replace('*', &table.name)
}

/// Nothing if the claim is false, or cannot be tested.
fn upheld(outcome: Result<Tally>) -> Result<Option<Tally>> {
    match outcome {
        Err(error) if error.kind().is_transient() => Err(error),
        outcome => Ok(outcome.ok().filter(|tally| tally.offenders.is_empty())),
    }
}

impl<'a> Study<'a> {
    async fn find_copies(&mut self) -> Result<()> {
        let mut empty = Vec::new();
        for table in self.auditor.tables.iter().filter(|own| own.is_table() && own.shards > 1) {
            let copies =
                if table.table.scope.group.is_none() { upheld(self.auditor.replicated(table).await)? } else { None };
            empty.extend(
                copies
                    .as_ref()
                    .filter(|tally| tally.values == 0)
                    .map(|_| (key_of(keys::REPLICATED, table), true.to_string())),
            );
            if let Some(tally) = copies.filter(|tally| tally.values > 0) {
                let evidence = format!(
                    "All {} shards have the same rows, {} each.",
                    table.shards,
                    tally.rows[0] / table.shards as u64
                );
                self.proposals.push(Proposal::new(evidence, key_of(keys::REPLICATED, table), true, true));
            } else if table.primary_key().is_empty() {
                self.sharded.push((table, None));
            } else {
                self.sharded.push((table, upheld(self.auditor.unique(table).await)?));
            }
        }
        let evidence =
            "These are empty. One that every shard will have a copy of must be declared, or its rows will repeat.";
        self.proposals.push(Proposal { evidence: evidence.to_owned(), lines: empty, is_proved: false });
        Ok(())
    }

    /// The sharded table that a foreign key or the column's name points to, and whether it was a foreign key.
    fn target(&self, Column { of, column }: Column<'a>) -> Option<(Column<'a>, bool)> {
        let tables =
            || self.sharded.iter().map(|(table, _)| *table).filter(|other| other.table.schema == of.table.schema);
        if let Some(key) = of.table.foreign_keys.iter().find(|key| key.column == column.name) {
            return Some((tables().find(|other| other.table.name.name == key.table)?.id()?, true));
        }
        let name = column.name.to_lowercase();
        let stem = name.strip_suffix("id")?.trim_end_matches('_');
        let plurals =
            [stem.to_owned(), format!("{stem}s"), format!("{stem}es"), format!("{}ies", stem.trim_end_matches('y'))];
        let is_named = |table: &&Inspected| {
            let own = table.table.name.name.to_lowercase();
            !stem.is_empty() && plurals.iter().any(|plural| own == *plural || own.ends_with(&format!("_{plural}")))
        };
        let found = tables().filter(is_named).min_by_key(|table| table.name.len())?.id()?;
        (!std::ptr::eq(found.column, column)).then_some((found, false))
    }

    /// Keeps the parents that are proved, and gives the other links as guesses.
    async fn find_parents(&mut self) -> Result<Vec<Proposal>> {
        let mut guesses = Vec::new();
        for child in self.sharded.iter().flat_map(|(table, _)| table.columns()).collect::<Vec<_>>() {
            let Some((parent, is_key)) = self.target(child) else { continue };
            let Some((_, Some(keys))) = self.sharded.iter().find(|(table, _)| table.name == parent.of.name) else {
                continue;
            };
            if keys.values == 0 {
                continue;
            }
            let (is_spread, value) = (keys.shards > 1, format!("{}:{parent}", child.column.name));
            let is_enforced = is_key && self.auditor.broker.dialect() == Dialect::Postgres;
            let (evidence, is_enough) = if is_enforced {
                (format!("{child} has a foreign key to {parent}, which no two shards share."), true)
            } else if let Some(tally) =
                if child.is_like(parent) { upheld(self.auditor.parent(child, parent).await)? } else { None }
            {
                if tally.rows[0] == 0 && !is_key {
                    continue;
                }
                (
                    format!("All {} values of {child} are on the shard of their one {parent}.", tally.rows[0]),
                    is_key || tally.rows[0] >= ENOUGH_ROWS,
                )
            } else {
                self.has_broken_key |= is_key;
                if let Some(tally) = upheld(self.auditor.references(child, parent, 1).await)? {
                    let evidence = format!(
                        "All {} values of {child} have one {parent}, on any shard. Nothing enforces that.",
                        tally.rows[0]
                    );
                    guesses.push(Proposal::new(evidence, key_of(keys::REFERENCES, child.of), value, false));
                }
                continue;
            };
            if is_enough && is_spread {
                self.parents.push(Link { child, parent, evidence });
            } else {
                guesses.push(Proposal::new(
                    format!("{evidence} That is too few to tell."),
                    key_of(keys::PARENT, child.of),
                    value,
                    false,
                ));
            }
        }
        Ok(guesses)
    }

    /// The table, and all that follow it through any number of parents.
    fn followers(&self, root: &'a Inspected) -> BTreeSet<&'a String> {
        let mut found = BTreeSet::from([&root.name]);
        while let Some(link) = self
            .parents
            .iter()
            .find(|link| found.contains(&link.parent.of.name) && !found.contains(&link.child.of.name))
        {
            found.insert(&link.child.of.name);
        }
        found
    }

    /// The table that most others follow holds the tenants. `keyed` have a shard key already.
    fn find_roots(&mut self, keyed: Vec<&'a Inspected>) {
        let mut placed: BTreeSet<&String> = keyed.into_iter().flat_map(|table| self.followers(table)).collect();
        loop {
            let rootless = self.sharded.iter().filter(|(table, _)| !placed.contains(&table.name));
            let merit = |(table, keys): &&(&'a Inspected, Option<Tally>)| {
                (
                    self.followers(table).difference(&placed).count(),
                    std::cmp::Reverse(keys.as_ref().map_or(u64::MAX, |keys| keys.values)),
                )
            };
            let Some(&(root, _)) = rootless.max_by_key(merit).filter(|best| merit(best).0 > 1) else { return };
            let (Some(id), followers) = (root.id(), self.followers(root)) else { return };
            let (mut columns, mut evidence) =
                (vec![id], format!("{} and the tables that follow it, {} in all.", root.name, followers.len()));
            self.parents.sort_by_key(|link| !link.child.column.not_null);
            self.parents.retain(|Link { child, parent, evidence: own }| {
                let is_key = parent.of.name == root.name
                    && !placed.contains(&child.of.name)
                    && columns.iter().all(|known| known.of.name != child.of.name);
                if is_key {
                    columns.push(*child);
                    evidence.extend(["\n", own]);
                }
                !is_key
            });
            self.add_key_space(&columns, &root.name, evidence, true);
            placed.extend(followers);
        }
    }

    /// A tenant's column may have no table of its own, or a replicated one. Gives the tables that have such a key.
    async fn find_rootless_keys(&mut self) -> Result<Vec<&'a Inspected>> {
        let mut by_name: BTreeMap<String, Vec<Column<'a>>> = BTreeMap::new();
        for column in self.sharded.iter().flat_map(|(table, _)| table.columns()).collect::<Vec<_>>() {
            let name = column.column.name.to_lowercase();
            // A foreign key of several columns shows as a name that several primary keys share.
            let is_in_key = name != "id" && column.of.table.primary_key().contains(&column.column.name);
            let may_be_key =
                is_in_key || name.ends_with("_id") || column.column.name.ends_with("Id") || names_a_tenant(&name);
            let is_unique = column.of.table.unique_keys.contains(&vec![column.column.name.clone()]);
            if may_be_key
                && !is_unique
                && self.target(column).is_none()
                && upheld(self.auditor.colocated(&[column]).await)?.is_some_and(|tally| tally.values > 0)
            {
                by_name.entry(name).or_default().push(column);
            }
        }
        let mut keyed: Vec<&Inspected> = Vec::new();
        while let Some(name) = by_name.iter().max_by_key(|(_, columns)| columns.len()).map(|(name, _)| name.clone()) {
            let mut columns = by_name.remove(&name).unwrap_or_default();
            columns.retain(|column| keyed.iter().all(|table| table.name != column.of.name));
            let Some(first) = columns.first().copied() else { continue };
            columns.retain(|column| column.is_like(first));
            let Some(tally) = upheld(self.auditor.colocated(&columns).await)? else { continue };
            let rows: u64 = tally.rows.iter().sum();
            let has_foreign_key = first.of.table.foreign_keys.iter().any(|key| key.column == first.column.name);
            let is_likely = columns.len() > 1 || has_foreign_key || names_a_tenant(&name);
            let is_proved = is_likely && tally.shards > 1 && rows - tally.values >= ENOUGH_ROWS;
            let evidence = format!("Each of the {} values of {name}, in {rows} rows, is on one shard.", tally.values);
            self.add_key_space(
                &columns,
                &name,
                evidence + if is_proved { "" } else { " That may be chance." },
                is_proved,
            );
            keyed.extend(columns.iter().map(|column| column.of).filter(|_| is_proved));
        }
        Ok(keyed)
    }

    /// Only the first that is proved can be the space with no name.
    fn add_key_space(&mut self, columns: &[Column<'a>], name: &str, evidence: String, is_proved: bool) {
        let has_key = |proposal: &Proposal| {
            proposal.is_proved && proposal.lines.iter().any(|(key, _)| key.ends_with(".shardKey"))
        };
        let space = (!is_proved || self.proposals.iter().any(has_key)).then_some(name);
        let lines = columns.iter().flat_map(|column| {
            let named = space.map(|space| (key_of(keys::KEY_SPACE, column.of), space.to_owned()));
            [(key_of(keys::SHARD_KEY, column.of), column.column.name.clone())].into_iter().chain(named)
        });
        self.proposals.push(Proposal { evidence, lines: lines.collect(), is_proved });
    }

    fn list_parents(&mut self) {
        self.parents.sort_by_key(|link| &link.child.of.name);
        for links in self.parents.chunk_by(|a, b| a.child.of.name == b.child.of.name) {
            let evidence = links.iter().map(|link| link.evidence.as_str()).collect::<Vec<_>>().join("\n");
            let list: Vec<String> =
                links.iter().map(|link| format!("{}:{}", link.child.column.name, link.parent)).collect();
            self.proposals.push(Proposal::new(
                evidence,
                key_of(keys::PARENT, links[0].child.of),
                list.join(", "),
                true,
            ));
        }
    }

    fn judge_global_keys(&mut self) {
        let keyed = self.sharded.iter().filter(|(table, _)| !table.primary_key().is_empty());
        let Some(tallies) = keyed.map(|(table, keys)| Some((table, keys.as_ref()?))).collect::<Option<Vec<_>>>() else {
            return;
        };
        if tallies.is_empty() || self.has_broken_key {
            return;
        }
        let mut evidence = format!(
            "No primary key repeats across shards, in {} rows.",
            tallies.iter().map(|(_, keys)| keys.values).sum::<u64>()
        );
        let doubtful = tallies.iter().find(|(_, keys)| keys.shards < 2);
        evidence.extend(doubtful.map(|(table, _)| format!(" But {} has too few rows to tell.", table.name)));
        self.proposals.push(Proposal::new(evidence, keys::GLOBAL_KEYS.to_string(), true, doubtful.is_none()));
    }
}
