//! The plan of a query whose rows each come from one shard, and the statements that fetch them.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::ordered::Ordered;
use super::predicate::{self, Case, Gap};
use super::{Audience, Inputs, Selection, order_clause, select_list};
use crate::Result;
use crate::error::fail;
use crate::plan::context::Context;
use crate::plan::engine::{Engine, Form};
use crate::plan::template::{Piece, Sql, sql};
use crate::plan::tree::{Paged, SortKey};
use crate::row::{Compare, KeyOrder, Kind, Value};
use crate::sql::{Access, Bound, Member, Plan, Sorting, Statement, Type, Volatility};

/// Enough rows for the shard to weigh an index against a sort as it would for a page.
const TYPICAL_ROWS: u64 = 100;
/// What a jump asks of a shard varies within these, and each statement is planned seven times before its plan is kept.
const SHARED_LIMITS: RangeInclusive<u64> = 33..=160;

#[derive(Clone, Debug)]
pub struct Rows {
    pub ordered: Ordered,
    /// If not, one shard has all the rows.
    pub is_sharded: bool,
    pub audience: Audience,
    /// The worst volatility of what chooses and orders the rows.
    pub volatility: Volatility,
    pub output_types: Vec<Type>,
    pub key_types: Vec<Type>,
    pub access: Access,
}

/// One request's way through the rows.
#[derive(Clone)]
pub struct Reading<'a> {
    pub(super) rows: &'a Rows,
    pub(super) ordered: Cow<'a, Ordered>,
    pub(super) inputs: &'a Inputs,
    pub(super) keys: Vec<SortKey<Sql>>,
    pub(super) columns: Vec<Sql>,
    pub(super) is_reversed: bool,
    may_keep_plans: bool,
    /// The shards that its statements read, all on one server.
    pub(super) members: &'a [&'a Member],
    /// No row after this key is needed.
    pub(super) ceiling: Option<&'a [Value]>,
    /// For each key: where it is in a fetched row, its order, and whether only a shard can compare it.
    pub key_columns: Vec<(usize, KeyOrder, bool)>,
}

impl Rows {
    pub(in crate::plan) fn new(context: &Context<'_>, paged: &Paged, is_sharded: bool) -> Self {
        let (ordered, volatility) = (Ordered::new(context, paged), paged.volatility);
        Self {
            ordered,
            is_sharded,
            audience: Audience::of(context, &paged.select),
            volatility,
            output_types: Vec::new(),
            key_types: Vec::new(),
            access: Access::Sorted,
        }
    }

    /// A query with the outputs and then the keys, and so with everything that any of its statements reads.
    pub(in crate::plan) fn template(&self) -> Sql {
        let Ordered { outputs, keys, from, .. } = &self.ordered;
        sql!(
            "SELECT {} {}",
            select_list(outputs.iter().chain(keys.iter().map(|key| &key.expr))),
            self.ordered.rest(from, &[])
        )
    }

    /// For a shard to describe.
    pub fn shape(&self, inputs: &Inputs) -> Statement {
        inputs.statement(&self.template())
    }

    pub fn set_types(&mut self, engine: &dyn Engine, mut types: Vec<Type>) -> Result<()> {
        self.key_types = types.split_off(self.ordered.outputs.len());
        self.output_types = types;
        for (key, ty) in self.ordered.keys.iter_mut().zip(&self.key_types) {
            if ty.sorting == Sorting::Unknown {
                fail!(Unsupported, "Riffle cannot merge rows ordered by a value of type {}", ty.column.native_type);
            }
            // MySQL compares more digits of a quotient than it sends.
            if engine.semantics().has_unseen_digits
                && ty.column.kind == Kind::BigDecimal
                && key.expr.readable().ends_with(')')
            {
                key.expr = sql!("CAST({} AS {})", key.expr, ty.cast);
            }
        }
        Ok(())
    }

    pub fn needs_total(&self) -> bool {
        self.ordered.outputs.iter().chain([&self.ordered.from]).any(|sql| sql.pieces().contains(&Piece::Total))
    }

