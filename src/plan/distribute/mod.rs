//! Puts exchanges into a tree, above the largest pieces that the shards can answer, until no sharded table is left above one.
//!
//! Below an exchange is a *fragment*, which every shard runs. What is above them all is the *coordinator query*, which
//! one shard runs on the fragments' rows.
//!
//! ```text
//! SELECT ... FROM orders o JOIN staff s ON s.id = o.seller WHERE o.total > 9
//!
//! fragment 1:    SELECT o.seller, ... FROM orders o WHERE o.total > 9
//! fragment 2:    SELECT s.id, ... FROM staff s
//! coordinator:   SELECT ... FROM fragment_1, fragment_2 WHERE fragment_2.id = fragment_1.seller
//! ```

mod access;
mod coercion;
mod gather;

pub use coercion::{Coercion, Operand};

use super::context::{Context, Reach};
use super::facts::Joining;
use super::properties::is_random;
use super::rewrite::{Led, OutputOrder};
use super::tree::*;
use crate::Result;
use crate::error::fail;

/// Its fragments are in the context.
pub struct Distributed {
    pub coordinator: Paged,
    pub coercions: Vec<Coercion>,
    pub led: Option<Led>,
    /// If the coordinator query only adds up counts: the fragment's column for each output.
    pub sums: Option<Vec<usize>>,
}

impl Context<'_> {
    pub fn distribute(&mut self, query: Query) -> Result<Distributed> {
        if self.facts.joining != Joining::Gathered
            && self.facts.has_snapshot()
            && query.select().is_some_and(Select::is_plain)
        {
            let (mut pulling, mut led_query) = (self.clone(), query.clone());
            if let Some(led) = pulling.push_page(&mut led_query, true) {
                let distributed = pulling.distribute_led(led_query, Some(led));
                let is_of_use = |led: &Led| led.lead.can_batch || led.lead.matches == Matches::One;
                if let Some(distributed) = distributed.ok().filter(|own| own.led.as_ref().is_some_and(is_of_use)) {
                    *self = pulling;
                    return Ok(distributed);
                }
            }
        }
        let mut query = query;
        let led = self.push_page(&mut query, false);
        self.distribute_led(query, led)
    }

    fn distribute_led(&mut self, mut query: Query, mut led: Option<Led>) -> Result<Distributed> {
        let mut order = self.order_outputs(
            &mut query,
            if self.facts.joining == Joining::Counted { &[] } else { self.facts.columns },
            Reach::AllShards,
        )?;
        if led.as_ref().is_some_and(|led| led.lead.matches < Matches::Any) {
            order.keep_first_key();
        }
        let distributed = self.distribute_ordered(query, order)?;
        let is_reduced = |fragment: &Fragment| matches!(&fragment.delivery, Delivery::Scatter { reductions, .. } if !reductions.is_empty());
        if let Some(led) = &mut led {
            led.lead.can_batch = self.facts.has_snapshot() && self.fragments[1..].iter().all(is_reduced);
        }
        Ok(Distributed { led, ..distributed })
    }

    /// The plan of one row that has the values of the subqueries that were taken out of filters.
    pub fn distribute_scalars(&mut self) -> Result<Option<Distributed>> {
        if self.scalars.is_empty() {
            return Ok(None);
        }
        let values = Select::of(std::mem::take(&mut self.scalars), Vec::new(), None);
        self.distribute_whole(values.into()).map(Some)
    }

    /// For a query that is not the user's own, and is never paged.
    pub fn distribute_whole(&mut self, mut query: Query) -> Result<Distributed> {
        let order = self.order_outputs(&mut query, &[], Reach::AllShards)?;
        Ok(Distributed { sums: None, ..self.distribute_ordered(query, order)? })
    }

    fn distribute_ordered(&mut self, mut query: Query, order: OutputOrder) -> Result<Distributed> {
        self.spell_out_means(&mut query);
        self.splits_means = self.can_split_means(&query);
        self.distribute_query(&mut query);
        self.check_wanted()?;
        // None is meant to be left. One that was would be read from a single shard.
        if self.reads_sharded_table(&query) {
            fail!(Unsupported, "Riffle cannot split this query, which reads a sharded table in an unusual place");
        }
        self.check_types_are_kept(&query)?;
        self.choose_access(&query);
        let coercions = self.coercions(&query);
        if !self.engine.execution().reopens_temporary_tables {
            self.give_each_read_its_own_table(&mut query)?;
        }
        self.origins.clear();
        let sums = self.summed_counts(&query);
        Ok(Distributed { coordinator: order.over(query), coercions, led: None, sums })
    }

    fn distribute_query(&mut self, query: &mut Query) {
        if self.check_wanted().is_err() || !self.reads_sharded_table(query) || self.push_limit(query) {
            return;
        }
        query.with.iter_mut().for_each(|cte| self.distribute_query(&mut cte.query));
        match &mut query.body {
            Body::Select(select) => self.distribute_select(select),
            Body::Set(left, _, right) => [left, right].into_iter().for_each(|side| self.distribute_query(side)),
            Body::Nested(inner) => self.distribute_query(inner),
            Body::Values(rows) => self.distribute_subqueries(rows),
        }
        self.distribute_subqueries(&mut query.limit);
    }

    fn distribute_select(&mut self, select: &mut Select) {
        if self.reads_sharded_table(&select.from) && !self.push_whole_groups(select) {
            self.add_dependent_columns(select);
            if !self.aggregate_partially(select) {
                self.push_lateral_limits(select);
                self.gather(select);
            }
        }
        self.distribute_subqueries(select);
    }

    fn distribute_subqueries(&mut self, node: &mut impl Walk) {
        node.edit_exprs(|expr, depth| {
            if depth > 0 {
                return Flow::Skip;
            }
            if let Expr::Exists { query, .. } = expr {
                self.push_exists(query);
            }
            self.ignore_repeats(expr);
            Flow::Enter
        });
        node.edit_subqueries(|query| self.distribute_query(query));
    }

    /// A gathered value has its domain's base type.
    fn check_types_are_kept(&self, query: &Query) -> Result<()> {
        let is_domain = |column: &Column| column.ty.as_ref().is_some_and(|ty| ty.is_domain);
        let has_moved_domain =
            self.fragments.iter().any(|fragment| self.relation(fragment.relation).columns.iter().any(is_domain));
        if has_moved_domain && query.calls().any(|call| call.name == "pg_typeof") {
            fail!(Unsupported, "pg_typeof() would not see the domain of a value that has moved between shards");
        }
        Ok(())
    }

    /// The engine opens a CTE's temporary tables again for each read of it, which it cannot do. Once the CTE is copied,
    /// the same rows are staged once for each place.
    fn give_each_read_its_own_table(&mut self, query: &mut Query) -> Result<()> {
        if self.fragments.is_empty() {
            return Ok(());
        }
        let shared = || query.queries().flat_map(|query| &query.with).filter(|cte| !cte.is_recursive);
        if let Some(random) = shared().find(|cte| is_random(*cte))
            && self.reads_coordinator(random)
        {
            fail!(Unsupported, "Riffle cannot split a query that reads a random CTE of sharded rows in several places");
        }
        self.copy_ctes(query, &|context, cte, _, _| context.reads_coordinator(cte)).map(drop)
    }
}
