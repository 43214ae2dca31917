//! Reads the position indexes that serve a span, in a request's snapshot.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::{BoxFuture, OptionFuture, try_join_all};

use super::discovery::Usable;
use super::{Loads, SealCheck, Status, counted};
use crate::broker::Request;
use crate::broker::schema::Schema;
use crate::broker::snapshot::Snapshot;
use crate::plan::{Fit, Inputs, Span, Tallied, Tally};
use crate::row::Batch;
use crate::shard::{PositionSql, SNAPSHOT_LOST, Session, position_sql};
use crate::sql::{Dialect, IndexKey, IndexName, Member, Name, Statement};
use crate::{Error, Result, Strategy};

/// A server counts its small logical shards in one statement, quicker than it reads an index for each.
const LEAST_LOGICAL_ROWS: u64 = 1024;
/// A MySQL seal scans the list of all the server's tables.
const MYSQL_ROWS_PER_NEIGHBOUR: u64 = 256;

pub(in crate::broker) struct Reader<'a> {
    request: &'a Request,
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) loads: Arc<Loads>,
    /// A shortcut has been tried.
    pub(super) wants_cached_marks: bool,
    inputs: &'a Inputs,
    sql: &'static dyn PositionSql,
    span: &'a Span,
    pub(super) fit: Fit,
    pub(super) indexed: Vec<Indexed<'a>>,
    /// By session: the shards that have no index to be trusted.
    pub others: Vec<Vec<&'a Member>>,
    /// Parallel to `indexed`, once they have been measured.
    pub(super) extents: Option<Vec<Extent>>,
}

pub(super) struct Indexed<'a> {
    pub session: usize,
    pub member: &'a Member,
    usable: Arc<Usable>,
}

/// Where a span lies in one shard's index.
#[derive(Clone, Debug, Default)]
pub(super) struct Extent {
    /// The span's start and end, as folded ranks.
    pub places: [i64; 2],
    /// What to take from a mark's folded rank and its changes, to leave the span's rows before it.
    pub before: i64,
    pub rows: u64,
    pub pending: u64,
    /// Under a filter, the first and the last block that end within it. Only marks between them are known to pass it.
    pub edges: Option<Vec<Tallied>>,
}

impl Indexed<'_> {
    pub fn name(&self) -> &IndexName {
        &self.usable.index.name
    }

    pub fn id(&self) -> u64 {
        self.usable.id
    }
}

impl Extent {
    pub fn has(&self, mark: &Tallied) -> bool {
        self.edges
            .as_ref()
            .is_none_or(|edges| edges.len() == 2 && edges[0].folded < mark.folded && mark.folded < edges[1].folded)
    }

    /// The folded ranks of some places, which may be counted from the end.
    pub fn folded(&self, places: &RangeInclusive<u64>, is_reversed: bool) -> RangeInclusive<i64> {
        let ([start, end], low, high) = (self.places, *places.start() as i64, *places.end() as i64);
        if is_reversed {
            (end - high).max(0)..=(end - low).max(0)
        } else {
            (start + low).max(0)..=(start + high).max(0)
        }
    }
}

