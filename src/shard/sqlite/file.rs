//! Opens a shard's file, and tells when it has changed or been replaced.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rusqlite::{Connection as Database, OpenFlags};

use super::failure;
use crate::error::fail;
use crate::shard::SNAPSHOT_LOST;
use crate::{ErrorKind, Result};

/// Differs when another file has taken the path.
pub(super) type Identity = (u64, Option<SystemTime>);

/// A file's clock moves in steps, so it may be written again within this time of a write and show no change.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// Differs when the file has been written to. SQLite itself notices only writes that went through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Touch {
    bytes: u64,
    changed: SystemTime,
}

impl Touch {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        // Unlike the time of modification, `cp -p` cannot set this one.
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            SystemTime::UNIX_EPOCH
                + Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?)
        };
        #[cfg(not(unix))]
        let changed = metadata.modified().ok()?;
        Some(Self { bytes: metadata.len(), changed })
    }

    /// Whether any later write is sure to show.
    pub fn is_settled(self) -> bool {
        self.changed.elapsed().unwrap_or_else(|ahead| ahead.duration()) > CLOCK_STEP
    }
}

pub(super) struct File {
    path: PathBuf,
    log_path: PathBuf,
    /// The file that was last opened, and how its write-ahead log then began.
    last_log: Mutex<Option<(Identity, [u8; 32])>>,
    /// `data_version` is comparable only on one connection, so this one reads it for all.
    watcher: Mutex<Option<(Database, Identity, u64)>>,
}

impl File {
    pub fn new(path: &str) -> Result<Self> {
        let log_path = format!("{}-wal", Path::new(path).canonicalize().unwrap_or_default().display()).into();
        let file = Self { path: path.into(), log_path, last_log: Mutex::default(), watcher: Mutex::default() };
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
        self.check_log(identity)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Ok((Database::open_with_flags(&self.path, flags).map_err(failure)?, identity))
    }

    pub fn open_to_write(&self) -> Result<Database> {
        self.identity().into_iter().try_for_each(|identity| self.check_log(identity))?;
        Database::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
            .map_err(failure)
    }

    /// SQLite would apply a replaced file's log to the new one. A log's header holds random salts, which tell it from any other.
    pub fn check_log(&self, identity: Identity) -> Result<()> {
        let mut header = [0; 32];
        // Closing a file drops the process's locks on it, but SQLite keeps none on the log.
        let has_log = std::fs::File::open(&self.log_path).and_then(|mut log| log.read_exact(&mut header)).is_ok();
        let mut last = self.last_log.lock();
        if has_log && last.is_some_and(|(owner, known)| owner != identity && known == header) {
            fail!(
                Unavailable,
                "its file was replaced, but {} is still the old one's; remove that and the -shm file",
                self.log_path.display()
            );
        }
        *last = has_log.then_some((identity, header));
        Ok(())
    }

    pub fn touch(&self) -> Option<Touch> {
        Touch::of(&self.path)
    }

    /// For a snapshot that began at `touch`. Under one, SQLite writes to the file only to move frames from its log.
    pub fn check_not_overwritten(&self, identity: Identity, touch: Option<Touch>) -> Result<()> {
        let has_log = || Touch::of(&self.log_path).is_some_and(|log| log.bytes > 0);
        if self.touch() != touch && self.identity() == Some(identity) && !has_log() {
            return Err(ErrorKind::Execution
                .error("its file was overwritten while it was being read")
                .with_sqlstate(SNAPSHOT_LOST));
        }
        Ok(())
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
        Some(format!("{epoch} {version} {:?}", self.touch().filter(|touch| touch.is_settled())?))
    }
}
