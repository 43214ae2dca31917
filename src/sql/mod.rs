//! What the planner and the shards both speak of: dialects, statements, types and catalog facts.

mod catalog;
mod lex;
mod members;
mod positions;
mod wire;

pub(crate) use catalog::{
    Catalog, ForeignKey, Function, Guard, Hook, Identity, Name, Names, Policy, Table, TableColumn, TableKind,
    Volatility,
};

pub(crate) use lex::{Lexeme, lex};
pub(crate) use members::{Listing, Member, Members, Scope, Search};

pub(crate) use positions::{IndexDefinition, IndexKey, IndexName, POSITIONS_FORMAT, is_index_part, table_stem};

pub(crate) use wire::{Definition, Nesting, Wire};

use std::sync::Arc;

use crate::row::{Column, Compare, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dialect {
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    Sqlite,
    Pinot,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::MySql => "MySQL or MariaDB",
            Self::Sqlite => "SQLite",
            Self::Pinot => "Apache Pinot",
        }
    }

    pub fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        use sqlparser::dialect::{AnsiDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
        match self {
            Self::Postgres => &PostgreSqlDialect {},
            Self::MySql => &MySqlDialect {},
            Self::Sqlite => &SQLiteDialect {},
            Self::Pinot => &AnsiDialect {},
        }
    }

    /// Backticks on SQLite too, which reads a double-quoted name that it cannot find as a string.
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres | Self::Pinot => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::MySql | Self::Sqlite => format!("`{}`", name.replace('`', "``")),
        }
    }

    pub fn quote_name(self, name: &Name) -> String {
        name.schema.iter().chain([&name.name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// Whether two names, as the catalog or a query has them, mean the same column or alias.
    pub fn same_name(self, a: &str, b: &str) -> bool {
        match self {
            Self::Postgres | Self::Pinot => a == b,
            Self::Sqlite => a.eq_ignore_ascii_case(b),
            Self::MySql => a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase)),
        }
    }

    /// Where NULL goes when the query does not say.
    pub fn nulls_first(self, descending: bool) -> bool {
        descending == (self == Self::Postgres)
    }
}

/// SQL for a shard, with the values of its placeholders.
#[derive(Clone, Debug, Default)]
pub(crate) struct Statement {
    pub text: String,
    pub params: Vec<Bound>,
    pub sample: Option<Sample>,
    /// MySQL's driver may keep it prepared. When MariaDB 10.11 runs a statement again, it can lose track of a subquery's
    /// columns, or forget that an index covers it and sort the whole table.
    pub is_reusable: bool,
    pub plan: Plan,
    /// It is the user's own query, and not one that Riffle made of it.
    pub is_as_written: bool,
    /// Its columns are wanted as they are when it runs. On MySQL, a parameter has no type until then.
    pub reports_columns: bool,
    /// It is one SELECT, which would give the same rows with another column put first.
    pub takes_column: bool,
    /// Only for a statement that is fetched ahead, where the stamp says that such values are kept.
    pub lasting: Option<Arc<Lasting>>,
}

/// A text that is dear to work out, and that the connection may remember for as long as it cannot have changed.
#[derive(Debug)]
pub(crate) struct Lasting {
    /// The column that it goes into, for which the statement selects NULL.
    pub column: usize,
    pub expression: String,
    /// While this is true, it changes only by DDL on the `tables`.
    pub condition: &'static str,
    pub tables: Vec<Name>,
}

/// Whether PostgreSQL may keep a statement's plan for the next time, and MySQL one that is fetched ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Plan {
    #[default]
    Fresh,
    /// While its tables' definitions stand. No value in it may decide the best plan, or depend on when it is parsed.
    KeptWithTables,
    /// It reads only the catalog.
    Kept,
}

/// Only every `stride`-th row is wanted, and `count` of those. Stepping over a row is cheaper than numbering it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub stride: u64,
    pub count: u64,
    /// On PostgreSQL, names the statement's cursor. A statement with no text reads on from where that one stopped.
    pub cursor: u64,
}

