//! A query as it was typed: checked against the limits, and cut into options, a body, and its LIMIT and OFFSET.
//!
//! This runs for every request and needs no catalog. All pages of a query share a body, and so share a plan.

mod clock;
mod guard;
mod lists;
mod literals;
mod options;
mod stand_ins;
mod window;

use std::collections::HashSet;
use std::sync::Arc;

pub use clock::names_the_clock;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use super::engine::{self, Grammar, NoLimit};
use super::tree::{Amounts, Chunk, Window};
use crate::error::fail;
use crate::settings::keys;
use crate::sql::{Bound, Dialect, Lexeme, lex};
use crate::{Result, Settings};

/// The most that PostgreSQL and MySQL take.
const MAX_PARAMS: usize = 65_535;
/// Starts a string token that stands for one of `Text::spellings`. Users' SQL can hold no NUL.
const SPELLED: char = '\0';

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes: usize,
    pub depth: usize,
    pub operators: usize,
    pub nodes: usize,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        let [bytes, depth, operators, nodes] =
            [keys::MAX_SQL_BYTES, keys::MAX_SQL_DEPTH, keys::MAX_SQL_OPERATORS, keys::MAX_TREE_NODES]
                .map(|key| settings.number(key) as usize);
        Self { bytes, depth, operators, nodes }
    }
}

#[derive(Debug)]
pub struct Text {
    pub dialect: Dialect,
    /// From Pinot's `SET key = value;` prefix and `OPTION(key = value)` suffix.
    pub options: Vec<(String, String)>,
    pub comments: String,
    /// The user's own words up to the LIMIT.
    pub body: Vec<Chunk>,
    /// The body with a mark for each of `literals`, the values that its filters compare with.
    pub pattern: String,
    pub literals: Vec<String>,
    /// If the body starts with `WITH` or `WITH RECURSIVE`, how many bytes those words take.
    pub with_bytes: Option<usize>,
    amounts: Amounts,
    pub param_count: usize,
    /// The whole query, free of layout, comments and letter case.
    pub canonical: String,
    /// The body's tokens. Parameters are numbered, and `literals`, `spellings` and `lists` are left out.
    pub tokens: Vec<Token>,
    /// Literals that the parser would not give back as they were written.
    pub spellings: Vec<String>,
    lists: Vec<Arc<[Chunk]>>,
    /// Which of the tokens were parameters, and are now their values.
    pub written_in: Vec<usize>,
    pub limits: Limits,
}

impl Text {
    pub fn read(dialect: Dialect, sql: &str, limits: Limits) -> Result<Self> {
        if sql.len() > limits.bytes {
            let (length, most) = (sql.len(), limits.bytes);
            fail!(TooLarge, "the SQL is {length} bytes long, and the limit is {most} ({})", keys::MAX_SQL_BYTES);
        }
        if sql.contains(SPELLED) {
            fail!(Syntax, "the SQL holds a NUL character; send such a value as a parameter");
        }
        let sql = sql.trim_start_matches('\u{feff}');
        let lexemes = lex(dialect, sql)?;
        let starts = lexemes.iter().map(|lexeme| lexeme.range.start).chain([sql.len()]);
        let gaps = [0]
            .into_iter()
            .chain(lexemes.iter().map(|lexeme| lexeme.range.end))
            .zip(starts)
            .map(|(start, end)| sql[start..end].trim());
        let comments = gaps.filter(|gap| !gap.is_empty()).collect::<Vec<_>>().join(" ");
        let (lexemes, options) = options::take_options(&lexemes, sql)?;
        let mut text = Self { options, comments, ..Self::of_lexemes(dialect, sql, lexemes, limits)? };
        let length;
        (length, text.amounts) = window::cut(&text.tokens);
        text.tokens.truncate(length);
        text.copy_body(sql, &lexemes[..length]);
        let folded = |lexeme: &Lexeme| match &lexeme.token {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            _ => sql[lexeme.range.clone()].to_owned(),
        };
        text.canonical = lexemes.iter().map(folded).collect::<Vec<_>>().join(" ");
        text.lift_literals(sql, &lexemes[..length]);
        text.collapse_lists();
        Ok(text)
    }

    /// A query from the catalog, which may still have its `CREATE VIEW ... AS`.
    pub fn of_definition(dialect: Dialect, definition: &str, limits: Limits) -> Result<Self> {
        let lexemes = lex(dialect, definition)?;
        let created = lexemes.first().is_some_and(|first| first.is("create"));
        let start = lexemes.iter().position(|lexeme| created && lexeme.is("as")).map_or(0, |at| at + 1);
        let lexemes = lexemes[start..].split(|lexeme| lexeme.token == Token::SemiColon).next().unwrap_or_default();
        let mut text = Self::of_lexemes(dialect, definition, lexemes, limits)?;
        text.copy_body(definition, lexemes);
        Ok(text)
    }

    fn of_lexemes(dialect: Dialect, sql: &str, lexemes: &[Lexeme], limits: Limits) -> Result<Self> {
        guard::check(lexemes, limits)?;
        let opening = lexemes.iter().zip(["with", "recursive"]).take_while(|(lexeme, word)| lexeme.is(word)).last();
        let mut text = Self {
            dialect,
            options: Vec::new(),
            comments: String::new(),
            body: Vec::new(),
            pattern: String::new(),
            literals: Vec::new(),
            with_bytes: opening.map(|(last, _)| last.range.end - lexemes[0].range.start),
            amounts: Amounts::default(),
            param_count: 0,
            canonical: String::new(),
            tokens: Vec::new(),
            spellings: Vec::new(),
            lists: Vec::new(),
            written_in: Vec::new(),
            limits,
        };
        text.tokens = lexemes.iter().map(|lexeme| text.token(lexeme, sql)).collect::<Result<_>>()?;
        Ok(text)
    }

