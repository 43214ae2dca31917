//! Takes a query through the stages, and chooses its shape.

use sqlparser::keywords::Keyword;

use super::bind::{self, bind, with_stack};
use super::context::Context;
use super::engine;
use super::facts::{Facts, Joining};
use super::last_resort::last_resort;
use super::planned::{Attempt, Method, Plan};
use super::print::{Coordinator, Routing, Rows, Verbatim};
use super::properties::{Distribution, row_volatility, volatility};
use super::rewrite::{rewrite, with_total};
use super::text::Text;
use super::tree::{Column, Query, Role, Walk};
use crate::error::fail;
use crate::sql::{Dialect, Type, Volatility};
use crate::{ErrorKind, Result};

pub fn plan(text: &Text, facts: &Facts<'_>, attempt: Attempt) -> Result<Plan> {
    let engine = engine::of(text.dialect, facts.catalog.mariadb);
    facts.check_hidden_reads(text)?;
    let reads_catalog = !facts.catalog.tables.is_empty() && !facts.reads_user_tables();
    let is_one_value = facts.catalog.tables.is_empty() && !text.has_clause(Keyword::ORDER);
    let needs_no_other_shard = !facts.is_sharded || !facts.reads_user_tables();
    if engine.execution().is_verbatim_only
        || reads_catalog
        || is_one_value
        || (attempt == Attempt::LastResort && needs_no_other_shard)
    {
        return Ok(as_written(Verbatim::new(text, facts.columns), facts));
    }
    let definitions = facts.catalog.tables.values().flat_map(|table| table.definitions());
    with_stack(text, definitions.map(str::len).sum(), || {
        let mut context = Context::new(engine, facts, text.limits, attempt == Attempt::Ambitious);
        if attempt != Attempt::LastResort {
            facts.check_server_state(None)?;
            return from_tree(context, text);
        }
        // The catalog also has built-in functions that only share a name with a column.
        facts.check_server_state(Some(&bind::names(text).functions))?;
        let (verbatim, volatility) = last_resort(&mut context, text)?;
        let plan = as_written(verbatim, facts);
        let reason = "Riffle cannot take it apart, so one shard runs it on copies of whole tables";
        Ok(Plan { reason, volatility, row_volatility: plan.row_volatility.max(volatility), ..plan })
    })
}

fn as_written(verbatim: Verbatim, facts: &Facts<'_>) -> Plan {
    let volatilities = facts.catalog.functions.values().map(|function| function.volatility);
    let worst = volatilities.filter(|found| *found != Volatility::ShardLocal).max();
    Plan {
        method: Method::Verbatim(verbatim),
        scalars: None,
        counted: None,
        routing: None,
        advice: Vec::new(),
        shape: "gather",
        reason: "one shard answers it as it was written",
        rules: Vec::new(),
        volatility: Volatility::ShardLocal,
        row_volatility: worst.filter(|_| facts.reads_user_tables()).unwrap_or_default(),
    }
}

fn from_tree(mut context: Context<'_>, text: &Text) -> Result<Plan> {
    let (query, columns) = bind(&mut context, text)?;
    check_outputs(text.dialect, &columns, context.facts.columns)?;
    let facts = context.facts;
    let (routing, advice) =
        (Routing::new(&context, &query).filter(|_| facts.has_snapshot()), context.missing_declarations(&query));
    let plan =
        if context.facts.joining == Joining::Counted { counted(context, query)? } else { cheapest(context, query)? };
    if let Some(table) = facts.catalog.without_snapshot().find(|table| plan.statements_that_read(table) > 1) {
        fail!(
            Unsupported,
            "{} has no snapshots, and this query would read it in several statements; convert it to InnoDB",
            table.name
        );
    }
    Ok(Plan { routing, advice: if plan.shape == "gather" { advice } else { Vec::new() }, ..plan })
}

fn cheapest(mut context: Context<'_>, query: Query) -> Result<Plan> {
    // Copies of a CTE are worth having only if the shards can then answer them together.
    if context.is_ambitious && query.queries().any(|inner| !inner.with.is_empty()) {
        let mut copying = context.clone();
        copying.copies_ctes = true;
        if let Some(plan) = shaped(&mut copying, query.clone()).ok().filter(fetches_little) {
            return Ok(plan);
        }
    }
    shaped(&mut context, query)
}

