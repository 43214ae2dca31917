//! Replaces the sharded relations of a FROM clause with parts that hold only the rows and columns it needs.

use std::collections::BTreeSet;

use sqlparser::ast::*;

use super::condense::Condensed;
use super::{Splitter, part_table};
use crate::plan::clauses::{self, Keeps};
use crate::plan::tree::{self, Col, unnested};
use crate::plan::write::{Narrowing, PartSource, Scatter};
use crate::sql::{Dialect, Volatility};

/// Each binds thousands of values, and SQLite takes 32,766.
const MOST_NARROWINGS: usize = 4;

/// Relations that are fetched together, as one part.
#[derive(Default)]
pub(super) struct Unit {
    pub name: String,
    pub from: Vec<TableWithJoins>,
    pub filters: Vec<Expr>,
    pub is_optional: bool,
    /// Conditions that its rows must meet, but that read other relations too.
    links: Vec<Expr>,
}

impl Unit {
    /// Its FROM and WHERE clauses.
    pub fn rest(&self) -> String {
        clauses::from_and_where(&self.from, clauses::conjunction(self.filters.iter().cloned()).as_ref())
    }
}

impl Splitter<'_, '_> {
    pub(super) fn gather(&mut self, select: &mut Select) {
        let mut terms: Vec<Expr> = clauses::filters(select).into_iter().cloned().collect();
        let mut units = match self.whole_from(select, &terms) {
            Some(unit) => vec![unit],
            None => {
                self.split_derived_tables(select);
                let (_, joins) = clauses::leaves_and_joins(&select.from);
                let joins: Vec<(Keeps, Vec<Expr>)> = joins.into_iter().map(clauses::join_terms).collect();
                if joins.iter().all(|(keeps, _)| *keeps == Keeps::Neither) {
                    terms.extend(joins.into_iter().flat_map(|(_, on)| on));
                    self.tied_groups(select, &terms)
                } else {
                    self.single_leaves(select)
                }
            }
        };
        // A filter on a relation that an outer join fills with NULLs must see those NULLs.
        let has_outer_joins = !clauses::leaves_and_joins(&select.from).1.is_empty();
        for unit in &mut units {
            unit.is_optional =
                has_outer_joins && clauses::leaf_ids(&unit.from).iter().any(|id| self.context.relations[id].optional);
            if !unit.is_optional {
                let local = self.local_filters(&unit.from, &terms);
                terms.retain(|term| !local.contains(term));
                unit.filters.extend(local);
                unit.filters.extend(terms.iter().filter_map(|term| self.implied_filter(&unit.from, term)));
            }
        }
        // These are fetched first, so that their keys can narrow the units.
        for term in &mut terms {
            if let Expr::In { expr, target: InTarget::Subquery(query), .. } = term
                && tree::free_columns(query).is_empty()
            {
                self.ignore_repeats_among(expr, query);
                self.query(query);
            }
        }
        select.selection = clauses::conjunction(terms.iter().cloned());
        // Filtered parts are likely the small ones, whose keys can narrow the others.
        units.sort_by_key(|unit| unit.filters.is_empty());
        let mut may_condense = self.is_ambitious;
        for mut unit in units {
            unit.links.extend(terms.iter().cloned());
            match may_condense.then(|| self.condense(select, &unit)).flatten() {
                Some(condensed) => may_condense = condensed == Condensed::Keys,
                None => self.fetch(select, &unit),
            }
        }
    }

    /// The whole FROM clause, if the shards can join it themselves.
    fn whole_from(&mut self, select: &mut Select, terms: &[Expr]) -> Option<Unit> {
        let (leaves, _) = clauses::leaves_and_joins(&select.from);
        if leaves.into_iter().any(|leaf| self.is_finished_last(leaf)) || !tree::free_columns(&select.from).is_empty() {
            return None;
        }
        let local = self.local_filters(&select.from, terms);
        self.context
            .source(&select.from, &local.iter().collect::<Vec<_>>(), &[])
            .ok()
            .filter(|placed| placed.groups.len() == 1)?;
        let name = self.next_name();
        let from = std::mem::replace(&mut select.from, vec![tree::alone(part_table(&name))]);
        Some(Unit { name, from, ..Unit::default() })
    }

    /// Whether a derived table would lose its order or some digits if it were fetched as it is. A plain plan also moves
    /// no record, and no value that may compare differently as a column.
    pub(super) fn is_finished_last(&self, leaf: &TableFactor) -> bool {
        let Some(relation) = tree::relation_id(leaf).and_then(|id| self.context.relations.get(&id)) else {
            return false;
        };
        let may_change = match self.context.dialect {
            Dialect::Postgres => relation.is_read_as_record,
            _ => relation.is_derived && relation.fields.iter().any(|field| field.class.is_none()),
        };
        is_ordered(leaf)
            || relation.fields.iter().any(|field| field.has_unseen_digits)
            || (may_change && !self.is_ambitious)
    }

