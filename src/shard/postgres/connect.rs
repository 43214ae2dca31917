//! Connects to PostgreSQL, reading a URL's options, the environment and the password file as libpq does.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use rand::seq::SliceRandom;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::opening::{WATCH_CLIENT, fixed_settings};
use super::prepared::Runner;
use super::{Link, failure, passfile, pooler, types};
use crate::error::fail;
use crate::settings::keys;
use crate::shard::{Connection, Engine, Login, Writer, address};
use crate::tls::{self, Verify};
use crate::{ErrorKind, Result, Settings};

/// The options that the driver lacks. Each can also be the environment variable of its name, with PG before it.
const OWN_OPTIONS: [&str; 6] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "passfile", "targetsessionattrs"];

/// For each `target_session_attrs`, what a host should pass, in the order of preference.
const TARGETS: [(&str, &[&str]); 6] = [
    ("any", &["true"]),
    ("read-write", &["NOT current_setting('transaction_read_only')::bool"]),
    ("read-only", &["current_setting('transaction_read_only')::bool"]),
    ("primary", &["NOT pg_is_in_recovery()"]),
    ("standby", &["pg_is_in_recovery()"]),
    ("prefer-standby", &["pg_is_in_recovery()", "true"]),
];

#[derive(Clone)]
pub(in crate::shard) struct Postgres {
    /// One for each of the URL's hosts.
    configs: Vec<Config>,
    target: (&'static str, &'static [&'static str]),
    passfile: Option<PathBuf>,
    tls: MakeRustlsConnect,
    known_types: Arc<types::Known>,
    most_prepared: usize,
}

impl Postgres {
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let (url, mut options) = address::take_options(url, |key| OWN_OPTIONS.contains(&key));
        let inherited =
            |name: &str| std::env::var(format!("PG{}", name.to_uppercase())).ok().filter(|value| !value.is_empty());
        options.extend(OWN_OPTIONS.iter().filter_map(|name| Some(((*name).to_owned(), inherited(name)?))));
        let option = |name: &str| options.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let root = option("sslrootcert");
        let (mode, verify) = match option("sslmode").map(str::to_ascii_lowercase).as_deref() {
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            None if root == Some("system") => (SslMode::Require, Verify::IssuerAndName),
            None | Some("allow" | "prefer") => (SslMode::Prefer, Verify::Nothing),
            Some("require") if root.is_none() => (SslMode::Require, Verify::Nothing),
            Some("require" | "verify-ca") => (SslMode::Require, Verify::Issuer),
            Some("verify-full") => (SslMode::Require, Verify::IssuerAndName),
            Some(other) => {
                fail!(Settings, "sslmode is \"{other}\": use disable, allow, prefer, require, verify-ca or verify-full")
            }
        };
        let ca_file = root.or(settings.text(keys::TLS_CA)).filter(|root| *root != "system");
        if option("sslcert").is_some() != option("sslkey").is_some() {
            fail!(Settings, "sslcert and sslkey must be given together");
        }
        let identity = option("sslcert").zip(option("sslkey")).map(<[&str; 2]>::from);
        let wanted = option("targetsessionattrs").unwrap_or("any");
        let Some(target) = TARGETS.into_iter().find(|(name, _)| *name == wanted) else {
            fail!(Settings, "target_session_attrs is \"{wanted}\": use {}", TARGETS.map(|(name, _)| name).join(", "));
        };
        let config = |url: String| {
            let mut config: Config = url.parse().map_err(|error| ErrorKind::Settings.error(failure(error)))?;
            config.ssl_mode(mode);
            if !url.contains("keepalives_idle=") {
                config.keepalives_idle(std::time::Duration::from_secs(60));
            }
            if config.get_application_name().is_none() {
                config.application_name("riffle");
            }
            if let (None, Some(user)) = (config.get_user(), inherited("user").or_else(|| std::env::var("USER").ok())) {
                config.user(user);
            }
            if let (None, Some(password)) = (config.get_password(), inherited("password")) {
                config.password(password);
            }
            Ok(config)
        };
        Ok(Self {
            configs: for_each_host(&url).map(config).collect::<Result<_>>()?,
            target,
            passfile: option("passfile").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass"))),
            tls: MakeRustlsConnect::new(tls::client_config(verify, ca_file, identity)?),
            known_types: Arc::default(),
            most_prepared: settings.number(keys::PREPARED_STATEMENTS) as usize,
        })
    }
}

fn for_each_host(url: &str) -> impl Iterator<Item = String> {
    let rest = url.split_once("://").unwrap_or_default().1;
    let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
    let (hosts, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // A list of addresses or ports among the options goes with the whole list of hosts.
    let is_split = !rest.contains("hostaddr=") && !rest.contains("port=");
    hosts.split(move |char| is_split && char == ',').map(move |host| format!("postgres://{login}{host}{rest}"))
}

#[async_trait]
impl Engine for Postgres {
    fn pipelines(&self) -> bool {
        true
    }

    fn can_be_probed(&self) -> bool {
        true
    }

    fn with_login(&self, login: &Login) -> Option<Arc<dyn Engine>> {
        let mut own = self.clone();
        for config in &mut own.configs {
            // With no database in the URL, it is the one named after the URL's own role.
            let database = config.get_dbname().or(config.get_user()).unwrap_or(&login.role).to_owned();
            config.dbname(database).user(&login.role).password(&login.password);
        }
        Some(Arc::new(own))
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.link().await?))
    }

