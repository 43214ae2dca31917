//! Splits aggregates into partial ones for the shards, and their combination for the finishing shard.
//!
//! ```text
//! SELECT g, AVG(v) FROM t GROUP BY g
//!
//! on every shard:   SELECT g, SUM(v), COUNT(v) FROM t GROUP BY g
//! on one shard:     SELECT c0, SUM(c1) / SUM(c2) FROM part GROUP BY c0
//! ```
//!
//! This is an allow-list. With any other aggregate, the rows are gathered instead.

use sqlparser::ast::*;

use super::{Splitter, part_table};
use crate::plan::clauses;
use crate::plan::context::Context;
use crate::plan::spread::{Pin, Term};
use crate::plan::tree::{self, Col, unnested};
use crate::plan::write::{PartSource, Scatter, marker};
use crate::sql::{Dialect, column_name};

struct Partials<'p, 'a> {
    context: &'p Context<'a>,
    name: String,
    part: usize,
    /// The SELECT's own relations, and their pins.
    ids: Vec<String>,
    pins: Vec<Pin>,
    grouped_by: Vec<Expr>,
    /// Every DISTINCT aggregate is of a pin, so that no value is on two shards, and the shards' results add up.
    sums_distinct: bool,
    columns: Vec<Partial>,
}

#[derive(PartialEq)]
struct Partial {
    expr: Expr,
    /// An expression with the collation that it should have.
    shape: Expr,
    is_grouping: bool,
}

impl Splitter<'_, '_> {
    pub(super) fn groups(&mut self, select: &mut Select) -> bool {
        let name = self.next_name();
        let Some((finishing, columns)) = self.partials(select, &name) else { return false };
        let filter = select.selection.as_ref().map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
        let from: Vec<String> = select.from.iter().map(ToString::to_string).collect();
        let places =
            (0..columns.len()).filter(|index| columns[*index].is_grouping).map(|index| (index + 1).to_string());
        let grouping = places.reduce(|list, place| format!("{list}, {place}")).map(|list| format!(" GROUP BY {list}"));
        let source = PartSource::Scatter(Scatter {
            columns: columns.iter().map(|column| column.expr.to_string()).collect(),
            shapes: columns.iter().map(|column| column.shape.to_string()).collect(),
            rest: format!("FROM {}{filter}{}", from.join(", "), grouping.as_deref().unwrap_or("")),
            narrowings: Vec::new(),
        });
        self.add_part(&name, source, &columns.iter().map(|column| Col::of(&column.expr)).collect::<Vec<_>>());
        let part = self.parts.last_mut().expect("one was just added");
        (part.is_groups, part.is_one_row_each) = (true, grouping.is_none());
        *select = finishing;
        true
    }

