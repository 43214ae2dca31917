//! Expiry, leases and the quota.

use super::faulty::{Fault, Verb};
use super::*;

fn quota(megabytes: &str) -> Settings {
    settings(&[(keys::QUOTA_ENABLED, "true"), (keys::QUOTA_MB, megabytes)])
}

/// Results of these sizes, each newer than the one before.
async fn write_megabytes<const N: usize>(world: &World, store: &Store, sizes: [u64; N]) -> [ResultId; N] {
    let mut ids = Vec::new();
    for size in sizes {
        ids.push(write(store, size * ROWS_PER_MB).await.unwrap());
        world.advance(Duration::from_secs(1));
    }
    ids.try_into().unwrap()
}

#[tokio::test]
async fn eviction_takes_the_expired_then_the_largest_and_spares_the_newest_and_the_read() {
    let world = World::new(&[]);
    let store = world.broker("one");
    write(&store, 10).await.unwrap();
    world.advance(HOUR);
    let [small, _large, read, newest] = write_megabytes(&world, &store, [1, 2, 3, 3]).await;
    let reading = store.scan(read, 0).await.unwrap();

    let thresholds = |critical| {
        let mut settings = quota("10");
        settings.set(keys::QUOTA_CRITICAL.name, critical).unwrap().set(keys::QUOTA_TARGET.name, "75").unwrap();
        settings
    };
    store.set_quota(&thresholds("95")).await.unwrap();
    assert_eq!(world.bucket.folders().await.unwrap().len(), 5, "nothing goes below the critical size");
    store.set_quota(&thresholds("80")).await.unwrap();
    assert_eq!(listed(&store).await, [small, read, newest]);
    assert_eq!(world.bucket.folders().await.unwrap().len(), 3);
    assert_eq!(store.shared.ledger.total_bytes(), world.stored_bytes().await);

    drop(reading);
    store.set_quota(&quota("1")).await.unwrap();
    assert_eq!(listed(&store).await, [newest]);
    assert_fails(store.set_quota(&thresholds("70")).await, ErrorKind::Settings, keys::QUOTA_TARGET.name);
}

#[tokio::test]
async fn the_quota_holds_while_results_are_written() {
    let world = World::new(&[]);
    let store = world.broker("one");
    store.set_quota(&quota("6")).await.unwrap();
    let writers = futures::future::join_all((0..4).map(|_| write(&store, 5 * ROWS_PER_MB)));
    let watch = async {
        loop {
            assert!(world.stored_bytes().await <= 6 << 20);
            tokio::task::yield_now().await;
        }
    };
    let outcomes = tokio::select! { outcomes = writers => outcomes, never = watch => never };
    assert!(outcomes.iter().any(Result::is_ok));
    assert!(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).all(|error| error.kind() == ErrorKind::Busy));

    let [newer] = write_megabytes(&world, &store, [4]).await;
    assert_eq!(listed(&store).await, [newer]);
    let _reading = store.scan(newer, 0).await.unwrap();
    assert_fails(write(&store, 3 * ROWS_PER_MB).await, ErrorKind::Busy, keys::QUOTA_MB.name);
}

#[tokio::test]
async fn the_memory_store_is_bounded() {
    let world = World::new(&[(keys::MEMORY_STORE_MB, "4")]);
    let store = world.broker("one");
    let [_large, small, newest] = write_megabytes(&world, &store, [2, 1, 2]).await;
    assert_fails(write(&store, 5 * ROWS_PER_MB).await, ErrorKind::TooLarge, keys::MEMORY_STORE_MB.name);
    assert_eq!(listed(&store).await, [small, newest]);
    assert_eq!(store.shared.ledger.total_bytes(), world.stored_bytes().await);
}

#[tokio::test]
async fn the_quota_counts_this_brokers_results_that_still_exist() {
    let world = World::new(&[]);
    let (one, two) = (world.broker("one"), world.broker("two"));
    let [foreign] = write_megabytes(&world, &two, [3]).await;
    let [_evicted, small, deleted] = write_megabytes(&world, &one, [2, 1, 2]).await;
    let restarted = world.broker("one");
    restarted.set_quota(&quota("4")).await.unwrap();
    assert_eq!(listed(&two).await, [foreign, deleted], "{small} goes too, to reach the target");

    let [kept] = write_megabytes(&world, &restarted, [1]).await;
    two.delete(deleted).await.unwrap();
    let [newest] = write_megabytes(&world, &restarted, [2]).await;
    assert_eq!(listed(&two).await, [foreign, kept, newest]);
}

