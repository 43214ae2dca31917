//! A client's prepared statements, within limits.

use std::collections::HashMap;
use std::hash::Hash;

use crate::Result;
use crate::error::fail;

const MAX_STATEMENTS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;

pub(crate) struct Statements<K, S> {
    /// Each with its size.
    kept: HashMap<K, (S, usize)>,
    size_bytes: usize,
}

impl<K, S> Default for Statements<K, S> {
    fn default() -> Self {
        Self { kept: HashMap::new(), size_bytes: 0 }
    }
}

impl<K: Eq + Hash, S> Statements<K, S> {
    /// Replaces any with that key.
    pub fn insert(&mut self, key: K, statement: S, size_bytes: usize) -> Result<()> {
        self.remove(&key);
        if self.kept.len() >= MAX_STATEMENTS || self.size_bytes + size_bytes > MAX_BYTES {
            fail!(TooLarge, "a session may keep {MAX_STATEMENTS} statements, of {MAX_BYTES} bytes in all");
        }
        self.size_bytes += size_bytes;
        self.kept.insert(key, (statement, size_bytes));
        Ok(())
    }

    pub fn get(&mut self, key: &K) -> Option<&mut S> {
        self.kept.get_mut(key).map(|(statement, _)| statement)
    }

    pub fn remove(&mut self, key: &K) -> Option<S> {
        let (statement, size_bytes) = self.kept.remove(key)?;
        self.size_bytes -= size_bytes;
        Some(statement)
    }
}
