//! MySQL's column types and values.

use std::io::Write;
use std::sync::Arc;

use mysql_async::consts::{ColumnFlags, ColumnType as Wire};
use mysql_async::{Column as WireColumn, Row, Value};

use super::Link;
use crate::Result;
use crate::row::{Batch, Cell, Column, Compare, Kind, two_digits};
use crate::sql::{Definition, Sorting, Statement, Type, column_name};

const BINARY_CHARSET: u16 = 63;
/// These have two codes for some character, or codes that Unicode lacks.
const LOSSY_CHARSETS: [&str; 9] = ["cp932", "sjis", "eucjpms", "ujis", "big5", "gbk", "gb2312", "euckr", "armscii8"];
/// The connection's character set takes up to this many bytes for a character.
const BYTES_PER_CHAR: u32 = 4;
/// The most that Arrow's decimals have. An expression may have more than a column's 65.
const MOST_DIGITS: u32 = 76;
/// What COERCIBILITY gives for text with a COLLATE, and for a value that is shown as text but is not.
const EXPLICIT: i64 = 0;
const NOT_REALLY_TEXT: i64 = 5;

pub(super) fn of_column(column: &WireColumn) -> Type {
    use Wire::*;
    let has = |flag| column.flags().contains(flag);
    let (unsigned, digits) = (has(ColumnFlags::UNSIGNED_FLAG), column.decimals());
    let (local, text) = (Sorting::Broker(Compare::Plain), String::from);
    let (kind, name, cast, sorting) = match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 => (Kind::Int, "int", text("SIGNED"), local),
        MYSQL_TYPE_LONG if unsigned => (Kind::Long, "int unsigned", text("SIGNED"), local),
        MYSQL_TYPE_LONG => (Kind::Int, "int", text("SIGNED"), local),
        MYSQL_TYPE_YEAR => (Kind::Int, "year", text("SIGNED"), local),
        MYSQL_TYPE_LONGLONG if unsigned => (Kind::BigDecimal, "bigint unsigned", text("UNSIGNED"), local),
        MYSQL_TYPE_LONGLONG => (Kind::Long, "bigint", text("SIGNED"), local),
        MYSQL_TYPE_FLOAT => (Kind::Float, "float", text("FLOAT"), local),
        MYSQL_TYPE_DOUBLE => (Kind::Double, "double", text("DOUBLE"), local),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            (Kind::BigDecimal, "decimal", format!("DECIMAL(65, {digits})"), local)
        }
        // Their text sorts as they do, zero dates included.
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => (Kind::String, "date", text("DATE"), local),
        MYSQL_TYPE_DATETIME => (Kind::Timestamp, "datetime", format!("DATETIME({})", digits.min(6)), local),
        MYSQL_TYPE_TIMESTAMP => (Kind::Timestamp, "timestamp", format!("DATETIME({})", digits.min(6)), local),
        MYSQL_TYPE_TIME => (Kind::String, "time", format!("TIME({})", digits.min(6)), Sorting::Shard),
        MYSQL_TYPE_BIT => (Kind::Bytes, "bit", String::new(), local),
        MYSQL_TYPE_JSON => (Kind::Json, "json", text("JSON"), Sorting::Unknown),
        MYSQL_TYPE_GEOMETRY => (Kind::Bytes, "geometry", String::new(), Sorting::Unknown),
        MYSQL_TYPE_NULL => (Kind::String, "null", text("BINARY"), local),
        _ if has(ColumnFlags::ENUM_FLAG) => (Kind::String, "enum", String::new(), local),
        _ if has(ColumnFlags::SET_FLAG) => (Kind::String, "set", String::new(), local),
        _ if column.character_set() == BINARY_CHARSET => (Kind::Bytes, "binary", text("BINARY"), local),
        _ => (Kind::String, "text", text("CHAR"), Sorting::Shard),
    };
    let mut ty = Type::new(Column::new(column.name_str(), kind, name), sorting);
    (ty.cast, ty.direct) = (cast, !["bit", "enum", "set"].contains(&name));
    if name == "decimal" {
        // The length has room for a sign and a point.
        let precision = column.column_length().saturating_sub(u32::from(!unsigned) + u32::from(digits > 0));
        ty.column.digits = Some((precision.min(MOST_DIGITS) as u8, digits));
    }
    ty.wire.modifier = match name {
        "text" => (column.column_length() / BYTES_PER_CHAR) as i32,
        "binary" => column.column_length().min(i32::MAX as u32) as i32,
        _ => 0,
    };
    ty.wire.definition = Some(Arc::new(Definition {
        schema: column.schema_str().into(),
        table: column.table_str().into(),
        real_table: column.org_table_str().into(),
        real_name: column.org_name_str().into(),
        collation: column.character_set(),
        length: column.column_length(),
        type_code: column.column_type() as u8,
        flags: column.flags().bits(),
        decimals: digits,
        disguised_type: None,
    }));
    ty
}

