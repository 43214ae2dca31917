//! Relations and their columns.

use crate::sql::{Table, TableColumn};

/// The class of every integer type.
pub const INTEGERS: &str = "integer";

pub const SHARD_COLUMN: &str = "_shard";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RelationId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnId {
    pub relation: RelationId,
    pub index: usize,
}

#[derive(Clone, Debug)]
pub struct Relation<'a> {
    /// Unique in the query.
    pub alias: String,
    pub columns: Vec<Column>,
    pub home: Home,
    pub table: Option<&'a Table>,
    /// An outer join may fill it with NULLs.
    pub is_optional: bool,
    /// A view, CTE or subquery.
    pub is_derived: bool,
    /// The query reads its whole row as one value, which has no declared type.
    pub is_read_as_record: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    /// A table that every shard has, a function, or a derived table, whose own query says where its rows are.
    Anywhere,
    /// Has its distribution columns, and the rule that each follows.
    Sharded(Vec<(usize, String)>),
    /// A fragment's rows, or a CTE that stays one: these exist only in the coordinator query.
    Coordinator,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// What the user's SQL calls it, if anything.
    pub name: Option<String>,
    pub label: Label,
    /// Known for a table's column and for its copies. Only a shard can tell the type of an expression.
    pub ty: Option<ColumnType>,
    pub not_null: bool,
    /// Left out of `*`.
    pub hidden: bool,
    /// It is a quotient, of which MySQL keeps more digits than it sends.
    pub has_unseen_digits: bool,
}

/// What Riffle's own SQL calls a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    Name(String),
    Position(usize),
    /// The engine's name for a column of VALUES.
    Listed(usize),
    /// The hidden column of a sharded table that has the name of each row's shard.
    Shard,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnType {
    pub name: String,
    pub collation: String,
    /// Values of one class are equal under `=` exactly when a unique key or a shard key holds them equal.
    pub class: String,
    pub is_domain: bool,
}

impl RelationId {
    pub fn column(self, index: usize) -> ColumnId {
        ColumnId { relation: self, index }
    }

    /// All its columns as one value.
    pub fn whole_row(self) -> ColumnId {
        self.column(usize::MAX)
    }
}

impl ColumnId {
    pub fn is_whole_row(self) -> bool {
        self == self.relation.whole_row()
    }
}

impl Relation<'_> {
    pub fn new(columns: Vec<Column>, home: Home) -> Self {
        Self {
            alias: String::new(),
            columns,
            home,
            table: None,
            is_optional: false,
            is_derived: false,
            is_read_as_record: false,
        }
    }

    pub fn position(&self, label: &str) -> Option<usize> {
        self.columns.iter().position(|column| matches!(&column.label, Label::Name(own) if own == label))
    }
}

impl Column {
    /// A column of which nothing is known.
    pub fn labelled(label: Label) -> Self {
        Self { name: None, label, ty: None, not_null: false, hidden: false, has_unseen_digits: false }
    }

    pub fn named(name: String) -> Self {
        Self { name: Some(name.clone()), ..Self::labelled(Label::Name(name)) }
    }

    pub fn of_table(column: &TableColumn) -> Self {
        let TableColumn { name, type_name, collation, not_null, hidden, is_domain } = column;
        let lower = type_name.to_lowercase();
        let class = match lower.split(['(', ' ']).next().unwrap_or_default() {
            _ if type_name.contains('[') => format!("{type_name} {collation}"),
            // SQLite's integer columns can hold text.
            _ if lower.contains("int") && ["nocase", "rtrim"].contains(&collation.to_lowercase().as_str()) => {
                format!("{type_name} {collation}")
            }
            "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" => INTEGERS.to_owned(),
            "text" | "varchar" => format!("text {collation}"),
            "character" if type_name.starts_with("character varying") => format!("text {collation}"),
            _ => format!("{type_name} {collation}"),
        };
        let ty = ColumnType { name: type_name.clone(), collation: collation.clone(), class, is_domain: *is_domain };
        Self { ty: Some(ty), not_null: *not_null, hidden: *hidden, ..Self::named(name.clone()) }
    }

    pub fn shard() -> Self {
        let ty = ColumnType {
            name: "text".to_owned(),
            collation: String::new(),
            class: "text of a shard".to_owned(),
            is_domain: false,
        };
        Self {
            name: Some(SHARD_COLUMN.to_owned()),
            ty: Some(ty),
            not_null: true,
            hidden: true,
            ..Self::labelled(Label::Shard)
        }
    }

    pub fn class(&self) -> Option<&str> {
        self.ty.as_ref().map(|ty| ty.class.as_str())
    }
}

/// See [`ColumnType::class`].
pub fn class_of(column: &TableColumn) -> Option<String> {
    Column::of_table(column).ty.map(|ty| ty.class)
}
