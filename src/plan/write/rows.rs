//! The plan of a query whose rows each come from one shard, and the statements that fetch them.

use std::borrow::Cow;

use super::predicate::{self, Gap, Operand};
use super::{Form, Inputs, Selection, Writer, marker, order_clause, select_list};
use crate::Result;
use crate::error::fail;
use crate::plan::order::{Ordered, SortKey};
use crate::row::{Compare, KeyOrder, Kind};
use crate::sql::{Access, Dialect, Sorting, Statement, Type, Volatility};

/// Enough rows for the shard to weigh an index against a sort as it would for a page.
const TYPICAL_ROWS: u64 = 100;

#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub ordered: Ordered,
    /// If not, one shard has all the rows.
    pub is_sharded: bool,
    /// The worst volatility of what chooses and orders the rows.
    pub volatility: Volatility,
    pub output_types: Vec<Type>,
    pub key_types: Vec<Type>,
    pub access: Access,
}

/// One request's way through the rows.
pub(crate) struct Reading<'a> {
    pub(super) rows: &'a Rows,
    pub(super) ordered: Cow<'a, Ordered>,
    pub(super) inputs: &'a Inputs,
    pub(super) keys: Vec<SortKey>,
    columns: Vec<String>,
    /// For each key: where it is in a fetched row, its order, and whether only a shard can compare it.
    pub key_columns: Vec<(usize, KeyOrder, bool)>,
}

impl Rows {
    pub(in crate::plan) fn new(ordered: Ordered, is_sharded: bool, volatility: Volatility) -> Self {
        Self {
            ordered,
            is_sharded,
            volatility,
            output_types: Vec::new(),
            key_types: Vec::new(),
            access: Access::Sorted,
        }
    }

    /// A query with the outputs and then the keys, for a shard to describe.
    pub fn shape(&self, inputs: &Inputs) -> Statement {
        let Ordered { outputs, keys, from, filter, .. } = &self.ordered;
        let list = select_list(outputs.iter().chain(keys.iter().map(|key| &key.expr)));
        Writer::new(inputs)
            .statement(&format!("SELECT {list} FROM {from} WHERE {}", filter.as_deref().unwrap_or("1 = 1")))
    }

    pub fn set_types(&mut self, dialect: Dialect, mut types: Vec<Type>) -> Result<()> {
        self.key_types = types.split_off(self.ordered.outputs.len());
        self.output_types = types;
        for (key, ty) in self.ordered.keys.iter_mut().zip(&self.key_types) {
            if ty.sorting == Sorting::Unknown {
                fail!(Unsupported, "Riffle cannot merge rows ordered by a value of type {}", ty.column.native_type);
            }
            // MySQL compares more digits of a quotient than it sends.
            if dialect == Dialect::MySql && ty.column.kind == Kind::BigDecimal && key.expr.ends_with(')') {
                key.expr = format!("CAST({} AS {})", key.expr, ty.cast);
            }
        }
        Ok(())
    }

    pub fn needs_total(&self) -> bool {
        self.ordered.outputs.iter().chain([&self.ordered.from]).any(|text| text.contains(marker::TOTAL))
    }

    /// Changes when tokens made under this order would no longer mean the same.
    pub fn order_checksum(&self) -> u32 {
        let key = |(key, ty): (&SortKey, &Type)| {
            let name = key.expr.rsplit('.').next().filter(|name| !name.contains(')') && !name.starts_with("riffle_"));
            format!(
                "{:?} {} {} {:?};",
                name,
                key.descending,
                key.nulls_first,
                (ty.column.kind == Kind::String).then_some(&ty.collation)
            )
        };
        crc32fast::hash(self.ordered.keys.iter().zip(&self.key_types).map(key).collect::<String>().as_bytes())
    }

    /// A reading of every row in one go compares no keys, and needs no digest to tell equal rows apart.
    pub fn reading<'a>(
        &'a self,
        inputs: &'a Inputs,
        selection: &Selection,
        reversed: bool,
        is_whole: bool,
    ) -> Reading<'a> {
        let dialect = inputs.dialect;
        let must_settle = self.ordered.has_fickle_keys && !is_whole;
        let ordered = if must_settle { Cow::Owned(self.ordered.settled()) } else { Cow::Borrowed(&self.ordered) };
        let turned = |key: &SortKey| SortKey {
            descending: key.descending != reversed,
            nulls_first: key.nulls_first != reversed,
            ..key.clone()
        };
        let keys: Vec<SortKey> =
            ordered.keys[..ordered.keys.len() - usize::from(is_whole && !ordered.unique)].iter().map(turned).collect();
        let output =
            |(index, form): &(usize, Form)| form.of(dialect, &ordered.outputs[*index], &self.output_types[*index]);
        let mut columns: Vec<String> = selection.iter().map(output).collect();
        let mut key_columns = Vec::new();
        for (key, ty) in keys.iter().zip(&self.key_types) {
            let carried = carried_key(dialect, &key.expr, ty);
            let column = columns.iter().position(|column| *column == carried).unwrap_or(columns.len());
            columns.extend((column == columns.len()).then_some(carried));
            let compare = if let Sorting::Broker(compare) = ty.sorting { compare } else { Compare::Plain };
            key_columns.push((
                column,
                KeyOrder { compare, descending: key.descending, nulls_first: key.nulls_first },
                ty.sorting == Sorting::Shard,
            ));
        }
        Reading { rows: self, ordered, inputs, keys, columns, key_columns }
    }
}

