//! `riffle serve` and `riffle proxy`.

use clap::Args;

use super::{DEFAULT_ADDRESS, SettingsArgs, ShardArgs, start_logging};
use crate::access::Users;
use crate::broker::{Finding, Upkeep};
use crate::http::{self, Front};
use crate::listen::{Listener, Shutdown, Signals};
use crate::reload::{Live, Loader};
use crate::{Broker, Result, Settings, mywire, pgwire, proxy};

#[derive(Args)]
pub(super) struct Serve {
    #[command(flatten)]
    shards: ShardArgs,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Where to serve PostgreSQL's wire protocol, before PostgreSQL shards
    #[arg(long, value_name = "ADDR")]
    pg_listen: Option<String>,
    /// Where to serve MySQL's wire protocol, before MySQL or MariaDB shards
    #[arg(long, value_name = "ADDR")]
    mysql_listen: Option<String>,
}

/// Where to serve each engine's own protocol.
#[derive(Default)]
pub(super) struct WireAddresses {
    postgres: Option<String>,
    mysql: Option<String>,
}

#[derive(Args)]
pub(super) struct Proxy {
    /// A broker's URL
    #[arg(long, value_name = "URL", required = true)]
    broker: Vec<String>,
    #[command(flatten)]
    settings: SettingsArgs,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let settings = self.shards.load()?;
        start_logging(&settings, "info");
        let load = Box::new(move || self.shards.load());
        let wire = WireAddresses { postgres: self.pg_listen, mysql: self.mysql_listen };
        serve(&settings, load, &self.listen, wire, |url| tracing::info!("serving on {url}")).await
    }
}

impl Proxy {
    pub async fn run(self) -> Result<()> {
        let settings = self.settings.load()?;
        start_logging(&settings, "info");
        let (live, shutdown) =
            (Live::new(&settings, None, Box::new(move || self.settings.load()))?, Shutdown::default());
        live.reload_on_hangup()?;
        let signals = Signals::listen()?;
        let listener = Listener::bind(&self.listen, &live.current().users, &settings).await?;
        let front = Front::new(live, shutdown.clone());
        let routes = proxy::router(&self.broker, &settings)?;
        tracing::info!("proxying on {}://{}", front.scheme(), listener.address);
        tokio::spawn(front.serve(listener, routes));
        shutdown.when_asked(signals, &settings, async {}).await;
        Ok(())
    }
}

/// Runs until it is asked to stop. `announce` is given the URL once requests are taken.
pub(super) async fn serve(
    settings: &Settings,
    load: Loader,
    address: &str,
    wire: WireAddresses,
    announce: impl FnOnce(&str),
) -> Result<()> {
    let (users, shutdown) = (Users::new(settings)?, Shutdown::default());
    let listener = Listener::bind(address, &users, settings).await?;
    let (ip, port) = (listener.address.ip(), listener.address.port());
    let host =
        if ip.is_unspecified() { gethostname::gethostname().to_string_lossy().into_owned() } else { ip.to_string() };
    let (broker, signals) = (Broker::at(settings, &host, port).await?, Signals::listen()?);
    broker.limit_sqlite_heap();
    let live = Live::new(settings, Some(broker), load)?;
    live.reload_on_hangup()?;
    if let Some(address) = &wire.postgres {
        let port = pgwire::Port::new(live.clone(), shutdown.clone())?;
        let listener = Listener::bind(address, &users, settings).await?;
        tracing::info!("serving PostgreSQL's protocol on {}", listener.address);
        tokio::spawn(port.serve(listener));
    }
    if let Some(address) = &wire.mysql {
        let port = mywire::Port::new(live.clone(), shutdown.clone())?;
        let listener = Listener::bind(address, &users, settings).await?;
        tracing::info!("serving MySQL's protocol on {}", listener.address);
        tokio::spawn(port.serve(listener));
    }
    let front = Front::new(live.clone(), shutdown.clone());
    announce(&format!("{}://{}", front.scheme(), listener.address));
    tokio::spawn(front.serve(listener, http::routes(live.clone())));
    let tended = live.clone();
    tokio::spawn(Upkeep::run(move || tended.broker()));
    // A shard that is down must not keep the others' tenants waiting, so this only warns.
    let greeter = live.broker();
    tokio::spawn(async move {
        for finding in greeter.greet_shards().await {
            if let Finding::Warning(text) | Finding::Problem(text) = finding {
                tracing::warn!("{text}");
            }
        }
    });
    shutdown.when_asked(signals, settings, async { live.broker().settle().await }).await;
    live.broker().stop_statements().await;
    Ok(())
}
