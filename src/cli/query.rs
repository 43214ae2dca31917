//! `riffle query`.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, IsTerminal, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use clap::Args;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output::{Output, unwritten};
use super::{ParamArgs, ShardArgs, start_logging, table};
use crate::broker::{JsonRows, Pace, Request, Sink};
use crate::error::fail;
use crate::export::{Encoder, Format};
use crate::listen::Signals;
use crate::row::Row;
use crate::sql::{Dialect, Type};
use crate::{Broker, ErrorKind, PageRequest, Query, Result, Strategy};

const FORMATS: [&str; 6] = ["table", "csv", "csv-safe", "jsonl", "parquet", "arrow"];
const QUIET_TIME: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(super) struct QueryCommand {
    /// The query, or - to read it from standard input
    #[arg(allow_hyphen_values = true, value_parser = not_a_flag)]
    sql: String,
    #[command(flatten)]
    shards: ShardArgs,
    #[command(flatten)]
    params: ParamArgs,
    /// Rows to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,
    /// The page size [default: the setting pinot.broker.query.page.size]
    #[arg(long, value_name = "N")]
    rows: Option<u64>,
    /// Every row from the offset on, streamed
    #[arg(long, conflicts_with = "rows")]
    all: bool,
    /// How to reach the offset: auto, merge, lookup-twice or seek
    #[arg(long, value_name = "S")]
    strategy: Option<Strategy>,
    /// [default: by the output's extension; else table on a terminal, and csv elsewhere]
    #[arg(long, value_parser = FORMATS, ignore_case = true)]
    format: Option<String>,
    /// A file, which appears whole or not at all
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl QueryCommand {
    pub async fn run(self) -> Result<()> {
        let settings = self.shards.load_without_store()?;
        start_logging(&settings, "warn");
        let (format, broker) = (self.format()?, Broker::new(&settings).await?);
        let sql = match self.sql.as_str() {
            "-" => std::io::read_to_string(std::io::stdin())
                .map_err(|error| ErrorKind::BadRequest.error(error).at("standard input"))?,
            sql => sql.to_owned(),
        };
        let request =
            broker.accept(&Query { params: self.params.values(), strategy: self.strategy, ..Query::new(sql) })?;
        let (mut output, progress) = (Output::open(self.output.as_deref())?, ProgressBar::hidden());
        // Rows and a progress bar would garble each other on one terminal.
        let may_show = self.output.is_some() || !std::io::stdout().is_terminal() || !self.all || format.is_none();
        let mut signals = Signals::listen()?;
        let outcome = tokio::select! {
            outcome = self.write(&broker, &request, format, &mut output, &progress) => outcome,
            never = show_when_slow(&progress), if may_show => never,
            () = signals.next() => Err(ErrorKind::Cancelled.error("interrupted")),
        };
        progress.finish_and_clear();
        broker.stop_statements().await;
        match outcome {
            Err(_) if output.is_closed => Ok(()),
            outcome => outcome.and_then(|()| output.finish()),
        }
    }

    /// Nothing for a table.
    fn format(&self) -> Result<Option<Format>> {
        let is_terminal = self.output.is_none() && std::io::stdout().is_terminal();
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let unknown = |_| ErrorKind::BadRequest.error("the output's extension names no format; give --format");
        let format = match &self.format {
            Some(name) if name.eq_ignore_ascii_case("table") => None,
            Some(name) => Some(name.parse()?),
            None => extension.map(str::parse).transpose().map_err(unknown)?.or((!is_terminal).then_some(Format::Csv)),
        };
        if is_terminal && format.is_some_and(Format::is_typed) {
            fail!(BadRequest, "that format is binary: give --output FILE, or redirect the output");
        }
        Ok(format)
    }

    async fn write(
        &self,
        broker: &Broker,
        request: &Request,
        format: Option<Format>,
        output: &mut Output,
        progress: &ProgressBar,
    ) -> Result<()> {
        if let Some(format) = format.filter(|_| self.all) {
            // SQLite's types are known only when every row has been seen.
            let is_spooled = format.is_typed() && broker.dialect() == Dialect::Sqlite;
            let spool = is_spooled.then(tempfile::tempfile).transpose().map_err(unwritten)?.map(BufWriter::new);
            let mut sink = Exporting {
                rows: JsonRows::new(request),
                format,
                encoder: None,
                spool,
                json: Vec::new(),
                output,
                progress,
            };
            broker.stream(request, self.offset, Pace::Long, &mut sink).await?;
            return sink.finish();
        }
        let rows = self.rows.unwrap_or(broker.default_page_rows());
        let page = match self.all {
            true => broker.answer(request, self.offset).await?,
            false => broker.page_of(request, &PageRequest::first(rows).offset(self.offset)).await?,
        };
        progress.finish_and_clear();
        match format {
            Some(format) => {
                let mut encoder = Encoder::new(format, page.columns())?;
                page.rows().try_for_each(|row| encoder.push_row(row.as_bytes()))?;
                output.write(&encoder.finish()?)?;
            }
            None => output.write(table::render(page.columns(), page.rows()).as_bytes())?,
        }
        if page.next_token().is_some() && (self.rows.is_none() || std::io::stderr().is_terminal()) {
            eprintln!("There are more rows: add --offset {}, or --all.", self.offset + page.len);
        }
        Ok(())
    }
}

/// SQL may start with a `--` comment, but a misspelt flag is no query.
fn not_a_flag(sql: &str) -> Result<String, &'static str> {
    if sql.starts_with("--") && !sql.contains('\n') { Err("there is no such flag") } else { Ok(sql.to_owned()) }
}

