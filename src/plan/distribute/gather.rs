//! Replaces the sharded relations of a FROM clause with exchanges that carry only the rows and columns it needs.

use crate::plan::context::Context;
use crate::plan::rewrite::{Aggregated, Unit};
use crate::plan::tree::*;

impl Context<'_> {
    pub(super) fn gather(&mut self, select: &mut Select) {
        let mut terms: Vec<Expr> = select.filters().into_iter().cloned().collect();
        let mut units = match self.whole_from(select, &terms) {
            Some(unit) => vec![unit],
            None => {
                self.distribute_derived_tables(select);
                let joins = select.from.joins();
                if !self.reads_sharded_table(&select.from.leaves().into_iter().cloned().collect::<Vec<_>>()) {
                    Vec::new()
                } else if joins.iter().all(|join| join.keeps() == Keeps::Neither) {
                    terms.extend(joins.into_iter().flat_map(Join::terms).cloned());
                    self.colocated_groups(select, &terms)
                } else {
                    self.single_leaves(select)
                }
            }
        };
        let has_outer_joins = !select.from.joins().is_empty();
        for unit in &mut units {
            unit.is_optional = has_outer_joins && unit.from.ids().iter().any(|id| self.relation(*id).is_optional);
            self.push_filters(unit, &mut terms);
        }
        // These are fetched first, so that their keys can reduce the units.
        for term in &mut terms {
            if matches!(term, Expr::InQuery { query, .. } if query.free_columns().is_empty()) {
                self.ignore_repeats(term);
                let Expr::InQuery { query, .. } = term else { continue };
                self.distribute_query(query);
            }
        }
        select.filter = Expr::all_of(terms.iter().cloned());

        // Filtered units are likely the small ones, whose keys can reduce the others.
        units.sort_by_key(|unit| unit.filters.is_empty());
        let mut may_aggregate = self.is_ambitious;
        units.iter_mut().for_each(|unit| unit.links.extend(terms.iter().cloned()));
        let is_led = matches!(self.fragments.first(), Some(Fragment { delivery: Delivery::Leading(_), .. }));
        while !units.is_empty() {
            // A page's own keys are fewer than any filter's, and pass from one look-up to the next.
            let unit = units.remove(units.iter().position(|unit| is_led && self.is_reducible(unit)).unwrap_or(0));
            match may_aggregate.then(|| self.aggregate_eagerly(select, &unit)).flatten() {
                Some(aggregated) => may_aggregate = aggregated == Aggregated::Keys,
                None => self.fetch(select, &unit),
            }
        }
    }

    /// The whole FROM clause, if the shards can join it themselves.
    fn whole_from(&mut self, select: &mut Select, terms: &[Expr]) -> Option<Unit> {
        let must_stay = select.from.leaves().into_iter().any(|leaf| self.must_stay_on_coordinator(leaf));
        if must_stay || !select.from.free_columns().is_empty() {
            return None;
        }
        let local = self.local_filters(&select.from, terms);
        self.colocate(&select.from, &local.iter().collect::<Vec<_>>(), &[])
            .ok()
            .filter(|found| found.groups.len() == 1)?;
        let exchange = self.reserve_exchange();
        Some(Unit::new(exchange, std::mem::replace(&mut select.from, vec![Unit::placeholder(exchange).into()])))
    }

    /// Afterwards, a leaf that still reads a sharded table can be fetched by itself.
    fn distribute_derived_tables(&mut self, select: &mut Select) {
        for leaf in select.from.leaves_mut() {
            let (id, must_stay) = (leaf.relation, self.must_stay_on_coordinator(leaf));
            match &mut leaf.source {
                Source::Derived { query, .. } if must_stay || !self.can_scatter(query) => {
                    self.distribute_query(query);
                    for (at, output) in query.select().iter().flat_map(|select| &select.outputs).enumerate() {
                        let origin = output.expr.as_column().and_then(|column| self.origins.get(&column).copied());
                        self.origins.extend(origin.map(|origin| (id.column(at), origin)));
                    }
                }
                Source::Derived { .. } => {}
                other => self.distribute_subqueries(other),
            }
        }
    }

    /// With only inner joins, the clause is a flat list, and each group of colocated relations is one unit.
    fn colocated_groups(&mut self, select: &mut Select, terms: &[Expr]) -> Vec<Unit> {
        let leaves: Vec<Leaf> = std::mem::take(&mut select.from).leaves().into_iter().cloned().collect();
        let sharded: Vec<Chain> =
            leaves.iter().filter(|leaf| self.reads_sharded_table(*leaf)).cloned().map(Chain::from).collect();
        let ids = sharded.ids();
        let among: Vec<&Expr> = terms.iter().filter(|term| term.reads_only(&ids)).collect();
        let groups = self.place(&sharded, &among, &[]).map(|placement| placement.groups).unwrap_or_default();

        let mut units: Vec<(Unit, Vec<RelationId>)> = Vec::new();
        for leaf in leaves {
            let id = leaf.relation;
            if !ids.contains(&id) {
                select.from.push(leaf.into());
            } else if let Some((unit, _)) = units.iter_mut().find(|(_, members)| members.contains(&id)) {
                unit.from.push(leaf.into());
            } else {
                let exchange = self.reserve_exchange();
                select.from.push(Unit::placeholder(exchange).into());
                let members = groups.iter().map(|group| &group.relations).find(|members| members.contains(&id));
                units.push((Unit::new(exchange, vec![leaf.into()]), members.cloned().unwrap_or_default()));
            }
        }
        units
            .into_iter()
            .map(|(unit, members)| Unit { filters: self.implied_joins(&members, &among), ..unit })
            .collect()
    }

    /// Outer joins keep their shape, so each sharded leaf is a unit.
    fn single_leaves(&mut self, select: &mut Select) -> Vec<Unit> {
        // The joins under which a row that fails the condition is never used, by the relation that they add.
        let filtering = |join: &Join| {
            let added = join.item.as_leaf().filter(|_| matches!(join.keeps(), Keeps::Neither | Keeps::Left))?;
            Some((added.relation, join.keeps(), join.terms().into_iter().cloned().collect::<Vec<Expr>>()))
        };
        let joins: Vec<_> = select.from.joins().into_iter().map(filtering).collect();
        // Where no outer join can undo an inner one, every row of the answer meets that one's condition.
        let is_flat = joins.iter().all(Option::is_some);
        let inner = joins.iter().flatten().filter(|(_, keeps, _)| is_flat && *keeps == Keeps::Neither);
        let always: Vec<&Expr> = inner.flat_map(|(_, _, on)| on).collect();

        let mut units = Vec::new();
        for leaf in select.from.leaves_mut() {
            if self.reads_sharded_table(leaf) {
                let (exchange, id) = (self.reserve_exchange(), leaf.relation);
                let from = vec![std::mem::replace(leaf, Unit::placeholder(exchange)).into()];
                let own = joins.iter().flatten().find(|(added, ..)| *added == id).map_or(&[][..], |(_, _, on)| on);
                let links =
                    own.iter().chain(always.iter().copied().filter(|term| !own.contains(term))).cloned().collect();
                units.push(Unit { filters: self.local_filters(&from, own), links, ..Unit::new(exchange, from) });
            }
        }
        units
    }

    fn fetch(&mut self, select: &mut Select, unit: &Unit) {
        let needed = self.columns_read(select, &unit.from.ids());
        let shapes: Vec<Expr> =
            needed.iter().copied().map(Expr::Column).chain(needed.is_empty().then(|| Expr::number(1))).collect();
        let delivery =
            Delivery::Scatter { select: unit.select(shapes.clone()), shapes, reductions: self.reductions(unit) };
        self.read_through(select, unit.exchange, delivery, &needed);
    }
}
