//! One client's state, and the loop that answers its messages.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use pgwire::messages::PgWireFrontendMessage as Incoming;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use tokio::sync::Notify;
use tracing::Instrument;

use super::cursor::Cursor;
use super::execute::Outcome;
use super::extended::{Portal, Prepared};
use super::link::Link;
use super::parameters::{self, Parameters, REPORTED};
use super::rows::Formats;
use super::{Port, command, refusal};
use crate::settings::keys;
use crate::store::ResultId;
use crate::{ErrorKind, Result};

pub(super) struct Session<'a> {
    pub port: &'a Port,
    pub link: &'a mut Link,
    pub user: Option<String>,
    /// What RESET goes back to.
    pub initial: Parameters,
    pub state: State,
    /// The state when the transaction began, and then at each savepoint, with its name.
    pub saved: Vec<(String, State)>,
    /// Outside a transaction, an error undoes what came since the client last waited for a reply.
    pub committed: State,
    pub has_failed: bool,
    /// That of the statement which is being run.
    pub request_id: ResultId,
    pub statements: HashMap<String, Prepared>,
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
    pub fn new(port: &'a Port, link: &'a mut Link, user: Option<String>) -> Self {
        let (initial, state, committed, saved, statements, portals, cursors, reported) = Default::default();
        Self {
            port,
            link,
            user,
            initial,
            state,
            committed,
            saved,
            has_failed: false,
            request_id: ResultId::random(),
            statements,
            portals,
            cursors,
            reported,
        }
    }

    /// An error ends the connection.
    pub async fn serve(mut self, asked: BTreeMap<String, String>, cancelled: &Notify) -> Result<()> {
        let (broker, hung_up) = (self.port.broker(), self.link.hung_up.clone());
        let defaults =
            async { Ok(REPORTED.into_iter().zip(Parameters::default().ask(&broker, &REPORTED).await?).collect()) };
        self.port.defaults.get_or_try_init::<crate::Error, _, _>(|| defaults).await?;
        for (name, value) in parameters::from_startup(asked) {
            let value = self.initial.checked(&broker, &name, &value).await?;
            self.initial.put(&name, Some(&value));
        }
        // An idle client must not keep a replaced broker alive.
        drop(broker);
        self.state = State { current: self.initial.clone(), lasting: self.initial.clone() };
        self.ready().await?;
        // After an error in the extended protocol, everything up to the next Sync is ignored.
        let (mut skips, mut is_between_requests) = (false, true);
        loop {
            let message = tokio::select! {
                message = self.link.receive() => message.transpose()?,
                () = self.port.shutdown.closing.cancelled(), if is_between_requests && self.saved.is_empty() => {
                    return Err(refusal("57P01", "terminating connection because Riffle is stopping"));
                }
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
                let outcome = tokio::select! {
                    outcome = self.observed(message) => outcome,
                    () = cancelled.notified() => Err(ErrorKind::Cancelled.error("canceling statement due to user request")),
                    () = hung_up.cancelled() => return Ok(()),
                };
                if let Err(error) = outcome {
                    self.link.send_error("ERROR", &error);
                    self.link.flush().await?;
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
        let runs = matches!(message, Incoming::Query(_) | Incoming::Execute(_));
        self.request_id = ResultId::random();
        let logged = self.sql_to_log(&message);
        let (span, started) =
            (tracing::info_span!("request", id = %self.request_id, user = self.user.as_deref()), Instant::now());
        let outcome = self.handle(message).instrument(span.clone()).await;
        if runs || outcome.is_err() {
            let label = outcome.as_ref().map_or_else(|error| format!("{:?}", error.kind()), |()| "ok".to_owned());
            metrics::counter!("riffle_requests_total", "route" => "postgres", "outcome" => label).increment(1);
            metrics::histogram!("riffle_request_seconds", "route" => "postgres").record(started.elapsed());
        }
        if let Some(sql) = logged {
            let (ms, application) =
                (started.elapsed().as_millis() as u64, self.state.current.given("application_name"));
            span.in_scope(|| tracing::info!(ms, application, sql, "statement"));
        }
        outcome.inspect_err(|error| span.in_scope(|| tracing::info!(error = error.to_string(), "failed")))
    }

    fn sql_to_log(&self, message: &Incoming) -> Option<String> {
        let broker = Some(self.port.broker()).filter(|broker| broker.settings().flag(keys::LOG_STATEMENTS))?;
        match message {
            Incoming::Query(query) => Some(broker.loggable(&query.query)),
            Incoming::Execute(execute) => {
                Some(broker.loggable(self.portals.get(execute.name.as_deref().unwrap_or_default())?.sql()))
            }
            _ => None,
        }
    }

    async fn handle(&mut self, message: Incoming) -> Result<()> {
        match message {
            Incoming::Query(query) => self.simple_query(&query.query).await?,
            Incoming::Parse(parse) => self.parse(parse)?,
            Incoming::Bind(bind) => self.bind(bind)?,
            Incoming::Describe(describe) => self.describe(describe).await?,
            Incoming::Execute(execute) => self.run_portal(execute).await?,
            Incoming::Close(close) => self.close(close),
            Incoming::Flush(_) => self.link.flush().await?,
            _ => {}
        }
        self.link.flush_if_full().await
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        let commands = command::read(sql)?;
        if commands.is_empty() {
            self.link.send(EmptyQueryResponse::new());
        }
        for command in commands {
            let command = command?;
            let formats = Formats(vec![self.is_binary_fetch(&command).into()]);
            let tag = match self.execute(&command, &[], &[], &formats).await? {
                Outcome::Done(tag) => tag,
                Outcome::Rows(mut rows, tag) => {
                    self.link.send(formats.describe(&rows.columns));
                    tag.with(rows.send(self.link, u64::MAX).await?)
                }
            };
            self.link.send(CommandComplete::new(tag));
        }
        Ok(())
    }

    async fn ready(&mut self) -> Result<()> {
        for (name, default) in self.port.defaults.get().into_iter().flatten() {
            let value = self.state.current.known(name).unwrap_or(default);
            if self.reported.get(name).is_none_or(|reported| reported != value) {
                self.link.send(ParameterStatus::new((*name).to_owned(), value.to_owned()));
                self.reported.insert(name, value.to_owned());
            }
        }
        let status = match (self.saved.is_empty(), self.has_failed) {
            (true, _) => TransactionStatus::Idle,
            (false, false) => TransactionStatus::Transaction,
            (false, true) => TransactionStatus::Error,
        };
        if self.saved.is_empty() {
            self.portals.clear();
            self.committed = self.state.clone();
        }
        self.link.send(ReadyForQuery::new(status));
        self.link.flush().await
    }
}
