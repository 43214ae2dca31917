//! Carries out one command.

use super::command::Command;
use super::cursor::Cursor;
use super::parameters::REPORTED;
use super::prepared::no_statement;
use super::refusal;
use super::rows::{DataRows, Formats, text_column, text_rows};
use super::session::{Session, State};
use super::set_config::Call;
use crate::broker::Request;
use crate::settings::keys;
use crate::sql::{Bound, Type};
use crate::wire::{Isolation, Rows};
use crate::{Query, Result};

const MAX_CURSORS: usize = 256;

pub(super) enum Outcome {
    Done(String),
    Rows(Rows, Tag),
}

/// What CommandComplete will say.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Counted(&'static str),
    Plain(&'static str),
}

impl Tag {
    pub fn with(self, rows: u64) -> String {
        match self {
            Self::Counted(verb) => format!("{verb} {rows}"),
            Self::Plain(verb) => verb.to_owned(),
        }
    }
}

impl Session<'_> {
    pub async fn request(&mut self, sql: &str, params: &[Bound], declared_types: &[u32]) -> Result<Request> {
        let sql = self.with_total_reltuples(self.with_exported_snapshot(sql)?).await?;
        self.client.accept(Query { declared_types: declared_types.to_vec(), ..self.state.current.query(&sql) }, params)
    }

    pub fn check_not_failed(&self, command: &Command) -> Result<()> {
        if self.has_failed && !matches!(command, Command::End { .. } | Command::RollbackTo(_)) {
            return Err(refusal(
                "25P02",
                "current transaction is aborted, commands ignored until end of transaction block",
            ));
        }
        Ok(())
    }

    pub fn is_binary_fetch(&self, command: &Command) -> bool {
        matches!(command, Command::Fetch { name, .. } if self.cursors.get(name).is_some_and(|cursor| cursor.is_binary))
    }

    /// The columns of anything but a query, if it returns rows.
    pub fn columns_of(&self, command: &Command) -> Option<Vec<Type>> {
        match command {
            Command::Explain { is_json, .. } => Some(text_column("QUERY PLAN", *is_json)),
            Command::Show(name) => Some(text_column(shown_name(name), false)),
            Command::Fetch { name, only_moves: false, .. } => {
                self.cursors.get(name).map(|cursor| cursor.stored.columns.clone())
            }
            _ => None,
        }
    }

    pub async fn execute(
        &mut self,
        command: &Command,
        params: &[Bound],
        declared_types: &[u32],
        formats: &Formats,
    ) -> Result<Outcome> {
        self.check_not_failed(command)?;
        let (broker, is_one_server) = (&self.broker(), self.is_one_server());
        let own_columns = self.columns_of(command).unwrap_or_default();
        let tag = match command {
            Command::Query(sql, calls) => {
                let (changes, request) =
                    (self.checked_calls(calls, params).await?, self.request(sql, params, declared_types).await?);
                let mut rows =
                    Rows::of_query(broker.clone(), request, DataRows::new(formats.clone(), is_one_server), false)
                        .await?;
                if !changes.is_empty() && rows.has_more().await? {
                    changes.iter().try_for_each(|(name, value, is_local)| self.put(name, value.as_ref(), *is_local))?;
                }
                return Ok(Outcome::Rows(rows, Tag::Counted("SELECT")));
            }
            Command::Explain { sql, is_json } => {
                let request = self.request(sql, params, declared_types).await?;
                let mut lines = broker.explain(&request, None).await?.lines();
                if *is_json {
                    lines = vec![self.explain_as_json(&request, lines).await?];
                }
                return Ok(Outcome::Rows(text_rows(own_columns, &lines)?, Tag::Plain("EXPLAIN")));
            }
            Command::Show(name) => {
                return Ok(Outcome::Rows(text_rows(own_columns, &[self.show(name).await?])?, Tag::Plain("SHOW")));
            }
            Command::Copy(copy) => return Ok(Outcome::Done(Tag::Counted("COPY").with(self.copy_out(copy).await?))),
            Command::Prepare { name, types, sql } => {
                self.prepare_by_name(name, types, sql).await.map(|()| "PREPARE")?
            }
            Command::Execute { name, arguments } => return self.execute_by_name(name, arguments, formats).await,
            Command::Fetch { name, direction, only_moves } => {
                let cursor = self.cursors.get_mut(name).ok_or_else(|| no_cursor(name))?;
                formats.check(if *only_moves { &[] } else { &cursor.stored.columns })?;
                let passed = cursor.advance(*direction).await?;
                return Ok(match only_moves {
                    true => Outcome::Done(Tag::Counted("MOVE").with(passed.rows.end - passed.rows.start)),
                    false => Outcome::Rows(cursor.read(passed, formats.clone(), is_one_server), Tag::Counted("FETCH")),
                });
            }
            Command::Declare { name, sql, is_binary, scrolls, is_held } => {
                self.check_new_cursor(name, *is_held)?;
                let mut cursor = Cursor::open(broker, self.request(sql, params, declared_types).await?).await?;
                (cursor.is_binary, cursor.scrolls, cursor.is_held, cursor.depth) =
                    (*is_binary, *scrolls, *is_held, self.saved.len());
                self.cursors.insert(name.clone(), cursor);
                "DECLARE CURSOR"
            }
            Command::Close(Some(name)) => {
                self.cursors.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| no_cursor(name))?
            }
            Command::Close(None) => {
                self.cursors.clear();
                "CLOSE CURSOR ALL"
            }
            Command::Deallocate(Some(name)) => {
                self.statements.remove(name).map(|_| "DEALLOCATE").ok_or_else(|| no_statement(name))?
            }
            Command::Deallocate(None) => {
                self.statements = Default::default();
                "DEALLOCATE ALL"
            }
            Command::Set { name, value, is_local } => {
                self.put(name, self.checked(name, value.as_deref()).await?.as_ref(), *is_local).map(|()| "SET")?
            }
            Command::Reset(Some(name)) => {
                self.put(name, self.checked(name, None).await?.as_ref(), false).map(|()| "RESET")?
            }
            Command::Reset(None) => {
                self.reset_all();
                "RESET"
            }
            Command::DiscardAll => {
                self.reset_all();
                (self.cursors, self.statements) = Default::default();
                "DISCARD ALL"
            }
            Command::Begin(tag, isolation) => self.begin(*isolation).map(|()| *tag)?,
            Command::ImportSnapshot(id) => self.import_snapshot(id).map(|()| "SET")?,
            Command::End { commits, chains } => self.end(*commits, *chains)?,
            Command::Savepoint(name) => {
                self.check_in_transaction("SAVEPOINT").and_then(|()| self.save(name)).map(|()| "SAVEPOINT")?
            }
            Command::Release(name) => {
                self.keep_down_to(self.savepoint(name)?);
                "RELEASE"
            }
            Command::RollbackTo(name) => {
                self.roll_back_to(self.savepoint(name)?);
                "ROLLBACK"
            }
            Command::Idle(tag) => tag,
        };
        Ok(Outcome::Done(tag.to_owned()))
    }

    async fn show(&self, name: &str) -> Result<String> {
        let default = |key| self.broker().settings().text(key).unwrap_or_default().to_owned();
        Ok(match (name, self.state.current.known(name)) {
            ("transaction_isolation", _) => self.isolation().name().to_owned(),
            ("riffle.max_stale_ms", Some("")) => default(keys::MAX_STALE_MS),
            ("riffle.max_replica_lag", Some("")) => default(keys::MAX_REPLICA_LAG),
            (_, Some(value)) => value.to_owned(),
            (_, None) => self.state.current.ask(&self.client.port, &[name]).await?.concat(),
        })
    }

    /// No value stands for the one that the session began with.
    async fn checked(&self, name: &str, value: Option<&str>) -> Result<Option<String>> {
        match value {
            Some(value) => self.state.current.checked(&self.client.port, name, value).await.map(Some),
            None => Ok(self.initial.given(name).cloned()),
        }
    }

    /// Each call's name, value and whether it is local.
    async fn checked_calls(&self, calls: &[Call], params: &[Bound]) -> Result<Vec<(String, Option<String>, bool)>> {
        let mut changes = Vec::new();
        for call in calls {
            let name = call.name.text(params)?.unwrap_or_default().to_lowercase();
            let value = self.checked(&name, call.value.text(params)?.as_deref()).await?;
            changes.push((name, value, call.is_local));
        }
        Ok(changes)
    }

    fn put(&mut self, name: &str, value: Option<&String>, is_local: bool) -> Result<()> {
        if name == "transaction_isolation" {
            return self.client.begin(value.map_or(Ok(Isolation::default()), |name| Isolation::named(name))?);
        }
        if !is_local {
            self.state.lasting.put(name, value);
        }
        self.state.current.put(name, value);
        Ok(())
    }

    fn reset_all(&mut self) {
        self.state = State { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    fn check_new_cursor(&self, name: &str, is_held: bool) -> Result<()> {
        match () {
            () if self.cursors.contains_key(name) => {
                Err(refusal("42P03", format_args!("cursor \"{name}\" already exists")))
            }
            () if self.cursors.len() >= MAX_CURSORS => {
                Err(refusal("54000", format_args!("a session may have {MAX_CURSORS} cursors")))
            }
            () if is_held => Ok(()),
            () => self.check_in_transaction("DECLARE CURSOR"),
        }
    }
}

fn shown_name(name: &str) -> &str {
    REPORTED.into_iter().find(|reported| reported.eq_ignore_ascii_case(name)).unwrap_or(name)
}

pub(super) fn no_cursor(name: &str) -> crate::Error {
    refusal("34000", format_args!("cursor \"{name}\" does not exist"))
}
