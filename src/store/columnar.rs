//! A block's rows as cells, column by column. Against JSON that takes half the time to write and compress, and about
//! three quarters of the room. Only the rows that are read become JSON. `docs/stored-format.md` describes the bytes.

use std::ops::Range;

use super::block::{Block, FULL_BYTES};
use crate::row::{Cell, json};

/// A cell of two bytes can be thirty of JSON.
const FULL_CELLS: usize = 8192;
const HEADER_BYTES: usize = 2 * size_of::<u32>();
/// A cell and its comma take two bytes of JSON or more, and a tag and a number at most nine.
const MOST_BYTES_PER_JSON_BYTE: u64 = 5;

const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const DOUBLE: u8 = 4;
const TIMESTAMP: u8 = 5;
const INSTANT: u8 = 6;
const DATE: u8 = 7;
const DECIMAL: u8 = 8;
const TEXT: u8 = 9;
const BYTES: u8 = 10;
const JSON: u8 = 11;

/// Gathers rows of one width into blocks.
#[derive(Default)]
pub(crate) struct Columnar {
    columns: Vec<ColumnWriter>,
    rows: usize,
    size_bytes: usize,
}

#[derive(Default)]
struct ColumnWriter {
    tags: Vec<u8>,
    numbers: Vec<u8>,
    text: Vec<u8>,
    /// The last integer or time, from which the next is given as a difference.
    last: i64,
}

/// What is left of a block's three parts, from some cell on.
#[derive(Clone)]
struct ColumnReader<'a> {
    tags: &'a [u8],
    numbers: &'a [u8],
    text: &'a [u8],
    last: i64,
}

impl Columnar {
    #[inline]
    pub fn push<'a>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) {
        if self.rows == 0 {
            self.columns.resize_with(cells.len(), ColumnWriter::default);
        }
        assert_eq!(cells.len(), self.columns.len(), "rows of one block differ in width");
        self.size_bytes += self.columns.iter_mut().zip(cells).map(|(column, cell)| column.push(cell)).sum::<usize>();
        self.rows += 1;
    }

    pub fn is_full(&self) -> bool {
        self.size_bytes >= FULL_BYTES || self.rows * self.columns.len().max(1) >= FULL_CELLS
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Block {
        let number_bytes: usize = self.columns.iter().map(|column| column.numbers.len()).sum();
        let mut encoded = Vec::with_capacity(HEADER_BYTES + std::mem::take(&mut self.size_bytes));
        encoded.extend([self.columns.len(), number_bytes].iter().flat_map(|count| (*count as u32).to_le_bytes()));
        self.columns.iter_mut().for_each(|column| encoded.append(&mut column.tags));
        self.columns.iter_mut().for_each(|column| encoded.append(&mut column.numbers));
        let text_start = encoded.len();
        for column in &mut self.columns {
            encoded.append(&mut column.text);
            column.text.shrink_to(FULL_BYTES);
            column.last = 0;
        }
        Block::columnar(encoded, text_start, std::mem::take(&mut self.rows))
    }
}

impl ColumnWriter {
    /// Gives the bytes that it took.
    #[inline(always)]
    fn push(&mut self, cell: Cell<'_>) -> usize {
        let mut difference = |value: i64| {
            let difference = value.wrapping_sub(std::mem::replace(&mut self.last, value));
            ((difference << 1) ^ (difference >> 63)) as u64
        };
        let mut length = |bytes: &[u8]| {
            self.text.extend_from_slice(bytes);
            bytes.len() as u64
        };
        let (kind, number) = match cell {
            Cell::Null => (NULL, 0),
            Cell::Bool(value) => (BOOL, value.into()),
            Cell::Int(value) => (INT, difference(value)),
            Cell::Float(value) => (FLOAT, value.to_bits().into()),
            Cell::Double(value) => (DOUBLE, value.to_bits()),
            Cell::Timestamp(value) => (TIMESTAMP, difference(value)),
            Cell::Instant(value) => (INSTANT, difference(value)),
            Cell::Date(value) => (DATE, difference(value.into())),
            Cell::Decimal(bytes) => (DECIMAL, length(bytes)),
            Cell::Text(bytes) => (TEXT, length(bytes)),
            Cell::Bytes(bytes) => (BYTES, length(bytes)),
            Cell::Json(bytes) => (JSON, length(bytes)),
        };
        let unused = number.leading_zeros() as usize / 8;
        self.tags.push((kind << 4) | (8 - unused) as u8);
        // A copy of a fixed length needs no call.
        self.numbers.extend_from_slice(&number.to_le_bytes());
        self.numbers.truncate(self.numbers.len() - unused);
        9 - unused + if kind >= DECIMAL { number as usize } else { 0 }
    }
}

