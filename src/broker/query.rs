//! What a caller asks for.

use std::sync::Arc;
use std::time::Duration;

use super::Snapshots;
use crate::Strategy;
use crate::sql::Bound;
use crate::store::ResultId;

/// One read-only statement in the shards' own dialect, with its parameters and options.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub(crate) sql: String,
    pub(crate) params: Vec<Param>,
    /// Pinot's query options.
    pub(crate) options: Vec<(String, String)>,
    pub(crate) shards: Option<Vec<String>>,
    pub(crate) strategy: Option<Strategy>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) user: Option<String>,
    /// Otherwise it is given a new one.
    pub(crate) id: Option<ResultId>,
    pub(crate) lock_timeout: Option<Duration>,
    /// A client's settings for the shards, and on PostgreSQL the type ids that it gave the query's parameters.
    pub(crate) session: Arc<[(String, String)]>,
    pub(crate) declared_types: Vec<u32>,
    pub(crate) snapshots: Option<Arc<Snapshots>>,
    /// The LIMIT of a query that has none.
    pub(crate) default_limit: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Param {
    /// As it was sent, so that a long decimal keeps its digits.
    Json(String),
    Wire(Bound),
}

impl Query {
    /// A query with no parameters, over all the shards.
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }

    /// Binds the next placeholder. Give a timestamp, date, decimal or UUID as a string.
    pub fn param(mut self, value: impl Into<serde_json::Value>) -> Self {
        self.params.push(Param::Json(value.into().to_string()));
        self
    }

    /// Asks only the shards with these names.
    pub fn shards(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.shards = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Chooses how an offset is reached.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = Some(strategy);
        self
    }

    /// Replaces the deadline that the settings give.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Allows remembered positions and totals of up to this age. Above zero, a page may be inexact.
    pub fn max_stale(mut self, age: Duration) -> Self {
        self.max_stale = Some(age);
        self
    }
}

/// Which rows of a query's result to return. They always come in the query's order.
#[derive(Clone, Debug)]
pub struct PageRequest {
    pub(crate) rows: u64,
    pub(crate) offset: u64,
    pub(crate) anchor: Anchor,
    pub(crate) with_total: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Anchor {
    Start,
    End,
    After(String),
    Before(String),
}

impl PageRequest {
    /// The first `rows` rows.
    pub fn first(rows: u64) -> Self {
        Self { rows, offset: 0, anchor: Anchor::Start, with_total: false }
    }

    /// The last `rows` rows.
    pub fn last(rows: u64) -> Self {
        Self { anchor: Anchor::End, ..Self::first(rows) }
    }

    /// The `rows` rows that follow a token from an earlier page of the same query.
    pub fn after(token: impl Into<String>, rows: u64) -> Self {
        Self { anchor: Anchor::After(token.into()), ..Self::first(rows) }
    }

    /// The `rows` rows that come before such a token.
    pub fn before(token: impl Into<String>, rows: u64) -> Self {
        Self { anchor: Anchor::Before(token.into()), ..Self::first(rows) }
    }

    /// Leaves this many rows between the page and the place that it is counted from.
    pub fn offset(mut self, offset: u64) -> Self {
        self.offset = offset;
        self
    }

    /// Also counts all the rows, in the same snapshot.
    pub fn with_total(mut self) -> Self {
        self.with_total = true;
        self
    }
}
