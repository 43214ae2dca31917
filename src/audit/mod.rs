//! Studies the rows themselves: to test what the settings declare, and to work out what they could.
//!
//! It asks its questions as queries of a broker that trusts no declaration, and reads the answers as streams.

mod census;
mod claims;
mod inventory;
mod layout;
mod naming;
mod proposal;
mod verify;

pub(crate) use proposal::{Proposal, propose};
pub(crate) use verify::verify;

use self::inventory::Inspected;
use crate::settings::keys;
use crate::{Broker, Result, Settings};

/// Is told what is being read, and how many more rows have been.
pub(crate) trait Progress: Sync {
    fn begin(&self, what: &str);
    fn advance(&self, rows: u64);
}

pub(crate) struct Unwatched;

impl Progress for Unwatched {
    fn begin(&self, _: &str) {}
    fn advance(&self, _: u64) {}
}

struct Auditor<'a> {
    broker: Broker,
    tables: Vec<Inspected>,
    /// Only the lowest values of each column are read.
    is_sample: bool,
    progress: &'a dyn Progress,
}

impl<'a> Auditor<'a> {
    async fn new(settings: &Settings, is_sample: bool, progress: &'a dyn Progress) -> Result<Self> {
        // A shard key stays, because a materialized view cannot be read without one. No query here relies on it.
        let distrusted = [keys::REPLICATED, keys::PARENT, keys::REFERENCES, keys::GLOBAL_KEYS, keys::REPLICA];
        let broker = Broker::new(&settings.without(&distrusted)).await?;
        Ok(Self { tables: inventory::take(&broker, progress).await?, broker, is_sample, progress })
    }
}
