//! Riffle serves any page of any query over sharded SQL databases.

mod error;
mod export;
mod row;
mod settings;
mod store;
mod tls;

pub use error::{Error, ErrorKind, Result};
pub use row::Column;
pub use settings::Settings;
