//! Binds one item of a FROM clause: a table, view, derived table or function.

use sqlparser::ast::*;

use super::{Binder, Scope, unsupported};
use crate::error::fail;
use crate::plan::context::{Field, Home, Relation};
use crate::plan::spread::Spread;
use crate::plan::{Text, clauses, tree};
use crate::sql::{Dialect, Table, TableColumn, TableKind, Volatility};
use crate::{ErrorKind, Result};

impl<'a> Binder<'_, 'a> {
    pub(super) fn leaf(&mut self, factor: &mut TableFactor, before: &Scope) -> Result<Scope> {
        let dialect = self.context.dialect;
        let given = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.chain(table_with_joins, before),
            _ => alias_of(factor).ok_or_else(|| unsupported("that kind of item in FROM"))?.take(),
        };
        let given_name = given.as_ref().map(|alias| dialect.fold(&alias.name));
        let given_columns = given.map(|alias| alias.columns).unwrap_or_default();
        let is_function = !matches!(factor, TableFactor::Table { args: None, .. } | TableFactor::Derived { .. });
        let (own_name, mut relation) = match factor {
            TableFactor::Table { name, args: None, .. } => {
                let name = name.clone();
                self.named(factor, &name)?
            }
            TableFactor::Derived { lateral, subquery, .. } => {
                self.scopes.push(if *lateral { before.clone() } else { Scope::default() });
                let fields = self.query(subquery, false)?;
                self.scopes.pop();
                (String::new(), Relation::new(fields, Home::Anywhere))
            }
            _ => {
                self.scopes.push(before.clone());
                self.expr(factor)?;
                self.scopes.pop();
                self.function(factor, given_name.as_deref(), given_columns.len())?
            }
        };
        for (field, column) in relation.fields.iter_mut().zip(&given_columns) {
            field.name = Some(dialect.fold(&column.name));
        }
        // A function's one column is named after its alias, which may change, so all are named outright.
        let mut columns = Vec::new();
        if is_function && dialect == Dialect::Postgres {
            for (index, field) in relation.fields.iter_mut().enumerate() {
                field.sql = dialect.quote(field.name.as_deref().unwrap_or_default());
                let data_type = given_columns.get(index).and_then(|column| column.data_type.clone());
                columns.push(TableAliasColumnDef { name: Ident::new(&field.sql), data_type });
            }
        }
        // Only PostgreSQL lets an alias hide a table from a name with a schema.
        relation.schema.take_if(|_| given_name.is_some() && dialect == Dialect::Postgres);
        let name = given_name.unwrap_or(own_name);
        relation.is_derived = matches!(factor, TableFactor::Derived { .. });
        let id = self.register(&name, relation);
        *alias_of(factor).expect("it had one") = tree::alias(&id).map(|alias| TableAlias { columns, ..alias });
        Ok(Scope { columns: self.columns_of(&id), relations: vec![(name, id)], ..Scope::default() })
    }

    fn named(&mut self, factor: &mut TableFactor, written: &ObjectName) -> Result<(String, Relation<'a>)> {
        let (dialect, facts) = (self.context.dialect, self.context.facts);
        let name = dialect.table_name(written).ok_or_else(|| unsupported(written))?;
        if name.schema.is_none()
            && let Some(relation) = self.cte(factor, &name.name)?
        {
            return Ok((name.name, relation));
        }
        let table = facts.catalog.tables.get(&name).ok_or_else(|| unsupported(format_args!("the table {name}")))?;
        let mut is_whole = !facts.is_sharded || facts.layout.is_replicated(table);
        let pins = if is_whole { Vec::new() } else { facts.layout.pins(table)? };
        let schema = Some(table.schema.as_str());
        match &table.kind {
            TableKind::View(definition) if !is_whole && !table.is_sealed => {
                let (query, fields) = self.view(table, definition)?;
                *factor = tree::derived(query, None);
                return Ok((name.name, Relation { schema, ..Relation::new(fields, Home::Anywhere) }));
            }
            TableKind::View(definition) if !is_whole && pins.is_empty() => {
                is_whole = matches!(self.sealed_view(table, definition)?, Spread::Whole);
            }
            TableKind::System if !is_whole => {
                fail!(Unsupported, "{name} describes one shard, so it cannot be read together with sharded tables")
            }
            TableKind::Opaque(what) if !is_whole && pins.is_empty() => fail!(
                Unsupported,
                "{name} is {what}, so Riffle cannot tell how its rows are spread; \
                 set riffle.table.{name}.shardKey or riffle.table.{name}.replicated"
            ),
            _ => {}
        }
        if let TableFactor::Table { name: written, .. } = factor {
            let parts =
                name.schema.iter().filter(|_| dialect == Dialect::Postgres).chain(table.name.schema.iter()).take(1);
            let parts = parts.chain([&table.name.name]).map(|part| Ident::new(dialect.quote(part)));
            *written = ObjectName::from(parts.collect::<Vec<_>>());
        }
        let fields = table.columns.iter().map(|column| field(dialect, column)).collect();
        let home = if is_whole { Home::Anywhere } else { Home::Sharded(pins) };
        Ok((name.name, Relation { table: Some(table), schema, ..Relation::new(fields, home) }))
    }

    fn view(&mut self, view: &Table, definition: &str) -> Result<(Query, Vec<Field>)> {
        let in_view = |error: crate::Error| error.at(format_args!("in the view {}", view.name));
        self.depth += 1;
        self.charge(&definition)?;
        let mut query = Text::of_view(self.context.dialect, definition, self.text.limits)
            .and_then(|text| text.parse())
            .map_err(in_view)?;
        let outside = (std::mem::take(&mut self.scopes), std::mem::take(&mut self.ctes));
        let mut fields = self.query(&mut query, false)?;
        (self.scopes, self.ctes) = outside;
        self.depth -= 1;
        fields.iter_mut().zip(&view.columns).for_each(|(field, column)| field.name = Some(column.name.clone()));
        Ok((query, fields))
    }

    /// Such a view is read by its name, so the shards must be able to answer its definition just as it stands.
    fn sealed_view(&mut self, view: &Table, definition: &str) -> Result<Spread> {
        let (query, _) = self.view(view, definition)?;
        let verdict = if picks_rows(&query) {
            Err("it has a LIMIT, OFFSET or DISTINCT ON")
        } else if self.context.volatility(&query) == Volatility::Random {
            Err("it is random")
        } else {
            self.context.nested(&query, &[])
        };
        verdict.map_err(|reason| {
            ErrorKind::Unsupported.error(format_args!(
                "Riffle cannot take the view {name} apart, because it reads with its owner's rights, and cannot read it \
                 from each shard, because {reason}; let the role read its tables and make it security_invoker, or set \
                 riffle.table.{name}.shardKey if each of its rows comes from one shard",
                name = view.name
            ))
        })
    }

    fn function(&self, factor: &TableFactor, alias: Option<&str>, named: usize) -> Result<(String, Relation<'a>)> {
        let (dialect, catalog) = (self.context.dialect, self.context.facts.catalog);
        let (name, mut columns, with_ordinality) = match factor {
            TableFactor::Table { name, .. } if dialect == Dialect::Sqlite => {
                let table = dialect.table_name(name).and_then(|name| catalog.tables.get(&name));
                let table =
                    table.filter(|table| table.name.name.starts_with("json")).ok_or_else(|| unsupported(name))?;
                let fields =
                    table.columns.iter().map(|column| Field { class: None, ..field(dialect, column) }).collect();
                return Ok((table.name.name.clone(), Relation::new(fields, Home::Anywhere)));
            }
            TableFactor::Table { name, with_ordinality, .. } | TableFactor::Function { name, with_ordinality, .. } => {
                let columns = self.context.function(name).map(|function| function.columns.clone()).unwrap_or_default();
                (self.context.function_name(name), columns, *with_ordinality)
            }
            TableFactor::UNNEST { array_exprs, with_ordinality, .. } if array_exprs.len() > 1 => {
                ("unnest".to_owned(), vec!["unnest".to_owned(); array_exprs.len()], *with_ordinality)
            }
            TableFactor::UNNEST { with_ordinality, .. } => ("unnest".to_owned(), Vec::new(), *with_ordinality),
            TableFactor::JsonTable { columns, .. } => ("json_table".to_owned(), json_columns(dialect, columns), false),
            _ => return Err(unsupported(factor)),
        };
        // One form of unnest has output parameters, and it is not the usual one.
        if columns.is_empty() || (name == "unnest" && columns[0] != name) {
            columns = vec![alias.unwrap_or(&name).to_owned()];
        }
        columns.extend(with_ordinality.then(|| "ordinality".to_owned()));
        columns.resize(columns.len().max(named), String::new());
        let field = |name: String| Field { sql: dialect.quote(&name), name: Some(name), ..Field::default() };
        Ok((name, Relation::new(columns.into_iter().map(field).collect(), Home::Anywhere)))
    }
}

