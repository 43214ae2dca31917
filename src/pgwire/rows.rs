//! Results as DataRow messages. The shards write each value's text or binary form, so every type is exact.

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pgwire::messages::data::{FieldDescription, RowDescription};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::link::Link;
use super::refusal;
use crate::broker::{Pace, Request, Sink};
use crate::plan::{Form, Selection};
use crate::row::{Cell, Column, Kind, Row};
use crate::settings::keys;
use crate::sql::{Sorting, Type, Wire};
use crate::{Broker, ErrorKind, Result};

const TEXT_OID: u32 = 25;
/// A result that outgrows this is a long one, and keeps its connections while the client reads.
const SHORT_BYTES: usize = 256 << 10;

/// Bind's format codes: none, one for all, or one each.
#[derive(Clone, Debug, Default)]
pub(super) struct Formats(pub Vec<i16>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&1)
    }

    pub fn check(&self, columns: &[Type]) -> Result<()> {
        if self.0.len() > 1 && self.0.len() != columns.len() {
            return Err(refusal(
                "08P01",
                format_args!("there are {} result formats for {} columns", self.0.len(), columns.len()),
            ));
        }
        match columns.iter().enumerate().find(|(index, ty)| self.is_binary(*index) && ty.wire.send.is_empty()) {
            Some((_, ty)) => {
                Err(refusal("42883", format_args!("no binary output function available for type {}", ty.cast)))
            }
            None => Ok(()),
        }
    }

    pub fn describe(&self, columns: &[Type]) -> RowDescription {
        let field = |(index, ty): (usize, &Type)| {
            FieldDescription::new(
                ty.column.name.clone(),
                0,
                0,
                ty.wire.oid,
                ty.wire.size,
                ty.wire.modifier,
                self.is_binary(index).into(),
            )
        };
        RowDescription::new(columns.iter().enumerate().map(field).collect())
    }
}

/// A result on its way to the client.
pub(super) struct Rows {
    pub columns: Vec<Type>,
    /// Each holds whole DataRow messages.
    pieces: BoxStream<'static, Result<Vec<u8>>>,
    piece: Vec<u8>,
    sent_bytes: usize,
}

impl Rows {
    pub fn new(columns: Vec<Type>, pieces: BoxStream<'static, Result<Vec<u8>>>) -> Self {
        Self { columns, pieces: pieces.fuse().boxed(), piece: Vec::new(), sent_bytes: 0 }
    }

    /// One column of text, which is the same in both formats.
    pub fn of_text(name: &str, lines: Vec<String>) -> Self {
        let mut piece = Vec::new();
        lines
            .iter()
            .for_each(|line| write_message(&mut piece, 1, |out| write_cell(Cell::Text(line.as_bytes()), None, out)));
        Self::new(text_column(name), stream::iter([Ok(piece)]).boxed())
    }

    /// Starts the query, and returns when its columns are known. Dropping the result cancels it.
    pub async fn of_query(broker: &Broker, request: Request, formats: Formats) -> Result<Self> {
        let ((described, columns), (pieces, mut received)) = (oneshot::channel(), mpsc::channel(1));
        let broker = broker.clone();
        let run = async move {
            let (described, (columns, element_oids, piece)) = (Some(described), Default::default());
            let mut sink = Streaming {
                broker: &broker,
                request: &request,
                formats,
                columns,
                element_oids,
                piece,
                described,
                pieces,
            };
            broker.stream(&request, 0, Pace::Long, &mut sink).await
        };
        let task = AbortOnDropHandle::new(tokio::spawn(run.in_current_span()));
        let outcome = async { task.await.map_err(|_| ErrorKind::Internal.error("Riffle failed on this query"))? };
        let Ok(columns) = columns.await else {
            return Err(outcome.await.err().unwrap_or_else(|| ErrorKind::Internal.error("the query had no columns")));
        };
        let failure = stream::once(outcome).filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        Ok(Self::new(
            columns,
            stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(failure).boxed(),
        ))
    }

