//! Puts keys from several shards in order, asking a shard about those that the broker cannot compare.

use std::cmp::Ordering;
use std::collections::HashMap;

use futures::future::try_join_all;

use super::Source;
use crate::row::{Cell, Compare, KeyOrder, Value};
use crate::{Error, ErrorKind, Result};

/// The indexes of the items in the total order.
///
/// `shards` gives each item's shard. Items come grouped by shard, each group in the order that its shard gave.
pub(super) async fn sorted<'a>(
    source: &dyn Source,
    shards: &[usize],
    cell: impl Fn(usize, usize) -> Cell<'a> + Sync,
) -> Result<Vec<usize>> {
    let mut indexes: Vec<usize> = (0..shards.len()).collect();
    if shards.first() == shards.last() {
        return Ok(indexes);
    }
    let compare = comparer(source, source.order().keys.len(), shards.len(), &cell).await?;
    if let Some(item) =
        (1..shards.len()).find(|&item| shards[item - 1] == shards[item] && compare(item - 1, item).is_gt())
    {
        return Err(out_of_order(source, shards[item]));
    }
    indexes.sort_by(|a, b| compare(*a, *b));
    Ok(indexes)
}

/// The indexes of the keys in order. They may be only the first few of the order's.
pub(super) async fn sorted_keys(source: &dyn Source, keys: &[&[Value]]) -> Result<Vec<usize>> {
    let width = keys.first().map_or(0, |key| key.len());
    let compare = comparer(source, width, keys.len(), &|item, key| keys[item][key].cell()).await?;
    let mut indexes: Vec<usize> = (0..keys.len()).collect();
    indexes.sort_by(|a, b| compare(*a, *b));
    Ok(indexes)
}

/// Compares two items by their first `width` keys, and then by their indexes.
async fn comparer<'a>(
    source: &dyn Source,
    width: usize,
    items: usize,
    cell: &(dyn Fn(usize, usize) -> Cell<'a> + Sync),
) -> Result<impl Fn(usize, usize) -> Ordering + use<'a>> {
    let columns = try_join_all(source.order().keys[..width].iter().enumerate().map(|(index, key)| async move {
        let cells = (0..items).map(|item| cell(item, index)).collect();
        if key.remote {
            Ok::<_, Error>((KeyOrder { compare: Compare::Plain, ..key.order }, ranks(source, index, cells).await?))
        } else {
            Ok((key.order, cells))
        }
    }))
    .await?;
    Ok(move |a: usize, b: usize| {
        let difference = columns.iter().map(|(order, cells)| order.cmp(cells[a], cells[b])).find(|o| o.is_ne());
        difference.unwrap_or(a.cmp(&b))
    })
}

/// Replaces each value with its rank. Each distinct value crosses the network once.
async fn ranks<'a>(source: &dyn Source, key: usize, cells: Vec<Cell<'a>>) -> Result<Vec<Cell<'a>>> {
    let (mut distinct, mut seen) = (Vec::new(), HashMap::new());
    let mut slot = |cell: Cell<'a>| {
        let mut add = || {
            distinct.push(cell);
            distinct.len() - 1
        };
        match cell {
            Cell::Null => None,
            Cell::Text(text) => Some(*seen.entry(text).or_insert_with(add)),
            _ => Some(add()),
        }
    };
    let slots: Vec<Option<usize>> = cells.into_iter().map(&mut slot).collect();
    let ranks = if distinct.len() > 1 { source.rank(key, &distinct).await? } else { vec![0] };
    Ok(slots.into_iter().map(|slot| slot.map_or(Cell::Null, |slot| Cell::Int(ranks[slot]))).collect())
}

pub(super) fn out_of_order(source: &dyn Source, shard: usize) -> Error {
    ErrorKind::ShardsDiffer.error(format_args!(
        "shard {} returned rows out of order: its collation may differ from the other shards', or an index may need \
         rebuilding; run `riffle check`",
        source.shard_name(shard)
    ))
}

pub(super) fn marks_out_of_order() -> Error {
    ErrorKind::ShardsDiffer.error(
        "a position index is out of order, as after a change of collation; run `riffle positions verify --repair`",
    )
}
