//! Finds the values for which a coordinator query must choose one collation or affinity.
//!
//! A gathered value is a column, whatever it was on the shards, and to MySQL and SQLite a column has more say in that
//! choice than a literal or a function's result has. Whether that matters is decided once the types are known.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::tree::*;

/// These quote or count their arguments, and compare none with another.
const INDIFFERENT: [&str; 5] = ["json_object", "json_array", "json_objectagg", "json_arrayagg", "count"];

/// Values that one expression compares or combines.
pub type Coercion = BTreeSet<Operand>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operand {
    Gathered {
        fragment: usize,
        column: usize,
        is_computed: bool,
    },
    /// A column of a table that the coordinator has, or an expression with a type or collation of its own.
    Fixed {
        type_name: String,
        collation: String,
    },
}

impl Operand {
    fn is_computed(&self) -> bool {
        matches!(self, Self::Gathered { is_computed: true, .. })
    }
}

/// Where a value may get its collation or affinity from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Column(ColumnId),
    /// A type and a collation.
    Own(&'static str, &'static str),
}

const ANOTHER_COLLATION: Origin = Origin::Own("", "another");

struct Search<'s, 'a> {
    context: &'s Context<'a>,
    is_mysql: bool,
    /// For the columns of derived tables and CTEs.
    lineage: HashMap<ColumnId, Vec<Origin>>,
}

