//! Says how a query would be answered, without running it.

use serde::Serialize;
use utoipa::ToSchema;

use super::rows::choose;
use super::snapshot::Snapshot;
use super::{Broker, Pace, Request, sink};
use crate::plan::{Inputs, Method, PartSource, Rows};
use crate::row::Batch;
use crate::sql::{Access, Dialect};
use crate::{Result, Strategy};

const NO_INDEX: &str = "no index gives this whole order";

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    /// `rows`, `groups` or `gather`.
    pub shape: &'static str,
    /// Why the query has that shape.
    pub reason: &'static str,
    /// The strategy that would run.
    pub strategy: String,
    pub statements: Vec<Step>,
    /// A statement that would create the index to seek on.
    pub missing_index: Option<String>,
    pub advice: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Step {
    pub purpose: String,
    /// `every shard` or `one shard`.
    pub runs_on: &'static str,
    pub sql: String,
}

impl Explanation {
    fn add(&mut self, purpose: impl Into<String>, is_everywhere: bool, sql: String) {
        self.statements.push(Step {
            purpose: purpose.into(),
            runs_on: if is_everywhere { "every shard" } else { "one shard" },
            sql,
        });
    }

    /// Says whether there was any.
    pub fn withdraw_index_advice(&mut self) -> bool {
        self.missing_index = None;
        self.advice.extract_if(.., |advice| advice.starts_with(NO_INDEX)).count() > 0
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            vec![format!("Shape: {}, because {}", self.shape, self.reason), format!("Strategy: {}", self.strategy)];
        lines.extend(self.statements.iter().map(|step| format!("On {}, {}: {}", step.runs_on, step.purpose, step.sql)));
        lines.extend(self.missing_index.iter().map(|index| format!("Missing index: {index}")));
        lines.extend(self.advice.iter().map(|advice| format!("Advice: {advice}")));
        lines
    }
}

impl Broker {
    /// `offset` and `rows` choose a page within the query's own LIMIT.
    pub(crate) async fn explain(&self, request: &Request, offset: u64, rows: Option<u64>) -> Result<Explanation> {
        self.in_time(request, Pace::Live, self.explain_now(request, offset, rows)).await
    }

    async fn explain_now(&self, request: &Request, offset: u64, rows: Option<u64>) -> Result<Explanation> {
        let prepared = self.prepare_current(request).await?;
        let (plan, inputs) = (&prepared.plan, prepared.inputs(request));
        let (statements, advice) = Default::default();
        let mut found = Explanation {
            shape: plan.shape,
            reason: plan.reason,
            strategy: Strategy::Merge.to_string(),
            statements,
            missing_index: None,
            advice,
        };
        let mut window = request.window;
        (window.offset, window.limit) =
            (window.offset.saturating_add(offset), window.limit.into_iter().chain(rows).min());
        let selection = sink::reply_selection(prepared.columns.len());
        match &plan.method {
            Method::Rows(rows) => self.explain_rows(request, rows, &inputs, window, &mut found).await?,
            Method::Finish(finish) => {
                for (number, part) in (1..).zip(&finish.parts) {
                    match &part.source {
                        PartSource::Page(rows, amounts) => {
                            self.explain_rows(
                                request,
                                rows,
                                &inputs,
                                amounts.window(inputs.dialect, &inputs.params)?,
                                &mut found,
                            )
                            .await?;
                        }
                        PartSource::Leading(rows) => {
                            self.explain_rows(request, rows, &inputs, std::mem::take(&mut window), &mut found).await?;
                        }
                        PartSource::Scatter(scatter) => {
                            let most = self.settings().number(crate::settings::keys::MAX_GATHER_ROWS) + 1;
                            found.add(
                                format!("fetch part {number}"),
                                true,
                                finish.scatter(part, scatter, &inputs, &[], most).text,
                            );
                        }
                    }
                }
                found.add(
                    "finish",
                    false,
                    finish.select(&inputs, &vec![&[] as &[Batch]; finish.parts.len()], &selection, window).text,
                );
                if plan.shape == "gather" && !finish.parts.is_empty() && !finish.is_led() {
                    found.advice.push(
                        "every live page gathers the rows again; to read many pages, store the result".to_owned(),
                    );
                }
            }
            Method::Verbatim(verbatim) => {
                let end = window.limit.map(|limit| limit.saturating_add(window.offset));
                let statement = match inputs.dialect {
                    Dialect::Pinot => verbatim.select_on_pinot(&inputs, end, end.is_some(), true, u64::MAX)?,
                    _ => verbatim.select(&inputs, &selection, end),
                };
                found.add("run the query", false, statement.text);
            }
        }
        Ok(found)
    }

    async fn explain_rows(
        &self,
        request: &Request,
        rows: &Rows,
        inputs: &Inputs,
        window: crate::plan::Window,
        found: &mut Explanation,
    ) -> Result<()> {
        let reading = rows.reading(inputs, &sink::reply_selection(rows.output_types.len()), false, false);
        let shards = if rows.is_sharded { &request.shards[..] } else { &request.shards[..1] };
        let strategy = choose(request.strategy, rows, inputs.dialect, window.offset, shards.len());
        found.strategy = strategy.to_string();
        if strategy == Strategy::Seek {
            found.add("sample keys", rows.is_sharded, reading.fences(None, 1000, 64).text);
        }
        let skipped = if strategy == Strategy::Seek { 0 } else { window.offset };
        found.add(
            "fetch rows",
            rows.is_sharded,
            reading.rows(None, window.limit.map(|limit| limit.saturating_add(skipped))).text,
        );
        if !rows.ordered.unique {
            found.advice.push(
                "the rows have no NOT NULL unique key, so each page sorts them to break ties; if a table lacks a primary key, add one"
                    .to_owned(),
            );
            return Ok(());
        }
        if rows.ordered.has_fickle_keys {
            let advice = "each page stores and sorts all the rows, because the order is worked out; \
                          to seek on an expression, index a generated column and order by that";
            found.advice.push(advice.to_owned());
            return Ok(());
        }
        let snapshot = Snapshot::open(self, shards, self.opening(request, Pace::Live), None).await;
        let accesses = futures::future::try_join_all(
            snapshot.sessions.iter().map(|session| session.access(reading.typical_probe(), true)),
        )
        .await?;
        let lacking: Vec<&str> =
            (0..accesses.len()).filter(|at| accesses[*at] != Access::Index).map(|at| snapshot.name(at)).collect();
        if !lacking.is_empty() {
            found.missing_index = rows.ordered.wanted_index.clone();
            let place = if lacking.len() == accesses.len() {
                "any shard".to_owned()
            } else {
                format!("shard {}", lacking.join(", "))
            };
            found.advice.push(format!("{NO_INDEX} on {place}, so deep pages have to sort"));
        }
        Ok(())
    }
}
