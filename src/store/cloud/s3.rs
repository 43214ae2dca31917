//! Amazon S3, and the stores that speak its protocol.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::{ClientConfigKey, ClientOptions};

use super::{is_plain_http, no_credentials, retries};
use crate::error::fail;
use crate::settings::keys;
use crate::store::connect::Environment;
use crate::{Result, Settings};

pub(in crate::store) fn builder(
    bucket: &str,
    settings: &Settings,
    environment: &Environment,
) -> Result<AmazonS3Builder> {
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
