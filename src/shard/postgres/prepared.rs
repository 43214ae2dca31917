//! Runs statements, and keeps prepared those that a connection has run before, so that the server plans them once.
//!
//! Planning a page can take longer than reading it, above all over many logical shards. Most statements are prepared as
//! their transaction ends, so no request waits for that.

use std::pin::pin;

use futures::TryStreamExt;
use futures::future::{join, join_all};
use lru::LruCache;
use parking_lot::Mutex;
use ring::digest::{self, SHA256};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type as PgType;
use tokio_postgres::{Client, RowStream};

use super::{Param, decode, failure};
use crate::Result;
use crate::row::Batch;
use crate::shard::SNAPSHOT_LOST;
use crate::sql::{Plan, Statement};

/// A plan takes some tens of times its text, of the server's memory.
const MOST_TEXT_BYTES: usize = 512 * 1024;

/// `join_all` starts this few in their order, and so before the ROLLBACK.
const MOST_AT_ONCE: usize = 16;

type Key = [u8; 32];

pub(super) struct Runner {
    pub client: Client,
    kept: Mutex<Kept>,
}

struct Kept {
    /// Those that have been run lately. Nothing is kept if this is 0.
    most: usize,
    statements: LruCache<Key, Entry>,
    /// All that this transaction's statements mean by their names, if that is known.
    scope: Option<String>,
    repeated: Vec<(Key, String)>,
    /// Those of scripts that have been dropped here, and not yet on the server.
    evicted: Vec<Key>,
}

struct Entry {
    text_bytes: usize,
    prepared: Option<Prepared>,
}

#[derive(Clone)]
enum Prepared {
    Alone(tokio_postgres::Statement),
    /// The driver hides its statements' names, so these are prepared in SQL.
    InScript,
}

fn name_of(key: &Key) -> String {
    format!("riffle_{}", hex::encode(&key[..16]))
}

impl Runner {
    pub fn new(client: Client, most: usize) -> Self {
        let (repeated, evicted) = Default::default();
        Self { client, kept: Kept { most, statements: LruCache::unbounded(), scope: None, repeated, evicted }.into() }
    }

    /// With none, the statements that read users' tables are planned afresh.
    pub fn set_scope(&self, scope: Option<String>) {
        self.kept.lock().scope = scope;
    }

    /// Every result column must have a built-in type, or the driver's type lookup would wait behind the rows.
    pub async fn start(&self, statement: &Statement) -> Result<RowStream> {
        let params = statement.params.iter().map(Param);
        let Some((key, prepared)) = self.kept.lock().find(statement) else {
            let params = params.map(|param| (param, PgType::UNKNOWN));
            return self.client.query_typed_raw(&statement.text, params).await.map_err(failure);
        };
        self.client.query_raw(&prepared, params).await.map_err(|error| {
            self.forget(&key);
            // A migration has changed the types of its columns.
            let is_outdated = error.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED);
            if is_outdated { failure(error).with_sqlstate(SNAPSHOT_LOST) } else { failure(error) }
        })
    }

    pub async fn query(&self, statement: &Statement) -> Result<Batch> {
        let (mut rows, mut batch) = (pin!(self.start(statement).await?), Batch::default());
        while let Some(row) = rows.try_next().await.map_err(failure)? {
            decode::push_row(&row, &mut batch)?;
        }
        Ok(batch)
    }

    /// How a script is to run a statement that has no parameters and is likely to come again, with its key if that
    /// prepares it. It counts as prepared from now on.
    pub fn in_script(&self, statement: Statement) -> (String, Option<Key>) {
        let mut kept = self.kept.lock();
        let Some(key) = kept.key_of(&statement, "script") else { return (statement.text, None) };
        let name = name_of(&key);
        if kept.statements.get(&key).is_some() {
            return (format!("EXECUTE {name}"), None);
        }
        kept.add(key, Entry { text_bytes: statement.text.len(), prepared: Some(Prepared::InScript) });
        (format!("PREPARE {name} AS {}; EXECUTE {name}", statement.text), Some(key))
    }

    pub fn forget(&self, key: &Key) {
        self.kept.lock().statements.pop(key);
    }

    /// Prepares the statements that came again, under the transaction's own settings, and ends it in the same flight.
    pub async fn roll_back(&self) -> Result<()> {
        self.set_scope(None);
        let (repeated, evicted) = {
            let mut kept = self.kept.lock();
            (std::mem::take(&mut kept.repeated), std::mem::take(&mut kept.evicted))
        };
        let ending = evicted.iter().fold("ROLLBACK".to_owned(), |text, key| text + "; DEALLOCATE " + &name_of(key));
        let prepared = join_all(repeated.iter().map(|(_, text)| self.client.prepare(text)));
        let (prepared, ended) = join(prepared, self.client.batch_execute(&ending)).await;
        let mut kept = self.kept.lock();
        for ((key, _), prepared) in repeated.iter().zip(prepared) {
            if let Some(entry) = kept.statements.peek_mut(key) {
                entry.prepared = prepared.ok().map(Prepared::Alone);
            }
        }
        ended.map_err(failure)
    }
}

impl Kept {
    /// Nothing if it is not to be kept. `usage` keeps apart the ways of running one text.
    fn key_of(&self, statement: &Statement, usage: &str) -> Option<Key> {
        let scope = match statement.plan {
            _ if self.most == 0 || statement.text.len() > MOST_TEXT_BYTES => return None,
            Plan::Fresh => return None,
            Plan::KeptWithTables => self.scope.as_deref()?,
            Plan::Kept => "",
        };
        let mut hash = digest::Context::new(&SHA256);
        [usage, "\0", scope, "\0", &statement.text].iter().for_each(|part| hash.update(part.as_bytes()));
        hash.finish().as_ref().try_into().ok()
    }

    /// Gives it if it is prepared, and otherwise notes that it was run.
    fn find(&mut self, statement: &Statement) -> Option<(Key, tokio_postgres::Statement)> {
        let key = self.key_of(statement, "alone")?;
        match self.statements.get(&key) {
            Some(Entry { prepared: Some(Prepared::Alone(prepared)), .. }) => return Some((key, prepared.clone())),
            Some(_) if self.repeated.len() >= MOST_AT_ONCE || self.repeated.iter().any(|(own, _)| *own == key) => {}
            Some(_) => self.repeated.push((key, statement.text.clone())),
            None => self.add(key, Entry { text_bytes: statement.text.len(), prepared: None }),
        }
        None
    }

    fn add(&mut self, key: Key, entry: Entry) {
        self.statements.put(key, entry);
        let mut held: usize = self.statements.iter().map(|(_, entry)| entry.text_bytes).sum();
        while held > MOST_TEXT_BYTES || self.statements.len() > self.most {
            let Some((key, entry)) = self.statements.pop_lru() else { break };
            self.evicted.extend(matches!(entry.prepared, Some(Prepared::InScript)).then_some(key));
            held -= entry.text_bytes;
        }
    }
}
