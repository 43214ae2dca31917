//! The one error type, sorted by what the caller should do next.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The result of anything in Riffle that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown or has a bad value.
    Settings,
    /// The request is malformed: a bad field, option or token.
    BadRequest,
    /// The SQL does not parse.
    Syntax,
    /// The SQL names a table that a shard lacks.
    UnknownTable,
    /// The SQL names a column that a shard lacks.
    UnknownColumn,
    /// The SQL writes or locks.
    NotReadOnly,
    /// Riffle cannot answer this query exactly.
    Unsupported,
    /// A shard found another mistake in the SQL, or a value that it cannot work with.
    Invalid,
    /// A shard failed to run the statement.
    Execution,
    /// The shards disagree on schema or order.
    ShardsDiffer,
    /// A size limit was reached. The message names its setting.
    TooLarge,
    /// The request has no valid credentials.
    Unauthenticated,
    /// The user may not do this.
    Forbidden,
    /// There is no such stored result.
    NotFound,
    /// The stored result is still being written by another broker.
    NotReady,
    /// Too many requests are running.
    Busy,
    /// A shard, a broker or the result store does not answer.
    Unavailable,
    /// The request passed its deadline.
    Timeout,
    /// The request was cancelled.
    Cancelled,
    /// Stored data is damaged, or Riffle has a bug.
    Internal,
}

impl ErrorKind {
    /// Whether the same request may succeed if it is sent again later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::NotReady | Self::Busy | Self::Unavailable | Self::Timeout)
    }

    /// Apache Pinot's error code, the HTTP status and the SQLSTATE.
    fn codes(self) -> (u16, u16, &'static str) {
        match self {
            Self::Settings => (700, 400, "F0000"),
            Self::BadRequest => (700, 400, "22023"),
            Self::Syntax => (150, 400, "42601"),
            Self::UnknownTable => (190, 404, "42P01"),
            Self::UnknownColumn => (710, 400, "42703"),
            Self::NotReadOnly => (700, 400, "25006"),
            Self::Unsupported => (720, 400, "0A000"),
            Self::Invalid => (160, 400, "22000"),
            Self::Execution => (200, 500, "58000"),
            Self::ShardsDiffer => (500, 500, "55000"),
            Self::TooLarge => (245, 413, "54000"),
            Self::Unauthenticated => (180, 401, "28P01"),
            Self::Forbidden => (180, 403, "42501"),
            Self::NotFound => (700, 404, "34000"),
            Self::NotReady => (211, 503, "55006"),
            Self::Busy => (429, 429, "53300"),
            Self::Unavailable => (427, 503, "58000"),
            Self::Timeout => (250, 408, "57014"),
            Self::Cancelled => (503, 503, "57014"),
            Self::Internal => (450, 500, "XX000"),
        }
    }

    pub(crate) fn pinot_code(self) -> u16 {
        self.codes().0
    }

    pub(crate) fn http_status(self) -> u16 {
        self.codes().1
    }

    pub(crate) fn error(self, message: impl fmt::Display) -> Error {
        Error {
            kind: self,
            message: message.to_string(),
            sqlstate: None,
            number: None,
            unreachable: None,
            wants_room: false,
            clues: None,
        }
    }
}

/// A failure, with a message that names its cause and never holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    sqlstate: Option<String>,
    /// MySQL's number for it.
    number: Option<u16>,
    /// The server on which no snapshot could be begun, so that no statement of the request has run there.
    unreachable: Option<Arc<str>>,
    /// The request may wait for memory or a place, and start again.
    wants_room: bool,
    clues: Option<Box<Clues>>,
}

/// What helps to mend a mistake in SQL.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clues {
    /// The database's advice, which also ends the message.
    pub hint: Option<String>,
    /// The byte at fault in the text that was lexed or described, which is not always the user's.
    pub statement_byte: Option<usize>,
    /// The characters at fault in the user's own SQL.
    pub position: Option<Range<usize>>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The shard's SQLSTATE if it gave one, and otherwise the nearest to this kind.
    pub fn sqlstate(&self) -> &str {
        self.sqlstate.as_deref().unwrap_or(self.kind.codes().2)
    }

    pub(crate) fn with_sqlstate(mut self, sqlstate: &str) -> Self {
        self.sqlstate = Some(sqlstate.to_owned());
        self
    }

    pub(crate) fn number(&self) -> Option<u16> {
        self.number
    }

    pub(crate) fn with_number(self, number: u16) -> Self {
        Self { number: Some(number), ..self }
    }

    pub(crate) fn unreachable_server(&self) -> Option<&str> {
        self.unreachable.as_deref()
    }

    pub(crate) fn with_unreachable_server(self, server: Option<Arc<str>>) -> Self {
        Self { unreachable: server.filter(|_| self.kind == ErrorKind::Unavailable), ..self }
    }

    pub(crate) fn wants_room(&self) -> bool {
        self.wants_room
    }

    pub(crate) fn wanting_room(self) -> Self {
        Self { wants_room: true, ..self }
    }

    pub(crate) fn clues(&self) -> Clues {
        self.clues.as_deref().cloned().unwrap_or_default()
    }

    pub(crate) fn with_clue(mut self, add: impl FnOnce(&mut Clues)) -> Self {
        add(self.clues.get_or_insert_default());
        self
    }

    /// Puts the place where it happened before the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

/// Returns an [`Error`] of the named kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::ErrorKind::$kind.error(format_args!($($message)+)))
    };
}
pub(crate) use fail;
