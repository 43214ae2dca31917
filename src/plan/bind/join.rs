//! FROM clauses and their joins. USING and NATURAL become ON.

use std::rc::Rc;

use sqlparser::ast;

use super::scope::{Named, Scope, Visible};
use super::{Binder, identifiers, unsupported};
use crate::Result;
use crate::plan::engine::UsingColumns;
use crate::plan::tree::*;

const INTEGERS_BY_WIDTH: [&str; 3] = ["smallint", "integer", "bigint"];

impl Binder<'_, '_> {
    pub(super) fn from(&mut self, from: &[ast::TableWithJoins]) -> Result<(Vec<Chain>, Scope)> {
        let (mut chains, mut scope) = (Vec::new(), Scope::default());
        for written in from {
            match chains.last_mut().filter(|_| self.grammar.comma_is_join) {
                Some(chain) => {
                    let ast::TableWithJoins { relation, joins } = written;
                    let (outside, comma) = (Scope::default(), (JoinKind::Inner, &ast::JoinConstraint::None));
                    self.join(chain, &mut scope, &outside, relation, comma)?;
                    self.joins(chain, &mut scope, &outside, joins)?;
                }
                None => {
                    let (chain, joined) = self.chain(written, &scope)?;
                    chains.push(chain);
                    scope.extend(joined);
                }
            }
        }
        Ok((chains, scope))
    }

    /// `before` holds what a LATERAL item may refer to.
    fn chain(
        &mut self,
        ast::TableWithJoins { relation, joins }: &ast::TableWithJoins,
        before: &Scope,
    ) -> Result<(Chain, Scope)> {
        let (first, mut scope) = self.item(relation, before)?;
        let mut chain = Chain { first, joins: Vec::new() };
        self.joins(&mut chain, &mut scope, before, joins)?;
        Ok((chain, scope))
    }

    fn item(&mut self, factor: &ast::TableFactor, before: &Scope) -> Result<(Item, Scope)> {
        let ast::TableFactor::NestedJoin { table_with_joins, alias } = factor else {
            return self.leaf(factor, before).map(|(leaf, scope)| (Item::Leaf(leaf), scope));
        };
        let (chain, mut scope) = self.chain(table_with_joins, before)?;
        if let Some(alias) = self.table_alias(alias)? {
            scope.columns.retain(|column| !column.hidden);
            scope.columns.iter_mut().zip(alias.columns).for_each(|(column, name)| column.name = Some(name));
            scope.relations =
                vec![Rc::new(Visible { name: alias.name, schema: None, id: None, columns: scope.columns.clone() })];
        }
        Ok((Item::Nested(Box::new(chain)), scope))
    }

    fn joins(&mut self, chain: &mut Chain, left: &mut Scope, before: &Scope, joins: &[ast::Join]) -> Result<()> {
        use ast::JoinOperator::*;
        for join in joins {
            let ast::Join { relation, global: false, join_operator } = join else { return Err(unsupported(join)) };
            let how = match join_operator {
                Join(on) | Inner(on) => (JoinKind::Inner, on),
                CrossJoin(on) => (JoinKind::Cross, on),
                StraightJoin(on) => (JoinKind::Straight, on),
                Left(on) | LeftOuter(on) => (JoinKind::Left, on),
                Right(on) | RightOuter(on) => (JoinKind::Right, on),
                FullOuter(on) => (JoinKind::Full, on),
                _ => return Err(unsupported("that kind of join")),
            };
            self.join(chain, left, before, relation, how)?;
        }
        Ok(())
    }

