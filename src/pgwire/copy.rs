//! `COPY ... TO STDOUT`, as text, CSV or binary.

use bytes::BytesMut;
use pgwire::messages::copy::{CopyDone, CopyOutResponse};
use sqlparser::tokenizer::Token;

use super::refusal;
use super::rows::{DataRows, Formats, frame};
use super::session::Session;
use crate::Result;
use crate::broker::Encoding;
use crate::error::fail;
use crate::plan::{Form, Selection};
use crate::row::{Cell, Row};
use crate::sql::Type;
use crate::wire::{Rows, Words, items};

/// The signature, no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";

/// COPY leaves out generated columns, and the rows of tables that inherit.
const TABLE_QUERY: &str = "SELECT (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_catalog.pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
    CASE WHEN relkind = 'r' AND relhassubclass THEN 'ONLY' END FROM pg_catalog.pg_class c WHERE oid = $1::text::regclass";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CopyOut {
    source: Source,
    options: Options,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    Query(String),
    Table { name: String, columns: Option<String> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Format {
    #[default]
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Options {
    format: Format,
    has_header: bool,
    delimiter: Option<u8>,
    null: Option<String>,
    quote: Option<u8>,
    escape: Option<u8>,
    /// The columns whose values are always quoted. None named means all.
    force_quote: Option<Vec<String>>,
}

impl CopyOut {
    /// Reads what follows the word COPY.
    pub fn read(words: &mut Words<'_>) -> Result<Self> {
        let source = match words.parenthesised() {
            Some(mut query) => Source::Query(query.remainder()?),
            None => {
                let mut table = words.until(&["to", "from"]);
                let name = table.rest.split(|lexeme| lexeme.token == Token::LParen).next().unwrap_or_default();
                table.rest = &table.rest[name.len()..];
                let columns = table.parenthesised().map(|mut columns| columns.remainder()).transpose()?;
                table.expect_end()?;
                Source::Table { name: table.with(name).remainder()?, columns }
            }
        };
        if words.take("from") {
            fail!(NotReadOnly, "COPY FROM is refused: Riffle only reads");
        }
        words.expect("to")?;
        if !words.take("stdout") {
            fail!(Unsupported, "COPY writes only TO STDOUT here; psql's \\copy saves that in a file");
        }
        words.take("with");
        let (mut options, mut listed) = (Options::default(), words.parenthesised());
        let listed = listed.as_mut().unwrap_or(words);
        while !listed.rest.is_empty() {
            options.read_one(listed)?;
            listed.take(",");
        }
        options.check().map(|()| Self { source, options })
    }
}

impl Options {
    /// Takes both today's spelling and the one without parentheses.
    fn read_one(&mut self, words: &mut Words<'_>) -> Result<()> {
        let before = *words;
        let name = if words.take("force quote") { "force_quote".to_owned() } else { words.value()? };
        words.take("as");
        let mut byte = || match words.value()?.as_bytes() {
            [byte] => Ok(Some(*byte)),
            _ => Err(refusal("0A000", format_args!("COPY {name} must be a single one-byte character"))),
        };
        match name.as_str() {
            "delimiter" => self.delimiter = byte()?,
            "quote" => self.quote = byte()?,
            "escape" => self.escape = byte()?,
            "null" => self.null = Some(words.value()?),
            "format" | "csv" | "binary" => {
                self.format = match if name == "format" { words.value()? } else { name }.as_str() {
                    "text" => Format::Text,
                    "csv" => Format::Csv,
                    "binary" => Format::Binary,
                    other => return Err(refusal("22023", format_args!("COPY format \"{other}\" not recognized"))),
                }
            }
            "header" => {
                self.has_header = !words.take_any(&["false", "off", "0", "'false'", "'off'"]);
                words.take_any(&["true", "on", "1", "'true'", "'on'"]);
            }
            "force_quote" if words.take("*") => self.force_quote = Some(Vec::new()),
            "force_quote" => {
                let names = words
                    .parenthesised()
                    .unwrap_or_else(|| words.until(&["header", "quote", "escape", "null", "delimiter"]));
                self.force_quote = Some(items(names.rest).map(|name| names.with(name).value()).collect::<Result<_>>()?);
            }
            "encoding" if words.value()?.to_lowercase().replace('-', "") == "utf8" => {}
            "encoding" => fail!(Unsupported, "COPY writes only UTF8 here"),
            _ => return Err(before.syntax_error()),
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let (delimiter, null, is_csv) = (self.delimiter(), self.null(), self.format == Format::Csv);
        let problem = if self.format == Format::Binary
            && (self.has_header || self.delimiter.is_some() || self.null.is_some())
        {
            "a binary COPY has no header, delimiter or null string"
        } else if !is_csv && (self.quote.is_some() || self.escape.is_some() || self.force_quote.is_some()) {
            "COPY has quotes and escapes only in CSV"
        } else if b"\r\n".contains(&delimiter)
            || if is_csv {
                delimiter == self.quote()
            } else {
                matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9')
            }
        {
            "COPY cannot use that delimiter"
        } else if null.iter().any(|byte| [delimiter, b'\r', b'\n'].contains(byte) || (is_csv && *byte == self.quote()))
        {
            "COPY's null string cannot hold a delimiter, a quote or a line break"
        } else {
            return Ok(());
        };
        Err(refusal("22023", problem))
    }

    fn delimiter(&self) -> u8 {
        self.delimiter.unwrap_or(if self.format == Format::Csv { b',' } else { b'\t' })
    }

    fn null(&self) -> &[u8] {
        self.null.as_deref().unwrap_or(if self.format == Format::Csv { "" } else { "\\N" }).as_bytes()
    }

    fn quote(&self) -> u8 {
        self.quote.unwrap_or(b'"')
    }

    /// Each cell comes with whether it must be quoted.
    fn write_line<'a>(&self, cells: impl ExactSizeIterator<Item = (Cell<'a>, bool)>, out: &mut Vec<u8>) {
        let (mut text, is_alone) = (Vec::new(), cells.len() == 1);
        for (index, (cell, is_forced)) in cells.enumerate() {
            out.extend((index > 0).then(|| self.delimiter()));
            text.clear();
            cell.write_text(&mut text);
            match self.format {
                _ if cell.is_null() => out.extend(self.null()),
                // Alone on a line, that would end the data.
                Format::Csv => self.write_csv(&text, is_forced || (is_alone && text == b"\\."), out),
                Format::Text | Format::Binary => self.write_escaped(&text, out),
            }
        }
        out.push(b'\n');
    }

    fn write_csv(&self, text: &[u8], is_forced: bool, out: &mut Vec<u8>) {
        let (quote, escape) = (self.quote(), self.escape.unwrap_or(self.quote()));
        let special = [self.delimiter(), quote, b'\n', b'\r'];
        if !is_forced && text != self.null() && !text.iter().any(|byte| special.contains(byte)) {
            return out.extend(text);
        }
        out.push(quote);
        text.iter()
            .for_each(|byte| out.extend([quote, escape].contains(byte).then_some(escape).into_iter().chain([*byte])));
        out.push(quote);
    }

    fn write_escaped(&self, text: &[u8], out: &mut Vec<u8>) {
        for byte in text.iter().copied() {
            match byte {
                8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                _ if byte == b'\\' || byte == self.delimiter() => out.extend([b'\\', byte]),
                _ => out.push(byte),
            }
        }
    }
}

/// Text or CSV, with whether each column is always quoted.
struct Lines(Options, Vec<bool>);

impl Encoding for Lines {
    fn selection(&self, width: usize) -> Selection {
        (0..width).map(|index| (index, Form::Text)).collect()
    }

    fn begin(&mut self, columns: &[Type]) -> Result<()> {
        let forced = self.0.force_quote.as_ref();
        if let Some(name) = forced.into_iter().flatten().find(|name| columns.iter().all(|ty| ty.column.name != **name))
        {
            fail!(UnknownColumn, "column \"{name}\" does not exist");
        }
        let is_forced = |ty: &Type| forced.is_some_and(|names| names.is_empty() || names.contains(&ty.column.name));
        self.1 = columns.iter().map(is_forced).collect();
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.0.write_line(row.cells().zip(self.1.iter().copied()), out);
        Ok(())
    }
}

impl Session<'_> {
    /// Sends all of the data, and gives the number of rows.
    pub async fn copy_out(&mut self, CopyOut { source, options }: &CopyOut) -> Result<u64> {
        let sql = match source {
            Source::Query(sql) => sql.clone(),
            Source::Table { name, columns } => {
                let found = self.ask(self.state.current.query(TABLE_QUERY).param(name.as_str())).await?.concat();
                let [all, only] = [0, 1].map(|at| found.get(at).cloned().flatten().unwrap_or_default());
                format!("SELECT {} FROM {only} {name}", columns.as_ref().unwrap_or(&all))
            }
        };
        let (request, broker, is_binary) =
            (self.request(&sql, &[], &[]).await?, self.broker(), options.format == Format::Binary);
        let mut rows = match is_binary {
            true => {
                Rows::of_query(broker, request, DataRows::new(Formats(vec![1]), self.is_one_server()), false).await?
            }
            false => Rows::of_query(broker, request, Lines(options.clone(), Vec::new()), false).await?,
        };
        let width = rows.columns.len();
        self.link.send(CopyOutResponse::new(is_binary.into(), width as i16, vec![is_binary.into(); width]));
        if options.has_header {
            let mut header = Vec::new();
            options
                .write_line(rows.columns.iter().map(|ty| (Cell::Text(ty.column.name.as_bytes()), false)), &mut header);
            frame(b'd', &header, &mut self.link.outbox.unsent);
        }
        // Some readers expect the header in one message with what follows it.
        let mut header = is_binary.then_some(BINARY_HEADER);
        let mut send = |data: &[u8], out: &mut BytesMut| match header.take() {
            Some(header) => frame(b'd', &[header, data].concat(), out),
            None => frame(b'd', data, out),
        };
        let count = rows.send(&mut self.link.outbox, u64::MAX, &mut send).await?;
        if is_binary {
            send(BINARY_TRAILER, &mut self.link.outbox.unsent);
        }
        self.link.send(CopyDone::new());
        Ok(count)
    }
}
