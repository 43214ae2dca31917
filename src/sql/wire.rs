//! What the engines' own protocols say of a column, which the wire ports pass on.

use std::sync::Arc;

/// Of these, MySQL gives only `definition`, and as `modifier` a string's most characters.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wire {
    pub oid: u32,
    pub modifier: i32,
    pub size: i16,
    /// The functions that give a value's text and binary forms.
    pub output: String,
    pub send: String,
    pub nesting: Nesting,
    pub definition: Option<Arc<Definition>>,
}

/// Where a PostgreSQL value's binary form names other types, with their ids on the shard that described it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Nesting {
    /// It names none that is a user's.
    #[default]
    Flat,
    Array(u32, Arc<Nesting>),
    Composite(Arc<[(u32, Nesting)]>),
    /// A row of no declared type.
    Record,
    Range(Arc<Nesting>),
    Multirange(Arc<Nesting>),
}

/// MySQL's column definition, but for the column's name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Definition {
    pub schema: String,
    /// As the query calls it.
    pub table: String,
    pub real_table: String,
    pub real_name: String,
    pub collation: u16,
    pub length: u32,
    pub type_code: u8,
    pub flags: u16,
    pub decimals: u8,
    /// MariaDB's name for a type that it sends as text, such as `json` or `uuid`.
    pub disguised_type: Option<String>,
}
