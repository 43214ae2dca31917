//! What this broker remembers of queries and exports that failed. None of it outlasts a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Metadata, ResultId, Store};
use crate::Error;

impl Store {
    /// The results whose writers failed and that have not expired, with the reasons.
    pub fn failed(&self) -> Vec<(Arc<Metadata>, Error)> {
        let shared = &self.shared;
        // A failure is in its draft before it is remembered, so the drafts are read first.
        let drafts: Vec<_> = shared.drafts.lock().values().cloned().collect();
        let mut failed = BTreeMap::new();
        for draft in drafts {
            if let Some(Err(error)) = draft.outcome().filter(|_| !draft.deleted.is_cancelled()) {
                failed.insert(draft.id, (draft.progress.borrow().metadata.clone(), error));
            }
        }
        failed.extend(shared.failures.iter().map(|(id, failure)| (*id, failure)));
        let now_ms = shared.now_ms();
        failed.into_values().filter(|(result, _)| !result.header.private && now_ms < result.expires_ms).collect()
    }

    pub async fn forget_failed(&self, id: ResultId) {
        if let Some(draft) = self.shared.draft(id) {
            draft.closed.cancelled().await;
        }
        self.shared.failures.invalidate(&id);
    }

    pub fn note_export(&self, id: ResultId, failure: Option<&Error>) {
        match failure {
            Some(error) => self.shared.cut_exports.insert(id, error.clone()),
            None => self.shared.cut_exports.invalidate(&id),
        }
    }

    pub fn cut_export(&self, id: ResultId) -> Option<Error> {
        self.shared.cut_exports.get(&id)
    }
}
