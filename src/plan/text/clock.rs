//! Text that, as a date or time, depends on when it is read.

use sqlparser::tokenizer::{Token, Tokenizer};

use crate::sql::Dialect;

const CLOCK_WORDS: [&str; 6] = ["now", "today", "tomorrow", "yesterday", "subsec", "subsecond"];
const OTHER_TIME_WORDS: [&str; 8] = ["am", "pm", "at", "z", "utc", "allballs", "infinity", "null"];

/// `'today 10:00'` and `'[now,)'` do, and `'buy now'` does not.
pub fn names_the_clock(text: &str) -> bool {
    let is_among = |word: &str, known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(word));
    let words = || text.split(|char: char| !char.is_alphabetic()).filter(|word| !word.is_empty());
    let has_time = text.as_bytes().windows(3).any(|run| matches!(run, [b'0'..=b'9', b':', b'0'..=b'9']));
    let is_only_times = || words().all(|word| is_among(word, &CLOCK_WORDS) || is_among(word, &OTHER_TIME_WORDS));
    text.split_whitespace().next().is_some_and(|first| is_among(first, &CLOCK_WORDS))
        || (words().any(|word| is_among(word, &CLOCK_WORDS)) && (has_time || is_only_times()))
}

/// The same for a literal in any of its spellings, such as `E'n\157w'` or `$$now$$`.
pub fn literal_names_the_clock(dialect: Dialect, spelling: &str) -> bool {
    if spelling.starts_with('\'') && !spelling.contains('\\') {
        return names_the_clock(spelling.trim_matches('\''));
    }
    match Tokenizer::new(dialect.grammar(), spelling).tokenize().as_deref() {
        Ok([Token::DollarQuotedString(quoted)]) => names_the_clock(&quoted.value),
        Ok(
            [
                Token::SingleQuotedString(text)
                | Token::DoubleQuotedString(text)
                | Token::EscapedStringLiteral(text)
                | Token::UnicodeStringLiteral(text)
                | Token::NationalStringLiteral(text),
            ],
        ) => names_the_clock(text),
        _ => false,
    }
}
