//! Gives a query a total order, and takes it apart into the pieces that its statements are written from.

use std::collections::HashSet;

use sqlparser::ast::*;

use super::context::Context;
use super::keys::digest_key;
use super::tree::{self, Col, unnested};
use super::unique::Reach;
use super::{clauses, write};
use crate::Result;
use crate::error::fail;
use crate::sql::{Dialect, Sorting, Type, Volatility, column_name};

/// More sort keys than this make a sort slow, and the digest settles what they leave.
const MOST_OUTPUT_KEYS: usize = 4;
const WRAPPED: &str = "riffle_rows";

/// `SELECT outputs FROM from WHERE filter ORDER BY keys`, as templates.
#[derive(Clone, Debug)]
pub(crate) struct Ordered {
    pub(super) outputs: Vec<String>,
    pub(super) keys: Vec<SortKey>,
    /// If not, the last key is a digest of the row.
    pub unique: bool,
    pub(super) from: String,
    /// `from` for statements that read only keys.
    pub(super) probe_from: String,
    pub(super) filter: Option<String>,
    /// When probes read one table, the index that would give their order.
    pub wanted_index: Option<String>,
    /// The worst volatility among the keys.
    pub(super) key_volatility: Volatility,
    /// The engine could give a key another value in a condition than in a sort, unless the keys are stored first.
    pub has_fickle_keys: bool,
}

#[derive(Clone, Debug)]
pub(super) struct SortKey {
    pub expr: String,
    pub descending: bool,
    pub nulls_first: bool,
    pub nullable: bool,
}

/// A total order over a SELECT's outputs, to some of which it has been added.
pub(super) struct OutputOrder {
    width: usize,
    keys: Vec<SortKey>,
    unique: bool,
    key_volatility: Volatility,
    has_fickle_keys: bool,
}

struct Keys {
    exprs: Vec<Expr>,
    keys: Vec<SortKey>,
    unique: bool,
}

