//! Carries out one statement.

use std::ops::Range;

use mysql_common::constants::StatusFlags;

use super::command::{Assigned, Command, statement_variables};
use super::params::Param;
use super::refusal;
use super::rewrite::Rewritten;
use super::session::{Session, database_named};
use super::values::{Protocol, ResultRows, text_column};
use crate::broker::Request;
use crate::row::{Batch, Cell};
use crate::sql::{Definition, Dialect, Type, lex};
use crate::wire::{Isolation, Rows, Words, statements, text_cells};
use crate::{Query, Result};

/// How a statement's reply is to be sent.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub protocol: Protocol,
    /// Says whether another statement's follows.
    pub more: StatusFlags,
}

impl Session<'_> {
    pub async fn text_query(&mut self, sql: &str) -> Result<()> {
        let sql = sql.trim_start_matches('\u{feff}');
        self.check_length(sql.len())?;
        let lexemes = lex(Dialect::MySql, sql)?;
        let all: Vec<_> = statements(sql, &lexemes).collect();
        match &all[..] {
            [] if sql.trim().is_empty() => return Err(refusal((1065, "42000"), "Query was empty")),
            [] => self.link.send_ok(self.status()),
            [_, (second, _), ..] if !self.takes_several_statements => return Err(second.syntax_error()),
            _ => {}
        }
        for (index, (words, place)) in all.iter().enumerate() {
            let more =
                if index + 1 < all.len() { StatusFlags::SERVER_MORE_RESULTS_EXISTS } else { StatusFlags::empty() };
            let (command, place) = self.begin_statement(*words, place.clone()).await?;
            self.execute(command, place, &[], Reply { protocol: Protocol::Text, more }).await?;
            self.end_statement();
            self.link.outbox.flush_if_full().await?;
        }
        Ok(())
    }

    /// Also gives its place. Any variables of its own hold until `end_statement`.
    pub async fn begin_statement<'w>(
        &mut self,
        mut words: Words<'w>,
        place: Range<usize>,
    ) -> Result<(Command<'w>, Range<usize>)> {
        let own = statement_variables(&mut words)?;
        if own.is_empty() {
            return Ok((Command::read(words)?, place));
        }
        self.state.lasting_variables = Some(self.state.variables.clone());
        self.set(own, &[]).await?;
        Ok((Command::read(words)?, words.place().ok_or_else(|| words.syntax_error())?))
    }

    pub fn end_statement(&mut self) {
        if let Some(lasting) = self.state.lasting_variables.take() {
            self.state.variables = lasting;
        }
    }

    pub async fn execute(
        &mut self,
        command: Command<'_>,
        place: Range<usize>,
        params: &[Param],
        reply: Reply,
    ) -> Result<()> {
        match command {
            Command::Query(words) => {
                let rewritten = self.rewrite(words, place, params, false).await?;
                let (request, encoding) =
                    (self.request(words, &rewritten)?, self.encoding(reply.protocol, rewritten.home));
                let offset = request.offset();
                self.state.found_rows = None;
                let mut rows = Rows::of_query(self.broker(), request, encoding, rewritten.counts).await?;
                let sent = self.send_result(&mut rows, reply).await?;
                // An empty page does not show how many rows came before it.
                self.state.found_rows = rows.total().or((sent > 0 || offset == 0).then(|| offset + sent));
                return Ok(());
            }
            Command::Explain(words) => {
                let Rewritten { sql, params, .. } =
                    self.rewrite(words, words.place().unwrap_or(place), params, false).await?;
                let (broker, mut batch) = (self.broker(), Batch::default());
                let lines =
                    broker.explain(&broker.accept(&self.client.own(self.query(&sql), &params))?, None).await?.lines();
                lines.iter().for_each(|line| batch.push_row([Cell::Text(line.as_bytes())]));
                let mut rows =
                    Rows::of_batch(vec![text_column("EXPLAIN")], &batch, self.encoding(reply.protocol, None))?;
                return self.send_result(&mut rows, reply).await.map(drop);
            }
            Command::Show(show) => {
                let mut rows = self.show(&show, params, reply.protocol).await?;
                self.state.found_rows = Some(self.send_result(&mut rows, reply).await?);
                return Ok(());
            }
            Command::Set(assignments) => self.set(assignments, params).await?,
            Command::Isolate(_) if self.client.isolation().is_some() => {
                return Err(refusal(
                    (1568, "25001"),
                    "Transaction characteristics can't be changed while a transaction is in progress",
                ));
            }
            Command::Isolate(level) => self.state.next_isolation = Some(level),
            Command::Begin { takes_snapshot } => {
                self.client.end();
                self.begin(takes_snapshot.then_some(Isolation::RepeatableRead))?;
                if takes_snapshot {
                    self.broker().answer(&self.client.accept(self.query("SELECT 1"), &[])?, 0).await?;
                }
            }
            Command::End { chains } => {
                let isolation = self.client.isolation();
                self.client.end();
                self.state.next_isolation = None;
                if chains {
                    self.begin(isolation)?;
                }
            }
            Command::Use(name) => self.database = database_named(&name),
            Command::Kill { id, only_query } => self.kill(id, only_query)?,
            Command::Idle => {}
        }
        self.link.send_ok(self.status() | reply.more);
        Ok(())
    }

    pub fn query(&self, sql: &str) -> Query {
        let mut query = self.state.variables.query(sql);
        query.options.extend(self.login.program.iter().map(|name| ("applicationName".to_owned(), name.clone())));
        query
    }

    /// As in MySQL, only a query that reads a table begins a transaction or its snapshot.
    pub fn request(&mut self, words: Words<'_>, Rewritten { sql, params, .. }: &Rewritten) -> Result<Request> {
        let (mut query, mut after) = (self.query(sql), words);
        // The LIMIT of a query in parentheses is the statement's own.
        if after.parenthesised().is_some_and(|mut inner| {
            after.rest.is_empty() && inner.until(&["limit"]).place().is_some() && inner.take("limit")
        }) {
            query.default_limit = None;
        }
        if !words.has("from") && !words.has("table") {
            return self.broker().accept(&self.client.own(query, params));
        }
        if self.client.isolation().is_none() && !self.state.variables.autocommits() {
            self.begin(None)?;
        }
        self.state.next_isolation = None;
        self.client.accept(query, params)
    }

    fn begin(&mut self, isolation: Option<Isolation>) -> Result<()> {
        self.client.begin(isolation.or(self.state.next_isolation.take()).unwrap_or(self.state.variables.isolation()))
    }

    /// `home` is the name that the catalog has for the client's database.
    pub fn encoding(&self, protocol: Protocol, home: Option<String>) -> ResultRows {
        ResultRows::new(
            protocol,
            self.state.variables.charset("results"),
            home.map(|home| (home, self.database.clone())),
        )
    }

    async fn send_result(&mut self, rows: &mut Rows, reply: Reply) -> Result<u64> {
        self.send_columns(&rows.columns, reply.more);
        let sent = self.link.send_rows(rows).await?;
        self.link.send_eof(self.status() | reply.more);
        Ok(sent)
    }

    pub fn send_columns(&mut self, columns: &[Type], status: StatusFlags) {
        let mut count = Vec::new();
        mysql_common::io::BufMutExt::put_lenenc_int(&mut count, columns.len() as u64);
        self.link.send(&count);
        self.send_definitions(columns, status);
    }

    /// Each is the shard's, in the client's database and character set.
    pub fn send_definitions(&mut self, columns: &[Type], status: StatusFlags) {
        let (charset, collation) = (self.state.variables.charset("results"), self.state.variables.result_collation());
        for ty in columns {
            let mut definition: Definition = ty.wire.definition.as_deref().cloned().unwrap_or_default();
            if !definition.schema.is_empty() && database_named(&definition.schema) == definition.schema {
                definition.schema.clone_from(&self.database);
            }
            if super::values::is_text(&definition) {
                definition.collation = collation.unwrap_or(definition.collation);
                if definition.length < u32::MAX {
                    definition.length = definition.length / 4 * charset.most_bytes_per_char() + definition.length % 4;
                }
            }
            self.link.send_definition(&ty.column.name, &definition, charset, self.login.takes_extended_metadata);
        }
        self.link.send_eof(self.status() | status);
    }

    /// Every value is worked out first, and then all are set or none.
    async fn set(&mut self, assignments: Vec<(String, Assigned<'_>)>, mut params: &[Param]) -> Result<()> {
        let (mut variables, port, broker) = (self.state.variables.clone(), self.client.port.clone(), self.broker());
        for (name, assigned) in assignments {
            let value = match assigned {
                Assigned::Default => {
                    variables.set_default(&port, &name).await?;
                    continue;
                }
                Assigned::Null => None,
                Assigned::Text(text) => Some(text),
                Assigned::Expression(words) => {
                    let own = self.rewrite(words, words.place().unwrap_or_default(), params, false).await?;
                    params = &params[own.params.len()..];
                    let query =
                        Query { default_limit: None, ..self.query(&format!("SELECT CAST(({}) AS CHAR)", own.sql)) };
                    let answer = broker.answer(&broker.accept(&self.client.own(query, &own.params))?, 0).await?;
                    text_cells(&answer).concat().pop().flatten()
                }
            };
            variables.set(&port, &name, value.as_deref()).await?;
        }
        if variables.autocommits() && !self.state.variables.autocommits() {
            self.client.end();
        }
        self.state.variables = variables;
        Ok(())
    }

    /// It never reaches a shard, whose ids are its own.
    pub fn kill(&self, id: u64, only_query: bool) -> Result<()> {
        let target = id.try_into().ok().and_then(|id| self.client.port.client(id));
        match target.ok_or_else(|| refusal((1094, "HY000"), format_args!("Unknown thread id: {id}")))? {
            target if target.user() != self.client.handle.user() => {
                return Err(refusal((1095, "HY000"), format_args!("You are not owner of thread {id}")));
            }
            target if only_query => target.cancel(),
            target => target.ended.cancel(),
        }
        Ok(())
    }
}
