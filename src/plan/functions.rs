//! Functions are an allow-list, since no engine can say which tables one reads.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::text::Text;
use crate::Result;
use crate::error::fail;
use crate::sql::{Catalog, Function, Hook, TableKind, Volatility};

/// Operators that SQL applies without their being written, as IN, LIKE and ORDER BY do.
const IMPLIED_OPERATORS: [&str; 10] = ["=", "<>", "<", "<=", ">", ">=", "~~", "!~~", "~~*", "!~~*"];

/// The MySQL functions that are known to give the same for a zero date in every mode.
const BLIND_TO_ZERO_DATES: [&str; 16] = [
    "abs",
    "avg",
    "char_length",
    "concat",
    "concat_ws",
    "count",
    "dense_rank",
    "length",
    "lower",
    "max",
    "min",
    "rank",
    "row_number",
    "sum",
    "trim",
    "upper",
];

/// Whether a query works out a value that MySQL's modes against zero dates could make NULL.
pub fn may_convert_dates(text: &Text, catalog: &Catalog) -> bool {
    catalog.functions.keys().any(|name| !BLIND_TO_ZERO_DATES.contains(&name.as_str()))
        || ["case", "cast", "convert", "extract", "interval"].iter().any(|word| text.has_word(word))
        || catalog.tables.values().any(|table| matches!(table.kind, TableKind::View(_)))
}

impl Facts<'_> {
    /// Those whose answer may differ from shard to shard.
    fn local_functions(&self) -> impl Iterator<Item = (&String, &Function)> {
        let functions = self.catalog.functions.iter();
        functions.filter(|(name, function)| function.volatility == Volatility::ShardLocal && !self.layout.is_pure(name))
    }

    pub fn calls_local_function(&self) -> bool {
        self.local_functions().next().is_some()
    }

    /// Refuses a query that may read a table through a function.
    pub fn check_hidden_reads(&self, text: &Text) -> Result<()> {
        if self.catalog.functions.get("found_rows").is_some_and(|function| !function.user_defined) {
            fail!(Unsupported, "FOUND_ROWS() needs a connection to the MySQL port; here, ask for a page withTotal");
        }
        let advice = |name| format!("if it reads no sharded table, set riffle.function.{name}.pure=true");
        match self.local_functions().find(|(_, function)| function.user_defined || function.runs_sql) {
            _ if !self.is_sharded => return Ok(()),
            Some((name, function)) => {
                let what = if function.user_defined { "is user-defined" } else { "can run SQL of its own" };
                fail!(
                    Unsupported,
                    "{name}() {what}, and if it reads a table it would see one shard's rows only; {}",
                    advice(name)
                )
            }
            None => {}
        }
        let hooks = self.catalog.hooks.iter().filter(|hook| !self.layout.is_pure(&hook.function));
        if let Some(Hook { function, operator, .. }) = hooks.into_iter().find(|hook| self.may_use(text, hook)) {
            let what =
                operator.as_ref().map_or_else(|| "a cast".to_owned(), |operator| format!("the operator {operator}"));
            fail!(
                Unsupported,
                "the query may use {what} that calls {function}(), and if that reads a table it would see one shard's rows only; {}",
                advice(function)
            );
        }
        Ok(())
    }

    /// Refuses a query that calls one of these to ask a shard about itself.
    pub fn check_server_state(&self, called: Option<&BTreeSet<String>>) -> Result<()> {
        let is_called = |name: &String| self.is_sharded && called.is_none_or(|called| called.contains(name));
        if let Some((name, _)) = self.local_functions().find(|(name, _)| is_called(name)) {
            fail!(Unsupported, "{name}() depends on the server that runs it, so it has no one answer across shards");
        }
        Ok(())
    }

    /// The types of a query's expressions are not known, so this errs on the side of yes.
    fn may_use(&self, text: &Text, hook: &Hook) -> bool {
        let definitions: Vec<&str> = self.catalog.tables.values().flat_map(|table| table.definitions()).collect();
        let is_written = |wanted: &str| {
            let wanted = wanted.to_lowercase();
            text.runs().chain(definitions.iter().copied()).any(|run| run.to_lowercase().contains(&wanted))
        };
        let is_present = |ty: &String| {
            let mut columns = self.catalog.tables.values().flat_map(|table| &table.columns);
            is_written(ty)
                || self.catalog.functions.values().any(|function| function.user_defined)
                || columns.any(|column| {
                    column.type_name.contains(ty) && (!definitions.is_empty() || text.may_read(&column.name))
                })
        };
        let is_named = |operator: &String| IMPLIED_OPERATORS.contains(&operator.as_str()) || is_written(operator);
        hook.operator.as_ref().is_none_or(is_named) && (hook.types.is_empty() || hook.types.iter().any(is_present))
    }
}
