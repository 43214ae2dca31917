//! One client's state, and the loop that answers its commands.

use std::sync::Arc;

use mysql_common::constants::{CapabilityFlags, StatusFlags};
use mysql_common::io::ParseBuf;
use tokio::io::AsyncBufReadExt;

use super::handshake::{Inbox, Login, authenticate};
use super::link::Link;
use super::prepared::Prepared;
use super::server::Server;
use super::variables::Variables;
use super::{packet, refusal};
use crate::error::fail;
use crate::settings::keys;
use crate::wire::{Client, Isolation, Statements};
use crate::{Broker, Result};

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PROCESS_KILL: u8 = 0x0c;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE: u8 = 0x19;
const RESET_STATEMENT: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const FETCH: u8 = 0x1c;
const RESET_CONNECTION: u8 = 0x1f;

/// For a client that names none.
const DEFAULT_DATABASE: &str = "riffle";
const MOST_NAME_CHARS: usize = 64;

pub(super) struct Session<'a> {
    pub server: &'a Server,
    pub client: Client,
    pub link: &'a mut Link,
    pub login: Login,
    /// The name by which this client knows the one database that all the shards make up.
    pub database: String,
    pub takes_several_statements: bool,
    pub state: State<'a>,
    pub last_statement_id: u32,
}

/// What a reset undoes.
pub(super) struct State<'a> {
    pub variables: Variables<'a>,
    /// Those to go back to after a statement that has its own.
    pub lasting_variables: Option<Variables<'a>>,
    /// For the next transaction only.
    pub next_isolation: Option<Isolation>,
    /// Nothing if the last query's count is not known.
    pub found_rows: Option<u64>,
    pub statements: Statements<u32, Prepared>,
    /// Each open cursor holds a clone, so that they can be counted.
    pub open: Arc<()>,
}

impl<'a> State<'a> {
    /// A collation that the server lacks stands for its default, as in MySQL.
    fn new(server: &'a Server, login: &Login) -> Result<Self> {
        let variables = Variables::new(server, server.collation_name(login.collation).unwrap_or(&server.collation))?;
        Ok(Self {
            variables,
            lasting_variables: None,
            next_isolation: None,
            found_rows: Some(0),
            statements: Statements::default(),
            open: Arc::default(),
        })
    }
}

impl<'a> Session<'a> {
    pub fn new(server: &'a Server, client: Client, link: &'a mut Link, login: Login) -> Result<Self> {
        Ok(Self {
            state: State::new(server, &login)?,
            database: database_named(&login.database),
            takes_several_statements: login.flags.contains(CapabilityFlags::CLIENT_MULTI_STATEMENTS),
            last_statement_id: 0,
            server,
            client,
            link,
            login,
        })
    }

    pub fn broker(&self) -> Broker {
        self.client.port.broker()
    }

