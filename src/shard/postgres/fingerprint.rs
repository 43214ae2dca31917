//! Tells whether the definitions of some names have changed.
//!
//! Nothing here may lock a table. It also runs beside a request that holds locks, and would wait behind a migration
//! that is waiting for that request.

use postgres_protocol::escape::escape_literal;

use super::quoted;
use crate::sql::{Name, Names};

/// A position index comes and goes with its triggers.
const CATALOGS: [(&str, &str); 5] = [
    ("pg_class", "oid"),
    ("pg_attribute", "attrelid"),
    ("pg_index", "indrelid"),
    ("pg_constraint", "conrelid"),
    ("pg_trigger", "tgrelid"),
];

/// The tables' children, and what views read. A view's text also spells out types' names and enums' labels.
const BENEATH: &str = "(
    WITH RECURSIVE beneath (class, oid) AS (
        SELECT 'pg_class'::regclass::oid, unnest({tables})
        UNION SELECT next.* FROM beneath, LATERAL (
            SELECT beneath.class, inhrelid FROM pg_inherits WHERE inhparent = beneath.oid
            UNION ALL SELECT d.refclassid, d.refobjid FROM pg_rewrite r
            JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid WHERE r.ev_class = beneath.oid
        ) next WHERE beneath.class = 'pg_class'::regclass)
    SELECT written.xmin FROM beneath, LATERAL (
        SELECT c.xmin FROM pg_class c WHERE c.oid = beneath.oid
        UNION ALL SELECT a.xmin FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
            WHERE c.oid = beneath.oid AND NOT c.relispartition
        UNION ALL SELECT t.xmin FROM pg_type t WHERE t.oid = beneath.oid
        UNION ALL SELECT e.xmin FROM pg_type t JOIN pg_enum e ON e.enumtypid IN (t.oid, t.typelem, t.typbasetype)
            WHERE t.oid = beneath.oid
        OFFSET 0) written)";

/// Every operator or cast of a user's depends on its function.
const HOOKS: &str =
    "SELECT xmin FROM pg_depend WHERE classid IN ('pg_operator'::regclass, 'pg_cast'::regclass) AND objid >= 16384";

/// An expression over the ids of the transactions that last wrote the names' catalog rows.
pub(super) fn expression(names: &Names) -> String {
    let literals =
        |names: &mut dyn Iterator<Item = &Name>| names.map(|name| escape_literal(&quoted(name))).collect::<Vec<_>>();
    let own: Vec<String> =
        literals(&mut names.tables.iter()).iter().map(|name| format!("to_regclass({name})::oid")).collect();
    let mut tables = format!("ARRAY[{}]::oid[]", own.join(", "));
    let mut with = String::new();
    // There may be thousands of these, so they are written and looked up once.
    if !names.members.is_empty() {
        let members = literals(&mut names.members.iter()).join(", ");
        with = format!(
            "WITH watched AS (SELECT {tables} || ARRAY(SELECT to_regclass(name)::oid FROM unnest(ARRAY[{members}]) name) AS ids) "
        );
        tables = "(SELECT ids FROM watched)::oid[]".to_owned();
    }
    let rows_of = |ids: &str| CATALOGS.map(|(catalog, key)| format!("SELECT xmin FROM {catalog} WHERE {key} = {ids}"));
    let mut parts = match names.members.is_empty() {
        // A small catalog is scanned, and an array would have its names looked up again for each row.
        true => vec![format!(
            "SELECT xmin FROM unnest({tables}) id, LATERAL ({} OFFSET 0) own",
            rows_of("id").join(" UNION ALL ")
        )],
        false => Vec::from(rows_of(&format!("ANY ({tables})"))),
    };
    if !names.functions.is_empty() {
        let functions: Vec<String> = names.functions.iter().map(|name| escape_literal(name)).collect();
        parts.push(format!("SELECT xmin FROM pg_proc WHERE proname IN ({})", functions.join(", ")));
    }
    parts.push(HOOKS.to_owned());
    parts.extend(
        super::members::sources(&names.search).into_iter().flatten().map(|source| format!("SELECT xmin {source}")),
    );
    parts.extend(names.is_deep.then(|| format!("SELECT xmin FROM pg_rewrite WHERE ev_class = ANY ({tables})")));
    parts.extend(names.is_deep.then(|| format!("SELECT xmin FROM pg_policy WHERE polrelid = ANY ({tables})")));
    parts.extend(names.is_deep.then(|| BENEATH.replace("{tables}", &tables)));
    format!(
        "({with}SELECT concat(count(*), ' ', sum(xmin::text::int8), md5({tables}::text)) FROM ({}) written)",
        parts.join(" UNION ALL ")
    )
}
