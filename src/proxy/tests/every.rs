//! Listings, changes of settings and sweeps.

use serde_json::{Value, json};

use super::*;
use crate::proxy::every::MISSING_BROKERS;

fn results(ids: &[u64]) -> Value {
    ids.iter().map(|id| json!({"requestId": id.to_string(), "submissionTimeMs": 100 - id})).collect()
}

#[tokio::test]
async fn listings_show_each_result_once_oldest_first() {
    let (one, two) = (Mock::start("one"), Mock::start("two"));
    let front = Front::new(&[&one, &two], &[]);
    type Shape = fn(Value) -> Value;
    let shapes: [(&str, Shape); 2] =
        [("GET /responseStore", |list| list), ("GET /query/resultStore/", |list| json!({"resultMetadataList": list}))];
    for (line, shape) in shapes {
        one.answer(200, shape(results(&[3, 1])));
        two.answer(200, shape(results(&[3, 2])));
        let reply = front.send(line, &[("accept-encoding", "gzip")], "").await;
        assert!(!reply.headers().contains_key(MISSING_BROKERS));
        assert_eq!(read(reply).await, (200, shape(results(&[3, 2, 1])).to_string()));
    }
    assert!(one.take_requests().iter().all(|request| !request.headers().contains_key("accept-encoding")));
}

#[tokio::test]
async fn a_listing_says_what_it_lacks() {
    let (one, mut two) = (Mock::start("one"), Mock::start("two"));
    let front = Front::new(&[&one, &two], &[]);
    one.answer(200, results(&[1]));
    assert_reply(front.ask("GET /responseStore", &[]).await, 503, "is not Riffle's");
    two.answer(403, "only for admins");
    assert_reply(front.ask("GET /responseStore", &[]).await, 403, "only for admins");
    two.stop().await;
    let reply = front.send("GET /responseStore", &[], "").await;
    assert_eq!(reply.headers()[MISSING_BROKERS], "1");
    assert_eq!(read(reply).await, (200, results(&[1]).to_string()));
    one.answer(503, json!({"exceptions": [{"message": "the store is down"}]}));
    assert_reply(front.ask("GET /responseStore", &[]).await, 503, "Unavailable: the store is down");
}

#[tokio::test]
async fn a_change_of_settings_succeeds_only_if_every_broker_takes_it() {
    let (one, mut two) = (Mock::start("one"), Mock::start("two"));
    let front = Front::new(&[&one, &two], &[]);
    front.served_by("POST /cluster/configs", &forward_to("one")).await;
    assert_eq!([&one, &two].map(|mock| mock.take_requests().remove(0).into_body()), ["{}", "{}"]);
    two.stop().await;
    assert_reply(front.ask("POST /cluster/configs", &[]).await, 503, "made on 1 of 2 brokers");
    one.answer(400, "not a number");
    assert_reply(front.ask("POST /cluster/configs", &[]).await, 400, "not a number");
}

#[tokio::test]
async fn a_sweep_adds_up_and_goes_past_a_broker_that_fails() {
    let mocks = ["one", "two", "three"].map(Mock::start);
    mocks.iter().for_each(|mock| mock.answer(200, "Deleted 4 expired response(s)."));
    let front = Front::new(&mocks.each_ref(), &[]);
    assert_eq!(front.served_by("DELETE /responseStore?expiredBefore=5", &[]).await, "Deleted 12 expired response(s).");
    assert!(mocks.iter().all(|mock| mock.take_requests()[0].uri() == "/responseStore?expiredBefore=5"));
    mocks[..2].iter().for_each(|mock| mock.answer(503, "the store is down"));
    assert_reply(front.ask("DELETE /responseStore", &[]).await, 503, "made on 1 of 3 brokers");
}

#[tokio::test]
async fn the_controllers_sweep_reads_its_token_anew_and_stops_with_the_proxy() {
    let (one, two, directory) = (Mock::start("one"), Mock::start("two"), tempfile::tempdir().unwrap());
    let path = directory.path().join("token");
    let url = url::Url::from_file_path(&path).unwrap();
    let settings = [(keys::SWEEP_DELAY, "0s"), (keys::SWEEP_PERIOD, "5ms"), (keys::SWEEP_TOKEN_URL, url.as_str())];
    let front = Front::new(&[&one, &two], &settings);
    for (content, header) in [("dummy\r\n", "Bearer dummy"), ("Basic cm90YXRlZA==\n", "Basic cm90YXRlZA==")] {
        std::fs::write(&path, content).unwrap();
        let is_sweep = |request: &Request<_>| {
            request.method() == "DELETE"
                && request.uri() == "/responseStore"
                && request.headers()["authorization"] == header
        };
        for mock in [&one, &two] {
            eventually(async || mock.take_requests().iter().any(is_sweep)).await;
        }
    }
    drop((front, one, two));
    eventually(async || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
}
