//! Whether running a query on each shard and putting the answers together gives the whole answer.
//!
//! A SELECT is sharded if all its sharded relations are colocated, and nothing in it looks across rows that could be on
//! different shards.
//!
//! ```text
//! orders o JOIN items i ON i.order_id = o.id    colocated, with the keys o.customer_id, o.id and i.order_id
//!     GROUP BY o.id                             sharded: each group's rows are on one shard
//!     GROUP BY o.status                         not
//! ```
//!
//! A subquery is judged with the `outer` row's keys: what is colocated with those is complete on that row's shard.

use super::colocation::{Colocated, DistributionKey, Equality, Placement, Term};
use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::tree::*;

/// The error is the reason why a query is neither replicated nor sharded.
pub type Verdict<T> = Result<T, &'static str>;

#[derive(Clone, Debug)]
pub enum Distribution {
    /// Any one shard has the whole answer.
    Replicated,
    /// The answer is all the shards' answers together. Has the outputs that are distribution keys.
    Sharded(Vec<DistributionKey<usize>>),
}

impl Context<'_> {
    /// Whether the query stands alone, and its answer is the shards' answers together.
    pub fn can_scatter(&self, query: &Query) -> bool {
        query.free_columns().is_empty() && matches!(self.distribution(query, &[]), Ok(Distribution::Sharded(_)))
    }

    pub fn distribution(&self, query: &Query, outer: &[DistributionKey]) -> Verdict<Distribution> {
        let Query { with, body, limit } = query;
        match with.iter().map(|cte| cte.is_recursive).max() {
            Some(true) => return Err("it has a recursive CTE"),
            Some(false) => return Err("it reads a CTE more than once"),
            None if self.check_wanted().is_err() => return Err("its request has ended"),
            None => {}
        }
        let distribution = match body {
            Body::Select(select) => self.select_distribution(select, outer)?,
            Body::Nested(inner) => self.subquery_distribution(inner, outer)?,
            Body::Set(left, operator, right) => {
                let both = combined(self.distribution(left, outer)?, *operator, self.distribution(right, outer)?)?;
                if matches!(both, Distribution::Sharded(_)) && self.scope(&**left) != self.scope(&**right) {
                    return Err("it combines numbered tables with tables that are not in their tableGroup");
                }
                both
            }
            Body::Values(rows) => self.check_subqueries(rows, outer).map(|()| Distribution::Replicated)?,
        };
        self.check_subqueries(limit, outer)?;
        match distribution {
            Distribution::Sharded(_) if !query.amounts().is_some_and(|amounts| amounts.keeps_every_row()) => {
                Err("it has a LIMIT or OFFSET inside")
            }
            distribution => Ok(distribution),
        }
    }

    pub fn select_distribution(&self, select: &Select, outer: &[DistributionKey]) -> Verdict<Distribution> {
        let placement = self.colocate(&select.from, &select.filters(), outer)?;
        // A total makes a row even from none, and then no key holds.
        let keys = if select.has_total() { outer.to_vec() } else { placement.keys() };
        let subqueries = select.after_where().into_iter().try_for_each(|expr| self.check_subqueries(expr, &keys));
        let Some(group) = placement.groups.first() else { return subqueries.map(|()| Distribution::Replicated) };

        let keys_of = |expr: &Expr| {
            let term = expr.as_column().map(Term::Column);
            group.keys.iter().filter(move |key| Some(&key.value) == term.as_ref())
        };
        let has_key = |exprs: &[&Expr]| exprs.iter().any(|expr| keys_of(expr).any(|key| key.not_null));
        if select.has_total() || (!select.group_by.is_empty() && !has_key(&select.group_keys())) {
            return Err("it aggregates rows of different shards");
        }
        if !select.window_calls().all(|(_, over)| has_key(&select.partition_of(over))) {
            return Err("it has a window that spans shards");
        }
        let outputs = select.output_exprs();
        match &select.distinct {
            Distinct::On(items) if !has_key(&items.iter().map(|item| select.resolved(item)).collect::<Vec<_>>()) => {
                return Err("its DISTINCT ON compares rows of different shards");
            }
            Distinct::On(_)
                if self.leaves_ties(&Select { distinct: Distinct::No, ..select.clone() }, &select.sort_exprs()) =>
            {
                return Err("its ORDER BY does not say which row DISTINCT ON keeps");
            }
            Distinct::Rows if !has_key(&outputs) => return Err("its DISTINCT compares rows of different shards"),
            Distinct::On(_) | Distinct::Rows | Distinct::No => subqueries?,
        }
        let shown = |(at, expr)| keys_of(expr).map(move |key| key.of(at));
        Ok(Distribution::Sharded(outputs.into_iter().enumerate().flat_map(shown).collect()))
    }

    /// Succeeds if the filtered FROM has at most one group, and each filter can be decided on that group's shard.
    pub fn colocate(&self, from: &[Chain], filters: &[&Expr], outer: &[DistributionKey]) -> Verdict<Placement> {
        let placement = self.place(from, filters, outer)?;
        if placement.groups.len() > 1 {
            return Err("it joins tables that no shardKey or parent setting ties together");
        }
        let keys = placement.keys();
        filters.iter().try_for_each(|filter| self.check_filter(filter, &keys))?;
        Ok(placement)
    }

    pub fn place(&self, from: &[Chain], filters: &[&Expr], outer: &[DistributionKey]) -> Verdict<Placement> {
        let mut placement = Placement::new(outer, Vec::new());
        for chain in from {
            let joined = self.place_chain(chain, outer, &placement.keys())?;
            placement.join(joined, Vec::new());
        }
        placement.join(Placement::default(), self.equalities(filters));
        Ok(placement)
    }

    /// `before` holds the keys that a LATERAL item may be colocated with.
    fn place_chain(&self, chain: &Chain, outer: &[DistributionKey], before: &[DistributionKey]) -> Verdict<Placement> {
        let mut left = self.place_item(&chain.first, outer, before)?;
        let mut left_ids = chain.first.ids();
        for join in &chain.joins {
            // A row that needs no match may be on any shard, whichever one the other side is filtered to.
            let beside = if matches!(join.keeps(), Keeps::Right | Keeps::Both) { Vec::new() } else { left.keys() };
            let mut right = self.place_item(&join.item, outer, &[before, &beside].concat())?;
            let (right_ids, on) = (join.item.ids(), self.equalities(&join.terms()));
            self.check_subqueries(&join.on, outer)?;
            match join.keeps() {
                Keeps::Neither => left.join(right, on),
                Keeps::Left => left.outer_join(right, &right_ids, on)?,
                Keeps::Right => {
                    right.outer_join(left, &left_ids, on)?;
                    left = right;
                }
                Keeps::Both => {
                    let is_simple = |side: &Placement| {
                        side.groups.len() == right.groups.len().min(1) && side.correlated.relations.is_empty()
                    };
                    if !is_simple(&left) || !is_simple(&right) {
                        return Err("it has a FULL JOIN whose sides are distributed differently");
                    }
                    left.correlated = Colocated::default();
                    left.outer_join(right, &right_ids, on)?;
                    let both = [&left_ids[..], &right_ids].concat();
                    left = Placement::new(outer, left.groups.into_iter().map(|group| group.optional(&both)).collect());
                }
            }
            left_ids.extend(right_ids);
        }
        Ok(left)
    }

    fn place_item(&self, item: &Item, outer: &[DistributionKey], before: &[DistributionKey]) -> Verdict<Placement> {
        let leaf = match item {
            Item::Nested(chain) => return self.place_chain(chain, outer, before),
            Item::Leaf(leaf) => leaf,
        };
        let relation = self.relation(leaf.relation);
        let distribution = match (&leaf.source, &relation.home) {
            (Source::Cte(_) | Source::Exchange(_), _) | (_, Home::Coordinator) => {
                return Err("it reads a CTE that only the coordinator query has");
            }
            (Source::Table { sample, .. }, Home::Sharded(_)) => {
                self.check_subqueries(sample, &[])?;
                Distribution::Sharded(distribution_keys(relation))
            }
            (Source::Derived { query, is_lateral }, _) => {
                self.subquery_distribution(query, if *is_lateral { before } else { outer })?
            }
            (Source::Table { .. } | Source::Function { .. }, _) => {
                self.check_subqueries(leaf, before).map(|()| Distribution::Replicated)?
            }
        };
        let groups = match distribution {
            Distribution::Replicated => Vec::new(),
            Distribution::Sharded(keys) => {
                let keys = keys.iter().map(|key| key.of(Term::Column(leaf.relation.column(key.value))));
                vec![Colocated { relations: vec![leaf.relation], keys: keys.collect() }]
            }
        };
        Ok(Placement::new(outer, groups))
    }

    fn equalities(&self, terms: &[&Expr]) -> Vec<Equality> {
        let equality = |(a, b): (&Expr, &Expr)| match (a.as_column(), b.as_column()) {
            (Some(a), Some(b)) => self.are_alike(a, b).then_some((Term::Column(a), Term::Column(b))),
            (Some(column), None) => Some((self.constant(column, b)?, Term::Column(column))),
            (None, Some(column)) => Some((self.constant(column, a)?, Term::Column(column))),
            (None, None) => None,
        };
        terms.iter().filter_map(|term| term.equated()).filter_map(equality).collect()
    }

    /// A value that only one value of the column can equal. In MySQL, many strings equal the number 0.
    fn constant(&self, column: ColumnId, expr: &Expr) -> Option<Term> {
        let (class, comparison) = (self.class(column)?, self.engine.semantics().comparison);
        let is_exact = match expr {
            Expr::Literal(Literal { kind: LiteralKind::Number, spelling, .. }) => {
                class == INTEGERS && spelling.parse::<i64>().is_ok()
            }
            Expr::Literal(Literal { kind: LiteralKind::Text, spelling, .. }) if spelling.starts_with('\'') => {
                class.starts_with("text") || comparison == Comparison::Typed
            }
            Expr::Param(_) => class == INTEGERS || comparison != Comparison::Coercibility,
            _ => false,
        };
        is_exact.then(|| Term::Constant(Box::new(expr.clone()), class.to_owned()))
    }
}

