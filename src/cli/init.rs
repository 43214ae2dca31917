//! `riffle init`.

use std::path::Path;

use clap::Args;

use super::output::print;
use super::progress::Spinner;
use super::{SettingsArgs, ShardArgs};
use crate::Result;
use crate::audit::{Proposal, propose};
use crate::settings::keys;
use crate::shard::setting_for_argument;

/// Settings of these kinds that are given to the command go into the file too.
const KEPT_PREFIXES: [&str; 3] = ["riffle.schemas", "riffle.fleet.", "riffle.table."];

#[derive(Args)]
pub(super) struct Init {
    /// A postgres://, mysql://, mariadb:// or sqlite: URL, with NAME= before it if you like
    #[arg(long, value_name = "URL", required = true, num_args = 1..)]
    shard: Vec<String>,
    /// One setting, such as riffle.schemas, to start from
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Read only the lowest values of each column, and leave every guess commented out
    #[arg(long)]
    sample: bool,
}

impl Init {
    pub async fn run(self) -> Result<()> {
        let shards = named(&self.shard)?;
        let arguments = shards.iter().map(|(name, url)| format!("{name}={url}")).collect();
        let given = ShardArgs { shard: arguments, settings: SettingsArgs { config: None, set: self.set.clone() } };
        let mut proposals = propose(&given.load_without_store()?, self.sample, &Spinner::start()).await?;

        let kept = self.set.iter().filter(|pair| KEPT_PREFIXES.iter().any(|prefix| pair.starts_with(prefix)));
        let kept: Vec<_> = kept
            .filter_map(|pair| pair.split_once('='))
            .map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
            .collect();
        proposals.iter_mut().for_each(|proposal| {
            proposal.lines.retain(|(key, _)| kept.iter().all(|(own, _)| !own.eq_ignore_ascii_case(key)))
        });
        let mut passwords = Vec::new();
        let lines = shards
            .iter()
            .map(|(name, url)| (keys::SHARD.name.replace('*', name), without_password(url, &mut passwords)));
        let lines = lines.chain(kept).collect();
        let mut evidence = "Written by riffle init. A line that is commented out is a guess: `riffle check --data` tests any that you add.".to_owned();
        let variables: Vec<String> = (0..passwords.len()).map(variable).collect();
        evidence.extend(
            (!variables.is_empty())
                .then(|| format!("\nPut the passwords in the environment, as {}.", variables.join(", "))),
        );
        let all = [Proposal { evidence, lines, is_proved: true }].into_iter().chain(proposals);
        print(
            all.filter(|proposal| !proposal.lines.is_empty())
                .map(|proposal| paragraph(&proposal))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        Ok(())
    }
}

/// A shard that was given no name is called after its database or file, if that tells them all apart.
fn named(arguments: &[String]) -> Result<Vec<(String, &str)>> {
    let mut shards = Vec::new();
    for argument in arguments {
        let (key, url) = setting_for_argument(argument)?;
        let name = key[keys::SHARD.name.len() - 1..].to_owned();
        let stem = Path::new(&name).file_stem().map(|stem| stem.to_string_lossy().replace(['*', ':'], ""));
        let short = stem.filter(|stem| url == argument.trim() && !stem.is_empty());
        shards.push((
            short.unwrap_or_else(|| {
                if url.contains('*') && url == argument.trim() { "files".to_owned() } else { name.clone() }
            }),
            name,
            url,
        ));
    }
    let is_clear = (1..shards.len()).all(|at| shards[..at].iter().all(|(short, ..)| *short != shards[at].0));
    let numbered = |(at, (short, name, url)): (usize, (String, String, _))| {
        (if is_clear || short == name { short } else { format!("{short}{}", at + 1) }, url)
    };
    Ok(shards.into_iter().enumerate().map(numbered).collect())
}

fn variable(index: usize) -> String {
    if index == 0 { "RIFFLE_DB_PASSWORD".to_owned() } else { format!("RIFFLE_DB_PASSWORD_{}", index + 1) }
}

/// `passwords` gains those that are new.
fn without_password(url: &str, passwords: &mut Vec<String>) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| *scheme != "sqlite") else {
        return url.to_owned();
    };
    let mut hidden = |password: &str| {
        if password.starts_with("${") && password.ends_with('}') {
            return password.to_owned();
        }
        let index = passwords.iter().position(|known| known == password).unwrap_or(passwords.len());
        passwords.extend((index == passwords.len()).then(|| password.to_owned()));
        format!("${{{}}}", variable(index))
    };
    // An option's value may hold an `@`, and a password may hold a `?`.
    let end = rest.to_ascii_lowercase().find("password=").unwrap_or(rest.len());
    let (credentials, place) = rest[..end].rfind('@').map_or(("", rest), |at| (&rest[..=at], &rest[at + 1..]));
    let credentials = match credentials.strip_suffix('@').and_then(|own| own.split_once(':')) {
        Some((user, password)) => format!("{user}:{}@", hidden(password)),
        None => credentials.to_owned(),
    };
    let option = |part: &str| match part.split_once('=') {
        Some((name, password)) if name.to_ascii_lowercase().ends_with("password") => {
            format!("{name}={}", hidden(password))
        }
        _ => part.to_owned(),
    };
    format!("{scheme}://{credentials}{}", place.split('&').map(option).collect::<Vec<_>>().join("&"))
}

fn paragraph(Proposal { evidence, lines, is_proved }: &Proposal) -> String {
    let escaped = |text: &str, special: &[char]| -> String {
        let one = |char: char| match char {
            _ if char.is_control() => format!("\\u{:04x}", char as u32),
            _ if special.contains(&char) => format!("\\{char}"),
            _ => char.to_string(),
        };
        text.chars().map(one).collect()
    };
    let comments = evidence.lines().map(|line| format!("# {}\n", escaped(line, &[])));
    let mark = if *is_proved { "" } else { "#" };
    comments
        .chain(lines.iter().map(|(key, value)| {
            format!("{mark}{}={}\n", escaped(key, &['\\', ' ', ':', '=']), escaped(value, &['\\']))
        }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_printed() {
        let mut passwords = Vec::new();
        for (url, printed) in [
            (
                "postgres://app:p@s?s@db/shop?sslmode=require",
                "postgres://app:${RIFFLE_DB_PASSWORD}@db/shop?sslmode=require",
            ),
            ("postgres://app@db/shop?password=a@b&x=y", "postgres://app@db/shop?password=${RIFFLE_DB_PASSWORD_2}&x=y"),
            ("mysql://app:p@s?s@db2/shop", "mysql://app:${RIFFLE_DB_PASSWORD}@db2/shop"),
            ("mysql://app:${OWN}@db/shop", "mysql://app:${OWN}@db/shop"),
        ] {
            assert_eq!(without_password(url, &mut passwords), printed);
        }
    }
}
