//! Whether a tree gives the same answer each time.

use crate::plan::tree::*;
use crate::sql::Volatility;

/// The worst of anything in it.
pub fn volatility(node: &(impl Walk + ?Sized)) -> Volatility {
    if node.all_leaves().any(|leaf| matches!(leaf.source, Source::Table { sample: Some(_), .. })) {
        return Volatility::Random;
    }
    let own = |expr: &Expr| match expr {
        Expr::Call(call) => call.volatility,
        Expr::Literal(Literal { kind: LiteralKind::Clock, .. }) => Volatility::Clock,
        _ => Volatility::Pure,
    };
    node.exprs().map(own).max().unwrap_or_default()
}

pub fn is_random(node: &(impl Walk + ?Sized)) -> bool {
    volatility(node) == Volatility::Random
}

/// The worst of what chooses and orders the rows. An output that only shows a random value moves no row.
pub fn row_volatility(query: &Query) -> Volatility {
    match query.select().filter(|select| select.is_plain()) {
        Some(select) => {
            let of_rows = volatility(&select.from).max(volatility(&select.filter)).max(volatility(&query.with));
            of_rows.max(volatility(&select.sort_exprs()))
        }
        None => volatility(query),
    }
}