#[tokio::test]
async fn one_failed_delete_does_not_stop_a_sweep() {
    let world = World::new(&[]);
    let store = world.broker("one");
    let [_, stuck, _] = write_megabytes(&world, &store, [0; 3]).await;
    world.advance(HOUR);
    let refuse = move |verb, path: &str| verb == Verb::Delete && path.contains(&stuck.to_string());
    world.faults.inject(move |verb, path| refuse(verb, path).then_some(Fault::Refuse));
    assert_fails(store.sweep(None).await, ErrorKind::Unavailable, "deleted 2 result(s) and failed on 1");
    world.faults.heal();
    assert_eq!(store.sweep(None).await.unwrap(), 1);
    world.assert_empty().await;
}

#[tokio::test]
async fn a_scan_outlives_its_results_expiry() {
    let world = World::new(&[]);
    let store = world.broker("one");
    let id = write(&store, 10).await.unwrap();
    let mut pieces = store.scan(id, 0).await.unwrap();
    world.advance(HOUR);
    assert_eq!(store.sweep(None).await.unwrap(), 0);
    assert_rows(&pieces.try_next().await.unwrap().unwrap(), 0..10);
    drop(pieces);
    assert_eq!(store.sweep(None).await.unwrap(), 1);
}

#[tokio::test]
async fn a_crash_is_swept_when_its_lease_ends_or_its_broker_restarts() {
    let directory = tempfile::tempdir().unwrap();
    let world = World::on_disk(&directory);
    let (own, other) = (world.crash("one").await, world.crash("two").await);
    let root = directory.path().join("riffle-results");
    std::fs::write(root.join(format!("{own}/segment-000001#1")), "half").unwrap();
    std::fs::create_dir(root.join("5")).unwrap();
    std::fs::write(root.join("5/lease#1"), "half").unwrap();
    std::fs::create_dir(directory.path().join("6")).unwrap();
    std::fs::write(directory.path().join("6/lease"), "outside").unwrap();

    world.advance(Duration::from_secs(1));
    let store = world.broker("one");
    assert_gone(store.metadata(own).await);
    assert_fails(store.metadata(other).await, ErrorKind::NotReady, "two");
    assert_eq!(store.sweep(Some(u64::MAX)).await.unwrap(), 0);
    assert_eq!(root.read_dir().unwrap().count(), 2, "the others may still be running");

    world.advance(Duration::from_secs(120));
    assert_gone(store.metadata(other).await);
    store.sweep(None).await.unwrap();
    assert_eq!(root.read_dir().unwrap().count(), 0);
    assert!(directory.path().join("6/lease").exists());
}

#[tokio::test(start_paused = true)]
async fn a_slow_query_keeps_its_lease_until_the_result_expires() {
    let world = World::new(&[(keys::EXPIRATION, "10m")]);
    let (one, two) = (world.broker("one"), world.broker("two"));
    let (id, writer) = start(&one, 10).await.unwrap();
    for _ in 0..59 {
        world.advance(Duration::from_secs(10));
        tokio::time::sleep(Duration::from_secs(10)).await;
        two.sweep(None).await.unwrap();
        assert_fails(two.metadata(id).await, ErrorKind::NotReady, "one");
    }
    world.advance(Duration::from_secs(10));
    assert_fails(writer.finish(json!({})).await, ErrorKind::Timeout, keys::EXPIRATION.name);
    world.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn the_cleaner_keeps_its_schedule_and_stops_with_the_store() {
    let settings = settings(&[(keys::SWEEP_DELAY, "10m"), (keys::SWEEP_PERIOD, "1h")]);
    let store = Store::open(&settings, origin("one")).await.unwrap();
    let bucket = store.shared.bucket.clone();
    for minutes in [9, 58] {
        bucket.put(ResultId::random(), Name::Segment(0), "orphan".into()).await.unwrap();
        tokio::time::sleep(Duration::from_secs(minutes * 60)).await;
        assert_eq!(bucket.folders().await.unwrap().len(), 1);
        tokio::time::sleep(Duration::from_secs(2 * 60)).await;
        assert_eq!(bucket.folders().await.unwrap(), []);
    }
    let shared = Arc::downgrade(&store.shared);
    drop(store);
    eventually(async || shared.strong_count() == 0).await;
}
