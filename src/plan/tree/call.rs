//! Calls of functions, aggregates and window functions.

use super::{Expr, SortItem};
use crate::sql::Volatility;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// As the catalog has it.
    pub name: String,
    /// With its schema and quotes, if it was written so.
    pub spelling: String,
    /// It aggregates rows, unless it has a window.
    pub is_aggregate: bool,
    pub returns_set: bool,
    pub is_user_defined: bool,
    pub volatility: Volatility,
    /// It is written with no parentheses, as `current_date` is.
    pub is_bare: bool,
    pub is_distinct: bool,
    pub args: Vec<Expr>,
    pub order_by: Vec<SortItem>,
    /// Words before the closing parenthesis, such as `SEPARATOR ','`.
    pub options: Option<Expr>,
    pub within_group: Vec<SortItem>,
    pub filter: Option<Expr>,
    /// `IGNORE NULLS` or `RESPECT NULLS`.
    pub null_treatment: Option<String>,
    pub over: Option<Over>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Over {
    Named(String),
    Spec(WindowSpec),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WindowSpec {
    /// The named window that it builds on.
    pub base: Option<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortItem>,
    pub frame: Option<Expr>,
}

impl Call {
    /// A built-in function of its arguments alone.
    pub fn scalar(name: &str, args: Vec<Expr>) -> Self {
        Self { name: name.to_owned(), spelling: name.to_owned(), args, ..Self::default() }
    }

    pub fn aggregate(name: &str, args: Vec<Expr>) -> Self {
        Self { is_aggregate: true, ..Self::scalar(name, args) }
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self { name: name.to_owned(), spelling: name.to_owned(), ..self.clone() }
    }

    pub fn is_among(&self, names: &[&str]) -> bool {
        names.contains(&self.name.as_str())
    }

    /// Whether it makes one value of a group's rows.
    pub fn groups_rows(&self) -> bool {
        self.is_aggregate && self.over.is_none()
    }

    /// Whether it is `count(*)`, in any spelling.
    pub fn counts_every_row(&self) -> bool {
        let counts_all = match &self.args[..] {
            [] | [Expr::Star] => true,
            [only] => *only == Expr::number(1),
            _ => false,
        };
        self.name == "count" && counts_all && !self.is_user_defined && !self.is_distinct && self.filter.is_none()
    }
}

impl Over {
    /// Whether it is `OVER ()`.
    pub fn is_empty(&self) -> bool {
        *self == Self::Spec(WindowSpec::default())
    }
}

impl From<Call> for Expr {
    fn from(call: Call) -> Self {
        Self::Call(Box::new(call))
    }
}
