//! Serves a range of a query that one shard answers from the rows that all of them send.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::attempt::Run;
use super::gather::{Gathered, slices};
use super::pull::check_matched;
use super::range::{Found, Range, total_within};
use super::sink::{Sink, pour};
use crate::Result;
use crate::plan::{Coordinator, Form, Gather, Scalar, Window};
use crate::row::{Batch, Cell};
use crate::sql::Type;

impl Run<'_> {
    pub async fn coordinate(&self, coordinator: &Coordinator, range: &Range, sink: &mut dyn Sink) -> Result<Found> {
        let (gather, reason) = (&coordinator.gather, self.prepared.plan.reason);
        if let Some(lead) = &gather.lead {
            if gather.is_pulled() || (range.rows.is_none() && lead.can_batch) {
                return self.pull(coordinator, range, sink).await;
            }
            let (rows, found) = self.gather(gather, range, reason).await?;
            self.stage(gather, &rows).await?;
            let read = self.read_answer(coordinator, &rows, Window::default(), None, sink).await?;
            check_matched(lead, rows[0].iter().map(|batch| batch.len() as u64).sum(), read)?;
            return Ok(found);
        }
        let rows = self.gather_and_stage(gather, reason).await?;
        if let Some(columns) = &gather.sums {
            return self.add_up(&rows[0], columns, range, sink).await;
        }
        let (window, mut total) = (self.request.window, None);
        if range.with_total || range.counts_from_end() {
            total = Some(total_within(window, self.count_answer(coordinator, &rows).await?));
        }
        let span = range.span(window, total)?;
        let read = self.read_answer(coordinator, &rows, span.within(window), span.rows, sink).await?;
        Ok(span.found(read, total.filter(|_| range.with_total)))
    }

    /// Serves a range of an answer of one row: the sums of these columns of counts.
    async fn add_up(&self, counts: &[Batch], columns: &[usize], range: &Range, sink: &mut dyn Sink) -> Result<Found> {
        let (window, mut answer) = (self.request.window, Batch::default());
        for (output, form) in sink.selection(self.prepared.columns.len()) {
            let sum: i64 =
                counts.iter().flat_map(Batch::rows).filter_map(|row| row.get(columns[output]).integer()).sum();
            let binary = sum.to_be_bytes();
            answer.push(if form == Form::Binary { Cell::Bytes(&binary) } else { Cell::Int(sum) });
        }
        answer.end_row();
        let total = total_within(window, 1);
        let span = range.span(window, Some(total))?;
        let wanted = span.within(window);
        sink.begin(&self.prepared.columns).await?;
        let answer = Some(answer).filter(|_| wanted.limit != Some(0));
        let read = pour(answer, stream::empty().boxed(), wanted.offset, span.rows, sink).await?;
        Ok(span.found(read, range.with_total.then_some(total)))
    }

    /// Runs the subqueries whose values the rest of the plan needs.
    pub async fn scalars(&self, coordinator: &Coordinator) -> Result<Arc<[Scalar]>> {
        let rows = self.gather_and_stage(&coordinator.gather, "a subquery in a filter reads them").await?;
        let (found, types) = (self.values(coordinator, &rows).await?, &coordinator.output_types);
        let scalar = |(ty, cell): (&Type, Cell<'_>)| Scalar { ty: ty.clone(), value: Some(cell.to_value()) };
        Ok(types.iter().zip(found.row(0).cells()).map(scalar).collect())
    }

    /// The whole of a short answer, in the form in which it can go back to the shards.
    pub async fn values(&self, coordinator: &Coordinator, rows: &Gathered) -> Result<Batch> {
        let selection = (0..coordinator.output_types.len()).map(|index| (index, Form::Carried)).collect();
        let found = self
            .coordinating_session()
            .fetch(coordinator.select(&self.inputs, &slices(rows), &selection, Window::default()))
            .await?;
        self.leave_stages(&coordinator.gather).await.map(|()| found)
    }

    pub async fn leave_stages(&self, gather: &Gather) -> Result<()> {
        if gather.stages(&self.inputs).is_empty() { Ok(()) } else { self.coordinating_session().leave_stages().await }
    }

    pub async fn count_answer(&self, coordinator: &Coordinator, rows: &Gathered) -> Result<u64> {
        let counted = self.coordinating_session().fetch(coordinator.count(&self.inputs, &slices(rows))).await?;
        Ok(counted.row(0).get(0).integer().unwrap_or(0) as u64)
    }

    /// Gives the sink the first `shown` rows of the window, and says how many rows were read.
    async fn read_answer(
        &self,
        coordinator: &Coordinator,
        rows: &Gathered,
        window: Window,
        shown: Option<u64>,
        sink: &mut dyn Sink,
    ) -> Result<u64> {
        let selection = sink.selection(coordinator.output_types.len());
        let mut answer =
            self.coordinating_session().stream(coordinator.select(&self.inputs, &slices(rows), &selection, window));
        let first = answer.try_next().await?;
        sink.begin(&self.prepared.columns).await?;
        pour(first, answer, 0, shown, sink).await
    }
}
