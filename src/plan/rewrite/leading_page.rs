//! Pushes the request's own page below the joins and subqueries that cross shards, if the order comes from one side.
//!
//! ```text
//! SELECT o.id, s.name FROM orders o LEFT JOIN staff s ON s.id = o.seller ORDER BY o.placed
//!
//! fragment 1, paged as rows:   SELECT o.id, o.seller FROM orders o ORDER BY o.placed
//! fragment 2:                  SELECT s.id, s.name FROM staff s WHERE s.id IN (the sellers of that page)
//! coordinator:                 SELECT ... FROM fragment_1 LEFT JOIN fragment_2 ON ... ORDER BY the place in fragment 1
//! ```
//!
//! Where those joins may drop or repeat a row, the broker pulls batches of fragment 1 through them until the page is full.

use super::unit::Unit;
use crate::plan::context::{Context, Reach};
use crate::plan::properties::{is_random, volatility};
use crate::plan::tree::*;
use crate::sql::Volatility;

/// Gives the fragment a column of a type that can hold any row's place.
const LAST_PLACE: i32 = i32::MAX;

pub struct Led {
    pub lead: Lead,
    /// A column of the leading fragment, and a query for the only values of it that can find a match.
    pub sieve: Option<(usize, Query)>,
}

/// A SELECT's FROM and WHERE, parted into what the shards can do and the rest.
struct Division {
    leading: Chain,
    filter: Option<Expr>,
    later: Vec<Join>,
    later_filters: Vec<Expr>,
    lead: Lead,
}

impl Context<'_> {
    /// On success the query is ordered first by each leading row's place.
    pub fn push_page(&mut self, query: &mut Query, may_pull: bool) -> Option<Led> {
        let is_bare = self.is_ambitious && query.with.is_empty() && query.limit.is_none();
        let select = query.select_mut().filter(|select| is_bare && select.is_plain())?;
        let order = self.spelled_out_order(select);
        let as_written = match &select.from[..] {
            [chain] => self.push_page_of(select, (chain.clone(), select.filter.clone()), &order, may_pull),
            _ => None,
        };
        let (rest, led) = match as_written {
            None if may_pull => self.push_page_of(select, led_by_order(select, &order)?, &order, true)?,
            pushed => pushed?,
        };
        *select = rest;
        self.fire("limit pushdown");
        Some(led)
    }

    fn push_page_of(
        &mut self,
        select: &Select,
        (chain, filter): (Chain, Option<Expr>),
        order: &[SortItem],
        may_pull: bool,
    ) -> Option<(Select, Led)> {
        let division = self.divide(&chain, &filter)?;
        let ids = std::slice::from_ref(&division.leading).ids();
        let (own_order, later_order) = order.split_at(order.iter().take_while(|item| item.reads_only(&ids)).count());
        let is_pulled = division.lead.matches > Matches::One;
        if (is_pulled && (!may_pull || is_random(select))) || (!later_order.is_empty() && !is_pulled) {
            return None;
        }
        let sieve = division.sieve(self);
        let Division { leading, filter, later, later_filters, lead } = division;

        let exchange = self.reserve_exchange();
        let from = vec![Chain { joins: later, ..Unit::placeholder(exchange).into() }];

        let mut rest =
            Select { from, filter: Expr::all_of(later_filters), order_by: later_order.to_vec(), ..select.clone() };
        let needed = self.columns_read(&rest, &ids);
        let outputs = needed.iter().copied().map(Expr::Column).chain([Expr::number(LAST_PLACE)]);
        let rows = Select { order_by: own_order.to_vec(), ..Select::of(outputs, vec![leading], filter) };
        // The other side's keys can only sort the matches of one leading row.
        if !later_order.is_empty() && !self.tie_break(&rows, &rows.sort_exprs(), Reach::AllShards)?.is_empty() {
            return None;
        }
        let rows = Query::from(rows);
        let worst = Some(volatility(&rows)).filter(|worst| *worst != Volatility::Random && self.can_scatter(&rows))?;
        let paged = self.paged(&rows, worst).ok().filter(|paged| paged.key_volatility != Volatility::Clock)?;

        self.read_through(&mut rest, exchange, Delivery::Leading(paged), &needed);
        rest.order_by.insert(0, SortItem::ascending(Expr::Column(exchange.column(needed.len()))));
        let sieve = sieve.and_then(|(column, query)| Some((needed.iter().position(|own| *own == column)?, query)));
        Some((rest, Led { lead, sieve }))
    }

    fn divide(&self, chain: &Chain, filter: &Option<Expr>) -> Option<Division> {
        let (mut leading, mut later) = (Chain { first: chain.first.clone(), joins: Vec::new() }, Vec::new());
        let (mut lead, mut not_null) = (Lead::default(), Vec::new());
        for join in &chain.joins {
            if matches!(join.keeps(), Keeps::Right | Keeps::Both) {
                return None;
            }
            leading.joins.push(join.clone());
            if self.can_scatter(&Select::of([Expr::number(1)], vec![leading.clone()], None).into()) {
                continue;
            }
            later.extend(leading.joins.pop());
            let (leaf, terms) = (join.item.as_leaf()?, join.terms());
            let reference = terms.iter().find_map(|term| self.referring_column(term, leaf));
            let is_single = reference.is_some() || self.matches_one_at_most(leaf, &terms, Reach::AllShards);
            let is_leading = |column: &ColumnId| std::slice::from_ref(&leading).ids().contains(&column.relation);
            let matches = match (join.keeps(), reference) {
                _ if !is_single => Matches::Any,
                (Keeps::Left, _) => Matches::One,
                (_, Some(column)) if terms.len() == 1 && (self.is_never_null(column) || is_leading(&column)) => {
                    let operand = Box::new(Expr::Column(column));
                    not_null.extend((!self.is_never_null(column)).then_some(Expr::IsNull { operand, negated: true }));
                    Matches::One
                }
                _ => Matches::AtMostOne,
            };
            lead.matches = lead.matches.max(matches);
            lead.references.extend(reference.and_then(|column| self.column_name(column)));
        }
        let from = std::slice::from_ref(&leading);
        if from.leaves().into_iter().any(|leaf| self.must_stay_on_coordinator(leaf)) {
            return None;
        }
        let mut filters: Vec<Expr> = filter.iter().flat_map(Expr::conjuncts).cloned().collect();
        let mut later_filters = Vec::new();
        if !self.can_scatter(&Select::of([Expr::number(1)], from.to_vec(), filter.clone()).into()) {
            let local = self.local_filters(from, &filters);
            later_filters.extend(filters.extract_if(.., |term| !local.contains(term)));
            lead.matches = lead.matches.max(Matches::AtMostOne);
        }
        let is_whole = later_filters.is_empty() && not_null.is_empty();
        let filter = if is_whole { filter.clone() } else { Expr::all_of(filters.into_iter().chain(not_null)) };
        Some(Division { leading, filter, later, later_filters, lead })
    }

    fn column_name(&self, id: ColumnId) -> Option<String> {
        let table = self.relation(id.relation).table?;
        Some(format!("{}.{}", table.name, table.columns.get(id.index)?.name))
    }
}

