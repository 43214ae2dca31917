//! A result that this broker is writing, as its writer, its upload and its readers share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::index::Index;
use super::manifest::Manifest;
use super::{Metadata, ResultId, not_found};
use crate::Result;

pub(super) struct Draft {
    pub id: ResultId,
    pub expires_ms: u64,
    pub progress: watch::Sender<Progress>,
    pub deleted: CancellationToken,
    /// Fires when the upload has ended and tidied up.
    pub closed: CancellationToken,
}

pub(super) struct Progress {
    pub metadata: Arc<Metadata>,
    pub index: Index,
    /// The blocks that are not yet in the bucket, by their first row.
    pub unsent: BTreeMap<u64, Bytes>,
    pub outcome: Option<Result<Arc<Manifest>>>,
}

impl Draft {
    pub fn new(metadata: Metadata) -> Self {
        let (id, expires_ms, metadata) = (metadata.header.id, metadata.expires_ms, Arc::new(metadata));
        let progress = Progress { metadata, index: Index::default(), unsent: BTreeMap::new(), outcome: None };
        let (deleted, closed) = Default::default();
        Self { id, expires_ms, progress: watch::Sender::new(progress), deleted, closed }
    }

    /// Ends the draft unless it has ended already, and says whether this call did.
    pub fn settle(&self, outcome: Result<Arc<Manifest>>) -> bool {
        self.progress.send_if_modified(|progress| {
            let first = progress.outcome.is_none();
            progress.outcome.get_or_insert(outcome);
            first
        })
    }

    /// Ends the draft as deleted unless it has ended already, and says whether this call did.
    pub fn delete(&self) -> bool {
        self.progress.send_if_modified(|progress| {
            let first = progress.outcome.is_none();
            if first {
                progress.outcome = Some(Err(not_found(self.id)));
                // Under the lock, so that whoever sees the outcome sees this too.
                self.deleted.cancel();
            }
            first
        })
    }

    pub fn metadata(&self) -> Result<Arc<Metadata>> {
        let progress = self.progress.borrow();
        match &progress.outcome {
            None => Ok(progress.metadata.clone()),
            Some(outcome) => outcome.clone().map(|manifest| manifest.metadata.clone()),
        }
    }

    pub fn outcome(&self) -> Option<Result<Arc<Manifest>>> {
        self.progress.borrow().outcome.clone()
    }

    pub async fn settled(&self) -> Result<Arc<Manifest>> {
        self.wait_until(|_| false).await;
        self.outcome().expect("nothing else ends the wait")
    }

    /// Waits until the draft has this many rows, or has ended.
    pub async fn wait_for_rows(&self, rows: u64) {
        self.wait_until(|progress| progress.index.rows() >= rows).await;
    }

    async fn wait_until(&self, reached: impl Fn(&Progress) -> bool) {
        let mut changes = self.progress.subscribe();
        let waited = changes.wait_for(|progress| progress.outcome.is_some() || reached(progress)).await;
        waited.expect("the draft holds the sender");
    }
}
