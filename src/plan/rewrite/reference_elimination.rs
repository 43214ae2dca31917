//! Leaves out of a count, or any other aggregate, the inner joins that follow a declared reference to an unused table.
//!
//! ```text
//! SELECT count(*) FROM tickets t JOIN agents g ON g.id = t.agent_id
//! SELECT count(*) FROM tickets t WHERE t.agent_id IS NOT NULL
//! ```

use crate::Result;
use crate::plan::context::Context;
use crate::plan::tree::*;

pub(super) fn apply(context: &mut Context<'_>, query: &mut Query) -> Result<bool> {
    let Some(select) = query.select_mut().filter(|select| context.is_ambitious && select.is_grouped()) else {
        return Ok(false);
    };
    let [chain] = &select.from[..] else { return Ok(false) };
    if context.facts.layout.references.is_empty()
        || chain.joins.iter().any(|join| matches!(join.keeps(), Keeps::Right | Keeps::Both))
    {
        return Ok(false);
    }
    let before = chain.joins.len();
    for at in (0..before).rev() {
        let join = select.from[0].joins.remove(at);
        let referring = match (join.item.as_leaf(), join.keeps(), &join.terms()[..]) {
            // Row security could hide the row that is referred to.
            (Some(leaf), Keeps::Neither, [term])
                if context.relation(leaf.relation).table.is_some_and(|table| !table.is_deep) =>
            {
                context.referring_column(term, leaf).filter(|_| !select.reads_any(&[leaf.relation]))
            }
            _ => None,
        };
        match referring {
            Some(column) => {
                let not_null = Expr::IsNull { operand: Box::new(Expr::Column(column)), negated: true };
                select.filter = Expr::all_of(select.filter.take().into_iter().chain([not_null]));
            }
            None => select.from[0].joins.insert(at, join),
        }
    }
    Ok(select.from[0].joins.len() < before)
}

impl Context<'_> {
    /// If the term equates a column with the one of `target` that it is declared to refer to, that column.
    pub(super) fn referring_column(&self, term: &Expr, target: &Leaf) -> Option<ColumnId> {
        let (a, b) = term.equated_columns()?;
        let (from, to) = if a.relation == target.relation { (b, a) } else { (a, b) };
        let named = |id: ColumnId| {
            let table = self.relation(id.relation).table?;
            Some((table, table.columns.get(id.index)?.name.as_str()))
        };
        let is_declared = self.facts.layout.is_reference(named(from)?, named(to)?) && self.are_alike(from, to);
        (is_declared && to.relation == target.relation && from.relation != to.relation && target.is_whole_table())
            .then_some(from)
    }
}
