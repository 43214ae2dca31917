//! Finds a query's calls of `set_config`, so that they can be made to hold for the client's later statements.

use sqlparser::tokenizer::Token;

use super::refusal;
use crate::Result;
use crate::sql::{Bound, Lexeme};
use crate::wire::{Words, items};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub name: Argument,
    pub value: Argument,
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Argument {
    Text(String),
    /// Counted from 1.
    Param(usize),
}

impl Argument {
    /// Nothing for NULL.
    pub fn text(&self, params: &[Bound]) -> Result<Option<String>> {
        match self {
            Self::Text(text) => Ok(Some(text.clone())),
            Self::Param(number) => match params.get(number.wrapping_sub(1)) {
                Some(Bound::Value(value)) => Ok(value.cell().string()),
                Some(Bound::Binary(text)) => Ok(Some(String::from_utf8_lossy(text).into_owned())),
                _ => Err(refusal("42P02", format_args!("there is no parameter ${number}"))),
            },
        }
    }
}

/// Each must be a whole output of a plain SELECT, and so be made if and only if there is a row.
pub(super) fn calls(mut query: Words<'_>) -> Result<Vec<Call>> {
    let is_call = |pair: &&[Lexeme]| pair[0].is("set_config") && pair[1].token == Token::LParen;
    let count = query.rest.windows(2).filter(is_call).count();
    if count == 0 {
        return Ok(Vec::new());
    }
    let is_plain =
        query.take("select") && !["union", "intersect", "except", "offset"].iter().any(|word| query.has(word));
    let outputs = query.until(&["from", "where"]);
    let calls: Vec<Call> = items(outputs.rest).filter_map(|output| call(outputs.with(output))).collect();
    if !is_plain || calls.len() != count {
        return Err(refusal(
            "0A000",
            "set_config() works here only as an output, with constants or parameters; use SET",
        ));
    }
    Ok(calls)
}

fn call(mut words: Words<'_>) -> Option<Call> {
    words.take_any(&["set_config (", "pg_catalog . set_config ("]).then_some(())?;
    let (name, value) = (argument(&mut words)?, argument(&mut words)?);
    let is_local = words.take("true )");
    (is_local || words.take("false )")).then_some(())?;
    words.take("as");
    (words.rest.len() <= 1).then_some(Call { name, value, is_local })
}

/// Also takes the comma after it.
fn argument(words: &mut Words<'_>) -> Option<Argument> {
    let argument = match &words.rest.first()?.token {
        Token::Placeholder(text) => {
            words.rest = &words.rest[1..];
            Argument::Param(text.get(1..)?.parse().ok()?)
        }
        Token::SingleQuotedString(_) => Argument::Text(words.value().ok()?),
        _ => return None,
    };
    words.take(":: text");
    words.take(",").then_some(argument)
}
