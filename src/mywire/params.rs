//! The values that a client binds to a prepared statement.

use std::collections::HashMap;

use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::ParseBuf;

use crate::row::Value;

const UNSIGNED: u8 = 0x80;
const MOST_DIGITS: usize = 65;
const MOST_SCALE: usize = 30;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Param {
    pub value: Value,
    /// Its type, where the shards would be sent only its text.
    pub cast: Option<String>,
}

impl From<Value> for Param {
    fn from(value: Value) -> Self {
        Self { value, cast: None }
    }
}

/// Reads the end of an EXECUTE. `types` are kept, since a client sends them only when they change.
pub(super) fn read(
    mut rest: ParseBuf<'_>,
    count: usize,
    types: &mut Vec<[u8; 2]>,
    mut long_data: HashMap<u16, Vec<u8>>,
) -> Option<Vec<Param>> {
    if count == 0 {
        return Some(Vec::new());
    }
    let nulls = rest.checked_eat(count.div_ceil(8))?;
    if rest.checked_eat_u8()? == 1 {
        *types = rest.checked_eat(2 * count)?.as_chunks().0.to_vec();
    }
    let param = |index: usize| match long_data.remove(&(index as u16)) {
        Some(bytes) => Some(string(bytes, types.get(index).map_or(0, |[code, _]| *code))),
        None if nulls[index / 8] >> (index % 8) & 1 == 1 => Some(Value::Null.into()),
        None => value(&mut rest, *types.get(index)?),
    };
    (0..count).map(param).collect()
}

fn value(rest: &mut ParseBuf<'_>, [code, flags]: [u8; 2]) -> Option<Param> {
    let mut integer = |width: usize| {
        let bytes = rest.checked_eat(width)?;
        let high = if flags & UNSIGNED == 0 && bytes[width - 1] >= 0x80 { -1 } else { 0 };
        let number = bytes.iter().rev().fold(high, |high: i128, byte| high << 8 | i128::from(*byte));
        Some(number.try_into().map_or_else(|_| Value::Decimal(number.to_string().into()), Value::Int))
    };
    let value = match ColumnType::try_from(code).ok()? {
        MYSQL_TYPE_NULL => Value::Null,
        MYSQL_TYPE_TINY => integer(1)?,
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => integer(2)?,
        MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => integer(4)?,
        MYSQL_TYPE_LONGLONG => integer(8)?,
        MYSQL_TYPE_FLOAT => Value::Double(rest.checked_eat_f32_le()?.into()),
        MYSQL_TYPE_DOUBLE => Value::Double(rest.checked_eat_f64_le()?),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            return decimal(str::from_utf8(rest.checked_eat_lenenc_str()?).ok()?);
        }
        kind @ (MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIME) => {
            return moment(kind, rest.checked_eat_u8_str()?);
        }
        _ => return Some(string(rest.checked_eat_lenenc_str()?.to_vec(), code)),
    };
    Some(value.into())
}

fn string(bytes: Vec<u8>, code: u8) -> Param {
    if (MYSQL_TYPE_TINY_BLOB as u8..=MYSQL_TYPE_BLOB as u8).contains(&code) {
        return Param { value: Value::Bytes(bytes), cast: Some("BINARY".to_owned()) };
    }
    String::from_utf8(bytes).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::text).into()
}

fn decimal(text: &str) -> Option<Param> {
    if let Ok(whole) = text.parse() {
        return Some(Value::Int(whole).into());
    }
    text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let scale = digits
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len())
        .saturating_add_signed(exponent.parse::<isize>().ok()?.checked_neg()?);
    Some(Param {
        value: Value::Decimal(text.into()),
        cast: Some(format!("DECIMAL({MOST_DIGITS}, {})", scale.min(MOST_SCALE))),
    })
}

/// The fields at the end are left out if they are zero.
fn moment(kind: ColumnType, given: &[u8]) -> Option<Param> {
    let mut fields = [0; 12];
    fields.get_mut(..given.len())?.copy_from_slice(given);
    let mut rest = ParseBuf(&fields);
    let (start, hours, name) = if kind == MYSQL_TYPE_TIME {
        let sign = if rest.eat_u8() == 1 { "-" } else { "" };
        (sign.to_owned(), u64::from(rest.eat_u32_le()) * 24 + u64::from(rest.eat_u8()), "TIME")
    } else {
        (
            format!("{:04}-{:02}-{:02} ", rest.eat_u16_le(), rest.eat_u8(), rest.eat_u8()),
            rest.eat_u8().into(),
            "DATETIME",
        )
    };
    let time = format!("{start}{hours:02}:{:02}:{:02}", rest.eat_u8(), rest.eat_u8());
    let (text, cast) = match rest.eat_u32_le() {
        _ if kind == MYSQL_TYPE_DATE => (start.trim_end().to_owned(), "DATE".to_owned()),
        0 => (time, name.to_owned()),
        micros => (format!("{time}.{micros:06}"), format!("{name}(6)")),
    };
    Some(Param { value: Value::text(text), cast: Some(cast) })
}
