//! What the planner knows of a query's relations and functions.

use std::cell::RefCell;
use std::collections::HashMap;

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArguments, ObjectName, Query, Select, TableFactor, Value, Visit,
};

use super::tree::{self, Col};
use super::unique::Reach;
use super::{Facts, clauses};
use crate::sql::{self, Dialect, Table, Volatility};

type UniqueKey = Vec<Col>;

/// The class of every integer type.
pub(super) const INTEGERS: &str = "integer";

pub(super) struct Context<'a> {
    pub dialect: Dialect,
    pub facts: &'a Facts<'a>,
    /// By their unique aliases.
    pub relations: HashMap<String, Relation<'a>>,
    /// The unique keys of derived tables, which would otherwise be worked out again at every level above them.
    pub keys: RefCell<HashMap<(String, Reach), Vec<UniqueKey>>>,
}

#[derive(Clone, Debug)]
pub(super) struct Relation<'a> {
    pub fields: Vec<Field>,
    pub home: Home,
    pub table: Option<&'a Table>,
    /// The schema that may be written before its name.
    pub schema: Option<&'a str>,
    /// An outer join may fill it with NULLs.
    pub optional: bool,
    /// A view, CTE or subquery.
    pub is_derived: bool,
    /// The query reads its whole row as one value, which has no declared type.
    pub is_read_as_record: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Home {
    /// A table on every shard, a function, or a derived table, whose own query says where its rows are.
    Anywhere,
    /// Spread over the shards. Has the fields that decide where, and the rule that each follows.
    Sharded(Vec<(usize, String)>),
    /// Gathered rows or a recursive CTE, which exist only in the finishing statement.
    Finisher,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Field {
    /// What the user's SQL calls it, if anything.
    pub name: Option<String>,
    /// What Riffle's SQL calls it, quoted.
    pub sql: String,
    /// Values of one class are equal under `=` exactly when a unique key or a shard key holds them equal.
    pub class: Option<String>,
    pub not_null: bool,
    pub hidden: bool,
    pub has_unseen_digits: bool,
}

impl<'a> Relation<'a> {
    pub fn new(fields: Vec<Field>, home: Home) -> Self {
        Self { fields, home, table: None, schema: None, optional: false, is_derived: false, is_read_as_record: false }
    }
}

impl Context<'_> {
    pub fn field(&self, col: &Col) -> Option<&Field> {
        self.relations.get(&col.relation)?.fields.iter().find(|field| field.sql == col.name)
    }

    pub fn class(&self, col: &Col) -> Option<&str> {
        self.field(col)?.class.as_deref()
    }

    pub fn are_alike(&self, a: &Col, b: &Col) -> bool {
        self.class(a).is_some() && self.class(a) == self.class(b)
    }

    pub fn is_integer(&self, col: &Col) -> bool {
        self.class(col) == Some(INTEGERS)
    }

    /// A column of MySQL's `FLOAT(m, d)` or `DOUBLE(m, d)`, which it compares only to that many decimals.
    pub fn is_fixed_float(&self, expr: &Expr) -> bool {
        let is_fixed = |class: &str| class.starts_with("float(") || class.starts_with("double(");
        self.dialect == Dialect::MySql && Col::of(expr).is_some_and(|col| self.class(&col).is_some_and(is_fixed))
    }

    /// A column of MySQL's `BIT`, whose minimum and maximum claim that type and hold digits.
    pub fn is_bits(&self, expr: &Expr) -> bool {
        let class = Col::of(expr).and_then(|col| self.class(&col));
        self.dialect == Dialect::MySql && class.is_some_and(|class| class.starts_with("bit("))
    }

    pub fn is_never_null(&self, col: &Col) -> bool {
        self.field(col).is_some_and(|field| field.not_null) && !self.relations[&col.relation].optional
    }

    pub fn home(&self, factor: &TableFactor) -> &Home {
        tree::relation_id(factor)
            .and_then(|id| self.relations.get(&id))
            .map_or(&Home::Anywhere, |relation| &relation.home)
    }

    pub fn reads_sharded_table(&self, node: &impl Visit) -> bool {
        let mut found = false;
        tree::factors(node, |factor| found |= matches!(self.home(factor), Home::Sharded(_)));
        found
    }

    /// Whether it reads only what every shard has, so that each would work out the same answer for itself.
    pub fn is_run_by_each_shard(&self, query: &Query) -> bool {
        self.facts.is_sharded && !self.reads_sharded_table(query) && tree::free_columns(query).is_empty()
    }

    /// MySQL goes on calculating with more digits of a quotient than it would send.
    pub fn has_unseen_digits(&self, expr: &Expr) -> bool {
        let is_rounded = match tree::unnested(expr) {
            Expr::Function(call) => matches!(self.function_name(&call.name).as_str(), "round" | "truncate" | "ceiling"),
            other => matches!(other, Expr::Floor { .. } | Expr::Ceil { .. } | Expr::Cast { .. }),
        };
        let is_quotient = |expr: &Expr, depth| {
            matches!(expr, Expr::BinaryOp { op: BinaryOperator::Divide, .. })
                || matches!(expr, Expr::Function(call) if depth > 0 && self.function_name(&call.name) == "avg")
                || Col::of(expr).is_some_and(|col| self.field(&col).is_some_and(|field| field.has_unseen_digits))
        };
        self.dialect == Dialect::MySql && !is_rounded && tree::any(expr, is_quotient)
    }

    pub fn function_name(&self, name: &ObjectName) -> String {
        let last = name.0.last().and_then(|part| part.as_ident());
        self.dialect.function_key(last.map(|ident| self.dialect.fold(ident)).unwrap_or_default())
    }

    pub fn function(&self, name: &ObjectName) -> Option<&sql::Function> {
        self.facts.catalog.functions.get(&self.function_name(name))
    }

    pub fn is_aggregate(&self, call: &Function) -> bool {
        let is_scalar_extreme = self.dialect == Dialect::Sqlite
            && argument_count(call) > 1
            && matches!(self.function_name(&call.name).as_str(), "min" | "max");
        call.over.is_none()
            && !is_scalar_extreme
            && self.function(&call.name).is_some_and(|function| function.aggregate)
    }

    pub fn has_aggregate(&self, expr: &Expr) -> bool {
        tree::any(expr, |expr, depth| depth == 0 && matches!(expr, Expr::Function(call) if self.is_aggregate(call)))
    }

    pub fn is_grouped(&self, select: &Select) -> bool {
        let (exprs, has_sets) = clauses::grouping(select);
        has_sets
            || !exprs.is_empty()
            || select.having.is_some()
            || clauses::after_where(select).into_iter().any(|expr| self.has_aggregate(expr))
    }

    /// Whether a function among the outputs makes several rows of one.
    pub fn multiplies_rows(&self, select: &Select) -> bool {
        let returns_set = |expr: &Expr, depth| {
            depth == 0
                && matches!(expr, Expr::Function(call) if self.function(&call.name).is_some_and(|function| function.returns_set))
        };
        clauses::after_where(select).into_iter().any(|expr| tree::any(expr, returns_set))
    }

    /// The worst of any function that the node calls, not counting those that only one shard can answer.
    pub fn volatility(&self, node: &impl Visit) -> Volatility {
        let mut worst = Volatility::Pure;
        tree::walk(node, |expr, _| worst = worst.max(self.own_volatility(expr)));
        tree::factors(node, |factor| {
            if matches!(factor, TableFactor::Table { sample: Some(_), .. }) {
                worst = Volatility::Random;
            }
        });
        worst
    }

    fn own_volatility(&self, expr: &Expr) -> Volatility {
        let clock_if = |is_clock| if is_clock { Volatility::Clock } else { Volatility::Pure };
        match expr {
            Expr::Value(literal) => {
                clock_if(matches!(&literal.value, Value::SingleQuotedString(text) if names_the_clock(text)))
            }
            Expr::TypedString(typed) => {
                clock_if(typed.value.clone().into_string().is_some_and(|text| names_the_clock(&text)))
            }
            Expr::Function(call) => match self.function_name(&call.name).as_str() {
                "current_date" | "current_time" | "current_timestamp" | "localtime" | "localtimestamp" => {
                    Volatility::Clock
                }
                "date" | "time" | "datetime" | "julianday" | "unixepoch" | "unix_timestamp" => {
                    clock_if(argument_count(call) == 0)
                }
                "strftime" | "age" => clock_if(argument_count(call) == 1),
                _ => match self.function(&call.name).map(|function| function.volatility) {
                    None | Some(Volatility::ShardLocal) => Volatility::Pure,
                    Some(volatility) => volatility,
                },
            },
            _ => Volatility::Pure,
        }
    }
}

/// Whether a date or time that is read from this text depends on when it is read.
pub(crate) fn names_the_clock(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    ["now", "today", "tomorrow", "yesterday", "subsec", "subsecond"].iter().any(|word| word.eq_ignore_ascii_case(first))
}

fn argument_count(call: &Function) -> usize {
    match &call.args {
        FunctionArguments::List(list) => list.args.len(),
        FunctionArguments::None | FunctionArguments::Subquery(_) => 0,
    }
}
