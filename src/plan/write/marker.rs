//! Placeholders in SQL templates. Users' SQL can hold no NUL, so nothing that they write looks like one.

pub(in crate::plan) const EDGE: char = '\0';

/// The number of rows in the whole result.
pub(in crate::plan) const TOTAL: &str = "\0T\0";

pub(in crate::plan) fn param(index: usize) -> String {
    format!("\0P{index}\0")
}

pub(in crate::plan) fn param_index(marker: &str) -> Option<usize> {
    marker.strip_prefix("\0P")?.strip_suffix(EDGE)?.parse().ok()
}

/// A literal exactly as it was written. It stands between the quotes of an ordinary string, which it then replaces.
pub(in crate::plan) fn literal(written: &str) -> String {
    format!("\0L{}\0", hex::encode(written))
}

/// The type of a part's column, which is known only after a shard has described it.
pub(in crate::plan) fn cast(part: usize, column: usize) -> String {
    format!("\0C{part}.{column}\0")
}

/// The rows of a part, in a FROM clause.
pub(in crate::plan) fn part(name: &str) -> String {
    format!("\0R{name}\0")
}

/// The value of a subquery that is run before the rest.
pub(in crate::plan) fn scalar(index: usize) -> String {
    format!("\0S{index}\0")
}

/// A value that Riffle binds.
pub(super) fn value(index: usize) -> String {
    format!("\0V{index}\0")
}
