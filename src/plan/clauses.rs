//! The clauses of a bound SELECT, as lists that are easy to go through.

use sqlparser::ast::*;

use super::tree::{self, Col, unnested};

pub(super) fn outputs(select: &Select) -> Vec<&Expr> {
    let items = select.projection.iter();
    items.filter_map(|item| if let SelectItem::ExprWithAlias { expr, .. } = item { Some(expr) } else { None }).collect()
}

pub(super) fn output_aliases(body: &SetExpr) -> Vec<String> {
    let alias = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        _ => None,
    };
    match body {
        SetExpr::Select(select) => select.projection.iter().filter_map(alias).collect(),
        SetExpr::Query(query) => output_aliases(&query.body),
        SetExpr::SetOperation { left, .. } => output_aliases(left),
        _ => Vec::new(),
    }
}

/// What an ORDER BY or GROUP BY item stands for.
pub(super) fn resolved<'a>(select: &'a Select, item: &'a Expr) -> &'a Expr {
    unnested(tree::ordinal_of(item).and_then(|index| outputs(select).get(index).copied()).unwrap_or(item))
}

pub(super) fn sort_exprs(select: &Select) -> Vec<Expr> {
    select.sort_by.iter().map(|item| resolved(select, &item.expr).clone()).collect()
}

pub(super) fn order_by(query: &Query) -> &[OrderByExpr] {
    match &query.order_by {
        Some(OrderBy { kind: OrderByKind::Expressions(items), .. }) => items,
        _ => &[],
    }
}

pub(super) fn take_order_by(query: &mut Query) -> Vec<OrderByExpr> {
    match query.order_by.take() {
        Some(OrderBy { kind: OrderByKind::Expressions(items), .. }) => items,
        _ => Vec::new(),
    }
}

pub(super) fn set_order_by(query: &mut Query, items: Vec<OrderByExpr>) {
    query.order_by =
        (!items.is_empty()).then_some(OrderBy { kind: OrderByKind::Expressions(items), interpolate: None });
}

pub(super) fn is_limited(query: &Query) -> bool {
    query.limit_clause.is_some() || query.fetch.is_some()
}

pub(super) fn is_distinct(select: &Select) -> bool {
    matches!(select.distinct, Some(Distinct::Distinct | Distinct::On(_)))
}

/// The grouping expressions, and whether some rows are grouped by only a few of them, as with ROLLUP.
pub(super) fn grouping(select: &Select) -> (Vec<&Expr>, bool) {
    let GroupByExpr::Expressions(items, modifiers) = &select.group_by else { return (Vec::new(), true) };
    let (mut exprs, mut has_sets) = (Vec::new(), !modifiers.is_empty());
    for item in items {
        match item {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                exprs.extend(sets.iter().flatten());
                has_sets = true;
            }
            Expr::Tuple(members) => {
                exprs.extend(members);
                has_sets |= members.is_empty();
            }
            _ => exprs.push(item),
        }
    }
    (exprs.into_iter().map(|item| resolved(select, item)).collect(), has_sets)
}

/// The grouping expressions that no ROLLUP or other grouping set leaves out.
pub(super) fn always_grouped(select: &Select) -> Vec<&Expr> {
    let GroupByExpr::Expressions(items, modifiers) = &select.group_by else { return Vec::new() };
    let mut exprs = Vec::new();
    for item in items.iter().filter(|_| modifiers.is_empty()) {
        match item {
            Expr::Rollup(_) | Expr::Cube(_) => {}
            Expr::GroupingSets(sets) => {
                exprs.extend(sets.iter().take(1).flatten().filter(|expr| sets.iter().all(|set| set.contains(expr))))
            }
            Expr::Tuple(members) => exprs.extend(members),
            _ => exprs.push(item),
        }
    }
    exprs.into_iter().map(|item| resolved(select, item)).collect()
}

/// Every expression that is evaluated after FROM and WHERE. While a query is split, its ORDER BY is in `sort_by`.
pub(super) fn after_where(select: &Select) -> Vec<&Expr> {
    let mut exprs = outputs(select);
    exprs.extend(grouping(select).0);
    exprs.extend(select.having.iter().chain(select.sort_by.iter().map(|item| &item.expr)));
    if let Some(Distinct::On(items)) = &select.distinct {
        exprs.extend(items);
    }
    for NamedWindowDefinition(_, window) in &select.named_window {
        if let NamedWindowExpr::WindowSpec(spec) = window {
            exprs.extend(spec.partition_by.iter().chain(spec.order_by.iter().map(|item| &item.expr)));
            for bound in spec.window_frame.iter().flat_map(|frame| frame.end_bound.iter().chain([&frame.start_bound])) {
                if let WindowFrameBound::Preceding(Some(distance)) | WindowFrameBound::Following(Some(distance)) = bound
                {
                    exprs.push(distance);
                }
            }
        }
    }
    exprs
}

pub(super) fn windows(select: &Select) -> Vec<WindowType> {
    let mut found = Vec::new();
    for expr in after_where(select) {
        tree::walk(expr, |expr, depth| match expr {
            Expr::Function(Function { over: Some(window), .. }) if depth == 0 => found.push(window.clone()),
            _ => {}
        });
    }
    found
}

/// The terms of an AND. Where the parser's idea of precedence might not be the engine's, the condition stays whole.
pub(super) fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut terms, mut open) = (Vec::new(), vec![condition]);
    while let Some(expr) = open.pop() {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => open.extend([&**right, &**left]),
            term => terms.push(term),
        }
    }
    if terms.len() > 1 && terms.iter().any(|term| has_loose_or(term)) {
        return vec![condition];
    }
    terms
        .into_iter()
        .flat_map(|term| if let Expr::Nested(inner) = term { conjuncts(inner) } else { vec![term] })
        .collect()
}

