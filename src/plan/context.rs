//! One query's relations and fragments, which its tree refers to by id.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use super::engine::Engine;
use super::facts::Facts;
use super::text::Limits;
use super::tree::*;
use crate::Result;
use crate::error::fail;
use crate::settings::keys;
use crate::sql::Scope;

/// PostgreSQL cuts longer names short.
const MAX_NAME_BYTES: usize = 56;

/// Among which rows a key must be unique. A table's own keys hold only within each shard.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reach {
    OneShard,
    AllShards,
}

/// The places of columns in which no two rows of a relation agree.
pub type UniqueKey = Vec<usize>;

#[derive(Clone)]
pub struct Context<'a> {
    pub engine: &'static dyn Engine,
    pub facts: &'a Facts<'a>,
    pub limits: Limits,
    /// If not, only tables' own rows are gathered.
    pub is_ambitious: bool,
    /// Whether a CTE that is read several times is copied to each place, which the shards may then answer whole.
    pub copies_ctes: bool,
    /// Whether a sum over a count can stand for every mean.
    pub splits_means: bool,
    /// Whether any SELECT in the query has a ROLLUP or the like.
    pub has_grouping_sets: bool,
    pub relations: Vec<Relation<'a>>,
    aliases: HashSet<String>,
    nodes: usize,
    /// The keys of derived tables and CTEs, which would otherwise be worked out again at every level above them.
    pub keys: RefCell<HashMap<(RelationId, Reach), Option<UniqueKey>>>,
    /// Subqueries of one value, which run before the rest.
    pub scalars: Vec<Expr>,
    /// In the order in which they must be fetched.
    pub fragments: Vec<Fragment>,
    exchanges: usize,
    ctes: usize,
    /// For a column whose values are all among those of a fragment's column, that fragment and column.
    pub origins: HashMap<ColumnId, (usize, usize)>,
    /// The rules that have changed the tree.
    pub fired: Vec<&'static str>,
}

impl<'a> Context<'a> {
    pub fn new(engine: &'static dyn Engine, facts: &'a Facts<'a>, limits: Limits, is_ambitious: bool) -> Self {
        Self {
            engine,
            facts,
            limits,
            is_ambitious,
            copies_ctes: false,
            splits_means: false,
            has_grouping_sets: false,
            relations: Vec::new(),
            aliases: HashSet::new(),
            nodes: 0,
            keys: RefCell::default(),
            scalars: Vec::new(),
            fragments: Vec::new(),
            exchanges: 0,
            ctes: 0,
            origins: HashMap::new(),
            fired: Vec::new(),
        }
    }

    /// Counts new nodes. Views and aliases are copied into place, and copies of copies can grow without bound.
    pub fn grow(&mut self, nodes: usize) -> Result<()> {
        self.nodes = self.nodes.saturating_add(nodes);
        if self.nodes > self.limits.nodes {
            let (most, key) = (self.limits.nodes, keys::MAX_TREE_NODES);
            fail!(TooLarge, "with its views and aliases written out, the query has over {most} nodes ({key})");
        }
        self.check_wanted()
    }

    pub fn check_wanted(&self) -> Result<()> {
        if self.facts.abandoned.is_cancelled() {
            fail!(Cancelled, "the request ended while its query was being planned");
        }
        Ok(())
    }

    pub fn fire(&mut self, rule: &'static str) {
        self.fired.extend((!self.fired.contains(&rule)).then_some(rule));
    }

    /// Gives the relation an alias that is like `name`, and that no other has.
    pub fn register(&mut self, name: &str, relation: Relation<'a>) -> RelationId {
        let stem = if is_plain_name(name) { name.to_lowercase() } else { "relation".to_owned() };
        let numbered = (self.relations.len() + 1..).map(|number| format!("{stem}_{number}"));
        let alias = [stem.clone()].into_iter().chain(numbered).find(|alias| !self.aliases.contains(alias));
        self.register_as(alias.unwrap_or_default(), relation)
    }

    /// For an alias of Riffle's own, which starts with `riffle_`.
    pub fn register_as(&mut self, alias: String, relation: Relation<'a>) -> RelationId {
        self.aliases.insert(alias.clone());
        self.relations.push(Relation { alias, ..relation });
        RelationId(self.relations.len() - 1)
    }

    pub fn new_cte_id(&mut self) -> usize {
        self.ctes += 1;
        self.ctes
    }

