//! What is known of a stored result besides its rows.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Column, Error, ErrorKind, Result};

/// Names a result. Clients keep it in a signed 64-bit integer, and JSON carries it as a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct ResultId(i64);

impl ResultId {
    /// Nineteen digits from a cryptographic generator.
    pub fn random() -> Self {
        Self(rand::random_range(10i64.pow(18)..=i64::MAX))
    }
}

impl fmt::Display for ResultId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ResultId {
    type Err = Error;

    /// Takes only the spelling that `Display` gives, so that an id names exactly one folder.
    fn from_str(text: &str) -> Result<Self> {
        let number = text.parse::<i64>().ok().filter(|number| *number > 0 && number.to_string() == text);
        number.map(Self).ok_or_else(|| not_found(text))
    }
}

impl From<ResultId> for String {
    fn from(id: ResultId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ResultId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// The one answer for a result that is unknown, deleted, evicted or expired.
pub(crate) fn not_found(id: impl fmt::Display) -> Error {
    ErrorKind::NotFound.error(format_args!("Query results for {id} not found."))
}

/// The broker that ran a query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub id: String,
    pub host: String,
    pub port: u16,
}

/// What the submitter says of a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub id: ResultId,
    pub owner: Option<String>,
    pub columns: Vec<Column>,
    /// The query's counters, which the store does not look into.
    pub summary: serde_json::Value,
    /// A cursor of the wire protocol, which listings leave out.
    pub private: bool,
    /// The query as it was submitted, for its owner alone to see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Metadata {
    pub header: Header,
    pub origin: Origin,
    pub submitted_ms: u64,
    pub expires_ms: u64,
    /// Known once the result is complete.
    pub rows: Option<u64>,
    /// The compressed size of the rows, once the result is complete.
    pub bytes: u64,
    /// The URL of the result's folder.
    pub location: String,
}
