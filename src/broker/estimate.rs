//! PostgreSQL's estimates of rows, over all the shards. Paginators use them in the place of a count.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::snapshot::Snapshot;
use super::{Broker, Pace, Request};
use crate::plan::{Inputs, Method};
use crate::shard::Session;
use crate::sql::{Name, Statement, Table};
use crate::{ErrorKind, Result};

const TABLE_ROWS: &str = "SELECT nspname::text, relname::text, pg_table_is_visible(c.oid), reltuples::int8 FROM pg_class c
    JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'm') AND nspname !~ '^(pg_|information_schema$)'";

/// The planner's figures for a whole query.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub rows: u64,
    pub width: u64,
    pub cost: f64,
}

impl Broker {
    /// Each sharded table's `reltuples`, or -1 if no shard has analysed it. A table that needs no schema has none.
    pub(crate) async fn estimate_tables(&self, request: &Request) -> Result<BTreeMap<Name, i64>> {
        let route = &request.route;
        let work = async {
            let snapshot = Snapshot::open(self, route, &route.all(), self.opening(request, Pace::Live)).await;
            try_join_all(snapshot.sessions.iter().map(|session| session.fetch(Statement::new(TABLE_ROWS, [])))).await
        };
        let mut totals = BTreeMap::new();
        for (server, found) in route.servers.iter().zip(self.in_time(request, Pace::Live, work).await?) {
            for row in found.rows().filter(|row| !server.has_schemas() || server.has_shard_in(&row.string(0))) {
                let schema = (!server.has_schemas() && !row.flag(2)).then(|| row.string(0));
                let name = Name { schema, name: row.string(1) };
                let table = Table { name, schema: row.string(0), ..Table::default() };
                if !self.0.layout.is_replicated(&table) {
                    let (total, own) = (totals.entry(table.name).or_insert(-1), row.get(3).integer().unwrap_or(-1));
                    *total = if own < 0 { *total } else { own + (*total).max(0) };
                }
            }
        }
        Ok(totals)
    }

    /// Each shard estimates the query on its own rows. Those add up, except for groups, which the shards probably share.
    pub(crate) async fn estimate(&self, request: &Request) -> Result<Estimate> {
        let work = async {
            let (request, prepared) = &self.prepare_anywhere(request).await?;
            let (plan, schema, route) = (&prepared.plan, &prepared.schema, &request.route);
            let audience = plan.audiences().next();
            if let Some(outage) = route.outage.as_ref().filter(|_| audience.is_some()) {
                return Err(outage.clone());
            }
            let servers = if audience.is_some() { route.all() } else { vec![schema.reference] };
            let snapshot = Snapshot::open(self, route, &servers, self.opening(request, Pace::Live)).await;
            let of_server = async |(server, session): (&usize, &Session)| {
                let (members, mut found) = (&schema.servers[*server].members, Vec::new());
                let inputs = Inputs { members: members.clone(), ..prepared.inputs(request) };
                for member in audience.map_or_else(|| vec![&members.home], |own| own.members(&inputs, members)) {
                    if let Some(home) = &member.schema {
                        session.enter(home.clone()).await?;
                    }
                    let body =
                        request.text.body_for(&members.with_all_tables(member), request.text.may_name_a_shard())?;
                    found.push(explain(session, inputs.as_written(&body)).await?);
                }
                Ok::<_, crate::Error>(found)
            };
            let each =
                try_join_all(servers.iter().zip(&snapshot.sessions).map(of_server).collect::<Vec<_>>()).await?.concat();
            let most = each.iter().map(|own| own.rows).max().unwrap_or(0);
            let adds_up = matches!(plan.method, Method::Rows(_)) || (plan.shape != "groups" && most > 1);
            let rows = if adds_up { each.iter().map(|own| own.rows).sum() } else { most };
            Ok(Estimate {
                rows: super::range::total_within(request.window, rows).max(1),
                width: each.iter().map(|own| own.width).max().unwrap_or(0),
                cost: each.iter().map(|own| own.cost).sum(),
            })
        };
        self.in_time(request, Pace::Live, work).await
    }
}

async fn explain(session: &Session, statement: Statement) -> Result<Estimate> {
    let found =
        session.fetch(Statement { text: format!("EXPLAIN (FORMAT JSON) {}", statement.text), ..statement }).await?;
    let plan: serde_json::Value =
        serde_json::from_str(&found.row(0).string(0)).map_err(|error| ErrorKind::Execution.error(error))?;
    let figure = |name: &str| plan[0]["Plan"][name].as_f64().unwrap_or(0.0);
    Ok(Estimate { rows: figure("Plan Rows") as u64, width: figure("Plan Width") as u64, cost: figure("Total Cost") })
}
