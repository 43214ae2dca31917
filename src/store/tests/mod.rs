//! The store's tests, and the small world that they share: brokers on one bucket, with one clock and injected faults.

mod cells;
mod cleaners;
mod contract;
mod fake_gcs;
mod faults;
mod faulty;
mod format;
mod opening;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use faulty::Faulty;
use futures::TryStreamExt;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::bucket::{Bucket, Name};
use super::{Block, Columnar, Header, Origin, ResultId, Slice, Store, Writer, connect};
use crate::row::Kind;
use crate::settings::keys::{self, Key};
use crate::{Column, ErrorKind, Result, Settings};

const HOUR: Duration = Duration::from_secs(3600);
/// About this many of `row`'s rows take a mebibyte, compressed or not.
const ROWS_PER_MB: u64 = 1040;

struct World {
    settings: Settings,
    bucket: Bucket,
    faults: Arc<Faulty>,
    now_ms: Arc<AtomicU64>,
}

impl World {
    fn new(pairs: &[(&Key, &str)]) -> Self {
        let settings = settings(pairs);
        let mut bucket = connect::bucket(&settings, &connect::Environment::new()).unwrap();
        let faults = Arc::new(Faulty::new(bucket.objects));
        bucket.objects = faults.clone();
        // The clock starts at the real time because the stores date their objects themselves.
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        Self { settings, bucket, faults, now_ms: Arc::new(now_ms.into()) }
    }

    fn on_disk(directory: &tempfile::TempDir) -> Self {
        Self::new(&[(keys::PROTOCOL, "file"), (keys::FILE_DIR, directory.path().to_str().unwrap())])
    }

    /// A broker with no cleaners running.
    fn broker(&self, name: &str) -> Store {
        let now_ms = self.now_ms.clone();
        Store::new(self.bucket.clone(), &self.settings, origin(name), Arc::new(move || now_ms.load(Ordering::SeqCst)))
    }

    fn advance(&self, time: Duration) {
        self.now_ms.fetch_add(time.as_millis() as u64, Ordering::SeqCst);
    }

    async fn stored_bytes(&self) -> u64 {
        let objects: Vec<_> = self.faults.inner.list(Some(&self.bucket.root)).try_collect().await.unwrap();
        objects.iter().map(|object| object.size).sum()
    }

    async fn assert_empty(&self) {
        assert_eq!(self.stored_bytes().await, 0);
        assert_eq!(self.bucket.folders().await.unwrap(), []);
    }

    /// Leaves what a broker would that was killed before its manifest.
    async fn crash(&self, name: &str) -> ResultId {
        let id = ResultId::random();
        self.broker(name).shared.put_lease(id, u64::MAX).await.unwrap();
        self.bucket.put(id, Name::Segment(0), "rows".into()).await.unwrap();
        id
    }
}

fn settings(pairs: &[(&Key, &str)]) -> Settings {
    let mut settings = Settings::new();
    for (key, value) in pairs {
        settings.set(key.name, value).unwrap();
    }
    settings
}

fn origin(name: &str) -> Origin {
    Origin { id: name.into(), host: "localhost".into(), port: 8099 }
}

fn header() -> Header {
    let columns = vec![Column::new("noise", Kind::Bytes, "bytea")];
    Header { id: ResultId::random(), owner: None, columns, summary: json!({}), private: false, sql: None }
}

/// Up to 2,000 bytes that do not compress. Some rows are empty.
fn row(number: u64) -> Vec<u8> {
    let mut bytes = vec![0; (number * 8 % 21 * 100) as usize];
    SmallRng::seed_from_u64(number).fill_bytes(&mut bytes);
    bytes
}

async fn append(writer: &mut Writer, rows: Range<u64>) -> Result<()> {
    let mut block = Block::default();
    for number in rows {
        block.push_with(|out| out.extend_from_slice(&row(number)));
        if block.is_full() {
            writer.append(std::mem::take(&mut block)).await?;
        }
    }
    writer.append(block).await
}

/// A result whose first rows are written, and that is not finished.
async fn start(store: &Store, rows: u64) -> Result<(ResultId, Writer)> {
    let header = header();
    let (id, mut writer) = (header.id, store.begin(header).await?);
    append(&mut writer, 0..rows).await?;
    Ok((id, writer))
}

async fn write(store: &Store, rows: u64) -> Result<ResultId> {
    let (id, writer) = start(store, rows).await?;
    writer.finish(json!({})).await.map(|_| id)
}

async fn listed(store: &Store) -> Vec<ResultId> {
    store.list().await.unwrap().iter().map(|metadata| metadata.header.id).collect()
}

#[track_caller]
fn assert_rows(slice: &Slice, rows: Range<u64>) {
    assert_eq!(slice.len(), rows.clone().count(), "rows {rows:?}");
    assert!(slice.rows().eq(rows.clone().map(row)), "rows {rows:?} differ");
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().expect("it should have failed");
    assert!(error.kind() == kind && error.to_string().contains(words), "wanted {kind:?} \"{words}\", got {error:?}");
}

#[track_caller]
fn assert_gone<T>(outcome: Result<T>) {
    assert_fails(outcome, ErrorKind::NotFound, "not found");
}

/// Lets background tasks run until `reached`.
async fn eventually(reached: impl AsyncFn() -> bool) {
    let poll = async {
        while !reached().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.expect("it never happened");
}
