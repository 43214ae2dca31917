//! Unique keys: the fewest further sort keys under which no two rows tie.
//!
//! Tokens hold the values of these keys, so for a given query and schema the choice must not change.

use std::collections::HashSet;

use super::volatility::is_random;
use crate::plan::context::{Context, Reach, UniqueKey};
use crate::plan::tree::*;

/// Of a wider DISTINCT, the rest are all sorted by, with no search for the fewest.
const MOST_SINGLE_CANDIDATES: usize = 32;

/// Which columns of a FROM clause fix which others.
struct Dependencies {
    leaves: Vec<KeyedLeaf>,
    equalities: Vec<(ColumnId, ColumnId)>,
}

struct KeyedLeaf {
    id: RelationId,
    keys: Vec<Vec<ColumnId>>,
    /// A LEFT JOIN matches at most one of its rows to each combination of these relations' rows.
    follows: Option<Vec<RelationId>>,
}

/// What two rows must share if they share some columns.
#[derive(Default)]
struct Fixed {
    columns: HashSet<ColumnId>,
    relations: HashSet<RelationId>,
}

impl Fixed {
    fn has(&self, column: &ColumnId) -> bool {
        self.columns.contains(column) || self.relations.contains(&column.relation)
    }

    /// Two strings may be equal and still differ to a function, so only a whole fixed row fixes an expression.
    fn settles(&self, expr: &Expr, given: &[Expr]) -> bool {
        let looks_further = |call: &Call| call.over.is_some() || call.is_aggregate || call.returns_set;
        given.contains(expr)
            || expr.as_column().is_some_and(|column| self.has(&column))
            || (expr.free_columns().iter().all(|column| self.relations.contains(&column.relation))
                && !expr.calls().any(looks_further)
                && !is_random(expr))
    }
}

