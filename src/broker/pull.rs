//! Serves a range of a join across shards by pulling the side that gives the order through it, a batch at a time.
//!
//! ```text
//! the next leading rows ──▶ the other sides' rows with their keys ──▶ joined on one shard ──▶ until the page is full
//! ```
//!
//! A token is that of the leading row. Where one can have several matches, a last key says which of them it was.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::TryStreamExt;

use super::attempt::Run;
use super::gather::{Collector, Gathered, slices};
use super::range::{Found, Range, total_within};
use super::sink::Sink;
use crate::error::fail;
use crate::page::token::{Position, Token};
use crate::plan::{Coordinator, Fetch, Lead, Matches, Rows, Window};
use crate::row::{Batch, Value};
use crate::settings::keys;
use crate::{ErrorKind, Result};

const LEAST_BATCH_ROWS: u64 = 32;
/// No more keys than this cut a fragment down.
const MOST_BATCH_ROWS: u64 = 5000;
/// The other side's filters are tried once this many leading rows have not been enough, and kept if they leave this few.
const ROWS_BEFORE_SIEVE: u64 = 1000;
const MOST_SIEVE_ROWS: u64 = 2000;
/// A statement for several shards repeats the values for each.
const MOST_SIEVE_VALUES: u64 = 8000;

/// A leading row, and which of its matches, from 1.
#[derive(Clone)]
struct Match {
    row: Position,
    nth: u64,
}

/// One pass over the join, in one direction.
struct Scan<'a> {
    run: &'a Run<'a>,
    coordinator: &'a Coordinator,
    lead: &'a Lead,
    sifted: Option<Rows>,
    /// The next batch of leading rows. Nothing once they have run out.
    next: Option<Range>,
    /// A match that a token named, and that the first batch starts with.
    resumed: Option<Match>,
    batch_rows: u64,
    most_batch_rows: u64,
    pulled_rows: u64,
    has_tried_sieve: bool,
    /// What the last batch took of the request's memory.
    held_bytes: AtomicU64,
}

struct Met {
    rows: u64,
    ends: Option<[Match; 2]>,
    has_more: bool,
}

/// For leading rows that should each have given one row.
pub(super) fn check_matched(lead: &Lead, leading_rows: u64, rows: u64) -> Result<()> {
    if lead.matches == Matches::One && rows != leading_rows {
        let declared = if lead.references.is_empty() {
            "the keys of the tables that it joins".to_owned()
        } else {
            format!("the references of {}", lead.references.join(", "))
        };
        let fault = if rows < leading_rows { "no row" } else { "several rows" };
        fail!(
            ShardsDiffer,
            "a value has {fault} on the other side of a join, against what is declared of {declared}; riffle check --data names it"
        );
    }
    Ok(())
}

impl Run<'_> {
    pub async fn count_pulled(&self, coordinator: &Coordinator) -> Result<u64> {
        let (mut scan, mut total) = (Scan::new(self, coordinator, Range::WHOLE, u64::MAX), 0);
        while let Some((rows, _)) = scan.next_batch().await? {
            total += self.count_answer(coordinator, &rows).await?;
        }
        Ok(total)
    }

    pub async fn pull(&self, coordinator: &Coordinator, range: &Range, sink: &mut dyn Sink) -> Result<Found> {
        let (window, is_windowed) = (self.request.window, self.request.window != Window::default());
        let is_by_key =
            !is_windowed && (matches!(range.from, Token::Row(_)) || (range.counts_from_end() && range.is_backward));
        let mut total = None;
        if range.with_total || (range.counts_from_end() && !is_by_key) {
            total = Some(total_within(window, self.count_pulled(coordinator).await?));
        }
        let mut found =
            Found { total: total.filter(|_| range.with_total), has_before: true, has_after: true, ..Found::default() };
        let met = if is_by_key {
            let start = Range { from: range.from.clone(), is_backward: range.is_backward, ..Range::WHOLE };
            let met = Scan::new(self, coordinator, start, wanted(range.skip, range.rows))
                .read(range.skip, range.rows, true, sink)
                .await?;
            *(if range.is_backward { &mut found.has_before } else { &mut found.has_after }) = met.has_more;
            if range.counts_from_end() {
                found.has_after = range.skip > 0;
                found.offset = total.map(|total| total.saturating_sub(range.skip + met.rows));
            }
            found.offset = found.offset.or((!found.has_before).then_some(0));
            met
        } else {
            // Within the query's own LIMIT and OFFSET, only a count from the start says where the window ends.
            let from = match &range.from {
                Token::Row(Position { offset: Some(offset), .. }) => Token::Offset(*offset),
                other => other.clone(),
            };
            let span = Range { from, ..range.clone() }.span(window, total)?;
            let (mut skip, mut start) = (span.within(window).offset, Range::WHOLE);
            if !coordinator.gather.is_pulled() {
                start.skip = std::mem::take(&mut skip);
            }
            let met = Scan::new(self, coordinator, start, wanted(skip, span.rows))
                .read(skip, span.rows, span.peeks, sink)
                .await?;
            (found.offset, found.has_before, found.has_after) =
                (Some(span.start), span.start > 0, span.peeks && met.has_more);
            met
        };
        let has_several = coordinator.gather.lead.as_ref().is_some_and(|lead| lead.matches == Matches::Any);
        let token = |Match { row, nth }, place: u64| {
            let key = row.key.iter().cloned().chain(has_several.then_some(Value::Int(nth as i64))).collect();
            Token::Row(Position { key, offset: found.offset.filter(|_| is_windowed).map(|first| first + place), ..row })
        };
        found.ends = met.ends.map(|[first, last]| [token(first, 0), token(last, met.rows - 1)]);
        Ok(found)
    }
}

