//! Temporary tables for gathered rows. Unlike a derived table, they keep ENUM order and can be indexed.

use std::collections::HashMap;

use mysql_async::Value;
use mysql_async::prelude::Queryable;

use super::{Link, failure, types};
use crate::row::{Batch, Cell};
use crate::sql::{Sorting, Stage, Statement, Type, column_name};
use crate::{ErrorKind, Result};

/// A statement takes at most 65,535 parameters.
const VALUES_PER_INSERT: usize = 30_000;
const INDEXED_CHARS: i32 = 100;
const RESTORE_MODE: &str = "; SET sql_mode = @riffle_mode, @riffle_mode = NULL";
const RESTORE_PARALLEL_SCANS: &str = "; SET innodb_parallel_read_threads = DEFAULT";

pub(super) async fn create(link: &mut Link, stage: &Stage) -> Result<()> {
    let index = |at: &usize| match &stage.types[*at] {
        ty if ty.wire.modifier > INDEXED_CHARS || ty.is_json_text => {
            format!("INDEX ({}({INDEXED_CHARS}))", column_name(*at))
        }
        _ => format!("INDEX ({})", column_name(*at)),
    };
    let can_index = |at: &&usize| stage.types[**at].sorting != Sorting::Unknown;
    // To MariaDB, this check is what makes a column JSON.
    let json_column = |(at, ty): (usize, &Type)| {
        let (name, collation) = (column_name(at), ty.collation.as_ref().filter(|_| ty.is_json_text)?);
        Some(format!("{name} LONGTEXT COLLATE {collation} CHECK (JSON_VALID({name}))"))
    };
    let json_columns = stage.types.iter().enumerate().filter_map(json_column);
    let declared: Vec<String> = json_columns.chain(stage.indexed.iter().filter(can_index).map(index)).collect();
    // The outer join makes every column nullable.
    let create = |declared: &[String]| {
        let declared = if declared.is_empty() { String::new() } else { format!("({})", declared.join(", ")) };
        let text = format!(
            "CREATE TEMPORARY TABLE {} {declared} SELECT shape.* FROM (SELECT 1) one \
             LEFT JOIN (SELECT * FROM ({}) shape LIMIT 0) shape ON FALSE LIMIT 0",
            stage.name, stage.shape.text
        );
        Statement { text, ..stage.shape.clone() }
    };
    let created = match link.query(&create(&declared)).await {
        // A key slows the inserts, so it is added only for a server that insists on one.
        Err(error) if error.to_string().contains("primary key") => {
            link.query(&create(&[&declared[..], &["riffle_row BIGINT AUTO_INCREMENT PRIMARY KEY".to_owned()]].concat()))
                .await
        }
        outcome => outcome,
    };
    created.map_err(|error| match error.kind() {
        ErrorKind::Forbidden => {
            error.at("this query gathers rows in a temporary table, so grant CREATE TEMPORARY TABLES")
        }
        _ => error,
    })?;
    link.undo += &format!("; DROP TEMPORARY TABLE {}", stage.name);
    Ok(())
}

/// Inserts a batch at a time, which stays far below `max_allowed_packet`.
pub(super) async fn fill(link: &mut Link, stage: &Stage, batches: &[Batch]) -> Result<()> {
    // MySQL's parallel scan, which serves `count(*)`, misses rows that a read-only snapshot has inserted itself.
    if !link.is_mariadb && !link.undo.contains(RESTORE_PARALLEL_SCANS) {
        link.conn.query_drop("SET innodb_parallel_read_threads = 1").await.map_err(failure)?;
        link.undo += RESTORE_PARALLEL_SCANS;
    }
    if !link.filled.insert(stage.name.clone()) {
        link.script(format!("DELETE FROM {}", stage.name)).await?;
    }
    // Whatever date a shard holds must arrive as it is. The mode would also change what the user's casts give.
    let has_dates = stage.types.iter().any(|ty| ty.cast.starts_with("DATE"));
    if has_dates {
        link.undo += RESTORE_MODE;
        link.script("SET @riffle_mode = @@sql_mode, sql_mode = 'ALLOW_INVALID_DATES'".to_owned()).await?;
    }
    let width = stage.types.len();
    let columns = (0..width).map(column_name).collect::<Vec<_>>().join(",");
    let placeholders = format!("({})", stage.types.iter().map(placeholder).collect::<Vec<_>>().join(","));
    let mut inserts = HashMap::new();
    for batch in batches {
        let mut rows = batch.rows();
        while rows.len() > 0 {
            // Few different sizes, so that the statements stay prepared.
            let count = 1 << rows.len().min(VALUES_PER_INSERT / width).ilog2();
            let values = rows.by_ref().take(count).flat_map(|row| row.cells().zip(&stage.types)).map(value);
            let text = format!(
                "INSERT INTO {} ({columns}) VALUES {}",
                stage.name,
                vec![placeholders.as_str(); count].join(",")
            );
            let insert = link.conn.prep(text).await.map_err(failure)?;
            link.conn.exec_drop(&insert, values.collect::<Vec<_>>()).await.map_err(failure)?;
            inserts.insert(count, insert);
        }
    }
    // Left prepared, they would give these columns' types to the values of the next table of this name.
    for insert in inserts.into_values() {
        link.conn.close(insert).await.map_err(failure)?;
    }
    if has_dates {
        link.script(format!("DO 0{RESTORE_MODE}")).await?;
        link.undo = link.undo.replace(RESTORE_MODE, "");
    }
    Ok(())
}

fn placeholder(ty: &Type) -> String {
    match &ty.lossy_charset {
        Some(charset) => format!("CONVERT(UNHEX(?) USING {charset})"),
        // MySQL reads a bare parameter for a TIME as a time of day.
        None if ty.column.native_type == "time" => "CAST(? AS CHAR)".to_owned(),
        None => "?".to_owned(),
    }
}

/// MySQL would take the bytes of a BIT for text, and change their character set.
fn value((cell, ty): (Cell<'_>, &Type)) -> Value {
    match cell {
        Cell::Bytes(bytes) if ty.column.native_type == "bit" => {
            Value::UInt(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        }
        Cell::Bytes(bytes) if ty.lossy_charset.is_some() => hex::encode(bytes).into(),
        _ => types::bound(cell),
    }
}
