//! Whether a coordinator query only adds up the shards' counts, which the broker can do without a trip.

use crate::plan::context::Context;
use crate::plan::tree::*;

impl Context<'_> {
    /// Adds up counts, with the type of a count.
    pub fn total_count(&self, counts: Expr) -> Expr {
        let sum = Call::aggregate("sum", vec![counts]).into();
        let total = Expr::from(Call::scalar("coalesce", vec![sum, Expr::number(0)]));
        self.engine.semantics().count_type.into_iter().fold(total, Expr::cast)
    }

    /// For each of the query's outputs, the column of the only fragment that it is the sum of.
    pub fn summed_counts(&self, query: &Query) -> Option<Vec<usize>> {
        let [Fragment { relation, role: Role::Totals, delivery: Delivery::Scatter { select: partial, .. }, .. }] =
            &self.fragments[..]
        else {
            return None;
        };
        let select = query.select().filter(|_| query.with.is_empty() && query.limit.is_none())?;
        let bare = Select { outputs: select.outputs.clone(), from: select.from.clone(), ..Select::default() };
        if *select != bare || !matches!(select.from.leaves()[..], [only] if only.relation == *relation) {
            return None;
        }
        let is_count = |at: &usize| {
            partial.outputs[*at].expr.as_call().is_some_and(|call| call.is_among(&["count"]) && !call.is_user_defined)
        };
        let column_of = |output: &Output| {
            let mut counts = (0..partial.outputs.len()).filter(is_count);
            counts.find(|at| output.expr == self.total_count(Expr::Column(relation.column(*at))))
        };
        select.outputs.iter().map(column_of).collect()
    }
}
