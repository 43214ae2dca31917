//! MySQL goes on calculating with more digits of an AVG than it shows, unless it has stored the value on the way. A sum
//! over a count can differ from it in those digits: MySQL 9 rounds a quotient at once, and no version stores one.

use sqlparser::ast::*;

use crate::plan::clauses;
use crate::plan::context::{Context, INTEGERS};
use crate::plan::tree::{self, Col, unnested};
use crate::sql::Dialect;

/// Decimal division works out whole words of this many digits, and drops the rest.
const DIGITS_PER_WORD: u64 = 9;
/// A sum is given twenty more digits, so that its quotient is not rounded. A decimal has 65, and 30 after the point.
const WIDENED_ONE: &str = "1.00000000000000000000";
const MOST_SCALE: u64 = 10;
const MOST_DIGITS: u64 = 30;

/// Where quotients are rounded, writes each mean that is only compared or rounded as one with the same digits.
pub(super) fn spell_out_compared(context: &Context<'_>, query: &mut Query) {
    if let Some(increment) = context.facts.catalog.rounded_quotient_digits
        && !is_unpredictable(context, query)
    {
        tree::rewrite(query, |expr, _| {
            for operand in operands_read_in_full(context, expr, increment) {
                spell_out(context, operand, increment);
            }
        });
    }
}

/// Whether a sum over a count can stand for every mean.
pub(super) fn can_split(context: &Context<'_>, query: &Query) -> bool {
    let catalog = context.facts.catalog;
    let is_mysql = context.dialect == Dialect::MySql && !catalog.mariadb;
    if !is_mysql || (catalog.rounded_quotient_digits.is_none() && !is_unpredictable(context, query)) {
        return true;
    }
    let count = |test: &dyn Fn(&Expr) -> bool| {
        let mut found = 0;
        tree::walk(query, |expr, _| found += usize::from(test(expr)));
        found
    };
    let (outputs, mut shown) = (shown_values(query), shown_means(context, query));
    tree::factors(query, |factor| {
        let TableFactor::Derived { subquery, .. } = factor else { return };
        let (Some(id), Some(select)) = (tree::relation_id(factor), subquery.body.as_select()) else { return };
        for (alias, output) in clauses::output_aliases(&subquery.body).iter().zip(clauses::outputs(select)) {
            // A condition on it would be pushed down, to where all its digits count.
            let column = Col::new(&id, alias).expr();
            let is_only_shown =
                || count(&|expr| *expr == column) == outputs.iter().filter(|shown| ***shown == column).count();
            let means = means_in(context, output);
            shown += if means > 0 && is_only_shown() { means } else { 0 };
        }
    });
    shown == count(&|expr| is_decimal_mean(context, expr))
}

/// Whether the server may store means before it uses them, or compare them by the digits that they show.
fn is_unpredictable(context: &Context<'_>, query: &Query) -> bool {
    let is_cause = |expr: &Expr, _| match expr {
        Expr::Function(call) => call.over.is_some() || clauses::is_of_distinct(call),
        other => context.is_fixed_float(other),
    };
    let mut has_rollup = false;
    tree::selects(query, |select| has_rollup |= clauses::grouping(select).1);
    has_rollup || tree::any(query, is_cause)
}

/// Operands whose digits count, but not how many of them would be shown.
fn operands_read_in_full<'e>(context: &Context<'_>, expr: &'e mut Expr, increment: u64) -> Vec<&'e mut Expr> {
    use BinaryOperator::*;
    match expr {
        Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } => vec![left, right],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if context.function_name(name) == "round"
                && list
                    .args
                    .get(1)
                    .is_none_or(|places| places.to_string().parse().is_ok_and(|n: u64| n <= increment)) =>
        {
            match list.args.first_mut() {
                Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(value))) => vec![value],
                _ => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}

fn spell_out(context: &Context<'_>, expr: &mut Expr, increment: u64) {
    match expr {
        Expr::Nested(inner) => spell_out(context, inner, increment),
        Expr::Function(call) if is_mean(context, call) => {
            let Some(scale) = class_of_argument(context, call).and_then(scale) else { return };
            let digits = (scale + increment).next_multiple_of(DIGITS_PER_WORD);
            let of = |name| Expr::Function(Function { name: ObjectName::from(vec![Ident::new(name)]), ..call.clone() });
            let apply = |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
            let sum = apply(of("sum"), BinaryOperator::Multiply, tree::verbatim(WIDENED_ONE));
            let mean = apply(sum, BinaryOperator::Divide, of("count"));
            *expr = tree::call("truncate", vec![mean, tree::verbatim(digits)]);
        }
        Expr::Subquery(query) => {
            if let SetExpr::Select(select) = &mut *query.body
                && let [SelectItem::ExprWithAlias { expr, .. }] = &mut select.projection[..]
            {
                spell_out(context, expr, increment);
            }
        }
        _ => {}
    }
}

/// What goes straight into a reply or a sort, both of which round it.
fn shown_values(query: &Query) -> Vec<&Expr> {
    let outputs = query.body.as_select().map(clauses::outputs).unwrap_or_default();
    outputs.into_iter().chain(clauses::order_by(query).iter().map(|item| &item.expr)).map(unnested).collect()
}

fn shown_means(context: &Context<'_>, query: &Query) -> usize {
    shown_values(query).into_iter().map(|expr| means_in(context, expr)).sum()
}

fn means_in(context: &Context<'_>, shown: &Expr) -> usize {
    match unnested(shown) {
        Expr::Subquery(query) => shown_means(context, query),
        Expr::Function(call) if matches!(context.function_name(&call.name).as_str(), "coalesce" | "ifnull") => {
            // Beside a value with more digits, more of the mean's would show.
            let is_whole = |arg: &Expr| arg.to_string().parse::<i64>().is_ok();
            match clauses::arguments(call)[..] {
                [first, default] if is_whole(default) => means_in(context, first),
                _ => 0,
            }
        }
        other => usize::from(is_decimal_mean(context, other)),
    }
}

fn is_mean(context: &Context<'_>, call: &Function) -> bool {
    call.over.is_none() && context.function_name(&call.name) == "avg"
}

fn is_decimal_mean(context: &Context<'_>, expr: &Expr) -> bool {
    let is_float = |class: &str| class.starts_with("double") || class.starts_with("float");
    matches!(expr, Expr::Function(call) if is_mean(context, call) && !class_of_argument(context, call).is_some_and(is_float))
}

fn class_of_argument<'c>(context: &'c Context<'_>, call: &Function) -> Option<&'c str> {
    context.class(&Col::of(clauses::arguments(call).first()?)?)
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
