//! Reads tables and functions from PostgreSQL's catalog.

use serde::Deserialize;

use super::members::{HOME, ROLE_SCHEMAS};
use super::{Link, quoted};
use crate::row::{Cell, Row};
use crate::shard::Greeting;
use crate::sql::{
    Catalog, ForeignKey, Function, Guard, Identity, Name, Names, Policy, Statement, Table, TableColumn, TableKind,
    Volatility, array_literal,
};
use crate::{ErrorKind, Result};

const DEFAULT_COLLATION: &str =
    "(SELECT coalesce(to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale', d.datcollate::text)
    FROM pg_database d WHERE d.datname = current_database())";

const IDENTITY: &str = "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database(),
    current_schemas(false)::text, current_user::text";

/// A transaction's share of the server's lock table, by default. A query may need only a few of a table's partitions.
const MOST_LOCKED_CHILDREN: i64 = 64;

/// A unique index counts only if it compares as its columns do. Inheritance lets children repeat a parent's keys and
/// drop its NOT NULL, and row security hides rows that a foreign key promises. A view is sealed unless this role would
/// get from its tables just what its owner does. No operator takes an array, since one of a user's could make it ambiguous.
const TABLES: &str = "
    SELECT wanted.place, n.nspname, c.relname, pg_table_is_visible(c.oid), c.relkind::text,
        CASE WHEN c.relkind = 'v' AND sources.are_named IS NOT FALSE THEN pg_get_viewdef(c.oid) END,
        NOT c.relrowsecurity AND c.relam IN (0, 2) AND c.relpersistence = 'p' AND children.are_steady IS NOT FALSE,
        (SELECT coalesce(json_agg(json_build_array(a.attname,
            format_type(a.atttypid, a.atttypmod) || coalesce(
                (SELECT ' (' || string_agg(enumlabel, ', ' ORDER BY enumsortorder) || ')' FROM pg_enum WHERE enumtypid = a.atttypid),
                (SELECT ' {' || string_agg(field.attname || ' ' || format_type(field.atttypid, field.atttypmod), ', ' ORDER BY field.attnum) || '}'
                 FROM pg_type own JOIN pg_type whole ON whole.oid IN (own.oid, own.typelem, own.typbasetype)
                 JOIN pg_attribute field ON field.attrelid = whole.typrelid AND field.attnum > 0 AND NOT field.attisdropped
                 WHERE own.oid = a.atttypid), ''),
            (SELECT typtype = 'd' FROM pg_type WHERE oid = a.atttypid),
            CASE a.attcollation WHEN 0 THEN '' WHEN 100 THEN {default} ELSE a.attcollation::regcollation::text END,
            NOT EXISTS (SELECT FROM pg_attribute own
                WHERE own.attrelid = ANY (array_prepend(c.oid, children.heirs)) AND own.attname = a.attname
                    AND (NOT own.attnotnull OR EXISTS (SELECT FROM pg_constraint k
                        WHERE k.conrelid = own.attrelid AND k.contype = 'n' AND NOT k.convalidated AND k.conkey[1] = own.attnum))))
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
            AND cardinality(k.conkey) = 1 AND NOT other.relrowsecurity AND NOT (c.relhassubclass AND c.relkind = 'r')
            AND NOT (other.relhassubclass AND other.relkind = 'r')),
        c.relhassubclass, children.count, has_table_privilege(c.oid, 'SELECT'), has_any_column_privilege(c.oid, 'SELECT'),
        sources.are_alike IS NOT FALSE OR EXISTS (SELECT FROM pg_options_to_table(c.reloptions)
            WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::bool END),
        (SELECT coalesce(json_agg(json_build_array(space.nspname, {up is bare}, up.relname)), '[]')
         FROM pg_partition_ancestors(c.oid) JOIN pg_class up ON up.oid = relid
         JOIN pg_namespace space ON space.oid = up.relnamespace WHERE up.oid <> c.oid),
        (SELECT coalesce(json_agg(json_build_array(
                    format('SELECT 1 FROM %I.%I WHERE %s', n.nspname, c.relname, pg_get_expr(p.polqual, c.oid)),
                    row_security_active(c.oid) AND EXISTS (
                        SELECT FROM unnest(p.polroles) role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END))
                ORDER BY p.polname), '[]')
         FROM pg_policy p WHERE c.relrowsecurity AND p.polrelid = c.oid AND p.polcmd IN ('r', '*') AND p.polqual IS NOT NULL
            AND (pg_get_expr(p.polqual, c.oid) ~ 'SELECT|_to_xml|ts_stat|ts_rewrite' OR EXISTS (
                SELECT FROM pg_depend d WHERE d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid <> 'pg_class'::regclass))),
        c.relrowsecurity,
        EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indisvalid),
        (SELECT coalesce(json_agg(json_build_array(a.attname, other.relname, b.attname) ORDER BY a.attnum, other.relname), '[]')
         FROM pg_constraint k
         JOIN pg_class other ON other.oid = k.confrelid AND other.relnamespace = c.relnamespace AND NOT other.relispartition
         JOIN pg_constraint p ON p.conrelid = other.oid AND p.contype = 'p' AND cardinality(p.conkey) = 1
            AND p.conkey[1] = k.confkey[1]
         JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.conkey[1]
         JOIN pg_attribute b ON b.attrelid = other.oid AND b.attnum = k.confkey[1]
         WHERE {foreign keys} AND k.conrelid = c.oid AND k.contype = 'f' AND k.convalidated AND cardinality(k.conkey) = 1
            AND NOT (c.relhassubclass AND c.relkind = 'r') AND NOT (other.relhassubclass AND other.relkind = 'r')),
        {c is bare}
    FROM unnest($1::text[]) WITH ORDINALITY wanted (name, place)
    JOIN pg_class c ON c.oid = to_regclass(wanted.name)
    JOIN pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (
        WITH RECURSIVE line (oid) AS (SELECT c.oid UNION SELECT inhrelid FROM line JOIN pg_inherits ON inhparent = line.oid)
        SELECT count(*), bool_and(child.relkind <> 'f' AND child.relam IN (0, 2) AND child.relpersistence = 'p') AS are_steady,
            array_agg(child.oid) FILTER (WHERE NOT child.relispartition) AS heirs
        FROM line JOIN pg_class child USING (oid) WHERE oid <> c.oid) children,
    LATERAL (
        SELECT bool_and(has_schema_privilege(source.relnamespace, 'USAGE')) AS are_named,
            bool_and(CASE WHEN d.refobjsubid = 0 THEN has_any_column_privilege(source.oid, 'SELECT')
                    ELSE has_column_privilege(source.oid, d.refobjsubid::int2, 'SELECT') END
                AND (owner.rolname = current_user OR source.relkind <> 'f' AND (NOT source.relrowsecurity
                    OR NOT row_security_active(source.oid) AND (owner.rolsuper OR owner.rolbypassrls
                        OR pg_has_role(owner.oid, source.relowner, 'USAGE') AND NOT source.relforcerowsecurity)))) AS are_alike
        FROM pg_rewrite r
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
        JOIN pg_class source ON source.oid = d.refobjid
        JOIN pg_roles owner ON owner.oid = c.relowner
        WHERE c.relkind = 'v' AND r.ev_class = c.oid AND r.ev_type = '1' AND source.oid <> c.oid) sources";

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
    let tables =
        TABLES.replace("{default}", DEFAULT_COLLATION).replace("{foreign keys}", &names.with_foreign_keys.to_string());
    let tables = tables.replace("{c is bare}", &is_bare("c")).replace("{up is bare}", &is_bare("up"));
    let identity = Statement::new(IDENTITY, []);
    let (identity, hooks, tables, functions) = tokio::try_join!(
        biased;
        link.query(&identity),
        super::hooks::read(link),
        ask(tables, wanted.iter().map(|name| quoted(name)).collect()),
        ask(FUNCTIONS.to_owned(), names.functions.iter().cloned().collect())
    )?;
    let [instance, path, role] = [0, 1, 2].map(|at| identity.row(0).string(at));
    let mut catalog = Catalog { hooks, identity: Some(Identity { instance, path, role }), ..Catalog::default() };
    for row in tables.rows() {
        catalog.tables.insert(wanted[row.get(0).integer().unwrap_or(1) as usize - 1].clone(), table(row)?);
    }
    for row in functions.rows() {
        let name = row.string(0);
        let volatility = volatility(&name, &row.string(3), row.flag(4), row.flag(5));
        let runs_sql = volatility == Volatility::ShardLocal
            && (name.contains("_to_xml")
                || ["ts_stat", "ts_rewrite"].contains(&name.as_str())
                || (row.flag(5) && !row.flag(4)));
        let function: &mut Function = catalog.functions.entry(name).or_default();
        function.runs_sql |= runs_sql;
        function.aggregate |= row.flag(1);
        function.returns_set |= row.flag(2);
        function.user_defined |= !row.flag(4) && !row.flag(5);
        function.volatility = function.volatility.max(volatility);
        function.columns = parsed(row, 6)?;
    }
    Ok(catalog)
}

