//! Tells whether a SELECT's rows are one unbroken run of some order of a table, which a position index could count.
//!
//! ```text
//! WHERE status = 'paid' AND placed >= '2024-01-01'      is a run of (status, placed, ...)
//! ```

use super::comparison::{Test, column_name, tests};
use super::ordered::printed;
use super::{Inputs, Printer};
use crate::plan::context::Context;
use crate::plan::template::{Sql, TableName};
use crate::plan::tree::*;
use crate::sql::{Dialect, IndexDefinition, IndexKey, Member, Name, TableKind, Type};

#[derive(Clone, Debug)]
pub struct Span {
    table: TableName,
    pub(super) alias: Sql,
    pub(super) filter: Option<Sql>,
    tests: Vec<Test>,
    /// The first keys of the order, as far as they are the table's columns.
    keys: Vec<IndexKey>,
    /// The other keys only settle ties among rows that have no key of their own.
    pub has_plain_order: bool,
    primary_key: Vec<String>,
}

/// How an index serves a span.
#[derive(Clone, Debug)]
pub struct Fit {
    /// So many of the index's first keys are the same in all the rows.
    pub fixed: usize,
    /// If it also gives the order: for each of the query's first keys the index's, and whether they run the other way.
    pub order: Option<(Vec<usize>, bool)>,
}

impl Span {
    pub(super) fn of_page(context: &Context<'_>, paged: &Paged) -> Option<Self> {
        let select = &paged.select;
        let is_plain = select.group_by.is_empty() && select.having.is_none();
        let mut span =
            Self::of(context, paged.probe_from.as_ref().unwrap_or(&select.from), select).filter(|_| is_plain)?;
        // VACUUM renumbers SQLite's hidden rowids.
        let is_hidden = |expr: &Expr| expr.as_column().and_then(|id| context.column(id)).is_some_and(|own| own.hidden);
        let key = |key: &SortKey| {
            let SortKey { descending, nulls_first, nullable, .. } = *key;
            Some(IndexKey { column: column_name(context, &key.expr)?, descending, nulls_first, nullable })
        };
        span.keys = paged.keys.iter().map_while(key).collect();
        span.has_plain_order = paged.keys[span.keys.len()..]
            .iter()
            .all(|key| is_hidden(&key.expr) || matches!(key.expr, Expr::Digest(..)));
        Some(span)
    }

    /// Of the rows that a SELECT counts, if that is all it does.
    pub(super) fn of_count(context: &Context<'_>, select: &Select) -> Option<Self> {
        let counts_rows = |call: &Call| {
            let is_never_null = |arg: &Expr| arg.as_column().is_some_and(|id| context.is_never_null(id));
            let of_rows = Call { args: Vec::new(), ..call.clone() };
            call.over.is_none()
                && (call.counts_every_row() || (of_rows.counts_every_row() && call.args.iter().all(is_never_null)))
        };
        let only_counts = select.output_exprs().into_iter().all(|expr| expr.as_call().is_some_and(counts_rows));
        if !only_counts || !select.group_by.is_empty() || select.having.is_some() {
            return None;
        }
        // Paginators put the whole query in a derived table.
        let wrapped = match &select.from.leaves()[..] {
            [only] if select.filter.is_none() => {
                only.query().filter(|inner| inner.limit.is_none() && inner.with.is_empty())
            }
            _ => None,
        };
        let counted = wrapped.and_then(Query::select).filter(|inner| inner.is_plain()).unwrap_or(select);
        Self::of(context, context.without_idle_joins(counted, &[]).as_ref().unwrap_or(&counted.from), counted)
    }

