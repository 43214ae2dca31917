//! Finds where in the user's own SQL a mistake is. In any doubt it gives no position.
//!
//! A shard is shown a statement without the query's options and LIMIT, and with other parameters and table names. So
//! the token at fault is found in that statement, and the statement's tokens are then lined up with the user's.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use super::Request;
use crate::sql::{Dialect, Lexeme, lex};
use crate::{Error, ErrorKind};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// For SQL that could not be split into tokens.
pub(super) fn unread(error: Error, sql: &str) -> Error {
    let start = error.clues().statement_byte;
    let position = start.and_then(|start| characters(sql, start..start));
    error.with_clue(|clues| clues.position = position)
}

/// For a shard's refusal to describe `statement`, which is the request's query as it was written.
pub(super) fn refused(error: Error, request: &Request, statement: &str) -> Error {
    // A routing hint's query comes from the settings, and not from the user.
    let position =
        if request.may_ask_hint { find(&error, request.text.dialect, statement, &request.running.sql) } else { None };
    error.with_clue(|clues| clues.position = position)
}

fn find(error: &Error, dialect: Dialect, statement: &str, sql: &str) -> Option<Range<usize>> {
    let described = lex(dialect, statement).ok()?;
    let at_fault = match error.clues().statement_byte.or_else(|| quoted_rest(error, statement)) {
        Some(byte) => tokens_at(&described, byte)?,
        None if error.to_string().ends_with("incomplete input") => tokens_at(&described, statement.len())?,
        None => named_tokens(error, &described)?,
    };
    let written = lex(dialect, sql.trim_start_matches(BYTE_ORDER_MARK)).ok()?;
    let is_same_run = |run: &&[Lexeme]| run.iter().zip(&described).all(|(own, sent)| stands_for(sent, own));
    let run = only(written.windows(described.len().max(1)).filter(is_same_run))?;
    let end = run.get(at_fault.end.checked_sub(1)?)?.range.end;
    characters(sql, run.get(at_fault.start).map_or(end, |first| first.range.start)..end)
}

/// The token at a byte, with the rest of a dotted name that it starts. Past the last token, the range is empty.
fn tokens_at(lexemes: &[Lexeme], byte: usize) -> Option<Range<usize>> {
    let first = lexemes.partition_point(|lexeme| lexeme.range.end <= byte);
    match lexemes.get(first) {
        Some(lexeme) => (lexeme.range.start <= byte).then(|| first..end_of_name(lexemes, first)),
        None => Some(first..first),
    }
}

fn end_of_name(lexemes: &[Lexeme], first: usize) -> usize {
    let is_part = |pair: &&[Lexeme]| pair[0].token == Token::Period && matches!(pair[1].token, Token::Word(_));
    first + 1 + 2 * lexemes[first + 1..].chunks_exact(2).take_while(is_part).count()
}

/// MySQL gives no position, but quotes the statement from the mistake on, cut short if that is long.
fn quoted_rest(error: &Error, statement: &str) -> Option<usize> {
    let message = error.to_string();
    let (_, quoted) = message.split_once(" near '").filter(|_| error.number().is_some())?;
    let (rest, _) = quoted.rsplit_once("' at line ")?;
    if statement.ends_with(rest) && rest.len() < 64 {
        return Some(statement.len() - rest.len());
    }
    let rest = rest.strip_suffix("...").unwrap_or(rest);
    statement.find(rest).filter(|first| statement.rfind(rest) == Some(*first))
}

/// The one place that has the unknown name in a message from MySQL or SQLite.
fn named_tokens(error: &Error, lexemes: &[Lexeme]) -> Option<Range<usize>> {
    let message = error.to_string();
    let between = |before: &str, after: &str| Some(message.split_once(before)?.1.rsplit_once(after)?.0);
    let name = match error.kind() {
        ErrorKind::UnknownColumn => between("Unknown column '", "' in '")?,
        ErrorKind::UnknownTable => match between("Table '", "' doesn't exist") {
            Some(with_database) => with_database.split_once('.')?.1,
            None => message.split_once("no such table: ")?.1,
        },
        _ => return None,
    };
    let spells_name = |tokens: &Range<usize>| {
        let parts = lexemes[tokens.clone()].iter().step_by(2).map(|lexeme| match &lexeme.token {
            Token::Word(word) => Some(word.value.as_str()),
            _ => None,
        });
        parts.collect::<Option<Vec<_>>>().is_some_and(|parts| parts.join(".").eq_ignore_ascii_case(name))
    };
    let starts = (0..lexemes.len()).filter(|at| *at == 0 || lexemes[at - 1].token != Token::Period);
    only(starts.map(|first| first..end_of_name(lexemes, first)).filter(spells_name))
}

fn stands_for(sent: &Lexeme, own: &Lexeme) -> bool {
    match (&sent.token, &own.token) {
        (Token::Placeholder(_), Token::Placeholder(_)) => true,
        // A numbered table is sent under its real name, in quotes.
        (Token::Word(real), Token::Word(_)) if real.quote_style.is_some() => true,
        (sent, own) => sent == own,
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The bytes count from after any byte order mark, and the characters from before it.
fn characters(sql: &str, bytes: Range<usize>) -> Option<Range<usize>> {
    let marks = sql.len() - sql.trim_start_matches(BYTE_ORDER_MARK).len();
    let before = |byte: usize| Some(sql.get(..marks + byte)?.chars().count());
    Some(before(bytes.start)?..before(bytes.end)?)
}
