//! The plan of a query that one shard finishes from parts which all the shards supply.

use std::collections::{BTreeSet, HashSet};

use super::{Form, Inputs, Rows, Selection, Writer, column_list, marker, order_clause, select_list};
use crate::plan::order::Ordered;
use crate::plan::text::{Amounts, Window};
use crate::row::{Batch, Cell};
use crate::sql::{Dialect, Stage, Statement, Type, array_literal, column_name};

/// A longer list of keys would cost the shards more to plan than it saves.
const MOST_NARROWING_KEYS: usize = 5000;

#[derive(Clone, Debug)]
pub(crate) struct Finish {
    pub parts: Vec<Part>,
    pub(in crate::plan) ordered: Ordered,
    pub output_types: Vec<Type>,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    name: String,
    pub source: PartSource,
    pub types: Vec<Type>,
    pub(in crate::plan) indexed: BTreeSet<usize>,
    pub is_groups: bool,
    pub(in crate::plan) is_one_row_each: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum PartSource {
    Scatter(Scatter),
    Page(Box<Rows>, Amounts),
}

/// `SELECT columns rest`, on every shard.
#[derive(Clone, Debug)]
pub(crate) struct Scatter {
    pub(in crate::plan) columns: Vec<String>,
    /// Expressions of the same types, with the collations that the columns should have.
    pub(in crate::plan) shapes: Vec<String>,
    pub(in crate::plan) rest: String,
    pub(in crate::plan) narrowings: Vec<Narrowing>,
}

/// Only rows in which `expr` is among the values of an earlier part's column are needed.
#[derive(Clone, Debug)]
pub(crate) struct Narrowing {
    pub(in crate::plan) expr: String,
    pub(in crate::plan) part: usize,
    pub(in crate::plan) column: usize,
}

impl PartSource {
    pub(in crate::plan) fn scatter(columns: Vec<String>, rest: String) -> Self {
        Self::Scatter(Scatter { shapes: columns.clone(), columns, rest, narrowings: Vec::new() })
    }
}

impl Part {
    pub(in crate::plan) fn new(name: &str, source: PartSource) -> Self {
        Self {
            name: name.to_owned(),
            source,
            types: Vec::new(),
            indexed: BTreeSet::new(),
            is_groups: false,
            is_one_row_each: false,
        }
    }

    pub fn shape(&self, inputs: &Inputs) -> Statement {
        Writer::new(inputs).statement(&self.shape_template())
    }

    fn shape_template(&self) -> String {
        match &self.source {
            PartSource::Scatter(Scatter { shapes, rest, .. }) => format!("SELECT {} {rest}", select_list(shapes)),
            PartSource::Page(rows, _) => {
                format!("SELECT {} FROM {}", select_list(&rows.ordered.outputs), rows.ordered.from)
            }
        }
    }

    /// A count needs no right to create tables on MySQL, because its few rows fit in the statement.
    fn is_inline(&self, dialect: Dialect) -> bool {
        match dialect {
            Dialect::MySql => self.is_one_row_each && self.types.iter().all(|ty| !ty.cast.is_empty()),
            _ => dialect == Dialect::Postgres,
        }
    }

    fn definition(&self, writer: &mut Writer<'_>, batches: &[Batch]) -> String {
        let collate = |ty: &Type| ty.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        let rows = || batches.iter().flat_map(Batch::rows);
        if writer.inputs.dialect == Dialect::MySql {
            let mut select = |cells: &mut dyn Iterator<Item = Cell<'_>>| {
                let value = |(cell, ty): (Cell<'_>, &Type)| {
                    format!("CAST({} AS {}){}", writer.typed(cell, ty), ty.cast, collate(ty))
                };
                format!("SELECT {}", select_list(cells.zip(&self.types).map(value).collect::<Vec<_>>()))
            };
            let selects =
                rows().map(|row| select(&mut row.cells())).reduce(|all, next| format!("{all} UNION ALL {next}"));
            let selects = selects.unwrap_or_else(|| select(&mut std::iter::repeat(Cell::Null)));
            return format!("({selects})");
        }
        // An array of arrays would flatten, and the driver can look up only built-in types, so the rest go as text.
        let mut array = |(index, ty): (usize, &Type)| {
            let element = if ty.direct && !ty.column.array { &ty.cast } else { "text" };
            format!("CAST({} AS {element}[])", writer.bind(array_literal(rows().map(|row| row.get(index)))))
        };
        let arrays: Vec<String> = self.types.iter().enumerate().map(&mut array).collect();
        let values = self
            .types
            .iter()
            .enumerate()
            .map(|(index, ty)| format!("CAST({} AS {}){}", column_name(index), ty.cast, collate(ty)));
        let names = column_list(self.types.len());
        format!("(SELECT {} FROM unnest({}) carried ({names}))", select_list(values), arrays.join(", "))
    }
}

