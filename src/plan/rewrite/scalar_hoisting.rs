//! Takes subqueries of one value out of filters, so that the shards can filter by that value.
//!
//! ```text
//! SELECT * FROM orders WHERE total > (SELECT avg(total) FROM orders)
//!
//! first, distributed as any query is:   SELECT (SELECT avg(total) FROM orders)
//! then, paged as rows:                  SELECT * FROM orders WHERE total > (that value)
//! ```

use super::window_total::with_total;
use crate::Result;
use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::properties::is_random;
use crate::plan::tree::*;

/// MySQL compares a column of these classes with a bound value as it does with another such column.
const MYSQL_BOUND_ALIKE: [&str; 9] =
    [INTEGERS, "decimal", "text", "char", "binary", "varbinary", "date", "datetime", "timestamp"];

pub(super) fn apply(context: &mut Context<'_>, query: &mut Query) -> Result<bool> {
    if !context.is_ambitious || context.distribution(&with_total(query), &[]).is_ok() {
        return Ok(false);
    }
    let mut hoister = Hoister { context, taken: Vec::new() };
    query.edit_queries(|query| {
        if let Some(Select { filter: Some(filter), from, .. }) = query.select_mut()
            && hoister.context.reads_sharded_table(from)
        {
            hoister.search(filter);
        }
        Flow::Enter
    });
    context.scalars = hoister.taken;
    Ok(!context.scalars.is_empty())
}

struct Hoister<'h, 'a> {
    context: &'h Context<'a>,
    taken: Vec<Expr>,
}

impl Hoister<'_, '_> {
    /// It keeps out of CASE and functions, which may guard a subquery that would fail.
    fn search(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Binary(left, operator, right) if operator.is_comparison() => {
                self.compared(left, right);
                self.compared(right, left);
            }
            Expr::Binary(left, _, right) => [left, right].into_iter().for_each(|side| self.search(side)),
            Expr::Between { operand, low, high, .. } => {
                [low, high].into_iter().for_each(|end| self.compared(end, operand))
            }
            Expr::IsNull { operand, .. } => self.take_or_search(operand, true),
            Expr::Nested(operand) | Expr::Unary(_, operand) | Expr::Cast { operand, .. } => self.search(operand),
            // Only there can a bound value be given all that the subquery had: a type and a collation.
            Expr::Subquery(query) if self.comparison() == Comparison::Typed && self.stands_alone(query) => {
                self.take(expr)
            }
            _ => {}
        }
    }

    fn comparison(&self) -> Comparison {
        self.context.engine.semantics().comparison
    }

    fn compared(&mut self, operand: &mut Expr, other: &Expr) {
        let keeps_meaning = matches!(operand.unnested(), Expr::Subquery(query) if self.compares_as_bound(query, other));
        self.take_or_search(operand, keeps_meaning);
    }

    fn take_or_search(&mut self, operand: &mut Expr, keeps_meaning: bool) {
        match operand.unnested() {
            Expr::Subquery(query) if keeps_meaning && self.stands_alone(query) => self.take(operand),
            _ => self.search(operand),
        }
    }

    fn take(&mut self, subquery: &mut Expr) {
        let value = Expr::Scalar(self.taken.len());
        self.taken.push(std::mem::replace(subquery, value));
    }

    /// Whether it has one value for the whole query, which no single shard knows.
    fn stands_alone(&self, query: &Query) -> bool {
        !self.context.reads_coordinator(query)
            && self.context.reads_sharded_table(query)
            && query.labels().len() == 1
            && query.free_columns().is_empty()
            && !is_random(query)
    }

    /// A bound value has no affinity on SQLite, and no collation or hidden digits on MySQL.
    fn compares_as_bound(&self, query: &Query, other: &Expr) -> bool {
        let class = match query.select().and_then(|select| select.output_exprs().first().copied()) {
            Some(Expr::Call(call)) if call.groups_rows() => match (call.name.as_str(), &call.args[..]) {
                _ if self.comparison() == Comparison::Affinity => return true,
                ("count", _) => Some(INTEGERS),
                ("min" | "max", [arg]) => self.context.class_of(arg),
                _ => None,
            },
            output => output.and_then(|output| self.context.class_of(output)),
        };
        let binds_alike = |class: &str| {
            self.comparison() != Comparison::Coercibility
                || class.split(['(', ' ']).next().is_some_and(|family| MYSQL_BOUND_ALIKE.contains(&family))
        };
        class.is_some_and(binds_alike) && class == self.context.class_of(other)
    }
}
