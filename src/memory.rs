//! One budget of memory for all requests.
//!
//! A request learns its size only as it runs. If two that each held half waited for more, neither would end. So one that
//! cannot grow gives up all that it holds, connections included, waits for a larger share, and starts again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::{Mutex, Notify};

use crate::error::fail;
use crate::settings::keys;
use crate::{ErrorKind, Result};

/// Requests up to this size never queue behind larger ones, and have a sixteenth of the budget to themselves.
const SMALL_BYTES: u64 = 1 << 20;

pub(crate) struct Budget {
    most: u64,
    used: AtomicU64,
    freed: Notify,
    /// Large requests take turns, in the order in which they came.
    queue: Mutex<()>,
}

/// One request's share, which is given back when it is dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    held: AtomicU64,
    /// How much of `held` is in use.
    spent: AtomicU64,
}

impl Budget {
    pub fn new(bytes: u64) -> Arc<Self> {
        Arc::new(Self { most: bytes, used: 0.into(), freed: Notify::new(), queue: Mutex::default() })
    }

    pub fn reservation(self: &Arc<Self>) -> Arc<Reservation> {
        Arc::new(Reservation { budget: self.clone(), held: 0.into(), spent: 0.into() })
    }

    pub fn used_bytes(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn most_bytes(&self) -> u64 {
        self.most
    }

    fn most_for_one(&self) -> u64 {
        self.most - self.most / 8
    }

    /// For a request that would then hold `total`.
    fn take(&self, bytes: u64, total: u64) -> bool {
        // Requests that wait still hold their text, so even the largest share must leave some room below the limit.
        let limit = if total <= SMALL_BYTES { self.most } else { self.most - self.most / 16 };
        self.used.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|used| *used <= limit)).is_ok()
    }
}

impl Reservation {
    /// An error that `wants_room` means that the request should call `wait_for_more`, and start again.
    pub fn spend(&self, bytes: u64) -> Result<()> {
        let (spent, held) = (self.spent.fetch_add(bytes, Relaxed) + bytes, self.held.load(Relaxed));
        if spent <= held {
            return Ok(());
        }
        self.check_could_fit(spent)?;
        let jumps_queue = held <= SMALL_BYTES && spent > SMALL_BYTES && self.budget.queue.try_lock().is_err();
        if jumps_queue || !self.budget.take(spent - held, spent) {
            let message = format_args!("other queries hold the memory that this one needs ({})", keys::MEMORY_MB);
            return Err(ErrorKind::Busy.error(message).wanting_room());
        }
        self.held.fetch_add(spent - held, Relaxed);
        Ok(())
    }

    /// For a request that has sent rows, and so cannot start again.
    pub fn overspend(&self, bytes: u64) {
        let extra = (self.spent.fetch_add(bytes, Relaxed) + bytes).saturating_sub(self.held.load(Relaxed));
        self.held.fetch_add(extra, Relaxed);
        self.budget.used.fetch_add(extra, Relaxed);
    }

    /// What was spent has been freed, and can be spent again.
    pub fn refund(&self, bytes: u64) {
        self.spent.fetch_sub(bytes.min(self.spent.load(Relaxed)), Relaxed);
    }

    /// Whether it has asked for more than it holds.
    pub fn is_short(&self) -> bool {
        self.spent.load(Relaxed) > self.held.load(Relaxed)
    }

    /// Waits for twice what was asked for, or as much as one request may have.
    pub async fn wait_for_more(&self) -> Result<()> {
        self.wait_for((2 * self.spent.load(Relaxed)).min(self.budget.most_for_one())).await
    }

    /// Gives back what it holds first.
    pub async fn wait_for(&self, bytes: u64) -> Result<()> {
        self.keep(0);
        self.check_could_fit(bytes)?;
        let _turn = if bytes > SMALL_BYTES { Some(self.budget.queue.lock().await) } else { None };
        loop {
            let freed = self.budget.freed.notified();
            if self.budget.take(bytes, bytes) {
                self.held.store(bytes, Relaxed);
                return Ok(());
            }
            freed.await;
        }
    }

    /// Gives back all but this much.
    pub fn keep(&self, bytes: u64) {
        self.spent.store(bytes.min(self.held.load(Relaxed)), Relaxed);
        let freed = self.held.fetch_min(bytes, Relaxed).saturating_sub(bytes);
        if freed > 0 {
            self.budget.used.fetch_sub(freed, Relaxed);
            self.budget.freed.notify_waiters();
        }
    }

    pub fn most_bytes(&self) -> u64 {
        self.budget.most_for_one()
    }

    fn check_could_fit(&self, bytes: u64) -> Result<()> {
        if bytes > self.budget.most_for_one() {
            fail!(
                TooLarge,
                "this query needs more than the {} MB of memory that one may have ({})",
                self.most_bytes() >> 20,
                keys::MEMORY_MB
            );
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.keep(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MB: u64 = 1 << 20;

    #[test]
    fn the_one_that_cannot_grow_makes_way_and_then_has_its_turn() {
        let budget = Budget::new(80 * MB);
        let [first, second, third] = [(); 3].map(|()| budget.reservation());
        first.spend(40 * MB).and(second.spend(25 * MB)).unwrap();
        assert!(second.spend(11 * MB).unwrap_err().wants_room());

        let mut waiting = Box::pin(second.wait_for_more());
        assert!((&mut waiting).now_or_never().is_none());
        first.spend(25 * MB).unwrap();
        third.spend(MB).unwrap();
        assert!(third.spend(MB).unwrap_err().wants_room());
        let text = budget.reservation();
        text.spend(100).unwrap();
        drop((first, third));
        assert!(waiting.now_or_never().is_some());
        assert_eq!(budget.used_bytes(), 70 * MB + 100);
        assert_eq!(second.spend(71 * MB).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}
