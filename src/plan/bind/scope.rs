//! What the names of columns and relations mean at some place in a query.

use std::rc::Rc;

use sqlparser::ast::Ident;

use super::{Binder, unsupported};
use crate::error::fail;
use crate::plan::text::names_the_clock;
use crate::plan::tree::*;
use crate::sql::Volatility;
use crate::{Error, Result};

/// Values that the parser takes for columns.
const BARE_WORDS: [&str; 7] =
    ["current_user", "current_role", "session_user", "user", "current_schema", "true", "false"];

/// The names that one FROM clause brings.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub relations: Vec<Rc<Visible>>,
    /// Those that an alias of a join hides too.
    pub ids: Vec<RelationId>,
    /// In the order of `*`.
    pub columns: Vec<Named>,
    /// It has a function that may return more columns than Riffle knows of.
    pub is_open: bool,
    /// Output names, where the engine lets expressions use them.
    pub aliases: Vec<Named>,
    /// The aliases come before the columns, as in MySQL's HAVING.
    pub aliases_first: bool,
}

/// A relation or a join, under the name that the user gave it.
pub(super) struct Visible {
    pub name: String,
    /// The schema that may be written before the name.
    pub schema: Option<String>,
    /// Nothing for a join.
    pub id: Option<RelationId>,
    pub columns: Vec<Named>,
}

#[derive(Clone)]
pub(super) struct Named {
    pub name: Option<String>,
    pub expr: Expr,
    /// Left out of `*`.
    pub hidden: bool,
}

impl Scope {
    pub fn extend(&mut self, other: Self) {
        self.relations.extend(other.relations);
        self.ids.extend(other.ids);
        self.columns.extend(other.columns);
        self.is_open |= other.is_open;
    }
}

fn unresolved(parts: &[&Ident]) -> Error {
    let name: Vec<String> = parts.iter().map(ToString::to_string).collect();
    unsupported(format_args!("the name {}, which it cannot resolve", name.join(".")))
}

