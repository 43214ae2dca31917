//! PostgreSQL's binary values as cells. Types that are not here travel as text.

use fallible_iterator::FallibleIterator;
use postgres_protocol::types as wire;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Kind as PgKind, Type as PgType};

use crate::row::{Batch, Cell, Kind, json};
use crate::{ErrorKind, Result};

type Fault = Box<dyn std::error::Error + Sync + Send>;

/// The kind of a scalar type that `with_cell` reads.
pub(super) fn kind_of(ty: &PgType) -> Option<Kind> {
    Some(match *ty {
        PgType::BOOL => Kind::Boolean,
        PgType::INT2 | PgType::INT4 => Kind::Int,
        PgType::INT8 | PgType::OID => Kind::Long,
        PgType::FLOAT4 => Kind::Float,
        PgType::FLOAT8 => Kind::Double,
        PgType::NUMERIC => Kind::BigDecimal,
        PgType::TIMESTAMP | PgType::TIMESTAMPTZ => Kind::Timestamp,
        PgType::BYTEA => Kind::Bytes,
        PgType::JSON | PgType::JSONB => Kind::Json,
        PgType::TEXT | PgType::VARCHAR | PgType::BPCHAR | PgType::NAME | PgType::DATE | PgType::UUID => Kind::String,
        _ => return None,
    })
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &PgType, raw: &'a [u8]) -> Result<Self, Fault> {
        Ok(Self(raw))
    }

    fn accepts(_: &PgType) -> bool {
        true
    }
}

pub(super) fn push_row(row: &Row, batch: &mut Batch) -> Result<()> {
    for (index, column) in row.columns().iter().enumerate() {
        let unreadable = |fault: Fault| {
            ErrorKind::Execution.error(format_args!("cannot read a value of type {}: {fault}", column.type_()))
        };
        match row.try_get::<_, Option<Raw<'_>>>(index).map_err(|error| unreadable(error.into()))? {
            Some(Raw(raw)) => push(column.type_(), raw, batch).map_err(unreadable)?,
            None => batch.push(Cell::Null),
        }
    }
    batch.end_row();
    Ok(())
}

#[inline(always)]
fn push(ty: &PgType, raw: &[u8], batch: &mut Batch) -> Result<(), Fault> {
    let cell = match *ty {
        PgType::INT8 => Cell::Int(wire::int8_from_sql(raw)?),
        PgType::INT4 => Cell::Int(wire::int4_from_sql(raw)?.into()),
        PgType::INT2 => Cell::Int(wire::int2_from_sql(raw)?.into()),
        PgType::OID => Cell::Int(wire::oid_from_sql(raw)?.into()),
        PgType::BOOL => Cell::Bool(wire::bool_from_sql(raw)?),
        PgType::FLOAT4 => Cell::Float(wire::float4_from_sql(raw)?),
        PgType::FLOAT8 => Cell::Double(wire::float8_from_sql(raw)?),
        PgType::TIMESTAMP => Cell::Timestamp(wire::timestamp_from_sql(raw)?),
        PgType::TIMESTAMPTZ => Cell::Instant(wire::timestamp_from_sql(raw)?),
        PgType::DATE => Cell::Date(wire::date_from_sql(raw)?),
        PgType::BYTEA => Cell::Bytes(raw),
        PgType::TEXT | PgType::VARCHAR | PgType::BPCHAR | PgType::NAME | PgType::JSON => Cell::Text(raw),
        PgType::JSONB => Cell::Text(raw.strip_prefix(&[1]).ok_or("unknown format")?),
        PgType::NUMERIC => return batch.push_with(Cell::Decimal(b""), |out| write_numeric(raw, out)),
        PgType::UUID => return batch.push_with(Cell::Text(b""), |out| write_uuid(raw, out)),
        _ => match ty.kind() {
            PgKind::Array(element) => return batch.push_with(Cell::Json(b""), |out| write_array(element, raw, out)),
            _ => return Err("it has no binary reader".into()),
        },
    };
    batch.push(cell);
    Ok(())
}

fn write_uuid(raw: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let mut digits = [0; 32];
    hex::encode_to_slice(raw, &mut digits)?;
    for group in [0..8, 8..12, 12..16, 16..20] {
        out.extend_from_slice(&digits[group]);
        out.push(b'-');
    }
    out.extend_from_slice(&digits[20..]);
    Ok(())
}

/// A count, a weight, a sign and a scale, and then digits in base 10,000. No decimal library holds them all.
fn write_numeric(raw: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let [_, weight, sign, scale, groups @ ..] = raw.as_chunks::<2>().0 else { return Err("too short".into()) };
    let (weight, scale) = (i32::from(i16::from_be_bytes(*weight)), usize::from(u16::from_be_bytes(*scale)));
    let special: &[u8] = match u16::from_be_bytes(*sign) {
        0xC000 => b"NaN",
        0xD000 => b"Infinity",
        0xF000 => b"-Infinity",
        0x4000 => b"-",
        _ => b"",
    };
    out.extend_from_slice(special);
    if special.len() > 1 {
        return Ok(());
    }
    let group =
        |index: i32| usize::try_from(index).ok().and_then(|at| groups.get(at)).map_or(0, |g| u16::from_be_bytes(*g));
    let padded = |index: i32| {
        let (value, digit) = (group(index), |value: u16| b'0' + (value % 10) as u8);
        [digit(value / 1000), digit(value / 100), digit(value / 10), digit(value)]
    };
    out.extend_from_slice(itoa::Buffer::new().format(if weight < 0 { 0 } else { group(0) }).as_bytes());
    (1..=weight).for_each(|index| out.extend_from_slice(&padded(index)));
    if scale > 0 {
        out.push(b'.');
        let end = out.len() + scale;
        (1..=scale.div_ceil(4) as i32).for_each(|place| out.extend_from_slice(&padded(weight + place)));
        out.truncate(end);
    }
    Ok(())
}

/// An array with more dimensions becomes nested arrays.
fn write_array(element: &PgType, raw: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let array = wire::array_from_sql(raw)?;
    let lengths: Vec<usize> = array.dimensions().map(|dimension| Ok(dimension.len as usize)).collect()?;
    let mut elements = Batch::default();
    array.values().for_each(|value| {
        match value {
            Some(raw) => push(element, raw, &mut elements)?,
            None => elements.push(Cell::Null),
        }
        Ok(())
    })?;
    elements.end_row();
    write_nested(&lengths, &mut elements.row(0).cells(), out);
    Ok(())
}

fn write_nested<'a>(lengths: &[usize], cells: &mut impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
    let [length @ (1..), inner @ ..] = lengths else { return out.extend(b"[]") };
    for index in 0..*length {
        out.push(if index == 0 { b'[' } else { b',' });
        match inner {
            [] => json::write_cell(cells.next().unwrap_or(Cell::Null), out),
            _ => write_nested(inner, cells, out),
        }
    }
    out.push(b']');
}
