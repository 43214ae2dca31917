//! The statements that read and fold one shard's position index.
//!
//! ```text
//! marks     key, rows since the mark before        as of the last fold
//! blocks    last mark's key, its rows, rows before it
//! changes   key, +1 or -1                          since then
//! ```
//!
//! Sorted together, one running sum gives the rows that were before each mark, and another how that has changed. The
//! tables have the keys' own names and types, so a query's filter applies to them as it stands.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::ordered::Ordered;
use super::predicate;
use super::{Audience, Gap, Inputs, Reading, Rows, Span, column, column_list, order_list, select_list};
use crate::plan::template::{Piece, Sql, sql};
use crate::plan::tree::SortKey;
use crate::row::{Batch, Cell, Row, Value};
use crate::sql::{Access, Bound, IndexDefinition, IndexName, Plan, Statement, Type, Volatility};

/// A mark's id is its block's times this, plus its slot.
const SLOTS: i64 = 1 << 16;

pub struct Tally<'a> {
    inputs: &'a Inputs,
    name: &'a IndexName,
    types: &'a [Type],
    alias: Sql,
    keys: Vec<SortKey<Sql>>,
    /// The table's own rows, in the order of the keys that the filter leaves free.
    rows: Rows,
}

/// A mark, or a block by its last mark.
#[derive(Clone, Debug, Default)]
pub struct Tallied {
    pub block: i64,
    pub id: i64,
    /// Those that it alone covers, as of the last fold.
    pub rows: i64,
    /// All the rows before it, as of then.
    pub folded: i64,
    /// The sum of the changes before it.
    pub changed: i64,
    /// Their number, which only [`Tally::all_blocks`] gives.
    pub changes: i64,
    pub key: Vec<Value>,
}

/// A statement for the marks in any range of folded ranks. It is written once for the shards whose index has one name.
pub struct MarksWithin<'a> {
    inputs: &'a Inputs,
    template: Sql,
    /// What stands in the template for the range's ends.
    ends: [Arc<Bound>; 2],
    plan: Plan,
}

impl MarksWithin<'_> {
    pub fn of(&self, range: &RangeInclusive<i64>) -> Statement {
        let ranks = [range.start(), range.end()].map(|rank| Sql::value(Bound::Value(Value::Int(*rank))));
        let filled = self.template.filled(|piece| {
            let Piece::Value(value) = piece else { return None };
            self.ends.iter().position(|end| Arc::ptr_eq(end, value)).map(|at| ranks[at].clone())
        });
        Statement { plan: self.plan, ..self.inputs.statement(&filled) }
    }
}

impl Tallied {
    pub fn read(found: &Batch) -> Vec<Self> {
        let read = |row: Row<'_>| {
            let [block, slot, rows, folded, changed, changes] =
                [0, 1, 2, 3, 4, 5].map(|at| row.get(at).integer().unwrap_or(0));
            let key = row.cells().skip(6).map(|cell| cell.to_value()).collect();
            Self { block, id: block * SLOTS + slot, rows, folded, changed, changes, key }
        };
        found.rows().map(read).collect()
    }

    /// From a [`MarksWithin`], which gives only their blocks, ranks and keys, in any order.
    pub fn read_within(row: Row<'_>) -> Self {
        let [block, folded, changed] = [0, 1, 2].map(|at| row.get(at).integer().unwrap_or(0));
        Self { block, folded, changed, key: row.cells().skip(3).map(Cell::to_value).collect(), ..Self::default() }
    }

    /// With the ranks that [`Tally::rank`] found. Nothing if its block no longer has it.
    pub fn ranked(self, found: &Batch) -> Option<Self> {
        let row = found.rows().next().filter(|row| row.get(2).integer() == Some(1))?;
        Some(Self { folded: row.get(0).integer()?, changed: row.get(1).integer().unwrap_or(0), ..self })
    }
}

