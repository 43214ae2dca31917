//! Finds the blocks that hold a range of rows.

use std::ops::Range;

use super::block::{FULL_BYTES, Seal};

/// Where a block lies in its result and in its segment.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub seal: Seal,
    pub segment: u32,
    first_row: u64,
    first_byte: u64,
}

impl Entry {
    pub fn rows(&self) -> Range<u64> {
        self.first_row..self.first_row + u64::from(self.seal.rows)
    }

    pub fn bytes(&self) -> Range<u64> {
        self.first_byte..self.first_byte + u64::from(self.seal.stored_bytes)
    }

    /// Those of `rows` that are in this block, numbered from its first.
    pub fn overlap(&self, rows: &Range<u64>) -> Range<usize> {
        let within = |row: u64| row.saturating_sub(self.first_row).min(self.seal.rows.into()) as usize;
        within(rows.start)..within(rows.end)
    }
}

#[derive(Clone, Default)]
pub(super) struct Index {
    entries: Vec<Entry>,
}

impl Index {
    pub fn push(&mut self, segment: u32, seal: Seal) {
        let first_byte = self.entries.last().filter(|last| last.segment == segment).map_or(0, |last| last.bytes().end);
        self.entries.push(Entry { seal, segment, first_row: self.rows(), first_byte });
    }

    pub fn rows(&self) -> u64 {
        self.entries.last().map_or(0, |last| last.rows().end)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry.seal.stored_bytes)).sum()
    }

    pub fn segments(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries.chunk_by(|a, b| a.segment == b.segment)
    }

    /// The blocks that hold any of `rows`.
    pub fn covering(&self, rows: &Range<u64>) -> &[Entry] {
        if rows.is_empty() {
            return &[];
        }
        let from_first = &self.entries[self.entries.partition_point(|entry| entry.rows().end <= rows.start)..];
        &from_first[..from_first.partition_point(|entry| entry.first_row < rows.end)]
    }

    /// The row after the whole blocks that first amount to `bytes`, from the block that holds `row`.
    pub fn end_of_piece(&self, row: u64, bytes: u64) -> u64 {
        let mut total = 0;
        let last = self.covering(&(row..u64::MAX)).iter().find(|entry| {
            // A columnar block can be full with few bytes, and grows when it is read.
            total += u64::from(entry.seal.framed_bytes).max(FULL_BYTES as u64);
            total >= bytes
        });
        last.map_or(self.rows(), |entry| entry.rows().end)
    }
}
