//! Opens a shard's file, and tells when it has changed or been replaced.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rusqlite::{Connection as Database, OpenFlags};

use super::failure;
use crate::error::fail;
use crate::{ErrorKind, Result};

/// Differs when another file has taken the path.
pub(super) type Identity = (u64, Option<SystemTime>);

pub(super) struct File {
    path: PathBuf,
    /// `data_version` is comparable only on one connection, so this one reads it for all.
    watcher: Mutex<Option<(Database, Identity, u64)>>,
}

impl File {
    pub fn new(path: &str) -> Result<Self> {
        let file = Self { path: path.into(), watcher: Mutex::default() };
        if !file.path.is_file() {
            fail!(Settings, "there is no SQLite file at \"{path}\"");
        }
        let (database, _) = file.open().map_err(|error| ErrorKind::Settings.error(error))?;
        match database.query_row("PRAGMA encoding", [], |row| row.get::<_, String>(0)) {
            // The order of UTF-16 bytes is not that of the UTF-8 which the broker compares.
            Ok(encoding) if encoding != "UTF-8" => fail!(Settings, "\"{path}\" is in {encoding}, and must be in UTF-8"),
            Err(error) if error.sqlite_error_code() != Some(rusqlite::ErrorCode::DatabaseBusy) => {
                fail!(Settings, "cannot read \"{path}\": {error}")
            }
            _ => Ok(file),
        }
    }

    pub fn open(&self) -> Result<(Database, Identity)> {
        let Some(identity) = self.identity() else { fail!(Unavailable, "its file {} is gone", self.path.display()) };
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Ok((Database::open_with_flags(&self.path, flags).map_err(failure)?, identity))
    }

    pub fn identity(&self) -> Option<Identity> {
        let metadata = self.path.metadata().ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Some((inode, metadata.created().ok()))
    }

    /// Changes with every commit. Gives nothing if that cannot be told right now.
    pub fn version(&self, identity: Identity) -> Option<String> {
        let mut watcher = self.watcher.lock();
        if watcher.as_ref().is_none_or(|(_, watched, _)| *watched != identity) {
            let (database, opened) = self.open().ok()?;
            // A waiting writer may itself be waiting for the caller's snapshot.
            database.busy_timeout(Duration::ZERO).ok()?;
            *watcher = Some((database, opened, rand::random()));
        }
        let (database, _, epoch) = watcher.as_ref().filter(|(_, watched, _)| *watched == identity)?;
        let version: i64 = database.query_row("PRAGMA data_version", [], |row| row.get(0)).ok()?;
        Some(format!("{epoch} {version}"))
    }
}