/// Runs the query for no rows, because a parameter has no type until then.
pub(super) async fn describe_values(link: &mut Link, shape: &Statement) -> Result<Vec<Type>> {
    let text = format!("SELECT * FROM ({}) shape LIMIT 0", shape.text);
    let (mut types, _) = link.run_once(&Statement { text, ..shape.clone() }).await?;
    let texts: Vec<usize> = (0..types.len()).filter(|index| types[*index].cast == "CHAR").collect();
    if texts.is_empty() {
        return Ok(types);
    }
    // The value is NULL, but a COALESCE is JSON only if all its arguments are.
    let facts = |name: String| {
        let nests = format!("JSON_ARRAY(COALESCE({name}, JSON_OBJECT())) = '[{{}}]'");
        format!(
            "CHARSET({name}), COLLATION({name}), COERCIBILITY({name}), {}",
            if link.is_mariadb { &nests } else { "0" }
        )
    };
    let asked: Vec<String> = texts.iter().copied().map(column_name).map(facts).collect();
    let text = format!(
        "SELECT {} FROM (SELECT 1) one LEFT JOIN (SELECT * FROM ({}) shape LIMIT 0) shape ON FALSE",
        asked.join(", "),
        shape.text
    );
    let found = link.query(&Statement { text, ..shape.clone() }).await?;
    let row = found.row(0);
    for (place, index) in texts.into_iter().enumerate() {
        let ty = &mut types[index];
        ty.is_json_text = row.flag(4 * place + 3);
        let coercibility = row.get(4 * place + 2).integer();
        ty.has_explicit_collation = coercibility == Some(EXPLICIT);
        let is_disguised = link.is_mariadb && coercibility == Some(NOT_REALLY_TEXT);
        match [(36, "UUID"), (39, "INET6"), (15, "INET4")]
            .iter()
            .find(|(chars, _)| is_disguised && *chars == ty.wire.modifier)
        {
            Some((_, name)) => (ty.cast, ty.column.native_type) = ((*name).to_owned(), name.to_ascii_lowercase()),
            None => {
                let charset = row.string(4 * place);
                (ty.cast, ty.collation) = (format!("CHAR CHARACTER SET {charset}"), Some(row.string(4 * place + 1)));
                ty.lossy_charset = LOSSY_CHARSETS.contains(&charset.as_str()).then_some(charset);
            }
        }
    }
    Ok(types)
}

pub(super) fn push_row(row: &Row, first_column: usize, batch: &mut Batch) {
    for (index, column) in row.columns_ref().iter().enumerate().skip(first_column) {
        let wire = column.column_type();
        let is_wide = wire == Wire::MYSQL_TYPE_LONGLONG && column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
        match row.as_ref(index).unwrap_or(&Value::NULL) {
            Value::NULL => batch.push(Cell::Null),
            Value::Int(value) if !is_wide => batch.push(Cell::Int(*value)),
            Value::Int(value) => batch.push(Cell::Decimal(itoa::Buffer::new().format(*value).as_bytes())),
            Value::UInt(value) => batch.push(Cell::Decimal(itoa::Buffer::new().format(*value).as_bytes())),
            Value::Float(value) => batch.push(Cell::Float(*value)),
            Value::Double(value) => batch.push(Cell::Double(*value)),
            Value::Bytes(bytes) => batch.push(match wire {
                Wire::MYSQL_TYPE_DECIMAL | Wire::MYSQL_TYPE_NEWDECIMAL => Cell::Decimal(bytes),
                Wire::MYSQL_TYPE_JSON => Cell::Text(bytes),
                _ if column.character_set() == BINARY_CHARSET => Cell::Bytes(bytes),
                _ => Cell::Text(bytes),
            }),
            moment => batch
                .push_with(Cell::Text(b""), |out| write_moment(moment, column, out).expect("a Vec takes any write")),
        }
    }
    batch.end_row();
}

/// As text, because zero dates and times of 838 hours fit no calendar.
fn write_moment(moment: &Value, column: &WireColumn, out: &mut Vec<u8>) -> std::io::Result<()> {
    match *moment {
        Value::Date(year, month, day, hour, minute, second, micros) => {
            // Formatting these would take as long as decoding the rest of the row.
            let mut push = |before: &[u8], pairs: &[u32]| {
                out.extend_from_slice(before);
                pairs.iter().for_each(|pair| out.extend_from_slice(&two_digits(pair % 100)));
            };
            push(b"", &[u32::from(year) / 100, year.into()]);
            push(b"-", &[month.into()]);
            push(b"-", &[day.into()]);
            if !matches!(column.column_type(), Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_NEWDATE) {
                push(b" ", &[hour.into()]);
                push(b":", &[minute.into()]);
                push(b":", &[second.into()]);
                push(b".", &[micros / 10_000, micros / 100, micros]);
                out.truncate(out.len() - out.iter().rev().take(5).take_while(|digit| **digit == b'0').count());
            }
        }
        Value::Time(negative, days, hours, minute, second, micros) => {
            let (sign, hours) = (if negative { "-" } else { "" }, days * 24 + u32::from(hours));
            write!(out, "{sign}{hours:02}:{minute:02}:{second:02}.{micros:06}")?;
            let unshown = 6 - usize::from(column.decimals().min(6));
            out.truncate(out.len() - unshown - usize::from(unshown == 6));
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn bound(cell: Cell<'_>) -> Value {
    match cell {
        Cell::Null => Value::NULL,
        Cell::Bool(value) => Value::Int(value.into()),
        Cell::Int(value) => Value::Int(value),
        Cell::Float(value) => Value::Double(value.into()),
        Cell::Double(value) => Value::Double(value),
        Cell::Decimal(digits) => match String::from_utf8_lossy(digits).parse() {
            Ok(whole) => Value::UInt(whole),
            Err(_) => Value::Bytes(digits.to_vec()),
        },
        Cell::Text(bytes) | Cell::Bytes(bytes) | Cell::Json(bytes) => Value::Bytes(bytes.to_vec()),
        Cell::Timestamp(_) | Cell::Instant(_) | Cell::Date(_) => cell.string().into(),
    }
}
