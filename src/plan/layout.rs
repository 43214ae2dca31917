//! What the operator has declared about which shard a row is on.

use std::collections::{BTreeMap, HashSet};

use crate::error::fail;
use crate::settings::{keys, parse_flag, parse_parents};
use crate::sql::{ForeignKey, Name, Table, TableKind};
use crate::{Result, Settings};

/// How the rules of shard keys begin. The name of a key space follows, and then a NUL.
const KEY_SPACE_RULE: &str = "shardKey in ";

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub replicated: Vec<String>,
    /// Each with its key space, which for most is the one with no name.
    pub shard_keys: Vec<(Place, String)>,
    pub parents: Vec<(Place, Place)>,
    pub references: Vec<(Place, Place)>,
    pub has_global_keys: bool,
    pure_functions: Vec<String>,
    /// By the name that queries use, in lower case.
    numbered: BTreeMap<String, Numbered>,
}

/// Tables whose names differ in a number, and that queries read as one.
#[derive(Clone, Debug)]
pub(crate) struct Numbered {
    pub prefix: String,
    suffix: String,
    /// The same for all that are sharded alike.
    pub group: String,
}

impl std::fmt::Display for Numbered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{{n}}{}", self.prefix, self.suffix)
    }
}

impl Numbered {
    pub fn in_lower_case(&self) -> Self {
        Self {
            prefix: self.prefix.to_ascii_lowercase(),
            suffix: self.suffix.to_ascii_lowercase(),
            group: self.group.clone(),
        }
    }

    /// The number in a table's name, without any padding, if it is one of these.
    pub fn number<'n>(&self, table: &'n str) -> Option<&'n str> {
        let digits = table.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        let padding = digits.bytes().take_while(|digit| *digit == b'0').count().min(digits.len().checked_sub(1)?);
        digits.bytes().all(|digit| digit.is_ascii_digit()).then(|| &digits[padding..])
    }
}

/// A table and one of its columns, in lower case.
pub(crate) type Place = (String, String);

impl Layout {
    pub fn new(settings: &Settings) -> Result<Self> {
        let place = |table: &str, column: &str| (table.to_lowercase(), column.to_lowercase());
        let flagged = |key| {
            let members = settings.family(key).filter(|(_, value)| parse_flag(value) == Some(true));
            members.map(|(name, _)| name.to_lowercase()).collect::<Vec<_>>()
        };
        let links = |key| {
            let listed = settings
                .family(key)
                .flat_map(|(table, list)| parse_parents(list).into_iter().flatten().map(move |link| (table, link)));
            listed.map(|(table, [column, other, key])| (place(table, column), place(other, key))).collect()
        };
        let shard_key = |(table, column): (&str, &str)| {
            let space = settings.family(keys::KEY_SPACE).find(|(own, _)| own.eq_ignore_ascii_case(table));
            (place(table, column), space.map(|(_, space)| space.to_lowercase()).unwrap_or_default())
        };
        let numbered = |(table, pattern): (&str, &str)| {
            let (prefix, suffix) = pattern.split_once("{n}").unwrap_or_default();
            let declared = settings.family(keys::TABLE_GROUP).find(|(own, _)| own.eq_ignore_ascii_case(table));
            let group = declared
                .map_or_else(|| format!("table {}", table.to_lowercase()), |(_, group)| format!("group {group}"));
            (table.to_lowercase(), Numbered { prefix: prefix.to_owned(), suffix: suffix.to_owned(), group })
        };
        let layout = Self {
            numbered: settings.family(keys::NUMBERED).map(numbered).collect(),
            replicated: flagged(keys::REPLICATED),
            shard_keys: settings.family(keys::SHARD_KEY).map(shard_key).collect(),
            parents: links(keys::PARENT),
            references: links(keys::REFERENCES),
            has_global_keys: settings.flag(keys::GLOBAL_KEYS),
            pure_functions: flagged(keys::PURE_FUNCTION),
        };
        if let Some((table, _)) = layout.places().find(|(table, _)| layout.replicated.contains(table)) {
            fail!(Settings, "{table} is declared replicated, so it cannot have a shardKey or a parent, or be a parent");
        }
        if let Some(table) = layout.replicated.iter().find(|table| layout.numbered.contains_key(*table)) {
            fail!(Settings, "{table} is declared replicated, so it cannot also be a union of numbered tables");
        }
        if let Some((table, _)) =
            settings.family(keys::TABLE_GROUP).find(|(table, _)| !layout.numbered.contains_key(&table.to_lowercase()))
        {
            fail!(Settings, "riffle.table.{table}.tableGroup is set, but riffle.table.{table}.tables is not");
        }
        let has_key = |table: &str| layout.shard_keys.iter().any(|((own, _), _)| *own == table.to_lowercase());
        if let Some((table, _)) = settings.family(keys::KEY_SPACE).find(|(table, _)| !has_key(table)) {
            fail!(Settings, "riffle.table.{table}.keySpace is set, but riffle.table.{table}.shardKey is not");
        }
        let is_space = |name: &str| layout.shard_keys.iter().any(|(_, space)| *space == name.to_lowercase());
        if let Some((space, _)) = settings.family(keys::SPACE_HINT).find(|(space, _)| !is_space(space)) {
            fail!(Settings, "riffle.routing.hint.{space} is set, but no table has that keySpace");
        }
        Ok(layout)
    }

