//! Reads tables and functions from `information_schema`.

use mysql_async::prelude::Queryable;
use sqlparser::tokenizer::Token;

use super::{Link, failure};
use crate::Result;
use crate::row::{Batch, Value};
use crate::shard::Greeting;
use crate::sql::{
    Catalog, Dialect, ForeignKey, Function, Identity, Lexeme, Name, Names, Statement, Table, TableColumn, TableKind,
    Volatility, lex,
};

pub(super) const SYSTEM_SCHEMAS: [&str; 4] = ["information_schema", "performance_schema", "mysql", "sys"];

/// MyISAM, Aria and MEMORY, among others, show each statement the latest rows.
const SNAPSHOT_ENGINES: [&str; 3] = ["INNODB", "ROCKSDB", "TOKUDB"];

const AGGREGATES: [&str; 20] = [
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "count",
    "group_concat",
    "json_arrayagg",
    "json_objectagg",
    "max",
    "min",
    "st_collect",
    "std",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var_pop",
    "var_samp",
    "variance",
    "grouping",
];
const CLOCKS: [&str; 12] = [
    "now",
    "curdate",
    "curtime",
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "utc_date",
    "utc_time",
    "utc_timestamp",
    "unix_timestamp",
];
const RANDOM: [&str; 8] = ["rand", "uuid", "uuid_short", "uuid_v4", "uuid_v7", "sys_guid", "sysdate", "random_bytes"];
const SERVER_STATE: [&str; 12] = [
    "database",
    "schema",
    "connection_id",
    "found_rows",
    "row_count",
    "last_insert_id",
    "load_file",
    "rownum",
    "nextval",
    "lastval",
    "setval",
    "default",
];

/// `UUID_SHORT` holds the second at which the server started. A server's own id is copied with a backup.
const SERVER_FACTS: &str = "SELECT DATABASE(), CASE WHEN LENGTH(TRIM(TRAILING '0' FROM CAST(1 / 3 AS DECIMAL(65, 30))))
    = 2 + @@div_precision_increment THEN CAST(@@div_precision_increment AS SIGNED) END,
    CONCAT_WS(' ', @@hostname, @@port, @@datadir, UUID_SHORT() >> 24)";

pub(super) async fn read(link: &mut Link, names: &Names) -> Result<Catalog> {
    let server = link.query(&Statement::new(SERVER_FACTS, [])).await?;
    let (home, digits) = (server.row(0).string(0), server.row(0).get(1).integer().map(i64::unsigned_abs));
    let mut catalog = Catalog { mariadb: link.is_mariadb, rounded_quotient_digits: digits, ..Catalog::default() };
    catalog.identity = Some(Identity { instance: server.row(0).string(2), path: home.clone(), role: String::new() });
    for name in &names.tables {
        let Some(mut table) = table(link, name, &home).await? else { continue };
        if names.with_foreign_keys {
            table.foreign_keys = foreign_keys(link, &table).await?;
        }
        catalog.tables.insert(name.clone(), table);
    }
    if names.functions.is_empty() {
        return Ok(catalog);
    }
    let stored = "SELECT LOWER(routine_name) FROM information_schema.routines WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'";
    let stored: Vec<String> = link.query(&Statement::new(stored, [])).await?.rows().map(|row| row.string(0)).collect();
    for name in &names.functions {
        let is_known = AGGREGATES.contains(&name.as_str()) || stored.contains(name);
        // Only a loadable function takes an alias for an argument. It can read no table.
        let is_loadable_aggregate =
            !is_known && is_aggregate(link, &format!("{}(1 AS a)", Dialect::MySql.quote(name))).await;
        let user_defined = stored.contains(name) || is_loadable_aggregate;
        let volatility = match name.as_str() {
            name if user_defined || SERVER_STATE.contains(&name) => Volatility::ShardLocal,
            name if RANDOM.contains(&name) => Volatility::Random,
            name if CLOCKS.contains(&name) => Volatility::Clock,
            _ => Volatility::Pure,
        };
        let aggregate = AGGREGATES.contains(&name.as_str())
            || is_loadable_aggregate
            || (user_defined && is_stored_aggregate(link, name).await?);
        catalog.functions.insert(name.clone(), Function { aggregate, user_defined, volatility, ..Function::default() });
    }
    Ok(catalog)
}