    fn join(
        &mut self,
        chain: &mut Chain,
        left: &mut Scope,
        before: &Scope,
        factor: &ast::TableFactor,
        (kind, constraint): (JoinKind, &ast::JoinConstraint),
    ) -> Result<()> {
        let mut visible = before.clone();
        visible.extend(left.clone());
        let (item, right) = self.item(factor, &visible)?;
        for (side, kept) in [(&*left, Keeps::Right), (&right, Keeps::Left)] {
            for id in side.ids.iter().filter(|_| [kept, Keeps::Both].contains(&kind.keeps())) {
                self.context.relation_mut(*id).is_optional = true;
            }
        }
        let listed = |names: &[ast::ObjectName]| -> Result<Vec<String>> {
            names
                .iter()
                .map(|name| Ok(identifiers(name)?.last().map(|last| self.fold(last)).unwrap_or_default()))
                .collect()
        };
        let on = match constraint {
            ast::JoinConstraint::None => {
                left.extend(right);
                None
            }
            ast::JoinConstraint::On(condition) => {
                left.extend(right);
                let on;
                (on, *left) = self.within(std::mem::take(left), |binder| binder.expr(condition))?;
                Some(on)
            }
            ast::JoinConstraint::Natural => {
                let names =
                    left.columns.iter().filter(|column| !column.hidden).filter_map(|column| column.name.clone());
                let is_shared =
                    |name: &String| self.find(&right.columns, name).is_some_and(|at| !right.columns[at].hidden);
                let shared: Vec<String> = names.filter(is_shared).collect();
                let has_unknown_names =
                    |side: &Scope| side.is_open || side.columns.iter().any(|column| column.name.is_none());
                if has_unknown_names(left) && has_unknown_names(&right) || left.is_open || right.is_open {
                    return Err(unsupported("a NATURAL JOIN of columns that have no alias"));
                }
                Some(self.merge(left, right, &shared, kind.keeps())?)
            }
            ast::JoinConstraint::Using(names) => Some(self.merge(left, right, &listed(names)?, kind.keeps())?),
            ast::JoinConstraint::UsingAlias(names, alias) => {
                let on = self.merge(left, right, &listed(names)?, kind.keeps())?;
                let columns = left.columns[..names.len()].to_vec();
                left.relations.push(Rc::new(Visible { name: self.fold(alias), schema: None, id: None, columns }));
                Some(on)
            }
        };
        chain.joins.push(Join { kind, item, on });
        Ok(())
    }

    /// Adds `right` to `left` with one column for each shared name, and gives the condition.
    fn merge(&self, left: &mut Scope, mut right: Scope, shared: &[String], keeps: Keeps) -> Result<Expr> {
        let (mut terms, mut merged) = (Vec::new(), Vec::new());
        for name in shared {
            let place = |scope: &Scope| {
                self.find(&scope.columns, name).ok_or_else(|| unsupported(format_args!("USING ({name})")))
            };
            let (at, other) = (place(left)?, right.columns.remove(place(&right)?).expr);
            let own = left.columns[at].expr.clone();
            left.columns[at].expr = match keeps {
                Keeps::Neither | Keeps::Left if self.has_type_of_both(&own, &other) => own.clone(),
                Keeps::Neither | Keeps::Right if self.has_type_of_both(&other, &own) => other.clone(),
                _ => Call::scalar("coalesce", vec![own.clone(), other.clone()]).into(),
            };
            terms.push(own.binary(Operator::Eq, other));
            merged.push(at);
        }
        let place = self.grammar.using_columns;
        if place == UsingColumns::FirstAsStored {
            merged.sort_unstable();
        }
        if place != UsingColumns::InPlace {
            let first: Vec<Named> = merged.iter().map(|at| left.columns[*at].clone()).collect();
            let rest = left.columns.drain(..).enumerate().filter(|(at, _)| !merged.contains(at));
            let mut rest: Vec<Named> = rest.map(|(_, column)| column).collect();
            if place == UsingColumns::FirstAsStored && keeps == Keeps::Right {
                std::mem::swap(&mut rest, &mut right.columns);
            }
            left.columns = [first, rest].concat();
        }
        left.extend(right);
        Ok(Expr::all_of(terms).unwrap_or_else(|| Expr::word("true")))
    }

    /// Whether a column can stand for the one that USING makes of it and another.
    fn has_type_of_both(&self, own: &Expr, other: &Expr) -> bool {
        let ty = |expr: &Expr| self.context.column(expr.as_column()?)?.ty.as_ref();
        let width = |ty: &ColumnType| INTEGERS_BY_WIDTH.iter().position(|name| *name == ty.name);
        self.grammar.using_columns != UsingColumns::FirstAsListed
            || ty(own).zip(ty(other)).is_some_and(|(own, other)| own.class == other.class && width(own) >= width(other))
    }
}
