//! Reads tables and functions from PostgreSQL's catalog.

use postgres_protocol::escape::escape_literal;
use serde::Deserialize;

use super::Link;
use crate::row::{Cell, Row};
use crate::shard::Server;
use crate::sql::{
    Catalog, Dialect, Function, Name, Names, Statement, Table, TableColumn, TableKind, Volatility, array_literal,
};
use crate::{ErrorKind, Result};

const DEFAULT_COLLATION: &str =
    "(SELECT coalesce(to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale', d.datcollate::text)
    FROM pg_database d WHERE d.datname = current_database())";

/// A unique index counts only if it compares as its columns do. Inheritance lets children repeat a parent's keys, and
/// row security hides rows that a foreign key promises.
const TABLES: &str = "
    SELECT wanted.place, n.nspname, c.relname, pg_table_is_visible(c.oid), c.relkind::text,
        CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
        NOT c.relrowsecurity AND c.relpersistence = 'p' AND NOT EXISTS (
            SELECT FROM pg_partition_tree(c.oid) tree JOIN pg_class leaf ON leaf.oid = tree.relid WHERE leaf.relkind = 'f'),
        (SELECT coalesce(json_agg(json_build_array(a.attname,
            format_type(a.atttypid, a.atttypmod) || coalesce(
                (SELECT ' (' || string_agg(enumlabel, ', ' ORDER BY enumsortorder) || ')' FROM pg_enum WHERE enumtypid = a.atttypid), ''),
            CASE a.attcollation WHEN 0 THEN '' WHEN 100 THEN {default} ELSE a.attcollation::regcollation::text END,
            a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint k
                WHERE k.conrelid = c.oid AND k.contype = 'n' AND NOT k.convalidated AND k.conkey[1] = a.attnum))
            ORDER BY a.attnum), '[]')
         FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
        (SELECT coalesce(json_agg(found.columns ORDER BY NOT i.indisprimary, i.indnkeyatts, found.columns::text), '[]')
         FROM pg_index i, LATERAL (
            SELECT json_agg(a.attname ORDER BY at) AS columns,
                bool_and(a.attcollation = i.indcollation[at] AND class.opcdefault) AS is_plain
            FROM generate_series(0, i.indnkeyatts - 1) at
            JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[at]
            JOIN pg_opclass class ON class.oid = i.indclass[at]) found
         WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
            AND found.is_plain AND NOT (c.relhassubclass AND c.relkind = 'r')),
        (SELECT coalesce(json_agg(json_build_array(a.attname,
            CASE WHEN NOT pg_table_is_visible(other.oid) THEN space.nspname END, other.relname, b.attname)), '[]')
         FROM pg_constraint k
         JOIN pg_class other ON other.oid = k.confrelid
         JOIN pg_namespace space ON space.oid = other.relnamespace
         JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.conkey[1]
         JOIN pg_attribute b ON b.attrelid = other.oid AND b.attnum = k.confkey[1]
         WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.convalidated AND k.conparentid = 0
            AND cardinality(k.conkey) = 1 AND NOT other.relrowsecurity AND NOT (c.relhassubclass AND c.relkind = 'r'))
    FROM unnest($1::text[]) WITH ORDINALITY wanted (name, place)
    JOIN pg_class c ON c.oid = to_regclass(wanted.name)
    JOIN pg_namespace n ON n.oid = c.relnamespace";

/// Functions that an extension brought are trusted to be what they are declared.
const FUNCTIONS: &str = "
    SELECT p.proname, p.prokind = 'a', p.proretset, p.provolatile::text,
        p.pronamespace::regnamespace::text IN ('pg_catalog', 'information_schema'),
        EXISTS (SELECT FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype IN ('e', 'i')),
        (SELECT coalesce(json_agg(name ORDER BY place), '[]')
         FROM unnest(p.proargnames, p.proargmodes) WITH ORDINALITY arg (name, mode, place) WHERE mode IN ('o', 'b', 't'))
    FROM pg_proc p WHERE p.proname = ANY ($1::name[]) ORDER BY p.pronargs DESC";

pub(super) async fn read(link: &Link, names: &Names) -> Result<Catalog> {
    let wanted: Vec<&Name> = names.tables.iter().collect();
    let ask = async |text: String, names: Vec<String>| {
        if names.is_empty() {
            return Ok(Default::default());
        }
        let params = vec![array_literal(names.iter().map(|name| Cell::Text(name.as_bytes())))];
        link.query(&Statement { text, params, ..Statement::default() }).await
    };
    let (tables, functions) = tokio::try_join!(
        ask(TABLES.replace("{default}", DEFAULT_COLLATION), wanted.iter().map(|name| quoted(name)).collect()),
        ask(FUNCTIONS.to_owned(), names.functions.iter().cloned().collect())
    )?;
    let mut catalog = Catalog::default();
    for row in tables.rows() {
        catalog.tables.insert(wanted[row.get(0).integer().unwrap_or(1) as usize - 1].clone(), table(row)?);
    }
    for row in functions.rows() {
        let name = row.string(0);
        let volatility = volatility(&name, &row.string(3), row.flag(4), row.flag(5));
        let function: &mut Function = catalog.functions.entry(name).or_default();
        function.aggregate |= row.flag(1);
        function.returns_set |= row.flag(2);
        function.user_defined |= !row.flag(4) && !row.flag(5);
        function.volatility = function.volatility.max(volatility);
        function.columns = parsed(row, 6)?;
    }
    Ok(catalog)
}

