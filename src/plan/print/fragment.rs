//! A fragment as the shards are asked for it.

use std::collections::BTreeSet;

use super::ordered::printed;
use super::{Audience, Inputs, Printer, Rows, Span, select_list};
use crate::plan::context::Context;
use crate::plan::template::{Sql, sql};
use crate::plan::tree::{self, Amounts, Delivery, Expr, Role};
use crate::sql::{Statement, Type};

#[derive(Clone, Debug)]
pub struct Fragment {
    pub(in crate::plan) name: String,
    pub fetch: Fetch,
    pub types: Vec<Type>,
    pub(in crate::plan) role: Role,
    /// Columns that the coordinator query joins on.
    pub(super) indexed: BTreeSet<usize>,
    /// Columns that a correlated subquery equates with the outer query's.
    pub(super) lookups: Vec<(usize, Sql)>,
    /// Columns that had no affinity on SQLite, and are compared with text. A table cannot have such a column.
    pub(super) without_affinity: BTreeSet<usize>,
    /// How many tables must hold its rows, if they go into tables.
    pub(super) copies: usize,
}

#[derive(Clone, Debug)]
pub enum Fetch {
    Scatter(Scatter),
    Page(Box<Rows>, Amounts),
    /// The rows that give the answer its order, a page or a batch at a time. Its last column is their place.
    Leading(Box<Rows>),
}

/// `SELECT columns rest grouping`, on every shard.
#[derive(Clone, Debug)]
pub struct Scatter {
    audience: Audience,
    pub(super) columns: Sql,
    /// Expressions of the same types, with the collations that the columns should have.
    shapes: Sql,
    /// It ends in a condition, to which others can be added.
    pub(super) rest: Sql,
    /// Each column must be among the values of an earlier fragment's column.
    pub(super) reductions: Vec<(Sql, (usize, usize))>,
    pub(super) grouping: Sql,
    /// If each column is just the number of these rows.
    pub counted: Option<Box<Span>>,
}

impl Fragment {
    pub(super) fn new(context: &Context<'_>, fragment: &tree::Fragment) -> Self {
        let tree::Fragment { relation, delivery, role, indexed, lookups } = fragment;
        let rows = |paged| Box::new(Rows::new(context, paged, true));
        let column = |id| printed(context, &Expr::Column(id));
        let fetch = match delivery {
            Delivery::Page(paged, amounts) => Fetch::Page(rows(paged), amounts.clone()),
            Delivery::Leading(paged) => Fetch::Leading(rows(paged)),
            Delivery::Scatter { select, shapes, reductions } => {
                let bare = |expr: &Expr| Printer::print(context, |printer| _ = printer.expr(expr));
                let from = Printer::print(context, |printer| _ = printer.from("FROM ", &select.from));
                let filter = select.filter.as_ref().map_or_else(|| sql!("1 = 1"), |filter| printed(context, filter));
                Fetch::Scatter(Scatter {
                    audience: Audience::of(context, select),
                    counted: (*role == Role::Totals && reductions.is_empty())
                        .then(|| Span::of_count(context, select).map(Box::new))
                        .flatten(),
                    columns: select_list(select.outputs.iter().map(|output| bare(&output.expr))),
                    shapes: select_list(shapes.iter().map(bare)),
                    rest: sql!("{} WHERE {}", from, filter),
                    reductions: reductions
                        .iter()
                        .map(|reduction| (column(reduction.column), reduction.among))
                        .collect(),
                    grouping: Printer::print(context, |printer| _ = printer.grouping(select)),
                })
            }
        };
        Self {
            name: context.relation(*relation).alias.clone(),
            fetch,
            types: Vec::new(),
            role: *role,
            indexed: indexed.clone(),
            lookups: lookups.iter().map(|(at, outer)| (*at, column(*outer))).collect(),
            without_affinity: BTreeSet::new(),
            copies: 1,
        }
    }

    pub fn audience(&self) -> &Audience {
        match &self.fetch {
            Fetch::Scatter(scatter) => &scatter.audience,
            Fetch::Page(rows, _) | Fetch::Leading(rows) => &rows.audience,
        }
    }

    /// A query with its columns, for a shard to describe.
    pub fn shape(&self, inputs: &Inputs) -> Statement {
        inputs.statement(&self.shape_template())
    }

    pub(super) fn shape_template(&self) -> Sql {
        match &self.fetch {
            Fetch::Scatter(Scatter { shapes, rest, grouping, .. }) => sql!("SELECT {} {}{}", shapes, rest, grouping),
            Fetch::Page(rows, _) | Fetch::Leading(rows) => {
                sql!("SELECT {} {}", select_list(&rows.ordered.outputs), rows.ordered.rest(&rows.ordered.from, &[]))
            }
        }
    }

    /// A query with everything that any of its statements reads.
    pub(in crate::plan) fn template(&self) -> Sql {
        match &self.fetch {
            Fetch::Scatter(Scatter { columns, rest, grouping, .. }) => sql!("SELECT {} {}{}", columns, rest, grouping),
            Fetch::Page(rows, _) | Fetch::Leading(rows) => rows.template(),
        }
    }
}
