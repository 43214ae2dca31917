//! Looks the shards over: do they answer, do they agree, and do the settings fit them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::join_all;

use super::Broker;
use super::schema::Schema;
use super::snapshot::Snapshot;
use crate::Result;
use crate::plan::Text;
use crate::settings::keys;
use crate::shard::{Opening, Server, Session};
use crate::sql::Dialect;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Finding {
    Fine(String),
    Warning(String),
    Problem(String),
}

impl Broker {
    fn plain_opening(&self) -> Opening {
        Opening { timeout: self.settings().duration(keys::TIMEOUT), ..Opening::default() }
    }

    pub(crate) async fn server(&self, shard: usize) -> Result<Server> {
        let ask = async {
            let session = Session::open(self.shards()[shard].side_permit().await, Arc::new(self.plain_opening()));
            match session.server().await {
                Err(_) if session.was_reused() => {
                    session.close().await;
                    Session::open(self.shards()[shard].side_permit().await, Arc::new(self.plain_opening()))
                        .server()
                        .await
                }
                outcome => outcome,
            }
        };
        let late = |_| {
            crate::ErrorKind::Timeout.error(format_args!("shard {}: it does not answer", self.shards()[shard].name))
        };
        tokio::time::timeout(2 * self.settings().duration(keys::CONNECT_TIMEOUT), ask).await.map_err(late)?
    }

    /// A query for every row of a table, named as `Server::tables` names it.
    pub(crate) fn select_all(&self, table: &str) -> String {
        let dialect = self.dialect();
        format!("SELECT * FROM {}", if dialect == Dialect::Postgres { table.to_owned() } else { dialect.quote(table) })
    }

    /// Whether each shard answers, and with what role. Also gives the answers.
    pub(crate) async fn greet_shards(&self) -> (Vec<Finding>, Vec<Server>) {
        let (mut findings, mut servers) = (Vec::new(), Vec::new());
        for (shard, answer) in
            self.shards().iter().zip(join_all((0..self.shards().len()).map(|shard| self.server(shard))).await)
        {
            match answer {
                Ok(server) => {
                    findings
                        .push(Finding::Fine(format!("shard {} answers, with version {}", shard.name, server.version)));
                    servers.push(server);
                }
                Err(error) => findings.push(Finding::Problem(error.to_string())),
            }
        }
        let privileges: BTreeSet<&String> = servers.iter().filter_map(|server| server.privilege.as_ref()).collect();
        findings.extend(privileges.into_iter().map(|privilege| {
            Finding::Warning(format!(
                "the database role {privilege}, and queries run with its rights; use one that can only SELECT"
            ))
        }));
        (findings, servers)
    }

    pub(crate) async fn check(&self) -> Vec<Finding> {
        let (mut findings, servers) = self.greet_shards().await;
        if servers.len() < self.shards().len() {
            return findings;
        }
        let differing = |what: &str, of: fn(&Server) -> &String| {
            let other = servers.iter().position(|server| of(server) != of(&servers[0]))?;
            let (first, shard) = (&self.shards()[0].name, &self.shards()[other].name);
            Some(format!(
                "the {what} is {} on shard {first}, but {} on shard {shard}",
                of(&servers[0]),
                of(&servers[other])
            ))
        };
        findings.extend(differing("version", |server| &server.version).map(Finding::Warning));
        findings.extend(differing("default collation", |server| &server.collation).map(Finding::Problem));
        let tables: BTreeSet<&String> = servers.iter().flat_map(|server| &server.tables).collect();
        let (before, mut unmet) = (findings.len(), self.0.layout.tables().collect::<BTreeSet<_>>());
        for table in &tables {
            match servers.iter().position(|server| !server.tables.contains(table)) {
                Some(shard) => {
                    unmet.remove(&table.to_lowercase());
                    findings.push(Finding::Problem(format!("shard {} has no table {table}", self.shards()[shard].name)))
                }
                None => findings.extend(self.check_table(&self.select_all(table), &mut unmet).await),
            }
        }
        if !findings[before..].iter().any(|finding| matches!(finding, Finding::Problem(_))) {
            findings
                .push(Finding::Fine(format!("the shards agree on the columns of {} tables and views", tables.len())));
        }
        // Partitions, and tables of MySQL's other databases, are not listed.
        for declared in unmet.clone() {
            let parts: Vec<String> = declared.split('.').map(|part| self.dialect().quote(part)).collect();
            findings.extend(self.check_table(&format!("SELECT * FROM {}", parts.join(".")), &mut unmet).await);
        }
        let hint =
            if self.dialect() == Dialect::Postgres { "; outside the search path, write SCHEMA.TABLE" } else { "" };
        let unknown = |table| format!("the settings name a table {table}, which no shard has{hint}");
        findings.extend(unmet.into_iter().map(unknown).map(Finding::Problem));
        // A wrong setting is met again by each view and child of its table.
        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert(finding.clone()));
        findings
    }

    /// Compares the shards' definitions of what the query reads, and strikes from `unmet` the names that apply to it.
    async fn check_table(&self, select_all: &str, unmet: &mut BTreeSet<&String>) -> Vec<Finding> {
        let compare = async {
            let (text, layout) = (Text::read(self.dialect(), select_all, self.0.limits)?, &self.0.layout);
            let snapshot =
                Snapshot::open(self, &(0..self.shards().len()).collect::<Vec<_>>(), self.plain_opening()).await;
            let schema = Schema::load(&snapshot, &text, crate::plan::names(&text)).await?;
            snapshot.close().await;
            for table in schema.catalog.tables.values() {
                unmet.retain(|name| !layout.names_for(table).any(|met| met == *name));
                layout.distribution_columns(table)?;
            }
            let problems = schema.differences.into_iter().map(|(_, difference)| Finding::Problem(difference));
            Ok(problems.chain(schema.warnings.into_iter().map(Finding::Warning)).collect())
        };
        compare.await.unwrap_or_else(|error: crate::Error| vec![Finding::Problem(error.to_string())])
    }
}
