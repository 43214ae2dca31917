//! The query with real names in the place of those that only Riffle knows, so that a shard can describe it.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::Text;
use crate::Result;
use crate::plan::engine;
use crate::plan::tree::{Chunk, SHARD_COLUMN};
use crate::sql::{Lexeme, Member, lex};

impl Text {
    pub fn may_name_a_shard(&self) -> bool {
        self.has_word(SHARD_COLUMN)
    }

    /// Has the shard's numbered tables for their union, and with `names_shard` its name for `_shard`.
    pub fn body_for(&self, member: &Member, names_shard: bool) -> Result<Vec<Chunk>> {
        let mut selects = vec![false];
        let chunk = |chunk: &Chunk| match chunk {
            Chunk::Text(run) if names_shard || !member.tables.is_empty() => {
                self.run_for(run, member, names_shard, &mut selects).map(Chunk::Text)
            }
            other => Ok(other.clone()),
        };
        self.body.iter().map(chunk).collect()
    }

    /// `selects` says, for each open parenthesis, whether this is in a select list.
    fn run_for(&self, run: &str, member: &Member, names_shard: bool, selects: &mut Vec<bool>) -> Result<String> {
        let (lexemes, grammar) = (lex(self.dialect, run)?, self.grammar());
        let token = |at: usize| lexemes.get(at).map_or(&Token::EOF, |lexeme| &lexeme.token);
        let keyword = |at: usize| lexemes.get(at).map_or(Keyword::NoKeyword, Lexeme::keyword);
        let mut edits: Vec<(std::ops::Range<usize>, String)> = Vec::new();
        for (at, lexeme) in lexemes.iter().enumerate() {
            let name = match (&lexeme.token, lexeme.keyword()) {
                (Token::LParen, _) => {
                    selects.push(false);
                    continue;
                }
                (Token::RParen, _) => {
                    selects.truncate(selects.len().saturating_sub(1).max(1));
                    continue;
                }
                (_, clause @ (Keyword::SELECT | Keyword::FROM)) => {
                    selects.last_mut().into_iter().for_each(|is_in_list| *is_in_list = clause == Keyword::SELECT);
                    continue;
                }
                (Token::Word(word), _) => grammar.table_key(None, grammar.fold_word(word)).name,
                _ => continue,
            };
            let is_qualified = *token(at.wrapping_sub(1)) == Token::Period;
            if let Some(real) = member.tables.get(&name).filter(|_| !is_qualified) {
                // The same word as an alias changes in every place too, and so still means the same.
                edits.push((lexeme.range.clone(), self.dialect.quote(real)));
            } else if names_shard
                && self.dialect.same_name(&name, SHARD_COLUMN)
                && keyword(at.wrapping_sub(1)) != Keyword::AS
            {
                let first = if is_qualified { at.saturating_sub(2) } else { at };
                let starts_item = *token(first.wrapping_sub(1)) == Token::Comma
                    || matches!(keyword(first.wrapping_sub(1)), Keyword::SELECT | Keyword::DISTINCT);
                let is_output = selects.last() == Some(&true)
                    && starts_item
                    && (*token(at + 1) == Token::Comma || keyword(at + 1) == Keyword::FROM);
                let literal = engine::of(self.dialect, false).shard_name(&member.name);
                edits.retain(|(range, _)| range.start < lexemes[first].range.start);
                edits.push((
                    lexemes[first].range.start..lexeme.range.end,
                    if is_output { format!("{literal} AS {SHARD_COLUMN}") } else { literal },
                ));
            }
        }
        let mut edited = run.to_owned();
        edits.into_iter().rev().for_each(|(range, text)| edited.replace_range(range, &text));
        Ok(edited)
    }
}
