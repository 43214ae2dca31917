//! Keeps a value that the shards worked out from comparing differently once it is a gathered column.

use std::collections::BTreeSet;

use super::Finish;
use crate::Result;
use crate::error::fail;
use crate::sql::Dialect;

/// Values that one expression of the finishing query compares or combines.
pub(in crate::plan) type Meeting = BTreeSet<Operand>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::plan) enum Operand {
    Gathered {
        part: usize,
        column: usize,
        is_computed: bool,
    },
    /// A column of a table that the finishing shard has, or a cast.
    Stored {
        type_name: String,
        collation: String,
    },
}

impl Operand {
    pub fn is_computed(&self) -> bool {
        matches!(self, Self::Gathered { is_computed: true, .. })
    }
}

impl Finish {
    /// Once the parts have their types. No column can be made to yield to another's collation, so the plan then fails,
    /// and one that gathers only tables' own columns takes its place.
    pub fn settle_meetings(&mut self, dialect: Dialect) -> Result<()> {
        for meeting in std::mem::take(&mut self.meetings) {
            let traits: Vec<(&str, &str)> = meeting.iter().map(|operand| self.traits(operand)).collect();
            let has_text = traits.iter().any(|(affinity, _)| *affinity == "TEXT");
            let collations: Vec<String> =
                traits.iter().filter(|(_, name)| !name.is_empty()).map(|(_, name)| (*name).to_owned()).collect();
            for operand in meeting {
                let Operand::Gathered { part, column, is_computed: true } = operand else { continue };
                let part = &mut self.parts[part];
                let ty = &part.types[column];
                let Some(own) = &ty.collation else { continue };
                // Of two columns, MySQL prefers the binary collation of their character set, as it would have done anyway.
                // An inline value is no column, but has a COLLATE. Nothing else is safe, because a stored `max` of
                // literals claims a column's coercibility.
                let may_yield = dialect == Dialect::MySql && !ty.has_explicit_collation && !part.is_inline(dialect);
                let still_wins = |other: &String| may_yield && other.strip_suffix("_bin") == own.split('_').next();
                if !collations.iter().all(|other| other == own || still_wins(other)) {
                    fail!(Unsupported, "Riffle cannot split this query, which mixes collations in an expression");
                }
                if dialect == Dialect::Sqlite && has_text && ty.cast.is_empty() {
                    part.without_affinity.insert(column);
                }
            }
        }
        Ok(())
    }

    /// Its type, which on SQLite is an affinity, and its collation.
    fn traits<'s>(&'s self, operand: &'s Operand) -> (&'s str, &'s str) {
        match operand {
            Operand::Stored { type_name, collation } => (type_name, collation),
            Operand::Gathered { part, column, .. } => {
                let ty = &self.parts[*part].types[*column];
                (&ty.cast, ty.collation.as_deref().unwrap_or_default())
            }
        }
    }
}
