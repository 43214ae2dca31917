//! Functions in a FROM clause.

use sqlparser::ast;

use super::scope::Scope;
use super::table::{Alias, Found};
use super::{Binder, unsupported, words};
use crate::Result;
use crate::plan::engine::TableFunctions;
use crate::plan::tree::*;

struct Called {
    call: Expr,
    is_lateral: bool,
    with_ordinality: bool,
    /// Known beforehand only for JSON_TABLE.
    columns: Vec<String>,
}

impl Binder<'_, '_> {
    pub(super) fn table_function(&mut self, factor: &ast::TableFactor, before: &Scope) -> Result<(Leaf, Scope)> {
        let ((called, alias), _) = self.within(before.clone(), |binder| binder.called(factor))?;
        let Called { call, is_lateral, with_ordinality, columns } = called;
        let (name, columns, is_open) = match (self.grammar.table_functions, call.as_call()) {
            (TableFunctions::Catalogued, Some(call)) => {
                let (columns, is_open) = self.catalogued_columns(call, alias.as_ref(), with_ordinality);
                (call.name.clone(), columns, is_open)
            }
            (TableFunctions::VirtualTables, Some(call)) if call.name.starts_with("json") => {
                let table = self.context.facts.catalog.tables.get(&self.grammar.table_key(None, call.name.clone()));
                let columns = table.ok_or_else(|| unsupported(factor))?.columns.iter();
                (
                    call.name.clone(),
                    columns.map(|column| Column { ty: None, ..Column::of_table(column) }).collect(),
                    false,
                )
            }
            (TableFunctions::JsonTable, None) => {
                ("json_table".to_owned(), columns.into_iter().map(Column::named).collect(), false)
            }
            _ => return Err(unsupported(factor)),
        };
        let column_types = alias.as_ref().map(|alias| alias.types.clone()).unwrap_or_default();
        let source = Source::Function { call, is_lateral, with_ordinality, column_types };
        let found = Found { name, schema: None, source, relation: Relation::new(columns, Home::Anywhere) };
        self.register(found, alias).map(|(leaf, scope)| (leaf, Scope { is_open, ..scope }))
    }

