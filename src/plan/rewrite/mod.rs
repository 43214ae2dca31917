//! Named rules, a file each, that turn a tree into one with the same answer.
//!
//! Those in [`RULES`] apply to the whole tree, in order. The others apply to one block, and `distribute` tries them on its
//! way down. A rule that changes anything records its name, which explanations and the recorded plans show.

mod cte_inlining;
mod eager_aggregation;
mod filter_pushdown;
mod join_elimination;
mod lateral_limit;
mod leading_page;
mod limit_pushdown;
mod mean_spelling;
mod order_completion;
mod partial_aggregation;
mod partials;
mod reference_elimination;
mod row_counting;
mod scalar_hoisting;
mod semi_join_reduction;
mod total_order;
mod unit;
mod window_total;

pub use eager_aggregation::Aggregated;
pub use leading_page::Led;
pub use total_order::OutputOrder;
pub use unit::Unit;
pub use window_total::with_total;

use super::context::Context;
use super::tree::Query;
use crate::Result;

/// Says whether it changed the tree.
type Rule = fn(&mut Context<'_>, &mut Query) -> Result<bool>;

const RULES: [(&str, Rule); 4] = [
    ("CTE inlining", cte_inlining::apply),
    ("join elimination", reference_elimination::apply),
    ("order completion", order_completion::apply),
    ("scalar hoisting", scalar_hoisting::apply),
];

pub fn rewrite(context: &mut Context<'_>, query: &mut Query) -> Result<()> {
    for (name, rule) in RULES {
        context.check_wanted()?;
        if rule(context, query)? {
            context.fire(name);
        }
    }
    Ok(())
}
