//! Writes out the order that a query has without saying so.

use sqlparser::ast::*;

use super::Binder;
use crate::plan::context::Field;
use crate::plan::tree::{self, Col};
use crate::plan::unique::Reach;
use crate::plan::{clauses, order};
use crate::sql::column_name;

impl Binder<'_, '_> {
    /// A database returns the rows of an ordered view or derived table in that order, and users rely on it.
    pub(super) fn inherit_order(&mut self, query: &mut Query) {
        let SetExpr::Select(select) = &mut *query.body else { return };
        let is_unsorted =
            |window: &WindowType| matches!(window, WindowType::WindowSpec(spec) if spec.to_string().is_empty());
        if query.order_by.is_some()
            || self.context.is_grouped(select)
            || clauses::is_distinct(select)
            || !clauses::windows(select).iter().all(is_unsorted)
        {
            return;
        }
        let [leaf] = &mut clauses::leaves_mut(&mut select.from)[..] else { return };
        let (Some(id), TableFactor::Derived { subquery, .. }) = (tree::relation_id(leaf), leaf) else { return };
        let (mut items, aliases) = (clauses::order_by(subquery).to_vec(), clauses::output_aliases(&subquery.body));
        let SetExpr::Select(inner) = &mut *subquery.body else { return };
        // Another output would make more rows distinct.
        if inner.distinct == Some(Distinct::Distinct) && items.iter().any(|item| tree::ordinal_of(&item.expr).is_none())
        {
            return;
        }
        for item in &mut items {
            let alias = match tree::ordinal_of(&item.expr) {
                Some(at) => aliases[at].clone(),
                None => {
                    let field = Field { sql: column_name(inner.projection.len()), ..self.field_of(&item.expr) };
                    inner.projection.push(tree::item(item.expr.clone(), &field.sql));
                    self.context.relations.entry(id.clone()).and_modify(|relation| relation.fields.push(field.clone()));
                    field.sql
                }
            };
            item.expr = Col::new(&id, &alias).expr();
        }
        clauses::set_order_by(query, items);
    }

    /// Every shard runs a subquery of replicated tables for itself, and its LIMIT must keep the same rows on each.
    pub(super) fn settle_ties(&self, query: &mut Query) {
        if !clauses::is_limited(query) || query.fetch.is_some() || !self.context.is_run_by_each_shard(query) {
            return;
        }
        let select = order::with_order(query);
        if select.distinct.is_none() && !clauses::grouping(&select).1 {
            self.add_tie_break(query, select);
        }
    }

    /// Every statement of a request must keep the same row of each group.
    pub(super) fn settle_distinct_on(&self, query: &mut Query) {
        let Some(Select { distinct: Some(Distinct::On(items)), .. }) = query.body.as_select() else { return };
        let select = Select { distinct: None, ..order::with_order(query) };
        let sorted_by = clauses::sort_exprs(&select);
        if items.iter().all(|item| sorted_by.contains(clauses::resolved(&select, item))) {
            self.add_tie_break(query, select);
        }
    }

    fn add_tie_break(&self, query: &mut Query, select: Select) {
        let added = self.context.tie_break(&select, &clauses::sort_exprs(&select), Reach::OneShard);
        let item = |expr| OrderByExpr { expr, options: Default::default(), with_fill: None };
        clauses::set_order_by(query, select.sort_by.into_iter().chain(added.into_iter().flatten().map(item)).collect());
    }
}
