//! Looks the shards over: do they answer, do they agree, and do the settings fit them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::join_all;

use super::route::Route;
use super::schema::Schema;
use super::snapshot::Snapshot;
use super::{Broker, Health, Report};
use crate::audit::Unwatched;
use crate::plan::{self, Text};
use crate::settings::keys;
use crate::shard::{Greeting, Opening, Server, Session};
use crate::sql::{Dialect, Search, is_index_part};
use crate::{ErrorKind, Result};

/// More servers than this are counted, and not listed.
const MOST_LISTED: usize = 8;
const LARGE_BACKLOG: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Finding {
    Fine(String),
    Warning(String),
    Problem(String),
}

impl Broker {
    pub(super) fn plain_opening(&self) -> Opening {
        Opening { timeout: self.settings().duration(keys::TIMEOUT), ..Opening::default() }
    }

    /// The tables and views that queries can name, as the first server that is up shows them to this user.
    pub(crate) async fn tables(&self, user: Option<&String>) -> Result<Vec<String>> {
        let route = self.route(None, user, std::time::Duration::ZERO)?;
        let mut outcome = self.greet(&route, &route.servers[0]).await;
        for server in &route.servers[1..] {
            if outcome.as_ref().is_err_and(|error| error.kind().is_transient()) {
                outcome = self.greet(&route, server).await;
            }
        }
        Ok(outcome?.tables)
    }

    pub(super) async fn greet(&self, route: &Route, server: &Server) -> Result<Greeting> {
        let open = async || {
            Session::open(server.primary.side_permit(route.login.as_ref()).await, Arc::new(self.plain_opening()))
        };
        let ask = async {
            let session = open().await;
            match self.greeting(server, &session).await {
                Err(_) if session.was_reused() => {
                    session.close().await;
                    self.greeting(server, &open().await).await
                }
                outcome => outcome,
            }
        };
        let late = |_| ErrorKind::Timeout.error(format_args!("shard {}: it does not answer", server.name));
        tokio::time::timeout(2 * self.settings().duration(keys::CONNECT_TIMEOUT), ask).await.map_err(late)?
    }

    /// Its tables have the names that queries use.
    async fn greeting(&self, server: &Server, session: &Session) -> Result<Greeting> {
        if server.has_schemas() {
            let schemas = session.list(Search { lists_schemas: true, ..Search::default() }).await?.schemas;
            let unmatched = || {
                ErrorKind::Settings.error(format_args!(
                    "shard {}: none of its schemas matches {}",
                    server.name,
                    keys::SCHEMAS
                ))
            };
            session
                .enter(schemas.into_iter().find(|schema| server.has_shard_in(schema)).ok_or_else(unmatched)?)
                .await?;
        }
        let mut greeting = session.greeting().await?;
        if greeting.tables.iter().any(|table| is_index_part(table)) {
            self.0.lasting.indexed_servers.lock().insert(server.name.clone());
        }
        let is_another_shards = |table: &String| {
            self.dialect() == Dialect::Postgres
                && table.split_once('.').is_some_and(|(schema, _)| server.has_shard_in(schema.trim_matches('"')))
        };
        let mut seen = HashSet::new();
        let tables = greeting
            .tables
            .into_iter()
            .filter(|table| !is_another_shards(table))
            .filter_map(|table| self.as_queried(table));
        greeting.tables = tables.filter(|table| seen.insert(table.clone())).collect();
        Ok(greeting)
    }

    /// A query for every row of a table, named as `tables` names it.
    pub(crate) fn select_all(&self, table: &str) -> String {
        let dialect = self.dialect();
        format!("SELECT * FROM {}", if dialect == Dialect::Postgres { table.to_owned() } else { dialect.quote(table) })
    }

    /// Whether each server and replica answers, and with what role.
    pub(crate) async fn greet_shards(&self) -> Vec<Finding> {
        match self.plain_route() {
            Ok(route) => self.greet_all(&route).await.0,
            Err(error) => vec![Finding::Problem(error.to_string())],
        }
    }

