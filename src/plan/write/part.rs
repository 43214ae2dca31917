//! Rows that all the shards supply, and how the finishing statement is given them.

use std::collections::BTreeSet;

use super::{Inputs, Rows, Writer, column_list, select_list};
use crate::plan::text::Amounts;
use crate::row::{Batch, Cell, Kind};
use crate::sql::{Dialect, Statement, Type, array_literal, column_name};

/// A jsonb value holds a little more.
const MOST_JSON_BYTES: usize = 250 << 20;
/// A bucket's hashes and its entries in the jsonb object.
const JSON_BYTES_PER_ROW: usize = 40;

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(in crate::plan) name: String,
    pub source: PartSource,
    pub types: Vec<Type>,
    pub(in crate::plan) indexed: BTreeSet<usize>,
    /// Columns that a correlated subquery equates with the outer query's, which are given as SQL.
    pub(in crate::plan) lookups: Vec<(usize, String)>,
    /// Columns that had no affinity on SQLite, and are compared with text. A table cannot have such a column.
    pub(super) without_affinity: BTreeSet<usize>,
    pub(in crate::plan) has_partials: bool,
    /// It has the partial groups of a whole FROM clause.
    pub(in crate::plan) is_groups: bool,
    pub(in crate::plan) is_one_row_each: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum PartSource {
    Scatter(Scatter),
    Page(Box<Rows>, Amounts),
    /// The rows of the request's own page, each of which gives one row of the answer. Its last column is their place.
    Leading(Box<Rows>),
}

/// `SELECT columns rest grouping`, on every shard.
#[derive(Clone, Debug)]
pub(crate) struct Scatter {
    pub(in crate::plan) columns: Vec<String>,
    /// Expressions of the same types, with the collations that the columns should have.
    pub(in crate::plan) shapes: Vec<String>,
    pub(in crate::plan) rest: String,
    pub(in crate::plan) narrowings: Vec<Narrowing>,
    pub(in crate::plan) grouping: String,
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
        Self::Scatter(Scatter {
            shapes: columns.clone(),
            columns,
            rest,
            narrowings: Vec::new(),
            grouping: String::new(),
        })
    }
}

impl Part {
    pub(in crate::plan) fn new(name: &str, source: PartSource) -> Self {
        Self {
            name: name.to_owned(),
            source,
            types: Vec::new(),
            indexed: BTreeSet::new(),
            lookups: Vec::new(),
            without_affinity: BTreeSet::new(),
            has_partials: false,
            is_groups: false,
            is_one_row_each: false,
        }
    }

    pub fn shape(&self, inputs: &Inputs) -> Statement {
        Writer::new(inputs).statement(&self.shape_template())
    }

    fn shape_template(&self) -> String {
        match &self.source {
            PartSource::Scatter(Scatter { shapes, rest, grouping, .. }) => {
                format!("SELECT {} {rest}{grouping}", select_list(shapes))
            }
            PartSource::Page(rows, _) | PartSource::Leading(rows) => {
                format!("SELECT {} FROM {}", select_list(&rows.ordered.outputs), rows.ordered.from)
            }
        }
    }

    /// A count needs no right to create tables on MySQL, because its few rows fit in the statement.
    pub(super) fn is_inline(&self, dialect: Dialect) -> bool {
        match dialect {
            Dialect::MySql => {
                self.is_one_row_each && self.types.iter().all(|ty| !ty.cast.is_empty() && !ty.is_json_text)
            }
            _ => dialect == Dialect::Postgres,
        }
    }

    pub(super) fn supply(&self, writer: &mut Writer<'_>, batches: &[Batch]) -> Supply {
        match writer.inputs.dialect {
            dialect if !self.is_inline(dialect) => Supply { source: self.staged(batches), cte: None },
            Dialect::Postgres => self.hashed(writer, batches).unwrap_or_else(|| self.unnested(writer, batches)),
            _ => self.derived(writer.inputs.dialect, self.literal_rows(writer, batches)),
        }
    }

    /// A `+` takes a column's affinity away, and its index too. Only numbers compare differently for it.
    fn staged(&self, batches: &[Batch]) -> String {
        let has_numbers = |column: &&usize| {
            let mut cells = batches.iter().flat_map(Batch::rows).map(|row| row.get(**column));
            cells.any(|cell| matches!(cell, Cell::Int(_) | Cell::Double(_)))
        };
        let freed: Vec<&usize> = self.without_affinity.iter().filter(has_numbers).collect();
        if freed.is_empty() {
            return self.name.clone();
        }
        let column = |at| format!("{}{}", if freed.contains(&&at) { "+" } else { "" }, column_name(at));
        format!("(SELECT {} FROM {})", select_list((0..self.types.len()).map(column)), self.name)
    }

    /// With no rows, for a shard to describe.
    pub(super) fn empty_supply(&self, writer: &mut Writer<'_>) -> Supply {
        match writer.inputs.dialect {
            dialect if self.is_inline(dialect) => self.supply(writer, &[]),
            dialect => self.derived(dialect, format!("{} LIMIT 0", self.shape_template())),
        }
    }

