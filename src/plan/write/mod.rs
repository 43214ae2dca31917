//! Writes the statements that the shards run, from a plan's templates and a request's values.

mod finish;
pub(super) mod marker;
mod meetings;
mod part;
mod predicate;
mod probe;
mod rows;
mod settled;
mod verbatim;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use finish::Finish;
pub(super) use meetings::{Meeting, Operand};
pub(crate) use part::{Narrowing, Part, PartSource, Scatter};
pub(crate) use predicate::Gap;
pub(crate) use rows::{Reading, Rows};
pub(crate) use verbatim::Verbatim;

use super::order::SortKey;
use crate::row::{Cell, Kind, Value};
use crate::sql::{Bound, Dialect, Statement, Type, column_name};

/// What a request adds to a plan's templates.
#[derive(Clone, Debug)]
pub(crate) struct Inputs {
    pub dialect: Dialect,
    pub is_mariadb: bool,
    pub params: Arc<[Bound]>,
    /// On PostgreSQL, the type that each parameter has in the user's own statement.
    pub param_types: Arc<[Option<Type>]>,
    pub scalars: Arc<[Scalar]>,
    /// The value of `count(*) OVER ()`.
    pub total: u64,
}

/// A subquery that is run before the rest. It has no value in a statement that is only described or explained.
#[derive(Clone, Debug)]
pub(crate) struct Scalar {
    pub ty: Type,
    pub value: Option<Value>,
}

/// The form in which a value comes from the shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// As a JSON reply needs it.
    Reply,
    /// So that it can be bound in another statement.
    Carried,
    /// PostgreSQL's text format.
    Text,
    /// PostgreSQL's binary format.
    Binary,
}

/// The outputs to fetch, by index, and the form of each.
pub(crate) type Selection = Vec<(usize, Form)>;

impl Form {
    fn of(self, dialect: Dialect, expr: &str, ty: &Type) -> String {
        let is_scalar = ty.direct && !ty.column.array;
        let is_own_text =
            matches!(ty.column.kind, Kind::Int | Kind::Long | Kind::BigDecimal | Kind::Json | Kind::String)
                && ty.cast != "date";
        match self {
            _ if dialect != Dialect::Postgres => expr.to_owned(),
            Self::Reply if ty.direct => expr.to_owned(),
            Self::Reply if ty.column.array => format!("CAST({expr} AS text[])"),
            Self::Carried if is_scalar => expr.to_owned(),
            Self::Text if is_scalar && is_own_text => expr.to_owned(),
            Self::Binary if !ty.wire.send.is_empty() => format!("{}({expr})", ty.wire.send),
            // A cast to text is not always the type's own text.
            _ => format!("textin({}({expr}))", ty.wire.output),
        }
    }
}

/// Collects the values of one statement while its template is put together.
pub(super) struct Writer<'a> {
    inputs: &'a Inputs,
    values: Vec<Bound>,
    /// What stands for each of the inputs' scalars.
    scalars: Vec<String>,
}

impl<'a> Writer<'a> {
    pub fn new(inputs: &'a Inputs) -> Self {
        let mut writer = Self { inputs, values: Vec::new(), scalars: Vec::new() };
        writer.scalars = inputs.scalars.iter().map(|scalar| writer.scalar(scalar)).collect();
        writer
    }

    /// An unknown value must not show as NULL, or the shard would plan for a filter that no row passes.
    fn scalar(&mut self, Scalar { ty, value }: &Scalar) -> String {
        let cell = value.as_ref().map_or(Cell::Null, Value::cell);
        match self.inputs.dialect {
            // Outside a subquery, the collation would override a column's.
            Dialect::Postgres => format!("(SELECT {})", part::cast(&self.bind(Bound::Value(cell.to_value())), ty)),
            Dialect::MySql if value.is_none() => "RAND()".to_owned(),
            _ => self.typed(cell, ty),
        }
    }

    fn bind(&mut self, value: Bound) -> String {
        self.values.push(value);
        marker::value(self.values.len() - 1)
    }

    /// A value that came from a column of this type, to compare with that column.
    fn typed(&mut self, cell: Cell<'_>, ty: &Type) -> String {
        let needs_cast = ty.column.kind == Kind::BigDecimal
            || (ty.collation.is_none() && ty.column.kind == Kind::String && ty.cast != "DATE");
        match (self.inputs.dialect, cell) {
            // As a string, it would have to be valid in the connection's character set.
            (Dialect::MySql, Cell::Bytes(bytes)) => {
                format!("UNHEX({})", self.bind(Bound::Value(Value::text(hex::encode(bytes)))))
            }
            // MySQL reads a bare parameter as a time of day, so 100 hours would be none.
            (Dialect::MySql, _) if ty.column.native_type == "time" => {
                format!("CAST(CAST({} AS CHAR) AS {})", self.bind(Bound::Value(cell.to_value())), ty.cast)
            }
            (Dialect::MySql, _) if !needs_cast || ty.cast.is_empty() => self.bind(Bound::Value(cell.to_value())),
            (Dialect::Sqlite, _) => self.bind(Bound::Value(cell.to_value())),
            _ => format!("CAST({} AS {})", self.bind(Bound::Value(cell.to_value())), ty.cast),
        }
    }

