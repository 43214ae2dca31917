//! A private stored result, for a wire port's cursor.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Broker, Encoding, Request, Unclaimed};
use crate::Result;
use crate::plan::Selection;
use crate::row::Row;
use crate::settings::keys;
use crate::sql::Type;
use crate::store::{ResultId, Slice, Store};

/// Few clients fetch more at a time.
const FIRST_FETCH_ROWS: u64 = 1000;

/// It is deleted when it is dropped.
pub(crate) struct StoredCursor {
    pub columns: Vec<Type>,
    store: Store,
    max_bytes: u64,
    id: ResultId,
    _unclaimed: Unclaimed,
}

impl Broker {
    /// Returns when the first rows exist. The rest are stored meanwhile.
    pub(crate) async fn open_cursor(
        &self,
        request: Request,
        encoding: impl Encoding + 'static,
    ) -> Result<StoredCursor> {
        let (id, columns) = (ResultId::random(), Arc::default());
        let encoding = Described(encoding, Arc::clone(&columns));
        self.start_storing(request, id, encoding, true, FIRST_FETCH_ROWS).await?;
        Ok(StoredCursor {
            columns: columns.get().cloned().unwrap_or_default(),
            store: self.store().clone(),
            max_bytes: self.settings().number(keys::MAX_PAGE_BYTES),
            id,
            _unclaimed: self.discard_on_drop(id),
        })
    }
}

impl StoredCursor {
    /// How many of the first `wanted` rows there are. It waits for no more than those.
    pub async fn rows_up_to(&self, wanted: u64) -> Result<u64> {
        if wanted == 0 {
            return Ok(0);
        }
        let slice = self.store.read(self.id, (wanted - 1).min(i64::MAX as u64), 1, self.max_bytes).await?;
        Ok(if slice.len() == 1 { wanted } else { self.store.complete(self.id).await?.rows.unwrap_or(0).min(wanted) })
    }

    pub async fn read(&self, rows: Range<u64>) -> Result<Slice> {
        self.store.read(self.id, rows.start, rows.end - rows.start, self.max_bytes).await
    }
}

/// Notes the columns on their way to an encoding.
struct Described<E>(E, Arc<OnceLock<Vec<Type>>>);

impl<E: Encoding> Encoding for Described<E> {
    fn selection(&self, width: usize) -> Selection {
        self.0.selection(width)
    }

    fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.1.get_or_init(|| columns.to_vec());
        self.0.begin(columns)
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.0.write(row, out)
    }
}
