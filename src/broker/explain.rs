//! Says how a query would be answered, without running it.

use serde::Serialize;

use super::locate::choose;
use super::positions::{POSITIONS, Reader};
use super::range::Range;
use super::rows::check_fit;
use super::run::RANDOM_ROWS;
use super::snapshot::Snapshot;
use super::{Broker, Pace, PageRequest, Request, sink};
use crate::page::token::Token;
use crate::plan::{Audience, Coordinator, Fetch, Gap, Gather, Inputs, Method, Rows, Span, Window};
use crate::row::Batch;
use crate::sql::{Access, Dialect, Volatility};
use crate::{Result, Strategy};

const NO_INDEX: &str = "no index gives this whole order";

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    /// `rows`, `groups` or `gather`.
    pub shape: &'static str,
    /// Why the query has that shape.
    pub reason: &'static str,
    /// The planner's rules that changed the query.
    pub rules: Vec<&'static str>,
    /// `plain` or `last resort`, if a better plan was refused.
    pub fallback: Option<&'static str>,
    /// The strategy that would run.
    pub strategy: String,
    pub statements: Vec<Step>,
    /// A statement that would create the index to seek on.
    pub missing_index: Option<String>,
    /// Nothing if no position index could serve the query.
    pub position_index: Option<PositionIndex>,
    pub advice: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub(crate) struct PositionIndex {
    /// Whether one serves its deep pages or its count, on any shard.
    pub used: bool,
    /// The command that would create it, unless every shard has it.
    pub command: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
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

    pub fn refuses_live_pages(&self) -> bool {
        self.advice.iter().any(|advice| advice == RANDOM_ROWS)
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            vec![format!("Shape: {}, because {}", self.shape, self.reason), format!("Strategy: {}", self.strategy)];
        lines.extend((!self.rules.is_empty()).then(|| format!("Rules: {}", self.rules.join(", "))));
        lines.extend(self.fallback.map(|fallback| format!("Fallback: {fallback}")));
        lines.extend(self.statements.iter().map(|step| format!("On {}, {}: {}", step.runs_on, step.purpose, step.sql)));
        lines.extend(self.missing_index.iter().map(|index| format!("Missing index: {index}")));
        lines.extend(self.position_index.iter().map(|index| match (index.used, &index.command) {
            (_, None) => "Position index: used".to_owned(),
            (true, Some(command)) => format!("Position index: used on some shards; for the others, run {command}"),
            (false, Some(command)) => format!("Position index: none; to make depth free, run {command}"),
        }));
        lines.extend(self.advice.iter().map(|advice| format!("Advice: {advice}")));
        lines
    }
}

impl Broker {
    /// With no page, it explains the whole answer.
    pub(crate) async fn explain(&self, request: &Request, page: Option<&PageRequest>) -> Result<Explanation> {
        let range = page.map_or(Ok(Range::WHOLE), |page| Range::of(request, page))?;
        self.in_time(request, Pace::Live, self.explain_now(request, &range)).await
    }