/// The catalog tells this only to privileged roles, but anybody can see that an aggregate is not allowed in a WHERE.
async fn is_aggregate(link: &mut Link, call: &str) -> bool {
    const MISPLACED_AGGREGATE: u16 = 1111;
    match link.conn.prep(format!("SELECT 1 FROM DUAL WHERE {call}")).await {
        Ok(prepared) => link.conn.close(prepared).await.is_ok_and(|()| false),
        Err(error) => matches!(error, mysql_async::Error::Server(refusal) if refusal.code == MISPLACED_AGGREGATE),
    }
}

async fn is_stored_aggregate(link: &mut Link, name: &str) -> Result<bool> {
    let arity = "SELECT specific_schema, max(ordinal_position) FROM information_schema.parameters
        WHERE routine_type = 'FUNCTION' AND LOWER(specific_name) = ? GROUP BY specific_schema";
    let namesakes = link.query(&Statement::new(arity, [Value::text(name)])).await?;
    for namesake in namesakes.rows() {
        let (schema, name) = (Dialect::MySql.quote(&namesake.string(0)), Dialect::MySql.quote(name));
        let arguments = vec!["NULL"; namesake.get(1).integer().unwrap_or(0) as usize].join(", ");
        if is_aggregate(link, &format!("{schema}.{name}({arguments})")).await {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn table(link: &mut Link, wanted: &Name, home: &str) -> Result<Option<Table>> {
    let schema = wanted.schema.as_deref().unwrap_or(home);
    let mut ask = async |select: &str, rest: &str| {
        let text = format!("SELECT {select} WHERE table_schema = ? AND table_name = ? {rest}");
        link.query(&Statement::new(text, [Value::text(schema), Value::text(&wanted.name)])).await
    };
    let found = ask("table_name, table_type, engine FROM information_schema.tables", "").await?;
    let Some(found) = found.rows().next() else { return Ok(None) };
    let kind = match (found.string(1).as_str(), found.string(2).to_ascii_uppercase().as_str()) {
        _ if SYSTEM_SCHEMAS.contains(&schema.to_ascii_lowercase().as_str()) => TableKind::System,
        _ if schema != home => TableKind::Opaque("in another database than the shard's"),
        ("VIEW", _) => {
            let definition = ask("view_definition FROM information_schema.views", "").await?;
            // The stored text names the shard's own database, which differs from one shard to the next.

            match definition.rows().map(|row| without_database(&row.string(0), home)).find(|text| !text.is_empty()) {
                Some(text) => TableKind::View(text),
                None => TableKind::Opaque("a view that the role may not SHOW"),
            }
        }
        ("SEQUENCE", _) => TableKind::Opaque("a sequence"),
        (_, "FEDERATED" | "SPIDER" | "CONNECT") => TableKind::Opaque("a remote table"),
        _ => TableKind::Table,
    };
    let lacks_snapshot =
        kind == TableKind::Table && !SNAPSHOT_ENGINES.contains(&found.string(2).to_ascii_uppercase().as_str());
    let columns = "column_name, column_type, collation_name, is_nullable = 'NO', extra LIKE '%INVISIBLE%' FROM information_schema.columns";
    let columns = ask(columns, "ORDER BY ordinal_position").await?;
    let columns = columns.rows().map(|row| TableColumn {
        name: row.string(0),
        type_name: row.string(1),
        collation: row.string(2),
        not_null: row.flag(3),
        hidden: row.flag(4),
        is_domain: false,
    });
    let keys = "index_name, column_name FROM information_schema.statistics";
    let keys = ask(keys, "AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index").await?;
    let keys: Vec<(String, Option<String>)> = keys.rows().map(|row| (row.string(0), row.get(1).string())).collect();
    let unique_keys =
        keys.chunk_by(|a, b| a.0 == b.0).filter_map(|parts| parts.iter().map(|part| part.1.clone()).collect());
    Ok(Some(Table {
        name: Name { schema: (schema != home).then(|| schema.to_owned()), name: found.string(0) },
        schema: schema.to_owned(),
        kind,
        columns: columns.collect(),
        unique_keys: unique_keys.collect(),
        has_primary_key: keys.first().is_some_and(|(index, _)| index == "PRIMARY"),
        // Any session can turn foreign keys off, so they prove nothing.
        references: Vec::new(),
        steady: true,
        lacks_snapshot,
        ..Table::default()
    }))
}

async fn foreign_keys(link: &mut Link, table: &Table) -> Result<Vec<ForeignKey>> {
    let mut ask = async |text: &str, name: &str| {
        link.query(&Statement::new(text, [Value::text(&table.schema), Value::text(name)])).await
    };
    let declared = "SELECT min(column_name), min(referenced_table_name), min(referenced_column_name)
        FROM information_schema.key_column_usage WHERE table_schema = ? AND table_name = ? AND referenced_table_schema = table_schema
        GROUP BY constraint_name HAVING count(*) = 1 ORDER BY 1, 2";
    let primary = "SELECT column_name FROM information_schema.statistics
        WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY'";
    let mut found = Vec::new();
    for row in ask(declared, &table.name.name).await?.rows() {
        let [column, table, key] = [0, 1, 2].map(|at| row.string(at));
        if ask(primary, &table).await?.rows().map(|part| part.string(0)).eq([key.clone()]) {
            found.push(ForeignKey { column, table, key });
        }
    }
    Ok(found)
}

/// Takes the database off the names of tables, columns and functions. A table or an alias may have the same name.
pub(super) fn without_database(definition: &str, home: &str) -> String {
    let (Ok(lexemes), own) = (lex(Dialect::MySql, definition), Dialect::MySql.quote(home)) else {
        return definition.to_owned();
    };
    let text = |at: usize| lexemes.get(at).map_or("", |lexeme| &definition[lexeme.range.clone()]);
    let (mut kept, mut copied) = (String::new(), 0);
    // For each open parenthesis, whether a table may come next.
    let mut expects_table = vec![false];
    for (at, lexeme) in lexemes.iter().enumerate() {
        let is_table = expects_table.last_mut().is_some_and(std::mem::take);
        match text(at) {
            "(" => expects_table.push(is_table),
            ")" if expects_table.len() > 1 => drop(expects_table.pop()),
            name if name == own && text(at + 1) == "." && text(at.wrapping_sub(1)) != "." => {
                if is_table || [".", "("].contains(&text(at + 3)) {
                    kept += &definition[copied..lexeme.range.start];
                    copied = lexemes[at + 1].range.end;
                }
            }
            _ => {
                // FROM also stands inside TRIM and EXTRACT, where a column follows.
                let is_in_call = || expects_table.len() > 1 && !opens_query(&lexemes[..at]);
                let precedes_table =
                    lexeme.is("join") || lexeme.is("straight_join") || (lexeme.is("from") && !is_in_call());
                expects_table.last_mut().into_iter().for_each(|expects| *expects = precedes_table);
            }
        }
    }
    kept + &definition[copied..]
}

/// Whether the innermost parenthesis that is still open holds a SELECT.
fn opens_query(before: &[Lexeme]) -> bool {
    let mut depth = 0;
    let own_level = before.iter().rev().map_while(|lexeme| {
        depth += i32::from(lexeme.token == Token::RParen) - i32::from(lexeme.token == Token::LParen);
        (depth >= 0).then_some((depth, lexeme))
    });
    own_level.into_iter().any(|(depth, lexeme)| depth == 0 && lexeme.is("select"))
}

/// Prepares the statement in a database that has none of the users' tables, and gives the first that it misses.
pub(super) async fn unqualified_table(link: &mut Link, statement: &Statement) -> Result<Option<Name>> {
    const UNKNOWN_TABLE: [u16; 2] = [1109, 1146];
    // Syntax and privileges are checked before the tables are opened, and all else afterwards.
    const TOO_EARLY: [u16; 5] = [1064, 1149, 1044, 1142, 1205];
    let home = link.script("SELECT DATABASE(); USE information_schema".to_owned()).await?[0].row(0).get(0).string();
    let outcome = match link.conn.prep(statement.text.as_str()).await {
        Ok(prepared) => link.conn.close(prepared).await,
        Err(error) => Err(error),
    };
    // A connection that stayed there must not be used again.
    let back =
        link.script(format!("USE {}", Dialect::MySql.quote(home.as_deref().unwrap_or("information_schema")))).await;
    back.map_err(|error| crate::ErrorKind::Unavailable.error(error))?;
    match outcome {
        Err(mysql_async::Error::Server(refusal)) if UNKNOWN_TABLE.contains(&refusal.code) => {
            let quoted = refusal.message.split('\'').nth(1).unwrap_or("a table");
            Ok(Some(Name { schema: None, name: quoted.trim_start_matches("information_schema.").to_owned() }))
        }
        Err(mysql_async::Error::Server(refusal)) if !TOO_EARLY.contains(&refusal.code) => Ok(None),
        other => other.map(|()| None).map_err(failure),
    }
}

/// Statements that show the tables' definitions, each after a semicolon.
pub(super) fn definitions(names: &Names) -> String {
    let shown = defined(names).map(|name| format!("; SHOW CREATE TABLE {}", Dialect::MySql.quote_name(name)));
    shown
        .chain(super::members::queries(&names.search).into_iter().flatten().map(|query| format!("; {query}")))
        .collect()
}

pub(super) fn fingerprint(results: &[Batch]) -> String {
    digest(results.iter().flat_map(Batch::rows).map(|row| format!("{} {}\n", row.string(0), row.string(1))))
}

pub(super) async fn read_fingerprint(link: &mut Link, names: &Names) -> Result<String> {
    Ok(fingerprint(&link.script(format!("DO 0{}", definitions(names))).await?))
}

/// The tables whose definitions are in a fingerprint.
pub(super) fn defined(names: &Names) -> impl Iterator<Item = &Name> {
    names.tables.iter().filter(|name| name.schema.is_none()).chain(&names.members)
}

/// Of definitions, without what an insert changes in them.
pub(super) fn digest(definitions: impl Iterator<Item = String>) -> String {
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    for definition in definitions {
        definition
            .split_inclusive(' ')
            .filter(|word| !word.starts_with("AUTO_INCREMENT="))
            .for_each(|word| digest.update(word.as_bytes()));
    }
    hex::encode(digest.finish())
}

pub(super) async fn greeting(link: &mut Link) -> Result<Greeting> {
    let text = "SELECT VERSION(), @@collation_database; SHOW GRANTS;
        SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 1";
    let results = link.script(text.to_owned()).await?;
    let texts = |result: usize| results.get(result).into_iter().flat_map(Batch::rows).map(|row| row.string(0));
    let is_wide = |grant: String| {
        grant
            .split_once(" ON *.*")
            .is_some_and(|(rights, _)| ["ALL", "FILE", "SUPER"].iter().any(|right| rights.contains(right)))
    };
    Ok(Greeting {
        version: texts(0).collect(),
        collation: results[0].row(0).string(1),
        privilege: texts(1).any(is_wide).then(|| "has the FILE or SUPER privilege".to_owned()),
        caution: None,
        tables: texts(2).collect(),
    })
}
