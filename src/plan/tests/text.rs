use crate::ErrorKind;
use crate::plan::tree::Chunk;
use crate::plan::{Limits, Text, Window};
use crate::row::Value;
use crate::sql::{Bound, Dialect};

const LIMITS: Limits = Limits { bytes: 400, depth: 8, operators: 40, nodes: 1000 };

fn refusal(sql: &str) -> ErrorKind {
    Text::read(Dialect::Postgres, sql, LIMITS).unwrap_err().kind()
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
        let window = text.window(&[Bound::Value(Value::Int(7))]).unwrap();
        assert_eq!(
            (text.body, window),
            (vec![Chunk::Text("SELECT n FROM t".to_owned())], Window { offset, limit }),
            "{tail}"
        );
    }
}
