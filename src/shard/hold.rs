//! A snapshot of one server that outlasts a request, for a client's REPEATABLE READ transaction.

use std::sync::Arc;

use super::pool::{Permit, Pool};
use super::{Endpoint, Exported, Login, Opening, Server, Session};
use crate::sql::{Dialect, Statement};
use crate::{ErrorKind, Result};

/// It takes one place in the primary's pool until it is dropped.
pub(crate) struct Hold {
    pub endpoint: Arc<Endpoint>,
    kept: Kept,
}

enum Kept {
    /// PostgreSQL lets other connections read in it, so a statement that fails or is cancelled cannot end it.
    Exported { snapshot: Arc<Exported>, _exporter: Session },
    /// MySQL does not, so statements take turns on its connection.
    OnConnection { pool: Pool, _place: Permit },
}

impl Hold {
    pub async fn take(server: &Server, login: Option<&Login>, opening: Opening) -> Result<Self> {
        let (endpoint, opening) = (server.primary.clone(), Arc::new(opening));
        let kept = loop {
            let permit = endpoint.permit(login, None).await;
            if server.dialect != Dialect::Postgres {
                let unreached = |error: crate::Error| {
                    error.at(format_args!("shard {}", server.name)).with_unreachable_server(Some(server.name.clone()))
                };
                break Kept::OnConnection {
                    pool: permit.pool.with_kept_snapshot().await.map_err(unreached)?,
                    _place: permit,
                };
            }
            let exporter = Session::open(permit, opening.clone());
            match exporter.fetch(Statement::new("SELECT pg_export_snapshot(), pg_current_snapshot()::text", [])).await {
                Ok(found) => {
                    let snapshot = Exported { id: found.row(0).string(0), transactions: found.row(0).string(1) };
                    break Kept::Exported { snapshot: snapshot.into(), _exporter: exporter };
                }
                // A dead connection empties its pool, so the next try has a new one.
                Err(error) if error.kind() == ErrorKind::Unavailable && exporter.was_reused() => exporter.close().await,
                Err(error) => return Err(error),
            }
        };
        Ok(Self { endpoint, kept })
    }

    pub async fn session(&self, login: Option<&Login>, sharer: Option<&String>, opening: Opening) -> Session {
        match &self.kept {
            Kept::Exported { snapshot, .. } => {
                let permit = self.endpoint.permit(login, sharer).await;
                Session::open(permit, Arc::new(Opening { snapshot: Some(snapshot.clone()), ..opening }))
            }
            Kept::OnConnection { pool, .. } => Session::open(pool.permit(None).await, Arc::new(opening)),
        }
    }
}