impl Finish {
    /// The statement that every shard runs for a scattered part, given the parts before it.
    pub fn scatter(
        &self,
        part: &Part,
        scatter: &Scatter,
        inputs: &Inputs,
        earlier: &[&[Batch]],
        most_rows: u64,
    ) -> Statement {
        let Scatter { columns, rest, narrowings, .. } = scatter;
        let mut writer = Writer::new(inputs);
        let mut template = format!("SELECT {} {rest}", select_list(columns));
        for Narrowing { expr, part, column } in narrowings {
            let ty = &self.parts[*part].types[*column];
            let keys = earlier
                .get(*part)
                .and_then(|batches| few_keys(batches, *column))
                .filter(|_| ty.direct || inputs.dialect == Dialect::Postgres);
            template.extend(keys.map(
                |keys| match keys.into_iter().map(|key| writer.typed(key, ty)).collect::<Vec<_>>() {
                    keys if keys.is_empty() => " AND 1 = 0".to_owned(),
                    keys => format!(" AND {expr} IN ({})", keys.join(", ")),
                },
            ));
        }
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
        let define = |part: &Part| match part.is_inline(inputs.dialect) {
            true => Some(part.definition(&mut writer, &[])),
            false => Some(format!("({} LIMIT 0)", part.shape_template())),
        };
        let definitions = self.parts.iter().map(define).collect();
        let (outputs, order) = (select_list(&self.ordered.outputs), order_clause(inputs.dialect, &self.ordered.keys));
        self.statement(&writer, definitions, format!("SELECT {outputs} FROM {}{order}", self.ordered.from))
    }

    pub fn select(&self, inputs: &Inputs, parts: &[&[Batch]], selection: &Selection, window: Window) -> Statement {
        let mut writer = Writer::new(inputs);
        let definitions = self.definitions(&mut writer, parts);
        let outputs = selection
            .iter()
            .map(|(index, form)| form.of(inputs.dialect, &self.ordered.outputs[*index], &self.output_types[*index]));
        let (order, limit) =
            (order_clause(inputs.dialect, &self.ordered.keys), writer.limit(window.limit, window.offset));
        let template = format!("SELECT {} FROM {}{order}{limit}", select_list(outputs), self.ordered.from);
        self.statement(&writer, definitions, template)
    }

    pub fn count(&self, inputs: &Inputs, parts: &[&[Batch]]) -> Statement {
        let mut writer = Writer::new(inputs);
        let definitions = self.definitions(&mut writer, parts);
        self.statement(&writer, definitions, format!("SELECT count(*) FROM {}", self.ordered.from))
    }

    /// Each part as a subquery, or nothing if it is in a temporary table.
    fn definitions(&self, writer: &mut Writer<'_>, rows: &[&[Batch]]) -> Vec<Option<String>> {
        let dialect = writer.inputs.dialect;
        let define = |(index, part): (usize, &Part)| {
            part.is_inline(dialect).then(|| part.definition(writer, rows.get(index).copied().unwrap_or_default()))
        };
        self.parts.iter().enumerate().map(define).collect()
    }

    fn statement(&self, writer: &Writer<'_>, definitions: Vec<Option<String>>, mut template: String) -> Statement {
        let (dialect, mut ctes) = (writer.inputs.dialect, Vec::new());
        for (index, (part, definition)) in self.parts.iter().zip(definitions).enumerate() {
            let source = match definition {
                // MariaDB hides an outer WITH from a recursive CTE in a subquery.
                Some(definition) if dialect == Dialect::MySql => definition,
                definition => {
                    let fence = if dialect == Dialect::Postgres { "MATERIALIZED " } else { "" };
                    ctes.extend(definition.map(|definition| format!("{} AS {fence}{definition}", part.name)));
                    part.name.clone()
                }
            };
            template = template.replace(&marker::part(&part.name), &source);
            for (column, ty) in part.types.iter().enumerate().filter(|_| part.is_groups) {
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