    pub fn status(&self) -> StatusFlags {
        let mut status = StatusFlags::empty();
        status.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, self.state.variables.autocommits());
        status.set(StatusFlags::SERVER_STATUS_IN_TRANS, self.client.isolation().is_some());
        status
    }

    pub fn most_packet_bytes(&self) -> usize {
        4 * self.broker().settings().number(keys::MAX_SQL_BYTES) as usize
    }

    /// Tokens take far more memory than their text, so this comes before any are made.
    pub fn check_length(&self, sql_bytes: usize) -> Result<()> {
        let most = self.broker().settings().number(keys::MAX_SQL_BYTES);
        if sql_bytes as u64 > most {
            fail!(TooLarge, "the SQL is {sql_bytes} bytes long, and the limit is {most} ({})", keys::MAX_SQL_BYTES);
        }
        Ok(())
    }

    /// An error ends the connection.
    pub async fn serve(mut self, inbox: &mut Inbox) -> Result<()> {
        self.link.send_ok(self.status());
        let ended = self.client.handle.ended.clone();
        loop {
            self.link.outbox.flush().await?;
            self.link.sequence = 0;
            // With autocommit off a client is nearly always in a transaction, but only snapshots are worth waiting for.
            let may_be_stopped = self.client.snapshots().is_none();
            tokio::select! {
                biased;
                _ = inbox.fill_buf(), if !ended.is_cancelled() => {}
                error = self.client.until_dismissed(may_be_stopped) => {
                    // MySQL has no way to say why to a client that has asked nothing.
                    tracing::info!(error = error.to_string(), "closed a MySQL connection");
                    return Ok(());
                }
            }
            let (memory, patience) =
                (self.broker().memory().reservation(), self.broker().settings().duration(keys::STALL_TIMEOUT));
            let limits = (self.most_packet_bytes(), &*memory);
            let payload = tokio::time::timeout(patience, packet::read(inbox, &mut self.link.sequence, limits)).await;
            let Some(payload) = payload.unwrap_or(Ok(None))? else { return Ok(()) };
            let outcome = match payload.split_first().ok_or_else(packet::malformed)? {
                (&QUIT, _) => return Ok(()),
                (&CHANGE_USER, rest) => Ok(self.change_user(rest, inbox).await?),
                (command, rest) => {
                    let hung_up = async {
                        if inbox.fill_buf().await.is_ok_and(|pipelined| !pipelined.is_empty()) {
                            std::future::pending::<()>().await;
                        }
                    };
                    tokio::select! {
                        biased;
                        outcome = self.observed(*command, rest) => outcome,
                        () = hung_up => return Ok(()),
                    }
                }
            };
            self.end_statement();
            outcome.unwrap_or_else(|error| self.link.send_error(&error, self.server.is_mariadb()));
        }
    }

    async fn change_user(&mut self, payload: &[u8], inbox: &mut Inbox) -> Result<()> {
        self.login = self.login.changed(payload).ok_or_else(packet::malformed)?;
        authenticate(self.server, &mut self.client, &mut self.login, None, (inbox, self.link)).await?;
        (self.state, self.database) = (State::new(self.server, &self.login)?, database_named(&self.login.database));
        self.link.send_ok(self.status());
        Ok(())
    }

    async fn observed(&mut self, command: u8, payload: &[u8]) -> Result<()> {
        let sql = match command {
            QUERY => Some(String::from_utf8_lossy(payload)),
            EXECUTE => self.statement(&mut ParseBuf(payload)).ok().map(|statement| statement.sql.to_string().into()),
            _ => None,
        };
        self.client.observe(sql.as_deref(), self.login.program.as_ref()).run(self.handle(command, payload)).await
    }

    async fn handle(&mut self, command: u8, payload: &[u8]) -> Result<()> {
        let (mut rest, charset) = (ParseBuf(payload), self.state.variables.charset("client"));
        match command {
            QUERY => return self.text_query(&charset.decode_sql(payload)?).await,
            PREPARE => return self.prepare(charset.decode_sql(payload)?).await,
            EXECUTE => return self.execute_prepared(rest).await,
            FETCH => return self.fetch(rest).await,
            // These two have no reply, not even an error.
            SEND_LONG_DATA => self.add_long_data(rest),
            CLOSE => drop(rest.checked_eat_u32_le().map(|id| self.state.statements.remove(&id))),
            // The command-line client asks only for the sake of completion.
            FIELD_LIST => self.link.send_eof(self.status()),
            STATISTICS => self.link.send(b"Uptime: 0  Riffle's statistics are at /metrics"),
            SET_OPTION => {
                self.takes_several_statements = rest.checked_eat_u16_le().ok_or_else(packet::malformed)? == 0;
                self.link.send_eof(self.status());
            }
            _ => {
                match command {
                    PING => {}
                    INIT_DB => self.database = database_named(&String::from_utf8_lossy(payload)),
                    PROCESS_KILL => {
                        self.kill(rest.checked_eat_u32_le().ok_or_else(packet::malformed)?.into(), false)?
                    }
                    RESET_STATEMENT => self.statement(&mut rest)?.reset(),
                    RESET_CONNECTION => {
                        self.client.end();
                        self.state = State::new(self.server, &self.login)?;
                    }
                    _ => return Err(refusal((1047, "08S01"), "unknown command")),
                }
                self.link.send_ok(self.status());
            }
        }
        Ok(())
    }
}

/// A system database's name must go on meaning that database.
pub(super) fn database_named(name: &str) -> String {
    let is_taken =
        ["", "information_schema", "performance_schema", "mysql", "sys"].contains(&name.to_lowercase().as_str());
    if is_taken { DEFAULT_DATABASE.to_owned() } else { name.chars().take(MOST_NAME_CHARS).collect() }
}
