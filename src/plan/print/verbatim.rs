//! The plan of a query that one shard answers as the user wrote it. The broker skips the rows before a page.
//!
//! Sharded tables are *shadowed*: each is gathered whole, and a CTE of its own name hides it from the user's text.

use std::sync::Arc;

use sqlparser::keywords::Keyword;

use super::expr::of_chunks;
use super::gather::Given;
use super::ordered::Ordered;
use super::{Gather, Inputs, Selection, column, column_list, order_clause, select_list};
use crate::Result;
use crate::error::fail;
use crate::plan::context::Context;
use crate::plan::distribute::Distributed;
use crate::plan::engine::Supply;
use crate::plan::template::{Piece, Sql, TableName, sql};
use crate::plan::text::Text;
use crate::row::Batch;
use crate::sql::{Dialect, Name, Statement, Table, Type};

/// Pinot answers a larger LIMIT with no rows and no error.
const PINOT_MOST_ROWS: u64 = i32::MAX as u64;

#[derive(Clone, Debug)]
pub struct Verbatim {
    pub gather: Gather,
    /// The CTEs that shadow tables.
    pub(in crate::plan) shadows: Sql,
    pub(in crate::plan) shadowed: Vec<Name>,
    /// The tables that the text reads for itself, of which any one shard has every row.
    pub(in crate::plan) unshadowed: Vec<Arc<TableName>>,
    body: Sql,
    /// How much of the body is its own `WITH` or `WITH RECURSIVE`.
    with_bytes: Option<usize>,
    types: Vec<Type>,
    is_ordered: bool,
    is_grouped: bool,
    /// It has a LIMIT that Riffle could not read.
    is_limited: bool,
    /// Pinot takes no position in the ORDER BY of a `*` or a DISTINCT.
    sorts_by_name: bool,
}

pub struct Shadow<'a> {
    pub table: &'a Table,
    pub rows: Distributed,
}

impl Verbatim {
    pub(in crate::plan) fn new(text: &Text, types: &[Type]) -> Self {
        let has_any = |clauses: &[Keyword]| clauses.iter().any(|clause| text.has_clause(*clause));
        Self {
            gather: Gather::default(),
            shadows: Sql::default(),
            shadowed: Vec::new(),
            unshadowed: Vec::new(),
            body: of_chunks(&text.body),
            with_bytes: text.with_bytes,
            types: types.to_vec(),
            is_ordered: text.has_clause(Keyword::ORDER),
            is_grouped: has_any(&[Keyword::GROUP, Keyword::DISTINCT, Keyword::HAVING]),
            is_limited: has_any(&[Keyword::LIMIT, Keyword::OFFSET, Keyword::FETCH]),
            sorts_by_name: text.has_star() || text.has_clause(Keyword::DISTINCT),
        }
    }

