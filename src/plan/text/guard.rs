//! Refuses statements that write or lock, and SQL too deep or long to parse safely. Works on tokens, so that it also
//! covers syntax that the parser does not know.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::Limits;
use crate::Result;
use crate::error::fail;
use crate::settings::keys;
use crate::sql::Lexeme;

const WRITES: [&str; 35] = [
    "insert", "update", "delete", "merge", "replace", "upsert", "create", "alter", "drop", "truncate", "rename",
    "grant", "revoke", "copy", "load", "call", "do", "lock", "vacuum", "analyze", "reindex", "cluster", "refresh",
    "comment", "attach", "detach", "pragma", "begin", "start", "commit", "rollback", "set", "notify", "flush", "kill",
];
const OTHER_READS: [&str; 4] = ["explain", "show", "describe", "desc"];

pub(super) fn check(lexemes: &[Lexeme], limits: Limits) -> Result<()> {
    check_size(lexemes, limits)?;
    let Some(first) = lexemes.iter().find(|lexeme| lexeme.token != Token::LParen) else {
        fail!(Syntax, "there is no query in the SQL");
    };
    let word = first.token.to_string().to_uppercase();
    match first.keyword() {
        Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::TABLE => {}
        _ if WRITES.iter().any(|write| first.is(write)) => fail!(NotReadOnly, "{word} is refused: Riffle only reads"),
        _ if OTHER_READS.iter().any(|read| first.is(read)) => {
            fail!(Unsupported, "{word} is not a query; /query/explain gives a query's plan, and /tables the tables")
        }
        _ => fail!(
            Syntax,
            "syntax error at \"{:.40}\": a query starts with SELECT, WITH or VALUES",
            first.token.to_string()
        ),
    }
    match (1..lexemes.len()).find_map(|at| writing(&lexemes[at - 1], &lexemes[at..])) {
        Some(what) => fail!(NotReadOnly, "{what} is refused: Riffle only reads, and takes no locks"),
        None => Ok(()),
    }
}

fn writing(before: &Lexeme, rest: &[Lexeme]) -> Option<&'static str> {
    let next = |wanted: &[&str]| rest.get(1).is_some_and(|next| wanted.iter().any(|word| next.is(word)));
    let starts_statement = matches!(before.token, Token::LParen | Token::RParen);
    let is_call = rest.get(1).is_some_and(|next| next.token == Token::LParen);
    match &rest[0].token {
        Token::Assignment if matches!(&before.token, Token::Word(word) if word.value.starts_with('@')) => {
            Some("setting a variable")
        }
        Token::Word(word) if is_call => {
            let name = word.value.to_ascii_lowercase();
            let locks = name.starts_with("pg_advisory") || name.starts_with("pg_try_advisory") || name == "get_lock";
            // Users who share a role could otherwise stop each other's statements.
            let signals = ["pg_cancel_backend", "pg_terminate_backend"].contains(&name.as_str());
            (locks && !name.contains("unlock"))
                .then_some("an advisory lock")
                .or(signals.then_some("stopping another session"))
        }
        _ if before.token == Token::Period || before.keyword() == Keyword::AS => None,
        _ => match rest[0].keyword() {
            Keyword::INTO => Some("INTO"),
            Keyword::FOR if next(&["update", "share", "no", "key"]) => Some("FOR UPDATE or FOR SHARE"),
            Keyword::LOCK if next(&["in"]) && rest.get(2).is_some_and(|word| word.is("share")) => {
                Some("LOCK IN SHARE MODE")
            }
            Keyword::DELETE if starts_statement && next(&["from"]) => Some("DELETE"),
            Keyword::UPDATE if starts_statement && rest.iter().take(9).any(|word| word.is("set")) => Some("UPDATE"),
            _ => None,
        },
    }
}

/// A flat chain such as `a OR b OR ...` is as deep a tree as nested parentheses, so operators are counted too.
fn check_size(lexemes: &[Lexeme], limits: Limits) -> Result<()> {
    let (mut depth, mut operators) = (0usize, 0);
    for (at, lexeme) in lexemes.iter().enumerate() {
        match (&lexeme.token, lexeme.keyword()) {
            (Token::LParen | Token::LBracket, _) | (_, Keyword::CASE) => depth += 1,
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limits.depth {
            fail!(TooLarge, "the SQL is nested more than {} deep ({})", limits.depth, keys::MAX_SQL_DEPTH);
        }
        // What an ORM adds to each item of a long list: a sign, or one cast.
        let is_in_item = |back: usize| at >= back && lexemes[at - back].token == Token::Comma;
        operators += usize::from(match &lexeme.token {
            Token::Comma
            | Token::LParen
            | Token::RParen
            | Token::Period
            | Token::Number(..)
            | Token::Placeholder(_) => false,
            Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => false,
            Token::Minus => !is_in_item(1),
            Token::DoubleColon => !is_in_item(2),
            Token::Word(_) => lexeme.keyword() != Keyword::NoKeyword && !is_in_item(1) && !is_in_item(3),
            _ => true,
        });
    }
    if operators > limits.operators {
        let key = keys::MAX_SQL_OPERATORS;
        fail!(
            TooLarge,
            "the SQL has {operators} operators, and the limit is {} ({key}); use an IN list",
            limits.operators
        );
    }
    Ok(())
}
