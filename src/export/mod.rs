//! Turns the rows of a reply into a file, a piece at a time.
//!
//! Every value arrives in the file as it was, or the export fails. `docs/exports.md` gives the types.

#[cfg(feature = "parquet")]
mod columnar;
mod csv;
mod jsonl;
#[cfg(test)]
mod tests;
#[cfg(feature = "parquet")]
mod typed;

use std::collections::HashSet;
use std::str::FromStr;

use crate::error::fail;
use crate::row::JsonCell;
use crate::{Column, Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Csv,
    /// CSV in which no text is taken for a formula.
    SpreadsheetCsv,
    Jsonl,
    Parquet,
    /// Arrow's streaming format.
    Arrow,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Csv | Self::SpreadsheetCsv => "text/csv; charset=utf-8",
            Self::Jsonl => "application/x-ndjson",
            Self::Parquet => "application/vnd.apache.parquet",
            Self::Arrow => "application/vnd.apache.arrow.stream",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv | Self::SpreadsheetCsv => "csv",
            Self::Jsonl => "jsonl",
            Self::Parquet => "parquet",
            Self::Arrow => "arrows",
        }
    }

    /// Whether the file fixes each column's type before the first row.
    pub fn is_typed(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "csv" => Self::Csv,
            "csv-safe" => Self::SpreadsheetCsv,
            "jsonl" => Self::Jsonl,
            "parquet" => Self::Parquet,
            "arrow" => Self::Arrow,
            _ => fail!(BadRequest, "\"{name}\" is not a format; use csv, csv-safe, jsonl, parquet or arrow"),
        })
    }
}

/// Writes one file. After an error, it is of no further use.
pub(crate) struct Encoder {
    writer: Writer,
    width: usize,
    ready: Vec<u8>,
}

enum Writer {
    Csv(csv::Writer),
    Jsonl(jsonl::Writer),
    #[cfg(feature = "parquet")]
    Columnar(Box<columnar::Writer>),
}

impl Encoder {
    pub fn new(format: Format, columns: &[Column]) -> Result<Self> {
        let mut ready = Vec::new();
        let writer = match format {
            Format::Csv => Writer::Csv(csv::Writer::new(columns, false, &mut ready)),
            Format::SpreadsheetCsv => Writer::Csv(csv::Writer::new(columns, true, &mut ready)),
            Format::Jsonl => Writer::Jsonl(jsonl::Writer::new(columns)),
            #[cfg(feature = "parquet")]
            Format::Parquet => Writer::Columnar(columnar::Writer::parquet(columns)?.into()),
            #[cfg(feature = "parquet")]
            Format::Arrow => Writer::Columnar(columnar::Writer::arrow(columns)?.into()),
            #[cfg(not(feature = "parquet"))]
            Format::Parquet | Format::Arrow => {
                fail!(Unsupported, "this build of Riffle lacks the Cargo feature parquet")
            }
        };
        Ok(Self { writer, width: columns.len(), ready })
    }

    /// Adds a row, given as the JSON array that a reply would hold.
    pub fn push_row(&mut self, json_row: &[u8]) -> Result<()> {
        let cells = str::from_utf8(json_row).ok().and_then(JsonCell::split).filter(|cells| cells.len() == self.width);
        let Some(cells) = cells else { fail!(Internal, "a row to export is not an array of {} values", self.width) };
        match &mut self.writer {
            Writer::Csv(writer) => writer.write(&cells, &mut self.ready),
            Writer::Jsonl(writer) => writer.write(&cells, &mut self.ready),
            #[cfg(feature = "parquet")]
            Writer::Columnar(writer) => writer.write(&cells, &mut self.ready)?,
        }
        Ok(())
    }

    /// The bytes that are ready. Parquet and Arrow have none until a group of rows is full.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.ready)
    }

    /// The rest of the file.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        let rest = self.take();
        match self.writer {
            Writer::Csv(_) | Writer::Jsonl(_) => Ok(rest),
            #[cfg(feature = "parquet")]
            Writer::Columnar(writer) => {
                let mut rest = rest;
                writer.finish(&mut rest).map(|()| rest)
            }
        }
    }
}

/// The columns' names, with `_2`, `_3` and so on after repeats. SQL allows those, but readers of named fields do not.
fn unique_names(columns: &[Column]) -> Vec<String> {
    let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
    let mut seen = HashSet::new();
    let unique = |name| match seen.insert(name) {
        true => String::from(name),
        false => (2u64..).map(|n| format!("{name}_{n}")).find(|new| taken.insert(new.clone())).expect("one is free"),
    };
    columns.iter().map(Column::name).map(unique).collect()
}

fn internal(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(cause).at("exporting")
}
