//! Writes into a query what only the client's session knows, since a shard's session would give its own.

use std::ops::Range;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::literal;
use super::params::Param;
use super::session::Session;
use super::variables::usual_name;
use crate::Result;
use crate::error::fail;
use crate::row::Value;
use crate::sql::{Bound, Dialect, Lexeme};
use crate::wire::{Words, edited, items, text_cells};

const MODIFIERS: [&str; 11] = [
    "all",
    "distinct",
    "distinctrow",
    "high_priority",
    "straight_join",
    "sql_small_result",
    "sql_big_result",
    "sql_buffer_result",
    "sql_cache",
    "sql_no_cache",
    "sql_calc_found_rows",
];
const AFTER_FROM: [&str; 9] = ["where", "group", "having", "window", "order", "limit", "union", "except", "intersect"];
/// Arithmetic with this makes a small number a BIGINT, as a count is.
const WIDE: u64 = 1 << 40;
/// Finding the end of one takes as long as the text within it.
const MOST_NAMED_SELECTS: usize = 256;
const MOST_ALIAS_CHARS: usize = 255;

type Edits = Vec<(Range<usize>, String)>;

pub(super) struct Rewritten {
    pub sql: String,
    pub params: Vec<Bound>,
    /// It had SQL_CALC_FOUND_ROWS.
    pub counts: bool,
    /// If it reads the catalog, the database that stands there for the client's.
    pub home: Option<String>,
}

/// Whether a column of the catalog, by its name, holds the names of databases.
pub(super) fn names_databases(column: &str) -> bool {
    let column = column.to_ascii_lowercase();
    column == "db" || column.ends_with("_cat") || column.contains("schem") || column.contains("database")
}

