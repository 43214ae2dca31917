use super::*;
use crate::row::{Column, Kind, Value};
use crate::sql::{Bound, Function, Name, Sorting, Table, TableColumn};
use crate::{ErrorKind, Settings};

const LIMITS: Limits = Limits { bytes: 400, depth: 8, operators: 40 };

fn refusal(sql: &str) -> ErrorKind {
    Text::read(Dialect::Postgres, sql, LIMITS).unwrap_err().kind()
}

fn inputs(dialect: Dialect) -> Inputs {
    Inputs { dialect, is_mariadb: false, params: [].into(), param_types: [].into(), scalars: [].into(), total: 0 }
}

/// Every table has the integer columns `id`, which is its key, `owner` and `n`.
fn catalog(text: &Text) -> Catalog {
    let column = |name: &str| TableColumn {
        name: name.to_owned(),
        type_name: "integer".to_owned(),
        collation: String::new(),
        not_null: true,
        hidden: false,
    };
    let table = |name: Name| Table {
        name,
        schema: "public".to_owned(),
        kind: TableKind::Table,
        columns: ["id", "owner", "n"].map(column).into(),
        unique_keys: vec![vec!["id".to_owned()]],
        steady: true,
        ..Table::default()
    };
    let function = |name: &str| Function { aggregate: ["count", "median"].contains(&name), ..Function::default() };
    let Names { tables, functions, .. } = text.names();
    Catalog {
        tables: tables.into_iter().map(|name| (name.clone(), table(name))).collect(),
        functions: functions.into_iter().map(|name| (name.clone(), function(&name))).collect(),
        ..Catalog::default()
    }
}

/// Plans a query with one output.
fn planned(dialect: Dialect, sql: &str) -> Plan {
    let mut settings = Settings::new();
    for (key, value) in [
        ("riffle.table.users.shardKey", "id"),
        ("riffle.table.orders.shardKey", "owner"),
        ("riffle.table.items.parent", "owner:orders.id"),
        ("riffle.table.codes.replicated", "true"),
    ] {
        settings.set(key, value).unwrap();
    }
    let text = Text::read(dialect, sql, LIMITS).unwrap();
    let (catalog, layout) = (catalog(&text), Layout::new(&settings).unwrap());
    let columns = [Type::new(Column::new("output", Kind::Int, "integer"), Sorting::Shard)];
    plan(&text, &Facts { catalog: &catalog, layout: &layout, columns: &columns, is_sharded: true }, true).unwrap()
}

#[test]
fn text_over_a_limit_is_refused() {
    let long = format!("SELECT '{}'", "x".repeat(LIMITS.bytes));
    let deep = format!("SELECT {}1{}", "(".repeat(9), ")".repeat(9));
    let chained = format!("SELECT 1{}", "+1".repeat(LIMITS.operators));
    for sql in [long, deep, chained] {
        assert_eq!(refusal(&sql), ErrorKind::TooLarge, "{sql}");
    }
    let listed = format!("SELECT 1 IN (0{})", ",-1".repeat(2 * LIMITS.operators));
    assert!(Text::read(Dialect::Postgres, &listed, LIMITS).is_ok());
}

#[test]
fn whatever_writes_or_locks_is_refused() {
    for sql in [
        "DELETE FROM t",
        "SELECT 1; SELECT 2",
        "SELECT * INTO copy FROM t",
        "SELECT * FROM t FOR NO KEY UPDATE",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "WITH moved AS (UPDATE t SET n = 1 RETURNING *) SELECT * FROM moved",
        "SELECT pg_advisory_lock(1)",
    ] {
        assert_eq!(refusal(sql), ErrorKind::NotReadOnly, "{sql}");
    }
    let harmless = "SELECT 'DELETE FROM t; --', t.into, \"for update\" FROM t /* INTO */;";
    assert!(Text::read(Dialect::Postgres, harmless, LIMITS).is_ok());
}

