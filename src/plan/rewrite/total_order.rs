//! Gives a query a total order, in a SELECT whose WHERE can take a condition on the keys.

use crate::Result;
use crate::error::fail;
use crate::plan::context::{Context, Reach};
use crate::plan::properties::{TotalOrder, is_random, volatility};
use crate::plan::tree::*;
use crate::sql::{Sorting, Type, Volatility};

/// More sort keys than this make a sort slow, and the digest settles what they leave.
const MOST_OUTPUT_KEYS: usize = 4;

/// A total order over a SELECT's outputs, to some of which it has been added. `paged` lacks only its FROM.
pub struct OutputOrder {
    wrapper: RelationId,
    paged: Paged,
}

/// Whether it is the same in every statement of every request.
fn is_steady(expr: &Expr) -> bool {
    volatility(expr) == Volatility::Pure && !expr.exprs().any(|part| *part == Expr::Total)
}

impl Context<'_> {
    /// For a query with no WITH or LIMIT, whose body is a SELECT.
    pub fn paged(&mut self, query: &Query, volatility_of_rows: Volatility) -> Result<Paged> {
        let select = query.select().expect("binding makes every ordered query a SELECT");
        let order = self.total_order(select, Reach::OneShard);
        let (exprs, unique) = (order.exprs(), order.unique);
        let flat = if select.is_plain() { Some(select.clone()) } else { self.flat_groups(select, &order) };
        let Some(flat) = flat.filter(|_| !is_random(&exprs)) else {
            let mut query = query.clone();
            let order = self.order_outputs(&mut query, &[], Reach::OneShard)?;
            return Ok(Paged { volatility: volatility_of_rows, ..order.over(query) });
        };

        let compared = |key: &SortKey| key.of(self.without_affinity(&key.expr, key.expr.enclosed()));
        let mut keys: Vec<SortKey> = order.keys.iter().map(compared).collect();
        let mut read = exprs.clone();
        if !unique {
            read.extend(
                flat.outputs
                    .iter()
                    .map(|output| output.expr.enclosed())
                    .filter(|output| volatility(output) == Volatility::Pure),
            );
            let digested = read.iter().filter(|expr| !expr.exprs().any(|part| *part == Expr::Total));
            keys.push(self.digest_key(digested.map(|expr| (expr.enclosed(), expr))));
        }
        let has_fickle_keys = self.has_fickle_keys(&exprs, (!unique).then_some(&read));
        read.extend(flat.group_keys().into_iter().chain(&flat.having).cloned());
        Ok(Paged {
            probe_from: self.eliminate_joins(&flat, &read),
            select: Select { order_by: Vec::new(), windows: Vec::new(), ..flat },
            keys,
            unique,
            key_volatility: volatility(&exprs),
            volatility: volatility_of_rows,
            has_fickle_keys,
        })
    }

    /// Groups whose sort keys are the same for all their rows can be filtered by those keys before they are made. The
    /// shard then reads an index in order and stops at the LIMIT, where a derived table would first make every group.
    fn flat_groups(&mut self, select: &Select, order: &TotalOrder) -> Option<Select> {
        let grouped_by: Vec<Expr> = match select.distinct {
            Distinct::No if !select.group_by.is_empty() => select.group_keys().into_iter().cloned().collect(),
            Distinct::Rows if !select.is_grouped() => select.output_exprs().into_iter().cloned().collect(),
            _ => return None,
        };
        let is_table_column = |expr: &Expr| self.class_of(expr).is_some() && !self.is_fixed_float(expr);
        let is_same_in_group =
            |key: &Expr| is_table_column(key) && self.is_fixed_by(select, key, &grouped_by, Reach::OneShard);
        // MySQL's HAVING sees only outputs and grouping columns, and a probe has other outputs.
        let mut unaggregated = select.having.clone();
        unaggregated.substitute(|expr, _| expr.as_call().is_some_and(Call::groups_rows).then_some(Expr::Star));
        let is_flat = order.unique
            && !order.keys.is_empty()
            && !(select.has_grouping_sets() || select.has_window() || select.multiplies_rows() || is_random(select))
            && grouped_by.iter().all(is_table_column)
            && order.keys.iter().all(|key| is_same_in_group(&key.expr))
            && !unaggregated.has_subquery()
            && unaggregated.free_columns().into_iter().all(|column| grouped_by.contains(&Expr::Column(column)));
        is_flat.then(|| {
            self.fire("limit pushdown");
            let mut keys = order.exprs();
            keys.extend(grouped_by.into_iter().filter(|key| !order.keys.iter().any(|own| own.expr == *key)));
            Select {
                distinct: Distinct::No,
                group_by: keys.into_iter().map(GroupItem::Key).collect(),
                ..select.clone()
            }
        })
    }

    /// Makes every key an output, so that the order can be applied from outside. Rows with no key are first ordered by
    /// their outputs, as far as `types` says that those can be sorted.
    pub fn order_outputs(&mut self, query: &mut Query, types: &[Type], reach: Reach) -> Result<OutputOrder> {
        let is_limited = query.limit.is_some();
        let select = query.select_mut().expect("binding makes every ordered query a SELECT");
        let (order, width) = (self.total_order(select, reach), select.outputs.len());
        let exprs = order.exprs();
        if select.distinct == Distinct::Rows && !exprs.iter().all(|key| self.is_fixed_by_outputs(select, key, reach)) {
            fail!(Unsupported, "with DISTINCT, the order of a value that is not selected is undefined: select it too");
        }
        // MySQL's ROLLUP has an order of its own, with each total after its rows, and MariaDB allows it no other.
        let has_own_order =
            self.engine.semantics().rollup_has_own_order && exprs.is_empty() && select.has_grouping_sets();
        let unique = order.unique || has_own_order;

        let places: Vec<usize> = exprs.iter().map(|key| select.add_output(key)).collect();
        select.outputs.iter_mut().enumerate().for_each(|(at, output)| output.label = Label::Position(at));
        if !is_limited && !matches!(select.distinct, Distinct::On(_)) {
            select.order_by.clear();
        }
        let outputs: Vec<Expr> = select.output_exprs().into_iter().cloned().collect();
        let wrapper = self.wrap(Select::of(outputs.iter().map(|_| Expr::Star), Vec::new(), None).into()).relation;
        let column = |at: usize| Expr::Column(wrapper.column(at));

        let wrapped = |(key, at): (&SortKey, usize)| key.of(self.without_affinity(&key.expr, column(at)));
        let mut keys: Vec<SortKey> = order.keys.iter().zip(places).map(wrapped).collect();
        if !unique {
            let digested =
                || (0..outputs.len()).filter(|at| is_steady(&outputs[*at]) && !self.is_leading_place(&outputs[*at]));
            let is_sortable = |at: &usize| types.get(*at).is_some_and(|ty| ty.sorting != Sorting::Unknown);
            keys.extend(
                digested().filter(is_sortable).take(MOST_OUTPUT_KEYS).map(|at| self.ascending(column(at), true)),
            );
            keys.push(self.digest_key(digested().map(|at| (column(at), &outputs[at]))));
        }
        let paged = Paged {
            select: Select::of((0..width).map(column), Vec::new(), None),
            keys,
            unique,
            probe_from: None,
            key_volatility: volatility(&exprs),
            volatility: Volatility::Pure,
            has_fickle_keys: self.has_fickle_keys(&exprs, (!unique).then_some(&outputs)),
        };
        Ok(OutputOrder { wrapper, paged })
    }

    /// A row's place in its batch, which is another in each request.
    fn is_leading_place(&self, expr: &Expr) -> bool {
        let Some(Fragment { relation, delivery: Delivery::Leading(paged), .. }) = self.fragments.first() else {
            return false;
        };
        expr.as_column() == Some(relation.column(paged.select.outputs.len() - 1))
    }

    fn is_fixed_by_outputs(&self, select: &Select, key: &Expr, reach: Reach) -> bool {
        let outputs: Vec<Expr> = select.output_exprs().into_iter().cloned().collect();
        let mut rest = key.clone();
        rest.substitute(|part, _| outputs.contains(part).then_some(Expr::Star));
        let has_aggregate = rest.own_exprs().filter_map(Expr::as_call).any(Call::groups_rows);
        (rest.free_columns().is_empty() && !has_aggregate && !is_random(&rest))
            || self.is_fixed_by(select, key, &outputs, reach)
    }
}

impl OutputOrder {
    /// For a first key that is known to be unique.
    pub fn keep_first_key(&mut self) {
        self.paged.keys.truncate(1);
        self.paged.unique = true;
    }

    /// Orders the rows of `query`, which is the one that this order was made for, however it has been distributed since.
    pub fn over(mut self, mut query: Query) -> Paged {
        // A LIMIT stops the engine from merging the query into the outer one, which would draw each random key twice.
        if self.paged.key_volatility == Volatility::Random && query.limit.is_none() {
            query.limit =
                Some(Limit { count: Some(Expr::number(i64::MAX)), offset: Some(Expr::number(0)), with_ties: false });
        }
        self.paged.select.from = vec![Leaf::derived(self.wrapper, query).into()];
        self.paged
    }
}
