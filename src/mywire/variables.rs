//! A client's session variables. Each query sets some anew on the shards, for its own snapshot only.

use std::collections::BTreeMap;
use std::time::Duration;

use super::charset::Charset;
use super::server::Server;
use super::{refusal, sql_mode};
use crate::error::fail;
use crate::settings::parse_duration;
use crate::wire::{Isolation, Port};
use crate::{Query, Result};

const UTC: &str = "+00:00";

/// These are answered here, and start so. A driver that learnt of a shard's `socket` would connect to it instead.
const OWN: [(&str, &str); 13] = [
    ("autocommit", "1"),
    ("max_execution_time", "0"),
    ("max_statement_time", "0"),
    ("net_write_timeout", "60"),
    ("riffle_max_replica_lag", ""),
    ("riffle_max_stale_ms", ""),
    ("riffle_strategy", "auto"),
    ("socket", ""),
    ("sql_auto_is_null", "0"),
    ("sql_select_limit", "18446744073709551615"),
    ("time_zone", UTC),
    ("transaction_isolation", "READ-COMMITTED"),
    ("transaction_read_only", "0"),
];

/// These change what functions give, and go to the shards as they are.
const FOR_SHARDS: [&str; 4] =
    ["default_week_format", "div_precision_increment", "group_concat_max_len", "lc_time_names"];

/// The last five change nothing for a reader.
const FLAGS: [&str; 8] = [
    "autocommit",
    "sql_auto_is_null",
    "transaction_read_only",
    "foreign_key_checks",
    "sql_notes",
    "sql_safe_updates",
    "sql_warnings",
    "unique_checks",
];

/// Only the first three have any effect.
const NUMBERS: [&str; 8] = [
    "lock_wait_timeout",
    "max_execution_time",
    "sql_select_limit",
    "innodb_lock_wait_timeout",
    "interactive_timeout",
    "net_read_timeout",
    "net_write_timeout",
    "wait_timeout",
];

const MAX_VALUE_BYTES: usize = 1024;

#[derive(Clone)]
pub(super) struct Variables<'a> {
    server: &'a Server,
    /// Only `character_set_results` can be NULL.
    values: BTreeMap<String, Option<String>>,
}

/// The name by which a variable is kept.
pub(super) fn usual_name(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    name.strip_prefix("tx_").map_or(name.clone(), |rest| format!("transaction_{rest}"))
}

impl<'a> Variables<'a> {
    pub fn new(server: &'a Server, collation: &str) -> Result<Self> {
        let values = OWN.iter().map(|(name, value)| ((*name).to_owned(), Some((*value).to_owned()))).collect();
        let (mut variables, charset) = (Self { server, values }, Charset::of_collation(collation)?);
        Charset::on_shards(collation)?;
        variables.put("sql_mode", sql_mode::readable(&server.sql_mode));
        variables.put("collation_connection", collation);
        for name in ["character_set_client", "character_set_connection", "character_set_results"] {
            variables.put(name, charset.name());
        }
        Ok(variables)
    }

    /// Nothing if only a shard knows.
    pub fn known(&self, name: &str) -> Option<Option<&str>> {
        self.values.get(name).map(Option::as_deref)
    }

    /// As SHOW VARIABLES has it.
    pub fn shown(&self, name: &str) -> Option<&str> {
        let name = usual_name(name);
        Some(match self.known(&name)?.unwrap_or_default() {
            "0" if FLAGS.contains(&name.as_str()) => "OFF",
            "1" if FLAGS.contains(&name.as_str()) => "ON",
            value => value,
        })
    }

    fn text(&self, name: &str) -> &str {
        self.known(name).flatten().unwrap_or_default()
    }

    fn put(&mut self, name: &str, value: impl Into<String>) {
        self.values.insert(name.to_owned(), Some(value.into()));
    }

    pub fn autocommits(&self) -> bool {
        self.text("autocommit") == "1"
    }

    pub fn isolation(&self) -> Isolation {
        Isolation::named(self.text("transaction_isolation")).unwrap_or_default()
    }