#[test]
fn every_spelling_of_limit_leaves_the_same_body() {
    for (tail, offset, limit) in [
        ("LIMIT 5 OFFSET 9", 9, Some(5)),
        ("OFFSET 9 LIMIT 5", 9, Some(5)),
        ("LIMIT 9, 5", 9, Some(5)),
        ("OFFSET 9 ROWS FETCH NEXT 5 ROWS ONLY", 9, Some(5)),
        ("FETCH FIRST ROW ONLY", 0, Some(1)),
        ("LIMIT ALL OFFSET (4 - 1) * 3", 9, None),
        ("LIMIT NULL", 0, None),
        ("limit $1 offset $1::bigint", 7, Some(7)),
    ] {
        let text = Text::read(Dialect::Postgres, &format!("SELECT n FROM t {tail}"), LIMITS).unwrap();
        let window = text.amounts.window(Dialect::Postgres, &[Bound::Value(Value::Int(7))]).unwrap();
        assert_eq!((text.body.as_str(), window), ("SELECT n FROM t", Window { offset, limit }), "{tail}");
    }
}

#[test]
fn literals_reach_the_shards_as_written() {
    for (dialect, literals) in [
        (Dialect::Postgres, &["'it''''s'", r"E'a\'\n'", "$q$'$q$", r"U&'\00e9'", "1.50e+3"][..]),
        (Dialect::MySql, &[r"'a\\b\%'", r#""x""y""#, "0x1F", "x'00'"]),
        (Dialect::Sqlite, &[r"'a\'", "''''''", "x'00'"]),
    ] {
        for literal in literals {
            let Method::Rows(rows) = planned(dialect, &format!("SELECT {literal} FROM orders")).method else {
                panic!("{literal} changed the shape");
            };
            let sent = rows.shape(&inputs(dialect)).text;
            assert!(sent.starts_with(&format!("SELECT ({literal}) AS")), "{sent}");
        }
    }
}

#[test]
fn placement_decides_the_shape() {
    for (shape, sql) in [
        ("rows", "SELECT n FROM logs ORDER BY n"),
        ("rows", "SELECT i.n FROM items i JOIN orders o ON i.owner = o.id JOIN users u ON u.id = o.owner"),
        ("rows", "SELECT o.n FROM orders o LEFT JOIN codes USING (n)"),
        ("rows", "SELECT count(*) FROM orders GROUP BY owner"),
        ("rows", "SELECT n FROM users WHERE id IN (SELECT owner FROM orders)"),
        ("rows", "SELECT n FROM orders WHERE n > (SELECT count(*) FROM users)"),
        ("gather", "SELECT n FROM orders o WHERE n > (SELECT count(*) FROM users WHERE n = o.n)"),
        ("groups", "SELECT count(*) FROM orders GROUP BY n"),
        ("groups", "SELECT DISTINCT n FROM orders"),
        ("gather", "SELECT median(n) FROM orders"),
        ("gather", "SELECT o.n FROM codes LEFT JOIN orders o USING (n)"),
        ("gather", "SELECT i.n FROM items i JOIN users u ON u.id = i.owner"),
        ("gather", "SELECT o.n FROM orders o JOIN users u ON u.id = o.owner OR u.n = 1"),
    ] {
        assert_eq!(planned(Dialect::Postgres, sql).shape, shape, "{sql}");
    }
}

#[test]
fn a_key_orders_gathered_rows_only_if_it_is_unique_across_shards() {
    for (table, is_unique) in [("users", true), ("orders", true), ("logs", false)] {
        let sql = format!("SELECT rank() OVER (ORDER BY n) FROM {table} ORDER BY id");
        let Method::Finish(finish) = planned(Dialect::Postgres, &sql).method else { panic!("{sql} is not gathered") };
        assert_eq!(finish.ordered.unique, is_unique, "{table}");
    }
}
