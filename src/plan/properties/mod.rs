//! What can be told about a tree from the bottom up. Nothing here changes one.

mod colocation;
mod confinement;
mod counting;
mod digits;
mod distribution;
mod keys;
mod order;
mod subqueries;
mod untied;
mod volatility;

pub use colocation::Term;
pub use confinement::KeyValue;
pub use distribution::{Distribution, Verdict};
pub use order::{TotalOrder, is_constant};
pub use volatility::{is_random, row_volatility, volatility};
