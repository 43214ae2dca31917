//! Which of a server's shards a fragment is run on, and how one statement carries the work of them all.

use super::Inputs;
use crate::plan::context::Context;
use crate::plan::template::{Sql, sql};
use crate::plan::tree::*;
use crate::row::Value;
use crate::sql::{Bound, Member, Members, Scope};

/// SQLite takes 500 terms in one compound SELECT, and the others recurse over them.
pub(super) const MOST_BRANCHES: usize = 400;

#[derive(Clone, Debug, Default)]
pub struct Audience {
    /// Nothing if it reads no sharded table.
    scope: Option<Scope>,
    /// Filters on `_shard`: the name must be in each of these lists.
    wanted: Vec<Vec<Wanted>>,
}

#[derive(Clone, Debug)]
enum Wanted {
    Name(String),
    Param(usize),
}

impl Audience {
    pub(super) fn of(context: &Context<'_>, select: &Select) -> Self {
        let is_shard = |expr: &Expr| {
            expr.as_column().is_some_and(|id| context.column(id).is_some_and(|column| column.label == Label::Shard))
        };
        let wanted = |value: &Expr| match value.unnested() {
            Expr::Param(index) => Some(Wanted::Param(*index)),
            other => {
                let name = other.as_literal(LiteralKind::Text)?.strip_prefix('\'')?.strip_suffix('\'')?;
                (!name.contains(['\'', '\\'])).then(|| Wanted::Name(name.to_owned()))
            }
        };
        let names = |term: &Expr| match (term, term.equated()) {
            (Expr::InList { operand, negated: false, items }, _) if is_shard(operand) => {
                items.iter().map(wanted).collect()
            }
            (_, Some((shard, value) | (value, shard))) if is_shard(shard) => Some(vec![wanted(value)?]),
            _ => None,
        };
        Self { scope: context.scope(select).cloned(), wanted: select.filters().into_iter().filter_map(names).collect() }
    }

    /// Whether a server may have any number of its shards, and not just be one.
    pub fn is_logical(&self) -> bool {
        self.scope.as_ref().is_some_and(|scope| *scope != Scope::default())
    }

    /// The only shards that it could ask, if a filter names them.
    pub fn named(&self, inputs: &Inputs) -> Option<Vec<String>> {
        let name = |wanted: &Wanted| match wanted {
            Wanted::Name(name) => Some(name.clone()),
            Wanted::Param(index) => match &inputs.params[*index] {
                Bound::Value(Value::Text(name)) => String::from_utf8(name.to_vec()).ok(),
                _ => None,
            },
        };
        self.wanted.iter().find_map(|list| list.iter().map(name).collect())
    }

    pub fn members<'m>(&self, inputs: &Inputs, server: &'m Members) -> Vec<&'m Member> {
        let Some(scope) = &self.scope else { return vec![&server.home] };
        // MySQL ignores spaces at the end.
        let is_it = |member: &Member, wanted: &Wanted| match wanted {
            Wanted::Name(name) => name.trim_end() == member.name.trim_end(),
            Wanted::Param(index) => match &inputs.params[*index] {
                Bound::Value(Value::Text(name)) => name.trim_ascii_end() == member.name.as_bytes().trim_ascii_end(),
                _ => true,
            },
        };
        let is_wanted =
            |member: &&Member| self.wanted.iter().all(|list| list.iter().any(|wanted| is_it(member, wanted)));
        server.of(&scope.group).iter().filter(is_wanted).collect()
    }
}

/// All the rows of the branches, each of which can stand beside a UNION as it is.
pub(super) fn union(branches: Vec<Sql>) -> Sql {
    if branches.len() <= MOST_BRANCHES {
        return Sql::join(branches, " UNION ALL ");
    }
    let bundle = |some: &[Sql]| sql!("SELECT * FROM ({}) riffle_bundle", Sql::join(some, " UNION ALL "));
    union(branches.chunks(MOST_BRANCHES).map(bundle).collect())
}
