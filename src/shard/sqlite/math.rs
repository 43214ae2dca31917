//! SQLite's "Built-In Mathematical SQL Functions". Most builds have them, and the bundled one is compiled without.
//!
//! A compiler flag would add them only for builds made in this directory, and not for a program that uses the library.

use rusqlite::Connection as Database;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

/// These leave an integer as it is.
const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];

/// These are NULL for zero too.
const LOGARITHMS: [(&str, Unary); 4] =
    [("ln", f64::ln), ("log", f64::log10), ("log10", f64::log10), ("log2", f64::log2)];

const UNARY: [(&str, Unary); 16] = [
    ("acos", f64::acos),
    ("acosh", libm::acosh),
    ("asin", f64::asin),
    ("asinh", libm::asinh),
    ("atan", f64::atan),
    ("atanh", libm::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", |radians| radians * (180.0 / std::f64::consts::PI)),
    ("exp", f64::exp),
    ("radians", |degrees| degrees * (std::f64::consts::PI / 180.0)),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

const BINARY: [(&str, Binary); 5] = [
    ("atan2", f64::atan2),
    ("log", |base, x| if base > 1.0 && x > 0.0 { x.ln() / base.ln() } else { f64::NAN }),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

/// SQLite makes NULL of a result that is not a number.
pub(super) fn add_functions(database: &Database) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING {
        database.create_scalar_function(name, 1, flags, move |call| {
            Ok(match number(call, 0) {
                Value::Real(real) => Value::Real(round(real)),
                other => other,
            })
        })?;
    }
    for (name, apply) in LOGARITHMS {
        database
            .create_scalar_function(name, 1, flags, move |call| Ok(real(call, 0).filter(|x| *x > 0.0).map(apply)))?;
    }
    for (name, apply) in UNARY {
        database.create_scalar_function(name, 1, flags, move |call| Ok(real(call, 0).map(apply)))?;
    }
    for (name, apply) in BINARY {
        database.create_scalar_function(name, 2, flags, move |call| {
            Ok(real(call, 0).zip(real(call, 1)).map(|(x, y)| apply(x, y)))
        })?;
    }
    database.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

/// An integer, a real, or text that is all one of those. Anything else is NULL.
fn number(call: &Context<'_>, index: usize) -> Value {
    match call.get_raw(index) {
        ValueRef::Integer(whole) => Value::Integer(whole),
        ValueRef::Real(real) => Value::Real(real),
        ValueRef::Text(text) if text.iter().any(u8::is_ascii_digit) => {
            let text = String::from_utf8_lossy(text.trim_ascii());
            text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Real)).unwrap_or(Value::Null)
        }
        ValueRef::Text(_) | ValueRef::Blob(_) | ValueRef::Null => Value::Null,
    }
}

fn real(call: &Context<'_>, index: usize) -> Option<f64> {
    match number(call, index) {
        Value::Integer(whole) => Some(whole as f64),
        Value::Real(real) => Some(real),
        _ => None,
    }
}
