//! Whether a subquery has its whole answer on the shard of the row that reads it.

use sqlparser::ast::*;

use super::{Pin, Spread, Term, Verdict, partition};
use crate::plan::context::Context;
use crate::plan::tree::{self, Col, unnested};
use crate::plan::unique::Reach;
use crate::plan::{clauses, order};
use crate::sql::Volatility;

/// Window functions that tell tied rows apart.
const BY_POSITION: [&str; 7] = ["row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"];

/// The left side of an `IN (subquery)`.
struct Sought {
    among: *const Query,
    terms: Vec<Option<Term>>,
    nulls_matter: bool,
}

impl Sought {
    /// Whether a pin is looked for among pins of its rule, so that only its own shard could have it.
    fn is_tied(&self, pins: &[Pin], found: &[Pin<usize>]) -> bool {
        let meets = |own: &Pin, other: &Pin<usize>| {
            self.terms.get(other.value).is_some_and(|term| term.as_ref() == Some(&own.value))
                && own.rule == other.rule
                && (!self.nulls_matter || (own.not_null && other.not_null))
        };
        found.iter().any(|other| pins.iter().any(|own| meets(own, other)))
    }
}

impl Context<'_> {
    pub(in crate::plan) fn nested(&self, query: &Query, anchors: &[Pin]) -> Verdict<Spread> {
        match self.spread(query, anchors)? {
            Spread::Whole if self.is_run_by_each_shard(query) && !self.has_one_answer(query) => {
                Err("it has a subquery that each shard could answer differently")
            }
            spread => Ok(spread),
        }
    }

    pub(super) fn leaves_ties(&self, select: &Select, keys: &[Expr]) -> bool {
        self.tie_break(select, keys, Reach::OneShard).is_none_or(|added| !added.is_empty())
    }

    /// Copies of a table may hold their rows in different orders.
    fn has_one_answer(&self, query: &Query) -> bool {
        if query.body.as_select().is_none() {
            return self.volatility(query) != Volatility::Random;
        }
        let select = order::with_order(query);
        let leaves_ties = |keys: &[Expr]| self.leaves_ties(&select, keys);
        let is_arbitrary = |expr: &Expr, depth| match expr {
            Expr::Function(Function { name, over: Some(window), .. }) if depth == 0 => {
                let spec = if let WindowType::WindowSpec(spec) = window { Some(spec) } else { None };
                let sorted_by = spec.iter().flat_map(|spec| &spec.order_by).map(|item| item.expr.clone());
                (spec.is_none_or(|spec| spec.window_frame.is_some())
                    || BY_POSITION.contains(&self.function_name(name).as_str()))
                    && leaves_ties(&partition(&select, window).into_iter().chain(sorted_by).collect::<Vec<_>>())
            }
            _ => false,
        };
        let picks_among_ties = matches!(select.distinct, Some(Distinct::On(_)))
            || (clauses::is_limited(query) && leaves_ties(&clauses::sort_exprs(&select)))
            || tree::any(&select, is_arbitrary);
        !picks_among_ties && self.volatility(query) != Volatility::Random
    }

    /// In a filter, `x IN (...)` need only be right about when it is true.
    pub(in crate::plan) fn check_filter(&self, filter: &Expr, pins: &[Pin]) -> Verdict<()> {
        self.check_all(filter, pins, Some(unnested(filter)))
    }

    /// Every subquery must have its whole answer on the shard that the pins name.
    pub(in crate::plan) fn check_subqueries(&self, node: &impl Visit, pins: &[Pin]) -> Verdict<()> {
        self.check_all(node, pins, None)
    }

    fn check_all(&self, node: &impl Visit, pins: &[Pin], filter: Option<&Expr>) -> Verdict<()> {
        let mut searches = Vec::new();
        tree::walk(node, |test, depth| match test {
            Expr::In { expr, target: InTarget::Subquery(query), negated, .. } if depth == 0 => {
                let members =
                    if let Expr::Tuple(members) = unnested(expr) { members } else { std::slice::from_ref(&**expr) };
                searches.push(Sought {
                    among: &raw const **query,
                    terms: members.iter().map(|member| Col::of(member).map(Term::Column)).collect(),
                    nulls_matter: *negated || !filter.is_some_and(|filter| std::ptr::eq(filter, test)),
                });
            }
            _ => {}
        });
        let mut verdict = Ok(());
        tree::subqueries(node, |query| {
            let sought = searches.iter().find(|sought| std::ptr::eq(sought.among, query));
            verdict = verdict.and_then(|()| match self.nested(query, pins)? {
                Spread::Sharded(found) if !sought.is_some_and(|sought| sought.is_tied(pins, &found)) => {
                    Err("it has a subquery that reads other shards than its row's")
                }
                _ => Ok(()),
            });
        });
        verdict
    }
}
