//! Decides what to ask the shards. SQL and catalog facts come in; a shape, a total order and statements go out.
//!
//! ```text
//! text ──▶ bind ──▶ rewrite ──▶ distribute ──▶ print ──▶ confirm
//!           └──────── tree, and its properties ───┘
//! ```
//!
//! The modules are listed in the order of their imports: each uses only those above it. Nothing here does I/O. Where a
//! plan needs types, or a shard's word on what it reads, it offers a statement for the broker to send.

mod template;

mod tree;

mod engine;

mod text;

mod layout;

mod facts;

mod functions;

mod context;

mod copying;

mod properties;

mod bind;

mod rewrite;

mod distribute;

mod print;

mod last_resort;

mod planned;

mod confirm;

mod pipeline;

#[cfg(test)]
mod tests;

pub(crate) use bind::{names, wide_names};
pub(crate) use engine::{Form, of as engine_of};
pub(crate) use facts::{Facts, Joining};
pub(crate) use functions::may_convert_dates;
pub(crate) use layout::{Layout, Numbered, Place};
pub(crate) use pipeline::plan;
pub(crate) use planned::{Attempt, Method, Plan};
pub(crate) use print::{
    Audience, Coordinator, Fetch, Fit, Fragment, Gap, Gather, Inputs, Reading, Routing, RoutingKey, Rows, Scalar,
    Scattered, Selection, Span, Tallied, Tally, Verbatim,
};
pub(crate) use text::{Limits, Text, names_the_clock};
pub(crate) use tree::{Lead, Matches, SHARD_COLUMN, Window, class_of};