    pub fn all_numbered(&self) -> impl Iterator<Item = (&String, &Numbered)> {
        self.numbered.iter()
    }

    /// What a query means by this name, if that is numbered tables.
    pub fn numbered(&self, name: &Name) -> Option<&Numbered> {
        self.numbered.get(&name.name.to_lowercase()).filter(|_| name.schema.is_none())
    }

    /// The tables that the settings name.
    pub fn tables(&self) -> impl Iterator<Item = &String> {
        let referring = self.references.iter().flat_map(|(own, other)| [own, other]);
        self.replicated.iter().chain(self.places().chain(referring).map(|(table, _)| table)).chain(self.numbered.keys())
    }

    pub fn is_declared_as(table: &Table, declared: &str) -> bool {
        is_named(table, declared)
    }

    pub fn is_replicated(&self, table: &Table) -> bool {
        self.replicated.iter().any(|name| is_named(table, name))
    }

    /// Whether it is a view whose definition takes its place in a query of several shards.
    pub fn inlines(&self, table: &Table) -> bool {
        matches!(table.kind, TableKind::View(_)) && !table.is_sealed && !self.is_replicated(table) && !table.is_shared
    }

    /// The declarations that apply to the table.
    pub fn names_for(&self, table: &Table) -> impl Iterator<Item = &String> {
        self.tables().filter(|name| is_named(table, name))
    }

    pub(super) fn is_pure(&self, function: &str) -> bool {
        self.pure_functions.contains(&function.to_lowercase())
    }

    /// The columns whose value decides a row's shard, each with the name of the rule that it follows.
    pub fn distribution_columns(&self, table: &Table) -> Result<Vec<(usize, String)>> {
        let position =
            |name: &str| table.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
        let mut found = Vec::new();
        for place in self.places().filter(|(name, _)| is_named(table, name)) {
            let Some(column) = position(&place.1) else {
                fail!(Settings, "the settings place rows by {}.{}, but there is no such column", place.0, place.1);
            };
            found.extend(self.rules(place).into_iter().map(|rule| (column, rule)));
        }
        if self.has_global_keys {
            let rule = |name: &str, key: &str| format!("primary key {:?}", (&table.schema, name, key));
            if let [key] = table.primary_key() {
                found.extend(position(key).map(|column| (column, rule(&table.name.name, key))));
            }
            for ForeignKey { column, table: other, key } in &table.foreign_keys {
                let spellings = [other.to_lowercase(), format!("{}.{other}", table.schema).to_lowercase()];
                let Some(column) =
                    position(column).filter(|_| !spellings.iter().any(|name| self.replicated.contains(name)))
                else {
                    continue;
                };
                // A bare name means the table that the search path finds, which is in this schema only if this table is.
                let declared = spellings.iter().skip(table.needs_schema_in_settings().into());
                let declared = declared.flat_map(|name| self.rules(&(name.clone(), key.to_lowercase())));
                found.extend(declared.chain([rule(other, key)]).map(|rule| (column, rule)));
            }
        }
        let mut seen = HashSet::new();
        found.retain(|key| seen.insert(key.clone()));
        Ok(found)
    }

    /// Whether each value of the one column, unless it is NULL, is declared to have exactly one row of the other.
    pub(super) fn is_reference(&self, from: (&Table, &str), to: (&Table, &str)) -> bool {
        let is = |(table, column): (&Table, &str), place: &Place| {
            is_named(table, &place.0) && column.to_lowercase() == place.1
        };
        // A partition has only some of its table's rows.
        to.0.partition_of.is_empty() && self.references.iter().any(|(own, other)| is(from, own) && is(to, other))
    }

    fn places(&self) -> impl Iterator<Item = &Place> {
        let keys = self.shard_keys.iter().map(|(place, _)| place);
        keys.chain(self.parents.iter().flat_map(|(child, parent)| [child, parent]))
    }

    /// A column follows the rule of each of its ancestors: that of its key space, or else the ancestor's own.
    fn rules(&self, place: &Place) -> Vec<String> {
        let mut line = vec![place];
        for at in 0.. {
            let Some(child) = line.get(at).copied() else { break };
            for (_, parent) in self.parents.iter().filter(|(own, _)| own == child) {
                line.extend((!line.contains(&parent)).then_some(parent));
            }
        }
        let rule = |place: &Place| match self.shard_keys.iter().find(|(key, _)| key == place) {
            Some((_, space)) => Some(format!("{KEY_SPACE_RULE}{space}\0")),
            None => self.parents.iter().any(|(_, parent)| parent == place).then(|| format!("{}.{}", place.0, place.1)),
        };
        line.into_iter().filter_map(rule).collect()
    }
}

/// The key space of a rule that is a shard key's.
pub(super) fn key_space(rule: &str) -> Option<&str> {
    Some(rule.strip_prefix(KEY_SPACE_RULE)?.split_once('\0')?.0)
}

/// What is declared of a table holds for its partitions.
fn is_named(table: &Table, declared: &str) -> bool {
    let in_full = Name { schema: Some(table.schema.clone()), name: table.name.name.clone() };
    let bare = (!table.needs_schema_in_settings()).then(|| Name { schema: None, name: table.name.name.clone() });
    bare.iter().chain([&in_full]).chain(&table.partition_of).any(|name| name.to_string().to_lowercase() == declared)
}
