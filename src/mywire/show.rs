//! SHOW and DESCRIBE, which one shard answers for all.

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::literal;
use super::params::Param;
use super::session::Session;
use super::values::{Protocol, text_column};
use crate::Result;
use crate::broker::Shown;
use crate::error::fail;
use crate::row::{Batch, Cell};
use crate::sql::{Dialect, Statement};
use crate::wire::{Rows, Words};

/// Nothing else is shown, such as one shard's processes, grants or logs.
const SUBJECTS: [(&str, Subject); 24] = [
    ("warnings", Subject::Warnings),
    ("errors", Subject::Warnings),
    ("databases", Subject::Databases),
    ("schemas", Subject::Databases),
    ("columns", Subject::PartsOfTable),
    ("fields", Subject::PartsOfTable),
    ("index", Subject::PartsOfTable),
    ("indexes", Subject::PartsOfTable),
    ("keys", Subject::PartsOfTable),
    ("create table", Subject::Table),
    ("create view", Subject::Table),
    ("tables", Subject::Tables),
    ("table status", Subject::Tables),
    ("variables", Subject::Variables),
    ("character set", Subject::Other),
    ("charset", Subject::Other),
    ("collation", Subject::Other),
    ("engines", Subject::Other),
    ("events", Subject::Other),
    ("function status", Subject::Other),
    ("plugins", Subject::Other),
    ("procedure status", Subject::Other),
    ("status", Subject::Other),
    ("triggers", Subject::Other),
];

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Warnings,
    Databases,
    PartsOfTable,
    Table,
    Tables,
    Variables,
    Other,
}

pub(super) struct Show<'a> {
    subject: Subject,
    /// The words between SHOW and any name.
    head: String,
    database: Option<String>,
    table: String,
    /// The pattern that a DESCRIBE gives.
    column: Option<String>,
    /// A LIKE or a WHERE.
    filter: Words<'a>,
}

impl<'a> Show<'a> {
    pub fn read(words: &mut Words<'a>) -> Result<Self> {
        let mut head = Vec::new();
        head.extend(
            ["extended", "full", "global", "session", "local", "storage"].into_iter().filter(|word| words.take(word)),
        );
        let Some((name, subject)) = SUBJECTS.into_iter().find(|(name, _)| words.take(name)) else {
            fail!(Unsupported, "Riffle shows definitions and variables only; /queries lists what is running");
        };
        head.push(name);
        if subject == Subject::PartsOfTable && !words.take("in") {
            words.expect("from")?;
        }
        let (mut database, table) = if matches!(subject, Subject::PartsOfTable | Subject::Table) {
            table_name(words)?
        } else {
            Default::default()
        };
        if words.take_any(&["from", "in"]) {
            database = Some(words.name()?);
        }
        let filter = words.until(&[]);
        let is_call = |pair: &[crate::sql::Lexeme]| {
            let is_operator =
                ["where", "in", "and", "or", "not", "lower", "upper", "database"].iter().any(|word| pair[0].is(word));
            matches!(pair[0].token, Token::Word(_)) && pair[1].token == Token::LParen && !is_operator
        };
        if !filter.rest.is_empty() && !{ filter }.take_any(&["like", "where"]) {
            return Err(filter.syntax_error());
        }
        if ["select", "table", "with", "into", "union"].iter().any(|word| filter.has(word))
            || filter.rest.windows(2).any(is_call)
            || filter.rest.iter().any(|lexeme| lexeme.token == Token::Assignment)
        {
            fail!(Unsupported, "the filter of a SHOW cannot hold a query or call a function here");
        }
        Ok(Self { subject, head: head.join(" "), database, table, column: None, filter })
    }

    pub fn describe(words: &mut Words<'a>) -> Result<Self> {
        let (database, table) = table_name(words)?;
        let (head, column) = ("columns".to_owned(), words.name().ok());
        Ok(Self { subject: Subject::PartsOfTable, head, database, table, column, filter: words.with(&[]) })
    }
}

