//! "The rows after this key", in forms that an index can seek on.
//!
//! ```text
//! ORDER BY a DESC, id; after (5, 9)     a = 5 AND id > 9     then     a < 5     then, if NULLs are last,  a IS NULL
//! ```
//!
//! Each case is one range of the index, and the cases come in the order of their rows.

use crate::plan::order::SortKey;
use crate::row::Value;
use crate::sql::Dialect;

/// A place between two rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gap<'a> {
    pub key: &'a [Value],
    /// How many of the rows with this key lie before it, if not all.
    pub ties: Option<u64>,
}

pub(super) enum Operand {
    Null,
    Known(String),
    /// A column, which may turn out to be NULL.
    Unknown(String),
}

/// Each case is a list of terms that must all hold.
pub(super) fn cases(dialect: Dialect, keys: &[SortKey], values: &[Operand], inclusive: bool) -> Vec<Vec<String>> {
    let (Some((key, later_keys)), Some((value, later_values))) = (keys.split_first(), values.split_first()) else {
        return if inclusive { vec![Vec::new()] } else { Vec::new() };
    };
    let expr = &key.expr;
    let later = |tie: String| {
        cases(dialect, later_keys, later_values, inclusive)
            .into_iter()
            .map(move |case| [vec![tie.clone()], case].concat())
    };
    // In MySQL, IS NULL also finds the zero date.
    let is_null = format!("{expr} {}", if dialect == Dialect::MySql { "<=> NULL" } else { "IS NULL" });
    let from_null = || {
        later(is_null.clone()).chain(key.nulls_first.then(|| vec![format!("{expr} IS NOT NULL")])).collect::<Vec<_>>()
    };
    let from_value = |value: &String| {
        let beyond = if key.descending { "<" } else { ">" };
        let or_equal = if inclusive { "=" } else { "" };
        let rest: Option<Vec<&String>> = later_values.iter().map(Operand::text).collect();
        let is_uniform = later_keys.iter().all(|later| !later.nullable && later.descending == key.descending);
        let mut found = match rest {
            _ if later_keys.is_empty() => vec![vec![format!("{expr} {beyond}{or_equal} {value}")]],
            // Only PostgreSQL seeks on all the columns of a row comparison.
            Some(rest) if is_uniform && dialect == Dialect::Postgres => {
                let exprs: Vec<&str> = keys.iter().map(|key| key.expr.as_str()).collect();
                let values: Vec<&str> = [value].into_iter().chain(rest).map(String::as_str).collect();
                vec![vec![format!("({}) {beyond}{or_equal} ({})", exprs.join(", "), values.join(", "))]]
            }
            _ => later(format!("{expr} = {value}")).chain([vec![format!("{expr} {beyond} {value}")]]).collect(),
        };
        found.extend((key.nullable && !key.nulls_first).then(|| vec![is_null.clone()]));
        found
    };
    match value {
        Operand::Null => from_null(),
        Operand::Unknown(value) if key.nullable => {
            let guarded = |cases: Vec<Vec<String>>, test: &'static str| {
                cases.into_iter().map(move |case| [case, vec![format!("{value} {test}")]].concat())
            };
            guarded(from_value(value), "IS NOT NULL").chain(guarded(from_null(), "IS NULL")).collect()
        }
        Operand::Known(value) | Operand::Unknown(value) => from_value(value),
    }
}

/// All the cases as one condition. Most rows meet a late one, so those are tried first.
pub(super) fn any_case(cases: &[Vec<String>]) -> String {
    let all = |case: &Vec<String>| if case.is_empty() { "1 = 1".to_owned() } else { case.join(" AND ") };
    match cases {
        [] => "1 = 0".to_owned(),
        _ => format!("({})", cases.iter().rev().map(all).collect::<Vec<_>>().join(" OR ")),
    }
}

impl Operand {
    fn text(&self) -> Option<&String> {
        match self {
            Self::Null => None,
            Self::Known(text) | Self::Unknown(text) => Some(text),
        }
    }
}
