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

use super::gather::Unit;
use super::groups::{aggregate, grouping_keys};
use super::partials::{self, Partial, Partials};
use super::{Splitter, part_table};
use crate::plan::clauses;
use crate::plan::context::Context;
use crate::plan::tree::{self, Col, unnested};
use crate::plan::unique::Reach;
use crate::sql::Volatility;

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
        if !can_merge_rows(context, unit, &columns) {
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
        let context = &*self.context;
        let (query, sought) = match test {
            Expr::Exists { subquery, .. } => (subquery, None),
            Expr::In { expr, target: InTarget::Subquery(query), .. } => (query, Some(Col::of(expr))),
            _ => return,
        };
        let is_whole = match sought {
            None => super::Amounts::of(query).is_some_and(|amounts| amounts.keeps_first_row()),
            Some(_) => !clauses::is_limited(query),
        };
        let SetExpr::Select(select) = &mut *query.body else { return };
        let is_plain = is_whole && query.order_by.is_none() && context.is_plain(select);
        if !self.is_ambitious || !is_plain || !context.reads_sharded_table(&select.from) {
            return;
        }
        let outputs: Vec<Expr> = clauses::outputs(select).into_iter().map(|expr| unnested(expr).clone()).collect();
        match sought.map(|sought| sought.zip(outputs.first().and_then(Col::of))) {
            None => select.projection = vec![tree::item(tree::verbatim("1"), crate::sql::column_name(0))],
            Some(Some((a, b))) if context.are_alike(&a, &b) && !is_unique(context, select, &outputs) => {}
            Some(_) => return,
        }
        select.distinct = Some(Distinct::Distinct);
    }
}

fn can_merge_rows(context: &Context<'_>, unit: &Unit, columns: &[Partial]) -> bool {
    let keys: Vec<Expr> = columns.iter().filter(|column| column.is_grouping).map(|key| key.expr.clone()).collect();
    let has_subquery = columns.iter().any(|column| tree::has_subquery(&column.expr));
    let SetExpr::Select(mut rows) = tree::select(Some(Vec::new()), part_table(&unit.name)) else { return false };
    (rows.from, rows.selection) = (unit.from.clone(), clauses::conjunction(unit.filters.iter().cloned()));
    !keys.is_empty() && !has_subquery && !is_unique(context, &rows, &keys)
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
        if is_count && call.filter.is_none() && ["*", "1"].contains(&list.to_string().as_str()) {
            let count = self.partials.add(Expr::Function(call.clone()), false).expr();
            // A made-up row of NULLs counts as one.
            return Some(partials::total_count(context.dialect, format_args!("COALESCE({count}, 1)")));
        }
        // Of a made-up row, a column is NULL, which aggregates skip. An expression might not be.
        let is_column = |arg: &FunctionArg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) if Col::of(arg).is_some());
        let skips_made_up_rows = call.filter.is_none() && list.args.iter().all(is_column);
        (self.reads_only_own(call) && (skips_made_up_rows || !self.is_optional)).then_some(())?;
        self.partials.combination(call)
    }

    fn ignores_repeats(&self, call: &Function) -> bool {
        let context = self.partials.context;
        let is_distinct = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        let is_extreme = matches!(context.function_name(&call.name).as_str(), "min" | "max");
        (is_distinct || is_extreme) && context.function(&call.name).is_some_and(|function| !function.user_defined)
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
