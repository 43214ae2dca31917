//! Turns settings into a bucket.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use url::Url;

use super::bucket::Bucket;
use super::cloud;
use crate::error::fail;
use crate::settings::keys;
use crate::settings::mask_url;
use crate::{Error, ErrorKind, Result, Settings};

/// The data directory may hold other things, so Riffle keeps to this folder in it.
const ROOT: &str = "riffle-results";

pub(super) type Environment = BTreeMap<String, String>;

pub(super) fn environment() -> Environment {
    let variables = std::env::vars_os().filter(|(_, value)| !value.is_empty());
    variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
}

pub(super) fn protocol(settings: &Settings) -> &'static str {
    let given = settings.text(keys::PROTOCOL).unwrap_or_default();
    ["file", "s3", "gcs"].into_iter().find(|name| name.eq_ignore_ascii_case(given)).unwrap_or("memory")
}

pub(super) fn bucket(settings: &Settings, environment: &Environment) -> Result<Bucket> {
    let (key, scheme) = match protocol(settings) {
        "file" if settings.is_set(keys::FILE_DIR) => (keys::FILE_DIR, None),
        "file" => (keys::TEMP_DIR, None),
        "s3" => (keys::S3_DIR, Some("s3")),
        "gcs" => (keys::GCS_DIR, Some("gs")),
        _ => return Ok(plain(InMemory::new(), Path::from(ROOT), format!("memory:///{ROOT}"), settings)),
    };
    let place = settings.text(key).unwrap_or_default();
    let url = Url::parse(place).ok().filter(|url| place.contains("://") || url.scheme() == "file");
    if let Some(scheme) = scheme
        && url.as_ref().is_none_or(|url| url.scheme() != scheme)
    {
        fail!(Settings, "{key} must be set to {scheme}://BUCKET/PREFIX");
    }
    let bucket = match url {
        None if !place.contains("://") => local(place.into(), settings),
        Some(url) if is_bare(&url) => at_url(&url, settings, environment),
        _ => fail!(Settings, "{key} is \"{}\", but should be a path, or a URL with no user, ? or #", mask_url(place)),
    };
    bucket.map_err(|error| error.at(key))
}

fn at_url(url: &Url, settings: &Settings, environment: &Environment) -> Result<Bucket> {
    if url.scheme() == "file" {
        let path = url.to_file_path().map_err(|()| unusable("write file:///PATH, with three slashes"))?;
        return local(path, settings);
    }
    let name = url.host_str().ok_or_else(|| unusable("the URL names no bucket"))?;
    let root = Path::from_url_path(url.path()).map_err(unusable)?.join(ROOT);
    let root_url = format!("{}/{ROOT}", url.as_str().trim_end_matches('/'));
    let bucket = plain(cloud::client(url.scheme(), name, settings, environment)?, root, root_url, settings);
    let given = [keys::S3_ACCESS_KEY, keys::S3_SECRET_KEY, keys::GCS_TOKEN].map(|key| settings.text(key));
    let inherited = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
        .map(|variable| environment.get(variable).map(String::as_str));
    Ok(Bucket { secrets: given.into_iter().chain(inherited).flatten().map(str::to_owned).collect(), ..bucket })
}

fn plain(objects: impl ObjectStore, root: Path, url: String, settings: &Settings) -> Bucket {
    let timeout = settings.duration(keys::STORE_TIMEOUT);
    Bucket { objects: Arc::new(objects), unsynced: None, root, url, directory: None, timeout, secrets: Vec::new() }
}

fn local(data_directory: PathBuf, settings: &Settings) -> Result<Bucket> {
    let root = data_directory.join(ROOT);
    let mut private = std::fs::DirBuilder::new();
    // The default directory is under /tmp, where other users of the machine could read the rows.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
    let created = std::fs::create_dir_all(&data_directory).and_then(|()| private.recursive(true).create(&root));
    let root = created.and_then(|()| root.canonicalize()).map_err(|error| unusable(error).at(root.display()))?;
    let files = LocalFileSystem::new_with_prefix(&root).map_err(unusable)?;
    let (unsynced, files) = (Arc::new(files.clone()), files.with_fsync(true));
    let url = Url::from_file_path(&root).expect("a canonical path is absolute").into();
    Ok(Bucket { directory: Some(root), unsynced: Some(unsynced), ..plain(files, Path::default(), url, settings) })
}

/// Whether the URL has no part that could hold a secret. Locations and errors show it.
pub(super) fn is_bare(url: &Url) -> bool {
    url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none()
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Settings.error(cause)
}
