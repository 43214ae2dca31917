//! What lies below an exchange: a fragment, which every shard runs.

use std::collections::BTreeSet;

use super::{Amounts, Chain, ColumnId, Expr, RelationId, Select};
use crate::sql::Volatility;

#[derive(Clone, Debug)]
pub struct Fragment {
    /// Its rows, as the coordinator query sees them.
    pub relation: RelationId,
    pub delivery: Delivery,
    pub role: Role,
    /// Columns that the coordinator query joins on.
    pub indexed: BTreeSet<usize>,
    /// Columns that a correlated subquery equates with the outer query's.
    pub lookups: Vec<(usize, ColumnId)>,
}

#[derive(Clone, Debug)]
pub enum Delivery {
    /// All its rows, in any order. `shapes` stand for the outputs, with the collations that the columns should have.
    Scatter { select: Select, shapes: Vec<Expr>, reductions: Vec<Reduction> },
    /// A window of its rows, merged in order.
    Page(Paged, Amounts),
    /// The rows that give the answer its order, a page or a batch at a time. Its last column is their place.
    Leading(Paged),
}

/// What the coordinator query makes of a leading fragment's rows.
#[derive(Clone, Debug, Default)]
pub struct Lead {
    pub matches: Matches,
    /// The declared references that `matches` rests on, as `table.column`.
    pub references: Vec<String>,
    /// Every other fragment is cut down to the keys of those before it, so the rows can go through in batches.
    pub can_batch: bool,
}

/// How many rows of the answer each leading row gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Matches {
    #[default]
    One,
    AtMostOne,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Rows,
    /// The partial groups of a whole FROM clause.
    Groups,
    /// One such group from each shard.
    Totals,
}

/// Only rows in which `column` is among the values of an earlier fragment's column are needed.
#[derive(Clone, Debug)]
pub struct Reduction {
    pub column: ColumnId,
    pub among: (usize, usize),
}

/// A SELECT with a total order. A condition on its keys can go into its WHERE.
#[derive(Clone, Debug)]
pub struct Paged {
    /// It may have a GROUP BY and a HAVING, but no DISTINCT, window or ORDER BY.
    pub select: Select,
    pub keys: Vec<SortKey>,
    /// If not, the last key is a digest of the row.
    pub unique: bool,
    /// The FROM clause for statements that read only keys, if they need fewer joins.
    pub probe_from: Option<Vec<Chain>>,
    pub key_volatility: Volatility,
    /// The worst volatility of what chooses and orders the rows.
    pub volatility: Volatility,
    /// The engine could give a key another value in a condition than in a sort, unless the keys are stored first.
    pub has_fickle_keys: bool,
}

#[derive(Clone, Debug)]
pub struct SortKey<T = Expr> {
    pub expr: T,
    pub descending: bool,
    pub nulls_first: bool,
    pub nullable: bool,
}

impl<T> SortKey<T> {
    /// The same order, of another expression.
    pub fn of<U>(&self, expr: U) -> SortKey<U> {
        SortKey { expr, descending: self.descending, nulls_first: self.nulls_first, nullable: self.nullable }
    }

    pub fn reversed(self) -> Self {
        Self { descending: !self.descending, nulls_first: !self.nulls_first, ..self }
    }
}

impl Delivery {
    pub fn scatter(select: Select) -> Self {
        let shapes = select.outputs.iter().map(|output| output.expr.clone()).collect();
        Self::Scatter { select, shapes, reductions: Vec::new() }
    }

    pub fn select(&self) -> &Select {
        match self {
            Self::Scatter { select, .. } => select,
            Self::Page(paged, _) | Self::Leading(paged) => &paged.select,
        }
    }
}
