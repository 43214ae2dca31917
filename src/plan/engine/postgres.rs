//! PostgreSQL.

use sqlparser::tokenizer::Token;

use super::respell::{closing, is, isnull, respelled, words};
use super::*;
use crate::plan::template::sql;
use crate::row::Kind;
use crate::sql::{Bound, array_literal};

#[rustfmt::skip]
const SYNTAX_LIKE_CALLS: [&str; 33] = [
    "all", "any", "array", "coalesce", "current_catalog", "current_date", "current_role", "current_time",
    "current_timestamp", "current_user", "greatest", "grouping", "json", "json_array", "json_exists", "json_query",
    "json_scalar", "json_serialize", "json_value", "least", "localtime", "localtimestamp", "nullif", "row",
    "session_user", "some", "user", "xmlconcat", "xmlelement", "xmlforest", "xmlparse", "xmlpi", "xmlserialize",
];

pub(super) const GRAMMAR: Grammar = Grammar {
    lowercases_names: true,
    table_names_ignore_case: false,
    prefers_exact_alias: false,
    alias_hides_schema: true,
    keeps_written_schema: true,
    ctes_see_each_other: false,
    comma_is_join: false,
    joins_need_conditions: true,
    set_operators_are_equal: false,
    output_names: OutputNames::Nowhere,
    using_columns: UsingColumns::FirstAsListed,
    has_row_values: true,
    unknown_quoted_name_is_text: false,
    numbers_listed_columns: true,
    table_functions: TableFunctions::Catalogued,
    uncatalogued_calls: Some(&SYNTAX_LIKE_CALLS),
    bare_clocks: &[],
    keyword_first: &[],
    loose_operators: &[],
    misread_operators: &[],
    no_limit: NoLimit::Null,
};

pub(super) const SEMANTICS: Semantics = Semantics {
    comparison: Comparison::Typed,
    allows_bare_columns: false,
    expressions_may_fail: true,
    has_scalar_extremes: false,
    has_unseen_digits: false,
    rollup_has_own_order: false,
    json_subtype_readers: &[],
    count_type: Some("bigint"),
    sums_widen: true,
    sum_of_mean: "sum",
    stores_means: false,
    misreads_having_under_window: false,
    loses_nulls_in_set_operations: false,
};

pub(super) const EXECUTION: Execution = Execution {
    placeholders: Placeholders::Numbered('$'),
    binds_limits: false,
    total_type: "bigint",
    null_test: "IS NULL",
    seeks_on_row_comparison: true,
    seeks_on_disjunction: false,
    merges_branches: true,
    branch_prefix: "",
    fencing: Fencing::Hops,
    supply: Supply::Arrays,
    reopens_temporary_tables: true,
    renames_outputs: true,
    lists_tables_read: true,
    is_verbatim_only: false,
};

#[derive(Debug)]
pub(super) struct Postgres;

impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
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
        match rest {
            [word, Token::LParen, inside @ ..] if opens_sets(before, word) => {
                let sets = &inside[..closing(inside)?];
                let inner = respelled(self, sets);
                let enclosed = enclosed_sets(&inner, is(word, "sets")).unwrap_or(inner);
                Some((sets.len() + 2, [&rest[..2], &enclosed].concat()))
            }
            _ => isnull(before, rest),
        }
    }

    fn digest(&self, values: &[(Sql, bool)]) -> Sql {
        sql!("sha224(textsend(CAST(ROW({}) AS text)))", Sql::list(values.iter().map(|(value, _)| value)))
    }

    fn shard_name(&self, name: &str) -> String {
        format!("(CAST('{}' AS text) COLLATE \"C\")", name.replace('\'', "''"))
    }

    fn in_form(&self, form: Form, expr: &Sql, ty: &Type) -> Sql {
        let is_scalar = ty.direct && !ty.column.array;
        let is_own_text =
            matches!(ty.column.kind, Kind::Int | Kind::Long | Kind::BigDecimal | Kind::Json | Kind::String)
                && ty.cast != "date";
        match form {
            Form::Reply if ty.direct => expr.clone(),
            Form::Reply if ty.column.array => sql!("CAST({} AS text[])", expr),
            Form::Carried if is_scalar => expr.clone(),
            Form::Text if is_scalar && is_own_text => expr.clone(),
            Form::Binary if !ty.wire.send.is_empty() => sql!("{}({})", ty.wire.send, expr),
            // A cast to text is not always the type's own text.
            _ => sql!("textin({}({}))", ty.wire.output, expr),
        }
    }

    fn carried_key(&self, key: &Sql, ty: &Type) -> Sql {
        self.in_form(Form::Carried, key, ty)
    }

    fn compared_key(&self, key: &Sql, _: &Type) -> Sql {
        key.clone()
    }

    fn among_rows(&self, value: Sql, query: Sql) -> Sql {
        sql!("{} = ANY (ARRAY({}))", value, query)
    }

    fn typed(&self, cell: Cell<'_>, ty: &Type) -> Sql {
        sql!("CAST({} AS {})", Sql::value(Bound::Value(cell.to_value())), ty.cast)
    }

    /// Outside a subquery, the collation would override a column's.
    fn scalar(&self, value: Option<&Value>, ty: &Type) -> Sql {
        sql!("(SELECT {})", cast(Sql::value(Bound::Value(value.cloned().unwrap_or(Value::Null))), ty))
    }

    fn rank(&self, values: &[Cell<'_>], ty: &Type) -> Option<Statement> {
        let text = format!(
            "SELECT dense_rank() OVER (ORDER BY CAST(item AS {}){}) \
             FROM unnest(CAST($1 AS text[])) WITH ORDINALITY ranked (item, place) ORDER BY place",
            ty.cast,
            collate_clause(ty)
        );
        Some(Statement { text, params: vec![array_literal(values.iter().copied())], ..Statement::default() })
    }
}

fn opens_sets(before: &Token, word: &Token) -> bool {
    is(word, "rollup") || is(word, "cube") || (is(before, "grouping") && is(word, "sets"))
}

/// The parser takes the parenthesis of `(a / 10) * 10` for that of a whole set, and wants those of GROUPING SETS whether
/// or not they were written. Nothing for sets inside sets, which it would take for calls.
fn enclosed_sets(mut rest: &[Token], encloses_all: bool) -> Option<Vec<Token>> {
    let mut out = Vec::new();
    while let Some(first) = rest.first() {
        let mut length = 0;
        while rest.get(length).is_some_and(|token| *token != Token::Comma) {
            length += if rest[length] == Token::LParen { closing(&rest[length + 1..])? + 2 } else { 1 };
        }
        let (set, comma) = (&rest[..length], &rest[length..rest.len().min(length + 1)]);
        let needs_parentheses = match first {
            Token::LParen => closing(&set[1..])? + 2 < length,
            word if opens_sets(&Token::EOF, word) => return None,
            _ => encloses_all,
        };
        out.extend(if needs_parentheses {
            [&words("("), set, &words(")"), comma].concat()
        } else {
            [set, comma].concat()
        });
        rest = &rest[length + comma.len()..];
    }
    Some(out)
}
