//! Passes a long IN list of constants to the parser as one value, because the planner copies a tree many times.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use crate::plan::names_the_clock;

const LEAST_ITEMS: usize = 16;

pub(super) fn collapsed(tokens: &[Token]) -> Vec<Token> {
    let (mut kept, mut rest) = (Vec::new(), tokens);
    while let [token, after @ ..] = rest {
        let is_list =
            *token == Token::LParen && matches!(kept.last(), Some(Token::Word(word)) if word.keyword == Keyword::IN);
        kept.push(token.clone());
        rest = after;
        if let Some(length) = is_list.then(|| constants(rest)).flatten() {
            kept.push(Token::Placeholder(rest[..length].iter().map(ToString::to_string).collect()));
            rest = &rest[length..];
        }
    }
    kept
}

/// How many tokens come before the closing parenthesis, if they are many constants.
fn constants(tokens: &[Token]) -> Option<usize> {
    let length = tokens.iter().position(|token| matches!(token, Token::LParen | Token::RParen))?;
    let mut items = tokens[..length].split(|token| *token == Token::Comma);
    (tokens[length] == Token::RParen && items.clone().count() >= LEAST_ITEMS && items.all(is_constant))
        .then_some(length)
}

fn is_constant(item: &[Token]) -> bool {
    match item {
        [Token::Number(..) | Token::Placeholder(_)] | [Token::Minus, Token::Number(..)] => true,
        [Token::SingleQuotedString(text)] => !names_the_clock(text),
        [value, Token::DoubleColon, Token::Word(ty)] => {
            ty.quote_style.is_none() && is_constant(std::slice::from_ref(value))
        }
        _ => false,
    }
}
