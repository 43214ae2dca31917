//! Resolves the names in expressions.

use std::ops::ControlFlow;

use sqlparser::ast::*;

use super::{Binder, Named, unsupported};
use crate::plan::context::{Field, Home, Relation};
use crate::plan::tree::{self, Col, unnested};
use crate::sql::{Dialect, column_name};
use crate::{Error, Result};

/// Values that the parser takes for columns.
const BARE_WORDS: [&str; 7] =
    ["current_user", "current_role", "session_user", "user", "current_schema", "true", "false"];
const BARE_CLOCKS: [&str; 5] = ["utc_date", "utc_time", "utc_timestamp", "localtime", "localtimestamp"];
/// MySQL functions whose first argument is a keyword.
const KEYWORD_FIRST: [&str; 3] = ["timestampdiff", "timestampadd", "get_format"];

impl Binder<'_, '_> {
    pub(super) fn expr(&mut self, node: &mut impl VisitMut) -> Result<()> {
        let mut resolver = Resolver { binder: self, queries: 0, aggregates: 0 };
        VisitMut::visit(node, &mut resolver).break_value().map_or(Ok(()), Err)
    }

    /// A bare name means an output before a column. An item that is an output becomes its position.
    pub(super) fn order_item(&mut self, item: &mut Expr, outputs: &[Named]) -> Result<()> {
        if let Expr::Collate { expr: inner, .. } = item
            && self.context.dialect == Dialect::Sqlite
            && let Some(index) = tree::ordinal_of(inner).or_else(|| self.output_named(inner, outputs))
        {
            **inner = tree::enclosed(&outputs[index].expr);
            return Ok(());
        }
        let repeated =
            self.scope().written.iter().find(|(_, output)| output == unnested(item)).map(|(index, _)| *index);
        match tree::ordinal_of(item).or_else(|| self.output_named(item, outputs)).or(repeated) {
            Some(index) => *item = tree::ordinal(index),
            None => {
                self.expr(item)?;
                if let Some(index) = outputs.iter().position(|output| unnested(&output.expr) == unnested(item)) {
                    *item = tree::ordinal(index);
                }
            }
        }
        Ok(())
    }

