//! Queries: their WITH, set operations, VALUES, ORDER BY and LIMIT.

use sqlparser::ast;

use super::{Binder, faults, unsupported};
use crate::Result;
use crate::plan::tree::*;

pub(super) type Bound = (Query, Vec<Column>);

impl Binder<'_, '_> {
    /// The body becomes a SELECT if `as_select`, or if it has an ORDER BY or a LIMIT.
    pub(super) fn query(&mut self, query: &ast::Query, as_select: bool) -> Result<Bound> {
        let (with, body, order) = parts(query)?;
        let is_limited = query.limit_clause.is_some() || query.fetch.is_some();
        if let (ast::SetExpr::Query(inner), None, [], false) = (body, with, order, is_limited) {
            return self.query(inner, as_select);
        }
        let outer_aggregates = std::mem::take(&mut self.aggregates);
        let defined = self.define_ctes(with)?;
        let (mut bound, columns) = match body {
            ast::SetExpr::Select(select) => self.select(select, order)?,
            _ if as_select || is_limited || !order.is_empty() => {
                let inner =
                    if let ast::SetExpr::Query(inner) = body { self.query(inner, false)? } else { self.body(body)? };
                self.select_all(inner, order)?
            }
            _ => self.body(body)?,
        };
        bound.limit = self.limit(query)?;
        bound.with = self.close_ctes(defined);
        self.aggregates = outer_aggregates;
        Ok((bound, columns))
    }

