//! Turns a count of a join into the join's own rows, which can be counted in batches however many they are.

use crate::plan::context::Context;
use crate::plan::tree::*;

impl Context<'_> {
    /// For `SELECT count(*) FROM ...`: a query for the rows that it counts, and one that shows their number.
    pub fn as_counted_rows(&self, query: &Query) -> Option<(Query, Query)> {
        let is_bare = |query: &Query| query.with.is_empty() && query.limit.is_none();
        let select =
            query.select().filter(|select| is_bare(query) && select.group_by.is_empty() && select.having.is_none())?;
        let is_count = |expr: &Expr| expr.as_call().is_some_and(|call| call.counts_every_row() && call.over.is_none());
        if !select.output_exprs().into_iter().all(is_count) {
            return None;
        }
        // Paginators put the whole query in a derived table.
        let wrapped = match &select.from.leaves()[..] {
            [only] if select.filter.is_none() => only.query().filter(|inner| is_bare(inner)).and_then(Query::select),
            _ => None,
        };
        let counted = wrapped.filter(|inner| inner.is_plain()).unwrap_or(select);
        let rows = Select::of([Expr::number(1)], counted.from.clone(), counted.filter.clone());
        Some((rows.into(), Select::of(select.outputs.iter().map(|_| Expr::Total), Vec::new(), None).into()))
    }
}
