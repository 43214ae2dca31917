//! The second path to the fact that everything rests on: which tables each statement reads.
//!
//! A table that the binder missed would be read from one shard in silence. So, once for each plan, a shard is asked
//! which tables it finds in each printed statement, and the plan is refused unless the tree says the same.

use std::sync::Arc;

use super::planned::{Method, Plan};
use super::print::{Coordinator, Gather, Given, Inputs};
use super::template::{Sql, TableName};
use crate::Result;
use crate::error::fail;
use crate::sql::{Name, Statement};

/// That a statement reads no other tables than these.
pub struct Claim {
    /// The tables that it is known to read have their schemas.
    pub statement: Statement,
    tables: Vec<TableName>,
    /// Tables that CTEs of the same names hide.
    pub shadowed: Vec<Name>,
}

impl Claim {
    /// `found` are the tables that a shard says the statement reads, with their schemas.
    pub fn check(&self, found: &[Name]) -> Result<()> {
        // What lies beneath a view or a policy has been looked at, or has been declared.
        let may_read_more = self.tables.iter().any(|table| table.has_tables_beneath);
        let is_claimed = |name: &Name| {
            self.tables.iter().any(|table| table.full == *name)
                || (may_read_more && name.schema.is_some() && !self.shadowed.contains(name))
        };
        if let Some(name) = found.iter().find(|name| !is_claimed(name)) {
            fail!(
                Unsupported,
                "Riffle cannot split this query, which reads {} in a way that it does not follow",
                name.name
            );
        }
        Ok(())
    }
}

impl Plan {
    /// For a plan that has its types.
    pub fn claims(&self, inputs: &Inputs) -> Vec<Claim> {
        let inputs = &Inputs { qualifies_tables: true, ..self.with_scalars(inputs.clone()) };
        let real = |table: &Arc<TableName>| TableName {
            full: inputs.members.home.resolve(&table.full, &table.scope),
            ..(**table).clone()
        };
        let claim = |template: Sql| Claim {
            statement: inputs.statement(&template),
            tables: template.tables().map(real).collect(),
            shadowed: Vec::new(),
        };
        let of_fragments =
            |gather: &Gather| gather.fragments.iter().map(|fragment| claim(fragment.template())).collect::<Vec<_>>();
        let of_coordinator = |coordinator: &Coordinator| {
            of_fragments(&coordinator.gather)
                .into_iter()
                .chain([claim(coordinator.template(inputs, Given::Nothing))])
                .collect::<Vec<_>>()
        };
        let mut claims: Vec<Claim> = self.coordinators().flat_map(of_coordinator).collect();
        match &self.method {
            Method::Rows(rows) => claims.push(claim(rows.template())),
            Method::Coordinator(_) => {}
            Method::Verbatim(verbatim) => {
                claims.extend(of_fragments(&verbatim.gather));
                claims.push(Claim {
                    statement: verbatim.unpaged(inputs, Given::Nothing),
                    tables: verbatim.shadows.tables().chain(&verbatim.unshadowed).map(real).collect(),
                    shadowed: verbatim.shadowed.clone(),
                });
            }
        }
        claims
    }
}
