//! Carries out one command.

use super::command::{Argument, Command};
use super::cursor::Cursor;
use super::parameters::REPORTED;
use super::refusal;
use super::rows::{Formats, Rows, text_column};
use super::session::{Session, State};
use crate::broker::{Param, Request};
use crate::sql::{Bound, Type};
use crate::{Query, Result};

const MAX_CURSORS: usize = 256;
const MAX_SAVEPOINTS: usize = 1000;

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
    pub fn request(&self, sql: &str, params: &[Bound], declared_types: &[u32]) -> Result<Request> {
        let params = params.iter().cloned().map(Param::Wire).collect();
        let query = Query {
            params,
            declared_types: declared_types.to_vec(),
            user: self.user.clone(),
            id: Some(self.request_id),
            ..self.state.current.query(sql)
        };
        self.port.broker().accept(&query)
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
            Command::Explain(_) => Some(text_column("QUERY PLAN")),
            Command::SetConfig { .. } => Some(text_column("set_config")),
            Command::Show(name) => Some(text_column(shown_name(name))),
            Command::Fetch { name, only_moves: false, .. } => {
                self.cursors.get(name).map(|cursor| cursor.columns.clone())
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
        let broker = &self.port.broker();
        let tag = match command {
            Command::Query(sql) => {
                let rows = Rows::of_query(broker, self.request(sql, params, declared_types)?, formats.clone()).await?;
                return Ok(Outcome::Rows(rows, Tag::Counted("SELECT")));
            }
            Command::Explain(sql) => {
                let lines = broker.explain(&self.request(sql, params, declared_types)?, None).await?.lines();
                return Ok(Outcome::Rows(Rows::of_text("QUERY PLAN", lines), Tag::Plain("EXPLAIN")));
            }
            Command::Show(name) => {
                let value = match self.state.current.known(name) {
                    Some("") if name == "riffle.max_stale_ms" => {
                        vec![broker.settings().number(crate::settings::keys::MAX_STALE_MS).to_string()]
                    }
                    Some("") if name == "riffle.max_replica_lag" => {
                        vec![
                            broker
                                .settings()
                                .text(crate::settings::keys::MAX_REPLICA_LAG)
                                .unwrap_or_default()
                                .to_owned(),
                        ]
                    }
                    Some(value) => vec![value.to_owned()],
                    None => self.state.current.ask(broker, &[name]).await?,
                };
                return Ok(Outcome::Rows(Rows::of_text(shown_name(name), value), Tag::Plain("SHOW")));
            }
            Command::SetConfig { name, value, is_local } => {
                let value = match (value, params.first()) {
                    (Argument::Text(text), _) => Some(text.clone()),
                    (Argument::FirstParam, Some(Bound::Value(value))) => value.cell().string(),
                    (Argument::FirstParam, Some(Bound::Binary(text))) => {
                        Some(String::from_utf8_lossy(text).into_owned())
                    }
                    (Argument::FirstParam, _) => return Err(refusal("42P02", "there is no parameter $1")),
                };
                let value = self.set(name, value.as_deref(), *is_local).await?;
                return Ok(Outcome::Rows(
                    Rows::of_text("set_config", vec![value.unwrap_or_default()]),
                    Tag::Counted("SELECT"),
                ));
            }
            Command::Fetch { name, direction, only_moves } => {
                let cursor = self.cursors.get_mut(name).ok_or_else(|| no_cursor(name))?;
                formats.check(if *only_moves { &[] } else { &cursor.columns })?;
                let passed = cursor.advance(*direction).await?;
                return Ok(match only_moves {
                    true => Outcome::Done(Tag::Counted("MOVE").with(passed.rows.end - passed.rows.start)),
                    false => Outcome::Rows(cursor.read(passed, formats.clone()), Tag::Counted("FETCH")),
                });
            }
            Command::Declare { name, sql, is_binary, scrolls, is_held } => {
                self.check_new_cursor(name, *is_held)?;
                let mut cursor = Cursor::open(broker, self.request(sql, params, declared_types)?).await?;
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
                self.statements.clear();
                "DEALLOCATE ALL"
            }
            Command::Set { name: Some(name), value, is_local } => {
                self.set(name, value.as_deref(), *is_local).await?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            Command::Set { name: None, .. } => {
                self.reset_all();
                "RESET"
            }
            Command::DiscardAll => {
                self.reset_all();
                (self.cursors, self.statements) = Default::default();
                "DISCARD ALL"
            }
            Command::Begin(tag) => {
                if self.saved.is_empty() {
                    self.save("")?;
                }
                tag
            }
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

    async fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<Option<String>> {
        let value = match value {
            Some(value) => Some(self.state.current.checked(&self.port.broker(), name, value).await?),
            None => self.initial.given(name).cloned(),
        };
        if !is_local {
            self.state.lasting.put(name, value.as_ref());
        }
        if !is_local || !self.saved.is_empty() {
            self.state.current.put(name, value.as_ref());
        }
        Ok(value)
    }

    fn reset_all(&mut self) {
        self.state = State { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    fn check_in_transaction(&self, what: &str) -> Result<()> {
        if self.saved.is_empty() {
            Err(refusal("25P01", format_args!("{what} can only be used in transaction blocks")))
        } else {
            Ok(())
        }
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

    fn save(&mut self, name: &str) -> Result<()> {
        if self.saved.len() > MAX_SAVEPOINTS {
            return Err(refusal("54000", format_args!("a transaction may have {MAX_SAVEPOINTS} open savepoints")));
        }
        self.saved.push((name.to_owned(), self.state.clone()));
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        self.check_in_transaction("a savepoint")?;
        let found = self.saved.iter().rposition(|(saved, _)| saved == name).filter(|level| *level > 0);
        found.ok_or_else(|| refusal("3B001", format_args!("savepoint \"{name}\" does not exist")))
    }

    fn roll_back_to(&mut self, level: usize) {
        self.saved.truncate(level + 1);
        (self.state, self.has_failed) = (self.saved[level].1.clone(), false);
        self.cursors.retain(|_, cursor| cursor.depth <= level);
    }

    fn keep_down_to(&mut self, level: usize) {
        self.saved.truncate(level);
        self.cursors.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(level));
    }

    fn end(&mut self, commits: bool, chains: bool) -> Result<&'static str> {
        let commits = commits && !self.has_failed;
        if !commits && !self.saved.is_empty() {
            self.roll_back_to(0);
        }
        self.keep_down_to(0);
        self.state.current = self.state.lasting.clone();
        self.committed = self.state.clone();
        self.cursors.retain(|_, cursor| cursor.is_held);
        self.portals.clear();
        if chains {
            self.save("")?;
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }
}

fn shown_name(name: &str) -> &str {
    REPORTED.into_iter().find(|reported| reported.eq_ignore_ascii_case(name)).unwrap_or(name)
}

pub(super) fn no_cursor(name: &str) -> crate::Error {
    refusal("34000", format_args!("cursor \"{name}\" does not exist"))
}

pub(super) fn no_statement(name: &str) -> crate::Error {
    refusal("26000", format_args!("prepared statement \"{name}\" does not exist"))
}