/// MySQL sorts an ENUM by its number, but compares it with text as text.
pub(super) fn carried_key(dialect: Dialect, expr: &str, ty: &Type) -> String {
    if dialect == Dialect::MySql && !ty.direct { format!("({expr} + 0)") } else { Form::Carried.of(dialect, expr, ty) }
}

impl Reading<'_> {
    pub fn rows(&self, from: Option<Gap<'_>>, limit: Option<u64>) -> Statement {
        let mut writer = Writer::new(self.inputs);
        let cases = self.after(&mut writer, from);
        let skipped = from.and_then(|gap| gap.ties).unwrap_or(0);
        let template = self.ordered_select(&mut writer, &self.columns, &self.ordered.from, &cases, limit, skipped);
        Statement { is_reusable: template.matches("SELECT").count() == 1, ..writer.statement(&template) }
    }

    /// A short read of keys, whose plan shows whether an index gives their order.
    pub fn typical_probe(&self) -> Statement {
        let mut writer = Writer::new(self.inputs);
        let template = self.key_select(&mut writer, &[Vec::new()], Some(TYPICAL_ROWS), 0);
        writer.statement(&template)
    }

    /// The cases of the rows after a gap, counting as after it all the rows with its key if any of them are.
    pub(super) fn after(&self, writer: &mut Writer<'_>, gap: Option<Gap<'_>>) -> Vec<Vec<String>> {
        gap.map_or_else(|| vec![Vec::new()], |gap| self.beyond(writer, &self.keys, gap, gap.ties.is_some()))
    }

    pub(super) fn beyond(
        &self,
        writer: &mut Writer<'_>,
        keys: &[SortKey],
        gap: Gap<'_>,
        inclusive: bool,
    ) -> Vec<Vec<String>> {
        let dialect = self.inputs.dialect;
        let typed = || gap.key.iter().zip(&self.rows.key_types);
        let values: Vec<Operand> = typed()
            .map(
                |(value, ty)| {
                    if value.is_null() { Operand::Null } else { Operand::Known(writer.typed(value.cell(), ty)) }
                },
            )
            .collect();
        let compared = |(key, ty): (&SortKey, &Type)| match dialect {
            Dialect::MySql => SortKey { expr: carried_key(dialect, &key.expr, ty), ..key.clone() },
            _ => key.clone(),
        };
        predicate::cases(
            dialect,
            &keys.iter().zip(&self.rows.key_types).map(compared).collect::<Vec<_>>(),
            &values,
            inclusive,
        )
    }

    pub(super) fn key_select(
        &self,
        writer: &mut Writer<'_>,
        cases: &[Vec<String>],
        limit: Option<u64>,
        offset: u64,
    ) -> String {
        let keys: Vec<String> = self.keys.iter().map(|key| key.expr.clone()).collect();
        self.ordered_select(writer, &keys, &self.ordered.probe_from, cases, limit, offset)
    }

    /// Whether an OR of several cases would stop this engine from seeking.
    pub(super) fn seeks_case_by_case(&self) -> bool {
        self.inputs.dialect != Dialect::MySql && self.rows.access != Access::Sorted
    }

    pub(super) fn where_clause(&self, terms: &[String]) -> String {
        let terms: Vec<&str> = self.ordered.filter.iter().chain(terms).map(String::as_str).collect();
        if terms.is_empty() { String::new() } else { format!(" WHERE {}", terms.join(" AND ")) }
    }

    fn ordered_select(
        &self,
        writer: &mut Writer<'_>,
        columns: &[String],
        from: &str,
        cases: &[Vec<String>],
        limit: Option<u64>,
        offset: u64,
    ) -> String {
        let (dialect, list) = (self.inputs.dialect, select_list(columns));
        let select = |terms: &[String]| {
            format!("SELECT {list} FROM {from}{}{}", self.where_clause(terms), order_clause(dialect, &self.keys))
        };
        let body = match cases {
            [case] => select(case),
            [_, _, ..] if self.seeks_case_by_case() => {
                let each = writer.limit(limit.map(|limit| limit.saturating_add(offset)), 0);
                let start = if dialect == Dialect::Sqlite { "SELECT * FROM " } else { "" };
                cases
                    .iter()
                    .map(|case| format!("{start}({}{each})", select(case)))
                    .collect::<Vec<_>>()
                    .join(" UNION ALL ")
            }
            _ => select(&[predicate::any_case(cases)]),
        };
        body + &writer.limit(limit, offset)
    }
}
