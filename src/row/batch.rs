//! Rows of cells in two allocations, however many there are.

use super::cell::{Cell, Datum};

/// A stream hands a batch on at either size.
const FULL_ROWS: usize = 1024;
const FULL_BYTES: usize = 256 << 10;

/// With a narrow start, a cell takes 16 bytes and not 24.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    len: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    /// Row after row. All rows have as many cells as the first.
    cells: Vec<Datum<Span>>,
    bytes: Vec<u8>,
    width: usize,
    rows: usize,
}

impl Batch {
    /// An empty batch with room for as much as this one holds.
    pub fn successor(&self) -> Self {
        let (cells, bytes) = (Vec::with_capacity(self.cells.len()), Vec::with_capacity(self.bytes.len()));
        Self { cells, bytes, width: 0, rows: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, cell: Cell<'_>) {
        let start = self.bytes.len();
        let stored = cell.map(|bytes| {
            self.bytes.extend_from_slice(bytes);
            Span { start: start as u32, len: bytes.len() as u32 }
        });
        self.cells.push(stored);
    }

    /// Pushes a cell of the same kind as `kind`, whose bytes `write` appends in place.
    #[inline(always)]
    pub fn push_with<T>(&mut self, kind: Cell<'_>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.bytes.len();
        let outcome = write(&mut self.bytes);
        self.cells.push(kind.map(|_| Span { start: start as u32, len: (self.bytes.len() - start) as u32 }));
        outcome
    }

    #[inline]
    pub fn end_row(&mut self) {
        if self.rows == 0 {
            self.width = self.cells.len();
        }
        self.rows += 1;
        assert_eq!(self.cells.len(), self.rows * self.width, "rows of one batch differ in width");
        assert!(u32::try_from(self.bytes.len()).is_ok(), "a batch holds under 4 GiB");
    }

    pub fn push_row<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) {
        cells.into_iter().for_each(|cell| self.push(cell));
        self.end_row();
    }

    pub fn append(&mut self, other: &Self) {
        other.rows().for_each(|row| self.push_row(row.cells()));
    }

    pub fn shrink_to_fit(&mut self) {
        self.cells.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS || self.size_bytes() >= FULL_BYTES
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + self.cells.len() * size_of::<Datum<Span>>()
    }

    /// With the room that is not yet used.
    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity() + self.cells.capacity() * size_of::<Datum<Span>>()
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        Row { cells: &self.cells[index * self.width..][..self.width], bytes: &self.bytes }
    }

    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row<'_>> + ExactSizeIterator + Clone {
        (0..self.rows).map(|index| self.row(index))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    cells: &'a [Datum<Span>],
    bytes: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn get(self, column: usize) -> Cell<'a> {
        self.cells[column].map(|span| &self.bytes[span.start as usize..][..span.len as usize])
    }

    /// The number behind an integer or a time, without the cost of making a cell.
    #[inline(always)]
    pub fn ordinal(self, column: usize) -> Option<i64> {
        match self.cells[column] {
            Datum::Int(value) | Datum::Timestamp(value) | Datum::Instant(value) => Some(value),
            _ => None,
        }
    }

    pub fn cells(self) -> impl ExactSizeIterator<Item = Cell<'a>> {
        (0..self.cells.len()).map(move |column| self.get(column))
    }

    /// The cell as text, with NULL as the empty string. For catalogs.
    pub fn string(self, column: usize) -> String {
        self.get(column).string().unwrap_or_default()
    }

    /// Whether the cell is true or a number other than 0. For catalogs.
    pub fn flag(self, column: usize) -> bool {
        self.get(column).integer().is_some_and(|number| number != 0)
    }
}
