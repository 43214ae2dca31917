//! The names to look up in the catalog before a query can be bound.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, InTarget, TableFactor, Visit, visit_expressions};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::parse::{factors, parse, with_stack};
use crate::plan::engine::{self, Grammar, respelled};
use crate::plan::text::Text;
use crate::sql::{Name, Names};

/// The tables and functions that it may name.
pub fn names(text: &Text) -> Names {
    let engine = engine::of(text.dialect, false);
    let is_clause = |keyword| {
        use Keyword::*;
        matches!(keyword, IN | AS | ON | AND | OR | NOT | FROM | JOIN | WHERE | SELECT | EXISTS | OVER)
    };
    let is_call = |[before, period, _, after]: [&Token; 4], keyword| {
        let is_sampling = matches!(period, Token::Word(word) if word.keyword == Keyword::TABLESAMPLE);
        // To PostgreSQL, `(x).f` is `f(x)`.
        (*after == Token::LParen && (*period == Token::Period || !(is_clause(keyword) || is_sampling)))
            || (*period == Token::Period && matches!(before, Token::RParen | Token::RBracket))
    };
    let functions = functions(text, &respelled(engine, &text.tokens), is_call);
    let tables = with_stack(text, 0, || parse(engine, text).map(|query| table_names(engine.grammar(), &query)));
    Names { functions, tables: tables.unwrap_or_else(|_| possible_tables(text)), ..Names::default() }
}

/// The same, for a query that is not understood. To PostgreSQL, `t.f` may be `f(t)`.
pub fn wide_names(text: &Text) -> Names {
    let has_row_values = text.grammar().has_row_values;
    let is_field = |[_, period, _, _]: [&Token; 4], _| has_row_values && *period == Token::Period;
    let mut names = names(text);
    names.functions.extend(functions(text, &text.tokens, is_field));
    names
}

/// `is_call` is given each word with the two tokens before it and the one after.
fn functions(text: &Text, tokens: &[Token], is_call: impl Fn([&Token; 4], Keyword) -> bool) -> BTreeSet<String> {
    let padded: Vec<&Token> = [&Token::EOF; 2].into_iter().chain(tokens).chain([&Token::EOF]).collect();
    let called = padded.windows(4).filter_map(|run| match run[2] {
        Token::Word(word) if is_call([run[0], run[1], run[2], run[3]], word.keyword) => Some(word),
        _ => None,
    });
    called.map(|word| text.grammar().function_key(text.grammar().fold_word(word))).collect()
}

/// Every name that stands where a table's could.
fn possible_tables(text: &Text) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    for (at, token) in text.tokens.iter().enumerate() {
        use Keyword::*;
        let may_precede = match token {
            Token::Word(word) => matches!(word.keyword, FROM | JOIN | STRAIGHT_JOIN | TABLE | ONLY | IN),
            other => matches!(other, Token::Comma | Token::LParen),
        };
        let (mut parts, mut rest) = (Vec::new(), &text.tokens[at + 1..]);
        while let (true, [Token::Word(word), after @ ..]) = (may_precede, rest) {
            parts.push(text.grammar().fold_word(word));
            rest = after.strip_prefix(&[Token::Period]).unwrap_or_default();
        }
        names.extend(parts.pop().map(|name| text.grammar().table_key(parts.pop(), name)));
    }
    names
}

pub(super) fn table_names(grammar: &Grammar, node: &impl Visit) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    factors(node, |factor| {
        if let TableFactor::Table { name, .. } = factor {
            names.extend(super::table_name(grammar, name));
        }
    });
    let _ = visit_expressions(node, |expr| {
        if let Expr::In { target: InTarget::Table { name, .. }, .. } = expr {
            names.extend(super::table_name(grammar, name));
        }
        ControlFlow::<()>::Continue(())
    });
    names
}
