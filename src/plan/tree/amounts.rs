//! The numbers of a LIMIT and an OFFSET.

use super::{CastType, Expr, Limit, LiteralKind, Operator, Prefix};
use crate::row::Value;
use crate::sql::Bound;
use crate::{ErrorKind, Result};

/// The rows of the ordered result that a query's own LIMIT and OFFSET keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub offset: u64,
    pub limit: Option<u64>,
}

/// A window whose numbers may still be parameters.
#[derive(Clone, Debug, Default)]
pub struct Amounts {
    pub offset: Option<Amount>,
    pub limit: Option<Amount>,
}

#[derive(Clone, Debug)]
pub enum Amount {
    Number(i128),
    Param(usize),
    Null,
    Combined(Box<[Amount; 2]>, fn(i128, i128) -> i128),
}

impl Amounts {
    pub fn of(limit: &Limit) -> Option<Self> {
        let read = |expr: &Option<Expr>| expr.as_ref().map_or(Some(None), |expr| Amount::of(expr).map(Some));
        (!limit.with_ties).then_some(Self { offset: read(&limit.offset)?, limit: read(&limit.count)? })
    }

    pub fn keeps_first_row(&self) -> bool {
        self.offset.is_none() && matches!(self.limit, None | Some(Amount::Number(1..)))
    }

    /// A negative limit is SQLite's way of giving none, and an error on each shard of another engine.
    pub fn keeps_every_row(&self) -> bool {
        self.window(true, &[]).is_ok_and(|window| window == Window::default())
    }

    pub fn window(&self, negative_is_none: bool, params: &[Bound]) -> Result<Window> {
        let count = |clause: &str, amount: &Option<Amount>| {
            let value = amount.as_ref().map(|amount| amount.value(params)).transpose();
            match value.map_err(|error| error.at(clause))?.flatten() {
                Some(..0) if negative_is_none => Ok(None),
                Some(..0) => {
                    let error = ErrorKind::Invalid.error(format_args!("{clause} must not be negative"));
                    Err(error.with_sqlstate(if clause == "LIMIT" { "2201W" } else { "2201X" }))
                }
                count => Ok(count.map(|count| count.min(i64::MAX.into()) as u64)),
            }
        };
        Ok(Window { offset: count("OFFSET", &self.offset)?.unwrap_or(0), limit: count("LIMIT", &self.limit)? })
    }
}

impl Amount {
    pub fn combined(self, combine: fn(i128, i128) -> i128, other: Self) -> Self {
        Self::Combined(Box::new([self, other]), combine)
    }

    pub fn of(expr: &Expr) -> Option<Self> {
        match expr.unnested() {
            Expr::Literal(literal) if literal.kind == LiteralKind::Null => Some(Self::Null),
            Expr::Literal(literal) => literal.spelling.trim_matches('\'').parse().ok().map(Self::Number),
            Expr::Param(index) => Some(Self::Param(*index)),
            Expr::Cast { operand, target: CastType::Written(target), .. } if target.to_uppercase().contains("INT") => {
                Self::of(operand)
            }
            Expr::Unary(Prefix::Minus, operand) => {
                Some(Self::Number(0).combined(i128::saturating_sub, Self::of(operand)?))
            }
            Expr::Binary(left, operator, right) => {
                let combine = match operator {
                    Operator::Plus => i128::saturating_add,
                    Operator::Minus => i128::saturating_sub,
                    Operator::Multiply => i128::saturating_mul,
                    _ => return None,
                };
                Some(Self::of(left)?.combined(combine, Self::of(right)?))
            }
            _ => None,
        }
    }

    pub fn value(&self, params: &[Bound]) -> Result<Option<i128>> {
        let whole = match self {
            Self::Null => return Ok(None),
            Self::Number(number) => Some(*number),
            Self::Combined(sides, combine) => {
                let values = sides[0].value(params)?.zip(sides[1].value(params)?);
                return Ok(values.map(|(left, right)| combine(left, right)));
            }
            Self::Param(index) => match params.get(*index) {
                Some(Bound::Value(Value::Null)) => return Ok(None),
                Some(Bound::Value(value)) => value.cell().string().and_then(|text| text.trim().parse().ok()),
                Some(Bound::Binary(bytes)) if matches!(bytes.len(), 2 | 4 | 8) => {
                    Some(bytes[1..].iter().fold(i128::from(bytes[0] as i8), |high, byte| high << 8 | i128::from(*byte)))
                }
                _ => None,
            },
        };
        whole.map(Some).ok_or_else(|| ErrorKind::Invalid.error("its parameter must be a whole number"))
    }
}
