//! Numbers that MySQL holds, compares or sends with other digits than it shows.

use crate::plan::context::Context;
use crate::plan::tree::*;

impl Context<'_> {
    /// The column that an output makes.
    pub fn column_for(&self, output: &Expr, label: Label) -> Column {
        Column {
            ty: output.as_column().and_then(|id| self.column(id)?.ty.clone()),
            not_null: output.as_column().is_some_and(|id| self.is_never_null(id)),
            has_unseen_digits: self.has_unseen_digits(output),
            ..Column::labelled(label)
        }
    }

    /// MySQL goes on calculating with more digits of a quotient than it would send.
    pub fn has_unseen_digits(&self, expr: &Expr) -> bool {
        let outermost = expr.unnested();
        let is_rounded = outermost.is_call_of(&["round", "truncate", "ceiling"])
            || outermost.is_special(Construct::Rounding)
            || matches!(outermost, Expr::Cast { .. });
        let is_quotient = |expr: &Expr| match expr {
            Expr::Binary(_, Operator::Divide, _) => true,
            Expr::Column(id) => self.column(*id).is_some_and(|column| column.has_unseen_digits),
            _ => false,
        };
        let has_inner_mean = || expr.subqueries().any(|query| query.calls().any(|call| call.name == "avg"));
        self.engine.semantics().has_unseen_digits && !is_rounded && (expr.exprs().any(is_quotient) || has_inner_mean())
    }

    /// A column of `FLOAT(m, d)` or `DOUBLE(m, d)`, which is compared only to that many decimals.
    pub fn is_fixed_float(&self, expr: &Expr) -> bool {
        self.has_mysql_class(expr, &["float(", "double("])
    }

    /// A column of `BIT`, whose minimum and maximum claim that type and hold digits.
    pub fn is_bits(&self, expr: &Expr) -> bool {
        self.has_mysql_class(expr, &["bit("])
    }

    fn has_mysql_class(&self, expr: &Expr, prefixes: &[&str]) -> bool {
        self.engine.semantics().has_unseen_digits
            && self.class_of(expr).is_some_and(|class| prefixes.iter().any(|prefix| class.starts_with(prefix)))
    }

    /// The text of a FLOAT has only six digits. Tokens hold digests that depend on this answer.
    pub fn may_be_float(&self, expr: &Expr) -> bool {
        let is_float = |class: &str| class.starts_with("float");
        let casts = |expr: &Expr| matches!(expr, Expr::Cast { target: CastType::Written(target), .. } if target.contains("FLOAT"));
        let mut classes = self.relations.iter().flat_map(|relation| &relation.columns).filter_map(Column::class);
        self.class_of(expr).map_or_else(|| expr.exprs().any(casts) || classes.any(is_float), is_float)
    }
}
