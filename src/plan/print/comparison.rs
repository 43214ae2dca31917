//! Conditions that keep one range of a column's values, in the column's own order.
//!
//! MySQL's `code > 5` on a text column does not, since it compares numbers.

use super::Inputs;
use crate::plan::context::Context;
use crate::plan::tree::*;
use crate::row::{Kind, Value};
use crate::sql::{Bound, Dialect, Type};

#[derive(Clone, Debug)]
pub(super) struct Test {
    pub column: String,
    /// If not, it keeps one value.
    pub is_range: bool,
    operand: Operand,
}

#[derive(Clone, Debug)]
enum Operand {
    Null,
    Truth,
    /// The column stands alone as a condition.
    Implied,
    Text,
    /// With no exponent.
    Number,
    Param(usize),
    Typed(String),
}

pub(super) fn column_name(context: &Context<'_>, expr: &Expr) -> Option<String> {
    match context.column(expr.as_column()?)? {
        Column { label: Label::Name(name), hidden: false, .. } => Some(name.clone()),
        _ => None,
    }
}

pub(super) fn tests(context: &Context<'_>, term: &Expr) -> Option<Vec<Test>> {
    let test =
        |column: &Expr, is_range, operand| Some(Test { column: column_name(context, column)?, is_range, operand });
    let compared = |column: &Expr, is_range, value: &Expr| test(column, is_range, operand(value)?);
    Some(vec![match term {
        Expr::Binary(left, operator, right) if operator.is_comparison() && *operator != Operator::NotEq => {
            let is_range = *operator != Operator::Eq;
            compared(left, is_range, right).or_else(|| compared(right, is_range, left))?
        }
        Expr::Between { operand, negated: false, low, high } => {
            return Some(vec![compared(operand, true, low)?, compared(operand, true, high)?]);
        }
        Expr::InList { operand, negated: false, items } if items.len() == 1 => compared(operand, false, &items[0])?,
        // On MySQL, a zero date IS NULL in a column that cannot be.
        Expr::IsNull { operand, negated } if !context.column(operand.as_column()?)?.not_null => {
            test(operand, *negated, Operand::Null)?
        }
        Expr::Unary(Prefix::Not, column) => test(column, false, Operand::Implied)?,
        column => test(column, false, Operand::Implied)?,
    }])
}

fn operand(value: &Expr) -> Option<Operand> {
    let is_plain = |inner: &Expr| matches!(operand(inner), Some(Operand::Text | Operand::Number | Operand::Param(_)));
    match value.unnested() {
        Expr::Param(index) => Some(Operand::Param(*index)),
        Expr::Literal(Literal { kind, spelling, .. }) => match kind {
            LiteralKind::Text if spelling.starts_with('\'') => Some(Operand::Text),
            LiteralKind::Number if spelling.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
                Some(Operand::Number)
            }
            LiteralKind::Word if ["true", "false"].contains(&spelling.to_lowercase().as_str()) => Some(Operand::Truth),
            _ => None,
        },
        Expr::Unary(Prefix::Minus, inner) => operand(inner).filter(|inner| matches!(inner, Operand::Number)),
        Expr::Cast { operand, target: CastType::Written(name), .. } if is_plain(operand) => {
            Some(Operand::Typed(name.clone()))
        }
        Expr::Special(Special { construct: Construct::TypedLiteral, words, operands })
            if operands.iter().all(is_plain) =>
        {
            Some(Operand::Typed(words.concat()))
        }
        _ => None,
    }
}

impl Test {
    pub fn agrees_with_order(&self, inputs: &Inputs, ty: &Type) -> bool {
        let kind = ty.column.kind;
        let is_number = matches!(kind, Kind::Int | Kind::Long | Kind::BigDecimal | Kind::Float | Kind::Double);
        match (inputs.dialect(), &self.operand) {
            // A composite value IS NULL if all its fields are.
            (dialect, Operand::Null) => ty.direct || dialect != Dialect::Postgres,
            (Dialect::Postgres, Operand::Text) => true,
            (Dialect::Postgres, Operand::Truth | Operand::Implied) => kind == Kind::Boolean,
            (Dialect::Postgres, Operand::Number) => is_number,
            (Dialect::Postgres, Operand::Typed(name)) => takes(&ty.column.native_type, name),
            (Dialect::Postgres, Operand::Param(index)) => {
                let own = inputs.param_types.get(*index).and_then(Option::as_ref);
                own.is_some_and(|own| takes(&ty.column.native_type, &own.column.native_type))
            }
            (_, Operand::Implied | Operand::Typed(_)) | (Dialect::Pinot, _) => false,
            // It converts the value, and never the column.
            (Dialect::Sqlite, _) => true,
            (Dialect::MySql, operand) => {
                let value = if let Operand::Param(index) = operand { Some(&inputs.params[*index]) } else { None };
                match (operand, value) {
                    (Operand::Number | Operand::Truth, _) | (_, Some(Bound::Value(Value::Int(_) | Value::Bool(_)))) => {
                        is_number && ty.direct
                    }
                    // An ENUM is sorted by its number, and compared as text.
                    (Operand::Text, _) | (_, Some(Bound::Value(Value::Text(_)))) => {
                        matches!(kind, Kind::String | Kind::Timestamp) && (ty.direct || !self.is_range)
                    }
                    _ => false,
                }
            }
        }
    }
}

/// Whether PostgreSQL compares a column with a value of this type and leaves the column's values as they are.
fn takes(column: &str, value: &str) -> bool {
    let class = |name: &str| match name.trim().to_lowercase().as_str() {
        "int2" | "int4" | "int8" | "smallint" | "int" | "integer" | "bigint" => "integer".to_owned(),
        "varchar" | "character varying" => "text".to_owned(),
        "timestamp with time zone" => "timestamptz".to_owned(),
        "timestamp without time zone" => "timestamp".to_owned(),
        "boolean" => "bool".to_owned(),
        other => other.to_owned(),
    };
    let (column, value) = (class(column), class(value));
    column == value
        || matches!(
            (&*column, &*value),
            ("timestamptz", "timestamp" | "date") | ("timestamp", "date") | ("numeric", "integer")
        )
}
