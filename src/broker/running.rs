//! The queries that are running, on any port, and what is logged of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use sqlparser::tokenizer::Token;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Broker, Summary};
use crate::Result;
use crate::settings::keys;
use crate::sql::{Dialect, lex};
use crate::store::ResultId;

const MOST_LOGGED_CHARS: usize = 2000;

pub(crate) struct Running {
    pub id: ResultId,
    pub sql: String,
    pub user: Option<String>,
    pub application: Option<String>,
    pub started: Instant,
    pub state: Mutex<&'static str>,
    pub rows: AtomicU64,
    pub cancelled: CancellationToken,
    /// A position index has failed it.
    pub(super) avoids_positions: AtomicBool,
    /// The server that has worked longest for it.
    pub(super) slowest: Mutex<(Duration, Arc<str>)>,
}

#[derive(Clone, Default)]
pub(super) struct Registry(Arc<Mutex<BTreeMap<String, Arc<Running>>>>);

/// A query is listed for as long as this is kept.
pub(super) struct Listed<'a>(&'a Registry, String);

impl Registry {
    pub fn list(&self, running: &Arc<Running>) -> Listed<'_> {
        self.0.lock().insert(running.id.to_string(), running.clone());
        Listed(self, running.id.to_string())
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Running {
    pub(super) fn enter(&self, state: &'static str) {
        *self.state.lock() = state;
    }
}

impl Broker {
    pub(crate) fn running(&self) -> Vec<Arc<Running>> {
        self.0.lasting.running.0.lock().values().cloned().collect()
    }

    pub(super) fn log_if_slow(&self, running: &Running, outcome: Result<&Summary, &crate::Error>) {
        let elapsed = running.started.elapsed();
        if elapsed <= self.settings().duration(keys::SLOW_QUERY) {
            return;
        }
        let (busy, shard) = running.slowest.lock().clone();
        metrics::counter!("riffle_slow_queries_total").increment(1);
        tracing::warn!(
            ms = elapsed.as_millis() as u64,
            shape = outcome.ok().map(|summary| summary.shape.as_str()),
            strategy = outcome.ok().map(|summary| summary.strategy.as_str()),
            failed = outcome.err().map(|error| tracing::field::debug(error.kind())),
            rows = running.rows.load(Relaxed),
            slowest_shard = &*shard,
            slowest_shard_ms = busy.as_millis() as u64,
            application = running.application.as_deref(),
            sql = self.loggable(&running.sql),
            "slow query"
        );
    }

    /// Literals and comments may hold personal data or secrets.
    pub(crate) fn loggable(&self, sql: &str) -> String {
        if self.settings().flag(keys::LOG_LITERALS) {
            return sql.chars().take(MOST_LOGGED_CHARS).collect();
        }
        let (mut masked, mut end) = (String::new(), 0);
        for lexeme in lex(self.dialect(), sql).unwrap_or_default().into_iter().take(MOST_LOGGED_CHARS) {
            let written = &sql[lexeme.range.clone()];
            let is_literal = match lexeme.token {
                // SQLite takes a word in double quotes for a string, if no column has that name.
                Token::Word(_) => written.starts_with('"') && self.dialect() == Dialect::Sqlite,
                Token::Placeholder(_) => false,
                _ => written.contains(|char: char| char.is_alphanumeric() || ['\'', '"', '$'].contains(&char)),
            };
            masked.extend([
                if lexeme.range.start > end && end > 0 { " " } else { "" },
                if is_literal { "?" } else { written },
            ]);
            end = lexeme.range.end;
        }
        masked.chars().take(MOST_LOGGED_CHARS).collect()
    }
}