impl Binder<'_, '_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a SELECT is being bound")
    }

    /// Does the work with these names in sight, and gives them back.
    pub(super) fn within<T>(&mut self, scope: Scope, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Scope)> {
        self.scopes.push(scope);
        let done = work(self)?;
        Ok((done, self.scopes.pop().unwrap_or_default()))
    }

    pub(super) fn scope_of(&self, name: String, schema: Option<String>, id: RelationId) -> Scope {
        let named = |(at, column): (usize, &Column)| Named {
            name: column.name.clone(),
            expr: Expr::Column(id.column(at)),
            hidden: column.hidden,
        };
        let columns: Vec<Named> = self.context.relation(id).columns.iter().enumerate().map(named).collect();
        let visible = Visible { name, schema, id: Some(id), columns: columns.clone() };
        Scope { relations: vec![Rc::new(visible)], ids: vec![id], columns, ..Scope::default() }
    }

    /// The place of the column that has this folded name.
    pub(super) fn find(&self, among: &[Named], wanted: &str) -> Option<usize> {
        let is_it = |at: &usize| among[*at].name.as_ref().is_some_and(|name| self.is_same_name(name, wanted));
        (0..among.len()).filter(is_it).min_by_key(|at| among[*at].hidden)
    }

    /// The relations that `table` or `schema.table` may mean, innermost first.
    pub(super) fn relations_at(&self, parts: &[&Ident]) -> Vec<Rc<Visible>> {
        let Some((name, before)) = parts.split_last() else { return Vec::new() };
        let (wanted, all) = (self.fold(name), self.scopes.iter().rev().flat_map(|scope| &scope.relations));
        let is_exact = self.grammar.prefers_exact_alias && all.clone().any(|visible| visible.name == wanted);
        let is_it =
            |visible: &&Rc<Visible>| self.is_same_name(&visible.name, &wanted) && (!is_exact || visible.name == wanted);
        let mut named: Vec<Rc<Visible>> = all.filter(is_it).cloned().collect();
        if let Some(schema) = before.last().filter(|_| named.len() > 1).map(|schema| self.fold(schema)) {
            named.retain(|visible| visible.schema.as_ref().is_some_and(|own| self.is_same_name(own, &schema)));
        }
        named
    }

    pub(super) fn bare_name(&mut self, ident: &Ident) -> Result<Expr> {
        let (name, mut has_passed_open_scope) = (self.fold(ident), false);
        let is_among = |words: &[&str]| {
            ident.quote_style.is_none() && words.iter().any(|word| word.eq_ignore_ascii_case(&ident.value))
        };
        let found = self.scopes.iter().rev().find_map(|scope| {
            let column = self.find(&scope.columns, &name).map(|at| &scope.columns[at]);
            let alias = self.find(&scope.aliases, &name).map(|at| &scope.aliases[at]);
            let found = if scope.aliases_first && self.aggregates == 0 { alias.or(column) } else { column.or(alias) };
            has_passed_open_scope |= found.is_none() && scope.is_open;
            found
        });
        match found.map(|named| named.expr.enclosed()) {
            Some(_) if has_passed_open_scope => Err(unresolved(&[ident])),
            Some(expr) => self.context.grow(expr.size()).map(|()| expr),
            None if is_among(&BARE_WORDS) => Ok(Expr::word(&ident.value)),
            None if is_among(self.grammar.bare_clocks) => {
                Ok(Call { volatility: Volatility::Clock, ..Call::scalar(&name.to_lowercase(), Vec::new()) }.into())
            }
            None if self.grammar.unknown_quoted_name_is_text
                && ident.quote_style == Some('"')
                && !self.may_be_made_up(&name) =>
            {
                let kind = if names_the_clock(&name) { LiteralKind::Clock } else { LiteralKind::Text };
                Ok(Expr::Literal(Literal { kind, spelling: format!("'{}'", name.replace('\'', "''")), slot: None }))
            }
            None => self.whole_row(&[ident]),
        }
    }

    /// SQLite names an output with no alias by its text, and a repeated one `name:1`.
    fn may_be_made_up(&self, name: &str) -> bool {
        let mut columns = self.scopes.iter().flat_map(|scope| &scope.columns);
        let repeated = name.rsplit_once(':').map(|(stem, _)| stem);
        columns.any(|column| {
            column.name.as_deref().is_none_or(|own| repeated.is_some_and(|stem| stem.eq_ignore_ascii_case(own)))
        })
    }

    pub(super) fn qualified_name(&mut self, parts: &[&Ident]) -> Result<Expr> {
        let (name, relation) = parts.split_last().ok_or_else(|| unresolved(parts))?;
        let (name, mut relations) = (self.fold(name), self.relations_at(relation));
        // To PostgreSQL, the innermost relation of that name hides the others.
        relations.truncate(if self.grammar.has_row_values { 1 } else { usize::MAX });
        let column = |visible: &Rc<Visible>| Some(visible.columns[self.find(&visible.columns, &name)?].expr.enclosed());
        relations.iter().find_map(column).ok_or_else(|| unresolved(parts))
    }

    /// What `name.*` stands for.
    pub(super) fn columns_of(&self, parts: &[&Ident]) -> Result<Vec<Named>> {
        let visible = self.relations_at(parts).into_iter().next().ok_or_else(|| unresolved(parts))?;
        Ok(visible.columns.iter().filter(|column| !column.hidden).cloned().collect())
    }

    pub(super) fn whole_row(&mut self, parts: &[&Ident]) -> Result<Expr> {
        let refusal = || unresolved(parts);
        let id = self.relations_at(parts).first().and_then(|visible| visible.id);
        let id = id.filter(|_| self.grammar.has_row_values).ok_or_else(refusal)?;
        let relation = self.context.relation_mut(id);
        if let Some(table) = relation.table.filter(|table| table.columns_differ) {
            fail!(
                Unsupported,
                "the shards do not all have the same columns of {} in the same order, so its whole row has no one value; \
                 list the columns",
                table.name
            );
        }
        if relation.is_optional && relation.columns.iter().any(|column| column.label == Label::Shard) {
            return Err(unsupported("both _shard and the whole row of a table that is outer-joined"));
        }
        let shown = |column: &Column| column.name.clone().map(Label::Name);
        let labels: Vec<Label> = relation.columns.iter().map(shown).collect::<Option<_>>().ok_or_else(refusal)?;
        if !relation.is_derived || relation.is_optional {
            // A table's row has the table's own names, whatever an alias calls its columns.
            let keeps_its_names =
                relation.table.is_some() || relation.columns.iter().map(|column| &column.label).eq(&labels);
            relation.is_read_as_record = relation.is_derived;
            return keeps_its_names.then_some(Expr::Column(id.whole_row())).ok_or_else(refusal);
        }

        // Made from its columns, the row can be gathered, and does not show sort keys that are added to the table.
        let output = |(at, label): (usize, &Label)| Output { expr: Expr::Column(id.column(at)), label: label.clone() };
        let members = Select { outputs: labels.iter().enumerate().map(output).collect(), ..Select::default() };
        self.context.grow(labels.len())?;
        let columns = labels.into_iter().map(Column::labelled).collect();
        let row = self.context.register("whole", Relation::new(columns, Home::Anywhere));
        let from = vec![Leaf::derived(row, members.into()).into()];
        Ok(Expr::Subquery(Box::new(Select::of([Expr::Column(row.whole_row())], from, None).into())))
    }
}