fn counted(mut context: Context<'_>, query: Query) -> Result<Plan> {
    let refusal = || ErrorKind::Unsupported.error("its rows cannot be counted in batches");
    let (rows, number) = context.as_counted_rows(&query).ok_or_else(refusal)?;
    let plan = shaped(&mut context, rows)?;
    let Method::Coordinator(pulled) = plan.method else { return Err(refusal()) };
    if !pulled.gather.lead.as_ref().is_some_and(|lead| lead.can_batch) {
        return Err(refusal());
    }
    let distributed = context.distribute_whole(number)?;
    Ok(Plan { method: Method::Coordinator(Coordinator::new(&mut context, distributed)), counted: Some(pulled), ..plan })
}

fn fetches_little(plan: &Plan) -> bool {
    plan.method.gather().is_none_or(|gather| {
        (gather.is_led() && !gather.is_pulled()) || (gather.fragments.len() <= 1 && plan.scalars.is_none())
    })
}

fn shaped(context: &mut Context<'_>, mut query: Query) -> Result<Plan> {
    let volatility = if context.facts.calls_local_function() { Volatility::ShardLocal } else { volatility(&query) };
    let row_volatility = row_volatility(&query);
    rewrite(context, &mut query)?;
    let scalars = context.distribute_scalars()?.map(|distributed| Coordinator::new(context, distributed));
    let (method, shape, reason) = match as_rows(context, &query, row_volatility)? {
        (Some(rows), reason) => (Method::Rows(rows), "rows", reason),
        (None, reason) => {
            let distributed = context.distribute(query)?;
            let is_groups = matches!(&context.fragments[..], [only] if only.role != Role::Rows);
            (
                Method::Coordinator(Coordinator::new(context, distributed)),
                if is_groups { "groups" } else { "gather" },
                reason,
            )
        }
    };
    context.check_wanted()?;
    let (rules, (counted, routing, advice)) = (context.fired.clone(), Default::default());
    Ok(Plan { method, scalars, counted, routing, advice, shape, reason, rules, volatility, row_volatility })
}

/// The query as rows that each come from one shard, if it is that, and why or why not.
fn as_rows(context: &mut Context<'_>, query: &Query, volatility: Volatility) -> Result<(Option<Rows>, &'static str)> {
    const ONE_SHARD: &str = "one shard has every row";
    let totalled = with_total(query);
    let is_sharded = match context.distribution(&totalled, &[]) {
        _ if !context.is_ambitious => return Ok((None, "the shards could not run it in larger pieces")),
        Err(reason) => return Ok((None, reason)),
        Ok(distribution) => matches!(distribution, Distribution::Sharded(_)),
    };
    if query.limit.is_some() {
        return Ok((None, if is_sharded { "it has a LIMIT or OFFSET inside" } else { ONE_SHARD }));
    }
    let paged = context.paged(&totalled, volatility)?;
    let is_plain = totalled.select().is_some_and(|select| select.is_plain())
        && !paged.keys.is_empty()
        && context.facts.reads_user_tables();
    if paged.key_volatility == Volatility::Clock || !(is_sharded || is_plain) {
        return Ok((None, if is_sharded { "its order depends on the clock" } else { ONE_SHARD }));
    }
    if totalled != *query {
        context.fire("window total");
    }
    Ok((
        Some(Rows::new(context, &paged, is_sharded)),
        if is_sharded { "each row comes from one shard" } else { ONE_SHARD },
    ))
}

/// A second look at the expansion of `*`, whose order differs among engines.
fn check_outputs(dialect: Dialect, bound: &[Column], described: &[Type]) -> Result<()> {
    let is_misplaced = |(at, column): (usize, &Column)| {
        let is_there = |ty: &Type| column.name.as_ref().is_some_and(|name| dialect.same_name(name, &ty.column.name));
        !is_there(&described[at])
            && described.iter().any(is_there)
            && bound.iter().filter(|other| other.name == column.name).count() == 1
    };
    if bound.len() != described.len() || bound.iter().enumerate().any(is_misplaced) {
        fail!(Unsupported, "Riffle cannot tell what this query's * stands for; list the columns");
    }
    Ok(())
}
