//! A position index on PostgreSQL.

use async_trait::async_trait;
use futures::TryStreamExt;
use postgres_protocol::escape::escape_literal as literal;

use super::{Link, failure};
use crate::Result;
use crate::row::Batch;
use crate::shard::positions::{Blueprint, PositionSql, TABLES, WitnessSql, Writer, state_table};
use crate::sql::{Dialect, IndexDefinition, IndexName, Statement};

const DIALECT: Dialect = Dialect::Postgres;
const FIXED_PATH: &str = "SET search_path = pg_catalog, pg_temp";

pub(in crate::shard) struct Positions;

impl PositionSql for Positions {
    /// Anybody who can make a table in the schema could otherwise have the broker run a function of theirs.
    fn listing(&self) -> &'static str {
        r"SELECT n.nspname, c.relname, pg_table_is_visible(coalesce(t.oid, c.oid)), coalesce(t.relname::text, '-')
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN LATERAL (SELECT oid, relname FROM pg_class WHERE relname = obj_description(c.oid, 'pg_class')::name
            AND relnamespace = c.relnamespace AND pg_has_role(c.relowner, relowner, 'MEMBER') OFFSET 0) t ON true
        WHERE c.relname LIKE 'riffle\_pos\_%' AND length(c.relname) = 27 AND c.relkind = 'r'
            AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
    }

    fn shows_in_fingerprint(&self) -> bool {
        true
    }

    fn obstacles(&self, blueprint: &Blueprint<'_>) -> String {
        format!(
            "SELECT CASE WHEN current_setting('server_version_num')::int < 140000 THEN 'it needs PostgreSQL 14 or later'
                WHEN to_regclass('pg_dist_partition') IS NOT NULL THEN 'this is a Citus node'
                WHEN relkind NOT IN ('r', 'p') THEN 'a partition is a foreign table'
                WHEN relpersistence <> 'p' THEN 'it is unlogged, so a crash would empty it'
                WHEN relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) THEN 'other tables inherit from it'
                WHEN row_security_active(c.oid) THEN 'row security hides some of its rows from this role' END
             FROM pg_class c WHERE oid = ANY ({})",
            with_partitions(blueprint)
        )
    }

    fn create(&self, blueprint: &Blueprint<'_>, _: &Batch) -> Vec<String> {
        let Blueprint { name, definition, .. } = blueprint;
        let (part, table) = (|suffix| name.part(DIALECT, suffix), name.beside(DIALECT, &definition.table));
        let mut statements = Vec::from(state_table(&part(""), definition, ("", "(random() * 1e15)::bigint"), literal));
        statements.push(format!("COMMENT ON TABLE {} IS {}", part(""), literal(&definition.table)));
        for (suffix, own, last) in [
            (
                "_blocks",
                "0 AS riffle_block, 0::bigint AS riffle_before, 0::bigint AS riffle_rows",
                "ADD PRIMARY KEY (riffle_block), SET (fillfactor = 50)",
            ),
            // With no identity, a publication of all tables would forbid deleting from these.
            (
                "_marks",
                "0 AS riffle_block, 0::smallint AS riffle_slot, 0::bigint AS riffle_rows",
                "REPLICA IDENTITY FULL",
            ),
            ("_changes", "0::smallint AS riffle_delta", "REPLICA IDENTITY FULL"),
        ] {
            let keys = definition.columns(DIALECT, "");
            statements.push(format!("CREATE TABLE {} AS SELECT {own}, {keys} FROM {table} WITH NO DATA", part(suffix)));
            statements.push(format!("ALTER TABLE {} {last}", part(suffix)));
        }
        // It holds each block's id once, and so is a third of the size of a primary key.
        statements.push(format!("CREATE INDEX ON {} (riffle_block)", part("_marks")));
        statements.extend(TABLES.into_iter().flat_map(|suffix| shown_to_readers(&part(suffix), &table)));
        statements.extend(
            [seal_function, guard_function, row_log_function, statement_log_function].map(|write| write(blueprint)),
        );
        statements.push(format!("GRANT EXECUTE ON FUNCTION {}() TO PUBLIC", part("_seal")));
        statements.push(format!("REVOKE ALL ON FUNCTION {} FROM PUBLIC", private_functions(name)));
        statements.extend(triggers(blueprint));
        statements.push(format!("UPDATE {} SET seal = {}", part(""), self.seal(name)));
        statements
    }

    /// The triggers go with their functions.
    fn drop(&self, name: &IndexName) -> Vec<String> {
        let part = |suffix| name.part(DIALECT, suffix);
        vec![
            format!("DROP FUNCTION IF EXISTS {}(), {} CASCADE", part("_seal"), private_functions(name)),
            format!("DROP TABLE IF EXISTS {}", TABLES.map(part).join(", ")),
        ]
    }

    fn script(&self, _: &IndexName, statements: Vec<String>, _: &[IndexName]) -> Vec<String> {
        [self.begin(), statements, vec!["COMMIT".to_owned()]].concat()
    }

    fn begin(&self) -> Vec<String> {
        ["BEGIN ISOLATION LEVEL READ COMMITTED", "SET LOCAL lock_timeout = 250"].map(str::to_owned).into()
    }

    fn seal(&self, name: &IndexName) -> String {
        format!("{}()", name.part(DIALECT, "_seal"))
    }

    /// It has each of `seal_function`'s facts, for a table with none beneath it. A file is looked up in the backend's
    /// cache. That is current once the table is locked, as naming it ensures, but may be newer than the snapshot.
    fn witness(&self, name: &IndexName, definition: &IndexDefinition) -> Option<WitnessSql> {
        let id = |table: String| format!("{}::regclass::oid", literal(&table));
        let (indexed, own) =
            (id(name.beside(DIALECT, &definition.table)), TABLES.map(|suffix| id(name.part(DIALECT, suffix))));
        let files: Vec<String> = own.iter().chain([&indexed]).map(|id| format!("pg_relation_filenode({id})")).collect();
        let own = own.join(", ");
        let all = format!("ANY (ARRAY[{indexed}, {own}])");
        let current = format!(
            "concat_ws(' ', {indexed}, {own}, {}, ARRAY(\
             SELECT xmin FROM pg_trigger WHERE tgrelid = {indexed} UNION ALL \
             SELECT xmin FROM pg_attribute WHERE attrelid = {all} AND attname IN ({}) UNION ALL \
             SELECT xmin FROM pg_inherits WHERE inhrelid = {indexed} OR inhparent = {all} UNION ALL \
             SELECT xmin FROM pg_subscription_rel WHERE srrelid = ANY (ARRAY[{own}])), \
             (SELECT 1 FROM {} WHERE false))",
            files.join(", "),
            key_names(definition),
            ["_blocks", "_marks"].map(|suffix| name.part(DIALECT, suffix)).join(", "),
        );
        let sworn = format!(
            "CASE WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = {all} \
             AND (relhassubclass OR relfilenode IS DISTINCT FROM pg_relation_filenode(oid))) THEN {current} END"
        );
        Some(WitnessSql { sworn, current })
    }

    fn sees_every_row(&self, table: &str) -> String {
        format!("NOT row_security_active({}::text)", literal(table))
    }

    /// Changes are never updated, and whatever else moves them breaks the seal.
    fn change_id(&self) -> &'static str {
        "ctid::text"
    }

    fn delete_changes(&self, name: &IndexName, ids: &[String]) -> String {
        let ids = literal(&format!("{{\"{}\"}}", ids.join("\",\"")));
        format!("DELETE FROM {} WHERE ctid = ANY ({ids}::tid[])", name.part(DIALECT, "_changes"))
    }

    /// Each request reads all the changes, dead ones too, and autovacuum comes only once a minute.
    fn tidy(&self, name: &IndexName, is_large: bool) -> Vec<String> {
        let tables = if is_large { &TABLES[..] } else { &["_changes"] };
        let tables: Vec<String> = tables.iter().map(|suffix| name.part(DIALECT, suffix)).collect();
        vec![format!("VACUUM (SKIP_LOCKED, ANALYZE {is_large}, TRUNCATE {is_large}) {}", tables.join(", "))]
    }

    fn size(&self, name: &IndexName) -> String {
        let size = |suffix| format!("pg_total_relation_size({})", literal(&name.part(DIALECT, suffix)));
        format!("SELECT {}", TABLES.map(size).join(" + "))
    }
}

