//! Resolves every name in a query through the catalog, and rewrites it into the form that `tree` describes.
//!
//! ```text
//! SELECT *, k + 1 AS n FROM v ORDER BY n      where v is a view
//! SELECT v.k AS k, v.k + 1 AS n FROM (SELECT t.k AS k FROM t AS t) AS v ORDER BY 2
//! ```
//!
//! A shard has already accepted the query, so a name that does not resolve here is Riffle's gap, not the user's.

mod cte;
mod expr;
mod faults;
mod from;
mod leaf;
mod order;

use sqlparser::ast::*;

use super::context::{Context, Field, Home, Relation};
use super::tree::{self, Col};
use super::{Text, clauses};
use crate::error::fail;
use crate::settings::keys;
use crate::sql::{Dialect, column_name};
use crate::{Error, ErrorKind, Result};

/// PostgreSQL cuts longer names short.
const MAX_NAME_BYTES: usize = 56;

/// Gives a query whose body is one SELECT, and the names of its outputs where Riffle knows them.
pub(super) fn bind(context: &mut Context<'_>, text: &Text) -> Result<(Query, Vec<Option<String>>)> {
    let mut query = text.parse()?;
    let mut binder = Binder { context, text, scopes: Vec::new(), ctes: Vec::new(), depth: 0, expanded_bytes: 0 };
    let fields = binder.query(&mut query, true)?;
    Ok((query, fields.into_iter().map(|field| field.name).collect()))
}

struct Binder<'b, 'a> {
    context: &'b mut Context<'a>,
    text: &'b Text,
    /// Outermost first.
    scopes: Vec<Scope>,
    ctes: Vec<cte::Definition>,
    /// How many views and CTEs are being expanded.
    depth: usize,
    expanded_bytes: usize,
}

/// The names that one FROM clause brings.
#[derive(Clone, Default)]
struct Scope {
    /// What the user calls each relation, and its unique alias.
    relations: Vec<(String, String)>,
    /// In the order of `*`.
    columns: Vec<Named>,
    /// Output names, where the engine lets expressions use them.
    aliases: Vec<Named>,
    /// The aliases come before the columns, as in MySQL's HAVING.
    aliases_first: bool,
    /// The outputs that have a subquery, unbound, by position. Binding gives each copy of one its own aliases.
    written: Vec<(usize, Expr)>,
}

#[derive(Clone)]
struct Named {
    name: Option<String>,
    expr: Expr,
    hidden: bool,
}

impl Scope {
    fn extend(&mut self, other: Self) {
        self.relations.extend(other.relations);
        self.columns.extend(other.columns);
    }
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    ErrorKind::Unsupported.error(format_args!("Riffle cannot split a query with {}", tree::readable(&what.to_string())))
}

