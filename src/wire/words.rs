//! Reads the short statements that clients send around their queries.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use super::Isolation;
use crate::sql::Lexeme;
use crate::{Error, ErrorKind, Result};

/// The tokens of `sql` that are still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a> {
    pub sql: &'a str,
    pub rest: &'a [Lexeme],
}

/// Each statement that is not empty, and its place with the comments around it, which say whose it is.
pub(crate) fn statements<'a>(sql: &'a str, lexemes: &'a [Lexeme]) -> impl Iterator<Item = (Words<'a>, Range<usize>)> {
    let mut start = 0;
    lexemes.split_inclusive(|lexeme| lexeme.token == Token::SemiColon).filter_map(move |words| {
        let semicolon = words.last().filter(|last| last.token == Token::SemiColon);
        let place = start..semicolon.map_or(sql.len(), |semicolon| semicolon.range.start);
        start = place.end + 1;
        let rest = &words[..words.len() - usize::from(semicolon.is_some())];
        (!rest.is_empty()).then_some((Words { sql, rest }, place))
    })
}

/// Splits at the commas that are outside parentheses and brackets.
pub(crate) fn items(lexemes: &[Lexeme]) -> impl Iterator<Item = &[Lexeme]> {
    let mut depth = 0;
    lexemes.split(move |lexeme| {
        depth += nesting(lexeme);
        depth == 0 && lexeme.token == Token::Comma
    })
}

/// The text at `place` with each edit's range replaced. One that overlaps an earlier one is left out.
pub(crate) fn edited(sql: &str, place: Range<usize>, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut text, mut copied) = (String::new(), place.start);
    for (range, replacement) in &edits {
        if let Some(kept) = sql.get(copied..range.start) {
            text.extend([kept, replacement]);
            copied = range.end;
        }
    }
    text + &sql[copied..place.end]
}

fn nesting(lexeme: &Lexeme) -> i32 {
    match lexeme.token {
        Token::LParen | Token::LBracket => 1,
        Token::RParen | Token::RBracket => -1,
        _ => 0,
    }
}

impl<'a> Words<'a> {
    /// Takes the phrase's words if they all come next.
    pub fn take(&mut self, phrase: &str) -> bool {
        let count = phrase.split(' ').count();
        let is_word = |(lexeme, word): (&Lexeme, &str)| lexeme.is(word) || self.sql[lexeme.range.clone()] == *word;
        let matches = self.rest.len() >= count && self.rest.iter().zip(phrase.split(' ')).all(is_word);
        self.rest = &self.rest[if matches { count } else { 0 }..];
        matches
    }

    pub fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { Err(self.syntax_error()) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.syntax_error()) }
    }

    pub fn has(&self, word: &str) -> bool {
        self.rest.iter().any(|lexeme| lexeme.is(word))
    }

    /// Takes the words up to the first of these that is outside parentheses, or to the end of the parentheses around them.
    pub fn until(&mut self, ends: &[&str]) -> Self {
        let mut depth = 0;
        let is_end = |lexeme: &Lexeme| {
            depth += nesting(lexeme);
            depth < 0 || (depth == 0 && ends.iter().any(|end| lexeme.is(end)))
        };
        let before;
        (before, self.rest) = self.rest.split_at(self.rest.iter().position(is_end).unwrap_or(self.rest.len()));
        self.with(before)
    }

    /// Takes a pair of parentheses if one comes next, and gives what is inside.
    pub fn parenthesised(&mut self) -> Option<Self> {
        self.rest.first().filter(|first| first.token == Token::LParen)?;
        let mut depths = self.rest.iter().scan(0, |depth, lexeme| {
            *depth += nesting(lexeme);
            Some(*depth)
        });
        let close = depths.position(|depth| depth == 0)?;
        let inside = &self.rest[1..close];
        self.rest = &self.rest[close + 1..];
        Some(self.with(inside))
    }

    pub fn with(&self, rest: &'a [Lexeme]) -> Self {
        Self { sql: self.sql, rest }
    }

    /// Nothing if there are no words.
    pub fn place(&self) -> Option<Range<usize>> {
        Some(self.rest.first()?.range.start..self.rest.last()?.range.end)
    }

    /// Takes the rest, which must not be empty.
    pub fn remainder(&mut self) -> Result<String> {
        let place = self.place().ok_or_else(|| self.syntax_error())?;
        self.rest = &[];
        Ok(self.sql[place].to_owned())
    }

    /// Takes a transaction's modes, and gives its level if they name one. Every transaction only reads, whatever they say.
    pub fn transaction_modes(&mut self) -> Result<Option<Isolation>> {
        let mut isolation = None;
        loop {
            if self.take("isolation level") {
                let levels = ["read uncommitted", "read committed", "repeatable read", "serializable"];
                let name = levels.into_iter().find(|level| self.take(level)).ok_or_else(|| self.syntax_error())?;
                isolation = Some(Isolation::named(name)?);
            } else if !self.take_any(&["read only", "read write", "not deferrable", "deferrable", ","]) {
                return Ok(isolation);
            }
        }
    }

    pub fn syntax_error(&self) -> Error {
        match self.rest.first() {
            Some(next) => ErrorKind::Syntax
                .error(format_args!("syntax error at or near \"{:.40}\"", &self.sql[next.range.clone()])),
            None => ErrorKind::Syntax.error("syntax error at end of input"),
        }
    }
}
