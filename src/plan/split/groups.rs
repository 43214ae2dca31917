//! Has the shards group the rows of a whole FROM clause.
//!
//! ```text
//! SELECT g, AVG(v) FROM t GROUP BY g
//!
//! on every shard:   SELECT g, SUM(v), COUNT(v) FROM t GROUP BY g
//! on one shard:     SELECT c0, SUM(c1) / SUM(c2) FROM part GROUP BY c0
//! ```

use sqlparser::ast::*;

use super::partials::{self, Partial, Partials};
use super::{Splitter, part_table};
use crate::plan::clauses;
use crate::plan::context::Context;
use crate::plan::spread::Term;
use crate::plan::tree::{self, Col, cast_to_text, unnested};
use crate::sql::Dialect;

impl Splitter<'_, '_> {
    pub(super) fn groups(&mut self, select: &mut Select) -> bool {
        let name = self.next_name();
        let Some((finishing, columns)) = self.partials(select, &name) else { return false };
        let rest = clauses::from_and_where(&select.from, select.selection.as_ref());
        let source = partials::source(&columns, rest, Vec::new());
        let part = self.add_partials(&name, source, &columns);
        (part.is_groups, part.is_one_row_each) = (true, columns.iter().all(|column| !column.is_grouping));
        *select = finishing;
        true
    }

    fn partials(&self, select: &Select, name: &str) -> Option<(Select, Vec<Partial>)> {
        let context = &*self.context;
        let keys = grouping_keys(context, select)?;
        let placed = context
            .source(&select.from, &clauses::filters(select), &[])
            .ok()
            .filter(|placed| placed.groups.len() == 1)?;
        let (ids, pins) = (clauses::leaf_ids(&select.from), placed.pins());
        let is_pin =
            |arg: &Expr| Col::of(arg).map(Term::Column).is_some_and(|term| pins.iter().any(|pin| pin.value == term));
        let spans_shards = |expr: &Expr, depth| match expr {
            Expr::Function(call) if depth == 0 => {
                clauses::is_of_distinct(call) && !clauses::arguments(call).into_iter().any(is_pin)
            }
            _ => false,
        };
        // Under ROLLUP, one value can be in several of the groups that are added up.
        let sums_distinct = !clauses::grouping(select).1 && !tree::any(select, spans_shards);
        let mut partials = self.new_partials(name, sums_distinct);
        for key in &keys {
            partials.add(key.clone(), true);
        }
        let mut finishing = Select { from: Vec::new(), selection: None, ..select.clone() };
        let mut is_possible = true;
        tree::rewrite(&mut finishing, |expr, depth| {
            is_possible &= replace(&mut partials, &ids, &keys, expr, depth).is_some()
        });
        finishing.from = vec![tree::alone(part_table(name))];
        let sent: Vec<Expr> =
            partials.columns.iter().map(|column| column.expr.clone()).chain(select.selection.clone()).collect();
        let is_local = partials.columns.iter().all(|column| context.check_subqueries(&column.expr, &pins).is_ok());
        let stands_alone = tree::free_columns(&select.from).is_empty()
            && tree::free_columns(&sent).iter().all(|col| ids.contains(&col.relation));
        (is_possible && is_local && stands_alone && !partials.columns.is_empty())
            .then_some((finishing, partials.columns))
    }
}

/// What the SELECT keeps one row for each value of, if that can be worked out from partial groups.
pub(super) fn grouping_keys(context: &Context<'_>, select: &Select) -> Option<Vec<Expr>> {
    let keys = match select.distinct {
        _ if context.is_grouped(select) => clauses::grouping(select).0,
        Some(Distinct::Distinct) if clauses::windows(select).is_empty() && !context.multiplies_rows(select) => {
            clauses::outputs(select)
        }
        _ => return None,
    };
    let keys: Vec<Expr> = keys.into_iter().map(|expr| unnested(expr).clone()).collect();
    // MySQL's `^` binds more tightly than the parser thinks, so what looks like a grouping expression may be none.
    let is_xor = |expr: &Expr, _| matches!(expr, Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. });
    let is_misread = |expr: &Expr| !keys.contains(expr) && tree::any(expr, is_xor);
    let is_delicate = keys.iter().any(|expr| context.has_unseen_digits(expr))
        || may_respell_a_key(context, select, &keys)
        || (context.dialect == Dialect::MySql && clauses::after_where(select).into_iter().any(is_misread));
    (!is_delicate).then_some(keys)
}

