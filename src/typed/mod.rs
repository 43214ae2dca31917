//! Rows as a Rust program reads them.

mod deserialize;

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::row::{JsonCell, Kind};
use crate::{Column, ErrorKind, Result};

/// One value of a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cell {
    /// SQL's NULL.
    Null,
    /// A boolean. MySQL and SQLite have none, and give an [`Int`](Self::Int).
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A floating-point number.
    Double(f64),
    /// Every digit of a decimal or of MySQL's `BIGINT UNSIGNED`, or else `NaN` or an infinity.
    Decimal(String),
    /// As in `2024-03-10 22:18:46.394`. One with a time zone is in UTC.
    Timestamp(String),
    /// A binary string. In an SQLite column that also holds other types, it is a [`Text`](Self::Text) of hex digits.
    Bytes(Vec<u8>),
    /// The text of a JSON document.
    Json(String),
    /// Text, or the text of any other type, such as a date or a UUID.
    Text(String),
    /// An array's elements.
    Array(Vec<Cell>),
}

/// One row of a result.
#[derive(Clone, Debug)]
pub struct Row {
    pub(crate) columns: Arc<[Column]>,
    pub(crate) json: String,
}

impl Row {
    /// The result's columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The row as a JSON array, as the HTTP API gives it.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Its values, in the order of the columns.
    pub fn cells(&self) -> Vec<Cell> {
        let cells = JsonCell::split(&self.json).unwrap_or_default().into_iter().zip(self.columns.iter());
        cells.map(|(cell, column)| Cell::of(cell, column.kind, column.array)).collect()
    }

    /// The value of the first column with this name.
    pub fn get(&self, name: &str) -> Option<Cell> {
        let at = self.columns.iter().position(|column| column.name == name)?;
        self.cells().into_iter().nth(at)
    }

    /// Reads it into a struct or a map by the columns' names, or into a tuple by their order.
    ///
    /// A decimal can go into a string or a number, a JSON document into a string or its own shape, and 0 or 1 into a `bool`.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(deserialize::Fields(self))
            .map_err(|error| ErrorKind::Invalid.error(error).at("a row does not fit its type"))
    }
}

impl Cell {
    /// What the column's kind does not describe, as on SQLite, goes by the form of its JSON.
    fn of(cell: JsonCell<'_>, kind: Kind, is_array: bool) -> Self {
        if let Some(items) = is_array.then(|| JsonCell::split(cell.json())).flatten() {
            return Self::Array(items.into_iter().map(|item| Self::of(item, kind, true)).collect());
        }
        let text = cell.text().into_owned();
        match kind {
            _ if cell.is_null() => Self::Null,
            Kind::BigDecimal => Self::Decimal(text),
            Kind::Json => Self::Json(text),
            Kind::Timestamp if cell.is_string() => Self::Timestamp(text),
            Kind::Bytes if let Ok(bytes) = hex::decode(&text) => Self::Bytes(bytes),
            Kind::Float | Kind::Double if let Ok(number) = text.parse() => Self::Double(number),
            _ if cell.is_string() => Self::Text(text),
            _ if let Ok(value) = text.parse() => Self::Bool(value),
            _ if let Ok(number) = text.parse() => Self::Int(number),
            _ if let Ok(number) = text.parse() => Self::Double(number),
            _ => Self::Json(text),
        }
    }
}