    fn called(&mut self, factor: &ast::TableFactor) -> Result<(Called, Option<Alias>)> {
        let mut call =
            |name: &ast::ObjectName, args: &[ast::FunctionArg], is_lateral, with_ordinality| -> Result<Called> {
                let callee = self.callee(name, args.len())?;
                let call = Call { args: self.arguments(&callee.name, args)?, ..callee }.into();
                Ok(Called { call, is_lateral, with_ordinality, columns: Vec::new() })
            };
        let (called, alias) = match factor {
            ast::TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, settings: None }),
                with_hints,
                version: None,
                with_ordinality,
                partitions,
                json_path: None,
                sample: None,
                index_directives,
                inheritance: None,
            } if with_hints.len() + partitions.len() + index_directives.len() == 0 => {
                (call(name, args, false, *with_ordinality)?, alias)
            }
            ast::TableFactor::Function { lateral, name, args, with_ordinality, alias } => {
                (call(name, args, *lateral, *with_ordinality)?, alias)
            }
            ast::TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_offset_alias: None,
                with_ordinality,
            } => {
                let call = Call::scalar("unnest", self.exprs(array_exprs)?).into();
                (Called { call, is_lateral: false, with_ordinality: *with_ordinality, columns: Vec::new() }, alias)
            }
            ast::TableFactor::JsonTable { json_expr, json_path, columns: listed, alias } => {
                let start = Special::of(
                    Construct::Other,
                    "JSON_TABLE({}, {}",
                    vec![self.expr(json_expr)?, self.value(json_path)?],
                );
                let mut columns = Vec::new();
                let call = Expr::Special(self.json_columns(start, listed, &mut columns)?.word(")"));
                (Called { call, is_lateral: false, with_ordinality: false, columns }, alias)
            }
            _ => return Err(unsupported("that kind of item in FROM")),
        };
        Ok((called, self.table_alias(alias)?))
    }

    /// A function's one column is named after its alias, which may change, so all are labelled outright. Also says
    /// whether it may have more.
    fn catalogued_columns(&self, call: &Call, alias: Option<&Alias>, with_ordinality: bool) -> (Vec<Column>, bool) {
        let declared = self.context.facts.catalog.functions.get(&call.name).map(|function| function.columns.clone());
        // One form of unnest has output parameters, and it is not the usual one.
        let mut names = if call.name == "unnest" { Vec::new() } else { declared.unwrap_or_default() };
        let is_open =
            names.is_empty() && alias.is_none_or(|alias| alias.types.is_empty()) && self.may_return_rows(call);
        if call.name == "unnest" && call.args.len() > 1 {
            names = vec![call.name.clone(); call.args.len()];
        } else if names.is_empty() {
            names.push(alias.map_or(&call.name, |alias| &alias.name).clone());
        }
        names.extend(with_ordinality.then(|| "ordinality".to_owned()));
        let given = alias.map_or(&[][..], |alias| &alias.columns);
        let names = given.iter().cloned().chain(names.into_iter().skip(given.len()));
        (names.map(Column::named).collect(), is_open)
    }

    /// Whether its result may be of a composite type, whose fields would be columns.
    fn may_return_rows(&self, call: &Call) -> bool {
        let may_be_composite = |expr: &Expr| match expr {
            Expr::Column(id) => {
                self.context.column(*id).and_then(|column| column.ty.as_ref()).is_none_or(|ty| ty.name.contains('{'))
            }
            Expr::Call(inner) => inner.is_user_defined || inner.name == "row",
            other => matches!(other, Expr::Tuple(_)),
        };
        call.is_user_defined
            || call.name.contains("populate_record")
            || (call.name == "unnest" && call.args.exprs().any(may_be_composite))
    }

    fn json_columns(
        &self,
        mut form: Special,
        columns: &[ast::JsonTableColumn],
        names: &mut Vec<String>,
    ) -> Result<Special> {
        form = form.word(" COLUMNS (");
        for (at, column) in columns.iter().enumerate() {
            form = form.word(if at == 0 { "" } else { ", " });
            form = match column {
                ast::JsonTableColumn::ForOrdinality(name) => {
                    names.push(self.fold(name));
                    form.word(words(name)?).word(" FOR ORDINALITY")
                }
                ast::JsonTableColumn::Named(ast::JsonTableNamedColumn {
                    name,
                    r#type,
                    path,
                    exists,
                    on_empty,
                    on_error,
                }) => {
                    names.push(self.fold(name));
                    let start = words(format_args!("{name} {}{} PATH ", r#type, if *exists { " EXISTS" } else { "" }))?;
                    let form = form.word(start).operand(self.value(path)?);
                    self.json_fallback(self.json_fallback(form, on_empty, " ON EMPTY")?, on_error, " ON ERROR")?
                }
                ast::JsonTableColumn::Nested(ast::JsonTableNestedColumn { path, columns }) => {
                    self.json_columns(form.word("NESTED PATH ").operand(self.value(path)?), columns, names)?
                }
            };
        }
        Ok(form.word(")"))
    }

    fn json_fallback(
        &self,
        form: Special,
        fallback: &Option<ast::JsonTableColumnErrorHandling>,
        when: &str,
    ) -> Result<Special> {
        Ok(match fallback {
            None => form,
            Some(ast::JsonTableColumnErrorHandling::Null) => form.word(" NULL").word(when),
            Some(ast::JsonTableColumnErrorHandling::Error) => form.word(" ERROR").word(when),
            Some(ast::JsonTableColumnErrorHandling::Default(value)) => {
                form.word(" DEFAULT ").operand(self.value(value)?).word(when)
            }
        })
    }
}