/// The engine knows `x::int` and `CAST(x AS integer)` for one key, which a ROLLUP makes NULL. Rebuilt from another key,
/// or from a column, the second spelling would be NULL in other rows.
fn may_respell_a_key(context: &Context<'_>, select: &Select, keys: &[Expr]) -> bool {
    if !clauses::grouping(select).1 {
        return false;
    }
    let computed: Vec<Expr> = keys.iter().filter(|key| Col::of(key).is_none()).cloned().collect();
    let is_inside_another =
        |key: &Expr| computed.iter().any(|other| other != key && tree::any(other, |part, _| part == key));
    let outermost: Vec<&Expr> = keys.iter().filter(|key| !is_inside_another(key)).collect();
    let others = clauses::after_where(select).into_iter().filter(|expr| !keys.contains(unnested(expr)));
    let mut others: Vec<Expr> = others.cloned().collect();
    let is_named = |expr: &Expr, names: &[&str]| matches!(expr, Expr::Function(call) if names.contains(&context.function_name(&call.name).as_str()));
    // `coalesce(key::text, 'all')` labels the totals, and spells no key unless some key has such parts itself.
    let is_filling = |expr: &Expr| is_named(expr, &["coalesce", "ifnull"]);
    let may_label = !tree::any(&computed, |part, _| is_filling(part) || cast_to_text(part).is_some());
    let is_plain = |arg: &Expr| matches!(arg, Expr::Value(_)) || keys.contains(cast_to_text(arg).unwrap_or(arg));
    tree::rewrite(&mut others, |expr, _| {
        let is_label = may_label
            && is_filling(expr)
            && matches!(&*expr, Expr::Function(call) if clauses::arguments(call).into_iter().all(is_plain));
        if is_label
            || outermost.contains(&&*expr)
            || is_named(expr, &["grouping"])
            || aggregate(context, expr).is_some()
        {
            *expr = tree::verbatim("");
        }
    });
    !tree::free_columns(&others).is_disjoint(&tree::free_columns(&computed))
}

/// Makes the expression read partial groups. Gives nothing if it cannot be finished from them.
fn replace(
    partials: &mut Partials<'_, '_>,
    ids: &[String],
    keys: &[Expr],
    expr: &mut Expr,
    depth: usize,
) -> Option<()> {
    let context = partials.context;
    let is_own_column = Col::of(expr).is_some_and(|col| ids.contains(&col.relation));
    if matches!(expr, Expr::Nested(_) | Expr::Value(_)) || (depth > 0 && !is_own_column) {
        return Some(());
    }
    if keys.contains(expr) {
        *expr = partials.add(expr.clone(), true).expr();
    } else if is_own_column {
        // MySQL and SQLite take an ungrouped column from any row of the group, which an empty shard has none of.
        let is_allowed = context.dialect != Dialect::Postgres && !keys.is_empty();
        *expr = is_allowed.then(|| partials.add(expr.clone(), false))?.expr();
    } else if let Some(call) = aggregate(context, expr) {
        *expr = tree::verbatim(partials.combination(call)?);
    }
    Some(())
}

pub(super) fn aggregate<'e>(context: &Context<'_>, expr: &'e Expr) -> Option<&'e Function> {
    let Expr::Function(call) = expr else { return None };
    (context.is_aggregate(call) && context.function_name(&call.name) != "grouping").then_some(call)
}

/// PostgreSQL lets a query that groups by a primary key read the table's other columns. Gathered rows have no keys.
pub(super) fn add_dependent_columns(context: &Context<'_>, select: &mut Select) {
    if context.dialect != Dialect::Postgres {
        return;
    }
    let grouped: Vec<Col> = clauses::grouping(select).0.into_iter().filter_map(Col::of).collect();
    let always_grouped: Vec<Col> = clauses::always_grouped(select).into_iter().filter_map(Col::of).collect();
    let is_keyed = |id: &String| {
        let key = context.relations.get(id).and_then(|relation| relation.table?.unique_keys.first());
        let is_grouped = |name: &String| {
            let col = Col::new(id, &Dialect::Postgres.quote(name));
            always_grouped.contains(&col) && context.field(&col).is_some_and(|field| field.not_null)
        };
        key.is_some_and(|key| key.iter().all(is_grouped))
    };
    let mut read: Vec<Expr> = clauses::after_where(select).into_iter().cloned().collect();
    tree::rewrite(&mut read, |expr, depth| {
        if depth == 0 && matches!(expr, Expr::Function(call) if context.is_aggregate(call)) {
            *expr = tree::verbatim("");
        }
    });
    let dependent =
        tree::free_columns(&read).into_iter().filter(|col| !grouped.contains(col) && is_keyed(&col.relation));
    let (plain_json, dependent): (Vec<Col>, Vec<Col>) =
        dependent.partition(|col| context.class(col).is_some_and(|class| class.trim() == "json"));
    // It has no equality, so it is grouped by as text.
    let cast = |expr, data_type| Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, format: None };
    let through_text = |expr: &mut Expr, _| {
        if !matches!(expr, Expr::Nested(_)) && Col::of(expr).is_some_and(|col| plain_json.contains(&col)) {
            *expr = cast(cast(expr.clone(), DataType::Text), DataType::JSON);
        }
    };
    tree::rewrite_upwards(&mut select.projection, through_text);
    tree::rewrite_upwards(&mut select.having, through_text);
    tree::rewrite_upwards(&mut select.sort_by, through_text);
    let dependent =
        dependent.iter().map(Col::value).chain(plain_json.iter().map(|col| cast(col.expr(), DataType::Text)));
    if let GroupByExpr::Expressions(items, _) = &mut select.group_by {
        items.extend(dependent);
    }
}