fn private_functions(name: &IndexName) -> String {
    let [row_log, statement_log, guard] = ["_log", "_log_all", "_guard"].map(|suffix| name.part(DIALECT, suffix));
    format!("{row_log}(), {statement_log}(), {guard}(regclass)")
}

/// An array of the ids of the table and of all beneath it.
fn with_partitions(Blueprint { name, definition, .. }: &Blueprint<'_>) -> String {
    format!(
        "ARRAY(WITH RECURSIVE line (oid) AS (SELECT to_regclass({})::oid UNION ALL \
         SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = line.oid)) FROM line) TABLE line)",
        literal(&name.beside(DIALECT, &definition.table))
    )
}

fn key_names(definition: &IndexDefinition) -> String {
    definition.keys.iter().map(|key| literal(&key.column)).collect::<Vec<_>>().join(", ")
}

/// Runs the statement that an expression gives, so that it can hold ids which differ from shard to shard.
fn worked_out(expression: &str) -> String {
    format!("DO {}", literal(&format!("BEGIN EXECUTE {expression}; END")))
}

/// Marks are keys, so they are shown only to those who may read every row of the table, whenever that is granted or revoked.
fn shown_to_readers(part: &str, table: &str) -> [String; 3] {
    let policy = format!(
        "CREATE POLICY readers ON {part} USING ((SELECT has_table_privilege(id, 'SELECT') AND NOT row_security_active(id) \
         FROM to_regclass({}) id WHERE id::oid = ",
        literal(table)
    );
    [
        format!("ALTER TABLE {part} ENABLE ROW LEVEL SECURITY"),
        worked_out(&format!("{} || {}::regclass::oid || '))'", literal(&policy), literal(table))),
        format!("GRANT SELECT ON {part} TO PUBLIC"),
    ]
}

