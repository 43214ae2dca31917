//! What the port says of itself, which is what a shard says.

use crate::error::fail;
use crate::{Query, Result, wire};

const FACTS: &str = "SELECT VERSION(), @@global.sql_mode, @@collation_connection, @@system_time_zone";
const COLLATIONS: &str = "SELECT id, collation_name, is_default FROM information_schema.collations
    WHERE id IS NOT NULL AND character_set_name IS NOT NULL";

pub(super) struct Server {
    pub version: String,
    pub sql_mode: String,
    /// That of Riffle's own sessions, and so utf8mb4's default.
    pub collation: String,
    pub is_in_utc: bool,
    /// Each with its id, and whether it is its character set's default.
    collations: Vec<(u16, String, bool)>,
}

impl Server {
    pub async fn ask(port: &wire::Port) -> Result<Self> {
        let facts: Vec<String> = port.ask(&Query::new(FACTS)).await?.concat().into_iter().flatten().collect();
        let Ok([version, sql_mode, collation, zone]) = <[String; 4]>::try_from(facts) else {
            fail!(Unavailable, "the shard did not give its version");
        };
        let read = |row: Vec<Option<String>>| {
            let [id, name, is_default] = <[_; 3]>::try_from(row).ok()?;
            Some((id?.parse().ok()?, name?, is_default.as_deref() == Some("Yes")))
        };
        let collations = port.ask(&Query::new(COLLATIONS)).await?.into_iter().filter_map(read).collect();
        Ok(Self { version, sql_mode, collation, is_in_utc: zone == "UTC", collations })
    }

    /// MariaDB 10 puts an older number first, for the sake of old replicas.
    pub fn greeted_version(&self) -> String {
        format!("{}{}", if self.version.starts_with("10.") && self.is_mariadb() { "5.5.5-" } else { "" }, self.version)
    }

    pub fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    pub fn collation_name(&self, id: u16) -> Option<&str> {
        self.collations.iter().find(|(known, ..)| *known == id).map(|(_, name, _)| name.as_str())
    }

    pub fn collation_id(&self, name: &str) -> Option<u16> {
        self.collations.iter().find(|(_, known, _)| known == name).map(|(id, ..)| *id)
    }

    pub fn default_collation(&self, charset: super::charset::Charset) -> &str {
        let is_it = |(_, name, is_default): &&(u16, String, bool)| {
            *is_default && super::charset::Charset::of_collation(name).is_ok_and(|own| own == charset)
        };
        self.collations.iter().find(is_it).map_or(&self.collation, |(_, name, _)| name)
    }
}