/// Whether the settings mean this row of `pg_class` by its name alone. They go by the role's search path, and not a client's.
fn is_bare(class: &str) -> String {
    format!(
        "CASE coalesce(current_setting('{ROLE_SCHEMAS}', true), '') WHEN '' THEN pg_table_is_visible({class}.oid)
         ELSE {class}.oid = (SELECT namesake.oid FROM unnest(current_setting('{HOME}', true) ||
                nullif(current_setting('{ROLE_SCHEMAS}', true), '')::text[]) WITH ORDINALITY path (name, place) JOIN pg_namespace home ON home.nspname = path.name
            JOIN pg_class namesake ON namesake.relnamespace = home.oid AND namesake.relname = {class}.relname
            ORDER BY path.place LIMIT 1) IS TRUE END"
    )
}

pub(super) fn parsed<T: for<'de> Deserialize<'de>>(row: Row<'_>, column: usize) -> Result<T> {
    serde_json::from_str(&row.string(column)).map_err(|error| ErrorKind::Internal.error(error))
}

fn table(row: Row<'_>) -> Result<Table> {
    let schema = row.string(1);
    let kind = match row.string(4).as_str() {
        _ if schema == "pg_catalog" || schema == "information_schema" => TableKind::System,
        "r" | "p" => TableKind::Table,
        "v" if row.get(5).is_null() => TableKind::Opaque("a view of a schema that the role may not use"),
        "v" => TableKind::View(row.string(5)),
        "m" => TableKind::Opaque("a materialized view"),
        "f" => TableKind::Opaque("a foreign table"),
        _ => TableKind::Opaque("not a table"),
    };
    let (may_lock, may_read, is_view) = (row.flag(12), row.flag(13), row.string(4) == "v");
    let guard = match kind {
        TableKind::System => Guard::Needless,
        TableKind::Table if may_lock && row.get(11).integer() <= Some(MOST_LOCKED_CHILDREN) => Guard::Lock,
        _ if may_read && (is_view || kind == TableKind::Table) => Guard::SecondLook,
        _ => Guard::Needless,
    };
    let column = |(name, type_name, is_domain, collation, not_null)| TableColumn {
        name,
        type_name,
        collation,
        not_null,
        hidden: false,
        is_domain,
    };
    let reference = |(column, schema, name, other)| (column, Name { schema, name }, other);
    let spellings = |(schema, is_visible, name): (String, bool, String)| {
        [Some(Name { schema: Some(schema), name: name.clone() }), is_visible.then_some(Name { schema: None, name })]
    };
    let policies: Vec<Policy> =
        parsed::<Vec<_>>(row, 16)?.into_iter().map(|(query, applies)| Policy { query, applies }).collect();
    Ok(Table {
        name: Name { schema: (!row.flag(3)).then(|| schema.clone()), name: row.string(2) },
        is_bare_in_settings: Some(row.flag(20)),
        schema,
        partition_of: parsed::<Vec<_>>(row, 15)?.into_iter().flat_map(spellings).flatten().collect(),
        steady: row.flag(6) && kind == TableKind::Table,
        lacks_snapshot: false,
        guard,
        is_deep: is_view || row.flag(10) || row.flag(17),
        policies,
        columns_differ: false,
        scope: Default::default(),
        is_shared: false,
        is_sealed: is_view && !(may_read && row.flag(14)),
        kind,
        columns: parsed::<Vec<_>>(row, 7)?.into_iter().map(column).collect(),
        unique_keys: parsed(row, 8)?,
        has_primary_key: row.flag(18),
        foreign_keys: parsed::<Vec<_>>(row, 19)?
            .into_iter()
            .map(|(column, table, key)| ForeignKey { column, table, key })
            .collect(),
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

pub(super) async fn greeting(link: &Link) -> Result<Greeting> {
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
    Ok(Greeting {
        version: row.string(0),
        collation: row.string(1),
        privilege: row.get(2).string(),
        caution: None,
        tables: parsed(row, 3)?,
    })
}
