//! Cuts the largest parts that the shards can answer out of a query, until one shard can finish what is left.
//!
//! ```text
//! SELECT ... FROM orders o JOIN staff s ON s.id = o.seller WHERE o.total > 9
//!
//! part 1, on every shard:   SELECT o.seller, ... FROM orders o WHERE o.total > 9
//! part 2, on every shard:   SELECT s.id, ... FROM staff s WHERE s.id IN (the sellers in part 1, if they are few)
//! on one shard:             SELECT ... FROM part_1, part_2 WHERE part_2.id = part_1.seller
//! ```

mod access;
mod condense;
mod gather;
mod groups;
mod lead;
mod means;
mod meetings;
mod partials;
mod scalars;

use std::collections::HashMap;

use partials::{Partial, Partials};
pub(super) use scalars::hoist;
use sqlparser::ast::*;

use super::context::{Context, Field, Home, Relation};
use super::order::OutputOrder;
use super::spread::Spread;
use super::text::Amounts;
use super::tree::{self, Col};
use super::unique::Reach;
use super::write::{Finish, Part, PartSource, Rows, marker};
use super::{clauses, order};
use crate::Result;
use crate::error::fail;
use crate::sql::{Volatility, column_name};

const PART_PREFIX: &str = "riffle_gathered_";

struct Splitter<'s, 'a> {
    context: &'s mut Context<'a>,
    /// If not, only tables' rows are gathered, which always works.
    is_ambitious: bool,
    splits_means: bool,
    /// In the order in which they must be fetched.
    parts: Vec<Part>,
    named: usize,
    /// For a column whose values are all among those of a part's column, that part and column.
    origins: HashMap<Col, (usize, usize)>,
}

/// The FROM item that reads a part.
fn part_table(name: &str) -> TableFactor {
    let mut factor = tree::table(&marker::part(name));
    if let TableFactor::Table { alias, .. } = &mut factor {
        *alias = tree::alias(name);
    }
    factor
}

/// Makes the query read parts in place of sharded tables.
pub(super) fn split(context: &mut Context<'_>, query: &mut Query, is_ambitious: bool) -> Result<Finish> {
    let mut splitter = Splitter::new(context, is_ambitious);
    let is_led = is_ambitious && splitter.lead(query).is_some();
    let mut order = splitter.context.order_outputs(query, splitter.context.facts.columns, Reach::AllShards)?;
    if is_led {
        order.keep_first_key();
    }
    splitter.finish(query, order)
}

impl<'s, 'a> Splitter<'s, 'a> {
    fn new(context: &'s mut Context<'a>, is_ambitious: bool) -> Self {
        // Each part is a relation, so this is past the names of any that an earlier splitter made.
        let named = context.relations.keys().filter_map(|id| id.strip_prefix(PART_PREFIX)?.parse().ok()).max();
        let (parts, origins) = Default::default();
        Self { context, is_ambitious, splits_means: false, parts, named: named.unwrap_or(0), origins }
    }

    fn finish(mut self, query: &mut Query, order: OutputOrder) -> Result<Finish> {
        if self.is_ambitious {
            means::spell_out_compared(self.context, query);
        }
        self.splits_means = means::can_split(self.context, query);
        self.query(query);
        self.choose_access(query);
        // None is meant to be left. One that was would be read from a single shard.
        if self.context.reads_sharded_table(query) {
            fail!(Unsupported, "Riffle cannot split this query, which reads a sharded table in an unusual place");
        }
        let meetings = self.meetings(query);
        Ok(Finish { parts: self.parts, meetings, ordered: order.over(query), output_types: Vec::new() })
    }

