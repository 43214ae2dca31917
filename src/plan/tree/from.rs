//! FROM clauses.

use super::{Expr, Query, RelationId};
use crate::sql::Name;

/// One item of a FROM list, with the joins that follow it.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub first: Item,
    pub joins: Vec<Join>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Leaf(Leaf),
    Nested(Box<Chain>),
}

/// USING and NATURAL have become `on`.
#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub item: Item,
    pub on: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Cross,
    Straight,
    Left,
    Right,
    Full,
}

/// Which sides of a join keep their unmatched rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeps {
    Neither,
    Left,
    Right,
    Both,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    pub relation: RelationId,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// `partitions` go before the alias, and `hints` and `sample` after it.
    Table {
        name: Name,
        is_only: bool,
        partitions: String,
        hints: String,
        sample: Option<Expr>,
    },
    Derived {
        query: Box<Query>,
        is_lateral: bool,
    },
    /// `column_types` are those that the query declares, for a function that returns records.
    Function {
        call: Expr,
        is_lateral: bool,
        with_ordinality: bool,
        column_types: Vec<String>,
    },
    /// The CTE with this id.
    Cte(usize),
    /// The rows that the shards send for this fragment.
    Exchange(usize),
}

impl JoinKind {
    pub fn keeps(self) -> Keeps {
        match self {
            Self::Inner | Self::Cross | Self::Straight => Keeps::Neither,
            Self::Left => Keeps::Left,
            Self::Right => Keeps::Right,
            Self::Full => Keeps::Both,
        }
    }
}

impl Join {
    pub fn keeps(&self) -> Keeps {
        self.kind.keeps()
    }

    pub fn terms(&self) -> Vec<&Expr> {
        self.on.iter().flat_map(Expr::conjuncts).collect()
    }
}

impl Item {
    pub fn as_leaf(&self) -> Option<&Leaf> {
        if let Self::Leaf(leaf) = self { Some(leaf) } else { None }
    }

    pub fn ids(&self) -> Vec<RelationId> {
        match self {
            Self::Leaf(leaf) => vec![leaf.relation],
            Self::Nested(chain) => std::slice::from_ref(&**chain).ids(),
        }
    }
}

impl Leaf {
    pub fn derived(relation: RelationId, query: Query) -> Self {
        Self { relation, source: Source::Derived { query: Box::new(query), is_lateral: false } }
    }

    /// Whether it is a table with all its rows, and not a sample or some partitions.
    pub fn is_whole_table(&self) -> bool {
        matches!(&self.source, Source::Table { is_only: false, partitions, sample: None, .. } if partitions.is_empty())
    }

    pub fn query(&self) -> Option<&Query> {
        if let Source::Derived { query, .. } = &self.source { Some(query) } else { None }
    }
}

impl From<Leaf> for Chain {
    fn from(leaf: Leaf) -> Self {
        Self { first: Item::Leaf(leaf), joins: Vec::new() }
    }
}

/// The parts of a FROM clause itself, in order, without those of the queries in it.
pub trait FromClause {
    fn leaves(&self) -> Vec<&Leaf>;
    fn leaves_mut(&mut self) -> Vec<&mut Leaf>;
    fn joins(&self) -> Vec<&Join>;

    fn ids(&self) -> Vec<RelationId> {
        self.leaves().into_iter().map(|leaf| leaf.relation).collect()
    }
}

impl FromClause for [Chain] {
    fn leaves(&self) -> Vec<&Leaf> {
        let mut leaves = Vec::new();
        for item in self.iter().flat_map(Chain::items) {
            match item {
                Item::Leaf(leaf) => leaves.push(leaf),
                Item::Nested(chain) => leaves.extend(std::slice::from_ref(&**chain).leaves()),
            }
        }
        leaves
    }

    fn leaves_mut(&mut self) -> Vec<&mut Leaf> {
        let mut leaves = Vec::new();
        for chain in self {
            for item in [&mut chain.first].into_iter().chain(chain.joins.iter_mut().map(|join| &mut join.item)) {
                match item {
                    Item::Leaf(leaf) => leaves.push(leaf),
                    Item::Nested(chain) => leaves.extend(std::slice::from_mut(&mut **chain).leaves_mut()),
                }
            }
        }
        leaves
    }

    fn joins(&self) -> Vec<&Join> {
        let mut joins = Vec::new();
        for chain in self {
            joins.extend(&chain.joins);
            for item in chain.items() {
                if let Item::Nested(inner) = item {
                    joins.extend(std::slice::from_ref(&**inner).joins());
                }
            }
        }
        joins
    }
}

impl Chain {
    fn items(&self) -> impl Iterator<Item = &Item> {
        [&self.first].into_iter().chain(self.joins.iter().map(|join| &join.item))
    }
}