impl<'a> Reader<'a> {
    /// Nothing if none of the `members`, which are by session, has an index that serves.
    pub async fn open(
        (request, schema, snapshot): (&'a Request, &Schema, &'a Snapshot<'a>),
        inputs: &'a Inputs,
        span: Option<&'a Span>,
        members: Vec<Vec<&'a Member>>,
    ) -> Result<Option<Self>> {
        let is_wanted = request.strategy == Strategy::Auto && !request.running.avoids_positions.load(Relaxed);
        let (Some(span), Ok(sql), true) = (span, position_sql(inputs.dialect()), is_wanted) else { return Ok(None) };
        let dialect = inputs.dialect();
        let look = |(session, server): (usize, &usize)| {
            let own = &schema.servers[*server];
            let tables = move || {
                let numbered = own.members.groups.values().flatten().flat_map(|member| member.tables.values());
                schema.catalog().tables.values().map(|table| &table.name.name).chain(numbered).collect()
            };
            own.positions.usable(inputs, &snapshot.sessions[session], tables)
        };
        let found = match try_join_all(snapshot.servers.iter().enumerate().map(look).collect::<Vec<_>>()).await {
            Ok(found) => found,
            Err(error) => return spurn(request, dialect, error).map(|()| None),
        };
        let mut best: Option<(&[IndexKey], Fit)> = None;
        let mut offered = Vec::new();
        for (session, (members, found)) in
            members.iter().zip(&found).enumerate().filter(|(_, (_, found))| !found.is_empty())
        {
            let server = snapshot.servers[session];
            snapshot.broker.0.lasting.indexed_servers.lock().insert(snapshot.route.servers[server].name.clone());
            let least_rows = match schema.servers[server].members.groups.values().map(Vec::len).sum::<usize>() as u64 {
                0 | 1 => 0,
                shards if dialect == Dialect::MySql => LEAST_LOGICAL_ROWS.max(MYSQL_ROWS_PER_NEIGHBOUR * shards),
                _ => LEAST_LOGICAL_ROWS,
            };
            let large: Vec<_> = found.iter().filter(|usable| usable.rows >= least_rows).collect();
            for member in members {
                let table = span.table_of(member);
                for usable in large.iter().filter(|usable| is_on(dialect, usable, &table)) {
                    let keys = &usable.index.definition.keys[..];
                    let Some(fit) = span.fit(inputs, keys, &usable.index.types) else { continue };
                    let merit = |fit: &Fit| fit.order.as_ref().map(|(places, _)| places.len());
                    if best.as_ref().is_none_or(|(_, known)| merit(&fit) > merit(known)) {
                        best = Some((keys, fit));
                    }
                    offered.push(Indexed { session, member, usable: Arc::clone(usable) });
                }
            }
        }
        let Some((keys, fit)) = best else { return Ok(None) };
        offered.retain(|own| own.usable.index.definition.keys == keys);
        let (mut others, covered): (_, HashSet<_>) =
            (members, offered.iter().map(|own| (own.session, &own.member.name)).collect());
        for (session, members) in others.iter_mut().enumerate() {
            members.retain(|member| !covered.contains(&(session, &member.name)));
        }
        let loads = schema.mark_loads.clone();
        Ok(Some(Self {
            request,
            snapshot,
            loads,
            wants_cached_marks: false,
            inputs,
            sql,
            span,
            fit,
            indexed: offered,
            others,
            extents: None,
        }))
    }

    pub fn gives_order(&self) -> bool {
        self.fit.order.is_some()
    }

    pub fn covers_every_shard(&self) -> bool {
        self.others.iter().all(Vec::is_empty)
    }

    /// The session and the number of rows of each shard whose index can be trusted. The rest are then among the `others`.
    pub async fn counts(&mut self) -> Result<Vec<(usize, u64)>> {
        if self.extents.is_none() {
            self.count_flight();
            let extents = self.measure(true).await?;
            self.keep_trusted(extents);
        }
        Ok(self
            .indexed
            .iter()
            .zip(self.extents.iter().flatten())
            .map(|(own, extent)| (own.session, extent.rows))
            .collect())
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.span.is_filtered()
    }

    /// The first statements are queued at once. A filter needs more, and so may a seal, which without `may_ask_again`
    /// then gives nothing.
    pub(super) fn measure<'r>(&'r self, may_ask_again: bool) -> impl Future<Output = Result<Vec<Option<Extent>>>> {
        let mut written = HashMap::new();
        let measure = |own: &'r Indexed<'_>| {
            let (index, check) = (&own.usable.index, self.seal_check(own));
            let status =
                written.entry((own.name(), check)).or_insert_with(|| index.status(self.inputs, self.sql, check));
            let measured = self.measure_one(own, (check, may_ask_again), status.clone());
            async { measured.await.or_else(|error| self.spurn(error).map(|()| None)) }
        };
        try_join_all(self.indexed.iter().map(measure).collect::<Vec<_>>())
    }

    pub(super) fn keep_trusted(&mut self, extents: Vec<Option<Extent>>) {
        for (own, extent) in std::mem::take(&mut self.indexed).into_iter().zip(&extents) {
            if extent.is_some() { self.indexed.push(own) } else { self.others[own.session].push(own.member) }
        }
        self.others.iter_mut().for_each(|members| members.sort_by_key(|member| &member.name));
        self.extents = Some(extents.into_iter().flatten().collect());
    }

    fn seal_check(&self, own: &Indexed<'_>) -> SealCheck {
        match &own.usable.witness {
            // A MySQL replica has ids of its own. A seal that is whole on the primary now has been so all along.
            _ if self.inputs.dialect() == Dialect::MySql && self.snapshot.is_on_replica(own.session) => {
                SealCheck::Elsewhere
            }
            // No plan is kept in a transaction's snapshot.
            Some(witness) if self.snapshot.route.snapshots.is_none() => witness.next_check(),
            _ if own.usable.has_lasting_seal => SealCheck::Lasting,
            _ => SealCheck::Seal,
        }
    }