    fn token(&mut self, lexeme: &Lexeme, sql: &str) -> Result<Token> {
        let written = &sql[lexeme.range.clone()];
        Ok(match &lexeme.token {
            Token::Placeholder(_) => {
                let number = if written == "?" { Some(self.param_count + 1) } else { written[1..].parse().ok() };
                let Some(number) = number.filter(|number| (1..=MAX_PARAMS).contains(number)) else {
                    fail!(Syntax, "{written} is not a parameter: number them from 1 to {MAX_PARAMS}");
                };
                self.param_count = number.max(self.param_count);
                Token::Placeholder(format!("${number}"))
            }
            Token::HexStringLiteral(_) | Token::Number(..)
                if written.starts_with(|first: char| first.is_ascii_digit() || first == '.') =>
            {
                Token::Number(written.to_owned(), false)
            }
            Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)
                if !written[1..written.len() - 1].contains(['\'', '"', '\\']) =>
            {
                Token::SingleQuotedString(written[1..written.len() - 1].to_owned())
            }
            Token::Word(_) => lexeme.token.clone(),
            _ if written.len() > 1 && written.ends_with(['\'', '"', '$']) => {
                self.spellings.push(written.to_owned());
                Token::SingleQuotedString(format!("{SPELLED}{}", self.spellings.len() - 1))
            }
            token => token.clone(),
        })
    }

    fn copy_body(&mut self, sql: &str, lexemes: &[Lexeme]) {
        let mut copied = lexemes[0].range.start;
        for (lexeme, token) in lexemes.iter().zip(&self.tokens) {
            if let Some(index) = param_index(token) {
                self.body.extend([Chunk::Text(sql[copied..lexeme.range.start].to_owned()), Chunk::Param(index)]);
                copied = lexeme.range.end;
            }
        }
        self.body.push(Chunk::Text(sql[copied..lexemes[lexemes.len() - 1].range.end].to_owned()));
    }

    /// Prisma counts over a subquery with `OFFSET $1`. The shards can do that themselves only if the plan knows it is 0.
    pub fn with_idle_amounts(mut self, params: &[Bound]) -> Self {
        self.written_in = window::write_in_idle(self.grammar().no_limit, &mut self.tokens, params);
        self
    }

    pub fn grammar(&self) -> &'static Grammar {
        engine::of(self.dialect, false).grammar()
    }

    /// The rows that the closing LIMIT and OFFSET keep.
    pub fn window(&self, params: &[Bound]) -> Result<Window> {
        self.amounts.window(self.grammar().no_limit == NoLimit::Negative, params)
    }

    /// The parameters that choose its rows, in the order of their first use. The others only choose a page of them.
    pub fn body_params(&self) -> Vec<usize> {
        let mut seen = HashSet::new();
        let used =
            self.body.iter().filter_map(|chunk| if let Chunk::Param(index) = chunk { Some(*index) } else { None });
        used.filter(|index| seen.insert(*index)).collect()
    }

    /// The body's own text, between its parameters.
    pub fn runs(&self) -> impl Iterator<Item = &str> {
        self.body.iter().filter_map(|chunk| if let Chunk::Text(text) = chunk { Some(text.as_str()) } else { None })
    }

    /// The literal that a string token with this content stands for.
    pub fn spelling(&self, content: &str) -> String {
        let kept = content.strip_prefix(SPELLED).and_then(|index| self.spellings.get(index.parse::<usize>().ok()?));
        kept.cloned().unwrap_or_else(|| format!("'{content}'"))
    }

    pub fn is_clock(&self, content: &str) -> bool {
        clock::literal_names_the_clock(self.dialect, &self.spelling(content))
    }

    pub fn words(&self) -> impl Iterator<Item = &Word> {
        self.tokens.iter().filter_map(|token| if let Token::Word(word) = token { Some(word) } else { None })
    }

    pub fn has_word(&self, wanted: &str) -> bool {
        self.words().any(|word| word.value.eq_ignore_ascii_case(wanted))
    }

    /// Whether it could read a column of this name.
    pub fn may_read(&self, column: &str) -> bool {
        self.has_star() || self.has_word(column) || self.words().any(|word| word.keyword == Keyword::NATURAL)
    }

    pub fn has_star(&self) -> bool {
        let ends_item = |token: &Token| {
            matches!(token, Token::Comma) || matches!(token, Token::Word(word) if word.keyword == Keyword::FROM)
        };
        self.tokens.windows(2).any(|pair| pair[0] == Token::Mul && ends_item(&pair[1]))
            || self.words().any(|word| word.keyword == Keyword::TABLE)
    }

    /// Whether the word is in the body, outside any parentheses.
    pub fn has_clause(&self, keyword: Keyword) -> bool {
        window::outside_parentheses(&self.tokens).any(|(_, found)| found == keyword)
    }
}

pub fn param_index(token: &Token) -> Option<usize> {
    if let Token::Placeholder(text) = token { placeholder_index(text) } else { None }
}

pub fn placeholder_index(placeholder: &str) -> Option<usize> {
    placeholder.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}
