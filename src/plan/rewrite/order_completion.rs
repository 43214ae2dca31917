//! Writes out the order that a query has without saying so, from the innermost query outwards.

use std::collections::HashMap;

use crate::Result;
use crate::plan::context::{Context, Reach, UniqueKey};
use crate::plan::tree::*;

pub(super) fn apply(context: &mut Context<'_>, query: &mut Query) -> Result<bool> {
    let mut completer = Completer { context, ctes: HashMap::new(), has_changed: false };
    completer.complete(query, true);
    Ok(completer.has_changed)
}

struct Completer<'c, 'a> {
    context: &'c mut Context<'a>,
    ctes: HashMap<usize, SharedCte>,
    has_changed: bool,
}

/// What the readers of a CTE would know of it if it were a derived table.
struct SharedCte {
    order: ShownOrder,
    keys: [(Reach, Option<UniqueKey>); 2],
}

/// An order by outputs, and the columns that were added for it.
#[derive(Clone, Default)]
struct ShownOrder {
    items: Vec<(usize, SortItem)>,
    added: Vec<Column>,
}

impl Completer<'_, '_> {
    fn complete(&mut self, query: &mut Query, is_outermost: bool) {
        if self.context.check_wanted().is_err() {
            return;
        }
        for cte in &mut query.with {
            self.complete(&mut cte.query, false);
            if !cte.is_recursive {
                // A whole row would show a column that was added.
                let may_add = !self.context.relations.iter().any(|relation| relation.is_read_as_record);
                let order = if may_add { self.show_order(&mut cte.query) } else { ShownOrder::default() };
                let keys = [Reach::OneShard, Reach::AllShards]
                    .map(|reach| (reach, self.context.output_key(&cte.query, reach)));
                self.ctes.insert(cte.id, SharedCte { order, keys });
            }
        }
        query.body.edit_subqueries(|inner| self.complete(inner, false));
        query.limit.edit_subqueries(|inner| self.complete(inner, false));

        let settles_ties = !is_outermost
            && query.limit.as_ref().is_some_and(|limit| !limit.with_ties)
            && self.context.is_run_by_each_shard(query);
        let Some(select) = query.select_mut() else { return };
        self.describe_ctes(select);
        self.inherit_order(select);
        let sorted_by = select.sort_exprs();
        let needs_tie_break = match &select.distinct {
            // Every statement of a request must keep the same row of each group.
            Distinct::On(items) => items.iter().all(|item| sorted_by.contains(select.resolved(item))),
            // Every shard runs a subquery of replicated tables for itself, and its LIMIT must keep the same rows on each.
            Distinct::No => settles_ties && !select.has_grouping_sets(),
            Distinct::Rows => false,
        };
        if needs_tie_break {
            let all_rows = Select { distinct: Distinct::No, ..select.clone() };
            let added = self.context.tie_break(&all_rows, &sorted_by, Reach::OneShard).unwrap_or_default();
            self.has_changed |= !added.is_empty();
            select.order_by.extend(added.into_iter().map(SortItem::ascending));
        }
    }

    fn describe_ctes(&mut self, select: &Select) {
        for leaf in select.from.leaves() {
            let Some(cte) = self.shared(leaf) else { continue };
            let (added, keys) = (cte.order.added.clone(), cte.keys.clone());
            self.context.keys.borrow_mut().extend(keys.map(|(reach, key)| ((leaf.relation, reach), key)));
            self.add_columns(leaf.relation, added);
        }
    }

    fn shared(&self, leaf: &Leaf) -> Option<&SharedCte> {
        if let Source::Cte(id) = &leaf.source { self.ctes.get(id) } else { None }
    }

    /// An alias can put one relation in two places, so the columns may be there already.
    fn add_columns(&mut self, relation: RelationId, mut added: Vec<Column>) {
        let columns = &mut self.context.relation_mut(relation).columns;
        added.retain(|new| !columns.iter().any(|column| column.label == new.label));
        columns.extend(added);
    }

    /// A database returns the rows of an ordered view or derived table in that order, and users rely on it.
    fn inherit_order(&mut self, select: &mut Select) {
        let sorts_for_a_window = select.window_calls().any(|(_, over)| !over.is_empty());
        if !select.order_by.is_empty() || select.is_grouped() || select.is_distinct() || sorts_for_a_window {
            return;
        }
        let [leaf] = &mut select.from.leaves_mut()[..] else { return };
        let (id, shared) = (leaf.relation, self.shared(leaf).map(|cte| cte.order.clone()));
        let order = match &mut leaf.source {
            Source::Derived { query, .. } => self.show_order(query),
            _ => shared.unwrap_or_default(),
        };
        self.add_columns(id, order.added);
        let item = |(at, item): (usize, SortItem)| SortItem { expr: Expr::Column(id.column(at)), ..item };
        select.order_by = order.items.into_iter().map(item).collect();
        self.has_changed |= !select.order_by.is_empty();
    }

    /// Makes each sort key an output.
    fn show_order(&self, query: &mut Query) -> ShownOrder {
        let mut order = ShownOrder::default();
        // Another output would make more rows distinct.
        let can_show = |select: &&mut Select| {
            select.distinct != Distinct::Rows || select.order_by.iter().all(|item| matches!(item.expr, Expr::Output(_)))
        };
        let Some(select) = query.select_mut().filter(can_show) else { return order };
        for item in select.order_by.clone() {
            let at = if let Expr::Output(at) = item.expr { at } else { select.outputs.len() };
            if at == select.outputs.len() {
                order.added.push(self.context.column_for(&item.expr, Label::Position(at)));
                select.outputs.push(Output { expr: item.expr.clone(), label: Label::Position(at) });
            }
            order.items.push((at, item));
        }
        order
    }
}
