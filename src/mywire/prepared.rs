//! Prepared statements, and their cursors.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::BufMut;
use mysql_common::constants::StatusFlags;
use mysql_common::io::ParseBuf;
use sqlparser::tokenizer::Token;

use super::command::Command;
use super::execute::Reply;
use super::packet::malformed;
use super::params::{self, Param};
use super::refusal;
use super::session::Session;
use super::values::{Protocol, text_column};
use crate::broker::StoredCursor;
use crate::error::fail;
use crate::memory::Reservation;
use crate::row::Value;
use crate::sql::{Dialect, Lexeme, lex};
use crate::wire::{Rows, Words, statements};
use crate::{Error, Result};

const MAX_CURSORS: usize = 256;
const READ_ONLY_CURSOR: u8 = 1;

#[derive(Default)]
pub(super) struct Prepared {
    pub sql: Arc<str>,
    param_count: usize,
    types: Vec<[u8; 2]>,
    /// By parameter, with its share of the memory budget.
    long_data: (HashMap<u16, Vec<u8>>, Option<Arc<Reservation>>),
    /// What went wrong with that, for the next execution to report.
    refusal: Option<Error>,
    cursor: Option<Cursor>,
}

struct Cursor {
    stored: Arc<StoredCursor>,
    position: u64,
    _counted: Arc<()>,
}

impl Prepared {
    pub fn reset(&mut self) {
        (self.long_data, self.refusal, self.cursor) = Default::default();
    }
}

/// Its words, and its place with any comments.
fn only_statement<'a>(sql: &'a str, lexemes: &'a [Lexeme]) -> Result<(Words<'a>, std::ops::Range<usize>)> {
    let mut all = statements(sql, lexemes);
    match (all.next(), all.next()) {
        (Some(only), None) => Ok(only),
        (_, Some((second, _))) => Err(second.syntax_error()),
        (None, None) => Err(refusal((1065, "42000"), "Query was empty")),
    }
}

