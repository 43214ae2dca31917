//! Keeps this broker's results within their quota. Room is reserved before each write, so the quota also holds while
//! results are being written.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::{ResultId, Shared};
use crate::error::fail;
use crate::settings::keys::{self, Key};
use crate::{Result, Settings};

#[derive(Clone, Copy)]
pub(super) struct Quota {
    max_bytes: u64,
    critical_bytes: u64,
    target_bytes: u64,
    /// The setting that gives `max_bytes`.
    key: &'static Key,
}

impl Quota {
    pub const UNLIMITED: Self = Self::of(u64::MAX, keys::QUOTA_MB);

    /// A size that is cleaned only when it is reached, and only as far as is needed.
    pub const fn of(max_bytes: u64, key: &'static Key) -> Self {
        Self { max_bytes, critical_bytes: max_bytes, target_bytes: max_bytes, key }
    }

    /// The quota that the settings give, within the store's own `capacity`.
    pub fn from_settings(settings: &Settings, capacity: Self) -> Result<Self> {
        let (critical, target) = (settings.number(keys::QUOTA_CRITICAL), settings.number(keys::QUOTA_TARGET));
        if target > critical {
            fail!(Settings, "{} is {target}, which is above {}, {critical}", keys::QUOTA_TARGET, keys::QUOTA_CRITICAL);
        }
        if !settings.flag(keys::QUOTA_ENABLED) {
            return Ok(capacity);
        }
        let max_bytes = settings.number(keys::QUOTA_MB) << 20;
        let smaller = if max_bytes <= capacity.max_bytes { Self::of(max_bytes, keys::QUOTA_MB) } else { capacity };
        let share = |percent: u64| (u128::from(smaller.max_bytes) * u128::from(percent) / 100) as u64;
        Ok(Self { critical_bytes: share(critical), target_bytes: share(target), ..smaller })
    }
}

/// Why a result may be evicted, in the order in which they go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Expired,
    Older,
    Newest,
}

impl Shared {
    /// Charges `bytes` to a result that is being written, after evicting others if need be.
    pub(super) async fn reserve(&self, id: ResultId, bytes: u64) -> Result<()> {
        let quota = *self.quota.lock();
        if self.ledger.try_charge(id, bytes, quota.critical_bytes) {
            return Ok(());
        }
        let (megabytes, key) = (quota.max_bytes >> 20, quota.key);
        if self.ledger.bytes_of(id) + bytes > quota.max_bytes {
            fail!(TooLarge, "the result is larger than the store's {megabytes} MB; narrow the query, or raise {key}");
        }
        let _turn = self.evicting.lock().await;
        self.evict(quota, bytes).await;
        if !self.ledger.try_charge(id, bytes, quota.max_bytes) {
            fail!(Busy, "the store's {megabytes} MB are taken by results in use; try again later, or raise {key}");
        }
        Ok(())
    }

    pub(super) async fn enforce_quota(&self) {
        let _turn = self.evicting.lock().await;
        let quota = *self.quota.lock();
        self.evict(quota, 0).await;
    }

    /// Brings the total, with `incoming_bytes` more, from above the critical size to the target.
    async fn evict(&self, quota: Quota, incoming_bytes: u64) {
        let exceeds = |bytes: u64| self.ledger.total_bytes() + incoming_bytes > bytes;
        let may_go = |id: ResultId, claim: Claim| {
            !self.ledger.is_pinned(id)
                && match claim {
                    Claim::Expired => true,
                    Claim::Older => exceeds(quota.target_bytes),
                    // It gives way only to a newer result that would otherwise fail.
                    Claim::Newest => incoming_bytes > 0 && exceeds(quota.max_bytes),
                }
        };
        if !exceeds(quota.critical_bytes) || !self.candidates().into_iter().any(|(id, claim)| may_go(id, claim)) {
            return;
        }
        if let Err(error) = self.reconcile().await {
            tracing::warn!(%error, "evicting without knowing what other brokers deleted");
        }
        if !exceeds(quota.critical_bytes) {
            return;
        }
        for (id, claim) in self.candidates() {
            if may_go(id, claim) {
                let reason = if claim == Claim::Expired { "expired" } else { "quota" };
                if let Err(error) = self.remove_for(id, reason).await {
                    tracing::warn!(%id, %error, "a result was not evicted");
                }
            }
        }
    }

    /// The complete results: the expired, then the others from the largest, then the newest.
    fn candidates(&self) -> Vec<(ResultId, Claim)> {
        let (mut results, now_ms) = (self.ledger.complete(), self.now_ms());
        let newest = results.iter().max_by_key(|(id, _, times)| (times.submitted_ms, *id)).map(|(id, ..)| *id);
        let claim = |id: ResultId, expires_ms: u64| match expires_ms <= now_ms {
            true => Claim::Expired,
            false if Some(id) == newest => Claim::Newest,
            false => Claim::Older,
        };
        results.sort_by_key(|(id, bytes, times)| (claim(*id, times.expires_ms), Reverse(*bytes), times.submitted_ms));
        results.into_iter().map(|(id, _, times)| (id, claim(id, times.expires_ms))).collect()
    }

    /// Lists the folders, and stops counting the results that other brokers have deleted.
    pub(super) async fn reconcile(&self) -> Result<HashSet<ResultId>> {
        // Taken first, so that a result completed during the listing is not mistaken for a deleted one.
        let counted = self.ledger.complete();
        let folders: HashSet<_> = self.bucket.folders().await?.into_iter().collect();
        counted.into_iter().filter(|(id, ..)| !folders.contains(id)).for_each(|(id, ..)| self.forget(id));
        Ok(folders)
    }
}
