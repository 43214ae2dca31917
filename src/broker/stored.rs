//! Runs a query once into the store, and reads pages back.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Broker, JsonRows, Pace, Page, Query, Request, Sink};
use crate::memory::Reservation;
use crate::plan::Selection;
use crate::row::Row;
use crate::settings::keys;
use crate::sql::Type;
use crate::store::{Block, Columnar, Header, Metadata, ResultId, Store, Writer};
use crate::{Column, ErrorKind, Result};

const FIRST_PAGE_BYTES: u64 = 512 << 10;
/// Longer SQL is not kept with its result, because every listing would carry it.
const MOST_KEPT_SQL_BYTES: usize = 16 << 10;

/// A complete result in the store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredResult {
    /// For [`Broker::fetch`].
    pub id: String,
    /// How many rows it has.
    pub rows: u64,
}

/// How rows are written, to be kept or sent.
pub(crate) trait Encoding: Send {
    fn selection(&self, width: usize) -> Selection {
        super::sink::reply_selection(width)
    }

    fn begin(&mut self, columns: &[Type]) -> Result<()>;

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()>;

    /// Gives the row's width if it can be stored as its cells, and read as their JSON. It is then not written.
    fn take_as_cells(&mut self, _: Row<'_>) -> Option<usize> {
        None
    }

    /// What a stored result says of them, which a private one need not.
    fn columns(&self) -> Vec<Column> {
        Vec::new()
    }
}

impl Encoding for JsonRows {
    fn begin(&mut self, columns: &[Type]) -> Result<()> {
        Self::begin(self, columns);
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        Self::write(self, row, out);
        Ok(())
    }

    fn take_as_cells(&mut self, row: Row<'_>) -> Option<usize> {
        self.see(row)
    }

    fn columns(&self) -> Vec<Column> {
        Self::columns(self)
    }
}

impl Broker {
    /// Runs the query once and stores its whole result, which later writes to the shards do not change.
    pub async fn submit(&self, query: &Query) -> Result<StoredResult> {
        let request = self.accept(query)?;
        let id = request.running.id;
        let metadata = self.store_result(&request, id, JsonRows::new(&request), false, None).await?;
        Ok(StoredResult { id: id.to_string(), rows: metadata.rows.unwrap_or(0) })
    }

    /// A page of a stored result. It costs the same in a result of any size.
    pub async fn fetch(&self, id: &str, offset: u64, rows: u64) -> Result<Page> {
        Ok(self.fetch_page(id.parse()?, (offset, rows), &self.memory().reservation()).await?.0)
    }

    pub(crate) async fn fetch_page(
        &self,
        id: ResultId,
        (offset, rows): (u64, u64),
        memory: &Reservation,
    ) -> Result<(Page, Arc<Metadata>)> {
        // A large page size is harmless until there are that many rows.
        let most = self.settings().number(keys::MAX_PAGE_ROWS);
        // Its size is known only once it has been read, so it is tried with more and more room for the rows and their copy.
        let (most_bytes, mut room) =
            (self.settings().number(keys::MAX_PAGE_BYTES).min(memory.most_bytes() / 2), FIRST_PAGE_BYTES);
        let slice = loop {
            room = room.min(most_bytes);
            let late = |_| {
                ErrorKind::Busy
                    .error(format_args!("other queries hold the memory that this page needs ({})", keys::MEMORY_MB))
            };
            tokio::time::timeout(self.settings().duration(keys::TIMEOUT), memory.wait_for(2 * room))
                .await
                .map_err(late)??;
            match self.store().read(id, offset, rows.min(most + 1), room).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && room < most_bytes => room *= 16,
                outcome => break outcome?,
            }
        };
        if slice.len() as u64 > most {
            self.check_page_size(rows)?;
        }
        let metadata = slice.metadata.clone();
        let summary = serde_json::from_value(metadata.header.summary.clone()).unwrap_or_default();
        let mut page = Page {
            columns: metadata.header.columns.clone(),
            offset: Some(offset),
            total: metadata.rows,
            summary,
            ..Page::default()
        };
        page.json.reserve_exact(slice.rows().map(|row| row.len() + 2).sum());
        slice.rows().for_each(|row| page.push_with(|out| out.extend_from_slice(row)));
        Ok((page, metadata))
    }

    pub(crate) fn discard_on_drop(&self, id: ResultId) -> Unclaimed {
        Unclaimed { broker: self.clone(), id: Some(id) }
    }

    /// Returns once rows can be read, and goes on storing them in the background. The first `awaited_rows` are hurried.
    pub(crate) async fn start_storing(
        &self,
        request: Request,
        id: ResultId,
        encoding: impl Encoding + 'static,
        private: bool,
        awaited_rows: u64,
    ) -> Result<()> {
        let (broker, (begun, has_begun)) = (self.clone(), oneshot::channel());
        let storing = async move {
            let outcome = broker.store_result(&request, id, encoding, private, Some((begun, awaited_rows))).await;
            outcome.inspect_err(|error| tracing::info!(%error, "the result was not stored"))
        };
        let task = self.0.lasting.background.spawn(storing.in_current_span());
        // Until the caller has the id, nobody else could stop the query.
        let abandoned = tokio_util::task::AbortOnDropHandle::new(task);
        match has_begun.await {
            Ok(()) => {
                drop(abandoned.detach());
                Ok(())
            }
            Err(_) => abandoned.await.map_err(|error| ErrorKind::Internal.error(error))?.map(drop),
        }
    }

    pub(crate) async fn store_result(
        &self,
        request: &Request,
        id: ResultId,
        encoding: impl Encoding,
        private: bool,
        waiter: Option<(oneshot::Sender<()>, u64)>,
    ) -> Result<Arc<Metadata>> {
        let summary = serde_json::json!({"shards": request.route.servers.len()});
        let sql = Some(&request.running.sql).filter(|sql| !private && sql.len() <= MOST_KEPT_SQL_BYTES).cloned();
        let header = Header { id, owner: request.user.clone(), columns: Vec::new(), summary, private, sql };
        let (opened, is_open) = oneshot::channel::<CancellationToken>();
        let ((block, cells, full), (begun, awaited_rows)) = (Default::default(), waiter.unzip());
        let mut sink = Storing {
            store: self.store(),
            header,
            encoding,
            writer: None,
            block,
            cells,
            full,
            awaited_rows,
            opened: Some(opened),
            begun,
        };
        let deleted = async {
            match is_open.await {
                Ok(deleted) => deleted.cancelled().await,
                Err(_) => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            outcome = self.stream(request, 0, Pace::Long, &mut sink) => outcome,
            () = deleted => Err(ErrorKind::Cancelled.error(format_args!("result {id} was deleted while its query ran"))),
        };
        sink.end_block();
        let outcome = match outcome {
            Ok(summary) => sink.flush().await.map(|()| summary),
            failed => failed,
        };
        match (outcome, sink.writer) {
            (Ok(summary), Some(writer)) => writer.finish(serde_json::to_value(summary).unwrap_or_default()).await,
            (Ok(_), None) => Err(ErrorKind::Internal.error("the query ended without describing its columns")),
            (Err(error), writer) => {
                if let Some(writer) = writer {
                    writer.fail(error.clone()).await;
                }
                Err(error)
            }
        }
    }
}

