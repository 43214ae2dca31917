//! Prints expressions, with the parentheses that the tree has and no others.

use super::Printer;
use crate::plan::template::{Piece, Sql};
use crate::plan::tree::*;

fn not(negated: &bool) -> &'static str {
    if *negated { "NOT " } else { "" }
}

impl Printer<'_, '_> {
    pub(super) fn exprs<'e>(&mut self, opening: &str, exprs: impl IntoIterator<Item = &'e Expr>) -> &mut Self {
        self.list(opening, exprs, |printer, expr| _ = printer.expr(expr))
    }

    pub(super) fn expr(&mut self, expr: &Expr) -> &mut Self {
        match expr {
            Expr::Column(id) => self.column(*id),
            Expr::Output(at) => self.put((at + 1).to_string()),
            Expr::Literal(Literal { slot: Some(slot), .. }) => self.put(Piece::Literal(*slot)),
            Expr::Literal(Literal { kind: _, spelling, slot: None }) => self.put(spelling),
            Expr::Param(index) => self.put(Piece::Param(*index)),
            Expr::Constants(chunks) => self.put(of_chunks(chunks)),
            Expr::Total => self.put(Piece::Total),
            Expr::Scalar(index) => self.put(Piece::Scalar(*index)),
            Expr::Star => self.put("*"),
            Expr::Nested(inner) => self.put("(").expr(inner).put(")"),
            Expr::Unary(prefix, operand) => {
                let spelling = match prefix {
                    Prefix::Not => "NOT",
                    Prefix::Plus => "+",
                    Prefix::Minus => "-",
                    Prefix::Other(spelling) => spelling,
                };
                // Two signs side by side could be another operator, or a comment.
                let needs_space = !matches!(prefix, Prefix::Plus | Prefix::Minus)
                    || !matches!(**operand, Expr::Column(_) | Expr::Literal(_) | Expr::Nested(_));
                self.put(spelling).put_if(needs_space, " ").expr(operand)
            }
            Expr::Binary(left, operator, right) => {
                self.expr(left).put(" ").put(spelling(operator)).put(" ").expr(right)
            }
            Expr::IsNull { operand, negated } => self.expr(operand).put(" IS ").put(not(negated)).put("NULL"),
            Expr::Between { operand, negated, low, high } => {
                self.expr(operand).put(" ").put(not(negated)).put("BETWEEN ").expr(low).put(" AND ").expr(high)
            }
            Expr::InList { operand, negated, items } => {
                self.expr(operand).put(" ").put(not(negated)).put("IN (").exprs("", items).put(")")
            }
            Expr::InQuery { operand, negated, query } => {
                self.expr(operand).put(" ").put(not(negated)).put("IN ").subquery(query)
            }
            Expr::Exists { negated, query } => self.put(not(negated)).put("EXISTS ").subquery(query),
            Expr::Subquery(query) | Expr::Rows(query) => self.subquery(query),
            Expr::Tuple(members) => self.put("(").exprs("", members).put(")"),
            Expr::Case(case) => self.case(case),
            Expr::Cast { operand, target, is_postfix: true } => self.expr(operand).put("::").cast_type(target),
            Expr::Cast { operand, target, is_postfix: false } => {
                self.put("CAST(").expr(operand).put(" AS ").cast_type(target).put(")")
            }
            Expr::Collate(operand, collation) => self.expr(operand).put(" COLLATE ").put(collation),
            Expr::Call(call) => self.call(call),
            Expr::Special(Special { construct: _, words, operands }) => {
                words.iter().zip(operands).for_each(|(word, operand)| _ = self.put(word).expr(operand));
                self.put(words.last())
            }
            Expr::Digest(values, floats) => {
                let printed = values.iter().map(|value| Self::print(self.context, |printer| _ = printer.expr(value)));
                let digest = self.context.engine.digest(&printed.zip(floats.iter().copied()).collect::<Vec<_>>());
                self.put(digest)
            }
        }
    }

    fn column(&mut self, id: ColumnId) -> &mut Self {
        let context = self.context;
        match context.column(id) {
            Some(column) if column.label == Label::Shard && !context.relation(id.relation).is_optional => {
                self.put(Piece::Shard)
            }
            Some(column) => self.alias(id.relation).put(".").put(context.label_text(&column.label)),
            // In a select list, a bare `t.*` would expand.
            None if id.is_whole_row() => self.put("coalesce(").alias(id.relation).put(".*)"),
            None => unreachable!("{id:?} is not a column of its relation"),
        }
    }

    /// Riffle's own need no quotes.
    pub(super) fn alias(&mut self, relation: RelationId) -> &mut Self {
        let alias = &self.context.relation(relation).alias;
        if alias.starts_with("riffle_") { self.put(alias) } else { self.name(alias) }
    }

    fn cast_type(&mut self, target: &CastType) -> &mut Self {
        match *target {
            CastType::Written(ref name) => self.put(name),
            CastType::Of { fragment, column } => self.put(Piece::TypeOf { fragment, column }),
        }
    }

    fn case(&mut self, Case { operand, branches, otherwise }: &Case) -> &mut Self {
        self.put("CASE").exprs(" ", operand);
        branches.iter().for_each(|[when, then]| _ = self.put(" WHEN ").expr(when).put(" THEN ").expr(then));
        self.exprs(" ELSE ", otherwise).put(" END")
    }

    fn call(&mut self, call: &Call) -> &mut Self {
        let Call {
            name: _,
            is_aggregate: _,
            returns_set: _,
            is_user_defined: _,
            volatility: _,
            spelling,
            is_bare,
            is_distinct,
            args,
            order_by,
            options,
            within_group,
            filter,
            null_treatment,
            over,
        } = call;
        self.put(spelling).put_if(!is_bare, "(").put_if(*is_distinct, "DISTINCT ").exprs("", args);
        self.sort_items(" ORDER BY ", order_by).exprs(" ", options).put_if(!is_bare, ")");
        self.sort_items(" WITHIN GROUP (ORDER BY ", within_group).put_if(!within_group.is_empty(), ")");
        self.exprs(" FILTER (WHERE ", filter).put_if(filter.is_some(), ")");
        self.put_if(null_treatment.is_some(), " ").put(null_treatment);
        match over {
            None => self,
            Some(Over::Named(name)) => self.put(" OVER ").name(name),
            Some(Over::Spec(spec)) => self.put(" OVER ").window(spec),
        }
    }

    pub(super) fn window(&mut self, WindowSpec { base, partition_by, order_by, frame }: &WindowSpec) -> &mut Self {
        self.put("(").list("", base, |printer, name| _ = printer.name(name));
        let starts = base.is_none();
        self.exprs(if starts { "PARTITION BY " } else { " PARTITION BY " }, partition_by);
        let starts = starts && partition_by.is_empty();
        self.sort_items(if starts { "ORDER BY " } else { " ORDER BY " }, order_by);
        self.exprs(if starts && order_by.is_empty() { "" } else { " " }, frame).put(")")
    }

    pub(super) fn sort_items(&mut self, opening: &str, items: &[SortItem]) -> &mut Self {
        self.list(opening, items, |printer, SortItem { expr, descending, nulls_first }| {
            let nulls = nulls_first.map(|first| if first { " NULLS FIRST" } else { " NULLS LAST" });
            printer.expr(expr).put_if(*descending, " DESC").put(nulls);
        })
    }
}

pub(super) fn of_chunks(chunks: &[Chunk]) -> Sql {
    let piece = |chunk: &Chunk| match chunk {
        Chunk::Text(text) => Piece::Text(text.clone()),
        Chunk::Param(index) => Piece::Param(*index),
    };
    Sql::join(chunks.iter().map(piece), "")
}

fn spelling(operator: &Operator) -> &str {
    match operator {
        Operator::And => "AND",
        Operator::Or => "OR",
        Operator::Eq => "=",
        Operator::NotEq => "<>",
        Operator::Lt => "<",
        Operator::LtEq => "<=",
        Operator::Gt => ">",
        Operator::GtEq => ">=",
        Operator::Plus => "+",
        Operator::Minus => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
        Operator::Other(spelling) => spelling,
    }
}
