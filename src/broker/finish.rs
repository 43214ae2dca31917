//! Serves a range of a query that one shard finishes: fetches its parts, hands them over, and reads the answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::range::{Found, Range, total_within};
use super::run::Run;
use super::sink::{Sink, pour};
use crate::error::fail;
use crate::plan::{Finish, Form, Part, PartSource, Scalar, Selection, Window};
use crate::row::{Batch, Cell, Row};
use crate::settings::keys;
use crate::shard::Session;
use crate::sql::{Statement, Type};
use crate::{ErrorKind, Result, Settings};

/// What a query may still gather.
struct Budget<'a> {
    settings: &'a Settings,
    rows: AtomicU64,
    bytes: AtomicU64,
}

impl Budget<'_> {
    fn rows_left(&self) -> u64 {
        self.settings.number(keys::MAX_GATHER_ROWS).saturating_sub(self.rows.load(Relaxed))
    }

    fn spend(&self, batch: &Batch) -> Result<()> {
        for (spent, amount, key, unit) in [
            (&self.rows, batch.len(), keys::MAX_GATHER_ROWS, "rows"),
            (&self.bytes, batch.size_bytes(), keys::MAX_GATHER_BYTES, "bytes"),
        ] {
            let most = self.settings.number(key);
            if spent.fetch_add(amount as u64, Relaxed) + amount as u64 > most {
                fail!(TooLarge, "this query needs more than {most} {unit} on one shard ({key})");
            }
        }
        Ok(())
    }
}

type Parts = Vec<Arc<Vec<Batch>>>;

