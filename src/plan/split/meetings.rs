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
use crate::sql::Dialect;

impl Splitter<'_, '_> {
    /// Those in which a value that the shards worked out takes part.
    pub(super) fn meetings(&self, query: &Query) -> Vec<Meeting> {
        if self.context.dialect == Dialect::Postgres {
            return Vec::new();
        }
        let (mut met, mut reduced, mut cut_out) = (Vec::new(), query.clone(), Vec::new());
        tree::rewrite_upwards(&mut reduced, |expr, _| {
            if let Expr::Function(Function { over, filter, args, .. }) = expr {
                (*over, *filter) = (None, None);
                if let FunctionArguments::List(list) = args {
                    list.clauses.clear();
                }
            }
            if self.brings_together(expr) {
                met.push(sources(expr));
            }
            if !self.passes_on(expr) {
                cut_out.push(std::mem::replace(expr, tree::verbatim("")));
            }
        });
        cut_out.push(Expr::Subquery(Box::new(reduced)));
        // The branches of a set operation meet in its columns.
        tree::queries(&cut_out, |query| {
            met.extend(output_sources(&query.body).into_iter().filter(|_| query.body.as_select().is_none()))
        });
        let mut derived = HashMap::new();
        tree::factors(&cut_out, |factor| {
            if let (TableFactor::Derived { subquery, .. }, Some(id)) = (factor, tree::relation_id(factor)) {
                let columns = clauses::output_aliases(&subquery.body).into_iter().map(|name| Col::new(&id, &name));
                derived.extend(columns.zip(output_sources(&subquery.body)));
            }
        });
        let meetings = met.into_iter().map(|columns| self.operands(columns, &derived));
        let matters = |meeting: &Meeting| meeting.len() > 1 && meeting.iter().any(Operand::is_computed);
        meetings.filter(matters).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether the engine chooses one collation, or affinity, for the expression's operands.
    fn brings_together(&self, expr: &Expr) -> bool {
        use BinaryOperator::*;
        let is_mysql = self.context.dialect == Dialect::MySql;
        match expr {
            Expr::BinaryOp { op, .. } => !matches!(op, And | Or | StringConcat),
            Expr::Function(call) => {
                is_mysql || matches!(self.context.function_name(&call.name).as_str(), "min" | "max" | "nullif")
            }
            Expr::Case { operand, .. } => is_mysql || operand.is_some(),
            Expr::CompoundIdentifier(_) | Expr::Nested(_) | Expr::Tuple(_) => false,
            Expr::Subquery(_) | Expr::Exists { .. } => false,
            _ => true,
        }
    }

    /// Whether its result may have an operand's collation or affinity.
    fn passes_on(&self, expr: &Expr) -> bool {
        match expr {
            Expr::CompoundIdentifier(_) | Expr::Value(_) | Expr::Nested(_) | Expr::Tuple(_) | Expr::Subquery(_) => true,
            Expr::Cast { .. } | Expr::Collate { .. } | Expr::UnaryOp { op: UnaryOperator::Plus, .. } => true,
            Expr::Function(_) | Expr::Case { .. } | Expr::Substring { .. } | Expr::Trim { .. } => {
                self.context.dialect == Dialect::MySql
            }
            _ => false,
        }
    }

    fn operands(&self, mut open: Vec<Col>, derived: &HashMap<Col, Vec<Col>>) -> Meeting {
        let mut seen = BTreeSet::new();
        while let Some(col) = open.pop() {
            let inner = derived.get(&col);
            open.extend(inner.filter(|_| !seen.contains(&col)).into_iter().flatten().cloned());
            seen.insert(col);
        }
        seen.iter().filter_map(|col| self.operand(col)).collect()
    }

    fn operand(&self, col: &Col) -> Option<Operand> {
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

/// The columns that an expression's value comes from.
fn sources(expr: &Expr) -> Vec<Col> {
    let mut found = Vec::new();
    tree::walk(expr, |expr, depth| found.extend(Col::of(expr).or_else(|| extreme_of(expr)).filter(|_| depth == 0)));
    tree::subqueries(expr, |query| found.extend(output_sources(&query.body).into_iter().flatten()));
    found
}

fn output_sources(body: &SetExpr) -> Vec<Vec<Col>> {
    match body {
        SetExpr::Select(select) => clauses::outputs(select).into_iter().map(sources).collect(),
        SetExpr::Query(query) => output_sources(&query.body),
        SetExpr::SetOperation { left, right, .. } => {
            output_sources(left).into_iter().zip(output_sources(right)).map(|(a, b)| [a, b].concat()).collect()
        }
        _ => Vec::new(),
    }
}

/// The partial results that a finished `min` or `max`, which is verbatim SQL by now, picks from.
fn extreme_of(expr: &Expr) -> Option<Col> {
    let Expr::Value(ValueWithSpan { value: Value::Placeholder(text), .. }) = expr else { return None };
    let argument = text.strip_prefix("min(").or_else(|| text.strip_prefix("max("))?.strip_suffix(')')?;
    argument.split_once('.').map(|(part, column)| Col::new(part, column))
}
