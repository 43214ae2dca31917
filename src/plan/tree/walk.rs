//! Walks over trees, parents first. Each type names all its fields here, so a new one cannot be passed over.

use std::collections::BTreeSet;

use super::*;

pub enum Node<'a> {
    Expr(&'a Expr),
    Query(&'a Query),
    Leaf(&'a Leaf),
}

pub enum NodeMut<'a> {
    Expr(&'a mut Expr),
    Query(&'a mut Query),
    Leaf(&'a mut Leaf),
}

/// Whether a rewrite goes on inside the expression that it has just seen or put in place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Enter,
    Skip,
}

pub trait Walk {
    /// Adds the outermost nodes in it, which for a node is itself.
    fn roots<'a>(&'a self, out: &mut Vec<Node<'a>>);
    fn roots_mut<'a>(&'a mut self, out: &mut Vec<NodeMut<'a>>);

    /// Every node. It stays out of queries unless `enters_queries`.
    fn nodes(&self, enters_queries: bool) -> impl Iterator<Item = Node<'_>> {
        let mut open = Vec::new();
        self.roots(&mut open);
        open.reverse();
        std::iter::from_fn(move || {
            let (node, before) = (open.pop()?, open.len());
            match node {
                Node::Expr(expr) => expr.children(&mut open),
                Node::Query(query) if enters_queries => query.children(&mut open),
                Node::Query(_) => {}
                Node::Leaf(leaf) => leaf.children(&mut open),
            }
            open[before..].reverse();
            Some(node)
        })
    }

    /// At any depth.
    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.nodes(true).filter_map(|node| if let Node::Expr(expr) = node { Some(expr) } else { None })
    }

    /// Without those of the queries in it.
    fn own_exprs(&self) -> impl Iterator<Item = &Expr> {
        self.nodes(false).filter_map(|node| if let Node::Expr(expr) = node { Some(expr) } else { None })
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.exprs().filter_map(Expr::as_call)
    }

    /// At any depth.
    fn all_leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.nodes(true).filter_map(|node| if let Node::Leaf(leaf) = node { Some(leaf) } else { None })
    }

    /// At any depth.
    fn queries(&self) -> impl Iterator<Item = &Query> {
        self.nodes(true).filter_map(|node| if let Node::Query(query) = node { Some(query) } else { None })
    }

    /// The outermost queries in it.
    fn subqueries(&self) -> impl Iterator<Item = &Query> {
        self.nodes(false).filter_map(|node| if let Node::Query(query) = node { Some(query) } else { None })
    }

    fn has_subquery(&self) -> bool {
        self.subqueries().next().is_some()
    }

    fn size(&self) -> usize {
        self.nodes(true).count()
    }

    /// The columns that it reads from relations outside it.
    fn free_columns(&self) -> BTreeSet<ColumnId> {
        let inside: BTreeSet<RelationId> = self.all_leaves().map(|leaf| leaf.relation).collect();
        let columns = self.exprs().filter_map(Expr::as_column);
        columns.filter(|column| !inside.contains(&column.relation)).collect()
    }

    /// Whether all its free columns are of these relations.
    fn reads_only(&self, relations: &[RelationId]) -> bool {
        self.free_columns().iter().all(|column| relations.contains(&column.relation))
    }

    fn reads_any(&self, relations: &[RelationId]) -> bool {
        self.free_columns().iter().any(|column| relations.contains(&column.relation))
    }

    /// Calls back with the number of queries that lie between each node and this one.
    fn edit(&mut self, visit: &mut dyn FnMut(&mut NodeMut<'_>, usize) -> Flow) {
        let mut found = Vec::new();
        self.roots_mut(&mut found);
        let mut open: Vec<_> = found.drain(..).rev().map(|node| (node, 0)).collect();
        while let Some((mut node, mut depth)) = open.pop() {
            match (visit(&mut node, depth), node) {
                (Flow::Skip, _) => {}
                (Flow::Enter, NodeMut::Expr(expr)) => expr.children_mut(&mut found),
                (Flow::Enter, NodeMut::Leaf(leaf)) => leaf.children_mut(&mut found),
                (Flow::Enter, NodeMut::Query(query)) => {
                    query.children_mut(&mut found);
                    depth += 1;
                }
            }
            open.extend(found.drain(..).rev().map(|node| (node, depth)));
        }
    }

    /// At any depth, which the callback is told.
    fn edit_exprs(&mut self, mut visit: impl FnMut(&mut Expr, usize) -> Flow) {
        self.edit(&mut |node, depth| if let NodeMut::Expr(expr) = node { visit(expr, depth) } else { Flow::Enter });
    }

    /// At any depth. What `with` gives is not searched again.
    fn substitute(&mut self, mut with: impl FnMut(&Expr, usize) -> Option<Expr>) {
        self.edit_exprs(|expr, depth| with(expr, depth).map(|new| *expr = new).map_or(Flow::Enter, |()| Flow::Skip));
    }

    /// At any depth.
    fn edit_leaves(&mut self, mut visit: impl FnMut(&mut Leaf) -> Flow) {
        self.edit(&mut |node, _| if let NodeMut::Leaf(leaf) = node { visit(leaf) } else { Flow::Enter });
    }

    fn edit_queries(&mut self, mut visit: impl FnMut(&mut Query) -> Flow) {
        self.edit(&mut |node, _| if let NodeMut::Query(query) = node { visit(query) } else { Flow::Enter });
    }

    /// The outermost queries in it.
    fn edit_subqueries(&mut self, mut visit: impl FnMut(&mut Query)) {
        self.edit_queries(|query| (visit(query), Flow::Skip).1);
    }
}

impl Query {
    /// The queries directly inside this one: its CTEs, operands, derived tables and subqueries.
    pub fn edit_inner(&mut self, mut visit: impl FnMut(&mut Query)) {
        let Self { with, body, limit } = self;
        with.edit_subqueries(&mut visit);
        body.edit_subqueries(&mut visit);
        limit.edit_subqueries(&mut visit);
    }
}

impl Expr {
    /// The expressions directly inside this one.
    pub fn operands(&self) -> impl Iterator<Item = &Self> {
        let mut found = Vec::new();
        self.children(&mut found);
        found.into_iter().filter_map(|node| if let Node::Expr(expr) = node { Some(expr) } else { None })
    }
}

/// Makes a pair of methods, for reading and for editing, from patterns that each bind the parts to walk.
macro_rules! methods {
    ($read:ident, $edit:ident: $($pattern:pat => [$($part:ident),*]),+ $(,)?) => {
        fn $read<'a>(&'a self, out: &mut Vec<Node<'a>>) {
            match self { $($pattern => { $($part.roots(out);)* })+ }
        }

        fn $edit<'a>(&'a mut self, out: &mut Vec<NodeMut<'a>>) {
            match self { $($pattern => { $($part.roots_mut(out);)* })+ }
        }
    };
}

