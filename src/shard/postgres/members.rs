//! Finds a database's schemas and numbered tables, and tells which are defined alike.

use postgres_protocol::escape::escape_literal;

use super::{Link, quoted};
use crate::Result;
use crate::row::Cell;
use crate::sql::{Dialect, Listing, Name, Search, Statement, array_literal};

const OWN_SCHEMAS: &str = "nspname !~ '^pg_' AND nspname <> 'information_schema'";

/// Parameters that keep the role's search path where a client has its own, and the home that goes before it.
pub(super) const ROLE_SCHEMAS: &str = "riffle.role_schemas";
pub(super) const HOME: &str = "riffle.home";

/// All that the catalog is read for. A table with children is like no other.
const SIGNATURES: &str = "
    SELECT CASE WHEN c.oid IS NOT NULL THEN md5(replace(concat_ws(' ',
        c.relkind, c.relrowsecurity, c.relpersistence, c.relam, c.relowner, c.relacl, c.reloptions,
        CASE WHEN c.relhassubclass OR c.relispartition THEN c.oid END,
        (SELECT string_agg(concat_ws(' ', attnum, attname, format_type(atttypid, atttypmod), attcollation, attnotnull, attacl,
                    CASE WHEN atttypid >= 16384 THEN (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = atttypid) END,
                    CASE WHEN atttypid >= 16384 THEN (SELECT atttypid FROM pg_type WHERE oid = atttypid AND typtype <> 'e') END),
                ',' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        (SELECT string_agg(concat_ws(' ', indisprimary, indnkeyatts, indkey, indclass, indcollation), ',' ORDER BY indkey::text)
         FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL),
        (SELECT string_agg(concat_ws(' ', contype, conkey, confrelid::regclass, confkey, convalidated), ',' ORDER BY conkey, contype)
         FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('f', 'n')),
        CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
        CASE WHEN c.relrowsecurity THEN (SELECT string_agg(concat_ws(' ', polcmd, polroles, pg_get_expr(polqual, c.oid)), ',' ORDER BY polname)
                                         FROM pg_policy WHERE polrelid = c.oid) END
    ), c.relnamespace::regnamespace || '.', '')) END
    FROM unnest($1::text[]) WITH ORDINALITY wanted (name, place) LEFT JOIN pg_class c ON c.oid = to_regclass(wanted.name)
    ORDER BY place";

/// A statement that puts the schema before the search path that `path` gives.
pub(super) fn entering(schema: &str, path: &str) -> String {
    format!(
        "SELECT set_config('search_path', concat_ws(', ', {}, nullif({path}, '')), true), set_config('{HOME}', {}, true)",
        escape_literal(&Dialect::Postgres.quote(schema)),
        escape_literal(schema)
    )
}

pub(super) async fn enter(link: &mut Link, schema: &str) -> Result<()> {
    let path = match link.path.take() {
        Some(path) => path,
        None => link.query(&Statement::new("SELECT current_setting('search_path')", [])).await?.row(0).string(0),
    };
    link.runner.set_scope(None);
    let entering = entering(schema, &escape_literal(link.path.insert(path)));
    link.execute_batch(&entering).await
}

/// Gives the FROM and WHERE of a query for the schemas, and of one for the tables.
pub(super) fn sources(search: &Search) -> [Option<String>; 2] {
    let like = |prefix: &String| {
        let pattern = prefix.replace('\\', "\\\\").replace('_', "\\_").replace('%', "\\%");
        format!("relname LIKE {}", escape_literal(&format!("{pattern}%")))
    };
    let named = search.prefixes.iter().map(like).collect::<Vec<_>>().join(" OR ");
    let reach = if search.lists_schemas { "" } else { " AND pg_table_is_visible(oid)" };
    [
        search.lists_schemas.then(|| format!("FROM pg_namespace WHERE {OWN_SCHEMAS}")),
        (!named.is_empty())
            .then(|| format!("FROM pg_class WHERE ({named}) AND relkind IN ('r', 'p', 'v', 'm', 'f'){reach}")),
    ]
}

pub(super) async fn list(link: &Link, search: &Search) -> Result<Listing> {
    let ([schemas, tables], mut listing) = (sources(search), Listing::default());
    if let Some(source) = schemas {
        let found = link.query(&Statement::new(format!("SELECT nspname {source} ORDER BY 1"), [])).await?;
        listing.schemas = found.rows().map(|row| row.string(0)).collect();
    }
    if let Some(source) = tables {
        let text = format!(
            "SELECT (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname {source} ORDER BY 1, 2"
        );
        let name = |row: crate::row::Row<'_>| Name {
            schema: search.lists_schemas.then(|| row.string(0)),
            name: row.string(1),
        };
        listing.tables = link.query(&Statement::new(text, [])).await?.rows().map(name).collect();
    }
    Ok(listing)
}

pub(super) async fn signatures(link: &Link, tables: &[Name]) -> Result<Vec<Option<String>>> {
    let names: Vec<String> = tables.iter().map(quoted).collect();
    let params = vec![array_literal(names.iter().map(|name| Cell::Text(name.as_bytes())))];
    let found = link.query(&Statement { text: SIGNATURES.to_owned(), params, ..Statement::default() }).await?;
    Ok(found.rows().map(|row| row.get(0).string()).collect())
}
