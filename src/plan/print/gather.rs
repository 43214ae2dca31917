//! The fragments that one statement reads: how each is fetched from the shards, and handed to the coordinator.

use std::collections::HashSet;

use super::audience::{MOST_BRANCHES, union};
use super::fragment::{Fragment, Scatter};
use super::supply::Supplied;
use super::{Inputs, column, select_list};
use crate::plan::context::Context;
use crate::plan::distribute::Coercion;
use crate::plan::engine::{Form, Supply};
use crate::plan::template::{Piece, Sql, sql};
use crate::plan::tree::{Lead, Matches};
use crate::row::{Batch, Cell};
use crate::sql::{Member, Sorting, Stage, Statement, Type};

/// A longer list of keys would cost the shards more to plan than it saves.
const MOST_REDUCTION_KEYS: usize = 5000;
/// In one statement for several shards. SQLite takes 32,766.
const MOST_VALUES: usize = 30_000;

#[derive(Clone, Debug, Default)]
pub struct Gather {
    /// In the order in which they must be fetched.
    pub fragments: Vec<Fragment>,
    pub(super) coercions: Vec<Coercion>,
    /// Set if the first fragment leads.
    pub lead: Option<Lead>,
    /// Set if the answer is the sums of these columns of the only fragment. The coordinator query is then not run.
    pub sums: Option<Vec<usize>>,
}

/// What stands for the fragments' rows in a statement.
#[derive(Clone, Copy)]
pub(in crate::plan) enum Given<'a> {
    Rows(&'a [&'a [Batch]]),
    /// None, but with the types that they will have.
    Shapes,
    /// None, and in a way that reads no table.
    Nothing,
}

pub struct Scattered(Sql);

impl Scattered {
    /// Statements whose rows together are those of these shards of one server.
    pub fn statements(&self, inputs: &Inputs, members: &[&Member]) -> Vec<Statement> {
        let values = self.0.pieces().iter().filter(|piece| !matches!(piece, Piece::Text(_))).count();
        let branch =
            |member: &&Member| sql!("{}({})", inputs.engine.execution().branch_prefix, inputs.on(member, &self.0));
        let statement = |some: &[&Member]| match some {
            [only] => inputs.statement_on(only, &self.0),
            _ => inputs.statement(&union(some.iter().map(branch).collect())),
        };
        members.chunks((MOST_VALUES / values.max(1)).clamp(1, MOST_BRANCHES)).map(statement).collect()
    }
}

impl Gather {
    /// Takes the context's fragments, which `reader` reads.
    pub(super) fn new(context: &mut Context<'_>, coercions: Vec<Coercion>, reader: &Sql) -> Self {
        let mut fragments: Vec<Fragment> =
            std::mem::take(&mut context.fragments).iter().map(|own| Fragment::new(context, own)).collect();
        for (at, fragment) in
            fragments.iter_mut().enumerate().filter(|_| !context.engine.execution().reopens_temporary_tables)
        {
            fragment.copies = reader.pieces().iter().filter(|piece| **piece == Piece::Rows(at)).count().max(1);
        }
        Self { fragments, coercions, lead: None, sums: None }
    }

    pub fn is_led(&self) -> bool {
        self.lead.is_some()
    }

    /// Whether a page needs as many leading rows as it takes to fill it.
    pub fn is_pulled(&self) -> bool {
        self.lead.as_ref().is_some_and(|lead| lead.matches > Matches::One)
    }

    /// What every shard runs for a scattered fragment, given the rows of those before it.
    pub fn scatter(
        &self,
        fragment: &Fragment,
        scatter: &Scatter,
        inputs: &Inputs,
        earlier: &[&[Batch]],
        most_rows: u64,
    ) -> Scattered {
        let (engine, Scatter { columns, rest, reductions, grouping, .. }) = (inputs.engine, scatter);
        let mut template = sql!("SELECT {} {}", columns, rest);
        for (reduced, (source, at)) in reductions {
            let ty = &self.fragments[*source].types[*at];

            template.push(
                earlier.get(*source).filter(|_| can_list(inputs, ty)).and_then(|batches| few_keys(batches, *at)).map(
                    |keys| match &keys[..] {
                        [] => sql!(" AND 1 = 0"),
                        keys => {
                            sql!(" AND {} IN ({})", reduced, Sql::list(keys.iter().map(|key| engine.typed(*key, ty))))
                        }
                    },
                ),
            );
        }
        template.push(sql!("{}{}", grouping, inputs.limit(Some(most_rows), 0)));
        let carried: Vec<Sql> =
            fragment.types.iter().enumerate().map(|(at, ty)| engine.in_form(Form::Carried, &column(at), ty)).collect();
        if !carried.iter().cloned().eq((0..carried.len()).map(column)) {
            template = sql!("SELECT {} FROM ({}) riffle_fragment", select_list(carried), template);
        }
        Scattered(template)
    }

