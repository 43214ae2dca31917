//! All the servers that the settings name.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::replica::Replica;
use super::{Login, Server, address};
use crate::error::fail;
use crate::settings::keys;
use crate::sql::Dialect;
use crate::{ErrorKind, Result, Settings};

/// A folder of files would otherwise make thousands of series of metrics.
const MOST_LABELLED_SERVERS: usize = 128;
/// What SQLite keeps beside a database.
const COMPANION_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

pub(crate) struct Fleet {
    pub dialect: Dialect,
    settings: Settings,
    lifetime: Lifetime,
    /// By name, each with its URL.
    known: Mutex<BTreeMap<String, (String, Arc<Server>)>>,
    /// Nothing if the servers are files that a pattern must find anew each time.
    fixed: Option<Arc<[Arc<Server>]>>,
    logins: HashMap<String, Login>,
}

/// Lets a process stop every session, also those of settings that have since been replaced.
#[derive(Clone, Default)]
pub(crate) struct Lifetime {
    pub(super) closing: CancellationToken,
    pub(super) sessions: TaskTracker,
}

impl Lifetime {
    pub async fn end(&self) {
        self.closing.cancel();
        self.sessions.close();
        self.sessions.wait().await;
    }
}

impl Fleet {
    /// Connects to no primary yet.
    pub fn start(settings: &Settings, lifetime: Lifetime) -> Result<Arc<Self>> {
        let dialect = dialect(settings)?;
        for key in [keys::SERVER_SCHEMAS, keys::REPLICA] {
            let is_unknown = |name: &&str| !settings.family(keys::SHARD).any(|(shard, _)| shard == *name);
            if let Some(name) = settings.family(key).map(|(name, _)| name).find(is_unknown) {
                fail!(Settings, "{} is set, but there is no shard named {name}", key.name.replace('*', name));
            }
        }
        let logins = logins(settings, dialect)?;
        let mut fleet =
            Self { dialect, settings: settings.clone(), lifetime, known: Mutex::default(), fixed: None, logins };
        let servers = fleet.servers()?;
        if servers.iter().any(|server| server.has_schemas() != servers[0].has_schemas()) {
            fail!(Settings, "some URLs have patterns of schemas and some have none; set {} too", keys::SCHEMAS);
        }
        fleet.fixed = (!settings.family(keys::SHARD).any(|(_, url)| is_pattern(url))).then(|| servers.clone());

        let limit = settings.duration(keys::MAX_REPLICA_LAG);
        for server in servers.iter() {
            let watch = |replica| Replica::watch(Arc::downgrade(replica), Arc::downgrade(&server.primary), limit);
            server.replicas.iter().for_each(|replica| drop(tokio::spawn(watch(replica))));
        }
        let (fleet, idle) = (Arc::new(fleet), settings.duration(keys::IDLE_TIMEOUT));
        let weak = Arc::downgrade(&fleet);
        tokio::spawn(async move {
            while weak.upgrade().map(|fleet| fleet.close_idle(idle)).is_some() {
                tokio::time::sleep(idle / 4).await;
            }
        });
        Ok(fleet)
    }

    /// In the order of their names.
    pub fn servers(&self) -> Result<Arc<[Arc<Server>]>> {
        if let Some(servers) = &self.fixed {
            return Ok(servers.clone());
        }
        let (urls, mut known) = (self.urls()?, self.known.lock());
        if !urls.iter().eq(known.iter().map(|(name, (url, _))| (name, url))) {
            let (mut places, mut current) = (HashMap::new(), BTreeMap::new());
            let is_labelled = urls.len() <= MOST_LABELLED_SERVERS;
            for (name, url) in urls {
                let server = match known.get(&name).filter(|(earlier, _)| *earlier == url) {
                    Some((_, server)) => server.clone(),
                    None => {
                        let server = Server::new(&name, &url, &self.settings, &self.lifetime, is_labelled);
                        Arc::new(server.map_err(|error| error.at(format_args!("shard {name}")))?)
                    }
                };
                // Those that take different schemas of one database are told apart when the schemas are listed.
                if let Some(other) =
                    places.insert(address::place(&url)?, name.clone()).filter(|_| !server.has_schemas())
                {
                    fail!(Settings, "shards {other} and {name} are one database, whose rows would then come twice");
                }
                current.insert(name, (url, server));
            }
            *known = current;
        }
        Ok(known.values().map(|(_, server)| server.clone()).collect())
    }

