//! Which shards an attempt asks, and the proof that they were enough.
//!
//! A guess comes from where a key was last seen, or from the hint. It is never trusted: in the attempt's own snapshot, a
//! shard must show a row with each key. A wrong guess then costs a trip, and never a row.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, try_join_all};

use super::prepare::Prepared;
use super::route::covers;
use super::snapshot::Snapshot;
use super::{Broker, Digest, Query, Request, digest};
use crate::Result;
use crate::plan::{Inputs, Routing, RoutingKey};
use crate::row::Value;
use crate::settings::keys;
use crate::sql::Member;

/// Where a request must ask every shard anyway, it does not look for its keys in more places than this.
const MOST_LEARNT_PAIRS: usize = 5000;

/// A server's place in the route, and the name of one of its shards.
pub(super) type ShardId = (usize, Arc<str>);

#[derive(Default)]
pub(super) struct Aim {
    /// In order. Nothing for all that the route has.
    pub shards: Option<Vec<ShardId>>,
    /// For each of the plan's routing keys, its entry in the directory. Empty if they are not to be looked for.
    entries: Vec<Digest>,
    needs_proof: bool,
}

/// Whether the shards that were asked have every row that matters.
pub(super) type Proof = Shared<BoxFuture<'static, Result<bool>>>;

impl Aim {
    pub fn asks(&self, server: usize, member: &Member) -> bool {
        self.shards.as_ref().is_none_or(|shards| shards.iter().any(|(at, name)| *at == server && *name == member.name))
    }

    /// Whether it may turn out to have missed.
    pub fn needs_proof(&self) -> bool {
        self.needs_proof
    }
}

impl Broker {
    /// Fails if the plan needs a server that is down.
    pub(super) async fn aim(
        &self,
        request: &Request,
        prepared: &Prepared,
        inputs: &Inputs,
        may_guess: bool,
    ) -> Result<Aim> {
        if prepared.plan.audiences().next().is_none() {
            return Ok(Aim::default());
        }
        if let Some(shards) = named_shards(prepared, inputs) {
            return Ok(Aim { shards: Some(shards), ..Aim::default() });
        }
        let keys = prepared.plan.routing.iter().flat_map(|routing| &routing.keys);
        let values = keys.map(|key| Some((key, key.value(inputs)?))).collect::<Option<Vec<_>>>().unwrap_or_default();
        if let (Some(outage), []) = (&request.route.outage, &values[..]) {
            return Err(outage.clone());
        }
        let entry =
            |(key, value): &(&RoutingKey, Value)| digest(&(&key.rule, value.cell().string(), &request.route.login));
        let entries: Vec<Digest> = values.iter().map(entry).collect();

        let mut shards = Vec::new();
        for ((key, value), entry) in values.iter().zip(&entries).filter(|_| may_guess) {
            let name = match self.0.directory.get(entry) {
                None => self.ask_hint(request, key, value).await,
                known => known,
            };
            let before = shards.len();
            for (at, server) in prepared.schema.servers.iter().enumerate() {
                let Some(name) = name.as_ref().filter(|name| covers(&request.route.servers[at].name, name)) else {
                    continue;
                };
                let members = server.members.of(&key.scope.group).iter().filter(|member| covers(name, &member.name));
                shards.extend(members.map(|member| (at, member.name.clone())));
            }
            if shards.len() == before {
                shards.clear();
                break;
            }
        }
        shards.sort();
        shards.dedup();
        let needs_proof = !shards.is_empty() || request.route.outage.is_some();
        Ok(Aim { shards: (!shards.is_empty()).then_some(shards), entries, needs_proof })
    }

