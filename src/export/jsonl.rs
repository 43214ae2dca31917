//! One JSON object on each line, with the values as they are in a reply.

use super::unique_names;
use crate::Column;
use crate::row::JsonCell;

pub(super) struct Writer {
    /// What goes before each value: any comma, the name and the colon.
    labels: Vec<String>,
}

impl Writer {
    pub fn new(columns: &[Column]) -> Self {
        let label = |(index, name)| format!("{}{}:", if index > 0 { "," } else { "" }, serde_json::Value::String(name));
        Self { labels: unique_names(columns).into_iter().enumerate().map(label).collect() }
    }

    pub fn write(&self, cells: &[JsonCell], out: &mut Vec<u8>) {
        out.push(b'{');
        for (label, cell) in self.labels.iter().zip(cells) {
            out.extend_from_slice(label.as_bytes());
            out.extend_from_slice(cell.json().as_bytes());
        }
        out.extend_from_slice(b"}\n");
    }
}
