//! MySQL and MariaDB.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Word};

use super::respell::{closing, is, respelled, words};
use super::*;
use crate::plan::template::sql;
use crate::row::Kind;
use crate::sql::Bound;

const GRAMMAR: Grammar = Grammar {
    lowercases_names: false,
    table_names_ignore_case: false,
    prefers_exact_alias: true,
    alias_hides_schema: false,
    keeps_written_schema: false,
    ctes_see_each_other: false,
    comma_is_join: false,
    joins_need_conditions: false,
    set_operators_are_equal: false,
    output_names: OutputNames::FromGroupBy,
    using_columns: UsingColumns::FirstAsStored,
    has_row_values: false,
    unknown_quoted_name_is_text: false,
    numbers_listed_columns: false,
    table_functions: TableFunctions::JsonTable,
    uncatalogued_calls: None,
    bare_clocks: &["utc_date", "utc_time", "utc_timestamp", "localtime", "localtimestamp"],
    keyword_first: &["timestampdiff", "timestampadd", "get_format"],
    // The server's mode says whether `||` is OR.
    loose_operators: &["XOR", "||"],
    misread_operators: &["^", "<<", ">>"],
    no_limit: NoLimit::Huge,
};

const SEMANTICS: Semantics = Semantics {
    comparison: Comparison::Coercibility,
    allows_bare_columns: true,
    expressions_may_fail: false,
    has_scalar_extremes: false,
    has_unseen_digits: true,
    rollup_has_own_order: true,
    json_subtype_readers: &[],
    count_type: Some("SIGNED"),
    sums_widen: false,
    sum_of_mean: "sum",
    stores_means: true,
    misreads_having_under_window: false,
    loses_nulls_in_set_operations: true,
};

const EXECUTION: Execution = Execution {
    placeholders: Placeholders::Positional,
    binds_limits: true,
    total_type: "SIGNED",
    // IS NULL also finds the zero date.
    null_test: "<=> NULL",
    seeks_on_row_comparison: false,
    seeks_on_disjunction: true,
    merges_branches: false,
    branch_prefix: "",
    fencing: Fencing::Numbered { has_rownum: false },
    supply: Supply::TablesOrLiterals,
    reopens_temporary_tables: false,
    renames_outputs: false,
    lists_tables_read: false,
    is_verbatim_only: false,
};

pub(super) static MYSQL: MySql = MySql(GRAMMAR, SEMANTICS, EXECUTION);

pub(super) static MARIADB: MySql = MySql(
    GRAMMAR,
    Semantics {
        stores_means: false,
        misreads_having_under_window: true,
        loses_nulls_in_set_operations: false,
        ..SEMANTICS
    },
    Execution { fencing: Fencing::Numbered { has_rownum: true }, reopens_temporary_tables: true, ..EXECUTION },
);

#[derive(Debug)]
pub(super) struct MySql(Grammar, Semantics, Execution);

impl Engine for MySql {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    fn grammar(&self) -> &Grammar {
        &self.0
    }

    fn semantics(&self) -> &Semantics {
        &self.1
    }

    fn execution(&self) -> &Execution {
        &self.2
    }

    fn respell(&self, before: &Token, rest: &[Token]) -> Option<(usize, Vec<Token>)> {
        let around_operand = |start: &str, end: &str| {
            let operand = &rest[1..1 + operand_length(&rest[1..])];
            Some((1 + operand.len(), [words(start), respelled(self, operand), words(end)].concat()))
        };
        let is_after = |words: &[&str]| words.iter().any(|word| is(before, word));
        let ends_operand = match before {
            Token::Word(word) => word.keyword == Keyword::NoKeyword,
            other => matches!(other, Token::RParen | Token::Number(..) | Token::Placeholder(_)),
        };
        match rest {
            [_, Token::RParen, ..] => None,
            [_, Token::LParen, Token::Number(..), Token::RParen, Token::RParen, ..] if *before == Token::Comma => None,
            [binary, _, ..] if is(binary, "binary") && !is_after(&["as", "using", "collate", "set", "charset"]) => {
                around_operand("CAST (", "AS BINARY )")
            }
            [Token::ExclamationMark, _, ..] => around_operand("( NOT", ")"),
            [distinct, ..] if is(distinct, "distinctrow") => Some((1, words("DISTINCT"))),
            // Only MariaDB has this hint. To MySQL 8 it is a name.
            [hint, ..] if is(hint, "sql_cache") && is_after(&["select", "distinct"]) && self.is_mariadb() => {
                Some((1, Vec::new()))
            }
            [Token::Overlap, ..] => Some((1, words("AND"))),
            [modulo, next, ..] if is(modulo, "mod") && (ends_operand || *next != Token::LParen) => {
                Some((1, vec![Token::Mod]))
            }
            [from, dual, ..] if is(from, "from") && is(dual, "dual") => {
                Some((2, words("FROM ( SELECT NULL ) riffle_dual")))
            }
            [char, ..] if is(char, "char") && is(before, "as") => {
                let length = closing(rest)?;
                let text = rest[..length].iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
                let is_unknown = rest[..length].iter().any(|word| is(word, "charset") || is(word, "set"));
                is_unknown.then(|| {
                    (length, vec![Token::Word(Word { value: text, quote_style: None, keyword: Keyword::NoKeyword })])
                })
            }
            _ => None,
        }
    }

