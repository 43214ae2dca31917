//! A server's place in replication, by its global transaction ids. Reading these needs no privilege.

use std::collections::BTreeMap;

use super::Link;
use crate::Result;
use crate::row::Batch;
use crate::shard::Position;

pub(super) async fn read(link: &mut Link, as_replica: bool) -> Result<Position> {
    let mut results = link.script(query(link, as_replica).to_owned()).await?;
    Ok(take(link, &mut results, as_replica))
}

/// The LIMIT overrides a client's `sql_select_limit`.
pub(super) fn query(link: &Link, as_replica: bool) -> &'static str {
    match (link.is_mariadb, as_replica) {
        (true, true) => "SELECT @@gtid_slave_pos LIMIT 1",
        (true, false) => "SELECT IF(@@log_bin, @@gtid_binlog_pos, '') LIMIT 1",
        (false, _) => "SELECT IF(@@global.gtid_mode = 'ON', @@global.gtid_executed, '') LIMIT 1",
    }
}

/// Takes the query's row out of a script's results, among which it is the first.
pub(super) fn take(link: &Link, results: &mut [Batch], as_replica: bool) -> Position {
    let found = results.iter_mut().find(|rows| !rows.is_empty()).map(std::mem::take);
    let text = found.map(|rows| rows.row(0).string(0)).unwrap_or_default();
    let progress = if link.is_mariadb { of_mariadb(&text) } else { of_mysql(&text, as_replica) };
    // A pool's connection may have left the database of its URL.
    let identity = link.opts.db_name().unwrap_or_default().to_owned();
    Position { identity, is_replica: !progress.is_empty(), progress }
}

/// `0-1-100,1-2-7`: for each domain, the server that wrote last and a count.
fn of_mariadb(text: &str) -> BTreeMap<String, u64> {
    text.split(',')
        .filter_map(|id| id.trim().rsplit_once('-'))
        .filter_map(|(stream, count)| Some((stream.to_owned(), count.parse().ok()?)))
        .collect()
}

/// `UUID:1-5:7,UUID:1-3:tag:1`: ranges for each server, or tag. A replica has come only as far as its first gap.
fn of_mysql(text: &str, as_replica: bool) -> BTreeMap<String, u64> {
    let mut progress = BTreeMap::new();
    for (server, ranges) in text.split(',').filter_map(|set| set.trim().split_once(':')) {
        let mut stream = server.to_owned();
        for range in ranges.split(':') {
            match range.rsplit('-').next().and_then(|end| end.parse().ok()) {
                None => stream = format!("{server}:{range}"),
                Some(end) if as_replica => {
                    _ = progress.entry(stream.clone()).or_insert(if range.split('-').next() == Some("1") {
                        end
                    } else {
                        0
                    })
                }
                Some(end) => _ = progress.insert(stream.clone(), end),
            }
        }
    }
    progress
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_holds_a_replica_back() {
        let counts = |as_replica| of_mysql("a:1-5:7-9,\nb:2-3:tag:1", as_replica).into_values().collect::<Vec<_>>();
        assert_eq!((counts(false), counts(true)), (vec![9, 3, 1], vec![5, 0, 1]));
    }
}
