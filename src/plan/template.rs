//! SQL with gaps, which a request fills in. A gap is a value of its own, so no text of a user's can pass for one.

use std::sync::Arc;

use crate::sql::{Bound, Name, Scope, Table, TableKind};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sql(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// A table or view of the shard.
    Table(Arc<TableName>),
    /// The name of the shard that runs it.
    Shard,
    /// One of the user's parameters.
    Param(usize),
    /// One of the literals that the request's filters compare with.
    Literal(usize),
    /// A value that Riffle binds. Copies of one piece share a placeholder.
    Value(Arc<Bound>),
    /// The number of rows in the whole result.
    Total,
    /// The value of a subquery that runs before the rest.
    Scalar(usize),
    /// A fragment's rows, in a FROM clause.
    Rows(usize),
    /// The type of a fragment's column, which is known once a shard has described it.
    TypeOf {
        fragment: usize,
        column: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    pub printed: Name,
    /// With its schema.
    pub full: Name,
    /// Reading it reads other tables too, as a view or a row-security policy does.
    pub has_tables_beneath: bool,
    pub scope: Scope,
}

/// What can stand for a `{}` in [`sql!`].
pub trait Splice {
    fn splice(&self, out: &mut Sql);
}

/// Like `format!` with only `{}`, but it keeps the gaps of its arguments.
macro_rules! sql {
    ($pattern:literal $(, $argument:expr)* $(,)?) => {
        $crate::plan::template::Sql::format($pattern, &[$(&$argument),*])
    };
}
pub(crate) use sql;

impl Sql {
    pub fn format(pattern: &str, arguments: &[&dyn Splice]) -> Self {
        debug_assert_eq!(pattern.matches("{}").count(), arguments.len(), "{pattern}");
        let mut out = Self::default();
        for (index, text) in pattern.split("{}").enumerate() {
            out.push(text);
            arguments.get(index).inspect(|argument| argument.splice(&mut out));
        }
        out
    }

    pub fn value(value: Bound) -> Self {
        Piece::Value(Arc::new(value)).into()
    }

    pub fn join(items: impl IntoIterator<Item = impl Splice>, separator: &str) -> Self {
        let mut out = Self::default();
        for (index, item) in items.into_iter().enumerate() {
            out.push(if index == 0 { "" } else { separator });
            out.push(item);
        }
        out
    }

    pub fn list(items: impl IntoIterator<Item = impl Splice>) -> Self {
        Self::join(items, ", ")
    }

    pub fn push(&mut self, more: impl Splice) {
        more.splice(self);
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts what `fill` gives, if anything, in the place of each piece.
    pub fn filled(&self, mut fill: impl FnMut(&Piece) -> Option<Sql>) -> Self {
        let mut out = Self::default();
        for piece in &self.0 {
            match fill(piece) {
                Some(filling) => out.push(filling),
                None => out.push(piece),
            }
        }
        out
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<TableName>> {
        self.0.iter().filter_map(|piece| if let Piece::Table(table) = piece { Some(table) } else { None })
    }

    /// For a message, with `...` for each gap.
    pub fn readable(&self) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Table(table) => table.printed.to_string(),
            _ => "...".to_owned(),
        };
        self.0.iter().map(text).collect()
    }

    pub fn size_bytes(&self) -> usize {
        let text_bytes = |piece: &Piece| if let Piece::Text(text) = piece { text.len() } else { 0 };
        self.0.iter().map(|piece| size_of::<Piece>() + text_bytes(piece)).sum()
    }
}

impl From<Piece> for Sql {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

impl Splice for str {
    fn splice(&self, out: &mut Sql) {
        match out.0.last_mut() {
            _ if self.is_empty() => {}
            Some(Piece::Text(text)) => text.push_str(self),
            _ => out.0.push(Piece::Text(self.to_owned())),
        }
    }
}

impl Splice for String {
    fn splice(&self, out: &mut Sql) {
        self.as_str().splice(out);
    }
}

impl Splice for Piece {
    fn splice(&self, out: &mut Sql) {
        match self {
            Self::Text(text) => text.splice(out),
            gap => out.0.push(gap.clone()),
        }
    }
}

impl Splice for Sql {
    fn splice(&self, out: &mut Sql) {
        self.0.iter().for_each(|piece| piece.splice(out));
    }
}

impl<T: Splice + ?Sized> Splice for &T {
    fn splice(&self, out: &mut Sql) {
        (**self).splice(out);
    }
}

impl<T: Splice> Splice for Option<T> {
    fn splice(&self, out: &mut Sql) {
        self.iter().for_each(|present| present.splice(out));
    }
}

impl TableName {
    pub fn of(printed: Name, table: &Table) -> Self {
        let full = Name { schema: Some(table.schema.clone()), name: table.name.name.clone() };
        Self {
            printed,
            full,
            scope: table.scope.clone(),
            has_tables_beneath: table.kind != TableKind::Table || !table.policies.is_empty(),
        }
    }
}
