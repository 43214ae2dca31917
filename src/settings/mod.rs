//! Settings, checked as they are set, so that reading one cannot fail.

mod file;
pub(crate) mod keys;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

pub(crate) use file::from_json;
use keys::Key;
use value::Form;
pub(crate) use value::{mask_url, parse_duration, parse_flag, parse_parents};

use crate::error::fail;
use crate::{ErrorKind, Result};

/// Under these prefixes an unknown key is a mistake. Elsewhere it is one of Pinot's, and is ignored.
const OWN_PREFIXES: [&str; 2] = ["riffle.", "pinot.broker.pagination."];

/// A broker's settings, under the keys that `docs/settings.md` lists.
#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, (&'static Key, String)>,
}

impl Settings {
    /// The defaults, with no shards.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a `.properties` file or a flat JSON object.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|error| ErrorKind::Settings.error(error));
        text.and_then(|text| Self::from_text(&text)).map_err(|error| error.at(path.display()))
    }

    fn from_text(text: &str) -> Result<Self> {
        let mut settings = Self::new();
        let mut seen = BTreeMap::new();
        for (key, value) in file::parse(text)? {
            settings.set(&key, &value)?;
            // Letting the last one win would silently drop a shard that was pasted and not renamed.
            let earlier = seen.insert(key.clone(), value.trim().to_owned());
            if recognise(&key).is_some() && earlier.is_some_and(|earlier| earlier != value.trim()) {
                fail!(Settings, "{key} is given twice, with different values");
            }
        }
        Ok(settings)
    }

    /// Sets one key, replacing any earlier value. `${NAME}` in the value reads the environment.
    pub fn set(&mut self, key: &str, value: &str) -> Result<&mut Self> {
        if recognise(key.trim()).is_none() {
            return self.set_literal(key, value);
        }
        let value = file::expand(value, |name| std::env::var(name).ok()).map_err(|error| error.at(key))?;
        self.set_literal(key, &value)
    }

    /// Like `set`, for values that must not read the environment.
    pub(crate) fn set_literal(&mut self, key: &str, value: &str) -> Result<&mut Self> {
        let (key, value) = (key.trim(), value.trim());
        let Some((known, spelling)) = recognise(key) else {
            let lower = key.to_ascii_lowercase();
            let java_class = lower.split('.').any(|word| word == "class");
            if OWN_PREFIXES.iter().any(|prefix| lower.starts_with(prefix)) && !java_class {
                fail!(Settings, "{key} is not a setting; docs/settings.md lists them");
            }
            return Ok(self);
        };
        if let Err(expected) = known.form.check(value) {
            fail!(Settings, "{key} is \"{value}\", but should be {expected}");
        }
        self.values.insert(spelling, (known, value.to_owned()));
        Ok(self)
    }

    /// The value, the default, or nothing.
    pub(crate) fn text(&self, key: &Key) -> Option<&str> {
        let given = [key.name].iter().chain(key.aliases).find_map(|name| self.values.get(*name));
        given.map(|(_, value)| value.as_str()).or(Some(key.default)).filter(|value| !value.is_empty())
    }

    /// Whether the key was set, under any of its spellings.
    pub(crate) fn is_set(&self, key: &Key) -> bool {
        self.values.values().any(|(known, _)| known.name == key.name)
    }

    pub(crate) fn number(&self, key: &Key) -> u64 {
        self.text(key).and_then(|text| text.parse().ok()).expect("numbers are checked and have defaults")
    }

    pub(crate) fn flag(&self, key: &Key) -> bool {
        self.text(key).and_then(parse_flag).unwrap_or(false)
    }

    /// Zero for `random`.
    pub(crate) fn duration(&self, key: &Key) -> Duration {
        self.text(key).and_then(parse_duration).unwrap_or_default()
    }

    /// The members of a family, as what stands for its `*` and the value.
    pub(crate) fn family(&self, key: &'static Key) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().filter_map(|(name, (_, value))| Some((member(key.name, name)?, value.as_str())))
    }

    /// A copy in which these keys are not set.
    pub(crate) fn without(&self, keys: &[&Key]) -> Self {
        let mut rest = self.clone();
        rest.values.retain(|_, (known, _)| keys.iter().all(|key| key.name != known.name));
        rest
    }

    /// Gives this key the value that it has in `earlier`, and says whether that undid a change.
    pub(crate) fn revert(&mut self, key: &Key, earlier: &Self) -> bool {
        let has_changed = self.text(key) != earlier.text(key);
        self.values.retain(|_, (known, _)| known.name != key.name);
        let own = earlier.values.iter().filter(|(_, (known, _))| known.name == key.name);
        self.values.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        has_changed
    }

    /// Every setting in force, with secrets masked.
    pub(crate) fn masked(&self) -> BTreeMap<String, String> {
        let single = all_keys().filter_map(|key| Some((key.name, key, self.text(key)?)));
        let members = self.values.iter().map(|(name, (key, value))| (name.as_str(), *key, value.as_str()));
        let mask = |(name, key, value): (&str, &Key, &str)| match key.form {
            Form::Secret => (name.to_owned(), "*****".to_owned()),
            Form::Url => (name.to_owned(), mask_url(value)),
            _ => (name.to_owned(), value.to_owned()),
        };
        single.chain(members.filter(|(_, key, _)| key.name.contains('*'))).map(mask).collect()
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.masked()).finish()
    }
}

fn all_keys() -> impl Iterator<Item = &'static Key> {
    keys::SECTIONS.iter().flat_map(|(_, keys)| keys.iter().copied())
}

/// The key that `name` spells in any letter case, and its usual spelling.
fn recognise(name: &str) -> Option<(&'static Key, String)> {
    all_keys().find_map(|key| {
        if let Some(member) = member(key.name, name) {
            return Some((key, key.name.replace('*', member)));
        }
        let spelling = [key.name].iter().chain(key.aliases).copied().find(|known| known.eq_ignore_ascii_case(name))?;
        Some((key, spelling.to_owned()))
    })
}

/// What stands for the `*` of `pattern` in `name`.
fn member<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    let (prefix, suffix) = pattern.split_once('*')?;
    let (start, rest) = name.split_at_checked(prefix.len())?;
    let (member, end) = rest.split_at_checked(rest.len().checked_sub(suffix.len())?)?;
    (start.eq_ignore_ascii_case(prefix) && end.eq_ignore_ascii_case(suffix) && !member.is_empty()).then_some(member)
}
