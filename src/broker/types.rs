//! Has a shard describe a plan's statements, which gives the plan its types and shows that the shard can run them.

use crate::error::fail;
use crate::plan::{Finish, Inputs, Method, PartSource, Plan, Rows};
use crate::row::{Column, Kind};
use crate::shard::Session;
use crate::sql::{Dialect, Type};
use crate::{ErrorKind, Result};

/// `columns` are those of the user's own statement, which MySQL may have described only roughly.
pub(super) async fn add_types(plan: &mut Plan, inputs: &Inputs, columns: &mut [Type], session: &Session) -> Result<()> {
    // The shard accepted the user's own statement, so a mistake in these is Riffle's.
    let types = type_plan(plan, inputs, session).await.map_err(|error| match error.kind() {
        ErrorKind::Syntax
        | ErrorKind::UnknownColumn
        | ErrorKind::UnknownTable
        | ErrorKind::Invalid
        | ErrorKind::Execution => ErrorKind::Unsupported.error(format_args!("Riffle cannot split this query: {error}")),
        _ => error,
    })?;
    for (column, found) in columns.iter_mut().zip(types) {
        match inputs.dialect {
            Dialect::Postgres if column.wire.oid != found.wire.oid => {
                fail!(
                    Unsupported,
                    "Riffle cannot split this query: {} would change from {} to {}",
                    column.column.name,
                    column.cast,
                    found.cast
                )
            }
            // Partial results come back as BIGINT. With parameters, the type as written was a guess.
            Dialect::MySql
                if (column.column.kind, found.column.kind) == (Kind::Int, Kind::Long) && inputs.params.is_empty() => {}
            Dialect::MySql => column.column = Column { name: column.column.name.clone(), ..found.column.clone() },
            _ => {}
        }
    }
    Ok(())
}

/// Gives the types of the plan's outputs.
async fn type_plan<'p>(plan: &'p mut Plan, inputs: &Inputs, session: &Session) -> Result<&'p [Type]> {
    if let Some(scalars) = &mut plan.scalars {
        type_parts(scalars, inputs, session).await?;
        scalars.output_types = movable(session.describe_values(scalars.shape(inputs)).await?)?;
    }
    let inputs = &plan.with_scalars(inputs.clone());
    match &mut plan.method {
        Method::Verbatim(_) => Ok(&[]),
        Method::Rows(rows) => type_rows(rows, inputs, session).await,
        Method::Finish(finish) => {
            type_parts(finish, inputs, session).await?;
            finish.output_types = match inputs.dialect {
                Dialect::MySql => session.describe_values(finish.shape(inputs)).await?,
                _ => session.describe(finish.shape(inputs), Vec::new()).await?.columns,
            };
            Ok(&finish.output_types)
        }
    }
}

async fn type_parts(finish: &mut Finish, inputs: &Inputs, session: &Session) -> Result<()> {
    for part in &mut finish.parts {
        part.types = movable(match &mut part.source {
            PartSource::Page(rows, _) | PartSource::Leading(rows) => type_rows(rows, inputs, session).await?.to_vec(),
            PartSource::Scatter(_) => session.describe_values(part.shape(inputs)).await?,
        })?;
    }
    finish.settle_meetings(inputs.dialect)
}

async fn type_rows<'r>(rows: &'r mut Rows, inputs: &Inputs, session: &Session) -> Result<&'r [Type]> {
    rows.set_types(inputs.dialect, session.describe_values(rows.shape(inputs)).await?)?;
    if rows.ordered.unique {
        rows.access = session.access(rows.reading(inputs, &Vec::new(), false, false).typical_probe(), false).await?;
    }
    Ok(&rows.output_types)
}

fn movable(types: Vec<Type>) -> Result<Vec<Type>> {
    if types.iter().any(|ty| ["record", "record[]"].contains(&ty.cast.as_str())) {
        fail!(Unsupported, "Riffle cannot send a row of no declared type from one shard to another");
    }
    Ok(types)
}
