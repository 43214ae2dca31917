//! Pages a query's own rows first, where the rest of it only adds columns to them.
//!
//! ```text
//! SELECT o.id, s.name FROM orders o LEFT JOIN staff s ON s.id = o.seller ORDER BY o.placed
//!
//! part 1, paged as rows:    SELECT o.id, o.seller FROM orders o ORDER BY o.placed
//! part 2, on every shard:   SELECT s.id, s.name FROM staff s WHERE s.id IN (the sellers of that page)
//! on one shard:             SELECT ... FROM part_1 LEFT JOIN part_2 ON ... ORDER BY the place in part 1
//! ```

use sqlparser::ast::*;

use super::{Splitter, part_table};
use crate::plan::clauses::{self, Keeps};
use crate::plan::order;
use crate::plan::tree::{self, Col};
use crate::plan::unique::Reach;
use crate::plan::write::{PartSource, Rows};
use crate::sql::{Volatility, column_name};

/// Gives the part a column of a type that can hold any row's place.
const LAST_PLACE: i32 = i32::MAX;

impl Splitter<'_, '_> {
    /// On success the query is ordered by one column, in which no rows tie.
    pub(super) fn lead(&mut self, query: &mut Query) -> Option<()> {
        let select = order::with_order(query);
        let is_plain = query.with.is_none() && !clauses::is_limited(query) && self.context.is_plain(&select);
        let ([chain], true) = (&select.from[..], is_plain) else { return None };
        let (leading, joins) = self.divide(chain)?;
        let name = self.next_name();
        let from = vec![TableWithJoins { relation: part_table(&name), joins }];
        let mut rest = Select { from, selection: None, sort_by: Vec::new(), ..select.clone() };
        let needed = tree::columns_of(&rest, &clauses::leaf_ids(std::slice::from_ref(&leading)));
        let outputs = needed.iter().map(Col::value).chain([tree::verbatim(LAST_PLACE)]);
        let mut paged = rows_query(leading, select.selection.clone(), outputs);
        clauses::set_order_by(&mut paged, self.context.spelled_out_order(&select));
        let volatility = self.context.volatility(&paged);
        let ordered = self.is_spread(&paged).then(|| self.context.ordered(&paged).ok()).flatten()?;
        if volatility == Volatility::Random || ordered.key_volatility == Volatility::Clock {
            return None;
        }
        let source = PartSource::Leading(Box::new(Rows::new(ordered, true, volatility)));
        let place = self.read_from_part(&mut rest, &name, source, &needed, needed.len() + 1).pop()?;
        *query.body = SetExpr::Select(Box::new(rest));
        clauses::set_order_by(
            query,
            vec![OrderByExpr { expr: place.expr(), options: Default::default(), with_fill: None }],
        );
        Some(())
    }

    /// What the shards can join, and the other joins, if those neither add nor remove a row.
    fn divide(&self, chain: &TableWithJoins) -> Option<(TableWithJoins, Vec<Join>)> {
        let (mut leading, mut later) = (tree::alone(chain.relation.clone()), Vec::new());
        for join in &chain.joins {
            let (keeps, on) = clauses::join_terms(join);
            leading.joins.push(join.clone());
            if matches!(keeps, Keeps::Right | Keeps::Both) {
                return None;
            }
            if !self.is_spread(&rows_query(leading.clone(), None, [tree::verbatim(1)])) {
                let adds_columns =
                    keeps == Keeps::Left && self.context.matches_one_at_most(&join.relation, &on, Reach::AllShards);
                later.push(leading.joins.pop().filter(|_| adds_columns)?);
            }
        }
        let (leaves, _) = clauses::leaves_and_joins(std::slice::from_ref(&leading));
        (!leaves.into_iter().any(|leaf| self.is_finished_last(leaf))).then_some((leading, later))
    }
}

fn rows_query(from: TableWithJoins, filter: Option<Expr>, outputs: impl IntoIterator<Item = Expr>) -> Query {
    let projection = outputs.into_iter().enumerate().map(|(at, expr)| tree::item(expr, column_name(at))).collect();
    tree::query(SetExpr::Select(Box::new(Select { projection, ..tree::rows_of(vec![from], filter) })))
}
