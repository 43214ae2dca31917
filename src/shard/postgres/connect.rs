//! Connects to PostgreSQL, reading a URL's TLS options as libpq does.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Link, WATCH_CLIENT, failure, types};
use crate::error::fail;
use crate::settings::keys;
use crate::shard::{Connection, Engine, Login, Writer, address};
use crate::tls::{self, Verify};
use crate::{ErrorKind, Result, Settings};

pub(in crate::shard) struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    known_types: Arc<types::Known>,
}

impl Postgres {
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let (url, options) =
            address::take_options(url, |key| ["sslmode", "sslrootcert", "sslcert", "sslkey"].contains(&key));
        let option = |name: &str| options.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let url = format!("postgres://{}", url.split_once("://").unwrap_or_default().1);
        let mut config: Config = url.parse().map_err(|error| ErrorKind::Settings.error(failure(error)))?;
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
        let identity = option("sslcert").zip(option("sslkey")).map(<[&str; 2]>::from);
        config.ssl_mode(mode).keepalives_idle(std::time::Duration::from_secs(60));
        if config.get_application_name().is_none() {
            config.application_name("riffle");
        }
        let tls = MakeRustlsConnect::new(tls::client_config(verify, ca_file, identity)?);
        Ok(Self { config, tls, known_types: Arc::default() })
    }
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
        let mut config = self.config.clone();
        // With no database in the URL, it is the one named after the URL's own role.
        let database = config.get_dbname().or(config.get_user()).unwrap_or(&login.role).to_owned();
        config.dbname(database).user(&login.role).password(&login.password);
        Some(Arc::new(Self { config, tls: self.tls.clone(), known_types: self.known_types.clone() }))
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
        let refused = |error| ErrorKind::Unavailable.error(failure(error));
        let (client, driver) = self.config.connect(self.tls.clone()).await.map_err(refused)?;
        // Statements report a lost connection themselves.
        let driver = AbortOnDropHandle::new(tokio::spawn(async move { driver.await.unwrap_or_default() }));
        // Two statements make one transaction. Versions before 14, and those on Windows, refuse the first.
        let can_watch_client = client.batch_execute(&format!("{WATCH_CLIENT}; SELECT")).await.is_ok();
        Ok(Link {
            client: Arc::new(client),
            tls: self.tls.clone(),
            known_types: self.known_types.clone(),
            has_named_statements: false,
            can_watch_client,
            tag: Arc::default(),
            path: None,
            _driver: driver,
        })
    }
}