impl Context<'_> {
    /// For a query with no LIMIT, whose body is a SELECT.
    pub fn ordered(&self, query: &Query) -> Result<Ordered> {
        let mut query = query.clone();
        let select = with_order(&query);
        let Keys { exprs, mut keys, unique } = self.sort_keys(&select, Reach::OneShard)?;
        let key_volatility = self.volatility(&exprs);
        if !self.is_plain(&select) || key_volatility == Volatility::Random {
            let order = self.order_outputs(&mut query, &[], Reach::OneShard)?;
            return Ok(order.over(&query));
        }
        let outputs: Vec<Expr> = clauses::outputs(&select).into_iter().map(tree::enclosed).collect();
        let mut read = exprs.clone();
        if !unique {
            read.extend(outputs.iter().filter(|output| self.volatility(*output) == Volatility::Pure).cloned());
            let values = read
                .iter()
                .map(|expr| (tree::enclosed(expr).to_string(), self.may_be_float(expr)))
                .filter(|(text, _)| !text.contains(write::marker::TOTAL));
            keys.push(digest_key(self.dialect, values.collect()));
        }
        let probe_from = self.without_idle_joins(&select, &read);
        let list = |from: &[TableWithJoins]| from.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        Ok(Ordered {
            outputs: outputs.iter().map(ToString::to_string).collect(),
            wanted_index: self.wanted_index(&select, &probe_from, &keys).filter(|_| unique),
            keys,
            unique,
            from: list(&select.from),
            probe_from: list(&probe_from),
            filter: select.selection.as_ref().map(|filter| tree::enclosed(filter).to_string()),
            key_volatility,
            has_fickle_keys: self.has_fickle_keys(&exprs, (!unique).then_some(&read)),
        })
    }

    /// Whether each row of FROM that passes WHERE gives one row, whatever the others are.
    pub fn is_plain(&self, select: &Select) -> bool {
        let looks_across =
            self.is_grouped(select) || clauses::is_distinct(select) || !clauses::windows(select).is_empty();
        !looks_across && !self.multiplies_rows(select) && !select.from.is_empty()
    }

    /// Makes every key an output, so that the order can be applied from outside. Rows with no key are first ordered by
    /// their outputs, as far as `types` says that those can be sorted.
    pub fn order_outputs(&self, query: &mut Query, types: &[Type], reach: Reach) -> Result<OutputOrder> {
        let ordered = with_order(query);
        let Keys { exprs, mut keys, unique } = self.sort_keys(&ordered, reach)?;
        let mut outputs: Vec<Expr> =
            clauses::outputs(&ordered).into_iter().map(|expr| unnested(expr).clone()).collect();
        let width = outputs.len();
        for (key, expr) in keys.iter_mut().zip(&exprs) {
            let index = outputs.iter().position(|output| output == expr).unwrap_or(outputs.len());
            if index == outputs.len() {
                let mut rest = expr.clone();
                tree::rewrite(&mut rest, |part, _| {
                    if outputs[..width].contains(part) {
                        *part = tree::verbatim("");
                    }
                });
                let is_of_outputs = tree::free_columns(&rest).is_empty()
                    && !self.has_aggregate(&rest)
                    && self.volatility(&rest) != Volatility::Random;
                if ordered.distinct == Some(Distinct::Distinct)
                    && !is_of_outputs
                    && !self.is_fixed_by(&ordered, expr, &outputs[..width], reach)
                {
                    fail!(
                        Unsupported,
                        "with DISTINCT, the order of {} is undefined: select it too",
                        tree::readable(&key.expr)
                    );
                }
                outputs.push(expr.clone());
            }
            key.expr = self.without_affinity(expr, wrapped_column(index));
        }
        let is_steady = |index: &usize| {
            self.volatility(&outputs[*index]) == Volatility::Pure
                && !outputs[*index].to_string().contains(write::marker::TOTAL)
        };
        // MySQL's ROLLUP has an order of its own, with each total after its rows, and MariaDB allows it no other.
        let unique = unique || (self.dialect == Dialect::MySql && keys.is_empty() && clauses::grouping(&ordered).1);
        let digested: Option<Vec<usize>> = (!unique).then(|| (0..outputs.len()).filter(is_steady).collect());
        let is_sortable = |index: &&usize| types.get(**index).is_some_and(|ty| ty.sorting != Sorting::Unknown);
        for index in digested.iter().flatten().filter(is_sortable).take(MOST_OUTPUT_KEYS) {
            keys.push(ascending(self.dialect, wrapped_column(*index), true));
        }
        let value = |index: usize| (wrapped_column(index), self.may_be_float(&outputs[index]));
        keys.extend(digested.map(|digested| digest_key(self.dialect, digested.into_iter().map(value).collect())));
        let has_fickle_keys = self.has_fickle_keys(&exprs, (!unique).then_some(&outputs));
        if let SetExpr::Select(select) = &mut *query.body {
            select.projection =
                outputs.into_iter().enumerate().map(|(index, expr)| tree::item(expr, column_name(index))).collect();
        }
        if !clauses::is_limited(query) && !matches!(ordered.distinct, Some(Distinct::On(_))) {
            query.order_by = None;
        }
        Ok(OutputOrder { width, keys, unique, key_volatility: self.volatility(&exprs), has_fickle_keys })
    }

    /// The ORDER BY, for a SELECT with other outputs.
    pub fn spelled_out_order(&self, select: &Select) -> Vec<OrderByExpr> {
        let items = select.sort_by.iter();
        let items =
            items.map(|item| OrderByExpr { expr: clauses::resolved(select, &item.expr).clone(), ..item.clone() });
        items.filter(|item| !self.is_constant(&item.expr)).collect()
    }

    fn sort_keys(&self, select: &Select, reach: Reach) -> Result<Keys> {
        let (mut exprs, mut keys) = (Vec::new(), Vec::new());
        let (grouped_by, has_sets) = clauses::grouping(select);
        let makes_nulls = has_sets || (grouped_by.is_empty() && self.is_grouped(select));
        let key = |expr: &Expr, descending: bool, nulls_first: Option<bool>| SortKey {
            expr: self.without_affinity(expr, tree::enclosed(expr).to_string()),
            descending,
            nulls_first: nulls_first.unwrap_or(self.dialect.nulls_first(descending)),
            nullable: makes_nulls || !Col::of(expr).is_some_and(|col| self.is_never_null(&col)),
        };
        for item in &select.sort_by {
            let expr = clauses::resolved(select, &item.expr);
            if matches!(item.options.sort, Some(OrderBySort::Using(_))) {
                fail!(Unsupported, "Riffle cannot split a query with ORDER BY ... USING");
            }
            // A ROLLUP makes even a constant NULL.
            let is_rolled_up = has_sets && grouped_by.contains(&expr);
            if !exprs.contains(expr) && (is_rolled_up || !self.is_constant(expr)) {
                keys.push(key(expr, item.options.sort == Some(OrderBySort::Desc), item.options.nulls_first));
                exprs.push(expr.clone());
            }
        }
        // One direction throughout lets one index serve the order.
        let descending = keys.last().is_some_and(|key| key.descending);
        let tie_break = self.tie_break(select, &exprs, reach);
        for expr in tie_break.iter().flatten() {
            keys.push(key(expr, descending, None));
            exprs.push(expr.clone());
        }
        Ok(Keys { exprs, keys, unique: tie_break.is_some() })
    }

    /// It orders nothing, and as a key a number would be read as a position.
    fn is_constant(&self, expr: &Expr) -> bool {
        let varies = |expr: &Expr, _| {
            matches!(expr, Expr::CompoundIdentifier(_) | Expr::Function(_) | Expr::Subquery(_) | Expr::Exists { .. })
        };
        !tree::any(expr, varies)
    }

    fn wanted_index(&self, select: &Select, from: &[TableWithJoins], keys: &[SortKey]) -> Option<String> {
        let (leaves, _) = clauses::leaves_and_joins(from);
        let [leaf @ TableFactor::Table { name, .. }] = leaves[..] else { return None };
        let id = tree::relation_id(leaf)?;
        let table = self.relations.get(&id)?.table?;
        let unqualified =
            |key: &SortKey| SortKey { expr: tree::readable(&key.expr.replace(&format!("{id}."), "")), ..key.clone() };
        let is_rowid = |key: &SortKey| {
            table.columns.iter().any(|column| column.hidden && self.dialect.quote(&column.name) == key.expr)
        };
        // Columns that the filter fixes go first, so that the rows it keeps lie together.
        let sides =
            clauses::filters(select).into_iter().filter_map(clauses::equated).flat_map(|(a, b)| [(a, b), (b, a)]);
        let fixed = sides.filter(|(column, value)| Col::of(column).is_some() && self.is_constant(value));
        let fixed = fixed.map(|(column, _)| ascending(self.dialect, column.to_string(), false));
        let (all, mut seen) = (fixed.chain(keys.iter().cloned()).map(|key| unqualified(&key)), HashSet::new());
        let keys: Vec<SortKey> = all.filter(|key| !is_rowid(key) && seen.insert(key.expr.clone())).collect();
        let order = write::order_list(self.dialect, &keys);
        // Each order's index needs a name of its own, and a name has at most 63 bytes.
        let stem = &table.name.name[..table.name.name.floor_char_boundary(48)];
        let label = self.dialect.quote(&format!("{stem}_paging_{:04x}", crc32fast::hash(order.as_bytes()) as u16));
        Some(format!("CREATE INDEX {label} ON {name} ({order})"))
    }
}

