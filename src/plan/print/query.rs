//! Prints queries and their FROM clauses.

use std::sync::Arc;

use super::Printer;
use crate::plan::engine::{NoLimit, Supply, TableFunctions};
use crate::plan::template::{Piece, TableName, sql};
use crate::plan::tree::*;

impl Printer<'_, '_> {
    pub(super) fn subquery(&mut self, query: &Query) -> &mut Self {
        self.put("(").query(query).put(")")
    }

    fn query(&mut self, Query { with, body, limit }: &Query) -> &mut Self {
        let opening = if with.iter().any(|cte| cte.is_recursive) { "WITH RECURSIVE " } else { "WITH " };
        // Read once, a random CTE would otherwise be merged into a subquery that runs for each row.
        let can_fence = self.context.engine.execution().supply != Supply::TablesOrLiterals;
        self.list(opening, with, |printer, Cte { id, query, is_recursive, is_materialized: _ }| {
            printer
                .put(format!("riffle_cte_{id} AS "))
                .put_if(can_fence && !is_recursive, "MATERIALIZED ")
                .subquery(query);
        });
        self.put_if(!with.is_empty(), " ");
        match body {
            Body::Select(select) => self.select(select),
            Body::Nested(inner) => self.subquery(inner),
            Body::Set(left, SetOperator { kind, is_all }, right) => {
                let operator = match kind {
                    SetKind::Union => " UNION ",
                    SetKind::Intersect => " INTERSECT ",
                    SetKind::Except => " EXCEPT ",
                };
                self.query(left).put(operator).put_if(*is_all, "ALL ").query(right)
            }
            Body::Values(rows) => self.put("VALUES ").tuples(rows),
        };
        limit.iter().for_each(|limit| self.limit(limit));
        self
    }

    fn tuples(&mut self, tuples: &[Vec<Expr>]) -> &mut Self {
        self.list("", tuples, |printer, members| _ = printer.put("(").exprs("", members).put(")"))
    }

    fn limit(&mut self, Limit { count, offset, with_ties }: &Limit) {
        let no_limit = self.context.engine.grammar().no_limit;
        if *with_ties {
            // PostgreSQL takes only a literal or a parenthesis there, and MariaDB no parenthesis.
            let enclosed = |amount: &Option<Expr>| {
                amount.as_ref().map(|amount| if no_limit == NoLimit::Null { amount.enclosed() } else { amount.clone() })
            };
            self.exprs(" OFFSET ", &enclosed(offset)).put_if(offset.is_some(), " ROWS");
            self.exprs(" FETCH FIRST ", &enclosed(count)).put(" ROWS WITH TIES");
        } else {
            let all = (count.is_none() && no_limit != NoLimit::Null).then(|| Expr::number(i64::MAX));
            self.exprs(" LIMIT ", count.iter().chain(&all)).exprs(" OFFSET ", offset);
        }
    }

    fn select(&mut self, select: &Select) -> &mut Self {
        let Select { distinct, outputs, from, filter, group_by: _, with_rollup: _, having: _, windows, order_by } =
            select;
        match distinct {
            Distinct::No => self.put("SELECT "),
            Distinct::Rows => self.put("SELECT DISTINCT "),
            Distinct::On(items) => self.put("SELECT DISTINCT ON (").exprs("", items).put(") "),
        };
        let context = self.context;
        self.list("", outputs, |printer, Output { expr, label }| {
            _ = printer.expr(expr).put(" AS ").put(context.label_text(label))
        });
        self.from(" FROM ", from).exprs(" WHERE ", filter).grouping(select);
        self.list(" WINDOW ", windows, |printer, (name, spec)| _ = printer.name(name).put(" AS ").window(spec));
        self.sort_items(" ORDER BY ", order_by)
    }

