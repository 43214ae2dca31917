//! Queries, as SELECT blocks and set operations.

use super::{Amounts, Call, Chain, Expr, Label, Leaf, Over, Walk, WindowSpec};

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// Each comes after those that it reads.
    pub with: Vec<Cte>,
    pub body: Body,
    /// Only a SELECT has one, or the body of a recursive CTE.
    pub limit: Option<Limit>,
}

/// One node, however many leaves read it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cte {
    pub id: usize,
    pub query: Query,
    pub is_recursive: bool,
    /// What the query says, if anything.
    pub is_materialized: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Select(Box<Select>),
    Set(Box<Query>, SetOperator, Box<Query>),
    /// An operand in parentheses.
    Nested(Box<Query>),
    Values(Vec<Vec<Expr>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetOperator {
    pub kind: SetKind,
    pub is_all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetKind {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub distinct: Distinct,
    pub outputs: Vec<Output>,
    pub from: Vec<Chain>,
    pub filter: Option<Expr>,
    pub group_by: Vec<GroupItem>,
    /// MySQL's `WITH ROLLUP`.
    pub with_rollup: bool,
    pub having: Option<Expr>,
    pub windows: Vec<(String, WindowSpec)>,
    pub order_by: Vec<SortItem>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Distinct {
    #[default]
    No,
    Rows,
    On(Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub expr: Expr,
    pub label: Label,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupItem {
    Key(Expr),
    /// Keys in parentheses. With none, it is the set of all rows.
    List(Vec<Expr>),
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    Sets(Vec<Vec<Expr>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limit {
    pub count: Option<Expr>,
    pub offset: Option<Expr>,
    pub with_ties: bool,
}

impl SortItem {
    pub fn ascending(expr: Expr) -> Self {
        Self { expr, descending: false, nulls_first: None }
    }
}

impl From<Body> for Query {
    fn from(body: Body) -> Self {
        Self { with: Vec::new(), body, limit: None }
    }
}

impl From<Select> for Query {
    fn from(select: Select) -> Self {
        Body::Select(Box::new(select)).into()
    }
}

impl Query {
    pub fn select(&self) -> Option<&Select> {
        if let Body::Select(select) = &self.body { Some(select) } else { None }
    }

    pub fn select_mut(&mut self) -> Option<&mut Select> {
        if let Body::Select(select) = &mut self.body { Some(select) } else { None }
    }

    pub fn order_by(&self) -> &[SortItem] {
        self.select().map_or(&[], |select| &select.order_by)
    }

    pub fn unlimited(&self) -> Self {
        Self { limit: None, ..self.clone() }
    }

    /// Nothing if the LIMIT and OFFSET are more than arithmetic, or keep ties.
    pub fn amounts(&self) -> Option<Amounts> {
        self.limit.as_ref().map_or(Some(Amounts::default()), Amounts::of)
    }

    pub fn labels(&self) -> Vec<Label> {
        match &self.body {
            Body::Select(select) => select.outputs.iter().map(|output| output.label.clone()).collect(),
            Body::Set(first, ..) | Body::Nested(first) => first.labels(),
            Body::Values(rows) => (0..rows.first().map_or(0, Vec::len)).map(Label::Listed).collect(),
        }
    }
}

impl Select {
    /// With outputs that are labelled by position.
    pub fn of(outputs: impl IntoIterator<Item = Expr>, from: Vec<Chain>, filter: Option<Expr>) -> Self {
        let output = |(index, expr)| Output { expr, label: Label::Position(index) };
        Self { outputs: outputs.into_iter().enumerate().map(output).collect(), from, filter, ..Self::default() }
    }

    /// The leaf's first columns, under these labels.
    pub fn copying(leaf: Leaf, labels: Vec<Label>) -> Self {
        let output = |(index, label)| Output { expr: Expr::Column(leaf.relation.column(index)), label };
        Self {
            outputs: labels.into_iter().enumerate().map(output).collect(),
            from: vec![leaf.into()],
            ..Self::default()
        }
    }

    pub fn output_exprs(&self) -> Vec<&Expr> {
        self.outputs.iter().map(|output| output.expr.unnested()).collect()
    }

    /// The place of this output, which is added if it is new.
    pub fn add_output(&mut self, expr: &Expr) -> usize {
        let known = self.outputs.iter().position(|output| output.expr.unnested() == expr);
        known.unwrap_or_else(|| {
            self.outputs.push(Output { expr: expr.clone(), label: Label::Position(self.outputs.len()) });
            self.outputs.len() - 1
        })
    }

    /// What an item of ORDER BY, GROUP BY or DISTINCT ON stands for.
    pub fn resolved<'a>(&'a self, item: &'a Expr) -> &'a Expr {
        if let Expr::Output(index) = item { self.outputs[*index].expr.unnested() } else { item.unnested() }
    }

    pub fn sort_exprs(&self) -> Vec<Expr> {
        self.order_by.iter().map(|item| self.resolved(&item.expr).clone()).collect()
    }

    pub fn filters(&self) -> Vec<&Expr> {
        self.filter.iter().flat_map(Expr::conjuncts).collect()
    }

    pub fn is_distinct(&self) -> bool {
        self.distinct != Distinct::No
    }

    pub fn group_keys(&self) -> Vec<&Expr> {
        let mut keys = Vec::new();
        for item in &self.group_by {
            match item {
                GroupItem::Key(key) => keys.push(key),
                GroupItem::List(members) => keys.extend(members),
                GroupItem::Rollup(sets) | GroupItem::Cube(sets) | GroupItem::Sets(sets) => {
                    keys.extend(sets.iter().flatten())
                }
            }
        }
        keys.into_iter().map(|key| self.resolved(key)).collect()
    }

    /// Whether some rows are grouped by only a few of the keys, as with ROLLUP.
    pub fn has_grouping_sets(&self) -> bool {
        let is_plain = |item: &GroupItem| match item {
            GroupItem::Key(_) => true,
            GroupItem::List(members) => !members.is_empty(),
            GroupItem::Rollup(_) | GroupItem::Cube(_) | GroupItem::Sets(_) => false,
        };
        self.with_rollup || !self.group_by.iter().all(is_plain)
    }

    /// The keys that no grouping set leaves out.
    pub fn always_grouped(&self) -> Vec<&Expr> {
        let mut keys = Vec::new();
        for item in self.group_by.iter().filter(|_| !self.with_rollup) {
            match item {
                GroupItem::Key(key) => keys.push(key),
                GroupItem::List(members) => keys.extend(members),
                GroupItem::Sets(sets) => {
                    keys.extend(sets.iter().take(1).flatten().filter(|key| sets.iter().all(|set| set.contains(key))))
                }
                GroupItem::Rollup(_) | GroupItem::Cube(_) => {}
            }
        }
        keys.into_iter().map(|key| self.resolved(key)).collect()
    }

    /// Every expression that is evaluated after FROM and WHERE.
    pub fn after_where(&self) -> Vec<&Expr> {
        let mut exprs = self.output_exprs();
        exprs.extend(self.group_keys());
        exprs.extend(self.having.iter().chain(self.order_by.iter().map(|item| &item.expr)));
        if let Distinct::On(items) = &self.distinct {
            exprs.extend(items);
        }
        for (_, spec) in &self.windows {
            exprs
                .extend(spec.partition_by.iter().chain(spec.order_by.iter().map(|item| &item.expr)).chain(&spec.frame));
        }
        exprs
    }

    /// Its own calls after WHERE, without those of its subqueries.
    fn late_calls(&self) -> impl Iterator<Item = &Call> {
        self.after_where().into_iter().flat_map(|expr| expr.own_exprs()).filter_map(Expr::as_call)
    }

    pub fn window_calls(&self) -> impl Iterator<Item = (&Call, &Over)> {
        self.late_calls().filter_map(|call| Some((call, call.over.as_ref()?)))
    }

    pub fn has_window(&self) -> bool {
        self.window_calls().next().is_some()
    }

    pub fn partition_of<'a>(&'a self, over: &'a Over) -> Vec<&'a Expr> {
        let (own, base) = match over {
            Over::Spec(spec) => (&spec.partition_by[..], spec.base.as_ref()),
            Over::Named(name) => (&[][..], Some(name)),
        };
        let inherited = self.windows.iter().filter(|(name, _)| Some(name) == base);
        own.iter().chain(inherited.flat_map(|(_, spec)| &spec.partition_by)).collect()
    }

    pub fn is_grouped(&self) -> bool {
        self.with_rollup
            || !self.group_by.is_empty()
            || self.having.is_some()
            || self.late_calls().any(Call::groups_rows)
    }

    /// Whether it makes a row for all rows together, even if there are none.
    pub fn has_total(&self) -> bool {
        self.has_grouping_sets() || (self.group_by.is_empty() && self.is_grouped())
    }

    /// Whether a function among the outputs makes several rows of one.
    pub fn multiplies_rows(&self) -> bool {
        self.late_calls().any(|call| call.returns_set)
    }

    /// Whether each row of FROM that passes WHERE gives one row, whatever the others are.
    pub fn is_plain(&self) -> bool {
        let looks_across = self.is_grouped() || self.is_distinct() || self.has_window();
        !looks_across && !self.multiplies_rows() && !self.from.is_empty()
    }
}
