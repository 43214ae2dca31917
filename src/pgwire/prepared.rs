//! Prepared statements, whether they come from the protocol or from `PREPARE`.

use std::sync::{Arc, OnceLock};

use super::command::Command;
use super::execute::Outcome;
use super::refusal;
use super::rows::{Formats, TEXT_OID};
use super::session::Session;
use crate::row::Value;
use crate::sql::{Bound, Type};
use crate::{Error, Result};

const BIGINT_OID: u32 = 20;
const UNKNOWN_OID: u32 = 705;
const STALE: &str = "cached plan must not change result type";

#[derive(Clone)]
pub(super) struct Prepared {
    /// Nothing for an empty statement.
    pub command: Option<Arc<Command>>,
    pub sql: Arc<str>,
    /// One for each parameter, with 0 where the client gave none.
    pub declared_types: Vec<u32>,
    /// How many of those the SQL has.
    pub used_params: usize,
    /// Each column's name, type and modifier, once the client may have seen them.
    promised: Arc<OnceLock<Vec<(String, u32, i32)>>>,
}

impl Prepared {
    /// A client decodes by the columns that it first saw.
    fn keep_promise(&self, columns: &[Type]) -> Result<()> {
        let found: Vec<_> = columns.iter().map(|ty| (ty.column.name.clone(), ty.wire.oid, ty.wire.modifier)).collect();
        if *self.promised.get_or_init(|| found.clone()) == found { Ok(()) } else { Err(refusal("0A000", STALE)) }
    }
}

/// Drivers prepare a statement again only if the error names PostgreSQL's own routine.
pub(super) fn routine(error: &Error) -> Option<&'static str> {
    match error.sqlstate() {
        "0A000" if error.to_string() == STALE => Some("RevalidateCachedQuery"),
        "26000" => Some("FetchPreparedStatement"),
        _ => None,
    }
}

pub(super) fn no_statement(name: &str) -> Error {
    refusal("26000", format_args!("prepared statement \"{name}\" does not exist"))
}