    fn derived(&self, dialect: Dialect, query: String) -> Supply {
        let fence = if dialect == Dialect::Postgres { "MATERIALIZED " } else { "" };
        match dialect {
            // MariaDB hides an outer WITH from a recursive CTE in a subquery.
            Dialect::MySql => Supply { source: format!("({query})"), cte: None },
            _ => Supply { source: self.name.clone(), cte: Some(format!("{} AS {fence}({query})", self.name)) },
        }
    }

    fn literal_rows(&self, writer: &mut Writer<'_>, batches: &[Batch]) -> String {
        let mut select = |cells: &mut dyn Iterator<Item = Cell<'_>>| {
            let values = cells.zip(&self.types).map(|(cell, ty)| cast(&writer.typed(cell, ty), ty));
            format!("SELECT {}", select_list(values.collect::<Vec<_>>()))
        };
        let selects = batches.iter().flat_map(Batch::rows).map(|row| select(&mut row.cells()));
        let union = selects.reduce(|all, next| format!("{all} UNION ALL {next}"));
        union.unwrap_or_else(|| select(&mut std::iter::repeat(Cell::Null)))
    }

    fn unnested(&self, writer: &mut Writer<'_>, batches: &[Batch]) -> Supply {
        // An array of arrays would flatten, and the driver can look up only built-in types, so the rest go as text.
        let arrays = self.arrays(writer, batches, |ty| if ty.direct && !ty.column.array { &ty.cast } else { "text" });
        let values = self.types.iter().enumerate().map(|(index, ty)| cast(&column_name(index), ty));
        self.derived(Dialect::Postgres, format!("SELECT {} FROM {arrays}", select_list(values)))
    }

    /// Stands in for an index, which a read-only transaction cannot create. The rows are filed in one jsonb object under
    /// the hashes of their keys, and each outer row reads one bucket. The subquery's own `=` still chooses among those.
    fn hashed(&self, writer: &mut Writer<'_>, batches: &[Batch]) -> Option<Supply> {
        // A type with no hash function would fail only when the statement runs, so these are the ones known to have one.
        let can_hash = |ty: &Type| ty.cast == "citext" || ty.direct && !ty.column.array && ty.column.kind != Kind::Json;
        let usable = self.lookups.iter().filter(|(column, _)| can_hash(&self.types[*column]));
        let (keys, sought): (Vec<String>, Vec<String>) =
            usable.map(|(column, outer)| (cast(&column_name(*column), &self.types[*column]), outer.clone())).unzip();
        if keys.is_empty() || json_bytes(batches) > MOST_JSON_BYTES {
            return None;
        }
        let hash = |values: &[String]| {
            let hashes: Vec<String> = values.iter().map(|value| format!("hash_array(ARRAY[{value}])")).collect();
            format!("concat({})", hashes.join(", "))
        };
        // As text, a bucket takes the shard far less memory while it builds the object.
        let buckets = format!(
            "SELECT jsonb_object_agg(hash, bucket) AS buckets FROM (SELECT {} AS hash, \
             CAST(json_agg(ARRAY[{}]) AS text) AS bucket FROM {} WHERE ROW({}) IS NOT NULL GROUP BY 1) hashed",
            hash(&keys),
            column_list(self.types.len()),
            self.arrays(writer, batches, |_| "text"),
            keys.join(", ")
        );
        let values = self.types.iter().enumerate().map(|(index, ty)| cast(&format!("riffle_cells ->> {index}"), ty));
        let source = format!(
            "(SELECT {} FROM jsonb_array_elements(CAST((SELECT buckets FROM {}) ->> {} AS jsonb)) riffle_bucket (riffle_cells))",
            select_list(values),
            self.name,
            hash(&sought)
        );
        Some(Supply { source, ..self.derived(Dialect::Postgres, buckets) })
    }

    /// A FROM item of PostgreSQL's, with one bound array for each column.
    fn arrays(&self, writer: &mut Writer<'_>, batches: &[Batch], element: fn(&Type) -> &str) -> String {
        let array = |(index, ty): (usize, &Type)| {
            let literal = array_literal(batches.iter().flat_map(Batch::rows).map(|row| row.get(index)));
            format!("CAST({} AS {}[])", writer.bind(literal), element(ty))
        };
        let arrays: Vec<String> = self.types.iter().enumerate().map(array).collect();
        format!("unnest({}) carried ({})", arrays.join(", "), column_list(self.types.len()))
    }
}

/// Where the finishing statement finds a part's rows.
pub(super) struct Supply {
    pub source: String,
    pub cte: Option<String>,
}

/// At least what the rows take as JSON strings.
fn json_bytes(batches: &[Batch]) -> usize {
    let (mut text, mut total) = (Vec::new(), 0);
    for row in batches.iter().flat_map(Batch::rows) {
        text.clear();
        row.cells().for_each(|cell| cell.write_text(&mut text));
        let escaped = text.iter().filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).count();
        total += JSON_BYTES_PER_ROW + 5 * row.cells().count() + text.len() + 5 * escaped;
    }
    total
}

pub(super) fn cast(value: &str, ty: &Type) -> String {
    let collation = ty.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
    format!("CAST({value} AS {}){collation}", ty.cast)
}
