//! Batches of lossless cells, with their types, their order and their JSON form.

mod batch;
mod cell;
mod column;
pub(crate) mod json;
mod json_cell;
mod order;
mod time;

pub(crate) use batch::{Batch, Row};
pub(crate) use cell::{Cell, Value};
pub use column::Column;
pub(crate) use column::Kind;
pub(crate) use order::{Compare, KeyOrder};
#[cfg(feature = "mysql")]
pub(crate) use time::two_digits;

/// Rows on their way from a shard. The statement runs whether or not this is polled, a few batches ahead.
pub(crate) type BatchStream = futures::stream::BoxStream<'static, crate::Result<Batch>>;
pub(crate) use json_cell::JsonCell;
