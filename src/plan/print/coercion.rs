//! Keeps a value that the shards worked out from comparing differently once it is a gathered column.

use super::Gather;
use crate::Result;
use crate::error::fail;
use crate::plan::distribute::Operand;
use crate::plan::engine::{Comparison, Engine};

impl Gather {
    /// Once the fragments have their types. No column can be made to yield to another's collation, so the plan then
    /// fails, and one that gathers only tables' own columns takes its place.
    pub fn settle_coercions(&mut self, engine: &dyn Engine) -> Result<()> {
        let comparison = engine.semantics().comparison;
        for coercion in std::mem::take(&mut self.coercions) {
            let traits: Vec<(&str, &str)> = coercion.iter().map(|operand| self.traits(operand)).collect();
            let has_text = traits.iter().any(|(affinity, _)| *affinity == "TEXT");
            let collations: Vec<String> =
                traits.iter().filter(|(_, name)| !name.is_empty()).map(|(_, name)| (*name).to_owned()).collect();
            for operand in coercion {
                let Operand::Gathered { fragment, column, is_computed: true } = operand else { continue };
                let fragment = &mut self.fragments[fragment];
                let ty = &fragment.types[column];
                let Some(own) = &ty.collation else { continue };
                // Of two columns, MySQL prefers the binary collation of their character set, as it would have done anyway.
                // An inline value is no column, but has a COLLATE. Nothing else is safe, because a stored `max` of
                // literals claims a column's coercibility.
                let may_yield =
                    comparison == Comparison::Coercibility && !ty.has_explicit_collation && !fragment.is_inline(engine);
                let still_wins = |other: &String| may_yield && other.strip_suffix("_bin") == own.split('_').next();
                if !collations.iter().all(|other| other == own || still_wins(other)) {
                    fail!(Unsupported, "Riffle cannot split this query, which mixes collations in an expression");
                }
                if comparison == Comparison::Affinity && has_text && ty.cast.is_empty() {
                    fragment.without_affinity.insert(column);
                }
            }
        }
        Ok(())
    }

    /// Its type, which on SQLite is an affinity, and its collation.
    fn traits<'s>(&'s self, operand: &'s Operand) -> (&'s str, &'s str) {
        match operand {
            Operand::Fixed { type_name, collation } => (type_name, collation),
            Operand::Gathered { fragment, column, .. } => {
                let ty = &self.fragments[*fragment].types[*column];
                (&ty.cast, ty.collation.as_deref().unwrap_or_default())
            }
        }
    }
}
