//! The commands that make, list, fold, verify and drop position indexes on every shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::discovery::Listed;
use super::site::{Site, Target};
use crate::audit::Progress;
use crate::broker::schema::{OnServer, Schema};
use crate::plan::Method;
use crate::shard::{Server, position_sql};
use crate::sql::{Access, IndexDefinition, Member, Name};
use crate::{Broker, ErrorKind, Query, Result};

const SERVERS_AT_ONCE: usize = 8;

/// By the server's name.
type Targets = BTreeMap<Arc<str>, Vec<Target>>;

/// One shard's index.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub shard: String,
    pub table: String,
    pub order: String,
    pub rows: Option<u64>,
    pub pending: u64,
    pub bytes: Option<u64>,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Trusted,
    /// Its first fold is still to come.
    Unbuilt,
    /// Says why.
    Untrusted(String),
}

impl Broker {
    /// With `only_prints`, it gives each shard's name and statements and runs none. It also gives any advice.
    pub(crate) async fn create_positions(
        &self,
        table: &str,
        order: &str,
        only_prints: bool,
        progress: &dyn Progress,
    ) -> Result<(Vec<(String, Vec<String>)>, Option<String>)> {
        let (definition, targets, advice) = self.targets(table, order).await?;
        let (definition, targets) = (&definition, &targets);
        let create = async |site: Site<'_>| {
            let mut scripts = Vec::new();
            for target in targets.get(&site.server.name).into_iter().flatten() {
                let shard = target
                    .0
                    .as_ref()
                    .map_or_else(|| site.server.name.to_string(), |home| format!("{}.{home}", site.server.name));
                scripts.push((shard, site.create(target, definition, only_prints).await?));
            }
            Ok(scripts)
        };
        Ok((self.at_each_site(progress, create).await?, advice))
    }

    /// Gives the number of indexes that were dropped.
    pub(crate) async fn drop_positions(
        &self,
        table: &str,
        order: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<usize> {
        let (definition, targets) = match order {
            Some(order) => {
                self.targets(table, order).await.map(|(definition, targets, _)| (Some(definition), Some(targets)))?
            }
            None => match self.schema_of(table).await {
                Ok((name, schema)) if schema.catalog().tables.contains_key(&name) => {
                    let table = &schema.catalog().tables[&name];
                    (
                        None,
                        Some(self.each_table(&schema, &table.scope.group, |member| {
                            member.resolve(&table.name, &table.scope)
                        })?),
                    )
                }
                Err(error) if error.kind().is_transient() => return Err(error),
                // An index outlives its table.
                Ok(_) | Err(_) => (None, None),
            },
        };
        let dialect = self.dialect();
        let drop = async |site: Site<'_>| {
            let is_meant = |listed: &Listed| match &targets {
                Some(targets) => targets.get(&site.server.name).into_iter().flatten().any(|(_, name)| {
                    let of_order = |definition: &IndexDefinition| IndexDefinition {
                        table: name.name.clone(),
                        ..definition.clone()
                    };
                    listed.is_of(dialect, name)
                        && definition
                            .iter()
                            .all(|own| of_order(own).name_in(dialect, &listed.name.schema) == listed.name)
                }),
                None => listed.name.is_of(dialect, table.rsplit('.').next().unwrap_or(table)),
            };
            let meant: Vec<Listed> = site.list().await?.into_iter().filter(is_meant).collect();
            for listed in &meant {
                site.drop(&listed.name).await?;
            }
            Ok(meant)
        };
        Ok(self.at_each_site(progress, drop).await?.len())
    }

    /// Written without async closures, whose futures an HTTP handler cannot show to be `Send`.
    pub(crate) async fn list_positions(&self, progress: &dyn Progress) -> Result<Vec<Report>> {
        let listings: Vec<_> = self.servers()?.iter().map(|server| self.list_on(server.clone(), progress)).collect();
        stream::iter(listings).buffered(SERVERS_AT_ONCE).try_concat().await
    }

    async fn list_on(&self, server: Arc<Server>, progress: &dyn Progress) -> Result<Vec<Report>> {
        let (site, mut reports) = (Site::new(self, server, progress)?, Vec::new());
        for listed in site.list().await? {
            reports.push(site.report(&listed, false).await?);
        }
        Ok(reports)
    }

    pub(crate) async fn fold_positions(&self, progress: &dyn Progress) -> Result<Vec<Report>> {
        let fold = async |site: &Site<'_>, listed: &Listed| {
            site.fold_surely(listed).await?;
            site.report(listed, false).await
        };
        self.for_each_index(progress, fold).await
    }

    pub(crate) async fn verify_positions(&self, repairs: bool, progress: &dyn Progress) -> Result<Vec<Report>> {
        let verify = async |site: &Site<'_>, listed: &Listed| {
            let report = site.report(listed, true).await?;
            let Some(definition) = site
                .state(listed)
                .await?
                .and_then(|state| state.definition)
                .filter(|_| repairs && report.health != Health::Trusted)
            else {
                return Ok(report);
            };
            let table = Name { schema: Some(listed.name.schema.clone()), name: definition.table.clone() };
            site.drop(&listed.name).await?;
            site.create(&(table.schema.clone(), table), &definition, false).await?;
            site.report(listed, true).await
        };
        self.for_each_index(progress, verify).await
    }

    async fn for_each_index(
        &self,
        progress: &dyn Progress,
        work: impl AsyncFn(&Site<'_>, &Listed) -> Result<Report>,
    ) -> Result<Vec<Report>> {
        let each = async |site: Site<'_>| {
            let mut reports = Vec::new();
            for listed in site.list().await? {
                reports.push(work(&site, &listed).await?);
            }
            Ok(reports)
        };
        self.at_each_site(progress, each).await
    }

    async fn at_each_site<'a, T>(
        &'a self,
        progress: &'a dyn Progress,
        work: impl AsyncFn(Site<'a>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let sites = self
            .servers()?
            .iter()
            .map(|server| Site::new(self, server.clone(), progress))
            .collect::<Result<Vec<_>>>()?;
        stream::iter(sites).map(|site| work(site)).buffered(SERVERS_AT_ONCE).try_concat().await
    }

    /// The planner completes the order, just as it will a query's.
    async fn targets(&self, table: &str, order: &str) -> Result<(IndexDefinition, Targets, Option<String>)> {
        position_sql(self.dialect())?;
        let request = self.accept(&Query::new(format!("{} ORDER BY {order}", self.select_all(table))))?;
        let prepared = self.prepare(&request).await?;
        let unfit = || {
            ErrorKind::BadRequest.error(
                "a position index is of one table, in the order of some of its columns, as in --order 'created_at, id'",
            )
        };
        let Method::Rows(rows) = &prepared.plan.method else { return Err(unfit()) };
        let span =
            rows.ordered.span.as_ref().filter(|span| span.has_plain_order && !span.is_filtered()).ok_or_else(unfit)?;
        let definition = span.wanted(self.dialect(), String::new()).ok_or_else(unfit)?;
        let targets = self.each_table(&prepared.schema, span.group(), |member| span.table_of(member))?;
        let missing = rows.ordered.wanted_index.as_ref().filter(|_| rows.access == Access::Sorted);
        Ok((
            definition,
            targets,
            missing.map(|index| format!("the shards sort to get this order; unless the table is small, run {index}")),
        ))
    }

    fn each_table(&self, schema: &Schema, group: &Option<String>, real: impl Fn(&Member) -> Name) -> Result<Targets> {
        let of_server = |own: &OnServer| {
            let tables: BTreeMap<Name, Option<String>> =
                own.members.of(group).iter().map(|member| (real(member), member.schema.clone())).collect();
            tables.into_iter().map(|(table, home)| (home, table)).collect()
        };
        Ok(self
            .servers()?
            .iter()
            .zip(&schema.servers)
            .map(|(server, own)| (server.name.clone(), of_server(own)))
            .collect())
    }
}
