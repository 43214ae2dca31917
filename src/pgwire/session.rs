//! One client's state, and the loop that answers its messages.

use std::collections::{BTreeMap, HashMap};

use pgwire::messages::PgWireFrontendMessage as Incoming;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;

use super::cursor::Cursor;
use super::execute::Outcome;
use super::extended::Portal;
use super::link::Link;
use super::parameters::{self, Parameters, REPORTED};
use super::prepared::Prepared;
use super::rows::{Formats, frame};
use super::{Port, command, refusal};
use crate::wire::{Client, Statements};
use crate::{Broker, Query, Result};

pub(super) struct Session<'a> {
    pub port: &'a Port,
    pub link: &'a mut Link,
    pub client: Client,
    /// What RESET goes back to.
    pub initial: Parameters,
    pub state: State,
    /// The state when the transaction began, and then at each savepoint, with its name.
    pub saved: Vec<(String, State)>,
    /// Outside a transaction, an error undoes what came since the client last waited for a reply.
    pub committed: State,
    pub has_failed: bool,
    pub statements: Statements<String, Prepared>,
    pub portals: HashMap<String, Portal>,
    pub cursors: HashMap<String, Cursor>,
    reported: HashMap<&'static str, String>,
}

/// What a rollback undoes.
#[derive(Clone, Debug, Default)]
pub(super) struct State {
    pub current: Parameters,
    /// Without those that were set only for the transaction.
    pub lasting: Parameters,
}

impl<'a> Session<'a> {
    pub fn new(port: &'a Port, link: &'a mut Link, client: Client) -> Self {
        let (initial, state, committed, saved, statements, portals, cursors, reported) = Default::default();
        Self {
            port,
            link,
            client,
            initial,
            state,
            committed,
            saved,
            has_failed: false,
            statements,
            portals,
            cursors,
            reported,
        }
    }

    pub fn broker(&self) -> Broker {
        self.client.port.broker()
    }

    pub fn is_one_server(&self) -> bool {
        self.broker().servers().is_ok_and(|servers| servers.len() == 1)
    }

    /// For a query of Riffle's own that reads no sharded table.
    pub async fn ask(&self, query: Query) -> Result<Vec<Vec<Option<String>>>> {
        self.client.port.ask(&Query { user: self.client.handle.user(), ..query }).await
    }

    /// An error ends the connection.
    pub async fn serve(mut self, asked: BTreeMap<String, String>) -> Result<()> {
        let shared = &self.port.shared;
        let defaults =
            async { Ok(REPORTED.into_iter().zip(Parameters::default().ask(shared, &REPORTED).await?).collect()) };
        self.port.defaults.get_or_try_init::<crate::Error, _, _>(|| defaults).await?;
        for (name, value) in parameters::from_startup(asked) {
            let value = self.initial.checked(shared, &name, &value).await?;
            self.initial.put(&name, Some(&value));
        }
        self.state = State { current: self.initial.clone(), lasting: self.initial.clone() };
        self.ready().await?;
        // After an error in the extended protocol, everything up to the next Sync is ignored.
        let (mut skips, mut is_between_requests) = (false, true);
        loop {
            let message = tokio::select! {
                biased;
                message = self.link.receive() => message.transpose()?,
                error = self.client.until_dismissed(is_between_requests && self.saved.is_empty()) => return Err(error),
            };
            let Some(message) = message.filter(|message| !matches!(message, Incoming::Terminate(_))) else {
                return Ok(());
            };
            if matches!(message, Incoming::PasswordMessageFamily(_) | Incoming::PortalSuspended(_)) {
                return Err(refusal("08P01", "that message has no place here"));
            }
            is_between_requests =
                matches!(message, Incoming::Sync(_)) || (matches!(message, Incoming::Query(_)) && !skips);
            if !skips {
                let outcome = self.observed(message).await;
                if self.client.handle.ended.is_cancelled() {
                    return Ok(());
                }
                if let Err(error) = outcome {
                    self.link.send_error("ERROR", &error);
                    self.link.outbox.flush().await?;
                    (skips, self.has_failed) = (true, !self.saved.is_empty());
                    if self.saved.is_empty() {
                        self.state = self.committed.clone();
                    }
                    self.portals.retain(|_, portal| portal.survives_errors());
                }
            }
            if is_between_requests {
                skips = false;
                self.ready().await?;
            }
        }
    }

    async fn observed(&mut self, message: Incoming) -> Result<()> {
        let sql = match &message {
            Incoming::Query(query) => Some(query.query.as_str()),
            Incoming::Execute(execute) => {
                self.portals.get(execute.name.as_deref().unwrap_or_default()).map(Portal::sql)
            }
            _ => None,
        };
        self.client.observe(sql, self.state.current.given("application_name")).run(self.handle(message)).await
    }

    async fn handle(&mut self, message: Incoming) -> Result<()> {
        match message {
            Incoming::Query(query) => self.simple_query(&query.query).await?,
            Incoming::Parse(parse) => self.parse(parse)?,
            Incoming::Bind(bind) => self.bind(bind)?,
            Incoming::Describe(describe) => self.describe(describe).await?,
            Incoming::Execute(execute) => self.run_portal(execute).await?,
            Incoming::Close(close) => self.close(close),
            Incoming::Flush(_) => self.link.outbox.flush().await?,
            _ => {}
        }
        self.link.outbox.flush_if_full().await
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        let commands = command::read(sql)?;
        if commands.is_empty() {
            self.link.send(EmptyQueryResponse::new());
        }
        let are_several = commands.len() > 1;
        for command in commands {
            let command = command?;
            // The statements of one message are one transaction.
            if are_several && command.sql().is_some() {
                self.client.begin(self.isolation())?;
            }
            let formats = Formats(vec![self.is_binary_fetch(&command).into()]);
            let tag = match self.execute(&command, &[], &[], &formats).await? {
                Outcome::Done(tag) => tag,
                Outcome::Rows(mut rows, tag) => {
                    self.link.send(formats.describe(&rows.columns));
                    tag.with(rows.send(&mut self.link.outbox, u64::MAX, |row, out| frame(b'D', row, out)).await?)
                }
            };
            self.link.send(CommandComplete::new(tag));
        }
        Ok(())
    }

    async fn ready(&mut self) -> Result<()> {
        let status = match (self.saved.is_empty(), self.has_failed) {
            (true, _) => TransactionStatus::Idle,
            (false, false) => TransactionStatus::Transaction,
            (false, true) => TransactionStatus::Error,
        };
        if self.saved.is_empty() {
            self.portals.clear();
            self.client.end();
            self.state.current = self.state.lasting.clone();
            self.committed = self.state.clone();
        }
        for (name, default) in self.port.defaults.get().into_iter().flatten() {
            let value = self.state.current.known(name).unwrap_or(default);
            if self.reported.get(name).is_none_or(|reported| reported != value) {
                self.link.send(ParameterStatus::new((*name).to_owned(), value.to_owned()));
                self.reported.insert(name, value.to_owned());
            }
        }
        self.link.send(ReadyForQuery::new(status));
        self.link.outbox.flush().await
    }
}
