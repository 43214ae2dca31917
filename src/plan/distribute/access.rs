//! Finds the columns by which the coordinator query reaches each fragment's rows, so that no join of them is quadratic.

use std::collections::HashSet;

use crate::plan::context::Context;
use crate::plan::engine::Supply;
use crate::plan::tree::*;

impl Context<'_> {
    pub(super) fn choose_access(&mut self, query: &Query) {
        for column in query.exprs().filter_map(Expr::equated_columns).flat_map(<[ColumnId; 2]>::from) {
            if let Some(&(fragment, at)) = self.origins.get(&column) {
                self.fragments[fragment].indexed.insert(at);
            }
        }
        if self.is_ambitious && self.engine.execution().supply == Supply::Arrays {
            self.choose_lookups(query);
        }
    }

    fn choose_lookups(&mut self, query: &Query) {
        // The relations of the subqueries that PostgreSQL turns into hash joins by itself.
        let mut joined = HashSet::new();
        for select in query.queries().filter_map(Query::select) {
            let (ids, terms) = (select.from.ids(), select.filters());
            for subquery in terms.iter().filter_map(|term| tested_for_rows(term)).filter(|inner| inner.reads_only(&ids))
            {
                joined.extend(subquery.select().iter().flat_map(|inner| inner.from.ids()));
            }
            for (own, outer) in terms.into_iter().filter_map(Expr::equated_columns).flat_map(|(a, b)| [(a, b), (b, a)])
            {
                if let Some(&(fragment, at)) = self.origins.get(&own)
                    && self.fragments[fragment].relation == own.relation
                    && ids.contains(&own.relation)
                    && !ids.contains(&outer.relation)
                    && !joined.contains(&own.relation)
                    && self.are_alike(own, outer)
                {
                    self.fragments[fragment].lookups.push((at, outer));
                }
            }
        }
    }
}

/// The subquery of an EXISTS or a NOT EXISTS.
fn tested_for_rows(term: &Expr) -> Option<&Query> {
    match term.unnested() {
        Expr::Exists { query, .. } => Some(query),
        Expr::Unary(Prefix::Not, operand) => tested_for_rows(operand),
        _ => None,
    }
}