impl<'a> Tally<'a> {
    /// With a span, only the changes and rows within it count. It has the number of keys that it fixes.
    pub fn new(
        inputs: &'a Inputs,
        name: &'a IndexName,
        definition: &IndexDefinition,
        types: &'a [Type],
        span: Option<(&Span, usize)>,
    ) -> Self {
        let (dialect, fixed) = (inputs.dialect(), span.map_or(0, |(_, fixed)| fixed));
        let alias = span.map_or_else(|| sql!("riffle_table"), |(span, _)| span.alias.clone());
        let key = |key: &crate::sql::IndexKey| SortKey {
            expr: sql!("{}.{}", alias, dialect.quote(&key.column)),
            descending: key.descending,
            nulls_first: key.nulls_first,
            nullable: key.nullable,
        };
        let keys: Vec<_> = definition.keys.iter().map(key).collect();
        let from = sql!("{} AS {}", name.beside(dialect, &definition.table), alias);
        // A unique index may be dropped at any time, so ties are always counted.
        let ordered = Ordered {
            outputs: Vec::new(),
            keys: keys[fixed..].to_vec(),
            unique: false,
            probe_from: from.clone(),
            from,
            filter: span.and_then(|(span, _)| span.filter.clone()),
            grouping: Sql::default(),
            wanted_index: None,
            has_fickle_keys: false,
            span: None,
        };
        let rows = Rows {
            ordered,
            is_sharded: true,
            audience: Audience::default(),
            volatility: Volatility::Pure,
            output_types: Vec::new(),
            key_types: types.iter().skip(fixed).cloned().collect(),
            access: Access::Index,
        };
        Self { inputs, name, types, alias, keys, rows }
    }

    /// For a shard to describe, before the types are known.
    pub fn shape(&self) -> Statement {
        self.inputs.statement(&sql!(
            "SELECT {} FROM {}",
            select_list(self.keys.iter().map(|key| &key.expr)),
            self.rows.ordered.from
        ))
    }

