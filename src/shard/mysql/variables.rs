//! A connection's variables. They stay set after a session, since the next most often wants the same.

use mysql_async::Value;

#[derive(Default)]
pub(super) struct Variables {
    /// A client's own, by name.
    client: Vec<(String, String)>,
    /// The statements that undo those.
    undo: String,
    /// The assignments of Riffle's time limits.
    limits: String,
    begins_implicitly: bool,
}

impl Variables {
    /// Gives the statements that are needed, each ended by a semicolon. If they fail, the connection must be closed.
    pub fn change_to(&mut self, client: Vec<(String, String)>, limits: String) -> String {
        let mut text = String::new();
        if client != self.client {
            text = std::mem::take(&mut self.undo);
            for (name, value) in &client {
                let value = literal(value);
                // MariaDB gives a parameter the collation of the client's character set, which only NAMES sets.
                let (set, undo) = match name.as_str() {
                    "collation_connection" => (format!("NAMES utf8mb4 COLLATE {value}"), "NAMES utf8mb4".to_owned()),
                    _ => (
                        format!("@riffle_{name} = @@{name}, {name} = {value}"),
                        format!("{name} = @riffle_{name}, @riffle_{name} = NULL"),
                    ),
                };
                text += &format!("SET {set}; ");
                self.undo += &format!("SET {undo}; ");
            }
            self.client = client;
        }
        if limits != self.limits {
            text += &format!("SET {limits}; ");
            self.limits = limits;
        }
        text
    }

    /// Gives what is needed for any read to begin a read-only transaction, or for none to.
    pub fn begin_implicitly(&mut self, is_wanted: bool) -> &'static str {
        match (std::mem::replace(&mut self.begins_implicitly, is_wanted), is_wanted) {
            (false, true) => "SET autocommit = 0, transaction_read_only = 1; ",
            (true, false) => "SET autocommit = 1, transaction_read_only = 0; ",
            _ => "",
        }
    }

    /// The driver keeps statements prepared by their text, and each keeps the mode and collation that it had.
    pub fn comments(&self) -> String {
        self.client.iter().map(|(name, value)| format!("/* {name}={} */ ", literal(value).replace('*', ""))).collect()
    }
}

fn literal(value: &str) -> String {
    value.parse::<u64>().map_or_else(|_| Value::from(value), Value::from).as_sql(false)
}
