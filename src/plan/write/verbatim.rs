//! The plan of a query that one shard answers as the user wrote it. The broker skips the rows before a page.

use sqlparser::keywords::Keyword;

use super::{Inputs, Selection, Writer, column_list, select_list};
use crate::Result;
use crate::error::fail;
use crate::plan::Text;
use crate::row::{Cell, Value};
use crate::sql::{Bound, Dialect, Statement, Type, column_name};

/// Pinot answers a larger LIMIT with no rows and no error.
const PINOT_MOST_ROWS: u64 = i32::MAX as u64;

#[derive(Clone, Debug)]
pub(crate) struct Verbatim {
    body: String,
    types: Vec<Type>,
    is_ordered: bool,
    is_grouped: bool,
    /// It has a LIMIT that Riffle could not read.
    is_limited: bool,
    /// Pinot takes no position in the ORDER BY of a `*` or a DISTINCT.
    sorts_by_name: bool,
}

impl Verbatim {
    pub(in crate::plan) fn new(text: &Text, types: &[Type]) -> Self {
        Self {
            body: text.body.clone(),
            types: types.to_vec(),
            is_ordered: text.has_clause(Keyword::ORDER),
            is_grouped: [Keyword::GROUP, Keyword::DISTINCT, Keyword::HAVING]
                .into_iter()
                .any(|clause| text.has_clause(clause)),
            is_limited: [Keyword::LIMIT, Keyword::OFFSET, Keyword::FETCH]
                .into_iter()
                .any(|clause| text.has_clause(clause)),
            sorts_by_name: text.has_star() || text.has_clause(Keyword::DISTINCT),
        }
    }

    /// Gives at least the first `end` rows. Every page of a query must pass the same `end`, or the shard might plan
    /// differently and return tied rows in another order.
    pub fn select(&self, inputs: &Inputs, selection: &Selection, end: Option<u64>) -> Statement {
        let mut writer = Writer::new(inputs);
        let limit = if end.is_some() && !self.is_limited { writer.limit(end, 0) } else { String::new() };
        let mut template = format!("{}\n{limit}", self.body);
        if inputs.dialect == Dialect::Postgres && !self.types.is_empty() {
            let outputs = selection
                .iter()
                .map(|(index, form)| form.of(inputs.dialect, &column_name(*index), &self.types[*index]));
            template = format!(
                "SELECT {} FROM ({template}) riffle_rows ({})",
                select_list(outputs),
                column_list(self.types.len())
            );
        }
        writer.statement(&template)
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
            let keys: Vec<String> = self.types.iter().enumerate().map(key).collect();
            template.extend(
                (!keys.is_empty())
                    .then(|| format!("\n{} {}", if self.is_ordered { "," } else { "ORDER BY" }, keys.join(", "))),
            );
        }
        let limit = end.filter(|_| !self.is_grouped).unwrap_or(u64::MAX).min(most_rows).min(PINOT_MOST_ROWS);
        Ok(Writer::new(inputs).statement(&format!("{template}\nLIMIT {limit}")))
    }
}

/// Pinot has no parameters. In its strings only the quote is special.
pub(super) fn pinot_literal(bound: &Bound) -> String {
    let Bound::Value(value) = bound else { return "NULL".to_owned() };
    match (value, value.cell().string()) {
        (Value::Text(_) | Value::Json(_), Some(text)) => format!("'{}'", text.replace('\'', "''")),
        // After a minus sign, another would start a comment.
        (_, Some(text)) if !matches!(value.cell(), Cell::Bool(_)) => format!(" {text}"),
        (_, text) => text.unwrap_or_else(|| "NULL".to_owned()),
    }
}