    pub fn reading(&self) -> Reading<'_> {
        self.rows.reading(self.inputs, &Vec::new(), false, false)
    }

    /// Counts the table's own rows from one whole key up to another.
    pub fn count(&self, from: Option<&[Value]>, to: Option<&[Value]>) -> Statement {
        let fixed = self.keys.len() - self.rows.ordered.keys.len();
        let [from, to] = [from, to].map(|key| key.map(|key| Gap { key: &key[fixed..], ties: Some(0) }));
        self.reading().count(from, to)
    }

    /// Gives the stored seal, `seal`, `may_read`, the folds, the folded total, the sum and number of the changes, and
    /// `witness`. Naming the table makes the shard check the role's rights, and hold off any change to its definition.
    pub fn status(&self, [seal, witness]: [&str; 2], may_read: &str) -> Statement {
        let statement = self.inputs.statement(&sql!(
            "SELECT seal, {}, {}, folds, total, riffle_sum, riffle_count, {}, (SELECT 1 FROM {} WHERE 1 = 0) FROM {}, \
             (SELECT {} AS riffle_sum, count(*) AS riffle_count FROM {}) riffle_changes",
            seal,
            may_read,
            witness,
            self.rows.ordered.from,
            self.part(""),
            self.whole(sql!("sum(riffle_delta)")),
            self.part("_changes")
        ));
        Statement { plan: Plan::KeptWithTables, takes_column: true, ..statement }
    }

    /// The first and the last block that end within the span.
    pub fn edges(&self) -> Statement {
        let edge =
            |which| sql!("(SELECT {}(riffle_before) {})", which, self.rows.ordered.rest(&self.aliased("_blocks"), &[]));
        let edges = self.blocks_where(sql!("riffle_before IN ({}, {})", edge("min"), edge("max")));
        Statement { plan: self.plan(), ..edges }
    }

    pub fn all_blocks(&self) -> Statement {
        let changes = sql!("sum(abs(riffle_delta)) OVER riffle_run");
        self.summed_with(self.blocks(sql!("1 = 1")), [sql!("riffle_end"), changes])
    }

    /// Of those that end in this range: one in each `step` rows, and those within `margin` of either end.
    pub fn some_blocks(&self, range: &RangeInclusive<i64>, step: u64, margin: u64) -> Statement {
        let [low, high, step, margin] =
            [*range.start(), *range.end(), step as i64, margin as i64].map(|number| number.to_string());
        let end = "(riffle_before + riffle_rows)";
        self.blocks_where(sql!(
            "{} BETWEEN {} AND {} AND ({} % {} < riffle_rows OR riffle_before <= {} OR {} >= {} - {})",
            end,
            low,
            high,
            end,
            step,
            low,
            end,
            high,
            margin
        ))
    }

    pub fn marks_within(&self) -> MarksWithin<'a> {
        let ends = [(); 2].map(|()| Arc::new(Bound::Value(Value::Null)));
        let [low, high] = ends.clone().map(|end| self.whole(Piece::Value(end).into()));
        let blocks = sql!(
            "FROM {} WHERE riffle_before + riffle_rows >= {} AND riffle_before <= {}",
            self.part("_blocks"),
            low,
            high
        );
        let chosen = self.inputs.engine.among_rows(sql!("riffle_block"), sql!("SELECT riffle_block {}", blocks));
        // Left as a decimal, the sum would be slow to add to and compare.
        let folded =
            sql!("(SELECT min(riffle_before) {}) + {}", blocks, self.whole(sql!("sum(riffle_rows) OVER riffle_run")));
        let template = sql!(
            "SELECT riffle_block, riffle_folded, {}, {} FROM {} WHERE riffle_block IS NOT NULL AND riffle_folded BETWEEN {} AND {}",
            self.whole(sql!("riffle_changed")),
            self.carried(),
            self.running_sums(self.marks_where(chosen), sql!("riffle_block, {} AS riffle_folded", folded)),
            low,
            high
        );
        MarksWithin { inputs: self.inputs, template, ends, plan: self.plan() }
    }

    /// For a mark that an earlier snapshot had. It gives the two ranks, and how many of the block's marks have its key.
    pub fn rank(&self, mark: &Tallied) -> Statement {
        let turned: Vec<_> = self.keys.iter().cloned().map(SortKey::reversed).collect();
        let [before, up_to] = [false, true].map(|inclusive| {
            predicate::any_case(&predicate::beyond(self.inputs.engine, &turned, self.types, &mark.key, inclusive))
        });
        let block = sql!("riffle_block = {}", self.whole(Sql::value(Bound::Value(Value::Int(mark.block)))));
        let changes = self.rows.ordered.rest(&self.aliased("_changes"), std::slice::from_ref(&before));
        let statement = self.inputs.statement(&sql!(
            "SELECT (SELECT riffle_before FROM {} WHERE {}) + {}, (SELECT {} {}), \
             count(CASE WHEN {} THEN NULL ELSE 1 END) FROM {} WHERE {} AND {}",
            self.part("_blocks"),
            block,
            self.whole(sql!("sum(riffle_rows)")),
            self.whole(sql!("sum(riffle_delta)")),
            changes,
            before,
            self.aliased("_marks"),
            block,
            up_to
        ));
        Statement { plan: self.plan(), ..statement }
    }

    /// Their `folded` leaves out the other blocks' rows.
    pub fn marks_of(&self, blocks: &[i64]) -> Statement {
        let chosen = sql!("riffle_block IN ({})", Sql::list(blocks.iter().map(i64::to_string)));
        self.summed(self.marks_where(chosen), sql!("sum(riffle_rows) OVER riffle_run"))
    }

    /// Every mark, with each of the table's rows as one more change of -1. So `folded` and `changed` should cancel.
    pub fn recount(&self) -> Statement {
        let rows = sql!(
            "{} UNION ALL SELECT NULL, NULL, 0, 0, -1, {} FROM {}",
            self.marks_where(sql!("1 = 1")),
            self.compared(),
            self.rows.ordered.from
        );
        self.summed(rows, sql!("sum(riffle_rows) OVER riffle_run"))
    }

    fn plan(&self) -> Plan {
        let is_plain = self.rows.ordered.filter.iter().all(|filter| self.inputs.is_plain(filter));
        if is_plain { Plan::KeptWithTables } else { Plan::Fresh }
    }

    fn blocks_where(&self, chosen: Sql) -> Statement {
        self.summed(self.blocks(chosen), sql!("riffle_end"))
    }

    fn blocks(&self, chosen: Sql) -> Sql {
        self.side("_blocks", "0", "riffle_before + riffle_rows", chosen)
    }

    fn marks_where(&self, chosen: Sql) -> Sql {
        self.side("_marks", "riffle_slot", "0", chosen)
    }

    fn side(&self, table: &str, slot: &str, end: &str, chosen: Sql) -> Sql {
        sql!(
            "SELECT riffle_block, {} AS riffle_slot, riffle_rows, {} AS riffle_end, 0 AS riffle_delta, {} FROM {} WHERE {}",
            slot,
            end,
            self.compared(),
            self.aliased(table),
            chosen
        )
    }

    /// Each running sum is a pass over the rows on MariaDB, so this leaves the changes uncounted.
    fn summed(&self, marks: Sql, folded: Sql) -> Statement {
        self.summed_with(marks, [folded, sql!("0")])
    }

    /// The rows come in the order of their keys.
    fn summed_with(&self, marks: Sql, [folded, changes]: [Sql; 2]) -> Statement {
        let columns =
            sql!("riffle_block, riffle_slot, riffle_rows, {} AS riffle_folded, {} AS riffle_changes", folded, changes);
        self.inputs.statement(&sql!(
            "SELECT riffle_block, riffle_slot, riffle_rows, {}, {}, {}, {} FROM {} WHERE riffle_block IS NOT NULL ORDER BY {}",
            self.whole(sql!("riffle_folded")),
            self.whole(sql!("riffle_changed")),
            self.whole(sql!("riffle_changes")),
            self.carried(),
            self.running_sums(marks, columns),
            self.order()
        ))
    }

    fn carried(&self) -> Sql {
        Sql::list(self.types.iter().enumerate().map(|(at, ty)| self.inputs.engine.carried_key(&column(at), ty)))
    }

    fn order(&self) -> Sql {
        let keys: Vec<_> = self.keys.iter().enumerate().map(|(at, key)| key.of(column(at))).collect();
        order_list(self.inputs.dialect(), &keys)
    }

    /// The marks and the changes, with these columns, the sum of the changes so far and the keys. A mark comes before the
    /// changes that have its key.
    fn running_sums(&self, marks: Sql, columns: Sql) -> Sql {
        sql!(
            "(SELECT {}, sum(riffle_delta) OVER riffle_run AS riffle_changed, {} \
             FROM ({} UNION ALL SELECT NULL, NULL, 0, 0, riffle_delta, {} {}) riffle_all \
             WINDOW riffle_run AS (ORDER BY {}, abs(riffle_delta) ROWS UNBOUNDED PRECEDING)) riffle_summed",
            columns,
            column_list(self.keys.len()),
            marks,
            self.compared(),
            self.rows.ordered.rest(&self.aliased("_changes"), &[]),
            self.order()
        )
    }

    /// Each row has the table's own numbers, and then a key.
    pub fn insert<'k>(&self, table: &str, rows: impl Iterator<Item = ([i64; 3], &'k [Value])>) -> Statement {
        let row = |(numbers, key): ([i64; 3], &[Value])| {
            let typed = |(value, ty): (&Value, _)| {
                if value.is_null() { sql!("NULL") } else { self.inputs.engine.typed(value.cell(), ty) }
            };
            sql!(
                "({}, {})",
                Sql::list(numbers.map(|number| number.to_string())),
                Sql::list(key.iter().zip(self.types).map(typed))
            )
        };
        self.inputs.statement(&sql!("INSERT INTO {} VALUES {}", self.part(table), Sql::list(rows.map(row))))
    }

    pub fn delete_blocks(&self, blocks: &[i64]) -> [Statement; 2] {
        let blocks = Sql::list(blocks.iter().map(i64::to_string));
        ["_marks", "_blocks"].map(|table| {
            self.inputs.statement(&sql!("DELETE FROM {} WHERE riffle_block IN ({})", self.part(table), blocks))
        })
    }

    /// Each has its id and its rows.
    pub fn update_marks(&self, marks: &[[i64; 2]]) -> Statement {
        let id = format!("CAST(riffle_block AS {}) * {SLOTS} + riffle_slot", self.inputs.engine.execution().total_type);
        self.inputs.statement(&sql!(
            "UPDATE {} SET riffle_rows = {} WHERE riffle_block IN ({}) AND {} IN ({})",
            self.part("_marks"),
            by_id(&id, marks.iter().copied()),
            Sql::list(marks.iter().map(|[id, _]| (id / SLOTS).to_string())),
            id,
            Sql::list(marks.iter().map(|[id, _]| id.to_string()))
        ))
    }

    /// Each has its id, the rows before it and its own.
    pub fn update_blocks(&self, blocks: &[[i64; 3]]) -> Statement {
        let [before, rows] = [1, 2].map(|at| by_id("riffle_block", blocks.iter().map(|block| [block[0], block[at]])));
        let ids = Sql::list(blocks.iter().map(|block| block[0].to_string()));
        self.inputs.statement(&sql!(
            "UPDATE {} SET riffle_before = {}, riffle_rows = {} WHERE riffle_block IN ({})",
            self.part("_blocks"),
            before,
            rows,
            ids
        ))
    }

    fn compared(&self) -> Sql {
        select_list(self.keys.iter().zip(self.types).map(|(key, ty)| self.inputs.engine.compared_key(&key.expr, ty)))
    }

    fn whole(&self, number: Sql) -> Sql {
        sql!("CAST({} AS {})", number, self.inputs.engine.execution().total_type)
    }

    fn part(&self, suffix: &str) -> String {
        self.name.part(self.inputs.dialect(), suffix)
    }

    fn aliased(&self, suffix: &str) -> Sql {
        sql!("{} AS {}", self.part(suffix), self.alias)
    }
}

fn by_id(id: &str, values: impl Iterator<Item = [i64; 2]>) -> String {
    format!("CASE {id}{} END", values.map(|[id, value]| format!(" WHEN {id} THEN {value}")).collect::<String>())
}
