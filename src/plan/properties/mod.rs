//! What can be told about a tree from the bottom up. Nothing here changes one.

mod colocation;
mod digits;
mod distribution;
mod keys;
mod order;
mod subqueries;
mod volatility;

pub use colocation::Term;
pub use distribution::{Distribution, Verdict};
pub use order::{TotalOrder, is_constant};
pub use volatility::{is_random, row_volatility, volatility};