    /// Changes when tokens made under this order would no longer mean the same. Part of the token format.
    pub fn order_checksum(&self) -> u32 {
        let key = |(key, ty): (&SortKey<Sql>, &Type)| {
            let text = key.expr.readable();
            let is_named =
                |name: &&str| !name.contains(')') && !name.starts_with("riffle_") && self.ordered.grouping.is_empty();
            let (name, collation) =
                (text.rsplit('.').next().filter(is_named), (ty.column.kind == Kind::String).then_some(&ty.collation));
            format!("{name:?} {} {} {collation:?};", key.descending, key.nulls_first)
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
        let must_settle = self.ordered.has_fickle_keys && !is_whole;
        let ordered = if must_settle { Cow::Owned(self.ordered.settled()) } else { Cow::Borrowed(&self.ordered) };
        let keys = &ordered.keys[..ordered.keys.len() - usize::from(is_whole && !ordered.unique)];
        let keys: Vec<SortKey<Sql>> =
            keys.iter().cloned().map(|key| if reversed { key.reversed() } else { key }).collect();
        let output = |(index, form): &(usize, Form)| {
            inputs.engine.in_form(*form, &ordered.outputs[*index], &self.output_types[*index])
        };
        let mut columns: Vec<Sql> = selection.iter().map(output).collect();
        let mut key_columns = Vec::new();
        for (key, ty) in keys.iter().zip(&self.key_types) {
            let carried = inputs.engine.carried_key(&key.expr, ty);
            let column = columns.iter().position(|column| *column == carried).unwrap_or(columns.len());
            columns.extend((column == columns.len()).then_some(carried));
            let compare = if let Sorting::Broker(compare) = ty.sorting { compare } else { Compare::Plain };
            let order = KeyOrder { compare, descending: key.descending, nulls_first: key.nulls_first };
            key_columns.push((column, order, ty.sorting == Sorting::Shard));
        }
        if self.has_shard_key() {
            key_columns.push((
                columns.len(),
                KeyOrder { compare: Compare::Plain, descending: reversed, nulls_first: false },
                false,
            ));
        }
        Reading {
            rows: self,
            ordered,
            inputs,
            keys,
            columns,
            is_reversed: reversed,
            may_keep_plans: self.access == Access::Index && inputs.is_plain(&self.template()),
            members: &[],
            ceiling: None,
            key_columns,
        }
    }

    /// A unique key may repeat among the shards of one server, so there the shard's name is one more key.
    pub fn has_shard_key(&self) -> bool {
        self.audience.is_logical() && self.ordered.unique
    }

    pub(in crate::plan) fn size_bytes(&self) -> usize {
        self.ordered.size_bytes()
    }

    /// The first page's statement, before any types are known.
    #[cfg(test)]
    pub(in crate::plan) fn outline(&self, dialect: crate::sql::Dialect) -> Sql {
        let Ordered { outputs, keys, from, .. } = &self.ordered;
        sql!("SELECT {} {}{}", Sql::list(outputs), self.ordered.rest(from, &[]), order_clause(dialect, keys))
    }
}

impl<'a> Reading<'a> {
    /// The same reading, of these shards. There must be at least one.
    pub fn of<'m>(&self, members: &'m [&'m Member], ceiling: Option<&'m [Value]>) -> Reading<'m>
    where
        'a: 'm,
    {
        Reading { members, ceiling, ..self.clone() }
    }

    pub(super) fn statement(&self, template: &Sql) -> Statement {
        self.inputs.statement_on(self.members.first().copied().unwrap_or(&self.inputs.members.home), template)
    }

    pub fn rows(&self, from: Option<Gap<'_>>, limit: Option<u64>, offset: u64) -> Statement {
        let skipped = from.and_then(|gap| gap.ties).unwrap_or(0) + offset;
        let plan =
            if self.may_keep_plans && limit.is_some() && skipped == 0 { Plan::KeptWithTables } else { Plan::Fresh };
        if self.is_united() {
            let united = self.united(&self.columns, &self.ordered.from, from, limit, skipped);
            return Statement { plan, ..self.statement(&united) };
        }
        let select = |limit| {
            self.ordered_select(select_list(&self.columns), &self.ordered.from, &self.after(from), limit, skipped)
        };
        let shares_plan =
            plan == Plan::KeptWithTables && from.is_some() && !self.inputs.engine.execution().binds_limits;
        let statement = self.statement(&match limit.filter(|rows| shares_plan && SHARED_LIMITS.contains(rows)) {
            // A plan is chosen for the inner limit, which must be written out.
            Some(rows) => sql!(
                "SELECT * FROM ({}) riffle_rows LIMIT {}",
                select(Some(*SHARED_LIMITS.end())),
                Sql::value(Bound::Value(Value::Int(rows as i64)))
            ),
            None => select(limit),
        });
        let is_reusable = statement.text.matches("SELECT").count() == 1;
        let takes_column = is_reusable && limit.is_some() && self.ordered.grouping.is_empty();
        Statement { is_reusable, takes_column, plan, ..statement }
    }

    /// A short read of keys, whose plan shows whether an index gives their order.
    pub fn typical_probe(&self) -> Statement {
        self.statement(&self.key_select(&[Vec::new()], Some(TYPICAL_ROWS), 0))
    }

    /// The cases of the rows after a gap, counting as after it all the rows with its key if any of them are.
    pub(super) fn after(&self, gap: Option<Gap<'_>>) -> Vec<Case> {
        gap.map_or_else(|| vec![Vec::new()], |gap| self.beyond(&self.keys, gap, gap.ties.is_some()))
    }

    pub(super) fn beyond(&self, keys: &[SortKey<Sql>], gap: Gap<'_>, inclusive: bool) -> Vec<Case> {
        predicate::beyond(self.inputs.engine, keys, &self.rows.key_types, gap.key, inclusive)
    }

    pub(super) fn key_select(&self, cases: &[Case], limit: Option<u64>, offset: u64) -> Sql {
        self.ordered_select(
            select_list(self.keys.iter().map(|key| &key.expr)),
            &self.ordered.probe_from,
            cases,
            limit,
            offset,
        )
    }

    /// Whether an OR of several cases would stop this engine from seeking.
    pub(super) fn seeks_case_by_case(&self) -> bool {
        !self.inputs.engine.execution().seeks_on_disjunction && self.rows.access != Access::Sorted
    }

    pub(super) fn ordered_select(&self, list: Sql, from: &Sql, cases: &[Case], limit: Option<u64>, offset: u64) -> Sql {
        let order = order_clause(self.inputs.dialect(), &self.keys);
        let select = |terms: &[Sql]| sql!("SELECT {} {}{}", list, self.ordered.rest(from, terms), order);
        let mut body = match cases {
            [case] => select(case),
            [_, _, ..] if self.seeks_case_by_case() => {
                let each = self.inputs.limit(limit.map(|limit| limit.saturating_add(offset)), 0);
                let prefix = self.inputs.engine.execution().branch_prefix;
                Sql::join(cases.iter().map(|case| sql!("{}({}{})", prefix, select(case), each)), " UNION ALL ")
            }
            _ => select(&[predicate::any_case(cases)]),
        };
        body.push(self.inputs.limit(limit, offset));
        body
    }
}