    /// A hint that fails is no hint.
    fn ask_hint<'a>(
        &'a self,
        request: &'a Request,
        key: &'a RoutingKey,
        value: &'a Value,
    ) -> BoxFuture<'a, Option<Arc<str>>> {
        Box::pin(async move {
            let (settings, space) = (self.settings(), key.space().filter(|_| request.may_ask_hint)?);
            let own =
                settings.family(keys::SPACE_HINT).find(|(name, _)| name.to_lowercase() == space).map(|(_, sql)| sql);
            let query = Query::new(if space.is_empty() { settings.text(keys::HINT)? } else { own? });
            let query = match value {
                Value::Int(number) => query.param(*number),
                other => query.param(other.cell().string()),
            };
            let asked = async {
                let mut own = self.accept(&query)?;
                own.may_ask_hint = false;
                self.answer(&own, 0).await
            };
            let answer = asked
                .await
                .inspect_err(|error| tracing::warn!(error = error.to_string(), "the routing hint failed"))
                .ok()?;
            match serde_json::from_str::<Vec<serde_json::Value>>(answer.rows().next()?).ok()?.first()? {
                serde_json::Value::String(name) => Some(name.as_str().into()),
                other => Some(other.to_string().into()),
            }
        })
    }

    /// Sends the statements at once, ahead of the plan's own. Where each key turns out to be is remembered.
    pub(super) fn prove(&self, aim: &Aim, prepared: &Prepared, inputs: &Inputs, snapshot: &Snapshot<'_>) -> Proof {
        let needless = || std::future::ready(Ok(!aim.needs_proof)).boxed().shared();
        let Some(routing) = prepared.plan.routing.as_ref().filter(|_| !aim.entries.is_empty()) else {
            return needless();
        };
        let pairs: Vec<_> = snapshot.servers.iter().map(|server| pairs(aim, routing, prepared, *server)).collect();
        if !aim.needs_proof && pairs.iter().map(Vec::len).sum::<usize>() > MOST_LEARNT_PAIRS {
            return needless();
        }
        let mut searches = Vec::new();
        for (session, pairs) in snapshot.sessions.iter().zip(pairs).filter(|(_, pairs)| !pairs.is_empty()) {
            let rows = session.fetch_ahead(routing.proof(inputs, &pairs));
            let named: Vec<(usize, Arc<str>)> = pairs.iter().map(|(key, member)| (*key, member.name.clone())).collect();
            searches.push(async move {
                let rows = rows.await?;
                Ok::<_, crate::Error>(
                    rows.rows()
                        .filter_map(|row| named.get(row.get(0).integer()? as usize).cloned())
                        .collect::<Vec<_>>(),
                )
            });
        }
        let (directory, entries, needs_proof) = (self.0.directory.clone(), aim.entries.clone(), aim.needs_proof);
        let verdict = async move {
            let (found, mut has_all) = (try_join_all(searches).await?.concat(), true);
            for (key, entry) in entries.into_iter().enumerate() {
                let homes: Vec<&Arc<str>> = found.iter().filter(|(own, _)| *own == key).map(|(_, name)| name).collect();
                match homes[..] {
                    [home] if directory.get(&entry).as_ref() == Some(home) => {}
                    [home] => directory.insert(entry, home.clone()),
                    // On two shards, it is in the middle of a move.
                    _ => directory.invalidate(&entry),
                }
                has_all &= homes.len() == 1;
            }
            Ok(has_all || !needs_proof)
        };
        verdict.boxed().shared()
    }
}

/// Each key's place, with each of the server's shards that is asked and could have it.
fn pairs<'p>(aim: &Aim, routing: &Routing, prepared: &'p Prepared, server: usize) -> Vec<(usize, &'p Member)> {
    let members = |key: &RoutingKey| {
        prepared.schema.servers[server].members.of(&key.scope.group).iter().filter(|member| aim.asks(server, member))
    };
    routing.keys.iter().enumerate().flat_map(|(at, key)| members(key).map(move |member| (at, member))).collect()
}

/// The shards that filters on `_shard` name, if every statement has such a filter, and they all exist.
fn named_shards(prepared: &Prepared, inputs: &Inputs) -> Option<Vec<ShardId>> {
    let mut shards = Vec::new();
    for audience in prepared.plan.audiences() {
        let (names, before) = (audience.named(inputs)?, shards.len());
        for (at, server) in prepared.schema.servers.iter().enumerate() {
            shards
                .extend(audience.members(inputs, &server.members).into_iter().map(|member| (at, member.name.clone())));
        }
        if !names.iter().all(|name| shards[before..].iter().any(|(_, own)| **own == **name)) {
            return None;
        }
    }
    shards.sort();
    shards.dedup();
    Some(shards)
}
