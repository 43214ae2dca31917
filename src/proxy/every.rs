//! Requests that every broker answers: listings, cancels, changes of settings and sweeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::response::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::join_all;
use serde_json::{Value, json};

use super::broker::Broker;
use super::fleet::Fleet;
use super::message::Outgoing;
use crate::error::fail;
use crate::{Error, ErrorKind, Result};

/// Counts the brokers whose results a listing may lack.
pub(super) const MISSING_BROKERS: &str = "x-riffle-missing-brokers";
const STARTREE_LIST: &str = "resultMetadataList";
const MAX_REPLY_BYTES: usize = 64 << 20;
const SHOWN_CHARS: usize = 500;

#[derive(Clone, Copy)]
pub(super) enum Listing {
    /// An object that holds the array.
    StarTree,
    /// A bare array.
    Pinot,
}

/// Lists each result once, oldest first, however many brokers share its store.
pub(super) async fn list(fleet: &Fleet, listing: Listing, request: Outgoing) -> Result<Response> {
    let mut replies = ask_all(fleet, request).await;
    if let Some(refusal) = replies.refused.pop() {
        return Ok(refusal.into_response());
    }
    if replies.accepted.is_empty() {
        fail!(Unavailable, "no broker listed its results: {}", replies.causes());
    }
    let mut results = BTreeMap::new();
    for reply in &replies.accepted {
        for entry in entries(listing, &reply.body).ok_or_else(|| reply.unreadable())? {
            results.insert((entry["submissionTimeMs"].as_u64(), entry["requestId"].to_string()), entry);
        }
    }
    let results = Value::Array(results.into_values().collect());
    let merged = match listing {
        Listing::StarTree => json!({STARTREE_LIST: results}),
        Listing::Pinot => results,
    };
    let missing = (!replies.failed.is_empty()).then(|| [(MISSING_BROKERS, replies.failed.len().to_string())]);
    Ok((missing, Json(merged)).into_response())
}

fn entries(listing: Listing, body: &[u8]) -> Option<Vec<Value>> {
    let mut reply: Value = serde_json::from_slice(body).ok()?;
    let array = match listing {
        Listing::StarTree => reply.get_mut(STARTREE_LIST)?,
        Listing::Pinot => &mut reply,
    };
    array.as_array_mut().map(std::mem::take)
}

pub(super) async fn list_running(fleet: &Fleet, request: Outgoing) -> Result<Response> {
    let mut replies = ask_all(fleet, request).await;
    if let Some(refusal) = replies.refused.pop() {
        return Ok(refusal.into_response());
    }
    if replies.accepted.is_empty() {
        fail!(Unavailable, "no broker listed its queries: {}", replies.causes());
    }
    let mut merged = serde_json::Map::new();
    for reply in &replies.accepted {
        merged.extend(serde_json::from_slice::<serde_json::Map<_, _>>(&reply.body).map_err(|_| reply.unreadable())?);
    }
    let missing = (!replies.failed.is_empty()).then(|| [(MISSING_BROKERS, replies.failed.len().to_string())]);
    Ok((missing, Json(merged)).into_response())
}

pub(super) async fn cancel(fleet: &Fleet, request: Outgoing) -> Result<Response> {
    let mut replies = ask_all(fleet, request).await;
    // A broker that did not answer may be the one that runs it.
    match replies.accepted.pop().or_else(|| replies.refused.pop().filter(|_| replies.failed.is_empty())) {
        Some(reply) => Ok(reply.into_response()),
        None => fail!(Unavailable, "no broker that answered runs that query: {}", replies.causes()),
    }
}

async fn ask_all(fleet: &Fleet, request: Outgoing) -> Replies {
    let request = request.uncompressed();
    join_all(fleet.brokers.iter().map(|broker| ask(broker, &request))).await.into()
}

pub(super) async fn change_settings(fleet: &Fleet, request: Outgoing) -> Result<Response> {
    let replies = ask_all(fleet, request).await;
    replies.unanimous("the change", |mut accepted| Ok(accepted.swap_remove(0).into_response()))
}

/// Asks one broker at a time, so that those on one store do not count the same result.
pub(super) async fn sweep(fleet: &Fleet, request: Outgoing) -> Result<Response> {
    let (request, mut outcomes) = (request.uncompressed(), Vec::new());
    for broker in &fleet.brokers {
        outcomes.push(ask(broker, &request).await);
    }
    let count = |reply: &Reply| {
        let text = String::from_utf8_lossy(&reply.body);
        text.split(' ').find_map(|word| word.parse::<u64>().ok()).ok_or_else(|| reply.unreadable())
    };
    Replies::from(outcomes).unanimous("the sweep", |accepted| {
        let deleted = accepted.iter().map(count).sum::<Result<u64>>()?;
        Ok(format!("Deleted {deleted} expired response(s).").into_response())
    })
}

async fn ask(broker: &Arc<Broker>, request: &Outgoing) -> Result<Reply> {
    let (head, body) = broker.send(request).await.map_err(|failure| failure.error)?.into_parts();
    match axum::body::to_bytes(body, MAX_REPLY_BYTES).await {
        Ok(body) => Ok(Reply { broker: broker.clone(), head, body }),
        Err(error) => fail!(Unavailable, "the reply of broker {} was not read: {error}", broker.name),
    }
}

/// A reply that has been read whole.
struct Reply {
    broker: Arc<Broker>,
    head: Parts,
    body: Bytes,
}

impl Reply {
    fn as_error(&self) -> Error {
        let (name, status, body) = (&self.broker.name, self.head.status, String::from_utf8_lossy(&self.body));
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let message = json["exceptions"][0]["message"].as_str().unwrap_or(&body);
        ErrorKind::Unavailable.error(format_args!("broker {name} answered {status}: {message:.SHOWN_CHARS$}"))
    }

    fn unreadable(&self) -> Error {
        self.as_error().at("a reply is not Riffle's")
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        Response::from_parts(self.head, Body::from(self.body))
    }
}

#[derive(Default)]
struct Replies {
    accepted: Vec<Reply>,
    /// Those that find fault with the request or its credentials.
    refused: Vec<Reply>,
    failed: Vec<Error>,
}

impl From<Vec<Result<Reply>>> for Replies {
    fn from(outcomes: Vec<Result<Reply>>) -> Self {
        let mut replies = Self::default();
        for outcome in outcomes {
            match outcome {
                Ok(reply) if reply.head.status.is_success() => replies.accepted.push(reply),
                Ok(reply) if reply.head.status.is_client_error() => replies.refused.push(reply),
                Ok(reply) => replies.failed.push(reply.as_error()),
                Err(error) => replies.failed.push(error),
            }
        }
        replies
    }
}

impl Replies {
    /// Merges the replies if every broker accepted. If only some did, the error says how many, and why not the rest.
    fn unanimous(mut self, action: &str, merge: impl FnOnce(Vec<Reply>) -> Result<Response>) -> Result<Response> {
        let (done, undone) = (self.accepted.len(), self.refused.len() + self.failed.len());
        if undone == 0 {
            return merge(self.accepted);
        }
        if done == 0
            && let Some(refusal) = self.refused.pop()
        {
            return Ok(refusal.into_response());
        }
        fail!(Unavailable, "{action} was made on {done} of {} brokers: {}", done + undone, self.causes())
    }

    fn causes(&self) -> String {
        let errors = self.refused.iter().map(Reply::as_error).chain(self.failed.iter().cloned());
        errors.map(|error| error.to_string()).collect::<Vec<_>>().join("; ")
    }
}