impl<'a> ColumnReader<'a> {
    /// Nothing if the block is malformed.
    #[inline(always)]
    fn next(&mut self) -> Option<Cell<'a>> {
        let tag = self.tags.split_off_first()?;
        let used = usize::from(tag & 0xf);
        let number = match self.numbers.first_chunk() {
            Some(eight) if used < 8 => u64::from_le_bytes(*eight) & ((1 << (8 * used)) - 1),
            _ => self.numbers.get(..used)?.iter().rfold(0, |number, byte| (number << 8) | u64::from(*byte)),
        };
        self.numbers = self.numbers.get(used..)?;
        let mut sum = || {
            self.last = self.last.wrapping_add((number >> 1) as i64 ^ -((number & 1) as i64));
            self.last
        };
        let mut bytes = || self.text.split_off(..usize::try_from(number).ok()?);
        Some(match tag >> 4 {
            NULL => Cell::Null,
            BOOL => Cell::Bool(number != 0),
            INT => Cell::Int(sum()),
            FLOAT => Cell::Float(f32::from_bits(number as u32)),
            DOUBLE => Cell::Double(f64::from_bits(number)),
            TIMESTAMP => Cell::Timestamp(sum()),
            INSTANT => Cell::Instant(sum()),
            DATE => Cell::Date(sum() as i32),
            DECIMAL => Cell::Decimal(bytes()?),
            TEXT => Cell::Text(bytes()?),
            BYTES => Cell::Bytes(bytes()?),
            JSON => Cell::Json(bytes()?),
            _ => return None,
        })
    }

    fn skip(&mut self, cells: usize) -> Option<()> {
        (0..cells).try_for_each(|_| self.next().map(drop))
    }
}

/// The least that all the rows of a block of this size take as JSON.
pub(super) fn least_json_bytes(encoded_bytes: u64) -> u64 {
    encoded_bytes.saturating_sub(HEADER_BYTES as u64) / MOST_BYTES_PER_JSON_BYTE
}

/// The `wanted` of a block's `rows`, as JSON arrays. Nothing if it is malformed.
pub(super) fn to_json(encoded: &[u8], rows: usize, wanted: Range<usize>) -> Option<Block> {
    let (header, rest) = encoded.split_first_chunk::<HEADER_BYTES>()?;
    let [width, number_bytes] = [0, 1].map(|at| u32::from_le_bytes(header.as_chunks().0[at]) as usize);
    let (tags, rest) = rest.split_at_checked(rows.checked_mul(width)?)?;
    let (numbers, text) = rest.split_at_checked(number_bytes)?;
    let (mut rest, mut columns) = (ColumnReader { tags, numbers, text, last: 0 }, Vec::new());
    for column in 1..=width {
        rest.last = 0;
        rest.skip(wanted.start)?;
        columns.push(rest.clone());
        rest.skip(if column < width { rows - wanted.start } else { 0 })?;
    }
    let (mut block, mut is_whole) = (Block::default(), true);
    for _ in wanted {
        let cells = columns.iter_mut().map_while(ColumnReader::next);
        block.push_with(|out| is_whole &= json::write_array(cells, out) == width);
    }
    is_whole.then_some(block)
}