    /// Each shadow has its rows in a total order, so that the shard answers the text in the same order every time.
    pub(in crate::plan) fn shadowing(
        self,
        context: &mut Context<'_>,
        shadows: Vec<Shadow<'_>>,
        unshadowed: &[&Table],
    ) -> Self {
        let dialect = context.engine.dialect();
        let fence = if context.engine.execution().supply == Supply::TablesOrLiterals { "" } else { "MATERIALIZED " };
        let cte = |Shadow { table, rows }: &Shadow<'_>| {
            let Ordered { outputs, keys, from, .. } = Ordered::new(context, &rows.coordinator);
            let columns =
                table.columns.iter().filter(|column| !column.hidden).map(|column| dialect.quote(&column.name));
            let query = sql!(
                "SELECT {} FROM {}{} LIMIT {}",
                Sql::list(outputs),
                from,
                order_clause(dialect, &keys),
                i64::MAX.to_string()
            );
            sql!("{} ({}) AS {}({})", dialect.quote(&table.name.name), Sql::list(columns), fence, query)
        };
        let (ctes, full_name) =
            (Sql::list(shadows.iter().map(cte)), |table: &Table| TableName::of(table.name.clone(), table));
        Self {
            gather: Gather::new(context, Vec::new(), &ctes),
            shadows: ctes,
            shadowed: shadows.iter().map(|shadow| full_name(shadow.table).full).collect(),
            unshadowed: unshadowed.iter().map(|table| Arc::new(full_name(table))).collect(),
            ..self
        }
    }

    /// Gives at least the first `end` rows. Every page of a query must pass the same `end`, or the shard might plan
    /// differently and return tied rows in another order.
    pub fn select(&self, inputs: &Inputs, rows: &[&[Batch]], selection: &Selection, end: Option<u64>) -> Statement {
        let limit = (end.is_some() && !self.is_limited).then(|| inputs.limit(end, 0));
        let outputs = selection.iter().map(|(at, form)| inputs.engine.in_form(*form, &column(*at), &self.types[*at]));
        self.statement(inputs, Given::Rows(rows), select_list(outputs), limit)
    }

    /// Once the fragments have their types: the query over no rows, for a shard to describe.
    pub fn shape(&self, inputs: &Inputs) -> Statement {
        self.unpaged(inputs, Given::Shapes)
    }

    pub(in crate::plan) fn unpaged(&self, inputs: &Inputs, given: Given<'_>) -> Statement {
        self.statement(inputs, given, column_list(self.types.len()), None)
    }

    fn statement(&self, inputs: &Inputs, given: Given<'_>, outputs: Sql, limit: Option<Sql>) -> Statement {
        let (mut query, mut with_bytes) = (sql!("{}\n{}", self.body, limit), self.with_bytes);
        if inputs.engine.execution().renames_outputs && !self.types.is_empty() {
            (query, with_bytes) =
                (sql!("SELECT {} FROM ({}) riffle_rows ({})", outputs, query, column_list(self.types.len())), None);
        }
        let (mut ctes, shadows) = self.gather.supplied(inputs, given, &self.shadows);
        ctes.extend((!shadows.is_empty()).then_some(shadows));
        if matches!(given, Given::Nothing) && !inputs.engine.execution().lists_tables_read {
            let stand_in = |table: &Arc<TableName>| {
                sql!("{} AS (SELECT * FROM {})", inputs.dialect().quote(&table.full.name), Piece::Table(table.clone()))
            };
            ctes.extend(self.unshadowed.iter().filter(|table| table.printed.schema.is_none()).map(stand_in));
        }
        if ctes.is_empty() {
            return inputs.statement(&query);
        }
        let ctes = Sql::list(ctes);
        let template = match (with_bytes, query.pieces()) {
            (Some(length), [Piece::Text(start), rest @ ..]) => {
                sql!("{} {},{}{}", &start[..length], ctes, &start[length..], Sql::join(rest, ""))
            }
            _ => sql!("WITH {} {}", ctes, query),
        };
        // Otherwise a CTE could hide a table from a shadow.
        Inputs { qualifies_tables: true, ..inputs.clone() }.statement(&template)
    }

    /// Pinot adds LIMIT 10 to a query with none, ignores most OFFSETs, trims groups to a small LIMIT before HAVING, and
    /// orders ties differently for each LIMIT. So it is always asked from the first row, and a page in a total order.
    pub fn select_on_pinot(
        &self,
        inputs: &Inputs,
        end: Option<u64>,
        is_part: bool,
        is_first_rows: bool,
        most_rows: u64,
    ) -> Result<Statement> {
        if self.is_limited {
            fail!(Unsupported, "for Pinot, LIMIT and OFFSET must be numbers or parameters");
        }
        let mut template = self.body.clone();
        let unsortable = self.types.iter().find(|ty| ty.column.array || ty.column.native_type == "MAP");
        // Any order of ties is right for a plain LIMIT.
        if is_part && !(is_first_rows && unsortable.is_some()) {
            if let Some(ty) = unsortable {
                fail!(
                    Unsupported,
                    "Pinot cannot sort by {}, so live pages could overlap; store the result with doPaginate=true",
                    ty.column.name
                );
            }
            let key = |(index, ty): (usize, &Type)| {
                if self.sorts_by_name { Dialect::Pinot.quote(&ty.column.name) } else { (index + 1).to_string() }
            };
            let keys = Sql::list(self.types.iter().enumerate().map(key));
            template.push(
                (!keys.is_empty()).then(|| sql!("\n{} {}", if self.is_ordered { "," } else { "ORDER BY" }, keys)),
            );
        }
        let limit = end.filter(|_| !self.is_grouped).unwrap_or(u64::MAX).min(most_rows).min(PINOT_MOST_ROWS);
        Ok(inputs.statement(&sql!("{}\nLIMIT {}", template, limit.to_string())))
    }

    pub(in crate::plan) fn size_bytes(&self) -> usize {
        self.gather.size_bytes() + self.shadows.size_bytes() + self.body.size_bytes()
    }
}