    fn partials(&self, select: &Select, name: &str) -> Option<(Select, Vec<Partial>)> {
        let context = &*self.context;
        let grouped_by = match select.distinct {
            _ if context.is_grouped(select) => clauses::grouping(select).0,
            Some(Distinct::Distinct) if clauses::windows(select).is_empty() && !context.multiplies_rows(select) => {
                clauses::outputs(select)
            }
            _ => return None,
        };
        let placed = context
            .source(&select.from, &clauses::filters(select), &[])
            .ok()
            .filter(|placed| placed.groups.len() == 1)?;
        let (ids, pins) = (clauses::leaf_ids(&select.from), placed.pins());
        let grouped_by: Vec<Expr> = grouped_by.into_iter().map(|expr| unnested(expr).clone()).collect();
        // MySQL's `^` binds more tightly than the parser thinks, so what looks like a grouping expression may be none.
        let is_xor = |expr: &Expr, _| matches!(expr, Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. });
        let is_misread = |expr: &Expr| !grouped_by.contains(expr) && tree::any(expr, is_xor);
        if grouped_by.iter().any(|expr| context.has_unseen_digits(expr))
            || (context.dialect == Dialect::MySql && clauses::after_where(select).into_iter().any(is_misread))
        {
            return None;
        }
        let is_pin = |arg: &FunctionArg| {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) = arg else { return false };
            Col::of(arg).map(Term::Column).is_some_and(|term| pins.iter().any(|pin| pin.value == term))
        };
        let spans_shards = |expr: &Expr, depth| match expr {
            Expr::Function(Function { args: FunctionArguments::List(list), .. }) if depth == 0 => {
                list.duplicate_treatment == Some(DuplicateTreatment::Distinct) && !list.args.iter().any(is_pin)
            }
            _ => false,
        };
        // Under ROLLUP, one value can be in several of the groups that are added up.
        let sums_distinct = !clauses::grouping(select).1 && !tree::any(select, spans_shards);
        let mut partials = Partials {
            context,
            name: name.to_owned(),
            part: self.parts.len(),
            ids,
            pins,
            grouped_by,
            sums_distinct,
            columns: Vec::new(),
        };
        for expr in partials.grouped_by.clone() {
            partials.add(expr, true);
        }
        let mut finishing = Select { from: Vec::new(), selection: None, ..select.clone() };
        let mut is_possible = true;
        tree::rewrite(&mut finishing, |expr, depth| is_possible &= partials.replace(expr, depth).is_some());
        finishing.from = vec![tree::alone(part_table(name))];
        let sent: Vec<Expr> =
            partials.columns.iter().map(|column| column.expr.clone()).chain(select.selection.clone()).collect();
        let is_local =
            partials.columns.iter().all(|column| context.check_subqueries(&column.expr, &partials.pins).is_ok());
        let stands_alone = tree::free_columns(&select.from).is_empty()
            && tree::free_columns(&sent).iter().all(|col| partials.ids.contains(&col.relation));
        (is_possible && is_local && stands_alone && !partials.columns.is_empty())
            .then_some((finishing, partials.columns))
    }
}

impl Partials<'_, '_> {
    /// Gives nothing if the expression cannot be finished from partial groups.
    fn replace(&mut self, expr: &mut Expr, depth: usize) -> Option<()> {
        let is_own_column = Col::of(expr).is_some_and(|col| self.ids.contains(&col.relation));
        if matches!(expr, Expr::Nested(_) | Expr::Value(_)) || (depth > 0 && !is_own_column) {
            return Some(());
        }
        if self.grouped_by.contains(expr) {
            *expr = self.add(expr.clone(), true).expr();
        } else if is_own_column {
            // MySQL and SQLite take an ungrouped column from any row of the group, which an empty shard has none of.
            let is_allowed = self.context.dialect != Dialect::Postgres && !self.grouped_by.is_empty();
            *expr = is_allowed.then(|| self.add(expr.clone(), false))?.expr();
        } else if let Expr::Function(call) = expr
            && self.context.is_aggregate(call)
            && self.context.function_name(&call.name) != "grouping"
        {
            *expr = tree::verbatim(self.combination(call)?);
        }
        Some(())
    }

