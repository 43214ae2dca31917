//! Rows in the text and the binary protocol, each value written as its column's definition says.

use std::io::Write;
use std::sync::Arc;

use bytes::BufMut;
use mysql_common::constants::ColumnFlags;
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::BufMutExt;

use super::charset::Charset;
use super::rewrite::names_databases;
use crate::broker::Encoding;
use crate::row::{Cell, Column, Kind, Row};
use crate::sql::{Definition, Sorting, Type};
use crate::{ErrorKind, Result};

const BINARY_COLLATION: u16 = 63;
const UTF8MB4_GENERAL_CI: u16 = 45;
const NULL: u8 = 0xfb;
/// A column with this many decimals, or more, has no fixed number of them.
const NOT_FIXED: u8 = 31;
/// MySQL writes an exponent for a number whose point is further from its first digit.
const MOST_PLAIN_PLACES: i32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Text,
    Binary,
}

pub(super) struct ResultRows {
    protocol: Protocol,
    charset: Charset,
    /// The name that the catalog has for the client's database, and the client's own.
    renamed: Option<(String, String)>,
    fields: Vec<Field>,
    text: Vec<u8>,
}

struct Field {
    definition: Arc<Definition>,
    kind: ColumnType,
    names_databases: bool,
}

pub(super) fn is_text(definition: &Definition) -> bool {
    definition.collation != BINARY_COLLATION
}

pub(super) fn text_column(name: &str) -> Type {
    let mut ty = Type::new(Column::new(name, Kind::String, "text"), Sorting::Unknown);
    let (collation, type_code) = (UTF8MB4_GENERAL_CI, MYSQL_TYPE_VAR_STRING as u8);
    ty.wire.definition = Some(Arc::new(Definition { collation, type_code, length: 4096, ..Definition::default() }));
    ty
}

impl ResultRows {
    pub fn new(protocol: Protocol, charset: Charset, renamed: Option<(String, String)>) -> Self {
        Self { protocol, charset, renamed, fields: Vec::new(), text: Vec::new() }
    }
}

impl Encoding for ResultRows {
    fn begin(&mut self, columns: &[Type]) -> Result<()> {
        let field = |ty: &Type| {
            let definition = ty.wire.definition.clone()?;
            let names_databases =
                self.renamed.is_some() && (names_databases(&ty.column.name) || names_databases(&definition.real_name));
            Some(Field { kind: ColumnType::try_from(definition.type_code).ok()?, definition, names_databases })
        };
        let fields = columns.iter().map(field).collect::<Option<_>>();
        self.fields = fields.ok_or_else(|| ErrorKind::Internal.error("a column has no definition"))?;
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        let (is_binary, nulls) = (self.protocol == Protocol::Binary, out.len() + 1);
        if is_binary {
            // A zero byte, and a bit for each NULL after two that are unused.
            out.resize(nulls + (self.fields.len() + 2).div_ceil(8), 0);
        }
        for (index, (cell, field)) in row.cells().zip(&self.fields).enumerate() {
            let cell = match (cell, &self.renamed) {
                (Cell::Text(name), Some((home, own))) if field.names_databases && name == home.as_bytes() => {
                    Cell::Text(own.as_bytes())
                }
                _ => cell,
            };
            match cell {
                Cell::Null if is_binary => out[nulls + (index + 2) / 8] |= 1 << ((index + 2) % 8),
                Cell::Null => out.push(NULL),
                _ if is_binary && field.is_packed() => field.pack(cell, out).ok_or_else(|| {
                    ErrorKind::Internal.error(format_args!("a value does not fit the type of column {}", index + 1))
                })?,
                Cell::Bytes(bytes) => out.put_lenenc_str(bytes),
                Cell::Text(text) if !field.is_packed() && is_text(&field.definition) => {
                    out.put_lenenc_str(&self.charset.encode(text))
                }
                _ => {
                    self.text.clear();
                    field.spell(cell, &mut self.text);
                    out.put_lenenc_str(&self.text);
                }
            }
        }
        Ok(())
    }
}

impl Field {
    fn integer_bytes(&self) -> Option<usize> {
        match self.kind {
            MYSQL_TYPE_TINY => Some(1),
            MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => Some(2),
            MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => Some(4),
            MYSQL_TYPE_LONGLONG => Some(8),
            _ => None,
        }
    }

    fn is_date(&self) -> bool {
        matches!(self.kind, MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP)
    }

    /// Whether its binary form is anything but its text.
    fn is_packed(&self) -> bool {
        self.integer_bytes().is_some()
            || self.is_date()
            || matches!(self.kind, MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_TIME | MYSQL_TYPE_NULL)
    }

    fn has(&self, flag: ColumnFlags) -> bool {
        self.definition.flags & flag.bits() != 0
    }

