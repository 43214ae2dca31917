//! Which of the server's or the client's SQL modes hold for a session.

use crate::Result;
use crate::error::fail;
use crate::sql::{Bound, Statement};

/// These change how SQL is read, or would refuse to stage a value which a shard already holds.
const NEVER: [&str; 9] = [
    "ANSI",
    "ANSI_QUOTES",
    "NO_BACKSLASH_ESCAPES",
    "ORACLE",
    "STRICT_ALL_TABLES",
    "STRICT_TRANS_TABLES",
    "TRADITIONAL",
    "EMPTY_STRING_IS_NULL",
    "HIGH_NOT_PRECEDENCE",
];
/// It holds only while the query is described as it was written, since Riffle's own statements need not pass it.
const FULL_GROUPS: &str = "ONLY_FULL_GROUP_BY";
/// These hold only for a query whose values they may change. Without them, a page can end on a zero date.
const AGAINST_ZERO_DATES: [&str; 2] = ["NO_ZERO_DATE", "NO_ZERO_IN_DATE"];

#[derive(Debug, Default)]
pub(super) struct Modes {
    /// As the value of `sql_mode`.
    pub list: String,
    pub rejects_zero_dates: bool,
    pub checks_groups: bool,
}

impl Modes {
    pub fn of(asked: &str, converts_dates: bool) -> Self {
        let holds = |mode: &&str| {
            !NEVER.contains(mode) && *mode != FULL_GROUPS && (converts_dates || !AGAINST_ZERO_DATES.contains(mode))
        };
        let held: Vec<&str> = asked.split(',').filter(holds).collect();
        Self {
            list: held.join(","),
            rejects_zero_dates: held.iter().any(|mode| AGAINST_ZERO_DATES.contains(mode)),
            checks_groups: asked.split(',').any(|mode| mode == FULL_GROUPS),
        }
    }

    pub fn with_checked_groups(&self) -> String {
        format!("{FULL_GROUPS},{}", self.list)
    }

    /// The server would take such a date for NULL, and a page that begins after it for empty.
    pub fn check(&self, statement: &Statement) -> Result<()> {
        let mut texts = statement.params.iter().filter(|_| self.rejects_zero_dates).filter_map(|param| match param {
            Bound::Value(value) => value.cell().string(),
            Bound::Binary(_) | Bound::Literal(_) => None,
        });
        if let Some(date) = texts.find(|text| is_zero_date(text)) {
            fail!(
                Unsupported,
                "the date {date:.10} cannot be sent to a shard while sql_mode forbids it; \
                 filter such dates out, or do without NO_ZERO_DATE and NO_ZERO_IN_DATE"
            );
        }
        Ok(())
    }
}

fn is_zero_date(text: &str) -> bool {
    let parts: Vec<&str> = text.get(..10).unwrap_or_default().split('-').collect();
    let is_date = parts.iter().map(|part| part.len()).eq([4, 2, 2])
        && parts.iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
    is_date && parts.contains(&"00")
}
