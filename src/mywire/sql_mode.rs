//! What each of MySQL's modes means to a query through Riffle.

use super::refusal;
use crate::Result;
use crate::error::fail;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// It is about writes.
    None,
    OnShards,
    /// It changes how SQL is read, so Riffle and the shards would not agree.
    Refused,
}

/// In the order in which MySQL shows them.
const MODES: [(&str, Effect); 34] = [
    ("REAL_AS_FLOAT", Effect::OnShards),
    ("PIPES_AS_CONCAT", Effect::OnShards),
    ("ANSI_QUOTES", Effect::Refused),
    ("IGNORE_SPACE", Effect::OnShards),
    ("IGNORE_BAD_TABLE_OPTIONS", Effect::None),
    ("ONLY_FULL_GROUP_BY", Effect::OnShards),
    ("NO_UNSIGNED_SUBTRACTION", Effect::OnShards),
    ("NO_DIR_IN_CREATE", Effect::None),
    ("POSTGRESQL", Effect::Refused),
    ("ORACLE", Effect::Refused),
    ("MSSQL", Effect::Refused),
    ("DB2", Effect::Refused),
    ("MAXDB", Effect::Refused),
    ("NO_KEY_OPTIONS", Effect::Refused),
    ("NO_TABLE_OPTIONS", Effect::Refused),
    ("NO_FIELD_OPTIONS", Effect::Refused),
    ("ANSI", Effect::Refused),
    ("NO_AUTO_VALUE_ON_ZERO", Effect::None),
    ("NO_BACKSLASH_ESCAPES", Effect::Refused),
    ("STRICT_TRANS_TABLES", Effect::None),
    ("STRICT_ALL_TABLES", Effect::None),
    ("NO_ZERO_IN_DATE", Effect::OnShards),
    ("NO_ZERO_DATE", Effect::OnShards),
    ("ALLOW_INVALID_DATES", Effect::OnShards),
    ("ERROR_FOR_DIVISION_BY_ZERO", Effect::None),
    ("TRADITIONAL", Effect::None),
    ("NO_AUTO_CREATE_USER", Effect::None),
    ("HIGH_NOT_PRECEDENCE", Effect::Refused),
    ("NO_ENGINE_SUBSTITUTION", Effect::None),
    ("PAD_CHAR_TO_FULL_LENGTH", Effect::OnShards),
    ("EMPTY_STRING_IS_NULL", Effect::Refused),
    ("SIMULTANEOUS_ASSIGNMENT", Effect::None),
    ("TIME_ROUND_FRACTIONAL", Effect::OnShards),
    ("TIME_TRUNCATE_FRACTIONAL", Effect::OnShards),
];

const TRADITIONAL: &str = "STRICT_TRANS_TABLES,STRICT_ALL_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION";

/// The modes as MySQL would show them, or why they cannot be set.
pub(super) fn checked(modes: &str) -> Result<String> {
    for mode in modes.split(',').filter(|mode| !mode.is_empty()) {
        match MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(mode)) {
            Some((name, Effect::Refused)) => fail!(Unsupported, "Riffle cannot read or show SQL in the mode {name}"),
            Some(_) => {}
            None => return Err(refusal((1231, "42000"), format_args!("sql_mode cannot be set to {mode:.40}"))),
        }
    }
    Ok(readable(modes))
}

/// Without those that would be refused.
pub(super) fn readable(modes: &str) -> String {
    only(modes, |effect| effect != Effect::Refused)
}

pub(super) fn on_shards(modes: &str) -> String {
    only(modes, |effect| effect == Effect::OnShards)
}

fn only(modes: &str, is_kept: impl Fn(Effect) -> bool) -> String {
    let is_in = |modes: &str, name: &str| modes.split(',').any(|mode| mode.eq_ignore_ascii_case(name));
    let is_given = |name: &str| is_in(modes, name) || (is_in(modes, "TRADITIONAL") && is_in(TRADITIONAL, name));
    let kept = MODES.iter().filter(|(name, effect)| is_kept(*effect) && is_given(name));
    kept.map(|(name, _)| *name).collect::<Vec<_>>().join(",")
}
