//! Decides what to ask the shards. SQL and catalog facts come in; a shape, a total order and statements go out.
//!
//! ```text
//! text ──▶ bind ──▶ spread ──┬── rows ─────────────────▶ order ──▶ write
//!                            └── groups, gather: split ──▶ order ──▶ write
//! ```
//!
//! Nothing here does I/O. Where a plan needs types, it offers a statement for the broker to have described.

mod bind;
mod clauses;
mod context;
mod keys;
mod layout;
mod order;
mod split;
mod spread;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod unique;
mod visit;
mod write;

use context::Context;
pub(crate) use context::names_the_clock;
pub(crate) use layout::Layout;
use spread::Spread;
use sqlparser::ast::{Expr, Function, FunctionArguments, Query, Select, SetExpr, WindowType};
pub(crate) use text::{Limits, Text, Window};
pub(crate) use write::{Finish, Form, Gap, Inputs, Part, PartSource, Reading, Rows, Scalar, Selection, Verbatim};

use crate::Result;
use crate::error::fail;
use crate::sql::{Catalog, Dialect, Names, Statement, TableKind, Type, Volatility};

pub(crate) struct Facts<'a> {
    pub catalog: &'a Catalog,
    pub layout: &'a Layout,
    /// The columns of the user's own statement.
    pub columns: &'a [Type],
    /// If not, one shard is being asked, and it has every row.
    pub is_sharded: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub method: Method,
    /// Gives one row, with the values of subqueries that the method's filters need.
    pub scalars: Option<Finish>,
    pub shape: &'static str,
    pub reason: &'static str,
    /// The worst volatility of anything in the query, and of what chooses and orders its rows.
    pub volatility: Volatility,
    pub row_volatility: Volatility,
}

#[derive(Clone, Debug)]
pub(crate) enum Method {
    Rows(Rows),
    Finish(Finish),
    Verbatim(Verbatim),
}

impl Plan {
    /// Adds the plan's scalars, with no values yet.
    pub fn with_scalars(&self, inputs: Inputs) -> Inputs {
        let types = self.scalars.iter().flat_map(|scalars| &scalars.output_types);
        Inputs { scalars: types.map(|ty| Scalar { ty: ty.clone(), value: None }).collect(), ..inputs }
    }
}

impl Text {
    /// The query as written, without its LIMIT, and which parameter each of its placeholders is.
    pub fn as_written(&self, inputs: &Inputs) -> (Statement, Vec<usize>) {
        (write::Writer::new(inputs).statement(&self.body), self.body_params())
    }

    /// The parameters that choose its rows. Those of the LIMIT and OFFSET only choose a page of them.
    pub fn body_params(&self) -> Vec<usize> {
        write::used_params(&self.body)
    }

    /// The names that a view's definition adds to those of the query.
    pub fn view_names(&self, definition: &str) -> Names {
        Self::of_view(self.dialect, definition, self.limits).map(|view| view.names()).unwrap_or_default()
    }
}

impl Facts<'_> {
    /// A function whose answer may differ from shard to shard.
    pub fn local_function(&self) -> Option<(&String, bool)> {
        let mut local = self
            .catalog
            .functions
            .iter()
            .filter(|(name, function)| function.volatility == Volatility::ShardLocal && !self.layout.is_pure(name));
        let user_defined = local.clone().find(|(_, function)| function.user_defined);
        user_defined.or_else(|| local.next()).map(|(name, function)| (name, function.user_defined))
    }

    fn view_bytes(&self) -> usize {
        let bytes = |kind: &TableKind| if let TableKind::View(definition) = kind { definition.len() } else { 0 };
        self.catalog.tables.values().map(|table| bytes(&table.kind)).sum()
    }

    fn reads_user_tables(&self) -> bool {
        self.catalog.tables.values().any(|table| table.kind != TableKind::System)
    }

    /// Whether one shard can answer the query without Riffle understanding it.
    pub fn allows_verbatim(&self) -> bool {
        !self.is_sharded
            || (!self.reads_user_tables() && self.local_function().is_none_or(|(_, user_defined)| !user_defined))
    }
}

pub(crate) fn verbatim(text: &Text, facts: &Facts<'_>) -> Plan {
    let worst = facts
        .catalog
        .functions
        .values()
        .map(|function| function.volatility)
        .filter(|found| *found != Volatility::ShardLocal)
        .max();
    Plan {
        method: Method::Verbatim(Verbatim::new(text, facts.columns)),
        scalars: None,
        shape: "gather",
        reason: "one shard answers it as it was written",
        volatility: Volatility::ShardLocal,
        row_volatility: worst.filter(|_| facts.reads_user_tables()).unwrap_or_default(),
    }
}

