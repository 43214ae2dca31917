//! What all the shards' definitions of a query's tables have in common, and how they differ.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::route::Route;
use super::survey::Sighting;
use crate::error::fail;
use crate::plan::{Layout, Text};
use crate::sql::{Catalog, Dialect, Identity, Name, Table, TableColumn, TableKind};
use crate::{ErrorKind, Result};

/// Of more shards than this, a message gives counts and a few names.
const MOST_NAMED_SHARDS: usize = 4;

pub(super) struct Agreement {
    pub catalog: Catalog,
    /// The sighting whose definitions the catalog has.
    pub reference: usize,
    pub differences: Vec<Difference>,
    /// Sentences about what differs and only limits plans: keys, NOT NULLs, labels and the order of columns.
    pub warnings: Vec<String>,
    /// Some enum has more labels on some shards, and the reference is the likeliest to know them all.
    pub has_new_labels: bool,
}

/// A column that some shard lacks or defines differently.
pub(super) struct Difference {
    column: String,
    /// If not, `*` gives only the columns that every shard has, and this is not among them.
    is_in_catalog: bool,
    pub sentence: String,
}

fn column<'t>(table: &'t Table, name: &str) -> Option<&'t TableColumn> {
    table.columns.iter().find(|column| column.name == name)
}

fn definition(table: &Table, name: &str) -> String {
    column(table, name).map_or_else(
        || "missing".to_owned(),
        |column| format!("{} {}", column.type_name, column.collation).trim().to_owned(),
    )
}

fn shown(table: &Table) -> Vec<&String> {
    table.columns.iter().filter(|column| !column.hidden).map(|column| &column.name).collect()
}

impl Agreement {
    pub fn of(sightings: &[Sighting], route: &Route, layout: &Layout) -> Result<Self> {
        // In the middle of a migration, the shard with the fewest columns describes `*`.
        let merit = |sighting: &Sighting| {
            let columns = || sighting.catalog.tables.values().flat_map(|table| &table.columns);
            let labels: usize = columns()
                .filter(|column| labels(&column.type_name).is_some())
                .map(|column| column.type_name.len())
                .sum();
            (usize::MAX - sighting.catalog.tables.len(), columns().count(), usize::MAX - labels)
        };
        let reference = (0..sightings.len()).min_by_key(|at| merit(&sightings[*at])).expect("every route has a shard");
        let (base, (differences, warnings)) = (&sightings[reference], Default::default());
        let mut agreement =
            Self { catalog: base.catalog.clone(), reference, differences, warnings, has_new_labels: false };

        let names: BTreeSet<&Name> = sightings.iter().flat_map(|sighting| sighting.catalog.tables.keys()).collect();
        for name in names {
            let seen = tables(sightings, name)?;
            if let Some(ours) = base.catalog.tables.get(name).filter(|table| table.kind != TableKind::System) {
                agreement.compare_columns(route.servers[0].dialect, name, (base, ours), &seen);
                seen.iter().try_for_each(|(other, theirs)| agreement.merge(name, theirs, [base, other]))?;
                let is_shared = !layout.is_replicated(ours) && is_one_table(route, name, &seen)?;
                agreement.catalog.tables.entry(name.clone()).and_modify(|table| table.is_shared |= is_shared);
            } else if seen[0].1.kind != TableKind::System {
                fail!(
                    Unsupported,
                    "no one server has tables of {name} and of all else that the query reads, so none can describe it"
                );
            }
        }
        for (name, theirs) in sightings.iter().flat_map(|sighting| &sighting.catalog.functions) {
            let function = agreement.catalog.functions.entry(name.clone()).or_insert_with(|| theirs.clone());
            function.volatility = function.volatility.max(theirs.volatility);
            function.user_defined |= theirs.user_defined;
            function.runs_sql |= theirs.runs_sql;
        }
        agreement.catalog.hooks.extend(sightings.iter().flat_map(|sighting| sighting.catalog.hooks.iter().cloned()));
        agreement.warnings = BTreeSet::from_iter(agreement.warnings).into_iter().collect();
        Ok(agreement)
    }

    fn compare_columns(
        &mut self,
        dialect: Dialect,
        name: &Name,
        (base, ours): (&Sighting, &Table),
        seen: &[(&Sighting, &Table)],
    ) {
        for own in seen.iter().flat_map(|(_, table)| shown(table)).collect::<BTreeSet<_>>() {
            let mut variants: BTreeMap<String, Vec<&Sighting>> = BTreeMap::new();
            seen.iter()
                .for_each(|(sighting, table)| variants.entry(definition(table, own)).or_default().push(sighting));
            if variants.len() == 1 {
                continue;
            }
            let sentence = sentence(&format!("{name}.{own}"), (base, &definition(ours, own)), &variants);
            let gains_labels = |(_, theirs): &(_, &Table)| {
                column(ours, own).zip(column(theirs, own)).is_some_and(|(a, b)| differ_in_labels(dialect, a, b))
            };
            if seen.iter().all(gains_labels) {
                self.has_new_labels = true;
                self.warnings.push(sentence);
            } else {
                self.differences.push(Difference {
                    column: own.clone(),
                    is_in_catalog: column(ours, own).is_some(),
                    sentence,
                });
            }
        }
    }

