//! Requests that one broker answers.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;

use super::broker::Broker;
use super::fleet::Fleet;
use super::message::Outgoing;
use crate::Result;
use crate::store::ResultId;

/// Queries only read, so sending one again is safe. But one that brings a broker down must not visit them all.
const MAX_LOST_DELIVERIES: usize = 2;

/// Gives the reply of the first broker that answers and is not too busy.
pub(super) async fn spread(brokers: &[Arc<Broker>], request: &Outgoing) -> Result<Response> {
    let (mut busy, mut error, mut lost) = (None, None, 0);
    for (attempt, broker) in brokers.iter().enumerate() {
        metrics::counter!("riffle_proxy_failovers_total").increment(u64::from(attempt > 0));
        match broker.send(request).await {
            Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => busy = Some(reply),
            Ok(reply) => return Ok(reply),
            Err(failure) => {
                lost += usize::from(failure.delivered);
                error = Some(failure.error);
            }
        }
        if lost == MAX_LOST_DELIVERIES {
            break;
        }
    }
    busy.ok_or_else(|| error.expect("there is a broker, and it neither answered nor was busy"))
}

/// Gives the reply of the broker that holds a result. If the `named` ones are down, another may share their store.
pub(super) async fn find(fleet: &Fleet, id: ResultId, named: &[Arc<Broker>], request: &Outgoing) -> Result<Response> {
    let holder = fleet.holders.get(&id).filter(|holder| holder.is_ready());
    let is_named = |broker: &Arc<Broker>| named.iter().any(|named| Arc::ptr_eq(named, broker));
    let is_holder = |broker: &Arc<Broker>| holder.as_ref().is_some_and(|holder| Arc::ptr_eq(holder, broker));
    let mut brokers = fleet.in_turn();
    brokers.sort_by_key(|broker| (!is_named(broker), !is_holder(broker)));

    let (mut not_ready, mut not_found, mut error) = (None, None, None);
    for broker in brokers {
        if !named.is_empty() && !is_named(&broker) && error.is_none() {
            break;
        }
        match broker.send(request).await {
            Ok(reply) if reply.status() == StatusCode::NOT_FOUND => not_found = not_found.or(Some(reply)),
            // While a result is written, the other brokers on its store say this.
            Ok(reply) if reply.status() == StatusCode::SERVICE_UNAVAILABLE => not_ready = not_ready.or(Some(reply)),
            Ok(reply) => {
                if reply.status().is_success() {
                    fleet.holders.insert(id, broker);
                }
                return Ok(reply);
            }
            Err(failure) => error = error.or(Some(failure.error)),
        }
    }
    match (not_ready, error) {
        (Some(reply), _) => Ok(reply),
        // "Not found" would tell the client to give up on a result that may come back with its broker.
        (None, Some(error)) => Err(error.at(format_args!("no other broker has result {id}"))),
        (None, None) => Ok(not_found.expect("there is a broker, and it gave no other reply")),
    }
}
