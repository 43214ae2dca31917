//! The task that stores one result: the lease, then the segments, then the manifest.
//!
//! It alone writes to the result's folder, and it never abandons a request half-way. So when it cleans up after a
//! failure, no write of its own is still on the way.

use std::sync::Arc;

use object_store::PutPayload;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tracing::Instrument;

use super::bucket::Name;
use super::draft::Draft;
use super::lease::RENEWAL_PERIOD;
use super::manifest::Manifest;
use super::{Metadata, Shared};
use crate::error::fail;
use crate::settings::keys;
use crate::{Error, ErrorKind, Result};

pub(super) enum Step {
    Segment { number: u32, payload: PutPayload, end_row: u64 },
    Commit { summary: serde_json::Value },
}

/// Gives the queue of steps, and a signal that the lease is stored.
pub(super) fn spawn(shared: Arc<Shared>, draft: Arc<Draft>) -> (mpsc::Sender<Step>, oneshot::Receiver<()>) {
    let (steps, queue) = mpsc::channel(1);
    let (leased, signal) = oneshot::channel();
    shared.drafts.lock().insert(draft.id, draft.clone());
    let upload = Upload { shared, draft, segments: 0, lease_until_ms: 0 };
    tokio::spawn(upload.run(queue, leased).in_current_span());
    (steps, signal)
}

pub(super) fn abandoned() -> Error {
    ErrorKind::Cancelled.error("the query was cancelled before its result was stored")
}

struct Upload {
    shared: Arc<Shared>,
    draft: Arc<Draft>,
    segments: u32,
    lease_until_ms: u64,
}

impl Upload {
    async fn run(mut self, queue: mpsc::Receiver<Step>, leased: oneshot::Sender<()>) {
        let outcome = self.write(queue, leased).await;
        let (shared, id) = (&self.shared, self.draft.id);
        self.draft.settle(outcome);
        let tidied = match self.draft.settled().await {
            Ok(manifest) => {
                shared.manifests.insert(id, manifest.clone());
                shared.ledger.record(&manifest);
                shared.bucket.delete(id, [Name::Lease]).await
            }
            Err(error) => {
                if !self.draft.deleted.is_cancelled() {
                    shared.failures.insert(id, (self.draft.progress.borrow().metadata.clone(), error));
                }
                let removed = shared.remove(id).await;
                shared.forget(id);
                removed
            }
        };
        if let Err(error) = tidied {
            tracing::warn!(%id, %error, "a writer's leftovers stay until the next sweep");
        }
    }

    async fn write(&mut self, mut queue: mpsc::Receiver<Step>, leased: oneshot::Sender<()>) -> Result<Arc<Manifest>> {
        self.lease_until_ms = self.shared.put_lease(self.draft.id, self.draft.expires_ms).await?;
        leased.send(()).map_err(|()| abandoned())?;
        let mut renewals = tokio::time::interval_at(Instant::now() + RENEWAL_PERIOD, RENEWAL_PERIOD);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                outcome = self.draft.settled() => return outcome,
                _ = renewals.tick() => self.renew_lease().await?,
                step = queue.recv() => match step.ok_or_else(abandoned)? {
                    Step::Segment { number, payload, end_row } => self.put_segment(number, payload, end_row).await?,
                    Step::Commit { summary } => return self.commit(summary).await,
                },
            }
        }
    }

    async fn renew_lease(&mut self) -> Result<()> {
        self.check_lease()?;
        let renewed = self.shared.put_lease(self.draft.id, self.draft.expires_ms).await;
        // A renewal that landed late may have followed a sweep.
        self.check_lease()?;
        match renewed {
            Ok(until_ms) => self.lease_until_ms = until_ms,
            Err(error) => tracing::warn!(id = %self.draft.id, %error, "a lease was not renewed"),
        }
        Ok(())
    }

    fn check_lease(&self) -> Result<()> {
        let now_ms = self.shared.now_ms();
        if now_ms >= self.draft.expires_ms {
            fail!(Timeout, "the result expired before its query ended; raise {}", keys::EXPIRATION);
        }
        if now_ms >= self.lease_until_ms {
            fail!(Unavailable, "the broker could not renew its lease in the result store; run the query again");
        }
        Ok(())
    }

    async fn put_segment(&mut self, number: u32, payload: PutPayload, end_row: u64) -> Result<()> {
        self.put(Name::Segment(number), payload).await?;
        self.segments += 1;
        self.draft.progress.send_modify(|progress| progress.unsent = progress.unsent.split_off(&end_row));
        Ok(())
    }

    async fn commit(&self, summary: serde_json::Value) -> Result<Arc<Manifest>> {
        let (mut metadata, index) = {
            let progress = self.draft.progress.borrow();
            (Metadata::clone(&progress.metadata), progress.index.clone())
        };
        metadata.header.summary = summary;
        let (manifest, encoded) = Manifest::encode(metadata, index);
        self.put(Name::Manifest, encoded.into()).await?;
        // A sweeper deletes the lease and then looks for a manifest. This is the mirror image, so one of the two
        // sees the other, even when their clocks disagree.
        let listed = self.shared.bucket.list(self.draft.id).await?;
        let segments = listed.iter().filter(|object| matches!(object.name, Name::Segment(_))).count();
        if segments != self.segments as usize || !listed.iter().any(|object| object.name == Name::Lease) {
            fail!(Unavailable, "the result was swept while it was written; check the brokers' clocks and try again");
        }
        Ok(Arc::new(manifest))
    }

    async fn put(&self, name: Name, payload: PutPayload) -> Result<()> {
        self.shared.reserve(self.draft.id, payload.content_length() as u64).await?;
        self.check_lease()?;
        self.shared.bucket.put(self.draft.id, name, payload).await
    }
}

impl Drop for Upload {
    /// Also runs if the task panics or its runtime stops, so that no one waits for it for ever.
    fn drop(&mut self) {
        self.draft.settle(Err(abandoned()));
        self.shared.drafts.lock().remove(&self.draft.id);
        self.draft.closed.cancel();
    }
}
