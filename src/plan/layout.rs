//! What the operator has declared about which shard a row is on.

use std::collections::BTreeMap;

use crate::error::fail;
use crate::settings::{keys, parse_flag, parse_parent};
use crate::sql::{Name, Table, TableKind};
use crate::{Result, Settings};

/// A chain of parents longer than this is a loop.
const MAX_GENERATIONS: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    replicated: Vec<String>,
    shard_keys: Vec<Place>,
    parents: Vec<(Place, Place)>,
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
type Place = (String, String);

impl Layout {
    pub fn new(settings: &Settings) -> Result<Self> {
        let place = |table: &str, column: &str| (table.to_lowercase(), column.to_lowercase());
        let flagged = |key| {
            let members = settings.family(key).filter(|(_, value)| parse_flag(value) == Some(true));
            members.map(|(name, _)| name.to_lowercase()).collect::<Vec<_>>()
        };
        let parent =
            |(table, value)| parse_parent(value).map(|[column, other, key]| (place(table, column), place(other, key)));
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
            shard_keys: settings.family(keys::SHARD_KEY).map(|(table, column)| place(table, column)).collect(),
            parents: settings.family(keys::PARENT).filter_map(parent).collect(),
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
        self.replicated.iter().chain(self.places().map(|(table, _)| table)).chain(self.numbered.keys())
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
        let mut found = Vec::new();
        for place in self.places().filter(|(name, _)| is_named(table, name)) {
            let Some(column) = table.columns.iter().position(|column| column.name.to_lowercase() == place.1) else {
                fail!(Settings, "the settings place rows by {}.{}, but there is no such column", place.0, place.1);
            };
            found.push((column, self.rule(place)));
        }
        Ok(found)
    }

    fn places(&self) -> impl Iterator<Item = &Place> {
        self.shard_keys.iter().chain(self.parents.iter().flat_map(|(child, parent)| [child, parent]))
    }

    /// All shard keys follow one rule, and a child follows its parent's.
    fn rule<'a>(&'a self, place: &'a Place) -> String {
        let parent = |place: &&Place| self.parents.iter().find(|(child, _)| child == *place).map(|(_, parent)| parent);
        let line: Vec<&Place> = std::iter::successors(Some(place), parent).take(MAX_GENERATIONS).collect();
        match line.last() {
            Some((table, column)) if !line.iter().any(|place| self.shard_keys.contains(place)) => {
                format!("{table}.{column}")
            }
            _ => "shardKey".to_owned(),
        }
    }
}

/// What is declared of a table holds for its partitions.
fn is_named(table: &Table, declared: &str) -> bool {
    let in_full = Name { schema: Some(table.schema.clone()), name: table.name.name.clone() };
    [&table.name, &in_full]
        .into_iter()
        .chain(&table.partition_of)
        .any(|name| name.to_string().to_lowercase() == declared)
}
