//! The extended protocol, and its portals.

use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::command::{self, Command};
use super::execute::{Outcome, no_cursor};
use super::prepared::Prepared;
use super::refusal;
use super::rows::{Formats, frame};
use super::session::Session;
use crate::Result;
use crate::row::Value;
use crate::sql::Bound;

const MAX_PORTALS: usize = 64;

pub(super) struct Portal {
    statement: Prepared,
    params: Vec<Bound>,
    formats: Formats,
    outcome: Option<Outcome>,
}

impl Portal {
    pub fn sql(&self) -> &str {
        &self.statement.sql
    }

    /// One that has not started holds no shard's connection.
    pub fn survives_errors(&self) -> bool {
        self.outcome.is_none()
    }
}

impl Session<'_> {
    pub fn parse(&mut self, parse: Parse) -> Result<()> {
        let (name, mut commands) = (parse.name.unwrap_or_default(), command::read(&parse.query)?);
        let command = commands.pop().transpose()?;
        if !commands.is_empty() {
            return Err(refusal("42601", "cannot insert multiple commands into a prepared statement"));
        }
        command.iter().try_for_each(|command| self.check_not_failed(command))?;
        self.keep_statement(name, self.new_statement(&parse.query, command, &parse.type_oids)?)?;
        self.link.send(ParseComplete::new());
        Ok(())
    }

    pub fn bind(&mut self, bind: Bind) -> Result<()> {
        let (portal, name) = (bind.portal_name.unwrap_or_default(), bind.statement_name.unwrap_or_default());
        let statement = self.statement(&name)?;
        let (given, wanted) = (bind.parameters.len(), statement.declared_types.len());
        if given != wanted || ![0, 1, given].contains(&bind.parameter_format_codes.len()) {
            return Err(refusal(
                "08P01",
                format_args!("bind message supplies {given} parameters, but the statement requires {wanted}"),
            ));
        }
        if self.portals.len() >= MAX_PORTALS && !portal.is_empty() {
            return Err(refusal("54000", format_args!("a session may have {MAX_PORTALS} open portals")));
        }
        let formats = Formats(bind.parameter_format_codes);
        let bound = |(index, bytes): (usize, Option<bytes::Bytes>)| match bytes {
            Some(bytes) if formats.is_binary(index) => Bound::Binary(bytes.into()),
            Some(text) => Bound::Value(Value::Text(text.into())),
            None => Bound::Value(Value::Null),
        };
        let params = bind.parameters.into_iter().take(statement.used_params).enumerate().map(bound).collect();
        self.portals.insert(
            portal,
            Portal { statement, params, formats: Formats(bind.result_column_format_codes), outcome: None },
        );
        self.link.send(BindComplete::new());
        Ok(())
    }

    pub async fn describe(&mut self, describe: Describe) -> Result<()> {
        let name = describe.name.unwrap_or_default();
        let (columns, formats) = match (describe.target_type, self.cursors.get(&name)) {
            (b'S', _) => {
                let statement = self.statement(&name)?;
                let (columns, types) = self.describe_statement(&statement).await?;
                self.link.send(ParameterDescription::new(types));
                (columns, Formats::default())
            }
            (_, Some(cursor)) => (Some(cursor.stored.columns.clone()), Formats(vec![cursor.is_binary.into()])),
            (_, None) => {
                let mut portal = self.portals.remove(&name).ok_or_else(|| no_cursor(&name))?;
                // Execute nearly always follows, so starting the query now saves asking a shard twice.
                if let Some(Command::Query(..) | Command::Execute { .. }) = portal.statement.command.as_deref() {
                    self.start(&mut portal).await?;
                }
                let columns = match &portal.outcome {
                    Some(Outcome::Rows(rows, _)) => Some(rows.columns.clone()),
                    _ => portal.statement.command.as_ref().and_then(|command| self.columns_of(command)),
                };
                let formats = portal.formats.clone();
                self.portals.insert(name, portal);
                (columns, formats)
            }
        };
        match columns {
            Some(columns) => self.link.send(formats.describe(&columns)),
            None => self.link.send(NoData::new()),
        }
        Ok(())
    }

    async fn start(&mut self, portal: &mut Portal) -> Result<()> {
        if portal.outcome.is_none() {
            portal.outcome = self.run_statement(&portal.statement, &portal.params, &portal.formats).await?;
        }
        Ok(())
    }

    pub async fn run_portal(&mut self, execute: Execute) -> Result<()> {
        let name = execute.name.unwrap_or_default();
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_cursor(&name))?;
        self.start(&mut portal).await?;
        match &mut portal.outcome {
            None => self.link.send(EmptyQueryResponse::new()),
            Some(Outcome::Done(tag)) => self.link.send(CommandComplete::new(std::mem::take(tag))),
            Some(Outcome::Rows(rows, tag)) => {
                let most = u64::try_from(execute.max_rows).ok().filter(|most| *most > 0).unwrap_or(u64::MAX);
                match rows.send(&mut self.link.outbox, most, |row, out| frame(b'D', row, out)).await? {
                    sent if sent == most => self.link.send(PortalSuspended::new()),
                    sent => self.link.send(CommandComplete::new(tag.with(sent))),
                }
                self.portals.insert(name, portal);
            }
        }
        Ok(())
    }

    pub fn close(&mut self, close: Close) {
        let name = close.name.unwrap_or_default();
        if close.target_type == b'S' {
            self.statements.remove(&name);
        } else if self.portals.remove(&name).is_none() {
            self.cursors.remove(&name);
        }
        self.link.send(CloseComplete::new());
    }
}
