//! Works out, bottom-up, whether running a query on each shard and putting the answers together gives the whole answer.
//!
//! A *pin* is a value that decides which shard a row is on. Relations joined on pins that follow one rule have their
//! matching rows on one shard, and form a *group*. A SELECT is spread if all its sharded relations form one group and
//! nothing in it looks across rows that could be on different shards.
//!
//! ```text
//! orders o JOIN items i ON i.order_id = o.id    one group, pinned by o.customer_id, o.id and i.order_id
//!     GROUP BY o.id                             spread: a group of rows is on one shard
//!     GROUP BY o.status                         not spread
//! ```
//!
//! A subquery is judged with the outer row's pins as *anchors*: what is tied to those is complete on that row's shard.

mod nested;

use sqlparser::ast::*;

use super::clauses::{self, Keeps};
use super::context::{Context, Home};
use super::text::Amounts;
use super::tree::{self, Col};
use super::write::marker;
use crate::sql::Dialect;

/// The reason why a query is neither whole nor spread.
pub(super) type Verdict<T> = Result<T, &'static str>;

const UNTIED: &str = "it joins tables that no shardKey or parent setting ties together";

#[derive(Clone, Debug)]
pub(super) enum Spread {
    /// Any one shard has the whole answer.
    Whole,
    /// The answer is all the shards' answers together. Has the outputs that are pins.
    Sharded(Vec<Pin<usize>>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pin<T = Term> {
    pub value: T,
    rule: String,
    pub not_null: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Column(Col),
    Constant(String),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Group {
    pub relations: Vec<String>,
    pub pins: Vec<Pin>,
}

/// A FROM clause, or part of one.
#[derive(Clone, Default)]
pub(super) struct Placed {
    /// What is tied to the outer row.
    anchored: Group,
    pub groups: Vec<Group>,
    /// True of every row.
    equalities: Vec<(Term, Term)>,
}

impl Group {
    /// Whatever equals a pin is one too, and neither is NULL.
    fn follow(&mut self, equalities: &[(Term, Term)]) {
        let mut next = 0;
        while let Some(pin) = self.pins.get(next).cloned() {
            for (_, other) in
                equalities.iter().flat_map(|(a, b)| [(a, b), (b, a)]).filter(|(own, _)| **own == pin.value)
            {
                let found = Pin { value: other.clone(), rule: pin.rule.clone(), not_null: true };
                if !self.pins.contains(&found) {
                    self.pins.push(found);
                }
            }
            next += 1;
        }
    }

    fn meets(&self, other: &Self) -> bool {
        self.pins.iter().any(|a| other.pins.iter().any(|b| a.value == b.value && a.rule == b.rule))
    }

    fn absorb(&mut self, other: Self) {
        self.relations.extend(other.relations);
        let new: Vec<Pin> = other.pins.into_iter().filter(|pin| !self.pins.contains(pin)).collect();
        self.pins.extend(new);
    }

    /// What still holds when an outer join may fill its relations with NULLs.
    fn optional(mut self, side: &[String]) -> Self {
        self.pins.retain(|pin| matches!(&pin.value, Term::Column(col) if side.contains(&col.relation)));
        self.pins.iter_mut().for_each(|pin| pin.not_null = false);
        self
    }
}

impl Placed {
    fn new(anchors: &[Pin]) -> Self {
        Self { anchored: Group { relations: Vec::new(), pins: anchors.to_vec() }, ..Self::default() }
    }

    fn join(&mut self, other: Self, equalities: Vec<(Term, Term)>) {
        self.anchored.absorb(other.anchored);
        self.equalities.extend(other.equalities.into_iter().chain(equalities));
        self.anchored.follow(&self.equalities);
        let mut open: Vec<Group> = self.groups.drain(..).chain(other.groups).collect();
        open.iter_mut().for_each(|group| group.follow(&self.equalities));
        while let Some(mut group) = open.pop() {
            match open.iter_mut().find(|other| other.meets(&group)) {
                Some(other) => other.absorb(group),
                None if self.anchored.meets(&group) => self.anchored.absorb(group),
                None => self.groups.insert(0, std::mem::take(&mut group)),
            }
        }
    }

    /// Each group of the optional side must be on the shard of the row that it would match.
    fn outer_join(&mut self, optional: Self, side: &[String], on: Vec<(Term, Term)>) -> Verdict<()> {
        let equalities = [&self.equalities[..], &optional.equalities, &on].concat();
        for group in optional.groups {
            let mut matched = group.clone();
            matched.follow(&equalities);
            let host = self.groups.iter_mut().chain([&mut self.anchored]).find(|host| host.meets(&matched));
            host.ok_or("it has an outer join to a sharded table that is not tied to the other side")?
                .absorb(group.optional(side));
        }
        self.anchored.absorb(optional.anchored.optional(side));
        Ok(())
    }

    pub fn pins(&self) -> Vec<Pin> {
        self.groups.iter().chain([&self.anchored]).flat_map(|group| group.pins.clone()).collect()
    }
}

impl Context<'_> {
    pub fn spread(&self, query: &Query, anchors: &[Pin]) -> Verdict<Spread> {
        if query.with.is_some() {
            return Err("it has a recursive CTE");
        }
        let spread = match &*query.body {
            SetExpr::Select(select) if query.order_by.is_some() => {
                self.select(&Select { sort_by: clauses::order_by(query).to_vec(), ..(**select).clone() }, anchors)?
            }
            body => self.body(body, anchors)?,
        };
        self.check_subqueries(&query.limit_clause, anchors)?;
        let keeps_every_row = Amounts::of(query).is_some_and(|amounts| amounts.keeps_every_row());
        match spread {
            Spread::Sharded(_) if !keeps_every_row => Err("it has a LIMIT or OFFSET inside"),
            spread => Ok(spread),
        }
    }

    fn body(&self, body: &SetExpr, anchors: &[Pin]) -> Verdict<Spread> {
        match body {
            SetExpr::Select(select) => self.select(select, anchors),
            SetExpr::Query(query) => self.nested(query, anchors),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                match (self.body(left, anchors)?, self.body(right, anchors)?) {
                    (Spread::Whole, Spread::Whole) => Ok(Spread::Whole),
                    (Spread::Sharded(left), Spread::Sharded(right)) => {
                        let common = |pin: &Pin<usize>| {
                            let others =
                                right.iter().filter(|other| (other.value, &other.rule) == (pin.value, &pin.rule));
                            let not_null_there = others.map(|other| other.not_null).max()?;
                            Some(Pin { not_null: pin.not_null && not_null_there, ..pin.clone() })
                        };
                        let pins: Vec<Pin<usize>> = left.iter().filter_map(common).collect();
                        let compares_rows = (op, set_quantifier) != (&SetOperator::Union, &SetQuantifier::All);
                        if compares_rows && !pins.iter().any(|pin| pin.not_null) {
                            return Err("its UNION, INTERSECT or EXCEPT compares rows of different shards");
                        }
                        Ok(Spread::Sharded(pins))
                    }
                    _ => Err("it combines sharded rows with rows that every shard has"),
                }
            }
            other => self.check_subqueries(other, anchors).map(|()| Spread::Whole),
        }
    }

    pub fn select(&self, select: &Select, anchors: &[Pin]) -> Verdict<Spread> {
        let placed = self.source(&select.from, &clauses::filters(select), anchors)?;
        let (grouped_by, has_sets) = clauses::grouping(select);
        // Such a query makes a row even from none, and then no pin holds.
        let has_total = has_sets || (grouped_by.is_empty() && self.is_grouped(select));
        let pins = if has_total { anchors.to_vec() } else { placed.pins() };
        let local = clauses::after_where(select).into_iter().try_for_each(|expr| self.check_subqueries(expr, &pins));
        let Some(group) = placed.groups.first() else { return local.map(|()| Spread::Whole) };
        let pins_of = |expr: &Expr| {
            let term = Col::of(expr).map(Term::Column);
            group.pins.iter().filter(move |pin| Some(&pin.value) == term.as_ref())
        };
        let has_pin = |exprs: &[&Expr]| exprs.iter().any(|expr| pins_of(expr).any(|pin| pin.not_null));
        if has_total || (!grouped_by.is_empty() && !has_pin(&grouped_by)) {
            return Err("it aggregates rows of different shards");
        }
        for window in clauses::windows(select) {
            if !has_pin(&partition(select, &window).iter().collect::<Vec<_>>()) {
                return Err("it has a window that spans shards");
            }
        }
        let outputs = clauses::outputs(select);
        match &select.distinct {
            Some(Distinct::On(items)) => {
                if !has_pin(&items.iter().map(|item| clauses::resolved(select, item)).collect::<Vec<_>>()) {
                    return Err("its DISTINCT ON compares rows of different shards");
                }
                if self.leaves_ties(&Select { distinct: None, ..select.clone() }, &clauses::sort_exprs(select)) {
                    return Err("its ORDER BY does not say which row DISTINCT ON keeps");
                }
                local?
            }
            Some(Distinct::Distinct) if !has_pin(&outputs) => {
                return Err("its DISTINCT compares rows of different shards");
            }
            _ => local?,
        }
        let pinned =
            |(value, expr)| pins_of(expr).map(move |pin| Pin { value, rule: pin.rule.clone(), not_null: pin.not_null });
        Ok(Spread::Sharded(outputs.into_iter().enumerate().flat_map(pinned).collect()))
    }

    /// Succeeds if the filtered FROM has at most one group, and each filter can be decided on that group's shard.
    pub fn source(&self, from: &[TableWithJoins], filters: &[&Expr], anchors: &[Pin]) -> Verdict<Placed> {
        let placed = self.place(from, filters, anchors)?;
        if placed.groups.len() > 1 {
            return Err(UNTIED);
        }
        let pins = placed.pins();
        filters.iter().try_for_each(|filter| self.check_filter(filter, &pins))?;
        Ok(placed)
    }

    pub fn place(&self, from: &[TableWithJoins], filters: &[&Expr], anchors: &[Pin]) -> Verdict<Placed> {
        let (mut placed, equalities) = (Placed::new(anchors), self.equalities(filters.iter().copied()));
        for chain in from {
            let joined = self.chain(chain, anchors, &placed.pins())?;
            placed.join(joined, Vec::new());
        }
        placed.join(Placed::default(), equalities);
        Ok(placed)
    }

    /// `before` holds the pins that a LATERAL item may tie itself to.
    fn chain(&self, chain: &TableWithJoins, anchors: &[Pin], before: &[Pin]) -> Verdict<Placed> {
        let mut left = self.leaf(&chain.relation, anchors, before)?;
        let mut left_ids = clauses::leaf_ids(&[tree::alone(chain.relation.clone())]);
        for join in &chain.joins {
            let (keeps, terms) = clauses::join_terms(join);
            // A row that needs no match may be on any shard, whichever one the other side is filtered to.
            let beside = if matches!(keeps, Keeps::Right | Keeps::Both) { Vec::new() } else { left.pins() };
            let mut right = self.leaf(&join.relation, anchors, &[before, &beside].concat())?;
            let right_ids = clauses::leaf_ids(&[tree::alone(join.relation.clone())]);
            terms.iter().try_for_each(|term| self.check_subqueries(term, anchors))?;
            let on = self.equalities(terms.iter());
            match keeps {
                Keeps::Neither => left.join(right, on),
                Keeps::Left => left.outer_join(right, &right_ids, on)?,
                Keeps::Right => {
                    right.outer_join(left, &left_ids, on)?;
                    left = right;
                }
                Keeps::Both => {
                    let is_simple = |side: &Placed| {
                        side.groups.len() == right.groups.len().min(1) && side.anchored.relations.is_empty()
                    };
                    if !is_simple(&left) || !is_simple(&right) {
                        return Err("it has a FULL JOIN whose sides are spread differently");
                    }
                    left.anchored = Group::default();
                    left.outer_join(right, &right_ids, on)?;
                    let both = [&left_ids[..], &right_ids].concat();
                    left = Placed {
                        groups: left.groups.into_iter().map(|group| group.optional(&both)).collect(),
                        ..Placed::new(anchors)
                    };
                }
            }
            left_ids.extend(right_ids);
        }
        Ok(left)
    }

    fn leaf(&self, factor: &TableFactor, anchors: &[Pin], before: &[Pin]) -> Verdict<Placed> {
        let pins: Vec<Pin<usize>> = match (factor, self.home(factor)) {
            (TableFactor::NestedJoin { table_with_joins, .. }, _) => {
                return self.chain(table_with_joins, anchors, before);
            }
            (_, Home::Finisher) => return Err("it reads a recursive CTE"),
            (_, Home::Sharded(pins)) => {
                let fields = &self.relations[&tree::relation_id(factor).unwrap_or_default()].fields;
                let pin = |(value, rule): &(usize, String)| {
                    let rule = format!("{rule} {}", fields[*value].class.as_deref().unwrap_or_default());
                    Pin { value: *value, rule, not_null: fields[*value].not_null }
                };
                pins.iter().map(pin).collect()
            }
            (TableFactor::Derived { lateral, subquery, .. }, _) => {
                match self.nested(subquery, if *lateral { before } else { anchors })? {
                    Spread::Whole => return Ok(Placed::new(anchors)),
                    Spread::Sharded(pins) => pins,
                }
            }
            _ => return self.check_subqueries(factor, before).map(|()| Placed::new(anchors)),
        };
        let id = tree::relation_id(factor).unwrap_or_default();
        let fields = &self.relations[&id].fields;
        let named = |pin: Pin<usize>| Pin {
            value: Term::Column(Col::new(&id, &fields[pin.value].sql)),
            rule: pin.rule,
            not_null: pin.not_null,
        };
        let group = Group { pins: pins.into_iter().map(named).collect(), relations: vec![id.clone()] };
        Ok(Placed { groups: vec![group], ..Placed::new(anchors) })
    }

    fn equalities<'e>(&self, terms: impl Iterator<Item = &'e Expr>) -> Vec<(Term, Term)> {
        let equality = |(a, b): (&Expr, &Expr)| match (Col::of(a), Col::of(b)) {
            (Some(a), Some(b)) => self.are_alike(&a, &b).then_some((Term::Column(a), Term::Column(b))),
            (Some(col), None) => Some((self.constant(&col, b)?, Term::Column(col))),
            (None, Some(col)) => Some((self.constant(&col, a)?, Term::Column(col))),
            (None, None) => None,
        };
        terms.filter_map(clauses::equated).filter_map(equality).collect()
    }

