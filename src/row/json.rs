//! Cells as they appear in replies and stored results.

use super::cell::{Cell, write_hex};
use super::{Row, time};

/// Writes a row's first cells as a JSON array. The text never holds a raw line break.
pub(crate) fn write_row(row: Row<'_>, width: usize, out: &mut Vec<u8>) {
    write_array(row.cells().take(width), out);
}

/// Gives the number of cells.
#[inline(always)]
pub(crate) fn write_array<'a>(cells: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) -> usize {
    out.push(b'[');
    let mut count = 0;
    for cell in cells {
        if count > 0 {
            out.push(b',');
        }
        write_cell(cell, out);
        count += 1;
    }
    out.push(b']');
    count
}

/// Passing a cell through memory takes as long as writing it.
#[inline(always)]
pub(crate) fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend(b"null"),
        Cell::Int(value) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
        Cell::Bool(_) | Cell::Json(_) => cell.write_text(out),
        Cell::Float(value) if value.is_finite() => cell.write_text(out),
        Cell::Double(value) if value.is_finite() => cell.write_text(out),
        Cell::Float(_) | Cell::Double(_) | Cell::Date(_) => quoted(out, |out| cell.write_text(out)),
        Cell::Decimal(digits) => quoted(out, |out| out.extend_from_slice(digits)),
        Cell::Timestamp(micros) | Cell::Instant(micros) => quoted(out, |out| time::write_timestamp(micros, "", out)),
        Cell::Bytes(bytes) => quoted(out, |out| write_hex(bytes, out)),
        Cell::Text(text) if is_plain(text) => quoted(out, |out| out.extend_from_slice(text)),
        Cell::Text(text) => serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a Vec takes any write"),
    }
}

/// With no early exit, this compiles to vector instructions.
fn is_plain(text: &[u8]) -> bool {
    text.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte) & (*byte != b'"') & (*byte != b'\\'))
}

#[inline(always)]
fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_take_pinots_forms() {
        let cells = [
            (Cell::Int(i64::MIN), "-9223372036854775808"),
            (Cell::Float(0.1), "0.1"),
            (Cell::Float(f32::NEG_INFINITY), r#""-Infinity""#),
            (Cell::Double(f64::NAN), r#""NaN""#),
            (Cell::Instant(0), r#""2000-01-01 00:00:00.0""#),
            (Cell::Timestamp(-606_000), r#""1999-12-31 23:59:59.394""#),
            (Cell::Timestamp(i64::MAX), r#""infinity""#),
            (Cell::Date(-730_120), r#""0001-12-31 BC""#),
            (Cell::Date(2_145_031_948), r#""5874897-12-31""#),
            (Cell::Bytes(b"\0\xff"), r#""00ff""#),
            (Cell::Text("é\"\n".as_bytes()), r#""é\"\n""#),
        ];
        for (cell, wanted) in cells {
            let mut out = Vec::new();
            write_cell(cell, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), wanted);
        }
    }
}
