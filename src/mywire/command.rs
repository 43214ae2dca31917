//! Tells queries from the statements that drivers send around them.

use sqlparser::tokenizer::Token;

use super::show::Show;
use super::variables::usual_name;
use crate::Result;
use crate::error::fail;
use crate::wire::{Isolation, Words, items};

pub(super) enum Command<'a> {
    Query(Words<'a>),
    Explain(Words<'a>),
    Show(Show<'a>),
    Set(Vec<(String, Assigned<'a>)>),
    /// For the next transaction only.
    Isolate(Isolation),
    Begin {
        takes_snapshot: bool,
    },
    End {
        chains: bool,
    },
    Use(String),
    Kill {
        id: u64,
        only_query: bool,
    },
    /// It changes nothing here.
    Idle,
}

pub(super) enum Assigned<'a> {
    Default,
    Null,
    Text(String),
    /// For a shard to work out.
    Expression(Words<'a>),
}

impl<'a> Command<'a> {
    pub fn read(mut words: Words<'a>) -> Result<Self> {
        let command = if words.take("set") {
            set(&mut words)?
        } else if words.take_any(&["begin work", "begin", "start transaction"]) {
            let takes_snapshot = words.has("snapshot");
            while words.take_any(&["with consistent snapshot", "read only", "read write", ","]) {}
            Self::Begin { takes_snapshot }
        } else if words.take_any(&[
            "savepoint",
            "release savepoint",
            "rollback to savepoint",
            "rollback work to savepoint",
            "rollback to",
        ]) {
            words.name().map(|_| Self::Idle)?
        } else if words.take_any(&["commit work", "commit", "rollback work", "rollback"]) {
            let chains = !words.take("and no chain") && words.take("and chain");
            words.take("no release");
            Self::End { chains }
        } else if words.take("use") {
            Self::Use(words.name()?)
        } else if words.take("kill") {
            let (only_query, before) = (!words.take("connection") && words.take("query"), words);
            Self::Kill { id: words.remainder()?.parse().map_err(|_| before.syntax_error())?, only_query }
        } else if words.take("show") {
            Self::Show(Show::read(&mut words)?)
        } else if words.take_any(&["explain", "describe", "desc"]) {
            explain(&mut words)?
        } else if words.take_any(&["prepare", "execute", "deallocate"]) {
            fail!(Unsupported, "Riffle does not support this statement; drivers' own prepared statements work");
        } else {
            return Ok(Self::Query(words));
        };
        words.expect_end().map(|()| command)
    }
}

/// Takes MariaDB's `SET STATEMENT ... FOR`, if that comes first.
pub(super) fn statement_variables<'a>(words: &mut Words<'a>) -> Result<Vec<(String, Assigned<'a>)>> {
    if !words.take("set statement") {
        return Ok(Vec::new());
    }
    let all = words.until(&["for"]);
    words.expect("for")?;
    items(all.rest).map(|item| assignment(all.with(item))).collect()
}

fn explain<'a>(words: &mut Words<'a>) -> Result<Command<'a>> {
    if words.take_any(&["analyze", "format ="]) {
        fail!(Unsupported, "EXPLAIN takes no options here: it shows Riffle's plan, and runs nothing");
    }
    if !{ *words }.take_any(&["select", "with", "values", "table", "("]) {
        return Show::describe(words).map(Command::Show);
    }
    Ok(Command::Explain(words.until(&[])))
}

fn set<'a>(words: &mut Words<'a>) -> Result<Command<'a>> {
    if words.take("transaction") {
        return Ok(words.transaction_modes()?.map_or(Command::Idle, Command::Isolate));
    }
    let text = |name: &str, value: &str| (name.to_owned(), Assigned::Text(value.to_owned()));
    if words.take_any(&["session transaction", "local transaction"]) {
        let access = [("only", "1"), ("write", "0")].into_iter().find(|(word, _)| words.has(word));
        let access = access.map(|(_, value)| text("transaction_read_only", value));
        let isolation = words.transaction_modes()?.map(|level| text("transaction_isolation", level.name()));
        return Ok(Command::Set(access.into_iter().chain(isolation).collect()));
    }
    let (all, mut assignments) = (words.until(&[]), Vec::new());
    for mut item in items(all.rest).map(|item| all.with(item)) {
        let is_names = item.take("names");
        if !is_names && !item.take_any(&["character set", "charset"]) {
            assignments.push(assignment(item)?);
            continue;
        }
        let charset = if item.take("default") { "utf8mb4".to_owned() } else { item.name()? };
        assignments.extend([text("character_set_client", &charset), text("character_set_results", &charset)]);
        assignments.push(text("character_set_connection", if is_names { &charset } else { "utf8mb4" }));
        if is_names && !item.take("collate default") && item.take("collate") {
            assignments.push(text("collation_connection", &item.name()?));
        }
        item.expect_end()?;
    }
    Ok(Command::Set(assignments))
}

fn assignment(mut words: Words<'_>) -> Result<(String, Assigned<'_>)> {
    if words.take_any(&[
        "global",
        "persist",
        "persist_only",
        "@@global",
        "@@persist",
        "password",
        "role",
        "default role",
    ]) {
        fail!(NotReadOnly, "only a session's own variables can be set through Riffle");
    }
    words.take_any(&["session", "local", "@@session .", "@@local ."]);
    let name = words.name()?;
    let name = usual_name(name.strip_prefix("@@").unwrap_or(&name));
    if name.starts_with('@') {
        fail!(Unsupported, "Riffle keeps no user variables");
    }
    if !words.take_any(&["=", ":="]) || words.rest.is_empty() {
        return Err(words.syntax_error());
    }
    let value = match words.rest {
        [only] if only.is("default") => Assigned::Default,
        [only] if only.is("null") => Assigned::Null,
        [only] => match &only.token {
            Token::Number(digits, _) => Assigned::Text(digits.clone()),
            _ => { words }
                .name()
                .ok()
                .filter(|name| !name.starts_with('@'))
                .map_or(Assigned::Expression(words), Assigned::Text),
        },
        _ => Assigned::Expression(words),
    };
    Ok((name, value))
}

impl Words<'_> {
    /// A name, or a string with no escapes.
    pub(super) fn name(&mut self) -> Result<String> {
        let name = match self.rest.first().map(|lexeme| &lexeme.token) {
            Some(Token::Word(word)) => word.value.replace("``", "`"),
            Some(Token::SingleQuotedString(text) | Token::DoubleQuotedString(text))
                if !text.contains(['\\', '\'', '"']) =>
            {
                text.clone()
            }
            _ => return Err(self.syntax_error()),
        };
        self.rest = &self.rest[1..];
        Ok(name)
    }
}
