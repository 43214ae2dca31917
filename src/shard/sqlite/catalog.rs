//! Reads tables and functions from SQLite's schema.

use rusqlite::Connection as Database;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::{failure, query};
use crate::Result;
use crate::row::{Batch, Value};
use crate::shard::Greeting;
use crate::sql::{
    Catalog, ForeignKey, Function, Name, Names, Statement, Table, TableColumn, TableKind, Volatility, affinity,
};

const ROWID_NAMES: [&str; 3] = ["_rowid_", "rowid", "oid"];

pub(super) fn read(database: &Database, names: &Names) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    for name in names.tables.iter().filter(|name| name.schema.as_deref().is_none_or(|schema| schema == "main")) {
        let Some(mut table) = table(database, &name.name)? else { continue };
        if names.with_foreign_keys {
            table.foreign_keys = foreign_keys(database, &name.name)?;
        }
        catalog.tables.insert(name.clone(), table);
    }
    for name in &names.functions {
        let volatility = match name.as_str() {
            "random" | "randomblob" => Volatility::Random,
            "changes" | "total_changes" | "last_insert_rowid" | "sqlite_offset" => Volatility::ShardLocal,
            _ => Volatility::Pure,
        };
        let kinds = ask(database, "SELECT 1 FROM pragma_function_list WHERE name = ? AND type <> 's'", name)?;
        catalog
            .functions
            .insert(name.clone(), Function { aggregate: !kinds.is_empty(), volatility, ..Function::default() });
    }
    Ok(catalog)
}

fn ask(database: &Database, text: &str, name: &str) -> Result<Batch> {
    query(database, &Statement::new(text, [Value::text(name)]))
}

fn table(database: &Database, wanted: &str) -> Result<Option<Table>> {
    let described = ask(database, "SELECT name, type, \"notnull\", pk, hidden FROM pragma_table_xinfo(?)", wanted)?;
    if described.is_empty() {
        return Ok(None);
    }
    let listed =
        "SELECT l.name, l.type, l.wr, s.sql FROM pragma_table_list(?) l JOIN sqlite_schema s ON s.name = l.name
        AND s.type IN ('table', 'view')";
    let listed = ask(database, listed, wanted)?;
    let listed = listed.rows().next();
    let name = listed.map_or_else(|| wanted.to_owned(), |row| row.string(0));
    let kind = match listed.map(|row| (row.string(1), row.string(3))) {
        _ if name.starts_with("json") && listed.is_none() => TableKind::Opaque("a table-valued function"),
        Some((kind, _)) if kind == "table" && !name.starts_with("sqlite_") => TableKind::Table,
        Some((kind, definition)) if kind == "view" => TableKind::View(definition),
        Some((kind, _)) if kind == "virtual" => TableKind::Opaque("a virtual table"),
        _ => TableKind::System,
    };
    let mut columns = Vec::new();
    for row in described.rows() {
        let column = row.string(0);
        let collation = match kind {
            TableKind::Table => {
                let (_, collation, ..) =
                    database.column_metadata(None, name.as_str(), column.as_str()).map_err(failure)?;
                collation.map(|name| name.to_string_lossy().to_ascii_uppercase()).unwrap_or_default()
            }
            _ => String::new(),
        };
        let (type_name, hidden) = (affinity(&row.string(1)).to_owned(), row.get(4).integer() == Some(1));
        columns.push(TableColumn {
            name: column,
            type_name,
            collation,
            not_null: row.flag(2),
            hidden,
            is_domain: false,
        });
    }
    let (mut unique_keys, has_primary_index) = unique_indexes(database, &name, &columns)?;
    if kind == TableKind::Table && listed.is_some_and(|row| !row.flag(2)) {
        // A primary key with no index of its own is the rowid.
        if let Some(at) = described.rows().position(|row| row.flag(3)).filter(|_| !has_primary_index) {
            columns[at].not_null = true;
            unique_keys.insert(0, vec![columns[at].name.clone()]);
        }
        for name in ROWID_NAMES {
            if !columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)) {
                let (type_name, collation) = ("INTEGER".to_owned(), "BINARY".to_owned());
                columns.push(TableColumn {
                    name: name.to_owned(),
                    type_name,
                    collation,
                    not_null: true,
                    hidden: true,
                    is_domain: false,
                });
                unique_keys.push(vec![name.to_owned()]);
            }
        }
    }
    let (name, schema, steady) = (Name { schema: None, name }, "main".to_owned(), kind == TableKind::Table);
    let primary: Vec<String> = described.rows().filter(|row| row.flag(3)).map(|row| row.string(0)).collect();
    let has_primary_key = unique_keys
        .first()
        .is_some_and(|key| key.len() == primary.len() && key.iter().all(|own| primary.contains(own)));
    // It has no `references`: SQLite enforces foreign keys only for writers that ask.
    Ok(Some(Table { name, schema, kind, columns, unique_keys, has_primary_key, steady, ..Table::default() }))
}

