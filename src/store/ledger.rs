//! How much room this broker's results take, and which of them are being read.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ResultId;
use super::manifest::Manifest;

#[derive(Clone, Default)]
pub(super) struct Ledger(Arc<Mutex<Accounts>>);

#[derive(Default)]
struct Accounts {
    results: HashMap<ResultId, Account>,
    total_bytes: u64,
    readers: HashMap<ResultId, usize>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    pub bytes: u64,
    /// Known once the result is complete.
    pub times: Option<Times>,
}

#[derive(Clone, Copy)]
pub(super) struct Times {
    pub submitted_ms: u64,
    pub expires_ms: u64,
}

impl Accounts {
    fn replace(&mut self, id: ResultId, account: Option<Account>) {
        let before = match account {
            Some(account) => self.results.insert(id, account),
            None => self.results.remove(&id),
        };
        self.total_bytes = self.total_bytes + account.unwrap_or_default().bytes - before.unwrap_or_default().bytes;
        metrics::gauge!("riffle_store_bytes").set(self.total_bytes as f64);
    }
}

impl Ledger {
    pub fn total_bytes(&self) -> u64 {
        self.0.lock().total_bytes
    }

    pub fn bytes_of(&self, id: ResultId) -> u64 {
        self.0.lock().results.get(&id).map_or(0, |account| account.bytes)
    }

    /// Charges `bytes` to a result that is being written, unless the total would pass `max_total_bytes`.
    pub fn try_charge(&self, id: ResultId, bytes: u64, max_total_bytes: u64) -> bool {
        let mut accounts = self.0.lock();
        let fits = accounts.total_bytes + bytes <= max_total_bytes;
        if fits {
            let before = accounts.results.get(&id).copied().unwrap_or_default();
            accounts.replace(id, Some(Account { bytes: before.bytes + bytes, ..before }));
        }
        fits
    }

    /// Enters a complete result, in place of what was charged to it.
    pub fn record(&self, manifest: &Manifest) {
        let metadata = &manifest.metadata;
        let times = Times { submitted_ms: metadata.submitted_ms, expires_ms: metadata.expires_ms };
        let account = Account { bytes: metadata.bytes + manifest.encoded_bytes, times: Some(times) };
        self.0.lock().replace(metadata.header.id, Some(account));
    }

    pub fn remove(&self, id: ResultId) {
        self.0.lock().replace(id, None);
    }

    /// The complete results, with their sizes.
    pub fn complete(&self) -> Vec<(ResultId, u64, Times)> {
        let accounts = self.0.lock();
        accounts.results.iter().filter_map(|(id, account)| Some((*id, account.bytes, account.times?))).collect()
    }

    /// Keeps this broker's cleaners from the result until the pin is dropped.
    pub fn pin(&self, id: ResultId) -> Pin {
        *self.0.lock().readers.entry(id).or_default() += 1;
        Pin { ledger: self.clone(), id }
    }

    pub fn is_pinned(&self, id: ResultId) -> bool {
        self.0.lock().readers.contains_key(&id)
    }
}

pub(super) struct Pin {
    ledger: Ledger,
    id: ResultId,
}

impl Drop for Pin {
    fn drop(&mut self) {
        let readers = &mut self.ledger.0.lock().readers;
        if let Some(count) = readers.remove(&self.id).filter(|count| *count > 1) {
            readers.insert(self.id, count - 1);
        }
    }
}
