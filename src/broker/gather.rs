//! Fetches a plan's fragments from the shards, within a budget, and hands their rows to the coordinator.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};

use super::attempt::Run;
use super::positions::POSITIONS;
use super::range::{Found, Range};
use super::sink::Sink;
use crate::error::fail;
use crate::page::token::Position;
use crate::plan::{Fetch, Form, Fragment, Gather, Scattered, Selection};
use crate::row::{Batch, Cell, Row};
use crate::settings::keys;
use crate::shard::Session;
use crate::sql::{Member, Type};
use crate::{ErrorKind, Result, Settings};

/// Gathered rows, with the part of them that is on its way to the coordinator.
const HELD_EIGHTHS: u64 = 10;

/// What a query may still gather.
pub(super) struct Budget<'a> {
    settings: &'a Settings,
    run: &'a Run<'a>,
    /// What the rows take of the request's memory.
    held: AtomicU64,
    most_rows: u64,
    rows: AtomicU64,
    bytes: AtomicU64,
}

impl Budget<'_> {
    fn rows_left(&self) -> u64 {
        self.most_rows.saturating_sub(self.rows.load(Relaxed))
    }

    fn spend(&self, batch: &Batch) -> Result<()> {
        for (spent, amount, most, key, unit) in [
            (&self.rows, batch.len(), self.most_rows, keys::MAX_GATHER_ROWS, "rows"),
            (
                &self.bytes,
                batch.size_bytes(),
                self.settings.number(keys::MAX_GATHER_BYTES),
                keys::MAX_GATHER_BYTES,
                "bytes",
            ),
        ] {
            if spent.fetch_add(amount as u64, Relaxed) + amount as u64 > most {
                fail!(TooLarge, "this query needs more than {most} {unit} on one shard ({key})");
            }
        }
        let held = batch.held_bytes() as u64 * HELD_EIGHTHS / 8;
        self.held.fetch_add(held, Relaxed);
        if self.run.has_begun.load(Relaxed) {
            self.run.request.memory.overspend(held);
            return Ok(());
        }
        self.run.request.memory.spend(held)
    }

    pub fn held_bytes(&self) -> u64 {
        self.held.load(Relaxed)
    }
}

/// Each fragment's rows.
pub(super) type Gathered = Vec<Arc<Vec<Batch>>>;

