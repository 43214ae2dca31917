//! Reading and building bound trees.
//!
//! After binding, every relation has an alias that is unique in the query, every column is written `alias.column`, and
//! every output has an alias. So a column means the same wherever it appears, and equal expressions are equal trees.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

use sqlparser::ast::*;
use sqlparser::parser::Parser;

pub(super) use super::visit::{
    factors, queries, rewrite, rewrite_selects, rewrite_subqueries, rewrite_upwards, selects, subqueries, walk,
};
use super::write::marker;
use crate::sql::{Dialect, Name, affinity};

/// A column of a relation. Both names are already quoted, and the name `*` stands for the whole row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Col {
    pub relation: String,
    pub name: String,
}

impl Col {
    pub fn new(relation: &str, name: &str) -> Self {
        Self { relation: relation.to_owned(), name: name.to_owned() }
    }

    pub fn of(expr: &Expr) -> Option<Self> {
        match unnested(expr) {
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => Some(Self::new(&parts[0].value, &parts[1].value)),
            _ => None,
        }
    }

    pub fn expr(&self) -> Expr {
        Expr::CompoundIdentifier(vec![Ident::new(&self.relation), Ident::new(&self.name)])
    }

    /// As a value. In a select list, a bare `t.*` would expand.
    pub fn value(&self) -> Expr {
        if self.name == "*" { call("coalesce", vec![self.expr()]) } else { self.expr() }
    }
}

/// SQL that is printed as it is, and that no analysis looks into.
pub(super) fn verbatim(text: impl fmt::Display) -> Expr {
    Expr::value(Value::Placeholder(text.to_string()))
}

/// Printed SQL as a user can read it.
pub(super) fn readable(text: &str) -> String {
    text.split(marker::EDGE).step_by(2).collect::<Vec<_>>().join("...")
}

pub(super) fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// In parentheses, unless it needs none anywhere.
pub(super) fn enclosed(expr: &Expr) -> Expr {
    match unnested(expr) {
        atom @ (Expr::CompoundIdentifier(_) | Expr::Function(_) | Expr::Subquery(_)) => atom.clone(),
        other => Expr::Nested(Box::new(other.clone())),
    }
}

/// What is cast, if it is cast to a type of text. SQLite's rule fits the other engines' names too.
pub(super) fn cast_to_text(expr: &Expr) -> Option<&Expr> {
    let Expr::Cast { expr, data_type, .. } = expr else { return None };
    (affinity(&data_type.to_string()) == "TEXT").then(|| unnested(expr))
}

pub(super) fn ordinal(index: usize) -> Expr {
    Expr::value(Value::Number((index + 1).to_string(), false))
}

/// The output that an ORDER BY or GROUP BY item names by its position.
pub(super) fn ordinal_of(expr: &Expr) -> Option<usize> {
    match unnested(expr) {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => {
            digits.parse::<usize>().ok()?.checked_sub(1)
        }
        _ => None,
    }
}

pub(super) fn call(name: &str, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

pub(super) fn case_when(condition: Expr, result: Expr) -> Expr {
    Expr::Case {
        case_token: helpers::attached_token::AttachedToken::empty(),
        end_token: helpers::attached_token::AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen { condition, result }],
        else_result: None,
    }
}

/// Parsed once, to lend the many fields that Riffle leaves empty.
static MODEL: LazyLock<(Query, Select)> = LazyLock::new(|| {
    let parsed = Parser::new(Dialect::Postgres.grammar())
        .try_with_sql("SELECT * FROM t")
        .and_then(|mut parser| parser.parse_query());
    let query = *parsed.expect("it is valid SQL");
    let select = query.body.as_select().expect("it is a SELECT").clone();
    (query, select)
});

pub(super) fn query(body: SetExpr) -> Query {
    Query { body: Box::new(body), ..MODEL.0.clone() }
}

/// With no projection, this selects `*`.
pub(super) fn select(projection: Option<Vec<SelectItem>>, from: TableFactor) -> SetExpr {
    let projection = projection.unwrap_or_else(|| MODEL.1.projection.clone());
    SetExpr::Select(Box::new(Select { projection, from: vec![alone(from)], ..MODEL.1.clone() }))
}

/// A SELECT with no outputs, for asking about its rows.
pub(super) fn rows_of(from: Vec<TableWithJoins>, selection: Option<Expr>) -> Select {
    Select { projection: Vec::new(), from, selection, ..MODEL.1.clone() }
}

pub(super) fn select_of_nothing(projection: Vec<SelectItem>) -> SetExpr {
    SetExpr::Select(Box::new(Select { projection, from: Vec::new(), ..MODEL.1.clone() }))
}

pub(super) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

pub(super) fn item(expr: Expr, alias: impl Into<String>) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: Ident::new(alias) }
}

pub(super) fn alias(name: &str) -> Option<TableAlias> {
    Some(TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None })
}

pub(super) fn table(table: &str) -> TableFactor {
    let mut factor = MODEL.1.from[0].relation.clone();
    if let TableFactor::Table { name, .. } = &mut factor {
        *name = ObjectName::from(vec![Ident::new(table)]);
    }
    factor
}

pub(super) fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None }
}

/// The unique name of a table, derived table or function in FROM.
pub(super) fn relation_id(factor: &TableFactor) -> Option<String> {
    match factor {
        TableFactor::Table { alias: None, name, .. } => Some(name.to_string()),
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::JsonTable { alias, .. } => alias.as_ref().map(|alias| alias.name.value.clone()),
        _ => None,
    }
}

/// The tables that the node names, as written.
pub(super) fn table_names(node: &impl Visit, dialect: Dialect) -> Vec<Name> {
    let mut names = Vec::new();
    factors(node, |factor| {
        if let TableFactor::Table { name, .. } = factor {
            names.extend(dialect.table_name(name));
        }
    });
    names
}

/// The relations that the node brings in, at any depth.
pub(super) fn defined(node: &impl Visit) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    factors(node, |factor| ids.extend(relation_id(factor)));
    ids
}

/// The columns that the node reads from relations outside it.
pub(super) fn free_columns(node: &impl Visit) -> BTreeSet<Col> {
    let (inside, mut columns) = (defined(node), BTreeSet::new());
    walk(node, |expr, _| columns.extend(Col::of(expr).filter(|col| !inside.contains(&col.relation))));
    columns
}

/// The columns that the node reads from these relations outside it, in order.
pub(super) fn columns_of(node: &impl Visit, relations: &[String]) -> Vec<Col> {
    free_columns(node).into_iter().filter(|col| relations.contains(&col.relation)).collect()
}

pub(super) fn has_subquery(node: &impl Visit) -> bool {
    let mut found = false;
    subqueries(node, |_| found = true);
    found
}

pub(super) fn any(node: &impl Visit, mut test: impl FnMut(&Expr, usize) -> bool) -> bool {
    let mut found = false;
    walk(node, |expr, depth| found = found || test(expr, depth));
    found
}
