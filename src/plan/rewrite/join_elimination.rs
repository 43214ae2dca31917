//! Leaves out of a probe the joins that neither add nor remove a row, since a probe reads only sort keys.

use crate::plan::context::{Context, Reach};
use crate::plan::tree::*;

impl Context<'_> {
    pub(super) fn eliminate_joins(&mut self, select: &Select, read: &[Expr]) -> Option<Vec<Chain>> {
        self.without_idle_joins(select, read).inspect(|_| self.fire("join elimination"))
    }

    /// The FROM clause for a statement that reads only `read`, if it can do with fewer joins.
    pub fn without_idle_joins(&self, select: &Select, read: &[Expr]) -> Option<Vec<Chain>> {
        let [whole] = &select.from[..] else { return None };
        if whole.joins.iter().any(|join| matches!(join.keeps(), Keeps::Right | Keeps::Both)) {
            return None;
        }
        let mut chain = whole.clone();
        for at in (0..chain.joins.len()).rev() {
            let join = chain.joins.remove(at);
            let is_idle = join.item.as_leaf().is_some_and(|leaf| {
                let own = [leaf.relation];
                let is_used = read.reads_any(&own) || select.filter.reads_any(&own) || chain.reads_any(&own);
                !is_used
                    && match (join.keeps(), &join.terms()[..]) {
                        (Keeps::Left, on) => self.matches_one_at_most(leaf, on, Reach::OneShard),
                        (_, [term]) => self.follows_foreign_key(term, leaf),
                        _ => false,
                    }
            });
            if !is_idle {
                chain.joins.insert(at, join);
            }
        }
        (chain.joins.len() < whole.joins.len()).then(|| vec![chain])
    }

    fn follows_foreign_key(&self, term: &Expr, target: &Leaf) -> bool {
        let Some((a, b)) = term.equated_columns() else { return false };
        let (from, to) = if a.relation == target.relation { (b, a) } else { (a, b) };
        let [referring, referred] = [from, to].map(|column| self.relation(column.relation));
        let (Some(own), Some(other)) = (referring.table, referred.table) else { return false };
        let is_this = |(column, table, key): &(String, _, String)| {
            referring.position(column) == Some(from.index)
                && *table == other.name
                && referred.position(key) == Some(to.index)
        };

        to.relation == target.relation
            && from.relation != to.relation
            && target.is_whole_table()
            && self.is_never_null(from)
            && own.references.iter().any(is_this)
    }
}