    /// A bare name means a column before an output.
    pub(super) fn group_item(&mut self, item: &mut Expr, outputs: &[Named]) -> Result<()> {
        match item {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                sets.iter_mut().flatten().try_for_each(|member| self.group_item(member, outputs))
            }
            Expr::Tuple(members) => members.iter_mut().try_for_each(|member| self.group_item(member, outputs)),
            _ => match unnested(item) {
                Expr::Identifier(name) if self.find(&self.scopes[self.scopes.len() - 1].columns, name).is_some() => {
                    self.expr(item)
                }
                _ => self.order_item(item, outputs),
            },
        }
    }

    fn output_named(&self, item: &Expr, outputs: &[Named]) -> Option<usize> {
        let Expr::Identifier(name) = unnested(item) else { return None };
        let mut matches = (0..outputs.len()).filter(|index| self.find(&outputs[*index..=*index], name).is_some());
        // MySQL and SQLite take an alias before a column that happens to have its name.
        let is_alias = |index: &usize| {
            let field = Col::of(&outputs[*index].expr).and_then(|col| self.context.field(&col).cloned());
            field.is_none_or(|field| field.name != outputs[*index].name)
        };
        matches.clone().find(is_alias).or_else(|| matches.next())
    }

    pub(super) fn find<'n>(&self, among: &'n [Named], name: &Ident) -> Option<&'n Named> {
        let (dialect, wanted) = (self.context.dialect, self.context.dialect.fold(name));
        let matching =
            among.iter().filter(|named| named.name.as_ref().is_some_and(|name| dialect.same_name(name, &wanted)));
        matching.min_by_key(|named| named.hidden)
    }

    pub(super) fn relation_named(&self, name: &ObjectName) -> Option<String> {
        self.relations_at(&name.0.iter().filter_map(|part| part.as_ident().cloned()).collect::<Vec<_>>())
            .into_iter()
            .next()
    }

    /// The relations that `table` or `schema.table` may mean, innermost first.
    fn relations_at(&self, parts: &[Ident]) -> Vec<String> {
        let Some((name, before)) = parts.split_last() else { return Vec::new() };
        let (dialect, named) = (self.context.dialect, self.relations_named(name).collect::<Vec<_>>());
        let Some(schema) = before.last().filter(|_| named.len() > 1).map(|schema| dialect.fold(schema)) else {
            return named;
        };
        let is_there =
            |id: &String| self.context.relations[id].schema.is_some_and(|own| dialect.same_name(own, &schema));
        named.into_iter().filter(is_there).collect()
    }

    fn relations_named(&self, name: &Ident) -> impl Iterator<Item = String> {
        let (dialect, wanted) = (self.context.dialect, self.context.dialect.fold(name));
        let all = self.scopes.iter().rev().flat_map(|scope| &scope.relations);
        // Whether letter case matters to MySQL depends on its file system.
        let is_exact = dialect == Dialect::MySql && all.clone().any(|(name, _)| *name == wanted);
        all.filter(move |(name, _)| if is_exact { *name == wanted } else { dialect.same_name(name, &wanted) })
            .map(|(_, id)| id.clone())
    }

    fn column(&mut self, name: &Ident, in_aggregate: bool) -> Result<Expr> {
        let found = self.scopes.iter().rev().find_map(|scope| {
            let (column, alias) = (self.find(&scope.columns, name), self.find(&scope.aliases, name));
            if scope.aliases_first && !in_aggregate { alias.or(column) } else { column.or(alias) }
        });
        if let Some(expr) = found.map(|named| tree::enclosed(&named.expr)) {
            return self.charge(&expr).map(|()| expr);
        }
        let is_among = |words: &[&str]| {
            name.quote_style.is_none() && words.iter().any(|word| word.eq_ignore_ascii_case(&name.value))
        };
        match self.context.dialect {
            _ if is_among(&BARE_WORDS) => Ok(tree::verbatim(name)),
            Dialect::MySql if is_among(&BARE_CLOCKS) => Ok(tree::call(&name.value, Vec::new())),
            Dialect::Sqlite if name.quote_style == Some('"') && !self.may_be_made_up(name) => Ok(tree::verbatim(name)),
            _ => self.whole_row(&ObjectName::from(vec![name.clone()])),
        }
    }

    /// SQLite names an output with no alias by its text, and a repeated one `name:1`.
    fn may_be_made_up(&self, name: &Ident) -> bool {
        let mut columns = self.scopes.iter().flat_map(|scope| &scope.columns);
        let repeated = name.value.rsplit_once(':').map(|(stem, _)| stem);
        columns.any(|column| {
            column.name.as_deref().is_none_or(|own| repeated.is_some_and(|stem| stem.eq_ignore_ascii_case(own)))
        })
    }

    fn whole_row(&mut self, name: &ObjectName) -> Result<Expr> {
        let refusal = || unsupported(format_args!("the name {name}, which it cannot resolve"));
        let id = self.relation_named(name).filter(|_| self.context.dialect == Dialect::Postgres).ok_or_else(refusal)?;
        let relation = &self.context.relations[&id];
        let shown = |field: &Field| Some(Field { sql: Dialect::Postgres.quote(field.name.as_ref()?), ..field.clone() });
        let fields: Vec<Field> = relation.fields.iter().map(shown).collect::<Option<_>>().ok_or_else(refusal)?;
        let pairs = relation.fields.iter().zip(&fields);
        if !relation.is_derived || relation.optional {
            let keeps_its_names = pairs.into_iter().all(|(own, shown)| own.sql == shown.sql);
            self.context.relations.entry(id.clone()).and_modify(|own| own.is_read_as_record = own.is_derived);
            return keeps_its_names.then(|| Col::new(&id, "*").value()).ok_or_else(refusal);
        }
        // Made from its columns, the row can be gathered, and does not show sort keys that are added to the table.
        let items = pairs.map(|(own, shown)| tree::item(Col::new(&id, &own.sql).expr(), &shown.sql)).collect();
        let columns = tree::query(tree::select_of_nothing(items));
        let row = self.register("whole", Relation::new(fields, Home::Anywhere));
        let item = tree::item(Col::new(&row, "*").value(), column_name(0));
        Ok(Expr::Subquery(Box::new(tree::query(tree::select(
            Some(vec![item]),
            tree::derived(columns, tree::alias(&row)),
        )))))
    }

    fn qualified(&self, parts: &[Ident]) -> Result<Expr> {
        let refusal =
            || unsupported(format_args!("the name {}, which it cannot resolve", ObjectName::from(parts.to_vec())));
        let Some((name, relation)) = parts.split_last() else { return Err(refusal()) };
        let (dialect, wanted) = (self.context.dialect, self.context.dialect.fold(name));
        let found = self.relations_at(relation).into_iter().find_map(|id| {
            let fields = self.context.relations[&id].fields.iter();
            let named = fields.filter(|field| field.name.as_ref().is_some_and(|name| dialect.same_name(name, &wanted)));
            named.min_by_key(|field| field.hidden).map(|field| Col::new(&id, &field.sql).expr())
        });
        found.ok_or_else(refusal)
    }

    /// The name that the engine gives an output with no alias, as far as a query could refer to it.
    pub(super) fn implied_name(&self, expr: &Expr) -> Option<String> {
        let dialect = self.context.dialect;
        match expr {
            Expr::Identifier(name) => Some(dialect.fold(name)),
            Expr::CompoundIdentifier(parts) => parts.last().map(|name| dialect.fold(name)),
            Expr::Nested(inner) => self.implied_name(inner),
            _ if dialect != Dialect::Postgres => None,
            Expr::Cast { expr, .. } | Expr::Collate { expr, .. } => self.implied_name(expr),
            Expr::Function(call) => Some(self.context.function_name(&call.name)),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let field = access_chain
                    .iter()
                    .rev()
                    .find_map(|access| if let AccessExpr::Dot(field) = access { Some(field) } else { None });
                self.implied_name(field.unwrap_or(root))
            }
            Expr::Case { else_result, .. } => else_result.as_ref().and_then(|expr| self.implied_name(expr)),
            Expr::Subquery(query) => match query.body.as_select()?.projection.first()? {
                SelectItem::UnnamedExpr(expr) => self.implied_name(expr),
                SelectItem::ExprWithAlias { alias, .. } => Some(dialect.fold(alias)),
                _ => None,
            },
            Expr::Extract { .. }
            | Expr::Substring { .. }
            | Expr::Floor { .. }
            | Expr::Ceil { .. }
            | Expr::Position { .. } => expr.to_string().split('(').next().map(str::to_lowercase),
            _ => None,
        }
    }
}

