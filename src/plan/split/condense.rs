//! Has the shards group one side of a join, or the rows of a correlated subquery, so that only partial groups move.
//!
//! ```text
//! SELECT p.id, COUNT(i.id) FROM products p LEFT JOIN items i ON i.product = p.id GROUP BY p.id
//!
//! on every shard:   SELECT i.product, COUNT(i.id) FROM items i GROUP BY i.product
//! on one shard:     SELECT p.id, COALESCE(SUM(c1), 0) FROM products p LEFT JOIN part ON c0 = p.id GROUP BY p.id
//! ```
//!
//! Rows may be merged only if the rest of the query cannot tell them apart. So each safe use of the unit's columns is
//! rewritten, and if any other use is left, its rows are gathered as they are.

use sqlparser::ast::*;

use super::Splitter;
use super::gather::Unit;
use super::groups::{aggregate, grouping_keys};
use super::partials::{self, Partials};
use crate::plan::clauses;
use crate::plan::context::Context;
use crate::plan::text::Amounts;
use crate::plan::tree::{self, Col, unnested};
use crate::plan::unique::Reach;
use crate::sql::{Dialect, Volatility, column_name};

/// PostgreSQL's functions that take any value of their type.
const TOTAL_FUNCTIONS: [&str; 8] = ["coalesce", "nullif", "greatest", "least", "abs", "lower", "upper", "date_trunc"];

/// What a condensed unit's rows hold.
#[derive(PartialEq, Eq)]
pub(super) enum Condensed {
    Keys,
    /// Each counts once for every row that it joins, so no other unit's rows may be merged afterwards.
    Aggregates,
}

struct Condenser<'p, 'a> {
    partials: Partials<'p, 'a>,
    ids: Vec<String>,
    /// An outer join may make up a row of NULLs for it, which the shards never see.
    is_optional: bool,
    has_aggregates: bool,
}

impl Splitter<'_, '_> {
    pub(super) fn condense(&mut self, select: &mut Select, unit: &Unit) -> Option<Condensed> {
        let context = &*self.context;
        let keys = grouping_keys(context, select).filter(|_| context.volatility(&*select) != Volatility::Random)?;
        let part = self.parts.len();
        let mut condenser = Condenser {
            partials: self.new_partials(&unit.name, false),
            ids: clauses::leaf_ids(&unit.from),
            is_optional: unit.is_optional,
            has_aggregates: false,
        };
        let finishing = condenser.rewritten(select, keys)?;
        let Condenser { partials: Partials { columns, .. }, has_aggregates, .. } = condenser;
        let keys: Vec<Expr> = columns.iter().filter(|column| column.is_grouping).map(|key| key.expr.clone()).collect();
        // With no key, an empty shard would give a row too.
        let is_safe = !keys.is_empty() && columns.iter().all(|column| is_harmless(context, &column.expr));
        if !is_safe || !is_worthwhile(context, unit, &keys) {
            return None;
        }
        let source = partials::source(&columns, unit.rest(), self.narrowings(unit));
        self.add_partials(&unit.name, source, &columns);
        let copied = columns.iter().enumerate().filter_map(|(at, column)| Some((Col::of(&column.expr)?, (part, at))));
        self.origins.extend(copied);
        *select = finishing;
        Some(if has_aggregates { Condensed::Aggregates } else { Condensed::Keys })
    }

    /// EXISTS and IN ignore repeated rows. As a DISTINCT, their subquery need not fetch those.
    pub(super) fn ignore_repeats(&self, test: &mut Expr) {
        match test {
            Expr::Exists { subquery, .. } if Amounts::of(subquery).is_some_and(|amounts| amounts.keeps_first_row()) => {
                if let Some(select) = self.plain_select(subquery) {
                    select.projection = vec![tree::item(tree::verbatim("1"), column_name(0))];
                    select.distinct = Some(Distinct::Distinct);
                }
            }
            Expr::In { expr, target: InTarget::Subquery(query), .. } => self.ignore_repeats_among(expr, query),
            _ => {}
        }
    }

    pub(super) fn ignore_repeats_among(&self, sought: &Expr, query: &mut Query) {
        if !clauses::is_limited(query)
            && let Some(select) = self.plain_select(query)
            && let Some((sought, found)) = Col::of(sought).zip(Col::of(clauses::outputs(select)[0]))
            && self.context.are_alike(&sought, &found)
            && !is_unique(self.context, select, &[found.expr()])
        {
            select.distinct = Some(Distinct::Distinct);
        }
    }

    fn plain_select<'q>(&self, query: &'q mut Query) -> Option<&'q mut Select> {
        let SetExpr::Select(select) = &mut *query.body else { return None };
        let is_plain = query.order_by.is_none() && self.context.is_plain(select);
        (self.is_ambitious && is_plain && self.context.reads_sharded_table(&select.from)).then_some(select)
    }
}

/// Whether the groups could be fewer than the rows.
fn is_worthwhile(context: &Context<'_>, unit: &Unit, keys: &[Expr]) -> bool {
    let rows = tree::rows_of(unit.from.clone(), clauses::conjunction(unit.filters.iter().cloned()));
    !is_unique(context, &rows, keys)
}

