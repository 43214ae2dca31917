//! Relations of a FROM clause that are fetched together, as one fragment.

use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::tree::*;

pub struct Unit {
    /// Has taken their place in the FROM clause.
    pub exchange: RelationId,
    pub from: Vec<Chain>,
    pub filters: Vec<Expr>,
    /// An outer join may make up a row of NULLs for it, which the shards never see.
    pub is_optional: bool,
    /// Conditions that its rows must meet, but that read other relations too.
    pub links: Vec<Expr>,
}

impl Unit {
    pub fn new(exchange: RelationId, from: Vec<Chain>) -> Self {
        Self { exchange, from, filters: Vec::new(), is_optional: false, links: Vec::new() }
    }

    /// Stands for its rows until their fragment has been made.
    pub fn placeholder(exchange: RelationId) -> Leaf {
        Leaf { relation: exchange, source: Source::Exchange(usize::MAX) }
    }

    pub fn select(&self, outputs: impl IntoIterator<Item = Expr>) -> Select {
        Select::of(outputs, self.from.clone(), Expr::all_of(self.filters.iter().cloned()))
    }
}

impl Context<'_> {
    /// Adds the fragment behind an exchange of the SELECT's FROM clause.
    pub fn fill_exchange(&mut self, select: &mut Select, exchange: RelationId, delivery: Delivery) {
        let originals: Vec<Option<ColumnId>> =
            delivery.select().output_exprs().into_iter().map(Expr::as_column).collect();
        let filled = self.add_fragment(exchange, delivery, &originals);
        if let Some(leaf) = select.from.leaves_mut().into_iter().find(|leaf| leaf.relation == exchange) {
            *leaf = filled;
        }
    }

    /// The same, for a fragment whose first outputs are these columns, which the SELECT is made to read from it.
    pub fn read_through(
        &mut self,
        select: &mut Select,
        exchange: RelationId,
        delivery: Delivery,
        columns: &[ColumnId],
    ) {
        let fragment = self.fragments.len();
        self.fill_exchange(select, exchange, delivery);
        let places: std::collections::HashMap<ColumnId, usize> = columns.iter().copied().zip(0..).collect();
        self.origins.extend(places.iter().map(|(column, at)| (*column, (fragment, *at))));
        select.substitute(|expr, _| match expr {
            Expr::Column(column) => places.get(column).map(|at| Expr::Column(exchange.column(*at))),
            _ => None,
        });
    }

    /// A SELECT with these labels, which reads a new fragment whose first columns are the outputs of `original`.
    pub fn exchanged(&mut self, original: &Select, delivery: Delivery) -> Select {
        let mut originals: Vec<Option<ColumnId>> = original.output_exprs().into_iter().map(Expr::as_column).collect();
        originals.resize(delivery.select().outputs.len(), None);
        let exchange = self.reserve_exchange();
        let labels = original.outputs.iter().map(|output| output.label.clone()).collect();
        Select::copying(self.add_fragment(exchange, delivery, &originals), labels)
    }

    /// All the rows of a query, from every shard.
    pub fn scattered(&mut self, query: Query) -> Delivery {
        let labels = (0..query.labels().len()).map(Label::Position).collect();
        Delivery::scatter(Select::copying(self.wrap(query), labels))
    }

    /// Whether a derived table would lose its order or some digits if it were fetched as it is. A plain plan also moves
    /// no record, and no value that may compare differently as a column.
    pub fn must_stay_on_coordinator(&self, leaf: &Leaf) -> bool {
        let relation = self.relation(leaf.relation);
        let may_change = match self.engine.semantics().comparison {
            Comparison::Typed => relation.is_read_as_record,
            Comparison::Coercibility | Comparison::Affinity => {
                relation.is_derived && relation.columns.iter().any(|column| column.ty.is_none())
            }
        };
        // An aggregate such as `string_agg` takes a derived table's rows in their order.
        let is_ordered = matches!(&leaf.source, Source::Derived { query, is_lateral: false }
            if !query.order_by().is_empty() && query.free_columns().is_empty());
        is_ordered
            || relation.columns.iter().any(|column| column.has_unseen_digits)
            || (may_change && !self.is_ambitious)
            || self.may_hide_a_repeated_key(leaf)
    }

    /// Some versions of PostgreSQL take two aliases of one column for one key of a grouping set. Only the engine can say.
    pub(super) fn may_hide_a_repeated_key(&self, leaf: &Leaf) -> bool {
        let repeats_an_output = |select: &Select| {
            let outputs = select.output_exprs();
            (1..outputs.len()).any(|at| outputs[..at].contains(&outputs[at]))
        };
        self.has_grouping_sets && leaf.queries().filter_map(Query::select).any(repeats_an_output)
    }
}
