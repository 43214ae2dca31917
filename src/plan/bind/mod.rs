//! Turns the parser's tree into Riffle's own, with every name resolved through the catalog. No other code sees it.
//!
//! ```text
//! SELECT *, k + 1 AS n FROM v ORDER BY n      where v is a view
//! SELECT v.k AS k, v.k + 1 AS n FROM (SELECT t.k AS k FROM t AS t) AS v ORDER BY 2
//! ```
//!
//! A node is accepted only by a pattern that names all its fields, so a field that the parser gains does not compile,
//! and a kind of node that it gains is refused. A shard has already accepted the query, so whatever is refused here is
//! Riffle's gap and not the user's.

mod call;
mod cte;
mod expr;
mod faults;
mod function;
mod join;
mod names;
mod parse;
mod query;
mod scope;
mod select;
mod special;
mod table;

pub use names::{names, wide_names};
pub use parse::with_stack;
use sqlparser::ast;

use super::context::Context;
use super::engine::Grammar;
use super::text::Text;
use super::tree::{Column, Query};
use crate::error::fail;
use crate::settings::keys;
use crate::sql::{Name, Table};
use crate::{Error, ErrorKind, Result};

/// Gives a query whose body is one SELECT, and its columns.
pub fn bind(context: &mut Context<'_>, text: &Text) -> Result<(Query, Vec<Column>)> {
    let parsed = parse::parse(context.engine, text)?;
    Binder::new(context, text, Vec::new()).query(&parsed, true)
}

struct Binder<'b, 'a> {
    context: &'b mut Context<'a>,
    grammar: &'static Grammar,
    text: &'b Text,
    /// Outermost first.
    scopes: Vec<scope::Scope>,
    ctes: cte::Definitions,
    /// The views and tables whose definitions and policies this text lies within.
    within: Vec<&'a Table>,
    /// How many aggregates of the innermost SELECT enclose the expression that is being bound.
    aggregates: usize,
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    let what: String = what.to_string().replace('\0', "...").chars().take(200).collect();
    ErrorKind::Unsupported.error(format_args!("Riffle cannot split a query with {what}"))
}

/// The text of a node that holds only keywords and names.
fn words(node: impl std::fmt::Display) -> Result<String> {
    let text = node.to_string();
    if text.contains('\0') || text.contains("{}") { Err(unsupported(text)) } else { Ok(text) }
}

impl<'b, 'a> Binder<'b, 'a> {
    fn new(context: &'b mut Context<'a>, text: &'b Text, within: Vec<&'a Table>) -> Self {
        let grammar = context.engine.grammar();
        Self { context, grammar, text, scopes: Vec::new(), ctes: Default::default(), within, aggregates: 0 }
    }

    /// Binds a view's definition or a table's policy, which sees none of the query's names.
    fn definition(&mut self, owner: &'a Table, definition: &str) -> Result<(Query, Vec<Column>)> {
        self.check_depth(self.within.len())?;
        let text = Text::of_definition(self.text.dialect, definition, self.text.limits)?;
        let parsed = parse::parse(self.context.engine, &text)?;
        Binder::new(self.context, &text, [&self.within[..], &[owner]].concat()).query(&parsed, false)
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        let most = self.text.limits.depth;
        if depth >= most {
            fail!(TooLarge, "the SQL's views and CTEs are nested more than {most} deep ({})", keys::MAX_SQL_DEPTH);
        }
        Ok(())
    }

    fn fold(&self, ident: &ast::Ident) -> String {
        self.grammar.fold(&ident.value, ident.quote_style)
    }

    fn is_same_name(&self, a: &str, b: &str) -> bool {
        self.text.dialect.same_name(a, b)
    }
}

fn identifiers(name: &ast::ObjectName) -> Result<Vec<&ast::Ident>> {
    name.0.iter().map(|part| part.as_ident().ok_or_else(|| unsupported(name))).collect()
}

/// Leaves out a database before the schema, which PostgreSQL has checked is the current one.
fn table_name(grammar: &Grammar, name: &ast::ObjectName) -> Result<Name> {
    let mut parts = identifiers(name)?.into_iter().rev().map(|part| grammar.fold(&part.value, part.quote_style));
    let own = parts.next().unwrap_or_default();
    Ok(grammar.table_key(parts.next(), own))
}