impl Session<'_> {
    /// `place` is that of the words and any comments. A SHOW `reflects`, whatever its words are.
    pub async fn rewrite(
        &self,
        words: Words<'_>,
        place: Range<usize>,
        params: &[Param],
        reflects: bool,
    ) -> Result<Rewritten> {
        let reflects = reflects || words.rest.iter().any(|lexeme| is_name(lexeme, "information_schema"));
        let home = if reflects { Some(self.home().await?) } else { None };
        let (mut edits, lexemes, mut bound) = (Edits::new(), words.rest, Vec::new());
        let mut counts = false;
        for (at, lexeme) in lexemes.iter().enumerate() {
            let before = &lexemes[..at];
            let is_database = |given: &[u8]| {
                let is_pattern = before.last().is_some_and(|last| last.is("like"));
                let finds = |name: &str| given == name.as_bytes() || (is_pattern && is_like(name, given));
                let home = home.as_ref().filter(|_| is_beside_database_column(before, &lexemes[at + 1..]))?;
                (finds(&self.database) && !finds(home)).then_some(home)
            };
            match &lexeme.token {
                Token::Placeholder(mark) if mark == "?" => {
                    let Some(Param { value, cast }) = params.get(bound.len()) else {
                        return Err(words.with(&lexemes[at..]).syntax_error());
                    };
                    let value = match value {
                        Value::Text(name) if let Some(home) = is_database(name) => Value::text(home),
                        _ if is_amount(before) => as_whole(value),
                        _ => {
                            let cast =
                                cast.as_ref().filter(|_| !matches!(value, Value::Text(_)) || !is_compared(before));
                            edits.extend(cast.map(|ty| (lexeme.range.clone(), typed_placeholder(ty))));
                            value.clone()
                        }
                    };
                    bound.push(Bound::Value(value));
                }
                Token::SingleQuotedString(name) | Token::DoubleQuotedString(name) => {
                    edits.extend(is_database(name.as_bytes()).map(|home| (lexeme.range.clone(), literal(home))));
                }
                Token::Word(_) if lexeme.is("sql_calc_found_rows") => {
                    counts = true;
                    edits.push((lexeme.range.clone(), String::new()));
                }
                Token::Word(_) if let Some(end) = end_of_text_type(before, &lexemes[at..]) => {
                    let charset = self.state.variables.cast_charset()?;
                    edits.extend(charset.map(|charset| (end..end, format!(" CHARACTER SET {}", charset.name()))));
                }
                Token::Word(word) if before.last().is_none_or(|last| last.token != Token::Period) => {
                    if lexemes.get(at + 1).is_some_and(|next| next.token == Token::LParen) {
                        self.state.variables.check_call(&word.value)?;
                    }
                    let mut rest = words.with(&lexemes[at..]);
                    if let Some(value) = self.own_value(&mut rest, reflects)? {
                        edits.push((lexeme.range.start..lexemes[lexemes.len() - rest.rest.len() - 1].range.end, value));
                    }
                }
                _ => {}
            }
        }
        // One logical shard's name must not come to stand for them all.
        if !self.broker().servers()?.iter().any(|server| server.has_shard_in(&self.database)) {
            edits.extend(qualifiers(lexemes, &self.database).map(|place| (place, String::new())));
        }
        self.check_length(edits.iter().map(|(_, text)| text.len()).sum())?;
        let selects = lexemes.iter().enumerate().filter(|(_, lexeme)| lexeme.is("select") && !edits.is_empty());
        let mut starts: Vec<usize> = edits.iter().map(|(range, _)| range.start).collect();
        starts.sort_unstable();
        let selects: Vec<_> = selects.take(MOST_NAMED_SELECTS).map(|(at, _)| words.with(&lexemes[at + 1..])).collect();
        edits.extend(selects.into_iter().flat_map(|select| aliases(select, &starts)));
        Ok(Rewritten { sql: edited(words.sql, place, edits), params: bound, counts, home })
    }

    /// The database of the shard that answers for the catalog.
    async fn home(&self) -> Result<String> {
        let broker = self.broker();
        let request = broker.accept(&self.client.own(crate::Query::new("SELECT DATABASE()"), &[]))?;
        Ok(text_cells(&broker.answer(&request, 0).await?).concat().pop().flatten().unwrap_or_default())
    }

    /// Takes a variable or a call that this session has its own answer to, and gives that as SQL.
    fn own_value(&self, words: &mut Words<'_>, reflects: bool) -> Result<Option<String>> {
        if !reflects && words.take_any(&["database ( )", "schema ( )"]) {
            return Ok(Some(format!("({})", literal(&self.database))));
        } else if words.take("connection_id ( )") {
            return Ok(Some(format!("({} + 0)", self.client.handle.id)));
        } else if words.take_any(&["user ( )", "current_user ( )", "session_user ( )", "system_user ( )"]) {
            return Ok(Some(format!("({})", literal(&format!("{}@%", self.login.user)))));
        } else if words.take("row_count ( )") {
            return Ok(Some("(0 - 1)".to_owned()));
        } else if words.take("@@in_transaction") {
            return Ok(Some(format!("({} + 0)", u8::from(self.client.isolation().is_some()))));
        } else if words.take_any(&["information_schema . schemata", "`information_schema` . `schemata`"]) {
            // The server's other databases may be other shards.
            let has_alias = words.rest.first().is_some_and(|next| {
                next.is("as") || (matches!(next.token, Token::Word(_)) && next.keyword() == Keyword::NoKeyword)
            });
            let own =
                "(SELECT * FROM information_schema.schemata WHERE schema_name IN (DATABASE(), 'information_schema'))";
            return Ok(Some(format!("{own}{}", if has_alias { "" } else { " SCHEMATA" })));
        } else if words.take("found_rows ( )") {
            let Some(rows) = self.state.found_rows else {
                fail!(Unsupported, "the last query's rows were not counted; give it SQL_CALC_FOUND_ROWS");
            };
            return Ok(Some(format!("(({rows} + {WIDE}) - {WIDE})")));
        }
        let is_scoped = words.take_any(&["@@session .", "@@local ."]);
        let Some(Token::Word(word)) = words.rest.first().map(|lexeme| &lexeme.token) else { return Ok(None) };
        let name = if is_scoped {
            Some(word.value.as_str())
        } else {
            word.value.strip_prefix("@@").filter(|_| word.quote_style.is_none())
        };
        let Some(value) = name.and_then(|name| self.state.variables.known(&usual_name(name))) else { return Ok(None) };
        words.rest = &words.rest[1..];
        Ok(Some(match value {
            None => "(NULL)".to_owned(),
            // In ORDER BY, a bare number would be a column's place.
            Some(number)
                if number.starts_with(|first: char| first.is_ascii_digit()) && number.parse::<f64>().is_ok() =>
            {
                format!("({number} + 0)")
            }
            Some(text) => format!("({})", literal(text)),
        }))
    }
}