/// Binding makes such a query choose the same rows among ties every time, which the view itself need not do.
fn picks_rows(query: &Query) -> bool {
    let mut picks = clauses::is_limited(query);
    tree::selects(query, |select| picks |= matches!(select.distinct, Some(Distinct::On(_))));
    tree::subqueries(&query.body, |inner| picks = picks || picks_rows(inner));
    tree::subqueries(&query.order_by, |inner| picks = picks || picks_rows(inner));
    picks
}

fn alias_of(factor: &mut TableFactor) -> Option<&mut Option<TableAlias>> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::JsonTable { alias, .. } => Some(alias),
        _ => None,
    }
}

fn json_columns(dialect: Dialect, columns: &[JsonTableColumn]) -> Vec<String> {
    let names = |column: &JsonTableColumn| match column {
        JsonTableColumn::Named(named) => vec![dialect.fold(&named.name)],
        JsonTableColumn::ForOrdinality(name) => vec![dialect.fold(name)],
        JsonTableColumn::Nested(nested) => json_columns(dialect, &nested.columns),
    };
    columns.iter().flat_map(names).collect()
}

fn field(dialect: Dialect, column: &TableColumn) -> Field {
    let TableColumn { name, type_name, collation, not_null, hidden } = column;
    let class = match type_name.to_lowercase().split(['(', ' ']).next().unwrap_or_default() {
        _ if type_name.contains('[') => format!("{type_name} {collation}"),
        // SQLite's integer columns can hold text.
        _ if type_name.to_lowercase().contains("int")
            && ["nocase", "rtrim"].contains(&collation.to_lowercase().as_str()) =>
        {
            format!("{type_name} {collation}")
        }
        "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" => {
            crate::plan::context::INTEGERS.to_owned()
        }
        "text" | "varchar" => format!("text {collation}"),
        "character" if type_name.starts_with("character varying") => format!("text {collation}"),
        _ => format!("{type_name} {collation}"),
    };
    Field {
        name: Some(name.clone()),
        sql: dialect.quote(name),
        class: Some(class),
        not_null: *not_null,
        hidden: *hidden,
        has_unseen_digits: false,
    }
}