    /// Sees through a check that has been begun, and gives a status whose `is_sealed` can be believed.
    async fn finish_check(
        &self,
        own: &Indexed<'_>,
        (check, may_ask_again): (SealCheck, bool),
        status: Status,
    ) -> Result<Option<Status>> {
        let index = &own.usable.index;
        Ok(match (check, &own.usable.witness) {
            (SealCheck::Elsewhere, _) => {
                let seal = index.seal(self.sql, own.usable.has_lasting_seal);
                let found = self.snapshot.ask_primary(own.session, seal).await;
                Some(Status { is_sealed: found.is_some_and(|found| found.row(0).string(0) == status.seal), ..status })
            }
            (SealCheck::Witness, Some(witness)) if witness.vouches_for(&status) => {
                Some(Status { is_sealed: true, ..status })
            }
            (SealCheck::Witness, Some(_)) if !may_ask_again => None,
            (SealCheck::Witness, Some(witness)) => {
                self.snapshot.sessions[own.session].count_flight();
                let found = self.send(own, index.status(self.inputs, self.sql, SealCheck::SealAndWitness)).await?;
                Status::read(&found).inspect(|status| witness.note(status))
            }
            (SealCheck::SealAndWitness, Some(witness)) => Some(status).inspect(|status| witness.note(status)),
            _ => Some(status),
        })
    }

    fn measure_one(
        &self,
        own: &Indexed<'_>,
        check: (SealCheck, bool),
        status: Statement,
    ) -> impl Future<Output = Result<Option<Extent>>> {
        let status = self.send(own, status);
        let edges = self.span.is_filtered().then(|| self.send(own, self.tally(own).edges()));
        async move {
            // Even if its rows are not wanted, a statement that has failed has ended PostgreSQL's snapshot.
            let (status, edges) = (status.await?, OptionFuture::from(edges).await.transpose()?);
            let Some(status) = Status::read(&status) else { return Ok(None) };
            let Some(status @ Status { is_sealed: true, sees_every_row: true, folded: Some(folded), .. }) =
                self.finish_check(own, check, status).await?
            else {
                return Ok(None);
            };
            let whole = Extent {
                places: [0, folded],
                before: 0,
                rows: (folded + status.changed).max(0) as u64,
                pending: status.pending,
                edges: None,
            };
            match edges {
                Some(edges) => self.within(own, Tallied::read(&edges), whole).await.map(Some),
                None => Ok(Some(whole)),
            }
        }
    }

    /// The span's rows before its first block ends, and after its last one does, are counted in the table.
    async fn within(&self, own: &Indexed<'_>, edges: Vec<Tallied>, whole: Extent) -> Result<Extent> {
        let count = |from, to| self.send(own, self.tally(own).count(from, to));
        let Some((first, last)) = edges.first().zip(edges.last()) else {
            return Ok(Extent {
                places: [0, 0],
                rows: counted(&count(None, None).await?) as u64,
                edges: Some(edges),
                ..whole
            });
        };
        self.snapshot.sessions[own.session].count_flight();
        let (head, tail) = (count(None, Some(&first.key)), count(Some(&last.key), None));
        let (head, tail) = (counted(&head.await?), counted(&tail.await?));
        let before = first.folded + first.changed - head;
        let rows = (last.folded + last.changed - before + tail).max(0) as u64;
        Ok(Extent { places: [first.folded - head, last.folded + tail], before, rows, edges: Some(edges), ..whole })
    }

    pub(super) fn tally<'t>(&'t self, own: &'t Indexed<'_>) -> Tally<'t> {
        own.usable.index.tally(self.inputs, Some((self.span, self.fit.fixed)))
    }

    /// With no regard to the span.
    pub(super) fn whole_tally<'t>(&'t self, own: &'t Indexed<'_>) -> Tally<'t> {
        own.usable.index.tally(self.inputs, None)
    }

    pub(super) fn send(&self, own: &Indexed<'_>, statement: Statement) -> BoxFuture<'static, Result<Batch>> {
        self.snapshot.sessions[own.session].fetch_ahead(statement)
    }

    pub(super) fn count_flight(&self) {
        self.snapshot.sessions.iter().for_each(Session::count_flight);
    }

    pub(super) fn spurn(&self, error: Error) -> Result<()> {
        spurn(self.request, self.inputs.dialect(), error)
    }
}

fn is_on(dialect: Dialect, usable: &Usable, table: &Name) -> bool {
    let is_in_schema = table.schema.as_ref().is_none_or(|schema| *schema == usable.index.name.schema);
    is_in_schema
        && dialect.same_name(&usable.index.definition.table, &table.name)
        && usable.listed.is_of(dialect, table)
}

/// An index that cannot be read, as when it has just been dropped, is done without. PostgreSQL needs a new snapshot for that.
fn spurn(request: &Request, dialect: Dialect, error: Error) -> Result<()> {
    if error.kind().is_transient() || error.kind() == crate::ErrorKind::Cancelled {
        return Err(error);
    }
    tracing::debug!(%error, "a position index could not be read");
    if dialect != Dialect::Postgres {
        return Ok(());
    }
    request.running.avoids_positions.store(true, Relaxed);
    Err(error.with_sqlstate(SNAPSHOT_LOST))
}
