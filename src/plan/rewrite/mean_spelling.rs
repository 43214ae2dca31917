//! MySQL goes on calculating with more digits of an AVG than it shows, unless it has stored the value on the way. A sum
//! over a count can differ from it in those digits: MySQL 9 rounds a quotient at once, and no version stores one.

use crate::plan::context::Context;
use crate::plan::tree::*;

/// Decimal division works out whole words of this many digits, and drops the rest.
const DIGITS_PER_WORD: u64 = 9;
/// A sum is given twenty more digits, so that its quotient is not rounded. A decimal has 65, and 30 after the point.
const WIDENED_ONE: &str = "1.00000000000000000000";
const MOST_SCALE: u64 = 10;
const MOST_DIGITS: u64 = 30;

impl Context<'_> {
    /// Where quotients are rounded, writes each mean that is only compared or rounded as one with the same digits.
    pub fn spell_out_means(&mut self, query: &mut Query) {
        let Some(increment) = self.facts.catalog.rounded_quotient_digits else { return };
        if self.is_ambitious && !self.has_unpredictable_means(query) {
            query.edit_exprs(|expr, _| {
                operands_read_in_full(expr, increment)
                    .into_iter()
                    .for_each(|operand| self.spell_out(operand, increment));
                Flow::Enter
            });
        }
    }

    /// Whether a sum over a count can stand for every mean.
    pub fn can_split_means(&self, query: &Query) -> bool {
        let is_rounded = self.facts.catalog.rounded_quotient_digits.is_some();
        if !self.engine.semantics().stores_means || (!is_rounded && !self.has_unpredictable_means(query)) {
            return true;
        }
        let (outputs, mut shown) = (shown_values(query), self.shown_means(query));
        for leaf in query.all_leaves() {
            let Some(select) = leaf.query().and_then(Query::select) else { continue };
            for (at, output) in select.output_exprs().into_iter().enumerate() {
                // A condition on it would be pushed down, to where all its digits count.
                let is_it = |expr: &&Expr| **expr == Expr::Column(leaf.relation.column(at));
                let is_only_shown =
                    || query.exprs().filter(is_it).count() == outputs.iter().copied().filter(is_it).count();
                let means = self.means_in(output);
                shown += if means > 0 && is_only_shown() { means } else { 0 };
            }
        }
        shown == query.exprs().filter(|expr| self.is_decimal_mean(expr)).count()
    }

    /// Whether the server may store means before it uses them, or compare them by the digits that they show.
    fn has_unpredictable_means(&self, query: &Query) -> bool {
        query.queries().filter_map(Query::select).any(Select::has_grouping_sets)
            || query.calls().any(|call| call.over.is_some() || call.is_distinct)
            || query.exprs().any(|expr| self.is_fixed_float(expr))
    }

    fn spell_out(&mut self, expr: &mut Expr, increment: u64) {
        match expr {
            Expr::Nested(inner) => self.spell_out(inner, increment),
            Expr::Call(call) if is_mean(call) => {
                let Some(scale) = self.class_of_argument(call).and_then(scale) else { return };
                let digits = (scale + increment).next_multiple_of(DIGITS_PER_WORD);
                let sum = Expr::from(call.renamed("sum")).binary(Operator::Multiply, Expr::number(WIDENED_ONE));
                let mean = sum.binary(Operator::Divide, call.renamed("count").into());
                *expr = Call::scalar("truncate", vec![mean, Expr::number(digits)]).into();
                self.fire("mean spelling");
            }
            Expr::Subquery(query) => {
                if let Some([only]) = query.select_mut().map(|select| &mut select.outputs[..]) {
                    self.spell_out(&mut only.expr, increment);
                }
            }
            _ => {}
        }
    }

    fn shown_means(&self, query: &Query) -> usize {
        shown_values(query).into_iter().map(|expr| self.means_in(expr)).sum()
    }

    fn means_in(&self, shown: &Expr) -> usize {
        match shown.unnested() {
            Expr::Subquery(query) => self.shown_means(query),
            Expr::Call(call) if call.is_among(&["coalesce", "ifnull"]) => match &call.args[..] {
                // Beside a value with more digits, more of the mean's would show.
                [first, default] if whole_number(default).is_some() => self.means_in(first),
                _ => 0,
            },
            other => usize::from(self.is_decimal_mean(other)),
        }
    }

    fn is_decimal_mean(&self, expr: &Expr) -> bool {
        let is_float = |class: &str| class.starts_with("double") || class.starts_with("float");
        expr.as_call().is_some_and(|call| is_mean(call) && !self.class_of_argument(call).is_some_and(is_float))
    }

    fn class_of_argument(&self, call: &Call) -> Option<&str> {
        self.class_of(call.args.first()?)
    }
}

/// Operands whose digits count, but not how many of them would be shown.
fn operands_read_in_full(expr: &mut Expr, increment: u64) -> Vec<&mut Expr> {
    let are_shown = |places: &Expr| whole_number(places).is_some_and(|places| (0..=increment as i64).contains(&places));
    match expr {
        Expr::Binary(left, operator, right) if operator.is_comparison() => vec![left, right],
        Expr::Between { operand, low, high, .. } => vec![operand, low, high],
        Expr::Call(call) if call.name == "round" && call.args.get(1).is_none_or(are_shown) => {
            call.args.iter_mut().take(1).collect()
        }
        _ => Vec::new(),
    }
}

/// What goes straight into a reply or a sort, both of which round it.
fn shown_values(query: &Query) -> Vec<&Expr> {
    let outputs = query.select().map(Select::output_exprs).unwrap_or_default();
    outputs.into_iter().chain(query.order_by().iter().map(|item| item.expr.unnested())).collect()
}

fn whole_number(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Unary(Prefix::Minus, operand) => whole_number(operand)?.checked_neg(),
        other => other.as_literal(LiteralKind::Number)?.parse().ok(),
    }
}

fn is_mean(call: &Call) -> bool {
    call.over.is_none() && call.name == "avg"
}

/// The digits after the point of an integer or decimal column, if its sum can be widened.
fn scale(class: &str) -> Option<u64> {
    if class == INTEGERS {
        return Some(0);
    }
    let (digits, scale) = class.strip_prefix("decimal(")?.split_once(')')?.0.split_once(',')?;
    scale
        .parse()
        .ok()
        .filter(|scale| *scale <= MOST_SCALE && digits.parse().is_ok_and(|digits: u64| digits <= MOST_DIGITS))
}
