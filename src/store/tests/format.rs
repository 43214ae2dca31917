//! The stored format: results that earlier releases wrote stay readable, and later releases' are left alone.

use super::*;
use crate::row::Cell;

const FROZEN_ID: &str = "1599500010000000000";
const FROZEN_ROWS: [&[u8]; 5] = [b"[1,\"one\"]", b"", b"\0\xff\n", b"[4,null]", b"[5,\"five\"]"];

const FROZEN_CELLS: [&str; 3] = [
    r#"[null,true,-5,0.5,"NaN","2000-01-01 00:00:01.0","1999-12-31 23:59:59.999999","2000-01-03","1.50","é\"","00ff",[1]]"#,
    r#"[7,false,9223372036854775807,-0.0,1e300,"infinity","2000-01-01 00:00:00.0","1999-12-31","-2","","",{}]"#,
    r#"["next",null,300,null,null,null,null,null,null,null,null,null]"#,
];

async fn read_frozen(version: u32, segments: u32) -> Slice {
    let world = World::new(&[]);
    world.now_ms.store(1_715_864_073_212, Ordering::SeqCst);
    let id = FROZEN_ID.parse().unwrap();
    for name in (0..segments).map(Name::Segment).chain([Name::Manifest]) {
        let path = format!("{}/tests/frozen/result-v{version}/{name}", env!("CARGO_MANIFEST_DIR"));
        world.bucket.put(id, name, std::fs::read(path).unwrap().into()).await.unwrap();
    }
    world.broker("two").read(id, 0, 10, u64::MAX).await.unwrap()
}

#[tokio::test]
async fn version_2_is_still_read() {
    let page = read_frozen(2, 1).await;
    assert_eq!(page.rows().map(|row| str::from_utf8(row).unwrap()).collect::<Vec<_>>(), FROZEN_CELLS);
}

#[tokio::test]
async fn only_a_result_with_cells_needs_version_2() {
    let world = World::new(&[]);
    let store = world.broker("one");
    for (has_cells, first_line) in [(false, "riffle-result 1 "), (true, "riffle-result 2 ")] {
        let ((id, mut writer), mut cells) = (start(&store, 3).await.unwrap(), Columnar::default());
        if has_cells {
            cells.push([Cell::Null].into_iter());
        }
        writer.append(cells.take()).await.unwrap();
        writer.finish(json!({})).await.unwrap();
        assert!(world.bucket.get(id, Name::Manifest).await.unwrap().unwrap().starts_with(first_line.as_bytes()));
    }
}

#[tokio::test]
async fn version_1_is_still_read() {
    let (page, id) = (read_frozen(1, 2).await, FROZEN_ID.parse().unwrap());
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
    let manifest = format!("riffle-result 3 {:08x}\nnew", crc32fast::hash(b"new"));
    world.bucket.put(later, Name::Manifest, manifest.into()).await.unwrap();
    world.bucket.put(damaged, Name::Manifest, "riffle-res".into()).await.unwrap();
    assert_fails(store.metadata(later).await, ErrorKind::Unsupported, "format version 3");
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
