//! What a result's columns are called and hold.

use serde::{Deserialize, Serialize};

/// A column's type in Pinot's terms. The names are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Kind {
    Int,
    Long,
    Float,
    Double,
    BigDecimal,
    Boolean,
    Timestamp,
    Bytes,
    Json,
    String,
    /// Each cell has a type of its own: an SQLite column that mixes storage classes, or Pinot's MAP and OBJECT.
    Object,
}

impl Kind {
    pub const NAMES: [(Self, &'static str); 11] = [
        (Self::Int, "INT"),
        (Self::Long, "LONG"),
        (Self::Float, "FLOAT"),
        (Self::Double, "DOUBLE"),
        (Self::BigDecimal, "BIG_DECIMAL"),
        (Self::Boolean, "BOOLEAN"),
        (Self::Timestamp, "TIMESTAMP"),
        (Self::Bytes, "BYTES"),
        (Self::Json, "JSON"),
        (Self::String, "STRING"),
        (Self::Object, "OBJECT"),
    ];
}

/// One column of a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub(crate) name: String,
    /// The type of the cells, or of their elements when `array` is set.
    pub(crate) kind: Kind,
    pub(crate) array: bool,
    pub(crate) native_type: String,
    /// A decimal's precision and scale, where the type's name leaves them out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) digits: Option<(u8, u8)>,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, kind: Kind, native_type: impl Into<String>) -> Self {
        Self { name: name.into(), kind, array: false, native_type: native_type.into(), digits: None }
    }

    /// The name that one database would give the column.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type in Pinot's terms, such as `LONG` or `STRING_ARRAY`.
    pub fn data_type(&self) -> String {
        // Pinot's clients pass a STRING column's cells on untouched, which suits SQLite's mixed ones.
        let shown = if self.kind == Kind::Object && self.native_type != "MAP" { Kind::String } else { self.kind };
        let (_, name) = Kind::NAMES.iter().find(|(kind, _)| *kind == shown).expect("every kind has a name");
        if self.array { format!("{name}_ARRAY") } else { (*name).to_owned() }
    }

    /// The database's own name for the type.
    pub fn native_type(&self) -> &str {
        &self.native_type
    }
}
