//! Logical shards: the schemas and numbered tables of one server.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Name;

/// Which of a server's tables a name in a query stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    /// Each of the server's matching schemas has its own.
    pub is_per_schema: bool,
    /// For numbered tables, the name that those which are sharded alike have in common.
    pub group: Option<String>,
}

/// One shard, as a mapping from a query's tables to real ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Member {
    pub name: Arc<str>,
    pub schema: Option<String>,
    /// Numbered tables, by the names that queries use.
    pub tables: BTreeMap<String, String>,
}

/// The shards that one server has of one query's tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Members {
    /// Stands for them all in a statement that reads no sharded rows, or is only described.
    pub home: Member,
    /// By `Scope::group`, each in the order of the shards' names.
    pub groups: BTreeMap<Option<String>, Vec<Member>>,
}

impl Member {
    /// The real table behind `name`.
    pub fn resolve(&self, name: &Name, scope: &Scope) -> Name {
        Name {
            schema: self.schema.as_ref().filter(|_| scope.is_per_schema).or(name.schema.as_ref()).cloned(),
            name: self.tables.get(&name.name).filter(|_| scope.group.is_some()).unwrap_or(&name.name).clone(),
        }
    }
}

impl Members {
    /// The shard, with a table of its schema for each other numbered one, so that a whole query can be described on it.
    pub fn with_all_tables(&self, member: &Member) -> Member {
        let mut complete = member.clone();
        for other in self.groups.values().filter_map(|group| group.iter().find(|other| other.schema == member.schema)) {
            complete.tables = other.tables.clone().into_iter().chain(complete.tables).collect();
        }
        complete
    }

    pub fn of(&self, group: &Option<String>) -> &[Member] {
        self.groups.get(group).map_or(&[], Vec::as_slice)
    }
}

/// What to look for on a server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Search {
    /// All the schemas. If not, only the tables that need no schema in a query are listed.
    pub lists_schemas: bool,
    /// How the names of the tables to list begin.
    pub prefixes: Vec<String>,
}

/// In the order of the names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Listing {
    pub schemas: Vec<String>,
    pub tables: Vec<Name>,
}