fn table_name(words: &mut Words<'_>) -> Result<(Option<String>, String)> {
    let first = words.name()?;
    Ok(if words.take(".") { (Some(first), words.name()?) } else { (None, first) })
}

impl Session<'_> {
    pub async fn show(&self, show: &Show<'_>, params: &[Param], protocol: Protocol) -> Result<Rows> {
        if show.subject == Subject::Warnings {
            let columns = ["Level", "Code", "Message"].map(text_column).into();
            return Rows::of_batch(columns, &Batch::default(), self.encoding(protocol, None));
        }
        let filter = self
            .rewrite(show.filter, show.filter.place().unwrap_or_default(), params, show.subject != Subject::Databases)
            .await?;
        let filter_sql = filter.home.iter().fold(filter.sql.clone(), |sql, home| {
            sql.replace(&format!("Tables_in_{}", self.database), &format!("Tables_in_{home}"))
        });
        let database =
            show.database.as_ref().filter(|name| **name != self.database).map(|name| Dialect::MySql.quote(name));
        let print = |table: &str| {
            let (table, head) = (Dialect::MySql.quote(table), &show.head);
            let table = database.as_ref().map_or(table.clone(), |database| format!("{database}.{table}"));
            let text = match show.subject {
                Subject::Databases => format!(
                    "SELECT * FROM (SELECT 'information_schema' AS `Database` UNION SELECT {}) own {}{filter_sql} ORDER BY 1",
                    literal(&self.database),
                    if { show.filter }.take("like") { "WHERE `Database` " } else { "" }
                ),
                _ if let Some(column) = &show.column => format!("SHOW {head} FROM {table} LIKE {}", literal(column)),
                Subject::PartsOfTable => format!("SHOW {head} FROM {table} {filter_sql}"),
                Subject::Table => format!("SHOW {head} {table} {filter_sql}"),
                _ => format!(
                    "SHOW {head} {} {filter_sql}",
                    database.as_ref().map(|name| format!("FROM {name}")).unwrap_or_default()
                ),
            };
            Statement { text, params: filter.params.clone(), ..Statement::default() }
        };
        let query = self.client.own(self.query(""), &[]);
        let Shown { mut columns, rows, real_table } = self.broker().show(query, &show.table, print).await?;
        if let Some((first, home)) = columns.first_mut().zip(filter.home.as_ref()) {
            first.column.name =
                first.column.name.replace(&format!("Tables_in_{home}"), &format!("Tables_in_{}", self.database));
        }
        let mut pattern = show.filter;
        if let (Subject::Databases, true, Some(first)) = (show.subject, pattern.take("like"), columns.first_mut()) {
            first.column.name = format!("Database ({})", pattern.name().unwrap_or_default());
        }
        Rows::of_batch(columns, &self.as_one_database(show, &rows, &real_table), self.encoding(protocol, filter.home))
    }

    /// Has the client's variables, and for numbered tables their common name.
    fn as_one_database(&self, show: &Show<'_>, rows: &Batch, real_table: &str) -> Batch {
        let (broker, mut seen, mut shown) = (self.broker(), HashSet::new(), Batch::default());
        for row in rows.rows() {
            let mut replaced: Vec<Option<String>> = vec![None; row.cells().len()];
            match show.subject {
                Subject::Tables => match broker.as_queried(row.string(0)).filter(|name| seen.insert(name.clone())) {
                    Some(name) => replaced[0] = Some(name),
                    None => continue,
                },
                Subject::Variables if !show.head.contains("global") => {
                    replaced[1] = self.state.variables.shown(&row.string(0)).map(str::to_owned);
                }
                _ if real_table != show.table => {
                    let renamed = |cell: Cell<'_>| {
                        Some(cell.string().filter(|text| text.contains(real_table))?.replace(real_table, &show.table))
                    };
                    replaced = row.cells().map(renamed).collect();
                }
                _ => {}
            }
            shown.push_row(
                row.cells()
                    .zip(&replaced)
                    .map(|(cell, text)| text.as_ref().map_or(cell, |text| Cell::Text(text.as_bytes()))),
            );
        }
        shown
    }
}
