//! Which relations of a FROM clause have their matching rows on one shard.
//!
//! A *distribution key* is a value that decides which shard a row is on. Relations that are joined on keys that follow
//! one rule are *colocated*.

use crate::plan::tree::*;

#[derive(Clone, Debug, PartialEq)]
pub struct DistributionKey<T = Term> {
    pub value: T,
    pub(super) rule: String,
    pub not_null: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Column(ColumnId),
    /// With the class of the column that it is compared with.
    Constant(Box<Expr>, String),
}

pub(super) type Equality = (Term, Term);

#[derive(Clone, Debug, Default)]
pub struct Colocated {
    pub relations: Vec<RelationId>,
    pub keys: Vec<DistributionKey>,
}

/// A FROM clause, or part of one.
#[derive(Clone, Default)]
pub struct Placement {
    /// What is colocated with the row of an outer query.
    pub(super) correlated: Colocated,
    pub groups: Vec<Colocated>,
    /// True of every row.
    equalities: Vec<Equality>,
}

impl<T> DistributionKey<T> {
    pub(super) fn of<U>(&self, value: U) -> DistributionKey<U> {
        DistributionKey { value, rule: self.rule.clone(), not_null: self.not_null }
    }
}

impl Colocated {
    /// Whatever equals a key is one too, and neither is NULL.
    fn follow(&mut self, equalities: &[Equality]) {
        let mut next = 0;
        while let Some(key) = self.keys.get(next).cloned() {
            let sides = equalities.iter().flat_map(|(a, b)| [(a, b), (b, a)]);
            for (_, other) in sides.filter(|(own, _)| **own == key.value) {
                let found = DistributionKey { not_null: true, ..key.of(other.clone()) };
                if !self.keys.contains(&found) {
                    self.keys.push(found);
                }
            }
            next += 1;
        }
    }

    fn shares_a_key(&self, other: &Self) -> bool {
        self.keys.iter().any(|a| other.keys.iter().any(|b| a.value == b.value && a.rule == b.rule))
    }

    fn absorb(&mut self, other: Self) {
        self.relations.extend(other.relations);
        let new: Vec<_> = other.keys.into_iter().filter(|key| !self.keys.contains(key)).collect();
        self.keys.extend(new);
    }

    /// What still holds when an outer join may fill its relations with NULLs.
    pub(super) fn optional(mut self, side: &[RelationId]) -> Self {
        self.keys.retain(|key| matches!(&key.value, Term::Column(column) if side.contains(&column.relation)));
        self.keys.iter_mut().for_each(|key| key.not_null = false);
        self
    }
}

impl Placement {
    pub(super) fn new(outer: &[DistributionKey], groups: Vec<Colocated>) -> Self {
        Self { correlated: Colocated { relations: Vec::new(), keys: outer.to_vec() }, groups, equalities: Vec::new() }
    }

    pub(super) fn join(&mut self, other: Self, equalities: Vec<Equality>) {
        self.correlated.absorb(other.correlated);
        self.equalities.extend(other.equalities.into_iter().chain(equalities));
        self.correlated.follow(&self.equalities);
        let mut open: Vec<Colocated> = self.groups.drain(..).chain(other.groups).collect();
        open.iter_mut().for_each(|group| group.follow(&self.equalities));
        while let Some(group) = open.pop() {
            match open.iter_mut().find(|other| other.shares_a_key(&group)) {
                Some(other) => other.absorb(group),
                None if self.correlated.shares_a_key(&group) => self.correlated.absorb(group),
                None => self.groups.insert(0, group),
            }
        }
    }

    /// Each group of the optional side must be on the shard of the row that it would match.
    pub(super) fn outer_join(
        &mut self,
        optional: Self,
        side: &[RelationId],
        on: Vec<Equality>,
    ) -> Result<(), &'static str> {
        let equalities = [&self.equalities[..], &optional.equalities, &on].concat();
        for group in optional.groups {
            let mut matched = group.clone();
            matched.follow(&equalities);
            let host = self.groups.iter_mut().chain([&mut self.correlated]).find(|host| host.shares_a_key(&matched));
            host.ok_or("it has an outer join to a sharded table that is not tied to the other side")?
                .absorb(group.optional(side));
        }
        self.correlated.absorb(optional.correlated.optional(side));
        Ok(())
    }

    pub fn keys(&self) -> Vec<DistributionKey> {
        self.groups.iter().chain([&self.correlated]).flat_map(|group| group.keys.clone()).collect()
    }
}
