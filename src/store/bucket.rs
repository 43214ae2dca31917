//! Riffle's objects by name, each call under a deadline. No other object can be reached from here.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};

use super::ResultId;
use crate::error::fail;
use crate::settings::keys;
use crate::{Error, ErrorKind, Result};

/// An object in a result's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Lease,
    Segment(u32),
    Manifest,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease => f.write_str("lease"),
            Self::Segment(number) => write!(f, "segment-{number:06}"),
            Self::Manifest => f.write_str("manifest"),
        }
    }
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let segment = text.strip_prefix("segment-").and_then(|number| number.parse().ok()).map(Self::Segment);
        [Self::Lease, Self::Manifest].into_iter().chain(segment).find(|name| name.to_string() == text)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub name: Name,
    pub modified_ms: u64,
}

#[derive(Clone)]
pub(super) struct Bucket {
    pub objects: Arc<dyn ObjectStore>,
    /// The same directory, written without waiting for the disk. A first page waits for its lease, which need not outlive
    /// a crash.
    pub unsynced: Option<Arc<dyn ObjectStore>>,
    /// Holds one folder for each result.
    pub root: Path,
    /// The root as a URL.
    pub url: String,
    /// The root as a directory, if it is on a local disk.
    pub directory: Option<PathBuf>,
    pub timeout: Duration,
    /// Kept out of errors, since a server may quote the request that it refuses.
    pub secrets: Vec<String>,
}

impl Bucket {
    pub fn location(&self, id: ResultId) -> String {
        format!("{}/{id}", self.url)
    }

    pub async fn put(&self, id: ResultId, name: Name, payload: PutPayload) -> Result<()> {
        let objects = self.unsynced.as_ref().filter(|_| name == Name::Lease).unwrap_or(&self.objects);
        if name == Name::Manifest {
            self.call("write to", self.sync_directory()).await?;
        }
        match self.call("write to", objects.put(&self.path(id, name), payload)).await? {
            Some(_) => Ok(()),
            None => fail!(Unavailable, "cannot write to the result store {}: it does not exist", self.url),
        }
    }

    pub async fn get(&self, id: ResultId, name: Name) -> Result<Option<Bytes>> {
        self.call("read", async { self.objects.get(&self.path(id, name)).await?.bytes().await }).await
    }

    /// May give fewer bytes than were asked for.
    pub async fn get_range(&self, id: ResultId, name: Name, range: Range<u64>) -> Result<Option<Bytes>> {
        self.call("read", self.objects.get_range(&self.path(id, name), range)).await
    }

    /// The object's size, if it exists.
    pub async fn size(&self, id: ResultId, name: Name) -> Result<Option<u64>> {
        Ok(self.call("read", self.objects.head(&self.path(id, name))).await?.map(|object| object.size))
    }

    /// The ids that have a folder. On a local disk a folder may be empty.
    pub async fn folders(&self) -> Result<Vec<ResultId>> {
        let listing = self.call("list", self.objects.list_with_delimiter(Some(&self.root))).await?;
        let folders = listing.into_iter().flat_map(|listing| listing.common_prefixes);
        Ok(folders.filter_map(|folder| folder.filename()?.parse().ok()).collect())
    }

    pub async fn list(&self, id: ResultId) -> Result<Vec<Listed>> {
        let folder = self.root.clone().join(id.to_string());
        let objects: Option<Vec<_>> = self.call("list", self.objects.list(Some(&folder)).try_collect()).await?;
        let ours = objects.into_iter().flatten().filter_map(|object| {
            let name = Name::parse(object.location.filename()?)?;
            let modified_ms = object.last_modified.timestamp_millis().try_into().unwrap_or(0);
            (object.location == self.path(id, name)).then_some(Listed { name, modified_ms })
        });
        Ok(ours.collect())
    }

    /// Tries every object, whichever fail. One that is already gone is no failure.
    pub async fn delete(&self, id: ResultId, names: impl IntoIterator<Item = Name>) -> Result<()> {
        let paths: Vec<_> = names.into_iter().map(|name| Ok(self.path(id, name))).collect();
        let outcomes = self.objects.delete_stream(stream::iter(paths).boxed());
        let first_failure = outcomes.fold(Ok(()), async |so_far, outcome| match outcome {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => so_far,
            Err(error) => so_far.and(Err(error)),
        });
        self.call("delete from", first_failure).await.map(drop)
    }

    /// Removes a local folder with its half-written files, which `object_store` neither lists nor deletes.
    /// A folder that changed after `idle_since_ms`, or that holds anything else, stays.
    pub async fn remove_directory(&self, id: ResultId, idle_since_ms: u64) {
        let Some(root) = &self.directory else { return };
        let folder = root.join(id.to_string());
        let remove = move || {
            let changed = folder.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            if changed.as_millis() > idle_since_ms.into() {
                return Ok(());
            }
            for entry in folder.read_dir()?.flatten() {
                if entry.file_name().to_str().is_some_and(is_staging_file) {
                    std::fs::remove_file(entry.path())?;
                }
            }
            std::fs::remove_dir(&folder)
        };
        if let Ok(Ok(Err(error))) = tokio::time::timeout(self.timeout, tokio::task::spawn_blocking(remove)).await {
            tracing::debug!(%id, %error, "a result's directory was not removed");
        }
    }

    /// Makes the folders that came with leases last through a crash.
    async fn sync_directory(&self) -> object_store::Result<()> {
        let Some(root) = self.directory.clone().filter(|_| cfg!(unix)) else { return Ok(()) };
        let synced = tokio::task::spawn_blocking(move || std::fs::File::open(root)?.sync_all()).await?;
        synced.map_err(|error| object_store::Error::Generic { store: "LocalFileSystem", source: error.into() })
    }

    fn path(&self, id: ResultId, name: Name) -> Path {
        self.root.clone().join(id.to_string()).join(name.to_string())
    }

    /// Gives nothing when the object is not there.
    async fn call<T>(&self, verb: &str, request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        match tokio::time::timeout(self.timeout, request).await {
            Ok(Ok(value)) => Ok(Some(value)),
            Ok(Err(object_store::Error::NotFound { .. })) => Ok(None),
            Ok(Err(error)) => Err(self.failure(verb, &error.to_string())),
            Err(_) => Err(self.failure(verb, &format!("no answer in {:?} ({})", self.timeout, keys::STORE_TIMEOUT))),
        }
    }

    fn failure(&self, verb: &str, cause: &str) -> Error {
        // An XML error can quote a session token that was fetched on the way, so only its code is kept.
        let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
        let cause = format!("{}{}", cause.split('<').next().unwrap_or_default(), code.unwrap_or_default());
        let cause = self.secrets.iter().fold(cause, |cause, secret| cause.replace(secret, "*****"));
        ErrorKind::Unavailable.error(format_args!("cannot {verb} the result store {}: {}", self.url, cause.trim_end()))
    }
}

fn is_staging_file(file_name: &str) -> bool {
    file_name.split_once('#').is_some_and(|(name, number)| Name::parse(name).is_some() && number.parse::<u32>().is_ok())
}
