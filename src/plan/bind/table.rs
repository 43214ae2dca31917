//! One item of a FROM clause: a table, a view or a derived table.

use sqlparser::ast;

use super::scope::Scope;
use super::{Binder, unsupported, words};
use crate::error::fail;
use crate::plan::properties::{Distribution, Verdict, is_random};
use crate::plan::tree::*;
use crate::sql::{Name, Table, TableKind};
use crate::{ErrorKind, Result};

pub(super) struct Alias {
    pub name: String,
    pub columns: Vec<String>,
    /// Given only for a function that returns records.
    pub types: Vec<String>,
}

/// An item before its alias is applied.
pub(super) struct Found<'a> {
    pub name: String,
    pub schema: Option<String>,
    pub source: Source,
    pub relation: Relation<'a>,
}

impl Found<'_> {
    fn derived(name: String, (query, columns): (Query, Vec<Column>), is_lateral: bool) -> Self {
        let relation = Relation { is_derived: true, ..Relation::new(columns, Home::Anywhere) };
        Self { name, schema: None, source: Source::Derived { query: Box::new(query), is_lateral }, relation }
    }
}

impl<'a> Binder<'_, 'a> {
    pub(super) fn leaf(&mut self, factor: &ast::TableFactor, before: &Scope) -> Result<(Leaf, Scope)> {
        let (found, alias) = match factor {
            ast::TableFactor::Table {
                name,
                alias,
                args: None,
                with_hints,
                version: None,
                with_ordinality: false,
                partitions,
                json_path: None,
                sample,
                index_directives,
                inheritance,
            } if with_hints.is_empty() => {
                let is_only = match inheritance {
                    None | Some(ast::TableInheritance::IncludeDescendants) => false,
                    Some(ast::TableInheritance::Only { parenthesized: _ }) => true,
                };
                let listed = partitions.iter().map(words).collect::<Result<Vec<_>>>()?.join(", ");
                let partitions = if listed.is_empty() { listed } else { format!(" PARTITION ({listed})") };
                let hints =
                    index_directives.iter().map(|hint| words(format_args!(" {hint}"))).collect::<Result<_>>()?;
                let sample = sample.as_ref().map(|sample| self.sample(sample)).transpose()?;
                let name = super::table_name(self.grammar, name)?;
                (self.named(name, |name| Source::Table { name, is_only, partitions, hints, sample })?, alias)
            }
            ast::TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let visible = if *lateral { before.clone() } else { Scope::default() };
                let (bound, _) = self.within(visible, |binder| binder.query(subquery, false))?;
                (Found::derived(String::new(), bound, *lateral), alias)
            }
            other => return self.table_function(other, before),
        };
        let alias = self.table_alias(alias)?;
        self.register(found, alias)
    }

    pub(super) fn table_alias(&self, alias: &Option<ast::TableAlias>) -> Result<Option<Alias>> {
        let (name, columns) = match alias {
            None => return Ok(None),
            Some(ast::TableAlias { explicit: _, name, columns, at: None }) => (name, columns),
            Some(other) => return Err(unsupported(other)),
        };
        let mut alias = Alias { name: self.fold(name), columns: Vec::new(), types: Vec::new() };
        for ast::TableAliasColumnDef { name, data_type } in columns {
            alias.columns.push(self.fold(name));
            alias.types.extend(data_type.as_ref().map(words).transpose()?);
        }
        Ok(Some(alias))
    }

    pub(super) fn register(&mut self, mut found: Found<'a>, alias: Option<Alias>) -> Result<(Leaf, Scope)> {
        if let Some(Alias { name, columns, types: _ }) = alias {
            found.relation.columns.iter_mut().zip(columns).for_each(|(column, name)| column.name = Some(name));
            found.schema.take_if(|_| self.grammar.alias_hides_schema);
            found.name = name;
        }
        self.context.grow(1 + found.relation.columns.len() / 16)?;
        let relation = self.context.register(&found.name, found.relation);
        Ok((Leaf { relation, source: found.source }, self.scope_of(found.name, found.schema, relation)))
    }

    fn sample(&mut self, sample: &ast::TableSampleKind) -> Result<Expr> {
        let ast::TableSampleKind::AfterTableAlias(sample) = sample else {
            return Err(unsupported("TABLESAMPLE there"));
        };
        let ast::TableSample {
            modifier: ast::TableSampleModifier::TableSample,
            name: Some(method),
            quantity: Some(ast::TableSampleQuantity { parenthesized: true, value, unit: None }),
            seed,
            bucket: None,
            offset: None,
        } = &**sample
        else {
            return Err(unsupported(sample));
        };
        let start = Special::new(Construct::Other).word(format!(" TABLESAMPLE {method} (")).operand(self.expr(value)?);
        let seed = seed.as_ref().map(|ast::TableSampleSeed { modifier: _, value }| self.value(value)).transpose()?;
        Ok(Expr::Special(start.optional(") REPEATABLE (", seed).word(")")))
    }

    fn named(&mut self, name: Name, source: impl FnOnce(Name) -> Source) -> Result<Found<'a>> {
        if name.schema.is_none()
            && let Some(found) = self.read_cte(&name.name)?
        {
            return Ok(found);
        }
        let facts = self.context.facts;
        let table = facts.catalog.tables.get(&name).ok_or_else(|| unsupported(format_args!("the table {name}")))?;
        let mut is_whole = facts.is_whole(table);
        let mut keys = if is_whole { Vec::new() } else { facts.layout.distribution_columns(table)? };
        let schema = Some(table.schema.clone());
        match &table.kind {
            TableKind::View(definition) if !is_whole && !table.is_sealed => {
                return Ok(Found { schema, ..Found::derived(name.name, self.view(table, definition)?, false) });
            }
            TableKind::View(definition) if !is_whole && keys.is_empty() => {
                is_whole = matches!(self.sealed_view(table, definition)?, Distribution::Replicated);
            }
            TableKind::System if !is_whole => {
                fail!(Unsupported, "{name} describes one shard, so it cannot be read together with sharded tables")
            }
            TableKind::Opaque(what) if !is_whole && keys.is_empty() => fail!(
                Unsupported,
                "{name} is {what}, so Riffle cannot tell how its rows are distributed; \
                 set riffle.table.{name}.shardKey or riffle.table.{name}.replicated"
            ),
            TableKind::Table | TableKind::View(_) | TableKind::System | TableKind::Opaque(_) => {}
        }
        self.check_policies(table)?;
        let written_schema = name.schema.filter(|_| self.grammar.keeps_written_schema);
        let printed =
            Name { schema: written_schema.or_else(|| table.name.schema.clone()), name: table.name.name.clone() };
        let mut columns: Vec<Column> = table.columns.iter().map(Column::of_table).collect();
        let is_on_one_shard =
            !facts.layout.is_replicated(table) && !table.is_shared && (!is_whole || !facts.is_sharded);
        let has_own = table.columns.iter().any(|column| self.is_same_name(&column.name, SHARD_COLUMN));
        if is_on_one_shard && !has_own && self.within.is_empty() && self.text.has_word(SHARD_COLUMN) {
            keys.push((columns.len(), SHARD_COLUMN.to_owned()));
            columns.push(Column::shard());
        }
        let home = if is_whole { Home::Anywhere } else { Home::Sharded(keys) };
        let relation = Relation { table: Some(table), ..Relation::new(columns, home) };
        Ok(Found { name: name.name, schema, source: source(printed), relation })
    }

    fn view(&mut self, view: &'a Table, definition: &str) -> Result<(Query, Vec<Column>)> {
        let in_view = |error: crate::Error| error.at(format_args!("in the view {}", view.name));
        let is_outermost = self.within.is_empty();
        let (query, mut columns) =
            self.definition(view, definition).map_err(|error| if is_outermost { in_view(error) } else { error })?;
        columns.iter_mut().zip(&view.columns).for_each(|(column, declared)| column.name = Some(declared.name.clone()));
        Ok((query, columns))
    }

    /// Such a view is read by its name, so the shards must be able to answer its definition just as it stands.
    fn sealed_view(&mut self, view: &'a Table, definition: &str) -> Result<Distribution> {
        let (query, _) = self.view(view, definition)?;
        self.distribution_as_written(query)?.map_err(|reason| {
            ErrorKind::Unsupported.error(format_args!(
                "Riffle cannot take the view {name} apart, because it reads with its owner's rights, and cannot read it \
                 from each shard, because {reason}; let the role read its tables and make it security_invoker, or set \
                 riffle.table.{name}.shardKey if each of its rows comes from one shard",
                name = view.name
            ))
        })
    }

    /// Each shard applies a row-security policy to its own rows, and can see only its own rows of other tables.
    fn check_policies(&mut self, table: &'a Table) -> Result<()> {
        let is_being_checked = self.within.iter().any(|outer| outer.name == table.name);
        // Such a view reads as its owner, to whom other policies apply.
        let is_under_sealed_view = self.within.iter().any(|outer| outer.is_sealed);
        let policies = table.policies.iter().filter(|policy| policy.applies || is_under_sealed_view);
        for policy in policies.filter(|_| self.context.facts.is_sharded && !is_being_checked).collect::<Vec<_>>() {
            let in_policy = |error: crate::Error| error.at(format_args!("in a row-security policy of {}", table.name));
            let (query, _) = self.definition(table, &policy.query).map_err(in_policy)?;
            if let Err(reason) = self.distribution_as_written(query)? {
                fail!(
                    Unsupported,
                    "a shard cannot apply the row-security policy of {} by itself, because {reason}",
                    table.name
                );
            }
        }
        Ok(())
    }

    /// For a definition that the shards run as it is, and so with none of the tie-breaks that Riffle would add.
    fn distribution_as_written(&mut self, mut query: Query) -> Result<Verdict<Distribution>> {
        self.context.copy_ctes(&mut query, &|_, _, _, _| true)?;
        let picks_rows = |query: &Query| {
            query.limit.is_some() || query.select().is_some_and(|select| matches!(select.distinct, Distinct::On(_)))
        };
        Ok(match () {
            () if query.queries().any(picks_rows) => Err("it has a LIMIT, OFFSET or DISTINCT ON"),
            () if is_random(&query) => Err("it is random"),
            () => self.context.subquery_distribution(&query, &[]),
        })
    }
}