/// If a shard refuses an ambitious plan's statements, a plain one that gathers tables' rows may still work.
pub(crate) fn plan(text: &Text, facts: &Facts<'_>, is_ambitious: bool) -> Result<Plan> {
    let reads_catalog = !facts.catalog.tables.is_empty() && !facts.reads_user_tables();
    let is_one_value = facts.catalog.tables.is_empty() && !text.has_clause(sqlparser::keywords::Keyword::ORDER);
    if text.dialect == Dialect::Pinot || ((reads_catalog || is_one_value) && facts.allows_verbatim()) {
        return Ok(verbatim(text, facts));
    }
    match facts.local_function().filter(|_| facts.is_sharded) {
        Some((name, true)) => fail!(
            Unsupported,
            "{name}() is user-defined, and if it reads a table it would see one shard's rows only; \
             if it reads no sharded table, set riffle.function.{name}.pure=true"
        ),
        Some((name, false)) => {
            fail!(Unsupported, "{name}() depends on the server that runs it, so it has no one answer across shards")
        }
        None => text.with_stack(facts.view_bytes(), || split(text, facts, is_ambitious)),
    }
}

fn split(text: &Text, facts: &Facts<'_>, is_ambitious: bool) -> Result<Plan> {
    let mut context = Context { dialect: text.dialect, facts, relations: Default::default(), keys: Default::default() };
    let (mut query, names) = bind::bind(&mut context, text)?;
    check_outputs(text.dialect, &names, facts.columns)?;
    let volatility = if facts.local_function().is_some() { Volatility::ShardLocal } else { context.volatility(&query) };
    let row_volatility = row_volatility(&context, &query);
    let may_hoist = is_ambitious && context.spread(&with_total(&context, &query), &[]).is_err();
    let scalars = if may_hoist { split::hoist(&mut context, &mut query)? } else { None };
    let planned = |method, shape, reason| Ok(Plan { method, scalars, shape, reason, volatility, row_volatility });
    let totalled = with_total(&context, &query);
    let reason = match context.spread(&totalled, &[]) {
        _ if !is_ambitious => "the shards could not run it in larger pieces",
        Ok(spread) if !clauses::is_limited(&query) => {
            let is_sharded = matches!(spread, Spread::Sharded(_));
            let ordered = context.ordered(&totalled)?;
            let is_plain = context.is_plain(&order::with_order(&totalled))
                && !ordered.keys.is_empty()
                && facts.reads_user_tables();
            if ordered.key_volatility != Volatility::Clock && (is_sharded || is_plain) {
                let reason = if is_sharded { "each row comes from one shard" } else { "one shard has every row" };
                return planned(Method::Rows(Rows::new(ordered, is_sharded, row_volatility)), "rows", reason);
            }
            if is_sharded { "its order depends on the clock" } else { "one shard has every row" }
        }
        Ok(Spread::Sharded(_)) => "it has a LIMIT or OFFSET inside",
        Ok(_) => "one shard has every row",
        Err(reason) => reason,
    };
    let finish = split::split(&mut context, &mut query, is_ambitious)?;
    let shape = if matches!(&finish.parts[..], [part] if part.is_groups) { "groups" } else { "gather" };
    planned(Method::Finish(finish), shape, reason)
}

/// A second look at the expansion of `*`, whose order differs among engines.
fn check_outputs(dialect: Dialect, names: &[Option<String>], columns: &[Type]) -> Result<()> {
    let is_misplaced = |(index, name): (usize, &Option<String>)| {
        let is_at = |ty: &Type| name.as_ref().is_some_and(|name| dialect.same_name(name, &ty.column.name));
        !is_at(&columns[index])
            && columns.iter().any(is_at)
            && !names.iter().enumerate().any(|(other, named)| other != index && named == name)
    };
    if names.len() != columns.len() || names.iter().enumerate().any(is_misplaced) {
        fail!(Unsupported, "Riffle cannot tell what this query's * stands for; list the columns");
    }
    Ok(())
}

/// An output that only shows a random value does not move any row.
fn row_volatility(context: &Context<'_>, query: &Query) -> Volatility {
    let select = order::with_order(query);
    if !context.is_plain(&select) {
        return context.volatility(query);
    }
    let keys = clauses::sort_exprs(&select);
    let rest = Select { projection: Vec::new(), ..select };
    context.volatility(&keys).max(context.volatility(&rest)).max(context.volatility(&query.with))
}

/// Replaces `count(*) OVER ()` among the outputs with the total, which the shards can count.
fn with_total(context: &Context<'_>, query: &Query) -> Query {
    let mut totalled = query.clone();
    if let SetExpr::Select(select) = &mut *totalled.body
        && !clauses::is_distinct(select)
        && !context.multiplies_rows(select)
    {
        tree::rewrite(&mut select.projection, |expr, depth| {
            if let Expr::Function(Function {
                name,
                args: FunctionArguments::List(args),
                filter: None,
                over: Some(WindowType::WindowSpec(window)),
                ..
            }) = expr
                && depth == 0
                && name.to_string().eq_ignore_ascii_case("count")
                && ["*", "1"].contains(&args.to_string().as_str())
                && window.to_string().is_empty()
            {
                *expr = tree::verbatim(write::marker::TOTAL);
            }
        });
    }
    let select = order::with_order(&totalled);
    let is_in_order = select
        .sort_by
        .iter()
        .any(|item| clauses::resolved(&select, &item.expr).to_string().contains(write::marker::TOTAL));
    if is_in_order { query.clone() } else { totalled }
}