    /// A FLOAT's own text has only six digits. Not every type can be cast: MariaDB refuses a UUID or a point.
    fn digest(&self, values: &[(Sql, bool)]) -> Sql {
        let hashed = |(value, may_be_float): &(Sql, bool)| {
            let is_number = sql!("CHAR_LENGTH({}) < 16 AND COERCIBILITY({}) = 5", value, value);
            let digits = may_be_float.then(|| sql!(", IF({}, CAST({} AS DOUBLE), '')", is_number, value));
            sql!("COALESCE(SHA2({}, 224), ''){}", value, digits)
        };
        sql!("UNHEX(SHA2(CONCAT_WS(',', {}), 224))", Sql::list(values.iter().map(hashed)))
    }

    fn shard_name(&self, name: &str) -> String {
        format!("(CONVERT(x'{}' USING utf8mb4) COLLATE utf8mb4_bin)", hex::encode(name))
    }

    fn in_form(&self, form: Form, expr: &Sql, ty: &Type) -> Sql {
        if form == Form::Carried && ty.lossy_charset.is_some() {
            sql!("CAST({} AS BINARY)", expr)
        } else {
            expr.clone()
        }
    }

    fn carried_key(&self, key: &Sql, ty: &Type) -> Sql {
        self.in_form(Form::Carried, &self.compared_key(key, ty), ty)
    }

    /// MySQL sorts an ENUM by its number, but compares it with text as text.
    fn compared_key(&self, key: &Sql, ty: &Type) -> Sql {
        if ty.direct { key.clone() } else { sql!("({} + 0)", key) }
    }

    fn among_rows(&self, value: Sql, query: Sql) -> Sql {
        sql!("{} IN ({})", value, query)
    }

    fn typed(&self, cell: Cell<'_>, ty: &Type) -> Sql {
        let needs_cast = ty.column.kind == Kind::BigDecimal
            || (ty.collation.is_none() && ty.column.kind == Kind::String && ty.cast != "DATE");
        let value = || Sql::value(Bound::Value(cell.to_value()));
        match cell {
            // As a string, it would have to be valid in the connection's character set.
            Cell::Bytes(bytes) => {
                let bytes = sql!("UNHEX({})", Sql::value(Bound::Value(Value::text(hex::encode(bytes)))));
                match &ty.lossy_charset {
                    Some(charset) => sql!("(CONVERT({} USING {}){})", bytes, charset, collate_clause(ty)),
                    None => bytes,
                }
            }
            // MySQL reads a bare parameter as a time of day, so 100 hours would be none.
            _ if ty.column.native_type == "time" => sql!("CAST(CAST({} AS CHAR) AS {})", value(), ty.cast),
            _ if !needs_cast || ty.cast.is_empty() => value(),
            _ => sql!("CAST({} AS {})", value(), ty.cast),
        }
    }

    /// An unknown value must not show as NULL, or the shard would plan for a filter that no row passes.
    fn scalar(&self, value: Option<&Value>, ty: &Type) -> Sql {
        value.map_or_else(|| sql!("RAND()"), |value| self.typed(value.cell(), ty))
    }

    fn rank(&self, values: &[Cell<'_>], ty: &Type) -> Option<Statement> {
        let text =
            |value: &Cell<'_>| if let Cell::Bytes(bytes) = value { Some(hex::encode(bytes)) } else { value.string() };
        let texts: Vec<String> = values.iter().filter_map(text).collect();
        // Sorting a wider type than is needed is slow.
        let chars = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(32).next_power_of_two();
        let column = if chars <= 8192 { format!("VARCHAR({chars})") } else { "MEDIUMTEXT".to_owned() };
        let text = format!(
            "SELECT dense_rank() OVER (ORDER BY CAST({} AS {}){}) FROM JSON_TABLE(?, '$[*]' COLUMNS \
             (place FOR ORDINALITY, item {column} CHARACTER SET utf8mb4 PATH '$')) ranked ORDER BY place",
            if ty.lossy_charset.is_some() { "UNHEX(item)" } else { "item" },
            ty.cast,
            collate_clause(ty)
        );
        Some(Statement::new(text, [Value::text(serde_json::Value::from(texts).to_string())]))
    }
}

/// A literal, name, call or parenthesis, with any COLLATE. Cut short in anything longer, the query no longer parses.
fn operand_length(tokens: &[Token]) -> usize {
    let mut length = usize::from(tokens[0] != Token::LParen);
    loop {
        length += match &tokens[length..] {
            [Token::LParen, inside @ ..] => closing(inside).map_or(tokens.len() - length, |at| at + 2),
            [Token::Period | Token::Arrow | Token::LongArrow, _, ..] => 2,
            [collate, _, ..] if is(collate, "collate") => 2,
            [Token::SingleQuotedString(_), ..] => 1,
            _ => return length,
        };
    }
}

impl MySql {
    fn is_mariadb(&self) -> bool {
        std::ptr::eq(self, &MARIADB)
    }
}
