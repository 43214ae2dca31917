//! Has the shards group the rows of a whole FROM clause.
//!
//! ```text
//! SELECT g, avg(v) FROM t GROUP BY g
//!
//! fragment:      SELECT g, sum(v), count(v) FROM t GROUP BY g
//! coordinator:   SELECT c0, sum(c1) / sum(c2) FROM fragment GROUP BY c0
//! ```

use super::partials::{self, Partial, Partials, aggregate};
use super::unit::Unit;
use crate::plan::context::Context;
use crate::plan::engine::Comparison;
use crate::plan::properties::{Term, is_constant};
use crate::plan::tree::*;

const DATE_PARTS: [&str; 6] = ["year", "quarter", "month", "week", "hour", "minute"];

impl Context<'_> {
    /// Groups that each lie on one shard are finished there, HAVING included.
    pub fn push_whole_groups(&mut self, select: &mut Select) -> bool {
        if !self.is_ambitious || !select.is_grouped() || !select.order_by.is_empty() {
            return false;
        }
        let query = Query::from(select.clone());
        self.can_scatter(&query) && {
            let delivery = self.scattered(query);
            *select = self.exchanged(select, delivery);
            self.fire("aggregate pushdown");
            true
        }
    }

    pub fn aggregate_partially(&mut self, select: &mut Select) -> bool {
        let Some(keys) = self.is_ambitious.then(|| self.grouping_keys(select)).flatten() else { return false };
        let exchange = self.reserve_exchange();
        let Some((combining, columns)) = self.partial_groups(select, &keys, exchange) else { return false };
        let role = if columns.iter().any(|column| column.is_grouping) { Role::Groups } else { Role::Totals };
        let rows = std::mem::replace(select, combining);
        self.fill_exchange(select, exchange, partials::delivery(columns, rows, Vec::new()));
        self.fragments.last_mut().expect("one was just added").role = role;
        self.fire("partial aggregation");
        true
    }

    fn partial_groups(&self, select: &Select, keys: &[Expr], exchange: RelationId) -> Option<(Select, Vec<Partial>)> {
        let placement =
            self.colocate(&select.from, &select.filters(), &[]).ok().filter(|found| found.groups.len() == 1)?;
        let (ids, distribution_keys) = (select.from.ids(), placement.keys());
        let is_distribution_key = |arg: &Expr| {
            arg.as_column().map(Term::Column).is_some_and(|term| distribution_keys.iter().any(|key| key.value == term))
        };
        let spans_shards = |call: &Call| call.is_distinct && !call.args.iter().any(is_distribution_key);
        // Under ROLLUP, one value can be in several of the groups that are added up.
        let sums_distinct =
            !select.has_grouping_sets() && !select.own_exprs().filter_map(Expr::as_call).any(spans_shards);
        let mut partials = Partials::new(self, exchange, sums_distinct);
        keys.iter().for_each(|key| drop(partials.add(key.clone(), true)));

        let (mut combining, mut is_possible) = (Select { from: Vec::new(), filter: None, ..select.clone() }, true);
        combining.substitute(|expr, depth| {
            let is_own_column = matches!(expr, Expr::Column(column) if ids.contains(&column.relation));
            if matches!(expr, Expr::Nested(_)) || expr.is_value() || (depth > 0 && !is_own_column) {
                None
            } else if keys.contains(expr) {
                Some(partials.add_key(expr))
            } else if is_own_column {
                // MySQL and SQLite take an ungrouped column from any row of the group, which an empty shard has none of.
                is_possible &= self.engine.semantics().allows_bare_columns && !keys.is_empty();
                Some(partials.add(expr.clone(), false))
            } else {
                let combination = partials.combination(aggregate(expr)?);
                is_possible &= combination.is_some();
                combination
            }
        });
        combining.from = vec![Unit::placeholder(exchange).into()];

        let is_local = |column: &Partial| {
            column.expr.reads_only(&ids) && self.check_subqueries(&column.expr, &distribution_keys).is_ok()
        };
        let stands_alone = select.from.free_columns().is_empty() && select.filter.reads_only(&ids);
        let columns = partials.columns;
        (is_possible && stands_alone && !columns.is_empty() && columns.iter().all(is_local))
            .then_some((combining, columns))
    }

    /// What the SELECT keeps one row for each value of, if that can be worked out from partial groups.
    pub(super) fn grouping_keys(&self, select: &Select) -> Option<Vec<Expr>> {
        let keys = match select.distinct {
            _ if select.is_grouped() => select.group_keys(),
            Distinct::Rows if !select.has_window() && !select.multiplies_rows() => select.output_exprs(),
            _ => return None,
        };
        let keys: Vec<Expr> = keys.into_iter().cloned().collect();
        // Where the parser has an operator's precedence wrong, what looks like a grouping expression may be none.
        let misread = self.engine.grammar().misread_operators;
        let is_misread = |expr: &Expr| {
            !keys.contains(expr)
                && expr.exprs().any(|part| matches!(part, Expr::Binary(_, operator, _) if operator.is_among(misread)))
        };
        let is_delicate = keys.iter().any(|key| self.would_change_as_a_column(select, key))
            || select.after_where().into_iter().any(is_misread)
            || self.may_lose_json_subtype(select, &keys)
            || select.from.leaves().into_iter().any(|leaf| self.may_hide_a_repeated_key(leaf))
            || (select.has_grouping_sets() && (repeats_a_key(&keys) || may_respell_a_key(select, &keys)));
        (!is_delicate).then_some(keys)
    }

    fn would_change_as_a_column(&self, select: &Select, key: &Expr) -> bool {
        let has_inner_collation =
            || key.operands().any(|operand| operand.exprs().any(|part| matches!(part, Expr::Collate(..))));
        // MySQL 9 stores it in a YEAR column, which a ROLLUP turns into a decimal.
        let is_rolled_up_year = select.with_rollup && !self.facts.catalog.mariadb && key.is_call_of(&["year"]);
        self.has_unseen_digits(key)
            || is_rolled_up_year
            || (self.engine.semantics().comparison == Comparison::Affinity && has_inner_collation())
    }

    /// SQLite knows the result of a JSON function from other text only until it is stored.
    fn may_lose_json_subtype(&self, select: &Select, keys: &[Expr]) -> bool {
        let makes_json = |expr: &Expr| match expr {
            Expr::Call(call) => call.name.starts_with("json"),
            other => matches!(other, Expr::Binary(_, operator, _) if operator.is_among(&["->"])),
        };
        let is_stored_json =
            |expr: &Expr| (keys.contains(expr) || aggregate(expr).is_some()) && expr.exprs().any(makes_json);
        let mut readers = select.calls().filter(|call| call.is_among(self.engine.semantics().json_subtype_readers));
        readers.any(|reader| reader.args.exprs().any(is_stored_json))
    }

    /// PostgreSQL lets a query that groups by a primary key read the table's other columns. Gathered rows have no keys.
    pub fn add_dependent_columns(&self, select: &mut Select) {
        if self.engine.semantics().allows_bare_columns {
            return;
        }
        let columns = |keys: Vec<&Expr>| keys.into_iter().filter_map(Expr::as_column).collect::<Vec<_>>();
        let (grouped, always_grouped) = (columns(select.group_keys()), columns(select.always_grouped()));
        let is_keyed = |id: RelationId| {
            let relation = self.relation(id);
            let is_grouped = |at: usize| always_grouped.contains(&id.column(at)) && relation.columns[at].not_null;
            let key = relation.table.and_then(|table| table.unique_keys.first());
            key.is_some_and(|key| key.iter().all(|name| relation.position(name).is_some_and(is_grouped)))
        };
        let mut read: Vec<Expr> = select.after_where().into_iter().cloned().collect();
        read.substitute(|expr, depth| {
            (depth == 0 && expr.as_call().is_some_and(Call::groups_rows)).then_some(Expr::Star)
        });
        let dependent =
            read.free_columns().into_iter().filter(|column| !grouped.contains(column) && is_keyed(column.relation));
        let (plain_json, dependent): (Vec<ColumnId>, Vec<ColumnId>) =
            dependent.partition(|column| self.class(*column).is_some_and(|class| class.trim() == "json"));

        // It has no equality, so it is grouped by as text.
        let through_text = |expr: &Expr, _| {
            matches!(expr, Expr::Column(column) if plain_json.contains(column))
                .then(|| expr.clone().cast("text").cast("json"))
        };
        select.outputs.substitute(through_text);
        select.having.substitute(through_text);
        select.order_by.substitute(through_text);
        let as_text = plain_json.iter().map(|column| Expr::Column(*column).cast("text"));
        select.group_by.extend(dependent.into_iter().map(Expr::Column).chain(as_text).map(GroupItem::Key));
    }
}

