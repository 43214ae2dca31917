//! The character sets that a client may use. The shards' sessions always use utf8mb4, in which no key loses anything.

use std::borrow::Cow;

use super::refusal;
use crate::Result;
use crate::error::fail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charset {
    Utf8mb4,
    Utf8mb3,
    Latin1,
    Ascii,
}

impl Charset {
    pub fn named(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "utf8mb4" => Ok(Self::Utf8mb4),
            "utf8mb3" | "utf8" => Ok(Self::Utf8mb3),
            "latin1" => Ok(Self::Latin1),
            "ascii" => Ok(Self::Ascii),
            _ => Err(refusal(
                (1115, "42000"),
                format_args!("Riffle does not speak the character set {name:.40}; use utf8mb4"),
            )),
        }
    }

    pub fn of_collation(name: &str) -> Result<Self> {
        Self::named(name.split('_').next().unwrap_or_default())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Utf8mb4 => "utf8mb4",
            Self::Utf8mb3 => "utf8mb3",
            Self::Latin1 => "latin1",
            Self::Ascii => "ascii",
        }
    }

    pub fn most_bytes_per_char(self) -> u32 {
        match self {
            Self::Utf8mb4 => 4,
            Self::Utf8mb3 => 3,
            Self::Latin1 | Self::Ascii => 1,
        }
    }

    /// The collation of utf8mb4 that compares this client's text as its own does.
    pub fn on_shards(collation: &str) -> Result<String> {
        match (Self::of_collation(collation)?, collation.split_once('_').unwrap_or_default().1) {
            (Self::Utf8mb4 | Self::Utf8mb3, rules) | (_, rules @ "bin") => Ok(format!("utf8mb4_{rules}")),
            (Self::Latin1, "swedish_ci") | (Self::Ascii, "general_ci") => Ok("utf8mb4_general_ci".to_owned()),
            _ => fail!(Unsupported, "Riffle cannot compare text by {collation:.40}; use a collation of utf8mb4"),
        }
    }

    /// Only ASCII has the same bytes, length and order in a one-byte character set as on the shards.
    pub fn check(self, text: &[u8]) -> Result<()> {
        if self.most_bytes_per_char() == 1 && !text.is_ascii() {
            fail!(Unsupported, "a {} connection can send Riffle only ASCII; connect with utf8mb4", self.name());
        }
        Ok(())
    }

    /// A character that it lacks becomes a question mark, as in MySQL.
    pub fn encode(self, utf8: &[u8]) -> Cow<'_, [u8]> {
        if self == Self::Utf8mb4 || utf8.is_ascii() {
            return utf8.into();
        }
        let (mut out, mut own) = (Vec::with_capacity(utf8.len()), [0; 4]);
        for char in String::from_utf8_lossy(utf8).chars() {
            let text = &*char.encode_utf8(&mut own);
            match (self, (self == Self::Latin1).then(|| encoding_rs::WINDOWS_1252.encode(text))) {
                (_, Some((bytes, _, false))) => out.extend_from_slice(&bytes),
                _ if text.len() <= self.most_bytes_per_char() as usize => out.extend_from_slice(text.as_bytes()),
                _ => out.push(b'?'),
            }
        }
        out.into()
    }

    /// Drivers write binary values into strings as they are, so those become hexadecimal literals.
    pub fn decode_sql(self, mut rest: &[u8]) -> Result<String> {
        self.check(rest)?;
        let mut sql = Vec::with_capacity(rest.len());
        let has_binary = str::from_utf8(rest).is_err() || rest.contains(&0);
        while let (true, Some(start)) = (has_binary, rest.iter().position(|byte| b"'\"`/#-".contains(byte))) {
            if !b"'\"`".contains(&rest[start]) {
                let passed = rest.split_off(..start + comment_length(&rest[start..])).unwrap_or_default();
                sql.extend_from_slice(passed);
                continue;
            }
            let (value, length) = unquote(&rest[start..]);
            let (before, quoted) = (&rest[..start], &rest[start..start + length]);
            sql.extend_from_slice(before);
            if quoted[0] == b'`' || (str::from_utf8(quoted).is_ok() && !quoted.contains(&0)) {
                sql.extend_from_slice(quoted);
            } else {
                sql.extend(format!(" x'{}'", hex::encode(value)).bytes());
            }
            rest = &rest[start + length..];
        }
        sql.extend_from_slice(rest);
        String::from_utf8(sql).map_err(|_| refusal((1300, "HY000"), "the SQL is not valid UTF-8"))
    }
}

/// That of the comment which `text` starts with, or else 1.
fn comment_length(text: &[u8]) -> usize {
    let end: &[u8] = match text {
        [b'/', b'*', ..] => b"*/",
        [b'#', ..] | [b'-', b'-', 0..=b' ', ..] => b"\n",
        _ => return 1,
    };
    let found = text[end.len()..].windows(end.len()).position(|run| run == end);
    found.map_or(text.len(), |at| at + 2 * end.len())
}

/// The bytes of the string that `text` starts with, and how long it is as written.
fn unquote(text: &[u8]) -> (Vec<u8>, usize) {
    let (quote, mut value, mut rest) = (text[0], Vec::new(), &text[1..]);
    loop {
        let (bytes, used): (&[u8], _) = match rest {
            [] => return (value, text.len()),
            [first, second, ..] if *first == quote && *second == quote => (&rest[..1], 2),
            [first, ..] if *first == quote => return (value, text.len() - rest.len() + 1),
            [b'\\', escaped, ..] if quote != b'`' => match b"0bnrtZ".iter().position(|letter| letter == escaped) {
                Some(at) => (&b"\0\x08\n\r\t\x1a"[at..=at], 2),
                None if b"%_".contains(escaped) => (&rest[..2], 2),
                None => (&rest[1..2], 2),
            },
            _ => (&rest[..1], 1),
        };
        value.extend_from_slice(bytes);
        rest = &rest[used..];
    }
}
