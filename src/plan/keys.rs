//! Makes sort keys that an engine compares just as it sorts them, and the digest that orders rows with no key.

use sqlparser::ast::*;

use super::clauses;
use super::context::Context;
use super::order::{SortKey, ascending};
use super::tree::{self, Col, unnested};
use crate::sql::Dialect;

impl Context<'_> {
    /// Whether the keys must be stored before they are compared. `digested` is what a digest reads, if there is one.
    pub fn has_fickle_keys(&self, keys: &[Expr], digested: Option<&Vec<Expr>>) -> bool {
        let is_mixed = |col: &Col| self.class(col).is_none();
        match self.dialect {
            Dialect::MySql => digested.is_some() || !keys.iter().all(|key| self.is_firm(key)),
            Dialect::Sqlite => digested.is_some_and(|values| tree::free_columns(values).iter().any(is_mixed)),
            Dialect::Postgres | Dialect::Pinot => false,
        }
    }

    /// A table's own column, or one of the few expressions of it that orders often have and that are known to be safe.
    fn is_firm(&self, key: &Expr) -> bool {
        let class = |expr: &Expr| Col::of(expr).and_then(|col| self.class(&col));
        let is_text = |expr: &Expr| class(expr).is_some_and(|class| class.starts_with("text "));
        match unnested(key) {
            // A zero date is NULL to a condition, and not to a sort.
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => {
                class(operand).is_some_and(|class| !class.starts_with("date"))
            }
            Expr::Collate { expr, .. } => is_text(expr),
            Expr::Function(call) if matches!(self.function_name(&call.name).as_str(), "lower" | "upper") => {
                clauses::arguments(call).into_iter().all(is_text)
            }
            other => class(other).is_some(),
        }
    }

    /// A column of SQLite's UNION can hold values that its affinity would change in a comparison, though not in a sort.
    pub fn without_affinity(&self, key: &Expr, text: String) -> String {
        let is_mixed = match unnested(key) {
            Expr::Collate { expr, .. } => return self.without_affinity(expr, text),
            Expr::Subquery(_) => true,
            other => Col::of(other).is_some_and(|col| self.class(&col).is_none()),
        };
        if is_mixed && self.dialect == Dialect::Sqlite { format!("(+{text})") } else { text }
    }

    pub fn may_be_float(&self, expr: &Expr) -> bool {
        let is_float = |class: &str| class.starts_with("float");
        let mut fields = self.relations.values().flat_map(|relation| &relation.fields);
        match Col::of(expr).and_then(|col| self.class(&col)) {
            Some(class) => is_float(class),
            None => {
                expr.to_string().contains("FLOAT") || fields.any(|field| field.class.as_deref().is_some_and(is_float))
            }
        }
    }
}

/// Bytes that differ for any two different rows, whatever their types and collations. Each value comes with whether it
/// may be MySQL's FLOAT.
pub(super) fn digest_key(dialect: Dialect, mut values: Vec<(String, bool)>) -> SortKey {
    values.push(("0".to_owned(), false));
    let list = values.iter().map(|(value, _)| value.as_str()).collect::<Vec<_>>().join(", ");
    let expr = match dialect {
        Dialect::MySql => {
            // A FLOAT's own text has only six digits. Not every type can be cast: MariaDB refuses a UUID or a point.
            let hashed = |(value, may_be_float): &(String, bool)| {
                let is_number = format!("CHAR_LENGTH({value}) < 16 AND COERCIBILITY({value}) = 5");
                let digits = may_be_float.then(|| format!(", IF({is_number}, CAST({value} AS DOUBLE), '')"));
                format!("COALESCE(SHA2({value}, 224), ''){}", digits.unwrap_or_default())
            };
            format!("UNHEX(SHA2(CONCAT_WS(',', {}), 224))", values.iter().map(hashed).collect::<Vec<_>>().join(", "))
        }
        Dialect::Sqlite => format!("riffle_digest({list})"),
        Dialect::Postgres | Dialect::Pinot => format!("sha224(textsend(CAST(ROW({list}) AS text)))"),
    };
    ascending(dialect, expr, false)
}
