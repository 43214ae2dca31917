//! Asks the planner whether an index can give a statement's order.

use serde_json::Value as Json;

use super::Link;
use crate::sql::{Access, Statement};
use crate::{ErrorKind, Result};

pub(super) async fn access(link: &Link, statement: &Statement, insist: bool) -> Result<Access> {
    let explain = Statement { text: format!("EXPLAIN (FORMAT JSON) {}", statement.text), ..statement.clone() };
    let execute = |text| link.execute_batch(text);
    let ((), plan, ()) = tokio::try_join!(
        biased;
        execute(if insist { "SET LOCAL enable_sort = off" } else { "" }),
        link.query(&explain),
        execute("SET LOCAL enable_sort TO DEFAULT")
    )?;
    let plan: Json = serde_json::from_str(&plan.row(0).string(0)).map_err(|error| ErrorKind::Execution.error(error))?;
    Ok(of_node(&plan[0]["Plan"]))
}

/// Follows the inputs whose order the node keeps.
fn of_node(node: &Json) -> Access {
    let is_input =
        |child: &&Json| matches!(child["Parent Relationship"].as_str(), Some("Outer" | "Member" | "Subquery"));
    let inputs = node["Plans"].as_array().into_iter().flatten().filter(is_input);
    let own = match node["Node Type"].as_str() {
        Some("Sort") => Access::Sorted,
        Some("Incremental Sort") => Access::PartlySorted,
        _ => Access::Index,
    };
    inputs.map(of_node).fold(own, Access::max)
}
