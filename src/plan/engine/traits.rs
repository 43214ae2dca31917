//! The facts about an engine that need no code. None has a default.

use sqlparser::tokenizer::Word;

use crate::sql::Name;

/// How it reads a query.
#[derive(Debug)]
pub struct Grammar {
    /// An unquoted name means its lower case, and a quoted one is exact. Otherwise a function's case never matters.
    pub lowercases_names: bool,
    pub table_names_ignore_case: bool,
    /// Whether the case of a table's alias matters depends on the server's file system.
    pub prefers_exact_alias: bool,
    /// A table with an alias cannot be named with its schema.
    pub alias_hides_schema: bool,
    /// A schema that the query writes is the same on every shard.
    pub keeps_written_schema: bool,
    /// Every CTE of a WITH sees them all, even without RECURSIVE.
    pub ctes_see_each_other: bool,
    /// A comma in FROM binds as tightly as JOIN.
    pub comma_is_join: bool,
    /// A JOIN must have a condition, so in `a JOIN b JOIN c ON x ON y` it is clear what joins what.
    pub joins_need_conditions: bool,
    /// INTERSECT binds no more tightly than UNION.
    pub set_operators_are_equal: bool,
    pub output_names: OutputNames,
    pub using_columns: UsingColumns,
    /// A relation's name is a value, and an output with no alias is named after its function or column.
    pub has_row_values: bool,
    /// A name in double quotes that resolves to nothing is a string.
    pub unknown_quoted_name_is_text: bool,
    /// The columns of VALUES are `column1`, `column2` and so on.
    pub numbers_listed_columns: bool,
    pub table_functions: TableFunctions,
    /// Where the catalog lists every function: the words that are written as calls and are none.
    pub uncatalogued_calls: Option<&'static [&'static str]>,
    /// Clocks that the parser takes for columns.
    pub bare_clocks: &'static [&'static str],
    /// Functions whose first argument is a keyword.
    pub keyword_first: &'static [&'static str],
    /// Operators that may bind more loosely than AND, though the parser thinks otherwise.
    pub loose_operators: &'static [&'static str],
    /// Other operators whose precedence the parser has wrong.
    pub misread_operators: &'static [&'static str],
    pub no_limit: NoLimit,
}

/// Where an expression may use an output's name, besides as a whole item of ORDER BY or GROUP BY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputNames {
    Nowhere,
    /// From WHERE on. An item of ORDER BY may also be one with a COLLATE.
    FromWhere,
    /// From GROUP BY on. HAVING sees only outputs and grouping columns, and needs no groups.
    FromGroupBy,
}

/// Where `*` shows the columns of a USING.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsingColumns {
    /// First, in the order of the USING, each with a type that fits both sides.
    FirstAsListed,
    /// First, in the order of the left side. A RIGHT JOIN then shows its right side before its left.
    FirstAsStored,
    InPlace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableFunctions {
    /// Any function, whose columns an alias can name.
    Catalogued,
    /// Virtual tables, of which those for JSON read nothing else.
    VirtualTables,
    /// JSON_TABLE alone.
    JsonTable,
}

/// The LIMIT that keeps every row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoLimit {
    /// NULL, or no LIMIT at all, even before an OFFSET.
    Null,
    Negative,
    /// Only a very large number.
    Huge,
}

/// How it evaluates a query.
#[derive(Debug)]
pub struct Semantics {
    pub comparison: Comparison,
    /// A grouped query may show any column, from some row of the group. Otherwise a primary key must fix it.
    pub allows_bare_columns: bool,
    /// A cast, division or call can raise an error for a value, so the shards must not try rows that a join drops.
    pub expressions_may_fail: bool,
    /// `min` and `max` of several arguments are not aggregates.
    pub has_scalar_extremes: bool,
    /// A quotient keeps more digits than are shown or sent.
    pub has_unseen_digits: bool,
    /// A ROLLUP with no ORDER BY gives each total after its rows.
    pub rollup_has_own_order: bool,
    /// Functions that nest the JSON that another function made, where they would quote the same text from a column.
    pub json_subtype_readers: &'static [&'static str],
    /// The type of a count, if a sum of counts has another.
    pub count_type: Option<&'static str>,
    /// A sum has a wider type than its argument, and so a sum of sums than a sum. A mean of reals is a double.
    pub sums_widen: bool,
    /// The aggregate that adds up values as a mean does.
    pub sum_of_mean: &'static str,
    /// A mean may be stored, and so rounded, before it is used.
    pub stores_means: bool,
    /// MariaDB 10.11 tests HAVING against the wrong group when it sorts a join to group it, and then applies a window.
    pub misreads_having_under_window: bool,
    /// In INTERSECT and EXCEPT, where one side cannot be NULL, MySQL takes the other's NULL for the row before.
    pub loses_nulls_in_set_operations: bool,
}

