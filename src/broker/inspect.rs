//! What the shards' catalogs hold, for those who study a fleet and do not query it.

use futures::future::try_join_all;

use super::Broker;
use super::schema::Schema;
use super::snapshot::Snapshot;
use crate::plan::{self, Text};
use crate::sql::{Listing, Name, Names, Search, Table, is_index_part};
use crate::{ErrorKind, Result};

impl Broker {
    /// A table that is named as `tables` names it, with its foreign keys, and the number of shards that have it.
    pub(crate) async fn inspect(&self, listed: &str) -> Result<(Table, usize)> {
        let (name, schema) = self.schema_of(listed).await?;
        let table = schema
            .catalog()
            .tables
            .get(&name)
            .ok_or_else(|| ErrorKind::UnknownTable.error(format_args!("there is no table {listed}")))?;
        Ok((table.clone(), schema.servers.iter().map(|server| server.members.of(&table.scope.group).len()).sum()))
    }

    pub(crate) async fn has_one_definition(&self, listed: &str) -> Result<bool> {
        match self.schema_of(listed).await {
            Err(error) if error.kind().is_transient() => Err(error),
            outcome => Ok(outcome.is_ok_and(|(_, schema)| schema.agreement.differences.is_empty())),
        }
    }

    pub(super) async fn schema_of(&self, listed: &str) -> Result<(Name, Schema)> {
        let (route, text) = (self.plain_route()?, Text::read(self.dialect(), &self.select_all(listed), self.0.limits)?);
        let names = Names { with_foreign_keys: true, ..plan::names(&text) };
        let name = names.tables.iter().max_by_key(|name| name.schema.is_some()).cloned().unwrap_or_default();
        let snapshot = Snapshot::open(self, &route, &route.all(), self.plain_opening()).await;
        let schema = Schema::load(&snapshot, &text, names).await?;
        snapshot.close().await;
        Ok((name, schema))
    }

    /// One for each server.
    pub(crate) async fn listings(&self, search: Search) -> Result<Vec<Listing>> {
        let route = self.plain_route()?;
        let snapshot = Snapshot::open(self, &route, &route.all(), self.plain_opening()).await;
        let mut listings = try_join_all(snapshot.sessions.iter().map(|session| session.list(search.clone()))).await?;
        for listing in &mut listings {
            listing.schemas.sort();
            listing.tables.retain(|table| !is_index_part(&table.name));
        }
        Ok(listings)
    }

    pub(crate) async fn tables_of_each_server(&self) -> Result<Vec<Vec<String>>> {
        let route = self.plain_route()?;
        let greetings = try_join_all(route.servers.iter().map(|server| self.greet(&route, server))).await?;
        Ok(greetings.into_iter().map(|greeting| greeting.tables).collect())
    }
}
