//! The tables that the shards have in common.

use super::Progress;
use crate::plan::class_of;
use crate::sql::{Table, TableColumn, TableKind};
use crate::{Broker, Result};

pub(super) struct Inspected {
    /// As a query and the settings would name it.
    pub name: String,
    pub from: String,
    pub table: Table,
    pub shards: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Column<'a> {
    pub of: &'a Inspected,
    pub column: &'a TableColumn,
}

/// A table on which the shards differ is left out, as is one that counts once. `riffle check` reports the former.
pub(super) async fn take(broker: &Broker, progress: &dyn Progress) -> Result<Vec<Inspected>> {
    let mut found = Vec::new();
    for listed in broker.tables(None).await? {
        progress.begin(&format!("the definition of {listed}"));
        match broker.inspect(&listed).await {
            Ok((table, shards)) if !table.is_shared => found.push(Inspected {
                name: table.name.to_string(),
                from: broker.dialect().quote_name(&table.name),
                table,
                shards,
            }),
            Err(error) if error.kind().is_transient() => return Err(error),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(found)
}

impl Inspected {
    pub fn is_table(&self) -> bool {
        self.table.kind == TableKind::Table
    }

    pub fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        self.table.columns.iter().filter(|column| !column.hidden).map(|column| Column { of: self, column })
    }

    pub fn column(&self, name: &str) -> Option<Column<'_>> {
        self.columns().find(|own| own.column.name.to_lowercase() == name.to_lowercase())
    }

    pub fn primary_key(&self) -> Vec<Column<'_>> {
        self.table.primary_key().iter().filter_map(|name| self.column(name)).collect()
    }

    /// The primary key, if it is one column.
    pub fn id(&self) -> Option<Column<'_>> {
        if let [only] = self.primary_key()[..] { Some(only) } else { None }
    }
}

impl Column<'_> {
    /// Whether the planner would ever take equal values of the two to be on one shard.
    pub fn is_like(self, other: Self) -> bool {
        class_of(self.column) == class_of(other.column) && self.of.table.scope == other.of.table.scope
    }
}

impl std::fmt::Display for Column<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.of.name, self.column.name)
    }
}
