//! Finds the operators and casts whose functions could read a table.

use std::collections::BTreeSet;

use super::Link;
use super::catalog::parsed;
use crate::Result;
use crate::sql::{Hook, Statement};

/// Where only built-in types take part, any query could use it. Then an immutable function is taken at its word, unless
/// the operator has a name of its own.
const HOOKS: &str = "
    SELECT p.proname, hook.name, to_json(carriers.names)
    FROM (SELECT oprcode::oid, oprname::text, ARRAY[oprleft, oprright] FROM pg_operator WHERE oid >= 16384
          UNION ALL SELECT castfunc, NULL, ARRAY[castsource, casttarget] FROM pg_cast WHERE oid >= 16384) hook (function, name, types)
    JOIN pg_proc p ON p.oid = hook.function JOIN pg_language l ON l.oid = p.prolang,
    LATERAL (
        WITH RECURSIVE carrier (oid) AS (
            SELECT CASE WHEN typcategory = 'A' AND typelem <> 0 THEN typelem ELSE oid END FROM pg_type
            WHERE oid = ANY (hook.types) AND oid >= 16384
            UNION
            SELECT coalesce(c.reltype, d.objid) FROM carrier
            JOIN pg_depend d ON d.refclassid = 'pg_type'::regclass AND d.refobjid = carrier.oid
            LEFT JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
            WHERE d.classid = 'pg_type'::regclass OR c.relkind = 'c')
        SELECT coalesce(array_agg(typname::text ORDER BY typname), '{}') AS names FROM carrier JOIN pg_type USING (oid)) carriers
    WHERE p.oid >= 16384 AND l.lanname NOT IN ('c', 'internal')
      AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e')
      AND (cardinality(carriers.names) > 0 OR p.provolatile <> 'i'
           OR NOT EXISTS (SELECT FROM pg_operator WHERE oid < 16384 AND (oprname = hook.name OR hook.name IS NULL)))";

pub(super) async fn read(link: &Link) -> Result<BTreeSet<Hook>> {
    let found = link.query(&Statement::new(HOOKS, [])).await?;
    found
        .rows()
        .map(|row| Ok(Hook { function: row.string(0), operator: row.get(1).string(), types: parsed(row, 2)? }))
        .collect()
}
