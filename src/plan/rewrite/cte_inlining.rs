//! Makes a CTE a derived table, which the shards may be able to answer along with the query around it.
//!
//! One that is read several times otherwise stays a CTE of the coordinator query, and is planned and fetched once.

use std::collections::HashSet;

use crate::Result;
use crate::error::fail;
use crate::plan::context::Context;
use crate::plan::properties::is_random;
use crate::plan::tree::*;

/// How many copies of one CTE there may be, and how large together. A chain in which each reads the last twice doubles
/// at every link, and an engine takes very long to plan a join of all the copies.
const MOST_COPIES: (usize, usize) = (8, 2000);
/// The same, in a plan that is worth having only if every CTE is copied.
const MOST_TRIAL_COPIES: (usize, usize) = (32, 50_000);

pub(super) fn apply(context: &mut Context<'_>, query: &mut Query) -> Result<bool> {
    let (mut sharded, mut random) = (HashSet::new(), HashSet::new());
    for cte in query.queries().flat_map(|query| &query.with) {
        context.check_wanted()?;
        let reads = |ids: &HashSet<usize>| {
            cte.all_leaves().any(|leaf| matches!(leaf.source, Source::Cte(id) if ids.contains(&id)))
        };
        sharded.extend((context.reads_sharded_table(cte) || reads(&sharded)).then_some(cte.id));
        random.extend((is_random(cte) || reads(&random)).then_some(cte.id));
    }
    let (most_readers, most_nodes) = if context.copies_ctes { MOST_TRIAL_COPIES } else { MOST_COPIES };
    let copied = context.copy_ctes(query, &|context, cte, readers, rest| match readers {
        // Anywhere else, it could be drawn again for each row.
        [only] if random.contains(&cte.id) => rest.select().is_some_and(|select| select.from.ids().contains(only)),
        [_] => true,
        _ if random.contains(&cte.id)
            || readers.len() > most_readers
            || cte.query.size() * readers.len() > most_nodes =>
        {
            false
        }
        _ => {
            context.copies_ctes
                || !sharded.contains(&cte.id)
                || cte.is_materialized == Some(false)
                || (context.can_scatter(&cte.query) && unfiltered(readers, rest) <= 1)
        }
    })?;
    if context.copies_ctes && query.queries().flat_map(|query| &query.with).any(|cte| !cte.is_recursive) {
        fail!(Unsupported, "a CTE cannot be copied to every place that reads it");
    }
    Ok(copied)
}

/// How many of the relations are not picked from by an `=`, and so would each fetch all the CTE's rows.
fn unfiltered(readers: &[RelationId], query: &Query) -> usize {
    let sides = query.exprs().filter_map(Expr::equated).flat_map(|(a, b)| [(a, b), (b, a)]);
    let picked: HashSet<RelationId> = sides
        .filter(|(_, value)| value.is_value())
        .filter_map(|(column, _)| Some(column.as_column()?.relation))
        .collect();
    readers.iter().filter(|reader| !picked.contains(reader)).count()
}
