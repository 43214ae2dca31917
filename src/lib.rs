//! Riffle serves any page of any query over sharded SQL databases.

mod error;

pub use error::{Error, ErrorKind, Result};
