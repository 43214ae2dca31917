//! CTEs. Each is bound once, when it is first read, so one that is never read costs nothing.

use std::ops::Range;
use std::rc::Rc;

use sqlparser::ast;

use super::names::table_names;
use super::query::{Bound, parts};
use super::table::Found;
use super::{Binder, unsupported};
use crate::Result;
use crate::plan::tree::*;

#[derive(Default)]
pub(super) struct Definitions {
    /// Those in sight, outermost first, as places in `all`.
    visible: Vec<usize>,
    all: Vec<Definition>,
    /// Those that are being bound, outermost first.
    open: Vec<usize>,
    /// In the order in which their binding ended.
    bound: Vec<(usize, Cte)>,
}

struct Definition {
    id: usize,
    name: String,
    column_names: Vec<String>,
    query: Rc<ast::Query>,
    is_materialized: Option<bool>,
    may_be_recursive: bool,
    /// How many scopes and CTEs it can see.
    scopes: usize,
    ctes: usize,
    columns: Option<Vec<Column>>,
}

impl<'a> Binder<'_, 'a> {
    pub(super) fn define_ctes(&mut self, with: Option<&ast::With>) -> Result<Range<usize>> {
        let (first, in_sight) = (self.ctes.all.len(), self.ctes.visible.len());
        let Some(ast::With { with_token: _, recursive, cte_tables }) = with else { return Ok(first..first) };
        let sees_all = *recursive || self.grammar.ctes_see_each_other;
        for (index, cte) in cte_tables.iter().enumerate() {
            let ast::Cte { alias, query, from: None, materialized, closing_paren_token: _ } = cte else {
                return Err(unsupported(cte));
            };
            let alias = self.table_alias(&Some(alias.clone()))?.expect("it has one");
            self.ctes.visible.push(self.ctes.all.len());
            self.ctes.all.push(Definition {
                id: self.context.new_cte_id(),
                name: alias.name,
                column_names: alias.columns,
                query: Rc::new((**query).clone()),
                is_materialized: materialized.as_ref().map(|how| match how {
                    ast::CteAsMaterialized::Materialized => true,
                    ast::CteAsMaterialized::NotMaterialized => false,
                }),
                may_be_recursive: sees_all,
                scopes: self.scopes.len(),
                ctes: in_sight + if sees_all { cte_tables.len() } else { index },
                columns: None,
            });
        }
        Ok(first..self.ctes.all.len())
    }

    /// Puts them out of sight, and gives those that were read.
    pub(super) fn close_ctes(&mut self, defined: Range<usize>) -> Vec<Cte> {
        self.ctes.visible.truncate(self.ctes.visible.len() - defined.len());
        self.ctes.bound.extract_if(.., |(at, _)| defined.contains(at)).map(|(_, cte)| cte).collect()
    }

    pub(super) fn read_cte(&mut self, name: &str) -> Result<Option<Found<'a>>> {
        let is_it = |at: &&usize| self.is_same_name(&self.ctes.all[**at].name, name);
        let Some(&at) = self.ctes.visible.iter().rev().find(is_it) else { return Ok(None) };
        let is_open = self.ctes.open.contains(&at);
        if is_open && (self.ctes.open.last() != Some(&at) || self.ctes.all[at].columns.is_none()) {
            return Err(unsupported("CTEs that read one another"));
        }
        if self.ctes.all[at].columns.is_none() {
            self.bind_cte(at)?;
        }
        let Definition { id, column_names, columns, .. } = &self.ctes.all[at];
        let mut columns = columns.clone().unwrap_or_default();
        columns.iter_mut().zip(column_names).for_each(|(column, name)| column.name = Some(name.clone()));
        let relation = Relation { is_derived: true, ..Relation::new(columns, Home::Coordinator) };
        Ok(Some(Found { name: name.to_owned(), schema: None, source: Source::Cte(*id), relation }))
    }

    fn bind_cte(&mut self, at: usize) -> Result<()> {
        self.check_depth(self.ctes.open.len())?;
        let Definition { id, ref name, ref query, is_materialized, may_be_recursive, scopes, ctes, .. } =
            self.ctes.all[at];
        let is_own = |table: &crate::sql::Name| table.schema.is_none() && self.is_same_name(&table.name, name);
        let is_recursive = may_be_recursive && table_names(self.grammar, &**query).iter().any(is_own);
        let written = query.clone();

        let unseen = (self.scopes.split_off(scopes), self.ctes.visible.split_off(ctes));
        self.ctes.open.push(at);
        let (query, columns) = if is_recursive { self.recursive(at, &written)? } else { self.query(&written, false)? };
        self.ctes.open.pop();
        self.scopes.extend(unseen.0);
        self.ctes.visible.extend(unseen.1);

        self.ctes.all[at].columns = Some(columns);
        self.ctes.bound.push((at, Cte { id, query, is_recursive, is_materialized }));
        Ok(())
    }

    fn recursive(&mut self, at: usize, written: &ast::Query) -> Result<Bound> {
        let (None, body, []) = parts(written)? else {
            return Err(unsupported("an ORDER BY or WITH inside a recursive CTE"));
        };
        let mut seed = body;
        while let ast::SetExpr::SetOperation { left, .. } = seed {
            seed = left;
        }
        let untyped = |column: Column| Column { name: column.name, ..Column::labelled(column.label) };
        let columns: Vec<Column> = self.body(seed)?.1.into_iter().map(untyped).collect();
        self.ctes.all[at].columns = Some(columns.clone());
        let (query, _) = self.body(body)?;
        Ok((Query { limit: self.limit(written)?, ..query }, columns))
    }
}
