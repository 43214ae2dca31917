//! Apache Pinot, which is always the only shard. No tree is ever made for it, so most of this goes unread.

use super::*;
use crate::plan::template::sql;
use crate::sql::Bound;

const GRAMMAR: Grammar = Grammar { lowercases_names: false, no_limit: NoLimit::Huge, ..postgres::GRAMMAR };

const EXECUTION: Execution = Execution {
    placeholders: Placeholders::Inline,
    renames_outputs: false,
    is_verbatim_only: true,
    ..postgres::EXECUTION
};

#[derive(Debug)]
pub(super) struct Pinot;

impl Engine for Pinot {
    fn dialect(&self) -> Dialect {
        Dialect::Pinot
    }

    fn grammar(&self) -> &Grammar {
        &GRAMMAR
    }

    fn semantics(&self) -> &Semantics {
        &postgres::SEMANTICS
    }

    fn execution(&self) -> &Execution {
        &EXECUTION
    }

    fn respell(&self, _: &Token, _: &[Token]) -> Option<(usize, Vec<Token>)> {
        None
    }

    fn digest(&self, values: &[(Sql, bool)]) -> Sql {
        Sql::list(values.iter().map(|(value, _)| value))
    }

    fn shard_name(&self, name: &str) -> String {
        format!("'{}'", name.replace('\'', "''"))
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