fn foreign_keys(database: &Database, table: &str) -> Result<Vec<ForeignKey>> {
    let text = r#"SELECT k."from", t.name, p.name FROM pragma_foreign_key_list(?1) k
        JOIN sqlite_schema t ON t.name = k."table" COLLATE NOCASE AND t.type = 'table', pragma_table_info(t.name) p
        WHERE p.pk = 1 AND p.name = coalesce(k."to", p.name) COLLATE NOCASE
            AND k.id NOT IN (SELECT id FROM pragma_foreign_key_list(?1) WHERE seq > 0)
            AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk > 1) ORDER BY 1, 2"#;
    let found = ask(database, text, table)?;
    Ok(found.rows().map(|row| ForeignKey { column: row.string(0), table: row.string(1), key: row.string(2) }).collect())
}

/// Those that compare as their columns do, and whether the primary key has an index.
fn unique_indexes(database: &Database, table: &str, columns: &[TableColumn]) -> Result<(Vec<Vec<String>>, bool)> {
    let text =
        "SELECT name, origin = 'pk' FROM pragma_index_list(?) WHERE \"unique\" AND NOT partial ORDER BY 2 DESC, 1";
    let indexes = ask(database, text, table)?;
    let mut keys = Vec::new();
    for index in indexes.rows() {
        let parts = ask(database, "SELECT name, upper(coll) FROM pragma_index_xinfo(?) WHERE key", &index.string(0))?;
        let column = |name: String, collation: String| {
            columns.iter().any(|column| column.name == name && column.collation == collation).then_some(name)
        };
        keys.extend(parts.rows().map(|part| column(part.string(0), part.string(1))).collect::<Option<Vec<_>>>());
    }
    Ok((keys, indexes.rows().any(|index| index.flag(1))))
}

/// SQLite asks its authorizer about each column that a statement reads, and each table of which it reads none.
pub(super) fn tables_read(database: &mut Database, text: &str, shadowed: &[Name]) -> Result<Vec<Name>> {
    let (sender, reads) = std::sync::mpsc::channel();
    let record = move |context: AuthContext<'_>| {
        if let AuthAction::Read { table_name, column_name } = context.action {
            // In the second case it gives the name as it was written, even if that is a CTE's.
            let _ = sender.send((table_name.to_owned(), column_name.is_empty() && context.database_name.is_none()));
        }
        Authorization::Allow
    };
    database.authorizer(Some(record)).map_err(failure)?;
    let prepared = database.prepare(text).map(drop);
    database.authorizer(None::<fn(AuthContext<'_>) -> Authorization>).and(prepared).map_err(failure)?;

    let is_cte = |name: &String| shadowed.iter().any(|table| table.name.eq_ignore_ascii_case(name));
    let read = reads.try_iter().filter(|(name, may_be_cte)| !(*may_be_cte && is_cte(name))).map(|(name, _)| name);
    let mut tables = Vec::new();
    for name in read.collect::<std::collections::BTreeSet<_>>() {
        let stored = "SELECT name FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'";
        tables.extend(
            ask(database, stored, &name)?
                .rows()
                .map(|row| Name { schema: Some("main".to_owned()), name: row.string(0) }),
        );
    }
    Ok(tables)
}

pub(super) fn greeting(database: &Database) -> Result<Greeting> {
    let text = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*' ORDER BY 1";
    let tables = query(database, &Statement::new(text, []))?.rows().map(|row| row.string(0)).collect();
    let is_logged =
        query(database, &Statement::new("SELECT * FROM pragma_journal_mode", []))?.row(0).string(0) == "wal";
    let caution = (!is_logged).then_some("a SQLite file is not in WAL mode, so a long read blocks its writers; if it has any, run PRAGMA journal_mode = WAL");
    Ok(Greeting {
        version: rusqlite::version().to_owned(),
        collation: "BINARY".to_owned(),
        privilege: None,
        caution,
        tables,
    })
}