/// The engine may take two spellings, or two constants, for one key, which a ROLLUP then makes NULL in both places.
fn repeats_a_key(keys: &[Expr]) -> bool {
    let bare =
        |text: &str| text.to_lowercase().replace(|char: char| !char.is_alphanumeric(), "").trim_matches('0').to_owned();
    let skeleton = |key: &Expr| -> Vec<String> {
        let bone = |part: &Expr| match part {
            Expr::Column(column) => Some(format!("{column:?}")),
            Expr::Literal(literal) => Some(bare(&literal.spelling)),
            // Other functions may be synonyms.
            Expr::Call(call) => Some(if call.is_among(&DATE_PARTS) { call.name.clone() } else { String::new() }),
            Expr::Binary(_, operator, _) => Some(format!("{operator:?}")),
            Expr::Special(special) if special.construct == Construct::Extract => Some(bare(&special.words.concat())),
            _ => None,
        };
        key.exprs().filter_map(bone).collect()
    };
    let skeletons: Vec<Vec<String>> = keys.iter().map(skeleton).collect();
    let has_twin = |at: usize| (0..at).any(|other| skeletons[other] == skeletons[at] && keys[other] != keys[at]);
    (0..keys.len()).any(|at| is_constant(&keys[at]) || has_twin(at))
}

