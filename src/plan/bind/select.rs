//! One SELECT block, and the ways in which its clauses refer to its outputs.

use std::collections::HashSet;

use sqlparser::ast;

use super::query::Bound;
use super::scope::Named;
use super::{Binder, faults, identifiers, unsupported};
use crate::Result;
use crate::plan::context::is_plain_name;
use crate::plan::engine::OutputNames;
use crate::plan::tree::*;

/// Outputs as they were written, by position. Each binding of a subquery has its own relations, so two are never equal.
type Written<'q> = Vec<(usize, &'q ast::Expr)>;

impl Binder<'_, '_> {
    pub(super) fn select(&mut self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Bound> {
        let foreign = || unsupported("a clause of another dialect");
        let ast::Select {
            select_token: _,
            // These two only steer the engine's planner, and most are not allowed in a derived table.
            optimizer_hints: _,
            select_modifiers: _,
            distinct,
            top: None,
            top_before_distinct: _,
            projection,
            exclude: None,
            into: None,
            from,
            lateral_views,
            prewhere: None,
            selection,
            connect_by,
            group_by: ast::GroupByExpr::Expressions(group_by, modifiers),
            cluster_by,
            distribute_by,
            sort_by,
            having,
            named_window,
            qualify: None,
            window_before_qualify: _,
            value_table_mode: None,
            flavor: ast::SelectFlavor::Standard,
        } = select
        else {
            return Err(foreign());
        };
        if lateral_views.len() + connect_by.len() + cluster_by.len() + distribute_by.len() + sort_by.len() > 0 {
            return Err(foreign());
        }
        let with_rollup = match modifiers[..] {
            [] => false,
            [ast::GroupByWithModifier::Rollup] => true,
            _ => return Err(foreign()),
        };

        let (from, scope) = self.from(from)?;
        self.scopes.push(scope);
        let mut bound = Select { from, with_rollup, ..Select::default() };
        let (outputs, written) = self.outputs(projection)?;
        bound.outputs =
            outputs.iter().map(|output| Output { expr: output.expr.clone(), label: Label::Position(0) }).collect();
        bound.windows = named_window.iter().map(|window| self.named_window(window)).collect::<Result<_>>()?;
        if self.grammar.output_names == OutputNames::FromWhere {
            self.scope().aliases = outputs.clone();
        }
        bound.filter = self.optional(selection.as_ref())?;
        if self.grammar.output_names == OutputNames::FromGroupBy {
            self.scope().aliases = outputs.clone();
        }
        bound.group_by = group_by
            .iter()
            .map(|item| self.group_item(item, with_rollup, &outputs, &written))
            .collect::<Result<_>>()?;
        bound.distinct = match distinct {
            None | Some(ast::Distinct::All) => Distinct::No,
            Some(ast::Distinct::Distinct) => Distinct::Rows,
            Some(ast::Distinct::On(items)) => {
                Distinct::On(items.iter().map(|item| self.order_item(item, &outputs, &written)).collect::<Result<_>>()?)
            }
        };
        // An aggregate in the ORDER BY alone also makes the query a grouped one.
        bound.order_by = self.order_by(order, &outputs, &written)?;
        match having {
            Some(condition) if self.grammar.output_names == OutputNames::FromGroupBy => {
                self.having_of_outputs(&mut bound, condition)?;
            }
            _ => bound.having = self.optional(having.as_ref())?,
        }
        self.context.has_grouping_sets |= bound.has_grouping_sets();
        faults::check_having_under_window(self.context, &bound)?;
        self.scopes.pop();
        self.with_outputs(bound, outputs)
    }

    /// Expands the stars.
    fn outputs<'q>(&mut self, items: &'q [ast::SelectItem]) -> Result<(Vec<Named>, Written<'q>)> {
        let (mut outputs, mut written) = (Vec::new(), Vec::new());
        for item in items {
            let (name, expr) = match item {
                ast::SelectItem::UnnamedExpr(expr) => (self.implied_name(expr), expr),
                ast::SelectItem::ExprWithAlias { expr, alias } => (Some(self.alias(alias)?), expr),
                ast::SelectItem::Wildcard(options) if is_bare_star(options) => {
                    outputs.extend(self.scope().columns.iter().filter(|column| !column.hidden).cloned());
                    continue;
                }
                ast::SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), options)
                    if is_bare_star(options) =>
                {
                    outputs.extend(self.columns_of(&identifiers(name)?)?);
                    continue;
                }
                other => return Err(unsupported(other)),
            };
            let bound = self.expr(expr)?;
            written.extend(bound.has_subquery().then(|| (outputs.len(), unnested(expr))));
            outputs.push(Named { name, expr: bound, hidden: false });
        }
        // PostgreSQL allows none, as in `EXISTS (SELECT FROM t)`.
        outputs.extend(outputs.is_empty().then(|| Named { name: None, expr: Expr::word("true"), hidden: true }));
        Ok((outputs, written))
    }

    /// MySQL and SQLite take a string for an alias.
    fn alias(&self, alias: &ast::Ident) -> Result<String> {
        let spelling = self.text.spelling(&alias.value);
        match (alias.quote_style, spelling.chars().next()) {
            (Some('\''), Some(quote @ ('\'' | '"'))) => {
                Ok(self.grammar.fold(&spelling[1..spelling.len() - 1], Some(quote)))
            }
            (Some('\''), _) => Err(unsupported(format_args!("the alias {spelling}"))),
            _ => Ok(self.fold(alias)),
        }
    }

    /// Keeps the user's names as labels where it can, because a whole row shows them.
    pub(super) fn with_outputs(&mut self, mut select: Select, outputs: Vec<Named>) -> Result<Bound> {
        self.context.grow(outputs.len())?;
        let (mut taken, mut columns) = (HashSet::new(), Vec::new());
        // Grouped or distinct rows are put in a table, which rounds them.
        let (makes_nulls, is_stored) = (select.has_total(), select.is_grouped() || select.is_distinct());
        select.outputs.clear();
        for (at, Named { name, expr, hidden }) in outputs.into_iter().enumerate() {
            let usable = name.clone().filter(|name| is_plain_name(name) && taken.insert(name.to_lowercase()));
            let mut column = self.context.column_for(&expr, usable.map_or(Label::Position(at), Label::Name));
            column.not_null &= !makes_nulls;
            column.has_unseen_digits &= !is_stored;
            select.outputs.push(Output { expr, label: column.label.clone() });
            columns.push(Column { name, hidden, ..column });
        }
        Ok((select.into(), columns))
    }

    /// MySQL's HAVING sees only outputs and grouping columns, and needs no groups.
    fn having_of_outputs(&mut self, select: &mut Select, condition: &ast::Expr) -> Result<()> {
        let is_grouped = select.is_grouped() || self.has_aggregate(condition);
        let mut aliases = std::mem::take(&mut self.scope().aliases);
        let grouped_by =
            select.group_keys().into_iter().filter_map(|key| self.context.column(key.as_column()?)?.name.as_ref());
        let grouped_by: Vec<&String> = grouped_by.collect();
        aliases.retain(|alias| {
            !grouped_by.iter().any(|key| alias.name.as_ref().is_some_and(|name| self.is_same_name(key, name)))
        });
        // In the total rows of a ROLLUP, a grouping expression is NULL and its minimum is not.
        for alias in aliases.iter_mut().filter(|_| is_grouped && !select.has_grouping_sets()) {
            let has_aggregate = alias.expr.own_exprs().filter_map(Expr::as_call).any(Call::groups_rows);
            if alias.expr.as_column().is_none() && !has_aggregate {
                alias.expr = Call::aggregate("min", vec![alias.expr.clone()]).into();
            }
        }
        (self.scope().aliases, self.scope().aliases_first) = (aliases, true);
        let condition = self.expr(condition)?;
        match is_grouped {
            true => select.having = Some(condition),
            false => select.filter = Expr::all_of(select.filter.take().into_iter().chain([condition])),
        }
        Ok(())
    }

    pub(super) fn order_by(
        &mut self,
        items: &[ast::OrderByExpr],
        outputs: &[Named],
        written: &Written<'_>,
    ) -> Result<Vec<SortItem>> {
        items.iter().map(|item| sort_item(item, |expr| self.order_item(expr, outputs, written))).collect()
    }

    /// A bare name means an output before a column. An item that is an output becomes its position.
    fn order_item(&mut self, item: &ast::Expr, outputs: &[Named], written: &Written<'_>) -> Result<Expr> {
        if let ast::Expr::Collate { expr, collation } = item
            && self.grammar.output_names == OutputNames::FromWhere
            && let Some(at) = self.output_meant(expr, outputs)
        {
            return Ok(Expr::Collate(Box::new(outputs[at].expr.enclosed()), super::words(collation)?));
        }
        let repeated = || written.iter().find(|(_, output)| *output == unnested(item)).map(|(at, _)| *at);
        if let Some(at) = self.output_meant(item, outputs).or_else(repeated) {
            return Ok(Expr::Output(at));
        }
        let expr = self.expr(item)?;
        Ok(outputs.iter().position(|output| output.expr.unnested() == expr.unnested()).map_or(expr, Expr::Output))
    }

    fn group_item(
        &mut self,
        item: &ast::Expr,
        with_rollup: bool,
        outputs: &[Named],
        written: &Written<'_>,
    ) -> Result<GroupItem> {
        let is_rolled_up =
            with_rollup || matches!(item, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_));
        let mut keys = |members: &[ast::Expr]| -> Result<Vec<Expr>> {
            members.iter().map(|member| self.group_key(member, is_rolled_up, outputs, written)).collect()
        };
        let mut sets = |sets: &[Vec<ast::Expr>]| sets.iter().map(|set| keys(set)).collect::<Result<_>>();
        Ok(match item {
            ast::Expr::Rollup(members) => GroupItem::Rollup(sets(members)?),
            ast::Expr::Cube(members) => GroupItem::Cube(sets(members)?),
            ast::Expr::GroupingSets(members) => GroupItem::Sets(sets(members)?),
            ast::Expr::Tuple(members) => GroupItem::List(keys(members)?),
            _ => GroupItem::Key(self.group_key(item, is_rolled_up, outputs, written)?),
        })
    }

    /// A bare name means a column before an output.
    fn group_key(
        &mut self,
        key: &ast::Expr,
        is_rolled_up: bool,
        outputs: &[Named],
        written: &Written<'_>,
    ) -> Result<Expr> {
        let columns = &self.scopes[self.scopes.len() - 1].columns;
        match unnested(key) {
            ast::Expr::Identifier(name) if self.find(columns, &self.fold(name)).is_some() => self.expr(key),
            ast::Expr::Tuple(_) => Err(unsupported("grouping sets inside one another")),
            _ => Ok(match self.order_item(key, outputs, written)? {
                // Two spellings of one expression are one key to the engine, where two positions would be two.
                Expr::Output(at)
                    if is_rolled_up && self.output_meant(key, outputs).is_none() && can_repeat(&outputs[at].expr) =>
                {
                    outputs[at].expr.clone()
                }
                bound => bound,
            }),
        }
    }

    /// The output that an item names, by its position or its name.
    fn output_meant(&self, item: &ast::Expr, outputs: &[Named]) -> Option<usize> {
        let name = match unnested(item) {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span: _ }) => {
                return digits.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < outputs.len());
            }
            ast::Expr::Identifier(name) => self.fold(name),
            _ => return None,
        };
        let mut matches = (0..outputs.len()).filter(|at| self.find(&outputs[*at..=*at], &name).is_some());
        // MySQL and SQLite take an alias before a column that happens to have its name.
        let is_alias = |at: &usize| {
            let column = outputs[*at].expr.as_column().and_then(|column| self.context.column(column));
            column.is_none_or(|column| column.name != outputs[*at].name)
        };
        matches.clone().find(is_alias).or_else(|| matches.next())
    }

    /// The name that the engine gives an output with no alias, as far as a query could refer to it.
    fn implied_name(&self, expr: &ast::Expr) -> Option<String> {
        use ast::Expr::*;
        match expr {
            Identifier(name) => Some(self.fold(name)),
            CompoundIdentifier(parts) => parts.last().map(|name| self.fold(name)),
            Nested(inner) => self.implied_name(inner),
            _ if !self.grammar.has_row_values => None,
            Cast { expr, .. } | Collate { expr, .. } => self.implied_name(expr),
            Function(call) => self.function_name(&call.name).ok(),
            CompoundFieldAccess { root, access_chain } => {
                let mut fields = access_chain
                    .iter()
                    .filter_map(|access| if let ast::AccessExpr::Dot(field) = access { Some(field) } else { None });
                self.implied_name(fields.next_back().unwrap_or(root))
            }
            Case { else_result, .. } => else_result.as_ref().and_then(|expr| self.implied_name(expr)),
            Subquery(query) => match query.body.as_select()?.projection.first()? {
                ast::SelectItem::UnnamedExpr(expr) => self.implied_name(expr),
                ast::SelectItem::ExprWithAlias { alias, .. } => Some(self.fold(alias)),
                _ => None,
            },
            Extract { .. } | Substring { .. } | Floor { .. } | Ceil { .. } | Position { .. } => {
                expr.to_string().split('(').next().map(str::to_lowercase)
            }
            _ => None,
        }
    }
}