/// Deletes a result that nobody could ask for again, because its id never reached a client or has been given up.
pub(crate) struct Unclaimed {
    broker: Broker,
    id: Option<ResultId>,
}

impl Unclaimed {
    pub fn keep(mut self) {
        self.id = None;
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let (Some(id), store) = (self.id, self.broker.store().clone()) {
            // If this fails, the result still expires.
            self.broker.0.lasting.background.spawn(async move { store.delete(id).await.ok() });
        }
    }
}

struct Storing<'a, E> {
    store: &'a Store,
    header: Header,
    encoding: E,
    writer: Option<Writer>,
    /// An encoding fills only one of these two.
    block: Block,
    cells: Columnar,
    full: Vec<Block>,
    /// Those still to come. Nothing if nobody waits, or once they have been flushed.
    awaited_rows: Option<u64>,
    opened: Option<oneshot::Sender<CancellationToken>>,
    begun: Option<oneshot::Sender<()>>,
}

impl<E> Storing<'_, E> {
    fn end_block(&mut self) {
        self.full.extend([std::mem::take(&mut self.block), self.cells.take()]);
    }
}

#[async_trait]
impl<E: Encoding> Sink for Storing<'_, E> {
    fn selection(&self, width: usize) -> Selection {
        self.encoding.selection(width)
    }

    fn awaited_rows(&self) -> Option<u64> {
        self.awaited_rows
    }

    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.encoding.begin(columns)?;
        self.header.columns = self.encoding.columns();
        let writer = self.writer.insert(self.store.begin(self.header.clone()).await?);
        self.opened.take().map(|opened| opened.send(writer.cancelled()));
        self.begun.take().map(|begun| begun.send(()));
        Ok(())
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.awaited_rows = self.awaited_rows.map(|rows| rows.saturating_sub(1));
        if let Some(width) = self.encoding.take_as_cells(row) {
            self.cells.push(row.cells().take(width));
            if self.cells.is_full() {
                self.full.push(self.cells.take());
            }
            return Ok(());
        }
        let mut outcome = Ok(());
        self.block.push_with(|out| outcome = self.encoding.write(row, out));
        if self.block.is_full() {
            self.full.push(std::mem::take(&mut self.block));
        }
        outcome
    }

    async fn flush(&mut self) -> Result<()> {
        let is_awaited = self.awaited_rows.take_if(|rows| *rows == 0).is_some();
        if is_awaited {
            self.end_block();
        }
        let Some(writer) = self.writer.as_mut().filter(|_| !self.full.is_empty()) else { return Ok(()) };
        let columns = self.encoding.columns();
        if columns != self.header.columns {
            writer.set_columns(columns.clone());
            self.header.columns = columns;
        }
        for block in self.full.drain(..) {
            writer.append(block).await?;
        }
        // A reader that these rows have woken is queued behind this task, which seldom has to wait.
        if is_awaited {
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
