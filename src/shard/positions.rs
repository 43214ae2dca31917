//! What differs among the engines in keeping a position index: its tables, its triggers and its seal.
//!
//! A seal is a digest of all that would have to change for a write to go round the triggers. The index is trusted only
//! while the seal is the one that was stored when the triggers were made.

use async_trait::async_trait;

use crate::Result;
use crate::error::fail;
use crate::row::Batch;
use crate::sql::{Dialect, IndexDefinition, IndexName, Lasting, POSITIONS_FORMAT, Statement, Table};

/// The suffixes of an index's tables. The state table is made first and dropped last, so that it leads to any remains.
pub(super) const TABLES: [&str; 4] = ["", "_blocks", "_marks", "_changes"];

/// An index that is to be made on one shard.
pub(crate) struct Blueprint<'a> {
    pub name: &'a IndexName,
    pub definition: &'a IndexDefinition,
    pub table: &'a Table,
    pub is_mariadb: bool,
}

/// Expressions for the facts behind a seal, undigested. They take a quarter of its time, once they have been planned.
pub(crate) struct WitnessSql {
    /// To be read together with the seal. NULL if it cannot speak for the seal of this snapshot.
    pub sworn: String,
    /// While it equals a sworn one, the seal is what it was then.
    pub current: String,
}

pub(crate) trait PositionSql: Sync {
    /// Gives each state table's schema and name, whether the indexed table needs no schema in a query, and that table's
    /// name if its owner made the index. The last is empty where all who can make tables are trusted.
    fn listing(&self) -> &'static str;

    /// Whether making or dropping an index changes its table's fingerprint, and so what a broker knows of the table.
    fn shows_in_fingerprint(&self) -> bool {
        false
    }

    /// Gives a reason, or NULL, for each thing that could keep the counts from being right.
    fn obstacles(&self, blueprint: &Blueprint<'_>) -> String;

    /// Gives what `create` needs to know beyond the catalog.
    fn facts(&self, _: &Blueprint<'_>) -> Option<String> {
        None
    }

    /// The index is sealed, but has no counts until its first fold.
    fn create(&self, blueprint: &Blueprint<'_>, facts: &Batch) -> Vec<String>;

    /// Removes whatever is left of it.
    fn drop(&self, name: &IndexName) -> Vec<String>;

    /// Makes a script of `create` or `drop` statements that leaves the server's `others` as trusted as they were.
    fn script(&self, name: &IndexName, statements: Vec<String>, others: &[IndexName]) -> Vec<String>;

    /// Starts a transaction that gives up a wait for a lock within a second.
    fn begin(&self) -> Vec<String>;

    /// An expression for the seal as it is now.
    fn seal(&self, name: &IndexName) -> String;

    /// The seal, for this column, where a connection can remember it.
    fn lasting_seal(&self, _: &IndexName, _: &IndexDefinition, _column: usize) -> Option<Lasting> {
        None
    }

    /// Nothing where only the seal's own routine can read those facts.
    fn witness(&self, _: &IndexName, _: &IndexDefinition) -> Option<WitnessSql> {
        None
    }

    /// An expression that is true if the role sees every row of this table, given that it may read any.
    fn sees_every_row(&self, _table: &str) -> String {
        "1".to_owned()
    }

    /// The column that tells changes apart.
    fn change_id(&self) -> &'static str {
        "riffle_id"
    }

    fn delete_changes(&self, name: &IndexName, ids: &[String]) -> String;

    /// Statements to run outside a transaction, after a fold that wrote or removed few rows or many.
    fn tidy(&self, _: &IndexName, _is_large: bool) -> Vec<String> {
        Vec::new()
    }

    /// Gives the bytes that it takes.
    fn size(&self, name: &IndexName) -> String;
}

/// A connection of its own, which is closed when it is dropped. That undoes what it has not committed.
#[async_trait]
pub(crate) trait Writer: Send {
    /// Gives the number of rows that were written.
    async fn execute(&mut self, statement: Statement) -> Result<u64>;
}

pub(crate) fn position_sql(dialect: Dialect) -> Result<&'static dyn PositionSql> {
    match dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => Ok(&super::postgres::Positions),
        #[cfg(feature = "mysql")]
        Dialect::MySql => Ok(&super::mysql::Positions),
        #[cfg(feature = "sqlite")]
        Dialect::Sqlite => Ok(&super::sqlite::Positions),
        other => fail!(Unsupported, "{} has no triggers, and so no position indexes", other.name()),
    }
}

/// `total` is NULL until the first fold. `folds` starts at random, so that a fold cannot take a new index for an old one.
pub(super) fn state_table(
    table: &str,
    definition: &IndexDefinition,
    (options, random): (&str, &str),
    literal: impl Fn(&str) -> String,
) -> [String; 2] {
    let definition = literal(&serde_json::to_string(definition).expect("it is only text and flags"));
    [
        format!(
            "CREATE TABLE {table} (format integer PRIMARY KEY, definition text NOT NULL, seal text NOT NULL, \
             folds bigint NOT NULL, total bigint){options}"
        ),
        format!("INSERT INTO {table} VALUES ({POSITIONS_FORMAT}, {definition}, '', {random}, NULL)"),
    ]
}
