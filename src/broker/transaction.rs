//! The snapshots that a client's REPEATABLE READ transaction reads in.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::admission::Place;
use super::{Broker, Pace, Request};
use crate::error::fail;
use crate::settings::keys;
use crate::shard::{Hold, Opening};
use crate::{ErrorKind, Result};

/// They are taken of every server by the first request, and end when this is dropped.
#[derive(Default)]
pub(crate) struct Snapshots(OnceCell<(HashMap<Arc<str>, Hold>, Place)>);

impl Snapshots {
    pub fn are_held(&self) -> bool {
        self.0.initialized()
    }

    pub(super) fn of(&self, server: &str) -> Option<&Hold> {
        self.0.get()?.0.get(server)
    }
}

impl std::fmt::Debug for Snapshots {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Snapshots")
    }
}

impl Broker {
    /// After this, a request in such a transaction has a snapshot of each server of its route.
    pub(super) async fn hold_snapshots(&self, request: &Request) -> Result<()> {
        let (route, Some(snapshots)) = (&request.route, &request.route.snapshots) else { return Ok(()) };
        let take = async {
            if self.settings().number(keys::POOL_SIZE) < 2 {
                fail!(Unsupported, "REPEATABLE READ needs a {} of at least 2", keys::POOL_SIZE);
            }
            request.running.enter("waiting for a place");
            let (place, mut holds) = (self.0.admission.transactions.take(request.user.as_ref()).await, HashMap::new());
            for server in route.servers.iter() {
                let opening = Opening { timeout: self.time_allowed(request, Pace::Live), ..Opening::default() };
                holds.insert(server.name.clone(), Hold::take(server, route.login.as_ref(), opening).await?);
            }
            Ok((holds, place))
        };
        let (holds, _) = snapshots.0.get_or_try_init(|| take).await?;
        match route.servers.iter().find(|server| !holds.contains_key(&server.name)) {
            Some(server) => Err(ErrorKind::Unavailable
                .error(format_args!("shard {}: it was not serving when the transaction began", server.name))
                .with_unreachable_server(Some(server.name.clone()))),
            None => Ok(()),
        }
    }
}
