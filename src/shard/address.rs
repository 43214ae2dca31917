//! What a shard's URL says: its engine, its place and its default name.

use std::path::Path;

use crate::Result;
use crate::error::fail;
use crate::settings::{keys, mask_url};
use crate::sql::Dialect;

/// The setting for a `--shard` argument, which is `URL` or `NAME=URL`.
pub(crate) fn setting_for_argument(argument: &str) -> Result<(String, &str)> {
    let argument = argument.trim();
    let (name, url) = match argument.split_once('=') {
        Some((name, url)) if !name.contains([':', '/']) => (name.trim().to_owned(), url.trim()),
        _ if dialect(argument)? == Dialect::Sqlite => (sqlite_path(argument).to_owned(), argument),
        _ => (server_and_database(argument).to_owned(), argument),
    };
    Ok((keys::SHARD.name.replace('*', &name), url))
}

pub(super) fn dialect(url: &str) -> Result<Dialect> {
    Ok(match url.split_once(':').unwrap_or_default().0.to_ascii_lowercase().as_str() {
        "postgres" | "postgresql" => Dialect::Postgres,
        "mysql" | "mariadb" => Dialect::MySql,
        "sqlite" => Dialect::Sqlite,
        "pinot" | "pinot+http" | "pinot+https" => Dialect::Pinot,
        _ => fail!(
            Settings,
            "\"{}\" is not a shard's URL: start it with postgres://, mysql://, mariadb://, sqlite: or pinot://",
            if url.contains("://") { mask_url(url) } else { url.split([':', '=']).next().unwrap_or("").to_owned() }
        ),
    })
}

/// Takes `sqlite:PATH` and `sqlite://PATH`.
pub(super) fn sqlite_path(url: &str) -> &str {
    let path = url.split_once(':').unwrap_or_default().1;
    path.strip_prefix("//").unwrap_or(path)
}

/// Equal for two URLs that certainly reach the same rows. Roles and options can select different schemas.
pub(super) fn place(url: &str) -> Result<String> {
    Ok(match dialect(url)? {
        Dialect::Sqlite => Path::new(sqlite_path(url)).canonicalize().unwrap_or_default().display().to_string(),
        Dialect::Postgres => url.split_once("://").unwrap_or_default().1.to_owned(),
        Dialect::MySql | Dialect::Pinot => server_and_database(url).to_owned(),
    })
}

pub(super) fn server_and_database(url: &str) -> &str {
    let rest = url.split_once("://").unwrap_or_default().1;
    // A password among the options may hold an @ too.
    let rest = ["?password=", "&password="].iter().fold(rest, |rest, option| rest.split(option).next().unwrap_or(rest));
    let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest);
    rest.split('?').next().unwrap_or(rest)
}

/// A URL may hold commas of its own, between hosts or in a password.
pub(super) fn split_list(urls: &str) -> Vec<&str> {
    let starts_url = |at: &usize| {
        urls[at + 1..].trim_start().split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphabetic))
    };
    let ends = urls.match_indices(',').map(|(at, _)| at).filter(starts_url).chain([urls.len()]);
    ends.scan(0, |start, end| Some(urls[std::mem::replace(start, end + 1)..end].trim().trim_end_matches(','))).collect()
}

/// Splits off the options that `is_own` picks, which the driver would refuse or misread.
pub(super) fn take_options(url: &str, is_own: impl Fn(&str) -> bool) -> (String, Vec<(String, String)>) {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let key = |pair: &str| pair.split('=').next().unwrap_or("").to_ascii_lowercase().replace(['-', '_'], "");
    let (own, rest): (Vec<&str>, Vec<&str>) =
        query.split('&').filter(|pair| !pair.is_empty()).partition(|pair| is_own(&key(pair)));
    let value = |pair: &str| {
        percent_encoding::percent_decode_str(pair.split_once('=').unwrap_or_default().1).decode_utf8_lossy().into()
    };
    let url = if rest.is_empty() { base.to_owned() } else { format!("{base}?{}", rest.join("&")) };
    (url, own.into_iter().map(|pair| (key(pair), value(pair))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hold_no_secret() {
        for (argument, name) in [
            ("postgres://app:p@ss=w/rd@db:5432/shop?sslmode=require", "db:5432/shop"),
            ("postgres://app@db/shop?sslmode=require&password=p@ss", "db/shop"),
            ("east = mysql://app:secret@db/shop?a=b", "east"),
            ("sqlite://data/0.db", "data/0.db"),
        ] {
            assert_eq!(setting_for_argument(argument).unwrap().0, format!("riffle.shard.{name}"));
        }
        let error = setting_for_argument("redis://app:secret@db").unwrap_err().to_string();
        assert!(error.contains("postgres://") && !error.contains("secret"), "{error}");
    }
}
