//! Position indexes: counts that the shards keep in the same transactions as the rows.

mod directed;
mod discovery;
mod fold;
mod jump;
mod manage;
mod mark_cache;
mod reader;
mod shortcut;
mod site;
mod upkeep;
mod witness;

pub(super) use discovery::Discoveries;
pub(super) use jump::Hints;
pub(crate) use manage::{Health, Report};
pub(super) use mark_cache::{Loads, MarkCache};
pub(super) use reader::Reader;
pub(crate) use upkeep::Upkeep;

use self::witness::SealCheck;
use crate::Result;
use crate::plan::{Inputs, Span, Tally};
use crate::row::Batch;
use crate::shard::{PositionSql, Session};
use crate::sql::{IndexDefinition, IndexName, Statement, Type};

/// What a reply calls the strategy.
pub(super) const POSITIONS: &str = "positions";

/// A merge may start this many marks before its page, for each shard.
const NEAR_MARKS: u64 = 4;

/// The seal of an index that has missed writes. No other is ever equal to it.
const LOST: &str = "lost";

/// One shard's index.
#[derive(Clone, Debug)]
struct Index {
    name: IndexName,
    definition: IndexDefinition,
    /// Those of its keys.
    types: Vec<Type>,
}

/// An index as one snapshot shows it.
struct Status {
    /// Empty while the triggers are being made.
    seal: String,
    is_sealed: bool,
    sees_every_row: bool,
    folds: i64,
    /// The rows as of the last fold, if there has been one.
    folded: Option<i64>,
    /// The sum and the number of the changes since.
    changed: i64,
    pending: u64,
    witness: Option<String>,
}

impl Index {
    async fn describe(
        inputs: &Inputs,
        session: &Session,
        name: IndexName,
        definition: IndexDefinition,
    ) -> Result<Self> {
        let shape = Tally::new(inputs, &name, &definition, &[], None).shape();
        Ok(Self { types: session.describe_values(shape).await?, name, definition })
    }

    fn tally<'a>(&'a self, inputs: &'a Inputs, span: Option<(&Span, usize)>) -> Tally<'a> {
        Tally::new(inputs, &self.name, &self.definition, &self.types, span)
    }

    /// Gives the seal alone.
    fn seal(&self, sql: &dyn PositionSql, may_last: bool) -> Statement {
        let lasting = sql.lasting_seal(&self.name, &self.definition, 0).filter(|_| may_last).map(Into::into);
        let seal = if lasting.is_some() { "NULL".to_owned() } else { sql.seal(&self.name) };
        Statement { lasting, takes_column: true, ..Statement::new(format!("SELECT {seal}"), []) }
    }

    fn status(&self, inputs: &Inputs, sql: &dyn PositionSql, check: SealCheck) -> Statement {
        let table = self.name.beside(inputs.dialect(), &self.definition.table);
        let seal = match check {
            SealCheck::Seal | SealCheck::SealAndWitness => sql.seal(&self.name),
            SealCheck::Witness | SealCheck::Lasting => "NULL".to_owned(),
            SealCheck::Elsewhere => "seal".to_owned(),
        };
        let witness = match check {
            SealCheck::Seal | SealCheck::Lasting | SealCheck::Elsewhere => None,
            SealCheck::SealAndWitness => sql.witness(&self.name, &self.definition).map(|witness| witness.sworn),
            SealCheck::Witness => sql.witness(&self.name, &self.definition).map(|witness| witness.current),
        };
        let status =
            self.tally(inputs, None).status([&seal, witness.as_deref().unwrap_or("NULL")], &sql.sees_every_row(&table));
        let lasting = (check == SealCheck::Lasting).then(|| sql.lasting_seal(&self.name, &self.definition, 1));
        Statement { lasting: lasting.flatten().map(Into::into), ..status }
    }
}

impl Status {
    /// Nothing if the role is not shown the index.
    fn read(found: &Batch) -> Option<Self> {
        let row = found.rows().next()?;
        let number = |at| row.get(at).integer();
        Some(Self {
            seal: row.string(0),
            is_sealed: row.get(1).string() == Some(row.string(0)),
            sees_every_row: row.flag(2),
            folds: number(3)?,
            folded: number(4),
            changed: number(5).unwrap_or(0),
            pending: number(6)?.unsigned_abs(),
            witness: row.get(7).string(),
        })
    }
}

/// The sum of a count's rows.
fn counted(found: &Batch) -> i64 {
    found.rows().filter_map(|row| row.get(0).integer()).sum()
}