fn wanted(skip: u64, rows: Option<u64>) -> u64 {
    skip.saturating_add(rows.unwrap_or(u64::MAX))
}

impl<'a> Scan<'a> {
    fn new(run: &'a Run<'a>, coordinator: &'a Coordinator, mut start: Range, wanted: u64) -> Self {
        let (lead, mut resumed) = (coordinator.gather.lead.as_ref().expect("only a led plan is pulled"), None);
        if let (Matches::Any, Token::Row(row)) = (lead.matches, &mut start.from)
            && let [key @ .., Value::Int(nth)] = &row.key.clone()[..]
        {
            (row.key, start.is_inclusive) = (key.into(), true);
            resumed = Some(Match { row: row.clone(), nth: *nth as u64 });
        }
        let share =
            run.snapshot.broker.settings().number(keys::MAX_GATHER_ROWS) / coordinator.gather.fragments.len() as u64;
        let most_batch_rows = share.clamp(1, MOST_BATCH_ROWS);
        // Where no row is dropped, none is read in vain.
        let guess = if lead.matches == Matches::One { wanted } else { wanted.saturating_mul(2).max(LEAST_BATCH_ROWS) };
        let batch_rows = guess.clamp(1, most_batch_rows);
        Self {
            run,
            coordinator,
            lead,
            sifted: None,
            next: Some(start),
            resumed,
            batch_rows,
            most_batch_rows,
            pulled_rows: 0,
            has_tried_sieve: false,
            held_bytes: 0.into(),
        }
    }

    /// The fragments of the next batch, ready on the coordinator, and the positions of its leading rows.
    async fn next_batch(&mut self) -> Result<Option<(Gathered, Vec<Position>)>> {
        let Some(range) = self.next.take() else { return Ok(None) };
        let (run, gather) = (self.run, &self.coordinator.gather);
        if self.pulled_rows > 0 {
            run.leave_stages(gather).await?;
        }
        if self.pulled_rows >= ROWS_BEFORE_SIEVE && !std::mem::replace(&mut self.has_tried_sieve, true) {
            self.sifted = self.sift().await?;
        }
        loop {
            match self.fetch(&Range { rows: Some(self.batch_rows), ..range.clone() }).await {
                Err(error) if error.kind() == ErrorKind::TooLarge && self.batch_rows > 1 => {
                    self.most_batch_rows = self.batch_rows / 2;
                    self.batch_rows = self.most_batch_rows;
                }
                Err(error) => return Err(run.with_advice(error, run.prepared.plan.reason)),
                Ok((rows, positions, found)) => {
                    let (has_more, last) = if range.is_backward {
                        (found.has_before, positions.first())
                    } else {
                        (found.has_after, positions.last())
                    };
                    let from = last.filter(|_| has_more).cloned().map(Token::Row);
                    self.next = from.map(|from| Range { from, is_backward: range.is_backward, ..Range::WHOLE });
                    self.pulled_rows += positions.len() as u64;
                    self.batch_rows = self.batch_rows.saturating_mul(4).min(self.most_batch_rows);
                    run.stage(gather, &rows).await?;
                    return Ok(Some((rows, positions)));
                }
            }
        }
    }

    fn leading(&self) -> &Rows {
        match (&self.sifted, &self.coordinator.gather.fragments[0].fetch) {
            (Some(sifted), _) => sifted,
            (None, Fetch::Leading(rows)) => rows,
            (None, _) => unreachable!("a led plan starts with its leading fragment"),
        }
    }

