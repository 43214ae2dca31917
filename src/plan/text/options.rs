//! Pinot's query options, before and after the query.

use sqlparser::tokenizer::Token;

use crate::Result;
use crate::error::fail;
use crate::sql::Lexeme;

type Options = Vec<(String, String)>;

pub(super) fn take_options<'a>(lexemes: &'a [Lexeme], sql: &str) -> Result<(&'a [Lexeme], Options)> {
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
