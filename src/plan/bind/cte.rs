//! CTEs. An ordinary one is copied to each place that reads it, where it is analysed like any derived table.

use sqlparser::ast::*;

use super::{Binder, unsupported};
use crate::Result;
use crate::plan::context::{Field, Home, Relation};
use crate::plan::tree;
use crate::sql::{Dialect, Name, Volatility, column_name};

#[derive(Clone)]
pub(super) struct Definition {
    name: String,
    columns: Vec<String>,
    body: Body,
}

#[derive(Clone)]
enum Body {
    /// Unbound, with how many scopes and CTEs it can see, and whether it has been read.
    Copied { query: Box<Query>, scopes: usize, ctes: usize, was_read: bool },
    /// It stays in the WITH clause, under this name.
    Recursive { sql: String, fields: Vec<Field> },
}

impl<'a> Binder<'_, 'a> {
    pub(super) fn define_ctes(&mut self, query: &mut Query) -> Result<()> {
        let Some(mut with) = query.with.take() else { return Ok(()) };
        let dialect = self.context.dialect;
        let sees_itself = with.recursive || dialect == Dialect::Sqlite;
        let (first, count) = (self.ctes.len(), with.cte_tables.len());
        for (index, cte) in with.cte_tables.iter().enumerate() {
            let ctes = first + if sees_itself { count } else { index };
            self.ctes.push(Definition {
                name: dialect.fold(&cte.alias.name),
                columns: cte.alias.columns.iter().map(|column| dialect.fold(&column.name)).collect(),
                body: Body::Copied { query: cte.query.clone(), scopes: self.scopes.len(), ctes, was_read: false },
            });
        }
        let mut kept = Vec::new();
        for (index, mut cte) in std::mem::take(&mut with.cte_tables).into_iter().enumerate() {
            let is_own =
                |name: &Name| name.schema.is_none() && dialect.same_name(&name.name, &self.ctes[first + index].name);
            if sees_itself && tree::table_names(&cte.query, dialect).iter().any(is_own) {
                self.recursive(&mut cte, first + index)?;
                kept.push(cte);
            }
        }
        query.with = (!kept.is_empty()).then_some(With { recursive: true, cte_tables: kept, ..with });
        Ok(())
    }

    fn recursive(&mut self, cte: &mut Cte, index: usize) -> Result<()> {
        if cte.query.order_by.is_some() || cte.query.with.is_some() {
            return Err(unsupported("an ORDER BY or WITH inside a recursive CTE"));
        }
        let mut seed = &*cte.query.body;
        while let SetExpr::SetOperation { left, .. } = seed {
            seed = left;
        }
        let field =
            |(index, field): (usize, Field)| Field { name: field.name, sql: column_name(index), ..Field::default() };
        let fields: Vec<Field> = self.body(&mut seed.clone())?.into_iter().enumerate().map(field).collect();
        let sql = format!("riffle_recursive_{}", self.context.relations.len());
        self.context.relations.insert(sql.clone(), Relation::new(Vec::new(), Home::Finisher));
        cte.alias.name = Ident::new(&sql);
        cte.alias.columns = fields.iter().map(|field| TableAliasColumnDef::from_name(&field.sql)).collect();
        self.ctes[index].body = Body::Recursive { sql, fields };
        self.body(&mut cte.query.body)?;
        self.expr(&mut cte.query.limit_clause)
    }

    /// Puts the CTE of this name, if there is one, in the factor's place.
    pub(super) fn cte(&mut self, factor: &mut TableFactor, name: &str) -> Result<Option<Relation<'a>>> {
        let dialect = self.context.dialect;
        let Some(index) = self.ctes.iter().rposition(|cte| dialect.same_name(&cte.name, name)) else { return Ok(None) };
        let Definition { columns, body, .. } = self.ctes[index].clone();
        let mut relation = match body {
            Body::Recursive { sql, fields } => {
                *factor = tree::table(&sql);
                Relation::new(fields, Home::Finisher)
            }
            Body::Copied { mut query, scopes, ctes, was_read } => {
                if was_read && self.context.volatility(&query) == Volatility::Random {
                    return Err(unsupported(format_args!("the CTE {name}, which is random and is read twice")));
                }
                self.depth += 1;
                self.charge(&query)?;
                let unseen = (self.scopes.split_off(scopes), self.ctes.split_off(ctes));
                let fields = self.query(&mut query, false)?;
                self.scopes.extend(unseen.0);
                self.ctes.extend(unseen.1);
                self.depth -= 1;
                if let Body::Copied { was_read, .. } = &mut self.ctes[index].body {
                    *was_read = true;
                }
                *factor = tree::derived(*query, None);
                Relation::new(fields, Home::Anywhere)
            }
        };
        relation.fields.iter_mut().zip(columns).for_each(|(field, name)| field.name = Some(name));
        Ok(Some(relation))
    }
}
