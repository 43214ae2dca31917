//! LIMIT and OFFSET, in every spelling.

use sqlparser::ast::{BinaryOperator, Expr, LimitClause, Query, UnaryOperator, Value as Literal};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::plan::write::marker;
use crate::row::Value;
use crate::sql::{Bound, Dialect};
use crate::{ErrorKind, Result};

const MAX_TAIL_TOKENS: usize = 64;

/// The rows of the ordered result that a query's own LIMIT and OFFSET keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Window {
    pub offset: u64,
    pub limit: Option<u64>,
}

/// A window whose numbers may still be parameters.
#[derive(Clone, Debug, Default)]
pub(crate) struct Amounts {
    offset: Option<Amount>,
    limit: Option<Amount>,
}

#[derive(Clone, Debug)]
enum Amount {
    Number(i128),
    Param(usize),
    Null,
    Combined(Box<[Amount; 2]>, fn(i128, i128) -> i128),
}

impl Amounts {
    /// Nothing if the clauses are more than arithmetic, or keep ties.
    pub(in crate::plan) fn of(query: &Query) -> Option<Self> {
        let (offset, limit) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            None => (None, None),
        };
        let read = |expr: Option<&Expr>| expr.map_or(Some(None), |expr| Amount::of(expr).map(Some));
        let limit = match &query.fetch {
            Some(fetch) if fetch.with_ties || fetch.percent => return None,
            Some(fetch) => read(fetch.quantity.as_ref())?.or(Some(Amount::Number(1))),
            None => read(limit)?,
        };
        Some(Self { offset: read(offset)?, limit })
    }

    pub(in crate::plan) fn keeps_first_row(&self) -> bool {
        self.offset.is_none() && matches!(self.limit, None | Some(Amount::Number(1..)))
    }

    /// A negative limit is SQLite's way of giving none, and an error on each shard of another engine.
    pub(in crate::plan) fn keeps_every_row(&self) -> bool {
        self.window(Dialect::Sqlite, &[]).is_ok_and(|window| window == Window::default())
    }

    pub fn window(&self, dialect: Dialect, params: &[Bound]) -> Result<Window> {
        let count = |clause: &str, amount: &Option<Amount>| match amount
            .as_ref()
            .map(|amount| amount.value(params))
            .transpose()
            .map_err(|error| error.at(clause))?
            .flatten()
        {
            Some(..0) if dialect == Dialect::Sqlite => Ok(None),
            Some(..0) => {
                let error = ErrorKind::Invalid.error(format_args!("{clause} must not be negative"));
                Err(error.with_sqlstate(if clause == "LIMIT" { "2201W" } else { "2201X" }))
            }
            count => Ok(count.map(|count| count.min(i64::MAX.into()) as u64)),
        };
        Ok(Window { offset: count("OFFSET", &self.offset)?.unwrap_or(0), limit: count("LIMIT", &self.limit)? })
    }
}

impl Amount {
    fn of(expr: &Expr) -> Option<Self> {
        let combined = |left, right, combine| Some(Self::Combined(Box::new([left, right]), combine));
        match expr {
            Expr::Value(literal) => match &literal.value {
                Literal::Number(digits, _) | Literal::SingleQuotedString(digits) => {
                    digits.parse().ok().map(Self::Number)
                }
                Literal::Placeholder(text) => marker::param_index(text).map(Self::Param),
                Literal::Null => Some(Self::Null),
                _ => None,
            },
            Expr::Nested(inner) => Self::of(inner),
            Expr::Cast { expr, data_type, .. } if data_type.to_string().to_uppercase().contains("INT") => {
                Self::of(expr)
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                combined(Self::Number(0), Self::of(expr)?, i128::saturating_sub)
            }
            Expr::BinaryOp { left, op, right } => {
                let combine = match op {
                    BinaryOperator::Plus => i128::saturating_add,
                    BinaryOperator::Minus => i128::saturating_sub,
                    BinaryOperator::Multiply => i128::saturating_mul,
                    _ => return None,
                };
                combined(Self::of(left)?, Self::of(right)?, combine)
            }
            _ => None,
        }
    }

