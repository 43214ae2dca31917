//! Statements in which a server merges the rows of its logical shards, so that to the broker it is one ordered stream.
//!
//! ```text
//! SELECT ... FROM ((SELECT ... FROM tenant_1.orders ORDER BY placed, id LIMIT 50)
//!        UNION ALL (SELECT ... FROM tenant_2.orders ORDER BY placed, id LIMIT 50)) ORDER BY placed, id, shard LIMIT 50
//! ```

use std::cmp::Ordering;
use std::collections::HashMap;

use super::audience::union;
use super::predicate::{self, Case, Gap};
use super::rows::Reading;
use super::{column, column_list, order_clause, select_list};
use crate::plan::template::{Piece, Sql, sql};
use crate::plan::tree::SortKey;
use crate::row::Value;
use crate::sql::Member;

impl Reading<'_> {
    pub(super) fn is_united(&self) -> bool {
        self.rows.audience.is_logical()
    }

    /// A gap of the server's stream, as one of its shards sees it.
    fn seen_by<'g>(&self, member: &Member, gap: Gap<'g>) -> Gap<'g> {
        let Some(Value::Text(name)) = gap.key.get(self.keys.len()) else { return gap };
        let side = member.name.as_bytes().cmp(name);
        match if self.is_reversed { side.reverse() } else { side } {
            Ordering::Less => Gap { ties: None, ..gap },
            Ordering::Equal => gap,
            Ordering::Greater => Gap { ties: Some(0), ..gap },
        }
    }

    /// For each shard, the cases of its rows after one gap, and of those before another. Most share their values.
    pub(super) fn between(&self, from: Option<Gap<'_>>, to: Option<Gap<'_>>) -> Vec<[Vec<Case>; 2]> {
        let mut known = HashMap::new();
        let of = |member: &&Member| {
            let [from, to] = [from, to].map(|gap| gap.map(|gap| self.seen_by(member, gap)));
            let sides = [from, to].map(|gap| gap.map(|gap| gap.ties));
            known.entry(sides).or_insert_with(|| [self.after(from), self.before(to)]).clone()
        };
        self.members.iter().map(of).collect()
    }

    /// The rows have these columns, and then the shard's name if that is a key, and its place among the server's.
    pub(super) fn united(
        &self,
        columns: &[Sql],
        source: &Sql,
        from: Option<Gap<'_>>,
        limit: Option<u64>,
        offset: u64,
    ) -> Sql {
        let (engine, has_shard_key) = (self.inputs.engine, self.rows.has_shard_key());
        let name = has_shard_key.then(|| Sql::from(Piece::Shard));
        let mut list: Vec<Sql> = columns.iter().cloned().chain(name).collect();
        let width = list.len();
        // A UNION makes text of an ENUM.
        let mut keys: Vec<SortKey<Sql>> = Vec::new();
        for (key, ty) in self.keys.iter().zip(&self.rows.key_types) {
            let compared = engine.compared_key(&key.expr, ty);
            let at = list.iter().position(|column| *column == compared).unwrap_or(list.len());
            list.extend((at == list.len()).then_some(compared));
            keys.push(key.of(column(at)));
        }

        let end = limit.map(|limit| limit.saturating_add(offset));
        let mut rows = union(self.branches(&select_list(&list), source, from, end));
        let dialect = self.inputs.dialect();
        if has_shard_key && engine.execution().merges_branches && !keys.is_empty() {
            // It merges only by the keys that the branches are sorted by. Each shard has at most one row that ties.
            let enough = self.inputs.limit(end.map(|end| end.saturating_add(self.members.len() as u64)), 0);
            rows = sql!("SELECT * FROM ({}) riffle_branches{}{}", rows, order_clause(dialect, &keys), enough);
        }
        keys.extend(self.place_key());
        let place = has_shard_key.then_some(", riffle_place");
        sql!(
            "SELECT {}{} FROM ({}) riffle_united{}{}",
            column_list(width),
            place,
            rows,
            order_clause(dialect, &keys),
            self.inputs.limit(limit, offset)
        )
    }

    /// Orders the shards as their names' bytes do.
    pub(super) fn place_key(&self) -> Option<SortKey<Sql>> {
        let (descending, nulls_first) = (self.is_reversed, self.inputs.dialect().nulls_first(self.is_reversed));
        self.rows.has_shard_key().then(|| SortKey {
            expr: sql!("riffle_place"),
            descending,
            nulls_first,
            nullable: false,
        })
    }

    fn branches(&self, list: &Sql, source: &Sql, from: Option<Gap<'_>>, end: Option<u64>) -> Vec<Sql> {
        let prefix = self.inputs.engine.execution().branch_prefix;
        // A placeholder for each branch could be more than MySQL takes.
        let limit = end.map(|end| format!(" LIMIT {}", end.min(i64::MAX as u64)));
        let is_sorted = limit.is_some() || self.inputs.engine.execution().merges_branches;
        let order = order_clause(self.inputs.dialect(), &self.keys).filter(|_| is_sorted);
        let mut branches = Vec::new();
        let cases = self.between(from, self.ceiling.map(|key| Gap { key, ties: None }));
        for (place, (member, [mut after, before])) in self.members.iter().zip(cases).enumerate() {
            if after.is_empty() || (after.len() > 1 && !self.seeks_case_by_case()) {
                after = vec![vec![predicate::any_case(&after)]];
            }
            for mut case in after {
                case.extend(self.ceiling.map(|_| predicate::any_case(&before)));
                let rest = self.ordered.rest(source, &case);
                let branch = sql!(
                    "{}(SELECT {}, {} AS riffle_place {}{}{})",
                    prefix,
                    list,
                    place.to_string(),
                    rest,
                    order,
                    limit
                );
                branches.push(self.inputs.on(member, &branch));
            }
        }
        branches
    }
}
