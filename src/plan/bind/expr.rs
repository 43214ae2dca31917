//! The expressions that the planner reasons about. The rest are special forms.

use sqlparser::ast;

use super::{Binder, identifiers, unsupported, words};
use crate::Result;
use crate::plan::text::placeholder_index;
use crate::plan::tree::*;

impl Binder<'_, '_> {
    pub(super) fn exprs(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn optional(&mut self, expr: Option<&ast::Expr>) -> Result<Option<Expr>> {
        expr.map(|expr| self.expr(expr)).transpose()
    }

    fn boxed(&mut self, expr: &ast::Expr) -> Result<Box<Expr>> {
        self.expr(expr).map(Box::new)
    }

    pub(super) fn subquery(&mut self, query: &ast::Query) -> Result<Box<Query>> {
        Ok(Box::new(self.query(query, false)?.0))
    }

    /// Chains of operators recurse here, so its frame is kept small.
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.context.grow(1)?;
        match expr {
            ast::Expr::BinaryOp { left, op, right } => {
                let (left, right) = (self.boxed(left)?, self.boxed(right)?);
                let operator = self.operator(op, [&left, &right])?;
                Ok(Expr::Binary(left, operator, right))
            }
            other => self.operand(other),
        }
    }

    fn operand(&mut self, expr: &ast::Expr) -> Result<Expr> {
        Ok(match expr {
            ast::Expr::Identifier(name) => self.bare_name(name)?,
            ast::Expr::CompoundIdentifier(parts) => self.qualified_name(&parts.iter().collect::<Vec<_>>())?,
            ast::Expr::Value(value) => self.value(value)?,
            ast::Expr::Function(call) => self.call(call)?,
            ast::Expr::Nested(inner) => match self.expr(inner)? {
                column @ Expr::Column(_) => column,
                other => Expr::Nested(Box::new(other)),
            },
            ast::Expr::UnaryOp { op, expr: operand } => {
                let prefix = match op {
                    ast::UnaryOperator::Not => Prefix::Not,
                    ast::UnaryOperator::Plus => Prefix::Plus,
                    ast::UnaryOperator::Minus => Prefix::Minus,
                    ast::UnaryOperator::PGPostfixFactorial => return Err(unsupported(expr)),
                    other => Prefix::Other(words(other)?),
                };
                Expr::Unary(prefix, self.boxed(operand)?)
            }
            ast::Expr::IsNull(operand) => Expr::IsNull { operand: self.boxed(operand)?, negated: false },
            ast::Expr::IsNotNull(operand) => Expr::IsNull { operand: self.boxed(operand)?, negated: true },
            ast::Expr::Between { expr, negated, low, high } => Expr::Between {
                operand: self.boxed(expr)?,
                negated: *negated,
                low: self.boxed(low)?,
                high: self.boxed(high)?,
            },
            ast::Expr::In { expr, target: ast::InTarget::List(items), negated, global: false } => {
                Expr::InList { operand: self.boxed(expr)?, negated: *negated, items: self.items(items)? }
            }
            ast::Expr::In { expr, target: ast::InTarget::Subquery(query), negated, global: false } => {
                Expr::InQuery { operand: self.boxed(expr)?, negated: *negated, query: self.subquery(query)? }
            }
            ast::Expr::Exists { subquery, negated } => {
                Expr::Exists { negated: *negated, query: self.subquery(subquery)? }
            }
            ast::Expr::Subquery(query) => Expr::Subquery(self.subquery(query)?),
            ast::Expr::Tuple(members) => Expr::Tuple(self.exprs(members)?),
            ast::Expr::Case { case_token: _, end_token: _, operand, conditions, else_result } => {
                let operand = self.optional(operand.as_deref())?;
                let branch = |ast::CaseWhen { condition, result }: &_| Ok([self.expr(condition)?, self.expr(result)?]);
                let branches = conditions.iter().map(branch).collect::<Result<_>>()?;
                Expr::Case(Box::new(Case { operand, branches, otherwise: self.optional(else_result.as_deref())? }))
            }
            ast::Expr::Cast {
                kind: kind @ (ast::CastKind::Cast | ast::CastKind::DoubleColon),
                expr,
                data_type,
                format: None,
            } => {
                let (target, is_postfix) = (CastType::Written(words(data_type)?), *kind == ast::CastKind::DoubleColon);
                Expr::Cast { operand: self.boxed(expr)?, target, is_postfix }
            }
            ast::Expr::Collate { expr, collation } => {
                identifiers(collation)?;
                Expr::Collate(self.boxed(expr)?, words(collation)?)
            }
            other => Expr::Special(self.special(other)?),
        })
    }

