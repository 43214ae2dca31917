//! Gives the LIMIT of a LATERAL subquery to the shards, where the rows that it is run for are on every shard.
//!
//! ```text
//! SELECT ... FROM shop, LATERAL (SELECT ... FROM sale WHERE sale.shop = shop.id ORDER BY price LIMIT 3) top
//!
//! fragment:      SELECT top.*, shop.id FROM shop, LATERAL (the same) top
//! coordinator:   SELECT ... FROM shop, LATERAL (SELECT ... FROM fragment WHERE id = shop.id ORDER BY price LIMIT 3) top
//! ```

use crate::plan::context::{Context, Reach};
use crate::plan::properties::{Distribution, is_random};
use crate::plan::tree::*;

impl Context<'_> {
    pub fn push_lateral_limits(&mut self, select: &mut Select) {
        let is_driver = |leaf: &&Leaf| {
            let relation = self.relation(leaf.relation);
            matches!(leaf.source, Source::Table { sample: None, .. })
                && relation.home == Home::Anywhere
                && !relation.is_optional
        };
        let drivers: Vec<Leaf> = select.from.leaves().into_iter().filter(is_driver).cloned().collect();
        let terms: Vec<Expr> = select.filters().into_iter().filter(|term| !term.has_subquery()).cloned().collect();
        for leaf in select.from.leaves_mut() {
            if let Source::Derived { query, is_lateral: true } = &mut leaf.source
                && self.is_ambitious
                && query.limit.is_some()
                && let Some(driver) = drivers
                    .iter()
                    .find(|driver| query.reads_any(&[driver.relation]) && query.reads_only(&[driver.relation]))
                && let Some(pushed) = self.top_rows_for_each(driver, query, &terms)
            {
                **query = pushed;
                self.fire("limit pushdown");
            }
        }
    }

    fn top_rows_for_each(&mut self, driver: &Leaf, query: &Query, terms: &[Expr]) -> Option<Query> {
        let is_sharded = matches!(self.distribution(&query.unlimited(), &[]), Ok(Distribution::Sharded(_)));
        let key =
            self.leaf_keys(driver, Reach::OneShard).into_iter().next().filter(|_| is_sharded && !is_random(query))?;
        let (limit, mut settled) = (query.limit.as_ref()?, query.clone());
        // Every page must see the same choice among ties.
        let select = settled.select_mut()?;
        if !limit.with_ties && select.distinct == Distinct::No {
            let tie_break = |reach| self.tie_break(select, &select.sort_exprs(), reach);
            let added = tie_break(Reach::AllShards).or_else(|| tie_break(Reach::OneShard));
            select.order_by.extend(added.into_iter().flatten().map(SortItem::ascending));
        }
        let (top, order) = self.top_rows(&settled, limit)?;

        let copied = |(at, output): (usize, &Output)| (at, self.column_for(&output.expr, output.label.clone()));
        let (places, columns): (Vec<usize>, Vec<Column>) = top.select()?.outputs.iter().enumerate().map(copied).unzip();
        let relation = self.register_as("riffle_top".to_owned(), Relation::new(columns, Home::Anywhere));
        let lateral = Leaf { relation, source: Source::Derived { query: Box::new(top), is_lateral: true } };
        let outputs = places.iter().map(|at| relation.column(*at)).chain(key.iter().copied()).map(Expr::Column);
        let filter = Expr::all_of(self.local_filters(&[driver.clone().into()], terms));
        let fragment = Select::of(outputs, vec![driver.clone().into(), lateral.into()], filter);

        let mut select = self.exchanged(&fragment, Delivery::scatter(fragment.clone()));
        let column = |at: usize| select.outputs[at].expr.clone();
        let equated =
            key.iter().zip(places.len()..).map(|(own, at)| column(at).binary(Operator::Eq, Expr::Column(*own)));
        let order_by = order.into_iter().map(|(at, item)| SortItem { expr: column(at), ..item }).collect();
        (select.filter, select.order_by) = (Expr::all_of(equated), order_by);
        let labels = query.labels();
        select.outputs.truncate(labels.len());
        select.outputs.iter_mut().zip(labels).for_each(|(output, label)| output.label = label);
        Some(Query { limit: Some(limit.clone()), ..select.into() })
    }
}