impl Run<'_> {
    /// For a plan that is not led, whose fragments have the same rows for every page.
    pub async fn gather_and_stage(&self, gather: &Gather, reason: &str) -> Result<Gathered> {
        let mut hit = self.look_up(!gather.fragments.is_empty()).await?;
        let rows = match &hit.entry.fragments {
            Some(rows) => rows.clone(),
            None => self.gather(gather, &Range::WHOLE, reason).await?.0,
        };
        // The cache would hold more than it may for a while, before it let them go.
        let bytes: usize = rows.iter().flat_map(|batches| batches.iter()).map(Batch::held_bytes).sum();
        hit.entry.fragments =
            (bytes as u64 <= self.snapshot.broker.settings().number(keys::PAGE_MAP_MB) << 19).then(|| rows.clone());
        self.write_back(hit).await?;
        self.stage(gather, &rows).await?;
        Ok(rows)
    }

    pub fn coordinating_session(&self) -> &Session {
        &self.snapshot.sessions[self.coordinator]
    }

    pub async fn stage(&self, gather: &Gather, rows: &Gathered) -> Result<()> {
        for (index, stage) in gather.stages(&self.inputs) {
            self.coordinating_session().stage(stage, rows[index].clone()).await?;
        }
        for (fragment, batches) in gather.fragments.iter().zip(rows) {
            for parcel in fragment.parcels(&self.inputs, batches) {
                self.coordinating_session().fetch(parcel).await?;
            }
        }
        Ok(())
    }

    /// It allows no more rows than the settings do.
    pub fn budget(&self, most_rows: u64) -> Budget<'_> {
        let settings = self.snapshot.broker.settings();
        Budget {
            settings,
            run: self,
            held: 0.into(),
            most_rows: most_rows.min(settings.number(keys::MAX_GATHER_ROWS)),
            rows: 0.into(),
            bytes: 0.into(),
        }
    }

    /// Also gives what a leading fragment found around the range. `reason` explains a refusal.
    pub async fn gather(&self, gather: &Gather, range: &Range, reason: &str) -> Result<(Gathered, Found)> {
        let (budget, mut gathered, mut found) = (self.budget(u64::MAX), Gathered::new(), Found::default());
        let fetch = async {
            if let Some(fragment @ Fragment { fetch: Fetch::Leading(rows), .. }) = gather.fragments.first() {
                let mut collector = Collector::new(&budget, fragment);
                found = self.rows(rows, self.request.window, range, true, &mut collector).await?;
                gathered.push(collector.finish(self, fragment)?);
            }
            self.gather_rest(gather, gathered, &budget).await
        };
        let gathered = fetch.await.map_err(|error| self.with_advice(error, reason))?;
        Ok((gathered, found))
    }

    /// Fetches the fragments that come after those which are `gathered`.
    pub async fn gather_rest(&self, gather: &Gather, mut gathered: Gathered, budget: &Budget<'_>) -> Result<Gathered> {
        for fragment in &gather.fragments[gathered.len()..] {
            let mut collector = Collector::new(budget, fragment);
            match &fragment.fetch {
                Fetch::Leading(_) => fail!(Internal, "only the first fragment can lead"),
                Fetch::Page(rows, amounts) => {
                    self.rows(rows, self.inputs.window(amounts)?, &Range::WHOLE, false, &mut collector).await?;
                }
                Fetch::Scatter(scatter) => {
                    let scattered =
                        gather.scatter(fragment, scatter, &self.inputs, &slices(&gathered), budget.rows_left() + 1);
                    let (mut members, mut counts) = (self.members(fragment.audience()), Batch::default());
                    if let Some(mut positions) = self.positions(scatter.counted.as_deref(), fragment.audience()).await?
                    {
                        for (_, rows) in positions.counts().await? {
                            counts.push_row(fragment.types.iter().map(|_| Cell::Int(rows as i64)));
                            *self.strategy.lock() = POSITIONS;
                        }
                        members = positions.others;
                    }
                    collector.batches = self.scatter(&scattered, members, budget).await?;
                    collector.batches.extend(Some(counts).filter(|counts| !counts.is_empty()));
                }
            }
            gathered.push(collector.finish(self, fragment)?);
        }
        Ok(gathered)
    }

    async fn scatter(
        &self,
        scattered: &Scattered,
        members: Vec<Vec<&Member>>,
        budget: &Budget<'_>,
    ) -> Result<Vec<Batch>> {
        let spend = |batch: Batch| std::future::ready(budget.spend(&batch).map(|()| batch));
        let read = |(session, members): (&Session, Vec<&Member>)| {
            let streams: Vec<_> = scattered
                .statements(&self.inputs, &members)
                .into_iter()
                .map(|statement| session.stream(statement))
                .collect();
            futures::stream::iter(streams).flatten().and_then(spend).try_collect::<Vec<Batch>>()
        };
        let reads: Vec<_> = self.snapshot.sessions.iter().zip(members).map(read).collect();
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub fn with_advice(&self, error: crate::Error, reason: &str) -> crate::Error {
        if error.kind() != ErrorKind::TooLarge {
            return error;
        }
        let (layout, tables) = (&self.snapshot.broker.0.layout, self.prepared.schema.catalog().tables.iter());
        let undeclared = tables.filter(|(_, table)| !layout.inlines(table) && layout.names_for(table).next().is_none());
        let remedy = match undeclared.map(|(name, _)| name.to_string()).collect::<Vec<_>>().join(", ") {
            _ if !self.prepared.plan.advice.is_empty() => {
                format!("declare where its rows are: {}", self.prepared.plan.advice.join("; "))
            }
            names if names.is_empty() => "join, group and partition by a shardKey".to_owned(),
            names => {
                format!(
                    "say how the rows of {names} are placed with riffle.table.NAME.shardKey, .parent or .replicated"
                )
            }
        };
        ErrorKind::TooLarge.error(format_args!("{error}, because {reason}; filter it, or {remedy}"))
    }
}

pub(super) fn slices(gathered: &Gathered) -> Vec<&[Batch]> {
    gathered.iter().map(|batches| &batches[..]).collect()
}

/// Keeps the rows of a paged fragment.
pub(super) struct Collector<'a> {
    budget: &'a Budget<'a>,
    width: usize,
    /// If the last column is to hold each row's place, how many rows have been given one.
    numbered: Option<i64>,
    filling: Batch,
    batches: Vec<Batch>,
    pub positions: Option<Vec<Position>>,
}

#[async_trait]
impl Sink for Collector<'_> {
    fn selection(&self, width: usize) -> Selection {
        (0..width).map(|index| (index, Form::Carried)).collect()
    }

    async fn begin(&mut self, _: &[Type]) -> Result<()> {
        Ok(())
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.numbered = self.numbered.map(|count| count + 1);
        let place = self.numbered.map(Cell::Int);
        self.filling.push_row(row.cells().take(self.width - usize::from(place.is_some())).chain(place));
        if self.filling.is_full() { self.keep() } else { Ok(()) }
    }

    fn positions(&mut self) -> Option<&mut Vec<Position>> {
        self.positions.as_mut()
    }

    async fn flush(&mut self) -> Result<()> {
        self.keep()
    }
}

impl<'a> Collector<'a> {
    pub fn new(budget: &'a Budget<'a>, fragment: &Fragment) -> Self {
        let numbered = matches!(fragment.fetch, Fetch::Leading(_)).then_some(0);
        Self {
            budget,
            width: fragment.types.len(),
            numbered,
            filling: Batch::default(),
            batches: Vec::new(),
            positions: None,
        }
    }

    pub fn finish(self, run: &Run<'_>, fragment: &Fragment) -> Result<Arc<Vec<Batch>>> {
        fragment.check_literals(run.inputs.engine, &self.batches)?;
        Ok(Arc::new(self.batches))
    }

    fn keep(&mut self) -> Result<()> {
        self.budget.spend(&self.filling)?;
        self.batches.push(std::mem::take(&mut self.filling));
        Ok(())
    }
}
