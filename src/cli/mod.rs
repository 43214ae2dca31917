//! The command line.

mod check;
mod demo;
mod init;
mod output;
mod positions;
mod progress;
mod query;
mod serve;
mod table;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::broker::Param;
use crate::error::fail;
use crate::settings::keys;
use crate::shard::setting_for_argument;
use crate::{ErrorKind, Result, Settings};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8099";

/// Serves any page of any query over sharded SQL databases, exactly.
#[derive(Parser)]
#[command(
    name = "riffle",
    version,
    after_help = "\
Examples:
  riffle demo
  riffle serve --shard postgres://app@db1/shop --shard postgres://app@db2/shop
  riffle query 'SELECT * FROM orders ORDER BY id' --offset 1000000 --rows 5 --config riffle.properties

Exit status: 0 success, 1 the query or a check failed, 2 bad arguments or settings, 3 a shard or the store did not
answer in time, 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make SQLite shards with a million orders, and serve them
    Demo(demo::Demo),
    /// Study the shards' tables and rows, and print a settings file for them
    #[command(
        after_help = "Example:\n  riffle init --shard postgres://app@db1/shop postgres://app@db2/shop > riffle.properties"
    )]
    Init(init::Init),
    /// Run the broker
    #[command(after_help = "Example:\n  riffle serve --config riffle.properties --pg-listen 127.0.0.1:5439")]
    Serve(serve::Serve),
    /// Run one front door for several brokers
    #[command(after_help = "Example:\n  riffle proxy --broker http://127.0.0.1:8101 --broker http://127.0.0.1:8102")]
    Proxy(serve::Proxy),
    /// Print one page of a query, or all of it, with no server
    #[command(after_help = "Examples:
  riffle query 'SELECT * FROM orders ORDER BY id' --offset 500000 --rows 20 --shard sqlite:0.db --shard sqlite:1.db
  riffle query 'SELECT * FROM orders WHERE status = $1' --param paid --all --output paid.parquet --config riffle.properties")]
    Query(query::QueryCommand),
    /// Check that the shards answer and agree, and that a query has an index to seek on
    #[command(after_help = "Example:\n  riffle check --config riffle.properties 'SELECT * FROM orders ORDER BY total'")]
    Check(check::Check),
    /// Keep counts on the shards, so that any page and its total cost about as much as the first page
    #[command(
        after_help = "Example:\n  riffle positions create orders --order 'created_at, id' --config riffle.properties"
    )]
    Positions(positions::Positions),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(riffle completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct SettingsArgs {
    /// A .properties file or a flat JSON object
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, which wins over the file
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Args)]
struct ShardArgs {
    /// A postgres://, mysql://, mariadb://, sqlite: or pinot:// URL, with NAME= before it if you like
    #[arg(long, value_name = "URL")]
    shard: Vec<String>,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Args)]
struct ParamArgs {
    /// The value of the next placeholder: JSON, or else text
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    param: Vec<String>,
}

impl ParamArgs {
    fn values(&self) -> Vec<Param> {
        let as_json = |text: &String| {
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
            Param::Json(if is_json { text.clone() } else { serde_json::Value::from(text.as_str()).to_string() })
        };
        self.param.iter().map(as_json).collect()
    }
}

impl SettingsArgs {
    fn load(&self) -> Result<Settings> {
        let mut settings = self.config.as_ref().map_or_else(|| Ok(Settings::new()), Settings::from_file)?;
        for pair in &self.set {
            let Some((key, value)) = pair.split_once('=') else { fail!(Settings, "--set takes KEY=VALUE") };
            settings.set(key, value)?;
        }
        Ok(settings)
    }
}

impl ShardArgs {
    fn load(&self) -> Result<Settings> {
        let (mut settings, mut named) = (self.settings.load()?, Vec::new());
        for argument in &self.shard {
            let (key, url) = setting_for_argument(argument)?;
            if named.contains(&key) {
                fail!(Settings, "two shards would both be {key}; if they differ, name them with --shard NAME=URL");
            }
            settings.set(&key, url)?;
            named.push(key);
        }
        Ok(settings)
    }

    /// A command that stores nothing must not sweep a running broker's store.
    fn load_without_store(&self) -> Result<Settings> {
        let mut settings = self.load()?;
        settings.set(keys::PROTOCOL.name, "memory")?;
        Ok(settings)
    }
}

/// Runs the `riffle` command.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Each SQLite file and each client takes descriptors, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("the system can start threads");
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo(demo) => demo.run().await,
            Command::Init(init) => init.run().await,
            Command::Serve(serve) => serve.run().await,
            Command::Proxy(proxy) => proxy.run().await,
            Command::Query(query) => query.run().await,
            Command::Check(check) => check.run().await,
            Command::Positions(positions) => positions.run().await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "riffle", &mut script);
                output::print(String::from_utf8_lossy(&script));
                Ok(())
            }
        }
    });
    runtime.shutdown_background();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("riffle: {error}");
    ExitCode::from(match error.kind() {
        ErrorKind::Settings | ErrorKind::BadRequest => 2,
        ErrorKind::Cancelled => 130,
        kind if kind.is_transient() => 3,
        _ => 1,
    })
}

fn start_logging(settings: &Settings, default_level: &str) {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("error,riffle={default_level}")));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match settings.text(keys::LOG_FORMAT) {
        Some(format) if format.eq_ignore_ascii_case("json") => {
            logger.json().flatten_event(true).with_span_list(false).init()
        }
        _ => logger.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}
