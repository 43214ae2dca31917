//! Moves conditions below an exchange, so that the rows that fail them stay on the shards.

use std::collections::BTreeSet;

use super::unit::Unit;
use crate::plan::context::Context;
use crate::plan::properties::is_random;
use crate::plan::tree::*;

impl Context<'_> {
    /// Gives the unit those of the terms that it can apply, and what the others imply of its rows.
    pub fn push_filters(&mut self, unit: &mut Unit, terms: &mut Vec<Expr>) {
        // A filter on a relation that an outer join fills with NULLs must see those NULLs.
        if !unit.is_optional {
            let local = self.local_filters(&unit.from, terms);
            terms.retain(|term| !local.contains(term));
            unit.filters.extend(local);
            unit.filters.extend(terms.iter().filter_map(|term| self.implied_filter(&unit.from, term)));
        }
        if !unit.filters.is_empty() {
            self.fire("filter pushdown");
        }
    }

    /// The terms that the shards can apply to these relations. A random one must be drawn once for each joined row.
    pub fn local_filters(&self, from: &[Chain], terms: &[Expr]) -> Vec<Expr> {
        let ids = from.ids();
        let own: Vec<&Expr> = terms.iter().filter(|term| term.reads_only(&ids) && !is_random(*term)).collect();
        let keys = self.place(from, &own, &[]).map(|placement| placement.keys()).unwrap_or_default();
        own.into_iter().filter(|term| self.check_filter(term, &keys).is_ok()).cloned().collect()
    }

    /// Of `(a AND x) OR (b AND y)`, where only `a` and `b` are about these relations, `a OR b`.
    fn implied_filter(&self, from: &[Chain], term: &Expr) -> Option<Expr> {
        let branches = Some(term.disjuncts()).filter(|branches| branches.len() > 1)?;
        let own = |branch: &Expr| {
            // A subquery would be planned, and run, twice.
            let terms: Vec<Expr> =
                branch.conjuncts().into_iter().filter(|term| !term.has_subquery()).cloned().collect();
            Expr::all_of(self.local_filters(from, &terms))
        };
        Expr::any_of(branches.into_iter().map(own).collect::<Option<Vec<_>>>()?)
    }

    /// Relations that are joined only through another unit's column would otherwise be fetched as a cross product.
    pub fn implied_joins(&self, members: &[RelationId], terms: &[&Expr]) -> Vec<Expr> {
        let mut classes: Vec<BTreeSet<ColumnId>> = Vec::new();
        for (a, b) in terms.iter().filter_map(|term| term.equated_columns()).filter(|(a, b)| self.are_alike(*a, *b)) {
            let joined: Vec<_> = classes.extract_if(.., |class| class.contains(&a) || class.contains(&b)).collect();
            classes.push(joined.into_iter().flatten().chain([a, b]).collect());
        }
        let mut joins = Vec::new();
        for class in classes {
            let (own, others): (Vec<_>, Vec<_>) =
                class.into_iter().partition(|column| members.contains(&column.relation));
            let equation = |pair: &[ColumnId]| Expr::Column(pair[0]).binary(Operator::Eq, Expr::Column(pair[1]));
            joins.extend(own.windows(2).filter(|_| !others.is_empty()).map(equation));
        }
        joins
    }
}
