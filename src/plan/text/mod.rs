//! A query as it was typed: checked against the limits, and cut into options, a body, and its LIMIT and OFFSET.
//!
//! This runs for every request and needs no catalog. All pages of a query share a body, and so share a plan.

mod guard;
mod lists;
mod parse;
mod respell;
mod window;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;
pub(crate) use window::{Amounts, Window};

use super::write::marker;
use crate::error::fail;
use crate::settings::keys;
use crate::sql::{Bound, Dialect, Lexeme, lex};
use crate::{Result, Settings};

/// The most that PostgreSQL and MySQL take.
const MAX_PARAMS: usize = 65_535;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub bytes: usize,
    pub depth: usize,
    pub operators: usize,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        let [bytes, depth, operators] = [keys::MAX_SQL_BYTES, keys::MAX_SQL_DEPTH, keys::MAX_SQL_OPERATORS]
            .map(|key| settings.number(key) as usize);
        Self { bytes, depth, operators }
    }
}

#[derive(Debug)]
pub(crate) struct Text {
    pub dialect: Dialect,
    /// From Pinot's `SET key = value;` prefix and `OPTION(key = value)` suffix.
    pub options: Vec<(String, String)>,
    /// The user's own words up to the LIMIT, with markers for the parameters.
    pub body: String,
    pub amounts: Amounts,
    pub param_count: usize,
    /// The whole query, free of layout, comments and letter case.
    pub canonical: String,
    /// The body's tokens, with markers for whatever the parser would not print back as written.
    pub(super) tokens: Vec<Token>,
    /// Which of the tokens were parameters, and are now their values.
    pub written_in: Vec<usize>,
    pub(super) limits: Limits,
}

impl Text {
    pub fn read(dialect: Dialect, sql: &str, limits: Limits) -> Result<Self> {
        if sql.len() > limits.bytes {
            fail!(
                TooLarge,
                "the SQL is {} bytes long, and the limit is {} ({})",
                sql.len(),
                limits.bytes,
                keys::MAX_SQL_BYTES
            );
        }
        if sql.contains(marker::EDGE) {
            fail!(Syntax, "the SQL holds a NUL character; send such a value as a parameter");
        }
        let sql = sql.trim_start_matches('\u{feff}');
        let lexemes = lex(dialect, sql)?;
        let (lexemes, options) = take_options(&lexemes, sql)?;
        guard::check(lexemes, limits)?;
        let mut param_count = 0;
        let tokens: Result<Vec<Token>> = lexemes.iter().map(|lexeme| marked(lexeme, sql, &mut param_count)).collect();
        let mut tokens = tokens?;
        let (length, amounts) = window::cut(&tokens);
        tokens.truncate(length);
        let (mut body, mut copied) = (String::new(), lexemes[0].range.start);
        for (lexeme, token) in lexemes.iter().zip(&tokens) {
            if let (Token::Placeholder(_), Token::Placeholder(marker)) = (&lexeme.token, token) {
                body.extend([&sql[copied..lexeme.range.start], marker]);
                copied = lexeme.range.end;
            }
        }
        body += &sql[copied..lexemes[length - 1].range.end];
        let folded = |lexeme: &Lexeme| match &lexeme.token {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            _ => sql[lexeme.range.clone()].to_owned(),
        };
        let canonical = lexemes.iter().map(folded).collect::<Vec<_>>().join(" ");
        let (tokens, written_in) = (lists::collapsed(&tokens), Vec::new());
        Ok(Self { dialect, options, body, amounts, param_count, canonical, tokens, written_in, limits })
    }

    /// Prisma counts over a subquery with `OFFSET $1`. The shards can do that themselves only if the plan knows it is 0.
    pub fn with_idle_amounts(mut self, params: &[Bound]) -> Self {
        self.written_in = window::write_in_idle(self.dialect, &mut self.tokens, params);
        self
    }

