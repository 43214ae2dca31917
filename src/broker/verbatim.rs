//! Serves a range of a query that one shard answers as it was written.

use futures::{StreamExt, TryStreamExt};

use super::attempt::Run;
use super::gather::{Gathered, slices};
use super::range::{Found, Range, total_within};
use super::sink::{Sink, pour};
use super::types::redefine;
use crate::Result;
use crate::error::fail;
use crate::plan::{Selection, Verbatim};
use crate::row::BatchStream;
use crate::settings::keys;
use crate::sql::{Dialect, Statement};

impl Run<'_> {
    pub async fn verbatim(&self, verbatim: &Verbatim, range: &Range, sink: &mut dyn Sink) -> Result<Found> {
        let (window, selection) = (self.request.window, sink.selection(self.prepared.columns.len()));
        let gathered = self.gather_and_stage(&verbatim.gather, self.prepared.plan.reason).await?;
        let own_end = window.limit.map(|limit| limit.saturating_add(window.offset));
        let mut total = None;
        if range.with_total || range.counts_from_end() {
            let all = self.read(verbatim, &gathered, &selection, own_end, false)?;
            total =
                Some(total_within(window, all.try_fold(0, async |count, batch| Ok(count + batch.len() as u64)).await?));
        }
        let span = range.span(window, total)?;
        let wanted = span.within(window);
        let end = if self.inputs.dialect() == Dialect::Pinot {
            wanted.limit.map(|limit| limit.saturating_add(wanted.offset))
        } else {
            own_end
        };
        let mut rows = self.read(
            verbatim,
            &gathered,
            &selection,
            end,
            range.rows.is_some() || own_end.is_some() || window.offset > 0,
        )?;
        let first = rows.try_next().await?;
        let mut columns = self.prepared.columns.clone();
        match self.snapshot.sessions[0].reported_columns() {
            Some(reported) if self.inputs.dialect() == Dialect::Pinot => columns = reported,
            reported => columns.iter_mut().zip(reported.iter().flatten()).for_each(|(own, ran)| redefine(own, ran)),
        }
        sink.begin(&columns).await?;
        let read = pour(first, rows, wanted.offset, span.rows, sink).await?;
        Ok(span.found(read.min(wanted.limit.unwrap_or(u64::MAX)), total.filter(|_| range.with_total)))
    }

    fn read(
        &self,
        verbatim: &Verbatim,
        gathered: &Gathered,
        selection: &Selection,
        end: Option<u64>,
        is_part: bool,
    ) -> Result<BatchStream> {
        let session = &self.snapshot.sessions[0];
        if self.inputs.dialect() != Dialect::Pinot {
            let statement = verbatim.select(&self.inputs, &slices(gathered), selection, end);
            return Ok(session.stream(Statement { reports_columns: !self.request.params.is_empty(), ..statement }));
        }
        // Pinot must be given a LIMIT, and an answer that reaches it has been cut short.
        let (key, mut read) = (keys::MAX_GATHER_ROWS, 0);
        let most = self.snapshot.broker.settings().number(key).min(i32::MAX as u64 - 1);
        let is_first_rows = self.request.window.offset == 0 && end == self.request.window.limit;
        let rows = session.stream(verbatim.select_on_pinot(&self.inputs, end, is_part, is_first_rows, most + 1)?);
        let within_limit = move |batch: Result<crate::row::Batch>| {
            read += batch.as_ref().map_or(0, |batch| batch.len() as u64);
            if read > most {
                fail!(TooLarge, "Pinot's answer has more than {most} rows ({key}); filter the query");
            }
            batch
        };
        Ok(rows.map(within_limit).boxed())
    }
}
