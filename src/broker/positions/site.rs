//! One server's position indexes, on its primary and with the role of its URL.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::discovery::{Listed, State, list, states};
use super::fold::Folder;
use super::{Health, Index, Report, SealCheck, Status, counted};
use crate::audit::Progress;
use crate::error::fail;
use crate::plan::{self, Inputs, Tallied};
use crate::settings::keys;
use crate::shard::{Blueprint, LOCK_NOT_AVAILABLE, Opening, PositionSql, SNAPSHOT_LOST, Server, Session, position_sql};
use crate::sql::{Dialect, IndexDefinition, IndexName, Name, Names, Statement};
use crate::{Broker, Result};

/// Writers go on between tries for a lock.
const PAUSE_FOR_WRITERS: Duration = Duration::from_millis(500);
const MOST_FOLD_TRIES: usize = 20;

pub(super) struct Site<'a> {
    broker: &'a Broker,
    pub server: Arc<Server>,
    progress: &'a dyn Progress,
    sql: &'static dyn PositionSql,
    inputs: Inputs,
}

/// A listed index, in a snapshot of its own.
pub(super) struct Opened {
    session: Session,
    index: Index,
    pub status: Status,
}

/// A table to be indexed, and the schema in which its name is looked for.
pub(super) type Target = (Option<String>, Name);

impl<'a> Site<'a> {
    pub fn new(broker: &'a Broker, server: Arc<Server>, progress: &'a dyn Progress) -> Result<Self> {
        // MySQL's way of writing these statements suits MariaDB too.
        let inputs = Inputs::new(plan::engine_of(broker.dialect(), false), Arc::new([]), Arc::new([]));
        Ok(Self { broker, server, progress, sql: position_sql(broker.dialect())?, inputs })
    }

    fn dialect(&self) -> Dialect {
        self.broker.dialect()
    }

    async fn session(&self, home: Option<String>) -> Session {
        let opening =
            Opening { timeout: self.broker.settings().duration(keys::LONG_TIMEOUT), home, ..Opening::default() };
        Session::open(self.server.primary.permit(None, None).await, Arc::new(opening))
    }

    /// A MySQL server may hold other shards' databases, and strangers'.
    pub async fn list(&self) -> Result<Vec<Listed>> {
        let session = self.session(None).await;
        let mut all = list(self.dialect(), &session).await?;
        session.close().await;
        all.retain(|listed| {
            listed.is_visible || self.server.has_shard_in(&listed.name.schema) || self.dialect() == Dialect::Postgres
        });
        Ok(all)
    }

    pub async fn state(&self, listed: &Listed) -> Result<Option<State>> {
        let session = self.session(None).await;
        let state = states(self.dialect(), &session, &[listed]).await?.pop().flatten();
        session.close().await;
        Ok(state)
    }

    /// The inner error says why it is of no use.
    pub async fn open(&self, listed: &Listed) -> Result<Result<Opened, String>> {
        let session = self.session(None).await;
        let read = async {
            let definition = match states(self.dialect(), &session, &[listed]).await?.pop().flatten() {
                Some(State { definition: Some(definition), .. }) => definition,
                Some(State { format, .. }) => {
                    fail!(Unsupported, "it has the format {format}, which this release cannot read")
                }
                None => fail!(Forbidden, "it is half made, its table is gone, or this role may not read every row"),
            };
            let index = Index::describe(&self.inputs, &session, listed.name.clone(), definition).await?;
            let found = session.fetch(index.status(&self.inputs, self.sql, SealCheck::Seal)).await?;
            match Status::read(&found).filter(|status| status.sees_every_row) {
                Some(status) if status.seal.is_empty() => fail!(Invalid, "it is half made"),
                Some(status) if status.is_sealed && status.folded.is_none() => {
                    self.check_before_first_fold(&session, &index).await.map(|()| (index, status))
                }
                Some(status) => Ok((index, status)),
                None => fail!(Forbidden, "this role may not read every row"),
            }
        };
        match read.await {
            Ok((index, status)) => Ok(Ok(Opened { session, index, status })),
            Err(error) if error.kind().is_transient() => Err(error),
            Err(error) => Ok(Err(error.to_string())),
        }
    }

