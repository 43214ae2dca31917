//! Finds the fewest further sort keys under which no two rows tie, and the joins that cannot change a count.

use std::collections::HashSet;

use sqlparser::ast::*;

use super::clauses::{self, Keeps};
use super::context::{Context, Home};
use super::tree::{self, Col, unnested};
use crate::sql::Volatility;

/// Of a wider DISTINCT, the rest are all sorted by, with no search for the fewest.
const MOST_SINGLE_CANDIDATES: usize = 32;

/// Among which rows a key must be unique. A table's own keys hold only within each shard.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    OneShard,
    AllShards,
}

/// Which columns of a FROM clause fix which others.
struct Dependencies {
    leaves: Vec<Leaf>,
    equalities: Vec<(Col, Col)>,
}

struct Leaf {
    id: String,
    keys: Vec<Vec<Col>>,
    /// A LEFT JOIN matches at most one of its rows to each combination of these relations' rows.
    follows: Option<Vec<String>>,
}

/// What two rows must share if they share some columns.
#[derive(Default)]
struct Fixed {
    columns: HashSet<Col>,
    relations: HashSet<String>,
}

impl Fixed {
    fn has(&self, col: &Col) -> bool {
        self.columns.contains(col) || self.relations.contains(&col.relation)
    }
}

impl Dependencies {
    fn closure(&self, given: &[Expr]) -> Fixed {
        let mut fixed = Fixed { columns: given.iter().filter_map(Col::of).collect(), ..Fixed::default() };
        loop {
            let before = fixed.columns.len() + fixed.relations.len();
            for (a, b) in &self.equalities {
                if fixed.has(a) || fixed.has(b) {
                    fixed.columns.extend([a.clone(), b.clone()]);
                }
            }
            for leaf in &self.leaves {
                let follows =
                    leaf.follows.as_ref().is_some_and(|ids| ids.iter().all(|id| fixed.relations.contains(id)));
                if follows || leaf.keys.iter().any(|key| key.iter().all(|col| fixed.has(col))) {
                    fixed.relations.insert(leaf.id.clone());
                }
            }
            if fixed.columns.len() + fixed.relations.len() == before {
                return fixed;
            }
        }
    }
}

