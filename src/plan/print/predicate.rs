//! "The rows after this key", in forms that an index can seek on.
//!
//! ```text
//! ORDER BY a DESC, id; after (5, 9)     a = 5 AND id > 9     then     a < 5     then, if NULLs are last,  a IS NULL
//! ```
//!
//! Each case is one range of the index, and the cases come in the order of their rows.

use crate::plan::engine::{Engine, Execution};
use crate::plan::template::{Sql, sql};
use crate::plan::tree::SortKey;
use crate::row::Value;
use crate::sql::Type;

/// Few indexes have more columns.
const MOST_SOUGHT_KEYS: usize = 6;

/// A place between two rows.
#[derive(Clone, Copy, Debug)]
pub struct Gap<'a> {
    pub key: &'a [Value],
    /// How many of the rows with this key lie before it, if not all.
    pub ties: Option<u64>,
}

pub(super) enum Operand {
    Null,
    Known(Sql),
    /// A column, which may turn out to be NULL.
    Unknown(Sql),
}

/// Terms that must all hold.
pub(super) type Case = Vec<Sql>;

/// The cases of the rows after these values, which may be those of only the first keys.
pub(super) fn beyond(
    engine: &dyn Engine,
    keys: &[SortKey<Sql>],
    types: &[Type],
    values: &[Value],
    inclusive: bool,
) -> Vec<Case> {
    let operand = |(value, ty): (&Value, &Type)| {
        if value.is_null() { Operand::Null } else { Operand::Known(engine.typed(value.cell(), ty)) }
    };
    let values: Vec<Operand> = values.iter().zip(types).map(operand).collect();
    let compared = |(key, ty): (&SortKey<Sql>, &Type)| key.of(engine.compared_key(&key.expr, ty));
    let keys: Vec<_> = keys.iter().zip(types).take(values.len()).map(compared).collect();
    cases(engine.execution(), &keys, &values, inclusive)
}

pub(super) fn cases(engine: &Execution, keys: &[SortKey<Sql>], values: &[Operand], inclusive: bool) -> Vec<Case> {
    cases_within(MOST_SOUGHT_KEYS, engine, (keys, values), inclusive)
}

/// Each case repeats the keys before it, so those after the first few are decided in one term.
fn cases_within(
    most: usize,
    engine: &Execution,
    (keys, values): (&[SortKey<Sql>], &[Operand]),
    inclusive: bool,
) -> Vec<Case> {
    if most == 0
        && keys.len() > 1
        && let Some(term) = first_difference(engine, keys, values, inclusive)
    {
        return vec![vec![term]];
    }
    let (Some((key, later_keys)), Some((value, later_values))) = (keys.split_first(), values.split_first()) else {
        return if inclusive { vec![Vec::new()] } else { Vec::new() };
    };
    let expr = &key.expr;
    let later = |tie: Sql| {
        cases_within(most.saturating_sub(1), engine, (later_keys, later_values), inclusive)
            .into_iter()
            .map(move |case| [vec![tie.clone()], case].concat())
    };
    let is_null = sql!("{} {}", expr, engine.null_test);
    let from_null = || {
        later(is_null.clone()).chain(key.nulls_first.then(|| vec![sql!("{} IS NOT NULL", expr)])).collect::<Vec<_>>()
    };
    let from_value = |value: &Sql| {
        let (beyond, or_equal) = (if key.descending { "<" } else { ">" }, if inclusive { "=" } else { "" });
        let rest: Option<Vec<&Sql>> = later_values.iter().map(Operand::value).collect();
        let is_uniform = later_keys.iter().all(|later| !later.nullable && later.descending == key.descending);
        let mut found = match rest {
            _ if later_keys.is_empty() => vec![vec![sql!("{} {}{} {}", expr, beyond, or_equal, value)]],
            Some(rest) if is_uniform && engine.seeks_on_row_comparison => {
                let (exprs, values) =
                    (Sql::list(keys.iter().map(|key| &key.expr)), Sql::list([value].into_iter().chain(rest)));
                vec![vec![sql!("({}) {}{} ({})", exprs, beyond, or_equal, values)]]
            }
            _ => later(sql!("{} = {}", expr, value)).chain([vec![sql!("{} {} {}", expr, beyond, value)]]).collect(),
        };
        found.extend((key.nullable && !key.nulls_first).then(|| vec![is_null.clone()]));
        found
    };
    match value {
        Operand::Null => from_null(),
        Operand::Unknown(value) if key.nullable => {
            let guarded = |cases: Vec<Case>, test: &'static str| {
                cases.into_iter().map(move |case| [case, vec![sql!("{} {}", value, test)]].concat())
            };
            guarded(from_value(value), "IS NOT NULL").chain(guarded(from_null(), "IS NULL")).collect()
        }
        Operand::Known(value) | Operand::Unknown(value) => from_value(value),
    }
}

/// True of a row that is beyond the values at the first key in which it differs from them.
fn first_difference(engine: &Execution, keys: &[SortKey<Sql>], values: &[Operand], inclusive: bool) -> Option<Sql> {
    let decide = |(key, value): (&SortKey<Sql>, &Operand)| {
        let (expr, is_beyond) = (&key.expr, |holds: bool| if holds { "1" } else { "0" });
        Some(match value {
            Operand::Null => sql!(" WHEN {} IS NOT NULL THEN {}", expr, is_beyond(key.nulls_first)),
            Operand::Unknown(_) if key.nullable => return None,
            Operand::Known(value) | Operand::Unknown(value) => sql!(
                "{} WHEN {} > {} THEN {} WHEN {} < {} THEN {}",
                key.nullable.then(|| sql!(" WHEN {} {} THEN {}", expr, engine.null_test, is_beyond(!key.nulls_first))),
                expr,
                value,
                is_beyond(!key.descending),
                expr,
                value,
                is_beyond(key.descending)
            ),
        })
    };
    let branches: Vec<Sql> = keys.iter().zip(values).map(decide).collect::<Option<_>>()?;
    Some(sql!("CASE{} ELSE {} END = 1", Sql::join(branches, ""), u8::from(inclusive).to_string()))
}

/// All the cases as one condition. Most rows meet a late one, so those are tried first.
pub(super) fn any_case(cases: &[Case]) -> Sql {
    let all = |case: &Case| if case.is_empty() { sql!("1 = 1") } else { Sql::join(case, " AND ") };
    if cases.is_empty() { sql!("1 = 0") } else { sql!("({})", Sql::join(cases.iter().rev().map(all), " OR ")) }
}

impl Operand {
    fn value(&self) -> Option<&Sql> {
        match self {
            Self::Null => None,
            Self::Known(value) | Self::Unknown(value) => Some(value),
        }
    }
}
