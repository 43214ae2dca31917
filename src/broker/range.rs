//! Which rows of a result are wanted, and what was found around them.

use super::query::Anchor;
use super::{PageRequest, Request};
use crate::Result;
use crate::error::fail;
use crate::page::token::Token;
use crate::plan::Window;

/// Counted within the query's own LIMIT and OFFSET.
#[derive(Clone, Debug)]
pub(super) struct Range {
    pub from: Token,
    /// The rows lie before `from`, not after it.
    pub is_backward: bool,
    /// The token's own row is the first.
    pub is_inclusive: bool,
    pub skip: u64,
    /// Nothing for the whole answer, which needs no tokens.
    pub rows: Option<u64>,
    pub with_total: bool,
    /// Other requests will ask for the rows around it.
    pub is_page: bool,
}

/// A range as plain offsets.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u64,
    pub rows: Option<u64>,
    /// One more row is read, to learn whether the page is the last.
    pub peeks: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Found {
    pub offset: Option<u64>,
    pub total: Option<u64>,
    /// The tokens of the first and last rows.
    pub ends: Option<[Token; 2]>,
    pub has_before: bool,
    pub has_after: bool,
}

impl Range {
    pub const WHOLE: Self = Self {
        from: Token::Start,
        is_backward: false,
        is_inclusive: false,
        skip: 0,
        rows: None,
        with_total: false,
        is_page: false,
    };

    pub fn of(request: &Request, page: &PageRequest) -> Result<Self> {
        let (from, is_backward) = match &page.anchor {
            Anchor::Start => (Token::Start, false),
            Anchor::End => (Token::End, true),
            Anchor::After(token) => (Token::decode(token, request.query_id())?, false),
            Anchor::Before(token) => (Token::decode(token, request.query_id())?, true),
        };
        let skip = page.offset.min(i64::MAX as u64);
        Ok(Self {
            from,
            is_backward,
            is_inclusive: false,
            skip,
            rows: Some(page.rows),
            with_total: page.with_total,
            is_page: true,
        })
    }

    pub fn counts_from_end(&self) -> bool {
        self.from == Token::End
    }

    /// `total` must be known if the range counts from the end.
    pub fn span(&self, window: Window, total: Option<u64>) -> Result<Span> {
        let gap = match self.from {
            Token::Start => 0,
            Token::End => total.unwrap_or(0),
            Token::Offset(offset) => offset.saturating_add((!self.is_backward).into()),
            Token::Row(_) => {
                fail!(BadRequest, "the page token no longer fits this query, whose tables have changed; start again")
            }
        };
        let (start, rows) = if self.is_backward {
            let end = gap.saturating_sub(self.skip);
            let start = end.saturating_sub(self.rows.unwrap_or(u64::MAX));
            (start, Some(end - start))
        } else {
            (gap.saturating_add(self.skip), self.rows)
        };
        let room = window.limit.map(|limit| limit.saturating_sub(start));
        let peeks = self.rows.is_some() && room.zip(rows).is_none_or(|(room, rows)| room > rows);
        Ok(Span { start, rows: rows.into_iter().chain(room).min(), peeks })
    }
}

impl Span {
    /// The rows to ask for, from the start of the unlimited result.
    pub fn within(self, window: Window) -> Window {
        let offset = window.offset.saturating_add(self.start).min(i64::MAX as u64);
        Window { offset, limit: self.rows.map(|rows| rows.saturating_add(self.peeks.into())) }
    }

    /// `read` counts the row that was only peeked at.
    pub fn found(self, read: u64, total: Option<u64>) -> Found {
        let shown = read.min(self.rows.unwrap_or(u64::MAX));
        let ends = (shown > 0).then(|| [Token::Offset(self.start), Token::Offset(self.start + shown - 1)]);
        Found { offset: Some(self.start), total, ends, has_before: self.start > 0, has_after: read > shown }
    }
}

/// How many of a query's rows its own LIMIT and OFFSET keep.
pub(super) fn total_within(window: Window, total: u64) -> u64 {
    total.saturating_sub(window.offset).min(window.limit.unwrap_or(u64::MAX))
}
