//! A SELECT's order, made total where its rows have a key, in keys that the engine compares just as it sorts them.

use crate::plan::context::{Context, Reach};
use crate::plan::engine::Comparison;
use crate::plan::tree::*;

pub struct TotalOrder {
    pub keys: Vec<SortKey>,
    /// If not, rows can still tie.
    pub unique: bool,
}

impl TotalOrder {
    pub fn exprs(&self) -> Vec<Expr> {
        self.keys.iter().map(|key| key.expr.clone()).collect()
    }
}

/// It orders nothing, and as a key a number would be read as a position.
pub fn is_constant(expr: &Expr) -> bool {
    !expr.has_subquery() && !expr.exprs().any(|expr| matches!(expr, Expr::Column(_) | Expr::Call(_) | Expr::Digest(..)))
}

impl Context<'_> {
    pub fn total_order(&self, select: &Select, reach: Reach) -> TotalOrder {
        let (grouped_by, makes_nulls) = (select.group_keys(), select.has_total());
        let key = |expr: &Expr, descending: bool, nulls_first: Option<bool>| SortKey {
            expr: expr.clone(),
            descending,
            nulls_first: nulls_first.unwrap_or(self.engine.dialect().nulls_first(descending)),
            nullable: makes_nulls || !expr.as_column().is_some_and(|column| self.is_never_null(column)),
        };
        let mut order = TotalOrder { keys: Vec::new(), unique: false };
        for item in &select.order_by {
            let expr = select.resolved(&item.expr);
            // A ROLLUP makes even a constant NULL.
            let is_rolled_up = select.has_grouping_sets() && grouped_by.contains(&expr);
            if !order.keys.iter().any(|key| key.expr == *expr) && (is_rolled_up || !is_constant(expr)) {
                order.keys.push(key(expr, item.descending, item.nulls_first));
            }
        }
        // One direction throughout lets one index serve the order.
        let descending = order.keys.last().is_some_and(|key| key.descending);
        let tie_break = self.tie_break(select, &order.exprs(), reach);
        order.keys.extend(tie_break.iter().flatten().map(|expr| key(expr, descending, None)));
        TotalOrder { unique: tie_break.is_some(), ..order }
    }

    /// The ORDER BY, for a SELECT with other outputs.
    pub fn spelled_out_order(&self, select: &Select) -> Vec<SortItem> {
        let spelled = |item: &SortItem| SortItem { expr: select.resolved(&item.expr).clone(), ..item.clone() };
        select.order_by.iter().map(spelled).filter(|item| !is_constant(&item.expr)).collect()
    }

    pub fn ascending(&self, expr: Expr, nullable: bool) -> SortKey {
        SortKey { expr, descending: false, nulls_first: self.engine.dialect().nulls_first(false), nullable }
    }

    /// Orders rows that have no key. Each value comes with the expression whose value it is.
    pub fn digest_key<'e>(&self, values: impl Iterator<Item = (Expr, &'e Expr)>) -> SortKey {
        let values = values.map(|(value, original)| (value, self.may_be_float(original)));
        let (values, floats) = values.chain([(Expr::number(0), false)]).unzip();
        self.ascending(Expr::Digest(values, floats), false)
    }

    /// Whether the keys must be stored before they are compared. `digested` is what a digest reads, if there is one.
    pub fn has_fickle_keys(&self, keys: &[Expr], digested: Option<&Vec<Expr>>) -> bool {
        let is_mixed = |column: &ColumnId| self.class(*column).is_none();
        match self.engine.semantics().comparison {
            Comparison::Coercibility => digested.is_some() || !keys.iter().all(|key| self.is_firm(key)),
            Comparison::Affinity => digested.is_some_and(|values| values.free_columns().iter().any(is_mixed)),
            Comparison::Typed => false,
        }
    }

    /// A table's own column, or one of the few expressions of it that orders often have and that are known to be safe.
    fn is_firm(&self, key: &Expr) -> bool {
        let is_text = |expr: &Expr| self.class_of(expr).is_some_and(|class| class.starts_with("text "));
        match key.unnested() {
            // A zero date is NULL to a condition, and not to a sort.
            Expr::IsNull { operand, .. } => self.class_of(operand).is_some_and(|class| !class.starts_with("date")),
            Expr::Collate(operand, _) => is_text(operand),
            Expr::Call(call) if call.is_among(&["lower", "upper"]) => call.args.iter().all(is_text),
            other => self.class_of(other).is_some(),
        }
    }

    /// `value`, which is that of `key`, in a form to compare. A column of SQLite's UNION can hold values that its
    /// affinity would change in a comparison, though not in a sort.
    pub fn without_affinity(&self, key: &Expr, value: Expr) -> Expr {
        let is_mixed = match key.unnested() {
            Expr::Collate(operand, _) => return self.without_affinity(operand, value),
            Expr::Subquery(_) => true,
            other => other.as_column().is_some_and(|column| self.class(column).is_none()),
        };
        match is_mixed && self.engine.semantics().comparison == Comparison::Affinity {
            true => Expr::Unary(Prefix::Plus, Box::new(value)).enclosed(),
            false => value,
        }
    }
}
