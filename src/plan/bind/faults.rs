//! Steers clear of queries that the engines themselves answer wrongly.

use sqlparser::ast::*;

use super::{Binder, unsupported};
use crate::Result;
use crate::plan::context::{Context, Field};
use crate::plan::{clauses, tree};
use crate::sql::Dialect;

impl Binder<'_, '_> {
    pub(super) fn check_having_under_window(&self, select: &Select) -> Result<()> {
        let facts = self.context.facts;
        if facts.catalog.mariadb && facts.is_sharded && misreads_having(self.context, select) {
            return Err(unsupported(
                "a join, HAVING, a window and GROUP_CONCAT or a DISTINCT aggregate, in which MariaDB loses rows; \
                 move the window to an outer query",
            ));
        }
        Ok(())
    }

    /// Where one side's column cannot be NULL, MySQL takes the other side's NULL for the value of the row before.
    pub(super) fn may_lose_nulls(&self, operator: SetOperator) -> bool {
        self.context.dialect == Dialect::MySql && !self.context.facts.catalog.mariadb && operator != SetOperator::Union
    }
}

/// MariaDB 10.11 tests HAVING against the wrong group when it sorts a join to group it, and then applies a window.
fn misreads_having(context: &Context<'_>, select: &Select) -> bool {
    let needs_sorted_groups = |expr: &Expr, depth| match expr {
        Expr::Function(call) if depth == 0 => {
            clauses::is_of_distinct(call)
                || ["group_concat", "json_arrayagg"].contains(&context.function_name(&call.name).as_str())
        }
        _ => false,
    };
    let may_join = || {
        !matches!(clauses::leaves_and_joins(&select.from).0[..], [TableFactor::Table { .. }])
            || tree::has_subquery(&select.selection)
    };
    select.having.is_some()
        && !clauses::windows(select).is_empty()
        && may_join()
        && tree::any(select, needs_sorted_groups)
}

/// Makes each operand in parentheses a derived table, so that its own order is not of the outputs that will change.
pub(super) fn enclose_queries(operand: &mut SetExpr) {
    match operand {
        SetExpr::Query(query) => *operand = tree::select(None, tree::derived((**query).clone(), None)),
        SetExpr::SetOperation { left, right, .. } => [left, right].into_iter().for_each(|side| enclose_queries(side)),
        _ => {}
    }
}

/// Where `fields` may be NULL, writes the operand's outputs so that the engine thinks they may be too.
pub(super) fn declare_nullable(operand: &mut SetExpr, fields: &[Field]) {
    match operand {
        SetExpr::Select(select) => {
            for (item, field) in select.projection.iter_mut().zip(fields) {
                if let (SelectItem::ExprWithAlias { expr, .. }, false) = (item, field.not_null)
                    && !matches!(expr, Expr::Case { else_result: None, .. })
                {
                    *expr = tree::case_when(tree::verbatim("TRUE"), expr.clone());
                }
            }
        }
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| declare_nullable(side, fields));
        }
        _ => {}
    }
}
