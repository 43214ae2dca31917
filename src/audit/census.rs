//! Goes through the values of some columns in order, and says for each which shards hold it.
//!
//! The shards sort and the broker merges, so only one value's holders are ever in memory.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use async_trait::async_trait;

use super::inventory::{Column, Inspected};
use super::{Auditor, Progress};
use crate::broker::{Pace, Sink};
use crate::error::fail;
use crate::row::{Cell, Compare, KeyOrder, Row, Value};
use crate::sql::{Dialect, Type};
use crate::{Query, Result};

const MOST_OFFENDERS: usize = 3;
const MOST_NAMED_SHARDS: usize = 4;
const MOST_SHOWN_CHARS: usize = 60;
const SAMPLE_ROWS: u64 = 20_000;
const BY_VALUE: KeyOrder = KeyOrder { compare: Compare::Plain, descending: false, nulls_first: false };

/// A table, and the columns whose values are looked at together. With none, the whole table counts as one value.
pub(super) struct Source<'a> {
    pub of: &'a Inspected,
    pub key: Vec<Column<'a>>,
}

/// The rows that one source has on one shard, with one value.
pub(super) struct Holding {
    pub source: usize,
    pub shard: usize,
    pub rows: u64,
    /// Of their other columns, if those were asked for.
    pub digest: u64,
}

/// The counts are whole only if there is no offender.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub values: u64,
    /// By source.
    pub rows: Vec<u64>,
    /// How many shards have any.
    pub shards: usize,
    /// Each value, and where it is.
    pub offenders: Vec<String>,
}

impl<'a> From<Column<'a>> for Source<'a> {
    fn from(column: Column<'a>) -> Self {
        Self { of: column.of, key: vec![column] }
    }
}

impl Auditor<'_> {
    /// It stops at the first few values whose holdings `is_sound` rejects. `with_contents` is for a single source.
    pub async fn census(
        &self,
        sources: &[Source<'_>],
        with_contents: bool,
        is_sound: &(dyn Fn(&[Holding]) -> bool + Sync),
    ) -> Result<Tally> {
        let width = sources[0].key.len();
        let branches: Vec<String> = sources
            .iter()
            .enumerate()
            .map(|(at, source)| select(self.broker.dialect(), at, source, with_contents))
            .collect();
        let mut sql = branches.join(" UNION ALL ");
        let is_cut = self.is_sample && width > 0;
        if width > 0 {
            sql += &format!(" ORDER BY {}", (1..=width).map(|place| place.to_string()).collect::<Vec<_>>().join(", "));
            sql.extend(is_cut.then(|| format!(" LIMIT {SAMPLE_ROWS}")));
        }
        let (tally, (key, shown, holdings, shards, unreported)) =
            (Tally { rows: vec![0; sources.len()], ..Tally::default() }, Default::default());
        let mut counter = Counter {
            sources,
            is_sound,
            progress: self.progress,
            columns: 0,
            read: 0,
            tally,
            key,
            shown,
            holdings,
            shards,
            unreported,
        };
        let outcome = self.broker.stream(&self.broker.accept(&Query::new(sql))?, 0, Pace::Long, &mut counter).await;
        if counter.tally.offenders.len() < MOST_OFFENDERS {
            outcome?;
            // A sample may end among the last value's holders.
            if !is_cut || counter.read < SAMPLE_ROWS {
                counter.judge();
            }
        }
        Ok(Tally { shards: counter.shards.len(), ..counter.tally })
    }
}

/// The key, its spelling if that differs, the source, the shard, the number of rows, and any contents.
fn select(dialect: Dialect, at: usize, source: &Source<'_>, with_contents: bool) -> String {
    let named = |column: &Column<'_>| format!("t.{}", dialect.quote(&column.column.name));
    let keys: Vec<String> = source.key.iter().map(|column| comparable(dialect, *column, &named(column))).collect();
    let names: Vec<&String> = source.key.iter().map(|column| &column.column.name).collect();
    let is_grouped =
        !with_contents && !source.of.table.unique_keys.iter().any(|key| key.iter().all(|own| names.contains(&own)));
    let spelled = source.key.first().filter(|_| keys[0].starts_with("WEIGHT_STRING")).map(named);
    let spelled =
        spelled.map_or_else(|| "''".to_owned(), |name| if is_grouped { format!("min({name})") } else { name });
    let list: String = keys.iter().enumerate().map(|(place, key)| format!("{key} AS k{place}, ")).collect();
    let (rows, contents) = (if is_grouped { "count(*)" } else { "1" }, if with_contents { ", t.*" } else { "" });
    let filter: String = source.key.iter().map(|column| format!(" AND {} IS NOT NULL", named(column))).collect();
    let groups = if is_grouped { format!(" GROUP BY {}, t._shard", keys.join(", ")) } else { String::new() };
    format!(
        "SELECT {list}{spelled} AS spelled, {at} AS origin, t._shard AS place, {rows} AS n{contents} FROM {} t WHERE 1 = 1{filter}{groups}",
        source.of.from
    )
}

