//! Reads Pinot's reply, and refuses one that is not the whole answer.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::fail;
use crate::row::{Batch, Cell, Column, Kind};
use crate::{Error, ErrorKind, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultTable<'a> {
    data_schema: Schema,
    #[serde(borrow)]
    rows: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    column_names: Vec<String>,
    column_data_types: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exception {
    error_code: u32,
    message: String,
}

type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

pub(super) struct Table<'a> {
    pub columns: Vec<Column>,
    pub rows: Vec<&'a RawValue>,
}

impl<'a> Table<'a> {
    pub fn read(text: &'a [u8]) -> Result<Self> {
        let fields = serde_json::from_slice(text).map_err(unreadable)?;
        let table = Self::of(&fields)?;
        let is_limit = |name: &str| {
            ["partialResult", "groupsTrimmed"].contains(&name)
                || (name.ends_with("Reached") && !name.contains("Warning"))
        };
        if let Some((flag, _)) = fields.iter().find(|(name, value)| is_limit(name) && value.get() == "true") {
            fail!(
                TooLarge,
                "Pinot gave only part of the answer ({flag}); filter the query, or raise that limit in Pinot"
            );
        }
        Ok(table)
    }

    pub fn read_schema(text: &'a [u8]) -> Result<Vec<Column>> {
        Ok(Self::of(&serde_json::from_slice(text).map_err(unreadable)?)?.columns)
    }

    fn of(fields: &Fields<'a>) -> Result<Self> {
        if let Some(exception) = field::<Vec<Exception>>(fields, "exceptions")?.unwrap_or_default().first() {
            return Err(exception.to_error());
        }
        let [queried, responded] = ["numServersQueried", "numServersResponded"].map(|name| field::<u64>(fields, name));
        if let (Some(queried), Some(responded)) = (queried?, responded?)
            && responded < queried
        {
            fail!(Unavailable, "only {responded} of Pinot's {queried} servers answered");
        }
        let Some(ResultTable { data_schema, rows }) = field(fields, "resultTable")? else {
            return Ok(Self { columns: Vec::new(), rows: Vec::new() });
        };
        let columns = data_schema.column_names.into_iter().zip(data_schema.column_data_types).map(column).collect();
        Ok(Self { columns, rows })
    }

    /// Cells keep the JSON that Pinot gave them, except decimals, which older versions send as numbers.
    pub fn push_row(&self, row: &RawValue, batch: &mut Batch) -> Result<()> {
        let cells: Vec<&RawValue> = serde_json::from_str(row.get()).map_err(unreadable)?;
        if cells.len() != self.columns.len() {
            fail!(Execution, "Pinot sent a row of {} cells for {} columns", cells.len(), self.columns.len());
        }
        for (cell, column) in cells.into_iter().zip(&self.columns) {
            match cell.get() {
                "null" => batch.push(Cell::Null),
                text if column.kind == Kind::BigDecimal && !text.starts_with(['"', '[']) => {
                    batch.push(Cell::Decimal(text.as_bytes()))
                }
                text if text.contains(['\n', '\r']) => {
                    batch.push(Cell::Json(text.replace(['\n', '\r'], "").as_bytes()))
                }
                text => batch.push(Cell::Json(text.as_bytes())),
            }
        }
        batch.end_row();
        Ok(())
    }
}

impl Exception {
    fn to_error(&self) -> Error {
        let kind = match self.error_code {
            150 => ErrorKind::Syntax,
            180 => ErrorKind::Forbidden,
            190 => ErrorKind::UnknownTable,
            710 => ErrorKind::UnknownColumn,
            240 | 250 | 400 => ErrorKind::Timeout,
            211 | 429 => ErrorKind::Busy,
            210 | 305 | 410 | 420 | 425 | 427 | 510 => ErrorKind::Unavailable,
            700 | 720 => ErrorKind::Invalid,
            _ => ErrorKind::Execution,
        };
        let before_stack_trace = self.message.split("\n\tat ").next().unwrap_or_default();
        kind.error(before_stack_trace.replace('\n', " "))
    }
}

fn field<'a, T: Deserialize<'a>>(fields: &Fields<'a>, name: &str) -> Result<Option<T>> {
    fields.get(name).map_or(Ok(None), |value| serde_json::from_str(value.get()).map_err(unreadable))
}

fn column((name, native_type): (String, String)) -> Column {
    let element = native_type.strip_suffix("_ARRAY");
    let kind = match Kind::NAMES.iter().find(|(_, name)| *name == element.unwrap_or(&native_type)) {
        Some((kind, _)) => *kind,
        None if native_type == "MAP" => Kind::Object,
        None => Kind::String,
    };
    Column { name, kind, array: element.is_some(), native_type, digits: None }
}

fn unreadable(error: serde_json::Error) -> Error {
    ErrorKind::Execution.error(format_args!("its answer is not one of Pinot's: {error}"))
}
