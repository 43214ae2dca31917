//! Connects to MySQL or MariaDB, and gives the session the settings that Riffle's statements rely on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use mysql_async::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};

use super::modes::Modes;
use super::{KEPT_STATEMENTS, Link, failure};
use crate::error::fail;
use crate::row::Batch;
use crate::settings::keys;
use crate::shard::{Connection, Engine, Login, Writer, address};
use crate::tls;
use crate::{ErrorKind, Result, Settings};

/// A merge can leave one shard's rows unread for long. Sorting compares only the first `max_sort_length` bytes.
const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    SET time_zone = '+00:00', net_write_timeout = 86400, sql_select_limit = DEFAULT, sql_auto_is_null = 0,
        max_sort_length = 65536, sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, 16777216) AS UNSIGNED),
        tmp_table_size = CAST(GREATEST(@@tmp_table_size, 268435456) AS UNSIGNED),
        max_heap_table_size = CAST(GREATEST(@@max_heap_table_size, 268435456) AS UNSIGNED);
    SELECT @@sql_mode, VERSION()";

/// The driver's options for its own pool and cache, which Riffle does not use.
const OVERRULED: [&str; 10] = [
    "absconnttl",
    "absconnttljitter",
    "connttl",
    "inactiveconnectionttl",
    "poolmax",
    "poolmin",
    "prefersocket",
    "resetconnection",
    "stmtcachesize",
    "ttlcheckinterval",
];

const MOST_PACKET_BYTES: usize = 1 << 30;

pub(in crate::shard) struct MySql {
    opts: Opts,
    may_skip_tls: bool,
}

impl MySql {
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let is_own = |key: &str| key.starts_with("ssl") || key == "charset" || OVERRULED.contains(&key);
        let (url, options) = address::take_options(url, is_own);
        options.iter().try_for_each(|(key, value)| check_option(key, value))?;
        let option = |name: &str| options.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let url = format!("mysql://{}", url.split_once("://").unwrap_or_default().1);
        let opts = Opts::from_url(&url).map_err(|error| ErrorKind::Settings.error(error))?;
        // To Prisma, a certificate with no key is the authority's.
        let lone_certificate = option("sslcert").filter(|_| option("sslkey").is_none());
        let ca_file =
            option("sslca").or(option("sslrootcert")).or(lone_certificate.filter(|_| option("sslaccept").is_some()));
        if (lone_certificate.is_some() && lone_certificate != ca_file)
            || (option("sslkey").is_some() && option("sslcert").is_none())
        {
            fail!(Settings, "ssl-cert and ssl-key must be given together; an authority's certificate is ssl-ca");
        }
        let mode = tls_mode(&options)?;
        let is_drivers_own = ["require_ssl", "verify_ca", "verify_identity", "built_in_roots"]
            .iter()
            .any(|key| url.contains(&format!("{key}=")));
        if is_drivers_own && (mode.is_some() || opts.ssl_opts().is_none()) && !url.contains("require_ssl=false") {
            fail!(Settings, "verify_ca and its like go with require_ssl=true and no ssl-mode; use ssl-mode alone");
        }
        let unchecked =
            SslOpts::default().with_danger_accept_invalid_certs(true).with_danger_skip_domain_validation(true);
        let (ssl, may_skip_tls) = match mode.as_deref() {
            None if opts.ssl_opts().is_some() => (opts.ssl_opts().cloned(), false),
            Some("disabled" | "disable" | "preferred" | "prefer") if ca_file.is_some() => {
                fail!(Settings, "ssl-ca would not be checked in that ssl-mode; use verify_ca or verify_identity")
            }
            Some("disabled" | "disable") => (None, false),
            None if ca_file.is_none() => (Some(unchecked), true),
            Some("preferred" | "prefer") => (Some(unchecked), true),
            Some("required" | "require") if ca_file.is_none() => (Some(unchecked), false),
            // The driver cannot check a certificate's issuer without its name.
            None | Some("required" | "require" | "verify_ca" | "verify_identity" | "verify_full") => {
                (Some(SslOpts::default()), false)
            }
            Some(other) => {
                fail!(
                    Settings,
                    "ssl-mode is \"{other}\": use disabled, preferred, required, verify_ca or verify_identity"
                )
            }
        };
        tls::provider();
        let trusted = match &ssl {
            Some(ssl) if !ssl.accept_invalid_certs() => tls::trusted(ca_file.or(settings.text(keys::TLS_CA)))?,
            _ => Vec::new(),
        };
        let path = |text: &str| std::path::PathBuf::from(text).into();
        let identity =
            option("sslcert").zip(option("sslkey")).map(|(cert, key)| ClientIdentity::new(path(cert), path(key)));
        let ssl = ssl.map(|ssl| {
            let roots: Vec<_> = trusted.iter().map(|certificate| certificate.to_vec().into()).collect();
            ssl.with_disable_built_in_roots(!roots.is_empty()).with_root_certs(roots).with_client_identity(identity)
        });
        // The socket that a server names may, from here, be another server's.
        let builder =
            OptsBuilder::from_opts(opts.clone()).prefer_socket(false).stmt_cache_size(KEPT_STATEMENTS).ssl_opts(ssl);
        // The server's own limit is on what it reads, and on each value. A row that it sends may be longer.
        let opts = builder.max_allowed_packet(opts.max_allowed_packet().or(Some(MOST_PACKET_BYTES))).into();
        Ok(Self { opts, may_skip_tls })
    }
}

