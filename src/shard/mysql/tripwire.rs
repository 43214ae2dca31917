//! Statements that tell whether a table's definition has changed, so that what was read of it need not be read again.
//!
//! MySQL prepares a statement anew after any DDL on a table that it names, and a user variable keeps the type that it had
//! when the statement was last prepared. So a statement is prepared while a variable is an integer, which is then made a
//! quarter. The statement reads it as 0 until it is prepared anew. Any server that works otherwise reads a quarter, or
//! NULL, and so seems always to have changed.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};

use super::opening::{Deferred, naming};
use super::{KEPT_STATEMENTS, Link, catalog, failure, params, types};
use crate::Result;
use crate::row::{Batch, Cell};
use crate::sql::{Lasting, Statement};

const LAY: &str = "SET @riffle_tripwire = 0";
const TAUTEN: &str = "SET @riffle_tripwire = 0.25e0";
/// Each has to be opened once more.
pub(super) const MOST_TABLES: usize = 16;
const RETRY_TIME: Duration = Duration::from_secs(60);

/// One connection's, by their statements' texts.
pub(super) struct Tripwires(LruCache<String, Entry>);

enum Entry {
    Laid(Known),
    /// Since then. It cannot be prepared, or its parameters' types make the server prepare it again.
    Unfit(Instant),
}

/// What was read after the statement was prepared.
struct Known {
    /// The connection's count of snapshots by then.
    laid_in: u64,
    fingerprint: Option<String>,
    lasting: Option<String>,
}

/// One run of a statement whose first column is a tripwire.
pub(super) struct Wired {
    pub prepared: mysql_async::Statement,
    text: String,
    known: Known,
    is_new: bool,
    /// The session's check of definitions, while this run is to stand for it.
    deferred: Option<Deferred>,
    /// Known once there is a row.
    is_whole: Option<bool>,
}

impl Default for Tripwires {
    fn default() -> Self {
        Self(LruCache::new(const { NonZeroUsize::new(KEPT_STATEMENTS).unwrap() }))
    }
}

/// Nothing if a tripwire would spare no work. It is the same whether or not the opening has been sent.
fn wired_text(link: &Link, statement: &Statement) -> Option<String> {
    let lasting = statement.lasting.as_deref();
    let is_of_use = statement.takes_column && link.has_tripwires() && (link.deferred.is_some() || lasting.is_some());
    let rest = statement.text.strip_prefix("SELECT ").filter(|_| is_of_use)?;
    let watched = link.watched.iter().flat_map(|names| catalog::defined(names));
    let named = naming(&watched.chain(lasting.iter().flat_map(|lasting| &lasting.tables)).collect::<Vec<_>>());
    let (tag, condition) = (&link.tag, lasting.map_or("1", |lasting| lasting.condition));
    Some(format!("{tag}SELECT @riffle_tripwire = 0 AND {condition} AND NOT {named} AS riffle_tripwire, {rest}"))
}

impl Wired {
    /// Nothing if the statement is to be run as it is.
    pub async fn prepare(link: &mut Link, statement: &Statement) -> Result<Option<Self>> {
        let Some(text) = wired_text(link, statement) else { return Ok(None) };
        if matches!(link.tripwires.0.get(&text), Some(Entry::Unfit(since)) if since.elapsed() < RETRY_TIME) {
            return Ok(None);
        }
        // It is put back only by a run that ends well.
        let (prepared, known, is_new) = match link.tripwires.0.pop(&text) {
            Some(Entry::Laid(known)) => (link.conn.prep(text.as_str()).await.map_err(failure)?, known, false),
            _ => {
                // Until the variable is a quarter again, no wire can be believed.
                let others = std::mem::take(&mut link.tripwires);
                link.script(LAY.to_owned()).await?;
                let prepared = link.conn.prep(text.as_str()).await;
                let fingerprint = link.open_after(TAUTEN).await?;
                link.tripwires = others;
                let Ok(prepared) = prepared else {
                    link.tripwires.0.put(text, Entry::Unfit(Instant::now()));
                    return Ok(None);
                };
                (prepared, Known { laid_in: link.snapshots, fingerprint, lasting: None }, true)
            }
        };
        Ok(Some(Self { prepared, text, known, is_new, deferred: link.deferred.take(), is_whole: None }))
    }

    pub fn inspect(&mut self, row: &Row) {
        if *self.is_whole.get_or_insert_with(|| row.as_ref(0) == Some(&Value::Int(1)))
            && let Some(fingerprint) = &self.known.fingerprint
            && let Some(deferred) = self.deferred.take()
        {
            deferred.report(fingerprint.clone());
        }
    }

    /// The statement's locks last as long as the transaction, so the definitions are still those that it ran with.
    pub async fn finish(mut self, link: &mut Link) -> Result<()> {
        if let Some(deferred) = self.deferred {
            let fingerprint = catalog::read_fingerprint(link, &deferred.names).await?;
            deferred.report(self.known.fingerprint.insert(fingerprint).clone());
        }
        if self.is_whole != Some(false) {
            link.tripwires.0.put(self.text, Entry::Laid(self.known));
            return Ok(());
        }
        if self.is_new {
            link.tripwires.0.put(self.text, Entry::Unfit(Instant::now()));
        }
        link.conn.close(self.prepared).await.map_err(failure)
    }

    /// Runs a statement of few rows.
    pub async fn query(mut self, link: &mut Link, statement: &Statement) -> Result<Batch> {
        let rows: Vec<Row> = link.conn.exec(&self.prepared, params(statement)).await.map_err(failure)?;
        let mut batch = Batch::default();
        for row in &rows {
            self.inspect(row);
            types::push_row(row, 1, &mut batch);
        }
        if let Some(lasting) = &statement.lasting {
            let is_whole = self.is_whole == Some(true);
            let value = match self.known.lasting.clone().filter(|_| is_whole) {
                Some(value) => Some(value),
                None => work_out(link, lasting).await?,
            };
            // The catalog is read in the snapshot, and one that is older than the wire could hide a change from both.
            if is_whole && self.known.laid_in < link.snapshots {
                self.known.lasting.clone_from(&value);
            }
            batch = filled(&batch, lasting, value.as_deref());
        }
        self.finish(link).await.map(|()| batch)
    }
}

/// The LIMIT overrides a client's `sql_select_limit`.
pub(super) async fn work_out(link: &mut Link, lasting: &Lasting) -> Result<Option<String>> {
    let found = link.script(format!("SELECT {} LIMIT 1", lasting.expression)).await?;
    Ok(found.iter().flat_map(Batch::rows).find_map(|row| row.get(0).string()))
}

pub(super) fn filled(rows: &Batch, lasting: &Lasting, value: Option<&str>) -> Batch {
    let (mut batch, value) = (Batch::default(), value.map_or(Cell::Null, |text| Cell::Text(text.as_bytes())));
    for row in rows.rows() {
        batch.push_row(row.cells().enumerate().map(|(at, cell)| if at == lasting.column { value } else { cell }));
    }
    batch
}
