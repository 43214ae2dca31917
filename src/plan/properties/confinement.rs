//! Which values of distribution keys confine every sharded table that a query reads.
//!
//! ```text
//! tickets t JOIN users u ON u.id = t.author_id WHERE t.account_id IN (6, 7)
//!
//! t is confined by its filter, and u by its tie to t. Only the shards of accounts 6 and 7 have rows that matter.
//! ```
//!
//! An `=` or an IN is never true of the NULLs that an outer join makes up, so the rows that fail one may be left out
//! beforehand. That does not hold for the side that a join keeps, which its ON therefore never confines.

use super::colocation::DistributionKey;
use super::distribution::{Distribution, distribution_keys};
use crate::plan::context::Context;
use crate::plan::layout::key_space;
use crate::plan::tree::*;

/// Proving more values than this costs about as much as asking every shard.
const MOST_VALUES: usize = 32;

/// The rows that matter are on the shards that have these values.
pub type Confinement = Vec<KeyValue>;

#[derive(Clone, PartialEq)]
pub struct KeyValue {
    pub rule: String,
    /// A literal or a parameter, which may be cast.
    pub value: Expr,
}

/// A condition, and the relations whose rows are of no use unless they meet it.
type Condition<'q> = (&'q Expr, Vec<RelationId>);

/// A column whose values that matter all belong to the shards found so far, with its rule.
type Confined = (ColumnId, String);

struct Search<'s, 'a> {
    context: &'s Context<'a>,
    found: Confinement,
}

impl Context<'_> {
    /// Nothing if any shard could have rows that matter.
    pub fn confinement(&self, query: &Query) -> Option<Confinement> {
        let mut search = Search { context: self, found: Vec::new() };
        search.query(query, &[])?;
        (1..=MOST_VALUES).contains(&search.found.len()).then_some(search.found)
    }

    /// The columns of the query's tables that follow this rule.
    pub fn followers(&self, rule: &str) -> Vec<ColumnId> {
        let of_relation = |(at, relation)| {
            let keys = distribution_keys(relation).into_iter().filter(|key| key.rule == rule);
            keys.map(move |key| RelationId(at).column(key.value))
        };
        self.relations.iter().enumerate().flat_map(of_relation).collect()
    }
}

impl Search<'_, '_> {
    fn query(&mut self, query: &Query, outer: &[Confined]) -> Option<()> {
        self.context.check_wanted().ok()?;
        let Query { with, body, limit } = query;
        with.subqueries().chain(limit.subqueries()).try_for_each(|inner| self.query(inner, &[]))?;
        match body {
            Body::Select(select) => self.select(select, outer),
            other => other.subqueries().try_for_each(|inner| self.query(inner, outer)),
        }
    }

    fn select(&mut self, select: &Select, outer: &[Confined]) -> Option<()> {
        let mut conditions: Vec<Condition<'_>> =
            select.filters().into_iter().map(|term| (term, select.from.ids())).collect();
        select.from.iter().for_each(|chain| add_join_conditions(chain, &mut conditions));
        let mut open: Vec<_> =
            select.from.leaves().into_iter().filter_map(|leaf| Some((leaf, self.keys(leaf)?))).collect();
        let (mut confined, mut settled) = (outer.to_vec(), Vec::new());
        loop {
            let terms =
                |id: RelationId| conditions.iter().filter(move |(_, ids)| ids.contains(&id)).map(|(term, _)| *term);
            let is_tied = |(leaf, keys): &(&Leaf, Vec<Confined>)| {
                let pairs = terms(leaf.relation).filter_map(Expr::equated_columns).flat_map(|(a, b)| [(a, b), (b, a)]);
                pairs.into_iter().any(|(own, other)| {
                    keys.iter().any(|(key, rule)| *key == own && confined.contains(&(other, rule.clone())))
                })
            };
            let by_value = || {
                let values = |(at, (leaf, keys)): (usize, &(&Leaf, Vec<Confined>))| {
                    Some((at, best(terms(leaf.relation).filter_map(|term| values(term, keys)))?))
                };
                open.iter().enumerate().filter_map(values).min_by_key(|(_, values)| cost(values))
            };
            let Some((at, values)) = open.iter().position(is_tied).map(|at| (at, Vec::new())).or_else(by_value) else {
                break;
            };
            let (leaf, keys) = open.remove(at);
            confined.extend(keys);
            settled.extend(leaf.query());
            for value in values {
                self.found.extend((!self.found.contains(&value)).then_some(value));
            }
        }
        if open.iter().any(|(leaf, _)| leaf.query().is_none()) {
            return None;
        }
        let mut unsettled = select.subqueries().filter(|inner| !settled.iter().any(|own| std::ptr::eq(*own, *inner)));
        unsettled.try_for_each(|inner| self.query(inner, &confined))
    }

