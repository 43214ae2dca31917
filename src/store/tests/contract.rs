//! What every kind of store must do.

use futures::FutureExt;
use object_store::ObjectStoreExt;
use rand::RngExt;

use super::faulty::Verb;
use super::*;

#[tokio::test]
async fn memory() {
    contract(World::new(&[])).await;
}

#[tokio::test]
async fn file() {
    contract(World::on_disk(&tempfile::tempdir().unwrap())).await;
}

#[tokio::test]
async fn s3() {
    let endpoint = std::env::var("RIFFLE_TEST_S3").expect("RIFFLE_TEST_S3 must be the URL of a local `moto_server`");
    let bucket = format!("riffle-{}", ResultId::random());
    crate::tls::provider();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.put(format!("{endpoint}/{bucket}")).send().await.unwrap().error_for_status().unwrap();
    contract(World::new(&[
        (keys::PROTOCOL, "file"),
        (keys::FILE_DIR, &format!("s3://{bucket}/dir/query-results/")),
        (keys::S3_ENDPOINT, &endpoint),
        (keys::S3_ACCESS_KEY, "dummy-access-key"),
        (keys::S3_SECRET_KEY, "dummy-secret-key"),
    ]))
    .await;
}

#[tokio::test]
async fn gcs() {
    contract(World::new(&[
        (keys::PROTOCOL, "gcs"),
        (keys::GCS_DIR, "gs://bucket"),
        (keys::GCS_ENDPOINT, &fake_gcs::start().await),
        (keys::GCS_TOKEN, fake_gcs::TOKEN),
    ]))
    .await;
}

async fn contract(world: World) {
    world.broker("one").probe().await.unwrap();
    let clauses = [
        any_broker_reads_any_range(&world).boxed_local(),
        an_empty_result_keeps_its_header(&world).boxed_local(),
        rows_are_readable_while_they_are_written(&world).boxed_local(),
        an_unfinished_result_leaves_nothing(&world).boxed_local(),
        a_deletion_is_seen_through_a_cached_manifest(&world).boxed_local(),
        two_sweeps_at_once_take_only_the_expired_and_the_dead(&world).boxed_local(),
        damage_is_an_error(&world).boxed_local(),
    ];
    for clause in clauses {
        clause.await;
        world.assert_empty().await;
    }
    the_sweep_leaves_what_is_not_riffles(&world).await;
}

async fn any_broker_reads_any_range(world: &World) {
    let (one, two, total) = (world.broker("one"), world.broker("two"), 9 * ROWS_PER_MB);
    let id = write(&one, total).await.unwrap();
    assert_eq!(world.bucket.list(id).await.unwrap().len(), 4, "three segments and a manifest");
    assert_eq!(two.metadata(id).await.unwrap(), one.metadata(id).await.unwrap());

    let mut rng = SmallRng::seed_from_u64(1);
    let random = (0..12).map(|_| (rng.random_range(0..total), rng.random_range(1..2 * ROWS_PER_MB)));
    for (offset, rows) in random.chain([(0, 1), (total - 1, 5), (4 * ROWS_PER_MB - 200, 400)]) {
        world.faults.take_requests();
        assert_rows(&two.read(id, offset, rows, u64::MAX).await.unwrap(), offset..total.min(offset + rows));
        assert!(matches!(world.faults.take_requests()[..], [Verb::Get] | [Verb::Get, Verb::Get]));
    }
    for (offset, rows) in [(7, 0), (total, 1), (u64::MAX, u64::MAX)] {
        assert_rows(&two.read(id, offset, rows, 0).await.unwrap(), 0..0);
    }

    let page_bytes = (5..500).map(|number| row(number).len() as u64).sum();
    assert_rows(&two.read(id, 5, 495, page_bytes).await.unwrap(), 5..500);
    assert_fails(two.read(id, 5, 495, page_bytes - 1).await, ErrorKind::TooLarge, keys::MAX_PAGE_BYTES.name);
    world.faults.take_requests();
    assert_fails(two.read(id, 0, u64::MAX, 1 << 20).await, ErrorKind::TooLarge, keys::MAX_PAGE_BYTES.name);
    assert_eq!(world.faults.take_requests(), []);

    let (mut pieces, mut next) = (two.scan(id, 77).await.unwrap(), 77);
    while let Some(piece) = pieces.try_next().await.unwrap() {
        assert!((1..3 * ROWS_PER_MB).contains(&(piece.len() as u64)));
        assert_rows(&piece, next..next + piece.len() as u64);
        next += piece.len() as u64;
    }
    assert_eq!(next, total);
    two.delete(id).await.unwrap();
}

