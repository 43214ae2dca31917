//! Finds the columns by which the finishing query reaches each part's rows, so that no join of them is quadratic.

use std::collections::HashSet;

use sqlparser::ast::*;

use super::Splitter;
use crate::plan::clauses;
use crate::plan::tree::{self, Col, unnested};
use crate::sql::Dialect;

impl Splitter<'_, '_> {
    pub fn choose_access(&mut self, query: &Query) {
        tree::walk(query, |expr, _| {
            let columns = clauses::equated_columns(expr).into_iter().flat_map(<[Col; 2]>::from);
            for (part, column) in columns.filter_map(|col| self.origins.get(&col).copied()) {
                self.parts[part].indexed.insert(column);
            }
        });
        if self.is_ambitious && self.context.dialect == Dialect::Postgres {
            self.choose_lookups(query, &mut HashSet::new());
        }
    }

    /// `joined` collects the relations of the subqueries that PostgreSQL turns into hash joins by itself.
    fn choose_lookups(&mut self, query: &Query, joined: &mut HashSet<String>) {
        for select in selects(&query.body) {
            let (ids, terms) = (clauses::leaf_ids(&select.from), clauses::filters(select));
            for subquery in terms.iter().filter_map(|term| tested_for_rows(term)) {
                if tree::free_columns(subquery).iter().all(|col| ids.contains(&col.relation)) {
                    joined.extend(subquery.body.as_select().iter().flat_map(|inner| clauses::leaf_ids(&inner.from)));
                }
            }
            let pairs = terms.into_iter().filter_map(clauses::equated_columns);
            for (own, outer) in pairs.flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]) {
                let is_correlated = ids.contains(&own.relation) && !ids.contains(&outer.relation);
                if let Some(&(part, column)) = self.origins.get(&own)
                    && self.parts[part].name == own.relation
                    && is_correlated
                    && !joined.contains(&own.relation)
                    && self.context.are_alike(&own, &outer)
                {
                    self.parts[part].lookups.push((column, outer.expr().to_string()));
                }
            }
        }
        tree::subqueries(&query.with, |inner| self.choose_lookups(inner, joined));
        tree::subqueries(&query.body, |inner| self.choose_lookups(inner, joined));
        tree::subqueries(&query.order_by, |inner| self.choose_lookups(inner, joined));
    }
}

fn selects(body: &SetExpr) -> Vec<&Select> {
    match body {
        SetExpr::Select(select) => vec![select],
        SetExpr::SetOperation { left, right, .. } => [selects(left), selects(right)].concat(),
        _ => Vec::new(),
    }
}

/// The subquery of an EXISTS or a NOT EXISTS.
fn tested_for_rows(term: &Expr) -> Option<&Query> {
    match unnested(term) {
        Expr::Exists { subquery, .. } => Some(subquery),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => tested_for_rows(expr),
        _ => None,
    }
}
