//! A writer's claim on its folder, by which any broker tells a running query's segments from a crash's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bucket::Name;
use super::{Origin, ResultId, Shared};
use crate::Result;

pub(super) const RENEWAL_PERIOD: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct Lease {
    origin: Origin,
    renewed_ms: u64,
    until_ms: u64,
}

impl Shared {
    /// Long enough for a renewal to wait behind a slow write, be slow itself, and still leave room for clock skew.
    pub(super) fn lease_ms(&self) -> u64 {
        (2 * (RENEWAL_PERIOD + self.bucket.timeout)).as_millis() as u64
    }

    /// Takes or renews the lease, and says when it ends. It never outlasts the result.
    pub(super) async fn put_lease(&self, id: ResultId, expires_ms: u64) -> Result<u64> {
        let renewed_ms = self.now_ms();
        let until_ms = expires_ms.min(renewed_ms + self.lease_ms());
        let lease = Lease { origin: self.origin.clone(), renewed_ms, until_ms };
        self.bucket.put(id, Name::Lease, serde_json::to_vec(&lease).expect("every key is a string").into()).await?;
        Ok(until_ms)
    }

    /// The broker that is writing the result, if one is.
    pub(super) async fn lease_holder(&self, id: ResultId) -> Result<Option<Origin>> {
        let Some(encoded) = self.bucket.get(id, Name::Lease).await? else { return Ok(None) };
        let Ok(lease) = serde_json::from_slice::<Lease>(&encoded) else { return Ok(None) };
        let before_restart = lease.origin == self.origin && lease.renewed_ms < self.opened_ms;
        Ok((self.now_ms() < lease.until_ms && !before_restart).then_some(lease.origin))
    }
}