/// The shards work it out for rows that the join may drop, so it must not fail on those, as a cast or a division can.
/// An explicit collation would not outlive the trip.
fn is_harmless(context: &Context<'_>, sent: &Expr) -> bool {
    use BinaryOperator::*;
    let is_harmful = |expr: &Expr, _| match expr {
        Expr::Collate { .. } => true,
        Expr::CompoundIdentifier(_) => false,
        _ if context.dialect != Dialect::Postgres => false,
        Expr::Function(call) => {
            !context.is_aggregate(call) && !TOTAL_FUNCTIONS.contains(&context.function_name(&call.name).as_str())
        }
        Expr::BinaryOp { op, .. } => {
            !matches!(op, Plus | Minus | Multiply | Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
        }
        Expr::Cast { expr, .. } => !matches!(**expr, Expr::Value(_)),
        Expr::Value(_) | Expr::TypedString(_) | Expr::Nested(_) | Expr::UnaryOp { .. } | Expr::Case { .. } => false,
        Expr::In { .. } | Expr::Between { .. } | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) => false,
        Expr::AtTimeZone { time_zone, .. } => !matches!(**time_zone, Expr::Value(_)),
        other => !matches!(other, Expr::Extract { .. }),
    };
    !tree::has_subquery(sent) && !tree::any(sent, is_harmful)
}

/// Whether it is NULL when all its columns are.
fn is_null_without_columns(expr: &Expr) -> bool {
    use BinaryOperator::*;
    match unnested(expr) {
        Expr::BinaryOp { left, op: Plus | Minus | Multiply, right } => {
            [left, right].iter().any(|operand| is_null_without_columns(operand))
        }
        Expr::Case { conditions, else_result, .. } => {
            conditions.iter().map(|when| &when.result).chain(else_result.as_deref()).all(is_null_without_columns)
        }
        Expr::Value(literal) => literal.value == Value::Null,
        other => Col::of(other).is_some(),
    }
}

fn is_unique(context: &Context<'_>, select: &Select, keys: &[Expr]) -> bool {
    context.tie_break(select, keys, Reach::OneShard).is_some_and(|further| further.is_empty())
}

impl Condenser<'_, '_> {
    fn rewritten(&mut self, select: &Select, keys: Vec<Expr>) -> Option<Select> {
        let own_keys: Vec<Expr> = keys.into_iter().filter(|key| self.reads_own(key)).collect();
        if !own_keys.iter().all(|key| self.can_send(key)) {
            return None;
        }
        let mut finishing = Select { from: Vec::new(), selection: None, ..select.clone() };
        let mut is_possible = true;
        tree::rewrite(&mut finishing, |expr, depth| is_possible &= self.in_groups(&own_keys, expr, depth).is_some());
        let (_, joins) = clauses::leaves_and_joins(&select.from);
        let on = joins.into_iter().flat_map(|join| clauses::join_terms(join).1);
        let terms: Vec<Expr> = clauses::filters(select).into_iter().cloned().chain(on).collect();
        (finishing.from, finishing.selection) = (select.from.clone(), select.selection.clone());
        tree::rewrite(&mut finishing.from, |expr, _| self.in_conditions(&terms, expr));
        tree::rewrite(&mut finishing.selection, |expr, _| self.in_conditions(&terms, expr));
        (is_possible && !self.reads_own(&finishing)).then_some(finishing)
    }

    /// Equal strings may differ to a function, so those can only be equated. Equal integers are the same.
    fn in_conditions(&mut self, terms: &[Expr], expr: &mut Expr) {
        let context = self.partials.context;
        let is_link =
            clauses::equated_columns(expr).is_some_and(|(a, b)| context.are_alike(&a, &b)) && terms.contains(expr);
        if is_link || Col::of(expr).is_some_and(|col| context.is_integer(&col)) {
            tree::rewrite(expr, |operand, _| {
                if Col::of(operand).is_some_and(|col| self.ids.contains(&col.relation)) {
                    *operand = self.partials.add(unnested(operand).clone(), true).expr();
                }
            });
        }
    }

    fn in_groups(&mut self, own_keys: &[Expr], expr: &mut Expr, depth: usize) -> Option<()> {
        if own_keys.contains(expr) && (depth == 0 || Col::of(expr).is_some()) {
            *expr = self.partials.add(expr.clone(), true).expr();
        } else if let Some(call) = aggregate(self.partials.context, expr).filter(|_| depth == 0)
            && (self.reads_own(call) || !self.ignores_repeats(call))
        {
            *expr = tree::verbatim(self.combination(call)?);
            self.has_aggregates = true;
        }
        Some(())
    }

    fn combination(&mut self, call: &Function) -> Option<String> {
        let context = self.partials.context;
        let FunctionArguments::List(list) = &call.args else { return None };
        let is_count = context.function_name(&call.name) == "count" && !context.function(&call.name)?.user_defined;
        if is_count && call.filter.is_none() && ["*", "1", ""].contains(&list.to_string().as_str()) {
            let count = self.partials.add(Expr::Function(call.clone()), false).expr();
            // A made-up row of NULLs counts as one.
            return Some(partials::total_count(context.dialect, format_args!("COALESCE({count}, 1)")));
        }
        // Aggregates skip NULLs.
        let skips_made_up_rows = clauses::arguments(call).into_iter().any(is_null_without_columns);
        (self.reads_only_own(call) && (skips_made_up_rows || !self.is_optional)).then_some(())?;
        self.partials.combination(call)
    }

    fn ignores_repeats(&self, call: &Function) -> bool {
        let context = self.partials.context;
        let is_extreme = matches!(context.function_name(&call.name).as_str(), "min" | "max");
        (clauses::is_of_distinct(call) || is_extreme)
            && context.function(&call.name).is_some_and(|function| !function.user_defined)
    }

    fn can_send(&self, key: &Expr) -> bool {
        self.reads_only_own(key) && (!self.is_optional || Col::of(key).is_some())
    }

    fn reads_own(&self, node: &impl Visit) -> bool {
        tree::free_columns(node).iter().any(|col| self.ids.contains(&col.relation))
    }

    fn reads_only_own(&self, node: &impl Visit) -> bool {
        tree::free_columns(node).iter().all(|col| self.ids.contains(&col.relation))
    }
}
