//! The only code that writes SQL: once for a plan, as templates, and from those for each request, as statements.

mod audience;
mod coercion;
mod comparison;
mod coordinator;
mod expr;
mod fragment;
mod gather;
mod inputs;
mod ordered;
mod predicate;
mod probe;
mod query;
mod routing;
mod rows;
mod span;
mod supply;
mod tally;
mod united;
mod verbatim;

pub use audience::Audience;
pub use coordinator::Coordinator;
pub use fragment::{Fetch, Fragment};
pub(super) use gather::Given;
pub use gather::{Gather, Scattered};
pub use inputs::{Inputs, Scalar};
pub use predicate::Gap;
pub use routing::{Routing, RoutingKey};
pub use rows::{Reading, Rows};
pub use span::{Fit, Span};
pub use tally::{Tallied, Tally};
pub use verbatim::{Shadow, Verbatim};

use super::context::Context;
use super::engine::Form;
use super::template::{Splice, Sql, sql};
use super::tree::SortKey;
use crate::sql::{Dialect, column_name};

/// The outputs to fetch, by index, and the form of each.
pub type Selection = Vec<(usize, Form)>;

/// Writes a tree as a template.
struct Printer<'p, 'a> {
    context: &'p Context<'a>,
    out: Sql,
}

impl<'p, 'a> Printer<'p, 'a> {
    fn print(context: &'p Context<'a>, write: impl FnOnce(&mut Self)) -> Sql {
        let mut printer = Self { context, out: Sql::default() };
        write(&mut printer);
        printer.out
    }

    fn put(&mut self, more: impl Splice) -> &mut Self {
        self.out.push(more);
        self
    }

    fn put_if(&mut self, condition: bool, more: &str) -> &mut Self {
        self.put(if condition { more } else { "" })
    }

    fn name(&mut self, name: &str) -> &mut Self {
        self.put(self.context.engine.dialect().quote(name))
    }

    /// Writes `opening` and the items, unless there are none.
    fn list<T>(
        &mut self,
        opening: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        for (at, item) in items.into_iter().enumerate() {
            self.put(if at == 0 { opening } else { ", " });
            write(self, item);
        }
        self
    }
}

fn order_list(dialect: Dialect, keys: &[SortKey<Sql>]) -> Sql {
    let item = |key: &SortKey<Sql>| {
        let nulls = match key.nulls_first {
            first if first == dialect.nulls_first(key.descending) => "",
            true => " NULLS FIRST",
            false => " NULLS LAST",
        };
        sql!("{}{}{}", key.expr, if key.descending { " DESC" } else { "" }, nulls)
    };
    Sql::list(keys.iter().map(item))
}

fn order_clause(dialect: Dialect, keys: &[SortKey<Sql>]) -> Option<Sql> {
    (!keys.is_empty()).then(|| sql!(" ORDER BY {}", order_list(dialect, keys)))
}

/// A select list whose columns have Riffle's own names.
fn select_list(exprs: impl IntoIterator<Item = impl Splice>) -> Sql {
    Sql::list(exprs.into_iter().enumerate().map(|(index, expr)| sql!("{} AS {}", expr, column_name(index))))
}

fn column(index: usize) -> Sql {
    sql!("{}", column_name(index))
}

fn column_list(count: usize) -> Sql {
    Sql::list((0..count).map(column_name))
}