    /// A value that only one value of the column can equal. In MySQL, many strings equal the number 0.
    fn constant(&self, col: &Col, expr: &Expr) -> Option<Term> {
        let class = self.class(col)?;
        let is_exact = match expr {
            Expr::Value(literal) => match &literal.value {
                Value::Number(digits, _) => class == "integer" && digits.parse::<i64>().is_ok(),
                Value::SingleQuotedString(_) => class.starts_with("text") || self.dialect == Dialect::Postgres,
                Value::Placeholder(text) => {
                    marker::param_index(text).is_some() && (class == "integer" || self.dialect != Dialect::MySql)
                }
                _ => false,
            },
            _ => false,
        };
        is_exact.then(|| Term::Constant(format!("{expr} {class}")))
    }
}

fn partition(select: &Select, window: &WindowType) -> Vec<Expr> {
    let (own, base) = match window {
        WindowType::WindowSpec(spec) => (&spec.partition_by[..], spec.window_name.as_ref()),
        WindowType::NamedWindow(name) => (&[][..], Some(name)),
    };
    let inherited = select.named_window.iter().find_map(|NamedWindowDefinition(name, window)| match window {
        NamedWindowExpr::WindowSpec(spec) if Some(name) == base => Some(&spec.partition_by[..]),
        _ => None,
    });
    [own, inherited.unwrap_or_default()].concat()
}
