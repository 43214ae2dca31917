//! Rows as opaque byte strings, each after its length, and the compression of those and of columnar blocks.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::{Metadata, columnar};
use crate::{ErrorKind, Result};

/// A page decompresses up to a block too much at each end, and a larger block compresses hardly better.
pub(super) const FULL_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(compressor().expect("the parameters are valid"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Rows repeat only their near neighbours, so a small table of long matches is faster and compresses as well.
fn compressor() -> std::io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(ZSTD_LEVEL)?;
    compressor.set_parameter(CParameter::HashLog(10))?;
    compressor.set_parameter(CParameter::MinMatch(7))?;
    // Looking for matches at longer steps saves a quarter of the time, for a tenth more bytes. By itself it would also
    // turn off the coding of the bytes between matches, which halves hex digits.
    compressor.set_parameter(CParameter::TargetLength(4))?;
    compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
    Ok(compressor)
}

/// Rows on their way into the store.
#[derive(Default)]
pub(crate) struct Block {
    framed: Vec<u8>,
    rows: usize,
    /// If it is columnar. Text is compressed apart from what comes before, since its bytes are coded best by themselves.
    text_start: Option<usize>,
}

impl Block {
    pub(super) fn columnar(encoded: Vec<u8>, text_start: usize, rows: usize) -> Self {
        Self { framed: encoded, rows, text_start: Some(text_start) }
    }

    /// Adds the row that `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.rows == 0 {
            self.framed.reserve(FULL_BYTES + FULL_BYTES / 8);
        }
        let start = self.framed.len();
        self.framed.extend_from_slice(&[0; LENGTH_BYTES]);
        write(&mut self.framed);
        // A length that wraps here makes the block too large for `compress`.
        let length = (self.framed.len() - start - LENGTH_BYTES) as u32;
        self.framed[start..start + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        self.rows += 1;
    }

    #[cfg(test)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.framed.len() >= FULL_BYTES
    }

    pub(super) fn compress(self) -> Result<(Seal, Bytes)> {
        let narrow = |count: usize| {
            u32::try_from(count).map_err(|_| ErrorKind::TooLarge.error("a row of 4 GiB or more cannot be stored"))
        };
        let framed_bytes = narrow(self.framed.len())?;
        let (head, text) = self.framed.split_at(self.text_start.unwrap_or(0));
        let compress = |part: &[u8]| COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(part));
        let frames: std::io::Result<Vec<_>> =
            [head, text].into_iter().filter(|part| !part.is_empty()).map(compress).collect();
        // The copy also sheds the room that was reserved for rows that do not compress.
        let compressed = frames.map_err(|error| ErrorKind::Internal.error(error).at("compressing rows"))?.concat();
        let seal = Seal {
            rows: narrow(self.rows)?,
            framed_bytes,
            stored_bytes: narrow(compressed.len())?,
            checksum: crc32fast::hash(&compressed),
            is_columnar: self.text_start.is_some(),
        };
        Ok((seal, compressed.into()))
    }
}

/// The sizes and checksum of a compressed block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Vec<u32>", into = "Vec<u32>")]
pub(super) struct Seal {
    pub rows: u32,
    pub framed_bytes: u32,
    pub stored_bytes: u32,
    checksum: u32,
    pub is_columnar: bool,
}

impl TryFrom<Vec<u32>> for Seal {
    type Error = &'static str;

    fn try_from(numbers: Vec<u32>) -> Result<Self, Self::Error> {
        match numbers[..] {
            [rows, framed_bytes, stored_bytes, checksum] | [rows, framed_bytes, stored_bytes, checksum, 1] => {
                Ok(Self { rows, framed_bytes, stored_bytes, checksum, is_columnar: numbers.len() == 5 })
            }
            _ => Err("it is no block's entry"),
        }
    }
}

impl From<Seal> for Vec<u32> {
    fn from(seal: Seal) -> Self {
        let sizes = [seal.rows, seal.framed_bytes, seal.stored_bytes, seal.checksum];
        sizes.into_iter().chain(seal.is_columnar.then_some(1)).collect()
    }
}

impl Seal {
    /// Its rows take this much or more when they are read, without their lengths.
    pub fn least_row_bytes(&self) -> u64 {
        match self.is_columnar {
            true => columnar::least_json_bytes(self.framed_bytes.into()),
            false => u64::from(self.framed_bytes).saturating_sub(u64::from(self.rows) * LENGTH_BYTES as u64),
        }
    }

    /// The block's rows numbered `wanted`, or nothing if `stored` is not the block that was sealed.
    pub fn open(&self, stored: &[u8], wanted: Range<usize>) -> Option<Run> {
        if crc32fast::hash(stored) != self.checksum {
            return None;
        }
        let capacity = self.framed_bytes as usize;
        let framed = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(stored, capacity)).ok()?;
        if self.is_columnar {
            let Block { framed, rows, .. } = columnar::to_json(&framed, self.rows as usize, wanted)?;
            return Some(Run { framed: framed.into(), rows });
        }
        let from_first = skip_rows(&framed, wanted.start)?;
        let after_last = skip_rows(from_first, wanted.len())?;
        let bytes = framed.len() - from_first.len()..framed.len() - after_last.len();
        Some(Run { framed: Bytes::from(framed).slice(bytes), rows: wanted.len() })
    }
}

fn split_row(framed: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = framed.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

fn skip_rows(framed: &[u8], rows: usize) -> Option<&[u8]> {
    (0..rows).try_fold(framed, |rest, _| Some(split_row(rest)?.1))
}

/// Consecutive rows of one block.
pub(super) struct Run {
    framed: Bytes,
    rows: usize,
}

impl Run {
    pub fn row_bytes(&self) -> u64 {
        (self.framed.len() - self.rows * LENGTH_BYTES) as u64
    }

    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(split_row(&self.framed), |(_, rest)| split_row(rest)).map(|(row, _)| row)
    }
}

/// Consecutive rows of a result, and what was known of it when they were read.
pub(crate) struct Slice {
    pub metadata: Arc<Metadata>,
    pub(super) runs: Vec<Run>,
}

impl Slice {
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.rows).sum()
    }

    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.runs.iter().flat_map(Run::rows)
    }
}