impl Context<'_> {
    /// Those in which a value that the shards worked out takes part.
    pub(super) fn coercions(&self, query: &Query) -> Vec<Coercion> {
        let is_mysql = match self.engine.semantics().comparison {
            Comparison::Typed => return Vec::new(),
            Comparison::Coercibility => true,
            Comparison::Affinity => false,
        };
        let mut search = Search { context: self, is_mysql, lineage: HashMap::new() };
        let ctes: HashMap<usize, &Query> =
            query.queries().flat_map(|query| &query.with).map(|cte| (cte.id, &cte.query)).collect();
        for leaf in query.all_leaves() {
            let defined = if let Source::Cte(id) = &leaf.source { ctes.get(id).copied() } else { leaf.query() };
            let origins = defined.map(|query| search.output_origins(query)).unwrap_or_default();
            search.lineage.extend((0..).map(|at| leaf.relation.column(at)).zip(origins));
        }

        let mut together: Vec<Vec<Origin>> = query.exprs().filter_map(|expr| search.brought_together(expr)).collect();
        // The branches of a set operation meet in its columns. SQLite looks no further than a first one that is a column.
        let is_open = |origins: &Vec<Origin>| {
            is_mysql || search.operands(origins.iter().take(1).copied().collect()).iter().any(Operand::is_computed)
        };
        let mut operands = HashSet::new();
        for query in query.queries() {
            if let Body::Set(left, _, right) = &query.body {
                operands.extend([&raw const **left, &raw const **right]);
                if !operands.contains(&std::ptr::from_ref(query)) {
                    together.extend(search.output_origins(query).into_iter().filter(is_open));
                }
            }
        }
        let coercions = together.into_iter().map(|origins| search.operands(origins));
        let matters = |coercion: &Coercion| coercion.len() > 1 && coercion.iter().any(Operand::is_computed);
        coercions.filter(matters).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Search<'_, '_> {
    /// The operands for which the engine chooses one collation, or affinity.
    fn brought_together(&self, expr: &Expr) -> Option<Vec<Origin>> {
        let brings_all = match expr {
            Expr::Binary(_, operator, _) => {
                !matches!(operator, Operator::And | Operator::Or) && !operator.is_among(&["AND", "||"])
            }
            Expr::Call(call) => {
                call.is_among(&["min", "max", "nullif"]) || (self.is_mysql && !call.is_among(&INDIFFERENT))
            }
            Expr::Case(case) if !self.is_mysql => {
                let compared = case.branches.iter().map(|[when, _]| when).chain([case.operand.as_ref()?]);
                return Some(compared.flat_map(|expr| self.origins(expr)).collect());
            }
            Expr::Column(_)
            | Expr::Nested(_)
            | Expr::Tuple(_)
            | Expr::Cast { .. }
            | Expr::Subquery(_)
            | Expr::Exists { .. } => false,
            _ => true,
        };
        brings_all.then(|| self.operand_origins(expr))
    }

    /// Whether its result may have an operand's collation or affinity.
    fn passes_on(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Nested(_) | Expr::Tuple(_) | Expr::Subquery(_) | Expr::Rows(_) => true,
            Expr::Cast { .. } | Expr::Collate(..) | Expr::Unary(Prefix::Plus, _) => true,
            Expr::Call(call) => self.is_mysql && !call.is_among(&INDIFFERENT),
            other => self.is_mysql && (matches!(other, Expr::Case(_)) || other.is_special(Construct::Excerpt)),
        }
    }

    fn origins(&self, expr: &Expr) -> Vec<Origin> {
        let own = match expr {
            Expr::Column(column) => Some(Origin::Column(*column)),
            _ if !self.is_mysql => expr.cast_to_text().map(|_| Origin::Own("TEXT", "")),
            // Of a literal, it has a binary collation but only a literal's say.
            _ if expr.is_call_of(&["json_unquote"]) && expr.free_columns().is_empty() => Some(ANOTHER_COLLATION),
            _ => expr.is_special(Construct::Charset).then_some(ANOTHER_COLLATION),
        };
        own.into_iter().chain(self.passes_on(expr).then(|| self.operand_origins(expr)).into_iter().flatten()).collect()
    }

    fn operand_origins(&self, expr: &Expr) -> Vec<Origin> {
        let operands: Vec<&Expr> =
            if let Expr::Call(call) = expr { call.args.iter().collect() } else { expr.operands().collect() };
        let found = match expr {
            Expr::Subquery(query) | Expr::Rows(query) | Expr::InQuery { query, .. } => {
                self.output_origins(query).concat()
            }
            _ => Vec::new(),
        };
        operands.into_iter().flat_map(|operand| self.origins(operand)).chain(found).collect()
    }

    fn output_origins(&self, query: &Query) -> Vec<Vec<Origin>> {
        match &query.body {
            Body::Select(select) => {
                // A COLLATE has the last word where it stands, but only a column's say once it has been stored.
                let is_collated =
                    |expr: &Expr| self.is_mysql && expr.own_exprs().any(|part| matches!(part, Expr::Collate(..)));
                let origins = |expr: &Expr| {
                    self.origins(expr).into_iter().chain(is_collated(expr).then_some(ANOTHER_COLLATION)).collect()
                };
                select.output_exprs().into_iter().map(origins).collect()
            }
            Body::Nested(inner) => self.output_origins(inner),
            Body::Set(left, _, right) => {
                let mut origins = self.output_origins(left);
                origins.iter_mut().zip(self.output_origins(right)).for_each(|(first, second)| first.extend(second));
                origins
            }
            Body::Values(_) => Vec::new(),
        }
    }

    fn operands(&self, mut open: Vec<Origin>) -> Coercion {
        let mut seen = BTreeSet::new();
        while let Some(origin) = open.pop() {
            if let (true, Origin::Column(column)) = (seen.insert(origin), origin) {
                open.extend(self.lineage.get(&column).into_iter().flatten());
            }
        }
        seen.into_iter().filter_map(|origin| self.operand(origin)).collect()
    }

    fn operand(&self, origin: Origin) -> Option<Operand> {
        let fixed = |type_name: &str, collation: &str| Operand::Fixed {
            type_name: type_name.to_owned(),
            collation: collation.to_owned(),
        };
        let id = match origin {
            Origin::Own(type_name, collation) => return Some(fixed(type_name, collation)),
            Origin::Column(id) => id,
        };
        match self.context.fragments.iter().position(|fragment| fragment.relation == id.relation) {
            Some(fragment) => {
                Some(Operand::Gathered { fragment, column: id.index, is_computed: self.context.class(id).is_none() })
            }
            None => {
                let stored = self.context.relation(id.relation).table?.columns.get(id.index)?;
                Some(fixed(&stored.type_name, &stored.collation))
            }
        }
    }
}