    /// Bound where statements are kept prepared, so that pages share one.
    fn number(&mut self, number: u64) -> String {
        let number = number.min(i64::MAX as u64) as i64;
        match self.inputs.dialect {
            Dialect::Postgres | Dialect::Pinot => number.to_string(),
            Dialect::MySql | Dialect::Sqlite => self.bind(Bound::Value(Value::Int(number))),
        }
    }

    fn limit(&mut self, limit: Option<u64>, offset: u64) -> String {
        let limit = match limit {
            None if self.inputs.dialect == Dialect::Postgres => String::new(),
            // SQLite drops the ORDER BY of a subquery that has no LIMIT.
            _ => format!(
                " LIMIT {}",
                self.number(limit.unwrap_or(u64::MAX).min((i64::MAX as u64).saturating_sub(offset)))
            ),
        };
        if offset == 0 { limit } else { format!("{limit} OFFSET {}", self.number(offset)) }
    }

    pub fn statement(&self, template: &str) -> Statement {
        let (mut statement, mut numbers) = (Statement::default(), HashMap::new());
        let with_scalar = |template: Cow<'_, str>, (index, scalar): (usize, &String)| {
            template.replace(&marker::scalar(index), scalar).into()
        };
        let template = self.scalars.iter().enumerate().fold(Cow::Borrowed(template), with_scalar);
        let mut pieces = template.split(marker::EDGE);
        statement.text += pieces.next().unwrap_or_default();
        while let (Some(marker), Some(mut following)) = (pieces.next(), pieces.next()) {
            let (kind, argument) = marker.split_at(1);
            let index: usize = argument.parse().unwrap_or_default();
            let (value, cast) = match kind {
                "L" => {
                    statement.text.pop();
                    statement.text += &String::from_utf8_lossy(&hex::decode(argument).unwrap_or_default());
                    following = following.get(1..).unwrap_or_default();
                    statement.text += following;
                    continue;
                }
                "P" => (
                    &self.inputs.params[index],
                    self.inputs.param_types.get(index).and_then(|ty| Some(ty.as_ref()?.cast.as_str())),
                ),
                "T" => {
                    let cast = if self.inputs.dialect == Dialect::MySql { "SIGNED" } else { "bigint" };
                    (&Bound::Value(Value::Int(self.inputs.total as i64)), Some(cast))
                }
                _ => (&self.values[index], None),
            };
            let mut add = || {
                statement.params.push(value.clone());
                statement.params.len()
            };
            let placeholder = match self.inputs.dialect {
                Dialect::Postgres => format!("${}", numbers.entry(marker).or_insert_with(add)),
                Dialect::Sqlite => format!("?{}", numbers.entry(marker).or_insert_with(add)),
                Dialect::MySql => (add(), "?".to_owned()).1,
                Dialect::Pinot => verbatim::pinot_literal(value),
            };
            statement.text += &cast.map_or(placeholder.clone(), |cast| format!("CAST({placeholder} AS {cast})"));
            statement.text += following;
        }
        statement
    }
}

/// The parameters that a template uses, in the order in which a PostgreSQL statement numbers them.
pub(super) fn used_params(template: &str) -> Vec<usize> {
    let mut seen = std::collections::HashSet::new();
    let markers = template.split(marker::EDGE).skip(1).step_by(2);
    markers.filter_map(|marker| marker.strip_prefix('P')?.parse().ok()).filter(|index| seen.insert(*index)).collect()
}

pub(super) fn order_list(dialect: Dialect, keys: &[SortKey]) -> String {
    let item = |key: &SortKey| {
        let nulls = match key.nulls_first {
            first if first == dialect.nulls_first(key.descending) => "",
            true => " NULLS FIRST",
            false => " NULLS LAST",
        };
        format!("{}{}{nulls}", key.expr, if key.descending { " DESC" } else { "" })
    };
    keys.iter().map(item).collect::<Vec<_>>().join(", ")
}

fn order_clause(dialect: Dialect, keys: &[SortKey]) -> String {
    if keys.is_empty() { String::new() } else { format!(" ORDER BY {}", order_list(dialect, keys)) }
}

/// A select list whose columns have Riffle's own names.
fn select_list(exprs: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    exprs
        .into_iter()
        .enumerate()
        .map(|(index, expr)| format!("{expr} AS {}", column_name(index)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn column_list(count: usize) -> String {
    (0..count).map(column_name).collect::<Vec<_>>().join(", ")
}
