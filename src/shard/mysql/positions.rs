//! A position index on MySQL and MariaDB.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;

use super::{Link, failure};
use crate::Result;
use crate::row::Batch;
use crate::shard::positions::{Blueprint, PositionSql, TABLES, Writer, state_table};
use crate::sql::{Dialect, IndexDefinition, IndexName, Lasting, Name, Statement, TableColumn};

const DIALECT: Dialect = Dialect::MySql;
const EVENTS: [&str; 3] = ["insert", "delete", "update"];

/// It takes no gap locks, and is logged as rows, so that a replica gets this server's seal and not its own.
const ISOLATION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub(in crate::shard) struct Positions;

impl PositionSql for Positions {
    fn listing(&self) -> &'static str {
        r"SELECT table_schema, table_name, table_schema = DATABASE(), '' FROM information_schema.tables
        WHERE table_name LIKE 'riffle\_pos\_%' AND CHAR_LENGTH(table_name) = 27"
    }

    fn obstacles(&self, blueprint: &Blueprint<'_>) -> String {
        let (own, lacks_key) = (is_the_table(blueprint, "table_schema", "table_name"), row_key(blueprint).is_none());
        format!(
            "SELECT CASE WHEN engine <> 'InnoDB' THEN 'it is not an InnoDB table'
                WHEN table_type <> 'BASE TABLE' THEN 'it is system-versioned'
                WHEN {lacks_key} THEN 'it has no primary key'
                WHEN ({}) > 0 THEN 'it has a foreign key that cascades or sets NULL, and those fire no trigger'
                WHEN @@log_bin AND @@global.binlog_format = 'STATEMENT' THEN 'binlog_format is STATEMENT'
                WHEN (SELECT count(*) {}) = 0 THEN 'InnoDB does not show its id, which takes the PROCESS privilege and an ASCII name' END
             FROM information_schema.tables WHERE {own}",
            cascades(blueprint),
            innodb_tables(blueprint, false)
        )
    }

    fn create(&self, blueprint: &Blueprint<'_>, _: &Batch) -> Vec<String> {
        let Blueprint { name, definition, .. } = blueprint;
        let (stem, options) = (&name.stem, " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4");
        let column = |column: &TableColumn| {
            let collation =
                if column.collation.is_empty() { String::new() } else { format!(" COLLATE {}", column.collation) };
            format!("{} {}{collation} NULL", DIALECT.quote(&column.name), column.type_name)
        };
        let keys = key_columns(blueprint).map(column).collect::<Vec<_>>().join(", ");
        // A trigger keeps the mode that it was made in, and must be able to copy any value that the table took.
        let mut statements = vec!["SET SESSION sql_mode = 'ALLOW_INVALID_DATES'".to_owned()];
        statements.extend(state_table(stem, definition, (options, "FLOOR(RAND() * 1e15)"), literal));
        for (suffix, own, primary) in [
            ("_blocks", "riffle_block int NOT NULL, riffle_before bigint, riffle_rows bigint", "riffle_block"),
            (
                "_marks",
                "riffle_block int NOT NULL, riffle_slot smallint NOT NULL, riffle_rows bigint",
                "riffle_block, riffle_slot",
            ),
            ("_changes", "riffle_id bigint unsigned NOT NULL, riffle_delta smallint", "riffle_id"),
        ] {
            statements.push(format!("CREATE TABLE {stem}{suffix} ({own}, {keys}, PRIMARY KEY ({primary})){options}"));
        }
        statements.push(seal_function(blueprint));
        statements.extend(triggers(blueprint));
        statements.push(format!("UPDATE {stem} SET seal = {stem}_seal()"));
        statements
    }

    fn drop(&self, name: &IndexName) -> Vec<String> {
        let stem = &name.stem;
        let triggers = EVENTS.into_iter().map(|event| format!("DROP TRIGGER IF EXISTS {stem}_{event}"));
        let tables = TABLES.into_iter().rev().map(|suffix| format!("DROP TABLE IF EXISTS {stem}{suffix}"));
        triggers.chain([format!("DROP FUNCTION IF EXISTS {stem}_seal")]).chain(tables).collect()
    }

    fn script(&self, name: &IndexName, statements: Vec<String>, _: &[IndexName]) -> Vec<String> {
        let home = format!("USE {}", DIALECT.quote(&name.schema));
        let session = [ISOLATION, "SET SESSION lock_wait_timeout = 1, autocommit = 1"].map(str::to_owned);
        [home].into_iter().chain(session).chain(statements).collect()
    }

    fn begin(&self) -> Vec<String> {
        [ISOLATION, "SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1", "BEGIN"]
            .map(str::to_owned)
            .into()
    }

    fn seal(&self, name: &IndexName) -> String {
        format!("{}()", name.part(DIALECT, "_seal"))
    }

    fn lasting_seal(&self, name: &IndexName, definition: &IndexDefinition, column: usize) -> Option<Lasting> {
        let tables = TABLES.iter().map(|suffix| format!("{}{suffix}", name.stem)).chain([definition.table.clone()]);
        Some(Lasting {
            column,
            expression: self.seal(name),
            condition: "NOT (@@log_bin AND @@global.binlog_format = 'STATEMENT')",
            tables: tables.map(|table| Name { schema: Some(name.schema.clone()), name: table }).collect(),
        })
    }

    /// A scan would wait for the rows that writers have not committed, and MariaDB scans for an IN list of most rows.
    fn delete_changes(&self, name: &IndexName, ids: &[String]) -> String {
        format!(
            "DELETE {changes} FROM JSON_TABLE('[{}]', '$[*]' COLUMNS (folded bigint unsigned PATH '$')) ids \
             STRAIGHT_JOIN {changes} FORCE INDEX (PRIMARY) ON riffle_id = folded",
            ids.join(","),
            changes = name.part(DIALECT, "_changes")
        )
    }

    fn size(&self, name: &IndexName) -> String {
        format!(
            "SELECT sum(data_length + index_length) FROM information_schema.tables WHERE table_schema = {} AND table_name LIKE '{}%'",
            literal(&name.schema),
            name.stem
        )
    }
}

