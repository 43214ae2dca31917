//! What a position index is called, and what it is of. Both are part of its stored format.

use serde::{Deserialize, Serialize};

use super::{Dialect, Name};

pub(crate) const POSITIONS_FORMAT: i64 = 1;
const PREFIX: &str = "riffle_pos_";
const HASH_CHARS: usize = 8;

/// The first key ascends, since one index serves both directions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IndexDefinition {
    pub table: String,
    pub keys: Vec<IndexKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IndexKey {
    pub column: String,
    pub descending: bool,
    pub nulls_first: bool,
    pub nullable: bool,
}

/// An index lies in its table's schema. `stem` names its state table, and begins the names of its other parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct IndexName {
    pub schema: String,
    pub stem: String,
}

/// Whether a table, with or without its schema, is one of an index's.
pub(crate) fn is_index_part(table: &str) -> bool {
    let name = table.rsplit('.').next().unwrap_or(table);
    let hashes = name.strip_prefix(PREFIX).and_then(|rest| rest.get(..2 * HASH_CHARS));
    hashes.is_some_and(|hashes| hashes.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn hash(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))[..HASH_CHARS].to_owned()
}

/// How the names of all of a table's indexes begin.
pub(crate) fn table_stem(dialect: Dialect, table: &str) -> String {
    format!("{PREFIX}{}", if dialect == Dialect::Sqlite { hash(&table.to_ascii_lowercase()) } else { hash(table) })
}

impl IndexDefinition {
    pub fn name_in(&self, dialect: Dialect, schema: &str) -> IndexName {
        let order: String =
            self.keys.iter().map(|key| format!("{} {} {};", key.column, key.descending, key.nulls_first)).collect();
        IndexName { schema: schema.to_owned(), stem: table_stem(dialect, &self.table) + &hash(&order) }
    }

    /// As it would be typed after ORDER BY.
    pub fn order(&self, dialect: Dialect) -> String {
        let item = |key: &IndexKey| {
            let is_plain = key.column.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
            let nulls = match key.nulls_first {
                first if first == dialect.nulls_first(key.descending) => "",
                true => " NULLS FIRST",
                false => " NULLS LAST",
            };
            let column = if is_plain { key.column.clone() } else { dialect.quote(&key.column) };
            format!("{column}{}{nulls}", if key.descending { " DESC" } else { "" })
        };
        self.keys.iter().map(item).collect::<Vec<_>>().join(", ")
    }

    /// The keys' columns, each after `qualifier`, with commas between.
    pub fn columns(&self, dialect: Dialect, qualifier: &str) -> String {
        self.keys.iter().map(|key| format!("{qualifier}{}", dialect.quote(&key.column))).collect::<Vec<_>>().join(", ")
    }
}

impl IndexName {
    /// Nothing for a table that is not a state table.
    pub fn of_state(schema: String, stem: String) -> Option<Self> {
        (is_index_part(&stem) && stem.len() == PREFIX.len() + 2 * HASH_CHARS).then_some(Self { schema, stem })
    }

    pub fn is_of(&self, dialect: Dialect, table: &str) -> bool {
        self.table_stem() == table_stem(dialect, table)
    }

    pub fn table_stem(&self) -> &str {
        &self.stem[..PREFIX.len() + HASH_CHARS]
    }

    /// Another object of its schema, quoted.
    pub fn beside(&self, dialect: Dialect, name: &str) -> String {
        dialect.quote_name(&Name { schema: Some(self.schema.clone()), name: name.to_owned() })
    }

    /// The state table's suffix is empty.
    pub fn part(&self, dialect: Dialect, suffix: &str) -> String {
        self.beside(dialect, &format!("{}{suffix}", self.stem))
    }
}
