//! The stored format: results that earlier releases wrote stay readable, and later releases' are left alone.

use super::*;

const FROZEN_ID: &str = "1599500010000000000";
const FROZEN_ROWS: [&[u8]; 5] = [b"[1,\"one\"]", b"", b"\0\xff\n", b"[4,null]", b"[5,\"five\"]"];

#[tokio::test]
async fn version_1_is_still_read() {
    let world = World::new(&[]);
    world.now_ms.store(1_715_864_073_212, Ordering::SeqCst);
    let id = FROZEN_ID.parse().unwrap();
    for name in [Name::Manifest, Name::Segment(0), Name::Segment(1)] {
        let path = format!("{}/tests/frozen/result-v1/{name}", env!("CARGO_MANIFEST_DIR"));
        world.bucket.put(id, name, std::fs::read(path).unwrap().into()).await.unwrap();
    }
    let page = world.broker("two").read(id, 0, 10, u64::MAX).await.unwrap();
    assert_eq!(page.rows().collect::<Vec<_>>(), FROZEN_ROWS);
    let columns = vec![Column::new("id", Kind::Long, "bigint"), Column::new("name", Kind::String, "text")];
    let header = Header {
        id,
        owner: Some("ada".into()),
        columns,
        summary: json!({"timeUsedMs": 416}),
        private: false,
        sql: None,
    };
    assert_eq!((&page.metadata.header, &page.metadata.origin), (&header, &origin("one")));
    assert_eq!((page.metadata.submitted_ms, page.metadata.expires_ms), (1_715_864_073_212, 1_715_867_673_212));
}

#[tokio::test]
async fn a_later_version_is_refused_and_kept_but_a_damaged_manifest_expires() {
    let world = World::new(&[]);
    let (later, damaged, store) = (ResultId::random(), ResultId::random(), world.broker("one"));
    let manifest = format!("riffle-result 2 {:08x}\nnew", crc32fast::hash(b"new"));
    world.bucket.put(later, Name::Manifest, manifest.into()).await.unwrap();
    world.bucket.put(damaged, Name::Manifest, "riffle-res".into()).await.unwrap();
    assert_fails(store.metadata(later).await, ErrorKind::Unsupported, "format version 2");
    assert_eq!(store.sweep(None).await.unwrap(), 0);
    world.advance(2 * HOUR);
    assert_eq!(store.sweep(None).await.unwrap(), 1);
    assert_eq!(world.bucket.folders().await.unwrap(), [later]);
}

#[tokio::test]
async fn rows_are_compressed() {
    let store = World::new(&[]).broker("one");
    let (mut writer, mut block) = (store.begin(header()).await.unwrap(), Block::default());
    while !block.is_full() {
        block.push_with(|out| out.extend_from_slice(FROZEN_ROWS[0]));
    }
    let rows = block.rows() as u64;
    writer.append(block).await.unwrap();
    let metadata = writer.finish(json!({})).await.unwrap();
    assert!(metadata.rows == Some(rows) && metadata.bytes < rows);
}

#[test]
fn an_id_has_one_spelling() {
    let id = ResultId::random();
    assert_eq!(serde_json::to_value(id).unwrap(), json!(id.to_string()));
    assert_eq!(id.to_string().parse::<ResultId>().unwrap(), id);
    for text in ["", "0", "-1", "+1", "01", "1 ", "../1", "9223372036854775808"] {
        assert_gone(text.parse::<ResultId>());
    }
}
