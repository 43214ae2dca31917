//! The shards that there are of a query's tables, and what their catalogs agree on.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::agreement::Agreement;
use super::discovery::{Families, search};
use super::snapshot::Snapshot;
use super::survey::{Sighting, Surveyor};
use super::watch::{Churn, Watch};
use crate::Result;
use crate::error::fail;
use crate::plan::{self, Text};
use crate::settings::keys;
use crate::sql::{Catalog, Dialect, Guard, Listing, Members, Name, Names, Search, TableKind};

/// Shards that keep coming and going would otherwise keep a request here until its deadline.
const MOST_LOADS: usize = 5;

pub(super) struct Schema {
    pub agreement: Agreement,
    /// Parallel to the route's servers.
    pub servers: Vec<OnServer>,
    /// The server on which statements are described.
    pub reference: usize,
    /// Only that one can be trusted to run a coordinator query or to rank keys.
    pub is_pinned: bool,
    /// If not, one shard has every row.
    pub is_sharded: bool,
    pub needs_second_look: bool,
    pub churn: Churn,
    pub mark_loads: Arc<super::positions::Loads>,
}

pub(super) struct OnServer {
    pub members: Arc<Members>,
    pub whole: Arc<Watch>,
    /// By a logical shard's name, for requests that read only that one.
    pub narrow: Mutex<HashMap<Arc<str>, Arc<Watch>>>,
    pub positions: super::positions::Discoveries,
}

impl Schema {
    /// The snapshot is of all the route's servers.
    pub async fn load(snapshot: &Snapshot<'_>, text: &Text, mut names: Names) -> Result<Self> {
        names.with_foreign_keys |= snapshot.broker.0.layout.has_global_keys;
        let families = snapshot.broker.families(&names);
        let search = search(snapshot.route, &families);
        let mut listings = list(snapshot, &search).await?;
        for _ in 0..MOST_LOADS {
            let members = snapshot.broker.discover(snapshot.route, &families, &listings)?;
            let schema =
                Self::of_members(snapshot, text, Names { search: search.clone(), ..names.clone() }, &families, members)
                    .await;
            // MySQL's catalog is outside the snapshot, and a shard that came before the fingerprint would never be noticed.
            let Ok(now) = list(snapshot, &search).await else { return schema };
            if std::mem::replace(&mut listings, now) == listings {
                return schema;
            }
        }
        fail!(Unavailable, "the list of shards kept changing while the query was planned; try again")
    }

    async fn of_members(
        snapshot: &Snapshot<'_>,
        text: &Text,
        names: Names,
        families: &Families,
        members: Vec<Members>,
    ) -> Result<Self> {
        let (broker, route) = (snapshot.broker, snapshot.route);
        let surveyor = |at: usize| Surveyor {
            server: &route.servers[at],
            session: &snapshot.sessions[at],
            members: &members[at],
            families,
        };
        let surveyors: Vec<Surveyor<'_>> = route.all().into_iter().map(surveyor).collect();
        let is_sharded = surveyors.len() > 1 || surveyors[0].is_logical() || route.outage.is_some();
        let fullest =
            surveyors.iter().rev().max_by_key(|surveyor| surveyor.members.home.tables.len()).expect("there is one");
        let mut names = with_definitions(snapshot, fullest, text, names, is_sharded).await?;

        let mut found =
            try_join_all(surveyors.iter().enumerate().map(|(at, surveyor)| read(at, surveyor, &names))).await?;
        let is_deep = found
            .iter()
            .flat_map(|(_, sightings)| sightings)
            .flat_map(|seen| seen.catalog.tables.values())
            .any(|table| table.is_deep);
        if is_deep && !std::mem::replace(&mut names.is_deep, true) {
            found = try_join_all(surveyors.iter().enumerate().map(|(at, surveyor)| read(at, surveyor, &names))).await?;
        }
        let (mut servers, sightings): (Vec<OnServer>, Vec<Vec<Sighting>>) = found.into_iter().unzip();
        let sightings: Vec<Sighting> = sightings.into_iter().flatten().collect();
        let mut agreement = Agreement::of(&sightings, route, &broker.0.layout)?;
        if !broker.settings().flag(keys::TRUST_FOREIGN_KEYS) {
            agreement.catalog.tables.values_mut().for_each(|table| table.references.clear());
        }

        let Sighting { server: reference, example, .. } = &sightings[agreement.reference];
        let moved_home = servers[*reference].members.home.schema != example.schema;
        Arc::make_mut(&mut servers[*reference].members).home = example.clone();
        if moved_home {
            // A fingerprint covers what the names mean at home.
            let surveyor = Surveyor { members: &servers[*reference].members.clone(), ..surveyor(*reference) };
            let (again, seen) = read(*reference, &surveyor, &names).await?;
            let before = sightings.iter().filter(|sighting| sighting.server == *reference);
            if !before.map(|sighting| &sighting.catalog.tables).eq(seen.iter().map(|sighting| &sighting.catalog.tables))
            {
                fail!(Unavailable, "a table that the query reads kept changing while it was planned; try again");
            }
            servers[*reference] = again;
        }
        let is_inlined =
            |name| is_sharded && agreement.catalog.tables.get(name).is_some_and(|table| broker.0.layout.inlines(table));
        let mut tables = sightings.iter().flat_map(|sighting| &sighting.catalog.tables);
        let mut has_versions = false;
        for (server, session) in servers.iter().zip(&snapshot.sessions) {
            let version = session.stamp().await?.version;
            has_versions |= version.is_some();
            *server.whole.confirmed.lock() = version;
        }
        Ok(Self {
            needs_second_look: tables.any(|(name, table)| table.guard == Guard::SecondLook && !is_inlined(name)),
            // On PostgreSQL, a whole row has the type of its numbered table, which one server alone has.
            is_pinned: agreement.has_new_labels
                || (broker.dialect() == Dialect::Postgres && !families.is_empty())
                || servers.iter().any(|server| server.members.home.tables.len() < families.len()),
            reference: *reference,
            agreement,
            servers,
            mark_loads: Arc::default(),
            is_sharded,
            churn: Churn::new(has_versions),
        })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.agreement.catalog
    }