/// A table gets a new file when it is truncated or rewritten, and a catalog row a new `xmin` whenever it changes. Each
/// request runs this, so its plan is fixed: left alone, PostgreSQL would plan it each time, and scan the small catalogs.
fn seal_function(blueprint: &Blueprint<'_>) -> String {
    let Blueprint { name, definition, table, .. } = blueprint;
    let id = |table: String| format!("to_regclass({})::oid", literal(&table));
    let indexed = match table.is_deep {
        true => with_partitions(blueprint),
        false => format!("ARRAY[{}]", id(name.beside(DIALECT, &definition.table))),
    };
    let body = format!(
        "DECLARE indexed oid[] := {indexed}; own oid[] := ARRAY[{}]; \
         BEGIN RETURN (SELECT md5(array_agg(fact ORDER BY fact)::text) FROM (\
         SELECT ARRAY[oid, relfilenode] FROM pg_class WHERE oid = ANY (indexed || own) UNION ALL \
         SELECT ARRAY[oid, xmin::text::oid] FROM pg_trigger WHERE tgrelid = ANY (indexed) AND starts_with(tgname, {}) UNION ALL \
         SELECT ARRAY[attrelid, xmin::text::oid] FROM pg_attribute WHERE attrelid = ANY (indexed || own) AND attname IN ({}) UNION ALL \
         SELECT ARRAY[inhparent, xmin::text::oid] FROM pg_inherits WHERE inhrelid = ANY (indexed) UNION ALL \
         SELECT ARRAY[inhparent, inhrelid] FROM pg_inherits WHERE inhparent = ANY (indexed || own) UNION ALL \
         SELECT ARRAY[srrelid, srsubid] FROM pg_subscription_rel WHERE srrelid = ANY (own)) facts (fact)); END",
        TABLES.map(|suffix| id(name.part(DIALECT, suffix))).join(", "),
        literal(&name.stem),
        key_names(definition),
    );
    format!(
        "CREATE FUNCTION {}() RETURNS text LANGUAGE plpgsql STABLE {FIXED_PATH} SET plan_cache_mode = force_generic_plan \
         SET enable_seqscan = off SET enable_bitmapscan = off AS {}",
        name.part(DIALECT, "_seal"),
        literal(&body)
    )
}

/// An expression for a condition: that the keys of the table with this id have the names that they have now. The condition
/// reads the catalog in no snapshot.
fn keys_stand(blueprint: &Blueprint<'_>) -> String {
    format!(
        "(SELECT string_agg(format('(pg_identify_object_as_address(1259, %s, %s)).object_names[3] = %L', attrelid, attnum, attname), ' AND ') \
         FROM pg_attribute WHERE attrelid = {}::regclass AND attname IN ({}))",
        literal(&blueprint.name.beside(DIALECT, &blueprint.definition.table)),
        key_names(blueprint.definition)
    )
}

/// Asking whether the keys stand would slow each write by a tenth. This is immutable, so a session asks only when it plans
/// the call, and it plans that again whenever the table in the argument is altered.
fn guard_function(blueprint: &Blueprint<'_>) -> String {
    let head = format!(
        "CREATE FUNCTION {}(regclass) RETURNS boolean LANGUAGE plpgsql IMMUTABLE {FIXED_PATH} AS ",
        blueprint.name.part(DIALECT, "_guard")
    );
    worked_out(&format!("{} || quote_literal('BEGIN RETURN ' || {} || '; END')", literal(&head), keys_stand(blueprint)))
}

/// Logs all of an INSERT's rows. With a function of its own, it evaluates only the two conditions that it needs, and
/// each one costs a single insert two per cent.
fn statement_log_function(blueprint: &Blueprint<'_>) -> String {
    let rows = format!("SELECT 1, {} FROM riffle_new", blueprint.definition.columns(DIALECT, "riffle_new."));
    log_function(blueprint, "_log_all", "", &|_, insert| insert(rows.clone()))
}

