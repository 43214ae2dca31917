//! A whole result as a stream, for a program that embeds the library.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Broker, JsonRows, Pace, Query, Sink};
use crate::sql::Type;
use crate::{Column, ErrorKind, Result, Row};

/// A result's rows, in order, from one snapshot of each shard. An error is its last item.
///
/// The shards are held back while it is not read, for up to `riffle.query.longTimeout`. Dropping it cancels the query.
pub struct RowStream {
    columns: Vec<Column>,
    rows: BoxStream<'static, Result<Row>>,
}

impl RowStream {
    /// The result's columns, even if it has no rows.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }
}

impl Stream for RowStream {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.rows.poll_next_unpin(context)
    }
}

impl std::fmt::Debug for RowStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowStream").field("columns", &self.columns).finish_non_exhaustive()
    }
}

impl Broker {
    /// Streams the query's whole result, in flat memory. It returns once the columns are known.
    pub async fn rows(&self, query: &Query) -> Result<RowStream> {
        let (broker, request) = (self.clone(), self.accept(query)?);
        let ((described, columns), (batches, mut received)) = (oneshot::channel(), mpsc::channel(1));
        let mut sink =
            Streaming { json: JsonRows::new(&request), unsent: Vec::new(), described: Some(described), batches };
        let task =
            AbortOnDropHandle::new(tokio::spawn(
                async move { broker.stream(&request, 0, Pace::Long, &mut sink).await },
            ));
        let failure = async { task.await.unwrap_or_else(|error| Err(ErrorKind::Internal.error(error))).err() };
        let Ok(columns) = columns.await else {
            return Err(failure.await.unwrap_or_else(|| ErrorKind::Internal.error("the query had no columns")));
        };
        let rows = stream::poll_fn(move |context| received.poll_recv(context)).flat_map(stream::iter).map(Ok);
        Ok(RowStream {
            columns,
            rows: rows.chain(stream::once(failure).flat_map(|error| stream::iter(error.map(Err)))).boxed(),
        })
    }
}

struct Streaming {
    json: JsonRows,
    unsent: Vec<String>,
    described: Option<oneshot::Sender<Vec<Column>>>,
    batches: mpsc::Sender<Vec<Row>>,
}

#[async_trait]
impl Sink for Streaming {
    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.json.begin(columns);
        self.described.take().map(|described| described.send(self.json.columns()));
        Ok(())
    }

    fn push(&mut self, row: crate::row::Row<'_>) -> Result<()> {
        let mut json = Vec::new();
        self.json.write(row, &mut json);
        self.unsent.push(String::from_utf8(json).map_err(|error| ErrorKind::Internal.error(error))?);
        Ok(())
    }

    /// On SQLite a column's type is that of its values so far, so each batch has its own columns.
    async fn flush(&mut self) -> Result<()> {
        let columns: Arc<[Column]> = self.json.columns().into();
        let rows = self.unsent.drain(..).map(|json| Row { columns: columns.clone(), json }).collect();
        self.batches.send(rows).await.map_err(|_| ErrorKind::Cancelled.error("the stream was dropped"))
    }

    async fn finish(&mut self) -> Result<()> {
        self.flush().await
    }
}
