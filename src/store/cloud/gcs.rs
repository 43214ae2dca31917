//! Google Cloud Storage.

use object_store::ClientOptions;
use object_store::gcp::GoogleCloudStorageBuilder;

use super::{is_plain_http, no_credentials, retries};
use crate::error::fail;
use crate::settings::keys;
use crate::store::connect::Environment;
use crate::{Result, Settings};

pub(super) fn builder(
    bucket: &str,
    settings: &Settings,
    environment: &Environment,
) -> Result<GoogleCloudStorageBuilder> {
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
