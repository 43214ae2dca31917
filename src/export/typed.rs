//! Chooses each column's Arrow type, and reads a reply's values into it exactly.

use std::str::FromStr;

use arrow_array::builder::{ArrayBuilder, BinaryBuilder, BooleanBuilder, ListBuilder, PrimitiveBuilder, StringBuilder};
use arrow_array::types::{
    ArrowPrimitiveType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType, UInt64Type,
};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};
use chrono::{NaiveDate, NaiveTime};

use crate::Column;
use crate::row::JsonCell;
use crate::row::Kind;

/// The Gregorian calendar repeats after 400 years.
const MICROS_PER_CYCLE: i128 = 146_097 * 86_400_000_000;

pub(super) enum Type {
    Int32,
    Int64,
    UInt64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Boolean,
    Timestamp {
        utc: bool,
    },
    Binary,
    Text,
    /// Text that holds each value's JSON, so that 1 and "1" stay apart.
    Mixed,
    List(Box<Type>),
}

impl Type {
    pub fn of(column: &Column) -> Self {
        let native = column.native_type.to_ascii_lowercase();
        let element = match column.kind {
            Kind::Int => Self::Int32,
            Kind::Long => Self::Int64,
            Kind::Float => Self::Float32,
            Kind::Double => Self::Float64,
            Kind::BigDecimal if native.starts_with("bigint") && native.contains("unsigned") => Self::UInt64,
            Kind::BigDecimal => Self::bounded_decimal(column).unwrap_or(Self::Text),
            Kind::Boolean => Self::Boolean,
            Kind::Timestamp => Self::Timestamp { utc: native.contains("timestamptz") || native.contains("with time") },
            Kind::Bytes => Self::Binary,
            Kind::Json | Kind::String => Self::Text,
            Kind::Object => Self::Mixed,
        };
        if column.array { Self::List(element.into()) } else { element }
    }

    /// With no bounds, no Arrow decimal is sure to hold the rows that are yet to come.
    fn bounded_decimal(column: &Column) -> Option<Self> {
        // As in `numeric(12,2)`.
        let declared = || {
            let (bounds, _) = column.native_type.split_once('(')?.1.split_once(')')?;
            let (precision, scale) = bounds.split_once(',').unwrap_or((bounds, "0"));
            Some((precision.trim().parse().ok()?, scale.trim().parse().ok()?))
        };
        let (precision, scale) = column.digits.or_else(declared)?;
        let held = (1..=DECIMAL256_MAX_PRECISION).contains(&precision) && scale <= precision;
        held.then_some(Self::Decimal { precision, scale })
    }

    pub fn arrow(&self) -> DataType {
        match *self {
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision: precision @ ..=DECIMAL128_MAX_PRECISION, scale } => {
                DataType::Decimal128(precision, scale as i8)
            }
            Self::Decimal { precision, scale } => DataType::Decimal256(precision, scale as i8),
            Self::Boolean => DataType::Boolean,
            Self::Timestamp { utc } => DataType::Timestamp(TimeUnit::Microsecond, utc.then(|| "UTC".into())),
            Self::Binary => DataType::Binary,
            Self::Text | Self::Mixed => DataType::Utf8,
            Self::List(ref element) => DataType::new_list(element.arrow(), true),
        }
    }

    /// Gives nothing if this type cannot hold the value. `builder` is one for `self.arrow()`.
    pub fn append(&self, cell: JsonCell, builder: &mut dyn ArrayBuilder) -> Option<()> {
        match *self {
            Self::Int32 => primitive::<Int32Type>(cell, builder, parse)?,
            Self::Int64 => primitive::<Int64Type>(cell, builder, parse)?,
            Self::UInt64 => primitive::<UInt64Type>(cell, builder, parse)?,
            Self::Float32 => primitive::<Float32Type>(cell, builder, parse)?,
            Self::Float64 => primitive::<Float64Type>(cell, builder, double)?,
            Self::Decimal { precision: precision @ ..=DECIMAL128_MAX_PRECISION, scale } => {
                primitive::<Decimal128Type>(cell, builder, |text| unscaled(text, precision, scale))?;
            }
            Self::Decimal { precision, scale } => {
                primitive::<Decimal256Type>(cell, builder, |text| unscaled(text, precision, scale))?;
            }
            Self::Timestamp { .. } => primitive::<TimestampMicrosecondType>(cell, builder, unix_micros)?,
            Self::Boolean => downcast::<BooleanBuilder>(builder).append_option(nullable(cell, parse)?),
            Self::Binary => {
                downcast::<BinaryBuilder>(builder).append_option(nullable(cell, |text| hex::decode(text).ok())?);
            }
            Self::Text => downcast::<StringBuilder>(builder).append_option((!cell.is_null()).then(|| cell.text())),
            Self::Mixed => downcast::<StringBuilder>(builder).append_option((!cell.is_null()).then(|| cell.json())),
            Self::List(ref element) => {
                let list = downcast::<ListBuilder<Box<dyn ArrayBuilder>>>(builder);
                if !cell.is_null() {
                    let items = JsonCell::split(cell.json())?;
                    items.into_iter().try_for_each(|item| element.append(item, list.values().as_mut()))?;
                }
                list.append(!cell.is_null());
            }
        }
        Some(())
    }
}

fn downcast<B: ArrayBuilder>(builder: &mut dyn ArrayBuilder) -> &mut B {
    builder.as_any_mut().downcast_mut().expect("the builder was made for this type")
}

fn primitive<T: ArrowPrimitiveType>(
    cell: JsonCell,
    builder: &mut dyn ArrayBuilder,
    read: impl FnOnce(&str) -> Option<T::Native>,
) -> Option<()> {
    nullable(cell, read).map(|value| downcast::<PrimitiveBuilder<T>>(builder).append_option(value))
}

/// Gives `Some(None)` for NULL, and nothing for a value that `read` refuses.
fn nullable<T>(cell: JsonCell, read: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if cell.is_null() { Some(None) } else { read(&cell.text()).map(Some) }
}

fn parse<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// SQLite can put an integer among doubles, and one beyond 2^53 may not be a double.
fn double(text: &str) -> Option<f64> {
    let value = parse::<f64>(text)?;
    parse::<i64>(text).is_none_or(|integer| value as i128 == integer.into()).then_some(value)
}

/// The decimal times ten to the `scale`, if that is a whole number of at most `precision` digits.
fn unscaled<T: FromStr>(text: &str, precision: u8, scale: u8) -> Option<T> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let (precision, scale) = (usize::from(precision), usize::from(scale));
    if whole.len() + scale > precision || fraction.len() > scale {
        return None;
    }
    parse(&format!("{sign}0{whole}{fraction:0<scale$}"))
}

/// Reads `2023-03-10 22:18:46.394`, with any ` BC`. The infinities are the two ends of the range, as in DuckDB.
fn unix_micros(text: &str) -> Option<i64> {
    match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(-i64::MAX),
        _ => {}
    }
    let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (date, time) = text.split_once(' ')?;
    let (year, rest) = date.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    let year = if before_christ { 1 - parse::<i32>(year)? } else { parse(year)? };
    // PostgreSQL's years go beyond chrono's, so whole cycles are counted apart.
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(400), parse(month)?, parse(day)?)?;
    let in_cycle = date.and_time(parse::<NaiveTime>(time)?).and_utc().timestamp_micros();
    let micros = i128::from(in_cycle) + i128::from(year.div_euclid(400)) * MICROS_PER_CYCLE;
    i64::try_from(micros).ok().filter(|micros| *micros < i64::MAX)
}