    fn merge(&mut self, name: &Name, theirs: &Table, sightings: [&Sighting; 2]) -> Result<()> {
        let (table, [first, shard]) =
            (self.catalog.tables.get_mut(name).expect("it is there"), sightings.map(|sighting| &sighting.shards[0]));
        if table.scope != theirs.scope {
            let [with, without] = if table.scope.is_per_schema { [first, shard] } else { [shard, first] };
            fail!(UnknownTable, "shard {without}: there is no table {name}, which shard {with} has");
        }
        let policies = |table: &Table| {
            let own = format!("{}.", table.schema);
            table.policies.iter().map(|policy| (policy.query.replacen(&own, "", 1), policy.applies)).collect::<Vec<_>>()
        };
        if table.kind != theirs.kind || policies(table) != policies(theirs) {
            fail!(ShardsDiffer, "{name} is defined differently on shards {first} and {shard}");
        }
        let (our_order, their_order) = (shown(table), shown(theirs));
        if our_order != their_order && BTreeSet::from_iter(&our_order) == BTreeSet::from_iter(&their_order) {
            self.warnings.push(format!(
                "{name} has its columns in another order on shard {shard} than on shard {first}, \
                 so * follows shard {first} and its whole row cannot be read as one value"
            ));
        }
        table.columns_differ |= shown(table) != their_order;

        let lost = |what| format!("{name} has {what} on some shards only, so Riffle does not rely on it");
        self.warnings.extend(constraints(table, theirs).symmetric_difference(&constraints(theirs, table)).map(lost));
        let alike: Vec<String> = table
            .columns
            .iter()
            .map(|own| own.name.clone())
            .filter(|own| definition(table, own) == definition(theirs, own))
            .collect();
        let primary = table.primary_key().to_vec();
        table
            .unique_keys
            .retain(|key| theirs.unique_keys.contains(key) && key.iter().all(|column| alike.contains(column)));
        table.has_primary_key &= primary == theirs.primary_key() && table.unique_keys.first() == Some(&primary);
        table.foreign_keys.retain(|key| theirs.foreign_keys.contains(key));
        table.references.retain(|reference| theirs.references.contains(reference));
        table.steady &= theirs.steady;
        table.lacks_snapshot |= theirs.lacks_snapshot;
        table.is_sealed |= theirs.is_sealed;
        table.is_deep |= theirs.is_deep;
        for own in &mut table.columns {
            own.not_null &= column(theirs, &own.name).is_some_and(|other| other.not_null);
        }
        Ok(())
    }

    /// A column that is half-way through a migration troubles only the queries that read it.
    pub fn check(&self, text: &Text) -> Result<()> {
        let definitions: Vec<String> =
            self.catalog.tables.values().flat_map(Table::definitions).map(str::to_lowercase).collect();
        let is_read = |Difference { column, is_in_catalog, .. }: &&Difference| match is_in_catalog {
            true => !definitions.is_empty() || text.may_read(column),
            false => {
                text.has_word(column)
                    || definitions.iter().any(|definition| definition.contains(&column.to_lowercase()))
            }
        };
        let refusal = |found: &Difference| {
            ErrorKind::ShardsDiffer.error(format_args!("the shards' columns differ: {}", found.sentence))
        };
        self.differences.iter().find(is_read).map(refusal).map_or(Ok(()), Err)
    }
}

/// Each sighting's table of this name. Only numbered tables may be missing from some.
fn tables<'s>(sightings: &'s [Sighting], name: &Name) -> Result<Vec<(&'s Sighting, &'s Table)>> {
    let seen: Vec<_> =
        sightings.iter().filter_map(|sighting| Some((sighting, sighting.catalog.tables.get(name)?))).collect();
    let lacking: Vec<&Sighting> =
        sightings.iter().filter(|sighting| !sighting.catalog.tables.contains_key(name)).collect();
    let (having, table) = seen[0];
    if let Some(first) = lacking.first().filter(|_| table.scope.group.is_none() && table.kind != TableKind::System) {
        let more = match count(&lacking) - 1 {
            0 => String::new(),
            others => format!("; {others} more shards lack it"),
        };
        fail!(
            UnknownTable,
            "shard {}: there is no table {name}, which shard {} has{more}",
            first.shards[0],
            having.shards[0]
        );
    }
    Ok(seen)
}

