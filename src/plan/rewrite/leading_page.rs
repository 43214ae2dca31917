//! Pushes the request's own page below the joins and subqueries that only add columns to its rows.
//!
//! ```text
//! SELECT o.id, s.name FROM orders o LEFT JOIN staff s ON s.id = o.seller ORDER BY o.placed
//!
//! fragment 1, paged as rows:   SELECT o.id, o.seller FROM orders o ORDER BY o.placed
//! fragment 2:                  SELECT s.id, s.name FROM staff s WHERE s.id IN (the sellers of that page)
//! coordinator:                 SELECT ... FROM fragment_1 LEFT JOIN fragment_2 ON ... ORDER BY the place in fragment 1
//! ```

use super::unit::Unit;
use crate::plan::context::{Context, Reach};
use crate::plan::properties::volatility;
use crate::plan::tree::*;
use crate::sql::Volatility;

/// Gives the fragment a column of a type that can hold any row's place.
const LAST_PLACE: i32 = i32::MAX;

impl Context<'_> {
    /// On success the query is ordered by one column, in which no rows tie.
    pub fn push_page(&mut self, query: &mut Query) -> Option<()> {
        let is_bare = self.is_ambitious && query.with.is_empty() && query.limit.is_none();
        let select = query.select_mut().filter(|select| is_bare && select.is_plain())?;
        let [chain] = &select.from[..] else { return None };
        let (leading, joins) = self.divide(chain)?;

        let exchange = self.reserve_exchange();
        let from = vec![Chain { joins, ..Unit::placeholder(exchange).into() }];
        let mut rest = Select { from, filter: None, order_by: Vec::new(), ..select.clone() };
        let needed = self.columns_read(&rest, &std::slice::from_ref(&leading).ids());
        let outputs = needed.iter().copied().map(Expr::Column).chain([Expr::number(LAST_PLACE)]);
        let rows = Select::of(outputs, vec![leading], select.filter.clone());
        let rows = Query::from(Select { order_by: self.spelled_out_order(select), ..rows });
        let worst = Some(volatility(&rows)).filter(|worst| *worst != Volatility::Random && self.can_scatter(&rows))?;
        let paged = self.paged(&rows, worst).ok().filter(|paged| paged.key_volatility != Volatility::Clock)?;

        self.read_through(&mut rest, exchange, Delivery::Leading(paged), &needed);
        *select = Select { order_by: vec![SortItem::ascending(Expr::Column(exchange.column(needed.len())))], ..rest };
        self.fire("limit pushdown");
        Some(())
    }

    /// What the shards can join, and the other joins, if those neither add nor remove a row.
    fn divide(&self, chain: &Chain) -> Option<(Chain, Vec<Join>)> {
        let (mut leading, mut later) = (Chain { first: chain.first.clone(), joins: Vec::new() }, Vec::new());
        for join in &chain.joins {
            if matches!(join.keeps(), Keeps::Right | Keeps::Both) {
                return None;
            }
            leading.joins.push(join.clone());
            if !self.can_scatter(&Select::of([Expr::number(1)], vec![leading.clone()], None).into()) {
                let adds_columns = join.keeps() == Keeps::Left
                    && self.matches_one_at_most(join.item.as_leaf()?, &join.terms(), Reach::AllShards);
                later.push(leading.joins.pop().filter(|_| adds_columns)?);
            }
        }
        let can_move =
            !std::slice::from_ref(&leading).leaves().into_iter().any(|leaf| self.must_stay_on_coordinator(leaf));
        can_move.then_some((leading, later))
    }
}