async fn show_when_slow(progress: &ProgressBar) -> Result<()> {
    tokio::time::sleep(QUIET_TIME).await;
    progress.set_style(
        ProgressStyle::with_template("{spinner} {elapsed} {human_pos} rows").expect("the template is valid"),
    );
    progress.set_draw_target(ProgressDrawTarget::stderr());
    progress.enable_steady_tick(Duration::from_millis(100));
    std::future::pending().await
}

struct Exporting<'a> {
    rows: JsonRows,
    format: Format,
    encoder: Option<Encoder>,
    /// Holds the rows, a line each, while there can be no encoder yet.
    spool: Option<BufWriter<File>>,
    json: Vec<u8>,
    output: &'a mut Output,
    progress: &'a ProgressBar,
}

#[async_trait]
impl Sink for Exporting<'_> {
    async fn begin(&mut self, columns: &[Type]) -> Result<()> {
        self.rows.begin(columns);
        self.encoder = self.spool.is_none().then(|| Encoder::new(self.format, &self.rows.columns())).transpose()?;
        Ok(())
    }

    fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.json.clear();
        self.rows.write(row, &mut self.json);
        self.progress.inc(1);
        self.spool
            .iter_mut()
            .try_for_each(|spool| spool.write_all(&self.json).and_then(|()| spool.write_all(b"\n")))
            .map_err(unwritten)?;
        self.encoder.iter_mut().try_for_each(|encoder| encoder.push_row(&self.json))
    }

    async fn flush(&mut self) -> Result<()> {
        self.encoder.iter_mut().try_for_each(|encoder| self.output.write(&encoder.take()))
    }
}

impl Exporting<'_> {
    fn finish(self) -> Result<()> {
        let mut encoder = self.encoder.map_or_else(|| Encoder::new(self.format, &self.rows.columns()), Ok)?;
        if let Some(spool) = self.spool {
            let mut file = spool.into_inner().map_err(|refusal| unwritten(refusal.into_error()))?;
            file.rewind().map_err(unwritten)?;
            for row in BufReader::new(file).split(b'\n') {
                encoder.push_row(&row.map_err(unwritten)?)?;
                self.output.write(&encoder.take())?;
            }
        }
        self.output.write(&encoder.finish()?)
    }
}