    /// A view's definition, which may still have its `CREATE VIEW ... AS`.
    pub(super) fn of_view(dialect: Dialect, definition: &str, limits: Limits) -> Result<Self> {
        let lexemes = lex(dialect, definition)?;
        let created = lexemes.first().is_some_and(|first| first.is("create"));
        let start = lexemes.iter().position(|lexeme| created && lexeme.is("as")).map_or(0, |at| at + 1);
        let lexemes = lexemes[start..].split(|lexeme| lexeme.token == Token::SemiColon).next().unwrap_or_default();
        guard::check(lexemes, limits)?;
        let tokens = lexemes.iter().map(|lexeme| marked(lexeme, definition, &mut 0)).collect::<Result<_>>()?;
        let (options, body, amounts, canonical, written_in) = Default::default();
        Ok(Self { dialect, options, body, amounts, param_count: 0, canonical, tokens, written_in, limits })
    }

    /// Whether it could read a column of this name.
    pub fn may_read(&self, column: &str) -> bool {
        let is_it = |token: &Token| matches!(token, Token::Word(word) if word.value.eq_ignore_ascii_case(column) || word.keyword == Keyword::NATURAL);
        self.has_star() || self.tokens.iter().any(is_it)
    }

    pub(super) fn has_star(&self) -> bool {
        let ends_item = |token: &Token| {
            matches!(token, Token::Comma) || matches!(token, Token::Word(word) if word.keyword == Keyword::FROM)
        };
        self.tokens.windows(2).any(|pair| pair[0] == Token::Mul && ends_item(&pair[1]))
            || self.has_clause(Keyword::TABLE)
    }

    /// Whether the word is in the body, outside any parentheses.
    pub(super) fn has_clause(&self, keyword: Keyword) -> bool {
        window::outside_parentheses(&self.tokens).any(|(_, found)| found == keyword)
    }
}

type Options = Vec<(String, String)>;

fn take_options<'a>(lexemes: &'a [Lexeme], sql: &str) -> Result<(&'a [Lexeme], Options)> {
    let pair = |words: &[Lexeme]| {
        let at = words.iter().position(|word| word.token == Token::Eq).filter(|at| *at > 0 && at + 1 < words.len())?;
        let text = |words: &[Lexeme]| {
            sql[words[0].range.start..words[words.len() - 1].range.end].trim_matches(['\'', '"']).to_owned()
        };
        Some((text(&words[..at]), text(&words[at + 1..])))
    };
    let (mut options, mut queries) = (Vec::new(), Vec::new());
    for statement in lexemes.split(|lexeme| lexeme.token == Token::SemiColon).filter(|words| !words.is_empty()) {
        match pair(&statement[1..]).filter(|_| statement[0].is("set")) {
            Some(option) => options.push(option),
            None => queries.push(statement),
        }
    }
    let mut query = match queries[..] {
        [query] => query,
        [] => fail!(Syntax, "there is no query in the SQL"),
        _ => fail!(NotReadOnly, "the SQL holds {} statements, and Riffle runs one at a time", queries.len()),
    };
    if let Some(at) = query.iter().rposition(|lexeme| lexeme.is("option")).filter(|at| *at > 0)
        && let [open, inside @ .., close] = &query[at + 1..]
        && (&open.token, &close.token) == (&Token::LParen, &Token::RParen)
        && !inside.iter().any(|word| word.token == Token::RParen)
        && let Some(pairs) = inside.split(|word| word.token == Token::Comma).map(pair).collect::<Option<Options>>()
    {
        options.extend(pairs);
        query = &query[..at];
    }
    Ok((query, options))
}

/// The parser reprints some literals as different values, so those are hidden from it.
fn marked(lexeme: &Lexeme, sql: &str, param_count: &mut usize) -> Result<Token> {
    let written = &sql[lexeme.range.clone()];
    Ok(match &lexeme.token {
        Token::Placeholder(_) => {
            let number = if written == "?" { Some(*param_count + 1) } else { written[1..].parse().ok() };
            let Some(number) = number.filter(|number| (1..=MAX_PARAMS).contains(number)) else {
                fail!(Syntax, "{written} is not a parameter: number them from 1 to {MAX_PARAMS}");
            };
            *param_count = number.max(*param_count);
            Token::Placeholder(marker::param(number - 1))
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
            Token::SingleQuotedString(marker::literal(written))
        }
        token => token.clone(),
    })
}
