//! Takes out the values that a filter compares with, so that queries which differ only in those share a plan.
//!
//! They are not bound. Each goes back into the statements as it was written, so it means what it always did.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::Text;
use super::lists::LEAST_ITEMS;
use crate::sql::Lexeme;

/// Where a token is, within one pair of parentheses.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    Start,
    From,
    Filter,
    /// The short list of an IN.
    List,
    Other,
    /// Within an output, whose name may be its text, or within a key of an order or a group.
    Shown,
}

impl Text {
    /// `lexemes` are those of the body's tokens.
    pub(super) fn lift_literals(&mut self, sql: &str, lexemes: &[Lexeme]) {
        let compared = if self.may_name_a_shard() { HashSet::new() } else { self.compared_places() };
        let written = |at: usize| &sql[lexemes[at].range.clone()];
        // The planner relies on equal values, so it must see them as equal wherever they are.
        let kept: HashSet<&str> = (0..lexemes.len()).filter(|at| !compared.contains(at)).map(written).collect();
        let (mut slots, mut copied) = (HashMap::new(), lexemes[0].range.start);
        for at in (0..lexemes.len()).filter(|at| compared.contains(at) && !kept.contains(written(*at))) {
            let Some(kind) = self.kind(&self.tokens[at], written(at)) else { continue };
            let slot = *slots.entry(written(at)).or_insert_with(|| {
                self.literals.push(written(at).to_owned());
                self.literals.len() - 1
            });
            self.tokens[at] = Token::Placeholder(format!("@{slot}"));
            let _ = write!(self.pattern, "{}\0{kind} {slot}\0", &sql[copied..lexemes[at].range.start]);
            copied = lexemes[at].range.end;
        }
        self.pattern += &sql[copied..lexemes[lexemes.len() - 1].range.end];
    }

    /// The slot and spelling of the literal that a placeholder stands for.
    pub fn literal(&self, placeholder: &str) -> Option<(usize, &String)> {
        let slot = placeholder.strip_prefix('@')?.parse().ok()?;
        Some((slot, self.literals.get(slot)?))
    }

    /// All that decides a literal's type, if it is a plain one.
    fn kind(&self, token: &Token, written: &str) -> Option<&'static str> {
        match token {
            Token::Number(..) if written.parse::<i32>().is_ok() => Some("int"),
            Token::Number(..) if written.parse::<i64>().is_ok() => Some("bigint"),
            Token::SingleQuotedString(content) if written.starts_with('\'') && !self.is_clock(content) => {
                Some(if written.is_ascii() { "ascii" } else { "text" })
            }
            _ => None,
        }
    }

    /// The tokens that come first on the right of a comparison in a WHERE or an ON.
    fn compared_places(&self) -> HashSet<usize> {
        let token = |at: usize| self.tokens.get(at).unwrap_or(&Token::EOF);
        let keyword = |at: usize| match token(at) {
            Token::Word(word) if *token(at.wrapping_sub(1)) != Token::Period => word.keyword,
            _ => Keyword::NoKeyword,
        };
        let is_short =
            |at: usize| self.tokens[at..].iter().take(2 * LEAST_ITEMS - 1).any(|next| *next == Token::RParen);
        let (mut open, mut clause, mut found) = (Vec::new(), Clause::Start, HashSet::new());
        for at in 0..self.tokens.len() {
            let (before, previous) = (at.wrapping_sub(1), clause);
            clause = match (token(at), keyword(at), clause) {
                (Token::LParen, ..) => {
                    open.push(clause);
                    match clause {
                        Clause::Filter if keyword(before) == Keyword::IN && is_short(at) => Clause::List,
                        Clause::List => Clause::Filter,
                        Clause::Other => Clause::Shown,
                        same => same,
                    }
                }
                (Token::RParen, ..) => open.pop().unwrap_or(Clause::Shown),
                (_, _, Clause::Shown) => Clause::Shown,
                (_, Keyword::FROM, Clause::Other) if keyword(before) != Keyword::DISTINCT => Clause::From,
                (_, Keyword::WHERE | Keyword::ON, Clause::From) => Clause::Filter,
                (_, Keyword::JOIN, Clause::Filter) => Clause::From,
                (_, Keyword::SELECT | Keyword::GROUP | Keyword::HAVING | Keyword::WINDOW | Keyword::ORDER, _)
                | (_, Keyword::LIMIT | Keyword::OFFSET | Keyword::FETCH | Keyword::VALUES, _) => Clause::Other,
                (.., same) => same,
            };
            let follows_comparison =
                matches!(token(before), Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq)
                    || matches!(keyword(before), Keyword::LIKE | Keyword::ILIKE | Keyword::BETWEEN)
                    || (keyword(before) == Keyword::AND && keyword(at.wrapping_sub(3)) == Keyword::BETWEEN);
            let is_compared = match previous {
                Clause::Filter => follows_comparison,
                Clause::List => matches!(token(before), Token::LParen | Token::Comma),
                _ => false,
            };
            // Strings side by side are one literal.
            found.extend((is_compared && !matches!(token(at + 1), Token::SingleQuotedString(_))).then_some(at));
        }
        found
    }
}
