//! Learns which tables a statement reads from the locks that parsing it takes.
//!
//! Unlike a plan, these also show a table that the planner would find no need to read today.

use super::Link;
use crate::Result;
use crate::sql::{Name, Statement};

/// Lower ids are the system's own.
const LOCKED: &str = "
    SELECT n.nspname, c.relname FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE l.pid = pg_backend_pid() AND c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S')";

/// The transaction must hold no lock yet.
pub(super) async fn tables_read(link: &Link, statement: &Statement) -> Result<Vec<Name>> {
    // Behind a pooler, a name that a lost connection left behind would be in the way.
    let name = format!("riffle_confirm_{:x}", rand::random::<u64>());
    let (prepare, locked) =
        (Statement::new(format!("PREPARE {name} AS {}", statement.text), []), Statement::new(LOCKED, []));
    let execute = async |text: String| link.execute_batch(&text).await;
    let ((), _, locked, ()) = tokio::try_join!(
        biased;
        execute("SAVEPOINT riffle_confirm".to_owned()),
        link.query(&prepare),
        link.query(&locked),
        execute(format!("DEALLOCATE {name}; ROLLBACK TO riffle_confirm"))
    )?;
    Ok(locked.rows().map(|row| Name { schema: Some(row.string(0)), name: row.string(1) }).collect())
}
