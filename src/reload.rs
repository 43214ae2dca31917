//! What a running process has made of its settings. A reload replaces all of it at once, or none.

use std::sync::Arc;

use parking_lot::RwLock;
use rustls::ServerConfig;

use crate::access::Users;
use crate::error::fail;
use crate::settings::keys::{self, Key};
use crate::{Broker, Result, Settings, tls};

/// These keep the values that the process started with.
#[rustfmt::skip]
const NEED_A_RESTART: [&Key; 29] = [
    keys::MEMORY_MB, keys::MAX_CONNECTIONS, keys::PROTOCOL, keys::EXPIRATION, keys::TEMP_DIR, keys::FILE_DIR, keys::S3_DIR, keys::GCS_DIR,
    keys::MEMORY_STORE_MB, keys::STORE_TIMEOUT, keys::S3_REGION, keys::S3_ENDPOINT, keys::S3_ACCESS_KEY, keys::S3_SECRET_KEY,
    keys::GCS_KEY_FILE, keys::GCS_ENDPOINT, keys::GCS_TOKEN, keys::INSTANCE_CREDENTIALS, keys::SWEEP_PERIOD, keys::SWEEP_DELAY,
    keys::BROKER_ID, keys::BROKER_HOST, keys::DRAIN_DELAY, keys::DRAIN_TIMEOUT, keys::LOG_FORMAT, keys::PROXY_HEALTH_PERIOD,
    keys::PROXY_TIMEOUT, keys::SWEEP_TOKEN_URL, keys::ALLOW_ANONYMOUS,
];

pub(crate) struct Generation {
    pub settings: Settings,
    pub users: Users,
    pub tls: Option<Arc<ServerConfig>>,
    /// The proxy has none.
    pub broker: Option<Broker>,
}

/// Reads the settings from wherever they came from.
pub(crate) type Loader = Box<dyn Fn() -> Result<Settings> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Live(Arc<Shared>);

struct Shared {
    current: RwLock<Arc<Generation>>,
    load: Loader,

    /// The current settings with the changes that have been posted since. It is held while either is replaced.
    in_force: tokio::sync::Mutex<Settings>,
}

impl Generation {
    fn new(settings: &Settings, broker: Option<Broker>) -> Result<Self> {
        Ok(Self {
            settings: settings.clone(),
            users: Users::new(settings)?,
            tls: tls::server_config(settings)?.map(Arc::new),
            broker,
        })
    }
}

impl Live {
    pub fn new(settings: &Settings, broker: Option<Broker>, load: Loader) -> Result<Self> {
        let current = RwLock::new(Arc::new(Generation::new(settings, broker)?));
        Ok(Self(Arc::new(Shared { current, load, in_force: settings.clone().into() })))
    }

    pub fn current(&self) -> Arc<Generation> {
        self.0.current.read().clone()
    }

    pub fn broker(&self) -> Broker {
        self.0.current.read().broker.clone().expect("only a broker's routes and ports ask for it")
    }

    pub fn in_force(&self) -> &tokio::sync::Mutex<Settings> {
        &self.0.in_force
    }

    /// Gives the keys whose changes it left for a restart.
    pub async fn reload(&self) -> Result<Vec<&'static str>> {
        let outcome = self.replace().await;
        metrics::counter!("riffle_reloads_total", "outcome" => if outcome.is_ok() { "ok" } else { "refused" })
            .increment(1);
        match &outcome {
            Ok(left) if left.is_empty() => tracing::info!("reloaded the settings"),
            Ok(left) => {
                tracing::warn!("reloaded the settings, but for these, which need a restart: {}", left.join(", "))
            }
            Err(error) => tracing::error!(error = error.to_string(), "the settings were not reloaded"),
        }
        outcome
    }

    async fn replace(&self) -> Result<Vec<&'static str>> {
        let mut in_force = self.0.in_force.lock().await;
        let (old, mut settings) = (self.current(), (self.0.load)()?);
        let left =
            NEED_A_RESTART.iter().filter(|key| settings.revert(key, &old.settings)).map(|key| key.name).collect();
        let new =
            Generation::new(&settings, old.broker.as_ref().map(|broker| broker.reloaded(&settings)).transpose()?)?;
        if new.tls.is_some() != old.tls.is_some() || new.users.are_checked() != old.users.are_checked() {
            fail!(
                Settings,
                "turning TLS or authentication on or off needs a restart, because of the clients that are connected"
            );
        }

        if let Some(broker) = &new.broker {
            broker.set_quota(&settings).await?;
        }
        (*self.0.current.write(), *in_force) = (Arc::new(new), settings);
        old.broker.iter().for_each(Broker::close_idle_connections);
        Ok(left)
    }

    /// Once this has returned, SIGHUP no longer ends the process.
    pub fn reload_on_hangup(&self) -> Result<()> {
        #[cfg(unix)]
        {
            use tokio::signal::unix::{SignalKind, signal};
            let mut hangups = signal(SignalKind::hangup()).map_err(|error| crate::ErrorKind::Internal.error(error))?;
            let live = self.clone();
            tokio::spawn(async move {
                while hangups.recv().await.is_some() {
                    let _ = live.reload().await;
                }
            });
        }
        Ok(())
    }
}
