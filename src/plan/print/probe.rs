//! Statements that read only keys: fences, counts and ranks.

use super::audience::union;
use super::predicate::{self, Case, Gap, Operand};
use super::rows::Reading;
use super::{column, column_list, order_list, select_list};
use crate::plan::engine::Fencing;
use crate::plan::template::{Sql, sql};
use crate::plan::tree::SortKey;
use crate::row::Cell;
use crate::sql::{Access, Member, Sample, Sorting, Statement};

/// Each nullable key doubles the cases of a hop.
const MOST_NULLABLE_HOP_KEYS: usize = 2;
/// Closer fences are not worth a statement each.
const LEAST_STRIDE_OF_A_STATEMENT: u64 = 256;
const MOST_COUNTED_CASES: usize = 36;

impl Reading<'_> {
    /// The key of every `stride`-th row, followed by its place among its ties when keys can repeat.
    pub fn fences(&self, from: Option<Gap<'_>>, stride: u64, count: u64) -> Statement {
        let (cases, unique) = (self.after(from), self.ordered.unique);
        let skipped = from.and_then(|gap| gap.ties).unwrap_or(0);
        let walk = || self.keys_from(from, Some(stride.saturating_mul(count).saturating_add(skipped)), 0);
        self.statement(&match self.fencing() {
            _ if unique && count == 1 => self.carried(self.keys_from(from, Some(1), stride - 1)),
            Fencing::Sampled if unique => {
                return Statement { sample: Some(Sample { stride, count, cursor: 0 }), ..self.statement(&walk()) };
            }
            Fencing::Hops if self.can_hop() => self.hops(&cases, stride, stride, count),
            Fencing::Sampled | Fencing::Hops | Fencing::Numbered { .. } => self.numbered(walk(), skipped, stride),
        })
    }

    /// The key of the `lead`-th row and then `count` fences, where one statement is as quick as two.
    pub fn leap(&self, from: Option<Gap<'_>>, lead: u64, stride: u64, count: u64) -> Option<Statement> {
        (self.fencing() == Fencing::Hops && self.can_hop())
            .then(|| self.statement(&self.hops(&self.after(from), lead, stride, count + 1)))
    }

    /// The rows that follow the first `lead`, where one statement can pass over those in the index alone.
    pub fn rows_after(&self, lead: u64, limit: u64) -> Option<Statement> {
        (self.fencing() == Fencing::Hops && self.can_hop()).then(|| {
            let list = select_list(&self.columns);
            self.statement(&sql!(
                "SELECT riffle_rows.* FROM ({}) riffle_hop, LATERAL ({}) riffle_rows",
                self.key_select(&self.after(None), Some(1), lead - 1),
                self.ordered_select(list, &self.ordered.from, &self.after_hop(), Some(limit), 0)
            ))
        })
    }

    /// The cases of the rows after the key in `riffle_hop`.
    fn after_hop(&self) -> Vec<Case> {
        let previous: Vec<Operand> =
            (0..self.keys.len()).map(|index| Operand::Unknown(sql!("riffle_hop.{}", column(index)))).collect();
        predicate::cases(self.inputs.engine.execution(), &self.keys, &previous, false)
    }

    fn can_hop(&self) -> bool {
        self.walks_one_index() && self.keys.iter().filter(|key| key.nullable).count() <= MOST_NULLABLE_HOP_KEYS
    }

    /// The key of the row that has `offset` others between it and the gap, whether or not they tie.
    pub fn key_at(&self, from: Option<Gap<'_>>, offset: u64) -> Statement {
        self.statement(&self.carried(self.keys_from(from, Some(1), offset)))
    }

    fn keys_from(&self, from: Option<Gap<'_>>, limit: Option<u64>, offset: u64) -> Sql {
        if !self.is_united() {
            return self.key_select(&self.after(from), limit, offset);
        }
        let compared = |(key, ty): (&SortKey<Sql>, _)| self.inputs.engine.compared_key(&key.expr, ty);
        let keys: Vec<Sql> = self.keys.iter().zip(&self.rows.key_types).map(compared).collect();
        self.united(&keys, &self.ordered.probe_from, from, limit, offset)
    }

    /// OFFSET passes over index entries far faster than a window function numbers them.
    fn hops(&self, cases: &[Case], lead: u64, stride: u64, count: u64) -> Sql {
        sql!(
            "WITH RECURSIVE riffle_hop AS (SELECT 1 AS riffle_n, riffle_keys.* FROM ({}) riffle_keys UNION ALL \
             SELECT riffle_n + 1, riffle_keys.* FROM riffle_hop, LATERAL ({}) riffle_keys WHERE riffle_n < {}) \
             SELECT {} FROM riffle_hop",
            self.key_select(cases, Some(1), lead - 1),
            self.key_select(&self.after_hop(), Some(1), stride - 1),
            self.inputs.number(count),
            self.carried_keys()
        )
    }

    fn numbered(&self, keys: Sql, skipped: u64, stride: u64) -> Sql {
        let renamed: Vec<_> =
            self.keys.iter().enumerate().map(|(index, key)| key.of(column(index))).chain(self.place_key()).collect();
        let order = order_list(self.inputs.dialect(), &renamed);
        let (numbers, nth) = match self.ordered.unique {
            true if self.fencing() == (Fencing::Numbered { has_rownum: true }) => (sql!("ROWNUM() AS riffle_n"), ""),
            true => (sql!("row_number() OVER (ORDER BY {} ROWS UNBOUNDED PRECEDING) AS riffle_n", order), ""),
            false => (
                sql!(
                    "row_number() OVER (ORDER BY {}) AS riffle_n, rank() OVER (ORDER BY {}) AS riffle_first",
                    order,
                    order
                ),
                ", riffle_n - riffle_first + 1",
            ),
        };
        let (skipped, stride) = (self.inputs.number(skipped), self.inputs.number(stride));
        sql!(
            "SELECT {}{} FROM (SELECT {}, {} FROM ({}) riffle_keys) riffle_numbered \
             WHERE CASE WHEN riffle_n > {} THEN (riffle_n - {}) % {} END = 0 ORDER BY riffle_n",
            self.carried_keys(),
            nth,
            column_list(self.key_columns.len()),
            numbers,
            keys,
            skipped,
            skipped,
            stride
        )
    }

    /// Whether a cursor over all the keys finds fences faster than hops do.
    ///
    /// After a key, PostgreSQL compares each index entry with it, and in a locale that costs several times the walk.
    pub fn needs_fence_cursor(&self, stride: u64) -> bool {
        let is_dear = self.rows.key_types.iter().any(|ty| ty.sorting == Sorting::Shard);
        self.fencing() == Fencing::Hops && is_dear && stride >= LEAST_STRIDE_OF_A_STATEMENT && self.walks_one_index()
    }

    pub fn all_keys(&self) -> Statement {
        self.statement(&self.carried(self.keys_from(None, None, 0)))
    }

    /// Whether a statement for each fence is less work for the shard. MySQL numbers rows in a temporary table, and cannot
    /// hop within one statement.
    pub fn can_hop_one_by_one(&self, stride: u64) -> bool {
        self.numbers_rows_for_fences() && stride >= LEAST_STRIDE_OF_A_STATEMENT
    }

    /// Though an index could pass over them.
    pub fn numbers_rows_for_fences(&self) -> bool {
        matches!(self.fencing(), Fencing::Numbered { .. }) && self.walks_one_index()
    }

    fn fencing(&self) -> Fencing {
        self.inputs.engine.execution().fencing
    }

    fn walks_one_index(&self) -> bool {
        self.rows.access == Access::Index && self.ordered.wanted_index.is_some() && !self.is_united()
    }

    fn carried(&self, keys: Sql) -> Sql {
        sql!("SELECT {} FROM ({}) riffle_keys", self.carried_keys(), keys)
    }

    fn carried_keys(&self) -> Sql {
        let keys = self
            .rows
            .key_types
            .iter()
            .enumerate()
            .map(|(index, ty)| self.inputs.engine.carried_key(&column(index), ty));
        Sql::list(keys.chain(self.rows.has_shard_key().then(|| column(self.keys.len()))))
    }

    /// Gives rows that add up to the count between two gaps, where each gap is taken to lie before all its ties.
    pub fn count(&self, from: Option<Gap<'_>>, to: Option<Gap<'_>>) -> Statement {
        if !self.is_united() {
            return self.statement(&union(self.counts([self.after(from), self.before(to)])));
        }
        let counts = |(member, cases): (&&Member, _)| {
            self.counts(cases).iter().map(|count| self.inputs.on(member, count)).collect::<Vec<_>>()
        };
        self.statement(&union(self.members.iter().zip(self.between(from, to)).flat_map(counts).collect()))
    }

    pub(super) fn before(&self, gap: Option<Gap<'_>>) -> Vec<Case> {
        let turned: Vec<_> = self.keys.iter().cloned().map(SortKey::reversed).collect();
        gap.map_or_else(|| vec![Vec::new()], |gap| self.beyond(&turned, gap, gap.ties.is_none()))
    }

    fn counts(&self, [after, before]: [Vec<Case>; 2]) -> Vec<Sql> {
        let count = |terms: &[Sql]| match self.ordered.rest(&self.ordered.probe_from, terms) {
            rest if self.ordered.grouping.is_empty() => sql!("SELECT count(*) {}", rest),
            rest => sql!("SELECT count(*) FROM (SELECT 1 AS riffle_0 {}) riffle_groups", rest),
        };
        match after.len() * before.len() {
            cases @ 1..=MOST_COUNTED_CASES if self.seeks_case_by_case() || cases == 1 => after
                .iter()
                .flat_map(|after| before.iter().map(|before| count(&[&after[..], before].concat())))
                .collect(),
            _ => vec![count(&[predicate::any_case(&after), predicate::any_case(&before)])],
        }
    }

    /// Gives each value's rank, in the order of the values.
    pub fn rank(&self, key: usize, values: &[Cell<'_>]) -> Option<Statement> {
        self.inputs.engine.rank(values, &self.rows.key_types[key])
    }
}
