//! Parses a body, and makes sure that printing the tree would lose nothing.

use std::collections::HashMap;

use sqlparser::ast::{Ident, ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::Text;
use super::respell::respelled;
use crate::error::fail;
use crate::plan::tree;
use crate::settings::keys;
use crate::sql::{Dialect, Name, Names, lex};
use crate::{Error, ErrorKind, Result};

/// Cloning and dropping a tree recurse unguarded, with large frames in debug builds. Only touched pages are allocated.
const STACK_BYTES_PER_LEVEL: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// Words that the printer leaves out or respells.
const OPTIONAL_WORDS: [&str; 8] = ["AS", "OUTER", "INNER", "ALL", "ROW", "NEXT", "NOTNULL", "FETCH"];

impl Text {
    /// The tables and functions that it may name.
    pub fn names(&self) -> Names {
        let word = |token: &Token| match token {
            Token::Word(word) => Some(self.dialect.fold(&word.to_ident(sqlparser::tokenizer::Span::empty()))),
            _ => None,
        };
        let is_clause = |token: &Token| {
            use Keyword::*;
            matches!(token, Token::Word(word) if matches!(word.keyword, IN | AS | ON | AND | OR | NOT | FROM | JOIN | WHERE | SELECT | EXISTS | OVER))
        };
        let is_sampling = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::TABLESAMPLE);
        let calls = self
            .tokens
            .windows(3)
            .filter(|run| run[2] == Token::LParen && !is_clause(&run[1]) && !is_sampling(&run[0]));
        let functions = calls.filter_map(|run| word(&run[1])).map(|name| self.dialect.function_key(name)).collect();
        let mut names = Names { functions, ..Names::default() };
        self.with_stack(0, || match self.parse() {
            Ok(query) => names.tables.extend(tree::table_names(&query, self.dialect)),
            // Any word may then be a table's name.
            Err(_) => {
                for (at, name) in self.tokens.iter().enumerate().filter_map(|(at, token)| Some((at, word(token)?))) {
                    let schema = (at > 1 && self.tokens[at - 1] == Token::Period).then(|| word(&self.tokens[at - 2]));
                    names.tables.insert(Name { schema: schema.flatten(), name });
                }
            }
        });
        names
    }

    /// Trees must be made, used and dropped inside this.
    pub(in crate::plan) fn with_stack<T>(&self, view_bytes: usize, work: impl FnOnce() -> T) -> T {
        // A small machine may refuse to reserve what the largest query needs.
        let by_size = 16 * (self.tokens.len() + view_bytes + 16);
        // Views add their own operators, each up to the limit.
        let by_limits = 2 * self.limits.operators + 64 * self.limits.depth;
        stacker::grow(by_size.min(by_limits) * STACK_BYTES_PER_LEVEL, work)
    }

    pub(in crate::plan) fn parse(&self) -> Result<Query> {
        let tokens = respelled(self.dialect, &self.tokens);
        let mut counts: HashMap<String, isize> = HashMap::new();
        for token in &tokens {
            let words = match token {
                // Several that were joined to pass as one.
                Token::Word(word) if word.quote_style.is_none() && word.value.contains(' ') => {
                    self.content(&word.value)?
                }
                _ => content(token).into_iter().collect(),
            };
            words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
        }
        let parser = Parser::new(self.dialect.grammar()).with_recursion_limit(8 * self.limits.depth);
        let mut parser = parser.with_tokens(tokens);
        let query = parser.parse_query().and_then(|query| parser.expect_token(&Token::EOF).map(|_| query));
        let query = query.map_err(|error| self.unparsed(error))?;
        for word in self.content(&query.to_string())? {
            *counts.entry(word).or_default() -= 1;
        }
        // A parenthesis that the printer adds could change what binds to what.
        let is_changed =
            |word: &str, lost: isize| if word == "(" { lost < 0 } else { lost > 0 && !OPTIONAL_WORDS.contains(&word) };
        if let Some((lost, _)) = counts.iter().find(|(word, count)| is_changed(word, **count)) {
            fail!(
                Unsupported,
                "Riffle cannot split this query: it does not understand its use of {}",
                tree::readable(lost)
            );
        }
        Ok(*query)
    }

    fn content(&self, sql: &str) -> Result<Vec<String>> {
        Ok(lex(self.dialect, sql)?.iter().filter_map(|lexeme| content(&lexeme.token)).collect())
    }

    fn unparsed(&self, error: ParserError) -> Error {
        match error {
            ParserError::RecursionLimitExceeded => ErrorKind::TooLarge.error(format_args!(
                "the SQL is nested more than {} deep ({})",
                self.limits.depth,
                keys::MAX_SQL_DEPTH
            )),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                ErrorKind::Unsupported.error(format_args!(
                    "Riffle cannot split this query, whose syntax it does not know: {}",
                    tree::readable(&message)
                ))
            }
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

impl Dialect {
    /// The name that an identifier means.
    pub(in crate::plan) fn fold(self, ident: &Ident) -> String {
        match ident.quote_style {
            Some('[') => ident.value.clone(),
            Some(quote) => ident.value.replace(&format!("{quote}{quote}"), &quote.to_string()),
            None if self == Self::Postgres => ident.value.to_ascii_lowercase(),
            None => ident.value.clone(),
        }
    }

    pub(in crate::plan) fn function_key(self, name: String) -> String {
        if self == Self::Postgres { name } else { name.to_lowercase() }
    }

    /// Leaves out a database before the schema, which PostgreSQL has checked is the current one.
    pub(in crate::plan) fn table_name(self, name: &ObjectName) -> Option<Name> {
        let fold = |ident| if self == Self::Sqlite { self.fold(ident).to_ascii_lowercase() } else { self.fold(ident) };
        let mut parts = name.0.iter().rev().map(|part| part.as_ident().map(fold));
        Some(Name { name: parts.next()??, schema: parts.next().flatten() })
    }
}