macro_rules! node {
    ($type:ident: $($arms:tt)+) => {
        impl Walk for $type {
            fn roots<'a>(&'a self, out: &mut Vec<Node<'a>>) {
                out.push(Node::$type(self));
            }

            fn roots_mut<'a>(&'a mut self, out: &mut Vec<NodeMut<'a>>) {
                out.push(NodeMut::$type(self));
            }
        }

        impl $type {
            methods!(children, children_mut: $($arms)+);
        }
    };
}

macro_rules! part {
    ($type:ty: $($arms:tt)+) => {
        impl Walk for $type {
            methods!(roots, roots_mut: $($arms)+);
        }
    };
}

macro_rules! container {
    ($($type:ty),+) => {$(
        impl<T: Walk> Walk for $type {
            fn roots<'a>(&'a self, out: &mut Vec<Node<'a>>) {
                self.iter().for_each(|item| item.roots(out));
            }

            fn roots_mut<'a>(&'a mut self, out: &mut Vec<NodeMut<'a>>) {
                self.iter_mut().for_each(|item| item.roots_mut(out));
            }
        }
    )+};
}

container!([T], [T; 2], Vec<T>, Option<T>);

node! { Expr:
    Self::Column(_) | Self::Output(_) | Self::Literal(_) | Self::Param(_) | Self::Constants(_) => [],
    Self::Total | Self::Scalar(_) | Self::Star => [],
    Self::Nested(operand) | Self::Unary(_, operand) | Self::Collate(operand, _) => [operand],
    Self::IsNull { operand, negated: _ } | Self::Cast { operand, target: _, is_postfix: _ } => [operand],
    Self::Binary(left, _, right) => [left, right],
    Self::Between { operand, negated: _, low, high } => [operand, low, high],
    Self::InList { operand, negated: _, items } => [operand, items],
    Self::InQuery { operand, negated: _, query } => [operand, query],
    Self::Exists { negated: _, query } | Self::Subquery(query) | Self::Rows(query) => [query],
    Self::Tuple(operands) | Self::Digest(operands, _) => [operands],
    Self::Special(Special { construct: _, words: _, operands }) => [operands],
    Self::Case(case) => [case],
    Self::Call(call) => [call],
}
node! { Query: Self { with, body, limit } => [with, body, limit] }
node! { Leaf: Self { relation: _, source } => [source] }

part! { Case: Self { operand, branches, otherwise } => [operand, branches, otherwise] }
part! { Call:
    Self {
        name: _, spelling: _, is_aggregate: _, returns_set: _, is_user_defined: _, volatility: _, is_bare: _,
        is_distinct: _, null_treatment: _, args, order_by, options, within_group, filter, over,
    } => [args, order_by, options, within_group, filter, over]
}
part! { Over: Self::Named(_) => [], Self::Spec(spec) => [spec] }
part! { WindowSpec: Self { base: _, partition_by, order_by, frame } => [partition_by, order_by, frame] }
part! { (String, WindowSpec): (_, spec) => [spec] }
part! { SortItem: Self { expr, descending: _, nulls_first: _ } => [expr] }
part! { Output: Self { expr, label: _ } => [expr] }
part! { Limit: Self { count, offset, with_ties: _ } => [count, offset] }
part! { Cte: Self { id: _, query, is_recursive: _, is_materialized: _ } => [query] }
part! { Distinct: Self::No | Self::Rows => [], Self::On(items) => [items] }
part! { GroupItem:
    Self::Key(key) => [key],
    Self::List(keys) => [keys],
    Self::Rollup(sets) | Self::Cube(sets) | Self::Sets(sets) => [sets],
}
part! { Body:
    Self::Select(select) => [select],
    Self::Set(left, _, right) => [left, right],
    Self::Nested(query) => [query],
    Self::Values(rows) => [rows],
}
part! { Select:
    Self { distinct, outputs, from, filter, group_by, with_rollup: _, having, windows, order_by }
        => [distinct, outputs, from, filter, group_by, having, windows, order_by]
}
part! { Chain: Self { first, joins } => [first, joins] }
part! { Join: Self { kind: _, item, on } => [item, on] }
part! { Item: Self::Leaf(leaf) => [leaf], Self::Nested(chain) => [chain] }
part! { Source:
    Self::Table { name: _, is_only: _, partitions: _, hints: _, sample } => [sample],
    Self::Derived { query, is_lateral: _ } => [query],
    Self::Function { call, is_lateral: _, with_ordinality: _, column_types: _ } => [call],
    Self::Cte(_) | Self::Exchange(_) => [],
}
