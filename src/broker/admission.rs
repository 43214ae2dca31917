//! How many requests may run, so that no class of them and no one user can take every place.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::settings::keys;
use crate::shard::user_share;
use crate::{ErrorKind, Result, Settings};

pub(super) struct Admission {
    /// Every request that runs or waits.
    pub all: Places,
    /// Stored queries, exports and long streams that run or wait.
    pub long: Places,
    /// Those of them that hold connections. The rest of each pool is left to live pages.
    pub long_running: Places,
    /// REPEATABLE READ transactions, each of which holds a connection to every server.
    pub transactions: Places,
}

pub(super) struct Places {
    count: usize,
    of_all: Arc<Semaphore>,
    /// Empty unless there are several users.
    of_users: HashMap<String, Arc<Semaphore>>,
}

pub(crate) struct Place {
    _permits: Vec<OwnedSemaphorePermit>,
}

/// A request's places among the long ones, once it turns out to be one.
#[derive(Default)]
pub(super) struct LongPlaces {
    pub waiting: Mutex<Option<Place>>,
    pub running: Mutex<Option<Place>>,
}

impl Admission {
    pub fn new(settings: &Settings) -> Self {
        let [requests, connections] = [keys::MAX_CONCURRENT, keys::POOL_SIZE].map(|key| settings.number(key) as usize);
        let places = |count: usize| {
            let users = settings.family(keys::AUTH_TOKEN).filter(|_| has_several_users(settings));
            let of_users =
                users.map(|(user, _)| (user.to_owned(), Arc::new(Semaphore::new(user_share(count))))).collect();
            Places { count, of_all: Arc::new(Semaphore::new(count)), of_users }
        };
        Self {
            all: places(requests),
            long: places(requests.div_ceil(2)),
            long_running: places(connections.div_ceil(2)),
            transactions: places(connections.div_ceil(4)),
        }
    }
}

pub(super) fn has_several_users(settings: &Settings) -> bool {
    settings.family(keys::AUTH_TOKEN).nth(1).is_some()
}

impl Places {
    fn semaphores(&self, user: Option<&String>) -> impl Iterator<Item = Arc<Semaphore>> {
        user.and_then(|user| self.of_users.get(user)).into_iter().chain([&self.of_all]).cloned()
    }

    /// `what` names the requests that these places are for.
    pub fn try_take(&self, user: Option<&String>, what: &str) -> Result<Place> {
        let busy = |_| {
            let (whose, count) = if self.of_all.available_permits() > 0 {
                (" of this user's", user_share(self.count))
            } else {
                ("", self.count)
            };
            ErrorKind::Busy.error(format_args!(
                "{count}{whose} {what} are already running ({}); try again shortly",
                keys::MAX_CONCURRENT
            ))
        };
        Ok(Place {
            _permits: self
                .semaphores(user)
                .map(|places| places.try_acquire_owned().map_err(busy))
                .collect::<Result<_>>()?,
        })
    }

    pub async fn take(&self, user: Option<&String>) -> Place {
        let mut permits = Vec::new();
        for places in self.semaphores(user).collect::<Vec<_>>() {
            permits.push(places.acquire_owned().await.expect("it is never closed"));
        }
        Place { _permits: permits }
    }
}
