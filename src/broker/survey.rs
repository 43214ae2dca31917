//! Reads the definitions of a query's tables on one server: once for each set of shards that have the same ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::discovery::Families;
use crate::Result;
use crate::error::fail;
use crate::shard::{Server, Session};
use crate::sql::{Catalog, Member, Members, Name, Names, Scope, TableKind};

pub(super) struct Surveyor<'a> {
    pub server: &'a Server,
    pub session: &'a Session,
    pub members: &'a Members,
    pub families: &'a Families,
}

/// Shards of one server that have the same definitions.
pub(super) struct Sighting {
    /// The server's place in the route.
    pub server: usize,
    pub example: Member,
    pub shards: Vec<Arc<str>>,
    /// Under the names that the query uses.
    pub catalog: Catalog,
}

impl Surveyor<'_> {
    pub fn is_logical(&self) -> bool {
        self.server.has_schemas() || !self.families.is_empty()
    }

    fn is_numbered(&self, name: &Name) -> bool {
        name.schema.is_none() && self.families.contains_key(&name.name)
    }

    /// The tables that this shard would have of its own.
    fn own_tables(&self, member: &Member, names: &Names) -> Vec<Name> {
        let plain = names
            .tables
            .iter()
            .filter(|name| member.schema.is_some() && name.schema.is_none() && !self.is_numbered(name));
        let tables = plain.map(|name| &name.name).chain(member.tables.values());
        tables.map(|name| Name { schema: member.schema.clone(), name: name.clone() }).collect()
    }

    /// The signature of every table that any of the shards would have of its own.
    pub async fn signatures(&self, names: &Names) -> Result<HashMap<Name, Option<String>>> {
        let mut tables: Vec<Name> =
            self.members.groups.values().flatten().flat_map(|member| self.own_tables(member, names)).collect();
        tables.sort();
        tables.dedup();
        let signatures = if tables.is_empty() { Vec::new() } else { self.session.signatures(tables.clone()).await? };
        let found: HashMap<Name, Option<String>> = tables.into_iter().zip(signatures).collect();
        let listed = self.members.groups.values().flatten().flat_map(|member| {
            member.tables.values().map(|name| Name { schema: member.schema.clone(), name: name.clone() })
        });
        // With no signature, it would pass for any other that has none, and a change to it would go unseen.
        if let Some(table) = listed.into_iter().find(|table| found[table].is_none()) {
            fail!(Unavailable, "shard {}: {table} was listed, but its definition cannot be read", self.server.name);
        }
        Ok(found)
    }

    pub async fn survey(
        &self,
        at: usize,
        names: &Names,
        signatures: &HashMap<Name, Option<String>>,
    ) -> Result<Vec<Sighting>> {
        let mut alike: BTreeMap<_, Vec<&Member>> = BTreeMap::new();
        let has_numbered = self.members.groups.len() > 1;
        for (group, members) in self
            .members
            .groups
            .iter()
            .filter(|(group, _)| group.is_some() || !has_numbered || self.server.has_schemas())
        {
            for member in members {
                let own: Vec<_> = self.own_tables(member, names).iter().map(|table| &signatures[table]).collect();
                alike.entry((group, own)).or_default().push(member);
            }
        }
        let mut sightings = Vec::new();
        for members in alike.into_values() {
            let example = self.members.with_all_tables(members[0]);
            let (shards, catalog) =
                (members.iter().map(|member| member.name.clone()).collect(), self.catalog(&example, names).await?);
            sightings.push(Sighting { server: at, example, shards, catalog });
        }
        Ok(sightings)
    }

    /// What the names mean on this shard.
    pub async fn catalog(&self, member: &Member, names: &Names) -> Result<Catalog> {
        if let Some(schema) = &member.schema {
            self.session.enter(schema.clone()).await?;
        }
        let real = |name: &Name| match self.is_numbered(name) {
            true => member.tables.get(&name.name).map(|real| Name { schema: None, name: real.clone() }),
            false => Some(name.clone()),
        };
        let mut catalog = self
            .session
            .catalog(Names { tables: names.tables.iter().filter_map(real).collect(), ..names.clone() })
            .await?;
        let found = std::mem::take(&mut catalog.tables);
        for name in &names.tables {
            let Some(mut table) = real(name).and_then(|real| found.get(&real)).cloned() else { continue };
            if let Some(schema) = name
                .schema
                .as_ref()
                .filter(|schema| self.server.has_shard_in(schema) && table.kind != TableKind::System)
            {
                fail!(
                    Unsupported,
                    "{name} is one shard's table; write {} and filter by _shard, as in _shard = '{}.{schema}'",
                    name.name,
                    self.server.name
                );
            }
            let group =
                self.families.get(&name.name).filter(|_| self.is_numbered(name)).map(|family| family.group.clone());
            if group.is_some() {
                table.name = name.clone();
                // Only a key to the table of the same number says which shard a row is on.
                table.foreign_keys.retain_mut(|key| {
                    let mut alike = self.families.iter().filter(|(_, family)| Some(&family.group) == group.as_ref());
                    let own = alike.find(|(name, _)| member.tables.get(*name) == Some(&key.table));
                    own.map(|(name, _)| key.table.clone_from(name)).is_some()
                });
                // Its definition would name one number's tables for all.
                if table.definitions().next().is_some() {
                    (table.kind, table.policies) = (
                        TableKind::Opaque("made of numbered views, or of tables whose policies read others"),
                        Vec::new(),
                    );
                }
            }
            table.scope = Scope { is_per_schema: member.schema.as_ref() == Some(&table.schema), group };
            if member.schema.is_some() && !table.scope.is_per_schema && table.kind != TableKind::System {
                // A search path could find a shard's own table of that name.
                table.name.schema = Some(table.schema.clone());
                table.is_shared = !matches!(table.kind, TableKind::View(_));
            }
            catalog.tables.insert(name.clone(), table);
        }
        Ok(catalog)
    }
}