    async fn greet_all(&self, route: &Route) -> (Vec<Finding>, Vec<Greeting>) {
        let (mut versions, mut problems, mut greetings) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
        for (server, answer) in
            route.servers.iter().zip(join_all(route.servers.iter().map(|server| self.greet(route, server))).await)
        {
            match answer {
                Ok(greeting) => {
                    versions.entry(greeting.version.clone()).or_default().push(&server.name);
                    greetings.push(greeting);
                }
                Err(error) => problems.push(error.to_string()),
            }
        }
        problems.extend(join_all(route.servers.iter().map(|server| server.check_replicas())).await.concat());
        let answered = |(version, names): (&String, &Vec<&Arc<str>>)| match names.len() {
            ..=MOST_LISTED => {
                names.iter().map(|name| format!("shard {name} answers, with version {version}")).collect()
            }
            count => vec![format!("{count} shards answer, with version {version}")],
        };
        let mut findings: Vec<Finding> = versions.iter().flat_map(answered).map(Finding::Fine).collect();
        let unlisted =
            problems.len().checked_sub(MOST_LISTED + 1).map(|more| format!("and {} more like these", more + 1));
        findings.extend(problems.into_iter().take(MOST_LISTED).chain(unlisted).map(Finding::Problem));
        let privileges: BTreeSet<&String> =
            greetings.iter().filter_map(|greeting| greeting.privilege.as_ref()).collect();
        findings.extend(privileges.into_iter().map(|privilege| {
            Finding::Warning(format!(
                "the database role {privilege}, and queries run with its rights; use one that can only SELECT"
            ))
        }));
        let cautions: BTreeSet<&str> = greetings.iter().filter_map(|greeting| greeting.caution).collect();
        findings.extend(cautions.into_iter().map(|caution| Finding::Warning(caution.to_owned())));
        (findings, greetings)
    }

