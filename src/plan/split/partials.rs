//! Splits aggregates into partial ones for the shards, and their combination for the finishing shard.
//!
//! This is an allow-list. With any other aggregate, the rows are gathered instead.

use sqlparser::ast::*;

use crate::plan::clauses;
use crate::plan::context::Context;
use crate::plan::tree::{self, Col, unnested};
use crate::plan::write::{Narrowing, PartSource, Scatter, marker};
use crate::sql::{Dialect, column_name};

/// The columns of a part whose rows are partial groups.
pub(super) struct Partials<'p, 'a> {
    pub context: &'p Context<'a>,
    pub name: String,
    pub part: usize,
    /// Every DISTINCT aggregate is of a pin, so that no value is on two shards, and the shards' results add up.
    pub sums_distinct: bool,
    pub splits_means: bool,
    pub columns: Vec<Partial>,
}

#[derive(PartialEq)]
pub(super) struct Partial {
    pub expr: Expr,
    /// An expression with the collation that it should have.
    shape: Expr,
    pub is_grouping: bool,
}

/// `rest` is the FROM and WHERE of the rows that are grouped.
pub(super) fn source(columns: &[Partial], rest: String, narrowings: Vec<Narrowing>) -> PartSource {
    let places = (1..).zip(columns).filter(|(_, column)| column.is_grouping).map(|(place, _)| format!("{place}"));
    let list = places.reduce(|list, place| format!("{list}, {place}"));
    PartSource::Scatter(Scatter {
        columns: columns.iter().map(|column| column.expr.to_string()).collect(),
        shapes: columns.iter().map(|column| column.shape.to_string()).collect(),
        rest,
        narrowings,
        grouping: list.map(|list| format!(" GROUP BY {list}")).unwrap_or_default(),
    })
}

/// The SQL that adds up counts, with the type of a count.
pub(super) fn total_count(dialect: Dialect, counts: impl std::fmt::Display) -> String {
    let total = format!("COALESCE(SUM({counts}), 0)");
    match dialect {
        Dialect::Postgres => format!("CAST({total} AS bigint)"),
        Dialect::MySql => format!("CAST({total} AS SIGNED)"),
        Dialect::Sqlite | Dialect::Pinot => total,
    }
}

impl Partials<'_, '_> {
    /// The SQL that finishes the aggregate, if it can be split.
    pub fn combination(&mut self, call: &Function) -> Option<String> {
        let (dialect, name) = (self.context.dialect, self.context.function_name(&call.name));
        let FunctionArguments::List(list) = &call.args else { return None };
        let is_built_in = !self.context.function(&call.name)?.user_defined;
        let args: Vec<Expr> = clauses::arguments(call).into_iter().map(|arg| unnested(arg).clone()).collect();
        // SQLite's COLLATE outlives MIN.
        let is_collated =
            dialect == Dialect::Sqlite && tree::any(&args, |expr, _| matches!(expr, Expr::Collate { .. }));
        let is_of_bits = matches!(name.as_str(), "min" | "max") && args.iter().any(|arg| self.context.is_bits(arg));
        let is_delicate = is_collated
            || is_of_bits
            || args.iter().any(|arg| self.context.has_unseen_digits(arg) || self.context.is_fixed_float(arg));
        if !is_built_in || is_delicate || !list.clauses.is_empty() || !call.within_group.is_empty() {
            return None;
        }
        let is_distinct = clauses::is_of_distinct(call) && !matches!(name.as_str(), "min" | "max");
        if is_distinct && !self.sums_distinct {
            return matches!(name.as_str(), "count" | "sum" | "avg")
                .then(|| self.of_distinct(&name, args, call.filter.as_deref()));
        }
        let renamed =
            |name: &str| Expr::Function(Function { name: ObjectName::from(vec![Ident::new(name)]), ..call.clone() });
        Some(match name.as_str() {
            "count" => total_count(dialect, self.add(renamed("count"), false).expr()),
            "sum" if dialect == Dialect::Postgres => {
                let partial = self.add(renamed("sum"), false);
                let index = self.columns.iter().position(|column| column.expr == renamed("sum"))?;
                format!("CAST(SUM({}) AS {})", partial.expr(), marker::cast(self.part, index))
            }
            "avg" if self.splits_means => {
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

    pub fn add(&mut self, expr: Expr, is_grouping: bool) -> Col {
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
