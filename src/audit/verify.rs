//! `riffle check --data`: tests every declaration against the rows.

use super::census::Tally;
use super::inventory::{Column, Inspected};
use super::{Auditor, Progress};
use crate::broker::Finding;
use crate::plan::{Layout, Place};
use crate::sql::{Dialect, ForeignKey};
use crate::{Result, Settings};

struct Verifier<'a> {
    auditor: &'a Auditor<'a>,
    layout: Layout,
    findings: Vec<Finding>,
}

pub(crate) async fn verify(settings: &Settings, is_sample: bool, progress: &dyn Progress) -> Result<Vec<Finding>> {
    let auditor = Auditor::new(settings, is_sample, progress).await?;
    let mut verifier = Verifier { auditor: &auditor, layout: Layout::new(settings)?, findings: Vec::new() };
    verifier.copies().await?;
    verifier.shard_keys().await?;
    verifier.links().await?;
    verifier.primary_keys().await?;
    Ok(verifier.findings)
}

impl<'a> Verifier<'a> {
    fn table(&mut self, declared: &str) -> Option<&'a Inspected> {
        let found = self.auditor.tables.iter().find(|own| Layout::is_declared_as(&own.table, declared));
        let unread =
            || Finding::Warning(format!("the rows of {declared} were not read, so what is declared of it is untested"));
        self.findings.extend(found.is_none().then(unread).filter(|finding| !self.findings.contains(finding)));
        found
    }

    fn column(&mut self, (table, column): &Place) -> Option<Column<'a>> {
        let found = self.table(table)?.column(column);
        self.findings.extend(
            found
                .is_none()
                .then(|| Finding::Problem(format!("the settings name {table}.{column}, but there is no such column"))),
        );
        found
    }

    /// `claim` is what would be true, and `fault` says what is wrong with the offenders.
    fn report(&mut self, claim: String, fault: &str, outcome: Result<Tally>) -> Result<()> {
        self.findings.push(match outcome {
            Ok(tally) if tally.offenders.is_empty() => {
                let extent = if self.auditor.is_sample { "a sample of " } else { "" };
                Finding::Fine(format!("{claim} ({extent}{} rows read)", tally.rows.iter().sum::<u64>()))
            }
            Ok(tally) => Finding::Problem(format!("it is false that {claim}: {fault} {}", tally.offenders.join("; "))),
            Err(error) if error.kind().is_transient() => return Err(error),
            Err(error) => Finding::Problem(format!("it cannot be tested whether {claim}: {error}")),
        });
        Ok(())
    }

    async fn copies(&mut self) -> Result<()> {
        for declared in self.layout.replicated.clone() {
            let Some(table) = self.table(&declared) else { continue };
            let outcome = self.auditor.replicated(table).await;
            self.report(
                format!("{} is the same on every shard", table.name),
                "some shard lacks, or differs in,",
                outcome,
            )?;
        }
        Ok(())
    }

    async fn shard_keys(&mut self) -> Result<()> {
        let mut spaces: Vec<(String, Vec<Column<'a>>)> = Vec::new();
        for (place, space) in self.layout.shard_keys.clone() {
            let Some(column) = self.column(&place) else { continue };
            match spaces.iter_mut().find(|(own, columns)| *own == space && columns[0].is_like(column)) {
                Some((_, columns)) => columns.push(column),
                None => spaces.push((space, vec![column])),
            }
        }
        for (_, columns) in spaces {
            let names = columns.iter().map(Column::to_string).collect::<Vec<_>>().join(", ");
            let outcome = self.auditor.colocated(&columns).await;
            self.report(format!("equal values of {names} are on one shard"), "several have", outcome)?;
        }
        Ok(())
    }

    async fn links(&mut self) -> Result<()> {
        let mut parents = Vec::new();
        for (child, parent) in self.layout.parents.clone() {
            parents.extend(self.column(&child).zip(self.column(&parent)));
        }
        // PostgreSQL enforces its foreign keys. Elsewhere a writer can turn them off.
        if self.layout.has_global_keys && self.auditor.broker.dialect() != Dialect::Postgres {
            let keys = self.sharded().flat_map(|table| table.table.foreign_keys.iter().map(move |key| (table, key)));
            let link = |(table, key): (&'a Inspected, &ForeignKey)| {
                table.column(&key.column).zip(self.sharded().find(|other| other.table.name.name == key.table)?.id())
            };
            parents.extend(keys.filter_map(link).collect::<Vec<_>>());
        }
        for (child, parent) in parents {
            let outcome = self.auditor.parent(child, parent).await;
            self.report(format!("each {child} is on the shard of its one {parent}"), "see", outcome)?;
        }
        for (from, to) in self.layout.references.clone() {
            let Some((from, to)) = self.column(&from).zip(self.column(&to)) else { continue };
            let copies = if self.layout.is_replicated(&to.of.table) { to.of.shards as u64 } else { 1 };
            let outcome = self.auditor.references(from, to, copies).await;
            self.report(format!("each {from} has exactly one {to}"), "see", outcome)?;
        }
        Ok(())
    }

    fn sharded(&self) -> impl Iterator<Item = &'a Inspected> {
        self.auditor.tables.iter().filter(|own| own.is_table() && !self.layout.is_replicated(&own.table))
    }

    async fn primary_keys(&mut self) -> Result<()> {
        for table in self.sharded().filter(|own| !own.primary_key().is_empty()).collect::<Vec<_>>() {
            match self.auditor.unique(table).await {
                outcome if self.layout.has_global_keys => {
                    self.report(format!("the primary key of {} is unique across shards", table.name), "several have", outcome)?
                }
                Ok(tally) if !tally.offenders.is_empty() => self.findings.push(Finding::Warning(format!(
                    "the primary key of {} repeats across shards: {}. If every shard has all its rows, add riffle.table.{}.replicated=true",
                    table.name,
                    tally.offenders.join("; "),
                    table.name
                ))),
                Err(error) if error.kind().is_transient() => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        Ok(())
    }
}
