//! A client's run-time parameters. Each query sets them anew on the shards, for its own snapshot only.

use std::collections::BTreeMap;
use std::time::Duration;

use super::refusal;
use crate::settings::parse_duration;
use crate::wire::{Isolation, Port};
use crate::{Query, Result};

/// These change what a query means or shows, and nothing about who runs it or whether it may write.
const FOR_SHARDS: [&str; 15] = [
    "timezone",
    "datestyle",
    "intervalstyle",
    "search_path",
    "extra_float_digits",
    "bytea_output",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "default_text_search_config",
    "row_security",
    "lock_timeout",
    "work_mem",
    "xmlbinary",
    "xmloption",
];

/// These only steer the planner, and so do the names that start with `enable_` or `geqo`, or end with `_cost`.
const PLANNER: [&str; 9] = [
    "constraint_exclusion",
    "cursor_tuple_fraction",
    "effective_cache_size",
    "from_collapse_limit",
    "hash_mem_multiplier",
    "join_collapse_limit",
    "max_parallel_workers_per_gather",
    "plan_cache_mode",
    "synchronize_seqscans",
];

/// These are kept here, with their defaults.
const OWN: [(&str, &str); 19] = [
    ("application_name", ""),
    ("check_function_bodies", "on"),
    ("client_encoding", "UTF8"),
    ("client_min_messages", "notice"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "on"),
    // Riffle relies on a UNION ALL keeping the order of its branches.
    ("enable_parallel_append", "off"),
    ("escape_string_warning", "on"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("jit", "off"),
    ("riffle.max_replica_lag", ""),
    ("riffle.max_stale_ms", ""),
    ("riffle.strategy", "auto"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
    ("synchronous_commit", "on"),
    ("transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
];

/// The server tells the client of these whenever they change.
pub(super) const REPORTED: [&str; 10] = [
    "server_version",
    "server_encoding",
    "integer_datetimes",
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
    "application_name",
    "client_encoding",
    "default_transaction_read_only",
    "standard_conforming_strings",
];

const MAX_PARAMETERS: usize = 100;
const MAX_VALUE_BYTES: usize = 16 << 10;

/// By their names in lower case.
#[derive(Clone, Debug, Default)]
pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// Nothing if only a shard knows.
    pub fn known(&self, name: &str) -> Option<&str> {
        let name = name.to_lowercase();
        self.0.get(&name).map(String::as_str).or(OWN.iter().find(|(own, _)| *own == name).map(|(_, default)| *default))
    }

    /// Takes a value that `checked` gave, or that another `Parameters` holds.
    pub fn put(&mut self, name: &str, value: Option<&String>) {
        match value {
            Some(value) => self.0.insert(name.to_owned(), value.clone()),
            None => self.0.remove(name),
        };
    }

    pub fn given(&self, name: &str) -> Option<&String> {
        self.0.get(name)
    }

    pub fn query(&self, sql: &str) -> Query {
        let for_shards =
            self.0.iter().filter(|(name, _)| is_for_shards(name)).map(|(name, value)| (name.clone(), value.clone()));
        let lag = self.0.get("riffle.max_replica_lag").and_then(|text| milliseconds(text));
        let lag = lag.map(|lag| ("maxReplicaLag".to_owned(), format!("{}ms", lag.as_millis())));
        let application = self.0.get("application_name").map(|name| ("applicationName".to_owned(), name.clone()));
        Query {
            session: for_shards.collect(),
            strategy: self.0.get("riffle.strategy").and_then(|name| name.parse().ok()),
            max_stale: self.0.get("riffle.max_stale_ms").and_then(|text| milliseconds(text)),
            options: lag.into_iter().chain(application).collect(),
            lock_timeout: self.0.get("lock_timeout").and_then(|text| milliseconds(text)),
            timeout: self.0.get("statement_timeout").and_then(|text| milliseconds(text)),
            ..Query::new(sql)
        }
    }

    /// The value as PostgreSQL would show it, or why it cannot be set.
    pub async fn checked(&self, port: &Port, name: &str, value: &str) -> Result<String> {
        if value.len() + name.len() > MAX_VALUE_BYTES || self.0.len() >= MAX_PARAMETERS {
            return Err(refusal(
                "54000",
                format_args!("a session may set {MAX_PARAMETERS} parameters, of {MAX_VALUE_BYTES} bytes each"),
            ));
        }
        let invalid = |expected: &str| {
            refusal("22023", format_args!("invalid value for parameter \"{name}\": \"{value}\"; it must be {expected}"))
        };
        let word = value.to_lowercase().replace(['-', '\''], "");
        match name {
            _ if value.contains('\0') => Err(invalid("free of NUL characters")),
            _ if is_for_shards(name) => {
                let mut tried = self.clone();
                tried.0.insert(name.to_owned(), value.to_owned());
                Ok(tried.ask(port, &[name]).await?.concat())
            }
            "client_encoding" if word == "sql_ascii" => Ok("SQL_ASCII".to_owned()),
            "client_encoding" => {
                ["utf8", "unicode"].contains(&word.as_str()).then(|| "UTF8".to_owned()).ok_or_else(|| invalid("UTF8"))
            }
            "standard_conforming_strings" => (word == "on").then_some(word).ok_or_else(|| invalid("on")),
            "default_transaction_read_only" | "transaction_read_only" => Ok("on".to_owned()),
            "default_transaction_isolation" | "transaction_isolation" => Ok(Isolation::named(value)?.name().to_owned()),
            "riffle.strategy" => Ok(value.parse::<crate::Strategy>()?.to_string()),
            "riffle.max_stale_ms" | "riffle.max_replica_lag" | "statement_timeout" => {
                milliseconds(value).map(|_| value.to_owned()).ok_or_else(|| invalid("a duration"))
            }
            _ if self.known(name).is_some() => Ok(value.to_owned()),
            _ => Err(refusal("0A000", format_args!("the parameter \"{name}\" cannot be set through Riffle"))),
        }
    }

    /// The parameters' values on a shard.
    pub async fn ask(&self, port: &Port, names: &[&str]) -> Result<Vec<String>> {
        let calls: Vec<String> =
            (1..=names.len()).map(|number| format!("pg_catalog.current_setting(${number})")).collect();
        let query =
            names.iter().fold(self.query(&format!("SELECT {}", calls.join(", "))), |query, name| query.param(*name));
        Ok(port.ask(&query).await?.concat().into_iter().flatten().collect())
    }
}

/// Names with a dot are an application's own, as row security policies read.
fn is_for_shards(name: &str) -> bool {
    let steers =
        PLANNER.contains(&name) || name.starts_with("enable_") || name.starts_with("geqo") || name.ends_with("_cost");
    FOR_SHARDS.contains(&name)
        || (steers && OWN.iter().all(|(own, _)| *own != name))
        || (name.contains('.') && !name.starts_with("riffle.") && !name.contains('\0'))
}

fn milliseconds(text: &str) -> Option<Duration> {
    text.trim()
        .parse()
        .ok()
        .map(Duration::from_millis)
        .or_else(|| parse_duration(&text.replace("min", "m").replace(' ', "")))
}

/// The parameters of a startup message, including the `-c name=value` pairs in its `options`.
pub(super) fn from_startup(mut asked: BTreeMap<String, String>) -> Vec<(String, String)> {
    let options = asked.remove("options").unwrap_or_default().replace("\\ ", "\0");
    asked.remove("database");
    let pairs = options
        .split_whitespace()
        .filter_map(|word| word.trim_start_matches("-c").trim_start_matches("--").split_once('='));
    let pairs = pairs.map(|(name, value)| (name.replace('-', "_"), value.replace('\0', " ")));
    pairs.chain(asked).map(|(name, value)| (name.to_lowercase(), value)).collect()
}
