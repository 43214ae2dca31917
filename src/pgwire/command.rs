//! Tells queries from the statements that drivers send around them.

use sqlparser::tokenizer::Token;

use super::copy::CopyOut;
use super::cursor::Direction;
use super::refusal;
use super::set_config::{self, Call};
use crate::Result;
use crate::sql::{Dialect, lex};
use crate::wire::{Isolation, Words, items, statements};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Command {
    /// With its calls of `set_config`, which would otherwise last only as long as its snapshot.
    Query(String, Vec<Call>),
    Explain {
        sql: String,
        is_json: bool,
    },
    Copy(Box<CopyOut>),
    Prepare {
        name: String,
        types: Vec<String>,
        sql: String,
    },
    Execute {
        name: String,
        arguments: Vec<String>,
    },
    /// With its tag.
    Begin(&'static str, Option<Isolation>),
    ImportSnapshot(String),
    End {
        commits: bool,
        chains: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// No value resets it.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    /// Nothing means all of them.
    Reset(Option<String>),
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

impl Command {
    /// The query in it, which may have parameters.
    pub fn sql(&self) -> Option<&str> {
        match self {
            Self::Query(sql, _) | Self::Explain { sql, .. } | Self::Declare { sql, .. } => Some(sql),
            _ => None,
        }
    }
}

/// Each statement of the text, or why it is refused.
pub(super) fn read(sql: &str) -> Result<Vec<Result<Command>>> {
    let sql = sql.trim_start_matches('\u{feff}');
    let lexemes = lex(Dialect::Postgres, sql)?;
    let command = |(mut words, place): (Words<'_>, std::ops::Range<usize>)| {
        let command = words.postgres_command(str::trim(&sql[place]))?;
        words.expect_end().map(|()| command)
    };
    Ok(statements(sql, &lexemes).map(command).collect())
}

impl Words<'_> {
    /// A name, a string or a number, as the text that it stands for.
    pub(super) fn value(&mut self) -> Result<String> {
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

    /// `text` is the whole statement, with its comments.
    fn postgres_command(&mut self, text: &str) -> Result<Command> {
        Ok(if self.take_any(&["begin work", "begin transaction", "begin"]) {
            Command::Begin("BEGIN", self.transaction_modes()?)
        } else if self.take("start transaction") {
            Command::Begin("START TRANSACTION", self.transaction_modes()?)
        } else if self.take_any(&["commit", "end"]) {
            self.end(true)?
        } else if self.take_any(&["rollback", "abort"]) {
            self.end(false)?
        } else if self.take("savepoint") {
            Command::Savepoint(self.value()?)
        } else if self.take_any(&["release savepoint", "release"]) {
            Command::Release(self.value()?)
        } else if self.take("set transaction snapshot") {
            Command::ImportSnapshot(self.value()?)
        } else if self.take("set transaction") {
            self.set_isolation("transaction_isolation")?
        } else if self.take("set session characteristics as transaction") {
            self.set_isolation("default_transaction_isolation")?
        } else if self.take("set") {
            self.set()?
        } else if self.take("reset") {
            Command::Reset(if self.take("all") { None } else { Some(self.setting_name()?) })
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
        } else if self.take_any(&["discard temp", "discard temporary"]) {
            Command::Idle("DISCARD TEMP")
        } else if self.take("discard sequences") {
            Command::Idle("DISCARD SEQUENCES")
        } else if self.take("discard plans") {
            Command::Idle("DISCARD PLANS")
        } else if self.take("explain") {
            self.explain()?
        } else if self.take("copy") {
            Command::Copy(Box::new(CopyOut::read(self)?))
        } else if self.take("prepare") {
            let (name, types) = (self.value()?, self.list()?);
            Command::Prepare { name, types, sql: self.expect("as").and_then(|()| self.remainder())? }
        } else if self.take("execute") {
            Command::Execute { name: self.value()?, arguments: self.list()? }
        } else if self.take("listen") {
            return Err(refusal("0A000", "Riffle passes on no notifications"));
        } else {
            let calls = set_config::calls(*self)?;
            self.remainder().map(|_| Command::Query(text.to_owned(), calls))?
        })
    }

    /// The text of each item in parentheses, if there are any.
    fn list(&mut self) -> Result<Vec<String>> {
        let inside = self.parenthesised();
        inside.iter().flat_map(|inside| items(inside.rest)).map(|item| self.with(item).remainder()).collect()
    }

    fn explain(&mut self) -> Result<Command> {
        let (mut is_json, mut after) = (false, *self);
        let mut runs = self.take_any(&["analyze", "analyse"]);
        self.take("verbose");
        let is_query = |inside: &Words<'_>| ["select", "values", "table"].iter().any(|word| inside.has(word));
        if let Some(options) = after.parenthesised().filter(|inside| !is_query(inside)) {
            *self = after;
            for mut option in items(options.rest).map(|option| options.with(option)) {
                let name = option.value()?;
                let value = option.value().unwrap_or_default().to_lowercase();
                match (name.as_str(), value.as_str()) {
                    ("analyze" | "analyse", value) => runs = !["false", "off", "0"].contains(&value),
                    ("format", "json" | "text") => is_json = value == "json",
                    ("format", _) => return Err(refusal("0A000", "EXPLAIN has the formats TEXT and JSON here")),
                    _ => {}
                }
            }
        }
        if runs {
            return Err(refusal("0A000", "EXPLAIN cannot ANALYZE here: it shows Riffle's plan, and runs nothing"));
        }
        Ok(Command::Explain { sql: self.remainder()?, is_json })
    }

    fn set_isolation(&mut self, name: &str) -> Result<Command> {
        let set = |level: Isolation| Command::Set {
            name: name.to_owned(),
            value: Some(level.name().to_owned()),
            is_local: false,
        };
        Ok(self.transaction_modes()?.map_or(Command::Idle("SET"), set))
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
            return Ok(Command::Set { name, value: None, is_local });
        }
        if name == "timezone" && self.take("interval") {
            let value = Some(format!("INTERVAL '{}'", self.value()?));
            self.take("hour to minute");
            return Ok(Command::Set { name, value, is_local });
        }
        let mut items = vec![self.value()?];
        while self.take(",") {
            items.push(self.value()?);
        }
        let needs_quotes = |item: &&mut String| {
            name == "search_path" && !item.chars().all(|char| matches!(char, 'a'..='z' | '0'..='9' | '_'))
        };
        items.iter_mut().filter(needs_quotes).for_each(|item| *item = Dialect::Postgres.quote(item));
        Ok(Command::Set { name, value: Some(items.join(", ")), is_local })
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
