//! Fills a template's gaps with a request's values.

use std::collections::HashMap;
use std::sync::Arc;

use super::expr::of_chunks;
use crate::Result;
use crate::plan::engine::{Engine, NoLimit, Placeholders};
use crate::plan::template::{Piece, Sql, sql};
use crate::plan::tree::{Amounts, Chunk, Window};
use crate::row::{Cell, Value};
use crate::sql::{Bound, Dialect, Member, Members, Statement, Type};

/// What a request adds to a plan's templates.
#[derive(Clone, Debug)]
pub struct Inputs {
    pub engine: &'static dyn Engine,
    pub params: Arc<[Bound]>,
    /// On PostgreSQL, the type that each parameter has in the user's own statement.
    pub param_types: Arc<[Option<Type>]>,
    pub literals: Arc<[String]>,
    pub scalars: Arc<[Scalar]>,
    /// The value of `count(*) OVER ()`.
    pub total: u64,
    /// The shards of the server that is to run the statements.
    pub members: Arc<Members>,
    /// Tables are written with the schemas that they have on the server that the plan was made on.
    pub qualifies_tables: bool,
}

/// A subquery that is run before the rest. It has no value in a statement that is only described or explained.
#[derive(Clone, Debug)]
pub struct Scalar {
    pub ty: Type,
    pub value: Option<Value>,
}

/// What a placeholder stands for. Numbered ones are used again.
#[derive(PartialEq, Eq, Hash)]
enum Slot {
    Param(usize),
    Value(*const Bound),
    Total,
}

impl Inputs {
    pub fn new(engine: &'static dyn Engine, params: Arc<[Bound]>, param_types: Arc<[Option<Type>]>) -> Self {
        Self {
            engine,
            params,
            param_types,
            literals: Arc::new([]),
            scalars: Arc::new([]),
            total: 0,
            members: Arc::default(),
            qualifies_tables: false,
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.engine.dialect()
    }

    /// The rows that an inner LIMIT and OFFSET keep.
    pub fn window(&self, amounts: &Amounts) -> Result<Window> {
        amounts.window(self.engine.grammar().no_limit == NoLimit::Negative, &self.params)
    }

    /// The query as it was typed, without its LIMIT.
    pub fn as_written(&self, body: &[Chunk]) -> Statement {
        self.statement(&of_chunks(body))
    }

    pub(in crate::plan) fn statement(&self, template: &Sql) -> Statement {
        self.statement_on(&self.members.home, template)
    }

    /// Whether it has no parameter, whose value may decide the best plan, and no string. PostgreSQL reads a string when
    /// it parses, as the enum label or the day that it then names.
    pub(super) fn is_plain(&self, template: &Sql) -> bool {
        let has_no_string = |text: &str| !text.contains(['\'', '$']);
        template.pieces().iter().all(|piece| match piece {
            Piece::Text(text) => has_no_string(text),
            Piece::Literal(slot) => has_no_string(&self.literals[*slot]),
            Piece::Table(_) | Piece::Shard | Piece::Total => true,
            Piece::Param(_) | Piece::Value(_) | Piece::Scalar(_) | Piece::Rows(_) | Piece::TypeOf { .. } => false,
        })
    }

    /// Fills in what differs from one shard to the next.
    pub(super) fn on(&self, member: &Member, template: &Sql) -> Sql {
        template.filled(|piece| self.own_text(member, piece).map(|text| Piece::Text(text).into()))
    }

    fn own_text(&self, member: &Member, piece: &Piece) -> Option<String> {
        match piece {
            Piece::Literal(slot) => Some(self.literals[*slot].clone()),
            Piece::Shard => Some(self.engine.shard_name(&member.name)),
            Piece::Table(table) => {
                let name = if self.qualifies_tables { &table.full } else { &table.printed };
                Some(self.dialect().quote_name(&member.resolve(name, &table.scope)))
            }
            _ => None,
        }
    }

    pub(super) fn statement_on(&self, member: &Member, template: &Sql) -> Statement {
        let scalars: Vec<Sql> =
            self.scalars.iter().map(|Scalar { ty, value }| self.engine.scalar(value.as_ref(), ty)).collect();
        let total = Bound::Value(Value::Int(self.total as i64));
        let pieces = template.pieces().iter().flat_map(|piece| match piece {
            Piece::Scalar(index) => scalars[*index].pieces(),
            other => std::slice::from_ref(other),
        });
        let (mut statement, mut numbers) = (Statement::default(), HashMap::new());
        for piece in pieces {
            let (slot, value, cast) = match piece {
                Piece::Text(text) => {
                    statement.text += text;
                    continue;
                }
                Piece::Table(_) | Piece::Shard | Piece::Literal(_) => {
                    statement.text.extend(self.own_text(member, piece));
                    continue;
                }
                Piece::Param(index) => {
                    let cast = self.param_types.get(*index).and_then(|ty| Some(ty.as_ref()?.cast.as_str()));
                    (Slot::Param(*index), &self.params[*index], cast)
                }
                Piece::Value(value) => (Slot::Value(Arc::as_ptr(value)), &**value, None),
                Piece::Total => (Slot::Total, &total, Some(self.engine.execution().total_type)),
                Piece::Scalar(_) | Piece::Rows(_) | Piece::TypeOf { .. } => {
                    unreachable!("{piece:?} is filled in beforehand")
                }
            };
            let mut add = || {
                statement.params.push(value.clone());
                statement.params.len()
            };
            let placeholder = match self.engine.execution().placeholders {
                Placeholders::Numbered(sign) => format!("{sign}{}", numbers.entry(slot).or_insert_with(add)),
                Placeholders::Positional => (add(), "?".to_owned()).1,
                Placeholders::Inline => literal(value),
            };
            statement.text += &cast.map_or(placeholder.clone(), |cast| format!("CAST({placeholder} AS {cast})"));
        }
        statement
    }

    /// Bound where statements are kept prepared, so that pages share one.
    pub(super) fn number(&self, number: u64) -> Sql {
        let number = number.min(i64::MAX as u64) as i64;
        match self.engine.execution().binds_limits {
            true => Sql::value(Bound::Value(Value::Int(number))),
            false => sql!("{}", number.to_string()),
        }
    }

    pub(super) fn limit(&self, limit: Option<u64>, offset: u64) -> Sql {
        // SQLite drops the ORDER BY of a subquery that has no LIMIT.
        let needs_limit = limit.is_some() || self.engine.grammar().no_limit != NoLimit::Null;
        let count = limit.unwrap_or(u64::MAX).min((i64::MAX as u64).saturating_sub(offset));
        let limit = needs_limit.then(|| sql!(" LIMIT {}", self.number(count)));
        sql!("{}{}", limit, (offset > 0).then(|| sql!(" OFFSET {}", self.number(offset))))
    }
}

/// For Pinot, in whose strings only the quote is special.
fn literal(bound: &Bound) -> String {
    let Bound::Value(value) = bound else { return "NULL".to_owned() };
    match (value, value.cell().string()) {
        (Value::Text(_) | Value::Json(_), Some(text)) => format!("'{}'", text.replace('\'', "''")),
        // After a minus sign, another would start a comment.
        (_, Some(text)) if !matches!(value.cell(), Cell::Bool(_)) => format!(" {text}"),
        (_, text) => text.unwrap_or_else(|| "NULL".to_owned()),
    }
}
