//! Respells what the parser misreads or does not know, in words that mean the same to the engine.
//!
//! ```text
//! BINARY a = b       CAST(a AS BINARY) = b      the parser would cast the whole comparison
//! a ISNULL           a IS NULL                  the parser would take it for an alias
//! ```
//!
//! Several of these are how the engines print a view's definition. Each engine adds its own.

use sqlparser::keywords::Keyword::{self, *};
use sqlparser::tokenizer::{Token, Word};

use super::Engine;

/// The parser reserves these for other dialects. To Riffle's engines they are names.
#[rustfmt::skip]
const FOREIGN_KEYWORDS: [Keyword; 22] = [
    ANTI, ASOF, CLUSTER, CONNECT, DISTRIBUTE, GLOBAL, MATCH_CONDITION, MATCH_RECOGNIZE, MINUS, OPEN, OUTPUT, PIVOT,
    PREWHERE, QUALIFY, SAMPLE, SEMI, SETTINGS, SORT, START, TOP, UNPIVOT, VIEW,
];
const BEFORE_OPERAND: [&str; 5] = ["union", "intersect", "except", "all", "distinct"];

pub fn respelled(engine: &dyn Engine, tokens: &[Token]) -> Vec<Token> {
    let (mut out, mut rest) = (Vec::with_capacity(tokens.len()), tokens);
    while let Some(first) = rest.first() {
        let before = out.last().unwrap_or(&Token::EOF);
        let replacement = || on_every_engine(before, rest).or_else(|| engine.respell(before, rest));
        let (taken, new) =
            (*before != Token::Period).then(replacement).flatten().unwrap_or_else(|| (1, vec![first.clone()]));
        out.extend(new);
        rest = &rest[taken..];
    }
    out
}

fn on_every_engine(before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)> {
    let starts_query = || {
        matches!(before, Token::EOF | Token::LParen | Token::RParen)
            || BEFORE_OPERAND.iter().any(|word| is(before, word))
    };
    match rest {
        [table, Token::Word(_), ..] if is(table, "table") && starts_query() => Some((1, words("SELECT * FROM"))),
        [trim, Token::LParen, side, from, ..] if is(trim, "trim") && is(from, "from") => {
            let sides = [("both", "TRIM ("), ("leading", "ltrim ("), ("trailing", "rtrim (")];
            sides.iter().find(|(name, _)| is(side, name)).map(|(_, call)| (4, words(call)))
        }
        [Token::Word(word), ..] if FOREIGN_KEYWORDS.contains(&word.keyword) => {
            Some((1, vec![Token::Word(Word { keyword: NoKeyword, ..word.clone() })]))
        }
        _ => None,
    }
}

pub(super) fn isnull(before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)> {
    (is(&rest[0], "isnull") && !is(before, "as") && rest.get(1) != Some(&Token::LParen)).then(|| (1, words("IS NULL")))
}

/// Where the parenthesis that these tokens are inside closes.
pub(super) fn closing(tokens: &[Token]) -> Option<usize> {
    let mut open = 1;
    tokens.iter().position(|token| {
        open = open + usize::from(*token == Token::LParen) - usize::from(*token == Token::RParen);
        open == 0
    })
}

pub(super) fn is(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

pub(super) fn words(text: &str) -> Vec<Token> {
    let token = |word| match word {
        "(" => Token::LParen,
        ")" => Token::RParen,
        "*" => Token::Mul,
        word => Token::make_keyword(word),
    };
    text.split(' ').map(token).collect()
}
