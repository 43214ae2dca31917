//! Moves an index's changes into its counts.
//!
//! A fold is worked out in a snapshot that locks nothing, and written in one short transaction. That begins by checking
//! that no other fold came in between, so any number may run at once, and any may be killed.

use std::collections::HashSet;

use super::{Index, LOST, Status, counted};
use crate::Result;
use crate::audit::Progress;
use crate::error::fail;
use crate::page::{BLOCK_MARKS, BLOCK_ROWS, MARK_ROWS};
use crate::plan::{Gap, Inputs, Tallied, Tally};
use crate::row::{Batch, Value};
use crate::shard::{LOCK_NOT_AVAILABLE, PositionSql, Session, Writer};
use crate::sql::Statement;

const MARKS_PER_WALK: u64 = 4096;
const ROWS_PER_STATEMENT: usize = 200;
const IDS_PER_STATEMENT: usize = 1000;
/// After a fold of so many changes or marks, a table's size and statistics are out of date.
const LARGE_FOLD: usize = 2000;

/// What a fold is to write.
#[derive(Default)]
pub(super) struct Fold {
    folds: i64,
    /// Nothing if the index has missed writes. Its changes are then only thrown away.
    total: Option<i64>,
    change_ids: Batch,
    removed: Vec<i64>,
    added: Vec<Block>,
    /// Ids and rows.
    marks: Vec<[i64; 2]>,
    /// Ids, rows before and rows.
    blocks: Vec<[i64; 3]>,
}

struct Block {
    id: i64,
    before: i64,
    /// Keys, and the rows since the mark before.
    marks: Vec<(Vec<Value>, i64)>,
}

pub(super) struct Folder<'a> {
    pub inputs: &'a Inputs,
    pub sql: &'static dyn PositionSql,
    pub index: &'a Index,
    pub progress: &'a dyn Progress,
}

impl Fold {
    pub fn is_lost(&self) -> bool {
        self.total.is_none()
    }
}

/// Ties cannot be split, so a mark is tried again only when it has doubled.
fn has_outgrown(old: i64, new: i64) -> bool {
    new >= 2 * MARK_ROWS as i64 && new.ilog2() > old.max(1).ilog2()
}

