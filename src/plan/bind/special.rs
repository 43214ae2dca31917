//! Special forms: operands among fixed words, such as `a LIKE b` and `EXTRACT(YEAR FROM c)`.

use sqlparser::ast;

use super::{Binder, unsupported, words};
use crate::Result;
use crate::plan::tree::Construct::*;
use crate::plan::tree::*;
use crate::sql::Volatility;

fn not(negated: &bool) -> &'static str {
    if *negated { " NOT" } else { "" }
}

/// A word after a space, if there is one.
fn spaced(word: &Option<impl std::fmt::Display>) -> Result<String> {
    word.as_ref().map_or(Ok(String::new()), |word| words(format_args!(" {word}")))
}

impl Binder<'_, '_> {
    fn form(&mut self, construct: Construct, pattern: &str, operands: &[&ast::Expr]) -> Result<Special> {
        Ok(Special::of(construct, pattern, operands.iter().map(|operand| self.expr(operand)).collect::<Result<_>>()?))
    }

    pub(super) fn special(&mut self, expr: &ast::Expr) -> Result<Special> {
        use ast::Expr as E;
        match expr {
            E::IsTrue(operand) => self.form(IsTrue, "{} IS TRUE", &[operand]),
            E::IsNotTrue(operand) => self.form(Infix, "{} IS NOT TRUE", &[operand]),
            E::IsFalse(operand) => self.form(Infix, "{} IS FALSE", &[operand]),
            E::IsNotFalse(operand) => self.form(Infix, "{} IS NOT FALSE", &[operand]),
            E::IsUnknown(operand) => self.form(Infix, "{} IS UNKNOWN", &[operand]),
            E::IsNotUnknown(operand) => self.form(Infix, "{} IS NOT UNKNOWN", &[operand]),
            E::IsDistinctFrom(left, right) => self.form(Infix, "{} IS DISTINCT FROM {}", &[left, right]),
            E::IsNotDistinctFrom(left, right) => self.form(Infix, "{} IS NOT DISTINCT FROM {}", &[left, right]),
            E::IsJson { expr, kind, unique_keys, negated } => {
                let test = format!(" IS{} JSON{}{}", not(negated), spaced(kind)?, spaced(unique_keys)?);
                Ok(self.form(Infix, "{}", &[expr])?.word(test))
            }
            E::IsNormalized { expr, form, negated } => {
                Ok(self.form(Infix, "{}", &[expr])?.word(format!(" IS{}{} NORMALIZED", not(negated), spaced(form)?)))
            }
            E::Like { negated, any: false, expr, pattern, escape_char } => {
                self.matching(expr, negated, "LIKE", pattern, escape_char.as_deref())
            }
            E::ILike { negated, any: false, expr, pattern, escape_char } => {
                self.matching(expr, negated, "ILIKE", pattern, escape_char.as_deref())
            }
            E::Like { negated, any: true, expr, pattern, escape_char: None } => {
                self.quantified(expr, format!("{} LIKE ANY", not(negated)), pattern)
            }
            E::ILike { negated, any: true, expr, pattern, escape_char: None } => {
                self.quantified(expr, format!("{} ILIKE ANY", not(negated)), pattern)
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => {
                self.matching(expr, negated, "SIMILAR TO", pattern, escape_char.as_deref())
            }
            E::RLike { negated, expr, pattern, regexp } => {
                self.matching(expr, negated, if *regexp { "REGEXP" } else { "RLIKE" }, pattern, None)
            }
            E::AnyOp { left, compare_op, right, is_some: _ } => {
                self.quantified(left, format!(" {} ANY", words(compare_op)?), right)
            }
            E::AllOp { left, compare_op, right } => {
                self.quantified(left, format!(" {} ALL", words(compare_op)?), right)
            }
            E::MemberOf(ast::MemberOf { value, array }) => self.form(Infix, "{} MEMBER OF ({})", &[value, array]),
            E::AtTimeZone { timestamp, time_zone } => {
                self.form(AtTimeZone, "{} AT TIME ZONE {}", &[timestamp, time_zone])
            }
            E::Interval(interval) => self.interval(interval),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            E::Array(ast::Array { elem, named }) => {
                Ok(Special::new(Other).word(if *named { "ARRAY[" } else { "[" }).list(self.exprs(elem)?).word("]"))
            }
            E::Prefixed { prefix, value } => {
                Ok(Special::new(Charset).word(words(prefix)?).word(" ").operand(self.expr(value)?))
            }
            E::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false }) => {
                Ok(Special::new(TypedLiteral).word(words(data_type)?).word(" ").operand(self.value(value)?))
            }
            E::MatchAgainst { .. } => Err(unsupported("MATCH, whose scores depend on each shard's other rows")),
            other => self.function_like(other),
        }
    }

    /// Those that are written as calls with keywords among their arguments.
    fn function_like(&mut self, expr: &ast::Expr) -> Result<Special> {
        use ast::Expr as E;
        match expr {
            E::Convert { is_try: false, expr, data_type, charset, target_before_value: false, styles }
                if styles.is_empty() =>
            {
                let (construct, target) = match (data_type, charset) {
                    (Some(ty), Some(charset)) => (Charset, words(format_args!(", {ty} CHARACTER SET {charset})"))?),
                    (Some(ty), None) => (Other, words(format_args!(", {ty})"))?),
                    (None, Some(charset)) => (Charset, words(format_args!(" USING {charset})"))?),
                    (None, None) => return Err(unsupported("CONVERT to nothing")),
                };
                Ok(self.form(construct, "CONVERT({}", &[expr])?.word(target))
            }
            E::Extract { field, syntax: ast::ExtractSyntax::From, expr } => Ok(Special::new(Extract)
                .word(format!("EXTRACT({} FROM ", words(field)?))
                .operand(self.expr(expr)?)
                .word(")")),
            E::Ceil { expr, field: ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                self.form(Rounding, "CEIL({})", &[expr])
            }
            E::Floor { expr, field: ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                self.form(Rounding, "FLOOR({})", &[expr])
            }
            E::Position { expr, r#in } => self.form(Other, "POSITION({} IN {})", &[expr, r#in]),
            E::Substring { expr, substring_from, substring_for, special: has_commas, shorthand } => {
                let [from, length] = if *has_commas { [", ", ", "] } else { [" FROM ", " FOR "] };
                let start = self.form(Excerpt, if *shorthand { "SUBSTR({}" } else { "SUBSTRING({}" }, &[expr])?;
                let start = start.optional(from, self.optional(substring_from.as_deref())?);
                Ok(start.optional(length, self.optional(substring_for.as_deref())?).word(")"))
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let start = Special::new(Excerpt).word("TRIM(").word(spaced(trim_where)?.trim_start());
                let start = start.optional(" ", self.optional(trim_what.as_deref())?);
                let start = start.word(if trim_what.is_some() {
                    " FROM "
                } else if trim_where.is_some() {
                    " "
                } else {
                    ""
                });
                let operands = [&**expr].into_iter().chain(trim_characters.iter().flatten());
                Ok(start.list(operands.map(|operand| self.expr(operand)).collect::<Result<Vec<_>>>()?).word(")"))
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let start = self.form(Other, "OVERLAY({} PLACING {} FROM {}", &[expr, overlay_what, overlay_from])?;
                Ok(start.optional(" FOR ", self.optional(overlay_for.as_deref())?).word(")"))
            }
            other => Err(unsupported(other)),
        }
    }

    fn matching(
        &mut self,
        text: &ast::Expr,
        negated: &bool,
        test: &str,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
    ) -> Result<Special> {
        let start = self.form(Infix, &format!("{{}}{} {test} {{}}", not(negated)), &[text, pattern])?;
        Ok(start.optional(" ESCAPE ", self.optional(escape)?))
    }

    fn quantified(&mut self, left: &ast::Expr, test: String, right: &ast::Expr) -> Result<Special> {
        let (start, right) = (self.form(Infix, "{}", &[left])?.word(test), self.expr(right)?);
        Ok(start.word(" ").operand(match right.unnested() {
            Expr::Subquery(query) => Expr::Rows(query.clone()),
            array => Expr::Nested(Box::new(array.clone())),
        }))
    }

    fn interval(&mut self, interval: &ast::Interval) -> Result<Special> {
        let ast::Interval { value, leading_field, leading_precision, last_field, fractional_seconds_precision } =
            interval;
        let units = match (leading_precision, last_field, fractional_seconds_precision) {
            (None, None, None) => spaced(leading_field)?,
            (None, Some(last), None) => format!("{} TO {}", spaced(leading_field)?, words(last)?),
            (Some(digits), None, None) => format!("{} ({digits})", spaced(leading_field)?),
            (None, Some(last), Some(digits)) => format!("{} TO {} ({digits})", spaced(leading_field)?, words(last)?),
            _ => return Err(unsupported(interval)),
        };
        Ok(self.form(Infix, "INTERVAL {}", &[value])?.word(units))
    }

    /// Subscripts and fields, as in `(t.address).lines[1]`.
    fn access(&mut self, root: &ast::Expr, mut chain: &[ast::AccessExpr]) -> Result<Special> {
        // The parser reads `t.tags[1]` as the field tags of t.
        let mut name: Vec<&ast::Ident> = if let ast::Expr::Identifier(first) = root { vec![first] } else { Vec::new() };
        while let ([_, ..], [ast::AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..]) = (&name[..], chain) {
            name.push(part);
            chain = rest;
        }
        let root = if name.len() > 1 { self.qualified_name(&name)? } else { self.expr(root)? };
        // The column may come to stand for an expression, which would need the parentheses.
        let mut form = Special::new(Other).word("(").operand(root).word(")");
        for access in chain {
            form = match access {
                ast::AccessExpr::Dot(ast::Expr::Identifier(field)) if !self.may_be_call(field) => {
                    form.word(".").word(words(field)?)
                }
                ast::AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                    form.word("[").operand(self.expr(index)?).word("]")
                }
                ast::AccessExpr::Subscript(ast::Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                    let form = form.word("[").optional("", self.optional(lower_bound.as_ref())?).word(":");
                    form.optional("", self.optional(upper_bound.as_ref())?).word("]")
                }
                other => return Err(unsupported(other)),
            };
        }
        Ok(form)
    }

    /// To PostgreSQL, `(x).f` is `f(x)` if there is no such field. That matters unless `f` depends on `x` alone.
    fn may_be_call(&self, field: &ast::Ident) -> bool {
        let function = self.context.facts.catalog.functions.get(&self.fold(field));
        function.is_some_and(|found| found.aggregate || found.returns_set || found.volatility != Volatility::Pure)
    }
}