impl Division {
    /// If the other side's filters keep few rows, their keys spare the leading side a long search.
    fn sieve(&self, context: &Context<'_>) -> Option<(ColumnId, Query)> {
        let inner = || self.later.iter().filter(|join| join.keeps() == Keeps::Neither);
        let leaves: Vec<&Leaf> =
            inner().filter_map(|join| join.item.as_leaf()).filter(|leaf| leaf.free_columns().is_empty()).collect();
        let terms: Vec<&Expr> =
            inner().flat_map(Join::terms).chain(&self.later_filters).filter(|term| !term.has_subquery()).collect();
        let links = || terms.iter().filter_map(|term| term.equated_columns()).flat_map(|(a, b)| [(a, b), (b, a)]);
        let is_later = |id: RelationId| leaves.iter().any(|leaf| leaf.relation == id);
        let own_ids = std::slice::from_ref(&self.leading).ids();
        let mut starts = links().filter(|(own, other)| {
            own_ids.contains(&own.relation) && is_later(other.relation) && context.are_alike(*own, *other)
        });
        starts.find_map(|(own, other)| {
            let mut ids = vec![other.relation];
            while let Some((_, next)) =
                links().find(|(a, b)| ids.contains(&a.relation) && !ids.contains(&b.relation) && is_later(b.relation))
            {
                ids.push(next.relation);
            }
            let kept: Vec<Expr> =
                terms.iter().filter(|term| term.reads_only(&ids)).map(|term| (*term).clone()).collect();
            let from =
                leaves.iter().filter(|leaf| ids.contains(&leaf.relation)).map(|leaf| (*leaf).clone().into()).collect();
            let is_filtered = kept.iter().any(|term| term.equated_columns().is_none());
            is_filtered.then(|| (own, Select::of([Expr::Column(other)], from, Expr::all_of(kept)).into()))
        })
    }
}

/// With only inner joins, any relation can go first. This puts first the one that the order starts with.
fn led_by_order(select: &Select, order: &[SortItem]) -> Option<(Chain, Option<Expr>)> {
    let (mut leaves, joins) = (select.from.leaves(), select.from.joins());
    if joins.iter().any(|join| join.keeps() != Keeps::Neither)
        || leaves.iter().any(|leaf| !leaf.free_columns().is_empty())
    {
        return None;
    }
    let mut terms: Vec<Expr> = joins.into_iter().flat_map(Join::terms).chain(select.filters()).cloned().collect();
    let first = leaves.iter().position(|leaf| order.first().is_none_or(|item| item.reads_any(&[leaf.relation])))?;
    let mut chain = Chain::from(leaves.remove(first).clone());
    while !leaves.is_empty() {
        let ids = std::slice::from_ref(&chain).ids();
        let links = |term: &Expr, leaf: &Leaf| {
            let is_link = |a: ColumnId, b: ColumnId| a.relation == leaf.relation && ids.contains(&b.relation);
            term.equated_columns().is_some_and(|(a, b)| is_link(a, b) || is_link(b, a))
        };
        let leaf = leaves.remove(leaves.iter().position(|leaf| terms.iter().any(|term| links(term, leaf)))?);
        let on = Expr::all_of(terms.extract_if(.., |term| links(term, leaf)));
        chain.joins.push(Join { kind: JoinKind::Inner, item: Item::Leaf(leaf.clone()), on });
    }
    Some((chain, Expr::all_of(terms)))
}
