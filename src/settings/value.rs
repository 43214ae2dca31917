//! The forms that a setting's value can take.

use std::time::Duration;

/// Keeps arithmetic on sizes and deadlines far from overflow.
const MAX_NUMBER: u64 = 1 << 40;
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Text,
    Secret,
    /// Text that may hold a password.
    Url,
    Flag,
    /// A whole number from 1.
    Count,
    /// A whole number from 0.
    Whole,
    Percent,
    Duration,
    /// A duration that may be zero or `random`.
    Delay,
    /// A duration that may be zero.
    Span,
    Parent,
    /// A name with one `{n}`.
    Numbered,
    Choice(&'static [&'static str]),
}

impl Form {
    /// On failure, says what was expected.
    pub(super) fn check(self, value: &str) -> Result<(), String> {
        let within = |low, high| value.parse::<u64>().is_ok_and(|number| (low..=high).contains(&number));
        let (valid, expected) = match self {
            Self::Text | Self::Secret | Self::Url => (!value.is_empty(), "a value".into()),
            Self::Flag => (parse_flag(value).is_some(), "true or false".into()),
            Self::Count => (within(1, MAX_NUMBER), format!("a whole number from 1 to {MAX_NUMBER}")),
            Self::Whole => (within(0, MAX_NUMBER), format!("a whole number from 0 to {MAX_NUMBER}")),
            Self::Percent => (within(1, 100), "a whole number from 1 to 100".into()),
            Self::Duration => {
                (parse_duration(value).is_some_and(|d| !d.is_zero()), "a duration such as 90s, 10m or 1h30m".into())
            }
            Self::Delay => (
                value.eq_ignore_ascii_case("random") || parse_duration(value).is_some(),
                "a duration such as 0s or 5m, or random".into(),
            ),
            Self::Span => (parse_duration(value).is_some(), "a duration such as 0, 500ms or 10s".into()),
            Self::Numbered => (
                value.matches("{n}").count() == 1 && !value.starts_with('{'),
                "a name with one {n} after its start, as in orders_{n}".into(),
            ),
            Self::Parent => (
                parse_parents(value).is_some(),
                "COLUMN:TABLE.COLUMN, as in order_id:orders.id, or several with commas between".into(),
            ),
            Self::Choice(choices) => {
                (choices.iter().any(|c| c.eq_ignore_ascii_case(value)), format!("one of {}", choices.join(", ")))
            }
        };
        if valid { Ok(()) } else { Err(expected) }
    }
}

pub(crate) fn parse_flag(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

/// Splits a list of `COLUMN:TABLE.COLUMN`.
pub(crate) fn parse_parents(list: &str) -> Option<Vec<[&str; 3]>> {
    let items = list.split(',').filter(|item| !item.trim().is_empty()).map(|item| {
        let (column, other) = item.split_once(':')?;
        let (table, other_column) = other.rsplit_once('.')?;
        let names = [column, table, other_column].map(str::trim);
        names.iter().all(|name| !name.is_empty() && !name.contains(':')).then_some(names)
    });
    items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())
}

/// Reads Pinot's periods (`1d2h30m15s`, in any letter case), and `ms` as well. A bare number other than 0 is ambiguous.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase().replace(' ', "");
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let (mut rest, mut total_ms) = (text.as_str(), 0u64);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let unit_ms = match unit {
            "ms" => 1,
            "s" => 1_000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => 86_400_000,
            _ => return None,
        };
        total_ms = total_ms.checked_add(number.parse::<u64>().ok()?.checked_mul(unit_ms)?)?;
        if tail.is_empty() {
            return Some(Duration::from_millis(total_ms)).filter(|total| *total <= MAX_DURATION);
        }
        rest = tail;
    }
}

/// A URL that is safe to show: no password, and no query string, which can hold one too.
pub(crate) fn mask_url(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return if url.contains(['@', '=']) { "*****".into() } else { url.into() };
    };
    // An unescaped password may hold `?` or `@`, and a query string may hold `@`: then nothing is sure.
    let (user, place) = match rest.rsplit_once('@') {
        Some((before, _)) if before.contains('?') => return format!("{scheme}://*****"),
        Some((_, place)) => ("*****@", place),
        None => ("", rest),
    };
    format!("{scheme}://{user}{}", place.split('?').next().unwrap_or_default())
}
