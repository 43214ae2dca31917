//! The query that one shard runs on the rows that all the shards have sent.

use super::gather::Given;
use super::ordered::Ordered;
use super::{Gather, Inputs, Selection, order_clause, select_list};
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
}

impl Coordinator {
    pub(in crate::plan) fn new(context: &mut Context<'_>, Distributed { coordinator, coercions }: Distributed) -> Self {
        let ordered = Ordered::new(context, &coordinator);
        Self { gather: Gather::new(context, coercions, &ordered.from), ordered, output_types: Vec::new() }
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
        self.gather.size_bytes() + self.ordered.size_bytes()
    }
}