    async fn fetch(&self, range: &Range) -> Result<(Gathered, Vec<Position>, Found)> {
        let (run, gather, budget) = (self.run, &self.coordinator.gather, self.run.budget(u64::MAX));
        run.request.memory.refund(self.held_bytes.load(Relaxed));
        let fetched = async {
            let mut collector = Collector::new(&budget, &gather.fragments[0]);
            collector.positions = Some(Vec::new());
            // Only a jump can use what earlier requests learnt, and those had no sieve.
            let found = run.rows(self.leading(), Window::default(), range, range.skip > 0, &mut collector).await?;
            let positions = collector.positions.take().unwrap_or_default();
            let leading = vec![collector.finish(run, &gather.fragments[0])?];
            Ok((run.gather_rest(gather, leading, &budget).await?, positions, found))
        }
        .await;
        self.held_bytes.store(budget.held_bytes(), Relaxed);
        fetched
    }

    /// The leading rows that can find a match, if the other side's filters leave few keys.
    async fn sift(&self) -> Result<Option<Rows>> {
        let (run, Some(sieve)) = (self.run, &self.coordinator.sieve) else { return Ok(None) };
        let shards = run.members(&self.leading().audience).iter().map(Vec::len).max().unwrap_or(1).max(1) as u64;
        let most = MOST_SIEVE_ROWS.min(MOST_SIEVE_VALUES / shards);
        let rows = match run.gather_rest(&sieve.values.gather, Gathered::new(), &run.budget(most)).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => return Ok(None),
            rows => rows?,
        };
        run.stage(&sieve.values.gather, &rows).await?;
        let values = run.values(&sieve.values, &rows).await?;
        Ok((values.len() as u64 <= most).then(|| sieve.sifted(&run.inputs, self.leading(), values)).flatten())
    }

    /// Passes over `skip` rows, and gives the sink `take`, in the query's order. With `peeks`, it looks for one more.
    async fn read(mut self, mut skip: u64, take: Option<u64>, peeks: bool, sink: &mut dyn Sink) -> Result<Met> {
        let (run, coordinator) = (self.run, self.coordinator);
        let (is_reversed, selection) =
            (self.next.as_ref().is_some_and(|next| next.is_backward), sink.selection(coordinator.output_types.len()));
        let (mut met, mut held, mut has_begun) =
            (Met { rows: 0, ends: None, has_more: false }, Batch::default(), false);
        while !met.has_more
            && (peeks || take != Some(met.rows))
            && let Some((rows, positions)) = self.next_batch().await?
        {
            let resumed = self.resumed.take();
            if skip >= positions.len() as u64 / 2 && skip > 0 && resumed.is_none() {
                let count = run.count_answer(coordinator, &rows).await?;
                if count <= skip {
                    skip -= count;
                    continue;
                }
            }
            let statement = coordinator.select_matches(&run.inputs, &slices(&rows), &selection, is_reversed);
            let (mut answer, mut read) = (run.coordinating_session().stream(statement), 0);
            let first_place = if is_reversed { positions.len() } else { 1 };
            while !met.has_more
                && let Some(batch) = answer.try_next().await?
            {
                if !std::mem::replace(&mut has_begun, true) {
                    sink.begin(&run.prepared.columns).await?;
                }
                read += batch.len() as u64;
                let mut ends: Option<[(u64, u64); 2]> = None;
                for row in batch.rows() {
                    let [place, nth] =
                        [0, 1].map(|after| row.get(selection.len() + after).integer().unwrap_or(1) as u64);
                    let was_served = resumed.as_ref().is_some_and(|token| {
                        let own = &positions[place as usize - 1];
                        let is_its_row =
                            place as usize == first_place && own.key == token.row.key && own.shard == token.row.shard;
                        is_its_row && if is_reversed { nth >= token.nth } else { nth <= token.nth }
                    });
                    match () {
                        () if was_served => {}
                        () if skip > 0 => skip -= 1,
                        () if take == Some(met.rows) => met.has_more = true,
                        () => {
                            met.rows += 1;
                            ends = Some([ends.map_or((place, nth), |[first, _]| first), (place, nth)]);
                            if is_reversed { held.push_row(row.cells()) } else { sink.push(row)? }
                        }
                    }
                }
                if let Some(ends) = ends {
                    let [first, last] =
                        ends.map(|(place, nth)| Match { row: positions[place as usize - 1].clone(), nth });
                    met.ends = Some([met.ends.map_or(first, |[first, _]| first), last]);
                }
                run.check_turned(&held)?;
                sink.flush().await?;
            }
            if !met.has_more {
                check_matched(self.lead, positions.len() as u64, read)?;
            }
        }
        if !has_begun {
            sink.begin(&run.prepared.columns).await?;
        }
        if is_reversed {
            held.rows().rev().try_for_each(|row| sink.push(row))?;
            sink.flush().await?;
            met.ends.iter_mut().for_each(|ends| ends.reverse());
        }
        Ok(met)
    }
}
