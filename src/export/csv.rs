//! CSV as PostgreSQL's COPY writes it, where only quotes tell an empty string from NULL.
//!
//! The `csv` crate cannot choose to quote one field and not another, so it would lose that difference.

use crate::Column;
use crate::row::JsonCell;
use crate::row::Kind;

/// Some spreadsheets take the full-width signs as well.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub(super) struct Writer {
    kinds: Vec<Kind>,
    for_spreadsheets: bool,
}

impl Writer {
    /// Writes the header.
    pub fn new(columns: &[Column], for_spreadsheets: bool, out: &mut Vec<u8>) -> Self {
        let writer = Self { kinds: columns.iter().map(|column| column.kind).collect(), for_spreadsheets };
        write_line(columns, out, |column, out| writer.write_text(column.name(), out));
        writer
    }

    pub fn write(&self, cells: &[JsonCell], out: &mut Vec<u8>) {
        write_line(cells.iter().zip(&self.kinds), out, |(cell, kind), out| {
            let text = cell.text();
            if (!cell.is_string() || *kind == Kind::BigDecimal) && is_number(&text) {
                out.extend_from_slice(text.as_bytes());
            } else if !cell.is_null() {
                self.write_text(&text, out);
            }
        });
    }

    fn write_text(&self, text: &str, out: &mut Vec<u8>) {
        let defuse = self.for_spreadsheets && could_be_formula(text);
        // In many locales a spreadsheet splits at semicolons, and a formula could start after one.
        let splits = |byte| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t');
        if !defuse && !text.is_empty() && !text.bytes().any(splits) {
            return out.extend_from_slice(text.as_bytes());
        }
        out.extend_from_slice(if defuse { b"\"'" } else { b"\"" });
        for piece in text.split_inclusive('"') {
            out.extend_from_slice(piece.as_bytes());
            if piece.ends_with('"') {
                out.push(b'"');
            }
        }
        out.push(b'"');
    }
}

fn write_line<T>(fields: impl IntoIterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    let start = out.len();
    for (index, field) in fields.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(field, out);
    }
    // Most readers skip a blank line, which would drop the row.
    if out.len() == start {
        out.extend_from_slice(b"\"\"");
    }
    out.push(b'\n');
}

fn is_number(text: &str) -> bool {
    text.strip_prefix('-').unwrap_or(text).starts_with(|first: char| first.is_ascii_digit())
}

fn could_be_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA_SIGNS)
}
