//! The tables and their columns, in the shapes that Pinot's controller gives them.

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Params, Segment, flag};
use super::openapi::Failed;
use super::{App, Failure};
use crate::access::Caller;
use crate::row::Kind;
use crate::settings::keys;
use crate::sql::Dialect;
use crate::{Column, ErrorKind, Query};

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Detail {
    /// Adds `queries`.
    #[serde(default, deserialize_with = "flag")]
    verbose: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Tables {
    tables: Vec<String>,
    /// For each of `tables`, a query for all its rows, quoted as the shards' engine needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    queries: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TableSchema {
    schema_name: String,
    /// Every column, in the table's order.
    dimension_field_specs: Vec<FieldSpec>,
    metric_field_specs: Vec<FieldSpec>,
    date_time_field_specs: Vec<FieldSpec>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FieldSpec {
    name: String,
    data_type: String,
    single_value_field: bool,
    native_type: String,
}

/// The tables and views of the first shard.
#[utoipa::path(get, path = "/tables", tag = "tables", params(Detail), responses((status = 200, body = Tables), Failed))]
pub(super) async fn list(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Params(detail): Params<Detail>,
) -> Result<Json<Tables>, Failure> {
    let _admitted = app.broker.admit(caller.name.as_ref())?;
    let tables = app.broker.tables(caller.name.as_ref()).await?;
    let queries =
        (detail.verbose == Some(true)).then(|| tables.iter().map(|table| app.broker.select_all(table)).collect());
    Ok(Json(Tables { tables, queries }))
}

/// A table's columns.
#[utoipa::path(get, path = "/tables/{name}/schema", tag = "tables", params(("name" = String, Path, example = "orders")), responses((status = 200, body = TableSchema), Failed))]
pub(super) async fn schema(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Segment(name): Segment,
) -> Result<Json<TableSchema>, Failure> {
    let broker = &app.broker;
    // Only a name that a shard gave goes into SQL unquoted.
    if broker.dialect() != Dialect::Pinot
        && !list(State(app.clone()), Extension(caller.clone()), Params(Detail::default())).await?.tables.contains(&name)
    {
        return Err(ErrorKind::UnknownTable.error(format_args!("there is no table {name}")).into());
    }
    let query = Query { user: caller.name, ..Query::new(broker.select_all(&name)) };
    // Numbered tables may all be on other servers.
    let query =
        if broker.settings().is_set(keys::NUMBERED) { query } else { query.shards([&*broker.servers()?[0].name]) };
    let spec = |column: Column| FieldSpec {
        data_type: Column {
            array: false,
            kind: if column.kind == Kind::Object { Kind::String } else { column.kind },
            ..column.clone()
        }
        .data_type(),
        single_value_field: !column.array,
        name: column.name,
        native_type: column.native_type,
    };
    // The caller never saw this SQL, so a position in it would mean nothing.
    let described = broker.describe(&broker.accept(&query)?).await;
    let (columns, _) = described.map_err(|error| error.with_clue(|clues| clues.position = None))?;
    let fields = columns.into_iter().map(|ty| spec(ty.column)).collect();
    Ok(Json(TableSchema {
        schema_name: name,
        dimension_field_specs: fields,
        metric_field_specs: Vec::new(),
        date_time_field_specs: Vec::new(),
    }))
}
