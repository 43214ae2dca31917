//! What the planner is told, besides the query.

use tokio_util::sync::CancellationToken;

use super::layout::Layout;
use crate::sql::{Catalog, Table, TableKind, Type};

pub struct Facts<'a> {
    pub catalog: &'a Catalog,
    pub layout: &'a Layout,
    /// The columns of the user's own statement.
    pub columns: &'a [Type],
    /// If not, one shard is being asked, and it has every row.
    pub is_sharded: bool,
    pub joining: Joining,
    /// Set when the request has passed its deadline, or its client has left.
    pub abandoned: &'a CancellationToken,
}

/// How a join across shards is to be done, where there is a choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Joining {
    /// In batches, if the order comes from one side.
    #[default]
    Pulled,
    /// All at once. A token that holds only an offset was made so, and ties came in another order there.
    Gathered,
    /// For a count that is too large to gather: its rows are pulled, and counted.
    Counted,
}

impl Facts<'_> {
    /// Whether any one shard has all its rows.
    pub fn is_whole(&self, table: &Table) -> bool {
        !self.is_sharded || table.is_shared || self.layout.is_replicated(table)
    }

    /// If not, each table must be read in one statement.
    pub fn has_snapshot(&self) -> bool {
        self.catalog.without_snapshot().next().is_none()
    }

    pub fn reads_user_tables(&self) -> bool {
        self.catalog.tables.values().any(|table| table.kind != TableKind::System)
    }
}
