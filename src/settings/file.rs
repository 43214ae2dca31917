//! Reads a settings file: Java properties, or one flat JSON object.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::error::fail;
use crate::{ErrorKind, Result};

pub(super) fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with(['{', '[']) {
        let object = serde_json::from_str::<serde_json::Map<_, _>>(text)
            .map_err(|error| ErrorKind::Settings.error(format_args!("not a JSON object of settings: {error}")))?;
        return from_json(object);
    }
    let mut pairs = Vec::new();
    let utf8 = encoding_rs::UTF_8;
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), utf8)
        .read_into(|key, value| pairs.push((key, value)))
        .map_err(|error| ErrorKind::Settings.error(error))?;
    // Read as properties, its keys would be ignored as some of Pinot's.
    if pairs.iter().any(|(key, _)| key.starts_with(['{', '"'])) {
        fail!(Settings, "this looks like JSON, which must start with {{ and can have no comments");
    }
    Ok(pairs)
}

/// The members of a flat JSON object, with numbers and booleans as their text.
pub(crate) fn from_json(object: serde_json::Map<String, Value>) -> Result<Vec<(String, String)>> {
    let pair = |(key, value)| match value {
        Value::String(text) => Ok((key, text)),
        Value::Number(_) | Value::Bool(_) => Ok((key, value.to_string())),
        _ => fail!(Settings, "{key} must be a string, number or boolean: settings are one flat object"),
    };
    object.into_iter().map(pair).collect()
}

/// Replaces each `${NAME}` with that environment variable.
pub(super) fn expand(value: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), value);
    while let Some((before, after)) = rest.split_once("${") {
        let Some((name, after)) = after.split_once('}') else { fail!(Settings, "a ${{ has no closing }}") };
        let Some(found) = lookup(name) else { fail!(Settings, "the environment variable {name} is not set") };
        expanded.push_str(before);
        let is_secret =
            is_in_credentials(&expanded, after) || (expanded.contains("://") && expanded.ends_with("password="));
        expanded.push_str(&if is_secret { escaped(&found) } else { found });
        rest = after;
    }
    Ok(expanded + rest)
}

/// Whether what comes between these is part of a URL's user or password.
fn is_in_credentials(before: &str, after: &str) -> bool {
    before.rsplit_once("://").is_some_and(|(_, since)| !since.contains(['@', '/']))
        && after.split(['/', ',']).next().is_some_and(|until| until.contains('@'))
}

/// A secret that has been escaped already stays as it is.
fn escaped(secret: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%').remove(b':').remove(b'-').remove(b'.').remove(b'_');
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let is_escaped = secret.split('%').skip(1).all(is_escape) && !secret.contains(['@', '/']);
    utf8_percent_encode(&if is_escaped { secret.to_owned() } else { secret.replace('%', "%25") }, RESERVED).to_string()
}
