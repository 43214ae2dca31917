//! From a new socket to a session: the greeting, TLS and passwords.

use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::either::Either;

use super::link::Link;
use super::server::Server;
use super::session::Session;
use super::{Port, packet, refusal};
use crate::Result;
use crate::error::fail;
use crate::listen::GREETING_TIME;
use crate::settings::keys;
use crate::wire::{Client, Outbox};

const SHA2: &str = "caching_sha2_password";
const NATIVE: &str = "mysql_native_password";
const UTF8MB4_GENERAL_CI: u8 = 45;
const TLS_REQUEST_BYTES: usize = 32;
/// One of MariaDB's own capabilities, which both sides give in the place of some filler if the first flag is clear.
const EXTENDED_METADATA: u8 = 8;

const OFFERED: Flags = Flags::CLIENT_LONG_PASSWORD
    .union(Flags::CLIENT_FOUND_ROWS)
    .union(Flags::CLIENT_LONG_FLAG)
    .union(Flags::CLIENT_CONNECT_WITH_DB)
    .union(Flags::CLIENT_PROTOCOL_41)
    .union(Flags::CLIENT_INTERACTIVE)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PS_MULTI_RESULTS)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_CONNECT_ATTRS)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

pub(super) type Inbox = BufReader<Box<dyn AsyncRead + Send + Unpin>>;

/// What a client says when it connects, or changes its user.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Login {
    pub flags: Flags,
    pub collation: u16,
    pub user: String,
    scramble: Vec<u8>,
    pub database: String,
    plugin: String,
    pub program: Option<String>,
    driver: Option<String>,
    /// It reads the part of a column's definition that names MariaDB's own types.
    pub takes_extended_metadata: bool,
}

impl Login {
    pub fn read(payload: &[u8], is_mariadb: bool) -> Option<Self> {
        let mut rest = ParseBuf(payload);
        let flags = Flags::from_bits_truncate(rest.checked_eat_u32_le()?) & OFFERED;
        flags.contains(Flags::CLIENT_PROTOCOL_41 | Flags::CLIENT_SECURE_CONNECTION).then_some(())?;
        let fixed = rest.checked_eat(TLS_REQUEST_BYTES - 4)?;
        let (collation, takes_extended_metadata) = (fixed[4].into(), is_mariadb && fixed[24] & EXTENDED_METADATA != 0);
        let user = text(&mut rest);
        let scramble = match flags.contains(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
            true => rest.checked_eat_lenenc_str()?,
            false => rest.checked_eat_u8_str()?,
        };
        let database = if flags.contains(Flags::CLIENT_CONNECT_WITH_DB) { text(&mut rest) } else { String::new() };
        let plugin = if flags.contains(Flags::CLIENT_PLUGIN_AUTH) { text(&mut rest) } else { NATIVE.to_owned() };
        let [program, driver] = ["program_name", "_client_name"].map(|name| attribute(rest, name));
        Some(Self {
            flags,
            collation,
            user,
            scramble: scramble.to_vec(),
            database,
            plugin,
            program,
            driver,
            takes_extended_metadata,
        })
    }

    /// Its scramble is of a nonce that has been used, so it is dropped, and the client is asked for another.
    pub fn changed(&self, payload: &[u8]) -> Option<Self> {
        let mut rest = ParseBuf(payload);
        let (user, _scramble, database) = (text(&mut rest), rest.checked_eat_u8_str()?, text(&mut rest));
        let collation = rest.checked_eat_u16_le().unwrap_or(self.collation);
        Some(Self { collation, user, scramble: Vec::new(), database, ..self.clone() })
    }
}

fn text(rest: &mut ParseBuf<'_>) -> String {
    String::from_utf8_lossy(rest.eat_null_str()).into_owned()
}

/// Some clients announce attributes and send none.
fn attribute(mut rest: ParseBuf<'_>, wanted: &str) -> Option<String> {
    let mut attributes = ParseBuf(rest.checked_eat_lenenc_str()?);
    loop {
        let (name, value) = (attributes.checked_eat_lenenc_str()?, attributes.checked_eat_lenenc_str()?);
        if name == wanted.as_bytes() {
            return Some(String::from_utf8_lossy(value).chars().take(64).collect());
        }
    }
}

pub(super) async fn converse(port: Arc<Port>, mut stream: TcpStream) {
    let (mut client, deadline) = (Client::new(port.shared.clone()), Instant::now() + GREETING_TIME);
    let ended = client.handle.ended.clone();
    let server = match timeout_at(deadline, port.server.get_or_try_init(|| Server::ask(&port.shared))).await {
        Ok(Ok(server)) => server,
        Ok(Err(error)) => return close(Link { outbox: Outbox::new(stream, ended), sequence: 0 }, error, false).await,
        Err(_) => return,
    };
    let (tls, nonce, mut sequence) = (port.shared.tls(&[]), new_nonce(), 0);
    let opened = async {
        let mut unsent = BytesMut::new();
        packet::write(&greeting(server, client.handle.id, &nonce, tls.is_some()), &mut sequence, &mut unsent);
        stream.write_all(&unsent).await.ok()?;
        // Nothing may be read ahead, since the next bytes could be those of TLS.
        let first = read_small(&client, &mut stream, &mut sequence).await.transpose()?;
        let (Some(tls), Ok(TLS_REQUEST_BYTES)) = (&tls, first.as_ref().map(Vec::len)) else {
            let insecure =
                || refusal((3159, "HY000"), "this port takes only TLS connections; use ssl-mode=REQUIRED or stricter");
            return Some((Either::Left(stream), if tls.is_some() { Err(insecure()) } else { first }));
        };
        let mut secure = tls.accept(stream).await.ok()?;
        let first = read_small(&client, &mut secure, &mut sequence).await.transpose()?;
        Some((Either::Right(secure), first))
    };
    let Ok(Some((socket, first))) = timeout_at(deadline, opened).await else { return };
    let (reading, writing) = tokio::io::split(socket);
    let (mut inbox, mut link) = (Inbox::new(Box::new(reading)), Link { outbox: Outbox::new(writing, ended), sequence });
    let served = async {
        let mut login =
            Login::read(&first?, server.is_mariadb()).ok_or_else(|| refusal((1043, "08S01"), "bad handshake"))?;
        authenticate(server, &mut client, &mut login, Some(nonce), (&mut inbox, &mut link)).await?;
        Session::new(server, client, &mut link, login)?.serve(&mut inbox).await
    };
    if let Err(error) = served.await {
        close(link, error, server.is_mariadb()).await;
    }
}