    async fn explain_now(&self, request: &Request, range: &Range) -> Result<Explanation> {
        let (request, prepared) = &self.prepare_anywhere(request).await?;
        let (plan, inputs) = (&prepared.plan, prepared.inputs(request));
        let (statements, advice) = Default::default();
        let mut found = Explanation {
            shape: plan.shape,
            reason: plan.reason,
            rules: plan.rules.clone(),
            fallback: prepared.attempt.fallback(),
            strategy: Strategy::Merge.to_string(),
            statements,
            missing_index: None,
            position_index: None,
            advice,
        };
        found.advice.extend(plan.advice.iter().cloned());
        if let Some(routing) =
            plan.routing.as_ref().filter(|routing| routing.keys.iter().all(|key| key.value(&inputs).is_some()))
        {
            let pairs: Vec<_> = (0..routing.keys.len()).map(|key| (key, &inputs.members.home)).collect();
            found.add("prove that no other shard has rows that matter", false, routing.proof(&inputs, &pairs).text);
        }
        if range.rows.is_some() && plan.row_volatility == Volatility::Random {
            found.advice.push(RANDOM_ROWS.to_owned());
        }
        let limit = request.window.limit.into_iter().chain(range.rows).min();
        let window = match range.from {
            Token::Row(_) => Window { offset: range.skip, limit },
            Token::End => Window { offset: request.window.offset.saturating_add(range.skip), limit },
            _ => Window { limit, ..range.span(request.window, None)?.within(request.window) },
        };
        if let Some(scalars) = &plan.scalars {
            let whole = Window::default();
            let statement =
                self.explain_coordinator(request, scalars, &inputs, whole, &Range::WHOLE, &mut found).await?;
            found.add("work out the subqueries that filters compare with", false, statement);
            found.strategy = Strategy::Merge.to_string();
        }
        match &plan.method {
            Method::Rows(rows) => self.explain_rows(request, rows, &inputs, window, range, &mut found).await?,
            Method::Coordinator(coordinator) => {
                let statement =
                    self.explain_coordinator(request, coordinator, &inputs, window, range, &mut found).await?;
                if coordinator.gather.sums.is_none() {
                    found.add("run the coordinator query", false, statement);
                }
                if plan.shape == "gather" && !coordinator.gather.fragments.is_empty() && !coordinator.gather.is_led() {
                    found.advice.push(
                        "every live page gathers the rows again; to read many pages, store the result".to_owned(),
                    );
                }
            }
            Method::Verbatim(verbatim) => {
                self.explain_fragments(request, &verbatim.gather, &inputs, window, range, &mut found).await?;
                let end = window.limit.map(|limit| limit.saturating_add(window.offset));
                let statement = match inputs.dialect() {
                    Dialect::Pinot => verbatim.select_on_pinot(&inputs, end, end.is_some(), true, u64::MAX)?,
                    _ => verbatim.select(
                        &inputs,
                        &no_rows(&verbatim.gather),
                        &sink::reply_selection(prepared.columns.len()),
                        end,
                    ),
                };
                found.add("run the query", false, statement.text);
            }
        }
        Ok(found)
    }

    /// Explains the fragments, and gives the coordinator query.
    async fn explain_coordinator(
        &self,
        request: &Request,
        coordinator: &Coordinator,
        inputs: &Inputs,
        window: Window,
        range: &Range,
        found: &mut Explanation,
    ) -> Result<String> {
        self.explain_fragments(request, &coordinator.gather, inputs, window, range, found).await?;
        let window = if coordinator.gather.is_led() { Window::default() } else { window };
        let selection = sink::reply_selection(coordinator.output_types.len());
        Ok(coordinator.select(inputs, &no_rows(&coordinator.gather), &selection, window).text)
    }

    async fn explain_fragments(
        &self,
        request: &Request,
        gather: &Gather,
        inputs: &Inputs,
        window: Window,
        range: &Range,
        found: &mut Explanation,
    ) -> Result<()> {
        for (number, fragment) in (1..).zip(&gather.fragments) {
            match &fragment.fetch {
                Fetch::Page(rows, amounts) => {
                    self.explain_rows(request, rows, inputs, inputs.window(amounts)?, &Range::WHOLE, found).await?
                }
                Fetch::Leading(rows) if gather.is_pulled() => {
                    let batch = Window { offset: 0, ..window };
                    self.explain_rows(request, rows, inputs, batch, &Range::WHOLE, found).await?
                }
                Fetch::Leading(rows) => self.explain_rows(request, rows, inputs, window, range, found).await?,
                Fetch::Scatter(scatter) => {
                    if self
                        .explain_positions(
                            request,
                            inputs,
                            (scatter.counted.as_deref(), fragment.audience()),
                            false,
                            found,
                        )
                        .await?
                    {
                        found.strategy = POSITIONS.to_owned();
                    }
                    let most = self.settings().number(crate::settings::keys::MAX_GATHER_ROWS) + 1;
                    found.add(
                        format!("fetch fragment {number}"),
                        true,
                        gather
                            .scatter(fragment, scatter, inputs, &[], most)
                            .statements(inputs, &[&inputs.members.home])
                            .remove(0)
                            .text,
                    );
                }
            }
        }
        Ok(())
    }