impl Dependencies {
    fn closure(&self, given: &[Expr]) -> Fixed {
        let mut fixed = Fixed { columns: given.iter().filter_map(Expr::as_column).collect(), ..Fixed::default() };
        loop {
            let before = fixed.columns.len() + fixed.relations.len();
            for (a, b) in &self.equalities {
                if fixed.has(a) || fixed.has(b) {
                    fixed.columns.extend([*a, *b]);
                }
            }
            for leaf in &self.leaves {
                let follows =
                    leaf.follows.as_ref().is_some_and(|ids| ids.iter().all(|id| fixed.relations.contains(id)));
                if follows || leaf.keys.iter().any(|key| key.iter().all(|column| fixed.has(column))) {
                    fixed.relations.insert(leaf.id);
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
        let has_sets = select.has_grouping_sets();
        let distinct: Option<Vec<&Expr>> = match &select.distinct {
            Distinct::Rows => Some(select.output_exprs()),
            _ if has_sets || select.multiplies_rows() => return None,
            Distinct::On(items) => Some(items.iter().map(|item| select.resolved(item)).collect()),
            Distinct::No => select.is_grouped().then(|| select.group_keys()),
        };
        let dependencies = self.dependencies(select, reach, distinct.is_none());
        let unsettled = |added: &[Expr]| -> usize {
            let given = [order, added].concat();
            let fixed = dependencies.closure(&given);
            match &distinct {
                // A ROLLUP makes any value NULL, whatever else its row shows.
                Some(exprs) if has_sets => exprs.iter().filter(|expr| !given.contains(expr)).count(),
                Some(exprs) => exprs.iter().filter(|expr| !fixed.settles(expr, &given)).count(),
                None => dependencies.leaves.iter().filter(|leaf| !fixed.relations.contains(&leaf.id)).count(),
            }
        };

        let keys = dependencies.leaves.iter().flat_map(|leaf| &leaf.keys);
        let keys = keys.map(|key| key.iter().copied().map(Expr::Column).collect::<Vec<_>>());
        let keys = keys.filter(|key| distinct.as_ref().is_none_or(|exprs| key.iter().all(|own| exprs.contains(&own))));
        let all: Vec<Expr> = distinct.iter().flatten().map(|expr| (*expr).clone()).collect();
        let (singles, rest) = all.split_at(all.len().min(MOST_SINGLE_CANDIDATES));
        let candidates: Vec<Vec<Expr>> = keys.chain(singles.chunks(1).chain([rest]).map(<[Expr]>::to_vec)).collect();

        let (mut added, mut left) = (Vec::<Expr>::new(), unsettled(&[]));
        let decisive = candidates.iter().find(|key| unsettled(key) == 0);
        for key in decisive.into_iter().chain(&candidates) {
            if left == 0 {
                break;
            }
            let new = key.iter().filter(|expr| !order.contains(expr) && !added.contains(expr));
            let longer: Vec<Expr> = added.iter().chain(new).cloned().collect();
            let fewer = unsettled(&longer);
            if fewer < left {
                (left, added) = (fewer, longer);
            }
        }
        (left == 0).then_some(added)
    }

    /// Whether two of a shard's rows may agree in all these keys.
    pub fn leaves_ties(&self, select: &Select, keys: &[Expr]) -> bool {
        self.tie_break(select, keys, Reach::OneShard).is_none_or(|added| !added.is_empty())
    }

    /// Whether rows that agree in `given` agree in `expr` too.
    pub fn is_fixed_by(&self, select: &Select, expr: &Expr, given: &[Expr], reach: Reach) -> bool {
        given.contains(expr)
            || (!select.has_grouping_sets()
                && self.dependencies(select, reach, false).closure(given).settles(expr, given))
    }

    /// `fixes_all` says that the caller goes on until every relation's row is fixed.
    fn dependencies(&self, select: &Select, reach: Reach, fixes_all: bool) -> Dependencies {
        let keyed = |leaf: &Leaf| KeyedLeaf { id: leaf.relation, keys: self.leaf_keys(leaf, reach), follows: None };
        let mut leaves: Vec<KeyedLeaf> = select.from.leaves().into_iter().map(keyed).collect();
        let (mut terms, joins) = (select.filters(), select.from.joins());

        // A key that is empty or may be NULL does not tell a row from the NULLs that an outer join makes up. One row of
        // the other side never has both, but in a FULL JOIN that side's row is in the same doubt.
        let has_full_join = joins.iter().any(|join| join.keeps() == Keeps::Both);
        for leaf in &mut leaves {
            if has_full_join || (!fixes_all && self.relation(leaf.id).is_optional) {
                leaf.keys.retain(|key| key.iter().any(|id| self.column(*id).is_some_and(|column| column.not_null)));
            }
        }

        let is_plain = |join: &&Join| {
            join.keeps() == Keeps::Neither || (join.keeps() == Keeps::Left && join.item.as_leaf().is_some())
        };
        for join in joins.iter().filter(|_| joins.iter().all(is_plain)) {
            match join.item.as_leaf() {
                _ if join.keeps() == Keeps::Neither => terms.extend(join.terms()),
                Some(own) if self.matches_one_at_most(own, &join.terms(), reach) => {
                    let read = join.on.free_columns().into_iter().map(|column| column.relation);
                    let others = read.filter(|id| *id != own.relation && leaves.iter().any(|leaf| leaf.id == *id));
                    let others = Some(others.collect());
                    leaves.iter_mut().find(|leaf| leaf.id == own.relation).expect("it is a leaf").follows = others;
                }
                _ => {}
            }
        }
        let pairs = terms.into_iter().filter_map(Expr::equated_columns);
        Dependencies { leaves, equalities: pairs.filter(|(a, b)| self.are_alike(*a, *b)).collect() }
    }

    pub fn matches_one_at_most(&self, leaf: &Leaf, on: &[&Expr], reach: Reach) -> bool {
        let pairs = on.iter().filter_map(|term| term.equated_columns());
        let pairs = pairs.filter(|(a, b)| a.relation != b.relation && self.are_alike(*a, *b));
        let equated: Vec<ColumnId> = pairs.flat_map(<[ColumnId; 2]>::from).collect();
        self.leaf_keys(leaf, reach).iter().any(|key| key.iter().all(|column| equated.contains(column)))
    }

    pub fn leaf_keys(&self, leaf: &Leaf, reach: Reach) -> Vec<Vec<ColumnId>> {
        let known = self.keys.borrow().get(&(leaf.relation, reach)).cloned();
        let keys: Vec<UniqueKey> = match (&leaf.source, known) {
            (_, Some(known)) => known.into_iter().collect(),
            (Source::Derived { query, is_lateral: false }, None) => {
                let key = self.output_key(query, reach);
                self.keys.borrow_mut().insert((leaf.relation, reach), key.clone());
                key.into_iter().collect()
            }
            (Source::Table { .. }, None) => {
                table_keys(self.relation(leaf.relation), reach, self.facts.layout.has_global_keys)
            }
            (Source::Derived { .. } | Source::Function { .. } | Source::Cte(_) | Source::Exchange(_), None) => {
                Vec::new()
            }
        };
        keys.into_iter().map(|key| key.into_iter().map(|at| leaf.relation.column(at)).collect()).collect()
    }

    pub fn output_key(&self, query: &Query, reach: Reach) -> Option<UniqueKey> {
        match &query.body {
            Body::Select(select) => {
                let outputs: Vec<Expr> = select.output_exprs().into_iter().cloned().collect();
                let fewest = self.tie_break(select, &[], reach)?;
                let places: Option<UniqueKey> =
                    fewest.iter().map(|expr| outputs.iter().position(|output| output == expr)).collect();
                let all = || self.tie_break(select, &outputs, reach)?.is_empty().then(|| (0..outputs.len()).collect());
                places.or_else(all)
            }
            Body::Set(_, operator, _) => (!operator.is_all).then(|| (0..query.labels().len()).collect()),
            Body::Nested(_) | Body::Values(_) => None,
        }
    }
}

fn table_keys(relation: &Relation<'_>, reach: Reach, has_global_keys: bool) -> Vec<UniqueKey> {
    let declared = relation.table.iter().flat_map(|table| &table.unique_keys);
    let places = declared.filter_map(|key| key.iter().map(|name| relation.position(name)).collect::<Option<Vec<_>>>());
    let primary = relation.table.filter(|_| has_global_keys).map_or(&[][..], |table| table.primary_key());
    let is_global =
        |key: &UniqueKey| primary.iter().map(|name| relation.position(name)).eq(key.iter().copied().map(Some));
    let reaches = |key: &UniqueKey| match &relation.home {
        Home::Sharded(columns) if reach == Reach::AllShards => {
            is_global(key) || columns.iter().any(|(at, _)| key.contains(at))
        }
        _ => true,
    };
    places.filter(|key| key.iter().all(|at| relation.columns[*at].not_null)).filter(reaches).collect()
}
