//! Passes a long IN list of constants to the parser as one token, so that its length costs the tree nothing.

use std::sync::Arc;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::Text;
use crate::plan::tree::Chunk;

pub(super) const LEAST_ITEMS: usize = 16;

impl Text {
    pub(super) fn collapse_lists(&mut self) {
        let tokens = std::mem::take(&mut self.tokens);
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            let follows_in = matches!(self.tokens.last(), Some(Token::Word(word)) if word.keyword == Keyword::IN);
            self.tokens.push(token.clone());
            rest = after;
            if let Some(length) = (follows_in && *token == Token::LParen).then(|| self.constants(rest)).flatten() {
                self.tokens.push(Token::Placeholder(format!("#{}", self.lists.len())));
                self.lists.push(self.chunks(&rest[..length]));
                rest = &rest[length..];
            }
        }
    }

    /// The list that a placeholder stands for.
    pub fn list(&self, placeholder: &str) -> Option<Arc<[Chunk]>> {
        self.lists.get(placeholder.strip_prefix('#')?.parse::<usize>().ok()?).cloned()
    }

    /// How many tokens come before the closing parenthesis, if they are many constants.
    fn constants(&self, tokens: &[Token]) -> Option<usize> {
        let length = tokens.iter().position(|token| matches!(token, Token::LParen | Token::RParen))?;
        let mut items = tokens[..length].split(|token| *token == Token::Comma);
        let is_long = tokens[length] == Token::RParen && items.clone().count() >= LEAST_ITEMS;
        (is_long && items.all(|item| self.is_constant(item))).then_some(length)
    }

    fn is_constant(&self, item: &[Token]) -> bool {
        match item {
            [Token::Number(..) | Token::Placeholder(_)] | [Token::Minus, Token::Number(..)] => true,
            [Token::SingleQuotedString(text)] => !self.is_clock(text),
            [value, Token::DoubleColon, Token::Word(ty)] => {
                ty.quote_style.is_none() && self.is_constant(std::slice::from_ref(value))
            }
            _ => false,
        }
    }

    fn chunks(&self, tokens: &[Token]) -> Arc<[Chunk]> {
        let mut chunks = Vec::new();
        for token in tokens {
            let text =
                if let Token::SingleQuotedString(text) = token { self.spelling(text) } else { token.to_string() };
            match (super::param_index(token), chunks.last_mut()) {
                (Some(index), _) => chunks.push(Chunk::Param(index)),
                (None, Some(Chunk::Text(run))) => run.push_str(&text),
                (None, _) => chunks.push(Chunk::Text(text)),
            }
        }
        chunks.into()
    }
}
