//! Tells queries from the statements that drivers send around them.

use sqlparser::tokenizer::Token;

use super::cursor::Direction;
use super::refusal;
use crate::Result;
use crate::sql::{Dialect, Lexeme, lex};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Command {
    Query(String),
    Explain(String),
    /// With its tag.
    Begin(&'static str),
    End {
        commits: bool,
        chains: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// No value resets it. With no name, all are reset.
    Set {
        name: Option<String>,
        value: Option<String>,
        is_local: bool,
    },
    /// `SELECT set_config(...)`, which would otherwise last only as long as its own snapshot.
    SetConfig {
        name: String,
        value: Argument,
        is_local: bool,
    },
    Show(String),
    Declare {
        name: String,
        sql: String,
        is_binary: bool,
        scrolls: bool,
        is_held: bool,
    },
    Fetch {
        name: String,
        direction: Direction,
        only_moves: bool,
    },
    /// Nothing means all of them.
    Close(Option<String>),
    Deallocate(Option<String>),
    DiscardAll,
    /// Accepted with this tag, because it changes nothing here.
    Idle(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Argument {
    Text(String),
    FirstParam,
}

/// Each statement of the text, or why it is refused.
pub(super) fn read(sql: &str) -> Result<Vec<Result<Command>>> {
    let sql = sql.trim_start_matches('\u{feff}');
    let lexemes = lex(Dialect::Postgres, sql)?;
    let mut start = 0;
    let statements = lexemes.split_inclusive(|lexeme| lexeme.token == Token::SemiColon).filter_map(|words| {
        let semicolon = words.last().filter(|last| last.token == Token::SemiColon);
        let (from, to) = (start, semicolon.map_or(sql.len(), |semicolon| semicolon.range.start));
        start = to + 1;
        let rest = &words[..words.len() - usize::from(semicolon.is_some())];
        // A query keeps the comments around it, which say whose it is.
        let with_comments = |command| {
            if let Command::Query(_) = command { Command::Query(sql[from..to].trim().to_owned()) } else { command }
        };
        (!rest.is_empty()).then(|| Words { sql, rest }.command().map(with_comments))
    });
    Ok(statements.collect())
}

#[derive(Clone, Copy)]
struct Words<'a> {
    sql: &'a str,
    rest: &'a [Lexeme],
}

impl Words<'_> {
    /// Takes the phrase's words if they all come next.
    fn take(&mut self, phrase: &str) -> bool {
        let count = phrase.split(' ').count();
        let is_word = |(lexeme, word): (&Lexeme, &str)| lexeme.is(word) || self.sql[lexeme.range.clone()] == *word;
        let matches = self.rest.len() >= count && self.rest.iter().zip(phrase.split(' ')).all(is_word);
        self.rest = &self.rest[if matches { count } else { 0 }..];
        matches
    }

    fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    fn syntax_error(&self) -> crate::Error {
        match self.rest.first() {
            Some(next) => {
                refusal("42601", format_args!("syntax error at or near \"{:.40}\"", &self.sql[next.range.clone()]))
            }
            None => refusal("42601", "syntax error at end of input"),
        }
    }

    /// A name, a string or a number, as the text that it stands for.
    fn value(&mut self) -> Result<String> {
        let sign = if !self.take("+") && self.take("-") { "-" } else { "" };
        let value = match self.rest.first().map(|lexeme| &lexeme.token) {
            Some(Token::Word(word)) if word.quote_style.is_some() => word.value.replace("\"\"", "\""),
            Some(Token::Word(word)) => word.value.to_ascii_lowercase(),
            Some(Token::SingleQuotedString(text)) => text.replace("''", "'"),
            Some(Token::EscapedStringLiteral(text) | Token::Number(text, _)) => text.clone(),
            _ => return Err(self.syntax_error()),
        };
        self.rest = &self.rest[1..];
        Ok(format!("{sign}{value}"))
    }

    fn name_or_all(&mut self) -> Result<Option<String>> {
        if self.take("all") { Ok(None) } else { self.value().map(Some) }
    }

    fn setting_name(&mut self) -> Result<String> {
        for (phrase, name) in [
            ("time zone", "timezone"),
            ("transaction isolation level", "transaction_isolation"),
            ("session authorization", "session_authorization"),
        ] {
            if self.take(phrase) {
                return Ok(name.to_owned());
            }
        }
        let mut name = self.value()?;
        while self.take(".") {
            name = format!("{name}.{}", self.value()?);
        }
        Ok(name.to_lowercase())
    }

    fn remainder(&mut self) -> Result<String> {
        let (first, last) = self.rest.first().zip(self.rest.last()).ok_or_else(|| self.syntax_error())?;
        self.rest = &[];
        Ok(self.sql[first.range.start..last.range.end].to_owned())
    }

    fn command(mut self) -> Result<Command> {
        let command = self.first_words()?;
        if self.rest.is_empty() { Ok(command) } else { Err(self.syntax_error()) }
    }

    fn first_words(&mut self) -> Result<Command> {
        Ok(if self.take_any(&["begin work", "begin transaction", "begin"]) {
            self.transaction_modes().map(|()| Command::Begin("BEGIN"))?
        } else if self.take("start transaction") {
            self.transaction_modes().map(|()| Command::Begin("START TRANSACTION"))?
        } else if self.take_any(&["commit", "end"]) {
            self.end(true)?
        } else if self.take_any(&["rollback", "abort"]) {
            self.end(false)?
        } else if self.take("savepoint") {
            Command::Savepoint(self.value()?)
        } else if self.take_any(&["release savepoint", "release"]) {
            Command::Release(self.value()?)
        } else if self.take_any(&["set transaction", "set session characteristics as transaction"]) {
            self.transaction_modes().map(|()| Command::Idle("SET"))?
        } else if self.take("set") {
            self.set()?
        } else if self.take("reset") {
            let name = if self.take("all") { None } else { Some(self.setting_name()?) };
            Command::Set { name, value: None, is_local: false }
        } else if self.take("show") {
            Command::Show(self.setting_name()?)
        } else if self.take("declare") {
            self.declare()?
        } else if self.take("fetch") {
            self.fetch(false)?
        } else if self.take("move") {
            self.fetch(true)?
        } else if self.take("close") {
            Command::Close(self.name_or_all()?)
        } else if self.take_any(&["deallocate prepare", "deallocate"]) {
            Command::Deallocate(self.name_or_all()?)
        } else if self.take("discard all") {
            Command::DiscardAll
        } else if self.take("unlisten *") {
            Command::Idle("UNLISTEN")
        } else if self.take_any(&["explain analyze", "explain ("]) {
            return Err(refusal("0A000", "EXPLAIN takes no options here: it shows Riffle's plan, and runs nothing"));
        } else if self.take_any(&["explain verbose", "explain"]) {
            Command::Explain(self.remainder()?)
        } else if self.take_any(&["prepare", "execute", "listen", "discard"]) {
            return Err(refusal(
                "0A000",
                "Riffle does not support this statement; drivers' own prepared statements work",
            ));
        } else if self.rest.windows(2).any(|pair| pair[0].is("set_config") && pair[1].token == Token::LParen) {
            self.set_config()
                .ok_or_else(|| refusal("0A000", "set_config() works here only alone in a SELECT; use SET"))?
        } else {
            Command::Query(self.remainder()?)
        })
    }

    fn transaction_modes(&mut self) -> Result<()> {
        let harmless = [
            "isolation level read committed",
            "isolation level read uncommitted",
            "read only",
            "read write",
            "not deferrable",
            "deferrable",
            ",",
        ];
        while self.take_any(&harmless) {}
        if self.take_any(&["isolation level", "snapshot"]) {
            Err(super::parameters::stronger_isolation())
        } else {
            Ok(())
        }
    }

    fn end(&mut self, commits: bool) -> Result<Command> {
        self.take_any(&["work", "transaction"]);
        if !commits && self.take_any(&["to savepoint", "to"]) {
            return self.value().map(Command::RollbackTo);
        }
        Ok(Command::End { commits, chains: !self.take("and no chain") && self.take("and chain") })
    }

    fn set(&mut self) -> Result<Command> {
        let is_local = self.take("local");
        if !self.rest.get(1).is_some_and(|next| next.is("authorization")) {
            self.take("session");
        }
        let alias =
            [("schema", "search_path"), ("names", "client_encoding")].into_iter().find(|(word, _)| self.take(word));
        let name = alias.map_or_else(|| self.setting_name(), |(_, name)| Ok(name.to_owned()))?;
        self.take_any(&["to", "="]);
        if self.take("default") || (name == "timezone" && self.take("local")) {
            return Ok(Command::Set { name: Some(name), value: None, is_local });
        }
        let mut items = vec![self.value()?];
        while self.take(",") {
            items.push(self.value()?);
        }
        let needs_quotes = |item: &&mut String| {
            name == "search_path" && !item.chars().all(|char| matches!(char, 'a'..='z' | '0'..='9' | '_'))
        };
        items.iter_mut().filter(needs_quotes).for_each(|item| *item = Dialect::Postgres.quote(item));
        Ok(Command::Set { name: Some(name), value: Some(items.join(", ")), is_local })
    }

    fn set_config(&mut self) -> Option<Command> {
        self.take_any(&["select set_config (", "select pg_catalog . set_config ("]).then_some(())?;
        let name = self.value().ok().filter(|_| self.take(","))?.to_lowercase();
        let value = if self.take("$1") { Argument::FirstParam } else { Argument::Text(self.value().ok()?) };
        let is_local = self.take(", true )");
        ((is_local || self.take(", false )")) && self.rest.is_empty()).then_some(Command::SetConfig {
            name,
            value,
            is_local,
        })
    }

    fn declare(&mut self) -> Result<Command> {
        let (name, mut is_binary, mut scrolls) = (self.value()?, false, true);
        while !self.take("cursor") {
            match () {
                () if self.take("binary") => is_binary = true,
                () if self.take("no scroll") => scrolls = false,
                () if self.take_any(&["scroll", "insensitive", "asensitive"]) => {}
                () => return Err(self.syntax_error()),
            }
        }
        let is_held = !self.take("without hold") && self.take("with hold");
        let sql = if self.take("for") { self.remainder()? } else { return Err(self.syntax_error()) };
        Ok(Command::Declare { name, sql, is_binary, scrolls, is_held })
    }

    fn fetch(&mut self, only_moves: bool) -> Result<Command> {
        let fixed = [
            ("next", Direction::By(1)),
            ("prior", Direction::By(-1)),
            ("first", Direction::Absolute(1)),
            ("last", Direction::Absolute(-1)),
        ];
        let direction = match fixed.into_iter().find(|(word, _)| self.rest.len() > 1 && self.take(word)) {
            Some((_, direction)) => direction,
            None if self.take("absolute") => Direction::Absolute(self.count()?.ok_or_else(|| self.syntax_error())?),
            None if self.take("relative") => Direction::Relative(self.count()?.ok_or_else(|| self.syntax_error())?),
            None => {
                let sign = if !self.take("forward") && self.take("backward") { -1 } else { 1 };
                Direction::By(if self.take("all") { i64::MAX } else { self.count()?.unwrap_or(1) }.saturating_mul(sign))
            }
        };
        self.take_any(&["from", "in"]);
        Ok(Command::Fetch { name: self.value()?, direction, only_moves })
    }

    fn count(&mut self) -> Result<Option<i64>> {
        if !self.rest.first().is_some_and(|next| matches!(next.token, Token::Number(..) | Token::Minus | Token::Plus)) {
            return Ok(None);
        }
        let before = *self;
        self.value()?.parse().map(Some).map_err(|_| before.syntax_error())
    }
}
