//! Brokers that drain, die or freeze, and replies that are still on their way.

use std::io;

use axum::response::IntoResponse;
use futures::StreamExt;
use futures::channel::mpsc;

use super::*;

const OFTEN: (&Key, &str) = (keys::PROXY_HEALTH_PERIOD, "5ms");

/// Makes the mock's next reply a stream of what is sent here.
fn stream_from(mock: &Mock) -> mpsc::UnboundedSender<io::Result<&'static str>> {
    let (chunks, body) = mpsc::unbounded();
    let mut reply = Some(Body::from_stream(body).into_response());
    mock.answer_with(move || reply.take());
    chunks.unbounded_send(Ok("first")).unwrap();
    chunks
}

#[tokio::test]
async fn queries_follow_the_brokers_that_are_ready() {
    let (mut one, mut two) = (Mock::start("one"), Mock::start("two"));
    let front = Front::new(&[&one, &two], &[OFTEN]);
    assert_reply(front.ask("GET /health", &[]).await, 200, "OK");
    front.settles_on(&["one", "two"]).await;
    one.set_readiness(Some(StatusCode::SERVICE_UNAVAILABLE));
    front.settles_on(&["two"]).await;
    one.set_readiness(Some(StatusCode::OK));
    two.stop().await;
    front.settles_on(&["one"]).await;

    one.stop().await;
    eventually(async || front.ask("GET /health/ready", &[]).await.0 == 503).await;
    assert_reply(front.ask("POST /query/sql", &[]).await, 503, "does not answer");
    one.resume();
    two.resume();
    front.settles_on(&["one", "two"]).await;
}

#[tokio::test]
async fn a_query_moves_on_from_a_dead_or_busy_broker_between_checks() {
    let (mut dead, busy, free) = (Mock::start("dead"), Mock::start("busy"), Mock::start("free"));
    let front = Front::new(&[&dead, &busy, &free], &[]);
    front.settles_on(&["dead", "busy", "free"]).await;
    dead.stop().await;
    busy.answer(429, "too many");
    front.settles_on(&["free"]).await;
    assert!(free.take_requests().iter().all(|request| request.body() == "{}"));
    free.answer(429, "too many");
    assert_reply(front.ask("POST /query/sql", &[]).await, 429, "too many");
}

#[tokio::test]
async fn a_query_that_kills_brokers_is_sent_to_two() {
    let mocks = ["one", "two", "three"].map(Mock::start);
    mocks.iter().for_each(|mock| mock.answer_with(|| panic!("the mock broker crashes, as intended")));
    let front = Front::new(&mocks.each_ref(), &[]);
    assert_reply(front.ask("POST /query/sql", &[]).await, 503, "does not answer");
    assert_eq!(mocks.iter().flat_map(Mock::take_requests).count(), 2);
}

#[tokio::test]
async fn a_request_to_a_frozen_broker_is_given_up() {
    let frozen = Mock::start("frozen");
    frozen.answer_with(|| None);
    frozen.set_readiness(None);
    let front = Front::new(&[&frozen], &[OFTEN, (keys::PROXY_TIMEOUT, "50ms")]);
    assert_reply(front.ask("POST /query/sql", &[]).await, 503, "does not answer");
    frozen.answer(200, "thawed");
    frozen.set_readiness(Some(StatusCode::OK));
    eventually(async || front.ask("POST /query/sql", &[]).await.1 == "thawed").await;
}

#[tokio::test]
async fn a_result_outlives_its_broker_only_on_a_shared_store() {
    let (mut one, two) = (Mock::start("one"), Mock::start("two"));
    let front = Front::new(&[&one, &two], &[]);
    assert_eq!(front.served_by("GET /responseStore/7", &forward_to("one")).await, "one");
    one.stop().await;
    assert_eq!(front.served_by("GET /responseStore/7", &forward_to("one")).await, "two");
    two.answer(404, "not found");
    assert_reply(front.ask("GET /responseStore/7", &[]).await, 503, &one.url());
}

#[tokio::test]
async fn a_reply_streams_and_a_cut_one_never_looks_whole() {
    let mut one = Mock::start("one");
    let (front, chunks) = (Front::new(&[&one], &[]), stream_from(&one));
    let mut body = front.send("GET /query/7/export", &[], "").await.into_body().into_data_stream();
    assert_eq!(body.next().await.unwrap().unwrap(), "first");
    chunks.unbounded_send(Ok("second")).unwrap();
    assert_eq!(body.next().await.unwrap().unwrap(), "second");
    one.stop().await;
    assert!(body.next().await.unwrap().is_err());
}

#[tokio::test]
async fn a_client_that_hangs_up_hangs_up_on_the_broker() {
    let one = Mock::start("one");
    let (front, chunks) = (Front::new(&[&one], &[]), stream_from(&one));
    let reply = front.send("GET /query/7/export", &[], "").await;
    assert!(!chunks.is_closed());
    drop(reply);
    eventually(async || chunks.is_closed()).await;
}
