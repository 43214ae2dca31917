//! The values that confine a query, and the statement by which a shard proves that it has them.
//!
//! Rows with equal distribution keys are on one shard. So a shard that shows one row with a value holds them all.

use std::sync::Arc;

use super::Inputs;
use super::audience::union;
use super::ordered::printed;
use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::layout::key_space;
use crate::plan::properties::KeyValue;
use crate::plan::template::{Piece, Sql, TableName, sql};
use crate::plan::tree::*;
use crate::row::Value;
use crate::sql::{Bound, Member, Scope, Statement};

const MOST_WITNESSES: usize = 3;
/// A column with no index is searched only this far, so that a proof never costs a scan.
const MOST_SEARCHED_ROWS: usize = 2000;
/// MySQL may compare a string with an integer as two doubles.
const EXACT_DIGITS: usize = 15;
const INTEGER_TYPES: [&str; 7] = ["smallint", "integer", "bigint", "int", "int2", "int4", "int8"];

#[derive(Clone, Debug)]
pub struct Routing {
    pub keys: Vec<RoutingKey>,
    pub witnesses: Vec<Witness>,
}

#[derive(Clone, Debug)]
pub struct RoutingKey {
    /// The same for all columns that place equal values together.
    pub rule: String,
    pub scope: Scope,
    ty: ColumnType,
    value: Expr,
    printed: Sql,
}

/// A column in which a value can be looked for.
#[derive(Clone, Debug)]
pub struct Witness {
    rule: String,
    table: Sql,
    column: String,
    pub is_indexed: bool,
}

impl Routing {
    pub(in crate::plan) fn new(context: &Context<'_>, query: &Query) -> Option<Self> {
        let mut routing = Self { keys: Vec::new(), witnesses: Vec::new() };
        for KeyValue { rule, value } in context.confinement(query)? {
            let followers = context.followers(&rule);
            let first = *followers.first()?;
            for id in followers {
                let (table, column) =
                    (context.relation(id.relation).table?, context.label_text(&context.column(id)?.label));
                let table = Sql::from(Piece::Table(Arc::new(TableName::of(table.name.clone(), table))));
                let known: Vec<&Witness> = routing.witnesses.iter().filter(|known| known.rule == rule).collect();
                if known.len() < MOST_WITNESSES
                    && !known.iter().any(|known| known.table == table && known.column == column)
                {
                    routing.witnesses.push(Witness { rule: rule.clone(), table, column, is_indexed: false });
                }
            }
            let (scope, ty) =
                (context.relation(first.relation).table?.scope.clone(), context.column(first)?.ty.clone()?);
            routing.keys.push(RoutingKey { rule, scope, ty, printed: printed(context, &value), value });
        }
        Some(routing)
    }

    /// For pairs of a key's place and a shard of one server, a statement that gives the places of the pairs that hold.
    pub fn proof(&self, inputs: &Inputs, pairs: &[(usize, &Member)]) -> Statement {
        let branch = |(at, (key, member)): (usize, &(usize, &Member))| {
            let RoutingKey { rule, printed, .. } = &self.keys[*key];
            let exists = |Witness { table, column, is_indexed, .. }: &Witness| {
                let first_rows = || sql!("(SELECT {} FROM {} LIMIT {})", column, table, MOST_SEARCHED_ROWS.to_string());
                let rows = if *is_indexed { table.clone() } else { first_rows() };
                sql!("EXISTS (SELECT 1 FROM {} AS riffle_witness WHERE riffle_witness.{} = {})", rows, column, printed)
            };
            let any = Sql::join(self.witnesses.iter().filter(|witness| witness.rule == *rule).map(exists), " OR ");
            inputs
                .on(member, &sql!("SELECT {} AS riffle_pair FROM (SELECT 1) riffle_one WHERE {}", at.to_string(), any))
        };
        inputs.statement(&union(pairs.iter().enumerate().map(branch).collect()))
    }
}

impl Witness {
    /// Its plan has no sort only if an index starts with the column.
    pub fn probe(&self, inputs: &Inputs) -> Statement {
        inputs.statement(&sql!("SELECT {} FROM {} ORDER BY 1 LIMIT 1", self.column, self.table))
    }
}

impl RoutingKey {
    /// The name of its key space, if it is a shard key.
    pub fn space(&self) -> Option<&str> {
        key_space(&self.rule)
    }

    /// Nothing unless the comparison is the column's own equality. On MySQL, `name = 7` is true of '7' and of '007'.
    pub fn value(&self, inputs: &Inputs) -> Option<Value> {
        let is_integer = self.ty.class == INTEGERS;
        let (operand, cast) = match &self.value {
            Expr::Cast { operand, target: CastType::Written(target), .. } => (&**operand, Some(target.to_lowercase())),
            plain => (plain, None),
        };
        let (value, own_type) = match operand {
            Expr::Literal(Literal { spelling, slot, .. }) => {
                let spelling = slot.map_or(spelling, |slot| &inputs.literals[slot]);
                match spelling.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
                    Some(text) => (Value::text(text.replace("''", "'")), None),
                    None => (Value::Int(spelling.parse().ok()?), Some("bigint".to_owned())),
                }
            }
            Expr::Param(index) => {
                let cast = inputs.param_types.get(*index).and_then(|ty| Some(ty.as_ref()?.cast.clone()));
                (plain_value(&inputs.params[*index], cast.as_deref())?, cast)
            }
            _ => return None,
        };
        let is_exact = match (inputs.engine.semantics().comparison, &value) {
            (Comparison::Typed, _) => cast.or(own_type).is_none_or(|given| match given.as_str() {
                given if is_integer => INTEGER_TYPES.contains(&given),
                "text" | "varchar" | "character varying" => self.ty.class.starts_with("text"),
                given => self.ty.name.split(" (").next() == Some(given),
            }),
            _ if cast.is_some() => false,
            (Comparison::Affinity, _) => true,
            (Comparison::Coercibility, Value::Text(text)) if is_integer => {
                text.len() <= EXACT_DIGITS && text.iter().all(u8::is_ascii_digit)
            }
            (Comparison::Coercibility, Value::Text(_)) => {
                ["text", "char", "uuid", "binary", "varbinary"].iter().any(|class| self.ty.class.starts_with(class))
            }
            (Comparison::Coercibility, _) => is_integer,
        };
        is_exact.then_some(value)
    }
}

/// An integer or text. It only names the key, and never reaches a proof.
fn plain_value(param: &Bound, ty: Option<&str>) -> Option<Value> {
    match (param, ty) {
        (Bound::Value(value @ (Value::Int(_) | Value::Text(_))), _) => Some(value.clone()),
        (Bound::Binary(bytes), Some(ty)) if INTEGER_TYPES.contains(&ty) => {
            let sign = -i64::from(*bytes.first()? >> 7);
            Some(Value::Int(bytes.iter().fold(sign, |number, byte| number << 8 | i64::from(*byte))))
        }
        (Bound::Binary(bytes), Some("text" | "character varying")) => {
            Some(Value::text(String::from_utf8_lossy(bytes).into_owned()))
        }
        (Bound::Binary(bytes), _) => Some(Value::text(hex::encode(bytes))),
        (Bound::Value(_) | Bound::Literal(_), _) => None,
    }
}