async fn close(mut link: Link, error: crate::Error, is_mariadb: bool) {
    tracing::info!(error = error.to_string(), "closed a MySQL connection");
    link.send_error(&error, is_mariadb);
    let _ = timeout(GREETING_TIME, link.outbox.flush()).await;
}

async fn read_small(
    client: &Client,
    socket: &mut (impl AsyncRead + Unpin),
    sequence: &mut u8,
) -> Result<Option<Vec<u8>>> {
    let memory = client.port.broker().memory().reservation();
    packet::read(socket, sequence, (packet::SMALL_BYTES, &memory)).await
}

/// Some clients take it for text.
fn new_nonce() -> [u8; 20] {
    [(); 20].map(|()| rand::random_range(b'%'..=b'~'))
}

fn greeting(server: &Server, id: u32, nonce: &[u8; 20], offers_tls: bool) -> Vec<u8> {
    let mut flags = OFFERED;
    flags.set(Flags::CLIENT_SSL, offers_tls);
    flags.set(Flags::CLIENT_LONG_PASSWORD, !server.is_mariadb());
    let (flags, extended) = (flags.bits().to_le_bytes(), if server.is_mariadb() { EXTENDED_METADATA } else { 0 });
    let collation = server.collation_id(&server.collation).and_then(|id| id.try_into().ok());
    let mut payload =
        [&[10], server.greeted_version().as_bytes(), &[0], &id.to_le_bytes(), &nonce[..8], &[0], &flags[..2]].concat();
    payload.put_u8(collation.unwrap_or(UTF8MB4_GENERAL_CI));
    payload.put_u16_le(StatusFlags::SERVER_STATUS_AUTOCOMMIT.bits());
    [&payload, &flags[2..], &[21], &[0; 6], &[extended, 0, 0, 0], &nonce[8..], &[0], SHA2.as_bytes(), &[0]].concat()
}

/// Does all but send the OK. With no `nonce`, the client is first given one.
pub(super) async fn authenticate(
    server: &Server,
    client: &mut Client,
    login: &mut Login,
    nonce: Option<[u8; 20]>,
    (inbox, link): (&mut Inbox, &mut Link),
) -> Result<()> {
    let current = client.port.live.current();
    // A client whose plugin is not the greeting's may send no scramble, and wait to be asked.
    let is_answered = login.plugin == SHA2 || (login.plugin == NATIVE && !login.scramble.is_empty());
    let can_switch = login.flags.contains(Flags::CLIENT_PLUGIN_AUTH);
    let nonce = match nonce {
        Some(nonce) if is_answered || !can_switch => nonce,
        _ => {
            let nonce = new_nonce();
            login.plugin = (if login.plugin == NATIVE { NATIVE } else { SHA2 }).to_owned();
            link.send(&[&[0xfe], login.plugin.as_bytes(), &[0], &nonce, &[0]].concat());
            link.outbox.flush().await?;
            let answer =
                timeout(GREETING_TIME, read_small(client, inbox, &mut link.sequence)).await.unwrap_or(Ok(None));
            login.scramble = answer?.ok_or_else(|| refusal((1043, "08S01"), "bad handshake"))?;
            nonce
        }
    };
    if current.users.are_checked() {
        let known = current.settings.family(keys::AUTH_TOKEN).find(|(user, _)| *user == login.user);
        // A stranger's name takes as long to refuse as a wrong password.
        let secret = known.map_or("-", |(_, secret)| secret).as_bytes();
        let expected = match login.plugin.as_str() {
            NATIVE => scramble_native(&nonce, secret).map(Vec::from),
            _ => scramble_sha256(&nonce, secret).map(Vec::from),
        };
        if !expected.is_some_and(|expected| expected.ct_eq(&login.scramble).into()) || known.is_none() {
            fail!(Unauthenticated, "Access denied for user '{:.64}'", login.user);
        }
    }
    // This says that the scramble sufficed. A client with no password does not expect it.
    // Connector/J misreads it from what it takes for MySQL 5.5.
    let is_misread = login.driver.as_deref() == Some("MySQL Connector/J") && server.greeted_version() != server.version;
    if login.plugin == SHA2 && login.scramble.len() > 1 && !is_misread {
        link.send(&[1, 3]);
    }
    client.log_in(current.users.are_checked().then(|| login.user.clone()));
    Ok(())
}
