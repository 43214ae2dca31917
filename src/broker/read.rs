//! Turns a range of rows into a read in one direction, and what that read met into the page's place and tokens.

use super::range::{Found, Range, total_within};
use crate::Result;
use crate::page::token::{Position, Token};
use crate::plan::Window;

/// A page that is read from the other end is held whole, to turn it round.
const MOST_TURNED_ROWS: u64 = 10_000;

pub(super) struct Read<'a> {
    pub is_reversed: bool,
    pub from: Option<&'a Position>,
    pub skip: u64,
    pub rows: Option<u64>,
    /// One more row is read, to learn whether there are more.
    pub peeks: bool,
}

impl Read<'_> {
    /// With the row that it peeks at.
    pub fn wanted(&self) -> Option<u64> {
        self.rows.map(|rows| rows.saturating_add(self.peeks.into()))
    }
}

/// What a read met, in the query's order.
pub(super) struct Met {
    pub rows: u64,
    pub ends: Option<[Position; 2]>,
    pub has_more: bool,
}

/// A read, and what is known of its page beforehand.
pub(super) struct Course<'a> {
    pub read: Read<'a>,
    /// The offset of the gap that it starts from, after its skip.
    gap: Option<u64>,
    /// Whether rows lie behind it, and ahead of it unless the read is to find that out.
    has_behind: bool,
    has_ahead: Option<bool>,
    total: Option<u64>,
}

impl<'a> Course<'a> {
    /// Whether the range can be read backwards from the last row, with no count.
    pub fn is_from_end(range: &Range, window: Window) -> bool {
        range.counts_from_end() && range.is_backward && window == Window::default()
    }

    /// `all` counts the rows with no regard to the window, if that is known.
    pub fn choose(range: &'a Range, window: Window, all: Option<u64>, is_deep: bool) -> Result<Self> {
        let total = all.map(|all| total_within(window, all));
        let course = match &range.from {
            Token::Row(position) => Self::beyond(position, range, window),
            _ if Self::is_from_end(range, window) => Self::from_end(range, total),
            _ => Self::at_offset(range, window, all, is_deep)?,
        };
        Ok(Self { total: total.filter(|_| range.with_total), ..course })
    }

    fn beyond(position: &'a Position, range: &Range, window: Window) -> Self {
        let (gap, room);
        if range.is_backward {
            gap = position.offset.map(|at| at.saturating_sub(range.skip));
            room = gap;
        } else {
            gap = position.offset.map(|at| at.saturating_add(range.skip).saturating_add(1));
            room = gap.zip(window.limit).map(|(gap, limit)| limit.saturating_sub(gap));
        }
        let read = Read {
            is_reversed: range.is_backward,
            from: Some(position),
            skip: range.skip,
            rows: range.rows.into_iter().chain(room).min(),
            peeks: room.zip(range.rows).is_none_or(|(room, rows)| room > rows),
        };
        Self { read, gap, has_behind: true, has_ahead: None, total: None }
    }

    fn from_end(range: &Range, total: Option<u64>) -> Self {
        let read = Read { is_reversed: true, from: None, skip: range.skip, rows: range.rows, peeks: true };
        let gap = total.map(|total| total.saturating_sub(range.skip));
        Self { read, gap, has_behind: range.skip > 0, has_ahead: None, total: None }
    }

    /// A deep page in the second half is nearer to the end.
    fn at_offset(range: &Range, window: Window, all: Option<u64>, is_deep: bool) -> Result<Self> {
        let total = all.map(|all| total_within(window, all));
        let span = range.span(window, total)?;
        let (first, has_before) = (span.within(window).offset, span.start > 0);
        let is_nearer = |(all, wanted): &(u64, u64)| is_deep && first > all / 2 && *wanted <= MOST_TURNED_ROWS;
        let Some((all, wanted)) = all.zip(span.rows).filter(is_nearer) else {
            let read = Read { is_reversed: false, from: None, skip: first, rows: span.rows, peeks: span.peeks };
            return Ok(Self { read, gap: Some(span.start), has_behind: has_before, has_ahead: None, total: None });
        };
        let rows = wanted.min(all.saturating_sub(first));
        let read = Read {
            is_reversed: true,
            from: None,
            skip: all.saturating_sub(first + rows),
            rows: Some(rows),
            peeks: false,
        };
        let end = span.start + rows;
        Ok(Self {
            read,
            gap: Some(end),
            has_behind: total.is_some_and(|total| end < total),
            has_ahead: Some(has_before),
            total: None,
        })
    }

    pub fn found(&self, met: Met, window: Window) -> Found {
        let has_ahead = self.has_ahead.unwrap_or(met.has_more);
        let (offset, has_before, has_after) = match self.read.is_reversed {
            true => (self.gap.map(|gap| gap.saturating_sub(met.rows)), has_ahead, self.has_behind),
            false => (self.gap, self.has_behind, has_ahead),
        };
        let offset = offset.or((!has_before).then_some(0));
        // Only under a LIMIT or OFFSET must a token know its row's place.
        let token = |position: Position, place: u64| {
            let offset = offset.filter(|_| window != Window::default()).map(|offset| offset + place);
            Token::Row(Position { offset, ..position })
        };
        let ends = met.ends.map(|[first, last]| [token(first, 0), token(last, met.rows.saturating_sub(1))]);
        Found { offset, total: self.total, ends, has_before, has_after }
    }
}