impl Session<'_> {
    pub fn statement(&mut self, name: &String) -> Result<Prepared> {
        self.statements.get(name).map(|found| found.clone()).ok_or_else(|| no_statement(name))
    }

    pub fn new_statement(&self, sql: &str, command: Option<Command>, types: &[u32]) -> Result<Prepared> {
        let used_params =
            command.as_ref().and_then(Command::sql).map_or(Ok(0), |sql| self.broker().param_count(sql))?;
        let mut declared_types: Vec<u32> = types.iter().map(|oid| if *oid == UNKNOWN_OID { 0 } else { *oid }).collect();
        declared_types.resize(declared_types.len().max(used_params), 0);
        Ok(Prepared {
            command: command.map(Arc::new),
            sql: sql.into(),
            declared_types,
            used_params,
            promised: Arc::default(),
        })
    }

    pub fn keep_statement(&mut self, name: String, statement: Prepared) -> Result<()> {
        if !name.is_empty() && self.statements.get(&name).is_some() {
            return Err(refusal("42P05", format_args!("prepared statement \"{name}\" already exists")));
        }
        let size_bytes = statement.sql.len() + name.len() + 4 * statement.declared_types.len();
        self.statements.insert(name, statement, size_bytes)
    }

    /// Gives its columns if it returns rows, and the type of each parameter.
    pub async fn describe_statement(&mut self, statement: &Prepared) -> Result<(Option<Vec<Type>>, Vec<u32>)> {
        let (mut columns, mut types) = (None, statement.declared_types.clone());
        if let Some(command) = statement.command.as_deref() {
            columns = self.columns_of(command);
            if let Command::Execute { name, .. } = command {
                let named = self.named_query(name)?;
                columns = Box::pin(self.describe_statement(&named)).await?.0;
            }
            if let Some(sql) = command.sql() {
                let query = crate::Query { declared_types: types.clone(), ..self.state.current.query(sql) };
                let (broker, nulls) = (self.broker(), vec![Bound::Value(Value::Null); statement.used_params]);
                let (described, params) = broker.describe(&broker.accept(&self.client.own(query, &nulls))?).await?;
                columns = columns.or(matches!(command, Command::Query(..)).then_some(described));
                for (oid, found) in types.iter_mut().zip(params.iter()).filter(|(oid, _)| **oid == 0) {
                    *oid = found.as_ref().map_or(BIGINT_OID, |ty| ty.wire.oid);
                }
            }
        }
        columns.iter().try_for_each(|columns| statement.keep_promise(columns))?;
        Ok((columns, types.into_iter().map(|oid| if oid == 0 { TEXT_OID } else { oid }).collect()))
    }

    /// Nothing for an empty statement.
    pub async fn run_statement(
        &mut self,
        statement: &Prepared,
        params: &[Bound],
        formats: &Formats,
    ) -> Result<Option<Outcome>> {
        let Some(command) = &statement.command else { return Ok(None) };
        let outcome = Box::pin(self.execute(command, params, &statement.declared_types, formats)).await?;
        // A cursor's name may come to mean another.
        if let (Outcome::Rows(rows, _), Command::Query(..)) = (&outcome, &**command) {
            statement.keep_promise(&rows.columns)?;
        }
        Ok(Some(outcome))
    }

    pub async fn prepare_by_name(&mut self, name: &str, types: &[String], sql: &str) -> Result<()> {
        let Some(Ok(command @ Command::Query(..))) = super::command::read(sql)?.pop() else {
            return Err(refusal("42601", "PREPARE takes a query"));
        };
        let query = self.state.current.query("SELECT unnest($1::text[])::regtype::oid::int8").param(types);
        let oids = if types.is_empty() { Vec::new() } else { self.ask(query).await?.concat() };
        let oids: Vec<u32> = oids.iter().flatten().filter_map(|oid| oid.parse().ok()).collect();
        let mut statement = self.new_statement(sql, Some(command), &oids)?;
        statement.declared_types = self.describe_statement(&statement).await?.1;
        self.keep_statement(name.to_owned(), statement)
    }

    /// A shard works out the arguments, each as its parameter's type.
    pub async fn execute_by_name(&mut self, name: &String, arguments: &[String], formats: &Formats) -> Result<Outcome> {
        let (statement, mut params) = (self.named_query(name)?, Vec::new());
        if arguments.len() != statement.declared_types.len() {
            return Err(refusal("42601", format_args!("wrong number of parameters for prepared statement \"{name}\"")));
        }
        if !arguments.is_empty() {
            let (_, oids) = self.describe_statement(&statement).await?;
            let names = self
                .ask(self.state.current.query("SELECT format_type(unnest($1::oid[]), -1)").param(oids))
                .await?
                .concat();
            let cast = |(argument, ty): (&String, &Option<String>)| {
                format!("CAST(CAST(({argument}) AS {}) AS text)", ty.as_deref().unwrap_or_default())
            };
            let casts: Vec<String> = arguments.iter().zip(&names).map(cast).collect();
            let query = self.client.own(self.state.current.query(&format!("SELECT {}", casts.join(", "))), &[]);
            let values =
                crate::wire::text_cells(&self.broker().answer(&self.broker().accept(&query)?, 0).await?).concat();
            params.extend(values.into_iter().map(|text| Bound::Value(text.map_or(Value::Null, Value::text))));
        }
        let outcome =
            self.run_statement(&statement, &params[..statement.used_params.min(params.len())], formats).await?;
        outcome.ok_or_else(|| no_statement(name))
    }

    fn named_query(&mut self, name: &String) -> Result<Prepared> {
        let is_query = |statement: &Prepared| matches!(statement.command.as_deref(), Some(Command::Query(..)));
        Some(self.statement(name)?).filter(is_query).ok_or_else(|| refusal("0A000", "EXECUTE runs only queries here"))
    }
}
