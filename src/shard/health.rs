//! Tells a slow statement from a dead link, and keeps requests away from a server that has stopped answering.
//!
//! A session that has heard nothing for a while asks the server, on another connection, what its backend is doing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{Connection, Engine};
use crate::settings::keys;
use crate::{Error, ErrorKind, Result};

const QUIET_TIME: Duration = Duration::from_millis(500);
/// A request waits this long for a server that is down, in case it has just come back.
const GRACE_TIME: Duration = Duration::from_millis(200);
const RETRY_TIME: Duration = Duration::from_millis(100);

/// One primary's or replica's.
pub(super) struct Health {
    engine: Arc<dyn Engine>,
    pub connect_timeout: Duration,
    /// Set while it neither takes nor refuses connections.
    is_silent: watch::Sender<bool>,
    last_connect_failed: AtomicBool,
}

/// A connection that is kept for asking. A server shows a backend only to its own role, so each login has one.
#[derive(Default)]
pub(super) struct Prober(Mutex<Option<(Box<dyn Connection>, Instant)>>);

impl Health {
    pub fn new(engine: Arc<dyn Engine>, connect_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            engine,
            connect_timeout,
            is_silent: watch::Sender::new(false),
            last_connect_failed: false.into(),
        })
    }

    pub fn is_down(&self) -> bool {
        self.last_connect_failed.load(Relaxed)
    }

    fn silence(&self) -> Error {
        let (timeout, key) = (self.connect_timeout, keys::CONNECT_TIMEOUT);
        ErrorKind::Unavailable.error(format_args!("it took no connection within {timeout:?} ({key})"))
    }

    pub fn check(&self) -> Result<()> {
        if *self.is_silent.borrow() { Err(self.silence()) } else { Ok(()) }
    }

    pub async fn allow_for_recovery(&self) {
        if self.check().is_err() {
            let _ = timeout(GRACE_TIME, self.is_silent.subscribe().wait_for(|is_silent| !is_silent)).await;
        }
    }

    pub async fn connect(self: &Arc<Self>, engine: &dyn Engine) -> Result<Box<dyn Connection>> {
        self.check()?;
        let outcome = timeout(self.connect_timeout, engine.connect()).await;
        self.last_connect_failed.store(!matches!(outcome, Ok(Ok(_))), Relaxed);
        outcome.unwrap_or_else(|_| {
            if !self.is_silent.send_replace(true) {
                tokio::spawn(Self::await_recovery(Arc::downgrade(self)));
            }
            Err(self.silence())
        })
    }

    /// A refusal is an answer too, and requests get those quickly enough by themselves.
    async fn await_recovery(health: Weak<Self>) {
        while let Some(health) = health.upgrade() {
            if let Ok(outcome) = timeout(health.connect_timeout, health.engine.connect()).await {
                health.last_connect_failed.store(outcome.is_err(), Relaxed);
                health.is_silent.send_replace(false);
                return;
            }
            sleep(RETRY_TIME).await;
        }
    }

    /// Returns only if the link to this backend is dead. `progress` gives nothing while the broker is not listening.
    pub async fn until_dead(
        self: &Arc<Self>,
        engine: &dyn Engine,
        prober: &Prober,
        backend: impl Fn() -> Option<u64>,
        progress: impl Fn() -> Option<u64>,
    ) -> Error {
        let (mut seen, mut waiting_since) = (progress(), None);
        loop {
            sleep(QUIET_TIME).await;
            let now = progress();
            if std::mem::replace(&mut seen, now) != now || now.is_none() {
                waiting_since = None;
                continue;
            }
            match self.is_waiting(engine, prober, backend().unwrap_or(0)).await {
                _ if progress() != seen => waiting_since = None,
                Err(error) => return error,
                Ok(false) => waiting_since = None,
                Ok(true) if waiting_since.get_or_insert_with(Instant::now).elapsed() >= self.connect_timeout => {
                    return ErrorKind::Unavailable.error("its connection has gone silent, though the server is up");
                }
                Ok(true) => {}
            }
        }
    }

    /// Whether the backend is known to wait for its client. It fails only if the server is silent.
    async fn is_waiting(self: &Arc<Self>, engine: &dyn Engine, prober: &Prober, backend: u64) -> Result<bool> {
        let mut kept = prober.0.lock().await;
        self.check()?;
        if let Some((mut connection, _)) = kept.take()
            && let Ok(Ok(is_waiting)) = timeout(QUIET_TIME, connection.is_waiting(backend)).await
        {
            *kept = Some((connection, Instant::now()));
            return Ok(is_waiting);
        }
        match self.connect(engine).await {
            Ok(connection) => *kept = Some((connection, Instant::now())),
            Err(_) => self.check()?,
        }
        Ok(false)
    }
}

impl Prober {
    pub fn close_idle(&self, age: Duration) {
        if let Ok(mut kept) = self.0.try_lock() {
            kept.take_if(|(_, used)| used.elapsed() >= age);
        }
    }

    pub fn is_open(&self) -> bool {
        self.0.try_lock().map_or(true, |kept| kept.is_some())
    }
}
