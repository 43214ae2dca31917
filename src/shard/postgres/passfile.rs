//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::PathBuf;

use tokio_postgres::Config;
use tokio_postgres::config::Host;

const DEFAULT_PORT: u16 = 5432;

/// It is read for each new connection, so that a password can be changed in it.
pub(super) async fn password(path: Option<&PathBuf>, config: &Config) -> Option<String> {
    let path = path?;
    let text = tokio::fs::read_to_string(path).await.ok()?;
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&tokio::fs::metadata(path).await.ok()?.permissions()) & 0o077 != 0 {
        tracing::warn!("{} is ignored, because others may read it; give it the mode 0600", path.display());
        return None;
    }
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        _ => config.get_hostaddrs().first().map_or_else(|| "localhost".to_owned(), ToString::to_string),
    };
    let (port, user) = (config.get_ports().first().unwrap_or(&DEFAULT_PORT).to_string(), config.get_user()?);
    find(&text, [&host, &port, config.get_dbname().unwrap_or(user), user])
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let entries = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(fields);
    let is_for = |entry: &Vec<String>| {
        entry.len() > 4 && entry.iter().zip(wanted).all(|(field, own)| field == "*" || field == own)
    };
    entries.into_iter().find(is_for).map(|mut entry| entry.swap_remove(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut chars) = (vec![String::new()], line.chars());
    while let Some(char) = chars.next() {
        let last = fields.len() - 1;
        match char {
            ':' => fields.push(String::new()),
            '\\' => fields[last].push(chars.next().unwrap_or(char)),
            _ => fields[last].push(char),
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_wins() {
        let text = "# db:*:*:*:no\r\n\r\ndb:5433:*:app:other\r\ndb:*:sh\\:op:app:a\\:b\\\\\r\n*:*:*:*:any\r\n";
        assert_eq!(super::find(text, ["db", "5432", "sh:op", "app"]).unwrap(), "a:b\\");
        assert_eq!(super::find(text, ["db", "5432", "shop", "app"]).unwrap(), "any");
    }
}
