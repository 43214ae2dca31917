//! How the coordinator query is given a fragment's rows.

use super::fragment::Fragment;
use super::{Inputs, column, column_list, select_list};
use crate::Result;
use crate::error::fail;
use crate::plan::engine::{Engine, Supply, cast};
use crate::plan::template::{Sql, sql};
use crate::plan::tree::Role;
use crate::row::{Batch, Cell, Kind};
use crate::sql::{Statement, Type, array_literal};

/// A jsonb value holds a little more.
const MOST_JSON_BYTES: usize = 250 << 20;
/// A bucket's hashes and its entries in the jsonb object.
const JSON_BYTES_PER_ROW: usize = 40;

const LEAST_PARCEL_BYTES: usize = 2 << 20;
const MOST_PARCELS: usize = 64;

/// Where a statement finds a fragment's rows.
pub(super) struct Supplied {
    /// Nothing if they are in tables of the fragment's own name.
    pub source: Option<Sql>,
    pub cte: Option<Sql>,
}

impl Fragment {
    /// A count needs no right to create tables on MySQL, because its few rows fit in the statement.
    pub(super) fn is_inline(&self, engine: &dyn Engine) -> bool {
        match engine.execution().supply {
            Supply::Arrays => true,
            Supply::Tables => false,
            Supply::TablesOrLiterals => {
                self.role == Role::Totals && self.types.iter().all(|ty| !ty.cast.is_empty() && !ty.is_json_text)
            }
        }
    }

    pub(super) fn supply(&self, engine: &dyn Engine, batches: &[Batch]) -> Supplied {
        match engine.execution().supply {
            _ if !self.is_inline(engine) => Supplied { source: self.staged(batches), cte: None },
            Supply::Arrays => self.hashed(engine, batches).unwrap_or_else(|| self.unnested(engine, batches)),
            Supply::Tables | Supply::TablesOrLiterals => self.derived(engine, self.literal_rows(engine, batches)),
        }
    }

    /// With no rows, for a shard to describe.
    pub(super) fn empty_supply(&self, engine: &dyn Engine) -> Supplied {
        if self.is_inline(engine) {
            self.supply(engine, &[])
        } else {
            self.derived(engine, sql!("{} LIMIT 0", self.shape_template()))
        }
    }

    /// Columns of the right names that read no table.
    pub(super) fn detached_supply(&self, engine: &dyn Engine) -> Supplied {
        let null = |ty: &Type| if ty.cast.is_empty() { sql!("NULL") } else { cast("NULL", ty) };
        self.derived(engine, sql!("SELECT {}", select_list(self.types.iter().map(null))))
    }

    /// A cast makes NULL of a date such as February 31, which MariaDB can be made to store.
    pub fn check_literals(&self, engine: &dyn Engine, batches: &[Batch]) -> Result<()> {
        if engine.execution().supply != Supply::TablesOrLiterals || !self.is_inline(engine) {
            return Ok(());
        }
        let cells = batches.iter().flat_map(Batch::rows).flat_map(|row| row.cells().zip(&self.types));
        for text in cells.filter(|(_, ty)| ty.cast.starts_with("DATE")).filter_map(|(cell, _)| cell.string()) {
            let part = |range| text.get(range).and_then(|digits: &str| digits.parse::<u32>().ok()).unwrap_or(0);
            let (year, month, day) = (part(0..4), part(5..7), part(8..10));
            if month > 0 && day > 0 && chrono::NaiveDate::from_ymd_opt(year as i32, month, day).is_none() {
                fail!(
                    Unsupported,
                    "a shard's least or greatest date is {text}, which is no date and cannot be sent to another"
                );
            }
        }
        Ok(())
    }

    /// A `+` takes a column's affinity away, and its index too. Only numbers compare differently for it.
    fn staged(&self, batches: &[Batch]) -> Option<Sql> {
        let has_numbers = |column: &&usize| {
            let mut cells = batches.iter().flat_map(Batch::rows).map(|row| row.get(**column));
            cells.any(|cell| matches!(cell, Cell::Int(_) | Cell::Double(_)))
        };
        let freed: Vec<&usize> = self.without_affinity.iter().filter(has_numbers).collect();
        let shown = |at| sql!("{}{}", if freed.contains(&&at) { "+" } else { "" }, column(at));
        (!freed.is_empty())
            .then(|| sql!("(SELECT {} FROM {})", select_list((0..self.types.len()).map(shown)), self.name))
    }

    fn derived(&self, engine: &dyn Engine, query: Sql) -> Supplied {
        let named = |fence: &str| Supplied {
            source: Some(sql!("{}", self.name)),
            cte: Some(sql!("{} AS {}({})", self.name, fence, query)),
        };
        match engine.execution().supply {
            Supply::Arrays => named("MATERIALIZED "),
            Supply::Tables => named(""),
            // MariaDB hides an outer WITH from a recursive CTE in a subquery.
            Supply::TablesOrLiterals => Supplied { source: Some(sql!("({})", query)), cte: None },
        }
    }

