//! Has a shard store a query's keys before Riffle compares them.
//!
//! Otherwise "after this key" is worked out inside the query, where the key may not be the value that is sorted and sent.
//! Each side of a UNION has its own type there. On MySQL, a mean has more digits, a bad date is not yet NULL, and after
//! `f = 0.1` the digest of `f` is taken of the constant.

use super::select_list;
use crate::plan::order::{Ordered, SortKey};
use crate::sql::column_name;

const SETTLED: &str = "riffle_settled";

impl Ordered {
    /// The same rows, from a derived table whose LIMIT keeps outer conditions out. The user's own filter is inside it.
    pub(super) fn settled(&self) -> Self {
        let filter = self.filter.as_deref().unwrap_or("1 = 1");
        let keys = || self.keys.iter().map(|key| &key.expr);
        let stored = |list: String, from: &str| {
            format!("(SELECT {list} FROM {from} WHERE {filter} LIMIT {}) AS {SETTLED}", i64::MAX)
        };
        let column = |index: usize| format!("{SETTLED}.{}", column_name(index));
        let mut values: Vec<&String> = keys().collect();
        let mut output = |expr| {
            let index = values.iter().position(|value| *value == expr).unwrap_or(values.len());
            values.extend((index == values.len()).then_some(expr));
            column(index)
        };
        let key = |(index, key): (usize, &SortKey)| SortKey { expr: column(index), ..key.clone() };
        Self {
            outputs: self.outputs.iter().map(&mut output).collect(),
            keys: self.keys.iter().enumerate().map(key).collect(),
            from: stored(select_list(values), &self.from),
            probe_from: stored(select_list(keys()), &self.probe_from),
            filter: None,
            wanted_index: None,
            has_fickle_keys: false,
            ..*self
        }
    }
}
