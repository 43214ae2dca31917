//! Cursors, on stored results. A FETCH may ask for either format, so each row is kept in both.

use std::sync::{Arc, OnceLock};

use futures::{StreamExt, stream};

use super::refusal;
use super::rows::{Formats, Rows, write_cell, write_message};
use crate::broker::{Encoding, Request, Unclaimed};
use crate::plan::{Form, Selection};
use crate::row::{Column, Row};
use crate::settings::keys;
use crate::sql::Type;
use crate::store::{ResultId, Store};
use crate::{Broker, Result};

const ROWS_PER_READ: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    /// Every row on the way.
    By(i64),
    /// One row, counted from 1, or from -1 at the end.
    Absolute(i64),
    Relative(i64),
}

pub(super) struct Cursor {
    pub columns: Vec<Type>,
    pub is_binary: bool,
    pub scrolls: bool,
    pub is_held: bool,
    /// How many transactions and savepoints were open when it was declared, or 0 once it has outlived them.
    pub depth: usize,
    /// The row that it is on, from 1. Before the first it is 0, and after the last it is one more than the last.
    position: u64,
    store: Store,
    max_bytes: u64,
    id: ResultId,
    _deleted_on_drop: Unclaimed,
}

/// Rows from 0, to be sent backwards if `is_reversed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Passed {
    pub rows: std::ops::Range<u64>,
    is_reversed: bool,
}

impl Cursor {
    /// Returns when the first rows exist. The rest are stored meanwhile.
    pub async fn open(broker: &Broker, request: Request) -> Result<Self> {
        let (id, columns) = (ResultId::random(), Arc::<OnceLock<Vec<Type>>>::default());
        broker.start_storing(request, id, BothFormats(columns.clone()), true).await?;
        Ok(Self {
            columns: columns.get().cloned().unwrap_or_default(),
            is_binary: false,
            scrolls: true,
            is_held: false,
            depth: 0,
            position: 0,
            store: broker.store().clone(),
            max_bytes: broker.settings().number(keys::MAX_PAGE_BYTES),
            id,
            _deleted_on_drop: broker.discard_on_drop(id),
        })
    }

    pub async fn advance(&mut self, direction: Direction) -> Result<Passed> {
        let from = self.position;
        let target = match direction {
            Direction::By(count) | Direction::Relative(count) => from.saturating_add_signed(count),
            Direction::Absolute(row @ 0..) => row as u64,
            Direction::Absolute(row) => (self.rows_up_to(u64::MAX).await? + 1).saturating_add_signed(row),
        };
        if target < from && !self.scrolls {
            return Err(refusal("55000", "cursor can only scan forward"));
        }
        let existing = self.rows_up_to(target).await?;
        self.position = target.min(existing + 1);
        Ok(match direction {
            Direction::By(1..) => Passed { rows: from.min(existing)..existing, is_reversed: false },
            Direction::By(..=-1) => {
                Passed { rows: target.saturating_sub(1)..from.saturating_sub(1), is_reversed: true }
            }
            _ if target > 0 && existing == target => Passed { rows: target - 1..target, is_reversed: false },
            _ => Passed::default(),
        })
    }

    /// Waits only for as many rows as it must.
    async fn rows_up_to(&self, wanted: u64) -> Result<u64> {
        if wanted == 0 {
            return Ok(0);
        }
        let slice = self.store.read(self.id, (wanted - 1).min(i64::MAX as u64), 1, self.max_bytes).await?;
        Ok(if slice.len() == 1 { wanted } else { self.store.complete(self.id).await?.rows.unwrap_or(0).min(wanted) })
    }

    pub fn read(&self, passed: Passed, formats: Formats) -> Rows {
        let (store, id, max_bytes, width) = (self.store.clone(), self.id, self.max_bytes, self.columns.len());
        let Passed { rows, is_reversed } = passed;
        let piece = move |done: u64| {
            let (store, formats) = (store.clone(), formats.clone());
            let count = ROWS_PER_READ.min(rows.end - rows.start - done);
            let first = if is_reversed { rows.end - done - count } else { rows.start + done };
            async move {
                let slice = store.read(id, first, count, max_bytes).await?;
                let (mut stored, mut piece): (Vec<&[u8]>, _) = (slice.rows().collect(), Vec::new());
                if is_reversed {
                    stored.reverse();
                }
                stored
                    .into_iter()
                    .for_each(|row| write_message(&mut piece, width, |out| copy_cells(row, &formats, out)));
                Ok(piece)
            }
        };
        Rows::new(
            self.columns.clone(),
            stream::iter((0..rows.end - rows.start).step_by(ROWS_PER_READ as usize)).then(piece).boxed(),
        )
    }
}

fn copy_cells(mut row: &[u8], formats: &Formats, out: &mut Vec<u8>) {
    let mut place = 0;
    while let Some(length) = row.first_chunk().map(|length| i32::from_be_bytes(*length).max(0) as usize) {
        let cell = row.split_off(..4 + length).unwrap_or_else(|| std::mem::take(&mut row));
        if formats.is_binary(place / 2) == (place % 2 == 1) {
            out.extend_from_slice(cell);
        }
        place += 1;
    }
}

struct BothFormats(Arc<OnceLock<Vec<Type>>>);

impl Encoding for BothFormats {
    fn selection(&self, width: usize) -> Selection {
        (0..width).flat_map(|index| [(index, Form::Text), (index, Form::Binary)]).collect()
    }

    fn begin(&mut self, columns: &[Type]) {
        self.0.get_or_init(|| columns.to_vec());
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) {
        let element_oids = self.0.get().into_iter().flatten().flat_map(|ty| [None, ty.wire.element_oid]);
        row.cells().zip(element_oids).for_each(|(cell, oid)| write_cell(cell, oid, out));
    }

    fn columns(&self) -> Vec<Column> {
        Vec::new()
    }
}
