//! A store that fails, stalls or loses replies, and a broker that dies.

use rand::RngExt;
use tokio_util::sync::CancellationToken;

use super::faulty::{Fault, Verb};
use super::*;

/// Whatever happened before, each listed result is whole, each acknowledged one is listed, and a sweep takes the rest.
async fn assert_recovers(world: &World, acknowledged: &[ResultId], rows: u64) {
    world.faults.heal();
    world.advance(Duration::from_secs(120));
    let store = world.broker("after");
    store.sweep(None).await.unwrap();
    let ids = listed(&store).await;
    assert!(acknowledged.iter().all(|id| ids.contains(id)));
    assert_eq!(world.bucket.folders().await.unwrap().len(), ids.len());
    for id in ids {
        assert_rows(&store.read(id, 0, u64::MAX, u64::MAX).await.unwrap(), 0..rows);
    }
}

#[tokio::test]
async fn under_random_faults_every_answer_is_right_or_an_error() {
    let (mut written, mut refused) = (0, 0);
    for seed in 0..60 {
        let world = World::new(&[]);
        let (one, two) = (world.broker("one"), world.broker("two"));
        let mut rng = SmallRng::seed_from_u64(seed);
        world.faults.inject(move |_, _| match rng.random_range(0..16) {
            0 => Some(Fault::Refuse),
            1 => Some(Fault::LoseReply),
            _ => None,
        });
        let writes = futures::future::join_all((0..4).map(|_| write(&one, 20)));
        let sweeps = async |store: &Store| {
            for _ in 0..4 {
                assert!(store.sweep(None).await.map_or_else(|error| error.kind().is_transient(), |count| count == 0));
            }
        };
        let (outcomes, (), ()) = tokio::join!(writes, sweeps(&one), sweeps(&two));
        let acknowledged: Vec<_> = outcomes.into_iter().flatten().collect();
        for id in &acknowledged {
            match two.read(*id, 5, 100, u64::MAX).await {
                Ok(page) => assert_rows(&page, 5..20),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable, "seed {seed}"),
            }
        }
        assert_recovers(&world, &acknowledged, 20).await;
        (written, refused) = (written + acknowledged.len(), refused + 4 - acknowledged.len());
    }
    assert!(written > 20 && refused > 20, "{written} written, {refused} refused");
}

#[tokio::test]
async fn a_broker_killed_at_any_request_leaves_a_whole_result_or_none() {
    let rows = 5 * ROWS_PER_MB;
    for survived in 0.. {
        let world = World::new(&[]);
        let mut requests = 0;
        world.faults.inject(move |_, _| {
            requests += 1;
            (requests > survived).then_some(Fault::Refuse)
        });
        let outcome = write(&world.broker("killed"), rows).await;
        assert_recovers(&world, outcome.as_ref().map_or(&[], std::slice::from_ref), rows).await;
        if outcome.is_ok() {
            assert_eq!(survived, 5, "a lease, two segments, the manifest and its check");
            break;
        }
    }
}

#[tokio::test]
async fn a_full_disk_fails_the_query_and_frees_its_room() {
    let directory = tempfile::tempdir().unwrap();
    let world = World::on_disk(&directory);
    world.faults.inject(|verb, path| (verb == Verb::Put && path.ends_with("000001")).then_some(Fault::Refuse));
    assert_fails(write(&world.broker("one"), 5 * ROWS_PER_MB).await, ErrorKind::Unavailable, "No space left");
    world.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_store_holds_the_writer_back_and_then_times_out() {
    let world = World::new(&[]);
    let store = world.broker("one");
    let (id, mut writer) = start(&store, 0).await.unwrap();
    world.faults.inject(|verb, _| (verb == Verb::Put).then(|| Fault::Stall(CancellationToken::new())));
    let draft = store.shared.draft(id).unwrap();
    assert_fails(append(&mut writer, 0..u64::MAX).await, ErrorKind::Unavailable, keys::STORE_TIMEOUT.name);
    assert!(draft.progress.borrow().index.stored_bytes() < 13 << 20, "at most three segments are held");
    world.assert_empty().await;
}

#[tokio::test]
async fn many_writers_share_one_budget_of_memory() {
    let world = World::new(&[]);
    let store = world.broker("one");
    let idle = futures::future::try_join_all((0..95).map(|_| start(&store, 0))).await.unwrap();
    let id = write(&store, ROWS_PER_MB).await.unwrap();
    assert!(world.bucket.list(id).await.unwrap().len() > 4, "segments are smaller beside {} writers", idle.len());
    assert_rows(&store.read(id, 0, u64::MAX, u64::MAX).await.unwrap(), 0..ROWS_PER_MB);
}

#[tokio::test]
async fn a_writer_that_was_swept_cannot_commit() {
    let world = World::new(&[]);
    let (one, two, release) = (world.broker("one"), world.broker("two"), CancellationToken::new());
    let (id, writer) = start(&one, 10).await.unwrap();
    let (stall, reached) = (release.clone(), CancellationToken::new());
    let signal = reached.clone();
    world.faults.inject(move |verb, path| {
        (verb == Verb::Put && path.ends_with("manifest")).then(|| {
            signal.cancel();
            Fault::Stall(stall.clone())
        })
    });
    let sweep = async {
        reached.cancelled().await;
        world.advance(Duration::from_secs(120));
        two.sweep(None).await.unwrap();
        release.cancel();
    };
    let (finished, ()) = tokio::join!(writer.finish(json!({})), sweep);
    assert_fails(finished, ErrorKind::Unavailable, "swept while it was written");
    assert_gone(two.metadata(id).await);
    world.assert_empty().await;
}

#[tokio::test]
async fn a_failure_is_explained_only_where_no_owner_could_be_wronged() {
    let store = World::new(&[]).broker("one");
    for owner in [None, Some("ada".to_owned())] {
        let header = Header { owner: owner.clone(), ..header() };
        store.begin(header.clone()).await.unwrap().fail(ErrorKind::Execution.error("bad salary")).await;
        let error = store.metadata(header.id).await.unwrap_err();
        assert_eq!((error.kind(), error.to_string().contains("salary")), (ErrorKind::NotFound, owner.is_none()));
    }
}
