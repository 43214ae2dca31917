//! Binds joins, and turns USING and NATURAL into ON.

use sqlparser::ast::*;

use super::{Binder, Named, Scope, unsupported};
use crate::Result;
use crate::plan::clauses::{self, Keeps};
use crate::plan::tree::{self, Col};
use crate::sql::Dialect;

impl Binder<'_, '_> {
    pub(super) fn from(&mut self, from: &mut Vec<TableWithJoins>) -> Result<Scope> {
        // To SQLite, a comma is a join like any other, and binds no more loosely.
        while self.context.dialect == Dialect::Sqlite && from.len() > 1 {
            let next = from.remove(1);
            let comma = Join {
                relation: next.relation,
                global: false,
                join_operator: JoinOperator::Join(JoinConstraint::None),
            };
            from[0].joins.extend([comma].into_iter().chain(next.joins));
        }
        let mut scope = Scope::default();
        for chain in from {
            let joined = self.chain(chain, &scope)?;
            scope.extend(joined);
        }
        Ok(scope)
    }

    /// `before` holds what a LATERAL item may refer to.
    pub(super) fn chain(&mut self, chain: &mut TableWithJoins, before: &Scope) -> Result<Scope> {
        let mut left = self.leaf(&mut chain.relation, before)?;
        for join in &mut chain.joins {
            let mut visible = before.clone();
            visible.extend(left.clone());
            let right = self.leaf(&mut join.relation, &visible)?;
            let (keeps, constraint) =
                clauses::join_parts(&mut join.join_operator).ok_or_else(|| unsupported("that kind of join"))?;
            let optional = [(&left, Keeps::Right), (&right, Keeps::Left)]
                .into_iter()
                .filter(|(_, side)| [*side, Keeps::Both].contains(&keeps));
            for (_, id) in optional.flat_map(|(scope, _)| &scope.relations) {
                self.context.relations.entry(id.clone()).and_modify(|relation| relation.optional = true);
            }
            let shared: Vec<Ident> = match constraint {
                JoinConstraint::Using(names) => {
                    names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect()
                }
                JoinConstraint::Natural => {
                    let names =
                        left.columns.iter().filter(|column| !column.hidden).filter_map(|column| column.name.as_ref());
                    let names = names.map(|name| Ident::with_quote('[', name));
                    names.filter(|name| self.find(&right.columns, name).is_some_and(|column| !column.hidden)).collect()
                }
                JoinConstraint::UsingAlias(..) => return Err(unsupported("an alias for USING")),
                JoinConstraint::On(_) | JoinConstraint::None => {
                    left.extend(right);
                    self.scopes.push(left);
                    self.expr(constraint)?;
                    left = self.scopes.pop().unwrap_or_default();
                    continue;
                }
            };
            *constraint = JoinConstraint::On(self.merge(&mut left, right, &shared, keeps)?);
        }
        Ok(left)
    }

    /// Adds `right` to `left` with one column for each shared name, and gives the condition.
    fn merge(&self, left: &mut Scope, mut right: Scope, shared: &[Ident], keeps: Keeps) -> Result<Expr> {
        let dialect = self.context.dialect;
        let (mut terms, mut merged) = (Vec::new(), Vec::new());
        for name in shared {
            let place = |scope: &Scope| {
                let found =
                    self.find(&scope.columns, name).ok_or_else(|| unsupported(format_args!("USING ({name})")))?;
                Ok::<_, crate::Error>(scope.columns.iter().position(|column| std::ptr::eq(column, found)).unwrap_or(0))
            };
            let (at, other) = (place(left)?, right.columns.remove(place(&right)?));
            let own = left.columns[at].expr.clone();
            let is_alike = Col::of(&own).zip(Col::of(&other.expr)).is_some_and(|(a, b)| self.context.are_alike(&a, &b));
            left.columns[at].expr = match keeps {
                Keeps::Neither | Keeps::Left if is_alike || dialect != Dialect::Postgres => own.clone(),
                Keeps::Right if is_alike || dialect != Dialect::Postgres => other.expr.clone(),
                _ => tree::call("coalesce", vec![own.clone(), other.expr.clone()]),
            };
            terms.push(clauses::equation(own, other.expr));
            merged.push(at);
        }
        if dialect == Dialect::MySql {
            merged.sort();
        }
        // SQLite leaves the shared columns where they were. The others put them first.
        if dialect != Dialect::Sqlite {
            let first: Vec<Named> = merged.iter().map(|at| left.columns[*at].clone()).collect();
            let rest =
                left.columns.drain(..).enumerate().filter(|(at, _)| !merged.contains(at)).map(|(_, column)| column);
            let mut rest: Vec<Named> = rest.collect();
            if dialect == Dialect::MySql && keeps == Keeps::Right {
                std::mem::swap(&mut rest, &mut right.columns);
            }
            left.columns = [first, rest].concat();
        }
        left.extend(right);
        Ok(clauses::conjunction(terms).unwrap_or_else(|| Expr::value(Value::Boolean(true))))
    }
}