async fn an_empty_result_keeps_its_header(world: &World) {
    let (one, two) = (world.broker("one"), world.broker("two"));
    let mut header = Header { owner: Some("ada".into()), private: true, ..header() };
    let mut writer = one.begin(header.clone()).await.unwrap();
    (header.columns, header.summary) = (vec![Column::new("n", Kind::Long, "INTEGER")], json!({"timeUsedMs": 3}));
    writer.set_columns(header.columns.clone());
    writer.finish(header.summary.clone()).await.unwrap();

    let page = two.read(header.id, 0, 10, 0).await.unwrap();
    assert_eq!((page.len(), page.metadata.rows, &page.metadata.header), (0, Some(0), &header));
    assert_eq!(page.metadata.origin, origin("one"));
    assert_eq!(page.metadata.expires_ms - page.metadata.submitted_ms, 3_600_000);
    assert!(two.scan(header.id, 0).await.unwrap().try_next().await.unwrap().is_none());
    assert_eq!(listed(&two).await, []);
    two.delete(header.id).await.unwrap();
}

async fn rows_are_readable_while_they_are_written(world: &World) {
    let (one, two, written) = (world.broker("one"), world.broker("two"), 5 * ROWS_PER_MB);
    let (id, mut writer) = start(&one, written).await.unwrap();
    eventually(async || world.bucket.size(id, Name::Segment(0)).await.unwrap().is_some()).await;
    let page = one.read(id, 3, written - 3, u64::MAX).await.unwrap();
    assert_rows(&page, 3..written);
    assert_eq!(page.metadata.rows, None);
    assert_eq!((listed(&one).await, listed(&two).await), (vec![id], vec![]));
    assert_fails(two.read(id, 0, 1, u64::MAX).await, ErrorKind::NotReady, "written by one");
    assert_fails(two.delete(id).await, ErrorKind::NotReady, "written by one");

    let scan = one.scan(id, written - 1).await.unwrap().map_ok(|piece| piece.len());
    let rest = async {
        append(&mut writer, written..written + 5).await.unwrap();
        writer.finish(json!({})).await.unwrap()
    };
    let reads = (one.read(id, written - 1, 100, u64::MAX), scan.try_collect::<Vec<_>>(), one.complete(id));
    let (page, scanned, complete, finished) = tokio::join!(reads.0, reads.1, reads.2, rest);
    assert_rows(&page.unwrap(), written - 1..written + 5);
    assert_eq!(scanned.unwrap().iter().sum::<usize>(), 6);
    assert_eq!((complete.unwrap(), finished.rows), (finished.clone(), Some(written + 5)));
    assert_eq!(listed(&two).await, [id]);
    one.delete(id).await.unwrap();
}

async fn an_unfinished_result_leaves_nothing(world: &World) {
    let store = world.broker("one");
    let (id, writer) = start(&store, 5 * ROWS_PER_MB).await.unwrap();
    let failure = ErrorKind::Execution.error("division by zero");
    let (waiting, ()) = tokio::join!(store.read(id, 0, u64::MAX, u64::MAX), writer.fail(failure));
    assert_fails(waiting, ErrorKind::Execution, "division by zero");
    assert_fails(store.read(id, 0, 1, u64::MAX).await, ErrorKind::Execution, "division by zero");
    assert_gone(store.metadata(id).await);
    world.assert_empty().await;

    let (id, mut writer) = start(&store, 10).await.unwrap();
    let (waiting, deleted) = tokio::join!(store.read(id, 0, 11, u64::MAX), store.delete(id));
    assert_gone(waiting);
    assert!(deleted.is_ok() && writer.cancelled().is_cancelled());
    assert_fails(append(&mut writer, 10..11).await, ErrorKind::Cancelled, "deleted");
    world.assert_empty().await;

    drop(start(&store, 5 * ROWS_PER_MB).await.unwrap());
    eventually(async || store.shared.drafts.lock().is_empty()).await;
    assert_eq!(store.shared.ledger.total_bytes(), 0);
}

