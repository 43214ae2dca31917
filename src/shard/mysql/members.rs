//! Finds a server's databases and numbered tables, and tells which are defined alike.

use std::collections::{BTreeSet, HashSet};

use super::Link;
use super::catalog::{SYSTEM_SCHEMAS, digest, without_database};
use crate::Result;
use crate::row::{Batch, Row};
use crate::sql::{Dialect, Listing, Name, Search};

fn literal(text: &str) -> String {
    mysql_async::Value::from(text).as_sql(false)
}

/// One for the databases and one for the tables, each with a database and a table in every row.
pub(super) fn queries(search: &Search) -> [Option<String>; 2] {
    let like = |prefix: &String| {
        let pattern = prefix.replace('\\', "\\\\").replace('_', "\\_").replace('%', "\\%");
        format!("table_name LIKE {}", literal(&format!("{pattern}%")))
    };
    let named = search.prefixes.iter().map(like).collect::<Vec<_>>().join(" OR ");
    let reach = if search.lists_schemas { "" } else { " AND table_schema = DATABASE()" };
    [
        search.lists_schemas.then(|| "SELECT schema_name, '' FROM information_schema.schemata ORDER BY 1".to_owned()),
        (!named.is_empty()).then(|| {
            format!(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE ({named}){reach} ORDER BY 1, 2"
            )
        }),
    ]
}

async fn rows(link: &mut Link, query: Option<String>) -> Result<Batch> {
    let Some(query) = query else { return Ok(Batch::default()) };
    Ok(link.script(query).await?.pop().unwrap_or_default())
}

pub(super) async fn list(link: &mut Link, search: &Search) -> Result<Listing> {
    let [schemas, tables] = queries(search);
    let schemas = rows(link, schemas).await?;
    let schemas = schemas.rows().map(|row| row.string(0)).filter(|schema| !SYSTEM_SCHEMAS.contains(&schema.as_str()));
    let name = |row: Row<'_>| Name { schema: search.lists_schemas.then(|| row.string(0)), name: row.string(1) };
    Ok(Listing { schemas: schemas.collect(), tables: rows(link, tables).await?.rows().map(name).collect() })
}

pub(super) async fn signatures(link: &mut Link, tables: &[Name]) -> Result<Vec<Option<String>>> {
    // One missing table would end the script.
    let names: BTreeSet<String> = tables.iter().map(|table| literal(&table.name)).collect();
    let names = names.into_iter().chain(["''".to_owned()]).collect::<Vec<_>>().join(", ");
    let query = format!(
        "SELECT table_schema, table_name, DATABASE() FROM information_schema.tables WHERE table_name IN ({names})"
    );
    let spellings = |row: Row<'_>| {
        [Some(Some(row.string(0))), (row.string(2) == row.string(0)).then_some(None)]
            .into_iter()
            .flatten()
            .map(|schema| Name { schema, name: row.string(1) })
            .collect::<Vec<_>>()
    };
    let existing: HashSet<Name> = rows(link, Some(query)).await?.rows().flat_map(spellings).collect();

    let shown = tables.iter().filter(|table| existing.contains(table));
    let script: String =
        shown.map(|table| format!("; SHOW CREATE TABLE {}", Dialect::MySql.quote_name(table))).collect();
    let results = link.script(format!("DO 0{script}")).await?;
    let mut definitions = results.iter().flat_map(Batch::rows).map(|row| row.string(1));
    let signature = |table: &Name| {
        let definition = existing.contains(table).then(|| definitions.next())??;
        // What comes before the columns, or before a view's query, holds the table's own name.
        let own =
            definition.split_once(&Dialect::MySql.quote(&table.name)).map_or(definition.as_str(), |(_, rest)| rest);
        let is_view = !definition.starts_with("CREATE TABLE");
        Some(digest(
            [table
                .schema
                .as_ref()
                .filter(|_| is_view)
                .map_or_else(|| own.to_owned(), |schema| without_database(own, schema))]
            .into_iter(),
        ))
    };
    Ok(tables.iter().map(signature).collect())
}