/// Those of a sharded table.
pub(super) fn distribution_keys(relation: &Relation<'_>) -> Vec<DistributionKey<usize>> {
    let Home::Sharded(columns) = &relation.home else { return Vec::new() };
    let key = |(at, rule): &(usize, String)| {
        let column = &relation.columns[*at];
        // Rows with equal keys are on one shard only among tables that are split into the same shards.
        let scope = relation.table.map(|table| &table.scope);
        let rule = format!("{rule} {} {scope:?}", column.class().unwrap_or_default());
        DistributionKey { value: *at, rule, not_null: column.not_null }
    };
    columns.iter().map(key).collect()
}

fn combined(left: Distribution, operator: SetOperator, right: Distribution) -> Verdict<Distribution> {
    match (left, right) {
        (Distribution::Replicated, Distribution::Replicated) => Ok(Distribution::Replicated),
        (Distribution::Sharded(left), Distribution::Sharded(right)) => {
            let common = |key: &DistributionKey<usize>| {
                let others = right.iter().filter(|other| (other.value, &other.rule) == (key.value, &key.rule));
                let not_null_there = others.map(|other| other.not_null).max()?;
                Some(DistributionKey { not_null: key.not_null && not_null_there, ..key.clone() })
            };
            let keys: Vec<_> = left.iter().filter_map(common).collect();
            let compares_rows = operator.kind != SetKind::Union || !operator.is_all;
            if compares_rows && !keys.iter().any(|key| key.not_null) {
                return Err("its UNION, INTERSECT or EXCEPT compares rows of different shards");
            }
            Ok(Distribution::Sharded(keys))
        }
        _ => Err("it combines sharded rows with rows that every shard has"),
    }
}