impl Run<'_> {
    pub async fn finish(&self, finish: &Finish, range: &Range, sink: &mut dyn Sink) -> Result<Found> {
        let reason = self.prepared.plan.reason;
        if finish.is_led() {
            let (parts, found) = self.gather(finish, range, reason).await?;
            self.stage(finish, &parts).await?;
            self.read_answer(finish, &parts, Window::default(), None, sink).await?;
            return Ok(found);
        }
        let parts = self.staged_parts(finish, reason).await?;
        let (window, mut total) = (self.request.window, None);
        if range.with_total || range.counts_from_end() {
            let counted = self.finishing_session().fetch(finish.count(&self.inputs, &slices(&parts))).await?;
            total = counted.row(0).get(0).integer().map(|count| total_within(window, count as u64));
        }
        let span = range.span(window, total)?;
        let read = self.read_answer(finish, &parts, span.within(window), span.rows, sink).await?;
        Ok(span.found(read, total.filter(|_| range.with_total)))
    }

    /// Runs the subqueries whose values the rest of the plan needs.
    pub async fn scalars(&self, finish: &Finish) -> Result<Arc<[Scalar]>> {
        let parts = self.staged_parts(finish, "a subquery in a filter reads them").await?;
        let session = self.finishing_session();
        let selection = (0..finish.output_types.len()).map(|index| (index, Form::Carried)).collect();
        let found = session.fetch(finish.select(&self.inputs, &slices(&parts), &selection, Window::default())).await?;
        if !finish.stages(&self.inputs).is_empty() {
            session.leave_stages().await?;
        }
        let scalar = |(ty, cell): (&Type, Cell<'_>)| Scalar { ty: ty.clone(), value: Some(cell.to_value()) };
        Ok(finish.output_types.iter().zip(found.row(0).cells()).map(scalar).collect())
    }

    /// For a plan that is not led, whose parts are the same for every page.
    async fn staged_parts(&self, finish: &Finish, reason: &str) -> Result<Parts> {
        let mut recalled = self.recall(!finish.parts.is_empty()).await?;
        let parts = match &recalled.known.parts {
            Some(parts) => parts.clone(),
            None => recalled.known.parts.insert(self.gather(finish, &Range::WHOLE, reason).await?.0).clone(),
        };
        self.remember(recalled).await?;
        self.stage(finish, &parts).await?;
        Ok(parts)
    }

    fn finishing_session(&self) -> &Session {
        &self.snapshot.sessions[self.finisher]
    }

    async fn stage(&self, finish: &Finish, parts: &Parts) -> Result<()> {
        for (index, stage) in finish.stages(&self.inputs) {
            self.finishing_session().stage(stage, parts[index].clone()).await?;
        }
        Ok(())
    }

    /// Gives the sink the first `shown` rows of the window, and says how many rows were read.
    async fn read_answer(
        &self,
        finish: &Finish,
        parts: &Parts,
        window: Window,
        shown: Option<u64>,
        sink: &mut dyn Sink,
    ) -> Result<u64> {
        let selection = sink.selection(finish.output_types.len());
        let mut rows = self.finishing_session().stream(finish.select(&self.inputs, &slices(parts), &selection, window));
        let first = rows.try_next().await?;
        sink.begin(&self.prepared.columns).await?;
        pour(first, rows, 0, shown, sink).await
    }

    /// Also gives what a leading part found around the range. `reason` explains a refusal.
    async fn gather(&self, finish: &Finish, range: &Range, reason: &str) -> Result<(Parts, Found)> {
        let budget = Budget { settings: self.snapshot.broker.settings(), rows: 0.into(), bytes: 0.into() };
        let (mut parts, mut found) = (Parts::new(), Found::default());
        for part in &finish.parts {
            let mut collector = Collector::new(&budget, part);
            let fetch = async {
                match &part.source {
                    PartSource::Leading(rows) => {
                        found = self.rows(rows, self.request.window, range, true, &mut collector).await?;
                    }
                    PartSource::Page(rows, amounts) => {
                        let window = amounts.window(self.inputs.dialect, &self.inputs.params)?;
                        self.rows(rows, window, &Range::WHOLE, false, &mut collector).await?;
                    }
                    PartSource::Scatter(scatter) => {
                        let most_rows = budget.rows_left() + 1;
                        let statement = finish.scatter(part, scatter, &self.inputs, &slices(&parts), most_rows);
                        return self.scatter(statement, &budget).await;
                    }
                }
                Ok(collector.batches)
            };
            let batches = fetch.await.map_err(|error| self.with_advice(error, reason))?;
            parts.push(Arc::new(batches));
        }
        Ok((parts, found))
    }

    async fn scatter(&self, statement: Statement, budget: &Budget<'_>) -> Result<Vec<Batch>> {
        let spend = |batch: Batch| std::future::ready(budget.spend(&batch).map(|()| batch));
        let read = |session: &Session| session.stream(statement.clone()).and_then(spend).try_collect::<Vec<Batch>>();
        Ok(try_join_all(self.snapshot.sessions.iter().map(read)).await?.into_iter().flatten().collect())
    }

    fn with_advice(&self, error: crate::Error, reason: &str) -> crate::Error {
        if error.kind() != ErrorKind::TooLarge {
            return error;
        }
        let (layout, tables) = (&self.snapshot.broker.0.layout, self.prepared.schema.catalog.tables.iter());
        let undeclared = tables.filter(|(_, table)| !layout.inlines(table) && layout.names_for(table).next().is_none());
        let remedy = match undeclared.map(|(name, _)| name.to_string()).collect::<Vec<_>>().join(", ") {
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

fn slices(parts: &Parts) -> Vec<&[Batch]> {
    parts.iter().map(|batches| &batches[..]).collect()
}

/// Keeps the rows of a paged part.
struct Collector<'a> {
    budget: &'a Budget<'a>,
    width: usize,
    /// If the last column is to hold each row's place, how many rows have been given one.
    numbered: Option<i64>,
    filling: Batch,
    batches: Vec<Batch>,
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

    async fn flush(&mut self) -> Result<()> {
        self.keep()
    }
}

impl<'a> Collector<'a> {
    fn new(budget: &'a Budget<'a>, part: &Part) -> Self {
        let numbered = matches!(part.source, PartSource::Leading(_)).then_some(0);
        Self { budget, width: part.types.len(), numbered, filling: Batch::default(), batches: Vec::new() }
    }

    fn keep(&mut self) -> Result<()> {
        self.budget.spend(&self.filling)?;
        self.batches.push(std::mem::take(&mut self.filling));
        Ok(())
    }
}