impl OutputOrder {
    /// For a first key that is known to be unique.
    pub fn keep_first_key(&mut self) {
        self.keys.truncate(1);
        self.unique = true;
    }

    /// Orders the rows of `query`, which is the one that this order was made for, however it has been split since.
    pub fn over(self, query: &Query) -> Ordered {
        // A LIMIT stops the engine from merging the query into the outer one, which would draw each random key twice.
        let is_fenced = self.key_volatility == Volatility::Random && !clauses::is_limited(query);
        let fence = if is_fenced { format!(" LIMIT {} OFFSET 0", i64::MAX) } else { String::new() };
        let from = format!("({query}{fence}) AS {WRAPPED}");
        Ordered {
            outputs: (0..self.width).map(wrapped_column).collect(),
            keys: self.keys,
            unique: self.unique,
            probe_from: from.clone(),
            from,
            filter: None,
            wanted_index: None,
            key_volatility: self.key_volatility,
            has_fickle_keys: self.has_fickle_keys,
        }
    }
}

/// The query's SELECT, with the ORDER BY in its `sort_by`.
pub(super) fn with_order(query: &Query) -> Select {
    let select = query.body.as_select().expect("binding makes every ordered query a SELECT");
    Select { sort_by: clauses::order_by(query).to_vec(), ..select.clone() }
}

fn wrapped_column(index: usize) -> String {
    format!("{WRAPPED}.{}", column_name(index))
}

pub(super) fn ascending(dialect: Dialect, expr: String, nullable: bool) -> SortKey {
    SortKey { expr, descending: false, nulls_first: dialect.nulls_first(false), nullable }
}
