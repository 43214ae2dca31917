//! A span's marks as a query sees them: in its direction, with its keys, and ranked from its first row.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{OptionFuture, try_join_all};

use super::reader::{Extent, Indexed, Reader};
use crate::Result;
use crate::page::{Ask, BLOCK_ROWS, Cut, Mark, Marked, Marks, Spot, Ties};
use crate::plan::Tallied;
use crate::row::Value;

pub(super) struct Directed<'r, 'a> {
    pub reader: &'r Reader<'a>,
    pub extents: &'r [Extent],
    /// For each of the query's first keys, the index's.
    pub layout: &'r [usize],
    pub is_reversed: bool,
}

/// One shard's marks as they were fetched, and the folded ranks within which those are all that it has.
pub(super) type Fetched = (Vec<Tallied>, Option<RangeInclusive<i64>>);

impl<'r> Directed<'r, '_> {
    pub fn ends(&self) -> Vec<Spot> {
        self.extents
            .iter()
            .map(|extent| Spot { place: extent.places[1].abs_diff(extent.places[0]), rank: extent.rows })
            .collect()
    }

    /// A mark lies before all the rows with its key, in the index's own direction.
    pub fn cut(&self, key: &Arc<[Value]>) -> Cut {
        Cut { key: key.clone(), ties: if self.is_reversed { Ties::All } else { Ties::First(0) } }
    }

    /// The statements are queued at once.
    pub fn send(&self, asks: &[Ask]) -> impl Future<Output = Result<Vec<Fetched>>> + use<> {
        let (reader, mut written) = (self.reader, HashMap::new());
        let send = |((own, extent), ask): ((&'r Indexed<'_>, &Extent), &Ask)| {
            let marks = written.entry(own.name()).or_insert_with(|| reader.tally(own).marks_within());
            let every = ask.every_mark.as_ref().map(|places| extent.folded(places, self.is_reversed));
            let some = ask.some_marks.as_ref().map(|(places, step)| {
                reader.tally(own).some_blocks(&extent.folded(places, self.is_reversed), *step, BLOCK_ROWS)
            });
            let [marks, blocks] = [every.as_ref().map(|folded| marks.of(folded)), some]
                .map(|statement| OptionFuture::from(statement.map(|statement| reader.send(own, statement))));
            async move {
                let marks = marks.await.transpose()?.map(|found| found.rows().map(Tallied::read_within).collect());
                let blocks = blocks.await.transpose()?.map(|found| Tallied::read(&found));
                Ok((marks.into_iter().chain(blocks).flatten().collect(), every))
            }
        };
        try_join_all(self.reader.indexed.iter().zip(self.extents).zip(asks).map(send).collect::<Vec<_>>())
    }

    pub fn add(&self, found: &[Fetched], shards: &mut [Marks]) {
        for (((tallied, every), extent), marks) in found.iter().zip(self.extents).zip(shards) {
            let mark = |mark: &Tallied| Mark {
                key: self.layout.iter().map(|at| mark.key[*at].clone()).collect(),
                spot: self.spot(extent, mark),
            };
            let within = tallied.iter().filter(|mark| extent.has(mark)).chain(extent.edges.iter().flatten());
            let every =
                every.as_ref().map(|folded| [*folded.start(), *folded.end()].map(|folded| self.place(extent, folded)));
            marks.add(within.map(mark).collect(), every.map(|[a, b]| a.min(b)..=a.max(b)));
        }
    }

    /// For a mark that the extent has.
    pub fn spot(&self, extent: &Extent, mark: &Tallied) -> Spot {
        let rank = ((mark.folded + mark.changed - extent.before).max(0) as u64).min(extent.rows);
        Spot { place: self.place(extent, mark.folded), rank: if self.is_reversed { extent.rows - rank } else { rank } }
    }

    /// The folded rank of a place.
    pub fn folded(&self, extent: &Extent, place: u64) -> i64 {
        *extent.folded(&(place..=place), self.is_reversed).start()
    }

    fn place(&self, extent: &Extent, folded: i64) -> u64 {
        let [start, end] = extent.places;
        (if self.is_reversed { end - folded } else { folded - start }).max(0) as u64
    }
}

#[async_trait]
impl Marked for Directed<'_, '_> {
    async fn fetch(&self, asks: &[Ask], shards: &mut [Marks]) -> Result<()> {
        self.reader.count_flight();
        self.add(&self.send(asks).await?, shards);
        Ok(())
    }
}