    /// Afterwards, a leaf that still reads a sharded table can be fetched by itself.
    fn split_derived_tables(&mut self, select: &mut Select) {
        for leaf in clauses::leaves_mut(&mut select.from) {
            let (id, is_last) = (tree::relation_id(leaf).unwrap_or_default(), self.is_finished_last(leaf));
            match leaf {
                TableFactor::Derived { subquery, .. } if is_last || !self.is_spread(subquery) => {
                    self.query(subquery);
                    let outputs = subquery.body.as_select().map(clauses::outputs).unwrap_or_default();
                    for (field, output) in self.context.relations[&id].fields.iter().zip(outputs) {
                        let origin = Col::of(output).and_then(|col| self.origins.get(&col).copied());
                        self.origins.extend(origin.map(|origin| (Col::new(&id, &field.sql), origin)));
                    }
                }
                TableFactor::Derived { .. } => {}
                other => self.subqueries(other),
            }
        }
    }

    /// With only inner joins, the clause is a flat list, and each group of tied relations is one unit.
    fn tied_groups(&mut self, select: &mut Select, terms: &[Expr]) -> Vec<Unit> {
        let leaves: Vec<TableWithJoins> =
            clauses::leaves_and_joins(&select.from).0.into_iter().cloned().map(tree::alone).collect();
        let sharded: Vec<TableWithJoins> =
            leaves.iter().filter(|leaf| self.context.reads_sharded_table(*leaf)).cloned().collect();
        let ids = clauses::leaf_ids(&sharded);
        let among: Vec<&Expr> = terms.iter().filter(|term| reads_only(term, &ids)).collect();
        let groups = self.context.place(&sharded, &among, &[]).map(|placed| placed.groups).unwrap_or_default();
        let (mut units, mut members): (Vec<Unit>, Vec<Vec<String>>) = Default::default();
        select.from.clear();
        for leaf in leaves {
            let id = tree::relation_id(&leaf.relation).unwrap_or_default();
            if !ids.contains(&id) {
                select.from.push(leaf);
            } else if let Some(at) = members.iter().position(|members| members.contains(&id)) {
                units[at].from.push(leaf);
            } else {
                let name = self.next_name();
                select.from.push(tree::alone(part_table(&name)));
                members.push(
                    groups
                        .iter()
                        .map(|group| group.relations.clone())
                        .find(|members| members.contains(&id))
                        .unwrap_or_default(),
                );
                units.push(Unit { name, from: vec![leaf], ..Unit::default() });
            }
        }
        for (unit, members) in units.iter_mut().zip(members) {
            unit.filters = self.implied_ties(&members, &among);
        }
        units
    }

    /// Relations that are tied only through another unit's column would otherwise be fetched as a cross product.
    fn implied_ties(&self, members: &[String], terms: &[&Expr]) -> Vec<Expr> {
        let mut classes: Vec<BTreeSet<Col>> = Vec::new();
        let pairs = terms.iter().filter_map(|term| clauses::equated_columns(term));
        for (a, b) in pairs.filter(|(a, b)| self.context.are_alike(a, b)) {
            let met: Vec<_> = classes.extract_if(.., |class| class.contains(&a) || class.contains(&b)).collect();
            classes.push(met.into_iter().flatten().chain([a, b]).collect());
        }
        let mut ties = Vec::new();
        for class in classes {
            let (own, others): (Vec<Col>, Vec<Col>) =
                class.into_iter().partition(|col| members.contains(&col.relation));
            let tie = |pair: &[Col]| clauses::equation(pair[0].expr(), pair[1].expr());
            ties.extend(own.windows(2).filter(|_| !others.is_empty()).map(tie));
        }
        ties
    }

    /// Outer joins keep their shape, so each sharded leaf is a unit.
    fn single_leaves(&mut self, select: &mut Select) -> Vec<Unit> {
        let (_, joins) = clauses::leaves_and_joins(&select.from);
        let joins: Vec<_> =
            joins.into_iter().map(|join| (tree::relation_id(&join.relation), clauses::join_terms(join))).collect();
        // Where no outer join can undo an inner one, every row of the answer meets that one's condition.
        let is_flat =
            joins.iter().all(|(id, (keeps, _))| id.is_some() && matches!(keeps, Keeps::Neither | Keeps::Left));
        let inner = joins.iter().filter(|(_, (keeps, _))| is_flat && *keeps == Keeps::Neither);
        let always: Vec<Expr> = inner.flat_map(|(_, (_, on))| on.clone()).collect();
        let mut units = Vec::new();
        for leaf in clauses::leaves_mut(&mut select.from) {
            if self.context.reads_sharded_table(leaf) {
                let (name, id) = (self.next_name(), tree::relation_id(leaf));
                let from = vec![tree::alone(std::mem::replace(leaf, part_table(&name)))];
                // A row that fails the condition of its own inner or left join is never used.
                let own = joins
                    .iter()
                    .filter(|(joined, (keeps, _))| *joined == id && matches!(keeps, Keeps::Neither | Keeps::Left));
                let own: Vec<Expr> = own.flat_map(|(_, (_, on))| on.clone()).collect();
                let links = own.iter().chain(always.iter().filter(|term| !own.contains(term))).cloned().collect();
                units.push(Unit { name, filters: self.local_filters(&from, &own), from, links, is_optional: false });
            }
        }
        units
    }

