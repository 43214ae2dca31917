//! `riffle positions`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::output::print;
use super::progress::Spinner;
use super::{ShardArgs, table};
use crate::broker::{Health, Report};
use crate::error::fail;
use crate::row::Kind;
use crate::sql::Dialect;
use crate::{Broker, Column, Result};

#[derive(Args)]
pub(super) struct Positions {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Build an index on every shard, while writes go on
    Create {
        table: String,
        /// The columns that filters fix, and then those of the ORDER BY
        #[arg(long, value_name = "COLUMNS")]
        order: String,
        /// Print the SQL instead, for a migration. The first fold then counts the rows
        #[arg(long)]
        print: bool,
        #[command(flatten)]
        shards: ShardArgs,
    },
    /// Show each shard's indexes, with their sizes and pending changes, and whether they can be trusted
    List(ShardArgs),
    /// Fold the pending changes into the counts, as brokers do by themselves
    Fold(ShardArgs),
    /// Count the rows again, and fail if an index is wrong or cannot be trusted
    Verify {
        /// Build those again
        #[arg(long)]
        repair: bool,
        #[command(flatten)]
        shards: ShardArgs,
    },
    /// Remove a table's indexes from every shard
    Drop {
        table: String,
        /// Only the one with this order
        #[arg(long, value_name = "COLUMNS")]
        order: Option<String>,
        #[command(flatten)]
        shards: ShardArgs,
    },
}

impl Positions {
    pub async fn run(self) -> Result<()> {
        let (Action::Create { shards, .. }
        | Action::List(shards)
        | Action::Fold(shards)
        | Action::Verify { shards, .. }
        | Action::Drop { shards, .. }) = &self.action;
        let (broker, spinner) = (Broker::new(&shards.load_without_store()?).await?, Spinner::start());
        let (text, is_wrong) = match &self.action {
            Action::Create { table, order, print, .. } => {
                let (scripts, advice) = broker.create_positions(table, order, *print, &spinner).await?;
                advice.inspect(|advice| eprintln!("riffle: {advice}"));
                let made = || format!("shards that have the index: {}\n", scripts.len());
                (if *print { migration(broker.dialect(), &scripts) } else { made() }, false)
            }
            Action::Drop { table, order, .. } => (
                format!("indexes dropped: {}\n", broker.drop_positions(table, order.as_deref(), &spinner).await?),
                false,
            ),
            Action::List(_) => (listed(&broker.list_positions(&spinner).await?), false),
            Action::Fold(_) => (listed(&broker.fold_positions(&spinner).await?), false),
            Action::Verify { repair, .. } => {
                let reports = broker.verify_positions(*repair, &spinner).await?;
                (listed(&reports), reports.iter().any(|report| matches!(report.health, Health::Untrusted(_))))
            }
        };
        drop(spinner);
        print(text);
        if is_wrong {
            fail!(
                ShardsDiffer,
                "an index cannot be trusted, and is not used; mend it with verify --repair, or drop it"
            );
        }
        Ok(())
    }
}

/// Shards whose statements are the same share them.
fn migration(dialect: Dialect, scripts: &[(String, Vec<String>)]) -> String {
    let statement = |text: &String| match dialect {
        Dialect::MySql if text.ends_with("END IF") => format!("DELIMITER ;;\n{text};;\nDELIMITER ;\n"),
        _ => format!("{text};\n"),
    };
    let script = |alike: &[(String, Vec<String>)]| {
        let shards: Vec<String> = alike.iter().map(|(shard, _)| shard.replace(char::is_control, " ")).collect();
        format!("-- On {}\n{}", shards.join(", "), alike[0].1.iter().map(statement).collect::<String>())
    };
    scripts.chunk_by(|a, b| a.1 == b.1).map(script).collect::<Vec<_>>().join("\n")
}

fn listed(reports: &[Report]) -> String {
    if reports.is_empty() {
        return "no shard has a position index\n".to_owned();
    }
    let text = |name| Column::new(name, Kind::String, "");
    let number = |name| Column::new(name, Kind::Long, "");
    let columns = [
        text("shard"),
        text("table"),
        text("order"),
        number("rows"),
        number("pending"),
        number("bytes"),
        text("state"),
    ];
    let row = |Report { shard, table, order, rows, pending, bytes, health }: &Report| {
        let state = match health {
            Health::Trusted => "trusted".to_owned(),
            Health::Unbuilt => "waits for its first fold".to_owned(),
            Health::Untrusted(why) => format!("untrusted: {why}"),
        };
        json!([shard, table, order, rows, pending, bytes, state]).to_string()
    };
    table::render(&columns, reports.iter().map(row))
}
