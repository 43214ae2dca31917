//! Plans queries of the shop that the exactness tests use, with no server.

use tokio_util::sync::CancellationToken;

use crate::plan::context::Context;
use crate::plan::{self, Attempt, Facts, Layout, Limits, Plan, Text, bind, engine_of};
use crate::row::{Column, Kind};
use crate::sql::{Catalog, Dialect, Function, Name, Sorting, Table, TableColumn, TableKind, Type, Volatility};
use crate::{Result, Settings};

const PLACEMENT: [(&str, &str); 5] = [
    ("customers.shardKey", "id"),
    ("orders.shardKey", "customer_id"),
    ("items.parent", "order_id:orders.id"),
    ("visits.shardKey", "customer_id"),
    ("products.replicated", "true"),
];

/// A `!` marks NOT NULL, and `id` is the primary key.
const TABLES: [(&str, &str); 7] = [
    ("products", "id:int! name:name! price:money"),
    ("customers", "id:int! name:name nick:word score:int born:date"),
    ("orders", "id:int! customer_id:int! status:name! total:money weight:real placed:date!"),
    ("items", "id:int! order_id:int! product_id:int qty:int!"),
    ("visits", "customer_id:int nick:word score:int"),
    ("notes", "customer_id:int name:name score:int"),
    ("large_orders", "id:int customer_id:int total:money"),
];
const LARGE_ORDERS: &str = "SELECT id, customer_id, total FROM orders WHERE total > 5";
const FOREIGN_KEYS: [(&str, &str, &str); 2] = [("orders", "customer_id", "customers"), ("items", "order_id", "orders")];

const AGGREGATES: &str = "array_agg avg bit_and bit_or bool_and bool_or count every group_concat json_agg json_arrayagg \
    json_group_array max min mode percentile_cont percentile_disc stddev string_agg sum total";

fn column(dialect: Dialect, spec: &str) -> TableColumn {
    let (name, kind) = spec.trim_end_matches('!').split_once(':').unwrap();
    let by_engine = |[postgres, mysql, sqlite]: [(&'static str, &'static str); 3]| match dialect {
        Dialect::Postgres | Dialect::Pinot => postgres,
        Dialect::MySql => mysql,
        Dialect::Sqlite => sqlite,
    };
    let (type_name, collation) = by_engine(match kind {
        "int" => [("integer", ""), ("int(11)", ""), ("INTEGER", "BINARY")],
        "name" => [("character varying(20)", "en-x-icu"), ("varchar(20)", "utf8mb4_bin"), ("TEXT", "BINARY")],
        "word" => [("citext", "C"), ("varchar(20)", "utf8mb4_general_ci"), ("TEXT", "NOCASE")],
        "money" => [("numeric(8,2)", ""), ("decimal(8,2)", ""), ("REAL", "BINARY")],
        "real" => [("double precision", ""), ("double", ""), ("REAL", "BINARY")],
        _ => [("date", ""), ("date", ""), ("NUMERIC", "BINARY")],
    });
    let [name, type_name, collation] = [name, type_name, collation].map(str::to_owned);
    TableColumn { name, type_name, collation, not_null: spec.ends_with('!'), ..TableColumn::default() }
}

fn table(dialect: Dialect, wanted: &Name) -> Option<Table> {
    let (name, columns) = TABLES.into_iter().find(|(name, _)| *name == wanted.name)?;
    let (named, is_view) = (|name: &str| Name { schema: None, name: name.to_owned() }, name == "large_orders");
    let references = FOREIGN_KEYS.into_iter().filter(|(own, ..)| *own == name && dialect == Dialect::Postgres);
    Some(Table {
        name: named(name),
        schema: "shop".to_owned(),
        kind: if is_view { TableKind::View(LARGE_ORDERS.to_owned()) } else { TableKind::Table },
        columns: columns.split(' ').map(|spec| column(dialect, spec)).collect(),
        unique_keys: Vec::from_iter((columns.starts_with("id:") && !is_view).then(|| vec!["id".to_owned()])),
        references: references.map(|(_, column, other)| (column.to_owned(), named(other), "id".to_owned())).collect(),
        ..Table::default()
    })
}

fn function(name: &str) -> Function {
    let volatility = match name {
        "random" | "rand" => Volatility::Random,
        "now" => Volatility::Clock,
        _ => Volatility::Pure,
    };
    let aggregate = AGGREGATES.split_whitespace().any(|known| known == name);
    Function {
        aggregate,
        returns_set: ["generate_series", "unnest"].contains(&name),
        volatility,
        ..Function::default()
    }
}

pub(super) struct Shop {
    pub dialect: Dialect,
    pub is_mariadb: bool,
    pub abandoned: CancellationToken,
}

impl Shop {
    pub fn on(dialect: Dialect) -> Self {
        Self { dialect, is_mariadb: false, abandoned: CancellationToken::new() }
    }

    pub fn plan(&self, sql: &str, attempt: Attempt) -> Result<Plan> {
        let mut settings = Settings::new();
        for (key, value) in PLACEMENT {
            settings.set(&format!("riffle.table.{key}"), value)?;
        }
        let (text, layout) = (Text::read(self.dialect, sql, Limits::new(&settings))?, Layout::new(&settings)?);
        let mut names = plan::names(&text);
        names.tables.extend(sql.contains("large_orders").then(|| Name { schema: None, name: "orders".to_owned() }));
        let catalog = Catalog {
            tables: names
                .tables
                .into_iter()
                .filter_map(|name| Some((name.clone(), table(self.dialect, &name)?)))
                .collect(),
            functions: names.functions.into_iter().map(|name| (name.clone(), function(&name))).collect(),
            mariadb: self.is_mariadb,
            ..Catalog::default()
        };
        let facts = Facts {
            catalog: &catalog,
            layout: &layout,
            columns: &[],
            is_sharded: true,
            joining: Default::default(),
            abandoned: &self.abandoned,
        };

        // A shard would describe the outputs.
        let mut context = Context::new(engine_of(self.dialect, self.is_mariadb), &facts, text.limits, true);
        let width =
            bind::with_stack(&text, 0, || bind::bind(&mut context, &text).map_or(1, |(_, columns)| columns.len()));
        let columns = vec![Type::new(Column::new("", Kind::Int, "integer"), Sorting::Shard); width];
        plan::plan(&text, &Facts { columns: &columns, ..facts }, attempt)
    }
}
