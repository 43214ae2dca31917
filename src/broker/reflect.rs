//! Lets one shard show its definitions, which stand for those of all.

use super::snapshot::Snapshot;
use super::{Broker, Pace, Query};
use crate::Result;
use crate::row::Batch;
use crate::sql::{Name, Statement, Type, is_index_part};

/// What a SHOW gave.
pub(crate) struct Shown {
    pub columns: Vec<Type>,
    pub rows: Batch,
    /// The name that the table has on the shard, if one was asked about.
    pub real_table: String,
}

impl Broker {
    /// The name by which a query reads a shard's table. Nothing for one of Riffle's own.
    pub(crate) fn as_queried(&self, table: String) -> Option<String> {
        let mut families = self.0.layout.all_numbered();
        let family = families.find(|(_, family)| family.in_lower_case().number(&table.to_lowercase()).is_some());
        (!is_index_part(&table)).then(|| family.map_or(table, |(name, _)| name.clone()))
    }

    /// Runs the statement that `print` gives for the table's real name, with the settings of `query`. It must read no rows.
    pub(crate) async fn show(&self, query: Query, table: &str, print: impl Fn(&str) -> Statement) -> Result<Shown> {
        let is_numbered = self.0.layout.numbered(&Name { schema: None, name: table.to_owned() }).is_some();
        let sql = if is_numbered { self.select_all(table) } else { "SELECT 1".to_owned() };
        let request = self.accept(&Query { sql, ..query })?;
        let work = async {
            let (request, prepared) = self.prepare_anywhere(&request).await?;
            let (schema, server) = (&prepared.schema, prepared.schema.reference);
            let real_table = schema.servers[server].members.home.tables.get(table).map_or(table, String::as_str);
            let opening = schema.at_home(server, self.opening(&request, Pace::Live));
            let snapshot = Snapshot::open(self, &request.route, &[server], opening).await;
            let rows = snapshot.sessions[0].fetch(Statement { reports_columns: true, ..print(real_table) }).await?;
            let columns = snapshot.sessions[0].reported_columns().unwrap_or_default();
            Ok(Shown { columns, rows, real_table: real_table.to_owned() })
        };
        self.in_time(&request, Pace::Live, work).await
    }
}
