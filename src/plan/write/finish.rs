//! The plan of a query that one shard finishes from parts which all the shards supply.

use std::collections::HashSet;

use super::part::{Narrowing, Part, PartSource, Scatter, Supply};
use super::{Form, Inputs, Meeting, Selection, Writer, marker, order_clause, select_list};
use crate::plan::order::Ordered;
use crate::plan::text::Window;
use crate::row::{Batch, Cell};
use crate::sql::{Dialect, Sorting, Stage, Statement, Type, column_name};

/// A longer list of keys would cost the shards more to plan than it saves.
const MOST_NARROWING_KEYS: usize = 5000;

#[derive(Clone, Debug)]
pub(crate) struct Finish {
    pub parts: Vec<Part>,
    pub(in crate::plan) ordered: Ordered,
    pub(in crate::plan) meetings: Vec<Meeting>,
    pub output_types: Vec<Type>,
}

impl Finish {
    pub fn is_led(&self) -> bool {
        self.parts.first().is_some_and(|part| matches!(part.source, PartSource::Leading(_)))
    }

    /// The statement that every shard runs for a scattered part, given the parts before it.
    pub fn scatter(
        &self,
        part: &Part,
        scatter: &Scatter,
        inputs: &Inputs,
        earlier: &[&[Batch]],
        most_rows: u64,
    ) -> Statement {
        let Scatter { columns, rest, narrowings, grouping, .. } = scatter;
        let mut writer = Writer::new(inputs);
        let mut template = format!("SELECT {} {rest}", select_list(columns));
        for Narrowing { expr, part, column } in narrowings {
            let ty = &self.parts[*part].types[*column];
            // MySQL's IN does not compare JSON or shapes as its = does.
            let can_list = inputs.dialect == Dialect::Postgres || (ty.direct && ty.sorting != Sorting::Unknown);
            let keys = earlier.get(*part).filter(|_| can_list).and_then(|batches| few_keys(batches, *column));
            template.extend(keys.map(
                |keys| match keys.into_iter().map(|key| writer.typed(key, ty)).collect::<Vec<_>>() {
                    keys if keys.is_empty() => " AND 1 = 0".to_owned(),
                    keys => format!(" AND {expr} IN ({})", keys.join(", ")),
                },
            ));
        }
        template += grouping;
        template += &writer.limit(Some(most_rows), 0);
        if inputs.dialect == Dialect::Postgres {
            let carried = part
                .types
                .iter()
                .enumerate()
                .map(|(index, ty)| Form::Carried.of(inputs.dialect, &column_name(index), ty));
            template = format!("SELECT {} FROM ({template}) riffle_part", select_list(carried));
        }
        writer.statement(&template)
    }

    /// Parts that the finishing session must be given before its statement, with their indexes.
    pub fn stages(&self, inputs: &Inputs) -> Vec<(usize, Stage)> {
        let is_staged = |part: &Part| {
            !part.is_inline(inputs.dialect) || (inputs.dialect == Dialect::Postgres && !part.indexed.is_empty())
        };
        let stage = |part: &Part| Stage {
            name: part.name.clone(),
            shape: part.shape(inputs),
            types: part.types.clone(),
            indexed: part.indexed.iter().copied().collect(),
        };
        self.parts
            .iter()
            .enumerate()
            .filter(|(_, part)| is_staged(part))
            .map(|(index, part)| (index, stage(part)))
            .collect()
    }

    /// Once the parts have their types: the finishing query over empty parts, for a shard to describe.
    pub fn shape(&self, inputs: &Inputs) -> Statement {
        let mut writer = Writer::new(inputs);
        let supplies = self.parts.iter().map(|part| part.empty_supply(&mut writer)).collect();
        let (outputs, order) = (select_list(&self.ordered.outputs), order_clause(inputs.dialect, &self.ordered.keys));
        self.statement(&writer, supplies, format!("SELECT {outputs} FROM {}{order}", self.ordered.from))
    }

    pub fn select(&self, inputs: &Inputs, parts: &[&[Batch]], selection: &Selection, window: Window) -> Statement {
        let mut writer = Writer::new(inputs);
        let supplies = self.supplies(&mut writer, parts);
        let outputs = selection
            .iter()
            .map(|(index, form)| form.of(inputs.dialect, &self.ordered.outputs[*index], &self.output_types[*index]));
        let (order, limit) =
            (order_clause(inputs.dialect, &self.ordered.keys), writer.limit(window.limit, window.offset));
        let template = format!("SELECT {} FROM {}{order}{limit}", select_list(outputs), self.ordered.from);
        self.statement(&writer, supplies, template)
    }

    pub fn count(&self, inputs: &Inputs, parts: &[&[Batch]]) -> Statement {
        let mut writer = Writer::new(inputs);
        let supplies = self.supplies(&mut writer, parts);
        self.statement(&writer, supplies, format!("SELECT count(*) FROM {}", self.ordered.from))
    }

    fn supplies(&self, writer: &mut Writer<'_>, rows: &[&[Batch]]) -> Vec<Supply> {
        self.parts.iter().zip(rows).map(|(part, batches)| part.supply(writer, batches)).collect()
    }

    fn statement(&self, writer: &Writer<'_>, supplies: Vec<Supply>, mut template: String) -> Statement {
        let mut ctes = Vec::new();
        for (index, (part, Supply { source, cte })) in self.parts.iter().zip(supplies).enumerate() {
            ctes.extend(cte);
            template = template.replace(&marker::part(&part.name), &source);
            for (column, ty) in part.types.iter().enumerate().filter(|_| part.has_partials) {
                template = template.replace(&marker::cast(index, column), &ty.cast);
            }
        }
        writer.statement(&if ctes.is_empty() { template } else { format!("WITH {} {template}", ctes.join(", ")) })
    }
}

/// A column's different values, if they are few.
fn few_keys(batches: &[Batch], column: usize) -> Option<Vec<Cell<'_>>> {
    let (mut keys, mut seen) = (Vec::new(), HashSet::new());
    for cell in batches.iter().flat_map(Batch::rows).map(|row| row.get(column)).filter(|cell| !cell.is_null()) {
        let mut text = Vec::new();
        cell.write_text(&mut text);
        if seen.insert((std::mem::discriminant(&cell), text)) {
            keys.push(cell);
        }
        if keys.len() > MOST_NARROWING_KEYS {
            return None;
        }
    }
    Some(keys)
}