    /// `which` is `client`, `connection` or `results`. Results that are not to be converted are as the shards sent them.
    pub fn charset(&self, which: &str) -> Charset {
        Charset::named(self.text(&format!("character_set_{which}"))).unwrap_or(Charset::Utf8mb4)
    }

    /// The character set of the text that a cast makes, unless it is that of the shards' sessions.
    pub fn cast_charset(&self) -> Result<Option<Charset>> {
        let (charset, collation) = (self.charset("connection"), self.text("collation_connection"));
        let rules = |collation| str::split_once(collation, '_').map(|(_, rules)| rules);
        if charset != Charset::Utf8mb4 && rules(collation) != rules(self.server.default_collation(charset)) {
            fail!(
                Unsupported,
                "Riffle cannot cast to text of {collation}; name a character set, or connect with utf8mb4"
            );
        }
        Ok(Some(charset).filter(|charset| *charset != Charset::Utf8mb4))
    }

    /// Refuses a call that would show that the shards' sessions have another character set.
    pub fn check_call(&self, function: &str) -> Result<()> {
        let charset = self.charset("connection");
        let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(function));
        let has_foreign_names =
            !matches!(self.text("lc_time_names"), "" | "en_US") && charset.most_bytes_per_char() == 1;
        if charset != Charset::Utf8mb4 && is_among(&["charset", "collation", "weight_string"])
            || has_foreign_names && is_among(&["date_format", "dayname", "from_unixtime", "monthname"])
        {
            fail!(Unsupported, "{function}() would not give what it does in {}; connect with utf8mb4", charset.name());
        }
        Ok(())
    }

    /// The id that marks a column of text.
    pub fn result_collation(&self) -> Option<u16> {
        let (charset, own) = (self.charset("results"), self.text("collation_connection"));
        let own = Charset::of_collation(own).is_ok_and(|its| its == charset).then_some(own);
        own.and_then(|own| self.server.collation_id(own))
            .or(self.server.collation_id(self.server.default_collation(charset)))
    }

    pub fn query(&self, sql: &str) -> Query {
        let collation = Charset::on_shards(self.text("collation_connection")).ok();
        let modes = sql_mode::on_shards(self.text("sql_mode"));
        // Over HTTP, groups are not checked, whatever the server's mode is.
        let is_servers = modes == sql_mode::on_shards(&self.server.sql_mode);
        let zone = Some(self.text("time_zone")).filter(|zone| *zone != UTC && zone.starts_with(['+', '-']));
        let changed = [
            ("collation_connection", collation.filter(|own| *own != self.server.collation)),
            ("sql_mode", (!is_servers || modes.contains("ONLY_FULL_GROUP_BY")).then_some(modes)),
            ("time_zone", zone.map(str::to_owned)),
        ];
        let given = FOR_SHARDS.map(|name| (name, self.values.get(name).cloned().flatten()));
        let seconds = |name| self.text(name).parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let millis = |name| self.text(name).parse().ok().map(Duration::from_millis);
        let lag = Some(self.text("riffle_max_replica_lag")).filter(|lag| !lag.is_empty());
        Query {
            session: changed
                .into_iter()
                .chain(given)
                .filter_map(|(name, value)| Some((name.to_owned(), value?)))
                .collect(),
            strategy: self.text("riffle_strategy").parse().ok(),
            max_stale: millis("riffle_max_stale_ms"),
            options: lag.map(|lag| ("maxReplicaLag".to_owned(), lag.to_owned())).into_iter().collect(),
            lock_timeout: seconds("lock_wait_timeout"),
            timeout: [millis("max_execution_time"), seconds("max_statement_time")]
                .into_iter()
                .flatten()
                .filter(|limit| !limit.is_zero())
                .min(),
            default_limit: self.text("sql_select_limit").parse().ok().filter(|limit| *limit < i64::MAX as u64),
            ..Query::new(sql)
        }
    }

    pub async fn set_default(&mut self, port: &Port, name: &str) -> Result<()> {
        match Self::new(self.server, &self.server.collation)?.values.remove(name) {
            Some(value) => self.set(port, name, value.as_deref()).await,
            None if FLAGS.iter().chain(&NUMBERS).chain(&FOR_SHARDS).any(|known| *known == name) => {
                self.values.remove(name);
                Ok(())
            }
            None => Err(unknown(name)),
        }
    }

    pub async fn set(&mut self, port: &Port, name: &str, value: Option<&str>) -> Result<()> {
        let invalid =
            || refusal((1231, "42000"), format_args!("{name} cannot be set to {:.40}", value.unwrap_or("NULL")));
        let value = match value.map(str::to_ascii_lowercase).as_deref() {
            None | Some("binary") if name == "character_set_results" => {
                self.values.insert(name.to_owned(), None);
                return Ok(());
            }
            _ => value.filter(|value| value.len() <= MAX_VALUE_BYTES).ok_or_else(invalid)?,
        };
        let (word, before) = (value.to_ascii_lowercase(), self.query("").session);
        let value = match name {
            "character_set_client" | "character_set_results" => Charset::named(value)?.name().to_owned(),
            "character_set_connection" => {
                self.put("collation_connection", self.server.default_collation(Charset::named(value)?));
                Charset::named(value)?.name().to_owned()
            }
            "collation_connection" if word.chars().all(|char| char.is_ascii_alphanumeric() || char == '_') => {
                Charset::on_shards(&word)?;
                self.put("character_set_connection", Charset::of_collation(&word)?.name());
                word
            }
            "sql_mode" => sql_mode::checked(value)?,
            "time_zone" => self.checked_zone(value)?,
            "transaction_isolation" => Isolation::named(value)?.name().to_uppercase().replace(' ', "-"),
            "riffle_strategy" => value.parse::<crate::Strategy>()?.to_string(),
            "riffle_max_stale_ms" if value.parse::<u64>().is_ok() => word,
            "riffle_max_replica_lag" if parse_duration(value).is_some() => word,
            "riffle_max_stale_ms" | "riffle_max_replica_lag" if value.is_empty() => word,
            "max_statement_time" if value.parse::<f64>().is_ok_and(|seconds| seconds >= 0.0) => word,
            "collation_connection" | "riffle_max_stale_ms" | "riffle_max_replica_lag" | "max_statement_time" => {
                return Err(invalid());
            }
            _ if FLAGS.contains(&name) => match word.as_str() {
                "0" | "off" | "false" => "0".to_owned(),
                "1" | "on" | "true" if name != "sql_auto_is_null" => "1".to_owned(),
                _ => return Err(invalid()),
            },
            _ if NUMBERS.contains(&name) => value.parse::<u64>().map_err(|_| invalid())?.to_string(),
            _ if FOR_SHARDS.contains(&name) => value.to_owned(),
            _ => return Err(unknown(name)),
        };
        self.put(name, value);
        let check = self.query(&format!("SELECT @@{name}"));
        let is_listed = name == "collation_connection"
            && Charset::on_shards(self.text(name)).is_ok_and(|own| self.server.collation_id(&own).is_some());
        if check.session != before && !is_listed && name != "character_set_connection" {
            let shown = port.ask(&check).await?.concat().pop().flatten();
            shown.filter(|_| FOR_SHARDS.contains(&name)).into_iter().for_each(|shown| self.put(name, shown));
        }
        Ok(())
    }

    /// Where the clocks go back, two instants have one local time, and a TIMESTAMP could be neither merged nor sought.
    fn checked_zone(&self, zone: &str) -> Result<String> {
        let is_utc = ["utc", "etc/utc", "gmt"].iter().any(|name| name.eq_ignore_ascii_case(zone))
            || (zone.eq_ignore_ascii_case("system") && self.server.is_in_utc);
        if !is_utc && !zone.starts_with(['+', '-']) {
            fail!(
                Unsupported,
                "the time zone {zone:.40} may repeat an hour, so its pages could be out of order; give an offset, such as '+01:00'"
            );
        }
        Ok(zone.to_owned())
    }
}

fn unknown(name: &str) -> crate::Error {
    refusal((1193, "HY000"), format_args!("the variable {name:.64} cannot be set through Riffle"))
}
