//! SQLite.

use super::*;
use crate::plan::template::sql;
use crate::sql::Bound;

#[rustfmt::skip]
const JSON_SUBTYPE_READERS: [&str; 17] = [
    "json_array", "json_group_array", "json_group_object", "json_insert", "json_object", "json_quote", "json_replace",
    "json_set", "jsonb_array", "jsonb_group_array", "jsonb_group_object", "jsonb_insert", "jsonb_object",
    "jsonb_replace", "jsonb_set", "json_array_insert", "subtype",
];

const GRAMMAR: Grammar = Grammar {
    lowercases_names: false,
    table_names_ignore_case: true,
    prefers_exact_alias: false,
    alias_hides_schema: false,
    keeps_written_schema: false,
    ctes_see_each_other: true,
    comma_is_join: true,
    joins_need_conditions: false,
    set_operators_are_equal: true,
    output_names: OutputNames::FromWhere,
    using_columns: UsingColumns::InPlace,
    has_row_values: false,
    unknown_quoted_name_is_text: true,
    numbers_listed_columns: true,
    table_functions: TableFunctions::VirtualTables,
    uncatalogued_calls: None,
    bare_clocks: &[],
    keyword_first: &[],
    loose_operators: &[],
    misread_operators: &["<<", ">>"],
    no_limit: NoLimit::Negative,
};

const SEMANTICS: Semantics = Semantics {
    comparison: Comparison::Affinity,
    allows_bare_columns: true,
    expressions_may_fail: false,
    has_scalar_extremes: true,
    has_unseen_digits: false,
    rollup_has_own_order: false,
    json_subtype_readers: &JSON_SUBTYPE_READERS,
    count_type: None,
    sums_widen: false,
    sum_of_mean: "total",
    stores_means: false,
    misreads_having_under_window: false,
    loses_nulls_in_set_operations: false,
};

const EXECUTION: Execution = Execution {
    placeholders: Placeholders::Numbered('?'),
    binds_limits: true,
    total_type: "bigint",
    null_test: "IS NULL",
    seeks_on_row_comparison: false,
    seeks_on_disjunction: false,
    merges_branches: false,
    branch_prefix: "SELECT * FROM ",
    fencing: Fencing::Sampled,
    supply: Supply::Tables,
    reopens_temporary_tables: true,
    renames_outputs: false,
    lists_tables_read: true,
    is_verbatim_only: false,
};

#[derive(Debug)]
pub(super) struct Sqlite;

impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn grammar(&self) -> &Grammar {
        &GRAMMAR
    }

    fn semantics(&self) -> &Semantics {
        &SEMANTICS
    }

    fn execution(&self) -> &Execution {
        &EXECUTION
    }

    fn respell(&self, before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)> {
        respell::isnull(before, rest)
    }

    fn digest(&self, values: &[(Sql, bool)]) -> Sql {
        sql!("riffle_digest({})", Sql::list(values.iter().map(|(value, _)| value)))
    }

    fn shard_name(&self, name: &str) -> String {
        format!("CAST('{}' AS TEXT)", name.replace('\'', "''"))
    }

    fn in_form(&self, _: Form, expr: &Sql, _: &Type) -> Sql {
        expr.clone()
    }

    fn carried_key(&self, key: &Sql, _: &Type) -> Sql {
        key.clone()
    }

    fn compared_key(&self, key: &Sql, _: &Type) -> Sql {
        key.clone()
    }

    fn among_rows(&self, value: Sql, query: Sql) -> Sql {
        sql!("{} IN ({})", value, query)
    }

    fn typed(&self, cell: Cell<'_>, _: &Type) -> Sql {
        Sql::value(Bound::Value(cell.to_value()))
    }

    fn scalar(&self, value: Option<&Value>, ty: &Type) -> Sql {
        self.typed(value.map_or(Cell::Null, Value::cell), ty)
    }

    fn rank(&self, _: &[Cell<'_>], _: &Type) -> Option<Statement> {
        None
    }
}
