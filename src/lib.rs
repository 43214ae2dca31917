//! Riffle serves any page of any query over sharded SQL databases.

mod error;
mod export;
mod http;
mod page;
mod proxy;
mod row;
mod settings;
mod shard;
mod sql;
mod store;
mod tls;

pub use error::{Error, ErrorKind, Result};
pub use page::Strategy;
pub use row::Column;
pub use settings::Settings;
