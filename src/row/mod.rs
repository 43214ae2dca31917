//! Batches of lossless cells, with their types, their order and their JSON form.

mod batch;
mod cell;
mod column;
pub(crate) mod json;
mod order;
pub(crate) mod time;

pub(crate) use batch::{Batch, Row};
pub(crate) use cell::{Cell, Value};
pub use column::Column;
pub(crate) use column::Kind;
pub(crate) use order::{Compare, KeyOrder};