pub(super) fn sort_item(item: &ast::OrderByExpr, bind: impl FnOnce(&ast::Expr) -> Result<Expr>) -> Result<SortItem> {
    let ast::OrderByExpr { expr, options: ast::OrderByOptions { sort, nulls_first }, with_fill: None } = item else {
        return Err(unsupported(item));
    };
    let descending = match sort {
        None | Some(ast::OrderBySort::Asc) => false,
        Some(ast::OrderBySort::Desc) => true,
        Some(ast::OrderBySort::Using(operator)) => match operator.to_string().as_str() {
            "<" => false,
            ">" => true,
            other => return Err(unsupported(format_args!("ORDER BY ... USING {other}"))),
        },
    };
    Ok(SortItem { expr: bind(expr)?, descending, nulls_first: *nulls_first })
}

/// Whether an engine would know a second copy for the same expression.
fn can_repeat(expr: &Expr) -> bool {
    !expr.has_subquery() && !expr.exprs().any(|part| matches!(part, Expr::Param(_) | Expr::Constants(_)))
}

fn is_bare_star(options: &ast::WildcardAdditionalOptions) -> bool {
    matches!(
        options,
        ast::WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike: None,
            opt_exclude: None,
            opt_except: None,
            opt_replace: None,
            opt_rename: None,
            opt_alias: None,
        }
    )
}

fn unnested(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}
