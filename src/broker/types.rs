//! Has a shard describe a plan's statements, which gives the plan its types and shows that the shard can run them.

use std::sync::Arc;

use crate::error::fail;
use crate::plan::{Coordinator, Fetch, Gather, Inputs, Method, Plan, Rows};
use crate::row::{Column, Kind};
use crate::shard::Session;
use crate::sql::{Dialect, Type};
use crate::{Error, ErrorKind, Result};

/// `columns` are those of the user's own statement, which MySQL may have described only roughly.
pub(super) async fn add_types(plan: &mut Plan, inputs: &Inputs, columns: &mut [Type], session: &Session) -> Result<()> {
    let types = type_plan(plan, inputs, session).await.map_err(as_refusal)?;
    for (column, found) in columns.iter_mut().zip(types) {
        // The row of a table's shadow has the fields of the table's own.
        let is_same_row = matches!(plan.method, Method::Verbatim(_))
            && found.cast == "record"
            && column.wire.output == found.wire.output;
        match inputs.dialect() {
            Dialect::Postgres if column.wire.oid != found.wire.oid && !is_same_row => fail!(
                Unsupported,
                "Riffle cannot split this query: {} would change from {} to {}",
                column.column.name,
                column.cast,
                found.cast
            ),
            // Partial results come back as BIGINT. With parameters, the type as written was a guess.
            Dialect::MySql
                if (column.column.kind, found.column.kind) == (Kind::Int, Kind::Long) && inputs.params.is_empty() => {}
            Dialect::MySql => {
                if !inputs.params.is_empty() && column.column.native_type != found.column.native_type {
                    redefine(column, &found);
                }
                let own_type = ["uuid", "inet6", "inet4"].into_iter().find(|name| *name == found.column.native_type);
                if let Some((own, name)) =
                    column.wire.definition.as_mut().zip(own_type.or(found.is_json_text.then_some("json")))
                {
                    Arc::make_mut(own).disguised_type = Some(name.to_owned());
                }
                let digits = column.column.digits.filter(|_| inputs.params.is_empty()).or(found.column.digits);
                column.column = Column { name: column.column.name.clone(), digits, ..found.column }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Gives a MySQL column the type that it has once its parameters have values, and leaves it its names.
pub(super) fn redefine(column: &mut Type, found: &Type) {
    if let Some((own, found)) = column.wire.definition.as_mut().zip(found.wire.definition.as_deref()) {
        let own = Arc::make_mut(own);
        (own.type_code, own.collation, own.length, own.flags, own.decimals) =
            (found.type_code, found.collation, found.length, found.flags, found.decimals);
    }
}

/// The shard accepted the user's own statement, so a mistake in one of Riffle's is no mistake of the user's.
pub(super) fn as_refusal(error: Error) -> Error {
    use ErrorKind::*;
    match error.kind() {
        Syntax | UnknownColumn | UnknownTable | Invalid | Execution => {
            Unsupported.error(format_args!("Riffle cannot split this query: {error}"))
        }
        _ => error,
    }
}

/// Gives the types of the plan's outputs, unless they are those of the user's own statement.
async fn type_plan(plan: &mut Plan, inputs: &Inputs, session: &Session) -> Result<Vec<Type>> {
    if let Some(scalars) = &mut plan.scalars {
        type_values(scalars, inputs, session).await?;
    }
    let inputs = &plan.with_scalars(inputs.clone());
    if let Some(counted) = &mut plan.counted {
        type_coordinator(counted, inputs, session).await?;
    }
    match &mut plan.method {
        Method::Rows(rows) => type_rows(rows, inputs, session).await,
        Method::Coordinator(coordinator) => type_coordinator(coordinator, inputs, session).await,
        Method::Verbatim(verbatim) if verbatim.gather.fragments.is_empty() => Ok(Vec::new()),
        Method::Verbatim(verbatim) => {
            type_fragments(&mut verbatim.gather, inputs, session).await?;
            let described = session.describe(verbatim.shape(inputs), Vec::new()).await?.columns;
            Ok(if inputs.dialect() == Dialect::Postgres { described } else { Vec::new() })
        }
    }
}

async fn type_coordinator(coordinator: &mut Coordinator, inputs: &Inputs, session: &Session) -> Result<Vec<Type>> {
    type_fragments(&mut coordinator.gather, inputs, session).await?;
    if let Some(sieve) = &mut coordinator.sieve {
        type_values(&mut sieve.values, inputs, session).await?;
    }
    coordinator.output_types = match inputs.dialect() {
        Dialect::MySql => session.describe_values(coordinator.shape(inputs)).await?,
        _ => session.describe(coordinator.shape(inputs), Vec::new()).await?.columns,
    };
    Ok(coordinator.output_types.clone())
}

/// For a query whose answer goes back to the shards.
async fn type_values(values: &mut Coordinator, inputs: &Inputs, session: &Session) -> Result<()> {
    type_fragments(&mut values.gather, inputs, session).await?;
    values.output_types = movable(session.describe_values(values.shape(inputs)).await?)?;
    Ok(())
}

async fn type_fragments(gather: &mut Gather, inputs: &Inputs, session: &Session) -> Result<()> {
    for fragment in &mut gather.fragments {
        fragment.types = movable(match &mut fragment.fetch {
            Fetch::Page(rows, _) | Fetch::Leading(rows) => type_rows(rows, inputs, session).await?,
            Fetch::Scatter(_) => session.describe_values(fragment.shape(inputs)).await?,
        })?;
    }
    gather.settle_coercions(inputs.engine)
}

async fn type_rows(rows: &mut Rows, inputs: &Inputs, session: &Session) -> Result<Vec<Type>> {
    rows.set_types(inputs.engine, session.describe_values(rows.shape(inputs)).await?)?;
    if rows.ordered.unique {
        rows.access = session.access(rows.reading(inputs, &Vec::new(), false, false).typical_probe(), false).await?;
    }
    Ok(rows.output_types.clone())
}

fn movable(types: Vec<Type>) -> Result<Vec<Type>> {
    if types.iter().any(|ty| ["record", "record[]"].contains(&ty.cast.as_str())) {
        fail!(Unsupported, "Riffle cannot send a row of no declared type from one shard to another");
    }
    Ok(types)
}
