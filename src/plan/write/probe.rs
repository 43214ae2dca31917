//! Statements that read only keys: fences, counts and ranks.

use super::predicate::{self, Gap, Operand};
use super::rows::{Reading, carried_key};
use super::{Writer, column_list, order_list};
use crate::plan::order::SortKey;
use crate::row::{Cell, Value};
use crate::sql::{Access, Bound, Dialect, Sample, Sorting, Statement, array_literal, column_name};

/// Each nullable key doubles the cases of a hop.
const MOST_NULLABLE_HOP_KEYS: usize = 2;
/// Closer fences are not worth a statement each.
const LEAST_STRIDE_OF_A_STATEMENT: u64 = 256;
const MOST_COUNTED_CASES: usize = 36;

impl Reading<'_> {
    /// The key of every `stride`-th row, followed by its place among its ties when keys can repeat.
    pub fn fences(&self, from: Option<Gap<'_>>, stride: u64, count: u64) -> Statement {
        let (dialect, ordered) = (self.inputs.dialect, &self.ordered);
        let mut writer = Writer::new(self.inputs);
        let cases = self.after(&mut writer, from);
        let skipped = from.and_then(|gap| gap.ties).unwrap_or(0);
        let walked = Some(stride.saturating_mul(count).saturating_add(skipped));
        let carried = self.carried_keys();
        let can_hop =
            self.walks_one_index() && self.keys.iter().filter(|key| key.nullable).count() <= MOST_NULLABLE_HOP_KEYS;
        let template = match dialect {
            _ if ordered.unique && count == 1 => {
                format!(
                    "SELECT {carried} FROM ({}) riffle_keys",
                    self.key_select(&mut writer, &cases, Some(1), stride - 1)
                )
            }
            Dialect::Sqlite if ordered.unique => {
                let template = self.key_select(&mut writer, &cases, walked, 0);
                return Statement { sample: Some(Sample { stride, count, cursor: 0 }), ..writer.statement(&template) };
            }
            // OFFSET passes over index entries far faster than a window function numbers them.
            Dialect::Postgres if can_hop => {
                let previous: Vec<Operand> = (0..self.keys.len())
                    .map(|index| Operand::Unknown(format!("riffle_hop.{}", column_name(index))))
                    .collect();
                let first = self.key_select(&mut writer, &cases, Some(1), stride - 1);
                let next = self.key_select(
                    &mut writer,
                    &predicate::cases(dialect, &self.keys, &previous, false),
                    Some(1),
                    stride - 1,
                );
                format!(
                    "WITH RECURSIVE riffle_hop AS (SELECT 1 AS riffle_n, riffle_keys.* FROM ({first}) riffle_keys UNION ALL \
                     SELECT riffle_n + 1, riffle_keys.* FROM riffle_hop, LATERAL ({next}) riffle_keys WHERE riffle_n < {}) \
                     SELECT {carried} FROM riffle_hop",
                    writer.number(count)
                )
            }
            _ => {
                let renamed = |(index, key): (usize, &SortKey)| SortKey { expr: column_name(index), ..key.clone() };
                let order = order_list(dialect, &self.keys.iter().enumerate().map(renamed).collect::<Vec<_>>());
                let (numbers, nth) = match ordered.unique {
                    true if self.inputs.is_mariadb => ("ROWNUM() AS riffle_n".to_owned(), ""),
                    true => (format!("row_number() OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) AS riffle_n"), ""),
                    false => (
                        format!(
                            "row_number() OVER (ORDER BY {order}) AS riffle_n, rank() OVER (ORDER BY {order}) AS riffle_first"
                        ),
                        ", riffle_n - riffle_first + 1",
                    ),
                };
                let keys = self.key_select(&mut writer, &cases, walked, 0);
                let (skipped, stride) = (writer.number(skipped), writer.number(stride));
                format!(
                    "SELECT {carried}{nth} FROM (SELECT {}, {numbers} FROM ({keys}) riffle_keys) riffle_numbered \
                     WHERE CASE WHEN riffle_n > {skipped} THEN (riffle_n - {skipped}) % {stride} END = 0 ORDER BY riffle_n",
                    column_list(self.keys.len())
                )
            }
        };
        writer.statement(&template)
    }

    /// Whether a cursor over all the keys finds fences faster than hops do.
    ///
    /// After a key, PostgreSQL compares each index entry with it, and in a locale that costs several times the walk.
    pub fn needs_fence_cursor(&self, stride: u64) -> bool {
        let is_dear = self.rows.key_types.iter().any(|ty| ty.sorting == Sorting::Shard);
        let pays = self.inputs.dialect == Dialect::Postgres && is_dear && stride >= LEAST_STRIDE_OF_A_STATEMENT;
        pays && self.walks_one_index()
    }

    pub fn all_keys(&self) -> Statement {
        let mut writer = Writer::new(self.inputs);
        let keys = self.key_select(&mut writer, &[Vec::new()], None, 0);
        writer.statement(&format!("SELECT {} FROM ({keys}) riffle_keys", self.carried_keys()))
    }

    /// Whether a statement for each fence is less work for the shard. MySQL numbers rows in a temporary table, and cannot
    /// hop within one statement.
    pub fn can_hop_one_by_one(&self, stride: u64) -> bool {
        self.inputs.dialect == Dialect::MySql && stride >= LEAST_STRIDE_OF_A_STATEMENT && self.walks_one_index()
    }

    fn walks_one_index(&self) -> bool {
        self.rows.access == Access::Index && self.ordered.wanted_index.is_some()
    }

    fn carried_keys(&self) -> String {
        let carried = |(index, ty)| carried_key(self.inputs.dialect, &column_name(index), ty);
        self.rows.key_types.iter().enumerate().map(carried).collect::<Vec<_>>().join(", ")
    }

    /// Gives rows that add up to the count between two gaps, where each gap is taken to lie before all its ties.
    pub fn count(&self, from: Option<Gap<'_>>, to: Option<Gap<'_>>) -> Statement {
        let mut writer = Writer::new(self.inputs);
        let after = self.after(&mut writer, from);
        let turned: Vec<SortKey> = self
            .keys
            .iter()
            .map(|key| SortKey { descending: !key.descending, nulls_first: !key.nulls_first, ..key.clone() })
            .collect();
        let before =
            to.map_or_else(|| vec![Vec::new()], |gap| self.beyond(&mut writer, &turned, gap, gap.ties.is_none()));
        let count =
            |terms: &[String]| format!("SELECT count(*) FROM {}{}", self.ordered.probe_from, self.where_clause(terms));
        let template = match after.len() * before.len() {
            1..=MOST_COUNTED_CASES if self.seeks_case_by_case() || after.len() * before.len() == 1 => {
                let pairs =
                    after.iter().flat_map(|after| before.iter().map(|before| count(&[&after[..], before].concat())));
                pairs.collect::<Vec<_>>().join(" UNION ALL ")
            }
            _ => count(&[predicate::any_case(&after), predicate::any_case(&before)]),
        };
        writer.statement(&template)
    }

    /// Gives each value's rank, in the order of the values.
    pub fn rank(&self, key: usize, values: &[Cell<'_>]) -> Statement {
        let ty = &self.rows.key_types[key];
        let collate = ty.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        let (source, param) = if self.inputs.dialect == Dialect::MySql {
            let texts: Vec<String> = values.iter().filter_map(|value| value.string()).collect();
            // Sorting a wider type than is needed is slow.
            let chars = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(32).next_power_of_two();
            let column = if chars <= 8192 { format!("VARCHAR({chars})") } else { "MEDIUMTEXT".to_owned() };
            let table = format!(
                "JSON_TABLE(?, '$[*]' COLUMNS (place FOR ORDINALITY, item {column} CHARACTER SET utf8mb4 PATH '$')) ranked"
            );
            (table, Bound::Value(Value::text(serde_json::Value::from(texts).to_string())))
        } else {
            (
                "unnest(CAST($1 AS text[])) WITH ORDINALITY ranked (item, place)".to_owned(),
                array_literal(values.iter().copied()),
            )
        };
        let text = format!(
            "SELECT dense_rank() OVER (ORDER BY CAST(item AS {}){collate}) FROM {source} ORDER BY place",
            ty.cast
        );
        Statement { text, params: vec![param], ..Statement::default() }
    }
}
