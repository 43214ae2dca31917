//! What each kind of declaration says of the rows.

use super::Auditor;
use super::census::{Holding, Source, Tally};
use super::inventory::{Column, Inspected};
use crate::Result;

fn is_on_one_shard(holdings: &[Holding]) -> bool {
    holdings.iter().all(|holding| holding.shard == holdings[0].shard)
}

/// Of the second source.
fn rows_referred_to(holdings: &[Holding]) -> u64 {
    holdings.iter().filter(|holding| holding.source == 1).map(|holding| holding.rows).sum()
}

impl Auditor<'_> {
    pub async fn replicated(&self, table: &Inspected) -> Result<Tally> {
        self.progress.begin(&format!("the copies of {}", table.name));
        let is_alike = |holdings: &[Holding]| {
            holdings.len() == table.shards
                && holdings.iter().all(|own| (own.rows, own.digest) == (holdings[0].rows, holdings[0].digest))
        };
        self.census(&[Source { of: table, key: table.primary_key() }], true, &is_alike).await
    }

    /// Equal values of any of these columns are on one shard.
    pub async fn colocated(&self, columns: &[Column<'_>]) -> Result<Tally> {
        self.progress.begin(&columns.iter().map(Column::to_string).collect::<Vec<_>>().join(", "));
        self.census(&columns.iter().copied().map(Source::from).collect::<Vec<_>>(), false, &is_on_one_shard).await
    }

    pub async fn unique(&self, table: &Inspected) -> Result<Tally> {
        self.progress.begin(&format!("the keys of {}", table.name));
        self.census(&[Source { of: table, key: table.primary_key() }], false, &is_on_one_shard).await
    }

    pub async fn parent(&self, child: Column<'_>, parent: Column<'_>) -> Result<Tally> {
        self.progress.begin(&format!("{child} and {parent}"));
        self.census(&[child.into(), parent.into()], false, &|holdings| {
            is_on_one_shard(holdings) && rows_referred_to(holdings) == 1
        })
        .await
    }

    /// `copies` is how many times a row of `to` is met: once, unless its table is replicated.
    pub async fn references(&self, from: Column<'_>, to: Column<'_>, copies: u64) -> Result<Tally> {
        self.progress.begin(&format!("{from} and {to}"));
        let is_sound = |holdings: &[Holding]| {
            rows_referred_to(holdings) == copies || holdings.iter().all(|holding| holding.source == 1)
        };
        self.census(&[from.into(), to.into()], false, &is_sound).await
    }
}