    fn literal_rows(&self, engine: &dyn Engine, batches: &[Batch]) -> Sql {
        let select = |cells: &mut dyn Iterator<Item = Cell<'_>>| {
            sql!("SELECT {}", select_list(cells.zip(&self.types).map(|(cell, ty)| cast(engine.typed(cell, ty), ty))))
        };
        let union = Sql::join(batches.iter().flat_map(Batch::rows).map(|row| select(&mut row.cells())), " UNION ALL ");
        if union.is_empty() { select(&mut std::iter::repeat(Cell::Null)) } else { union }
    }

    fn unnested(&self, engine: &dyn Engine, batches: &[Batch]) -> Supplied {
        // An array of arrays would flatten, and the driver can look up only built-in types, so the rest go as text.
        let arrays = self.arrays(batches, |ty| if ty.direct && !ty.column.array { &ty.cast } else { "text" });
        let values = self.types.iter().enumerate().map(|(index, ty)| cast(column(index), ty));
        self.derived(engine, sql!("SELECT {} FROM {}", select_list(values), arrays))
    }

    /// Stands in for an index, which a read-only transaction cannot create. The rows are filed in one jsonb object under
    /// the hashes of their keys, and each outer row reads one bucket. The subquery's own `=` still chooses among those.
    fn hashed(&self, engine: &dyn Engine, batches: &[Batch]) -> Option<Supplied> {
        // A type with no hash function would fail only when the statement runs, so these are the ones known to have one.
        let can_hash = |ty: &Type| ty.cast == "citext" || ty.direct && !ty.column.array && ty.column.kind != Kind::Json;
        let usable = self.lookups.iter().filter(|(at, _)| can_hash(&self.types[*at]));
        let (keys, sought): (Vec<Sql>, Vec<Sql>) =
            usable.map(|(at, outer)| (cast(column(*at), &self.types[*at]), outer.clone())).unzip();
        if keys.is_empty() || json_bytes(batches) > MOST_JSON_BYTES {
            return None;
        }
        let hash = |values: &[Sql]| {
            sql!("concat({})", Sql::list(values.iter().map(|value| sql!("hash_array(ARRAY[{}])", value))))
        };
        // As text, a bucket takes the shard far less memory while it builds the object.
        let buckets = sql!(
            "SELECT jsonb_object_agg(hash, bucket) AS buckets FROM (SELECT {} AS hash, \
             CAST(json_agg(ARRAY[{}]) AS text) AS bucket FROM {} WHERE ROW({}) IS NOT NULL GROUP BY 1) hashed",
            hash(&keys),
            column_list(self.types.len()),
            self.arrays(batches, |_| "text"),
            Sql::list(&keys)
        );
        let values = self.types.iter().enumerate().map(|(index, ty)| cast(format!("riffle_cells ->> {index}"), ty));
        let source = sql!(
            "(SELECT {} FROM jsonb_array_elements(CAST((SELECT buckets FROM {}) ->> {} AS jsonb)) riffle_bucket (riffle_cells))",
            select_list(values),
            self.name,
            hash(&sought)
        );
        Some(Supplied { source: Some(source), ..self.derived(engine, buckets) })
    }

    /// A FROM item of PostgreSQL's, with one array for each column: bound, or else sent ahead in parcels.
    fn arrays(&self, batches: &[Batch], element: fn(&Type) -> &str) -> Sql {
        let unnest = |literal: &dyn Fn(usize) -> Sql| {
            let array = |(index, ty): (usize, &Type)| sql!("CAST({} AS {}[])", literal(index), element(ty));
            sql!(
                "unnest({}) carried ({})",
                Sql::list(self.types.iter().enumerate().map(array)),
                column_list(self.types.len())
            )
        };
        let parcel =
            |at| sql!("SELECT * FROM {}", unnest(&|index| sql!("current_setting({})", self.parcel_name(at, index))));
        match split(batches).len() {
            0 => unnest(&|index| column_literal(batches, index)),
            count => sql!("({}) carried", Sql::join((0..count).map(parcel), " UNION ALL ")),
        }
    }

    /// One statement would need several copies of a large fragment in memory. A read-only transaction can keep no table,
    /// but it can set parameters, so these statements leave the rows in those. Each is written when it is asked for.
    pub fn parcels<'a>(&'a self, inputs: &'a Inputs, batches: &'a [Batch]) -> impl Iterator<Item = Statement> + 'a {
        let parcels = if inputs.engine.execution().supply == Supply::Arrays { split(batches) } else { Vec::new() };
        parcels.into_iter().enumerate().map(move |(at, some)| {
            let set = |index| {
                sql!("set_config({}, {}, true) IS NULL", self.parcel_name(at, index), column_literal(some, index))
            };
            inputs.statement(&sql!("SELECT {}", Sql::list((0..self.types.len()).map(set))))
        })
    }

    fn parcel_name(&self, parcel: usize, column: usize) -> String {
        format!("'{}.parcel_{parcel}_{column}'", self.name)
    }
}

fn column_literal(batches: &[Batch], index: usize) -> Sql {
    Sql::value(array_literal(batches.iter().flat_map(Batch::rows).map(|row| row.get(index))))
}

/// Nothing if they are few enough for one statement.
fn split(batches: &[Batch]) -> Vec<&[Batch]> {
    let total: usize = batches.iter().map(Batch::size_bytes).sum();
    let (most, mut parcels, mut rest) = (LEAST_PARCEL_BYTES.max(total / MOST_PARCELS), Vec::new(), batches);
    while total > LEAST_PARCEL_BYTES && !rest.is_empty() {
        let sizes = rest.iter().scan(0, |sum, batch| Some(std::mem::replace(sum, *sum + batch.size_bytes())));
        parcels.extend(rest.split_off(..sizes.take_while(|before| *before < most).count()));
    }
    parcels
}

/// At least what the rows take as JSON strings.
fn json_bytes(batches: &[Batch]) -> usize {
    let (mut text, mut total) = (Vec::new(), 0);
    for row in batches.iter().flat_map(Batch::rows) {
        text.clear();
        row.cells().for_each(|cell| cell.write_text(&mut text));
        let escaped = text.iter().filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).count();
        total += JSON_BYTES_PER_ROW + 5 * row.cells().count() + text.len() + 5 * escaped;
    }
    total
}