/// The engine knows `x::int` and `CAST(x AS integer)` for one key, which a ROLLUP makes NULL. Rebuilt from another key,
/// or from a column, the second spelling would be NULL in other rows.
fn may_respell_a_key(select: &Select, keys: &[Expr]) -> bool {
    let computed: Vec<Expr> = keys.iter().filter(|key| key.as_column().is_none()).cloned().collect();
    let is_inside_another =
        |key: &Expr| computed.iter().any(|other| other != key && other.exprs().any(|part| part == key));
    let outermost: Vec<&Expr> = keys.iter().filter(|key| !is_inside_another(key)).collect();
    let mut others: Vec<Expr> =
        select.after_where().into_iter().filter(|expr| !keys.contains(expr.unnested())).cloned().collect();

    // `coalesce(key::text, 'all')` labels the totals, and spells no key unless some key has such parts itself.
    let is_filling = |expr: &Expr| expr.is_call_of(&["coalesce", "ifnull"]);
    let may_label = !computed.exprs().any(|part| is_filling(part) || part.cast_to_text().is_some());
    let is_plain = |arg: &Expr| arg.is_value() || keys.contains(arg.cast_to_text().unwrap_or(arg));
    others.substitute(|expr, _| {
        let is_label = may_label && is_filling(expr) && expr.operands().all(is_plain);
        (is_label || outermost.contains(&expr) || expr.is_call_of(&["grouping"]) || aggregate(expr).is_some())
            .then_some(Expr::Star)
    });
    !others.free_columns().is_disjoint(&computed.free_columns())
}