fn literal(text: &str) -> String {
    mysql_async::Value::from(text).as_sql(false)
}

fn key_columns<'a>(blueprint: &Blueprint<'a>) -> impl Iterator<Item = &'a TableColumn> {
    let columns = &blueprint.table.columns;
    blueprint.definition.keys.iter().filter_map(|key| columns.iter().find(|column| column.name == key.column))
}

fn row_key<'a>(Blueprint { table, .. }: &Blueprint<'a>) -> Option<&'a Vec<String>> {
    let is_never_null = |name: &String| table.columns.iter().any(|column| column.name == *name && column.not_null);
    table.unique_keys.iter().find(|key| key.iter().all(is_never_null))
}

fn is_the_table(Blueprint { name, definition, .. }: &Blueprint<'_>, schema: &str, table: &str) -> String {
    format!("{schema} = {} AND {table} = {}", literal(&name.schema), literal(&definition.table))
}

fn cascades(blueprint: &Blueprint<'_>) -> String {
    format!(
        "SELECT count(*) FROM information_schema.referential_constraints WHERE {} \
         AND (update_rule NOT IN ('RESTRICT', 'NO ACTION') OR delete_rule NOT IN ('RESTRICT', 'NO ACTION'))",
        is_the_table(blueprint, "constraint_schema", "table_name")
    )
}

/// InnoDB's entries for the table and its partitions. Each gets a new id when it is truncated, rebuilt or exchanged.
fn innodb_tables(Blueprint { name, definition, is_mariadb, .. }: &Blueprint<'_>, with_own: bool) -> String {
    let encoded = |text: &str| -> String {
        let is_kept = |char: char| char.is_ascii_alphanumeric() || char == '_';
        text.chars()
            .map(|char| if is_kept(char) { char.to_string() } else { format!("@{:04x}", u32::from(char)) })
            .collect()
    };
    let own = TABLES.iter().filter(|_| with_own).map(|suffix| format!("{}{suffix}", name.stem));
    let names: Vec<String> =
        own.chain([encoded(&definition.table)]).map(|table| format!("'{}/{table}'", encoded(&name.schema))).collect();
    let catalog = if *is_mariadb { "innodb_sys_tables" } else { "innodb_tables" };
    format!("FROM information_schema.{catalog} WHERE SUBSTRING_INDEX(name, '#', 1) IN ({})", names.join(", "))
}

