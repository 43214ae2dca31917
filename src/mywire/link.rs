//! The replies that go to one client.

use bytes::BufMut;
use mysql_common::constants::StatusFlags;
use mysql_common::io::BufMutExt;

use super::charset::Charset;
use super::packet;
use crate::shard::{LOCK_NOT_AVAILABLE, SNAPSHOT_LOST};
use crate::sql::Definition;
use crate::wire::{Outbox, Rows};
use crate::{Error, ErrorKind, Result};

const MOST_MESSAGE_CHARS: usize = 2000;

pub(super) struct Link {
    pub outbox: Outbox,
    pub sequence: u8,
}

impl Link {
    pub fn send(&mut self, payload: &[u8]) {
        packet::write(payload, &mut self.sequence, &mut self.outbox.unsent);
    }

    pub fn send_ok(&mut self, status: StatusFlags) {
        let [low, high] = status.bits().to_le_bytes();
        self.send(&[0, 0, 0, low, high, 0, 0]);
    }

    pub fn send_eof(&mut self, status: StatusFlags) {
        let [low, high] = status.bits().to_le_bytes();
        self.send(&[0xfe, 0, 0, low, high]);
    }

    pub fn send_error(&mut self, error: &Error, is_mariadb: bool) {
        let (number, sqlstate) = codes(error, is_mariadb);
        let mut payload = vec![0xff];
        payload.put_u16_le(number);
        payload.extend(format!("#{sqlstate:5.5}{:.MOST_MESSAGE_CHARS$}", error.to_string()).bytes());
        self.send(&payload);
    }

    pub fn send_definition(&mut self, name: &str, definition: &Definition, charset: Charset, is_extended: bool) {
        let Definition { schema, table, real_table, real_name, .. } = definition;
        let mut payload = Vec::with_capacity(128);
        for text in ["def", schema, table, real_table, name, real_name] {
            payload.put_lenenc_str(&charset.encode(text.as_bytes()));
        }
        if is_extended {
            // JSON is a format, and the others are types.
            let item = |name: &String| [&[u8::from(name == "json"), name.len() as u8], name.as_bytes()].concat();
            payload.put_lenenc_str(&definition.disguised_type.as_ref().map(item).unwrap_or_default());
        }
        payload.put_u8(12);
        payload.put_u16_le(definition.collation);
        payload.put_u32_le(definition.length);
        payload.put_u8(definition.type_code);
        payload.put_u16_le(definition.flags);
        payload.extend([definition.decimals, 0, 0]);
        self.send(&payload);
    }

    pub async fn send_rows(&mut self, rows: &mut Rows) -> Result<u64> {
        rows.send(&mut self.outbox, u64::MAX, |row, out| packet::write(row, &mut self.sequence, out)).await
    }
}

/// The shard's number and SQLSTATE, or the nearest. A shard's lost connection must not look like the client's own.
fn codes(error: &Error, is_mariadb: bool) -> (u16, &str) {
    match (error.number(), error.kind()) {
        (_, ErrorKind::Unavailable) => (1429, "HY000"),
        (Some(number), _) if [LOCK_NOT_AVAILABLE, SNAPSHOT_LOST].contains(&error.sqlstate()) => (number, "HY000"),
        (Some(number), _) => (number, error.sqlstate()),
        (None, ErrorKind::Syntax) => (1064, "42000"),
        (None, ErrorKind::UnknownTable) => (1146, "42S02"),
        (None, ErrorKind::UnknownColumn) => (1054, "42S22"),
        (None, ErrorKind::NotReadOnly) => (1792, "25006"),
        (None, ErrorKind::Unsupported) => (1235, "42000"),
        (None, ErrorKind::BadRequest | ErrorKind::Invalid) => (1210, "HY000"),
        (None, ErrorKind::TooLarge) => (1104, "42000"),
        (None, ErrorKind::Unauthenticated) => (1045, "28000"),
        (None, ErrorKind::Forbidden) => (1227, "42000"),
        (None, ErrorKind::Busy | ErrorKind::NotReady) => (1226, "42000"),
        (None, ErrorKind::Timeout) if is_mariadb => (1969, "70100"),
        (None, ErrorKind::Timeout) => (3024, "HY000"),
        (None, ErrorKind::Cancelled) => (1317, "70100"),
        (
            None,
            ErrorKind::Settings
            | ErrorKind::Execution
            | ErrorKind::ShardsDiffer
            | ErrorKind::NotFound
            | ErrorKind::Internal,
        ) => (1105, "HY000"),
    }
}
