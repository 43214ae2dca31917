//! Takes subqueries of one value out of filters, so that the shards can filter by that value.
//!
//! ```text
//! SELECT * FROM orders WHERE total > (SELECT avg(total) FROM orders)
//!
//! first, split as any query is:   SELECT (SELECT avg(total) FROM orders)
//! then, paged as rows:            SELECT * FROM orders WHERE total > (that value)
//! ```

use sqlparser::ast::*;

use super::Splitter;
use crate::Result;
use crate::plan::clauses;
use crate::plan::context::{Context, Home, INTEGERS};
use crate::plan::tree::{self, Col, unnested};
use crate::plan::unique::Reach;
use crate::plan::write::{Finish, marker};
use crate::sql::{Dialect, Volatility, column_name};

/// MySQL compares a column of these classes with a bound value as it does with another such column.
const MYSQL_BOUND_ALIKE: [&str; 9] =
    [INTEGERS, "decimal", "text", "char", "binary", "varbinary", "date", "datetime", "timestamp"];

struct Hoister<'h, 'a> {
    context: &'h Context<'a>,
    taken: Vec<SelectItem>,
}

/// Leaves a marker in place of each subquery, and gives the plan of one row that has their values.
pub(in crate::plan) fn hoist(context: &mut Context<'_>, query: &mut Query) -> Result<Option<Finish>> {
    let mut hoister = Hoister { context, taken: Vec::new() };
    tree::rewrite_selects(query, |select| {
        if let Some(filter) = select.selection.as_mut().filter(|_| hoister.context.reads_sharded_table(&select.from)) {
            hoister.search(filter);
        }
    });
    if hoister.taken.is_empty() {
        return Ok(None);
    }
    let mut values = tree::query(tree::select_of_nothing(hoister.taken));
    let order = context.order_outputs(&mut values, &[], Reach::AllShards)?;
    Splitter::new(context, true).finish(&mut values, order).map(Some)
}

impl Hoister<'_, '_> {
    /// It keeps out of CASE and functions, which may guard a subquery that would fail, and out of ANY and IN, which
    /// take a subquery for a list.
    fn search(&mut self, expr: &mut Expr) {
        use BinaryOperator::*;
        match expr {
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } => {
                self.compared(left, right);
                self.compared(right, left);
            }
            Expr::BinaryOp { left, right, .. } => [left, right].into_iter().for_each(|side| self.search(side)),
            Expr::Between { expr, low, high, .. } => [low, high].into_iter().for_each(|end| self.compared(end, expr)),
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => self.take_or_search(operand, true),
            Expr::Nested(operand) | Expr::UnaryOp { expr: operand, .. } | Expr::Cast { expr: operand, .. } => {
                self.search(operand)
            }
            // Only there can a bound value be given all that the subquery had: a type and a collation.
            Expr::Subquery(query) if self.context.dialect == Dialect::Postgres && self.stands_alone(query) => {
                self.take(expr)
            }
            _ => {}
        }
    }

    fn compared(&mut self, operand: &mut Expr, other: &Expr) {
        let keeps_meaning = matches!(unnested(operand), Expr::Subquery(query) if self.compares_as_bound(query, other));
        self.take_or_search(operand, keeps_meaning);
    }

    fn take_or_search(&mut self, operand: &mut Expr, keeps_meaning: bool) {
        match unnested(operand) {
            Expr::Subquery(query) if keeps_meaning && self.stands_alone(query) => self.take(operand),
            _ => self.search(operand),
        }
    }

    fn take(&mut self, subquery: &mut Expr) {
        let subquery = std::mem::replace(subquery, tree::verbatim(marker::scalar(self.taken.len())));
        self.taken.push(tree::item(subquery, column_name(self.taken.len())));
    }

    /// Whether it has one value for the whole query, which no single shard knows.
    fn stands_alone(&self, query: &Query) -> bool {
        let mut reads_recursion = false;
        tree::factors(query, |factor| reads_recursion |= *self.context.home(factor) == Home::Finisher);
        !reads_recursion
            && self.context.reads_sharded_table(query)
            && clauses::output_aliases(&query.body).len() == 1
            && tree::free_columns(query).is_empty()
            && self.context.volatility(query) != Volatility::Random
    }

    /// A bound value has no affinity on SQLite, and no collation or hidden digits on MySQL.
    fn compares_as_bound(&self, query: &Query, other: &Expr) -> bool {
        let (context, outputs) = (self.context, query.body.as_select().map(clauses::outputs).unwrap_or_default());
        let class_of = |expr: &Expr| Col::of(expr).and_then(|col| context.class(&col));
        let class = match outputs.first().map(|output| unnested(output)) {
            Some(Expr::Function(call)) if context.is_aggregate(call) => {
                match (context.function_name(&call.name).as_str(), &call.args) {
                    _ if context.dialect == Dialect::Sqlite => return true,
                    ("count", _) => Some(INTEGERS),
                    ("min" | "max", FunctionArguments::List(list)) => match &list.args[..] {
                        [FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))] => class_of(arg),
                        _ => None,
                    },
                    _ => None,
                }
            }
            output => output.and_then(class_of),
        };
        let binds_alike = |class: &str| {
            context.dialect != Dialect::MySql
                || class.split(['(', ' ']).next().is_some_and(|family| MYSQL_BOUND_ALIKE.contains(&family))
        };
        class.is_some_and(binds_alike) && class == class_of(other)
    }
}
