//! The cloud stores' clients. One is built only once its credentials are known, because one with none would ask the
//! instance metadata service.

#[cfg(feature = "gcs")]
mod gcs;
#[cfg(feature = "s3")]
pub(super) mod s3;

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
#[cfg(any(feature = "s3", feature = "gcs"))]
use object_store::{BackoffConfig, RetryConfig};
use url::Url;

use super::connect::{Environment, is_bare, unusable};
use crate::error::fail;
use crate::settings::keys::{self, Key};
use crate::settings::mask_url;
use crate::{Error, Result, Settings};

#[cfg_attr(not(any(feature = "s3", feature = "gcs")), expect(unused_variables))]
pub(super) fn client(
    scheme: &str,
    bucket: &str,
    settings: &Settings,
    environment: &Environment,
) -> Result<Arc<dyn ObjectStore>> {
    crate::tls::provider();
    match scheme {
        #[cfg(feature = "s3")]
        "s3" => Ok(Arc::new(s3::builder(bucket, settings, environment)?.build().map_err(unusable)?)),
        #[cfg(feature = "gcs")]
        "gs" => Ok(Arc::new(gcs::builder(bucket, settings, environment)?.build().map_err(unusable)?)),
        _ if ["s3", "gs"].contains(&scheme) => {
            fail!(Settings, "this build of Riffle lacks the Cargo feature for {scheme}://")
        }
        _ => fail!(Settings, "{scheme}:// is not a store; use a path, file://, s3:// or gs://"),
    }
}

/// The library's own policy would keep a page waiting for three minutes.
#[cfg(any(feature = "s3", feature = "gcs"))]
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

fn no_credentials(choices: &str) -> Error {
    let instance = keys::INSTANCE_CREDENTIALS;
    unusable(format_args!("the store has no credentials; set {choices}, or {instance}=true to use the machine's role"))
}