/// The terms of an OR.
pub(super) fn disjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut terms, mut open) = (Vec::new(), vec![condition]);
    while let Some(expr) = open.pop() {
        match unnested(expr) {
            Expr::BinaryOp { left, op: BinaryOperator::Or, right } => open.extend([&**right, &**left]),
            term => terms.push(term),
        }
    }
    terms
}

/// Whether the printed term has an OR or XOR outside all parentheses and quotes.
fn has_loose_or(term: &Expr) -> bool {
    let (mut text, mut quote, mut depth) = (term.to_string(), None, 0);
    text.retain(|char| {
        let was_quoted = quote.is_some();
        quote = if was_quoted { quote.filter(|open| *open != char) } else { "'\"`".contains(char).then_some(char) };
        !was_quoted
    });
    text.split(' ').any(|word| {
        depth += word.matches('(').count() as isize - word.matches(')').count() as isize;
        let word = word.trim_matches(['(', ')', ',']);
        depth += isize::from(word == "CASE") - isize::from(word == "END");
        depth <= 0 && matches!(word, "OR" | "XOR")
    })
}

pub(super) fn conjunction(terms: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    chain(terms, BinaryOperator::And)
}

pub(super) fn disjunction(terms: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    chain(terms, BinaryOperator::Or)
}

fn chain(terms: impl IntoIterator<Item = Expr>, op: BinaryOperator) -> Option<Expr> {
    let join = |left, right| Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) };
    terms.into_iter().map(|term| tree::enclosed(&term)).reduce(join)
}

pub(super) fn filters(select: &Select) -> Vec<&Expr> {
    select.selection.iter().flat_map(conjuncts).collect()
}

pub(super) fn from_and_where(from: &[TableWithJoins], filter: Option<&Expr>) -> String {
    let from: Vec<String> = from.iter().map(ToString::to_string).collect();
    format!("FROM {} WHERE {}", from.join(", "), filter.map_or_else(|| "1 = 1".to_owned(), ToString::to_string))
}

pub(super) fn equation(left: Expr, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::Eq, right: Box::new(right) }
}

pub(super) fn equated(term: &Expr) -> Option<(&Expr, &Expr)> {
    match unnested(term) {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => Some((unnested(left), unnested(right))),
        _ => None,
    }
}

pub(super) fn equated_columns(term: &Expr) -> Option<(Col, Col)> {
    equated(term).and_then(|(left, right)| Col::of(left).zip(Col::of(right)))
}

/// Which sides of a join keep their unmatched rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keeps {
    Neither,
    Left,
    Right,
    Both,
}

/// Nothing for the joins of other dialects, which binding refuses.
pub(super) fn join_parts(operator: &mut JoinOperator) -> Option<(Keeps, &mut JoinConstraint)> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => Some((Keeps::Neither, on)),
        Left(on) | LeftOuter(on) => Some((Keeps::Left, on)),
        Right(on) | RightOuter(on) => Some((Keeps::Right, on)),
        FullOuter(on) => Some((Keeps::Both, on)),
        _ => None,
    }
}

/// A bound join's kind, and the terms of its condition.
pub(super) fn join_terms(join: &Join) -> (Keeps, Vec<Expr>) {
    match join_parts(&mut join.join_operator.clone()) {
        Some((keeps, JoinConstraint::On(condition))) => (keeps, conjuncts(condition).into_iter().cloned().collect()),
        Some((keeps, _)) => (keeps, Vec::new()),
        None => (Keeps::Both, Vec::new()),
    }
}

/// The tables, derived tables and functions of a FROM clause, and its joins, in order.
pub(super) fn leaves_and_joins(from: &[TableWithJoins]) -> (Vec<&TableFactor>, Vec<&Join>) {
    let (mut leaves, mut joins) = (Vec::new(), Vec::new());
    for chain in from {
        joins.extend(&chain.joins);
        for factor in [&chain.relation].into_iter().chain(chain.joins.iter().map(|join| &join.relation)) {
            if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
                let (inner_leaves, inner_joins) = leaves_and_joins(std::slice::from_ref(table_with_joins));
                leaves.extend(inner_leaves);
                joins.extend(inner_joins);
            } else {
                leaves.push(factor);
            }
        }
    }
    (leaves, joins)
}

pub(super) fn leaves_mut(from: &mut [TableWithJoins]) -> Vec<&mut TableFactor> {
    let mut leaves = Vec::new();
    for chain in from {
        for factor in [&mut chain.relation].into_iter().chain(chain.joins.iter_mut().map(|join| &mut join.relation)) {
            match factor {
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    leaves.extend(leaves_mut(std::slice::from_mut(table_with_joins)))
                }
                leaf => leaves.push(leaf),
            }
        }
    }
    leaves
}

pub(super) fn leaf_ids(from: &[TableWithJoins]) -> Vec<String> {
    leaves_and_joins(from).0.into_iter().filter_map(tree::relation_id).collect()
}

/// As in `count(DISTINCT x)`.
pub(super) fn is_of_distinct(call: &Function) -> bool {
    matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
}

/// The arguments that are plain expressions.
pub(super) fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let args = list.args.iter();
    args.filter_map(|arg| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) = arg { Some(arg) } else { None })
        .collect()
}