    /// Returns how many rows were sent. Fewer than `most` means that they were the last.
    pub async fn send(&mut self, link: &mut Link, most: u64) -> Result<u64> {
        let mut sent = 0;
        while sent < most {
            if self.sent_bytes == self.piece.len() {
                let Some(piece) = self.pieces.try_next().await? else { break };
                (self.piece, self.sent_bytes) = (piece, 0);
            }
            let start = self.sent_bytes;
            while let (Some([_, length @ ..]), true) = (self.piece[self.sent_bytes..].first_chunk::<5>(), sent < most) {
                self.sent_bytes += 1 + u32::from_be_bytes(*length) as usize;
                sent += 1;
            }
            link.send_encoded(&self.piece[start..self.sent_bytes]);
            link.flush_if_full().await?;
        }
        Ok(sent)
    }
}

pub(super) fn text_column(name: &str) -> Vec<Type> {
    let wire = Wire { oid: TEXT_OID, modifier: -1, size: -1, send: "textsend".to_owned(), ..Wire::default() };
    vec![Type { wire, ..Type::new(Column::new(name, Kind::String, "text"), Sorting::Unknown) }]
}

pub(super) fn write_message(out: &mut Vec<u8>, width: usize, write_cells: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'D');
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    out.extend_from_slice(&(width as u16).to_be_bytes());
    write_cells(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// A binary array names its elements' type, and a user-defined type has another id on each shard.
pub(super) fn write_cell(cell: Cell<'_>, element_oid: Option<u32>, out: &mut Vec<u8>) {
    out.extend_from_slice(&(-1i32).to_be_bytes());
    let start = out.len();
    match (cell, element_oid) {
        (Cell::Null, _) => return,
        (Cell::Bytes(bytes), Some(oid)) if bytes.len() >= 12 => {
            out.extend([&bytes[..8], &oid.to_be_bytes(), &bytes[12..]].concat())
        }
        (Cell::Bytes(bytes), _) => out.extend_from_slice(bytes),
        _ => cell.write_text(out),
    }
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// Holds a short result whole, so that its connections are free before the client reads a byte.
struct Streaming<'a> {
    broker: &'a Broker,
    request: &'a Request,
    formats: Formats,
    columns: Vec<Type>,
    element_oids: Vec<Option<u32>>,
    piece: Vec<u8>,
    described: Option<oneshot::Sender<Vec<Type>>>,
    pieces: mpsc::Sender<Vec<u8>>,
}

impl Streaming<'_> {
    async fn send(&mut self) -> Result<()> {
        self.described.take().map(|described| described.send(self.columns.clone()));
        let (next, key) = (Vec::with_capacity(self.piece.len().min(SHORT_BYTES)), keys::STALL_TIMEOUT);
        let most = self.broker.settings().duration(key);
        let stalled = |_| {
            ErrorKind::Cancelled
                .error(format_args!("the client took no rows for {most:?} ({key}); declare a cursor to read slowly"))
        };
        let sent = tokio::time::timeout(most, self.pieces.send(std::mem::replace(&mut self.piece, next)))
            .await
            .map_err(stalled)?;
        sent.map_err(|_| ErrorKind::Cancelled.error("the client has gone"))
    }
}

#[async_trait]
impl Sink for Streaming<'_> {
    fn selection(&self, width: usize) -> Selection {
        (0..width).map(|index| (index, if self.formats.is_binary(index) { Form::Binary } else { Form::Text })).collect()
    }

    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.formats.check(columns)?;
        self.element_oids = columns.iter().map(|ty| ty.wire.element_oid).collect();
        self.columns = columns.to_vec();
        Ok(())
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        let cells = row.cells().zip(&self.element_oids);
        write_message(&mut self.piece, self.element_oids.len(), |out| {
            cells.for_each(|(cell, oid)| write_cell(cell, *oid, out))
        });
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.described.is_some() && self.piece.len() < SHORT_BYTES {
            return Ok(());
        }
        self.broker.try_to_be_long(self.request)?;
        self.send().await
    }

    fn may_stay_short(&self) -> bool {
        true
    }

    fn rewind(&mut self) -> bool {
        self.piece = Vec::new();
        self.described.is_some()
    }

    async fn finish(&mut self) -> Result<()> {
        self.send().await
    }
}
