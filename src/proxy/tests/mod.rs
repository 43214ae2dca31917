//! The proxy's tests, against mock brokers on loopback.

mod every;
mod failover;
mod mock;
mod routing;

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::Response;
use mock::Mock;
use tower::ServiceExt;

use crate::Settings;
use crate::settings::keys::{self, Key};

struct Front(Router);

impl Front {
    /// Unless `pairs` say otherwise, health is checked only at the start, and no sweep runs.
    fn new(brokers: &[&Mock], pairs: &[(&Key, &str)]) -> Self {
        let mut settings = Settings::new();
        for (key, value) in [(keys::PROXY_HEALTH_PERIOD, "1h"), (keys::SWEEP_DELAY, "1h")].iter().chain(pairs) {
            settings.set(key.name, value).unwrap();
        }
        Self(super::router(&brokers.iter().map(|broker| broker.url()).collect::<Vec<_>>(), &settings).unwrap())
    }

    /// `line` is a method and a path.
    async fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Response {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.0.clone().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap()
    }

    async fn ask(&self, line: &str, headers: &[(&str, &str)]) -> (u16, String) {
        read(self.send(line, headers, "{}").await).await
    }

    /// The name of the mock that answers.
    async fn served_by(&self, line: &str, headers: &[(&str, &str)]) -> String {
        let (status, body) = self.ask(line, headers).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// Waits until queries go to exactly these mocks, in turn.
    async fn settles_on(&self, names: &[&str]) {
        eventually(async || {
            let mut served = Vec::new();
            for _ in 0..2 * names.len() {
                served.push(self.served_by("POST /query/sql", &[]).await);
            }
            names.iter().all(|name| served.iter().filter(|served| served == name).count() == 2)
        })
        .await;
    }
}

async fn read(response: Response) -> (u16, String) {
    let status = response.status().as_u16();
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

fn forward_to(host: &'static str) -> [(&'static str, &'static str); 2] {
    [("FORWARD_HOST", host), ("FORWARD_PORT", mock::ADVERTISED_PORT)]
}

#[track_caller]
fn assert_reply((status, body): (u16, String), wanted: u16, words: &str) {
    assert!(status == wanted && body.contains(words), "wanted {wanted} \"{words}\", got {status} {body}");
}

async fn eventually(reached: impl AsyncFn() -> bool) {
    let poll = async {
        while !reached().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.expect("it never happened");
}
