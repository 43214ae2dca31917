//! Accepts connections up to a limit, and lets them finish when the process is asked to stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Users;
use crate::settings::keys;
use crate::{ErrorKind, Result, Settings};

/// How long a client may take over a handshake or the head of a request.
pub(crate) const GREETING_TIME: Duration = Duration::from_secs(30);

/// The two steps of stopping.
#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// The process reports that it is not ready, and still serves.
    pub draining: CancellationToken,
    /// No new connection or request is taken.
    pub closing: CancellationToken,
    pub connections: TaskTracker,
}

pub(crate) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    places: Arc<Semaphore>,
}

impl Listener {
    pub async fn bind(address: &str, users: &Users, settings: &Settings) -> Result<Self> {
        let refused = |error| ErrorKind::Settings.error(format_args!("cannot listen on {address}: {error}"));
        let candidates: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(refused)?.collect();
        candidates.iter().try_for_each(|candidate| users.check_address(*candidate))?;
        let socket = TcpListener::bind(&candidates[..]).await.map_err(refused)?;
        let places = Arc::new(Semaphore::new(settings.number(keys::MAX_CONNECTIONS) as usize));
        Ok(Self { address: socket.local_addr().map_err(refused)?, socket, places })
    }

    pub async fn serve<F>(self, shutdown: Shutdown, handle: impl Fn(TcpStream) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        while let Some(accepted) = shutdown.closing.run_until_cancelled(self.socket.accept()).await {
            match (accepted, self.places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => {
                    let _ = stream.set_nodelay(true);
                    let served = handle(stream);
                    shutdown.connections.spawn(async move { (served.await, place) });
                }
                (Ok(_), Err(_)) => tracing::warn!("closed a connection past {}", keys::MAX_CONNECTIONS),
                (Err(error), _) => {
                    // Usually the process is out of file descriptors, which trying at once would not cure.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Shutdown {
    /// Waits for SIGTERM or Ctrl-C, and then for open connections and `settled`. A second signal ends the wait.
    pub async fn when_asked(&self, mut signals: Signals, settings: &Settings, settled: impl Future<Output = ()>) {
        signals.next().await;
        tracing::info!("draining");
        self.draining.cancel();
        let drained = async {
            tokio::time::sleep(settings.duration(keys::DRAIN_DELAY)).await;
            self.closing.cancel();
            self.connections.close();
            let finished = async { (self.connections.wait().await, settled.await) };
            if tokio::time::timeout(settings.duration(keys::DRAIN_TIMEOUT), finished).await.is_err() {
                tracing::warn!("stopping with requests still running ({})", keys::DRAIN_TIMEOUT);
            }
        };
        tokio::select! {
            () = drained => {}
            () = signals.next() => {}
        }
    }
}

/// SIGTERM and Ctrl-C. Once this exists, neither kills the process.
pub(crate) struct Signals(#[cfg(unix)] [tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    pub fn listen() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |kind| signal(kind).map_err(|error| ErrorKind::Internal.error(error));
        Ok(Self([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self())
    }

    pub async fn next(&mut self) {
        let _ = tokio::signal::ctrl_c().await;
    }
}