/// A value that has the same bytes for all that the column holds equal.
fn comparable(dialect: Dialect, Column { column, .. }: Column<'_>, name: &str) -> String {
    let collation = column.collation.as_str();
    match dialect {
        Dialect::Postgres if column.type_name.ends_with("citext") => {
            format!("lower(CAST({name} AS text)) COLLATE \"C\"")
        }
        Dialect::Postgres if !collation.is_empty() => format!("CAST({name} AS text) COLLATE \"C\""),
        Dialect::MySql if collation.contains("nopad") || collation.contains("_0900_") => {
            format!("WEIGHT_STRING({name})")
        }
        Dialect::MySql if !collation.is_empty() => format!("WEIGHT_STRING(RTRIM({name}))"),
        Dialect::Sqlite if collation == "NOCASE" => format!("lower({name}) COLLATE BINARY"),
        Dialect::Sqlite if collation == "RTRIM" => format!("rtrim({name}) COLLATE BINARY"),
        _ => name.to_owned(),
    }
}

struct Counter<'a> {
    sources: &'a [Source<'a>],
    is_sound: &'a (dyn Fn(&[Holding]) -> bool + Sync),
    progress: &'a dyn Progress,
    columns: usize,
    read: u64,
    unreported: u64,
    tally: Tally,
    /// The value whose holders are coming.
    key: Vec<Value>,
    shown: Option<String>,
    holdings: Vec<Holding>,
    /// Each one's number, by its name.
    shards: HashMap<Vec<u8>, usize>,
}

impl Counter<'_> {
    fn judge(&mut self) {
        if self.holdings.is_empty() {
            return;
        }
        self.tally.values += 1;
        self.holdings.iter().for_each(|holding| self.tally.rows[holding.source] += holding.rows);
        if !(self.is_sound)(&self.holdings) {
            self.tally.offenders.push(self.describe());
        }
        self.holdings.clear();
    }

    fn describe(&self) -> String {
        let text = |value: &Value| match value.cell() {
            Cell::Bytes(bytes) => hex::encode(bytes),
            cell => cell.string().unwrap_or_default(),
        };
        let value = self.shown.clone().unwrap_or_else(|| self.key.iter().map(text).collect::<Vec<_>>().join(", "));
        let value: String = value.chars().take(MOST_SHOWN_CHARS).flat_map(char::escape_debug).collect();
        let place = |holding: &Holding| {
            let shard = self
                .shards
                .iter()
                .find(|(_, number)| **number == holding.shard)
                .map(|(name, _)| String::from_utf8_lossy(name));
            let table = if self.sources.len() > 1 {
                format!("{} ", self.sources[holding.source].of.name)
            } else {
                String::new()
            };
            format!("{table}on {}", shard.unwrap_or_default())
        };
        let mut places: Vec<String> = self.holdings.iter().map(place).collect();
        places.sort();
        let more = if places.len() > MOST_NAMED_SHARDS { ", ..." } else { "" };
        let value = if self.key.is_empty() { "its rows".to_owned() } else { value };
        format!("{value} ({}{more})", places[..places.len().min(MOST_NAMED_SHARDS)].join(", "))
    }
}

#[async_trait]
impl Sink for Counter<'_> {
    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.columns = columns.len();
        Ok(())
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        let width = self.sources[0].key.len();
        if self.holdings.is_empty()
            || self.key.iter().zip(row.cells()).any(|(own, cell)| BY_VALUE.cmp(own.cell(), cell).is_ne())
        {
            self.judge();
            if self.tally.offenders.len() >= MOST_OFFENDERS {
                fail!(Cancelled, "enough has been found");
            }
            self.key.clear();
            self.key.extend(row.cells().take(width).map(Cell::to_value));
            self.shown = row.get(width).string().filter(|spelled| !spelled.is_empty());
        }
        let Cell::Text(name) = row.get(width + 2) else { fail!(Internal, "a shard's name is not text") };
        let shard = self.shards.get(name).copied().unwrap_or_else(|| {
            self.shards.insert(name.to_vec(), self.shards.len());
            self.shards.len() - 1
        });
        let [source, rows] = [1, 3].map(|after| row.get(width + after).integer().unwrap_or(0) as u64);
        let mut hasher = DefaultHasher::new();
        for cell in row.cells().take(self.columns).skip(width + 4) {
            let mut text = Vec::new();
            cell.write_text(&mut text);
            (cell.is_null(), text).hash(&mut hasher);
        }
        let (source, digest) = (source as usize, hasher.finish());
        match self.holdings.iter_mut().rfind(|own| (own.source, own.shard) == (source, shard)) {
            Some(own) => (own.rows, own.digest) = (own.rows + rows, own.digest.wrapping_add(digest)),
            None => self.holdings.push(Holding { source, shard, rows, digest }),
        }
        (self.read, self.unreported) = (self.read + 1, self.unreported + rows);
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.progress.advance(std::mem::take(&mut self.unreported));
        Ok(())
    }
}
