//! Has the shards group one side of a join, or the rows of a correlated subquery, so that only partial groups move.
//!
//! ```text
//! SELECT p.id, count(i.id) FROM products p LEFT JOIN items i ON i.product = p.id GROUP BY p.id
//!
//! fragment:      SELECT i.product, count(i.id) FROM items i GROUP BY i.product
//! coordinator:   SELECT p.id, coalesce(sum(c1), 0) FROM products p LEFT JOIN fragment ON c0 = p.id GROUP BY p.id
//! ```
//!
//! Rows may be merged only if the rest of the query cannot tell them apart. So each safe use of the unit's columns is
//! rewritten, and if any other use is left, its rows are gathered as they are.

use super::partials::{self, Partials, aggregate};
use super::unit::Unit;
use crate::plan::context::{Context, Reach};
use crate::plan::properties::is_random;
use crate::plan::tree::*;

/// PostgreSQL's functions that take any value of their type.
const TOTAL_FUNCTIONS: [&str; 8] = ["coalesce", "nullif", "greatest", "least", "abs", "lower", "upper", "date_trunc"];

/// What the rows of a unit hold once they have been merged.
#[derive(PartialEq, Eq)]
pub enum Aggregated {
    Keys,
    /// Each counts once for every row that it joins, so no other unit's rows may be merged afterwards.
    Aggregates,
}

struct Aggregator<'p, 'a> {
    partials: Partials<'p, 'a>,
    ids: Vec<RelationId>,
    is_optional: bool,
    has_aggregates: bool,
}

impl Context<'_> {
    pub fn aggregate_eagerly(&mut self, select: &mut Select, unit: &Unit) -> Option<Aggregated> {
        let keys = self.grouping_keys(select).filter(|_| !is_random(select))?;
        let partials = Partials::new(self, unit.exchange, false);
        let mut aggregator =
            Aggregator { partials, ids: unit.from.ids(), is_optional: unit.is_optional, has_aggregates: false };
        let combining = aggregator.rewritten(select, keys)?;
        let (columns, has_aggregates) = (aggregator.partials.columns, aggregator.has_aggregates);

        let keys: Vec<Expr> = columns.iter().filter(|column| column.is_grouping).map(|key| key.expr.clone()).collect();
        // With no key, an empty shard would give a row too.
        let is_safe = !keys.is_empty() && columns.iter().all(|column| self.is_harmless(&column.expr));
        let rows = unit.select([]);
        if !is_safe || !self.leaves_ties(&rows, &keys) {
            return None;
        }
        let fragment = self.fragments.len();
        let copied =
            columns.iter().enumerate().filter_map(|(at, column)| Some((column.expr.as_column()?, (fragment, at))));
        let (copied, reductions): (Vec<_>, _) = (copied.collect(), self.reductions(unit));
        *select = combining;
        self.fill_exchange(select, unit.exchange, partials::delivery(columns, rows, reductions));
        self.origins.extend(copied);
        self.fire("eager aggregation");
        Some(if has_aggregates { Aggregated::Aggregates } else { Aggregated::Keys })
    }

    /// EXISTS and IN ignore repeated rows. As a DISTINCT, their subquery need not fetch those.
    pub fn ignore_repeats(&self, test: &mut Expr) {
        match test {
            Expr::Exists { query, .. } if query.amounts().is_some_and(|amounts| amounts.keeps_first_row()) => {
                if let Some(select) = self.plain_select(query) {
                    select.outputs = vec![Output { expr: Expr::number(1), label: Label::Position(0) }];
                    select.distinct = Distinct::Rows;
                }
            }
            Expr::InQuery { operand, query, .. } if query.limit.is_none() => {
                if let Some(select) = self.plain_select(query)
                    && let Some((sought, found)) = operand.as_column().zip(select.outputs[0].expr.as_column())
                    && self.are_alike(sought, found)
                    && self
                        .tie_break(select, &[Expr::Column(found)], Reach::OneShard)
                        .is_none_or(|more| !more.is_empty())
                {
                    select.distinct = Distinct::Rows;
                }
            }
            _ => {}
        }
    }

    fn plain_select<'q>(&self, query: &'q mut Query) -> Option<&'q mut Select> {
        let is_plain = |select: &&mut Select| {
            select.order_by.is_empty() && select.is_plain() && self.reads_sharded_table(&select.from)
        };
        query.select_mut().filter(|select| self.is_ambitious && is_plain(select))
    }

    /// The shards work it out for rows that the join may drop, so it must not fail on those, as a cast or a division can.
    /// An explicit collation would not outlive the trip.
    fn is_harmless(&self, sent: &Expr) -> bool {
        let is_safe = |expr: &Expr| match expr {
            Expr::Collate(..) => false,
            _ if expr.is_value() || !self.engine.semantics().expressions_may_fail => true,
            Expr::Call(call) => call.groups_rows() || (call.is_among(&TOTAL_FUNCTIONS) && !call.is_user_defined),
            Expr::Binary(_, operator, _) => !matches!(operator, Operator::Divide | Operator::Other(_)),
            Expr::Cast { operand, .. } => operand.is_value(),
            Expr::Special(Special { construct: Construct::AtTimeZone, operands, .. }) => operands[1].is_value(),
            Expr::Special(special) => {
                matches!(special.construct, Construct::TypedLiteral | Construct::IsTrue | Construct::Extract)
            }
            Expr::Column(_)
            | Expr::Star
            | Expr::Nested(_)
            | Expr::Case(_)
            | Expr::Unary(Prefix::Not | Prefix::Plus | Prefix::Minus, _) => true,
            other => matches!(other, Expr::InList { .. } | Expr::Between { .. } | Expr::IsNull { .. }),
        };
        !sent.has_subquery() && sent.exprs().all(is_safe)
    }
}

