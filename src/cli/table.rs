//! Rows as an aligned table.

use comfy_table::{Cell, CellAlignment, Table};
use serde_json::value::RawValue;

use crate::Column;
use crate::row::Kind;

pub(super) fn render(columns: &[Column], rows: impl Iterator<Item = impl AsRef<str>>) -> String {
    let mut table = Table::new();
    table
        .load_style(comfy_table::presets::ASCII_MARKDOWN)
        .set_header(columns.iter().map(|column| printable(&column.name)));
    for row in rows {
        let cells: Vec<&RawValue> = serde_json::from_str(row.as_ref()).unwrap_or_default();
        table.add_row(cells.into_iter().zip(columns).map(|(json, column)| cell(json.get(), column)));
    }
    format!("{table}\n")
}

fn cell(json: &str, column: &Column) -> Cell {
    let text = match serde_json::from_str::<Option<String>>(json) {
        Ok(Some(text)) => printable(&text),
        Ok(None) => "NULL".to_owned(),
        Err(_) => printable(json),
    };
    let is_number =
        !column.array && matches!(column.kind, Kind::Int | Kind::Long | Kind::Float | Kind::Double | Kind::BigDecimal);
    Cell::new(text).set_alignment(if is_number { CellAlignment::Right } else { CellAlignment::Left })
}

/// A cell must not be able to move the cursor or recolour the terminal.
fn printable(text: &str) -> String {
    text.chars().flat_map(|char| if char.is_control() { char.escape_default().collect() } else { vec![char] }).collect()
}
