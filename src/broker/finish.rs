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
use crate::plan::{Finish, Form, PartSource, Selection};
use crate::row::{Batch, Row};
use crate::settings::keys;
use crate::sql::Type;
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

impl Run<'_> {
    pub async fn finish(&self, finish: &Finish, range: &Range, sink: &mut dyn Sink) -> Result<Found> {
        let mut recalled = self.recall(!finish.parts.is_empty()).await?;
        let parts = match &recalled.known.parts {
            Some(parts) => parts.clone(),
            None => {
                recalled.known.parts.insert(self.gather(finish).await.map_err(|error| self.with_advice(error))?).clone()
            }
        };
        self.remember(recalled).await?;
        let (session, window) = (&self.snapshot.sessions[self.finisher], self.request.window);
        for (index, stage) in finish.stages(&self.inputs) {
            session.stage(stage, parts[index].clone()).await?;
        }
        let parts: Vec<&[Batch]> = parts.iter().map(|batches| &batches[..]).collect();
        let mut total = None;
        if range.with_total || range.counts_from_end() {
            let counted = session.fetch(finish.count(&self.inputs, &parts)).await?;
            total = counted.row(0).get(0).integer().map(|count| total_within(window, count as u64));
        }
        let span = range.span(window, total)?;
        let mut rows = session.stream(finish.select(
            &self.inputs,
            &parts,
            &sink.selection(finish.output_types.len()),
            span.within(window),
        ));
        let first = rows.try_next().await?;
        sink.begin(&self.prepared.columns).await?;
        Ok(span.found(pour(first, rows, 0, span.rows, sink).await?, total.filter(|_| range.with_total)))
    }

    async fn gather(&self, finish: &Finish) -> Result<Vec<Arc<Vec<Batch>>>> {
        let budget = Budget { settings: self.snapshot.broker.settings(), rows: 0.into(), bytes: 0.into() };
        let mut parts: Vec<Arc<Vec<Batch>>> = Vec::new();
        for part in &finish.parts {
            let batches = match &part.source {
                PartSource::Page(rows, amounts) => {
                    let mut collector = Collector {
                        budget: &budget,
                        width: part.types.len(),
                        filling: Batch::default(),
                        batches: Vec::new(),
                    };
                    self.rows(
                        rows,
                        amounts.window(self.inputs.dialect, &self.inputs.params)?,
                        &Range::WHOLE,
                        false,
                        &mut collector,
                    )
                    .await?;
                    collector.batches
                }
                PartSource::Scatter(scatter) => {
                    let earlier: Vec<&[Batch]> = parts.iter().map(|batches| &batches[..]).collect();
                    let statement = finish.scatter(part, scatter, &self.inputs, &earlier, budget.rows_left() + 1);
                    let spend = |batch: Batch| std::future::ready(budget.spend(&batch).map(|()| batch));
                    let read = |session: &crate::shard::Session| {
                        session.stream(statement.clone()).and_then(spend).try_collect::<Vec<Batch>>()
                    };
                    try_join_all(self.snapshot.sessions.iter().map(read)).await?.into_iter().flatten().collect()
                }
            };
            parts.push(Arc::new(batches));
        }
        Ok(parts)
    }

    fn with_advice(&self, error: crate::Error) -> crate::Error {
        if error.kind() != ErrorKind::TooLarge {
            return error;
        }
        let tables: Vec<String> = self.prepared.schema.catalog.tables.keys().map(ToString::to_string).collect();
        let (reason, tables) = (self.prepared.plan.reason, tables.join(", "));
        ErrorKind::TooLarge.error(format_args!(
            "{error}, because {reason}; filter it, or say how the rows of {tables} are placed with \
             riffle.table.NAME.shardKey, .parent or .replicated"
        ))
    }
}

/// Keeps the rows of a paged part.
struct Collector<'a> {
    budget: &'a Budget<'a>,
    width: usize,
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
        self.filling.push_row(row.cells().take(self.width));
        if self.filling.is_full() { self.keep() } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        self.keep()
    }
}

impl Collector<'_> {
    fn keep(&mut self) -> Result<()> {
        self.budget.spend(&self.filling)?;
        self.batches.push(std::mem::take(&mut self.filling));
        Ok(())
    }
}
