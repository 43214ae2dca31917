//! Whether a subquery has its whole answer on the shard of the row that reads it.

use super::colocation::{DistributionKey, Term};
use super::distribution::{Distribution, Verdict};
use super::volatility::is_random;
use crate::plan::context::Context;
use crate::plan::tree::*;

/// Window functions that tell tied rows apart.
const BY_POSITION: [&str; 7] = ["row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"];

/// The left side of an `IN (subquery)`.
struct Sought<'e> {
    among: &'e Query,
    terms: Vec<Option<Term>>,
    nulls_matter: bool,
}

impl Sought<'_> {
    /// Whether a key is looked for among keys of its rule, so that only its own shard could have it.
    fn is_colocated(&self, keys: &[DistributionKey], found: &[DistributionKey<usize>]) -> bool {
        let is_sought_in = |own: &DistributionKey, other: &DistributionKey<usize>| {
            self.terms.get(other.value).is_some_and(|term| term.as_ref() == Some(&own.value))
                && own.rule == other.rule
                && (!self.nulls_matter || (own.not_null && other.not_null))
        };
        found.iter().any(|other| keys.iter().any(|own| is_sought_in(own, other)))
    }
}

impl Context<'_> {
    pub fn subquery_distribution(&self, query: &Query, outer: &[DistributionKey]) -> Verdict<Distribution> {
        match self.distribution(query, outer)? {
            Distribution::Replicated if self.is_run_by_each_shard(query) && !self.has_one_answer(query) => {
                Err("it has a subquery that each shard could answer differently")
            }
            distribution => Ok(distribution),
        }
    }

    /// Copies of a table may hold their rows in different orders.
    fn has_one_answer(&self, query: &Query) -> bool {
        let picks_among_ties = |select: &Select| {
            let is_arbitrary = |(call, over): (&Call, &Over)| {
                let spec = if let Over::Spec(spec) = over { Some(spec) } else { None };
                let sorted_by = spec.iter().flat_map(|spec| &spec.order_by).map(|item| &item.expr);
                let keys: Vec<Expr> = select.partition_of(over).into_iter().chain(sorted_by).cloned().collect();
                (spec.is_none_or(|spec| spec.frame.is_some()) || call.is_among(&BY_POSITION))
                    && self.leaves_ties(select, &keys)
            };
            matches!(select.distinct, Distinct::On(_))
                || (query.limit.is_some() && self.leaves_ties(select, &select.sort_exprs()))
                || select.window_calls().any(is_arbitrary)
        };
        !query.select().is_some_and(picks_among_ties) && !is_random(query)
    }

    /// In a filter, `x IN (...)` need only be right about when it is true.
    pub fn check_filter(&self, filter: &Expr, keys: &[DistributionKey]) -> Verdict<()> {
        self.check_all(filter, keys, Some(filter.unnested()))
    }

    /// Every subquery must have its whole answer on the shard that the keys name.
    pub fn check_subqueries(&self, node: &impl Walk, keys: &[DistributionKey]) -> Verdict<()> {
        self.check_all(node, keys, None)
    }

    fn check_all(&self, node: &impl Walk, keys: &[DistributionKey], filter: Option<&Expr>) -> Verdict<()> {
        let mut searches = Vec::new();
        for test in node.own_exprs() {
            let Expr::InQuery { operand, negated, query } = test else { continue };
            let members = match operand.unnested() {
                Expr::Tuple(members) => members,
                single => std::slice::from_ref(single),
            };
            searches.push(Sought {
                among: query,
                terms: members.iter().map(|member| member.as_column().map(Term::Column)).collect(),
                nulls_matter: *negated || !filter.is_some_and(|filter| std::ptr::eq(filter, test)),
            });
        }
        node.subqueries().try_for_each(|query| {
            let sought = searches.iter().find(|sought| std::ptr::eq(sought.among, query));
            match self.subquery_distribution(query, keys)? {
                Distribution::Sharded(found) if !sought.is_some_and(|sought| sought.is_colocated(keys, &found)) => {
                    Err("it has a subquery that reads other shards than its row's")
                }
                Distribution::Sharded(_) | Distribution::Replicated => Ok(()),
            }
        })
    }
}