impl Context<'_> {
    /// What to sort by after `order`. Nothing if the rows have no key.
    pub fn tie_break(&self, select: &Select, order: &[Expr], reach: Reach) -> Option<Vec<Expr>> {
        let (grouped_by, has_sets) = clauses::grouping(select);
        let distinct: Option<Vec<&Expr>> = match &select.distinct {
            Some(Distinct::Distinct) => Some(clauses::outputs(select).into_iter().map(unnested).collect()),
            _ if has_sets || self.multiplies_rows(select) => return None,
            Some(Distinct::On(items)) => Some(items.iter().map(|item| clauses::resolved(select, item)).collect()),
            _ => self.is_grouped(select).then_some(grouped_by),
        };
        let dependencies = self.dependencies(select, reach, distinct.is_none());
        let unsettled = |added: &[Expr]| -> usize {
            let given = [order, added].concat();
            let fixed = dependencies.closure(&given);
            match &distinct {
                // A ROLLUP makes any value NULL, whatever else its row shows.
                Some(exprs) if has_sets => exprs.iter().filter(|expr| !given.contains(expr)).count(),
                Some(exprs) => exprs.iter().filter(|expr| !self.is_settled(expr, &given, &fixed)).count(),
                None => dependencies.leaves.iter().filter(|leaf| !fixed.relations.contains(&leaf.id)).count(),
            }
        };
        let keys = dependencies
            .leaves
            .iter()
            .flat_map(|leaf| &leaf.keys)
            .map(|key| key.iter().map(Col::expr).collect::<Vec<_>>());
        let keys = keys.filter(|key| distinct.as_ref().is_none_or(|exprs| key.iter().all(|col| exprs.contains(&col))));
        let all: Vec<Expr> = distinct.iter().flatten().map(|expr| (*expr).clone()).collect();
        let (singles, rest) = all.split_at(all.len().min(MOST_SINGLE_CANDIDATES));
        let candidates: Vec<Vec<Expr>> = keys.chain(singles.chunks(1).chain([rest]).map(<[Expr]>::to_vec)).collect();
        let (mut added, mut left) = (Vec::<Expr>::new(), unsettled(&[]));
        let decisive = candidates.iter().find(|key| unsettled(key) == 0);
        for key in decisive.into_iter().chain(&candidates) {
            if left == 0 {
                break;
            }
            let longer: Vec<Expr> = added
                .iter()
                .chain(key.iter().filter(|expr| !order.contains(expr) && !added.contains(expr)))
                .cloned()
                .collect();
            let fewer = unsettled(&longer);
            if fewer < left {
                (left, added) = (fewer, longer);
            }
        }
        (left == 0).then_some(added)
    }

    /// Whether rows that agree in `given` agree in `expr` too.
    pub fn is_fixed_by(&self, select: &Select, expr: &Expr, given: &[Expr], reach: Reach) -> bool {
        given.contains(expr)
            || (!clauses::grouping(select).1
                && self.is_settled(expr, given, &self.dependencies(select, reach, false).closure(given)))
    }

    /// Two strings may be equal and still differ to a function, so only a whole fixed row fixes an expression.
    fn is_settled(&self, expr: &Expr, given: &[Expr], fixed: &Fixed) -> bool {
        let looks_further = |expr: &Expr, _| matches!(expr, Expr::Function(call) if call.over.is_some() || self.function(&call.name).is_some_and(|f| f.aggregate || f.returns_set));
        given.contains(expr)
            || Col::of(expr).is_some_and(|col| fixed.has(&col))
            || (tree::free_columns(expr).iter().all(|col| fixed.relations.contains(&col.relation))
                && !tree::any(expr, looks_further)
                && self.volatility(expr) != Volatility::Random)
    }

    /// `fixes_all` says that the caller goes on until every relation's row is fixed.
    fn dependencies(&self, select: &Select, reach: Reach, fixes_all: bool) -> Dependencies {
        let (factors, joins) = clauses::leaves_and_joins(&select.from);
        let leaf = |factor| Leaf {
            id: tree::relation_id(factor).unwrap_or_default(),
            keys: self.keys(factor, reach),
            follows: None,
        };
        let mut leaves: Vec<Leaf> = factors.into_iter().map(leaf).collect();
        let mut terms: Vec<Expr> = clauses::filters(select).into_iter().cloned().collect();
        let joins: Vec<_> = joins.into_iter().map(|join| (join, clauses::join_terms(join))).collect();
        // A key that is empty or may be NULL does not tell a row from the NULLs that an outer join makes up. One row of
        // the other side never has both, but in a FULL JOIN that side's row is in the same doubt.
        let has_full_join = joins.iter().any(|(_, (keeps, _))| *keeps == Keeps::Both);
        let shows_a_row = |key: &Vec<Col>| key.iter().any(|col| self.field(col).is_some_and(|field| field.not_null));
        for leaf in &mut leaves {
            if has_full_join || (!fixes_all && self.relations.get(&leaf.id).is_some_and(|own| own.optional)) {
                leaf.keys.retain(shows_a_row);
            }
        }
        let is_plain = |join: &Join, keeps| {
            keeps == Keeps::Neither || (keeps == Keeps::Left && tree::relation_id(&join.relation).is_some())
        };
        if joins.iter().all(|(join, (keeps, _))| is_plain(join, *keeps)) {
            for (join, (keeps, on)) in joins {
                if keeps == Keeps::Neither {
                    terms.extend(on);
                } else if self.matches_one_at_most(&join.relation, &on, reach) {
                    let id = tree::relation_id(&join.relation).unwrap_or_default();
                    let read = tree::free_columns(&on).into_iter().map(|col| col.relation);
                    let others =
                        read.filter(|other| *other != id && leaves.iter().any(|leaf| leaf.id == *other)).collect();
                    leaves.iter_mut().find(|leaf| leaf.id == id).expect("it is a leaf").follows = Some(others);
                }
            }
        }
        let equalities =
            terms.iter().filter_map(clauses::equated_columns).filter(|(a, b)| self.are_alike(a, b)).collect();
        Dependencies { leaves, equalities }
    }

    pub fn matches_one_at_most(&self, factor: &TableFactor, on: &[Expr], reach: Reach) -> bool {
        let pairs = on
            .iter()
            .filter_map(clauses::equated_columns)
            .filter(|(a, b)| a.relation != b.relation && self.are_alike(a, b));
        let equated: Vec<Col> = pairs.flat_map(<[Col; 2]>::from).collect();
        self.keys(factor, reach).iter().any(|key| key.iter().all(|col| equated.contains(col)))
    }

    fn keys(&self, factor: &TableFactor, reach: Reach) -> Vec<Vec<Col>> {
        let id = tree::relation_id(factor).unwrap_or_default();
        let Some(relation) = self.relations.get(&id) else { return Vec::new() };
        if let TableFactor::Derived { lateral: false, subquery, .. } = factor {
            if let Some(known) = self.keys.borrow().get(&(id.clone(), reach)) {
                return known.clone();
            }
            let key = self
                .output_key(&subquery.body, reach)
                .map(|key| key.iter().map(|at| Col::new(&id, &relation.fields[*at].sql)).collect());
            return self.keys.borrow_mut().entry((id, reach)).or_insert(key.into_iter().collect()).clone();
        }
        let keys = relation.table.iter().flat_map(|table| &table.unique_keys);
        let keys = keys.map(|key| key.iter().map(|name| Col::new(&id, &self.dialect.quote(name))).collect::<Vec<_>>());
        let reaches = |key: &Vec<Col>| match &relation.home {
            Home::Sharded(pins) if reach == Reach::AllShards => {
                pins.iter().any(|(at, _)| key.iter().any(|col| col.name == relation.fields[*at].sql))
            }
            _ => true,
        };
        let is_never_null = |key: &Vec<Col>| key.iter().all(|col| self.field(col).is_some_and(|field| field.not_null));
        keys.filter(is_never_null).filter(reaches).collect()
    }

    fn output_key(&self, body: &SetExpr, reach: Reach) -> Option<Vec<usize>> {
        match body {
            SetExpr::Select(select) => {
                let outputs: Vec<Expr> =
                    clauses::outputs(select).into_iter().map(|expr| unnested(expr).clone()).collect();
                let places = self
                    .tie_break(select, &[], reach)?
                    .iter()
                    .map(|expr| outputs.iter().position(|output| output == expr))
                    .collect();
                let all = || self.tie_break(select, &outputs, reach)?.is_empty().then(|| (0..outputs.len()).collect());
                Option::or_else(places, all)
            }
            SetExpr::SetOperation { set_quantifier, .. } if *set_quantifier != SetQuantifier::All => {
                Some((0..clauses::output_aliases(body).len()).collect())
            }
            _ => None,
        }
    }

    /// The FROM clause without the joins that neither add nor remove a row, and whose columns `read` does not use.
    pub fn without_idle_joins(&self, select: &Select, read: &[Expr]) -> Vec<TableWithJoins> {
        let mut from = select.from.clone();
        let [chain] = &mut from[..] else { return from };
        if chain.joins.iter().any(|join| matches!(clauses::join_terms(join).0, Keeps::Right | Keeps::Both)) {
            return from;
        }
        for at in (0..chain.joins.len()).rev() {
            let join = chain.joins.remove(at);
            let id = tree::relation_id(&join.relation);
            let used =
                [tree::free_columns(&read.to_vec()), tree::free_columns(&select.selection), tree::free_columns(chain)];
            let is_idle = !used.iter().flatten().any(|col| Some(&col.relation) == id.as_ref())
                && match clauses::join_terms(&join) {
                    (Keeps::Left, on) => self.matches_one_at_most(&join.relation, &on, Reach::OneShard),
                    (_, on) => matches!(&on[..], [term] if self.follows_foreign_key(term, id.as_deref())),
                };
            if !is_idle {
                chain.joins.insert(at, join);
            }
        }
        from
    }

    fn follows_foreign_key(&self, term: &Expr, target: Option<&str>) -> bool {
        let Some((a, b)) = clauses::equated_columns(term) else { return false };
        let (from, to) = if Some(a.relation.as_str()) == target { (b, a) } else { (a, b) };
        let table = |col: &Col| self.relations.get(&col.relation)?.table;
        let (Some(own), Some(other)) = (table(&from), table(&to)) else { return false };
        let is_this = |(column, table, key): &(String, _, String)| {
            self.dialect.quote(column) == from.name && *table == other.name && self.dialect.quote(key) == to.name
        };
        Some(to.relation.as_str()) == target
            && from.relation != to.relation
            && self.is_never_null(&from)
            && own.references.iter().any(is_this)
    }
}
