//! Settings and credentials. No test here sends a request without a dummy secret and a loopback endpoint.

use object_store::aws::AmazonS3ConfigKey as S3Key;

use super::*;

fn bucket(pairs: &[(&Key, &str)]) -> Result<Bucket> {
    connect::bucket(&settings(pairs), &connect::Environment::new())
}

#[test]
fn a_cloud_store_without_credentials_is_refused_before_it_has_a_client() {
    for (protocol, key, url) in
        [("s3", keys::S3_DIR, "s3://b"), ("gcs", keys::GCS_DIR, "gs://b"), ("file", keys::FILE_DIR, "gs://b")]
    {
        assert_fails(
            bucket(&[(keys::PROTOCOL, protocol), (key, url)]),
            ErrorKind::Settings,
            keys::INSTANCE_CREDENTIALS.name,
        );
    }
    let half = [(keys::PROTOCOL, "s3"), (keys::S3_DIR, "s3://b"), (keys::S3_ACCESS_KEY, "dummy")];
    assert_fails(bucket(&half), ErrorKind::Settings, "must be set together");
}

#[test]
fn settings_win_over_the_environment() {
    let environment = [
        ("AWS_ACCESS_KEY_ID", "inherited"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_SESSION_TOKEN", "dummy"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
    ];
    let environment = environment.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let chosen = |pairs: &[(&Key, &str)]| {
        let builder = crate::store::cloud::s3::builder("b", &settings(pairs), &environment).unwrap();
        let keys = [S3Key::AccessKeyId, S3Key::Token, S3Key::Region, S3Key::S3Endpoint];
        keys.map(|key| builder.get_config_value(&key).unwrap_or_default())
    };
    assert_eq!(chosen(&[]), ["inherited", "dummy", "eu-west-1", "http://127.0.0.1:1"]);
    let own = [
        (keys::S3_ACCESS_KEY, "own"),
        (keys::S3_SECRET_KEY, "dummy"),
        (keys::S3_REGION, "us-west-2"),
        (keys::S3_ENDPOINT, "http://127.0.0.1:2"),
    ];
    assert_eq!(chosen(&own), ["own", "", "us-west-2", "http://127.0.0.1:2"]);
}

#[test]
fn a_bad_data_directory_is_refused_by_name_without_its_password() {
    assert_fails(bucket(&[(keys::PROTOCOL, "S3")]), ErrorKind::Settings, keys::S3_DIR.name);
    assert_fails(bucket(&[(keys::PROTOCOL, "gcs"), (keys::GCS_DIR, "s3://b")]), ErrorKind::Settings, "gs://BUCKET");
    for url in ["hdfs://node/dir", "file://relative/dir", "s3://user:hunter2@b/dir", "s3://b?key=hunter2", "s3:///dir"]
    {
        let error = bucket(&[(keys::PROTOCOL, "file"), (keys::FILE_DIR, url)]).err().unwrap().to_string();
        assert!(error.contains(keys::FILE_DIR.name) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_file_store_takes_a_path_a_url_or_the_temporary_directory() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().canonicalize().unwrap().join("query results");
    let url = url::Url::from_file_path(&path).unwrap();
    let mut ids = Vec::new();
    for place in [
        (keys::FILE_DIR, path.to_str().unwrap()),
        (keys::FILE_DIR, url.as_str()),
        (keys::TEMP_DIR, path.to_str().unwrap()),
    ] {
        let store = Store::open(&settings(&[(keys::PROTOCOL, "file"), place]), origin("one")).await.unwrap();
        let id = write(&store, 1).await.unwrap();
        ids.push(id);
        assert_eq!((store.protocol(), listed(&store).await.len()), ("file", ids.len()));
        assert_eq!(store.metadata(id).await.unwrap().location, format!("{url}/riffle-results/{id}"));
    }
}

#[tokio::test]
async fn a_refused_secret_stops_the_start_and_is_not_shown() {
    let settings = settings(&[
        (keys::PROTOCOL, "gcs"),
        (keys::GCS_DIR, "gs://bucket/dir"),
        (keys::GCS_ENDPOINT, &fake_gcs::start().await),
        (keys::GCS_TOKEN, "hunter2"),
    ]);
    let error = Store::open(&settings, origin("one")).await.err().unwrap().to_string();
    assert!(
        error.contains("gs://bucket/dir") && error.contains("InvalidToken") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn credentials_of_another_kind_are_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"type": "external_account"}"#).unwrap();
    let (place, endpoint) = ((keys::GCS_DIR, "gs://b"), (keys::GCS_ENDPOINT, "http://127.0.0.1:1"));
    let own = [(keys::PROTOCOL, "gcs"), place, endpoint, (keys::GCS_KEY_FILE, file.path().to_str().unwrap())];
    assert_fails(bucket(&own), ErrorKind::Settings, "external_account");
}
