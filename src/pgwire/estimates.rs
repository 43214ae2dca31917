//! Shows the estimates of all the shards where PostgreSQL shows its own.

use postgres_protocol::escape::escape_literal;
use serde_json::{Map, Value, json};
use sqlparser::tokenizer::Token;

use super::session::Session;
use crate::Result;
use crate::broker::Request;
use crate::sql::{Dialect, Lexeme, lex};
use crate::wire::edited;

const CLASS_COLUMNS: &str = "SELECT attname::text FROM pg_catalog.pg_attribute
    WHERE attrelid = 'pg_catalog.pg_class'::regclass AND attnum > 0 ORDER BY attnum";

impl Session<'_> {
    /// If the query reads `reltuples`, a CTE with the totals takes the place of `pg_class`.
    pub async fn with_total_reltuples(&self, sql: String) -> Result<String> {
        let lexemes =
            if sql.to_ascii_lowercase().contains("reltuples") { lex(Dialect::Postgres, &sql)? } else { Vec::new() };
        let has = |name| lexemes.iter().any(|lexeme| is_name(lexeme, name));
        if !has("reltuples") || !has("pg_class") {
            return Ok(sql);
        }
        let (broker, query) = (self.broker(), self.client.own(self.state.current.query(CLASS_COLUMNS), &[]));
        let totals = broker.estimate_tables(&broker.accept(&query)?).await?;
        let key = |name: crate::sql::Name| format!("{}.{}", name.schema.unwrap_or_default(), name.name);
        let totals: Map<String, Value> = totals.into_iter().map(|(name, rows)| (key(name), rows.into())).collect();
        let total = format!(
            "coalesce(({}::jsonb ->> concat((SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = relnamespace \
             AND NOT pg_catalog.pg_table_is_visible(c.oid)), '.', relname))::real, reltuples) AS reltuples",
            escape_literal(&Value::from(totals).to_string())
        );
        let system = ["tableoid", "xmin"].into_iter().filter(|name| has(name)).map(str::to_owned);
        let columns = self.ask(query).await?.concat().into_iter().flatten().chain(system);
        let columns: Vec<String> = columns.map(|name| if name == "reltuples" { total.clone() } else { name }).collect();
        let shadow = format!("pg_class AS NOT MATERIALIZED (SELECT {} FROM pg_catalog.pg_class c)", columns.join(", "));

        let is_qualified = |run: &&[Lexeme]| is_name(&run[0], "pg_catalog") && is_name(&run[2], "pg_class");
        let unqualify = |run: &[Lexeme]| (run[0].range.start..run[2].range.start, String::new());
        let mut edits: Vec<_> = lexemes.windows(3).filter(is_qualified).map(unqualify).collect();
        edits.push(
            match lexemes.iter().zip(["with", "recursive"]).take_while(|(lexeme, word)| lexeme.is(word)).last() {
                Some((last, _)) => (last.range.end..last.range.end, format!(" {shadow},")),
                None => (0..0, format!("WITH {shadow} ")),
            },
        );
        Ok(edited(&sql, 0..sql.len(), edits))
    }

    /// One node, with Riffle's own plan beside PostgreSQL's usual fields.
    pub async fn explain_as_json(&self, request: &Request, lines: Vec<String>) -> Result<String> {
        let estimate = self.broker().estimate(request).await?;
        let plan = json!([{"Plan": {
            "Node Type": "Custom Scan",
            "Custom Plan Provider": "Riffle",
            "Parallel Aware": false,
            "Startup Cost": 0.0,
            "Total Cost": (estimate.cost * 100.0).round() / 100.0,
            "Plan Rows": estimate.rows,
            "Plan Width": estimate.width,
            "Riffle Plan": lines,
        }}]);
        Ok(format!("{plan:#}"))
    }
}

fn is_name(lexeme: &Lexeme, name: &str) -> bool {
    lexeme.is(name) || matches!(&lexeme.token, Token::Word(word) if word.value == name)
}
