//! MySQL 9 rounds a quotient to the digits that it shows, but goes on calculating with more of an AVG's. So there a sum
//! over a count can stand for an AVG only where the AVG is rounded too.

use sqlparser::ast::*;

use crate::plan::clauses;
use crate::plan::context::Context;
use crate::plan::tree::{self, Col, unnested};

/// Decimal division works out whole words of this many digits, and drops the rest.
const DIGITS_PER_WORD: u64 = 9;

/// Spells out the means that are compared or rounded. Says whether those that are left can be split.
pub(super) fn prepare(context: &Context<'_>, query: &mut Query) -> bool {
    let Some(increment) = context.facts.catalog.rounded_quotient_digits else { return true };
    tree::rewrite(query, |expr, _| {
        for operand in operands_read_in_full(context, expr, increment) {
            spell_out(context, operand, increment);
        }
    });
    let (mut all, mut rounded) = (0, stored_means(context, query, true));
    tree::walk(query, |expr, _| all += usize::from(is_decimal_mean(context, expr)));
    tree::factors(query, |factor| {
        if let TableFactor::Derived { subquery, .. } = factor {
            rounded += stored_means(context, subquery, false);
        }
    });
    all == rounded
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
            let sum = apply(of("sum"), BinaryOperator::Multiply, tree::verbatim(format_args!("{:.20}", 1.0)));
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

/// How many means go straight into a reply, a sort or a grouped derived table, all of which round them.
fn stored_means(context: &Context<'_>, query: &Query, is_stored: bool) -> usize {
    let select = query.body.as_select().filter(|select| is_stored || context.is_grouped(select));
    let outputs = select.map(clauses::outputs).unwrap_or_default();
    let keys = clauses::order_by(query).iter().map(|item| &item.expr);
    outputs.into_iter().chain(keys).map(|expr| means_in(context, expr)).sum()
}

fn means_in(context: &Context<'_>, stored: &Expr) -> usize {
    match unnested(stored) {
        Expr::Subquery(query) => stored_means(context, query, true),
        Expr::Function(call) if matches!(context.function_name(&call.name).as_str(), "coalesce" | "ifnull") => {
            // Beside a value with more digits, more of the mean's would show.
            let is_whole = |arg: &Expr| arg.to_string().parse::<i64>().is_ok();
            match arguments(call)[..] {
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
    context.class(&Col::of(arguments(call).first()?)?)
}

/// The digits after the point of an integer or decimal column, if a mean of it has room for twenty more.
fn scale(class: &str) -> Option<u64> {
    if class == crate::plan::context::INTEGERS {
        return Some(0);
    }
    let (digits, scale) = class.strip_prefix("decimal(")?.split_once(')')?.0.split_once(',')?;
    scale.parse().ok().filter(|scale| *scale <= 10 && digits.parse().is_ok_and(|digits: u64| digits <= 30))
}

fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let args = list.args.iter();
    args.filter_map(|arg| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) = arg { Some(arg) } else { None })
        .collect()
}