    async fn writer(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.link().await?))
    }
}

impl Postgres {
    async fn link(&self) -> Result<Link> {
        let (mut configs, (wanted, tests)): (Vec<_>, _) = (self.configs.iter().collect(), self.target);
        if configs[0].get_load_balance_hosts() == LoadBalanceHosts::Random {
            configs.shuffle(&mut rand::rng());
        }
        let mut refusal =
            ErrorKind::Unavailable.error(format_args!("it has no host with target_session_attrs={wanted}"));
        for test in tests {
            for config in &configs {
                match self.link_to(config).await {
                    Ok(link) if *test == "true" || value(&link.runner.client, test).await.as_deref() == Some("t") => {
                        return Ok(link);
                    }
                    Ok(_) => {}
                    Err(error) => refusal = error,
                }
            }
        }
        Err(refusal)
    }

    async fn link_to(&self, config: &Config) -> Result<Link> {
        let mut config = config.clone();
        if config.get_password().is_none()
            && let Some(password) = passfile::password(self.passfile.as_ref(), &config).await
        {
            config.password(password);
        }
        let refused = |error| tls::explained(ErrorKind::Unavailable.error(failure(error)));
        let (client, driver) = config.connect(self.tls.clone()).await.map_err(refused)?;
        let counts_bytes = driver.parameter("server_encoding") == Some("SQL_ASCII");
        // Statements report a lost connection themselves.
        let driver = AbortOnDropHandle::new(tokio::spawn(async move { driver.await.unwrap_or_default() }));
        // Two statements make one transaction. Versions before 14, and those on Windows, refuse the first.
        let watching = format!("SET LOCAL {WATCH_CLIENT}; SELECT");
        let (watched, backend) = tokio::join!(client.batch_execute(&watching), value(&client, "pg_backend_pid()"));
        let backend = backend.and_then(|backend| backend.parse::<i32>().ok()).filter(|_| self.most_prepared > 0);
        let is_direct = OptionFuture::from(backend.map(|backend| pooler::is_direct(&client, backend))).await;
        let own_backend = backend.filter(|_| is_direct == Some(true)).map(|id| id.unsigned_abs().into());
        if own_backend.is_some() {
            let settings: String = fixed_settings(watched.is_ok()).map(|setting| format!("SET {setting};")).collect();
            client.batch_execute(&settings).await.map_err(refused)?;
        }
        Ok(Link {
            runner: Arc::new(Runner::new(client, if own_backend.is_some() { self.most_prepared } else { 0 })),
            own_backend,
            has_lost_state: Arc::default(),
            tls: self.tls.clone(),
            known_types: self.known_types.clone(),
            has_named_statements: false,
            can_watch_client: watched.is_ok(),
            counts_bytes,
            tag: Default::default(),
            path: None,
            _driver: driver,
        })
    }
}

async fn value(client: &Client, expression: &str) -> Option<String> {
    client.simple_query(&format!("SELECT {expression}")).await.ok()?.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    })
}
