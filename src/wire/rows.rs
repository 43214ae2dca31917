//! A result on its way to a client.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::BytesMut;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Outbox;
use crate::broker::{Encoding, Pace, Request, Sink, StoredCursor};
use crate::plan::Selection;
use crate::row::{Batch, Row};
use crate::settings::keys;
use crate::sql::Type;
use crate::{Broker, ErrorKind, Result};

/// A result that outgrows this is a long one, and keeps its connections while the client reads.
const SHORT_BYTES: usize = 256 << 10;
const ROWS_PER_READ: u64 = 1000;

pub(crate) struct Rows {
    pub columns: Vec<Type>,
    /// It is never locked. The mutex only lets a session that has one be shared between threads.
    pieces: Mutex<BoxStream<'static, Result<Piece>>>,
    piece: Piece,
    /// How many of that piece's rows have been sent.
    sent: usize,
    total: Arc<OnceLock<u64>>,
}

/// Some encoded rows, with no framing.
#[derive(Default)]
struct Piece {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Piece {
    fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        write(&mut self.bytes).map(|()| self.ends.push(self.bytes.len()))
    }

    fn row(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |last| self.ends[last])..self.ends[index]]
    }
}

impl Rows {
    fn new(columns: Vec<Type>, pieces: BoxStream<'static, Result<Piece>>) -> Self {
        Self { columns, pieces: pieces.fuse().boxed().into(), piece: Piece::default(), sent: 0, total: Arc::default() }
    }

    pub fn of_batch(columns: Vec<Type>, batch: &Batch, mut encoding: impl Encoding) -> Result<Self> {
        let mut piece = Piece::default();
        encoding.begin(&columns)?;
        batch.rows().try_for_each(|row| piece.push_with(|out| encoding.write(row, out)))?;
        Ok(Self::new(columns, stream::iter([Ok(piece)]).boxed()))
    }

    /// Starts the query, and returns when its columns are known. Dropping the result cancels it. If it `counts`, it
    /// also finds the `total`.
    pub async fn of_query(
        broker: Broker,
        request: Request,
        encoding: impl Encoding + 'static,
        counts: bool,
    ) -> Result<Self> {
        let ((described, columns), (pieces, mut received)) = (oneshot::channel(), mpsc::channel(1));
        let total = Arc::<OnceLock<u64>>::default();
        let counted = total.clone();
        let run = async move {
            let (described, (columns, piece)) = (Some(described), Default::default());
            let mut sink =
                Streaming { broker: &broker, request: &request, encoding, columns, piece, described, pieces };
            if counts {
                let _ = counted.set(broker.stream_and_count(&request, &mut sink).await?);
                return Ok(());
            }
            broker.stream(&request, 0, Pace::Long, &mut sink).await.map(drop)
        };
        let task = AbortOnDropHandle::new(tokio::spawn(run.in_current_span()));
        let outcome = async { task.await.map_err(|_| ErrorKind::Internal.error("Riffle failed on this query"))? };
        let Ok(columns) = columns.await else {
            return Err(outcome.await.err().unwrap_or_else(|| ErrorKind::Internal.error("the query had no columns")));
        };
        let failure = stream::once(outcome).filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
        let pieces = stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(failure);
        Ok(Self { total, ..Self::new(columns, pieces.boxed()) })
    }

    /// Some of a cursor's rows, each of which `convert` writes as it is to be sent.
    pub fn of_cursor(
        cursor: Arc<StoredCursor>,
        rows: Range<u64>,
        is_reversed: bool,
        convert: impl Fn(&[u8], &mut Vec<u8>) -> Result<()> + Clone + Send + 'static,
    ) -> Self {
        let (columns, starts) = (cursor.columns.clone(), (0..rows.end - rows.start).step_by(ROWS_PER_READ as usize));
        let piece = move |done: u64| {
            let (cursor, convert, count) =
                (cursor.clone(), convert.clone(), ROWS_PER_READ.min(rows.end - rows.start - done));
            let first = if is_reversed { rows.end - done - count } else { rows.start + done };
            async move {
                let slice = cursor.read(first..first + count).await?;
                let (mut stored, mut piece): (Vec<&[u8]>, _) = (slice.rows().collect(), Piece::default());
                if is_reversed {
                    stored.reverse();
                }
                stored.into_iter().try_for_each(|row| piece.push_with(|out| convert(row, out))).map(|()| piece)
            }
        };
        Self::new(columns, stream::iter(starts).then(piece).boxed())
    }

    /// The rows that the query would have with no LIMIT or OFFSET. It is known once they have all been sent.
    pub fn total(&self) -> Option<u64> {
        self.total.get().copied()
    }

    /// Waits for a row, or for the end.
    pub async fn has_more(&mut self) -> Result<bool> {
        while self.sent == self.piece.ends.len() {
            let Some(piece) = self.pieces.get_mut().try_next().await? else { return Ok(false) };
            (self.piece, self.sent) = (piece, 0);
        }
        Ok(true)
    }

    /// Returns how many rows were sent. Fewer than `most` means that they were the last.
    pub async fn send(
        &mut self,
        outbox: &mut Outbox,
        most: u64,
        mut frame: impl FnMut(&[u8], &mut BytesMut),
    ) -> Result<u64> {
        let mut sent = 0;
        while sent < most && self.has_more().await? {
            let count = ((self.piece.ends.len() - self.sent) as u64).min(most - sent);
            (self.sent..self.sent + count as usize).for_each(|index| frame(self.piece.row(index), &mut outbox.unsent));
            (self.sent, sent) = (self.sent + count as usize, sent + count);
            outbox.flush_if_full().await?;
        }
        Ok(sent)
    }
}

/// Holds a short result whole, so that its connections are free before the client reads a byte.
struct Streaming<'a, E> {
    broker: &'a Broker,
    request: &'a Request,
    encoding: E,
    columns: Vec<Type>,
    piece: Piece,
    described: Option<oneshot::Sender<Vec<Type>>>,
    pieces: mpsc::Sender<Piece>,
}

impl<E> Streaming<'_, E> {
    async fn send(&mut self) -> Result<()> {
        self.described.take().map(|described| described.send(std::mem::take(&mut self.columns)));
        let next = Piece { bytes: Vec::with_capacity(self.piece.bytes.len().min(SHORT_BYTES)), ends: Vec::new() };
        let (most, key) = (self.broker.settings().duration(keys::STALL_TIMEOUT), keys::STALL_TIMEOUT);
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
impl<E: Encoding> Sink for Streaming<'_, E> {
    fn selection(&self, width: usize) -> Selection {
        self.encoding.selection(width)
    }

    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.columns = columns.to_vec();
        self.encoding.begin(columns)
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.piece.push_with(|out| self.encoding.write(row, out))
    }

    async fn flush(&mut self) -> Result<()> {
        if self.described.is_some() && self.piece.bytes.len() + 8 * self.piece.ends.len() < SHORT_BYTES {
            return Ok(());
        }
        self.broker.try_to_be_long(self.request)?;
        self.send().await
    }

    fn may_stay_short(&self) -> bool {
        true
    }

    fn rewind(&mut self) -> bool {
        self.piece = Piece::default();
        self.described.is_some()
    }

    async fn finish(&mut self) -> Result<()> {
        self.send().await
    }
}
