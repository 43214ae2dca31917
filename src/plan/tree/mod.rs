//! Riffle's own types for a query.
//!
//! Every relation has an id, and a column is a place in a relation, so a column means the same wherever it appears and
//! equal expressions are equal trees. No node holds a table's name or a query as text: what a tree reads is its leaves.

mod amounts;
mod call;
mod exchange;
mod expr;
mod from;
mod query;
mod relation;
mod walk;

pub use amounts::{Amount, Amounts, Window};
pub use call::{Call, Over, WindowSpec};
pub use exchange::{Delivery, Fragment, Lead, Matches, Paged, Reduction, Role, SortKey};
pub use expr::{Case, CastType, Chunk, Construct, Expr, Literal, LiteralKind, Operator, Prefix, Special};
pub use from::{Chain, FromClause, Item, Join, JoinKind, Keeps, Leaf, Source};
pub use query::{Body, Cte, Distinct, GroupItem, Limit, Output, Query, Select, SetKind, SetOperator, SortItem};
pub use relation::{Column, ColumnId, ColumnType, Home, INTEGERS, Label, Relation, RelationId, SHARD_COLUMN, class_of};
pub use walk::{Flow, Walk};
