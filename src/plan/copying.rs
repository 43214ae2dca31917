//! Puts copies of CTEs in the places that read them.

use std::collections::HashMap;

use super::context::Context;
use super::tree::*;
use crate::Result;

/// Is given a CTE, the relations that read it, and the rest of the query that defines it.
pub type Choice<'c> = &'c dyn Fn(&Context<'_>, &Cte, &[RelationId], &Query) -> bool;

impl Context<'_> {
    /// At any depth. Says whether it copied any.
    pub fn copy_ctes(&mut self, query: &mut Query, should_copy: Choice<'_>) -> Result<bool> {
        let mut copied = Ok(false);
        query.edit_inner(|inner| {
            if let Ok(before) = copied {
                copied = self.copy_ctes(inner, should_copy).map(|now| before || now);
            }
        });
        let mut copied = copied?;
        // The last first, since its copies read the earlier ones.
        for at in (0..query.with.len()).rev() {
            self.check_wanted()?;
            let cte = query.with.remove(at);
            let source = Source::Cte(cte.id);
            let readers: Vec<RelationId> =
                query.all_leaves().filter(|leaf| leaf.source == source).map(|leaf| leaf.relation).collect();
            if !readers.is_empty() && (cte.is_recursive || !should_copy(self, &cte, &readers, query)) {
                query.with.insert(at, cte);
                continue;
            }
            self.grow(cte.query.size().saturating_mul(readers.len().saturating_sub(1)))?;
            let mut copies: Vec<Query> = readers.iter().skip(1).map(|_| self.renumbered(cte.query.clone())).collect();
            copies.push(cte.query);
            query.edit_leaves(|leaf| {
                let Some(copy) = copies.pop_if(|_| leaf.source == source) else { return Flow::Enter };
                self.relation_mut(leaf.relation).home = Home::Anywhere;
                *leaf = Leaf::derived(leaf.relation, copy);
                Flow::Skip
            });
            copied = true;
        }
        Ok(copied)
    }

    /// The same query, with new relations in the place of its own.
    fn renumbered(&mut self, mut query: Query) -> Query {
        let mut new: HashMap<RelationId, RelationId> = HashMap::new();
        query.edit_leaves(|leaf| {
            let relation = self.relation(leaf.relation).clone();
            leaf.relation =
                *new.entry(leaf.relation).or_insert_with(|| self.register(&relation.alias.clone(), relation));
            Flow::Enter
        });
        query.edit_exprs(|expr, _| {
            if let Expr::Column(ColumnId { relation, .. }) = expr {
                *relation = new.get(relation).copied().unwrap_or(*relation);
            }
            Flow::Enter
        });
        query
    }
}
