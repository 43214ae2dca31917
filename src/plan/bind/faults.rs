//! Steers clear of queries that the engines themselves answer wrongly.

use super::unsupported;
use crate::Result;
use crate::plan::context::Context;
use crate::plan::tree::*;

pub(super) fn check_having_under_window(context: &Context<'_>, select: &Select) -> Result<()> {
    let needs_sorted_groups = |call: &Call| call.is_distinct || call.is_among(&["group_concat", "json_arrayagg"]);
    let may_join = || {
        !matches!(select.from.leaves()[..], [Leaf { source: Source::Table { .. }, .. }]) || select.filter.has_subquery()
    };
    let is_misread = context.engine.semantics().misreads_having_under_window
        && context.facts.is_sharded
        && select.having.is_some()
        && select.has_window()
        && may_join()
        && select.own_exprs().filter_map(Expr::as_call).any(needs_sorted_groups);
    if is_misread {
        return Err(unsupported(
            "a join, HAVING, a window and GROUP_CONCAT or a DISTINCT aggregate, in which MariaDB loses rows; \
             move the window to an outer query",
        ));
    }
    Ok(())
}

/// Where `columns` may be NULL, writes the outputs of a set operation's operand so that the engine thinks so too.
pub(super) fn declare_nullable(context: &mut Context<'_>, operand: &mut Query, columns: &[Column]) {
    match &mut operand.body {
        Body::Select(select) => {
            for (output, _) in select.outputs.iter_mut().zip(columns).filter(|(_, column)| !column.not_null) {
                if !matches!(&output.expr, Expr::Case(case) if case.otherwise.is_none()) {
                    output.expr = Expr::when(Expr::word("TRUE"), output.expr.clone());
                }
            }
        }
        Body::Set(left, _, right) => {
            [left, right].into_iter().for_each(|side| declare_nullable(context, side, columns))
        }
        // As a derived table, its own order is not of the outputs that will change.
        Body::Nested(inner) => {
            let labels = inner.labels();
            let typed = |(label, column): (&Label, &Column)| Column {
                ty: column.ty.clone(),
                ..Column::labelled(label.clone())
            };
            let relation = Relation::new(labels.iter().zip(columns).map(typed).collect(), Home::Anywhere);
            let leaf = Leaf::derived(context.register("", relation), (**inner).clone());
            *operand = Select::copying(leaf, labels).into();
            declare_nullable(context, operand, columns);
        }
        Body::Values(_) => {}
    }
}