/// Where the type of a CAST or a CONVERT ends, if it is text of the connection's character set.
fn end_of_text_type(before: &[Lexeme], rest: &[Lexeme]) -> Option<usize> {
    let end = match rest {
        [word, ..] if !["char", "character", "varchar"].iter().any(|name| word.is(name)) => return None,
        [last, close, ..] if close.token == Token::RParen => last.range.end,
        [_, open, _, last, close, ..] if open.token == Token::LParen && close.token == Token::RParen => last.range.end,
        _ => return None,
    };
    // CHAR is a function too.
    let mut depth = 0;
    let opening = before.iter().rposition(|lexeme| {
        depth += i32::from(lexeme.token == Token::RParen) - i32::from(lexeme.token == Token::LParen);
        depth < 0
    })?;
    let (function, last) = (before[..opening].last()?, before.last()?);
    (function.is("cast") && last.is("as") || function.is("convert") && last.token == Token::Comma).then_some(end)
}

fn is_name(lexeme: &Lexeme, name: &str) -> bool {
    matches!(&lexeme.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name))
}

/// Whether a value between these is compared with a column that holds the names of databases.
fn is_beside_database_column(before: &[Lexeme], after: &[Lexeme]) -> bool {
    let is_column = |lexeme: &&Lexeme| {
        matches!(lexeme.token, Token::Word(_))
            && !["in", "like", "binary", "lower", "upper"].iter().any(|word| lexeme.is(word))
    };
    let is_it = |column: &Lexeme| names_databases(&column.token.to_string().replace('`', ""));
    match after {
        [equals, _, dot, column, ..] if equals.token == Token::Eq && dot.token == Token::Period => is_it(column),
        [equals, column, ..] if equals.token == Token::Eq => is_it(column),
        _ => before.iter().rev().take(16).find(is_column).is_some_and(is_it),
    }
}

/// A backslash is dropped, so an escaped wildcard matches a little more than it should.
fn is_like(name: &str, pattern: &[u8]) -> bool {
    let pattern = glob::Pattern::escape(&String::from_utf8_lossy(pattern).replace('\\', ""));
    glob::Pattern::new(&pattern.replace('%', "*").replace('_', "?")).is_ok_and(|pattern| pattern.matches(name))
}

fn typed_placeholder(ty: &str) -> String {
    match ty {
        // A blob yields to a column's collation, as a literal does. A cast would overrule it.
        "BINARY" => "CONCAT(?, x'')".to_owned(),
        _ => format!("CAST(? AS {ty})"),
    }
}

fn is_amount(before: &[Lexeme]) -> bool {
    match before {
        [.., limit, _, comma] if comma.token == Token::Comma => limit.is("limit"),
        [.., last] => last.is("limit") || last.is("offset"),
        [] => false,
    }
}

/// Some drivers send every number as a DOUBLE, and their users work round that with strings.
fn as_whole(value: &Value) -> Value {
    match value {
        Value::Double(number) if number.fract() == 0.0 => Value::Int(*number as i64),
        other => other.cell().integer().map_or_else(|| other.clone(), Value::Int),
    }
}

