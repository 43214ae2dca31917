//! A SELECT with a total order, in the pieces that its statements are put together from.

use std::collections::HashSet;

use super::{Printer, Span, column, order_list, select_list};
use crate::plan::context::Context;
use crate::plan::properties::is_constant;
use crate::plan::template::{Sql, sql};
use crate::plan::tree::*;

/// `SELECT outputs FROM from WHERE filter grouping ORDER BY keys`. It stays flat, so that an index can serve it.
#[derive(Clone, Debug)]
pub struct Ordered {
    pub(super) outputs: Vec<Sql>,
    pub(super) keys: Vec<SortKey<Sql>>,
    /// If not, the last key is a digest of the row.
    pub unique: bool,
    pub(super) from: Sql,
    /// `from` for statements that read only keys.
    pub(super) probe_from: Sql,
    pub(super) filter: Option<Sql>,
    pub(super) grouping: Sql,
    /// When probes read one table, the index that would give their order.
    pub wanted_index: Option<String>,
    /// The engine could give a key another value in a condition than in a sort, unless the keys are stored first.
    pub has_fickle_keys: bool,
    /// Nothing if no position index could count its rows.
    pub span: Option<Box<Span>>,
}

pub(super) fn printed(context: &Context<'_>, expr: &Expr) -> Sql {
    Printer::print(context, |printer| _ = printer.expr(&expr.enclosed()))
}

impl Ordered {
    pub(super) fn new(context: &Context<'_>, paged: &Paged) -> Self {
        let from = |from: &[Chain]| Printer::print(context, |printer| _ = printer.from("", from));
        let (select, whole_from) = (&paged.select, from(&paged.select.from));
        Self {
            outputs: select.outputs.iter().map(|output| printed(context, &output.expr)).collect(),
            keys: paged.keys.iter().map(|key| key.of(printed(context, &key.expr))).collect(),
            unique: paged.unique,
            probe_from: paged.probe_from.as_deref().map_or_else(|| whole_from.clone(), from),
            from: whole_from,
            filter: select.filter.as_ref().map(|filter| printed(context, filter)),
            grouping: Printer::print(context, |printer| _ = printer.grouping(select)),
            wanted_index: paged.unique.then(|| wanted_index(context, paged)).flatten(),
            has_fickle_keys: paged.has_fickle_keys,
            span: Span::of_page(context, paged).map(Box::new),
        }
    }

    /// All that follows the select list, up to the ORDER BY.
    pub(super) fn rest(&self, from: &Sql, terms: &[Sql]) -> Sql {
        let terms = Sql::join(self.filter.iter().chain(terms), " AND ");
        sql!("FROM {}{}{}", from, (!terms.is_empty()).then(|| sql!(" WHERE {}", terms)), self.grouping)
    }

    /// The same rows, from a derived table whose LIMIT keeps outer conditions out. The user's own filter is inside it.
    ///
    /// Otherwise "after this key" is worked out inside the query, where the key may not be the value that is sorted and
    /// sent. Each side of a UNION has its own type there. On MySQL, a mean has more digits, a bad date is not yet NULL,
    /// and after `f = 0.1` the digest of `f` is taken of the constant.
    pub(super) fn settled(&self) -> Self {
        let stored = |list: Sql, from| {
            sql!("(SELECT {} {} LIMIT {}) AS riffle_settled", list, self.rest(from, &[]), i64::MAX.to_string())
        };
        let stored_column = |index: usize| sql!("riffle_settled.{}", column(index));
        let keys = || self.keys.iter().map(|key| &key.expr);
        let mut values: Vec<&Sql> = keys().collect();
        let mut output = |expr| {
            let index = values.iter().position(|value| *value == expr).unwrap_or(values.len());
            values.extend((index == values.len()).then_some(expr));
            stored_column(index)
        };
        Self {
            outputs: self.outputs.iter().map(&mut output).collect(),
            keys: self.keys.iter().enumerate().map(|(index, key)| key.of(stored_column(index))).collect(),
            unique: self.unique,
            from: stored(select_list(values), &self.from),
            probe_from: stored(select_list(keys()), &self.probe_from),
            filter: None,
            grouping: Sql::default(),
            wanted_index: None,
            has_fickle_keys: false,
            span: None,
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        let keys = self.keys.iter().map(|key| &key.expr);
        self.outputs
            .iter()
            .chain(keys)
            .chain([&self.from, &self.probe_from, &self.grouping])
            .chain(&self.filter)
            .map(Sql::size_bytes)
            .sum()
    }
}

fn wanted_index(context: &Context<'_>, paged: &Paged) -> Option<String> {
    let leaves = paged.probe_from.as_ref().unwrap_or(&paged.select.from).leaves();
    let [Leaf { relation, source: Source::Table { name, .. } }] = leaves[..] else { return None };
    let dialect = context.engine.dialect();
    // Columns that the filter fixes go first, so that the rows it keeps lie together.
    let sides = paged.select.filters().into_iter().filter_map(Expr::equated).flat_map(|(a, b)| [(a, b), (b, a)]);
    let fixed = sides.filter(|(column, value)| column.as_column().is_some() && is_constant(value));
    let keys = fixed.map(|(column, _)| context.ascending(column.clone(), false)).chain(paged.keys.iter().cloned());

    let is_rowid =
        |key: &SortKey| key.expr.as_column().and_then(|id| context.column(id)).is_some_and(|column| column.hidden);
    let qualifier = Printer::print(context, |printer| _ = printer.alias(*relation).put(".")).readable();
    let unqualified = |key: SortKey| key.of(printed(context, &key.expr).readable().replace(&qualifier, ""));
    let mut seen = HashSet::new();
    let keys = keys.filter(|key| !is_rowid(key)).map(unqualified).filter(|key| seen.insert(key.expr.clone()));
    let order = order_list(dialect, &keys.map(|key| key.of(sql!("{}", key.expr))).collect::<Vec<_>>()).readable();

    // Each order's index needs a name of its own, and a name has at most 63 bytes.
    let stem = &name.name[..name.name.floor_char_boundary(48)];
    let label = dialect.quote(&format!("{stem}_paging_{:04x}", crc32fast::hash(order.as_bytes()) as u16));
    Some(format!("CREATE INDEX {label} ON {} ({order})", dialect.quote_name(name)))
}
