//! The affinity and collation of an expression, which SQLite shows only through its behaviour.

use ring::digest::{Context, SHA256};
use rusqlite::Connection as Database;
use rusqlite::functions::FunctionFlags;

use super::{cell, failure, params, query};
use crate::Result;
use crate::error::fail;
use crate::row::{Cell, Column, Compare, Kind};
use crate::sql::{Sorting, Statement, Type, affinity, column_name};

const DIGEST_BYTES: usize = 16;

/// The kinds are first guesses, from declared types. Cells have the last word.
pub(super) fn describe(database: &Database, text: &str) -> Result<Vec<Type>> {
    let prepared = database.prepare(text).map_err(|error| {
        let byte = match &error {
            rusqlite::Error::SqlInputError { offset, .. } => usize::try_from(*offset).ok(),
            _ => None,
        };
        failure(error).with_clue(|clues| clues.statement_byte = byte)
    })?;
    if !prepared.readonly() {
        fail!(NotReadOnly, "the statement writes, and Riffle only reads");
    }
    let described = |column: rusqlite::Column<'_>| {
        let declared = column.decl_type().unwrap_or("");
        let kind = match affinity(declared) {
            "INTEGER" => Kind::Long,
            "REAL" => Kind::Double,
            "BLOB" if !declared.is_empty() => Kind::Bytes,
            _ => Kind::String,
        };
        Type::new(Column::new(column.name(), kind, declared), Sorting::Broker(Compare::Plain))
    };
    Ok(prepared.columns().map(described).collect())
}

pub(super) fn describe_values(database: &Database, shape: &Statement) -> Result<Vec<Type>> {
    let mut types = describe(database, &shape.text)?;
    let copy = format!("CREATE TEMP TABLE riffle_probe AS SELECT * FROM ({}) LIMIT 0", shape.text);
    database.execute(&copy, params(shape)).map_err(failure)?;
    let affinities = query(database, &Statement::new("SELECT type FROM pragma_table_info('riffle_probe', 'temp')", []));
    database.execute_batch("DROP TABLE temp.riffle_probe").map_err(failure)?;
    // A compound query's column has the collation of its first branch, and here its one value comes from the second.
    let tests: Vec<String> =
        (0..types.len()).map(column_name).map(|name| format!("({name} = 'A') + 2 * ({name} = 'a ')")).collect();
    let text = format!(
        "SELECT {} FROM (SELECT * FROM (SELECT * FROM ({}) LIMIT 0) UNION ALL SELECT {} LIMIT 1)",
        tests.join(", "),
        shape.text,
        vec!["'a'"; types.len()].join(", ")
    );
    let collations = query(database, &Statement { text, ..shape.clone() })?;
    for ((ty, affinity), found) in types.iter_mut().zip(affinities?.rows()).zip(collations.row(0).cells()) {
        let (name, compare) = match found {
            Cell::Int(1) => ("NOCASE", Compare::FoldAscii),
            Cell::Int(2) => ("RTRIM", Compare::TrimSpaces),
            _ => ("BINARY", Compare::Plain),
        };
        (ty.cast, ty.collation, ty.sorting) = (affinity.string(0), Some(name.to_owned()), Sorting::Broker(compare));
    }
    Ok(types)
}

/// `riffle_digest(...)` differs for any two lists of values, and so breaks ties where there is no key.
pub(super) fn add_digest_function(database: &mut Database) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    database.create_scalar_function("riffle_digest", -1, flags, |call| {
        let mut digest = Context::new(&SHA256);
        for index in 0..call.len() {
            let (class, number, bytes): (u8, u64, &[u8]) = match cell(call.get_raw(index)) {
                Cell::Int(value) => (1, value as u64, b""),
                Cell::Double(value) => (2, value.to_bits(), b""),
                Cell::Text(text) => (3, text.len() as u64, text),
                Cell::Bytes(bytes) => (4, bytes.len() as u64, bytes),
                _ => (0, 0, b""),
            };
            [&[class][..], &number.to_be_bytes(), bytes].into_iter().for_each(|part| digest.update(part));
        }
        Ok(digest.finish().as_ref()[..DIGEST_BYTES].to_vec())
    })
}
