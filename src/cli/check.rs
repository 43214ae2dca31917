//! `riffle check`.

use clap::Args;

use super::ShardArgs;
use super::output::print;
use crate::broker::Finding;
use crate::error::fail;
use crate::{Broker, Query, Result};

/// Deep enough for the explanation to show how a far page is reached.
const EXPLAINED_OFFSET: u64 = 1_000_000;

#[derive(Args)]
pub(super) struct Check {
    /// A query to explain
    sql: Option<String>,
    #[command(flatten)]
    shards: ShardArgs,
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let broker = Broker::new(&self.shards.load_without_store()?).await?;
        let mut findings = broker.check().await;
        let mut lines = Vec::new();
        if let Some(sql) = self.sql {
            let explained = async {
                let query = (0..broker.param_count(&sql)?).fold(Query::new(sql), |query, _| query.param(()));
                broker.explain(&broker.accept(&query)?, EXPLAINED_OFFSET, Some(50)).await
            };
            match explained.await {
                Ok(explanation) => {
                    findings.push(match &explanation.missing_index {
                        Some(index) => {
                            Finding::Problem(format!("the query has no index to seek on; on every shard, run {index}"))
                        }
                        None => Finding::Fine("the query can be paged".to_owned()),
                    });
                    lines = explanation.lines();
                }
                Err(error) => findings.push(Finding::Problem(error.to_string())),
            }
        }
        for finding in &findings {
            match finding {
                Finding::Fine(text) => print(format_args!("ok       {text}\n")),
                Finding::Warning(text) => print(format_args!("warning  {text}\n")),
                Finding::Problem(text) => print(format_args!("problem  {text}\n")),
            }
        }
        lines.iter().for_each(|line| print(format_args!("\n{line}\n")));
        match findings.iter().filter(|finding| matches!(finding, Finding::Problem(_))).count() {
            0 => Ok(()),
            1 => fail!(ShardsDiffer, "found a problem"),
            count => fail!(ShardsDiffer, "found {count} problems"),
        }
    }
}
