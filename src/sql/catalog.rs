//! What a shard's catalog says about the names in a query.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// A table's name as a query gives it, with unquoted parts folded as the engine would.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

/// The names to look up. Either set may hold words that turn out to name nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Names {
    pub tables: BTreeSet<Name>,
    pub functions: BTreeSet<String>,
    /// A fingerprint must also cover what lies beneath the tables, which costs more.
    pub is_deep: bool,
    pub with_foreign_keys: bool,
    /// A fingerprint must also cover these tables of logical shards, and what this search finds.
    pub members: Vec<Name>,
    pub search: super::Search,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub tables: BTreeMap<Name, Table>,
    pub functions: BTreeMap<String, Function>,
    /// All of the database's, whatever the query names.
    pub hooks: BTreeSet<Hook>,
    /// Nothing for SQLite, whose files are told apart by their paths.
    pub identity: Option<Identity>,
    /// The shards are MariaDB, not MySQL.
    pub mariadb: bool,
    /// If the server rounds a quotient at once, as MySQL 9 does, how many more digits it has than its dividend.
    pub rounded_quotient_digits: Option<u64>,
}

impl Catalog {
    pub fn without_snapshot(&self) -> impl Iterator<Item = &Table> {
        self.tables.values().filter(|table| table.lacks_snapshot)
    }
}

/// What a connection has reached, in the server's own words. An address proves nothing, since a server can have several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    /// The running server, and on PostgreSQL its database. A copy from a backup has another.
    pub instance: String,
    /// Where names with no schema are looked for.
    pub path: String,
    pub role: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Table {
    /// What the name resolved to. It has a schema only if the table cannot be named without one.
    pub name: Name,
    pub schema: String,
    /// Whether the settings need no schema for it, where a client's search path could make that differ from `name`.
    pub is_bare_in_settings: Option<bool>,
    pub kind: TableKind,
    pub columns: Vec<TableColumn>,
    /// Sets of columns that no two rows share unless one is NULL. The primary key is first.
    pub unique_keys: Vec<Vec<String>>,
    /// The first of `unique_keys` is the primary key.
    pub has_primary_key: bool,
    /// Those of one column, to the primary key of a table in the same schema. Only read if `Names` asks for them.
    pub foreign_keys: Vec<ForeignKey>,
    /// Enforced foreign keys: a column, and the table (by its `name`) and unique column that it refers to.
    pub references: Vec<(String, Name, String)>,
    /// Every name of the partitioned tables above it.
    pub partition_of: Vec<Name>,
    /// What a query sees of it changes only when a transaction commits.
    pub steady: bool,
    /// Two statements of one transaction may see different rows of it.
    pub lacks_snapshot: bool,
    pub guard: Guard,
    /// Its rows or its definition depend on objects that a query does not name, such as partitions.
    pub is_deep: bool,
    /// A view that reads with its owner's rights, so that its definition could give this role something else.
    pub is_sealed: bool,
    /// Its row-security policies that read a table or call a function that is not built in.
    pub policies: Vec<Policy>,
    /// Some shard has other columns, or has them in another order.
    pub columns_differ: bool,
    pub scope: super::Scope,
    /// Several shards reach this very table, or it lies outside their schemas. It counts once.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ForeignKey {
    pub column: String,
    pub table: String,
    pub key: String,
}

impl Table {
    pub fn needs_schema_in_settings(&self) -> bool {
        !self.is_bare_in_settings.unwrap_or(self.name.schema.is_none())
    }

    pub fn primary_key(&self) -> &[String] {
        self.unique_keys.first().filter(|_| self.has_primary_key).map_or(&[], Vec::as_slice)
    }

    /// The queries that a shard runs on behalf of one that reads it.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        let own = if let TableKind::View(definition) = &self.kind { Some(definition) } else { None };
        own.into_iter().chain(self.policies.iter().map(|policy| &policy.query)).map(String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    /// A query for the rows that it lets through.
    pub query: String,
    /// To Riffle's own role.
    pub applies: bool,
}

/// A user's operator or cast, which calls a function that the query does not name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hook {
    pub function: String,
    /// Nothing for a cast.
    pub operator: Option<String>,
    /// The user-defined types that it takes or gives, and those that are made of them.
    pub types: Vec<String>,
}

/// What keeps a snapshot from reading a table that was truncated or rewritten after it began, and finding no rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Guard {
    #[default]
    Needless,
    Lock,
    /// Once the first statement holds the locks, a newer snapshot must show the same fingerprint.
    SecondLook,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum TableKind {
    #[default]
    Table,
    /// With its definition.
    View(String),
    /// Part of the catalog, which one shard answers for all.
    System,
    /// Riffle cannot tell how its rows are spread. Says what it is.
    Opaque(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TableColumn {
    pub name: String,
    /// With an enum's labels in parentheses, or a composite type's fields in braces, in their order.
    pub type_name: String,
    pub collation: String,
    pub not_null: bool,
    /// Left out of `*`, as SQLite's rowid is.
    pub hidden: bool,
    pub is_domain: bool,
}

/// The worst that is true of any function with some name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Function {
    pub aggregate: bool,
    pub returns_set: bool,
    pub user_defined: bool,
    /// It is built in or from an extension, and may run a query that it is given as text.
    pub runs_sql: bool,
    pub volatility: Volatility,
    /// The names of its output parameters.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Volatility {
    #[default]
    Pure,
    /// It depends on the clock, and so differs a little among shards and between requests.
    Clock,
    /// It differs from one call to the next.
    Random,
    /// It may read tables or a server's own state, and would then see one shard only.
    ShardLocal,
}
