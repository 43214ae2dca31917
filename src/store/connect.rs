//! Turns settings into a bucket. A cloud client is built only once its credentials are known, because one with none
//! would ask the instance metadata service.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::bucket::Bucket;
use crate::error::fail;
use crate::settings::keys::{self, Key};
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
    crate::tls::provider();
    let bucket = match url.scheme() {
        "s3" => plain(s3(name, settings, environment)?.build().map_err(unusable)?, root, root_url, settings),
        "gs" => plain(gcs(name, settings, environment)?.build().map_err(unusable)?, root, root_url, settings),
        other => fail!(Settings, "{other}:// is not a store; use a path, file://, s3:// or gs://"),
    };
    let given = [keys::S3_ACCESS_KEY, keys::S3_SECRET_KEY, keys::GCS_TOKEN].map(|key| settings.text(key));
    let inherited = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
        .map(|variable| environment.get(variable).map(String::as_str));
    Ok(Bucket { secrets: given.into_iter().chain(inherited).flatten().map(str::to_owned).collect(), ..bucket })
}

fn plain(objects: impl ObjectStore, root: Path, url: String, settings: &Settings) -> Bucket {
    let timeout = settings.duration(keys::STORE_TIMEOUT);
    Bucket { objects: Arc::new(objects), root, url, directory: None, timeout, secrets: Vec::new() }
}

fn local(data_directory: PathBuf, settings: &Settings) -> Result<Bucket> {
    let root = data_directory.join(ROOT);
    let mut private = std::fs::DirBuilder::new();
    // The default directory is under /tmp, where other users of the machine could read the rows.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
    let created = std::fs::create_dir_all(&data_directory).and_then(|()| private.recursive(true).create(&root));
    let root = created.and_then(|()| root.canonicalize()).map_err(|error| unusable(error).at(root.display()))?;
    let files = LocalFileSystem::new_with_prefix(&root).map_err(unusable)?.with_fsync(true);
    let url = Url::from_file_path(&root).expect("a canonical path is absolute").into();
    Ok(Bucket { directory: Some(root), ..plain(files, Path::default(), url, settings) })
}

pub(super) fn s3(bucket: &str, settings: &Settings, environment: &Environment) -> Result<AmazonS3Builder> {
    let timeout = settings.duration(keys::STORE_TIMEOUT);
    let mut builder = AmazonS3Builder::new().with_client_options(ClientOptions::new().with_timeout(timeout));
    let own_keys = [keys::S3_ACCESS_KEY, keys::S3_SECRET_KEY].map(|key| settings.text(key));
    for (variable, value) in environment.iter().filter(|(variable, _)| variable.starts_with("AWS_")) {
        match variable.to_ascii_lowercase().parse() {
            // A session token belongs to the environment's keys.
            Ok(S3Key::Token) if own_keys[0].is_some() => {}
            Ok(key) => builder = builder.with_config(key, value),
            Err(_) => {}
        }
    }
    match own_keys {
        [Some(access), Some(secret)] => builder = builder.with_access_key_id(access).with_secret_access_key(secret),
        [None, None] => {}
        _ => fail!(Settings, "{} and {} must be set together", keys::S3_ACCESS_KEY, keys::S3_SECRET_KEY),
    }
    let sources: [&[S3Key]; 4] = [
        &[S3Key::AccessKeyId, S3Key::SecretAccessKey],
        &[S3Key::WebIdentityTokenFile, S3Key::RoleArn],
        &[S3Key::ContainerCredentialsRelativeUri],
        &[S3Key::ContainerCredentialsFullUri, S3Key::ContainerAuthorizationTokenFile],
    ];
    let known = sources.iter().any(|source| source.iter().all(|key| builder.get_config_value(key).is_some()));
    if !known && !settings.flag(keys::INSTANCE_CREDENTIALS) {
        let (access, secret) = (keys::S3_ACCESS_KEY, keys::S3_SECRET_KEY);
        return Err(no_credentials(&format!("{access} and {secret}, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")));
    }
    if let Some(region) = settings.text(keys::S3_REGION) {
        builder = builder.with_region(region);
    }
    let inherited = [S3Key::S3Endpoint, S3Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    if let Some(endpoint) = settings.text(keys::S3_ENDPOINT).or(inherited.as_deref()) {
        let plain_http = is_plain_http(keys::S3_ENDPOINT, endpoint)?;
        builder = builder
            .with_config(S3Key::S3Endpoint, endpoint)
            .with_config(S3Key::Client(ClientConfigKey::AllowHttp), plain_http.to_string());
    }
    Ok(builder.with_bucket_name(bucket).with_retry(retries(timeout)))
}

fn gcs(bucket: &str, settings: &Settings, environment: &Environment) -> Result<GoogleCloudStorageBuilder> {
    let timeout = settings.duration(keys::STORE_TIMEOUT);
    let mut builder = GoogleCloudStorageBuilder::new().with_bucket_name(bucket).with_retry(retries(timeout));
    if let Some(token) = settings.text(keys::GCS_TOKEN) {
        builder = builder.with_bearer_token(token);
    } else if let Some(key_file) = settings.text(keys::GCS_KEY_FILE) {
        builder = builder.with_service_account_path(readable_credentials(key_file)?);
    } else if let Some(key_file) = environment.get("GOOGLE_APPLICATION_CREDENTIALS") {
        builder = builder.with_application_credentials(readable_credentials(key_file)?);
    } else if !settings.flag(keys::INSTANCE_CREDENTIALS) {
        return Err(no_credentials(&format!("{} or GOOGLE_APPLICATION_CREDENTIALS", keys::GCS_KEY_FILE)));
    }
    let mut options = ClientOptions::new().with_timeout(timeout);
    if let Some(endpoint) = settings.text(keys::GCS_ENDPOINT) {
        options = options.with_allow_http(is_plain_http(keys::GCS_ENDPOINT, endpoint)?);
        builder = builder.with_base_url(endpoint.trim_end_matches('/'));
    }
    Ok(builder.with_client_options(options))
}

/// The library would only say that the file does not parse.
fn readable_credentials(key_file: &str) -> Result<&str> {
    let found = std::fs::read(key_file).ok().and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    let kind = found.as_ref().and_then(|found| found["type"].as_str());
    if let Some(kind) = kind.filter(|kind| !["service_account", "authorized_user"].contains(kind)) {
        fail!(
            Settings,
            "{key_file} holds {kind:.40} credentials, which Riffle cannot exchange for a token; use a service account's key, {} or {}",
            keys::GCS_TOKEN,
            keys::INSTANCE_CREDENTIALS
        );
    }
    Ok(key_file)
}

/// The library's own policy would keep a page waiting for three minutes.
fn retries(timeout: Duration) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 4, retry_timeout: timeout }
}

fn is_plain_http(key: &Key, endpoint: &str) -> Result<bool> {
    match Url::parse(endpoint) {
        Ok(url) if is_bare(&url) && matches!(url.scheme(), "http" | "https") => Ok(url.scheme() == "http"),
        _ => fail!(Settings, "{key} is \"{}\", but should be http(s)://HOST[:PORT]", mask_url(endpoint)),
    }
}

/// Whether the URL has no part that could hold a secret. Locations and errors show it.
fn is_bare(url: &Url) -> bool {
    url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none()
}

fn no_credentials(choices: &str) -> Error {
    let instance = keys::INSTANCE_CREDENTIALS;
    unusable(format_args!("the store has no credentials; set {choices}, or {instance}=true to use the machine's role"))
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Settings.error(cause)
}