impl Folder<'_> {
    fn tally(&self) -> Tally<'_> {
        self.index.tally(self.inputs, None)
    }

    /// `status` is of the session's snapshot.
    pub async fn work_out(&self, session: &Session, status: &Status) -> Result<Fold> {
        let counts = if status.is_sealed { self.counts(session, status).await? } else { None };
        let ids =
            format!("SELECT {} FROM {}", self.sql.change_id(), self.index.name.part(self.inputs.dialect(), "_changes"));
        Ok(Fold {
            folds: status.folds,
            change_ids: session.fetch(Statement::new(ids, [])).await?,
            ..counts.unwrap_or_default()
        })
    }

    /// Nothing if they do not add up.
    async fn counts(&self, session: &Session, status: &Status) -> Result<Option<Fold>> {
        let tally = self.tally();
        let total = match status.folded {
            Some(folded) => folded + status.changed,
            None => counted(&session.fetch(tally.count(None, None)).await?),
        };
        let blocks = Tallied::read(&session.fetch(tally.all_blocks()).await?);
        // Each block's end and then the table's. The rows after the last block are treated as one more.
        let ends: Vec<i64> = blocks.iter().map(|block| block.folded + block.changed).chain([total]).collect();
        let start = |at: usize| at.checked_sub(1).map_or(0, |last| ends[last]);
        let is_changed = |at: &usize| blocks[*at].changes > at.checked_sub(1).map_or(0, |last| blocks[last].changes);
        let changed: Vec<i64> = (0..blocks.len()).filter(is_changed).map(|at| blocks[at].block).collect();
        let marks = if changed.is_empty() {
            Vec::new()
        } else {
            Tallied::read(&session.fetch(tally.marks_of(&changed)).await?)
        };
        let earlier = [0].into_iter().chain(marks.iter().map(|mark| mark.changed));
        let weighed: Vec<(&Tallied, i64)> =
            marks.iter().zip(earlier).map(|(mark, earlier)| (mark, mark.rows + mark.changed - earlier)).collect();
        if weighed.iter().any(|(_, rows)| *rows < 0) || (0..ends.len()).any(|at| ends[at] < start(at)) {
            return Ok(None);
        }

        let outgrown: HashSet<i64> =
            weighed.iter().filter(|(mark, rows)| has_outgrown(mark.rows, *rows)).map(|(mark, _)| mark.block).collect();
        let (mut is_rebuilt, tail) = (vec![false; ends.len()], blocks.len());
        for (at, block) in blocks.iter().enumerate() {
            let has_dwindled = ends[at] - start(at) < block.rows.min(BLOCK_ROWS as i64 / 4);
            is_rebuilt[at] |= has_dwindled || outgrown.contains(&block.block);
            is_rebuilt[at + 1] |= has_dwindled;
        }
        if has_outgrown(status.folded.unwrap_or(0) - blocks.last().map_or(0, |last| last.folded), total - start(tail)) {
            is_rebuilt[tail - usize::from(blocks.last().is_some_and(|last| last.rows < BLOCK_ROWS as i64))..]
                .fill(true);
        }

        let mut fold = Fold { total: Some(total), ..Fold::default() };
        let taken: HashSet<i64> = blocks.iter().map(|block| block.block).collect();
        let mut free_ids = (0..).filter(|id| !taken.contains(id));
        for run in (0..ends.len()).collect::<Vec<_>>().chunk_by(|a, b| is_rebuilt[*a] && is_rebuilt[*b]) {
            let (first, last) = (run[0], run[run.len() - 1]);
            let (mut before, rows) = (start(first), ends[last] - start(first));
            if !is_rebuilt[first] {
                let has_moved = |block: &&Tallied| (block.folded, block.rows) != (ends[last], rows);
                fold.blocks.extend(blocks.get(first).filter(has_moved).map(|block| [block.block, before, rows]));
                continue;
            }
            fold.removed.extend(run.iter().filter_map(|at| Some(blocks.get(*at)?.block)));
            let Some(mut marks) = self.walk(session, first.checked_sub(1).map(|at| &blocks[at].key[..]), rows).await?
            else {
                return Ok(None);
            };
            let rest = rows - marks.iter().map(|(_, rows)| rows).sum::<i64>();
            marks.extend(blocks.get(last).filter(|_| rest > 0).map(|block| (block.key.clone(), rest)));
            // Rows mostly arrive at the end, and there the last block will fill.
            let size =
                if last == tail { BLOCK_MARKS } else { marks.len().div_ceil(marks.len().div_ceil(BLOCK_MARKS).max(1)) };
            let mut marks = marks.into_iter().peekable();
            while marks.peek().is_some() {
                let block = Block {
                    id: free_ids.next().expect("they never end"),
                    before,
                    marks: marks.by_ref().take(size).collect(),
                };
                before += block.rows();
                fold.added.push(block);
            }
        }
        let removed: HashSet<&i64> = fold.removed.iter().collect();
        let kept = weighed.iter().filter(|(mark, rows)| *rows != mark.rows && !removed.contains(&mark.block));
        fold.marks = kept.map(|(mark, rows)| [mark.id, *rows]).collect();
        Ok(Some(fold))
    }

    /// Marks for so many of the table's rows from a key on. Nothing if there are fewer.
    async fn walk(
        &self,
        session: &Session,
        from: Option<&[Value]>,
        rows: i64,
    ) -> Result<Option<Vec<(Vec<Value>, i64)>>> {
        let (tally, width) = (self.tally(), self.index.types.len());
        let (mut marks, mut last) = (Vec::new(), from.map(|key| (key.to_vec(), 0)));
        let (mut passed, mut marked) = (0, 0);
        while let count @ 1.. = ((rows - passed) as u64 / MARK_ROWS).min(MARKS_PER_WALK) {
            let gap = last.as_ref().map(|(key, ties)| Gap { key, ties: Some(*ties) });
            let statement = tally.reading().fences(gap, MARK_ROWS, count);
            let fences = session.fetch(statement).await?;
            if fences.len() as u64 != count {
                return Ok(None);
            }
            for fence in fences.rows() {
                let key: Vec<Value> = fence.cells().take(width).map(|cell| cell.to_value()).collect();
                let nth = fence.get(width).integer().unwrap_or(1);
                passed += MARK_ROWS as i64;
                if passed - nth > marked {
                    marks.push((key.clone(), passed - nth - marked));
                    marked = passed - nth;
                }
                last = Some((key, nth as u64));
            }
            self.progress.advance(count * MARK_ROWS);
        }
        Ok(Some(marks))
    }

    /// False if another fold came first, or the seal has broken since.
    pub async fn write(&self, fold: &Fold, mut writer: Box<dyn Writer>) -> Result<bool> {
        let (tally, name, plain) = (self.tally(), &self.index.name, |text: String| Statement::new(text, []));
        let claim = |folds: i64| {
            let (set, holds) = match fold.total {
                Some(total) => (format!("total = {total}"), format!(" AND seal = {}", self.sql.seal(name))),
                None => (format!("seal = '{LOST}'"), String::new()),
            };
            plain(format!(
                "UPDATE {} SET folds = folds + 1, {set} WHERE folds = {folds}{holds}",
                name.part(self.inputs.dialect(), "")
            ))
        };
        for text in self.sql.begin() {
            writer.execute(plain(text)).await?;
        }
        match writer.execute(claim(fold.folds)).await {
            Ok(1) => {}
            Err(error) if error.sqlstate() != LOCK_NOT_AVAILABLE => return Err(error),
            Ok(_) | Err(_) => return Ok(false),
        }
        for blocks in fold.removed.chunks(IDS_PER_STATEMENT) {
            for statement in tally.delete_blocks(blocks) {
                writer.execute(statement).await?;
            }
        }
        for block in &fold.added {
            let statement = tally.insert(
                "_marks",
                (0..).zip(&block.marks).map(|(slot, (key, rows))| ([block.id, slot, *rows], &key[..])),
            );
            writer.execute(statement).await?;
        }
        for blocks in fold.added.chunks(ROWS_PER_STATEMENT) {
            let statement = tally.insert("_blocks", blocks.iter().map(Block::as_row));
            writer.execute(statement).await?;
        }
        for marks in fold.marks.chunks(ROWS_PER_STATEMENT) {
            writer.execute(tally.update_marks(marks)).await?;
        }
        for blocks in fold.blocks.chunks(ROWS_PER_STATEMENT) {
            writer.execute(tally.update_blocks(blocks)).await?;
        }
        let (ids, mut deleted) = (&fold.change_ids, 0);
        for first in (0..ids.len()).step_by(IDS_PER_STATEMENT) {
            let some: Vec<String> =
                (first..ids.len().min(first + IDS_PER_STATEMENT)).map(|at| ids.row(at).string(0)).collect();
            deleted += writer.execute(plain(self.sql.delete_changes(name, &some))).await?;
        }
        // Only now is every table held against what would break the seal.
        if writer.execute(claim(fold.folds + 1)).await? != 1 {
            return Ok(false);
        }
        if deleted != ids.len() as u64 {
            fail!(Forbidden, "the role could delete only {deleted} of the index's {} changes", ids.len());
        }
        writer.execute(plain("COMMIT".to_owned())).await?;
        for text in self.sql.tidy(name, ids.len().max(BLOCK_MARKS * fold.added.len()) >= LARGE_FOLD) {
            writer.execute(plain(text)).await?;
        }
        Ok(true)
    }
}

impl Block {
    fn rows(&self) -> i64 {
        self.marks.iter().map(|(_, rows)| rows).sum()
    }

    fn as_row(&self) -> ([i64; 3], &[Value]) {
        ([self.id, self.before, self.rows()], &self.marks[self.marks.len() - 1].0)
    }
}