async fn a_deletion_is_seen_through_a_cached_manifest(world: &World) {
    let one = world.broker("one");
    let id = write(&one, 10).await.unwrap();
    let others: [_; 5] = std::array::from_fn(|_| world.broker("other"));
    for other in &others {
        other.metadata(id).await.unwrap();
    }
    one.delete(id).await.unwrap();
    assert_gone(one.delete(id).await);
    assert_gone(others[0].metadata(id).await);
    assert_gone(others[1].read(id, 0, 5, u64::MAX).await);
    assert_gone(others[2].read(id, 10, 5, u64::MAX).await);
    assert_gone(others[3].scan(id, 0).await);
    assert_eq!(listed(&others[4]).await, []);
}

async fn two_sweeps_at_once_take_only_the_expired_and_the_dead(world: &World) {
    let (one, two, three) = (world.broker("one"), world.broker("two"), world.broker("three"));
    let expired = [write(&one, 10).await.unwrap(), write(&world.broker("renamed"), 10).await.unwrap()];
    world.crash("crashed").await;
    world.advance(HOUR);
    assert_gone(one.read(expired[0], 0, 1, u64::MAX).await);
    let fresh = write(&one, 10).await.unwrap();
    let (running, writer) = start(&three, 5 * ROWS_PER_MB).await.unwrap();

    let (first, second) = tokio::join!(one.sweep(None), two.sweep(None));
    assert!((2..=4).contains(&(first.unwrap() + second.unwrap())));
    writer.finish(json!({})).await.unwrap();
    assert_eq!(world.bucket.folders().await.unwrap().len(), 2);
    assert_rows(&two.read(fresh, 0, 10, u64::MAX).await.unwrap(), 0..10);
    assert_rows(&two.read(running, 0, 10, u64::MAX).await.unwrap(), 0..10);
    assert_eq!(two.sweep(Some(u64::MAX)).await.unwrap(), 2);
}

async fn damage_is_an_error(world: &World) {
    let (store, segment) = (world.broker("one"), Name::Segment(0));
    let id = write(&store, 300).await.unwrap();
    let mut bytes = world.bucket.get(id, segment).await.unwrap().unwrap().to_vec();
    bytes[500] ^= 1;
    world.bucket.put(id, segment, bytes.clone().into()).await.unwrap();
    assert_fails(store.read(id, 0, 1, u64::MAX).await, ErrorKind::Internal, "segment-000000 fails its checksum");
    assert_rows(&store.read(id, 290, 10, u64::MAX).await.unwrap(), 290..300);

    world.bucket.put(id, segment, bytes[..600].to_vec().into()).await.unwrap();
    for offset in [0, 290] {
        assert_fails(store.read(id, offset, 1, u64::MAX).await, ErrorKind::Internal, "is cut short");
    }
    world.bucket.delete(id, [segment]).await.unwrap();
    assert_fails(store.read(id, 0, 1, u64::MAX).await, ErrorKind::Internal, "is missing");

    world.bucket.put(id, Name::Manifest, "riffle-result 1 0\n{}".into()).await.unwrap();
    let restarted = world.broker("one");
    assert_fails(restarted.metadata(id).await, ErrorKind::Internal, "manifest fails its checksum");
    assert_eq!(listed(&restarted).await, []);
    restarted.delete(id).await.unwrap();
}

async fn the_sweep_leaves_what_is_not_riffles(world: &World) {
    let store = world.broker("one");
    let id = write(&store, 10).await.unwrap();
    let foreign = ["notes/manifest", "007/lease", "12", &format!("{id}/notes"), &format!("{id}/old/segment-000000")];
    for name in foreign {
        world.bucket.objects.put(&format!("{}/{name}", world.bucket.root).into(), "x".into()).await.unwrap();
    }
    world.advance(2 * HOUR);
    assert_eq!((store.sweep(None).await.unwrap(), store.sweep(None).await.unwrap()), (1, 0));
    assert_eq!(world.stored_bytes().await, foreign.len() as u64);
}
