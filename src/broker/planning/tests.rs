//! `confirm` on real servers, which `scripts/test` names in the environment.

use mysql_async::prelude::Queryable;

use super::*;
use crate::{Query, Settings};

const TABLES: &str = "CREATE TABLE shown (id int PRIMARY KEY); CREATE TABLE missed (name varchar(9))";

fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this through scripts/test"))
}

async fn postgres_shard(name: &str) -> String {
    let run = async |url: &str, sql: &str| {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(sql).await.unwrap();
    };
    let lent = server("RIFFLE_TEST_POSTGRES");
    run(&lent, &format!("CREATE DATABASE lent_{name}")).await;
    let url = format!("{lent}_{name}");
    run(&url, TABLES).await;
    url
}

async fn mysql_shard(name: &str) -> String {
    let lent = server("RIFFLE_TEST_MYSQL");
    let mut connection = mysql_async::Conn::from_url(&lent).await.unwrap();
    connection.query_drop(format!("CREATE DATABASE lent_{name}; USE lent_{name}; {TABLES}")).await.unwrap();
    connection.disconnect().await.unwrap();
    format!("{lent}_{name}")
}

/// The binder copies a literal's spelling unread, so putting a subquery there makes it miss a table.
async fn assert_a_missed_table_is_caught(urls: [String; 2]) {
    let mut settings = Settings::new();
    for (name, url) in ["a", "b"].into_iter().zip(urls) {
        settings.set(&format!("riffle.shard.{name}"), &url).unwrap();
    }
    let broker = Broker::new(&settings).await.unwrap();
    for sql in [
        "SELECT id FROM shown WHERE 'it''s' <> 'x'",
        "SELECT count(*) FROM shown WHERE 'it''s' <> 'x'",
        "SELECT count(*) FROM shown HAVING 'it''s' <> 'x'",
    ] {
        for (spelling, is_caught) in [("(SELECT 'y')", false), ("(SELECT min(name) FROM missed)", true)] {
            let mut request = broker.accept(&Query::new(sql)).unwrap();
            Arc::get_mut(&mut request.text).unwrap().spellings[0] = spelling.to_owned();
            let schema = broker.load_schema(&request, &plan::names(&request.text)).await.unwrap();
            let first = broker.reference(&request, &schema).await;
            let (mut columns, param_types) =
                describe_as_written(&request, &first.sessions[0], Some(&schema)).await.unwrap();
            let inputs = inputs(&request, param_types, Some(&schema));
            let mut plan = broker.plan(&request, &schema, &columns, Attempt::Ambitious).await.unwrap();
            add_types(&mut plan, &inputs, &mut columns, &first.sessions[0]).await.unwrap();

            let refusal = broker.confirm(&request, &schema, &plan, &inputs).await.err().map(|error| error.to_string());
            assert_eq!(
                refusal.as_ref().map(|text| text.contains("reads missed")),
                is_caught.then_some(true),
                "{sql}: {refusal:?}"
            );
        }
    }
}

#[tokio::test]
async fn postgres_catches_a_missed_table() {
    assert_a_missed_table_is_caught([postgres_shard("confirm_a").await, postgres_shard("confirm_b").await]).await;
}

#[tokio::test]
async fn mysql_catches_a_missed_table() {
    assert_a_missed_table_is_caught([mysql_shard("confirm_a").await, mysql_shard("confirm_b").await]).await;
}

#[tokio::test]
async fn sqlite_catches_a_missed_table() {
    let folder = tempfile::tempdir().unwrap();
    let shard = |name: &str| {
        let path = folder.path().join(name);
        rusqlite::Connection::open(&path).unwrap().execute_batch(TABLES).unwrap();
        format!("sqlite://{}", path.display())
    };
    assert_a_missed_table_is_caught(["a.db", "b.db"].map(shard)).await;
}
