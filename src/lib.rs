//! Riffle serves any page of any query over sharded SQL databases.

mod access;
mod broker;
mod cli;
mod error;
mod export;
mod http;
mod listen;
mod page;
mod pgwire;
mod plan;
mod proxy;
mod row;
mod settings;
mod shard;
mod sql;
mod store;
mod tls;

pub use broker::{Broker, Page, PageRequest, Query, StoredResult};
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use error::{Error, ErrorKind, Result};
pub use page::Strategy;
pub use row::Column;
pub use settings::Settings;
