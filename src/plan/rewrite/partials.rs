//! Splits aggregates into partial ones for the shards, and their combination for the coordinator.
//!
//! This is an allow-list. With any other aggregate, the rows are gathered instead.

use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::tree::*;

/// The columns of a fragment whose rows are partial groups.
pub(super) struct Partials<'p, 'a> {
    pub context: &'p Context<'a>,
    exchange: RelationId,
    /// Every DISTINCT aggregate is of a distribution key, so no value is on two shards, and the shards' results add up.
    sums_distinct: bool,
    pub columns: Vec<Partial>,
}

#[derive(PartialEq)]
pub(super) struct Partial {
    pub expr: Expr,
    /// An expression with the collation that it should have.
    shape: Expr,
    pub is_grouping: bool,
}

/// `rows` has the FROM and WHERE of the rows that are grouped.
pub(super) fn delivery(columns: Vec<Partial>, rows: Select, reductions: Vec<Reduction>) -> Delivery {
    let group_by =
        (0..columns.len()).filter(|at| columns[*at].is_grouping).map(|at| GroupItem::Key(Expr::Output(at))).collect();
    let (outputs, shapes): (Vec<Expr>, Vec<Expr>) =
        columns.into_iter().map(|column| (column.expr, column.shape)).unzip();
    Delivery::Scatter { select: Select { group_by, ..Select::of(outputs, rows.from, rows.filter) }, shapes, reductions }
}

/// A call that makes one value of a group's rows. `grouping()` only tells which group that is.
pub(super) fn aggregate(expr: &Expr) -> Option<&Call> {
    expr.as_call().filter(|call| call.groups_rows() && call.name != "grouping")
}

fn sum(of: Expr) -> Expr {
    Call::aggregate("sum", vec![of]).into()
}

impl<'p, 'a> Partials<'p, 'a> {
    pub fn new(context: &'p Context<'a>, exchange: RelationId, sums_distinct: bool) -> Self {
        Self { context, exchange, sums_distinct, columns: Vec::new() }
    }

    /// What finishes the aggregate, if it can be split.
    pub fn combination(&mut self, call: &Call) -> Option<Expr> {
        let (context, name) = (self.context, call.name.as_str());
        let (semantics, is_extreme) = (context.engine.semantics(), call.is_among(&["min", "max"]));
        let has_affinity = semantics.comparison == Comparison::Affinity;
        // SQLite's COLLATE outlives MIN.
        let is_collated = has_affinity && call.args.exprs().any(|expr| matches!(expr, Expr::Collate(..)));
        let is_delicate = |arg: &Expr| {
            context.has_unseen_digits(arg) || context.is_fixed_float(arg) || (is_extreme && context.is_bits(arg))
        };
        let has_clauses = call.options.is_some() || !call.order_by.is_empty() || !call.within_group.is_empty();
        if call.is_user_defined || is_collated || has_clauses || call.args.iter().any(is_delicate) {
            return None;
        }
        if call.is_distinct && !is_extreme && !self.sums_distinct {
            return call.is_among(&["count", "sum", "avg"]).then(|| self.of_distinct(call));
        }
        let partial = |name: &str| Expr::from(call.renamed(name));
        Some(match name {
            "count" => {
                let counts = self.add(partial("count"), false);
                context.total_count(counts)
            }
            "sum" if semantics.sums_widen => {
                let sums = self.add(partial("sum"), false);
                let target = CastType::Of { fragment: context.fragments.len(), column: sums.as_column()?.index };
                Expr::Cast { operand: Box::new(sum(sums)), target, is_postfix: false }
            }
            "avg" if context.splits_means => {
                let mut added = call.renamed(semantics.sum_of_mean);
                if semantics.sums_widen {
                    // This makes a real a double, as AVG does, and changes no other type.
                    added.args = vec![call.args.first()?.enclosed().binary(Operator::Multiply, Expr::number(1))];
                }
                let (sums, counts) = (self.add(added.into(), false), self.add(partial("count"), false));
                sum(sums)
                    .binary(Operator::Divide, Call::scalar("nullif", vec![sum(counts), Expr::number(0)]).into())
                    .enclosed()
            }
            "min" | "max" if has_affinity => Call::aggregate(
                name,
                vec![self.add_shaped(partial(name), call.args.first()?.unnested().clone(), false)],
            )
            .into(),
            "sum" | "total" | "min" | "max" | "bool_and" | "bool_or" | "every" | "bit_and" | "bit_or" | "bit_xor" => {
                Call::aggregate(name, vec![self.add(partial(name), false)]).into()
            }
            _ => return None,
        })
    }

    /// The shards group by the arguments too, and the coordinator drops the values that several of them have.
    fn of_distinct(&mut self, call: &Call) -> Expr {
        let args = call.args.iter().map(|arg| self.add(arg.unnested().clone(), true)).collect();
        let holds =
            |filter: &Expr| Expr::Special(Special::of(Construct::IsTrue, "{} IS TRUE", vec![filter.enclosed()]));
        let filter = call.filter.as_ref().map(|filter| self.add(holds(filter), true));
        Call { is_distinct: true, filter, ..Call::aggregate(&call.name, args) }.into()
    }

    /// A grouping key, as the coordinator query is to read it.
    pub fn add_key(&mut self, key: &Expr) -> Expr {
        let column = self.add(key.clone(), true);
        match key {
            // A column's collation does not reach through a function, as a COLLATE does.
            Expr::Collate(_, name) if self.context.engine.semantics().comparison == Comparison::Affinity => {
                Expr::Collate(Box::new(column), name.clone())
            }
            _ => column,
        }
    }

    pub fn add(&mut self, expr: Expr, is_grouping: bool) -> Expr {
        self.add_shaped(expr.clone(), expr, is_grouping)
    }

    fn add_shaped(&mut self, expr: Expr, shape: Expr, is_grouping: bool) -> Expr {
        let partial = Partial { expr, shape, is_grouping };
        let at = self.columns.iter().position(|column| *column == partial).unwrap_or(self.columns.len());
        self.columns.extend((at == self.columns.len()).then_some(partial));
        Expr::Column(self.exchange.column(at))
    }
}
