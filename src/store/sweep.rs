//! Deletes results: on request, when they expire, and when their writer has died.
//!
//! The manifest always goes first, so a deletion that stops half-way leaves only what a crash would.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::bucket::{Listed, Name};
use super::manifest::Manifest;
use super::{Metadata, ResultId, Shared};
use crate::settings::keys;
use crate::{ErrorKind, Result, Settings};

const PARALLEL_FOLDERS: usize = 8;
/// Writes enforce the quota themselves. This catches up on results that were spared while they were read.
const QUOTA_PERIOD: Duration = Duration::from_secs(5);

/// When the time-based cleaner runs.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub delay: Duration,
    pub period: Duration,
}

impl Schedule {
    pub fn from_settings(settings: &Settings) -> Self {
        let period = settings.duration(keys::SWEEP_PERIOD);
        let random = settings.text(keys::SWEEP_DELAY).is_some_and(|delay| delay.eq_ignore_ascii_case("random"));
        let delay = if random { period.mul_f64(rand::random()) } else { settings.duration(keys::SWEEP_DELAY) };
        Self { delay, period }
    }
}

impl Shared {
    /// Runs both cleaners until it is dropped.
    pub(super) async fn clean(&self, schedule: Schedule) {
        let by_time = async {
            tokio::time::sleep(schedule.delay).await;
            loop {
                match self.sweep(self.now_ms()).await {
                    Ok(deleted) => tracing::debug!(deleted, "swept the result store"),
                    Err(error) => tracing::warn!(%error, "the sweep was incomplete"),
                }
                tokio::time::sleep(schedule.period).await;
            }
        };
        let by_size = async {
            let mut counted = false;
            loop {
                counted = counted || self.take_stock().await.is_ok();
                self.enforce_quota().await;
                tokio::time::sleep(QUOTA_PERIOD).await;
            }
        };
        tokio::join!(by_time, by_size);
    }

    /// The complete results in the store, expired or not. This broker's own are entered in its ledger.
    pub(super) async fn take_stock(&self) -> Result<Vec<Arc<Metadata>>> {
        let folders = stream::iter(self.reconcile().await?);
        let manifests = folders.map(|id| self.stock(id)).buffer_unordered(PARALLEL_FOLDERS);
        manifests.try_filter_map(async |manifest| Ok(manifest.map(|found| found.metadata.clone()))).try_collect().await
    }

    async fn stock(&self, id: ResultId) -> Result<Option<Arc<Manifest>>> {
        if self.draft(id).is_some() {
            return Ok(None);
        }
        let manifest = match self.manifest(id).await {
            Err(error) if !error.kind().is_transient() => {
                tracing::warn!(%id, %error, "a result cannot be read");
                None
            }
            other => other?,
        };
        manifest
            .iter()
            .filter(|found| found.metadata.origin.id == self.origin.id)
            .for_each(|own| self.ledger.record(own));
        Ok(manifest)
    }

    /// Visits every folder, whichever fail, and counts the complete results that it deleted.
    pub(super) async fn sweep(&self, expired_before_ms: u64) -> Result<u64> {
        let folders = stream::iter(self.reconcile().await?);
        let visits = folders.map(|id| self.sweep_folder(id, expired_before_ms)).buffer_unordered(PARALLEL_FOLDERS);
        let outcomes: Vec<_> = visits.collect().await;
        let deleted = outcomes.iter().filter(|outcome| matches!(outcome, Ok(true))).count();
        let failed = outcomes.iter().filter(|outcome| outcome.is_err()).count();
        match outcomes.into_iter().find_map(Result::err) {
            Some(error) => Err(error.at(format_args!("the sweep deleted {deleted} result(s) and failed on {failed}"))),
            None => Ok(deleted as u64),
        }
    }

    async fn sweep_folder(&self, id: ResultId, expired_before_ms: u64) -> Result<bool> {
        if self.draft(id).is_some() || self.ledger.is_pinned(id) {
            return Ok(false);
        }
        let listed = self.bucket.list(id).await?;
        let Some(listed_manifest) = listed.iter().find(|object| object.name == Name::Manifest) else {
            return self.remove_if_abandoned(id, &listed).await.map(|()| false);
        };
        let expires_ms = match self.manifest(id).await {
            Ok(Some(manifest)) => manifest.metadata.expires_ms,
            Ok(None) => return Ok(false),
            Err(error) => match error.kind() {
                ErrorKind::Internal => listed_manifest.modified_ms + self.expiration_ms,
                // The release that wrote it knows when it expires, and what else belongs to it.
                ErrorKind::Unsupported => return Ok(false),
                _ => return Err(error),
            },
        };
        if expires_ms > expired_before_ms {
            return Ok(false);
        }
        self.remove_for(id, "expired").await.map(|()| true)
    }

    /// `listed` was taken before the lease is read, so it holds nothing of a writer that begins meanwhile.
    async fn remove_if_abandoned(&self, id: ResultId, listed: &[Listed]) -> Result<()> {
        if listed.is_empty() {
            self.forget(id);
            // A writer may be making this directory for its lease.
            self.bucket.remove_directory(id, self.now_ms().saturating_sub(self.lease_ms())).await;
            return Ok(());
        }
        if self.lease_holder(id).await?.is_some() {
            return Ok(());
        }
        // A writer that is only late either has its manifest seen here, or finds its lease gone when it commits.
        self.bucket.delete(id, [Name::Lease]).await?;
        if self.bucket.size(id, Name::Manifest).await?.is_some() {
            return Ok(());
        }
        self.forget(id);
        self.remove_objects(id, listed).await?;
        count_eviction(id, "abandoned");
        Ok(())
    }

    pub(super) async fn remove_for(&self, id: ResultId, reason: &'static str) -> Result<()> {
        self.remove(id).await?;
        count_eviction(id, reason);
        Ok(())
    }

    pub(super) async fn remove(&self, id: ResultId) -> Result<()> {
        self.bucket.delete(id, [Name::Manifest]).await?;
        self.forget(id);
        let removed = async { self.remove_objects(id, &self.bucket.list(id).await?).await }.await;
        // A reader may have cached the manifest again while it was being deleted.
        self.forget(id);
        removed
    }

    async fn remove_objects(&self, id: ResultId, listed: &[Listed]) -> Result<()> {
        let names: Vec<_> = listed.iter().map(|object| object.name).collect();
        self.bucket.delete(id, names).await?;
        self.bucket.remove_directory(id, u64::MAX).await;
        Ok(())
    }
}

fn count_eviction(id: ResultId, reason: &'static str) {
    tracing::info!(%id, reason, "removed a stored result");
    metrics::counter!("riffle_store_evictions_total", "reason" => reason).increment(1);
}
