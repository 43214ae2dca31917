//! The extended protocol: prepared statements and portals.

use std::sync::Arc;

use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::command::{self, Argument, Command};
use super::execute::{Outcome, no_cursor, no_statement};
use super::refusal;
use super::rows::Formats;
use super::session::Session;
use crate::Result;
use crate::row::Value;
use crate::sql::{Bound, Type};

const MAX_STATEMENTS: usize = 10_000;
const MAX_STATEMENT_BYTES: usize = 32 << 20;
const MAX_PORTALS: usize = 64;

const BIGINT_OID: u32 = 20;
const TEXT_OID: u32 = 25;
const UNKNOWN_OID: u32 = 705;

#[derive(Clone)]
pub(super) struct Prepared {
    /// Nothing for an empty statement.
    command: Option<Arc<Command>>,
    /// One for each parameter, with 0 where the client gave none.
    declared_types: Vec<u32>,
    /// How many of those the SQL has.
    used_params: usize,
    /// The result's types, once the client has been told them.
    promised_types: Option<Vec<u32>>,
    sql: Arc<str>,
    size_bytes: usize,
}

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
        if !name.is_empty() && self.statements.contains_key(&name) {
            return Err(refusal("42P05", format_args!("prepared statement \"{name}\" already exists")));
        }
        let size_bytes = parse.query.len() + name.len() + 4 * parse.type_oids.len();
        let held_bytes = || self.statements.values().map(|statement| statement.size_bytes).sum::<usize>();
        if !name.is_empty()
            && (self.statements.len() >= MAX_STATEMENTS || held_bytes() + size_bytes > MAX_STATEMENT_BYTES)
        {
            return Err(refusal(
                "54000",
                format_args!("a session may keep {MAX_STATEMENTS} statements, of {MAX_STATEMENT_BYTES} bytes in all"),
            ));
        }
        let used_params = match &command {
            Some(Command::Query(sql) | Command::Explain(sql) | Command::Declare { sql, .. }) => {
                self.port.broker().param_count(sql)?
            }
            Some(Command::SetConfig { value: Argument::FirstParam, .. }) => 1,
            _ => 0,
        };
        let mut declared_types: Vec<u32> =
            parse.type_oids.iter().map(|oid| if *oid == UNKNOWN_OID { 0 } else { *oid }).collect();
        declared_types.resize(declared_types.len().max(used_params), 0);
        self.statements.insert(
            name,
            Prepared {
                command: command.map(Arc::new),
                declared_types,
                used_params,
                promised_types: None,
                sql: parse.query.into(),
                size_bytes,
            },
        );
        self.link.send(ParseComplete::new());
        Ok(())
    }

    pub fn bind(&mut self, bind: Bind) -> Result<()> {
        let (portal, name) = (bind.portal_name.unwrap_or_default(), bind.statement_name.unwrap_or_default());
        let statement = self.statements.get(&name).ok_or_else(|| no_statement(&name))?.clone();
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
            (b'S', _) => (self.describe_statement(&name).await?, Formats::default()),
            (_, Some(cursor)) => (Some(cursor.columns.clone()), Formats(vec![cursor.is_binary.into()])),
            (_, None) => {
                let mut portal = self.portals.remove(&name).ok_or_else(|| no_cursor(&name))?;
                // Execute nearly always follows, so starting the query now saves asking a shard twice.
                if let Some(Command::Query(_)) = portal.statement.command.as_deref() {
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

    async fn describe_statement(&mut self, name: &str) -> Result<Option<Vec<Type>>> {
        let statement = self.statements.get(name).ok_or_else(|| no_statement(name))?;
        let (mut columns, mut types) =
            (statement.command.as_ref().and_then(|command| self.columns_of(command)), statement.declared_types.clone());
        if let Some(command @ (Command::Query(sql) | Command::Explain(sql) | Command::Declare { sql, .. })) =
            statement.command.as_deref()
        {
            let request = self.request(sql, &vec![Bound::Value(Value::Null); statement.used_params], &types)?;
            let (described, params) = self.port.broker().describe(&request).await?;
            columns = columns.or(matches!(command, Command::Query(_)).then_some(described));
            for (oid, found) in types.iter_mut().zip(params.iter()).filter(|(oid, _)| **oid == 0) {
                *oid = found.as_ref().map_or(BIGINT_OID, |ty| ty.wire.oid);
            }
        }
        self.link.send(ParameterDescription::new(
            types.into_iter().map(|oid| if oid == 0 { TEXT_OID } else { oid }).collect(),
        ));
        self.statements
            .entry(name.to_owned())
            .and_modify(|statement| statement.promised_types = columns.as_deref().map(oids));
        Ok(columns)
    }

    async fn start(&mut self, portal: &mut Portal) -> Result<()> {
        let Portal {
            statement: Prepared { command: Some(command), declared_types, promised_types, .. },
            params,
            formats,
            outcome: outcome @ None,
        } = portal
        else {
            return Ok(());
        };
        match (outcome.insert(self.execute(command, params, declared_types, formats).await?), promised_types) {
            (Outcome::Rows(rows, _), Some(promised)) if oids(&rows.columns) != *promised => {
                Err(refusal("0A000", "cached plan must not change result type"))
            }
            _ => Ok(()),
        }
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
                match rows.send(self.link, most).await? {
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

fn oids(columns: &[Type]) -> Vec<u32> {
    columns.iter().map(|ty| ty.wire.oid).collect()
}