    pub(crate) async fn check(&self) -> Result<Vec<Finding>> {
        let route = &self.plain_route()?;
        let (mut findings, greetings) = self.greet_all(route).await;
        if greetings.len() < route.servers.len() {
            return Ok(findings);
        }
        let differing = |what: &str, of: fn(&Greeting) -> &String| {
            let other = greetings.iter().position(|greeting| of(greeting) != of(&greetings[0]))?;
            let (first, shard) = (&route.servers[0].name, &route.servers[other].name);
            Some(format!(
                "the {what} is {} on shard {first}, but {} on shard {shard}",
                of(&greetings[0]),
                of(&greetings[other])
            ))
        };
        findings.extend(differing("version", |greeting| &greeting.version).map(Finding::Warning));
        findings.extend(differing("default collation", |greeting| &greeting.collation).map(Finding::Problem));

        let tables: BTreeSet<&String> = greetings.iter().flat_map(|greeting| &greeting.tables).collect();
        let (before, mut unmet, mut shards) = (findings.len(), self.0.layout.tables().collect::<BTreeSet<_>>(), 0);
        for table in &tables {
            let is_lacking =
                |at: &usize| !greetings[*at].tables.contains(table) && !self.is_logical(&route.servers[*at]);
            let lacking: Vec<usize> = route.all().into_iter().filter(is_lacking).collect();
            let Some(first) = lacking.first() else {
                findings.extend(self.check_table(route, &self.select_all(table), &mut unmet, &mut shards).await);
                continue;
            };
            unmet.remove(&table.to_lowercase());
            let more = if lacking.len() > 1 { format!(", nor have {} more", lacking.len() - 1) } else { String::new() };
            findings.push(Finding::Problem(format!("shard {} has no table {table}{more}", route.servers[*first].name)));
        }
        if !findings[before..].iter().any(|finding| matches!(finding, Finding::Problem(_))) {
            let count = if shards > MOST_LISTED { format!("{shards} ") } else { String::new() };
            findings.push(Finding::Fine(format!(
                "the {count}shards agree on the columns of {} tables and views",
                tables.len()
            )));
        }
        // Partitions, and tables of MySQL's other databases, are not listed.
        for declared in unmet.clone() {
            let parts: Vec<String> = declared.split('.').map(|part| self.dialect().quote(part)).collect();
            findings.extend(
                self.check_table(route, &format!("SELECT * FROM {}", parts.join(".")), &mut unmet, &mut shards).await,
            );
        }
        let hint =
            if self.dialect() == Dialect::Postgres { "; outside the search path, write SCHEMA.TABLE" } else { "" };
        let unknown = |table| format!("the settings name a table {table}, which no shard has{hint}");
        findings.extend(unmet.into_iter().map(unknown).map(Finding::Problem));
        findings.extend(self.check_positions().await);
        // A wrong setting is met again by each view and child of its table.
        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert(finding.clone()));
        Ok(findings)
    }

    async fn check_positions(&self) -> Vec<Finding> {
        let reports = match self.list_positions(&Unwatched).await {
            Ok(reports) => reports,
            Err(error) if error.kind() == ErrorKind::Unsupported => return Vec::new(),
            Err(error) => return vec![Finding::Warning(format!("the position indexes could not be read: {error}"))],
        };
        let trouble = |report: &Report| {
            let what = match &report.health {
                Health::Untrusted(why) => format!("is not used, because {why}; run riffle positions verify --repair"),
                Health::Unbuilt => "is not built yet; run riffle positions fold".to_owned(),
                Health::Trusted if report.pending > LARGE_BACKLOG => {
                    format!("has {} pending changes, which slow it; run riffle positions fold", report.pending)
                }
                Health::Trusted => return None,
            };
            Some(Finding::Warning(format!(
                "the position index of {} ({}) on shard {} {what}",
                report.table, report.order, report.shard
            )))
        };
        match reports.iter().filter_map(trouble).take(MOST_LISTED).collect::<Vec<_>>() {
            none if none.is_empty() && !reports.is_empty() => {
                vec![Finding::Fine(format!("{} position indexes can be trusted", reports.len()))]
            }
            troubles => troubles,
        }
    }

    /// Compares the shards' definitions of what the query reads. Strikes from `unmet` the names that apply to it, and raises
    /// `shards` to the number that it has.
    async fn check_table(
        &self,
        route: &Route,
        select_all: &str,
        unmet: &mut BTreeSet<&String>,
        shards: &mut usize,
    ) -> Vec<Finding> {
        let compare = async {
            let (text, layout) = (Text::read(self.dialect(), select_all, self.0.limits)?, &self.0.layout);
            let names = plan::names(&text);
            let snapshot = Snapshot::open(self, route, &route.all(), self.plain_opening()).await;
            let schema = Schema::load(&snapshot, &text, names.clone()).await.inspect_err(|_| {
                unmet.retain(|declared| {
                    !names.tables.iter().any(|name| name.to_string().eq_ignore_ascii_case(declared))
                });
            })?;
            snapshot.close().await;
            for table in schema.catalog().tables.values() {
                unmet.retain(|name| !layout.names_for(table).any(|met| met == *name));
                layout.distribution_columns(table)?;
                *shards = schema
                    .servers
                    .iter()
                    .map(|server| server.members.of(&table.scope.group).len())
                    .sum::<usize>()
                    .max(*shards);
            }
            let problems =
                schema.agreement.differences.into_iter().map(|difference| Finding::Problem(difference.sentence));
            Ok(problems.chain(schema.agreement.warnings.into_iter().take(MOST_LISTED).map(Finding::Warning)).collect())
        };
        compare.await.unwrap_or_else(|error: crate::Error| vec![Finding::Problem(error.to_string())])
    }
}