    fn value(&self, params: &[Bound]) -> Result<Option<i128>> {
        let whole = match self {
            Self::Null => return Ok(None),
            Self::Number(number) => Some(*number),
            Self::Combined(sides, combine) => {
                return Ok(sides[0]
                    .value(params)?
                    .zip(sides[1].value(params)?)
                    .map(|(left, right)| combine(left, right)));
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

/// Replaces each parameter that is an inner LIMIT or OFFSET, and keeps every row, with its value. Gives their places.
pub(super) fn write_in_idle(dialect: Dialect, tokens: &mut [Token], params: &[Bound]) -> Vec<usize> {
    let keyword = |token: &Token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
    let idle = |(at, run): (usize, &[Token])| {
        let Token::Placeholder(text) = &run[1] else { return None };
        let value = || Amount::Param(marker::param_index(text)?).value(params).ok();
        let written = match keyword(&run[0]) {
            Keyword::OFFSET if value()? == Some(0) => Token::Number("0".to_owned(), false),
            Keyword::LIMIT => match (dialect, value()?) {
                (Dialect::Sqlite, Some(..0)) => Token::Number("-1".to_owned(), false),
                (Dialect::Postgres, None) => Token::make_keyword("NULL"),
                _ => return None,
            },
            _ => return None,
        };
        (run[2] == Token::RParen || keyword(&run[2]) != Keyword::NoKeyword).then_some((at + 1, written))
    };
    let found: Vec<(usize, Token)> = tokens.windows(3).enumerate().filter_map(idle).collect();
    found.iter().for_each(|(at, written)| tokens[*at] = written.clone());
    found.into_iter().map(|(at, _)| at).collect()
}

pub(super) fn outside_parentheses(tokens: &[Token]) -> impl Iterator<Item = (usize, Keyword)> {
    let mut depth = 0;
    tokens.iter().enumerate().filter_map(move |(at, token)| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        match token {
            Token::Word(word) if depth == 0 && word.quote_style.is_none() => Some((at, word.keyword)),
            _ => None,
        }
    })
}

/// How many tokens come before the closing LIMIT, OFFSET or FETCH, and what those say.
pub(super) fn cut(tokens: &[Token]) -> (usize, Amounts) {
    for (at, keyword) in outside_parentheses(tokens).filter(|(at, _)| *at > 1) {
        // MySQL and SQLite allow a column named offset.
        let expects_operand = match &tokens[at - 1] {
            Token::Word(word) => {
                use Keyword::*;
                matches!(word.keyword, BY | AND | OR | NOT | WHERE | HAVING | ON | AS | BETWEEN | IS | LIKE | DISTINCT)
            }
            Token::RParen
            | Token::RBracket
            | Token::Number(..)
            | Token::SingleQuotedString(_)
            | Token::Placeholder(_) => false,
            Token::Mul => keyword == Keyword::OFFSET,
            _ => true,
        };
        if matches!(keyword, Keyword::LIMIT | Keyword::OFFSET | Keyword::FETCH) && !expects_operand {
            match read_tail(&tokens[at..]) {
                Some(amounts) => return (at, amounts),
                // An OFFSET applies before the LIMIT, so it cannot be taken from one that stays.
                None if keyword != Keyword::OFFSET => break,
                None => {}
            }
        }
    }
    (tokens.len(), Amounts::default())
}

fn read_tail(tokens: &[Token]) -> Option<Amounts> {
    let mut parser =
        Parser::new(Dialect::Postgres.grammar()).with_tokens(tokens.get(..tokens.len().min(MAX_TAIL_TOKENS))?.to_vec());
    let amount = |parser: &mut Parser<'_>| Amount::of(&parser.parse_expr().ok()?);
    let rows = |parser: &mut Parser<'_>| parser.parse_one_of_keywords(&[Keyword::ROW, Keyword::ROWS]);
    let mut found = Amounts::default();
    loop {
        if found.limit.is_none() && parser.parse_keyword(Keyword::LIMIT) {
            found.limit = Some(if parser.parse_keyword(Keyword::ALL) { Amount::Null } else { amount(&mut parser)? });
            if found.offset.is_none() && parser.consume_token(&Token::Comma) {
                found.offset = found.limit.replace(amount(&mut parser)?);
            }
        } else if found.offset.is_none() && parser.parse_keyword(Keyword::OFFSET) {
            found.offset = Some(amount(&mut parser)?);
            let _ = rows(&mut parser);
        } else if found.limit.is_none() && parser.parse_keyword(Keyword::FETCH) {
            parser.parse_one_of_keywords(&[Keyword::FIRST, Keyword::NEXT])?;
            found.limit = match rows(&mut parser) {
                Some(_) => Some(Amount::Number(1)),
                None => Some((amount(&mut parser)?, rows(&mut parser)?).0),
            };
            parser.parse_keyword(Keyword::ONLY).then_some(())?;
        } else {
            return (tokens.len() <= MAX_TAIL_TOKENS && parser.peek_token_ref().token == Token::EOF).then_some(found);
        }
    }
}