    /// GROUP BY and HAVING.
    pub(super) fn grouping(&mut self, select: &Select) -> &mut Self {
        self.list(" GROUP BY ", &select.group_by, |printer, item| {
            match item {
                GroupItem::Key(key) => printer.expr(key),
                GroupItem::List(keys) => printer.put("(").exprs("", keys).put(")"),
                GroupItem::Rollup(sets) => printer.put("ROLLUP (").tuples(sets).put(")"),
                GroupItem::Cube(sets) => printer.put("CUBE (").tuples(sets).put(")"),
                GroupItem::Sets(sets) => printer.put("GROUPING SETS (").tuples(sets).put(")"),
            };
        });
        self.put_if(select.with_rollup, " WITH ROLLUP").exprs(" HAVING ", &select.having)
    }

    pub(super) fn from(&mut self, opening: &str, from: &[Chain]) -> &mut Self {
        self.list(opening, from, Self::chain)
    }

    fn chain(&mut self, Chain { first, joins }: &Chain) {
        self.item(first);
        for Join { kind, item, on } in joins {
            self.put(match kind {
                JoinKind::Inner => " JOIN ",
                JoinKind::Cross => " CROSS JOIN ",
                JoinKind::Straight => " STRAIGHT_JOIN ",
                JoinKind::Left => " LEFT JOIN ",
                JoinKind::Right => " RIGHT JOIN ",
                JoinKind::Full => " FULL JOIN ",
            });
            self.item(item);
            self.exprs(" ON ", on);
        }
    }

    fn item(&mut self, item: &Item) {
        match item {
            Item::Leaf(leaf) => self.leaf(leaf),
            Item::Nested(chain) if chain.joins.is_empty() => self.chain(chain),
            Item::Nested(chain) => {
                self.put("(").chain(chain);
                self.put(")");
            }
        }
    }

    fn leaf(&mut self, Leaf { relation: id, source }: &Leaf) {
        let context = self.context;
        let relation = context.relation(*id);
        match source {
            Source::Table { name, is_only, partitions, hints, sample } => {
                let table = TableName::of(name.clone(), relation.table.expect("a table's relation has it"));
                // Where an outer join finds no row, the name of its shard is NULL too.
                let shows_shard =
                    relation.is_optional && relation.columns.iter().any(|column| column.label == Label::Shard);
                self.list(
                    "(SELECT ",
                    relation.columns.iter().filter(|_| shows_shard),
                    |printer, Column { label, .. }| {
                        printer
                            .put((*label == Label::Shard).then(|| sql!("{} AS ", Piece::Shard)))
                            .put(context.label_text(label));
                    },
                );
                self.put_if(shows_shard, " FROM ");
                self.put_if(*is_only, "ONLY ").put(Piece::Table(Arc::new(table))).put(partitions);
                self.put(" AS ").alias(*id).put(hints).exprs("", sample);
                if shows_shard {
                    self.put(") AS ").alias(*id);
                }
            }
            Source::Derived { query, is_lateral } => {
                _ = self.put_if(*is_lateral, "LATERAL ").subquery(query).put(" AS ").alias(*id)
            }
            Source::Function { call, is_lateral, with_ordinality, column_types } => {
                self.put_if(*is_lateral, "LATERAL ")
                    .expr(call)
                    .put_if(*with_ordinality, " WITH ORDINALITY")
                    .put(" AS ")
                    .alias(*id);
                if context.engine.grammar().table_functions == TableFunctions::Catalogued {
                    self.list(" (", relation.columns.iter().enumerate(), |printer, (at, column)| {
                        printer
                            .put(context.label_text(&column.label))
                            .put_if(at < column_types.len(), " ")
                            .put(column_types.get(at));
                    });
                    self.put(")");
                }
            }
            Source::Cte(cte) => _ = self.put(format!("riffle_cte_{cte} AS ")).alias(*id),
            Source::Exchange(fragment) => _ = self.put(Piece::Rows(*fragment)).put(" AS ").alias(*id),
        }
    }
}