/// Whether it is NULL when all its columns are.
fn is_null_without_columns(expr: &Expr) -> bool {
    match expr.unnested() {
        Expr::Binary(left, Operator::Plus | Operator::Minus | Operator::Multiply, right) => {
            is_null_without_columns(left) || is_null_without_columns(right)
        }
        Expr::Case(case) => {
            case.branches.iter().map(|[_, result]| result).chain(&case.otherwise).all(is_null_without_columns)
        }
        other => other.as_column().is_some() || other.as_literal(LiteralKind::Null).is_some(),
    }
}

impl Aggregator<'_, '_> {
    fn rewritten(&mut self, select: &Select, keys: Vec<Expr>) -> Option<Select> {
        let own_keys: Vec<Expr> = keys.into_iter().filter(|key| key.reads_any(&self.ids)).collect();
        if !own_keys.iter().all(|key| key.reads_only(&self.ids) && (!self.is_optional || key.as_column().is_some())) {
            return None;
        }
        let (mut combining, mut is_possible) = (Select { from: Vec::new(), filter: None, ..select.clone() }, true);
        combining.substitute(|expr, depth| {
            if own_keys.contains(expr) && (depth == 0 || expr.as_column().is_some()) {
                return Some(self.partials.add(expr.clone(), true));
            }
            let ignores_repeats =
                |call: &Call| (call.is_distinct || call.is_among(&["min", "max"])) && !call.is_user_defined;
            let call =
                aggregate(expr).filter(|call| depth == 0 && (call.reads_any(&self.ids) || !ignores_repeats(call)))?;
            let combination = self.combination(call);
            (self.has_aggregates, is_possible) = (true, is_possible && combination.is_some());
            combination
        });

        let terms: Vec<&Expr> =
            select.filters().into_iter().chain(select.from.joins().into_iter().flat_map(Join::terms)).collect();
        (combining.from, combining.filter) = (select.from.clone(), select.filter.clone());
        combining.from.substitute(|expr, _| self.in_condition(&terms, expr));
        combining.filter.substitute(|expr, _| self.in_condition(&terms, expr));
        (is_possible && !combining.reads_any(&self.ids)).then_some(combining)
    }

    /// Equal strings may differ to a function, so those can only be equated. Equal integers are the same.
    fn in_condition(&mut self, terms: &[&Expr], expr: &Expr) -> Option<Expr> {
        let context = self.partials.context;
        let is_link = expr.equated_columns().is_some_and(|(a, b)| context.are_alike(a, b)) && terms.contains(&expr);
        let mut rewritten = (is_link || context.class_of(expr) == Some(INTEGERS)).then(|| expr.clone())?;
        rewritten.substitute(|operand, _| {
            let is_own = matches!(operand, Expr::Column(column) if self.ids.contains(&column.relation));
            is_own.then(|| self.partials.add(operand.clone(), true))
        });
        Some(rewritten)
    }

    fn combination(&mut self, call: &Call) -> Option<Expr> {
        if call.counts_every_row() {
            // A made-up row of NULLs counts as one.
            let counts = Call::scalar("coalesce", vec![self.partials.add(call.clone().into(), false), Expr::number(1)]);
            return Some(self.partials.context.total_count(counts.into()));
        }
        // Aggregates skip NULLs.
        let skips_made_up_rows = call.args.iter().any(is_null_without_columns);
        (call.reads_only(&self.ids) && (skips_made_up_rows || !self.is_optional)).then_some(())?;
        self.partials.combination(call)
    }
}
