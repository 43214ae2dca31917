//! Takes a query's rows, and cuts them into segments for the upload.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::draft::Draft;
use super::upload::{self, Step};
use super::{Block, Header, Metadata, Shared};
use crate::{Column, Error, ErrorKind, Result};

const MAX_SEGMENT_BYTES: usize = 4 << 20;
const MIN_SEGMENT_BYTES: usize = 128 << 10;
/// Shared by all writers. Each holds up to three segments: one filling, one queued and one being sent.
const FILLING_BYTES: usize = 24 << 20;

/// Writes one result. Dropping it unfinished leaves nothing behind.
pub(crate) struct Writer {
    shared: Arc<Shared>,
    draft: Arc<Draft>,
    steps: mpsc::Sender<Step>,
    segment: u32,
    blocks: Vec<Bytes>,
    segment_bytes: usize,
}

impl Writer {
    pub(super) async fn begin(shared: Arc<Shared>, header: Header) -> Result<Self> {
        let submitted_ms = shared.now_ms();
        let draft = Arc::new(Draft::new(Metadata {
            location: shared.bucket.location(header.id),
            header,
            origin: shared.origin.clone(),
            submitted_ms,
            expires_ms: submitted_ms + shared.expiration_ms,
            rows: None,
            bytes: 0,
        }));
        let (steps, leased) = upload::spawn(shared.clone(), draft.clone());
        let writer = Self { shared, draft, steps, segment: 0, blocks: Vec::new(), segment_bytes: 0 };
        // Until the lease is stored, another broker would call the result unknown.
        match leased.await {
            Ok(()) => Ok(writer),
            Err(_) => Err(writer.failure().await),
        }
    }

    /// Makes the rows readable on this broker at once. Waits while the store is behind.
    pub async fn append(&mut self, block: Block) -> Result<()> {
        if self.draft.outcome().is_some() {
            return Err(self.failure().await);
        }
        if block.is_empty() {
            return Ok(());
        }
        let (seal, stored) = block.compress()?;
        self.draft.progress.send_modify(|progress| {
            progress.unsent.insert(progress.index.rows(), stored.clone());
            progress.index.push(self.segment, seal);
        });
        self.segment_bytes += stored.len();
        self.blocks.push(stored);
        let share = FILLING_BYTES / self.shared.drafts.lock().len().max(1);
        if self.segment_bytes >= share.clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES) {
            self.send_segment().await?;
        }
        Ok(())
    }

    /// Replaces the columns, for an engine whose types are learnt from the rows.
    pub fn set_columns(&mut self, columns: Vec<Column>) {
        self.draft.progress.send_modify(|progress| Arc::make_mut(&mut progress.metadata).header.columns = columns);
    }

    /// Fires when the result is deleted.
    pub fn cancelled(&self) -> CancellationToken {
        self.draft.deleted.clone()
    }

    /// Returns once the whole result is in the store.
    pub async fn finish(mut self, summary: serde_json::Value) -> Result<Arc<Metadata>> {
        if !self.blocks.is_empty() {
            self.send_segment().await?;
        }
        // If the upload has ended, the outcome says why.
        let _ = self.steps.send(Step::Commit { summary }).await;
        self.draft.closed.cancelled().await;
        match self.draft.outcome() {
            Some(Ok(manifest)) => Ok(manifest.metadata.clone()),
            _ => Err(self.failure().await),
        }
    }

    /// Gives readers the error, and removes what was written.
    pub async fn fail(self, error: Error) {
        self.draft.settle(Err(error));
        self.draft.closed.cancelled().await;
    }

    async fn send_segment(&mut self) -> Result<()> {
        // The blocks stay here until there is room, so that a caller who stops waiting loses none.
        let Ok(room) = self.steps.reserve().await else { return Err(self.failure().await) };
        let end_row = self.draft.progress.borrow().index.rows();
        room.send(Step::Segment { number: self.segment, payload: self.blocks.drain(..).collect(), end_row });
        self.segment += 1;
        self.segment_bytes = 0;
        Ok(())
    }

    /// Why the upload ended early, once nothing of it is left.
    async fn failure(&self) -> Error {
        self.draft.closed.cancelled().await;
        match self.draft.outcome() {
            Some(Err(error)) if !self.draft.deleted.is_cancelled() => error,
            _ => ErrorKind::Cancelled.error(format_args!("result {} was deleted while its query ran", self.draft.id)),
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.draft.settle(Err(upload::abandoned()));
    }
}