    fn urls(&self) -> Result<BTreeMap<String, String>> {
        let mut urls = BTreeMap::new();
        for (name, url) in self.settings.family(keys::SHARD) {
            let found = if is_pattern(url) {
                files(name, address::sqlite_path(url))?
            } else {
                vec![(name.to_owned(), url.to_owned())]
            };
            for (name, url) in found {
                if urls.insert(name.clone(), url).is_some() {
                    fail!(Settings, "two shards would both be named {name}");
                }
            }
        }
        Ok(urls)
    }

    pub fn login(&self, user: Option<&String>) -> Option<&Login> {
        self.logins.get(user?)
    }

    pub fn close_idle(&self, age: Duration) {
        self.known.lock().values().for_each(|(_, server)| server.close_idle(age));
    }
}

fn dialect(settings: &Settings) -> Result<Dialect> {
    let of = |(name, url)| Ok((name, address::dialect(url).map_err(|error| error.at(format_args!("shard {name}")))?));
    let dialects: Vec<(&str, Dialect)> = settings.family(keys::SHARD).map(of).collect::<Result<_>>()?;
    let Some(&(first, dialect)) = dialects.first() else {
        fail!(Settings, "there are no shards: give --shard URL, or set riffle.shard.NAME");
    };
    if let Some((other, _)) = dialects.iter().find(|(_, other)| *other != dialect) {
        fail!(Settings, "shards {first} and {other} use different engines, and all must use one");
    }
    if dialect == Dialect::Pinot && (dialects.len() > 1 || settings.is_set(keys::NUMBERED)) {
        fail!(Settings, "a Pinot cluster must be the only shard");
    }
    Ok(dialect)
}

fn logins(settings: &Settings, dialect: Dialect) -> Result<HashMap<String, Login>> {
    let login = |(user, value): (&str, &str)| match value.split_once(':') {
        _ if !matches!(dialect, Dialect::Postgres | Dialect::MySql) => {
            fail!(Settings, "riffle.auth.login.{user} is set, but {} has no roles to log in as", dialect.name())
        }
        _ if !settings.family(keys::AUTH_TOKEN).any(|(known, _)| known == user) => {
            fail!(Settings, "riffle.auth.login.{user} is set, but {user} has no riffle.auth.token.{user}")
        }
        Some((role, password)) if !role.trim().is_empty() => {
            Ok((user.to_owned(), Login { role: role.trim().to_owned(), password: password.to_owned() }))
        }
        _ => fail!(Settings, "riffle.auth.login.{user} should be ROLE:PASSWORD"),
    };
    settings.family(keys::AUTH_LOGIN).map(login).collect()
}

fn is_pattern(url: &str) -> bool {
    let path = address::sqlite_path(url);
    address::dialect(url).is_ok_and(|dialect| dialect == Dialect::Sqlite)
        && path.contains('*')
        && !Path::new(path).exists()
}

/// Each file's name and URL. A pattern that was given no name has its own text for one, and so then do its files.
fn files(name: &str, pattern: &str) -> Result<Vec<(String, String)>> {
    let unreadable = |error: &dyn std::fmt::Display| {
        ErrorKind::Settings.error(format_args!("shard {name}: cannot list \"{pattern}\": {error}"))
    };
    let stars = pattern.split('*').map(glob::Pattern::escape).collect::<Vec<_>>().join("*");
    let fixed_bytes = pattern[..pattern.find('*').unwrap_or(0)].rfind('/').map_or(0, |at| at + 1);
    let mut found = Vec::new();
    for path in glob::glob(&stars).map_err(|error| unreadable(&error))? {
        let path = path.map_err(|error| unreadable(&error))?;
        let text = path.to_string_lossy();
        if path.is_file() && !COMPANION_FILES.iter().any(|ending| text.ends_with(ending)) {
            let stem = path.strip_prefix(&pattern[..fixed_bytes]).unwrap_or(&path).with_extension("");
            found.push((
                if name == pattern { text.to_string() } else { format!("{name}.{}", stem.display()) },
                format!("sqlite:{text}"),
            ));
        }
    }
    if found.is_empty() {
        fail!(Settings, "shard {name}: no file matches \"{pattern}\"");
    }
    Ok(found)
}