/// A later partition gets this trigger too, but could come and go unseen, so its rows are not logged. It breaks the seal.
fn row_log_function(blueprint: &Blueprint<'_>) -> String {
    log_function(blueprint, "_log", "TG_RELID = ANY (%1$L::oid[]) AND ", &|rows, insert| {
        let [new, old] = rows.map(|row| blueprint.definition.columns(DIALECT, row));
        format!(
            "IF TG_OP = 'INSERT' THEN {}; ELSIF TG_OP = 'DELETE' THEN {}; ELSE {}; END IF",
            insert(format!("VALUES (1, {new})")),
            insert(format!("VALUES (-1, {old})")),
            insert(format!("VALUES (-1, {old}), (1, {new})"))
        )
    })
}

/// Writes the logging, given how the new and old rows are named, and how rows are inserted.
type Logging<'a> = &'a dyn Fn([&str; 2], &dyn Fn(String) -> String) -> String;

/// It logs nothing once a key is renamed, when it would fail the write. That breaks the seal. If the schema is renamed, it
/// finds the table of changes by its id, which is slower.
fn log_function(blueprint: &Blueprint<'_>, suffix: &str, only_if: &str, logging: Logging<'_>) -> String {
    let Blueprint { name, definition, .. } = blueprint;
    let changes = name.part(DIALECT, "_changes");
    let by_name = |rows| format!("INSERT INTO {changes} {rows}");
    let by_id = |rows| {
        format!("EXECUTE 'INSERT INTO ' || riffle_changes::regclass || {} USING NEW, OLD", literal(&format!(" {rows}")))
    };
    let head = format!(
        "CREATE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER {FIXED_PATH} AS ",
        name.part(DIALECT, suffix)
    );
    // `NEW` alone is not evaluated, as NULL would be.
    let body = format!(
        "BEGIN IF {only_if}to_regclass(%2$L)::oid = %3$L::oid THEN IF %4$s(%5$L::regclass) THEN %6$s; END IF; \
         ELSIF TG_RELID = ANY (%1$L::oid[]) AND pg_relation_filenode(%3$L::regclass) IS NOT NULL AND %7$s THEN \
         DECLARE riffle_changes oid := %3$L; BEGIN %8$s; END; END IF; RETURN NEW; END"
    );
    let id = |table: &str| format!("{}::regclass::oid", literal(table));
    let arguments = [
        with_partitions(blueprint),
        literal(&changes),
        id(&changes),
        literal(&name.part(DIALECT, "_guard")),
        id(&name.beside(DIALECT, &definition.table)),
        literal(&logging(["NEW.", "OLD."], &by_name)),
        keys_stand(blueprint),
        literal(&logging(["($1).", "($2)."], &by_id)),
    ];
    worked_out(&format!("{} || quote_literal(format({}, {}))", literal(&head), literal(&body), arguments.join(", ")))
}

/// One trigger for a whole INSERT is much quicker, but fires neither for a partition's rows nor under logical replication.
fn triggers(Blueprint { name, definition, table, .. }: &Blueprint<'_>) -> Vec<String> {
    let differs = |column: String| format!("OLD.{column} IS DISTINCT FROM NEW.{column}");
    let moved: Vec<String> = definition.keys.iter().map(|key| differs(DIALECT.quote(&key.column))).collect();
    let (when_moved, is_alone) =
        (format!("FOR EACH ROW WHEN ({})", moved.join(" OR ")), !table.is_deep && table.partition_of.is_empty());
    let mut triggers = vec![
        ("insert", "INSERT", "FOR EACH ROW", "_log", if is_alone { "REPLICA" } else { "ALWAYS" }),
        ("delete", "DELETE", "FOR EACH ROW", "_log", "ALWAYS"),
        ("update", "UPDATE", &when_moved, "_log", "ALWAYS"),
    ];
    let whole = ("inserts", "INSERT", "REFERENCING NEW TABLE AS riffle_new FOR EACH STATEMENT", "_log_all", "");
    triggers.extend(is_alone.then_some(whole));
    let (table, stem) = (name.beside(DIALECT, &definition.table), &name.stem);
    let statements = |(suffix, event, how, function, role)| {
        let function = name.part(DIALECT, function);
        [
            format!("CREATE TRIGGER {stem}_{suffix} AFTER {event} ON {table} {how} EXECUTE FUNCTION {function}()"),
            format!("ALTER TABLE {table} ENABLE {role} TRIGGER {stem}_{suffix}"),
        ]
    };
    triggers.into_iter().flat_map(statements).collect()
}

#[async_trait]
impl Writer for Link {
    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let mut rows = std::pin::pin!(self.start(&statement).await?);
        while rows.try_next().await.map_err(failure)?.is_some() {}
        Ok(rows.rows_affected().unwrap_or(0))
    }
}