fn quoted(name: &Name) -> String {
    name.schema.iter().chain([&name.name]).map(|part| Dialect::Postgres.quote(part)).collect::<Vec<_>>().join(".")
}

fn parsed<T: for<'de> Deserialize<'de>>(row: Row<'_>, column: usize) -> Result<T> {
    serde_json::from_str(&row.string(column)).map_err(|error| ErrorKind::Internal.error(error))
}

fn table(row: Row<'_>) -> Result<Table> {
    let schema = row.string(1);
    let kind = match row.string(4).as_str() {
        _ if schema == "pg_catalog" || schema == "information_schema" => TableKind::System,
        "r" | "p" => TableKind::Table,
        "v" => TableKind::View(row.string(5)),
        "m" => TableKind::Opaque("a materialized view"),
        "f" => TableKind::Opaque("a foreign table"),
        _ => TableKind::Opaque("not a table"),
    };
    let column =
        |(name, type_name, collation, not_null)| TableColumn { name, type_name, collation, not_null, hidden: false };
    let reference = |(column, schema, name, other)| (column, Name { schema, name }, other);
    Ok(Table {
        name: Name { schema: (!row.flag(3)).then(|| schema.clone()), name: row.string(2) },
        schema,
        steady: row.flag(6) && kind == TableKind::Table,
        kind,
        columns: parsed::<Vec<_>>(row, 7)?.into_iter().map(column).collect(),
        unique_keys: parsed(row, 8)?,
        references: parsed::<Vec<_>>(row, 9)?.into_iter().map(reference).collect(),
    })
}

fn volatility(name: &str, declared: &str, is_built_in: bool, is_from_extension: bool) -> Volatility {
    const SERVER_STATE: [&str; 6] = ["pg_", "inet_server", "inet_client", "txid_", "has_", "current_database"];
    let is_random = ["random", "uuid", "clock_timestamp", "timeofday", "shuffle", "sample", "gen_salt"];
    match declared {
        _ if !is_built_in && !is_from_extension => Volatility::ShardLocal,
        _ if ["pg_sleep", "pg_typeof", "pg_column_size", "pg_collation_for"].contains(&name) => Volatility::Pure,
        "i" => Volatility::Pure,
        "v" if is_random.iter().any(|word| name.contains(word)) => Volatility::Random,
        "s" if ["now", "age", "transaction_timestamp", "statement_timestamp"].contains(&name) => Volatility::Clock,
        "s" if name == "unaccent" => Volatility::Pure,
        "s" if is_built_in
            && !name.contains("_to_xml")
            && !SERVER_STATE.iter().any(|start| name.starts_with(start)) =>
        {
            Volatility::Pure
        }
        _ => Volatility::ShardLocal,
    }
}

/// An expression over the ids of the transactions that last wrote the names' catalog rows.
pub(super) fn fingerprint(names: &Names) -> String {
    let tables: Vec<String> =
        names.tables.iter().map(|name| format!("to_regclass({})::oid", escape_literal(&quoted(name)))).collect();
    let tables = format!("ARRAY[{}]::oid[]", tables.join(", "));
    let catalogs = [
        ("pg_class", "oid"),
        ("pg_attribute", "attrelid"),
        ("pg_index", "indrelid"),
        ("pg_constraint", "conrelid"),
        ("pg_rewrite", "ev_class"),
    ];
    let mut parts: Vec<String> = catalogs
        .iter()
        .map(|(catalog, key)| format!("SELECT xmin FROM {catalog} WHERE {key} = ANY ({tables})"))
        .collect();
    if !names.functions.is_empty() {
        let functions: Vec<String> = names.functions.iter().map(|name| escape_literal(name)).collect();
        parts.push(format!("SELECT xmin FROM pg_proc WHERE proname IN ({})", functions.join(", ")));
    }
    format!(
        "(SELECT concat(count(*), ' ', sum(xmin::text::int8), {tables}) FROM ({}) written)",
        parts.join(" UNION ALL ")
    )
}

pub(super) async fn server(link: &Link) -> Result<Server> {
    let text = format!(
        "SELECT current_setting('server_version'),
            concat_ws(' ', {DEFAULT_COLLATION}, (SELECT to_jsonb(d) ->> 'datcollversion' FROM pg_database d WHERE datname = current_database())),
            (SELECT CASE WHEN rolsuper THEN 'is a superuser'
                WHEN pg_has_role('pg_read_server_files', 'USAGE') OR pg_has_role('pg_write_server_files', 'USAGE')
                    OR pg_has_role('pg_execute_server_program', 'USAGE') THEN 'can reach the server''s files'
                WHEN pg_has_role('pg_signal_backend', 'USAGE') THEN 'can end other sessions' END
             FROM pg_roles WHERE rolname = current_user),
            (SELECT coalesce(json_agg(oid::regclass::text ORDER BY oid::regclass::text), '[]') FROM pg_class
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND relpersistence <> 't'
                AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
                AND has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(oid, 'SELECT'))"
    );
    let found = link.query(&Statement::new(text, [])).await?;
    let row = found.row(0);
    Ok(Server {
        version: row.string(0),
        collation: row.string(1),
        privilege: row.get(2).string(),
        tables: parsed(row, 3)?,
    })
}
