//! Each server as it is now: whether it answers, and which shards it has.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Broker;
use super::discovery::{Families, members, search};
use super::route::Route;
use crate::Result;
use crate::settings::keys;
use crate::shard::{Server, Session};
use crate::sql::{Listing, Name, Names, Search};

const SERVERS_AT_ONCE: usize = 32;

impl Broker {
    /// Each server with its shards' names, or with why they cannot be had.
    pub(crate) async fn shards_by_server(&self) -> Result<Vec<(Arc<Server>, Result<Vec<String>>)>> {
        let route = self.plain_route()?;
        let name = |(table, _): (&str, _)| match table.split_once('.') {
            Some((schema, name)) => Name { schema: Some(schema.to_owned()), name: name.to_owned() },
            None => Name { schema: None, name: table.to_owned() },
        };
        let tables = self.settings().family(keys::NUMBERED).map(name).collect();
        let families = self.families(&Names { tables, ..Names::default() });
        let asked: Vec<_> = route.servers.iter().map(|server| self.shards_of(server, &route, &families)).collect();
        let shards: Vec<_> = stream::iter(asked).buffered(SERVERS_AT_ONCE).collect().await;
        Ok(route.servers.iter().cloned().zip(shards).collect())
    }

    async fn shards_of(&self, server: &Server, route: &Route, families: &Families) -> Result<Vec<String>> {
        self.greet(route, server).await?;
        let (search, mut listing) = (search(route, families), Listing::default());
        if search != Search::default() {
            let session = Session::open(server.primary.side_permit(None).await, Arc::new(self.plain_opening()));
            listing = session.list(search).await?;
            session.close().await;
        }
        let groups = members(server, route, families, &listing)?.groups;
        // Where there are numbered tables, they are the shards, and not the schemas that hold them.
        let finest = groups.iter().filter(|(group, _)| group.is_some() || groups.len() == 1);
        let names: BTreeSet<_> = finest.flat_map(|(_, shards)| shards).map(|shard| shard.name.to_string()).collect();
        Ok(names.into_iter().collect())
    }
}
