//! Where a result's rows go, and their JSON form.

use async_trait::async_trait;
use futures::TryStreamExt;

use super::Request;
use crate::Result;
use crate::page::token::Position;
use crate::plan::{Form, Selection};
use crate::row::{BatchStream, Cell, Column, Kind, Row, json};
use crate::sql::{Dialect, Type};

#[async_trait]
pub(crate) trait Sink: Send {
    /// The cells that each row should start with. More may follow them.
    fn selection(&self, width: usize) -> Selection {
        reply_selection(width)
    }

    /// Called once, when the first rows are at hand or there are none.
    async fn begin(&mut self, columns: &[Type]) -> Result<()>;

    fn push(&mut self, row: Row<'_>) -> Result<()>;

    /// Whether it asks for a long request's place only if the result turns out to be large.
    fn may_stay_short(&self) -> bool {
        false
    }

    /// How many of the first rows somebody is waiting for, who will not wait for the rest.
    fn awaited_rows(&self) -> Option<u64> {
        None
    }

    /// Forgets the rows so far, if none has left it, so that the request can start again.
    fn rewind(&mut self) -> bool {
        false
    }

    /// Called once, after the last row.
    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Where to put each row's position, for a sink that wants them.
    fn positions(&mut self) -> Option<&mut Vec<Position>> {
        None
    }

    /// Called after each run of rows. Waiting here holds the shards back.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(super) fn reply_selection(width: usize) -> Selection {
    (0..width).map(|index| (index, Form::Reply)).collect()
}

/// Passes over `skip` rows and hands on `take`. Returns how many came after those skipped, up to one more than `take`.
pub(super) async fn pour(
    mut first: Option<crate::row::Batch>,
    mut rest: BatchStream,
    mut skip: u64,
    take: Option<u64>,
    sink: &mut dyn Sink,
) -> Result<u64> {
    let mut read = 0;
    while let Some(batch) = first {
        let skipped = skip.min(batch.len() as u64);
        skip -= skipped;
        for row in batch.rows().skip(skipped as usize) {
            read += 1;
            if take.is_some_and(|take| read > take) {
                return sink.flush().await.map(|()| read);
            }
            sink.push(row)?;
        }
        sink.flush().await?;
        first = rest.try_next().await?;
    }
    Ok(read)
}

/// Writes rows as a reply shows them.
#[derive(Default)]
pub(crate) struct JsonRows {
    columns: Vec<Column>,
    /// For SQLite, the kind that each column's cells have had so far.
    seen: Option<Vec<Option<Kind>>>,
    decimals_as_doubles: bool,
}

impl JsonRows {
    pub fn new(request: &Request) -> Self {
        let seen = (request.text.dialect == Dialect::Sqlite).then(Vec::new);
        Self { columns: Vec::new(), seen, decimals_as_doubles: request.decimals_as_doubles }
    }

    pub fn begin(&mut self, types: &[Type]) {
        self.columns = types.iter().map(|ty| ty.column.clone()).collect();
        self.seen.iter_mut().for_each(|seen| seen.resize(types.len(), None));
    }

    /// Notes what the row shows of its columns' kinds. Gives its width, if its JSON is that of its cells as they are.
    #[inline]
    pub fn see(&mut self, row: Row<'_>) -> Option<usize> {
        for (seen, cell) in self.seen.iter_mut().flatten().zip(row.cells()) {
            *seen = widened(*seen, cell);
        }
        (!self.decimals_as_doubles).then_some(self.columns.len())
    }

    #[inline]
    pub fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) {
        if let Some(width) = self.see(row) {
            return json::write_row(row, width, out);
        }
        for (index, (cell, column)) in row.cells().zip(&self.columns).enumerate() {
            out.push(if index == 0 { b'[' } else { b',' });
            let start = out.len();
            json::write_cell(cell, out);
            // Digits need no escapes, so without their quotes they are JSON numbers. NaN and the infinities stay strings.
            if column.kind == Kind::BigDecimal {
                let text = out.split_off(start);
                for (place, piece) in text.split(|byte| *byte == b'"').enumerate() {
                    let quote: &[u8] =
                        if place % 2 == 1 && !piece.last().is_some_and(u8::is_ascii_digit) { b"\"" } else { b"" };
                    out.extend([quote, piece, quote].concat());
                }
            }
        }
        out.push(b']');
    }

    /// True of the rows written so far.
    pub fn columns(&self) -> Vec<Column> {
        let shown = |(index, column): (usize, &Column)| {
            let kind = self.seen.as_ref().and_then(|seen| seen[index]).unwrap_or(column.kind);
            Column {
                kind: if self.decimals_as_doubles && kind == Kind::BigDecimal { Kind::Double } else { kind },
                ..column.clone()
            }
        };
        self.columns.iter().enumerate().map(shown).collect()
    }
}

fn widened(seen: Option<Kind>, cell: Cell<'_>) -> Option<Kind> {
    let kind = match cell {
        Cell::Null => return seen,
        Cell::Int(_) => Kind::Long,
        Cell::Double(_) => Kind::Double,
        Cell::Bytes(_) => Kind::Bytes,
        _ => Kind::String,
    };
    Some(match (seen.unwrap_or(kind), kind) {
        (earlier, kind) if earlier == kind => kind,
        (Kind::Long, Kind::Double) | (Kind::Double, Kind::Long) => Kind::Double,
        _ => Kind::Object,
    })
}