    fn of(context: &Context<'_>, from: &[Chain], select: &Select) -> Option<Self> {
        let [leaf @ Leaf { relation, source: Source::Table { name, .. } }] = from.leaves()[..] else { return None };
        let table = context
            .relation(*relation)
            .table
            .filter(|table| table.kind == TableKind::Table && leaf.is_whole_table())?;
        let tests: Vec<Vec<Test>> =
            select.filters().into_iter().map(|term| tests(context, term)).collect::<Option<_>>()?;
        Some(Self {
            table: TableName::of(name.clone(), table),
            alias: Printer::print(context, |printer| _ = printer.alias(*relation)),
            filter: select.filter.as_ref().map(|filter| printed(context, filter)),
            tests: tests.concat(),
            keys: Vec::new(),
            has_plain_order: true,
            primary_key: table.primary_key().to_vec(),
        })
    }

    pub fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    /// The real table. It has no schema if the shard's own path finds it.
    pub fn table_of(&self, member: &Member) -> Name {
        let name = Name { schema: self.table.printed.schema.clone(), name: self.table.full.name.clone() };
        member.resolve(&name, &self.table.scope)
    }

    fn is_fixed(&self, column: &str) -> bool {
        self.tests.iter().any(|test| test.column == column && !test.is_range)
    }

    /// `types` are those of the index's keys.
    pub fn fit(&self, inputs: &Inputs, keys: &[IndexKey], types: &[Type]) -> Option<Fit> {
        let fixed = keys.iter().take_while(|key| self.is_fixed(&key.column)).count();
        let holds = |test: &Test| {
            let at = keys.iter().position(|key| key.column == test.column);
            at.is_some_and(|at| at <= fixed && test.agrees_with_order(inputs, &types[at]))
        };
        (fixed < keys.len() && self.tests.iter().all(holds)).then(|| Fit { fixed, order: self.order_in(keys, fixed) })
    }

    /// A mark's rank is that of its whole key, so the query must sort by all of the index's keys.
    fn order_in(&self, keys: &[IndexKey], fixed: usize) -> Option<(Vec<usize>, bool)> {
        let (mut places, mut next, mut is_reversed) = (Vec::new(), fixed, None);
        for own in &self.keys {
            let at = keys.iter().position(|key| key.column == own.column).filter(|at| *at <= next)?;
            places.push(at);
            if at < next {
                continue;
            }
            let reversed = *is_reversed.get_or_insert(own.descending != keys[at].descending);
            if (own.descending != keys[at].descending) != reversed
                || (own.nullable && (own.nulls_first != keys[at].nulls_first) != reversed)
            {
                return None;
            }
            next += 1;
            if next == keys.len() {
                return Some((places, reversed));
            }
        }
        None
    }

    /// The index that would serve it, on this table.
    pub fn wanted(&self, dialect: Dialect, table: String) -> Option<IndexDefinition> {
        let ascending = |column: &String| IndexKey {
            column: column.clone(),
            descending: false,
            nulls_first: dialect.nulls_first(false),
            nullable: true,
        };
        let mut sorted: Vec<IndexKey> = self.keys.iter().filter(|key| !self.is_fixed(&key.column)).cloned().collect();
        let is_reversed = sorted.first().is_some_and(|key| key.descending);
        for key in &mut sorted {
            key.descending ^= is_reversed;
            key.nulls_first =
                if key.nullable { key.nulls_first ^ is_reversed } else { dialect.nulls_first(key.descending) };
        }
        let (fixed, ranged): (Vec<&Test>, Vec<&Test>) = self.tests.iter().partition(|test| self.is_fixed(&test.column));
        if self.keys.is_empty() && self.has_plain_order {
            sorted = ranged.iter().map(|test| &test.column).chain(&self.primary_key).map(ascending).collect();
        }
        let first = sorted.first()?.column.clone();
        let mut seen = std::collections::HashSet::new();
        let keys = fixed
            .iter()
            .map(|test| ascending(&test.column))
            .chain(sorted)
            .filter(|key| seen.insert(key.column.clone()));
        ranged.iter().all(|test| test.column == first).then(|| IndexDefinition { table, keys: keys.collect() })
    }

    pub fn group(&self) -> &Option<String> {
        &self.table.scope.group
    }

    /// As the query names it.
    pub fn table_name(&self) -> &Name {
        &self.table.printed
    }
}
