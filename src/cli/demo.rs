//! `riffle demo`: a small shop on four SQLite shards.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::output::print;
use super::progress::Spinner;
use super::{DEFAULT_ADDRESS, serve, start_logging};
use crate::{Broker, ErrorKind, Result, Settings};

const SHARDS: u32 = 4;
const ORDERS: u32 = 1_000_000;
const WRITE_PAUSE: Duration = Duration::from_millis(5);

const LAYOUT: [(&str, &str); 3] = [
    ("riffle.table.customers.shardKey", "id"),
    ("riffle.table.orders.shardKey", "customer_id"),
    ("riffle.table.products.replicated", "true"),
];

#[derive(Args)]
pub(super) struct Demo {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Where to keep the shards. Those already there are used as they are. Without it, they are deleted at the end
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Keep adding and removing orders, at every depth
    #[arg(long)]
    write: bool,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let unwritable = |error| ErrorKind::Settings.error(format_args!("cannot make the demo's shards: {error}"));
        let scratch = self
            .dir
            .is_none()
            .then(|| tempfile::Builder::new().prefix("riffle-demo-").tempdir())
            .transpose()
            .map_err(unwritable)?;
        let dir = self.dir.as_deref().or(scratch.as_ref().map(|scratch| scratch.path())).unwrap_or(Path::new("."));
        std::fs::create_dir_all(dir).map_err(unwritable)?;
        let paths: Vec<PathBuf> = (0..SHARDS).map(|shard| dir.join(format!("shard{shard}.db"))).collect();
        let missing = (0..).zip(paths.clone()).filter(|(_, path)| !path.exists());
        let making: Vec<_> =
            missing.map(|(shard, path)| tokio::task::spawn_blocking(move || make_shard(shard, &path))).collect();
        let is_new = !making.is_empty();
        if is_new {
            print(format_args!("Making {SHARDS} SQLite shards with 1,000,000 orders in {}\n", dir.display()));
        }
        for made in making {
            made.await.map_err(std::io::Error::other).flatten().map_err(unwritable)?;
        }
        let mut settings = Settings::new();
        for (shard, path) in paths.iter().enumerate() {
            settings.set_literal(&format!("riffle.shard.shard{shard}"), &format!("sqlite:{}", path.display()))?;
        }
        LAYOUT.iter().try_for_each(|(key, value)| settings.set(key, value).map(drop))?;
        start_logging(&settings, "warn");
        if is_new {
            Broker::new(&settings)
                .await?
                .create_positions("orders", "created_at, id", false, &Spinner::start())
                .await?;
        }
        if self.write {
            std::thread::spawn(move || {
                keep_writing(&paths).inspect_err(|error| tracing::error!(%error, "the writes have stopped"))
            });
        }
        let same = settings.clone();
        serve::serve(&settings, Box::new(move || Ok(same.clone())), &self.listen, Default::default(), |url| {
            print(welcome(url))
        })
        .await
    }
}

/// The file gets its name only when it is whole.
fn make_shard(shard: u32, path: &Path) -> std::io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    let script = include_str!("demo.sql").replace(":shards", &SHARDS.to_string()).replace(":shard", &shard.to_string());
    let fill =
        || rusqlite::Connection::open(draft.path())?.execute_batch(&script.replace(":orders", &ORDERS.to_string()));
    fill().map_err(std::io::Error::other)?;
    draft.persist_noclobber(path)?;
    Ok(())
}

/// Each step replaces one order with one for the same customer, at another time.
fn keep_writing(paths: &[PathBuf]) -> rusqlite::Result<()> {
    let shards = paths.iter().map(rusqlite::Connection::open).collect::<rusqlite::Result<Vec<_>>>()?;
    for shard in shards.iter().cycle() {
        shard.execute(
            "REPLACE INTO orders SELECT id, datetime(1704067200 + ?2 * 60, 'unixepoch'), customer_id, product_id, 'new', total \
             FROM orders WHERE id >= ?1 ORDER BY id LIMIT 1",
            [(); 2].map(|()| rand::random_range(0..ORDERS)),
        )?;
        std::thread::sleep(WRITE_PAUSE);
    }
    Ok(())
}

fn welcome(url: &str) -> String {
    format!(
        r#"
Riffle is serving them. Open the console at {url}/ or paste these:

  # Page 20,000, without moving the rows before it
  curl -s {url}/query/sql -d '{{"sql": "SELECT * FROM orders ORDER BY created_at LIMIT 50 OFFSET 999950"}}'

  # A live page, with its total and the tokens of its neighbours
  curl -s {url}/query/page -d '{{"sql": "SELECT * FROM orders ORDER BY created_at", "offset": 500000, "numRows": 3, "withTotal": true}}'

  # A report over all the shards
  curl -s {url}/query/sql -d '{{"sql": "SELECT c.country, count(*), round(avg(o.total), 2) FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY 1 ORDER BY 2 DESC"}}'

  # Run once, and then page the stored result at {url}/query/REQUEST_ID/results?offset=3
  curl -s '{url}/query/sql?doPaginate=true&numRows=3' -d '{{"sql": "SELECT * FROM orders WHERE total > 450 ORDER BY total DESC"}}'

Ctrl-C stops it.
"#
    )
}
