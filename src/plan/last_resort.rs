//! For syntax that the binder lacks: gathers whole tables, and has one shard run the user's text on them unchanged.
//!
//! Nothing here is trusted to find every table. `confirm` refuses the plan if the text still reads a real one.

use sqlparser::tokenizer::{Token, Word};

use super::bind::bind;
use super::context::Context;
use super::print::{Shadow, Verbatim};
use super::properties::volatility;
use super::rewrite::rewrite;
use super::text::Text;
use super::tree::SHARD_COLUMN;
use crate::Result;
use crate::error::fail;
use crate::sql::{Name, Table, TableKind, Volatility};

/// A CTE has none of these, so the name could mean another table's.
const SYSTEM_COLUMNS: [&str; 6] = ["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"];

/// Also gives the worst volatility of the tables' rows.
pub fn last_resort(context: &mut Context<'_>, text: &Text) -> Result<(Verbatim, Volatility)> {
    check_text(context, text)?;
    let (facts, named) = (context.facts, super::bind::names(text));
    let (mut shadows, mut unshadowed, mut worst) = (Vec::new(), Vec::new(), Volatility::Pure);
    for (name, table) in facts.catalog.tables.iter().filter(|(name, _)| named.tables.contains(name)) {
        if matches!(table.kind, TableKind::Opaque(_)) && named.functions.contains(&name.name) {
            continue;
        }

        let all_rows = Text::of_definition(
            text.dialect,
            &format!("SELECT * FROM {}", text.dialect.quote_name(name)),
            text.limits,
        )?;
        let (mut query, _) = bind(context, &all_rows)?;
        worst = worst.max(volatility(&query));
        if context.reads_sharded_table(&query) {
            check_table(text, name, table)?;
            rewrite(context, &mut query)?;
            shadows.push(Shadow { table, rows: context.distribute_whole(query)? });
        } else {
            unshadowed.push(table);
        }
    }
    Ok((Verbatim::new(text, facts.columns).shadowing(context, shadows, &unshadowed), worst))
}

fn check_text(context: &Context<'_>, text: &Text) -> Result<()> {
    let is_misread =
        context.engine.semantics().misreads_having_under_window && text.has_word("having") && text.has_word("over");
    let names_a_shard = text.has_word(SHARD_COLUMN)
        && !context
            .facts
            .catalog
            .tables
            .values()
            .flat_map(|table| &table.columns)
            .any(|column| column.name == SHARD_COLUMN);
    if is_misread
        || names_a_shard
        || text.has_word("against")
        || text.words().any(|word| word.quote_style.is_none() && word.value.starts_with('@'))
    {
        fail!(Unsupported, "the query would not mean the same over copies of its tables");
    }
    Ok(())
}

/// Whether a CTE is as good as the table, for all that the text could ask of it.
fn check_table(text: &Text, name: &Name, table: &Table) -> Result<()> {
    let is_own = |word: &&str| table.columns.iter().any(|column| column.name == *word);
    let system = SYSTEM_COLUMNS.into_iter().filter(|word| text.grammar().has_row_values && !is_own(word));
    let hidden = table.columns.iter().filter(|column| column.hidden).map(|column| column.name.as_str());
    let asks_too_much = system.chain(hidden).any(|column| text.has_word(column))
        || (text.has_word("only") && table.is_deep && table.kind == TableKind::Table)
        || (text.grammar().has_row_values && may_show_renamed_fields(text, name))
        || (text.has_word("pg_typeof") && table.columns.iter().any(|column| column.is_domain));
    if name.schema.is_some() || table.columns_differ || asks_too_much {
        fail!(Unsupported, "a copy of {name} cannot stand in for it");
    }
    Ok(())
}

/// After `t AS a (x, y)`, the fields of a CTE's row have the new names, and those of a table's row their own.
fn may_show_renamed_fields(text: &Text, name: &Name) -> bool {
    let is_word =
        |token: &Token, wanted: &str| matches!(token, Token::Word(word) if word.value.eq_ignore_ascii_case(wanted));
    let tokens: Vec<&Token> = text.tokens.iter().filter(|token| !is_word(token, "as")).collect();
    let renames = |run: &[&Token]| is_word(run[0], &name.name) && matches!(run[1..], [Token::Word(_), Token::LParen]);
    let shows_fields = |word: &Word| ["json", "hstore"].iter().any(|part| word.value.to_lowercase().contains(part));
    tokens.windows(3).any(renames) && text.words().any(shows_fields)
}
