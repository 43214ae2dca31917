//! Gives an inner LIMIT to the shards, so that only the rows that it may keep move.

use crate::plan::context::Context;
use crate::plan::properties::volatility;
use crate::plan::tree::*;
use crate::sql::Volatility;

impl Context<'_> {
    /// Says whether the query now reads a fragment in the place of all its tables.
    pub fn push_limit(&mut self, query: &mut Query) -> bool {
        let has_window = !query.order_by().is_empty() || query.limit.is_some();
        if !self.is_ambitious || !has_window || query.select().is_none() || !self.can_scatter(&query.unlimited()) {
            return false;
        }
        let Some(pushed) = (match query.amounts() {
            Some(amounts) => self.page(query, amounts),
            None => self.page_with_ties(query),
        }) else {
            return false;
        };
        *query = pushed;
        self.fire("limit pushdown");
        true
    }

    /// The window is found as any page is, and comes in order.
    fn page(&mut self, query: &Query, amounts: Amounts) -> Option<Query> {
        let unlimited = query.unlimited();
        let paged = self
            .paged(&unlimited, volatility(&unlimited))
            .ok()
            .filter(|paged| paged.key_volatility != Volatility::Clock)?;
        Some(self.exchanged(query.select()?, Delivery::Page(paged, amounts)).into())
    }

    /// Whatever is among the first rows of all, or ties with the last of them, is so on its own shard too.
    fn page_with_ties(&mut self, query: &Query) -> Option<Query> {
        let limit = query.limit.as_ref().filter(|limit| limit.with_ties)?;
        let (mut inner, order) = self.top_rows(query, limit)?;
        let labels = query.labels();
        inner.select_mut()?.outputs.iter_mut().enumerate().for_each(|(at, output)| output.label = Label::Position(at));
        let (original, delivery) = (inner.select()?.clone(), self.scattered(inner));
        let mut select = self.exchanged(&original, delivery);
        select.order_by =
            order.into_iter().map(|(at, item)| SortItem { expr: select.outputs[at].expr.clone(), ..item }).collect();
        select.outputs.truncate(labels.len());
        select.outputs.iter_mut().zip(labels).for_each(|(output, label)| output.label = label);
        Some(Query { limit: Some(limit.clone()), ..select.into() })
    }

    /// The query as far as the end of its window, with its sort keys among its outputs, and the places of those.
    pub(super) fn top_rows(&self, query: &Query, limit: &Limit) -> Option<(Query, Vec<(usize, SortItem)>)> {
        let number = |expr: &Expr| expr.as_literal(LiteralKind::Number)?.parse::<i64>().ok();
        let count = limit.count.as_ref().filter(|count| Amount::of(count).is_some())?;
        let count = match &limit.offset {
            None => count.clone(),
            Some(offset) => Expr::number(number(count)?.checked_add(number(offset)?)?),
        };
        let mut select = query.select()?.clone();
        let (width, mut order) = (select.outputs.len(), Vec::new());
        for item in self.spelled_out_order(&select) {
            order.push((select.add_output(&item.expr), item));
        }
        let loses_digits = select.output_exprs().into_iter().any(|output| self.has_unseen_digits(output));
        if loses_digits
            || (select.distinct == Distinct::Rows && select.outputs.len() > width)
            || (limit.with_ties && order.is_empty())
        {
            return None;
        }
        let limit = Limit { count: Some(count), offset: None, with_ties: limit.with_ties };
        Some((Query { limit: Some(limit), ..select.into() }, order))
    }

    /// For the subquery of an EXISTS, one row from each shard is enough.
    pub fn push_exists(&mut self, query: &mut Query) {
        let keeps_first_row = query.amounts().is_some_and(|amounts| amounts.keeps_first_row());
        if keeps_first_row && self.can_scatter(&query.unlimited()) {
            let one_row =
                Query { limit: Some(Limit { count: Some(Expr::number(1)), ..Limit::default() }), ..query.clone() };
            let found = Select::of([Expr::number(1)], vec![self.wrap(one_row).into()], None);
            *query = self.exchanged(&found, Delivery::scatter(found.clone())).into();
            self.fire("limit pushdown");
        }
    }
}
