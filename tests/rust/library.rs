use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use riffle::{Broker, Cell, ErrorKind, Page, PageRequest, Query, Settings, Strategy};
use tempfile::TempDir;

use crate::process::Process;

const ORDERS: i64 = 6000;

/// Order n is on shard n mod 3, is paid if n is even, and was made later than those before it.
fn shards() -> (TempDir, Vec<String>) {
    let dir = tempfile::tempdir().unwrap();
    let make = |shard| {
        let path = dir.path().join(format!("{shard}.db"));
        let sql = format!(
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, created_at TEXT NOT NULL, status TEXT, total REAL);
             CREATE INDEX by_time ON orders (created_at);
             WITH RECURSIVE ids (n) AS (SELECT {shard} UNION ALL SELECT n + 3 FROM ids WHERE n + 3 < {ORDERS})
             INSERT INTO orders SELECT n, datetime(n, 'unixepoch'), iif(n % 2, 'new', 'paid'), n / 4.0 FROM ids"
        );
        rusqlite::Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
        format!("sqlite:{}", path.display())
    };
    let urls = (0..3).map(make).collect();
    (dir, urls)
}

async fn broker(urls: &[String]) -> Broker {
    let mut settings = Settings::new();
    for (number, url) in urls.iter().enumerate() {
        settings.set(&format!("riffle.shard.s{number}"), url).unwrap();
    }
    Broker::new(&settings).await.unwrap()
}

fn ids(page: &Page) -> Vec<i64> {
    page.rows().map(|row| serde_json::from_str::<(i64,)>(row).unwrap().0).collect()
}

#[tokio::test]
async fn every_way_of_asking_gives_the_same_rows() {
    let (_dir, urls) = shards();
    let (broker, query) = (broker(&urls).await, Query::new("SELECT id FROM orders ORDER BY created_at"));
    for strategy in [Strategy::Auto, Strategy::Merge, Strategy::LookupTwice, Strategy::Seek] {
        let page = broker.page(&query.clone().strategy(strategy), &PageRequest::first(3).offset(4000)).await.unwrap();
        assert_eq!((ids(&page), page.offset()), (vec![4000, 4001, 4002], Some(4000)), "{strategy}");
    }
    let last = broker.page(&query, &PageRequest::last(2).with_total()).await.unwrap();
    assert_eq!((ids(&last), last.total(), last.next_token()), (vec![5998, 5999], Some(6000), None));
    let before = broker.page(&query, &PageRequest::before(last.previous_token().unwrap(), 2)).await.unwrap();
    assert_eq!(ids(&before), [5996, 5997]);
    assert_eq!((before.columns()[0].name(), before.columns()[0].data_type().as_str()), ("id", "LONG"));
    assert_eq!(ids(&broker.page(&query.clone().shards(["s1"]), &PageRequest::first(2)).await.unwrap()), [1, 4]);
    let stored = broker.submit(&query).await.unwrap();
    assert_eq!((stored.rows, ids(&broker.fetch(&stored.id, 5999, 9).await.unwrap())), (6000, vec![5999]));
}

#[tokio::test]
async fn rows_have_typed_cells_and_fill_structs_by_name() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Mood {
        Glad,
    }
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Sample {
        mood: Mood,
        price: f64,
        raw: Vec<u8>,
        document: std::collections::BTreeMap<String, bool>,
        grid: Vec<Vec<Option<i32>>>,
        missing: Option<String>,
    }
    let (_server, urls) = Process::postgres(&["typed"]);
    let sql = r#"SELECT 1.50 AS price, 'NaN'::float8 AS ratio, '\x00ff'::bytea AS raw, '{"a": true}'::jsonb AS document,
        '{{1,NULL}}'::int[] AS grid, NULL::text AS missing, 'glad' AS mood, timestamptz '2024-03-10 23:00+01' AS at"#;
    let page = broker(&urls).await.page(&Query::new(sql), &PageRequest::first(1)).await.unwrap();
    let row = page.typed_rows().next().unwrap();
    assert_eq!(row.cells()[0], Cell::Decimal("1.50".into()));
    assert!(matches!(row.get("ratio"), Some(Cell::Double(ratio)) if ratio.is_nan()));
    assert_eq!(row.get("at"), Some(Cell::Timestamp("2024-03-10 22:00:00.0".into())));
    let (document, grid) = ([("a".to_owned(), true)].into(), vec![vec![Some(1), None]]);
    let expected = Sample { mood: Mood::Glad, price: 1.5, raw: vec![0, 255], document, grid, missing: None };
    assert_eq!(page.deserialize::<Sample>().unwrap(), [expected]);
    assert_eq!(row.deserialize::<(String,)>().unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_stream_gives_every_row_or_ends_with_its_error() {
    let (_dir, urls) = shards();
    let broker = broker(&urls).await;
    let rows = broker.rows(&Query::new("SELECT id, status = 'paid' FROM orders ORDER BY created_at")).await.unwrap();
    assert_eq!(rows.columns()[0].name(), "id");
    let found: Vec<(i64, bool)> = rows.map(|row| row?.deserialize::<(i64, bool)>()).try_collect().await.unwrap();
    assert_eq!(found, (0..ORDERS).map(|id| (id, id % 2 == 0)).collect::<Vec<_>>());

    let failing = Query::new("SELECT json(iif(id = 5999, '{', id)) FROM orders ORDER BY id");
    let items: Vec<_> = broker.rows(&failing).await.unwrap().collect().await;
    assert!(items[0].is_ok() && items.last().unwrap().is_err());
    assert_eq!(broker.rows(&Query::new("SELECT * FROM nowhere")).await.unwrap_err().kind(), ErrorKind::UnknownTable);
}

#[tokio::test]
async fn errors_say_what_kind_they_are() {
    let (_dir, urls) = shards();
    let broker = broker(&urls).await;
    for (sql, kind) in
        [("SELECT * FROM nowhere", ErrorKind::UnknownTable), ("DELETE FROM orders", ErrorKind::NotReadOnly)]
    {
        assert_eq!(broker.page(&Query::new(sql), &PageRequest::first(1)).await.unwrap_err().kind(), kind);
    }
    assert_eq!(broker.fetch("1", 0, 1).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(Broker::new(&Settings::new()).await.unwrap_err().kind(), ErrorKind::Settings);
}

/// A token also depends on how its query is hashed and its order is chosen, which its bytes alone do not show.
#[tokio::test]
async fn tokens_that_format_1_gave_still_resume() {
    let (_dir, urls) = shards();
    let broker = broker(&urls).await;
    for line in include_str!("../frozen/resumed-v1.tsv").lines() {
        let [sql, token, next] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("bad line: {line}") };
        let page = broker.page(&Query::new(sql).param("paid"), &PageRequest::after(token, 1)).await.unwrap();
        assert_eq!(page.rows().collect::<Vec<_>>(), [next], "{sql}");
    }
}

#[test]
fn the_example_service_lists_a_deep_page() {
    let (_dir, urls) = shards();
    let example = Path::new(env!("CARGO_BIN_EXE_riffle")).with_file_name("examples").join("orders_service");
    let (_service, url) = Process::start(Command::new(example).arg("127.0.0.1:0").args(&urls), "http://");
    let mut stream = std::net::TcpStream::connect(url.split('/').next().unwrap()).unwrap();
    stream.write_all(b"GET /orders?status=paid&page=100 HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let listing: serde_json::Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!((listing["orders"][0]["id"].as_i64(), listing["pages"].as_i64()), (Some(1998), Some(150)));
}