    /// Has no WITH or LIMIT of its own.
    pub(super) fn body(&mut self, body: &ast::SetExpr) -> Result<Bound> {
        self.context.grow(1)?;
        match body {
            ast::SetExpr::Select(select) => self.select(select, &[]),
            ast::SetExpr::Query(query) => {
                let (inner, columns) = self.query(query, false)?;
                Ok((Body::Nested(Box::new(inner)).into(), columns))
            }
            ast::SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let left = self.body(left)?;
                self.set_operation(left, set_operator(*op, *set_quantifier)?, right)
            }
            ast::SetExpr::Values(ast::Values { explicit_row: false, value_keyword: false, rows })
                if self.grammar.numbers_listed_columns =>
            {
                let rows: Vec<Vec<Expr>> = rows.iter().map(|row| self.exprs(&row.content)).collect::<Result<_>>()?;
                let column =
                    |at| Column { name: Some(format!("column{}", at + 1)), ..Column::labelled(Label::Listed(at)) };
                let columns = (0..rows.first().map_or(0, Vec::len)).map(column).collect();
                // Only a SELECT's outputs can be renamed.
                let (mut query, mut columns) = self.select_all((Body::Values(rows).into(), columns), &[])?;
                // A token names its sort keys by these labels.
                let outputs = query.select_mut().into_iter().flat_map(|select| &mut select.outputs);
                for (at, (output, column)) in outputs.zip(&mut columns).enumerate() {
                    (output.label, column.label) = (Label::Listed(at), Label::Listed(at));
                }
                Ok((query, columns))
            }
            _ => Err(unsupported("VALUES or TABLE in that place")),
        }
    }

    fn set_operation(&mut self, left: Bound, operator: SetOperator, right: &ast::SetExpr) -> Result<Bound> {
        if let ast::SetExpr::SetOperation { left: middle, op, set_quantifier, right: last } = right
            && self.grammar.set_operators_are_equal
        {
            let first = self.set_operation(left, operator, middle)?;
            return self.set_operation(first, set_operator(*op, *set_quantifier)?, last);
        }
        let ((mut left, mut columns), (mut right, others)) = (left, self.body(right)?);
        for (column, other) in columns.iter_mut().zip(others) {
            column.not_null &= other.not_null;
            column.has_unseen_digits |= other.has_unseen_digits;
            column.ty =
                column.ty.take().zip(other.ty).filter(|(own, other)| own.class == other.class).map(|(own, other)| {
                    if own.name == other.name {
                        own
                    } else {
                        ColumnType { name: String::new(), is_domain: false, ..own }
                    }
                });
        }
        if self.context.engine.semantics().loses_nulls_in_set_operations && operator.kind != SetKind::Union {
            [&mut left, &mut right].into_iter().for_each(|side| faults::declare_nullable(self.context, side, &columns));
        }
        Ok((Body::Set(Box::new(left), operator, Box::new(right)).into(), columns))
    }

    /// `SELECT * FROM (inner) ORDER BY order`.
    fn select_all(&mut self, (inner, columns): Bound, order: &[ast::OrderByExpr]) -> Result<Bound> {
        let columns = columns.into_iter().map(|column| Column { hidden: false, ..column }).collect();
        let id = self.context.register("", Relation { is_derived: true, ..Relation::new(columns, Home::Anywhere) });
        let scope = self.scope_of(String::new(), None, id);
        let unqualified = |item: &ast::OrderByExpr| match &item.expr {
            ast::Expr::CompoundIdentifier(parts) => {
                ast::OrderByExpr { expr: ast::Expr::Identifier(parts[parts.len() - 1].clone()), ..item.clone() }
            }
            _ => item.clone(),
        };
        let (outputs, order) = (scope.columns.clone(), order.iter().map(unqualified).collect::<Vec<_>>());
        let (order_by, _) = self.within(scope, |binder| binder.order_by(&order, &outputs, &Vec::new()))?;
        let select = Select { from: vec![Leaf::derived(id, inner).into()], order_by, ..Select::default() };
        self.with_outputs(select, outputs)
    }

    pub(super) fn limit(&mut self, query: &ast::Query) -> Result<Option<Limit>> {
        let (mut count, offset) = match &query.limit_clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => (
                self.optional(limit.as_ref())?,
                self.optional(offset.as_ref().map(|ast::Offset { value, rows: _ }| value))?,
            ),
            Some(ast::LimitClause::OffsetCommaLimit { offset, limit }) => {
                (Some(self.expr(limit)?), Some(self.expr(offset)?))
            }
            Some(other) => return Err(unsupported(other)),
        };
        let with_ties = match &query.fetch {
            None => false,
            Some(ast::Fetch { with_ties, percent: false, quantity }) if count.is_none() => {
                count = Some(self.optional(quantity.as_ref())?.unwrap_or_else(|| Expr::number(1)));
                *with_ties
            }
            Some(other) => return Err(unsupported(other)),
        };
        Ok((count.is_some() || offset.is_some()).then_some(Limit { count, offset, with_ties }))
    }
}

/// All of a query but its LIMIT and FETCH.
pub(super) fn parts(query: &ast::Query) -> Result<(Option<&ast::With>, &ast::SetExpr, &[ast::OrderByExpr])> {
    let ast::Query {
        with,
        body,
        order_by,
        limit_clause: _,
        fetch: _,
        locks,
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators,
    } = query
    else {
        return Err(unsupported("a clause after its LIMIT"));
    };
    match order_by {
        _ if !locks.is_empty() || !pipe_operators.is_empty() => Err(unsupported("a clause after its LIMIT")),
        None => Ok((with.as_ref(), body, &[])),
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(items), interpolate: None }) => {
            Ok((with.as_ref(), body, items))
        }
        Some(other) => Err(unsupported(other)),
    }
}

fn set_operator(operator: ast::SetOperator, quantifier: ast::SetQuantifier) -> Result<SetOperator> {
    let kind = match operator {
        ast::SetOperator::Union => SetKind::Union,
        ast::SetOperator::Intersect => SetKind::Intersect,
        ast::SetOperator::Except => SetKind::Except,
        other => return Err(unsupported(other)),
    };
    match quantifier {
        ast::SetQuantifier::All => Ok(SetOperator { kind, is_all: true }),
        ast::SetQuantifier::Distinct | ast::SetQuantifier::None => Ok(SetOperator { kind, is_all: false }),
        other => Err(unsupported(other)),
    }
}