impl Session<'_> {
    /// Takes its id.
    pub fn statement(&mut self, rest: &mut ParseBuf<'_>) -> Result<&mut Prepared> {
        let id = rest.checked_eat_u32_le().ok_or_else(malformed)?;
        let unknown = || refusal((1243, "HY000"), format_args!("Unknown prepared statement handler ({id})"));
        self.state.statements.get(&id).ok_or_else(unknown)
    }

    /// Only a query's columns are known before it runs.
    pub async fn prepare(&mut self, sql: String) -> Result<()> {
        self.check_length(sql.len())?;
        let lexemes = lex(Dialect::MySql, &sql)?;
        let (words, place) = only_statement(&sql, &lexemes)?;
        let param_count =
            words.rest.iter().filter(|lexeme| matches!(&lexeme.token, Token::Placeholder(mark) if mark == "?")).count();
        let counted = u16::try_from(param_count)
            .map_err(|_| refusal((1390, "HY000"), "Prepared statement contains too many placeholders"))?;
        let mut columns = Vec::new();
        if let (Command::Query(words), place) = self.begin_statement(words, place).await? {
            // It may be prepared before the query that it will count.
            let found_rows = self.state.found_rows.replace(0);
            let own = self.rewrite(words, place, &vec![Param::from(Value::Null); param_count], false).await;
            self.state.found_rows = found_rows;
            let (own, broker) = (own?, self.broker());
            columns = broker.describe(&broker.accept(&self.client.own(self.query(&own.sql), &own.params))?).await?.0;
        }
        let id = self.last_statement_id.wrapping_add(1);
        let statement = Prepared { sql: sql.as_str().into(), param_count, ..Prepared::default() };
        self.state.statements.insert(id, statement, sql.len() + 2 * param_count)?;
        self.last_statement_id = id;
        let mut payload = vec![0];
        payload.put_u32_le(id);
        payload.put_u16_le(columns.len() as u16);
        payload.put_u16_le(counted);
        payload.extend([0; 3]);
        self.link.send(&payload);
        for listed in [vec![text_column("?"); param_count], columns].iter().filter(|listed| !listed.is_empty()) {
            self.send_definitions(listed, StatusFlags::empty());
        }
        Ok(())
    }

    pub fn add_long_data(&mut self, mut rest: ParseBuf<'_>) {
        let (most, budget) = (self.most_packet_bytes(), self.broker().memory().clone());
        let Ok(statement) = self.statement(&mut rest) else { return };
        let (parts, memory) = &mut statement.long_data;
        let mut add = || {
            let index = rest
                .checked_eat_u16_le()
                .filter(|index| usize::from(*index) < statement.param_count)
                .ok_or_else(malformed)?;
            if parts.values().map(Vec::len).sum::<usize>() + rest.len() > most {
                fail!(
                    TooLarge,
                    "a statement's parameters may have {most} bytes ({})",
                    crate::settings::keys::MAX_SQL_BYTES
                );
            }
            memory.get_or_insert_with(|| budget.reservation()).spend(2 * rest.len() as u64 + 64)?;
            parts.entry(index).or_default().extend_from_slice(rest.0);
            Ok(())
        };
        statement.refusal = statement.refusal.take().or_else(|| add().err());
    }

    pub async fn execute_prepared(&mut self, mut rest: ParseBuf<'_>) -> Result<()> {
        let (mut id, charset) = (rest, self.state.variables.charset("client"));
        let is_mariadb = self.server.is_mariadb();
        let statement = self.statement(&mut rest)?;
        let (long_data, refusal) = (std::mem::take(&mut statement.long_data), statement.refusal.take());
        statement.cursor = None;
        refusal.map_or(Ok(()), Err)?;
        let wants_cursor = rest.checked_eat(5).ok_or_else(malformed)?[0] & READ_ONLY_CURSOR != 0;
        let mut params =
            params::read(rest, statement.param_count, &mut statement.types, long_data.0).ok_or_else(malformed)?;
        // MariaDB keeps a blob binary. MySQL gives it the type that its place in the statement implies.
        if !is_mariadb {
            params.iter_mut().filter(|param| matches!(param.value, Value::Bytes(_))).for_each(|blob| blob.cast = None);
        }
        params.iter().try_for_each(|param| {
            if let Value::Text(text) | Value::Bytes(text) = &param.value { charset.check(text) } else { Ok(()) }
        })?;

        let sql = statement.sql.clone();
        let lexemes = lex(Dialect::MySql, &sql)?;
        let (words, place) = only_statement(&sql, &lexemes)?;
        let (command, place) = self.begin_statement(words, place).await?;
        match command {
            // A client that asks for a cursor must also take a whole result.
            Command::Query(words) if wants_cursor && !words.has("sql_calc_found_rows") => {
                if Arc::strong_count(&self.state.open) > MAX_CURSORS {
                    fail!(TooLarge, "a session may have {MAX_CURSORS} cursors");
                }
                let own = self.rewrite(words, place, &params, false).await?;
                let (request, encoding) = (self.request(words, &own)?, self.encoding(Protocol::Binary, own.home));
                let stored = Arc::new(self.broker().open_cursor(request, encoding).await?);
                self.send_columns(&stored.columns, StatusFlags::SERVER_STATUS_CURSOR_EXISTS);
                let cursor = Cursor { stored, position: 0, _counted: self.state.open.clone() };
                (self.state.found_rows, self.statement(&mut id)?.cursor) = (None, Some(cursor));
                Ok(())
            }
            command => {
                self.execute(command, place, &params, Reply { protocol: Protocol::Binary, more: StatusFlags::empty() })
                    .await
            }
        }
    }

    pub async fn fetch(&mut self, mut rest: ParseBuf<'_>) -> Result<()> {
        let mut id = rest;
        let closed = || refusal((1421, "HY000"), "The statement has no open cursor");
        // It stays closed if this fails.
        let mut cursor = self.statement(&mut rest)?.cursor.take().ok_or_else(closed)?;
        let wanted = cursor.position + u64::from(rest.checked_eat_u32_le().ok_or_else(malformed)?);
        let existing = cursor.stored.rows_up_to(wanted).await?;
        let copy = |row: &[u8], out: &mut Vec<u8>| {
            out.extend_from_slice(row);
            Ok(())
        };
        self.link
            .send_rows(&mut Rows::of_cursor(cursor.stored.clone(), cursor.position..existing, false, copy))
            .await?;
        cursor.position = existing;
        let state = if existing == wanted {
            StatusFlags::SERVER_STATUS_CURSOR_EXISTS
        } else {
            StatusFlags::SERVER_STATUS_LAST_ROW_SENT
        };
        self.statement(&mut id)?.cursor = (existing == wanted).then_some(cursor);
        self.link.send_eof(self.status() | state);
        Ok(())
    }
}