    /// The query as a derived table, of whose columns nothing is known.
    pub fn wrap(&mut self, query: Query) -> Leaf {
        let columns = query.labels().into_iter().map(Column::labelled).collect();
        Leaf::derived(self.register_as("riffle_rows".to_owned(), Relation::new(columns, Home::Anywhere)), query)
    }

    /// A relation for a fragment's rows, which has no columns until `add_fragment`.
    pub fn reserve_exchange(&mut self) -> RelationId {
        self.exchanges += 1;
        self.register_as(format!("riffle_gathered_{}", self.exchanges), Relation::new(Vec::new(), Home::Coordinator))
    }

    /// `originals` holds, for each of the fragment's columns, the column that it copies.
    pub fn add_fragment(&mut self, relation: RelationId, delivery: Delivery, originals: &[Option<ColumnId>]) -> Leaf {
        let index = self.fragments.len();
        let column = |(at, original): (usize, &Option<ColumnId>)| Column {
            ty: original.and_then(|column| self.column(column)?.ty.clone()),
            ..Column::labelled(Label::Position(at))
        };
        self.relations[relation.0].columns = originals.iter().enumerate().map(column).collect();
        self.origins.extend((0..originals.len()).map(|at| (relation.column(at), (index, at))));
        let (indexed, lookups) = Default::default();
        self.fragments.push(Fragment { relation, delivery, role: Role::Rows, indexed, lookups });
        Leaf { relation, source: Source::Exchange(index) }
    }

    pub fn relation(&self, id: RelationId) -> &Relation<'a> {
        &self.relations[id.0]
    }

    pub fn relation_mut(&mut self, id: RelationId) -> &mut Relation<'a> {
        &mut self.relations[id.0]
    }

    /// Nothing for a whole row.
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.relation(id.relation).columns.get(id.index)
    }

    pub fn class(&self, id: ColumnId) -> Option<&str> {
        self.column(id)?.class()
    }

    /// Nothing for an expression that is not a column.
    pub fn class_of(&self, expr: &Expr) -> Option<&str> {
        self.class(expr.as_column()?)
    }

    pub fn are_alike(&self, a: ColumnId, b: ColumnId) -> bool {
        self.class(a).is_some() && self.class(a) == self.class(b)
    }

    pub fn is_never_null(&self, id: ColumnId) -> bool {
        self.column(id).is_some_and(|column| column.not_null) && !self.relation(id.relation).is_optional
    }

    pub fn reads_sharded_table(&self, node: &(impl Walk + ?Sized)) -> bool {
        node.all_leaves().any(|leaf| matches!(self.relation(leaf.relation).home, Home::Sharded(_)))
    }

    /// The scope of the sharded tables that it reads. If it can run on the shards, they all have the same.
    pub fn scope(&self, node: &impl Walk) -> Option<&'a Scope> {
        let mut relations = node.all_leaves().map(|leaf| self.relation(leaf.relation));
        Some(&relations.find(|relation| matches!(relation.home, Home::Sharded(_)))?.table?.scope)
    }

    pub fn reads_coordinator(&self, node: &impl Walk) -> bool {
        node.all_leaves().any(|leaf| self.relation(leaf.relation).home == Home::Coordinator)
    }

    /// Whether it reads only what every shard has, so that each would work out the same answer for itself.
    pub fn is_run_by_each_shard(&self, query: &Query) -> bool {
        self.facts.is_sharded && !self.reads_sharded_table(query) && query.free_columns().is_empty()
    }

    /// The columns that the node reads from these relations. A digest of them is in tokens, so their order is fixed.
    pub fn columns_read(&self, node: &impl Walk, relations: &[RelationId]) -> Vec<ColumnId> {
        let mut read: Vec<_> = node.free_columns().into_iter().filter(|id| relations.contains(&id.relation)).collect();
        read.sort_by_cached_key(|id| {
            let label = self.column(*id).map_or_else(|| "*".to_owned(), |column| self.label_text(&column.label));
            (self.engine.dialect().quote(&self.relation(id.relation).alias), label)
        });
        read
    }

    pub fn label_text(&self, label: &Label) -> String {
        match label {
            Label::Name(name) => self.engine.dialect().quote(name),
            Label::Position(index) => crate::sql::column_name(*index),
            Label::Shard => SHARD_COLUMN.to_owned(),
            Label::Listed(index) => format!("column{}", index + 1),
        }
    }
}

/// Whether the name can be used in Riffle's own SQL without meeting one that Riffle makes.
pub fn is_plain_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.chars().all(|char| char.is_alphanumeric() || char == '_')
        && !name.to_lowercase().starts_with("riffle_")
}