struct Resolver<'r, 'b, 'a> {
    binder: &'r mut Binder<'b, 'a>,
    /// Subqueries are bound whole when they are entered, so nothing inside one is touched again.
    queries: usize,
    aggregates: usize,
}

impl Resolver<'_, '_, '_> {
    /// Hides the words that look like columns and are not.
    fn enter(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Function(call) => {
                self.aggregates += usize::from(self.binder.context.is_aggregate(call));
                let name = self.binder.context.function_name(&call.name);
                let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
                for (index, arg) in list.args.iter_mut().enumerate() {
                    match arg {
                        FunctionArg::ExprNamed { name: name @ Expr::Identifier(_), .. } => {
                            *name = tree::verbatim(&name)
                        }
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(unit))
                            if index == 0 && KEYWORD_FIRST.contains(&name.as_str()) =>
                        {
                            *unit = tree::verbatim(&unit);
                        }
                        _ => {}
                    }
                }
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // The parser reads `t.tags[1]` as the field tags of t.
                while let (Expr::Identifier(relation), Some(AccessExpr::Dot(Expr::Identifier(name)))) =
                    (&**root, access_chain.first())
                {
                    **root = Expr::CompoundIdentifier(vec![relation.clone(), name.clone()]);
                    access_chain.remove(0);
                }
                for access in access_chain {
                    if let AccessExpr::Dot(field) = access {
                        *field = tree::verbatim(&field);
                    }
                }
            }
            Expr::MatchAgainst { .. } => {
                return Err(unsupported("MATCH, whose scores depend on each shard's other rows"));
            }
            Expr::Wildcard(_)
            | Expr::QualifiedWildcard(..)
            | Expr::Lambda(_)
            | Expr::In { target: InTarget::Table { .. }, .. } => {
                return Err(unsupported(expr));
            }
            _ => {}
        }
        Ok(())
    }

    fn leave(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Identifier(name) => *expr = self.binder.column(name, self.aggregates > 0)?,
            Expr::CompoundIdentifier(parts) => *expr = self.binder.qualified(parts)?,
            Expr::Function(call) => self.leave_call(call)?,
            // Field access needs the parentheses that other uses of a column may drop.
            Expr::CompoundFieldAccess { root, access_chain }
                if matches!(access_chain.first(), Some(AccessExpr::Dot(_))) =>
            {
                **root = Expr::Nested(root.clone());
            }
            Expr::Nested(inner) if Col::of(inner).is_some() => *expr = (**inner).clone(),
            _ => {}
        }
        Ok(())
    }

    fn leave_call(&mut self, call: &mut Function) -> Result<()> {
        // Calls that differ only in letter case must be equal trees.
        if let Some(ObjectNamePart::Identifier(name @ Ident { quote_style: None, .. })) = call.name.0.last_mut() {
            name.value.make_ascii_lowercase();
        }
        let is_row = self.binder.context.function_name(&call.name) == "row";
        if let FunctionArguments::List(list) = &mut call.args {
            for arg in &mut list.args {
                if let FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) = arg {
                    if is_row {
                        return Err(unsupported(format_args!("{name}.*")));
                    }
                    *arg = FunctionArg::Unnamed(FunctionArgExpr::Expr(self.binder.whole_row(name)?));
                }
            }
        }
        if self.binder.context.is_aggregate(call) {
            self.aggregates -= 1;
            let own = self.binder.scopes.last().map(|scope| &scope.relations[..]).unwrap_or_default();
            let columns = tree::free_columns(call);
            if !columns.is_empty() && !columns.iter().any(|col| own.iter().any(|(_, id)| *id == col.relation)) {
                return Err(unsupported(format_args!(
                    "{call} in a subquery, where it aggregates the outer query's rows"
                )));
            }
        }
        Ok(())
    }
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Resolver<'_, '_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.queries += 1;
        flow(if self.queries == 1 { self.binder.query(query, false).map(drop) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(if self.queries == 0 { self.enter(expr) } else { Ok(()) })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(if self.queries == 0 { self.leave(expr) } else { Ok(()) })
    }
}