    fn spell(&self, cell: Cell<'_>, out: &mut Vec<u8>) {
        let decimals = self.definition.decimals;
        match cell {
            Cell::Float(number) if self.kind == MYSQL_TYPE_FLOAT && decimals >= NOT_FIXED => {
                spell_real(&format!("{number:.5e}"), out)
            }
            Cell::Float(number) => return self.spell(Cell::Double(number.into()), out),
            Cell::Double(number) if decimals >= NOT_FIXED => spell_real(&format!("{number:e}"), out),
            Cell::Double(number) => spell_fixed(number, decimals.into(), out),
            Cell::Text(text) if matches!(self.kind, MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP) => {
                let mut parts = text.split(|byte| *byte == b'.');
                out.extend(parts.next().unwrap_or_default());
                let fraction = parts.next().unwrap_or_default();
                let digits = if decimals <= 6 { decimals.into() } else { 6 * usize::from(fraction != b"0") };
                out.extend(b".".iter().take(digits).chain(fraction.iter().chain(b"000000").take(digits)));
            }
            _ => cell.write_text(out),
        }
        if self.has(ColumnFlags::ZEROFILL_FLAG) {
            let zeros = (self.definition.length as usize).min(255).saturating_sub(out.len());
            out.splice(..0, std::iter::repeat_n(b'0', zeros));
        }
    }

    /// Nothing if the value is not of the column's type.
    fn pack(&self, cell: Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
        let real = || match cell {
            Cell::Float(number) => Some(number.into()),
            Cell::Double(number) => Some(number),
            other => other.string()?.parse::<f64>().ok(),
        };
        match (self.kind, self.integer_bytes()) {
            (_, Some(width)) => {
                let number: i128 =
                    if let Cell::Int(number) = cell { number.into() } else { cell.string()?.parse().ok()? };
                let least = if self.has(ColumnFlags::UNSIGNED_FLAG) { 0 } else { -1 << (8 * width - 1) };
                (least..least + (1 << (8 * width)))
                    .contains(&number)
                    .then(|| out.extend(&number.to_le_bytes()[..width]))?;
            }
            (MYSQL_TYPE_FLOAT, _) => out.put_f32_le(real()? as f32),
            (MYSQL_TYPE_DOUBLE, _) => out.put_f64_le(real()?),
            (MYSQL_TYPE_NULL, _) => return None,
            _ => pack_moment(&cell.string()?, self.is_date(), out)?,
        }
        Some(())
    }
}

/// Takes Rust's scientific notation.
fn spell_real(scientific: &str, out: &mut Vec<u8>) {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    let mantissa = if mantissa.contains('.') { mantissa.trim_end_matches('0').trim_end_matches('.') } else { mantissa };
    let (sign, digits) = (if mantissa.starts_with('-') { "-" } else { "" }, mantissa.replace(['-', '.'], ""));
    let point = exponent.parse::<i32>().unwrap_or(0) + 1;
    let _ = match usize::try_from(point) {
        _ if point <= -MOST_PLAIN_PLACES || (point > MOST_PLAIN_PLACES && digits.len() as i32 <= point) => {
            write!(out, "{mantissa}e{exponent}")
        }
        Ok(whole) if whole >= digits.len() => write!(out, "{sign}{digits:0<whole$}"),
        Ok(whole @ 1..) => write!(out, "{sign}{}.{}", &digits[..whole], &digits[whole..]),
        _ => write!(out, "{sign}0.{}{digits}", "0".repeat(point.unsigned_abs() as usize)),
    };
}

/// MySQL pads the shortest digits that name the number with zeros, where Rust would go on with its exact expansion.
fn spell_fixed(number: f64, decimals: usize, out: &mut Vec<u8>) {
    let shortest = number.to_string();
    let _ = match shortest.split_once('.').unwrap_or((&shortest, "")) {
        (whole, fraction) if fraction.len() <= decimals && decimals > 0 => {
            write!(out, "{whole}.{fraction:0<decimals$}")
        }
        (whole, "") => write!(out, "{whole}"),
        _ => write!(out, "{number:.decimals$}"),
    };
}

/// A length, and the fields up to the last that is not zero.
fn pack_moment(text: &str, is_date: bool, out: &mut Vec<u8>) -> Option<()> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let micros: u32 = format!("{fraction:0<6}").parse().ok()?;
    let numbers = whole.trim_start_matches('-').split(['-', ' ', ':']).map(|number| number.parse::<u16>().ok());
    let (mut fields, lengths): (Vec<u8>, &[usize]) = match (is_date, &numbers.collect::<Option<Vec<_>>>()?[..]) {
        (true, [year, rest @ ..]) if matches!(rest.len(), 2 | 5) => {
            let rest = rest.iter().map(|number| *number as u8).chain([0; 3]).take(5);
            (year.to_le_bytes().into_iter().chain(rest).collect(), &[0, 4, 7, 11])
        }
        (false, [hours, minute, second]) => {
            let (is_negative, days) = (text.starts_with('-').into(), (hours / 24) as u8);
            (vec![is_negative, days, 0, 0, 0, (hours % 24) as u8, *minute as u8, *second as u8], &[0, 8, 12])
        }
        _ => return None,
    };
    fields.put_u32_le(micros);
    let length = *lengths.iter().find(|length| fields[**length..].iter().all(|byte| *byte == 0))?;
    out.push(length as u8);
    out.extend(&fields[..length]);
    Some(())
}
