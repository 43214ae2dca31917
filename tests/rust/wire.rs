use std::process::Command;
use std::time::SystemTime;

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls, Row};

use crate::process::Process;

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

fn values(rows: Vec<Row>) -> Vec<(i64, SystemTime, Option<String>, Vec<i32>)> {
    rows.iter().map(|row| (row.get(0), row.get(1), row.get(2), row.get(3))).collect()
}

#[tokio::test]
async fn tokio_postgres_sees_one_database() {
    let (_server, urls) = Process::postgres(&["whole", "even", "odd"]);
    for (url, held) in urls.iter().zip(["true", "n % 2 = 0", "n % 2 = 1"]) {
        let sql = format!(
            "CREATE TYPE mood AS ENUM ('sad', 'glad');
             CREATE TABLE orders (id bigint PRIMARY KEY, at timestamptz NOT NULL, note text, tags int[], mood mood);
             INSERT INTO orders SELECT n, to_timestamp(n * 7919 % 1000), nullif(md5(n::text), md5('7')), ARRAY[n, 1], 'glad'
             FROM generate_series(1, 5000) n WHERE {held};
             CREATE INDEX ON orders (at, id)"
        );
        connect(url).await.batch_execute(&sql).await.unwrap();
    }
    let mut serve = Command::new(env!("CARGO_BIN_EXE_riffle"));
    serve.args(["serve", "--listen=127.0.0.1:0", "--pg-listen=127.0.0.1:0", "--shard", &urls[1], "--shard", &urls[2]]);
    let (_broker, address) = Process::start(serve.env("RUST_LOG", "riffle=info"), "protocol on ");
    let (whole, mut sharded) = (connect(&urls[0]).await, connect(&format!("postgres://anyone@{address}/shop")).await);

    let sql = "SELECT id, at, note, tags FROM orders WHERE id > $1 ORDER BY at DESC, id DESC LIMIT $2 OFFSET $3";
    let statement = sharded.prepare(sql).await.unwrap();
    assert_eq!(statement.params(), whole.prepare(sql).await.unwrap().params());
    for offset in [0i64, 3500, 9000] {
        let params: [&(dyn tokio_postgres::types::ToSql + Sync); 3] = [&3i64, &40i64, &offset];
        let (got, wanted) =
            (sharded.query(&statement, &params).await.unwrap(), whole.query(sql, &params).await.unwrap());
        assert_eq!(values(got), values(wanted), "offset {offset}");
    }

    // The driver looks an unknown type up in the catalog, through the same connection.
    let moods = sharded.prepare("SELECT mood FROM orders").await.unwrap();
    assert_eq!(moods.columns()[0].type_().name(), "mood");

    let transaction = sharded.transaction().await.unwrap();
    let portal = transaction.bind("SELECT id FROM orders ORDER BY id", &[]).await.unwrap();
    for first in [1i64, 1501, 3001] {
        let rows = transaction.query_portal(&portal, 1500).await.unwrap();
        assert_eq!((rows.len(), rows[0].get(0)), (1500, first));
    }
    let refusal = transaction.execute("DELETE FROM orders", &[]).await.unwrap_err();
    assert_eq!(refusal.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
}