    /// For a sharded table, or a derived table each of whose rows is made from one shard's.
    fn keys(&self, leaf: &Leaf) -> Option<Vec<Confined>> {
        let relation = self.context.relation(leaf.relation);
        let keys = match leaf.query() {
            Some(query) => match self.context.distribution(query, &[]) {
                Ok(Distribution::Sharded(keys)) if query.free_columns().is_empty() => keys,
                _ => return None,
            },
            None => matches!(relation.home, Home::Sharded(_)).then(|| distribution_keys(relation))?,
        };
        // The shards' own names need no proof.
        let keys = keys.into_iter().filter(|key| !key.rule.starts_with(&format!("{SHARD_COLUMN} ")));
        Some(keys.map(|DistributionKey { value, rule, .. }| (leaf.relation.column(value), rule)).collect())
    }
}

fn add_join_conditions<'q>(chain: &'q Chain, conditions: &mut Vec<Condition<'q>>) {
    let mut left = chain.first.ids();
    for join in &chain.joins {
        let right = join.item.ids();
        let filtered = match join.keeps() {
            Keeps::Neither => [&left[..], &right].concat(),
            Keeps::Left => right.clone(),
            Keeps::Right => left.clone(),
            Keeps::Both => Vec::new(),
        };
        conditions.extend(join.terms().into_iter().map(|term| (term, filtered.clone())));
        left.extend(right);
    }
    for item in [&chain.first].into_iter().chain(chain.joins.iter().map(|join| &join.item)) {
        if let Item::Nested(inner) = item {
            add_join_conditions(inner, conditions);
        }
    }
}

/// Values of which a row that meets the condition must have one. Either side of an AND will do, and an OR needs both.
fn values(condition: &Expr, keys: &[Confined]) -> Option<Confinement> {
    let of = |column: &Expr, values: &[&Expr]| {
        let is_plain = |value: &Expr| {
            matches!(
                value,
                Expr::Param(_) | Expr::Literal(Literal { kind: LiteralKind::Number | LiteralKind::Text, .. })
            )
        };
        let is_value =
            |value: &&Expr| is_plain(value) || matches!(value, Expr::Cast { operand, .. } if is_plain(operand));
        let rules = keys.iter().filter(|(key, _)| column.as_column() == Some(*key) && values.iter().all(is_value));
        best(rules.map(|(_, rule)| {
            values.iter().map(|value| KeyValue { rule: rule.clone(), value: (*value).clone() }).collect()
        }))
    };
    match condition.unnested() {
        Expr::Binary(_, Operator::And, _) => {
            best(condition.conjuncts().into_iter().filter_map(|term| values(term, keys)))
        }
        Expr::Binary(_, Operator::Or, _) => {
            Some(condition.disjuncts().into_iter().map(|term| values(term, keys)).collect::<Option<Vec<_>>>()?.concat())
        }
        Expr::InList { operand, negated: false, items } => {
            of(operand, &items.iter().map(Expr::unnested).collect::<Vec<_>>())
        }
        other => other.equated().and_then(|(a, b)| of(a, &[b]).or_else(|| of(b, &[a]))),
    }
}

fn best(choices: impl Iterator<Item = Confinement>) -> Option<Confinement> {
    choices.min_by_key(cost)
}

/// A tenant's key comes up again, and may have a hint. One row's id seldom does.
fn cost(values: &Confinement) -> (bool, usize) {
    (values.iter().any(|value| key_space(&value.rule).is_none()), values.len())
}
