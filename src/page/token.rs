//! Page tokens: a place in one query's result, as URL-safe text. `docs/paging.md` gives the format.
//!
//! A token is untrusted. Its checksum catches damage, not forgery, and its values are only ever bound.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};

use crate::Result;
use crate::error::fail;
use crate::row::Value;

const VERSION: u8 = 1;
/// Far above any index key, and below what a request body may hold by default.
pub(crate) const MAX_TOKEN_CHARS: usize = 3 << 20;

/// The first bytes of a hash of the query and its parameters.
pub(crate) type QueryId = [u8; 8];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// Before the first row.
    Start,
    /// After the last row.
    End,
    /// The row at this offset.
    Offset(u64),
    Row(Position),
}

/// A row's place in the total order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Position {
    /// A checksum of the keys' names and types, which a schema change can alter.
    pub order: u32,
    pub key: Arc<[Value]>,
    pub shard: String,
    /// Its place among identical rows of the shard, from 1.
    pub nth: u64,
    /// `nth` was counted from the last of those rows.
    pub from_end: bool,
    /// Its offset, when the query has a LIMIT or OFFSET of its own.
    pub offset: Option<u64>,
}

impl Token {
    pub fn encode(&self, query: QueryId) -> String {
        let mut out = vec![VERSION];
        out.extend(query);
        match self {
            Self::Start => out.put_u8(0),
            Self::End => out.put_u8(1),
            Self::Offset(offset) => {
                out.put_u8(2);
                out.put_u64(*offset);
            }
            Self::Row(position) => {
                out.put_u8(3);
                put_position(position, &mut out);
            }
        }
        out.put_u32(crc32fast::hash(&out));
        URL_SAFE_NO_PAD.encode(out)
    }

    pub fn decode(text: &str, query: QueryId) -> Result<Self> {
        if text.len() > MAX_TOKEN_CHARS {
            fail!(BadRequest, "the page token is longer than {MAX_TOKEN_CHARS} characters");
        }
        let bytes = URL_SAFE_NO_PAD.decode(text.trim()).unwrap_or_default();
        let checked = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body) == u32::from_be_bytes(**sum));
        let (id, token) = match checked.and_then(|(body, _)| body.split_first()) {
            Some((&VERSION, body)) => body.split_first_chunk().map(|(id, rest)| (*id, take_token(rest))).unzip(),
            Some((version, _)) => fail!(BadRequest, "the page token has format {version}, from a newer Riffle"),
            None => (None, None),
        };
        match token.flatten() {
            Some(token) if id == Some(query) => Ok(token),
            Some(_) => fail!(BadRequest, "the page token is from another query: send the same sql and params with it"),
            None => fail!(BadRequest, "the page token is damaged: send it exactly as it was received"),
        }
    }
}

fn put_position(position: &Position, out: &mut Vec<u8>) {
    out.put_u32(position.order);
    out.put_u8(
        u8::from(position.from_end) | u8::from(position.nth != 1) << 1 | u8::from(position.offset.is_some()) << 2,
    );
    out.extend(
        Some(position.nth).filter(|nth| *nth != 1).into_iter().chain(position.offset).flat_map(u64::to_be_bytes),
    );
    put_bytes(position.shard.as_bytes(), out);
    for value in position.key.iter() {
        let (tag, fixed, bytes): (u8, &[u8], _) = match value {
            Value::Null => (0, &[], None),
            Value::Bool(value) => (1, &[u8::from(*value)], None),
            Value::Int(value) => (2, &value.to_be_bytes(), None),
            Value::Float(value) => (3, &value.to_be_bytes(), None),
            Value::Double(value) => (4, &value.to_be_bytes(), None),
            Value::Timestamp(value) => (5, &value.to_be_bytes(), None),
            Value::Instant(value) => (6, &value.to_be_bytes(), None),
            Value::Date(value) => (7, &value.to_be_bytes(), None),
            Value::Decimal(bytes) => (8, &[], Some(bytes)),
            Value::Text(bytes) => (9, &[], Some(bytes)),
            Value::Bytes(bytes) => (10, &[], Some(bytes)),
            Value::Json(bytes) => (11, &[], Some(bytes)),
        };
        out.put_u8(tag);
        out.extend(fixed);
        bytes.inspect(|bytes| put_bytes(bytes, out));
    }
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_u32(bytes.len() as u32);
    out.extend(bytes);
}

