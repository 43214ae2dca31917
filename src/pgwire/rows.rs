//! Results as DataRow messages. The shards write each value's text or binary form, so every type is exact.

use bytes::{BufMut, BytesMut};
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::nesting::relabel;
use super::refusal;
use crate::Result;
use crate::broker::Encoding;
use crate::plan::{Form, Selection};
use crate::row::{Batch, Cell, Column, Kind, Row};
use crate::sql::{Nesting, Sorting, Type, Wire};
use crate::wire::Rows;

pub(super) const TEXT_OID: u32 = 25;
const JSON_OID: u32 = 114;

/// Bind's format codes: none, one for all, or one each.
#[derive(Clone, Debug, Default)]
pub(super) struct Formats(pub Vec<i16>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&1)
    }

    pub fn check(&self, columns: &[Type]) -> Result<()> {
        if self.0.len() > 1 && self.0.len() != columns.len() {
            return Err(refusal(
                "08P01",
                format_args!("there are {} result formats for {} columns", self.0.len(), columns.len()),
            ));
        }
        match columns.iter().enumerate().find(|(index, ty)| self.is_binary(*index) && ty.wire.send.is_empty()) {
            Some((_, ty)) => {
                Err(refusal("42883", format_args!("no binary output function available for type {}", ty.cast)))
            }
            None => Ok(()),
        }
    }

    pub fn describe(&self, columns: &[Type]) -> RowDescription {
        let field = |(index, ty): (usize, &Type)| {
            FieldDescription::new(
                ty.column.name.clone(),
                0,
                0,
                ty.wire.oid,
                ty.wire.size,
                ty.wire.modifier,
                self.is_binary(index).into(),
            )
        };
        RowDescription::new(columns.iter().enumerate().map(field).collect())
    }
}

/// The body of a DataRow, which is also a row of a binary COPY.
pub(super) struct DataRows {
    formats: Formats,
    /// If so, its ids of types are the ones that the client knows.
    is_one_server: bool,
    nestings: Vec<Nesting>,
}

impl DataRows {
    pub fn new(formats: Formats, is_one_server: bool) -> Self {
        Self { formats, is_one_server, nestings: Vec::new() }
    }
}

impl Encoding for DataRows {
    fn selection(&self, width: usize) -> Selection {
        (0..width).map(|index| (index, if self.formats.is_binary(index) { Form::Binary } else { Form::Text })).collect()
    }

    fn begin(&mut self, columns: &[Type]) -> Result<()> {
        let nesting = |(index, ty): (usize, &Type)| match self.formats.is_binary(index) && !self.is_one_server {
            true => ty.wire.nesting.clone(),
            false => Nesting::Flat,
        };
        self.nestings = columns.iter().enumerate().map(nesting).collect();
        self.formats.check(columns)
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.put_u16(self.nestings.len() as u16);
        for (cell, nesting) in row.cells().zip(&self.nestings) {
            let start = out.len() + 4;
            write_cell(cell, out);
            if *nesting != Nesting::Flat && !cell.is_null() {
                relabel(&mut out[start..], nesting)?;
            }
        }
        Ok(())
    }
}

pub(super) fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    out.put_i32(-1);
    let start = out.len();
    match cell {
        Cell::Null => return,
        Cell::Bytes(bytes) => out.extend_from_slice(bytes),
        _ => cell.write_text(out),
    }
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

pub(super) fn frame(kind: u8, body: &[u8], out: &mut BytesMut) {
    out.put_u8(kind);
    out.put_u32(body.len() as u32 + 4);
    out.extend_from_slice(body);
}

/// One column of text or JSON, which are the same in both formats.
pub(super) fn text_column(name: &str, is_json: bool) -> Vec<Type> {
    let oid = if is_json { JSON_OID } else { TEXT_OID };
    let wire = Wire { oid, modifier: -1, size: -1, send: "textsend".to_owned(), ..Wire::default() };
    vec![Type { wire, ..Type::new(Column::new(name, Kind::String, "text"), Sorting::Unknown) }]
}

pub(super) fn text_rows(columns: Vec<Type>, lines: &[String]) -> Result<Rows> {
    let mut batch = Batch::default();
    lines.iter().for_each(|line| batch.push_row([Cell::Text(line.as_bytes())]));
    Rows::of_batch(columns, &batch, DataRows::new(Formats::default(), true))
}
