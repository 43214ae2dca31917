//! Finds a server's position indexes. What it finds only says where to look: each request checks the seal itself.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::witness::Witness;
use super::{Index, LOST};
use crate::Result;
use crate::plan::Inputs;
use crate::shard::{Session, position_sql};
use crate::sql::{Dialect, IndexDefinition, IndexName, Name, POSITIONS_FORMAT, Plan, Statement, table_stem};

const LEAST_LIFETIME: Duration = Duration::from_secs(1);
/// A server with thousands of tables is slow to list, so it is listed less often.
const LIFETIMES_PER_LOOK: u32 = 50;
const MOST_LIFETIME: Duration = Duration::from_secs(30);
/// With more indexes than this, a connection would not keep all their statements.
const MOST_WITNESSES: usize = 16;
const STATES_PER_STATEMENT: usize = 200;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// An index's state table.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listed {
    pub name: IndexName,
    /// Its table needs no schema in a query.
    pub is_visible: bool,
    /// If not, it is a stranger's, or its table is gone, and nothing of it may be read or run.
    pub is_vouched_for: bool,
}

pub(super) struct State {
    pub format: i64,
    /// Nothing for another format.
    pub definition: Option<IndexDefinition>,
    /// Nothing unless it is built, and not known to be lost.
    pub rows: Option<u64>,
}

pub(super) struct Usable {
    /// Names its cached marks, which no other role's requests then see.
    pub id: u64,
    pub listed: Listed,
    pub index: Index,
    pub rows: u64,
    /// Nothing where a witness would be planned each time, which takes longer than the seal.
    pub witness: Option<Arc<Witness>>,
    /// The server's connections can remember its seal.
    pub has_lasting_seal: bool,
}

/// The last look at one server, for the tables of one query.
#[derive(Default)]
pub(in crate::broker) struct Discoveries(Mutex<Option<(Instant, Found)>>);

type Found = Arc<[Arc<Usable>]>;

impl Listed {
    pub fn is_of(&self, dialect: Dialect, table: &Name) -> bool {
        table.schema.as_ref().map_or(self.is_visible, |schema| *schema == self.name.schema)
            && self.name.is_of(dialect, &table.name)
    }
}

pub(super) async fn list(dialect: Dialect, session: &Session) -> Result<Vec<Listed>> {
    let listing = Statement { plan: Plan::Kept, ..Statement::new(position_sql(dialect)?.listing(), []) };
    let found = session.look_up(listing).await?;
    let listed = |row: crate::row::Row<'_>| {
        let (name, table) = (IndexName::of_state(row.string(0), row.string(1))?, row.string(3));
        Some(Listed { is_visible: row.flag(2), is_vouched_for: table.is_empty() || name.is_of(dialect, &table), name })
    };
    let mut all: Vec<Listed> = found.rows().filter_map(listed).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

/// Nothing for one that is half made, or is not shown to this role.
pub(super) async fn states(dialect: Dialect, session: &Session, indexes: &[&Listed]) -> Result<Vec<Option<State>>> {
    let mut states: Vec<Option<State>> = indexes.iter().map(|_| None).collect();
    let select = |(at, listed): (usize, &&Listed)| {
        listed
            .is_vouched_for
            .then(|| format!("SELECT {at}, format, definition, seal, total FROM {}", listed.name.part(dialect, "")))
    };
    let selects: Vec<String> = indexes.iter().enumerate().filter_map(select).collect();
    for some in selects.chunks(STATES_PER_STATEMENT) {
        for row in session.look_up(Statement::new(some.join(" UNION ALL "), [])).await?.rows() {
            let [at, format] = [0, 1].map(|at| row.get(at).integer().unwrap_or(0));
            let name = &indexes[at as usize].name;
            let is_its_own = |definition: &IndexDefinition| {
                format == POSITIONS_FORMAT && definition.name_in(dialect, &name.schema) == *name
            };
            states[at as usize] = Some(State {
                format,
                definition: serde_json::from_str(&row.string(2)).ok().filter(is_its_own),
                rows: row.get(4).integer().filter(|_| row.string(3) != LOST).map(i64::unsigned_abs),
            });
        }
    }
    Ok(states)
}

impl Discoveries {
    /// The built indexes of these tables, which must be the same for every call.
    pub(super) async fn usable<'t>(
        &self,
        inputs: &Inputs,
        session: &Session,
        tables: impl FnOnce() -> Vec<&'t String>,
    ) -> Result<Found> {
        let (started, last) = (Instant::now(), self.0.lock().clone());
        let known = match last {
            Some((expiry, known)) if started < expiry => return Ok(known),
            last => last.map(|(_, known)| known).unwrap_or_default(),
        };
        // Others go on with the last look meanwhile, and after this one if it fails.
        *self.0.lock() = Some((started + LEAST_LIFETIME, known.clone()));
        let listed = list(inputs.dialect(), session).await?;
        let stems: HashSet<String> = tables().into_iter().map(|table| table_stem(inputs.dialect(), table)).collect();
        let listed: Vec<&Listed> = listed.iter().filter(|listed| stems.contains(listed.name.table_stem())).collect();
        let (stamp, are_few) = (session.stamp().await?, listed.len() <= MOST_WITNESSES);
        let has_witnesses = are_few && stamp.keeps_plans;
        // MySQL also lists the indexes of its other databases, which this shard may never read.
        let are_few_visible = listed.iter().filter(|listed| listed.is_visible).count() <= MOST_WITNESSES;
        let mut found: Vec<Arc<Usable>> = Vec::new();
        for (listed, state) in listed.iter().zip(states(inputs.dialect(), session, &listed).await?) {
            let Some(State { definition: Some(definition), rows: Some(rows), .. }) = state else { continue };
            // Shards agree on their tables' types, and a change to those discards this whole cache.
            let is_alike = |other: &&Arc<Usable>| other.index.definition == definition;
            let index = match found.iter().chain(known.iter()).find(is_alike) {
                Some(alike) => Index { name: listed.name.clone(), ..alike.index.clone() },
                None => Index::describe(inputs, session, listed.name.clone(), definition).await?,
            };
            let earlier = known.iter().find(|known| known.listed == **listed);
            let id = earlier.map_or_else(|| NEXT_ID.fetch_add(1, Relaxed), |earlier| earlier.id);
            let witness =
                has_witnesses.then(|| earlier.and_then(|earlier| earlier.witness.clone()).unwrap_or_default());
            let has_lasting_seal = stamp.keeps_lasting_values && (are_few || (listed.is_visible && are_few_visible));
            found.push(Arc::new(Usable { id, listed: (*listed).clone(), index, rows, witness, has_lasting_seal }));
        }
        let found: Arc<[_]> = found.into();
        let lifetime = match found.len() == listed.len() && position_sql(inputs.dialect())?.shows_in_fingerprint() {
            true => MOST_LIFETIME,
            false => (started.elapsed() * LIFETIMES_PER_LOOK).clamp(LEAST_LIFETIME, MOST_LIFETIME),
        };
        *self.0.lock() = Some((started + lifetime, found.clone()));
        Ok(found)
    }
}
