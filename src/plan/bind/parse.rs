//! Parses a body, and makes sure that the parser passed over none of its words.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{Query, TableFactor, Visit, Visitor};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::error::fail;
use crate::plan::engine::{Engine, respelled};
use crate::plan::text::Text;
use crate::settings::keys;
use crate::sql::lex;
use crate::{Error, ErrorKind, Result};

/// Cloning and dropping a tree recurse unguarded, with large frames in debug builds. Only touched pages are allocated.
const STACK_BYTES_PER_LEVEL: usize = if cfg!(debug_assertions) { 64 << 10 } else { 8 << 10 };

/// Words that the parser leaves out or respells.
const OPTIONAL_WORDS: [&str; 8] = ["AS", "OUTER", "INNER", "ALL", "ROW", "NEXT", "NOTNULL", "FETCH"];

/// Trees must be made, used and dropped inside this.
pub fn with_stack<T>(text: &Text, view_bytes: usize, work: impl FnOnce() -> T) -> T {
    // A small machine may refuse to reserve what the largest query needs.
    let by_size = 16 * (text.tokens.len() + view_bytes + 16);
    // Views add their own operators, each up to the limit.
    let by_limits = 2 * text.limits.operators + 64 * text.limits.depth;
    stacker::grow(by_size.min(by_limits) * STACK_BYTES_PER_LEVEL, work)
}

pub(super) fn parse(engine: &dyn Engine, text: &Text) -> Result<Query> {
    let contents = |sql: &str| -> Result<Vec<String>> {
        Ok(lex(text.dialect, sql)?.iter().filter_map(|lexeme| content(&lexeme.token)).collect())
    };
    let tokens = respelled(engine, &text.tokens);
    let mut counts: HashMap<String, isize> = HashMap::new();
    for token in &tokens {
        let words = match token {
            // Several that were joined to pass as one.
            Token::Word(word) if word.quote_style.is_none() && word.value.contains(' ') => contents(&word.value)?,
            _ => content(token).into_iter().collect(),
        };
        words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
    }

    let parser = Parser::new(text.dialect.grammar()).with_recursion_limit(8 * text.limits.depth);
    let mut parser = parser.with_tokens(tokens);
    let query = parser.parse_query().and_then(|query| parser.expect_token(&Token::EOF).map(|_| query));
    let query = query.map_err(|error| unparsed(text, error))?;

    for word in contents(&query.to_string())? {
        *counts.entry(word).or_default() -= 1;
    }
    // A parenthesis that the parser imagines could change what binds to what.
    let mut implied = 0;
    if engine.grammar().joins_need_conditions {
        factors(&query, |factor| implied += isize::from(matches!(factor, TableFactor::NestedJoin { .. })));
    }
    let is_changed = |word: &str, lost: isize| match word {
        "(" => lost < -implied,
        _ => lost > 0 && !OPTIONAL_WORDS.contains(&word),
    };
    if let Some((lost, _)) = counts.iter().find(|(word, count)| is_changed(word, **count)) {
        let lost = lost.replace('\0', "...");
        fail!(Unsupported, "Riffle cannot split this query: it does not understand its use of {lost}");
    }
    Ok(*query)
}

fn unparsed(text: &Text, error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => ErrorKind::TooLarge.error(format_args!(
            "the SQL is nested more than {} deep ({})",
            text.limits.depth,
            keys::MAX_SQL_DEPTH
        )),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            ErrorKind::Unsupported.error(format_args!(
                "Riffle cannot split this query, whose syntax it does not know: {}",
                message.replace('\0', "...")
            ))
        }
    }
}

fn content(token: &Token) -> Option<String> {
    match token {
        Token::LParen => Some("(".to_owned()),
        Token::Word(word) => Some(word.value.to_uppercase()),
        Token::SingleQuotedString(text) => Some(text.to_uppercase()),
        _ => None,
    }
}

/// Visits the items of every FROM clause in the node.
pub(super) fn factors(node: &impl Visit, visit: impl FnMut(&TableFactor)) {
    struct Factors<F>(F);
    impl<F: FnMut(&TableFactor)> Visitor for Factors<F> {
        type Break = ();
        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            self.0(factor);
            ControlFlow::Continue(())
        }
    }
    let _ = node.visit(&mut Factors(visit));
}