    /// The terms that the shards can apply to these relations. A random one must be drawn once for each joined row.
    fn local_filters(&self, from: &[TableWithJoins], terms: &[Expr]) -> Vec<Expr> {
        let ids = clauses::leaf_ids(from);
        let own: Vec<&Expr> = terms
            .iter()
            .filter(|term| reads_only(term, &ids) && self.context.volatility(*term) != Volatility::Random)
            .collect();
        let pins = self.context.place(from, &own, &[]).map(|placed| placed.pins()).unwrap_or_default();
        own.into_iter().filter(|term| self.context.check_filter(term, &pins).is_ok()).cloned().collect()
    }

    /// Of `(a AND x) OR (b AND y)`, where only `a` and `b` are about these relations, `a OR b`.
    fn implied_filter(&self, from: &[TableWithJoins], term: &Expr) -> Option<Expr> {
        let branches = Some(clauses::disjuncts(term)).filter(|branches| branches.len() > 1)?;
        let own = |branch| {
            let terms: Vec<Expr> = clauses::conjuncts(branch).into_iter().cloned().collect();
            // A subquery would be planned, and run, twice.
            let plain = self.local_filters(from, &terms).into_iter().filter(|term| !tree::has_subquery(term));
            clauses::conjunction(plain)
        };
        clauses::disjunction(branches.into_iter().map(own).collect::<Option<Vec<_>>>()?)
    }

    fn fetch(&mut self, select: &mut Select, unit: &Unit) {
        let needed = tree::columns_of(select, &clauses::leaf_ids(&unit.from));
        let filler = needed.is_empty().then(|| "1".to_owned());
        let columns: Vec<String> = needed.iter().map(|col| col.value().to_string()).chain(filler).collect();
        let (rest, narrowings, width) = (unit.rest(), self.narrowings(unit), columns.len());
        let scatter = Scatter { shapes: columns.clone(), columns, rest, narrowings, grouping: String::new() };
        self.read_from_part(select, &unit.name, PartSource::Scatter(scatter), &needed, width);
    }

    /// Adds a part of `width` columns, the first of which copy `needed`, and makes the SELECT read those from it.
    pub(super) fn read_from_part(
        &mut self,
        select: &mut Select,
        name: &str,
        source: PartSource,
        needed: &[Col],
        width: usize,
    ) -> Vec<Col> {
        let part = self.parts.len();
        let originals: Vec<Option<Col>> = (0..width).map(|index| needed.get(index).cloned()).collect();
        let replacements = self.add_part(name, source, &originals);
        self.origins.extend(needed.iter().cloned().enumerate().map(|(index, col)| (col, (part, index))));
        tree::rewrite(select, |expr, _| {
            if let Some(Ok(index)) =
                Col::of(expr).filter(|_| !matches!(expr, Expr::Nested(_))).map(|col| needed.binary_search(&col))
            {
                *expr = replacements[index].expr();
            }
        });
        replacements
    }

    pub(super) fn narrowings(&self, unit: &Unit) -> Vec<Narrowing> {
        let ids = clauses::leaf_ids(&unit.from);
        unit.links.iter().filter_map(|link| self.narrowing(link, &ids)).take(MOST_NARROWINGS).collect()
    }

    /// A column of these relations that must equal some value of an earlier part.
    fn narrowing(&self, link: &Expr, ids: &[String]) -> Option<Narrowing> {
        let (a, b) = match unnested(link) {
            Expr::In { expr, target: InTarget::Subquery(query), negated: false, .. } => {
                (Col::of(expr)?, Col::of(clauses::outputs(query.body.as_select()?).first()?)?)
            }
            _ => clauses::equated_columns(link)?,
        };
        let (own, other) = if ids.contains(&a.relation) { (a, b) } else { (b, a) };
        let (part, column) = *self.origins.get(&other)?;
        (ids.contains(&own.relation) && self.context.are_alike(&own, &other)).then(|| Narrowing {
            expr: own.expr().to_string(),
            part,
            column,
        })
    }
}

/// An aggregate such as `string_agg` takes a derived table's rows in their order.
fn is_ordered(leaf: &TableFactor) -> bool {
    matches!(leaf, TableFactor::Derived { lateral: false, subquery, .. } if subquery.order_by.is_some() && tree::free_columns(subquery).is_empty())
}

fn reads_only(term: &Expr, ids: &[String]) -> bool {
    tree::free_columns(term).iter().all(|col| ids.contains(&col.relation))
}
