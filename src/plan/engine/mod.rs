//! All that differs by engine, behind one trait with no defaults: adding an engine is a list of compile errors.

mod mysql;
mod pinot;
mod postgres;
mod respell;
mod sqlite;
mod traits;

pub use respell::respelled;
use sqlparser::tokenizer::Token;
pub use traits::*;

use super::template::Sql;
use crate::row::{Cell, Value};
use crate::sql::{Dialect, Statement, Type};

pub trait Engine: Sync + std::fmt::Debug {
    fn dialect(&self) -> Dialect;

    fn grammar(&self) -> &Grammar;

    fn semantics(&self) -> &Semantics;

    fn execution(&self) -> &Execution;

    /// Words that mean the same as the first tokens of `rest` and that the parser knows, and how many they replace.
    fn respell(&self, before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)>;

    /// Bytes that differ for any two lists of values. Each value comes with whether it may be MySQL's FLOAT.
    fn digest(&self, values: &[(Sql, bool)]) -> Sql;

    /// A literal for the name of a shard, which compares by its bytes.
    fn shard_name(&self, name: &str) -> String;

    /// The value of `expr`, which has this type, in the form in which it is to come from the shard.
    fn in_form(&self, form: Form, expr: &Sql, ty: &Type) -> Sql;

    /// A sort key as it comes from the shard.
    fn carried_key(&self, key: &Sql, ty: &Type) -> Sql;

    /// A sort key as it is compared with one that came from a shard.
    fn compared_key(&self, key: &Sql, ty: &Type) -> Sql;

    /// Tests a value against the few rows of a query, in a form that seeks on an index of the value.
    fn among_rows(&self, value: Sql, query: Sql) -> Sql;

    /// A value that came from a column of this type, to compare with that column.
    fn typed(&self, cell: Cell<'_>, ty: &Type) -> Sql;

    /// A subquery's value. It has none in a statement that is only described or explained.
    fn scalar(&self, value: Option<&Value>, ty: &Type) -> Sql;

    /// Gives each value's rank, in the order of the values. Nothing where the broker can compare every type itself.
    fn rank(&self, values: &[Cell<'_>], ty: &Type) -> Option<Statement>;
}

/// The form in which a value comes from the shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As a JSON reply needs it.
    Reply,
    /// So that it can be bound in another statement.
    Carried,
    /// PostgreSQL's text format.
    Text,
    /// PostgreSQL's binary format.
    Binary,
}

/// MySQL and MariaDB read text alike, so `is_mariadb` may be false until the catalog has told.
pub fn of(dialect: Dialect, is_mariadb: bool) -> &'static dyn Engine {
    match dialect {
        Dialect::Postgres => &postgres::Postgres,
        Dialect::MySql if is_mariadb => &mysql::MARIADB,
        Dialect::MySql => &mysql::MYSQL,
        Dialect::Sqlite => &sqlite::Sqlite,
        Dialect::Pinot => &pinot::Pinot,
    }
}

/// A value as this type, with the type's collation.
pub fn cast(value: impl super::template::Splice, ty: &Type) -> Sql {
    super::template::sql!("CAST({} AS {}){}", value, ty.cast, collate_clause(ty))
}

fn collate_clause(ty: &Type) -> String {
    ty.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
}