    /// Engines disagree on whether `IN ((SELECT ...))` looks among all the rows or at one.
    fn items(&mut self, items: &[ast::Expr]) -> Result<Vec<Expr>> {
        let items = self.exprs(items)?;
        match &items[..] {
            [only] if matches!(only.unnested(), Expr::Subquery(_)) => Err(unsupported("IN ((SELECT ...))")),
            _ => Ok(items),
        }
    }

    pub(super) fn value(&self, ast::ValueWithSpan { value, span: _ }: &ast::ValueWithSpan) -> Result<Expr> {
        let literal = |kind, spelling| Ok(Expr::Literal(Literal { kind, spelling, slot: None }));
        match value {
            ast::Value::Null => literal(LiteralKind::Null, "NULL".to_owned()),
            ast::Value::Boolean(truth) => literal(LiteralKind::Word, truth.to_string()),
            ast::Value::Number(digits, false) => literal(LiteralKind::Number, digits.clone()),
            // Text keeps every other kind of string from the parser.
            ast::Value::SingleQuotedString(content) => {
                let kind = if self.text.is_clock(content) { LiteralKind::Clock } else { LiteralKind::Text };
                match content.rfind('\0') {
                    None | Some(0)
                        if content.trim_start_matches('\0').parse::<usize>().is_ok() || !content.contains('\0') =>
                    {
                        literal(kind, self.text.spelling(content))
                    }
                    _ => Err(unsupported("strings side by side")),
                }
            }
            ast::Value::Placeholder(text) => {
                if let Some((slot, spelling)) = self.text.literal(text) {
                    let kind = if spelling.starts_with('\'') { LiteralKind::Text } else { LiteralKind::Number };
                    return Ok(Expr::Literal(Literal { kind, spelling: spelling.clone(), slot: Some(slot) }));
                }
                let param = placeholder_index(text).map(Expr::Param);
                param.or_else(|| self.text.list(text).map(Expr::Constants)).ok_or_else(|| unsupported(text))
            }
            other => Err(unsupported(other)),
        }
    }

    /// An AND or an `=` is one to the planner only if the engine also takes these for its operands.
    fn operator(&self, operator: &ast::BinaryOperator, operands: [&Expr; 2]) -> Result<Operator> {
        use ast::BinaryOperator::*;
        let is_misread = || operands.iter().any(|operand| self.exposes_loose_operator(operand));
        Ok(match operator {
            And if !is_misread() => Operator::And,
            Eq if !is_misread() => Operator::Eq,
            Or => Operator::Or,
            NotEq => Operator::NotEq,
            Lt => Operator::Lt,
            LtEq => Operator::LtEq,
            Gt => Operator::Gt,
            GtEq => Operator::GtEq,
            Plus => Operator::Plus,
            Minus => Operator::Minus,
            Multiply => Operator::Multiply,
            Divide => Operator::Divide,
            Assignment => return Err(unsupported("an assignment")),
            other => Operator::Other(words(other)?),
        })
    }

    /// Whether it has an operator that may bind more loosely than AND, outside all parentheses.
    fn exposes_loose_operator(&self, expr: &Expr) -> bool {
        match expr {
            // Its operands have been looked at.
            Expr::Binary(_, Operator::And | Operator::Eq, _) => false,
            Expr::Binary(_, operator, _)
                if *operator == Operator::Or
                    || operator.is_among(&["AND"])
                    || operator.is_among(self.grammar.loose_operators) =>
            {
                true
            }
            Expr::InList { operand, .. } | Expr::InQuery { operand, .. } => self.exposes_loose_operator(operand),
            Expr::Nested(_) | Expr::Call(_) | Expr::Case(_) | Expr::Tuple(_) | Expr::Cast { is_postfix: false, .. } => {
                false
            }
            Expr::Special(Special {
                construct: Construct::Extract | Construct::Rounding | Construct::Excerpt, ..
            }) => false,
            other => other.operands().any(|operand| self.exposes_loose_operator(operand)),
        }
    }
}
