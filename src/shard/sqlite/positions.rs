//! A position index on SQLite.
//!
//! REPLACE deletes the rows in its way and fires no trigger for them. So before a write those rows are noted, and after
//! it the ones that have gone are logged.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection as Database;
use sqlparser::tokenizer::Token;

use super::{failure, params};
use crate::row::Batch;
use crate::shard::LOCK_NOT_AVAILABLE;
use crate::shard::positions::{Blueprint, PositionSql, TABLES, Writer, state_table};
use crate::sql::{Dialect, IndexName, Lexeme, Statement, lex};
use crate::{ErrorKind, Result};

const DIALECT: Dialect = Dialect::Sqlite;
const TRIGGERS: [&str; 6] = ["note_insert", "note_update", "insert", "delete", "update", "settle_update"];

/// Nothing finer shows that a trigger or a unique index was there all along.
const SEAL: &str = "(SELECT CAST(schema_version AS TEXT) FROM pragma_schema_version)";

pub(in crate::shard) struct Positions;

impl PositionSql for Positions {
    fn listing(&self) -> &'static str {
        "SELECT 'main', name, 1, '' FROM sqlite_schema WHERE type = 'table' AND name GLOB 'riffle_pos_*'"
    }

    /// A write to the table from inside another would upset the notes.
    fn obstacles(&self, blueprint: &Blueprint<'_>) -> String {
        let table = literal(&blueprint.definition.table);
        let keys: Vec<String> = blueprint.definition.keys.iter().map(|key| literal(&key.column)).collect();
        format!(
            "WITH RECURSIVE actions (parent, child, updates) AS (
                SELECT lower(k.\"table\"), lower(t.name), k.on_delete GLOB 'SET *' OR k.on_update NOT IN ('NO ACTION', 'RESTRICT')
                FROM sqlite_schema t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table'
                    AND NOT (k.on_delete IN ('NO ACTION', 'RESTRICT') AND k.on_update IN ('NO ACTION', 'RESTRICT'))),
             reached (name) AS (SELECT lower({table}) UNION SELECT child FROM actions JOIN reached ON parent = name)
             SELECT 'the trigger ' || name || ' names it, and could write to it in the middle of a REPLACE' FROM sqlite_schema
                WHERE type = 'trigger' AND name NOT GLOB 'riffle_pos_*' AND instr(lower(sql), lower({table}))
             UNION ALL SELECT 'a foreign key could update it in the middle of a REPLACE' FROM actions
                WHERE updates AND child = lower({table}) AND parent IN reached
             UNION ALL SELECT 'the unique index ' || i.name || ' is partial, or is of an expression'
                FROM pragma_index_list({table}) i, pragma_index_xinfo(i.name) part LEFT JOIN pragma_table_xinfo({table}) c ON c.cid = part.cid
                WHERE i.\"unique\" AND part.key AND (i.partial OR c.hidden IS NOT 0)
             UNION ALL SELECT 'a key has the type ANY' FROM pragma_table_xinfo({table}) WHERE upper(type) = 'ANY' AND name IN ({})",
            keys.join(", ")
        )
    }

    fn facts(&self, blueprint: &Blueprint<'_>) -> Option<String> {
        Some(unique_parts(blueprint))
    }

    fn create(&self, blueprint: &Blueprint<'_>, facts: &Batch) -> Vec<String> {
        let Blueprint { name: IndexName { stem, .. }, definition, table, .. } = blueprint;
        let declared = |name: &str, own_name: String| {
            let column = table.columns.iter().find(|column| column.name == name).expect("it is the table's");
            format!("{own_name} {} COLLATE {}", column.type_name, DIALECT.quote(&column.collation))
        };
        let keys: Vec<String> =
            definition.keys.iter().map(|key| declared(&key.column, DIALECT.quote(&key.column))).collect();
        let ids: Vec<String> =
            row_id(blueprint).iter().enumerate().map(|(at, name)| declared(name, format!("riffle_{at}"))).collect();
        let mut statements = Vec::from(state_table(stem, definition, ("", "abs(random() / 1000)"), literal));
        for (suffix, own, rest) in [
            ("_blocks", "riffle_block INTEGER PRIMARY KEY, riffle_before INTEGER, riffle_rows INTEGER", ")"),
            (
                "_marks",
                "riffle_block INTEGER, riffle_slot INTEGER, riffle_rows INTEGER",
                ", PRIMARY KEY (riffle_block, riffle_slot)) WITHOUT ROWID",
            ),
            ("_changes", "riffle_id INTEGER PRIMARY KEY, riffle_delta INTEGER", ")"),
            ("_notes", &ids.join(", "), ")"),
        ] {
            statements.push(format!("CREATE TABLE {stem}{suffix} ({own}, {}{rest}", keys.join(", ")));
        }
        statements.extend(triggers(blueprint, facts));
        statements.push(format!("UPDATE {stem} SET seal = {SEAL} WHERE {}", has_unique_parts(blueprint, facts)));
        statements
    }

    fn drop(&self, IndexName { stem, .. }: &IndexName) -> Vec<String> {
        let triggers = TRIGGERS.into_iter().map(|suffix| format!("DROP TRIGGER IF EXISTS {stem}_{suffix}"));
        triggers
            .chain(TABLES.into_iter().chain(["_notes"]).map(|suffix| format!("DROP TABLE IF EXISTS {stem}{suffix}")))
            .collect()
    }

    fn script(&self, _: &IndexName, statements: Vec<String>, others: &[IndexName]) -> Vec<String> {
        let reseal = |old, new| {
            others.iter().map(|other| format!("UPDATE {} SET seal = {new} WHERE seal = {old}", other.stem)).collect()
        };
        [self.begin(), reseal(SEAL, "'held'"), statements, reseal("'held'", SEAL), vec!["COMMIT".to_owned()]].concat()
    }

    fn begin(&self) -> Vec<String> {
        vec!["BEGIN IMMEDIATE".to_owned()]
    }

    fn seal(&self, _: &IndexName) -> String {
        SEAL.to_owned()
    }

    fn delete_changes(&self, name: &IndexName, ids: &[String]) -> String {
        format!("DELETE FROM {}_changes WHERE riffle_id IN ({})", name.stem, ids.join(", "))
    }

    fn size(&self, name: &IndexName) -> String {
        let names = TABLES.map(|suffix| format!("'{}{suffix}'", name.stem)).join(", ");
        format!("SELECT sum(pgsize) FROM dbstat WHERE aggregate = TRUE AND name IN ({names})")
    }
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Each unique index's columns. REPLACE puts a column's default in the place of a NULL that it may not hold.
fn unique_parts(blueprint: &Blueprint<'_>) -> String {
    format!(
        "SELECT i.name, part.name, part.coll, coalesce(iif(c.\"notnull\", c.dflt_value, NULL), 'NULL') FROM pragma_index_list({0}) i, \
         pragma_index_xinfo(i.name) part JOIN pragma_table_xinfo({0}) c ON c.cid = part.cid WHERE i.\"unique\" AND part.key ORDER BY 1",
        literal(&blueprint.definition.table)
    )
}