impl Statement {
    pub fn new(text: impl Into<String>, params: impl IntoIterator<Item = Value>) -> Self {
        Self { text: text.into(), params: params.into_iter().map(Bound::Value).collect(), ..Self::default() }
    }
}

/// The value of a placeholder.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Bound {
    Value(Value),
    /// In PostgreSQL's binary format, as a client sent it.
    Binary(Vec<u8>),
    /// Already written as PostgreSQL reads it. Shared, because gathered rows are large.
    Literal(bytes::Bytes),
}

/// What a shard says that a statement takes and returns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Description {
    pub columns: Vec<Type>,
    /// Empty where the engine does not type its parameters.
    pub params: Vec<Type>,
}

/// A result column, with all that is needed to carry its values to the broker and back.
#[derive(Clone, Debug)]
pub(crate) struct Type {
    pub column: Column,
    /// The type's name in a cast that loses nothing. Empty if values need no cast.
    pub cast: String,
    /// As written after COLLATE. Like `sorting`, it is known only from `Session::describe_values`.
    pub collation: Option<String>,
    pub sorting: Sorting,
    /// The broker reads its values as they are. If not, they travel as text, or on MySQL as a number when they are keys.
    pub direct: bool,
    /// MariaDB sends it as text, but its JSON functions nest it where they would quote other text.
    pub is_json_text: bool,
    /// Its collation comes from a COLLATE, and so overrules a column's on MySQL.
    pub has_explicit_collation: bool,
    /// Its character set, if that has two codes for some character. Such values travel between shards as bytes.
    pub lossy_charset: Option<String>,
    pub wire: Wire,
}

impl Type {
    pub fn new(column: Column, sorting: Sorting) -> Self {
        Self {
            column,
            cast: String::new(),
            collation: None,
            sorting,
            direct: true,
            is_json_text: false,
            has_explicit_collation: false,
            lossy_charset: None,
            wire: Wire::default(),
        }
    }
}

/// Who can put values of a type in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sorting {
    Broker(Compare),
    Shard,
    /// Nobody, or its values cannot be sent back to compare with.
    Unknown,
}

/// How a shard would produce rows in some order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// Straight from an index.
    Index,
    /// From an index on the first keys, sorting each run of ties.
    PartlySorted,
    Sorted,
}

/// A temporary table for gathered rows, on the engines that need one.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub name: String,
    /// A query with the table's columns, which are named by [`column_name`].
    pub shape: Statement,
    pub types: Vec<Type>,
    /// Columns that are joined on.
    pub indexed: Vec<usize>,
}

/// The name of a column in a statement that Riffle wrote.
pub(crate) fn column_name(index: usize) -> String {
    format!("riffle_{index}")
}

/// SQLite's rule, from "Datatypes In SQLite", section 3.1.
pub(crate) fn affinity(declared: &str) -> &'static str {
    let declared = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INT"]) => "INTEGER",
        () if has(&["CHAR", "CLOB", "TEXT"]) => "TEXT",
        () if has(&["BLOB"]) || declared.is_empty() => "BLOB",
        () if has(&["REAL", "FLOA", "DOUB"]) => "REAL",
        () => "NUMERIC",
    }
}

/// Writes PostgreSQL's literal for a one-dimensional array.
pub(crate) fn array_literal<'a>(cells: impl Iterator<Item = crate::row::Cell<'a>>) -> Bound {
    let (mut out, mut text) = (vec![b'{'], Vec::new());
    for cell in cells {
        if out.len() > 1 {
            out.push(b',');
        }
        if cell.is_null() {
            out.extend(b"NULL");
            continue;
        }
        text.clear();
        cell.write_text(&mut text);
        out.push(b'"');
        for byte in &text {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(*byte);
        }
        out.push(b'"');
    }
    out.push(b'}');
    Bound::Literal(out.into())
}