    fn query(&mut self, query: &mut Query) {
        if !self.context.reads_sharded_table(query) || self.page(query) {
            return;
        }
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.query(&mut cte.query);
        }
        let order = clauses::take_order_by(query);
        let order = match &mut *query.body {
            SetExpr::Select(select) => {
                select.sort_by = order;
                self.select(select);
                std::mem::take(&mut select.sort_by)
            }
            body => {
                self.body(body);
                order
            }
        };
        clauses::set_order_by(query, order);
        self.subqueries(&mut query.limit_clause);
    }

    fn body(&mut self, body: &mut SetExpr) {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::SetOperation { left, right, .. } => [left, right].into_iter().for_each(|side| self.body(side)),
            other => self.subqueries(other),
        }
    }

    fn select(&mut self, select: &mut Select) {
        if self.context.reads_sharded_table(&select.from) {
            let is_whole = self.is_ambitious && self.context.is_grouped(select) && self.whole_groups(select);
            if !is_whole {
                groups::add_dependent_columns(self.context, select);
                if !(self.is_ambitious && self.groups(select)) {
                    self.gather(select);
                }
            }
        }
        self.subqueries(select);
    }

    fn subqueries(&mut self, node: &mut impl VisitMut) {
        tree::rewrite(node, |expr, depth| {
            if depth == 0 {
                if let Expr::Exists { subquery, .. } = expr {
                    self.exists(subquery);
                }
                self.ignore_repeats(expr);
            }
        });
        tree::rewrite_subqueries(node, |query| self.query(query));
    }

    /// Whether the query stands alone, and its answer is the shards' answers together.
    fn is_spread(&self, query: &Query) -> bool {
        tree::free_columns(query).is_empty() && matches!(self.context.spread(query, &[]), Ok(Spread::Sharded(_)))
    }

    /// An ordered or limited query is paged, so that only its window's rows move.
    fn page(&mut self, query: &mut Query) -> bool {
        let Some(amounts) = Amounts::of(query).filter(|_| query.order_by.is_some() || clauses::is_limited(query))
        else {
            return false;
        };
        let unlimited = Query { limit_clause: None, fetch: None, ..query.clone() };
        if !self.is_ambitious || !self.is_spread(&unlimited) {
            return false;
        }
        let Some(ordered) =
            self.context.ordered(&unlimited).ok().filter(|ordered| ordered.key_volatility != Volatility::Clock)
        else {
            return false;
        };
        let rows = Rows::new(ordered, true, self.context.volatility(&unlimited));
        let select = order::with_order(query);
        *query = tree::query(self.replace_select(&select, PartSource::Page(Box::new(rows), amounts)));
        true
    }

    /// One row from each shard is enough.
    fn exists(&mut self, query: &mut Query) {
        let unlimited = Query { limit_clause: None, fetch: None, ..query.clone() };
        if Amounts::of(query).is_some_and(|amounts| amounts.keeps_first_row()) && self.is_spread(&unlimited) {
            let source =
                PartSource::scatter(vec!["1".to_owned()], format!("FROM ({unlimited} LIMIT 1) AS riffle_found"));
            let name = self.next_name();
            self.add_part(&name, source, &[None]);
            *query = tree::query(tree::select(None, part_table(&name)));
        }
    }

    /// Groups that each lie on one shard are finished there, HAVING included.
    fn whole_groups(&mut self, select: &mut Select) -> bool {
        let query = tree::query(SetExpr::Select(Box::new(select.clone())));
        if !select.sort_by.is_empty() || !self.is_spread(&query) {
            return false;
        }
        let columns =
            clauses::output_aliases(&query.body).iter().map(|alias| format!("riffle_grouped.{alias}")).collect();
        let source = PartSource::scatter(columns, format!("FROM ({query}) AS riffle_grouped"));
        if let SetExpr::Select(replaced) = self.replace_select(select, source) {
            *select = *replaced;
        }
        true
    }

    /// A SELECT with the same outputs, which reads them from a new part.
    fn replace_select(&mut self, select: &Select, source: PartSource) -> SetExpr {
        let name = self.next_name();
        let originals: Vec<Option<Col>> = clauses::outputs(select).into_iter().map(Col::of).collect();
        let columns = self.add_part(&name, source, &originals);
        let aliases = clauses::output_aliases(&SetExpr::Select(Box::new(select.clone())));
        tree::select(
            Some(columns.iter().zip(aliases).map(|(col, alias)| tree::item(col.expr(), alias)).collect()),
            part_table(&name),
        )
    }

    fn next_name(&mut self) -> String {
        self.named += 1;
        format!("{PART_PREFIX}{}", self.named)
    }

    /// `originals` holds, for each of its columns, the table column that it copies.
    fn add_part(&mut self, name: &str, source: PartSource, originals: &[Option<Col>]) -> Vec<Col> {
        let field = |(index, original): (usize, &Option<Col>)| {
            let class = original.as_ref().and_then(|col| self.context.class(col)).map(str::to_owned);
            Field { sql: column_name(index), class, ..Field::default() }
        };
        let fields: Vec<Field> = originals.iter().enumerate().map(field).collect();
        let columns: Vec<Col> = fields.iter().map(|field| Col::new(name, &field.sql)).collect();
        self.origins.extend(columns.iter().cloned().enumerate().map(|(index, col)| (col, (self.parts.len(), index))));
        self.context.relations.insert(name.to_owned(), Relation::new(fields, Home::Finisher));
        self.parts.push(Part::new(name, source));
        columns
    }

    fn new_partials(&self, name: &str, sums_distinct: bool) -> Partials<'_, '_> {
        let (context, name, part) = (&*self.context, name.to_owned(), self.parts.len());
        Partials { context, name, part, sums_distinct, splits_means: self.splits_means, columns: Vec::new() }
    }

    fn add_partials(&mut self, name: &str, source: PartSource, columns: &[Partial]) -> &mut Part {
        self.add_part(name, source, &columns.iter().map(|column| Col::of(&column.expr)).collect::<Vec<_>>());
        let part = self.parts.last_mut().expect("one was just added");
        part.has_partials = true;
        part
    }
}
