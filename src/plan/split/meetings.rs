//! Finds which values a finishing query compares or combines with one another.
//!
//! A gathered value is a column, whatever it was on the shards, and to MySQL and SQLite a column has more say in a
//! comparison than a literal or a function's result has. `write::meetings` decides, once types are known, if that matters.

use std::collections::{BTreeSet, HashMap};

use sqlparser::ast::*;

use super::Splitter;
use crate::plan::clauses;
use crate::plan::tree::{self, Col};
use crate::plan::write::{Meeting, Operand};
use crate::sql::{Dialect, column_name};

/// These quote their arguments, and compare none.
const JSON_BUILDERS: [&str; 4] = ["json_object", "json_array", "json_objectagg", "json_arrayagg"];

/// Where a value may get its collation or affinity from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Column(Col),
    CastToText,
}

/// The sources of the columns of derived tables and recursive CTEs.
type Lineage = HashMap<Col, Vec<Source>>;

impl Splitter<'_, '_> {
    /// Those in which a value that the shards worked out takes part.
    pub(super) fn meetings(&self, query: &Query) -> Vec<Meeting> {
        if self.context.dialect == Dialect::Postgres {
            return Vec::new();
        }
        let (mut met, mut reduced, mut pieces) = (Vec::new(), query.clone(), Vec::new());
        tree::rewrite_upwards(&mut reduced, |expr, _| {
            if let Expr::Function(Function { over, filter, args, .. }) = expr {
                (*over, *filter) = (None, None);
                if let FunctionArguments::List(list) = args {
                    list.clauses.clear();
                }
            }
            met.extend(self.brought_together(expr));
            if !self.passes_on(expr) {
                pieces.push(std::mem::replace(expr, tree::verbatim("")));
            }
        });
        pieces.push(Expr::Subquery(Box::new(reduced)));
        let lineage = self.lineage(&pieces);
        // The branches of a set operation meet in its columns. SQLite looks no further than a first one that is a column.
        let is_open = |sources: &Vec<Source>| {
            self.context.dialect == Dialect::MySql
                || self.operands(sources.iter().take(1).cloned().collect(), &lineage).iter().any(Operand::is_computed)
        };
        tree::queries(&pieces, |query| {
            if query.body.as_select().is_none() {
                met.extend(self.output_sources(&query.body).into_iter().filter(is_open));
            }
        });
        let meetings = met.into_iter().map(|sources| self.operands(sources, &lineage));
        let matters = |meeting: &Meeting| meeting.len() > 1 && meeting.iter().any(Operand::is_computed);
        meetings.filter(matters).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The operands for which the engine chooses one collation, or affinity.
    fn brought_together(&self, expr: &Expr) -> Option<Vec<Source>> {
        use BinaryOperator::*;
        let is_mysql = self.context.dialect == Dialect::MySql;
        let brings_all = match expr {
            Expr::BinaryOp { op, .. } => !matches!(op, And | Or | StringConcat),
            Expr::Function(call) => match self.context.function_name(&call.name).as_str() {
                "min" | "max" | "nullif" => true,
                name => is_mysql && !JSON_BUILDERS.contains(&name),
            },
            Expr::Case { operand, conditions, .. } if !is_mysql => {
                let compared = conditions.iter().map(|when| &when.condition).chain([operand.as_deref()?]);
                return Some(compared.flat_map(|expr| self.sources(expr)).collect());
            }
            Expr::CompoundIdentifier(_) | Expr::Nested(_) | Expr::Tuple(_) | Expr::Cast { .. } => false,
            Expr::Subquery(_) | Expr::Exists { .. } => false,
            _ => true,
        };
        brings_all.then(|| self.sources(expr))
    }

    /// Whether its result may have an operand's collation or affinity.
    fn passes_on(&self, expr: &Expr) -> bool {
        let is_mysql = self.context.dialect == Dialect::MySql;
        match expr {
            Expr::CompoundIdentifier(_) | Expr::Value(_) | Expr::Nested(_) | Expr::Tuple(_) | Expr::Subquery(_) => true,
            Expr::Cast { .. } | Expr::Collate { .. } | Expr::UnaryOp { op: UnaryOperator::Plus, .. } => true,
            Expr::Function(call) => {
                is_mysql && !JSON_BUILDERS.contains(&self.context.function_name(&call.name).as_str())
            }
            Expr::Case { .. } | Expr::Substring { .. } | Expr::Trim { .. } => is_mysql,
            _ => false,
        }
    }

    fn sources(&self, expr: &Expr) -> Vec<Source> {
        let source = |expr: &Expr| match (Col::of(expr), self.context.dialect) {
            (Some(col), _) => Some(Source::Column(col)),
            (None, Dialect::MySql) => extreme_of(expr).map(Source::Column),
            (None, _) => tree::cast_to_text(expr).map(|_| Source::CastToText),
        };
        let mut found = Vec::new();
        tree::walk(expr, |expr, depth| found.extend(source(expr).filter(|_| depth == 0)));
        tree::subqueries(expr, |query| found.extend(self.output_sources(&query.body).into_iter().flatten()));
        found
    }

    fn output_sources(&self, body: &SetExpr) -> Vec<Vec<Source>> {
        match body {
            SetExpr::Select(select) => clauses::outputs(select).into_iter().map(|expr| self.sources(expr)).collect(),
            SetExpr::Query(query) => self.output_sources(&query.body),
            SetExpr::SetOperation { left, right, .. } => {
                let pairs = self.output_sources(left).into_iter().zip(self.output_sources(right));
                pairs.map(|(first, second)| [first, second].concat()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn lineage(&self, node: &impl Visit) -> Lineage {
        let (mut lineage, mut ctes) = (Lineage::new(), HashMap::new());
        tree::queries(node, |query| {
            let defined = query.with.iter().flat_map(|with| &with.cte_tables);
            ctes.extend(defined.map(|cte| (cte.alias.name.to_string(), self.output_sources(&cte.query.body))));
        });
        tree::factors(node, |factor| {
            let (names, sources) = match factor {
                TableFactor::Derived { subquery, .. } => {
                    (clauses::output_aliases(&subquery.body), self.output_sources(&subquery.body))
                }
                TableFactor::Table { name, .. } => {
                    let sources = ctes.get(&name.to_string()).cloned().unwrap_or_default();
                    ((0..sources.len()).map(column_name).collect(), sources)
                }
                _ => return,
            };
            let id = tree::relation_id(factor).unwrap_or_default();
            lineage.extend(names.iter().map(|name| Col::new(&id, name)).zip(sources));
        });
        lineage
    }

    fn operands(&self, mut open: Vec<Source>, lineage: &Lineage) -> Meeting {
        let mut seen = BTreeSet::new();
        while let Some(source) = open.pop() {
            if let (true, Source::Column(col)) = (seen.insert(source.clone()), &source) {
                open.extend(lineage.get(col).into_iter().flatten().cloned());
            }
        }
        seen.iter().filter_map(|source| self.operand(source)).collect()
    }

    fn operand(&self, source: &Source) -> Option<Operand> {
        let Source::Column(col) = source else {
            return Some(Operand::Stored { type_name: "TEXT".to_owned(), collation: String::new() });
        };
        let relation = self.context.relations.get(&col.relation)?;
        let column = relation.fields.iter().position(|field| field.sql == col.name)?;
        Some(match self.parts.iter().position(|part| part.name == col.relation) {
            Some(part) => Operand::Gathered { part, column, is_computed: relation.fields[column].class.is_none() },
            None => {
                let stored = relation.table?.columns.get(column)?;
                Operand::Stored { type_name: stored.type_name.clone(), collation: stored.collation.clone() }
            }
        })
    }
}

/// The partial results that a finished `min` or `max`, which is verbatim SQL by now, picks from.
fn extreme_of(expr: &Expr) -> Option<Col> {
    let Expr::Value(ValueWithSpan { value: Value::Placeholder(text), .. }) = expr else { return None };
    let argument = text.strip_prefix("min(").or_else(|| text.strip_prefix("max("))?.strip_suffix(')')?;
    argument.split_once('.').map(|(part, column)| Col::new(part, column))
}