/// Refuses one that would otherwise have no effect.
fn check_option(key: &str, value: &str) -> Result<()> {
    match (key, value.to_ascii_lowercase().as_str()) {
        ("ssl" | "sslmode" | "sslaccept" | "sslca" | "sslrootcert" | "sslcert" | "sslkey", _) => Ok(()),
        ("charset", "utf8mb4" | "utf8" | "utf8mb3") | ("prefersocket", "false") => Ok(()),
        ("charset", _) => {
            fail!(Settings, "Riffle's sessions use utf8mb4, in which no value loses anything; remove charset")
        }
        _ if key.starts_with("ssl") => {
            fail!(
                Settings,
                "Riffle cannot honour the option {key}; for TLS it has ssl-mode, ssl-ca, ssl-cert and ssl-key"
            )
        }
        _ => fail!(
            Settings,
            "the option {key} would have no effect, since Riffle keeps its own pools; see riffle.pool.size"
        ),
    }
}

/// The one mode that the spellings of MySQL, Prisma and node's drivers ask for.
fn tls_mode(options: &[(String, String)]) -> Result<Option<String>> {
    let mut modes = Vec::new();
    for (key, value) in options {
        let value = value.to_ascii_lowercase().replace('-', "_");
        modes.push(match (key.as_str(), value.as_str()) {
            ("sslmode", _) => value,
            ("sslaccept", "strict") | ("ssl", "true" | "1") => "verify_identity".to_owned(),
            ("sslaccept", "accept_invalid_certs") => "required".to_owned(),
            ("ssl", "false" | "0") => "disabled".to_owned(),
            ("sslaccept", _) => fail!(Settings, "sslaccept is \"{value}\": use strict or accept_invalid_certs"),
            ("ssl", _) => fail!(Settings, "the option ssl should be true or false; ssl-mode has the other choices"),
            _ => continue,
        });
    }
    modes.dedup();
    if modes.len() > 1 {
        fail!(Settings, "the URL asks for TLS in ways that disagree; use ssl-mode alone");
    }
    Ok(modes.pop())
}

#[async_trait]
impl Engine for MySql {
    fn can_be_probed(&self) -> bool {
        true
    }

    fn with_login(&self, login: &Login) -> Option<Arc<dyn Engine>> {
        let opts = OptsBuilder::from_opts(self.opts.clone()).user(Some(&login.role)).pass(Some(&login.password));
        Some(Arc::new(Self { opts: opts.into(), may_skip_tls: self.may_skip_tls }))
    }

    /// Snapshots are read-only whatever the server's default is, but temporary tables are made before them.
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut link = self.link().await?;
        link.script("SET SESSION TRANSACTION READ WRITE".to_owned()).await?;
        Ok(Box::new(link))
    }

    async fn writer(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.link().await?))
    }
}

impl MySql {
    async fn link(&self) -> Result<Link> {
        let mut opts = self.opts.clone();
        let conn = match Conn::new(opts.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.may_skip_tls => {
                opts = OptsBuilder::from_opts(opts).ssl_opts(None).into();
                Conn::new(opts.clone()).await
            }
            outcome => outcome,
        };
        let conn = conn.map_err(|error| tls::explained(ErrorKind::Unavailable.error(failure(error))))?;
        let mut link = Link {
            conn,
            opts,
            is_mariadb: false,
            servers_modes: String::new(),
            modes: Modes::default(),
            own_timeout: None,
            tag: Arc::default(),
            undo: String::new(),
            variables: Default::default(),
            keeps_snapshot: false,
            filled: Default::default(),
            quickest_script: Duration::MAX,
            last_script: Instant::now(),
            snapshots: 0,
            watched: None,
            deferred: None,
            tripwires: Default::default(),
        };
        let found = link.script(SESSION.to_owned()).await?.pop().unwrap_or_default();
        let Some(row) = found.rows().next() else { fail!(Unavailable, "it did not give its version") };
        link.is_mariadb = row.string(1).contains("MariaDB");
        link.servers_modes = row.string(0);
        let modes = Modes::of(&link.servers_modes, false).list;
        let limit_ms = if link.is_mariadb { "CEIL(1000 * @@max_statement_time)" } else { "@@max_execution_time" };
        let found =
            link.script(format!("SET NAMES utf8mb4, sql_mode = '{modes}'; SELECT CAST({limit_ms} AS CHAR)")).await?;
        let limit_ms = found.iter().flat_map(Batch::rows).find_map(|row| row.get(0).integer()).filter(|ms| *ms > 0);
        link.own_timeout = limit_ms.map(|ms| Duration::from_millis(ms.unsigned_abs()));
        Ok(link)
    }
}
