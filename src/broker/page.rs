//! Pages that are held whole, as one reply.

use std::sync::Arc;

use async_trait::async_trait;

use super::range::Range;
use super::{Broker, JsonRows, Pace, PageRequest, Query, Request, Sink, Summary};
use crate::error::fail;
use crate::memory::Reservation;
use crate::page::token::{MAX_TOKEN_CHARS, Token};
use crate::row::Row;
use crate::settings::keys;
use crate::sql::Type;
use crate::{Column, Result};

const LEAST_TOKEN_LIMIT: usize = 1 << 20;

/// Some rows of a result, in its order.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub(crate) columns: Vec<Column>,
    /// The rows as JSON arrays, separated by a comma and a line break.
    pub(crate) json: Vec<u8>,
    pub(crate) len: u64,
    pub(crate) offset: Option<u64>,
    pub(crate) total: Option<u64>,
    pub(crate) next: Option<String>,
    pub(crate) previous: Option<String>,
    pub(crate) ends: Option<[String; 2]>,
    pub(crate) summary: Summary,
}

impl Page {
    /// The result's columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Each row, with its typed cells.
    pub fn typed_rows(&self) -> impl Iterator<Item = crate::Row> {
        let columns: Arc<[Column]> = self.columns.as_slice().into();
        self.rows().map(move |json| crate::Row { columns: columns.clone(), json: json.to_owned() })
    }

    /// Reads every row as [`Row::deserialize`](crate::Row::deserialize) does.
    pub fn deserialize<T: serde::de::DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.typed_rows().map(|row| row.deserialize()).collect()
    }

    /// Each row as a JSON array of its cells, as the HTTP API gives it.
    pub fn rows(&self) -> impl Iterator<Item = &str> {
        str::from_utf8(&self.json).unwrap_or_default().split_terminator(",\n")
    }

    /// The offset of the first row, where it is known.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// The number of rows in the whole result, if it was asked for or is stored.
    pub fn total(&self) -> Option<u64> {
        self.total
    }

    /// For [`PageRequest::after`]. Nothing on the last page.
    pub fn next_token(&self) -> Option<&str> {
        self.next.as_deref()
    }

    /// For [`PageRequest::before`]. Nothing on the first page.
    pub fn previous_token(&self) -> Option<&str> {
        self.previous.as_deref()
    }

    pub(crate) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.len > 0 {
            self.json.extend(b",\n");
        }
        write(&mut self.json);
        self.len += 1;
    }
}

impl Broker {
    /// A live page, for which nothing is kept.
    pub async fn page(&self, query: &Query, page: &PageRequest) -> Result<Page> {
        self.page_of(&self.accept(query)?, page).await
    }

    pub(crate) async fn page_of(&self, request: &Request, page: &PageRequest) -> Result<Page> {
        self.check_page_size(page.rows)?;
        let id = request.query_id();
        let range = Range::of(request, page)?;
        let is_backward = range.is_backward;
        let mut sink = self.page_sink(request);
        let (found, summary) = self.run(request, &range, Pace::Live, &mut sink).await?;
        let mut ends = found.ends.map(|ends| ends.map(|token| token.encode(id)));
        let most_chars = 3 * self.settings().number(keys::MAX_SQL_BYTES) as usize;
        if ends.iter().flatten().any(|token| token.len() > most_chars.clamp(LEAST_TOKEN_LIMIT, MAX_TOKEN_CHARS)) {
            // No request could bring such a token back.
            let Some(offset) = found.offset.filter(|_| summary.shape == "rows") else {
                fail!(TooLarge, "a row's sort keys are too long for a page token; order by the start of the long one");
            };
            ends = Some([offset, offset + sink.page.len - 1].map(|offset| Token::Offset(offset).encode(id)));
        }
        // An empty page lies beyond one end of the result, and leads back to that end.
        let token = |end: usize, beyond: Token, leads_back: bool| match &ends {
            Some(ends) => Some(ends[end].clone()),
            None => (leads_back && page.rows > 0).then(|| beyond.encode(id)),
        };
        let previous = token(0, Token::End, !is_backward).filter(|_| found.has_before);
        let next = token(1, Token::Start, is_backward).filter(|_| found.has_after);
        Ok(Page {
            columns: sink.rows.columns(),
            offset: found.offset,
            total: found.total,
            next,
            previous,
            ends,
            summary,
            ..sink.page
        })
    }

    /// The whole answer, if it fits in one reply.
    pub(crate) async fn answer(&self, request: &Request, offset: u64) -> Result<Page> {
        let mut sink = self.page_sink(request);
        let summary = self.stream(request, offset, Pace::Live, &mut sink).await?;
        Ok(Page { columns: sink.rows.columns(), summary, ..sink.page })
    }

    /// For a query that reads no table, and so need not be planned on them all.
    pub(crate) async fn answer_on_any_server(&self, query: &Query) -> Result<Page> {
        let mut outcome = Err(crate::ErrorKind::Settings.error("there are no shards"));
        for server in self.servers()?.iter() {
            outcome = self.answer(&self.accept(&query.clone().shards([&*server.name]))?, 0).await;
            if !outcome.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Unavailable) {
                break;
            }
        }
        outcome
    }

    pub(crate) fn default_page_rows(&self) -> u64 {
        self.settings().number(keys::PAGE_SIZE).min(self.settings().number(keys::MAX_PAGE_ROWS))
    }

    pub(crate) fn check_page_size(&self, rows: u64) -> Result<()> {
        let most = self.settings().number(keys::MAX_PAGE_ROWS);
        if rows > most {
            fail!(TooLarge, "a page of {rows} rows is over the limit of {most} ({})", keys::MAX_PAGE_ROWS);
        }
        Ok(())
    }

    fn page_sink(&self, request: &Request) -> PageSink {
        let [max_rows, max_bytes] = [keys::MAX_PAGE_ROWS, keys::MAX_PAGE_BYTES].map(|key| self.settings().number(key));
        PageSink {
            rows: JsonRows::new(request),
            page: Page::default(),
            memory: request.memory.clone(),
            charged_bytes: 0,
            max_rows,
            max_bytes,
        }
    }
}

struct PageSink {
    rows: JsonRows,
    page: Page,
    memory: Arc<Reservation>,
    charged_bytes: usize,
    max_rows: u64,
    max_bytes: u64,
}

#[async_trait]
impl Sink for PageSink {
    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.rows.begin(columns);
        Ok(())
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        const ADVICE: &str = "ask for fewer rows, or store the result with doPaginate=true";
        self.page.push_with(|out| self.rows.write(row, out));
        if self.page.len > self.max_rows {
            fail!(TooLarge, "the answer has more than {} rows ({}); {ADVICE}", self.max_rows, keys::MAX_PAGE_ROWS);
        }
        if self.page.json.len() as u64 > self.max_bytes {
            fail!(TooLarge, "the answer is over {} bytes ({}); {ADVICE}", self.max_bytes, keys::MAX_PAGE_BYTES);
        }
        // When the buffer grows, the old one and the copy together fill the new one's capacity.
        let grown = self.page.json.capacity() - std::mem::replace(&mut self.charged_bytes, self.page.json.capacity());
        if grown > 0 { self.memory.spend(grown as u64) } else { Ok(()) }
    }

    fn rewind(&mut self) -> bool {
        (self.page, self.charged_bytes) = Default::default();
        true
    }
}