fn take_token(mut rest: &[u8]) -> Option<Token> {
    let token = match rest.try_get_u8().ok()? {
        0 => Token::Start,
        1 => Token::End,
        2 => Token::Offset(take_count(&mut rest)?),
        3 => Token::Row(take_position(&mut rest)?),
        _ => return None,
    };
    rest.is_empty().then_some(token)
}

fn take_position(rest: &mut &[u8]) -> Option<Position> {
    let (order, flags) = (rest.try_get_u32().ok()?, rest.try_get_u8().ok()?);
    let nth = if flags & 2 == 0 { 1 } else { take_count(rest)? };
    let offset = if flags & 4 == 0 { None } else { Some(take_count(rest)?) };
    let shard = String::from_utf8(take_bytes(rest)?).ok()?;
    let mut key = Vec::new();
    while let Ok(tag) = rest.try_get_u8() {
        key.push(match tag {
            0 => Value::Null,
            1 => Value::Bool(rest.try_get_u8().ok()? != 0),
            2 => Value::Int(rest.try_get_i64().ok()?),
            3 => Value::Float(rest.try_get_f32().ok()?),
            4 => Value::Double(rest.try_get_f64().ok()?),
            5 => Value::Timestamp(rest.try_get_i64().ok()?),
            6 => Value::Instant(rest.try_get_i64().ok()?),
            7 => Value::Date(rest.try_get_i32().ok()?),
            8 => Value::Decimal(take_bytes(rest)?),
            9 => Value::Text(take_bytes(rest)?),
            10 => Value::Bytes(take_bytes(rest)?),
            11 => Value::Json(take_bytes(rest)?),
            _ => return None,
        });
    }
    Some(Position { order, key: key.into(), shard, nth, from_end: flags & 1 != 0, offset })
}

fn take_count(rest: &mut &[u8]) -> Option<u64> {
    rest.try_get_i64().ok()?.try_into().ok()
}

fn take_bytes(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let len = rest.try_get_u32().ok()?;
    rest.split_off(..len as usize).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: QueryId = *b"abcdefgh";

    fn samples() -> [Token; 4] {
        let key = [
            Value::Null,
            Value::Bool(true),
            Value::Int(-2),
            Value::Float(0.1),
            Value::Double(-0.5),
            Value::Timestamp(3),
            Value::Instant(4),
            Value::Date(5),
            Value::Decimal(b"1.50".to_vec()),
            Value::text("é"),
            Value::Bytes(vec![0, 255]),
            Value::Json(b"[1]".to_vec()),
        ];
        let row = Position { order: 7, key: key.into(), shard: "east".into(), nth: 2, from_end: true, offset: Some(9) };
        [Token::Start, Token::End, Token::Offset(1 << 40), Token::Row(row)]
    }

    #[test]
    fn tokens_of_format_1_still_open() {
        let frozen: Vec<&str> = include_str!("../../tests/frozen/tokens-v1.txt").lines().collect();
        assert_eq!(samples().map(|token| token.encode(QUERY)), frozen[..]);
        assert_eq!(frozen.iter().map(|text| Token::decode(text, QUERY).unwrap()).collect::<Vec<_>>(), samples());
    }

    #[test]
    fn damage_and_other_queries_are_told_apart() {
        let text = samples()[3].encode(QUERY);
        assert!(Token::decode(&text, *b"12345678").unwrap_err().to_string().contains("another query"));
        for at in 0..text.len() {
            let flipped = [&text[..at], if &text[at..=at] == "A" { "B" } else { "A" }, &text[at + 1..]].concat();
            for damaged in [&flipped, &text[..at]] {
                assert!(Token::decode(damaged, QUERY).unwrap_err().to_string().contains("damaged"), "{damaged}");
            }
        }
    }
}
