//! Cursors, on stored results. A FETCH may ask for either format, so each row is kept in both.

use std::sync::Arc;

use bytes::BufMut;

use super::nesting::relabel;
use super::refusal;
use super::rows::{Formats, write_cell};
use crate::broker::{Encoding, Request, StoredCursor};
use crate::plan::{Form, Selection};
use crate::row::Row;
use crate::sql::Type;
use crate::wire::Rows;
use crate::{Broker, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    /// Every row on the way.
    By(i64),
    /// One row, counted from 1, or from -1 at the end.
    Absolute(i64),
    Relative(i64),
}

pub(super) struct Cursor {
    pub stored: Arc<StoredCursor>,
    pub is_binary: bool,
    pub scrolls: bool,
    pub is_held: bool,
    /// How many transactions and savepoints were open when it was declared, or 0 once it has outlived them.
    pub depth: usize,
    /// The row that it is on, from 1. Before the first it is 0, and after the last it is one more than the last.
    position: u64,
}

/// Rows from 0, to be sent backwards if `is_reversed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Passed {
    pub rows: std::ops::Range<u64>,
    is_reversed: bool,
}

impl Cursor {
    pub async fn open(broker: &Broker, request: Request) -> Result<Self> {
        let stored = Arc::new(broker.open_cursor(request, BothFormats(0)).await?);
        Ok(Self { stored, is_binary: false, scrolls: true, is_held: false, depth: 0, position: 0 })
    }

    pub async fn advance(&mut self, direction: Direction) -> Result<Passed> {
        let from = self.position;
        let target = match direction {
            Direction::By(count) | Direction::Relative(count) => from.saturating_add_signed(count),
            Direction::Absolute(row @ 0..) => row as u64,
            Direction::Absolute(row) => (self.stored.rows_up_to(u64::MAX).await? + 1).saturating_add_signed(row),
        };
        if target < from && !self.scrolls {
            return Err(refusal("55000", "cursor can only scan forward"));
        }
        let existing = self.stored.rows_up_to(target).await?;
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

    pub fn read(&self, Passed { rows, is_reversed }: Passed, formats: Formats, is_one_server: bool) -> Rows {
        let stored = self.stored.clone();
        let convert = move |mut row: &[u8], out: &mut Vec<u8>| {
            out.put_u16(stored.columns.len() as u16);
            for (index, ty) in stored.columns.iter().enumerate() {
                let ([text, binary], start) = ([(); 2].map(|()| next_cell(&mut row)), out.len() + 4);
                out.extend_from_slice(if formats.is_binary(index) { binary } else { text });
                if formats.is_binary(index) && !is_one_server && out.len() > start {
                    relabel(&mut out[start..], &ty.wire.nesting)?;
                }
            }
            Ok(())
        };
        Rows::of_cursor(self.stored.clone(), rows, is_reversed, convert)
    }
}

/// With its length.
fn next_cell<'a>(row: &mut &'a [u8]) -> &'a [u8] {
    let length = row.first_chunk().map_or(0, |length| i32::from_be_bytes(*length).max(0) as usize);
    row.split_off(..4 + length).unwrap_or_default()
}

/// With the number of columns.
struct BothFormats(usize);

impl Encoding for BothFormats {
    fn selection(&self, width: usize) -> Selection {
        (0..width).flat_map(|index| [(index, Form::Text), (index, Form::Binary)]).collect()
    }

    fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.0 = columns.len();
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        row.cells().take(2 * self.0).for_each(|cell| write_cell(cell, out));
        Ok(())
    }
}