impl<'a> Binder<'_, 'a> {
    fn query(&mut self, query: &mut Query, as_select: bool) -> Result<Vec<Field>> {
        while let SetExpr::Query(inner) = &*query.body
            && query.with.is_none()
            && query.order_by.is_none()
            && !clauses::is_limited(query)
        {
            *query = (**inner).clone();
        }
        if !query.locks.is_empty() || !query.pipe_operators.is_empty() || query.for_clause.is_some() {
            return Err(unsupported("a clause after its LIMIT"));
        }
        let outer_ctes = self.ctes.len();
        self.define_ctes(query)?;
        let mut order = clauses::take_order_by(query);
        if query.body.as_select().is_none() && (as_select || !order.is_empty() || clauses::is_limited(query)) {
            let body = (*query.body).clone();
            *query.body = tree::select(None, tree::derived(tree::query(body), None));
            for item in &mut order {
                if let Expr::CompoundIdentifier(parts) = &item.expr {
                    item.expr = Expr::Identifier(parts[parts.len() - 1].clone());
                }
            }
        }
        let fields = match &mut *query.body {
            SetExpr::Select(select) => self.select(select, &mut order)?,
            body => self.body(body)?,
        };
        clauses::set_order_by(query, order);
        self.inherit_order(query);
        self.settle_distinct_on(query);
        if !as_select {
            self.settle_ties(query);
        }
        self.expr(&mut query.limit_clause)?;
        self.ctes.truncate(outer_ctes);
        Ok(fields)
    }

    fn body(&mut self, body: &mut SetExpr) -> Result<Vec<Field>> {
        match body {
            SetExpr::Select(select) => self.select(select, &mut Vec::new()),
            SetExpr::Query(query) => self.query(query, false),
            SetExpr::SetOperation { left, right, op, .. } => {
                let may_lose_nulls = self.may_lose_nulls(*op);
                if may_lose_nulls {
                    [&mut **left, &mut **right].into_iter().for_each(faults::enclose_queries);
                }
                let (mut fields, others) = (self.body(left)?, self.body(right)?);
                for (field, other) in fields.iter_mut().zip(others) {
                    field.not_null &= other.not_null;
                    field.class = field.class.take().filter(|class| other.class.as_ref() == Some(class));
                }
                if may_lose_nulls {
                    [left, right].into_iter().for_each(|side| faults::declare_nullable(side, &fields));
                }
                Ok(fields)
            }
            // Only a SELECT's outputs can be renamed.
            SetExpr::Values(values) if self.context.dialect != Dialect::MySql => {
                self.expr(values)?;
                let field = |number| Field {
                    name: Some(format!("column{number}")),
                    sql: format!("column{number}"),
                    ..Field::default()
                };
                let fields: Vec<Field> = (1..=values.rows.first().map_or(0, |row| row.len())).map(field).collect();
                let id = self.register("listed", Relation::new(fields.clone(), Home::Anywhere));
                let items =
                    fields.iter().map(|field| tree::item(Col::new(&id, &field.sql).expr(), &field.sql)).collect();
                *body = tree::select(Some(items), tree::derived(tree::query(body.clone()), tree::alias(&id)));
                Ok(fields)
            }
            _ => Err(unsupported("VALUES or TABLE in that place")),
        }
    }

    fn select(&mut self, select: &mut Select, order: &mut Vec<OrderByExpr>) -> Result<Vec<Field>> {
        let dialect = self.context.dialect;
        let has_foreign_clause = select.top.is_some() || select.qualify.is_some() || select.prewhere.is_some();
        if has_foreign_clause || !select.sort_by.is_empty() || !select.connect_by.is_empty() {
            return Err(unsupported("a clause of another dialect"));
        }
        // They are hints, and most are not allowed in a derived table.
        select.select_modifiers = None;
        let scope = self.from(&mut select.from)?;
        self.scopes.push(scope);
        let outputs = self.outputs(std::mem::take(&mut select.projection))?;
        self.expr(&mut select.named_window)?;
        if dialect == Dialect::Sqlite {
            self.scope().aliases = outputs.clone();
        }
        self.expr(&mut select.selection)?;
        if dialect == Dialect::MySql {
            self.scope().aliases = outputs.clone();
        }
        let mut fields = self.name_outputs(&outputs);
        select.projection =
            outputs.iter().zip(&fields).map(|(output, field)| tree::item(output.expr.clone(), &field.sql)).collect();
        if let GroupByExpr::Expressions(items, _) = &mut select.group_by {
            items.iter_mut().try_for_each(|item| self.group_item(item, &outputs))?;
        }
        if let Some(Distinct::On(items)) = &mut select.distinct {
            items.iter_mut().try_for_each(|item| self.order_item(item, &outputs))?;
        }
        order.iter_mut().try_for_each(|item| self.order_item(&mut item.expr, &outputs))?;
        // An aggregate in the ORDER BY alone also makes the query a grouped one.
        select.sort_by = std::mem::take(order);
        self.having(select)?;
        self.check_having_under_window(select)?;
        let (grouped_by, has_sets) = clauses::grouping(select);
        if has_sets || (grouped_by.is_empty() && self.context.is_grouped(select)) {
            fields.iter_mut().for_each(|field| field.not_null = false);
        }
        // Such rows are put in a table, which rounds them.
        if self.context.is_grouped(select) || clauses::is_distinct(select) {
            fields.iter_mut().for_each(|field| field.has_unseen_digits = false);
        }
        *order = std::mem::take(&mut select.sort_by);
        self.scopes.pop();
        Ok(fields)
    }

    /// Expands the stars.
    fn outputs(&mut self, projection: Vec<SelectItem>) -> Result<Vec<Named>> {
        let mut outputs = Vec::new();
        for item in projection {
            let (name, mut expr) = match item {
                SelectItem::UnnamedExpr(expr) => (self.implied_name(&expr), expr),
                SelectItem::ExprWithAlias { expr, alias } => (Some(self.context.dialect.fold(&alias)), expr),
                SelectItem::Wildcard(_) => {
                    outputs.extend(self.scope().columns.iter().filter(|column| !column.hidden).cloned());
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    let id = self.relation_named(&name).ok_or_else(|| unsupported(format_args!("{name}.*")))?;
                    outputs.extend(self.columns_of(&id).into_iter().filter(|column| !column.hidden));
                    continue;
                }
                other => return Err(unsupported(other)),
            };
            if tree::has_subquery(&expr) {
                self.scope().written.push((outputs.len(), tree::unnested(&expr).clone()));
            }
            self.expr(&mut expr)?;
            outputs.push(Named { name, expr, hidden: false });
        }
        // PostgreSQL allows none, as in `EXISTS (SELECT FROM t)`.
        outputs.extend(outputs.is_empty().then(|| Named { name: None, expr: tree::verbatim("true"), hidden: true }));
        Ok(outputs)
    }

    /// Keeps the user's names where it can, because a whole row shows them.
    fn name_outputs(&self, outputs: &[Named]) -> Vec<Field> {
        let mut taken = std::collections::HashSet::new();
        let field = |(index, output): (usize, &Named)| {
            let is_usable = |name: &&String| is_plain(name) && taken.insert(name.to_lowercase());
            let sql = output
                .name
                .as_ref()
                .filter(is_usable)
                .map_or_else(|| column_name(index), |name| self.context.dialect.quote(name));
            Field { name: output.name.clone(), sql, ..self.field_of(&output.expr) }
        };
        outputs.iter().enumerate().map(field).collect()
    }

    fn field_of(&self, output: &Expr) -> Field {
        let col = Col::of(output);
        Field {
            class: col.as_ref().and_then(|col| self.context.class(col)).map(str::to_owned),
            not_null: col.is_some_and(|col| self.context.is_never_null(&col)),
            has_unseen_digits: self.context.has_unseen_digits(output),
            ..Field::default()
        }
    }

    fn having(&mut self, select: &mut Select) -> Result<()> {
        let Some(mut condition) = select.having.take() else { return Ok(()) };
        if self.context.dialect != Dialect::MySql {
            self.expr(&mut condition)?;
            select.having = Some(condition);
            return Ok(());
        }
        // MySQL's HAVING sees only outputs and grouping columns, and needs no groups.
        let grouped_by: Vec<Col> = clauses::grouping(select).0.into_iter().filter_map(Col::of).collect();
        let is_grouped = self.context.is_grouped(select) || self.context.has_aggregate(&condition);
        let mut aliases = std::mem::take(&mut self.scope().aliases);
        let is_column = |name: &String| {
            grouped_by.iter().any(|col| Dialect::MySql.same_name(&col.name, &Dialect::MySql.quote(name)))
        };
        aliases.retain(|alias| !alias.name.as_ref().is_some_and(is_column));
        // In the total rows of a ROLLUP, a grouping expression is NULL and its minimum is not.
        for alias in aliases.iter_mut().filter(|_| !clauses::grouping(select).1) {
            if is_grouped && Col::of(&alias.expr).is_none() && !self.context.has_aggregate(&alias.expr) {
                alias.expr = tree::call("min", vec![alias.expr.clone()]);
            }
        }
        (self.scope().aliases, self.scope().aliases_first) = (aliases, true);
        self.expr(&mut condition)?;
        if is_grouped {
            select.having = Some(condition);
        } else {
            select.selection = clauses::conjunction(select.selection.take().into_iter().chain([condition]));
        }
        Ok(())
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a SELECT is being bound")
    }

    /// Returns the relation's unique alias.
    fn register(&mut self, name: &str, relation: Relation<'a>) -> String {
        let name = if is_plain(name) { name.to_lowercase() } else { "relation".to_owned() };
        let mut id = self.context.dialect.quote(&name);
        let mut number = self.context.relations.len();
        while self.context.relations.contains_key(&id) {
            number += 1;
            id = self.context.dialect.quote(&format!("{name}_{number}"));
        }
        self.context.relations.insert(id.clone(), relation);
        id
    }

    fn columns_of(&self, id: &str) -> Vec<Named> {
        let named = |field: &Field| Named {
            name: field.name.clone(),
            expr: Col::new(id, &field.sql).expr(),
            hidden: field.hidden,
        };
        self.context.relations[id].fields.iter().map(named).collect()
    }

    /// Views, CTEs and aliases are copied into place, and copies of copies can grow without bound.
    fn charge(&mut self, copied: &impl ToString) -> Result<()> {
        self.expanded_bytes += copied.to_string().len();
        let limits = self.text.limits;
        if self.expanded_bytes > 2 * limits.bytes {
            fail!(
                TooLarge,
                "with its views, CTEs and aliases written out, the SQL is over twice {}",
                keys::MAX_SQL_BYTES
            );
        }
        if self.depth > limits.depth {
            fail!(
                TooLarge,
                "the SQL's views and CTEs are nested more than {} deep ({})",
                limits.depth,
                keys::MAX_SQL_DEPTH
            );
        }
        Ok(())
    }
}

/// Whether the name can be used in Riffle's own SQL without meeting one that Riffle makes.
fn is_plain(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.chars().all(|char| char.is_alphanumeric() || char == '_')
        && !name.to_lowercase().starts_with("riffle_")
}
