//! Which broker a request goes to, and what of it arrives.

use axum::response::{IntoResponse, Redirect};

use super::*;
use crate::ErrorKind;

const PAGE: &str = "GET /query/7/results?offset=0";

#[tokio::test]
async fn a_request_and_its_reply_pass_whole_but_for_their_connections_headers() {
    let one = Mock::start("one");
    one.answer_with(|| {
        Some((StatusCode::IM_A_TEAPOT, [("retry-after", "1"), ("keep-alive", "5")], "tea").into_response())
    });
    let front = Front::new(&[&one], &[]);
    let kept = [("authorization", "Bearer dummy"), ("accept-encoding", "zstd"), ("x-request-id", "12")];
    let dropped = [("connection", "x-hop"), ("x-hop", "1"), ("origin", "https://front.test"), ("forward_host", "one")];
    let headers = [&kept[..], &dropped, &[("host", "front.test")]].concat();
    let reply = front.send("POST /query/sql?a=b%20c%26", &headers, "{\"sql\":\"é\"}").await;
    assert!(reply.headers()["retry-after"] == "1" && !reply.headers().contains_key("keep-alive"));
    assert_reply(read(reply).await, 418, "tea");

    let request = one.take_requests().remove(0);
    assert_eq!(request.uri(), "/query/sql?a=b%20c%26");
    assert_eq!(request.body(), "{\"sql\":\"é\"}");
    assert!(kept.iter().all(|(name, value)| request.headers()[*name] == value));
    assert!(dropped.iter().all(|(name, _)| !request.headers().contains_key(*name)));
    assert_eq!(request.headers()["host"], format!("127.0.0.1:{}", one.port()));

    front.ask("POST /query/sql", &[("host", "front.test"), ("origin", "https://other.test")]).await;
    assert_eq!(one.take_requests()[0].headers()["origin"], "https://other.test", "the broker's guard must see it");
}

#[tokio::test]
async fn forward_headers_name_a_broker_by_either_of_its_addresses() {
    let (one, two) = (Mock::start("one"), Mock::start("two"));
    let front = Front::new(&[&one, &two], &[]);
    for line in [PAGE, PAGE, "POST /query/sql", "GET /responseStore"] {
        assert_eq!(front.served_by(line, &forward_to("TWO")).await, "two");
        assert_eq!(front.served_by(line, &[("FORWARD_HOST", "127.0.0.1"), ("FORWARD_PORT", &one.port())]).await, "one");
    }
    two.answer(404, "not here");
    assert_reply(front.ask(PAGE, &forward_to("two")).await, 404, "not here");
}

#[tokio::test]
async fn nothing_reaches_a_server_that_is_not_configured() {
    let (one, stranger) = (Mock::start("one"), Mock::start("stranger"));
    let front = Front::new(&[&one], &[]);
    let (host, port) = (("FORWARD_HOST", "127.0.0.1"), stranger.port());
    for headers in [&[host, ("FORWARD_PORT", &port)][..], &[host, ("FORWARD_PORT", "x")], &[("FORWARD_PORT", &port)]] {
        assert_reply(front.ask(PAGE, headers).await, 400, "FORWARD_HOST");
    }
    for target in [format!("{}/tables", stranger.url()), format!("//127.0.0.1:{port}/tables")] {
        assert_eq!(front.served_by(&format!("GET {target}"), &[]).await, "one");
    }
    let location = stranger.url();
    one.answer_with(move || Some(Redirect::temporary(&location).into_response()));
    assert_eq!(front.ask("GET /tables", &[]).await.0, 307);
    assert!(stranger.take_requests().is_empty());
}

#[tokio::test]
async fn a_result_is_found_on_every_route_and_then_remembered() {
    let (empty, sharing, holder) = (Mock::start("empty"), Mock::start("sharing"), Mock::start("holder"));
    empty.answer(404, "not found");
    sharing.answer(503, "still being written");
    let front = Front::new(&[&empty, &sharing, &holder], &[]);
    eventually(async || front.ask("GET /tables", &[]).await.1 == "holder").await;
    let routes = [
        "GET /query/#/results",
        "GET /query/#/metadata/",
        "GET /query/#/export?format=csv",
        "DELETE /query/resultStore/#",
        "GET /responseStore/#/",
        "GET /responseStore/#/results",
        "DELETE /responseStore/#",
    ];
    for (id, route) in (1..).zip(routes.iter().flat_map(|route| [route; 3])) {
        assert_eq!(front.served_by(&route.replace('#', &format!("{id}")), &[]).await, "holder", "{route}");
    }
    eventually(async || {
        drop((empty.take_requests(), sharing.take_requests()));
        for _ in 0..3 {
            front.served_by(PAGE, &[]).await;
        }
        empty.take_requests().is_empty() && sharing.take_requests().is_empty()
    })
    .await;

    holder.answer(404, "not found");
    assert_reply(front.ask(PAGE, &[]).await, 503, "still being written");
    sharing.answer(404, "not found");
    assert_reply(front.ask(PAGE, &[]).await, 404, "not found");
}

#[tokio::test]
async fn a_large_request_is_refused() {
    let one = Mock::start("one");
    let front = Front::new(&[&one], &[(keys::MAX_SQL_BYTES, "2")]);
    assert_reply(read(front.send("POST /query/sql", &[], "12345678").await).await, 200, "one");
    assert_reply(read(front.send("POST /query/sql", &[], "123456789").await).await, 413, keys::MAX_SQL_BYTES.name);
}

#[test]
fn bad_settings_stop_the_start_without_showing_a_password() {
    let refused = |brokers: &[String], settings: &Settings| {
        let error = crate::proxy::router(brokers, settings).unwrap_err();
        assert!(error.kind() == ErrorKind::Settings && !error.to_string().contains("hunter2"), "{error}");
    };
    let mut settings = Settings::new();
    refused(&[], &settings);
    for url in ["127.0.0.1:1", "ftp://127.0.0.1:1", "http://127.0.0.1:1/path", "http://ada:hunter2@127.0.0.1:1"] {
        refused(&[url.into()], &settings);
    }
    settings.set(keys::SWEEP_TOKEN_URL.name, "http://127.0.0.1:1/token?key=hunter2").unwrap();
    refused(&["http://127.0.0.1:1".into()], &settings);
}
