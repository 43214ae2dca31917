//! Calls of functions, with their windows.

use std::ops::ControlFlow;

use sqlparser::ast::{self, Visit};

use super::select::sort_item;
use super::{Binder, identifiers, unsupported, words};
use crate::Result;
use crate::plan::tree::*;
use crate::sql::Volatility;

impl Binder<'_, '_> {
    /// As the catalog has it.
    pub(super) fn function_name(&self, name: &ast::ObjectName) -> Result<String> {
        Ok(self.grammar.function_key(identifiers(name)?.last().map(|last| self.fold(last)).unwrap_or_default()))
    }

    fn is_aggregate(&self, name: &str, argument_count: usize) -> bool {
        let is_scalar =
            self.context.engine.semantics().has_scalar_extremes && argument_count > 1 && matches!(name, "min" | "max");
        !is_scalar && self.context.facts.catalog.functions.get(name).is_some_and(|function| function.aggregate)
    }

    /// What the catalog says of a function that is given this many arguments.
    pub(super) fn callee(&self, written: &ast::ObjectName, argument_count: usize) -> Result<Call> {
        let name = self.function_name(written)?;
        let function = self.context.facts.catalog.functions.get(&name);
        let is_syntax = |known: &[&str]| known.contains(&name.as_str());
        if function.is_none() && !self.grammar.uncatalogued_calls.is_none_or(is_syntax) {
            return Err(unsupported(format_args!("{written}()")));
        }
        let clock_if = |is_clock| if is_clock { Volatility::Clock } else { Volatility::Pure };
        let volatility = match name.as_str() {
            "current_date" | "current_time" | "current_timestamp" | "localtime" | "localtimestamp" => Volatility::Clock,
            "date" | "time" | "datetime" | "julianday" | "unixepoch" | "unix_timestamp" => {
                clock_if(argument_count == 0)
            }
            "strftime" | "age" => clock_if(argument_count == 1),
            // A function that is local to a shard has been refused or declared pure, or there is only one shard.
            _ => function
                .map(|found| found.volatility)
                .filter(|found| *found != Volatility::ShardLocal)
                .unwrap_or_default(),
        };
        // Calls that differ only in letter case must be equal trees.
        let mut parts: Vec<ast::Ident> = identifiers(written)?.into_iter().cloned().collect();
        parts
            .last_mut()
            .filter(|last| last.quote_style.is_none())
            .into_iter()
            .for_each(|last| last.value.make_ascii_lowercase());
        Ok(Call {
            spelling: words(ast::ObjectName::from(parts))?,
            is_aggregate: self.is_aggregate(&name, argument_count),
            returns_set: function.is_some_and(|function| function.returns_set),
            is_user_defined: function.is_some_and(|function| function.user_defined),
            volatility,
            name,
            ..Call::default()
        })
    }

    pub(super) fn call(&mut self, written: &ast::Function) -> Result<Expr> {
        let ast::Function {
            name,
            uses_odbc_syntax: false,
            parameters: ast::FunctionArguments::None,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = written
        else {
            return Err(unsupported(written));
        };
        let list = match args {
            ast::FunctionArguments::None => None,
            ast::FunctionArguments::List(list) => Some(list),
            ast::FunctionArguments::Subquery(query) if self.function_name(name)? == "array" => {
                return Ok(Expr::Special(Special::of(
                    Construct::Other,
                    "ARRAY{}",
                    vec![Expr::Rows(self.subquery(query)?)],
                )));
            }
            ast::FunctionArguments::Subquery(_) => return Err(unsupported(written)),
        };
        let mut call = Call { is_bare: list.is_none(), ..self.callee(name, list.map_or(0, |list| list.args.len()))? };
        let groups_rows = call.is_aggregate && over.is_none();
        self.aggregates += usize::from(groups_rows);
        if let Some(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) = list {
            call.is_distinct = match duplicate_treatment {
                None | Some(ast::DuplicateTreatment::All) => false,
                Some(ast::DuplicateTreatment::Distinct) => true,
            };
            call.args = self.arguments(&call.name, args)?;
            clauses.iter().try_for_each(|clause| self.clause(&mut call, clause))?;
        }
        call.within_group = self.sort_items(within_group)?;
        call.filter = self.optional(filter.as_deref())?;
        call.null_treatment = null_treatment.map(words).transpose()?;
        call.over = match over {
            None => None,
            Some(ast::WindowType::NamedWindow(name)) => Some(Over::Named(self.window_name(name))),
            Some(ast::WindowType::WindowSpec(spec)) => Some(Over::Spec(self.window_spec(spec)?)),
        };
        self.aggregates -= usize::from(groups_rows);

        // In `x LIKE ALL (SELECT ...)`, the parser sees a call.
        if let (true, [only @ Expr::Subquery(_) | only @ Expr::Nested(_)]) =
            (call.is_among(&["all", "any", "some"]), &call.args[..])
            && matches!(only.unnested(), Expr::Subquery(_))
        {
            return Err(unsupported(written));
        }
        if groups_rows || call.name == "grouping" {
            let (columns, own) = (call.free_columns(), self.scopes.last().map_or(&[][..], |scope| &scope.ids));
            if !columns.is_empty() && !columns.iter().any(|column| own.contains(&column.relation)) {
                return Err(unsupported(format_args!(
                    "{written} in a subquery, where it aggregates the outer query's rows"
                )));
            }
        }
        Ok(call.into())
    }

    pub(super) fn arguments(&mut self, function: &str, written: &[ast::FunctionArg]) -> Result<Vec<Expr>> {
        use ast::FunctionArg::*;
        use ast::FunctionArgExpr as Arg;
        use ast::FunctionArgOperator::{Assignment, RightArrow};
        let mut args = Vec::new();
        for arg in written {
            match arg {
                Unnamed(Arg::Expr(ast::Expr::Identifier(unit)))
                    if args.is_empty() && self.grammar.keyword_first.contains(&function) =>
                {
                    args.push(Expr::word(words(unit)?));
                }
                Unnamed(Arg::Expr(expr)) => args.push(self.expr(expr)?),
                Unnamed(Arg::Wildcard) => args.push(Expr::Star),
                Unnamed(Arg::QualifiedWildcard(name)) if function == "row" => {
                    args.extend(self.columns_of(&identifiers(name)?)?.into_iter().map(|column| column.expr));
                }
                Unnamed(Arg::QualifiedWildcard(name)) => args.push(self.whole_row(&identifiers(name)?)?),
                Named { name, arg: Arg::Expr(value), operator: operator @ (RightArrow | Assignment) }
                | ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: Arg::Expr(value),
                    operator: operator @ (RightArrow | Assignment),
                } => {
                    let start = Special::new(Construct::Other).word(words(format_args!("{name} {operator} "))?);
                    args.push(Expr::Special(start.operand(self.expr(value)?)));
                }
                ExprNamed {
                    name,
                    arg: Arg::Expr(value),
                    operator: operator @ (ast::FunctionArgOperator::Colon | ast::FunctionArgOperator::Value),
                } => {
                    let operands = vec![self.expr(name)?, self.expr(value)?];
                    args.push(Expr::Special(Special::of(Construct::Other, &format!("{{}} {operator} {{}}"), operands)));
                }
                other => return Err(unsupported(other)),
            }
        }
        Ok(args)
    }