/// URLs that differ only in their search paths can reach one table, by its schema or by falling through to `public`.
fn is_one_table(route: &Route, name: &Name, seen: &[(&Sighting, &Table)]) -> Result<bool> {
    let (mut readers, mut homes) = (HashMap::<_, Vec<usize>>::new(), HashMap::new());
    for (sighting, table) in seen.iter().filter(|(_, table)| !table.is_shared) {
        let Some(Identity { instance, path, role }) = &sighting.catalog.identity else { continue };
        // Row security may show each role its own rows.
        let role = table.is_deep.then_some(role);
        if let Some(other) = homes.insert((instance, path, role), sighting.server).filter(|at| *at != sighting.server) {
            let [first, second] = [other, sighting.server].map(|at| &route.servers[at].name);
            fail!(Settings, "shards {first} and {second} are one database, whose rows would then come twice");
        }
        if !matches!(table.kind, TableKind::View(_)) {
            let own = readers.entry((instance, &table.schema, role)).or_default();
            own.extend((own.last() != Some(&sighting.server)).then_some(sighting.server));
        }
    }
    match readers.iter().find(|(_, servers)| servers.len() > 1) {
        None => Ok(false),
        Some((_, servers)) if servers.len() == route.servers.len() && seen[0].1.scope.group.is_none() => Ok(true),
        Some(((_, schema, _), servers)) => fail!(
            ShardsDiffer,
            "shards {} and {} both read {name} from {schema}, whose rows would then come twice; name it with no schema, or declare it replicated",
            route.servers[servers[0]].name,
            route.servers[servers[1]].name
        ),
    }
}

fn count(sightings: &[&Sighting]) -> usize {
    sightings.iter().map(|sighting| sighting.shards.len()).sum()
}

fn sentence(column: &str, (base, ours): (&Sighting, &String), variants: &BTreeMap<String, Vec<&Sighting>>) -> String {
    let mut by_size: Vec<(&String, &Vec<&Sighting>)> = variants.iter().collect();
    if by_size.iter().map(|(_, sightings)| count(sightings)).sum::<usize>() <= MOST_NAMED_SHARDS {
        let (theirs, others) = by_size.iter().find(|(variant, _)| *variant != ours).expect("they differ");
        let mut sides = [(&base.shards[0], ours), (&others[0].shards[0], *theirs)];
        sides.sort();
        let [(first, ours), (shard, theirs)] = sides;
        return format!("{column} is {ours} on shard {first}, but {theirs} on shard {shard}");
    }
    by_size.sort_by_key(|(variant, sightings)| (*variant == "missing", usize::MAX - count(sightings)));
    let odd = |(variant, sightings): &(&String, &Vec<&Sighting>)| {
        let names: Vec<&str> =
            sightings.iter().flat_map(|sighting| &sighting.shards).take(MOST_NAMED_SHARDS).map(AsRef::as_ref).collect();
        let what = if *variant == "missing" { format!("lack {column}") } else { format!("have {column} as {variant}") };
        format!(
            "{} {what} ({}{})",
            count(sightings),
            names.join(", "),
            if count(sightings) > names.len() { ", ..." } else { "" }
        )
    };
    format!("{} shards agree; {}", count(by_size[0].1), by_size[1..].iter().map(odd).collect::<Vec<_>>().join("; "))
}

/// An enum's name and its labels.
fn labels(type_name: &str) -> Option<(&str, Vec<&str>)> {
    let of_mysql = || Some(("enum", type_name.strip_prefix("enum('")?.strip_suffix("')")?.split("','").collect()));
    let of_postgres =
        || type_name.strip_suffix(')')?.split_once(" (").map(|(name, labels)| (name, labels.split(", ").collect()));
    of_mysql().or_else(of_postgres)
}

/// Whether the two order alike all the labels that both have. PostgreSQL refuses a label that it does not know. MySQL
/// sorts by number, and stores an unknown label as none, so there ours must be theirs with more at the end.
fn differ_in_labels(dialect: Dialect, ours: &TableColumn, theirs: &TableColumn) -> bool {
    let Some(((name, own), (other_name, others))) = labels(&ours.type_name).zip(labels(&theirs.type_name)) else {
        return false;
    };
    let is_within = |fewer: &[&str], more: &[&str]| fewer.iter().eq(more.iter().filter(|label| fewer.contains(label)));
    let are_compatible = match dialect {
        Dialect::Postgres => is_within(&own, &others) || is_within(&others, &own),
        Dialect::MySql | Dialect::Sqlite | Dialect::Pinot => own.starts_with(&others),
    };
    name == other_name && ours.collation == theirs.collation && are_compatible
}

/// Those of the columns that the other table has too.
fn constraints(table: &Table, other: &Table) -> BTreeSet<String> {
    let keys = table.unique_keys.iter().map(|key| format!("the unique key ({})", key.join(", ")));
    let not_null = table.columns.iter().filter(|own| own.not_null && !own.hidden && column(other, &own.name).is_some());
    keys.chain(not_null.map(|column| format!("NOT NULL for {}", column.name))).collect()
}