    /// What the coordinator's session must be given before its statement, with the places of the fragments.
    pub fn stages(&self, inputs: &Inputs) -> Vec<(usize, Stage)> {
        let has_arrays = inputs.engine.execution().supply == Supply::Arrays;
        let is_staged =
            |fragment: &Fragment| !fragment.is_inline(inputs.engine) || (has_arrays && !fragment.indexed.is_empty());
        let staged =
            self.fragments.iter().enumerate().filter(|(_, fragment)| self.sums.is_none() && is_staged(fragment));
        let stage = |fragment: &Fragment, copy| Stage {
            name: table_name(fragment, copy),
            shape: fragment.shape(inputs),
            types: fragment.types.clone(),
            indexed: fragment.indexed.iter().copied().collect(),
        };
        staged.flat_map(|(at, fragment)| (0..fragment.copies).map(move |copy| (at, stage(fragment, copy)))).collect()
    }

    /// Fills the template's gaps for fragments. Also gives the CTEs that it then needs.
    pub(super) fn supplied(&self, inputs: &Inputs, given: Given<'_>, template: &Sql) -> (Vec<Sql>, Sql) {
        let supply = |(at, fragment): (usize, &Fragment)| match given {
            Given::Rows(rows) => fragment.supply(inputs.engine, rows[at]),
            Given::Shapes => fragment.empty_supply(inputs.engine),
            Given::Nothing => fragment.detached_supply(inputs.engine),
        };
        let supplies: Vec<Supplied> = self.fragments.iter().enumerate().map(supply).collect();
        let mut reads = vec![0; supplies.len()];
        let filled = template.filled(|piece| match *piece {
            Piece::TypeOf { fragment, column } => Some(sql!("{}", self.fragments[fragment].types[column].cast)),
            Piece::Rows(at) => {
                reads[at] += 1;
                let table = || sql!("{}", table_name(&self.fragments[at], (reads[at] - 1) % self.fragments[at].copies));
                Some(supplies[at].source.clone().unwrap_or_else(table))
            }
            _ => None,
        });
        (supplies.into_iter().filter_map(|supply| supply.cte).collect(), filled)
    }

    pub(in crate::plan) fn size_bytes(&self) -> usize {
        self.fragments
            .iter()
            .map(|fragment| 1024 + 2 * fragment.template().size_bytes() + 256 * fragment.types.len())
            .sum()
    }
}

/// MySQL's IN does not compare JSON or shapes as its = does.
pub(super) fn can_list(inputs: &Inputs, ty: &Type) -> bool {
    inputs.engine.execution().supply == Supply::Arrays || (ty.direct && ty.sorting != Sorting::Unknown)
}

fn table_name(fragment: &Fragment, copy: usize) -> String {
    if copy == 0 { fragment.name.clone() } else { format!("{}_{copy}", fragment.name) }
}

/// A column's different values, if they are few.
pub(super) fn few_keys(batches: &[Batch], column: usize) -> Option<Vec<Cell<'_>>> {
    let (mut keys, mut seen) = (Vec::new(), HashSet::new());
    for cell in batches.iter().flat_map(Batch::rows).map(|row| row.get(column)).filter(|cell| !cell.is_null()) {
        let mut text = Vec::new();
        cell.write_text(&mut text);
        if seen.insert((std::mem::discriminant(&cell), text)) {
            keys.push(cell);
        }
        if keys.len() > MOST_REDUCTION_KEYS {
            return None;
        }
    }
    Some(keys)
}
