//! The closing LIMIT and OFFSET, in every spelling. They are read from tokens, so the rest need not parse.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::param_index;
use crate::plan::engine::NoLimit;
use crate::plan::tree::{Amount, Amounts};
use crate::sql::Bound;

const MAX_TAIL_TOKENS: usize = 64;

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Replaces each parameter that is an inner LIMIT or OFFSET, and keeps every row, with its value. Gives their places.
pub(super) fn write_in_idle(no_limit: NoLimit, tokens: &mut [Token], params: &[Bound]) -> Vec<usize> {
    let idle = |(at, run): (usize, &[Token])| {
        let index = param_index(&run[1])?;
        let value = || Amount::Param(index).value(params).ok();
        let written = match keyword(&run[0]) {
            Keyword::OFFSET if value()? == Some(0) => Token::Number("0".to_owned(), false),
            Keyword::LIMIT => match (no_limit, value()?) {
                (NoLimit::Negative, Some(..0)) => Token::Number("-1".to_owned(), false),
                (NoLimit::Null, None) => Token::make_keyword("NULL"),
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
            match (tokens.len() - at <= MAX_TAIL_TOKENS).then(|| Tail(&tokens[at..]).amounts()).flatten() {
                Some(amounts) => return (at, amounts),
                // An OFFSET applies before the LIMIT, so it cannot be taken from one that stays.
                None if keyword != Keyword::OFFSET => break,
                None => {}
            }
        }
    }
    (tokens.len(), Amounts::default())
}

/// The tokens that are still to be read.
struct Tail<'a>(&'a [Token]);

impl Tail<'_> {
    fn amounts(mut self) -> Option<Amounts> {
        use Keyword::*;
        let mut found = Amounts::default();
        loop {
            if found.limit.is_none() && self.word(&[LIMIT]) {
                found.limit = Some(if self.word(&[ALL]) { Amount::Null } else { self.sum()? });
                if found.offset.is_none() && self.sign(Token::Comma) {
                    found.offset = found.limit.replace(self.sum()?);
                }
            } else if found.offset.is_none() && self.word(&[OFFSET]) {
                found.offset = Some(self.sum()?);
                self.word(&[ROW, ROWS]);
            } else if found.limit.is_none() && self.word(&[FETCH]) {
                self.word(&[FIRST, NEXT]).then_some(())?;
                found.limit = Some(self.sum().unwrap_or(Amount::Number(1)));
                (self.word(&[ROW, ROWS]) && self.word(&[ONLY])).then_some(())?;
            } else {
                return self.0.is_empty().then_some(found);
            }
        }
    }

    fn sum(&mut self) -> Option<Amount> {
        let mut rest = Self(self.0);
        let mut sum = rest.product()?;
        loop {
            let combine = match () {
                () if rest.sign(Token::Plus) => i128::saturating_add,
                () if rest.sign(Token::Minus) => i128::saturating_sub,
                () => break,
            };
            sum = sum.combined(combine, rest.product()?);
        }
        *self = rest;
        Some(sum)
    }

    fn product(&mut self) -> Option<Amount> {
        let mut product = self.factor()?;
        while self.sign(Token::Mul) {
            product = product.combined(i128::saturating_mul, self.factor()?);
        }
        Some(product)
    }

    fn factor(&mut self) -> Option<Amount> {
        let factor = match self.0.split_off_first()? {
            Token::Number(digits, _) | Token::SingleQuotedString(digits) => Amount::Number(digits.parse().ok()?),
            Token::Minus => Amount::Number(0).combined(i128::saturating_sub, self.factor()?),
            Token::LParen => self.sum().filter(|_| self.sign(Token::RParen))?,
            word if keyword(word) == Keyword::NULL => Amount::Null,
            word if keyword(word) == Keyword::CAST && self.sign(Token::LParen) => {
                self.sum().filter(|_| self.word(&[Keyword::AS]) && self.integer_type() && self.sign(Token::RParen))?
            }
            other => Amount::Param(param_index(other)?),
        };
        while self.sign(Token::DoubleColon) {
            self.integer_type().then_some(())?;
        }
        Some(factor)
    }

    fn integer_type(&mut self) -> bool {
        use Keyword::*;
        self.word(&[INT, INTEGER, SMALLINT, BIGINT, INT2, INT4, INT8])
    }

    fn word(&mut self, wanted: &[Keyword]) -> bool {
        self.take_if(|token| wanted.contains(&keyword(token)))
    }

    fn sign(&mut self, wanted: Token) -> bool {
        self.take_if(|token| *token == wanted)
    }

    fn take_if(&mut self, test: impl Fn(&Token) -> bool) -> bool {
        self.0.first().is_some_and(test) && self.0.split_off_first().is_some()
    }
}
