//! Finds the logical shards that each server has of a query's tables.

use std::collections::{BTreeMap, HashMap};

use super::Broker;
use super::route::{Route, covers};
use crate::Result;
use crate::error::fail;
use crate::plan::Numbered;
use crate::settings::keys;
use crate::shard::Server;
use crate::sql::{Dialect, Listing, Member, Members, Names, Search};

/// The numbered tables that a query names, by those names.
pub(super) type Families = BTreeMap<String, Numbered>;

impl Broker {
    pub(super) fn families(&self, names: &Names) -> Families {
        let folded = |numbered: &Numbered| {
            if self.dialect() == Dialect::Sqlite { numbered.in_lower_case() } else { numbered.clone() }
        };
        names
            .tables
            .iter()
            .filter_map(|name| Some((name.name.clone(), folded(self.0.layout.numbered(name)?))))
            .collect()
    }

    /// `listings` are what the route's servers gave for `search`.
    pub(super) fn discover(&self, route: &Route, families: &Families, listings: &[Listing]) -> Result<Vec<Members>> {
        let found =
            route.servers.iter().zip(listings).map(|(server, listing)| members(server, route, families, listing));
        let found: Vec<Members> = found.collect::<Result<_>>()?;
        let all = || {
            route
                .servers
                .iter()
                .zip(&found)
                .flat_map(|(server, own)| own.groups.values().flatten().map(move |member| (server, member)))
        };

        if let Some(unknown) =
            route.only.iter().flatten().find(|name| !all().any(|(_, member)| covers(name, &member.name)))
        {
            fail!(BadRequest, "there is no shard named \"{unknown}\"");
        }
        if let Some((table, numbered)) =
            families.iter().find(|(table, _)| !all().any(|(_, member)| member.tables.contains_key(*table)))
        {
            fail!(Settings, "no table on any server is named like {numbered}, as riffle.table.{table}.tables says");
        }
        let (may_repeat, mut owners) = (self.settings().flag(keys::SCHEMA_NAMES_REPEAT), HashMap::new());
        for (server, schema) in all().filter_map(|(server, member)| Some((server, member.schema.as_ref()?))) {
            let place = (schema, may_repeat.then_some(&server.address));
            if let Some(other) = owners.insert(place, &server.name).filter(|other| **other != server.name) {
                fail!(
                    ShardsDiffer,
                    "{schema} is on both {other} and {}, so its rows could come twice; if it is being moved, exclude the copy \
                     with riffle.schemas.NAME, and if they are different shards, set {}=true",
                    server.name,
                    keys::SCHEMA_NAMES_REPEAT
                );
            }
        }
        Ok(found)
    }
}

pub(super) fn search(route: &Route, families: &Families) -> Search {
    Search {
        lists_schemas: route.servers[0].has_schemas(),
        prefixes: families.values().map(|numbered| numbered.prefix.clone()).collect(),
    }
}

pub(super) fn members(server: &Server, route: &Route, families: &Families, listing: &Listing) -> Result<Members> {
    let schemas = listing.schemas.iter().filter(|schema| server.has_shard_in(schema)).cloned().map(Some);
    let schemas: Vec<Option<String>> = if server.has_schemas() { schemas.collect() } else { vec![None] };
    if schemas.is_empty() {
        fail!(Settings, "shard {}: none of its schemas matches {}", server.name, keys::SCHEMAS);
    }
    let name = |schema: &Option<String>| {
        schema.as_ref().map_or_else(|| server.name.to_string(), |schema| format!("{}.{schema}", server.name))
    };
    let whole =
        |schema: &Option<String>| Member { name: name(schema).into(), schema: schema.clone(), tables: BTreeMap::new() };
    let mut groups = BTreeMap::from([(None, schemas.iter().map(whole).collect::<Vec<_>>())]);

    let mut numbered: BTreeMap<(&String, String), Member> = BTreeMap::new();
    for real in
        listing.tables.iter().filter(|real| real.schema.as_ref().is_none_or(|schema| server.has_shard_in(schema)))
    {
        for (table, family, number) in
            families.iter().filter_map(|(table, family)| Some((table, family, family.number(&real.name)?)))
        {
            let own = format!("{}.{number}", name(&real.schema));
            let member = numbered
                .entry((&family.group, own.clone()))
                .or_insert_with(|| Member { name: own.into(), ..whole(&real.schema) });
            if let Some(other) = member.tables.insert(table.clone(), real.name.clone()) {
                fail!(ShardsDiffer, "shard {}: {other} and {} have the same number", server.name, real.name);
            }
        }
    }
    for ((group, _), member) in numbered {
        if let Some((table, _)) =
            families.iter().find(|(table, family)| family.group == *group && !member.tables.contains_key(*table))
        {
            fail!(
                UnknownTable,
                "shard {}: there is no table of {table}, though others of its tableGroup have that number",
                member.name
            );
        }
        groups.entry(Some(group.clone())).or_default().push(member);
    }

    let is_wanted = |member: &Member| {
        route
            .only
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| covers(name, &member.name) || covers(&member.name, name)))
    };
    for members in groups.values_mut() {
        members.retain(is_wanted);
        members.sort_by(|a, b| a.name.cmp(&b.name));
    }
    let mut found = Members { home: whole(&schemas[0]), groups };
    found.home = found.with_all_tables(found.groups.values().rev().flatten().next().unwrap_or(&found.home));
    Ok(found)
}