/// A printed script may be run on a table that has other unique indexes than its triggers know of.
fn has_unique_parts(blueprint: &Blueprint<'_>, parts: &Batch) -> String {
    let except = |part: crate::row::Row<'_>| {
        format!(" EXCEPT SELECT {}", [0, 1, 2, 3].map(|at| literal(&part.string(at))).join(", "))
    };
    let (now, known): (_, String) = (unique_parts(blueprint), parts.rows().map(except).collect());
    format!("(SELECT count(*) FROM ({now})) = {} AND NOT EXISTS (SELECT * FROM ({now}){known})", parts.rows().count())
}

/// As a default, a name stands for its own text.
fn default_expression(default: &str) -> String {
    const VALUES: [&str; 6] = ["NULL", "TRUE", "FALSE", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"];
    match lex(DIALECT, default).as_deref() {
        Ok([only @ Lexeme { token: Token::Word(word), .. }]) if !VALUES.iter().any(|value| only.is(value)) => {
            literal(&word.quote_style.map_or_else(
                || word.value.clone(),
                |quote| word.value.replace(&String::from_iter([quote; 2]), &quote.to_string()),
            ))
        }
        _ => default.to_owned(),
    }
}

fn row_id(Blueprint { table, .. }: &Blueprint<'_>) -> Vec<String> {
    let rowid = table.columns.iter().find(|column| column.hidden);
    rowid.map_or_else(|| table.primary_key().to_vec(), |rowid| vec![rowid.name.clone()])
}

fn triggers(blueprint: &Blueprint<'_>, unique_parts: &Batch) -> Vec<String> {
    let Blueprint { name: IndexName { stem, .. }, definition, .. } = blueprint;
    let (table, ids) = (
        DIALECT.quote(&definition.table),
        row_id(blueprint).iter().map(|name| DIALECT.quote(name)).collect::<Vec<_>>(),
    );
    let all = |terms: Vec<String>| format!("({})", terms.join(" AND "));
    let is_noted = |row: &str| {
        all(ids.iter().enumerate().map(|(at, id)| format!("{row}.{id} = {stem}_notes.riffle_{at}")).collect())
    };
    let is_row = |row: &str| all(ids.iter().map(|id| format!("riffle_row.{id} = {row}.{id}")).collect());
    let changed = |columns: Vec<String>| {
        columns
            .iter()
            .map(|column| format!("OLD.{column} IS NOT NEW.{column} COLLATE BINARY"))
            .collect::<Vec<_>>()
            .join(" OR ")
    };

    let parts: Vec<_> = unique_parts.rows().collect();
    let collides = |part: &crate::row::Row<'_>| {
        let (column, default) = (DIALECT.quote(&part.string(1)), default_expression(&part.string(3)));
        format!("riffle_row.{column} = coalesce(NEW.{column}, ({default})) COLLATE {}", DIALECT.quote(&part.string(2)))
    };
    let conflicts =
        parts.chunk_by(|a, b| a.string(0) == b.string(0)).map(|index| all(index.iter().map(collides).collect()));
    let note = format!(
        "DELETE FROM {stem}_notes; INSERT INTO {stem}_notes SELECT {}, {} FROM {table} riffle_row WHERE ({})",
        ids.join(", "),
        definition.columns(DIALECT, ""),
        conflicts.chain([is_row("NEW")]).collect::<Vec<_>>().join(" OR ")
    );
    let settle = format!(
        "INSERT INTO {stem}_changes SELECT NULL, -1, {} FROM {stem}_notes WHERE {} OR NOT EXISTS (SELECT 1 FROM {table} riffle_row WHERE {}); \
         DELETE FROM {stem}_notes",
        definition.columns(DIALECT, ""),
        is_noted("NEW"),
        is_noted("riffle_row")
    );
    let [new, old] = [(1, "NEW."), (-1, "OLD.")].map(|(delta, row)| {
        format!("INSERT INTO {stem}_changes VALUES (NULL, {delta}, {})", definition.columns(DIALECT, row))
    });
    let may_collide = changed(parts.iter().map(|part| DIALECT.quote(&part.string(1))).chain(ids.clone()).collect());
    let moved = changed(definition.keys.iter().map(|key| DIALECT.quote(&key.column)).collect());
    let triggers = [
        ("BEFORE INSERT", "1", note.clone()),
        ("BEFORE UPDATE", &may_collide, format!("{note} AND NOT {}", is_row("OLD"))),
        ("AFTER INSERT", "1", format!("{new}; {settle}")),
        ("AFTER DELETE", "1", format!("{old}; DELETE FROM {stem}_notes WHERE {}", is_noted("OLD"))),
        ("AFTER UPDATE", &moved, format!("{old}; {new}")),
        ("AFTER UPDATE", &may_collide, settle),
    ];
    let create = |(suffix, (event, when, body))| {
        format!("CREATE TRIGGER {stem}_{suffix} {event} ON {table} WHEN {when} BEGIN {body}; END")
    };
    TRIGGERS.into_iter().zip(triggers).map(create).collect()
}

pub(super) struct FileWriter(pub Arc<Mutex<Database>>);

#[async_trait]
impl Writer for FileWriter {
    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let database = self.0.clone();
        let written = tokio::task::spawn_blocking(move || database.lock().execute(&statement.text, params(&statement)));
        match written.await.map_err(|error| ErrorKind::Internal.error(error))? {
            Ok(rows) => Ok(rows as u64),
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
                Err(failure(error).with_sqlstate(LOCK_NOT_AVAILABLE))
            }
            Err(error) => Err(failure(error)),
        }
    }
}
