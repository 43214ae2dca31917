//! A value of a reply, kept as its JSON text so that no digit is lost to parsing.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub(crate) struct JsonCell<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> JsonCell<'a> {
    /// The elements of a JSON array.
    pub fn split(array: &'a str) -> Option<Vec<Self>> {
        serde_json::from_str(array).ok()
    }

    pub fn json(self) -> &'a str {
        self.0.get()
    }

    pub fn is_null(self) -> bool {
        self.json() == "null"
    }

    pub fn is_string(self) -> bool {
        self.json().starts_with('"')
    }

    /// A string's content, or any other value's JSON.
    pub fn text(self) -> Cow<'a, str> {
        match self.json().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(escaped) if escaped.contains('\\') => {
                // Half a surrogate pair has no UTF-8 form, and so stays escaped.
                serde_json::from_str(self.json()).map_or(escaped.into(), Cow::Owned)
            }
            Some(plain) => plain.into(),
            None => self.json().into(),
        }
    }
}