/// What decides how two values compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Their types and collations, which a cast and a COLLATE restore in full.
    Typed,
    /// Their coercibility: a column overrules a literal or a result. Text and numbers compare as numbers.
    Coercibility,
    /// A column's affinity and collation, which an expression lacks.
    Affinity,
}

/// Which statements it runs well.
#[derive(Debug)]
pub struct Execution {
    pub placeholders: Placeholders,
    /// Statements stay prepared, so a bound LIMIT lets pages share one.
    pub binds_limits: bool,
    /// The type of `count(*) OVER ()`.
    pub total_type: &'static str,
    /// It follows an expression, and is true only for NULL.
    pub null_test: &'static str,
    /// An index seeks on all the columns of `(a, b) > (x, y)`.
    pub seeks_on_row_comparison: bool,
    /// An index seeks on an OR of ranges. Otherwise each range is a branch of a UNION ALL.
    pub seeks_on_disjunction: bool,
    /// It merges the ordered branches of a UNION ALL, and reads of each only what the LIMIT needs.
    pub merges_branches: bool,
    /// What goes before a branch in parentheses.
    pub branch_prefix: &'static str,
    pub fencing: Fencing,
    pub supply: Supply,
    /// One statement can read a temporary table in two places.
    pub reopens_temporary_tables: bool,
    /// A subquery in FROM can be given column names, and so the outputs of any statement a form.
    pub renames_outputs: bool,
    /// It can list the tables that a statement reads. Otherwise it can only fail to find one that is named with no schema.
    pub lists_tables_read: bool,
    /// It has no parameters, ignores most OFFSETs, and is only ever sent the user's own statement.
    pub is_verbatim_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholders {
    /// This sign and a number, which may be used again.
    Numbered(char),
    /// A question mark for each use.
    Positional,
    /// The value, as a literal.
    Inline,
}

/// The quickest way to every nth key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fencing {
    /// The driver steps over rows.
    Sampled,
    /// A recursive CTE hops along the index, or a cursor does.
    Hops,
    /// The rows are numbered, by `ROWNUM()` if it has that, or else there is a statement for each fence.
    Numbered { has_rownum: bool },
}

/// How the coordinator query is given a fragment's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// As arrays in the statement, which needs no right to write.
    Arrays,
    /// In temporary tables.
    Tables,
    /// In temporary tables, which need a privilege. So one row from each shard goes in the statement instead.
    TablesOrLiterals,
}

impl Grammar {
    /// The name that an identifier means.
    pub fn fold(&self, value: &str, quote: Option<char>) -> String {
        match quote {
            Some('[') => value.to_owned(),
            Some(quote) => value.replace(&format!("{quote}{quote}"), &quote.to_string()),
            None if self.lowercases_names => value.to_ascii_lowercase(),
            None => value.to_owned(),
        }
    }

    pub fn fold_word(&self, word: &Word) -> String {
        self.fold(&word.value, word.quote_style)
    }

    /// A folded function name, as the catalog has it.
    pub fn function_key(&self, name: String) -> String {
        if self.lowercases_names { name } else { name.to_lowercase() }
    }

    /// A folded table name, as the catalog has it.
    pub fn table_key(&self, schema: Option<String>, name: String) -> Name {
        let key = |part: String| if self.table_names_ignore_case { part.to_ascii_lowercase() } else { part };
        Name { schema: schema.map(key), name: key(name) }
    }
}
