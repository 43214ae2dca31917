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
//! // Run once, and read any page of the stored result.
//! let stored = broker.submit(&query).await?;
//! assert_eq!(broker.fetch(&stored.id, 4, 10).await?.rows().collect::<Vec<_>>(), ["[9]"]);
//! # Ok(())
//! # }
//! ```

mod access;
mod audit;
mod broker;
mod cli;
mod error;
mod export;
mod http;
mod listen;
mod memory;
mod mywire;
mod page;
mod pgwire;
mod plan;
mod proxy;
mod reload;
mod row;
mod settings;
mod shard;
mod sql;
mod store;
mod tls;
mod wire;

pub use broker::{Broker, Page, PageRequest, Query, StoredResult};
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use error::{Error, ErrorKind, Result};
pub use page::Strategy;
pub use row::Column;
pub use settings::Settings;
