//! Samples a statement's rows through a cursor, which lasts until the snapshot ends.

use futures::future::{join_all, maybe_done};

use super::Link;
use crate::Result;
use crate::row::Batch;
use crate::sql::{Sample, Statement};

/// All the steps travel in one flight.
pub(super) async fn sample(link: &Link, rows: Statement, Sample { stride, count, cursor }: Sample) -> Result<Batch> {
    // Otherwise it would be planned for a tenth of the table, and might be sorted.
    let for_first_rows = Statement::new("SET LOCAL cursor_tuple_fraction = 0", []);
    let declare =
        Statement { text: format!("DECLARE riffle_{cursor} NO SCROLL CURSOR FOR {}", rows.text), ..rows.clone() };
    let step = Statement::new(format!("FETCH RELATIVE {stride} FROM riffle_{cursor}"), []);
    let opening = [&for_first_rows, &declare].into_iter().filter(|_| !rows.text.is_empty());
    let mut replies = Vec::new();
    for statement in opening.chain(std::iter::repeat_n(&step, count as usize)) {
        let mut reply = Box::pin(maybe_done(link.query(statement)));
        // The first poll sends it, and they must go in order.
        let _ = futures::poll!(&mut reply);
        replies.push(reply);
    }
    join_all(&mut replies).await;
    let mut found = Batch::default();
    for batch in replies.iter_mut().filter_map(|reply| reply.as_mut().take_output()) {
        found.append(&batch?);
    }
    Ok(found)
}
