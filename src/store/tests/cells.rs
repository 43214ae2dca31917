//! Columnar blocks give the JSON that their rows would have been written as.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::row::{Value, json};
use crate::store::columnar;

fn values() -> impl Strategy<Value = Value> {
    let whole = || prop_oneof![any::<i64>(), -300..300i64, Just(i64::MIN), Just(i64::MAX)];
    let bytes = || prop_oneof![prop::collection::vec(any::<u8>(), 0..300), "[a-z\"é]{0,9}".prop_map(Vec::from)];
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        whole().prop_map(Value::Int),
        any::<u32>().prop_map(|bits| Value::Float(f32::from_bits(bits))),
        prop_oneof![any::<u64>().prop_map(f64::from_bits), Just(-0.0), Just(f64::NAN)].prop_map(Value::Double),
        whole().prop_map(Value::Timestamp),
        whole().prop_map(Value::Instant),
        any::<i32>().prop_map(Value::Date),
        "-?[0-9]{1,30}".prop_map(|digits| Value::Decimal(digits.into())),
        bytes().prop_map(Value::Text),
        bytes().prop_map(Value::Bytes),
        "[1-9]".prop_map(|text| Value::Json(text.into())),
    ]
}

fn as_json(row: &[Value]) -> Vec<u8> {
    let mut out = Vec::new();
    json::write_array(row.iter().map(Value::cell), &mut out);
    out
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_rows_of_any_cells_read_back(
        blocks in (0..5usize).prop_flat_map(|width| {
            prop::collection::vec(prop::collection::vec(prop::collection::vec(values(), width), 1..20), 2)
        }),
        ends in any::<[prop::sample::Index; 2]>(),
    ) {
        let mut cells = Columnar::default();
        for rows in blocks {
            rows.iter().for_each(|row| cells.push(row.iter().map(Value::cell)));
            let (seal, stored) = cells.take().compress().unwrap();
            let [a, b] = ends.each_ref().map(|end| end.index(rows.len()));
            let (wanted, all) = (a.min(b)..a.max(b) + 1, rows.iter().map(|row| as_json(row)).collect::<Vec<_>>());
            let run = seal.open(&stored, wanted.clone()).unwrap();
            prop_assert_eq!(run.rows().collect::<Vec<_>>(), &all[wanted]);
            prop_assert!(seal.least_row_bytes() <= all.concat().len() as u64);
        }
    }
}

#[test]
fn a_malformed_block_is_not_read() {
    let block = |body: &[u8]| [&[1, 0, 0, 0, 1, 0, 0, 0], body].concat();
    assert!(columnar::to_json(&block(b"\x91\x02ab"), 1, 0..1).is_some());
    for body in [&b"\x91\x03ab"[..], b"\x92\x02ab", b"\xf1\x02ab", b"\x91", b""] {
        assert!(columnar::to_json(&block(body), 1, 0..1).is_none(), "{body:?}");
    }
}

#[tokio::test]
async fn rows_that_grow_when_read_are_held_to_the_limits() {
    let store = World::new(&[]).broker("one");
    let (header, mut cells) = (header(), Columnar::default());
    let (id, mut writer) = (header.id, store.begin(header).await.unwrap());
    for _ in 0..600_000 {
        cells.push([crate::row::Cell::Instant(0)].into_iter());
        if cells.is_full() {
            writer.append(cells.take()).await.unwrap();
        }
    }
    writer.append(cells.take()).await.unwrap();
    writer.finish(json!({})).await.unwrap();
    let row_bytes = br#"["2000-01-01 00:00:00.0"]"#.len() as u64;
    assert_eq!(store.read(id, 5, 20_000, 20_000 * row_bytes).await.unwrap().len(), 20_000);
    assert_fails(store.read(id, 5, 20_001, 20_000 * row_bytes).await, ErrorKind::TooLarge, "ask for fewer rows");
    let pieces: Vec<usize> = store.scan(id, 0).await.unwrap().map_ok(|piece| piece.len()).try_collect().await.unwrap();
    assert_eq!(pieces, [262_144, 262_144, 75_712]);
}