    /// Says whether an index is used.
    async fn explain_positions(
        &self,
        request: &Request,
        inputs: &Inputs,
        (span, audience): (Option<&Span>, &Audience),
        needs_order: bool,
        found: &mut Explanation,
    ) -> Result<bool> {
        let Some((span, wanted)) = span.and_then(|span| Some((span, span.wanted(inputs.dialect(), String::new())?)))
        else {
            return Ok(false);
        };
        let (schema, servers) = (self.prepare(request).await?.schema.clone(), request.route.all());
        let snapshot =
            Snapshot::open_each(self, &request.route, &servers, self.opening(request, Pace::Live), |server, own| {
                schema.at_home(server, own)
            })
            .await;
        let members = schema.servers.iter().map(|server| audience.members(inputs, &server.members)).collect();
        let served = async {
            let positions = Reader::open((request, &schema, &snapshot), inputs, Some(span), members).await?;
            let Some(mut positions) = positions.filter(|found| found.gives_order() || !needs_order) else {
                return Ok((false, false));
            };
            Ok::<_, crate::Error>((!positions.counts().await?.is_empty(), positions.covers_every_shard()))
        };
        let (used, is_everywhere) = served.await.unwrap_or_default();
        let quoted = |text: String| shlex::try_quote(&text).map(std::borrow::Cow::into_owned).unwrap_or_default();
        let table = match span.table_name() {
            name if inputs.dialect() == Dialect::Postgres
                && name.to_string().contains(|char: char| !matches!(char, 'a'..='z' | '0'..='9' | '_' | '.')) =>
            {
                Dialect::Postgres.quote_name(name)
            }
            name => name.to_string(),
        };
        let command =
            format!("riffle positions create {} --order {}", quoted(table), quoted(wanted.order(inputs.dialect())));
        found.position_index = Some(PositionIndex { used, command: (!is_everywhere).then_some(command) });
        snapshot.close().await;
        Ok(used)
    }

    async fn explain_rows(
        &self,
        request: &Request,
        rows: &Rows,
        inputs: &Inputs,
        window: Window,
        range: &Range,
        found: &mut Explanation,
    ) -> Result<()> {
        let (is_reversed, from) = match &range.from {
            Token::Row(position) => {
                check_fit(rows, position, request.window)?;
                (range.is_backward, Some(Gap { key: &position.key, ties: None }))
            }
            Token::End => (range.is_backward && request.window == Window::default(), None),
            _ => (false, None),
        };
        // Of a server's shards, one stands for all.
        let (example, selection) = ([&inputs.members.home], sink::reply_selection(rows.output_types.len()));
        let reading = rows.reading(inputs, &selection, is_reversed, false).of(&example, None);
        let schema = self.prepare(request).await?.schema.clone();
        let has_tables = |server: &usize| !rows.audience.members(inputs, &schema.servers[*server].members).is_empty();
        let shards: Vec<usize> = if rows.is_sharded {
            request.route.all().into_iter().filter(has_tables).collect()
        } else {
            vec![schema.reference]
        };
        let strategy = choose(request.strategy, rows, inputs.dialect(), window.offset, shards.len());
        found.strategy = strategy.to_string();
        let is_indexed = self
            .explain_positions(request, inputs, (rows.ordered.span.as_deref(), &rows.audience), true, found)
            .await?;
        if strategy == Strategy::Seek && is_indexed && from.is_none() {
            found.strategy = POSITIONS.to_owned();
        } else if strategy == Strategy::Seek {
            found.add("sample keys", rows.is_sharded, reading.fences(from, 1000, 64).text);
        }
        let skipped = if strategy == Strategy::Seek { 0 } else { window.offset };
        found.add(
            "fetch rows",
            rows.is_sharded,
            reading.rows(from, window.limit.map(|limit| limit.saturating_add(skipped)), 0).text,
        );
        if rows.volatility == Volatility::Random {
            return Ok(());
        }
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
        let opening = self.opening(request, Pace::Live);
        let snapshot =
            Snapshot::open_each(self, &request.route, &shards, opening, |server, own| schema.at_home(server, own))
                .await;
        let probe = |server: &usize| reading.of(&[&schema.servers[*server].members.home], None).typical_probe();
        let accesses =
            snapshot.sessions.iter().zip(&shards).map(|(session, server)| session.access(probe(server), true));
        let accesses = futures::future::try_join_all(accesses.collect::<Vec<_>>()).await?;
        let lacking: Vec<&str> =
            (0..accesses.len()).filter(|at| accesses[*at] != Access::Index).map(|at| snapshot.name(at)).collect();
        if !lacking.is_empty() {
            found.missing_index = rows.ordered.wanted_index.clone();
            let place = if lacking.len() == accesses.len() {
                "any shard".to_owned()
            } else {
                format!(
                    "shard {}{}",
                    lacking[..lacking.len().min(8)].join(", "),
                    if lacking.len() > 8 { " and others" } else { "" }
                )
            };
            found.advice.push(format!("{NO_INDEX} on {place}, so deep pages have to sort"));
        }
        Ok(())
    }
}

fn no_rows(gather: &Gather) -> Vec<&'static [Batch]> {
    vec![&[]; gather.fragments.len()]
}
