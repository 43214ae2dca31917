//! Fetches only the rows whose join keys are among those of a fragment that has already been fetched.
//!
//! ```text
//! fragment 1:   SELECT o.seller, ... FROM orders o WHERE o.total > 9
//! fragment 2:   SELECT s.id, ... FROM staff s WHERE s.id IN (the sellers in fragment 1, if they are few)
//! ```

use super::unit::Unit;
use crate::plan::context::Context;
use crate::plan::tree::*;

/// Each binds thousands of values, and SQLite takes 32,766.
const MOST_REDUCTIONS: usize = 4;

impl Context<'_> {
    pub fn reductions(&mut self, unit: &Unit) -> Vec<Reduction> {
        let ids = unit.from.ids();
        let found: Vec<Reduction> =
            unit.links.iter().filter_map(|link| self.reduction(link, &ids)).take(MOST_REDUCTIONS).collect();
        if !found.is_empty() {
            self.fire("semi-join reduction");
        }
        found
    }

    pub fn is_reducible(&self, unit: &Unit) -> bool {
        let ids = unit.from.ids();
        unit.links.iter().any(|link| self.reduction(link, &ids).is_some())
    }

    /// A column of these relations that must equal some value of an earlier fragment.
    fn reduction(&self, link: &Expr, ids: &[RelationId]) -> Option<Reduction> {
        let (a, b) = match link.unnested() {
            Expr::InQuery { operand, negated: false, query } => {
                let found = query.select()?.outputs.first()?.expr.as_column()?;
                (operand.as_column().filter(|_| !ids.contains(&found.relation))?, found)
            }
            other => other.equated_columns()?,
        };
        let (column, other) = if ids.contains(&a.relation) { (a, b) } else { (b, a) };
        let among = *self.origins.get(&other)?;
        (ids.contains(&column.relation) && self.are_alike(column, other)).then_some(Reduction { column, among })
    }
}
