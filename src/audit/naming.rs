//! Finds logical shards by their names: schemas that hold the same tables, and tables that differ in a number.

use std::collections::{BTreeMap, BTreeSet};

use super::Proposal;
use crate::settings::keys;
use crate::sql::{Dialect, Search};
use crate::{Broker, Result};

type Tables = BTreeSet<String>;

pub(super) async fn tenant_schemas(broker: &Broker) -> Result<Vec<Proposal>> {
    let settings = broker.settings();
    let is_given =
        broker.servers()?[0].has_schemas() || settings.family(keys::SHARD).any(|(_, url)| url.contains("search_path"));
    if is_given || !matches!(broker.dialect(), Dialect::Postgres | Dialect::MySql) {
        return Ok(Vec::new());
    }
    let listings = broker.listings(Search { lists_schemas: true, prefixes: vec![String::new()] }).await?;
    let mut schemas: BTreeMap<(usize, &String), Tables> = BTreeMap::new();
    for (server, listing) in listings.iter().enumerate() {
        let is_users = |schema: &&String| *schema != "public" && listing.schemas.binary_search(schema).is_ok();
        for (schema, table) in
            listing.tables.iter().filter_map(|table| Some((table.schema.as_ref().filter(is_users)?, table)))
        {
            schemas.entry((server, schema)).or_default().insert(table.name.clone());
        }
    }
    let mut alike: BTreeMap<&Tables, BTreeSet<&String>> = BTreeMap::new();
    schemas.iter().for_each(|((_, name), tables)| _ = alike.entry(tables).or_default().insert(name));
    let Some((usual, _)) = alike
        .into_iter()
        .filter(|(_, names)| names.len() > 1)
        .max_by_key(|(tables, names)| (names.len(), tables.len()))
    else {
        return Ok(Vec::new());
    };
    // Some may be in the middle of a migration.
    let is_tenant = |tables: &Tables| 2 * tables.intersection(usual).count() > tables.union(usual).count();
    let tenants: Vec<&(usize, &String)> =
        schemas.iter().filter(|(_, tables)| is_tenant(tables)).map(|(place, _)| place).collect();
    let names: BTreeSet<&String> = tenants.iter().map(|(_, name)| *name).collect();
    // A MySQL server holds unrelated databases too. If a URL names one that has tables, that is probably the shard.
    let own: Tables = if broker.dialect() == Dialect::MySql {
        broker.tables(None).await?.into_iter().collect()
    } else {
        Tables::new()
    };
    if is_tenant(&own) || (0..listings.len()).any(|server| tenants.iter().all(|(own, _)| *own != server)) {
        return Ok(Vec::new());
    }

    let (first, last) = (names.first().expect("there are two"), names.last().expect("there are two"));
    let prefix: String = first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    let prefix = prefix.trim_end_matches(|last: char| last.is_ascii_digit());
    let others = listings
        .iter()
        .flat_map(|listing| &listing.schemas)
        .filter(|name| name.starts_with(prefix) && !names.contains(name));
    let excluded: String = BTreeSet::from_iter(others).into_iter().map(|name| format!(", !{name}")).collect();
    let evidence =
        format!("{} schemas have the same {} tables, or nearly, from {first} to {last}.", tenants.len(), usual.len());
    let mut found =
        vec![Proposal::new(evidence, keys::SCHEMAS.to_string(), format!("{prefix}*{excluded}"), own.is_empty())];
    if names.len() < tenants.len() {
        let evidence =
            "Some of those names are on several servers. If that is a move half done, exclude the copies instead.";
        found.push(Proposal::new(evidence.to_owned(), keys::SCHEMA_NAMES_REPEAT.to_string(), true, own.is_empty()));
    }
    Ok(found)
}

pub(super) async fn numbered_tables(broker: &Broker) -> Result<Vec<Proposal>> {
    let listed = broker.tables_of_each_server().await?;
    let mut families: BTreeMap<&str, BTreeSet<(usize, u64)>> = BTreeMap::new();
    for (server, name) in
        listed.iter().enumerate().flat_map(|(server, names)| names.iter().map(move |name| (server, name)))
    {
        let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
        if let Ok(number) = name[prefix.len()..].parse() {
            families.entry(prefix).or_default().insert((server, number));
        }
    }
    let union_of = |prefix: &str| prefix.trim_end_matches('_').to_lowercase();
    families.retain(|prefix, places| {
        let is_free = !union_of(prefix).is_empty()
            && !prefix.contains('.')
            && !listed.iter().flatten().any(|name| name.to_lowercase() == union_of(prefix));
        is_free && places.iter().any(|(_, number)| Some(number) != places.first().map(|(_, first)| first))
    });

    let mut found = Vec::new();
    for (prefix, places) in &families {
        let (table, pattern) = (union_of(prefix), format!("{prefix}{{n}}"));
        let mut trial = broker.settings().clone();
        let key = keys::NUMBERED.name.replace('*', &table);
        trial.set_literal(&key, &pattern)?;
        if !Broker::new(&trial).await?.has_one_definition(&table).await? {
            continue;
        }
        let mut proposal = Proposal::new(
            format!("{} tables named {pattern} have the same columns.", places.len()),
            key,
            pattern,
            true,
        );
        let alike: Vec<&&str> =
            families.iter().filter(|(_, theirs)| *theirs == places).map(|(prefix, _)| prefix).collect();
        if let [first, _, ..] = alike[..] {
            proposal.evidence += " Others have the same numbers on the same servers.";
            proposal.lines.push((keys::TABLE_GROUP.name.replace('*', &table), union_of(first)));
        }
        found.push(proposal);
    }
    Ok(found)
}
