//! Tries plans for a query, best first, until a shard has described and confirmed one.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::prepare::{Prepared, blocking, describe_as_written, inputs};
use super::schema::Schema;
use super::snapshot::Snapshot;
use super::types::{add_types, as_refusal};
use super::{Broker, Digest, Pace, Request};
use crate::plan::{self, Attempt, Facts, Inputs, Joining, Method, Plan, Routing};
use crate::sql::{Access, Type};
use crate::{ErrorKind, Result};

impl Broker {
    /// Tries each plan in turn. If all are refused, the first refusal says best why.
    pub(super) async fn build(
        &self,
        request: &Request,
        mut schema: Arc<Schema>,
        [shared_key, own_key, schema_key]: [Digest; 3],
    ) -> Result<Arc<Prepared>> {
        schema.agreement.check(&request.text)?;
        let first = self.reference(request, &schema).await;
        let (described, param_types) = describe_as_written(request, &first.sessions[0], Some(&schema)).await?;
        let (mut snapshot, inputs) = (Some(first), inputs(request, param_types.clone(), Some(&schema)));

        let mut first_refusal = None;
        for attempt in Attempt::ALL.into_iter().take(if request.joining == Joining::Counted { 1 } else { usize::MAX }) {
            if attempt == Attempt::LastResort {
                drop(snapshot.take());
                schema = self.widened(request, schema).await?;
            }
            let mut columns = described.clone();
            let planned = async {
                let mut plan = self.plan(request, &schema, &described, attempt).await?;
                // A refused statement ends a PostgreSQL transaction, so each plan that is tried has a session of its own.
                let snapshot = match snapshot.take() {
                    Some(open) => open,
                    None => self.reference(request, &schema).await,
                };
                let typed = add_types(&mut plan, &inputs, &mut columns, &snapshot.sessions[0]).await;
                snapshot.close().await;
                typed?;
                self.confirm(request, &schema, &plan, &inputs).await.map(|()| plan)
            };
            match planned.await {
                Ok(mut plan) => {
                    plan.routing = self.with_indexes(request, &schema, &inputs, plan.routing.take()).await?;
                    // The user's own text has its literals in it.
                    let key = if matches!(plan.method, Method::Verbatim(_)) { own_key } else { shared_key };
                    metrics::counter!("riffle_plans_total").increment(1);
                    if let Some(fallback) = attempt.fallback() {
                        metrics::counter!("riffle_plan_fallbacks_total", "to" => fallback).increment(1);
                    }
                    let size_bytes = 2 * plan.size_bytes() + 1024 * (columns.len() + param_types.len() + 4);
                    return Ok(Arc::new(Prepared {
                        key,
                        schema_key,
                        schema,
                        plan,
                        attempt,
                        columns,
                        param_types,
                        size_bytes,
                        overflows: false.into(),
                        spread: Default::default(),
                    }));
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    tracing::debug!(%error, ?attempt, "a plan was refused");
                    first_refusal.get_or_insert(error);
                }
                // The last resort also reads columns that the query does not.
                Err(error) if error.kind() == ErrorKind::Forbidden && attempt == Attempt::LastResort => {}
                Err(error) => return Err(error),
            }
        }
        Err(first_refusal.unwrap_or_else(|| ErrorKind::Internal.error("no plan was tried")))
    }

    /// Learns which witnesses have an index. Nothing if the role may not read one.
    async fn with_indexes(
        &self,
        request: &Request,
        schema: &Schema,
        inputs: &Inputs,
        routing: Option<Routing>,
    ) -> Result<Option<Routing>> {
        let Some(mut routing) = routing.filter(|_| request.route.only.is_none()) else { return Ok(None) };
        let snapshot = self.reference(request, schema).await;
        for witness in &mut routing.witnesses {
            match snapshot.sessions[0].access(witness.probe(inputs), true).await {
                Ok(access) => witness.is_indexed = access == Access::Index,
                Err(error) if error.kind().is_transient() => return Err(error),
                Err(_) => return Ok(None),
            }
        }
        snapshot.close().await;
        routing.witnesses.sort_by_key(|witness| !witness.is_indexed);
        Ok(Some(routing))
    }

    /// A session on the server that describes statements.
    async fn reference<'a>(&'a self, request: &'a Request, schema: &Schema) -> Snapshot<'a> {
        let opening = schema.at_home(schema.reference, self.opening(request, Pace::Live));
        Snapshot::open(self, &request.route, &[schema.reference], opening).await
    }

    async fn plan(&self, request: &Request, schema: &Arc<Schema>, columns: &[Type], attempt: Attempt) -> Result<Plan> {
        let (broker, text, schema, columns) = (self.clone(), request.text.clone(), schema.clone(), columns.to_vec());
        let (is_sharded, joining) = (schema.is_sharded, request.joining);
        let work = move |abandoned: &CancellationToken| {
            let facts = Facts {
                catalog: schema.catalog(),
                layout: &broker.0.layout,
                columns: &columns,
                is_sharded,
                joining,
                abandoned,
            };
            plan::plan(&text, &facts, attempt)
        };
        blocking(work).await?
    }

    /// The schema of all that the query could name if it is not understood.
    async fn widened(&self, request: &Request, schema: Arc<Schema>) -> Result<Arc<Schema>> {
        let text = request.text.clone();
        let names = blocking(move |_| plan::wide_names(&text)).await?;
        let is_covered = !schema.is_sharded || names.functions.is_subset(&schema.servers[0].whole.names.functions);
        if is_covered { Ok(schema) } else { self.load_schema(request, &names).await }
    }

    /// Has a shard say which tables the plan's statements read. A transaction that has read none yet is needed for that.
    async fn confirm(&self, request: &Request, schema: &Schema, plan: &Plan, inputs: &Inputs) -> Result<()> {
        if !schema.is_sharded {
            return Ok(());
        }
        let snapshot = self.reference(request, schema).await;
        for claim in plan.claims(inputs) {
            let found = snapshot.sessions[0].tables_read(claim.statement.clone(), claim.shadowed.clone()).await;
            claim.check(&found.map_err(as_refusal)?)?;
        }
        snapshot.close().await;
        Ok(())
    }
}
