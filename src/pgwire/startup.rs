//! From a new socket to a session: TLS, SCRAM, and cancel requests.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::sasl::{SASLState, SCRAM_SHA_256_METHOD};
use pgwire::api::auth::{AuthSource, LoginInfo, Password};
use pgwire::api::{ClientInfo, DefaultClient};
use pgwire::error::PgWireResult;
use pgwire::messages::PgWireFrontendMessage as Incoming;
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey};
use ring::hmac;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::link::Link;
use super::session::Session;
use super::{Port, refusal};
use crate::listen::GREETING_TIME;
use crate::settings::keys;
use crate::wire::Client;
use crate::{ErrorKind, Result, Settings};

const PROTOCOL_3_0: i32 = 3 << 16;

pub(super) async fn converse(port: Arc<Port>, stream: TcpStream) {
    let tls = port.shared.tls(&[b"postgresql"]);
    let negotiated = timeout(GREETING_TIME, pgwire::tokio::server::negotiate_tls::<()>(stream, tls)).await;
    let Ok(Ok(Some(socket))) = negotiated else { return };
    let (parts, mut client) = (socket.into_parts(), Client::new(port.shared.clone()));
    let max_message_bytes = 4 * port.shared.broker().settings().number(keys::MAX_SQL_BYTES) as usize;
    let mut link = Link::new(parts.io, parts.read_buf, max_message_bytes, client.handle.ended.clone());
    let outcome = match timeout(GREETING_TIME, greet(&port, &mut link, parts.codec.client_info)).await {
        Ok(Ok(Some((user, asked)))) => {
            client.log_in(user);
            link.send(Authentication::Ok);
            link.send(BackendKeyData::new(client.handle.id as i32, SecretKey::I32(client.handle.secret)));
            Session::new(&port, &mut link, client).serve(asked).await
        }
        Ok(Err(error)) => Err(error),
        Ok(Ok(None)) | Err(_) => Ok(()),
    };
    if let Err(error) = outcome {
        tracing::info!(error = error.to_string(), "closed a PostgreSQL connection");
        link.send_error("FATAL", &error);
        let _ = timeout(GREETING_TIME, link.outbox.flush()).await;
    }
}

/// Gives the user, if there is authentication, and the parameters that the client asked for.
async fn greet(
    port: &Port,
    link: &mut Link,
    mut client: DefaultClient<()>,
) -> Result<Option<(Option<String>, BTreeMap<String, String>)>> {
    let startup = match link.receive().await.transpose()? {
        Some(Incoming::Startup(startup)) if startup.protocol_number_major == 3 => startup,
        Some(Incoming::Startup(_)) => return Err(refusal("0A000", "Riffle speaks version 3 of the protocol")),
        Some(Incoming::CancelRequest(request)) => {
            let target = port.shared.client(request.pid as u32);
            target
                .filter(|target| Some(target.secret) == request.secret_key.as_i32())
                .inspect(|target| target.cancel());
            return Ok(None);
        }
        _ => return Ok(None),
    };
    if port.shared.live.current().tls.is_some() && !client.is_secure() {
        return Err(refusal("28000", "this port takes only TLS connections; use sslmode=require or stricter"));
    }
    let (extensions, mut asked): (BTreeMap<_, _>, _) =
        startup.parameters.into_iter().partition(|(name, _)| name.starts_with("_pq_."));
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        link.send(NegotiateProtocolVersion::new(PROTOCOL_3_0, extensions.into_keys().collect()));
    }
    let user = asked.remove("user").unwrap_or_default();
    if !port.shared.live.current().users.are_checked() {
        return Ok(Some((None, asked)));
    }
    client.metadata_mut().insert("user".to_owned(), user.clone());
    let (scram, mut state) = (ScramAuth::<()>::new(port.passwords()), SASLState::ScramClientFirstReceived);
    link.send(Authentication::SASL(vec![SCRAM_SHA_256_METHOD.to_owned()]));
    while !matches!(state, SASLState::Finished) {
        link.outbox.flush().await?;
        let Some(Incoming::PasswordMessageFamily(message)) = link.receive().await.transpose()? else { return Ok(None) };
        let failed =
            |_| ErrorKind::Unauthenticated.error(format_args!("password authentication failed for user \"{user}\""));
        let (reply, next, _) = scram.process_scram_message(&client, message, &state).await.map_err(failed)?;
        link.send(reply);
        state = next;
    }
    Ok(Some((Some(user), asked)))
}

/// The users' secrets as SCRAM needs them.
pub(super) struct Passwords {
    salted: HashMap<String, Vec<u8>>,
    /// Makes a steady salt for any name, so that an exchange does not show whether the user exists.
    salt_key: hmac::Key,
}

impl Passwords {
    pub fn new(settings: &Settings) -> Self {
        let mut passwords =
            Self { salted: HashMap::new(), salt_key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()) };
        for (user, secret) in settings.family(keys::AUTH_TOKEN) {
            passwords
                .salted
                .insert(user.to_owned(), gen_salted_password(secret, &passwords.salt(user), SCRAM_ITERATIONS));
        }
        passwords
    }

    fn salt(&self, user: &str) -> Vec<u8> {
        hmac::sign(&self.salt_key, user.as_bytes()).as_ref().to_vec()
    }
}

impl std::fmt::Debug for Passwords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Passwords")
    }
}

#[async_trait]
impl AuthSource for Passwords {
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        let user = login.user().unwrap_or_default();
        let salted = self.salted.get(user).cloned().unwrap_or_else(|| rand::random::<[u8; 32]>().to_vec());
        Ok(Password::new(Some(self.salt(user)), salted))
    }
}
