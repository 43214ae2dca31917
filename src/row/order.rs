//! The orders that the broker can reproduce exactly. Everything else is ordered by a shard.

use std::cmp::Ordering;

use super::Row;
use super::cell::Cell;

/// How two values of one key compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compare {
    /// Numbers and times by value, then text, then bytes, both bytewise.
    Plain,
    /// SQLite's NOCASE, which folds ASCII letters only.
    FoldAscii,
    /// SQLite's RTRIM, and PostgreSQL's `char(n)` under the C collation.
    TrimSpaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyOrder {
    pub compare: Compare,
    pub descending: bool,
    pub nulls_first: bool,
}

impl KeyOrder {
    #[inline(always)]
    pub fn cmp_column(self, a: Row<'_>, b: Row<'_>, column: usize) -> Ordering {
        match (a.ordinal(column), b.ordinal(column)) {
            (Some(a), Some(b)) if self.descending => b.cmp(&a),
            (Some(a), Some(b)) => a.cmp(&b),
            _ => self.cmp(a.get(column), b.get(column)),
        }
    }

    #[inline]
    pub fn cmp(self, a: Cell<'_>, b: Cell<'_>) -> Ordering {
        let ascending = match (a, b) {
            (Cell::Int(a), Cell::Int(b))
            | (Cell::Timestamp(a), Cell::Timestamp(b))
            | (Cell::Instant(a), Cell::Instant(b)) => a.cmp(&b),
            (Cell::Null, _) | (_, Cell::Null) => {
                let nulls_last = a.is_null().cmp(&b.is_null());
                return if self.nulls_first { nulls_last.reverse() } else { nulls_last };
            }
            _ => compare_values(self.compare, a, b),
        };
        if self.descending { ascending.reverse() } else { ascending }
    }
}

fn compare_values(compare: Compare, a: Cell<'_>, b: Cell<'_>) -> Ordering {
    match (a, b) {
        (Cell::Bool(a), Cell::Bool(b)) => a.cmp(&b),
        (Cell::Date(a), Cell::Date(b)) => a.cmp(&b),
        (Cell::Float(a), Cell::Float(b)) => compare_floats(a.into(), b.into()),
        (Cell::Double(a), Cell::Double(b)) => compare_floats(a, b),
        (Cell::Int(a), Cell::Double(b)) => compare_int_with_float(a, b),
        (Cell::Double(a), Cell::Int(b)) => compare_int_with_float(b, a).reverse(),
        (Cell::Decimal(a), Cell::Decimal(b)) => compare_decimals(a, b),
        (Cell::Bytes(a), Cell::Bytes(b)) => a.cmp(b),
        (Cell::Text(a), Cell::Text(b)) => match compare {
            Compare::Plain => a.cmp(b),
            Compare::FoldAscii => compare_folded(a, b),
            Compare::TrimSpaces => trim_end(a, b' ').cmp(trim_end(b, b' ')),
        },
        _ => storage_class(a).cmp(&storage_class(b)),
    }
}

/// Only SQLite mixes kinds in one column.
fn storage_class(cell: Cell<'_>) -> u8 {
    match cell {
        Cell::Text(_) => 1,
        Cell::Bytes(_) => 2,
        _ => 0,
    }
}

/// NaN is highest and the two zeros are equal.
fn compare_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Exact also above 2^53, where converting the integer rounds it.
fn compare_int_with_float(int: i64, float: f64) -> Ordering {
    compare_floats(int as f64, float).then_with(|| i128::from(int).cmp(&(float as i128)))
}

/// SQLite stops at a NUL that both texts have, and then compares their lengths.
fn compare_folded(a: &[u8], b: &[u8]) -> Ordering {
    let pairs = a.iter().zip(b).take_while(|(a, b)| **a != 0 || **b != 0);
    let difference = pairs.map(|(a, b)| a.to_ascii_lowercase().cmp(&b.to_ascii_lowercase())).find(|o| o.is_ne());
    difference.unwrap_or(a.len().cmp(&b.len()))
}

fn compare_decimals(a: &[u8], b: &[u8]) -> Ordering {
    let ((a_class, a_size), (b_class, b_size)) = (decimal_parts(a), decimal_parts(b));
    a_class.cmp(&b_class).then_with(|| if a_class < 0 { b_size.cmp(&a_size) } else { a_size.cmp(&b_size) })
}

/// The sign or special value, and a magnitude that compares as a tuple.
fn decimal_parts(text: &[u8]) -> (i8, (usize, &[u8], &[u8])) {
    let (sign, digits) = match text {
        b"NaN" => (3, &[][..]),
        b"Infinity" => (2, &[][..]),
        b"-Infinity" => (-2, &[][..]),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    let (whole, fraction) = digits.split_at(digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len()));
    let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
    let fraction = trim_end(fraction.get(1..).unwrap_or_default(), b'0');
    let is_zero = !digits.is_empty() && whole.is_empty() && fraction.is_empty();
    (if is_zero { 0 } else { sign }, (whole.len(), whole, fraction))
}

fn trim_end(bytes: &[u8], padding: u8) -> &[u8] {
    &bytes[..bytes.len() - bytes.iter().rev().take_while(|byte| **byte == padding).count()]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each inner slice holds equal cells, and is below the next.
    fn assert_ascending(compare: Compare, levels: &[&[Cell<'_>]]) {
        let order = KeyOrder { compare, descending: false, nulls_first: true };
        let cells =
            || levels.iter().enumerate().flat_map(|(level, cells)| cells.iter().map(move |cell| (level, *cell)));
        for ((a_level, a), (b_level, b)) in cells().flat_map(|a| cells().map(move |b| (a, b))) {
            assert_eq!(order.cmp(a, b), a_level.cmp(&b_level), "{a:?} and {b:?}");
            assert_eq!(
                KeyOrder { descending: true, nulls_first: false, ..order }.cmp(a, b),
                b_level.cmp(&a_level),
                "{a:?} and {b:?}, reversed"
            );
        }
    }

    #[test]
    fn decimals_compare_by_value() {
        let d = |text: &'static str| Cell::Decimal(text.as_bytes());
        let zeros = [d("0"), d("-0.00"), d("0.0")];
        let levels: [&[_]; 6] = [&[d("-Infinity")], &[d("-10")], &[d("-9.5")], &zeros, &[d("0.05")], &[d("0.5")]];
        assert_ascending(Compare::Plain, &levels);
        assert_ascending(Compare::Plain, &[&[d("9"), d("9.00")], &[d("10")], &[d("Infinity")], &[d("NaN")]]);
    }

    #[test]
    fn storage_classes_follow_sqlite() {
        let big = 1 << 53;
        let numbers: [&[_]; 5] = [
            &[Cell::Null],
            &[Cell::Int(big), Cell::Double(big as f64)],
            &[Cell::Int(big + 1)],
            &[Cell::Int(i64::MAX)],
            &[Cell::Double(i64::MAX as f64)],
        ];
        assert_ascending(Compare::Plain, &numbers);
        let letters = [Cell::Text(b"a"), Cell::Text(b"A")];
        assert_ascending(Compare::FoldAscii, &[&[Cell::Int(1)], &[Cell::Text(b"_")], &letters, &[Cell::Bytes(b"")]]);
        assert_ascending(Compare::TrimSpaces, &[&[Cell::Text(b"x"), Cell::Text(b"x ")], &[Cell::Text(b"x\t")]]);
    }
}