    fn combination(&mut self, call: &Function) -> Option<String> {
        let (dialect, name) = (self.context.dialect, self.context.function_name(&call.name));
        let FunctionArguments::List(list) = &call.args else { return None };
        let is_built_in = !self.context.function(&call.name)?.user_defined;
        let args = list.args.iter().filter_map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(unnested(expr).clone()),
            _ => None,
        });
        let args: Vec<Expr> = args.collect();
        // SQLite's COLLATE outlives MIN.
        let is_collated =
            dialect == Dialect::Sqlite && tree::any(&args, |expr, _| matches!(expr, Expr::Collate { .. }));
        let is_delicate = is_collated || args.iter().any(|arg| self.context.has_unseen_digits(arg));
        if !is_built_in || is_delicate || !list.clauses.is_empty() || !call.within_group.is_empty() {
            return None;
        }
        let is_distinct =
            list.duplicate_treatment == Some(DuplicateTreatment::Distinct) && !matches!(name.as_str(), "min" | "max");
        if is_distinct && !self.sums_distinct {
            return matches!(name.as_str(), "count" | "sum" | "avg")
                .then(|| self.of_distinct(&name, args, call.filter.as_deref()));
        }
        let renamed =
            |name: &str| Expr::Function(Function { name: ObjectName::from(vec![Ident::new(name)]), ..call.clone() });
        Some(match name.as_str() {
            "count" => {
                let total = format!("COALESCE(SUM({}), 0)", self.add(renamed("count"), false).expr());
                match dialect {
                    Dialect::Postgres => format!("CAST({total} AS bigint)"),
                    Dialect::MySql => format!("CAST({total} AS SIGNED)"),
                    Dialect::Sqlite | Dialect::Pinot => total,
                }
            }
            "sum" if dialect == Dialect::Postgres => {
                let partial = self.add(renamed("sum"), false);
                let index = self.columns.iter().position(|column| column.expr == renamed("sum"))?;
                format!("CAST(SUM({}) AS {})", partial.expr(), marker::cast(self.part, index))
            }
            "avg" => {
                let mut sum = renamed(if dialect == Dialect::Sqlite { "total" } else { "sum" });
                if let (Dialect::Postgres, Expr::Function(Function { args: FunctionArguments::List(list), .. })) =
                    (dialect, &mut sum)
                {
                    // This makes a real a double, as AVG does, and changes no other type.
                    let (left, right) = (Box::new(tree::enclosed(args.first()?)), Box::new(tree::ordinal(0)));
                    list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                        left,
                        op: BinaryOperator::Multiply,
                        right,
                    }))];
                }
                let (sum, count) = (self.add(sum, false).expr(), self.add(renamed("count"), false).expr());
                format!("(SUM({sum}) / NULLIF(SUM({count}), 0))")
            }
            "min" | "max" if dialect == Dialect::Sqlite => {
                format!("{name}({})", self.add_shaped(renamed(&name), args.first()?.clone(), false).expr())
            }
            "sum" | "total" | "min" | "max" | "bool_and" | "bool_or" | "every" | "bit_and" | "bit_or" | "bit_xor" => {
                format!("{name}({})", self.add(renamed(&name), false).expr())
            }
            _ => return None,
        })
    }

    /// The shards group by the arguments too, and the finishing shard drops the values that several of them have.
    fn of_distinct(&mut self, name: &str, args: Vec<Expr>, filter: Option<&Expr>) -> String {
        let args: Vec<String> = args.into_iter().map(|arg| self.add(arg, true).expr().to_string()).collect();
        let filter = filter.map(|filter| self.add(Expr::IsTrue(Box::new(tree::enclosed(filter))), true).expr());
        format!(
            "{name}(DISTINCT {}){}",
            args.join(", "),
            filter.map(|flag| format!(" FILTER (WHERE {flag})")).unwrap_or_default()
        )
    }

    fn add(&mut self, expr: Expr, is_grouping: bool) -> Col {
        self.add_shaped(expr.clone(), expr, is_grouping)
    }

    fn add_shaped(&mut self, expr: Expr, shape: Expr, is_grouping: bool) -> Col {
        let partial = Partial { expr, shape, is_grouping };
        let index = self.columns.iter().position(|column| *column == partial).unwrap_or(self.columns.len());
        if index == self.columns.len() {
            self.columns.push(partial);
        }
        Col::new(&self.name, &column_name(index))
    }
}

/// PostgreSQL lets a query that groups by a primary key read the table's other columns. Gathered rows have no keys.
pub(super) fn add_dependent_columns(context: &Context<'_>, select: &mut Select) {
    let (grouped_by, has_sets) = clauses::grouping(select);
    if context.dialect != Dialect::Postgres || has_sets {
        return;
    }
    let grouped: Vec<Col> = grouped_by.into_iter().filter_map(Col::of).collect();
    let is_keyed = |id: &String| {
        let key = context.relations.get(id).and_then(|relation| relation.table?.unique_keys.first());
        let is_grouped = |name: &String| {
            let col = Col::new(id, &Dialect::Postgres.quote(name));
            grouped.contains(&col) && context.field(&col).is_some_and(|field| field.not_null)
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