/// It runs with its maker's rights, since a role that only reads is shown neither triggers nor InnoDB's ids.
fn seal_function(blueprint: &Blueprint<'_>) -> String {
    let (stem, own) = (&blueprint.name.stem, is_the_table(blueprint, "table_schema", "table_name"));
    let keys: Vec<String> = blueprint.definition.keys.iter().map(|key| literal(&key.column)).collect();
    format!(
        "CREATE FUNCTION {stem}_seal() RETURNS varchar(255) CHARACTER SET ascii READS SQL DATA SQL SECURITY DEFINER \
         RETURN CONCAT_WS(' ', (SELECT sum(CRC32(table_id)) {}), \
         (SELECT sum(CRC32(CONCAT(trigger_name, UNIX_TIMESTAMP(created)))) FROM information_schema.triggers \
         WHERE {} AND trigger_name LIKE '{stem}%'), \
         (SELECT sum(CRC32(CONCAT_WS(' ', column_name, column_type, collation_name, is_nullable))) \
         FROM information_schema.columns WHERE {own} AND column_name IN ({})), \
         (SELECT UNIX_TIMESTAMP(create_time) FROM information_schema.tables WHERE {own}), \
         ({}), @@log_bin AND @@global.binlog_format = 'STATEMENT')",
        innodb_tables(blueprint, true),
        is_the_table(blueprint, "event_object_schema", "event_object_table"),
        keys.join(", "),
        cascades(blueprint)
    )
}

/// An AUTO_INCREMENT would be locked for the whole of a bulk insert, so changes take their ids from `UUID_SHORT`.
fn triggers(blueprint: &Blueprint<'_>) -> [String; 3] {
    let Blueprint { name: IndexName { stem, .. }, definition, .. } = blueprint;
    let (table, insert) = (DIALECT.quote(&definition.table), format!("INSERT INTO {stem}_changes VALUES"));
    let [new, old] = [(1, "NEW."), (-1, "OLD.")]
        .map(|(delta, row)| format!("(UUID_SHORT(), {delta}, {})", definition.columns(DIALECT, row)));
    // Two instants can have one local time.
    let as_it_was = |row: &str| {
        let is_same = |column: &TableColumn| {
            let (name, read) = (
                DIALECT.quote(&column.name),
                if column.type_name.starts_with("timestamp") { "UNIX_TIMESTAMP" } else { "" },
            );
            format!("{read}({row}.{name}) <=> {read}(OLD.{name})")
        };
        key_columns(blueprint).map(is_same).collect::<Vec<_>>().join(" AND ")
    };
    let is_the_row = row_key(blueprint)
        .into_iter()
        .flatten()
        .map(|name| format!("riffle_row.{0} = OLD.{0} AND ", DIALECT.quote(name)));
    let mut moved = format!("{insert} {old}, {new};");
    // MariaDB fires it also for a row that UPDATE IGNORE has failed to change.
    if blueprint.is_mariadb {
        let is_unchanged = format!("{}{}", is_the_row.collect::<String>(), as_it_was("riffle_row"));
        moved = format!("IF NOT EXISTS (SELECT 1 FROM {table} riffle_row WHERE {is_unchanged}) THEN {moved} END IF;");
    }
    let update = format!("IF NOT ({}) THEN {moved} END IF", as_it_was("NEW"));
    let bodies = [format!("{insert} {new}"), format!("{insert} {old}"), update];
    [0, 1, 2]
        .map(|at| format!("CREATE TRIGGER {stem}_{0} AFTER {0} ON {table} FOR EACH ROW {1}", EVENTS[at], bodies[at]))
}

#[async_trait]
impl Writer for Link {
    /// A trigger cannot be made by a prepared statement.
    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let outcome = match statement.params.is_empty() {
            true => self.conn.query_drop(statement.text.as_str()).await,
            false => self.conn.exec_drop(statement.text.as_str(), super::params(&statement)).await,
        };
        outcome.map(|()| self.conn.affected_rows()).map_err(failure)
    }
}
