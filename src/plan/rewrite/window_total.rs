//! Replaces `count(*) OVER ()` among the outputs with the total, which the shards can count beforehand.

use crate::plan::tree::*;

pub fn with_total(query: &Query) -> Query {
    let mut totalled = query.clone();
    let Some(select) = totalled.select_mut().filter(|select| !select.is_distinct() && !select.multiplies_rows()) else {
        return totalled;
    };
    let is_total = |call: &Call| call.counts_every_row() && call.over.as_ref().is_some_and(Over::is_empty);
    select
        .outputs
        .substitute(|expr, depth| (depth == 0 && expr.as_call().is_some_and(is_total)).then_some(Expr::Total));
    if select.sort_exprs().exprs().any(|expr| *expr == Expr::Total) { query.clone() } else { totalled }
}
