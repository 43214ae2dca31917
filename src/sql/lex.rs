//! Splits SQL into tokens that know where they are in the text.

use std::ops::Range;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::Dialect;
use crate::error::fail;
use crate::{ErrorKind, Result};

#[derive(Clone, Debug)]
pub(crate) struct Lexeme {
    /// Strings and quoted names are as written, with their escapes.
    pub token: Token,
    pub range: Range<usize>,
}

impl Lexeme {
    pub fn keyword(&self) -> Keyword {
        match &self.token {
            Token::Word(word) if word.quote_style.is_none() => word.keyword,
            _ => Keyword::NoKeyword,
        }
    }

    /// Whether it is this word, unquoted and in any letter case.
    pub fn is(&self, wanted: &str) -> bool {
        matches!(&self.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    }
}

/// Leaves out white space and comments.
pub(crate) fn lex(dialect: Dialect, sql: &str) -> Result<Vec<Lexeme>> {
    // The tokenizer would read the inside of MySQL's `/*! */` as SQL, whatever version it names.
    let plain = if dialect == Dialect::MySql { &sql.replace("/*!", "/*_") } else { sql };
    let tokens = Tokenizer::new(dialect.grammar(), plain).with_unescape(false).tokenize_with_location();
    let (mut chars, mut at, mut offset) = (sql.chars(), Location::new(1, 1), 0);
    let mut offset_of = |location: Location| {
        while at < location
            && let Some(char) = chars.next()
        {
            offset += char.len_utf8();
            at = if char == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
        }
        offset
    };
    let tokens = tokens.map_err(|error| {
        let byte = offset_of(error.location);
        ErrorKind::Syntax.error(error).with_clue(|clues| clues.statement_byte = Some(byte))
    })?;
    let mut lexemes = Vec::new();
    for token in tokens {
        let range = offset_of(token.span.start)..offset_of(token.span.end);
        if !matches!(token.token, Token::Whitespace(_)) {
            lexemes.push(Lexeme { token: token.token, range });
        } else if dialect == Dialect::MySql && ["/*!", "/*M!"].iter().any(|start| sql[range.clone()].starts_with(start))
        {
            fail!(Unsupported, "the server would run what is inside /*! */; write it as plain SQL");
        }
    }
    Ok(lexemes)
}