    /// A printed script seals the table as it finds it, which may not be as it was when the script was printed.
    async fn check_before_first_fold(&self, session: &Session, Index { name, definition, .. }: &Index) -> Result<()> {
        let names = [definition.table.clone(), format!("{}_marks", name.stem)]
            .map(|table| Name { schema: Some(name.schema.clone()), name: table });
        let catalog = session.catalog(Names { tables: names.clone().into(), ..Names::default() }).await?;
        let [Some(table), Some(marks)] = names.map(|name| catalog.tables.get(&name)) else {
            fail!(UnknownTable, "its table is gone")
        };
        for key in &definition.keys {
            let [own, copy] = [table, marks].map(|table| table.columns.iter().find(|column| column.name == key.column));
            let is_as_expected = own.zip(copy).is_some_and(|(own, copy)| {
                (&own.type_name, &own.collation) == (&copy.type_name, &copy.collation) && (key.nullable || own.not_null)
            });
            if !is_as_expected {
                fail!(Invalid, "it was made for another definition of the column {}", key.column);
            }
        }
        match self.obstacle(session, &Blueprint { name, definition, table, is_mariadb: catalog.mariadb }).await? {
            Some(why) => fail!(Unsupported, "its table cannot be counted, because {why}"),
            None => Ok(()),
        }
    }

    async fn obstacle(&self, session: &Session, blueprint: &Blueprint<'_>) -> Result<Option<String>> {
        let obstacles = session.fetch(Statement::new(self.sql.obstacles(blueprint), [])).await?;
        Ok(obstacles.rows().find_map(|row| row.get(0).string()))
    }

    pub async fn report(&self, listed: &Listed, recounts: bool) -> Result<Report> {
        let definition = self.state(listed).await?.and_then(|state| state.definition);
        let (server, IndexName { schema, stem }) = (&self.server, &listed.name);
        let mut report = Report {
            shard: if server.has_shard_in(schema) {
                format!("{}.{schema}", server.name)
            } else {
                server.name.to_string()
            },
            table: definition.as_ref().map_or_else(|| format!("({stem})"), |definition| definition.table.clone()),
            order: definition.map(|definition| definition.order(self.dialect())).unwrap_or_default(),
            rows: None,
            pending: 0,
            bytes: None,
            health: Health::Trusted,
        };
        self.progress.begin(&format!("{} on {}", report.table, report.shard));
        let opened = match self.open(listed).await? {
            Ok(opened) => opened,
            Err(why) => return Ok(Report { health: Health::Untrusted(why), ..report }),
        };
        let Status { is_sealed, folded, changed, pending, .. } = opened.status;
        let size = opened.session.fetch(Statement::new(self.sql.size(&listed.name), [])).await?;
        (report.pending, report.bytes) = (pending, Some(counted(&size) as u64));
        match folded {
            _ if !is_sealed => {
                report.health =
                    Health::Untrusted("the table was truncated or altered, or writes missed the triggers".to_owned())
            }
            None => report.health = Health::Unbuilt,
            Some(folded) if recounts && !self.is_right(&opened, folded + changed).await? => {
                report.health = Health::Untrusted("its counts are wrong".to_owned());
                let status = Status { is_sealed: false, ..opened.status };
                self.fold(Opened { status, ..opened }).await?;
            }
            Some(folded) => report.rows = Some((folded + changed) as u64),
        }
        Ok(report)
    }

    async fn is_right(&self, Opened { session, index, .. }: &Opened, total: i64) -> Result<bool> {
        let tally = index.tally(&self.inputs, None);
        let (marks, blocks) = (
            Tallied::read(&session.fetch(tally.recount()).await?),
            Tallied::read(&session.fetch(tally.all_blocks()).await?),
        );
        let summed = |marks: &[Tallied]| {
            let last = &marks[marks.len() - 1];
            (last.block, marks.iter().map(|mark| mark.rows).sum::<i64>(), last.folded, format!("{:?}", last.key))
        };
        let stored = blocks.iter().map(|block| (block.block, block.rows, block.folded, format!("{:?}", block.key)));
        self.progress.advance(total.unsigned_abs());
        Ok(marks.iter().all(|mark| mark.folded + mark.changed == 0)
            && marks.chunk_by(|a, b| a.block == b.block).map(summed).eq(stored)
            && counted(&session.fetch(tally.count(None, None)).await?) == total)
    }

    /// False if another fold came first.
    pub async fn fold(&self, Opened { session, index, status }: Opened) -> Result<bool> {
        let folder = Folder { inputs: &self.inputs, sql: self.sql, index: &index, progress: self.progress };
        let fold = folder.work_out(&session, &status).await?;
        // Outside WAL mode, SQLite's reader would keep its own writer waiting.
        session.close().await;
        let blamed = |error: crate::Error| error.at(format_args!("shard {}", self.server.name));
        let is_written =
            folder.write(&fold, self.server.primary.writer().await.map_err(blamed)?).await.map_err(blamed)?;
        if is_written && fold.is_lost() && status.seal != super::LOST {
            tracing::warn!(
                shard = &*self.server.name,
                table = index.definition.table,
                "a position index is no longer used; run riffle positions verify --repair"
            );
        }
        Ok(is_written)
    }

