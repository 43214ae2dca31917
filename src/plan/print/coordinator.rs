//! The query that one shard runs on the rows that all the shards have sent.

use super::gather::{Given, can_list, few_keys};
use super::ordered::Ordered;
use super::{Gather, Inputs, Rows, Selection, order_clause, select_list};
use crate::plan::context::Context;
use crate::plan::distribute::Distributed;
use crate::plan::template::{Sql, sql};
use crate::plan::tree::Window;
use crate::row::Batch;
use crate::sql::{Dialect, Statement, Type};

#[derive(Clone, Debug)]
pub struct Coordinator {
    pub gather: Gather,
    ordered: Ordered,
    pub output_types: Vec<Type>,
    pub sieve: Option<Box<Sieve>>,
}

/// The values that a column of the leading fragment must be among, if its row is to find a match.
#[derive(Clone, Debug)]
pub struct Sieve {
    column: usize,
    pub values: Coordinator,
}

impl Sieve {
    /// The leading rows that have one of these values. Nothing if those cannot be listed.
    pub fn sifted(&self, inputs: &Inputs, rows: &Rows, values: Batch) -> Option<Rows> {
        let (ty, values) = (&self.values.output_types[0], [values]);
        let keys = few_keys(&values, 0).filter(|_| can_list(inputs, ty))?;
        let list = Sql::list(keys.iter().map(|key| inputs.engine.typed(*key, ty)));
        let among =
            if keys.is_empty() { sql!("1 = 0") } else { sql!("{} IN ({})", rows.ordered.outputs[self.column], list) };
        let mut sifted = rows.clone();
        sifted.ordered.filter = Some(Sql::join(rows.ordered.filter.iter().chain([&among]), " AND "));
        sifted.ordered.probe_from = rows.ordered.from.clone();
        Some(sifted)
    }
}

impl Coordinator {
    pub(in crate::plan) fn new(
        context: &mut Context<'_>,
        Distributed { coordinator, coercions, led, sums }: Distributed,
    ) -> Self {
        let ordered = Ordered::new(context, &coordinator);
        let (lead, sieve) = led.map(|led| (led.lead, led.sieve)).unzip();
        let gather = Gather { lead, sums, ..Gather::new(context, coercions, &ordered.from) };
        let sieve = sieve.flatten().and_then(|(column, query)| {
            let mut own = context.clone();
            let distributed = own.distribute_whole(query).ok()?;
            Some(Box::new(Sieve { column, values: Self::new(&mut own, distributed) }))
        });
        Self { gather, ordered, output_types: Vec::new(), sieve }
    }

    /// Itself, and any that it runs on the way.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.sieve.as_ref().map(|sieve| &sieve.values))
    }

    /// For one batch of a pulled join. After the selection come the leading row's place, and the match's among its own.
    pub fn select_matches(
        &self,
        inputs: &Inputs,
        rows: &[&[Batch]],
        selection: &Selection,
        is_reversed: bool,
    ) -> Statement {
        let (dialect, keys) = (inputs.dialect(), &self.ordered.keys);
        let nth = match &keys[1..] {
            [] => sql!("1"),
            rest => sql!("row_number() OVER (PARTITION BY {}{})", keys[0].expr, order_clause(dialect, rest)),
        };
        let outputs = selection
            .iter()
            .map(|(at, form)| inputs.engine.in_form(*form, &self.ordered.outputs[*at], &self.output_types[*at]));
        let list = select_list(outputs.chain([keys[0].expr.clone(), nth]));
        let way = if is_reversed { " DESC" } else { "" };
        let order = [1, 2].map(|after| format!("{}{way}", selection.len() + after)).join(", ");
        inputs.statement(&self.supplied(
            inputs,
            Given::Rows(rows),
            &sql!("SELECT {} FROM {} ORDER BY {}", list, self.ordered.from, order),
        ))
    }

    pub(in crate::plan) fn outline(&self, dialect: Dialect) -> Sql {
        sql!(
            "SELECT {} FROM {}{}",
            select_list(&self.ordered.outputs),
            self.ordered.from,
            order_clause(dialect, &self.ordered.keys)
        )
    }

    pub(in crate::plan) fn template(&self, inputs: &Inputs, given: Given<'_>) -> Sql {
        self.supplied(inputs, given, &self.outline(inputs.dialect()))
    }

    /// Once the fragments have their types: the query over no rows, for a shard to describe.
    pub fn shape(&self, inputs: &Inputs) -> Statement {
        inputs.statement(&self.template(inputs, Given::Shapes))
    }

    pub fn select(&self, inputs: &Inputs, rows: &[&[Batch]], selection: &Selection, window: Window) -> Statement {
        let outputs = selection
            .iter()
            .map(|(at, form)| inputs.engine.in_form(*form, &self.ordered.outputs[*at], &self.output_types[*at]));
        let (order, limit) =
            (order_clause(inputs.dialect(), &self.ordered.keys), inputs.limit(window.limit, window.offset));
        let template = sql!("SELECT {} FROM {}{}{}", select_list(outputs), self.ordered.from, order, limit);
        inputs.statement(&self.supplied(inputs, Given::Rows(rows), &template))
    }

    pub fn count(&self, inputs: &Inputs, rows: &[&[Batch]]) -> Statement {
        inputs.statement(&self.supplied(inputs, Given::Rows(rows), &sql!("SELECT count(*) FROM {}", self.ordered.from)))
    }

    fn supplied(&self, inputs: &Inputs, given: Given<'_>, template: &Sql) -> Sql {
        let (ctes, filled) = self.gather.supplied(inputs, given, template);
        if ctes.is_empty() { filled } else { sql!("WITH {} {}", Sql::list(ctes), filled) }
    }

    pub(in crate::plan) fn size_bytes(&self) -> usize {
        self.all().map(|own| own.gather.size_bytes() + own.ordered.size_bytes()).sum()
    }
}