/// There a date means the same as its text, and only a bare parameter lets a position index serve the filter.
fn is_compared(before: &[Lexeme]) -> bool {
    before.last().is_some_and(|last| {
        matches!(last.token, Token::Eq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq) || last.is("between")
    }) || matches!(before, [.., between, _, and] if between.is("between") && and.is("and"))
}

/// The places where the database's name and a dot stand before a table's name. A table or an alias may have the same name.
fn qualifiers(lexemes: &[Lexeme], database: &str) -> impl Iterator<Item = Range<usize>> {
    // For each open parenthesis: whether it holds a SELECT, and whether this is in a FROM.
    let (mut levels, mut expects_table) = (vec![(false, false)], false);
    lexemes.iter().enumerate().filter_map(move |(at, lexeme)| {
        let is_table = std::mem::take(&mut expects_table);
        let (selects, is_in_from) = levels.last_mut().expect("the outermost stays");
        match &lexeme.token {
            Token::LParen => {
                levels.push((false, is_table));
                expects_table = is_table;
            }
            Token::RParen => levels.truncate((levels.len() - 1).max(1)),
            Token::Comma => expects_table = *is_in_from,
            _ if lexeme.is("select") => (*selects, *is_in_from) = (true, false),
            _ if lexeme.is("table") || (lexeme.is("from") && *selects) => (*is_in_from, expects_table) = (true, true),
            _ if lexeme.is("join") || lexeme.is("straight_join") => expects_table = *is_in_from,
            _ if AFTER_FROM.iter().any(|word| lexeme.is(word)) => *is_in_from = false,
            _ => {}
        }
        let is_dot = |ahead: usize| lexemes.get(at + ahead).is_some_and(|next| next.token == Token::Period);
        let is_database = matches!(&lexeme.token, Token::Word(word) if word.value == database);
        (is_database && is_dot(1) && (is_table || is_dot(3))).then(|| lexeme.range.start..lexemes[at + 1].range.end)
    })
}

/// An output with no alias is named by its text, so one that is edited is given that text as its alias.
/// `words` are those after a SELECT, and `starts` the places of the edits, in order.
fn aliases(mut words: Words<'_>, starts: &[usize]) -> Edits {
    while words.take_any(&MODIFIERS) {}
    let outputs = words.until(&[&AFTER_FROM[..], &["from"]].concat());
    let alias = |output: &[Lexeme]| {
        let place = outputs.with(output).place()?;
        starts.get(starts.partition_point(|start| *start < place.start)).filter(|start| **start < place.end)?;
        let is_column = output.iter().all(|lexeme| match &lexeme.token {
            Token::Word(word) => !word.value.starts_with('@'),
            other => matches!(other, Token::Period | Token::Mul),
        });
        let name: String = words.sql[place.clone()].chars().take(MOST_ALIAS_CHARS).collect();
        (!is_column && !has_alias(output))
            .then(|| (place.end..place.end, format!(" AS {}", Dialect::MySql.quote(&name))))
    };
    items(outputs.rest).filter_map(alias).collect()
}

fn has_alias(output: &[Lexeme]) -> bool {
    const NO_ALIASES: [&str; 4] = ["null", "end", "true", "false"];
    const OPERATORS: [&str; 14] = [
        "and", "or", "xor", "not", "is", "like", "regexp", "rlike", "div", "mod", "binary", "collate", "escape",
        "interval",
    ];
    let [.., before, last] = output else { return false };
    let could_be_alias = match last.token {
        Token::Word(_) => !NO_ALIASES.iter().any(|word| last.is(word)),
        _ => matches!(last.token, Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)),
    };
    let ends_operand = match before.token {
        Token::Word(_) => !OPERATORS.iter().any(|word| before.is(word)),
        _ => matches!(
            before.token,
            Token::RParen | Token::Number(..) | Token::Placeholder(_) | Token::SingleQuotedString(_)
        ),
    };
    could_be_alias && ends_operand
}
