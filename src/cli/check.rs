//! `riffle check`.

use clap::Args;

use super::output::print;
use super::progress::Spinner;
use super::{ParamArgs, ShardArgs};
use crate::audit::verify;
use crate::broker::Finding;
use crate::error::fail;
use crate::{Broker, PageRequest, Query, Result};

/// Deep enough for the explanation to show how a far page is reached.
const EXPLAINED_OFFSET: u64 = 1_000_000;

#[derive(Args)]
pub(super) struct Check {
    /// A query to explain
    sql: Option<String>,
    #[command(flatten)]
    shards: ShardArgs,
    #[command(flatten)]
    params: ParamArgs,
    /// Also test every declaration against all the rows
    #[arg(long)]
    data: bool,
    /// As --data, but read only the lowest values of each column
    #[arg(long)]
    sample: bool,
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let broker = Broker::new(&self.shards.load_without_store()?).await?;
        let mut findings = broker.check().await?;
        if self.data || self.sample {
            match verify(broker.settings(), self.sample, &Spinner::start()).await {
                Ok(found) => findings.extend(found),
                Err(error) => findings.push(Finding::Problem(format!("the rows could not be read: {error}"))),
            }
        }
        let mut lines = Vec::new();
        if let Some(sql) = self.sql {
            let explained = async {
                let params = self.params.values();
                let unset = broker.param_count(&sql)?.saturating_sub(params.len());
                let query = (0..unset).fold(Query { params, ..Query::new(sql) }, |query, _| query.param(()));
                let page = PageRequest { offset: EXPLAINED_OFFSET, ..PageRequest::first(50) };
                let explanation = broker.explain(&broker.accept(&query)?, Some(&page)).await?;
                Ok::<_, crate::Error>((explanation, unset))
            };
            match explained.await {
                Ok((mut explanation, unset)) => {
                    // A comparison with NULL matches nothing, and a shard then plans to read no index at all.
                    let is_unsure = unset > 0 && explanation.withdraw_index_advice();
                    findings.push(match &explanation.missing_index {
                        _ if explanation.refuses_live_pages() => {
                            Finding::Problem("the query can be stored, but has no live pages".to_owned())
                        }
                        _ if is_unsure => Finding::Warning(
                            "which index the query uses depends on its parameters; give them with --param".to_owned(),
                        ),
                        Some(index) => {
                            Finding::Problem(format!("the query has no index to seek on; on every shard, run {index}"))
                        }
                        None if !explanation.advice.is_empty() => {
                            Finding::Warning("the query can be paged, but slowly; see the advice below".to_owned())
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
