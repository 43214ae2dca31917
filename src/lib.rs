//! Riffle serves any page of any query over sharded SQL databases. Every page is what one database holding all the rows
//! would return, or a clear error.
//!
//! A [`Broker`] takes the same [`Settings`] as the `riffle` command, and runs on Tokio.
//!
//! ```
//! use riffle::{Broker, PageRequest, Query, Settings};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! # let [east, west] = [("east", "(1), (4), (9)"), ("west", "(2), (3), (8)")].map(|(name, rows)| {
//! #     let (path, sql) = (dir.path().join(name), format!("CREATE TABLE t (id INT); INSERT INTO t VALUES {rows}"));
//! #     rusqlite::Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
//! #     format!("sqlite:{}", path.display())
//! # });
//! let mut settings = Settings::new();
//! settings.set("riffle.shard.east", &east)?.set("riffle.shard.west", &west)?;
//! let broker = Broker::new(&settings).await?;
//!
//! // East holds 1, 4 and 9. West holds 2, 3 and 8.
//! let query = Query::new("SELECT id FROM t WHERE id > ? ORDER BY id").param(1);
//! let page = broker.page(&query, &PageRequest::first(2).offset(1).with_total()).await?;
//! assert_eq!(page.rows().collect::<Vec<_>>(), ["[3]", "[4]"]);
//! assert_eq!(page.total(), Some(5));
//!
//! let next = broker.page(&query, &PageRequest::after(page.next_token().unwrap(), 2)).await?;
//! assert_eq!(next.rows().collect::<Vec<_>>(), ["[8]", "[9]"]);
//!
//! // Rows can be read into tuples, or into structs by their columns' names.
//! assert_eq!(next.deserialize::<(i64,)>()?, [(8,), (9,)]);
//!
//! // Run once, and read any page of the stored result.
//! let stored = broker.submit(&query).await?;
//! assert_eq!(broker.fetch(&stored.id, 4, 10).await?.rows().collect::<Vec<_>>(), ["[9]"]);
//! # Ok(())
//! # }
//! ```
//!
//! [`Broker::rows`] streams a whole result. The features `postgres`, `mysql`, `sqlite` and `pinot` are the engines, `s3` and
//! `gcs` the cloud stores, `server` the command, and `parquet` its columnar exports. All are on by default.

// Much of the broker is there for the servers, or for one engine or store.
#![cfg_attr(
    not(all(feature = "server", feature = "pinot", feature = "s3", feature = "gcs", feature = "parquet")),
    allow(dead_code, unused_imports)
)]

mod access;
mod audit;
mod broker;
#[cfg(feature = "server")]
mod cli;
mod error;
#[cfg(feature = "server")]
mod export;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod listen;
mod memory;
#[cfg(feature = "server")]
mod mywire;
mod page;
#[cfg(feature = "server")]
mod pgwire;
mod plan;
#[cfg(feature = "server")]
mod proxy;
#[cfg(feature = "server")]
mod reload;
mod row;
mod settings;
mod shard;
mod sql;
mod store;
mod tls;
mod typed;
#[cfg(feature = "server")]
mod wire;

pub use broker::{Broker, Page, PageRequest, Query, RowStream, StoredResult};
#[cfg(feature = "server")]
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use error::{Error, ErrorKind, Result};
pub use page::Strategy;
pub use row::Column;
pub use settings::Settings;
pub use typed::{Cell, Row};