    pub async fn fold_surely(&self, listed: &Listed) -> Result<()> {
        for _ in 0..MOST_FOLD_TRIES {
            let Ok(opened) = self.open(listed).await? else { return Ok(()) };
            self.progress.begin(&format!("{} on {}", opened.index.definition.table, self.server.name));
            match self.fold(opened).await {
                Ok(true) => return Ok(()),
                Err(error) if ![LOCK_NOT_AVAILABLE, SNAPSHOT_LOST].contains(&error.sqlstate()) => return Err(error),
                Ok(false) | Err(_) => tokio::time::sleep(PAUSE_FOR_WRITERS / 10).await,
            }
        }
        fail!(Busy, "shard {}: other folds kept coming first", self.server.name)
    }

    /// Keeps an index that is whole, and starts any other afresh.
    pub async fn create(
        &self,
        (home, table): &Target,
        definition: &IndexDefinition,
        only_prints: bool,
    ) -> Result<Vec<String>> {
        let (dialect, session) = (self.dialect(), self.session(home.clone()).await);
        let catalog = session.catalog(Names { tables: [table.clone()].into(), ..Names::default() }).await?;
        let Some(table) = catalog.tables.get(table) else {
            fail!(UnknownTable, "shard {} has no table {table}", self.server.name)
        };
        let mut definition = IndexDefinition { table: table.name.name.clone(), ..definition.clone() };
        for key in &mut definition.keys {
            match table.columns.iter().find(|column| column.name == key.column) {
                Some(column) if !column.name.starts_with("riffle_") => key.nullable = !column.not_null,
                _ => fail!(
                    UnknownColumn,
                    "shard {}: {} has no column {} that can be a key",
                    self.server.name,
                    table.name,
                    key.column
                ),
            }
        }
        let name = definition.name_in(dialect, &table.schema);
        let blueprint = Blueprint { name: &name, definition: &definition, table, is_mariadb: catalog.mariadb };
        if let Some(why) = self.obstacle(&session, &blueprint).await? {
            fail!(
                Unsupported,
                "shard {}: {} cannot have a position index, because {why}",
                self.server.name,
                table.name
            );
        }
        let facts = match self.sql.facts(&blueprint) {
            Some(text) => session.fetch(Statement::new(text, [])).await?,
            None => Default::default(),
        };
        session.close().await;
        let statements = [self.sql.drop(&name), self.sql.create(&blueprint, &facts)].concat();
        let script = self.script(&name, statements).await?;
        if only_prints {
            return Ok(script);
        }
        let find = async || Ok::<_, crate::Error>(self.list().await?.into_iter().find(|listed| listed.name == name));
        let is_whole = match find().await? {
            Some(listed) => self.open(&listed).await?.is_ok_and(|opened| opened.status.is_sealed),
            None => false,
        };
        if !is_whole {
            self.run(&script).await?;
        }
        let Some(listed) = find().await? else {
            fail!(Execution, "shard {}: the index was dropped while it was being made", self.server.name)
        };
        self.fold_surely(&listed).await?;
        match self.report(&listed, false).await?.health {
            Health::Untrusted(why) => {
                fail!(Execution, "shard {}: the new index cannot be trusted: {why}", self.server.name)
            }
            Health::Trusted | Health::Unbuilt => Ok(Vec::new()),
        }
    }

    pub async fn drop(&self, name: &IndexName) -> Result<()> {
        self.run(&self.script(name, self.sql.drop(name)).await?).await
    }

    async fn script(&self, name: &IndexName, statements: Vec<String>) -> Result<Vec<String>> {
        let others: Vec<IndexName> =
            self.list().await?.into_iter().map(|listed| listed.name).filter(|other| other != name).collect();
        Ok(self.sql.script(name, statements, &others))
    }

    /// Writers queue behind a wait for a lock, so it waits only a moment, and then starts again.
    async fn run(&self, script: &[String]) -> Result<()> {
        let deadline = Instant::now() + self.broker.settings().duration(keys::TIMEOUT);
        loop {
            let outcome = async {
                let mut writer = self.server.primary.writer().await?;
                for text in script {
                    writer.execute(Statement::new(text, [])).await?;
                }
                Ok::<_, crate::Error>(())
            };
            match outcome.await {
                Err(error)
                    if [LOCK_NOT_AVAILABLE, SNAPSHOT_LOST].contains(&error.sqlstate()) && Instant::now() < deadline =>
                {
                    self.progress.begin(&format!("nothing, until a transaction on {} ends", self.server.name));
                    tokio::time::sleep(PAUSE_FOR_WRITERS).await;
                }
                outcome => return outcome.map_err(|error| error.at(format_args!("shard {}", self.server.name))),
            }
        }
    }
}