    pub fn size_bytes(&self) -> usize {
        let columns: usize = self.catalog().tables.values().map(|table| table.columns.len()).sum();
        let of_server = |server: &OnServer| {
            let shards: usize = server.members.groups.values().map(Vec::len).sum();
            let Watch { names, locked, .. } = &*server.whole;
            // Each shard may come to have a watch of its own.
            512 * shards + 128 * (names.members.len() + names.tables.len() + names.functions.len() + locked.len())
        };
        1024 + 256 * columns + self.servers.iter().map(of_server).sum::<usize>()
    }
}

async fn list(snapshot: &Snapshot<'_>, search: &Search) -> Result<Vec<Listing>> {
    if *search == Search::default() {
        return Ok(vec![Listing::default(); snapshot.sessions.len()]);
    }
    try_join_all(snapshot.sessions.iter().map(|session| session.list(search.clone()))).await
}

/// Adds the names that views and policies bring.
async fn with_definitions(
    snapshot: &Snapshot<'_>,
    surveyor: &Surveyor<'_>,
    text: &Text,
    mut names: Names,
    is_sharded: bool,
) -> Result<Names> {
    let layout = &snapshot.broker.0.layout;
    loop {
        let (found, known) = (surveyor.catalog(&surveyor.members.home, &names).await?, names.clone());
        let is_read = |table: &&crate::sql::Table| {
            is_sharded && !(layout.is_replicated(table) && matches!(table.kind, TableKind::View(_)))
        };
        for (table, definition) in
            found.tables.values().filter(is_read).flat_map(|table| table.definitions().map(move |text| (table, text)))
        {
            let more = Text::of_definition(text.dialect, definition, text.limits)
                .map(|text| plan::names(&text))
                .unwrap_or_default();
            let is_one_shards = |name: &&Name| {
                layout.numbered(name).is_some()
                    || (!table.scope.is_per_schema
                        && found.tables.get(name).is_some_and(|read| read.scope.is_per_schema))
            };
            if let Some(name) = more.tables.iter().find(is_one_shards) {
                fail!(
                    Unsupported,
                    "the definition of {} reads one particular table named {name}, and not those of all shards",
                    table.name
                );
            }
            names.tables.extend(more.tables);
            names.functions.extend(more.functions);
        }
        if names == known {
            // Another of a server's shards may have a table that this one lacks.
            names.tables.retain(|name| found.tables.contains_key(name) || surveyor.is_logical());
            return Ok(Names { is_deep: found.tables.values().any(|table| table.is_deep), ..names });
        }
    }
}

/// The fingerprint comes before the definitions, so that a change in between is noticed later.
async fn read(at: usize, surveyor: &Surveyor<'_>, names: &Names) -> Result<(OnServer, Vec<Sighting>)> {
    let mut watched = names.clone();
    let mut signatures = Default::default();
    if surveyor.is_logical() {
        let at_home = surveyor.catalog(&surveyor.members.home, names).await?;
        watched.tables.retain(|name| at_home.tables.get(name).is_some_and(|table| table.scope.group.is_none()));
        let existing = surveyor.signatures(names).await?.into_iter().filter(|(_, signature)| signature.is_some());
        watched.members = BTreeSet::from_iter(existing.map(|(table, _)| table)).into_iter().collect();
    }
    let watched = Arc::new(watched);
    let fingerprint = surveyor.session.fingerprint(watched.clone()).await?;
    if surveyor.is_logical() {
        signatures = surveyor.signatures(names).await?;
    }
    let sightings = surveyor.survey(at, names, &signatures).await?;

    // With their schemas, because the locks come before the request's search path is set.
    let tables = || sightings.iter().flat_map(|sighting| sighting.catalog.tables.values());
    let is_own = |table: &&crate::sql::Table| table.scope != Default::default();
    let common = tables().filter(|table| !is_own(table) && table.guard == Guard::Lock);
    let mut locked: BTreeSet<Name> =
        common.map(|table| Name { schema: Some(table.schema.clone()), name: table.name.name.clone() }).collect();
    for sighting in &sightings {
        let lockable: Vec<_> =
            sighting.catalog.tables.values().filter(|table| is_own(table) && table.guard == Guard::Lock).collect();
        let shards: BTreeSet<_> = sighting.shards.iter().collect();
        for member in surveyor.members.groups.values().flatten().filter(|member| shards.contains(&member.name)) {
            let own = lockable
                .iter()
                .filter(|table| table.scope.group.is_none() || member.tables.contains_key(&table.name.name));
            locked.extend(own.map(|table| {
                member.resolve(&Name { schema: Some(table.schema.clone()), ..table.name.clone() }, &table.scope)
            }));
        }
    }
    Ok((
        OnServer {
            members: Arc::new(surveyor.members.clone()),
            whole: Arc::new(Watch {
                names: watched,
                fingerprint,
                locked: locked.into_iter().collect(),
                confirmed: None.into(),
            }),
            narrow: Mutex::default(),
            positions: Default::default(),
        },
        sightings,
    ))
}
