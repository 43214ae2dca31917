//! Riffle serves any page of any query over sharded SQL databases.

mod error;
mod export;
mod http;
mod proxy;
mod row;
mod settings;
mod store;
mod tls;

pub use error::{Error, ErrorKind, Result};
pub use row::Column;
pub use settings::Settings;
