//! The stored results, as one caller may see them. Another user's looks like none at all.

use std::sync::Arc;

use futures::stream::BoxStream;

use super::Broker;
use crate::access::Caller;
use crate::store::{Metadata, ResultId, Slice, not_found};
use crate::{Error, Result};

pub(crate) struct Results<'a> {
    broker: &'a Broker,
    caller: &'a Caller,
}

impl Broker {
    pub(crate) fn results<'a>(&'a self, caller: &'a Caller) -> Results<'a> {
        Results { broker: self, caller }
    }
}

impl Results<'_> {
    pub fn are_in_memory(&self) -> bool {
        self.broker.store().protocol() == "memory"
    }

    /// Even an admin may not read what was read with the rights of another login.
    fn may_read(&self, owner: Option<&String>) -> bool {
        self.caller.may_touch(owner) && self.broker.share_a_login(self.caller.name.as_ref(), owner)
    }

    async fn find_where(&self, id: &str, is_allowed: impl Fn(Option<&String>) -> bool) -> Result<Arc<Metadata>> {
        let found = Some(self.broker.store().metadata(id.parse()?).await?);
        found
            .filter(|found| !found.header.private && is_allowed(found.header.owner.as_ref()))
            .ok_or_else(|| not_found(id))
    }

    pub async fn find(&self, id: &str) -> Result<Arc<Metadata>> {
        self.find_where(id, |owner| self.may_read(owner)).await
    }

    /// A result whose query has just failed has no metadata, and reading it gives its owner the reason.
    pub async fn readable(&self, id: &str) -> Result<ResultId> {
        let result = id.parse()?;
        let has_failed = || self.broker.store().failed_owner(result).is_some_and(|owner| self.may_read(owner.as_ref()));
        self.find(id).await.map(|_| result).or_else(|error| if has_failed() { Ok(result) } else { Err(error) })
    }

    pub async fn list(&self, is_own_only: bool) -> Result<Vec<Arc<Metadata>>> {
        if !is_own_only {
            self.caller.check_admin()?;
        }
        let mut results = self.broker.store().list().await?;
        results.retain(|result| !result.header.private && self.may_read(result.header.owner.as_ref()));
        results.retain(|result| !is_own_only || result.header.owner == self.caller.name);
        Ok(results)
    }

    /// The results whose queries failed on this broker. Only its owner sees one, since an error may quote the SQL.
    pub fn failed(&self) -> Vec<(Arc<Metadata>, Error)> {
        let mut failed = self.broker.store().failed();
        failed.retain(|(result, _)| result.header.owner == self.caller.name);
        failed
    }

    /// Says whether it was one of those that `failed` gives.
    pub async fn forget_failed(&self, id: &str) -> Result<bool> {
        let id = id.parse()?;
        let has_failed = self.failed().iter().any(|(result, _)| result.header.id == id);
        if has_failed {
            self.broker.store().forget_failed(id).await;
        }
        Ok(has_failed)
    }

    /// Why the latest export of a result that the caller has found was cut short.
    pub fn cut_export(&self, result: &Metadata) -> Option<Error> {
        self.broker.store().cut_export(result.header.id)
    }

    /// Gives what to call if the export that now begins is cut short.
    pub fn watch_export(&self, result: &Metadata) -> impl Fn(&Error) + use<> {
        let (store, id) = (self.broker.store().clone(), result.header.id);
        store.note_export(id, None);
        move |error| store.note_export(id, Some(error))
    }

    pub async fn delete(&self, id: &str) -> Result<()> {
        self.broker.store().delete(self.find_where(id, |owner| self.caller.may_touch(owner)).await?.header.id).await
    }

    pub async fn sweep(&self, expired_before_ms: Option<u64>) -> Result<u64> {
        self.caller.check_admin()?;
        self.broker.store().sweep(expired_before_ms).await
    }

    /// The columns' types are certain only once it is complete, so a reader that `needs_types` waits for that.
    pub async fn scan(
        &self,
        id: &str,
        offset: u64,
        needs_types: bool,
    ) -> Result<(Arc<Metadata>, BoxStream<'static, Result<Slice>>)> {
        let (store, found) = (self.broker.store(), self.find(id).await?);
        let metadata = if needs_types { store.complete(found.header.id).await? } else { found };
        let slices = store.scan(metadata.header.id, offset).await?;
        Ok((metadata, slices))
    }
}
