//! Plans a query, has a shard describe the plan's statements, and keeps the outcome for the query's other pages.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;

use super::schema::Schema;
use super::snapshot::Snapshot;
use super::{Broker, Digest, Pace, Request, digest, mistake};
use crate::page::Spread;
use crate::plan::{self, Attempt, Inputs, Plan, SHARD_COLUMN};
use crate::row::{Cell, Value};
use crate::shard::{Opening, Session};
use crate::sql::{Bound, Description, Dialect, Names, Statement, Type, array_literal};
use crate::{ErrorKind, Result};

/// The parser's tree, Riffle's own and its copies.
const PLANNING_BYTES_PER_TOKEN: u64 = 1500;

pub(super) struct Prepared {
    pub key: Digest,
    pub schema_key: Digest,
    pub schema: Arc<Schema>,
    pub plan: Plan,
    pub attempt: Attempt,
    /// As one database would describe them.
    pub columns: Vec<Type>,
    /// Nothing for a parameter that only the LIMIT or OFFSET uses.
    pub param_types: Arc<[Option<Type>]>,
    pub size_bytes: usize,
    /// It is a count that has been too large to gather.
    pub overflows: AtomicBool,
    pub spread: Spread,
}

impl Prepared {
    pub fn inputs(&self, request: &Request) -> Inputs {
        self.plan.with_scalars(inputs(request, self.param_types.clone(), Some(&self.schema)))
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

impl Broker {
    /// The columns of a query's result and the types of its parameters.
    pub(crate) async fn describe(&self, request: &Request) -> Result<(Vec<Type>, Arc<[Option<Type>]>)> {
        let (_, prepared) = self.in_time(request, Pace::Live, self.prepare_anywhere(request)).await?;
        Ok((prepared.columns.clone(), prepared.param_types.clone()))
    }

    /// Also gives the request without the servers that turned out to be down.
    pub(super) async fn prepare_anywhere(&self, request: &Request) -> Result<(Request, Arc<Prepared>)> {
        let mut request = request.clone();
        loop {
            match self.prepare_current(&request).await {
                Ok(prepared) => return Ok((request, prepared)),
                Err(error) => request = request.around(&error).ok_or(error)?,
            }
        }
    }

    /// For callers that run nothing, and so would not otherwise learn that the schema has changed.
    async fn prepare_current(&self, request: &Request) -> Result<Arc<Prepared>> {
        let prepared = self.prepare(request).await?;
        let (schema, opening) = (&prepared.schema, self.opening(request, Pace::Live));
        let watches = [schema.servers[schema.reference].whole.clone()];
        let watching = |at, own| schema.watching(at, &watches[0], own);
        let snapshot = Snapshot::open_each(self, &request.route, &[schema.reference], opening, watching).await;
        if schema.is_current(&snapshot, &watches).await.unwrap_or(false) {
            return Ok(prepared);
        }
        snapshot.close().await;
        self.forget(&prepared);
        self.prepare(request).await
    }

    pub(super) async fn prepare(&self, request: &Request) -> Result<Arc<Prepared>> {
        // Elsewhere than on PostgreSQL, a parameter's value gives it its type.
        let kind =
            |param: &Bound| if let Bound::Value(value) = param { Some(std::mem::discriminant(value)) } else { None };
        let kinds: Vec<_> = request.params.iter().filter(|_| self.dialect() != Dialect::Postgres).map(kind).collect();
        let Request { text, params, declared_types, session, route, joining, .. } = request;
        let shared_key =
            digest(&(&text.pattern, &text.written_in, kinds, params.len(), declared_types, session, route.id, joining));
        let own_key = || digest(&(shared_key, &text.literals));
        if let Some(prepared) = self.0.plans.get(&shared_key).or_else(|| self.0.plans.get(&own_key())) {
            return Ok(prepared);
        }
        // While it waits it must hold nothing, or two such requests could wait for each other.
        request.memory.keep(0);
        let planning = self.memory().reservation();
        request.running.enter("planning");
        planning.wait_for((PLANNING_BYTES_PER_TOKEN * text.tokens.len() as u64).min(planning.most_bytes())).await?;
        let text = request.text.clone();
        let names = blocking(move |_| plan::names(&text)).await?;
        let schema_key = schema_key(request, &names);
        let mut schema = self.0.schemas.get(&schema_key);
        let mut may_reconnect = true;
        loop {
            let was_cached = schema.is_some();
            let attempt = async {
                let schema = match schema.take() {
                    Some(schema) => schema,
                    None => self.load_schema(request, &names).await?,
                };
                self.0.schemas.insert(schema_key, schema.clone());
                self.build(request, schema, [shared_key, own_key(), schema_key]).await
            };
            let started = tokio::time::Instant::now();
            match attempt.await {
                Ok(prepared) => {
                    // Pinot's schema cannot be confirmed.
                    if self.dialect() != Dialect::Pinot {
                        self.0.plans.insert(prepared.key, prepared.clone());
                    }
                    return Ok(prepared);
                }
                // A pooled connection may have died. One that timed out would only do so again.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    if !std::mem::take(&mut may_reconnect)
                        || started.elapsed() >= self.settings().duration(crate::settings::keys::CONNECT_TIMEOUT)
                    {
                        return Err(error);
                    }
                }
                Err(error)
                    if was_cached
                        && matches!(
                            error.kind(),
                            ErrorKind::UnknownTable
                                | ErrorKind::UnknownColumn
                                | ErrorKind::Unsupported
                                | ErrorKind::ShardsDiffer
                                | ErrorKind::Settings
                        ) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) fn forget(&self, prepared: &Prepared) {
        self.0.plans.invalidate(&prepared.key);
        self.0.schemas.invalidate(&prepared.schema_key);
    }

    pub(super) fn opening(&self, request: &Request, pace: Pace) -> Opening {
        let timeout = self.time_allowed(request, pace).saturating_sub(request.started.elapsed());
        Opening { timeout, settings: request.session.clone(), tag: request.tag.clone(), ..Opening::default() }
    }

    pub(super) async fn load_schema(&self, request: &Request, names: &Names) -> Result<Arc<Schema>> {
        // The shard's own words for a mistake are the best, and bad SQL should not cost a catalog read. This may wait
        // for a migration, which a snapshot that began before it would not show.
        let (route, opening) = (&request.route, || self.opening(request, Pace::Live));
        if self.dialect() != Dialect::Pinot && !self.is_logical(&route.servers[0]) && !request.text.may_name_a_shard() {
            let first = Snapshot::open(self, route, &[0], opening()).await;
            describe_as_written(request, &first.sessions[0], None).await?;
            first.close().await;
        }
        let snapshot = Snapshot::open(self, route, &route.all(), opening()).await;
        let schema = Schema::load(&snapshot, &request.text, names.clone()).await?;
        snapshot.close().await;
        Ok(Arc::new(schema))
    }
}

fn schema_key(request: &Request, names: &Names) -> Digest {
    digest(&(names, &request.session, request.route.id))
}

pub(super) async fn describe_as_written(
    request: &Request,
    session: &Session,
    schema: Option<&Schema>,
) -> Result<(Vec<Type>, Arc<[Option<Type>]>)> {
    let (text, inputs) = (&request.text, inputs(request, Arc::new([]), schema));
    let mut real_columns =
        schema.iter().flat_map(|schema| schema.catalog().tables.values()).flat_map(|table| &table.columns);
    let names_shard =
        text.may_name_a_shard() && !real_columns.any(|column| column.name.eq_ignore_ascii_case(SHARD_COLUMN));
    let (statement, used) = (inputs.as_written(&text.body_for(&inputs.members.home, names_shard)?), text.body_params());
    let declared = used.iter().map(|index| request.declared_types.get(*index).copied().unwrap_or(0)).collect();
    let described = session.describe(Statement { is_as_written: true, ..statement.clone() }, declared).await;
    let Description { mut columns, params } =
        described.map_err(|error| mistake::refused(error, request, &statement.text))?;
    for (table, real) in &inputs.members.home.tables {
        columns.iter_mut().for_each(|ty| {
            ty.column.name = ty.column.name.replace(&text.dialect.quote(real), table).replace(real, table);
            let definition = ty.wire.definition.iter_mut().map(Arc::make_mut);
            let tables = definition.flat_map(|own| [&mut own.table, &mut own.real_table]);
            tables.filter(|name| *name == real).for_each(|name| name.clone_from(table));
            // A whole row has the type of its table.
            if ty.column.native_type == *real {
                ty.column.native_type.clone_from(table);
            }
        });
    }
    let mut types = vec![None; request.params.len()];
    used.into_iter().zip(params).for_each(|(index, ty)| types[index] = Some(ty));
    Ok((columns, types.into()))
}

pub(super) fn inputs(request: &Request, param_types: Arc<[Option<Type>]>, schema: Option<&Schema>) -> Inputs {
    // A JSON array stays JSON, unless the statement expects an array.
    let typed = |(index, param): (usize, &Bound)| match (param, param_types.get(index)) {
        (Bound::Value(Value::Json(text)), Some(Some(ty))) if ty.column.array => {
            let Ok(items) = serde_json::from_slice::<Vec<&serde_json::value::RawValue>>(text) else {
                return param.clone();
            };
            let items: Vec<Option<String>> = items
                .iter()
                .map(|item| serde_json::from_str(item.get()).unwrap_or_else(|_| Some(item.to_string())))
                .collect();
            array_literal(items.iter().map(|item| item.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes()))))
        }
        _ => param.clone(),
    };
    let params = request.params.iter().enumerate().map(typed).collect();
    let engine = plan::engine_of(request.text.dialect, schema.is_some_and(|schema| schema.catalog().mariadb));
    let members = schema.map(|schema| schema.servers[schema.reference].members.clone()).unwrap_or_default();
    Inputs { members, literals: request.text.literals.as_slice().into(), ..Inputs::new(engine, params, param_types) }
}

/// Parsing and planning a long query takes too long to do among other requests' I/O. The work is told when nobody is
/// waiting for it any more, because the deadline has passed or the client has left.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> T + Send + 'static,
) -> Result<T> {
    let abandoned = CancellationToken::new();
    let _waiting = abandoned.clone().drop_guard();
    let failed = |_| ErrorKind::Internal.error("the planner failed on this query");
    tokio::task::spawn_blocking(move || work(&abandoned)).await.map_err(failed)
}
