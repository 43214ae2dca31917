//! Walks over trees.
//!
//! The callbacks are trait objects because each type of visitor compiles its own copy of the parser's whole grammar.

use std::ops::ControlFlow::{self, Continue};

use sqlparser::ast::{Expr, Query, Select, TableFactor, Visit, VisitMut, Visitor, VisitorMut};

/// Calls back for each expression, parents first, with the number of queries that lie between it and the node.
pub(super) fn walk(node: &impl Visit, mut visit: impl FnMut(&Expr, usize)) {
    let _ = node.visit(&mut Reader { on_expr: Some(&mut visit), ..Reader::default() });
}

/// Calls back for each query that is directly inside the node.
pub(super) fn subqueries(node: &impl Visit, mut visit: impl FnMut(&Query)) {
    let _ = node.visit(&mut Reader { on_query: Some(&mut visit), ..Reader::default() });
}

/// At any depth.
pub(super) fn queries(node: &impl Visit, mut visit: impl FnMut(&Query)) {
    let _ = node.visit(&mut Reader { on_any_query: Some(&mut visit), ..Reader::default() });
}

/// At any depth.
pub(super) fn selects(node: &impl Visit, mut visit: impl FnMut(&Select)) {
    let _ = node.visit(&mut Reader { on_select: Some(&mut visit), ..Reader::default() });
}

pub(super) fn factors(node: &impl Visit, mut visit: impl FnMut(&TableFactor)) {
    let _ = node.visit(&mut Reader { on_factor: Some(&mut visit), ..Reader::default() });
}

/// Like `walk`. What replaces an expression is then walked in its place.
pub(super) fn rewrite(node: &mut impl VisitMut, mut visit: impl FnMut(&mut Expr, usize)) {
    let _ = node.visit(&mut Rewriter { on_entering: Some(&mut visit), ..Rewriter::default() });
}

/// Children come first, so what replaces an expression is not walked.
pub(super) fn rewrite_upwards(node: &mut impl VisitMut, mut visit: impl FnMut(&mut Expr, usize)) {
    let _ = node.visit(&mut Rewriter { on_leaving: Some(&mut visit), ..Rewriter::default() });
}

pub(super) fn rewrite_subqueries(node: &mut impl VisitMut, mut visit: impl FnMut(&mut Query)) {
    let _ = node.visit(&mut Rewriter { on_query: Some(&mut visit), ..Rewriter::default() });
}

/// At any depth, parents first.
pub(super) fn rewrite_selects(node: &mut impl VisitMut, mut visit: impl FnMut(&mut Select)) {
    let _ = node.visit(&mut Rewriter { on_select: Some(&mut visit), ..Rewriter::default() });
}

type OnExpr<'v> = Option<&'v mut dyn FnMut(&Expr, usize)>;
type OnExprMut<'v> = Option<&'v mut dyn FnMut(&mut Expr, usize)>;

#[derive(Default)]
struct Reader<'v> {
    depth: usize,
    on_expr: OnExpr<'v>,
    on_query: Option<&'v mut dyn FnMut(&Query)>,
    on_any_query: Option<&'v mut dyn FnMut(&Query)>,
    on_select: Option<&'v mut dyn FnMut(&Select)>,
    on_factor: Option<&'v mut dyn FnMut(&TableFactor)>,
}

#[derive(Default)]
struct Rewriter<'v> {
    depth: usize,
    on_entering: OnExprMut<'v>,
    on_leaving: OnExprMut<'v>,
    on_query: Option<&'v mut dyn FnMut(&mut Query)>,
    on_select: Option<&'v mut dyn FnMut(&mut Select)>,
}

impl Visitor for Reader<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.on_any_query.iter_mut().for_each(|visit| visit(query));
        if let (Some(visit), 0) = (&mut self.on_query, self.depth) {
            visit(query);
        }
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        self.on_select.iter_mut().for_each(|visit| visit(select));
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.on_factor.iter_mut().for_each(|visit| visit(factor));
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.on_expr.iter_mut().for_each(|visit| visit(expr, self.depth));
        Continue(())
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let (Some(visit), 0) = (&mut self.on_query, self.depth) {
            visit(query);
        }
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.on_select.iter_mut().for_each(|visit| visit(select));
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.on_entering.iter_mut().for_each(|visit| visit(expr, self.depth));
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.on_leaving.iter_mut().for_each(|visit| visit(expr, self.depth));
        Continue(())
    }
}
