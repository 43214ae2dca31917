//! One value, borrowed from a batch or owned.

use super::time;

/// A value that loses nothing of what the shard sent. `B` holds the bytes of the kinds that have any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Datum<B> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// Microseconds from 2000-01-01, with the ends of the range as the infinities.
    Timestamp(i64),
    /// The same, for an instant in UTC.
    Instant(i64),
    /// Days from 2000-01-01, likewise.
    Date(i32),
    /// Digits with no exponent, `NaN`, `Infinity` or `-Infinity`.
    Decimal(B),
    /// UTF-8, except where SQLite was given something else.
    Text(B),
    Bytes(B),
    /// A value that is already JSON, such as an array.
    Json(B),
}

pub(crate) type Cell<'a> = Datum<&'a [u8]>;
pub(crate) type Value = Datum<Vec<u8>>;

impl<B> Datum<B> {
    #[inline(always)]
    pub fn map<'a, C>(&'a self, convert: impl FnOnce(&'a B) -> C) -> Datum<C> {
        match self {
            Self::Null => Datum::Null,
            Self::Bool(value) => Datum::Bool(*value),
            Self::Int(value) => Datum::Int(*value),
            Self::Float(value) => Datum::Float(*value),
            Self::Double(value) => Datum::Double(*value),
            Self::Timestamp(value) => Datum::Timestamp(*value),
            Self::Instant(value) => Datum::Instant(*value),
            Self::Date(value) => Datum::Date(*value),
            Self::Decimal(bytes) => Datum::Decimal(convert(bytes)),
            Self::Text(bytes) => Datum::Text(convert(bytes)),
            Self::Bytes(bytes) => Datum::Bytes(convert(bytes)),
            Self::Json(bytes) => Datum::Json(convert(bytes)),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into().into_bytes())
    }

    pub fn cell(&self) -> Cell<'_> {
        self.map(Vec::as_slice)
    }
}

impl Cell<'_> {
    pub fn to_value(self) -> Value {
        self.map(|bytes| bytes.to_vec())
    }

    /// The value as a whole number, however the engine sent it.
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value),
            Self::Bool(value) => Some(value.into()),
            Self::Decimal(digits) | Self::Text(digits) => str::from_utf8(digits).ok()?.trim().parse().ok(),
            _ => None,
        }
    }

    /// Text for the kinds that hold bytes, and nothing for NULL. For catalogs, not for results.
    pub fn string(self) -> Option<String> {
        let mut text = Vec::new();
        match self {
            Self::Null => return None,
            Self::Bytes(bytes) => text.extend(bytes),
            _ => self.write_text(&mut text),
        }
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    /// Writes the text that PostgreSQL reads back as this very value.
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.extend(if value { "true" } else { "false" }.as_bytes()),
            Self::Int(value) => out.extend(itoa::Buffer::new().format(value).as_bytes()),
            Self::Float(value) if value.is_finite() => out.extend(ryu::Buffer::new().format_finite(value).as_bytes()),
            Self::Double(value) if value.is_finite() => out.extend(ryu::Buffer::new().format_finite(value).as_bytes()),
            Self::Float(value) => Self::Double(value.into()).write_text(out),
            Self::Double(value) if value.is_nan() => out.extend(b"NaN"),
            Self::Double(value) => out.extend(if value > 0.0 { "Infinity" } else { "-Infinity" }.as_bytes()),
            Self::Timestamp(micros) => time::write_timestamp(micros, "", out),
            Self::Instant(micros) => time::write_timestamp(micros, "+00", out),
            Self::Date(days) => time::write_date(days, out),
            Self::Decimal(bytes) | Self::Text(bytes) | Self::Json(bytes) => out.extend_from_slice(bytes),
            Self::Bytes(bytes) => {
                out.extend(b"\\x");
                write_hex(bytes, out);
            }
        }
    }
}

pub(super) fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len() * 2, 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("the space was just made");
}