    fn clause(&mut self, call: &mut Call, clause: &ast::FunctionArgumentClause) -> Result<()> {
        use ast::FunctionArgumentClause::*;
        let before = Special::new(Construct::Other).optional("", call.options.take());
        let before = if before.operands.is_empty() { before } else { before.word(" ") };
        call.options = match clause {
            OrderBy(items) if before.operands.is_empty() => {
                call.order_by = self.sort_items(items)?;
                None
            }
            Separator(text) => Some(before.word("SEPARATOR ").operand(self.value(text)?)),
            Limit(count) => Some(before.word("LIMIT ").operand(self.expr(count)?)),
            JsonNullClause(_) | JsonReturningClause(_) => Some(before.word(words(clause)?)),
            other => return Err(unsupported(other)),
        }
        .map(Expr::Special);
        Ok(())
    }

    fn sort_items(&mut self, items: &[ast::OrderByExpr]) -> Result<Vec<SortItem>> {
        items.iter().map(|item| sort_item(item, |expr| self.expr(expr))).collect()
    }

    fn window_name(&self, name: &ast::Ident) -> String {
        self.grammar.function_key(self.fold(name))
    }

    pub(super) fn named_window(&mut self, window: &ast::NamedWindowDefinition) -> Result<(String, WindowSpec)> {
        match window {
            ast::NamedWindowDefinition(name, ast::NamedWindowExpr::WindowSpec(spec)) => {
                Ok((self.window_name(name), self.window_spec(spec)?))
            }
            other => Err(unsupported(other)),
        }
    }

    fn window_spec(&mut self, spec: &ast::WindowSpec) -> Result<WindowSpec> {
        let ast::WindowSpec { window_name, partition_by, order_by, window_frame } = spec;
        let frame = match window_frame {
            None => None,
            Some(ast::WindowFrame { units, start_bound, end_bound }) => {
                let start = Special::new(Construct::Other).word(words(units)?).word(" BETWEEN ");
                let start = self.frame_bound(start, start_bound)?.word(" AND ");
                Some(self.frame_bound(start, end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow))?)
            }
        };
        Ok(WindowSpec {
            base: window_name.as_ref().map(|name| self.window_name(name)),
            partition_by: self.exprs(partition_by)?,
            order_by: self.sort_items(order_by)?,
            frame: frame.map(Expr::Special),
        })
    }

    fn frame_bound(&mut self, frame: Special, bound: &ast::WindowFrameBound) -> Result<Special> {
        let (distance, direction) = match bound {
            ast::WindowFrameBound::CurrentRow => return Ok(frame.word("CURRENT ROW")),
            ast::WindowFrameBound::Preceding(distance) => (distance, " PRECEDING"),
            ast::WindowFrameBound::Following(distance) => (distance, " FOLLOWING"),
        };
        Ok(match self.optional(distance.as_deref())? {
            Some(distance) => frame.operand(distance).word(direction),
            None => frame.word("UNBOUNDED").word(direction),
        })
    }

    /// Whether an expression that is not yet bound aggregates rows, outside its subqueries.
    pub(super) fn has_aggregate(&self, expr: &ast::Expr) -> bool {
        struct Search<F>(F, usize);
        impl<F: Fn(&ast::Function) -> bool> ast::Visitor for Search<F> {
            type Break = ();
            fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
                self.1 += 1;
                ControlFlow::Continue(())
            }
            fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
                self.1 -= 1;
                ControlFlow::Continue(())
            }
            fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
                let is_found = self.1 == 0 && matches!(expr, ast::Expr::Function(call) if self.0(call));
                if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            }
        }
        let groups_rows = |call: &ast::Function| {
            call.over.is_none() && self.function_name(&call.name).is_ok_and(|name| self.is_aggregate(&name, 1))
        };
        expr.visit(&mut Search(groups_rows, 0)).is_break()
    }
}
