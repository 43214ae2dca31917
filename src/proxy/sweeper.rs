//! The job of Pinot's controller: telling every broker, periodically, to delete its expired results.

use std::path::{Path, PathBuf};

use axum::http::{HeaderValue, Method, header};
use url::Url;

use super::every;
use super::fleet::Fleet;
use super::message::Outgoing;
use crate::error::fail;
use crate::settings::{keys, mask_url};
use crate::store::Schedule;
use crate::{ErrorKind, Result, Settings};

pub(super) struct Sweeper {
    schedule: Schedule,
    token_file: Option<PathBuf>,
}

impl Sweeper {
    pub fn new(settings: &Settings) -> Result<Self> {
        let token_file = settings.text(keys::SWEEP_TOKEN_URL).map(file_path).transpose()?;
        Ok(Self { schedule: Schedule::from_settings(settings), token_file })
    }

    /// Runs until it is dropped.
    pub async fn run(&self, fleet: &Fleet) {
        tokio::time::sleep(self.schedule.delay).await;
        loop {
            match self.sweep(fleet).await {
                Ok(()) => tracing::debug!("swept the brokers"),
                Err(error) => tracing::warn!(%error, "the sweep of the brokers was incomplete"),
            }
            tokio::time::sleep(self.schedule.period).await;
        }
    }

    async fn sweep(&self, fleet: &Fleet) -> Result<()> {
        let mut request = Outgoing::new(Method::DELETE, "/responseStore");
        // Read each time, because Kubernetes rotates such files.
        if let Some(path) = &self.token_file {
            request.headers.insert(header::AUTHORIZATION, authorization(path).await?);
        }
        let status = every::sweep(fleet, request).await?.status();
        if !status.is_success() {
            fail!(Forbidden, "the brokers answered {status}; {} must hold an admin's token", keys::SWEEP_TOKEN_URL);
        }
        Ok(())
    }
}

fn file_path(url: &str) -> Result<PathBuf> {
    match Url::parse(url).ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok()) {
        Some(path) => Ok(path),
        None => fail!(Settings, "{} is \"{}\", but should be file:///PATH", keys::SWEEP_TOKEN_URL, mask_url(url)),
    }
}

/// The file holds a bare token, or a whole header value.
async fn authorization(path: &Path) -> Result<HeaderValue> {
    let unusable = |cause: &dyn std::fmt::Display| ErrorKind::Settings.error(cause).at(path.display());
    let text = tokio::fs::read_to_string(path).await.map_err(|error| unusable(&error))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let scheme = if token.starts_with("Bearer ") || token.starts_with("Basic ") { "" } else { "Bearer " };
    let mut value = HeaderValue::try_from(format!("{scheme}{token}")).map_err(|error| unusable(&error))?;
    value.set_sensitive(true);
    Ok(value)
}
