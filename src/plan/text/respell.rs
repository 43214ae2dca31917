//! Respells what the parser misreads or does not know, in words that mean the same to the engine.
//!
//! ```text
//! BINARY a = b       CAST(a AS BINARY) = b      the parser would cast the whole comparison
//! a ISNULL           a IS NULL                  the parser would take it for an alias
//! ```
//!
//! Several of these are how the engines print a view's definition.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use crate::sql::Dialect;

/// The parser reserves these for other dialects. To Riffle's engines they are names.
const FOREIGN_KEYWORDS: [Keyword; 22] = {
    use Keyword::*;
    [
        ANTI,
        ASOF,
        CLUSTER,
        CONNECT,
        DISTRIBUTE,
        GLOBAL,
        MATCH_CONDITION,
        MATCH_RECOGNIZE,
        MINUS,
        OPEN,
        OUTPUT,
        PIVOT,
        PREWHERE,
        QUALIFY,
        SAMPLE,
        SEMI,
        SETTINGS,
        SORT,
        START,
        TOP,
        UNPIVOT,
        VIEW,
    ]
};

pub(super) fn respelled(dialect: Dialect, tokens: &[Token]) -> Vec<Token> {
    let (mut out, mut rest) = (Vec::with_capacity(tokens.len()), tokens);
    while let Some(first) = rest.first() {
        let before = out.last().unwrap_or(&Token::EOF);
        match replacement(dialect, before, rest).filter(|_| *before != Token::Period) {
            Some((taken, new)) => {
                out.extend(new);
                rest = &rest[taken..];
            }
            None => {
                out.push(first.clone());
                rest = &rest[1..];
            }
        }
    }
    out
}

/// How many of `rest` to replace, and with what.
fn replacement(dialect: Dialect, before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)> {
    match rest {
        [table, ..] if *before == Token::EOF && is(table, "table") => Some((1, words("SELECT * FROM"))),
        [trim, Token::LParen, side, from, ..] if is(trim, "trim") && is(from, "from") => {
            let sides = [("both", "TRIM ("), ("leading", "ltrim ("), ("trailing", "rtrim (")];
            sides.iter().find(|(name, _)| is(side, name)).map(|(_, call)| (4, words(call)))
        }
        [Token::Word(word), ..] if FOREIGN_KEYWORDS.contains(&word.keyword) => {
            Some((1, vec![Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() })]))
        }
        _ if dialect == Dialect::MySql => on_mysql(before, rest),
        [word, Token::LParen, inside @ ..] if dialect == Dialect::Postgres && opens_sets(before, word) => {
            let sets = &inside[..closing(inside)?];
            let inner = respelled(dialect, sets);
            let enclosed = enclosed_sets(&inner, is(word, "sets")).unwrap_or(inner);
            Some((sets.len() + 2, [&rest[..2], &enclosed].concat()))
        }
        [test, next @ ..] if is(test, "isnull") && !is(before, "as") && next.first() != Some(&Token::LParen) => {
            Some((1, words("IS NULL")))
        }
        _ => None,
    }
}

fn on_mysql(before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)> {
    let around_operand = |start: &str, end: &str| {
        let operand = &rest[1..1 + operand_length(&rest[1..])];
        Some((1 + operand.len(), [words(start), respelled(Dialect::MySql, operand), words(end)].concat()))
    };
    let names_a_type = ["as", "using", "collate", "set", "charset"].iter().any(|word| is(before, word));
    let ends_operand = match before {
        Token::Word(word) => word.keyword == Keyword::NoKeyword,
        other => matches!(other, Token::RParen | Token::Number(..) | Token::Placeholder(_)),
    };
    match rest {
        [_, Token::RParen, ..] => None,
        [_, Token::LParen, Token::Number(..), Token::RParen, Token::RParen, ..] if *before == Token::Comma => None,
        [binary, _, ..] if is(binary, "binary") && !names_a_type => around_operand("CAST (", "AS BINARY )"),
        [Token::ExclamationMark, _, ..] => around_operand("( NOT", ")"),
        // Its meaning depends on the server's mode. The comment makes the planner as wary of it as of an OR.
        [Token::StringConcat, ..] => Some((1, vec![Token::CustomBinaryOperator("|| /* OR */".to_owned())])),
        [distinct, ..] if is(distinct, "distinctrow") => Some((1, words("DISTINCT"))),
        [Token::Overlap, ..] => Some((1, words("AND"))),
        [modulo, next, ..] if is(modulo, "mod") && (ends_operand || *next != Token::LParen) => {
            Some((1, vec![Token::Mod]))
        }
        [from, dual, ..] if is(from, "from") && is(dual, "dual") => {
            Some((2, words("FROM ( SELECT NULL ) riffle_dual")))
        }
        [char, ..] if is(char, "char") && is(before, "as") => {
            let length = closing(rest)?;
            let text = rest[..length].iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
            let is_unknown = rest[..length].iter().any(|word| is(word, "charset") || is(word, "set"));
            is_unknown.then(|| {
                (length, vec![Token::Word(Word { value: text, quote_style: None, keyword: Keyword::NoKeyword })])
            })
        }
        _ => None,
    }
}

fn opens_sets(before: &Token, word: &Token) -> bool {
    is(word, "rollup") || is(word, "cube") || (is(before, "grouping") && is(word, "sets"))
}

/// The parser takes the parenthesis of `(a / 10) * 10` for that of a whole set, and prints those of GROUPING SETS whether
/// or not they were written. Nothing for sets inside sets, which it would take for calls.
fn enclosed_sets(mut rest: &[Token], encloses_all: bool) -> Option<Vec<Token>> {
    let mut out = Vec::new();
    while let Some(first) = rest.first() {
        let mut length = 0;
        while rest.get(length).is_some_and(|token| *token != Token::Comma) {
            length += if rest[length] == Token::LParen { closing(&rest[length + 1..])? + 2 } else { 1 };
        }
        let (set, comma) = (&rest[..length], &rest[length..rest.len().min(length + 1)]);
        let needs_parentheses = match first {
            Token::LParen => closing(&set[1..])? + 2 < length,
            word if opens_sets(&Token::EOF, word) => return None,
            _ => encloses_all,
        };
        out.extend(if needs_parentheses {
            [&words("("), set, &words(")"), comma].concat()
        } else {
            [set, comma].concat()
        });
        rest = &rest[length + comma.len()..];
    }
    Some(out)
}

/// A literal, name, call or parenthesis, with any COLLATE. Cut short in anything longer, the query no longer parses.
fn operand_length(tokens: &[Token]) -> usize {
    let mut length = usize::from(tokens[0] != Token::LParen);
    loop {
        length += match &tokens[length..] {
            [Token::LParen, inside @ ..] => closing(inside).map_or(tokens.len() - length, |at| at + 2),
            [Token::Period | Token::Arrow | Token::LongArrow, _, ..] => 2,
            [collate, _, ..] if is(collate, "collate") => 2,
            [Token::SingleQuotedString(_), ..] => 1,
            _ => return length,
        };
    }
}

/// Where the parenthesis that these tokens are inside closes.
fn closing(tokens: &[Token]) -> Option<usize> {
    let mut open = 1;
    tokens.iter().position(|token| {
        open = open + usize::from(*token == Token::LParen) - usize::from(*token == Token::RParen);
        open == 0
    })
}

fn is(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

fn words(text: &str) -> Vec<Token> {
    let token = |word| match word {
        "(" => Token::LParen,
        ")" => Token::RParen,
        "*" => Token::Mul,
        word => Token::make_keyword(word),
    };
    text.split(' ').map(token).collect()
}
