//! Every setting: its name, form, default and meaning. `docs/settings.md` is generated from this list.

use super::value::Form::{self, *};

/// One setting, or a family of them when the name holds a `*`.
#[derive(Debug)]
pub(crate) struct Key {
    pub name: &'static str,
    /// Other spellings, in falling order of precedence.
    pub aliases: &'static [&'static str],
    pub form: Form,
    /// Empty when the setting has none.
    pub default: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the generated reference shows it"))]
    pub meaning: &'static str,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

macro_rules! keys {
    ($($section:literal { $($constant:ident $name:literal $(| $alias:literal)*, $form:expr, $default:literal, $meaning:literal;)+ })+) => {
        $($(pub(crate) const $constant: &Key =
            &Key { name: $name, aliases: &[$($alias),*], form: $form, default: $default, meaning: $meaning };)+)+
        pub(super) const SECTIONS: &[(&str, &[&Key])] = &[$(($section, &[$($constant),+])),+];
    };
}

keys! {
    "Shards and tables" {
        SHARD "riffle.shard.*", Url, "", "The URL of the shard, or of the server of logical shards, with this name. A SQLite path may hold `*`.";
        SCHEMAS "riffle.schemas", Text, "", "Patterns with `*`, separated by commas; a leading `!` excludes. Each matching schema, or MySQL database, behind each URL is a shard.";
        SERVER_SCHEMAS "riffle.schemas.*", Text, "", "The same, for the URL with this name.";
        SCHEMA_NAMES_REPEAT "riffle.fleet.schemaNamesRepeat", Flag, "false", "Schemas of one name on two servers are different shards, and not a shard in the middle of a move.";
        NUMBERED "riffle.table.*.tables", Numbered, "", "A name such as `orders_{n}`, where `{n}` is digits. The table is the union of all such tables, each of which is a shard.";
        TABLE_GROUP "riffle.table.*.tableGroup", Text, "", "Numbered tables with the same name here are sharded alike, so tables of one number can be joined.";
        REPLICATED "riffle.table.*.replicated", Flag, "", "Every shard has all of this table's rows.";
        SHARD_KEY "riffle.table.*.shardKey", Text, "", "The column that decides a row's shard. Equal values, in any table of its key space, are on one shard.";
        PARENT "riffle.table.*.parent", Parent, "", "`COLUMN:OTHER.COLUMN`, or a list: each row is on the shard of the row it refers to. The other column is unique across shards.";
        KEY_SPACE "riffle.table.*.keySpace", Text, "", "Shard keys place equal values together only among tables with the same name here. Otherwise all share one space.";
        REFERENCES "riffle.table.*.references", Parent, "", "`COLUMN:OTHER.COLUMN`, or a list: each value that is not NULL has exactly one row in the other table, on any shard.";
        GLOBAL_KEYS "riffle.keys.global", Flag, "false", "Every sharded table's primary key is unique across shards. Each foreign key to one then acts as a `parent`.";
        HINT "riffle.routing.hint", Text, "", "A query of one parameter, a shard key's value, that gives a shard's name. It only says where to look first.";
        SPACE_HINT "riffle.routing.hint.*", Text, "", "The same, for the key space with this name.";
        PURE_FUNCTION "riffle.function.*.pure", Flag, "", "This user-defined function reads no sharded table, and its result depends only on its arguments.";
        POOL_SIZE "riffle.pool.size", Count, "16", "The most connections to each server or replica, for each login, that read rows. Long queries get half, and REPEATABLE READ transactions a quarter. Three more order keys, load marks and check the server's health.";
        IDLE_TIMEOUT "riffle.pool.idleTimeout", Duration, "1m", "A connection that has not been used for this long is closed.";
        PREPARED_STATEMENTS "riffle.pool.preparedStatements", Whole, "64", "The most statements that a connection to PostgreSQL keeps prepared. None are behind a pooler.";
        REPLICA "riffle.replica.*", Url, "", "The URLs of this shard's replicas, separated by commas.";
        MAX_REPLICA_LAG "riffle.query.maxReplicaLag", Span, "10s", "A replica serves while it provably lags by less than this. 0 asks for the primary.";
        CONNECT_TIMEOUT "riffle.pool.connectTimeout", Duration, "5s", "How long a shard may take to accept a connection, or a link may be silent while its server is not working.";
    }
    "Limits" {
        PAGE_SIZE "pinot.broker.query.page.size" | "pinot.broker.cursor.fetch.rows", Count, "10000", "The page size when a request gives none.";
        MAX_PAGE_ROWS "riffle.query.maxPageRows", Count, "1000000", "The most rows in one HTTP reply.";
        MAX_PAGE_BYTES "riffle.query.maxPageBytes", Count, "134217728", "The most bytes of rows in one HTTP reply.";
        MAX_SQL_BYTES "riffle.query.maxSqlBytes", Count, "1048576", "The longest SQL text. A request with its parameters may be four times this.";
        MAX_SQL_DEPTH "riffle.query.maxSqlDepth", Count, "64", "The deepest nesting of parentheses, CASE expressions and views.";
        MAX_SQL_OPERATORS "riffle.query.maxSqlOperators", Count, "10000", "The most operators and keywords in one query. Items of an IN list do not count.";
        MAX_TREE_NODES "riffle.query.maxTreeNodes", Count, "200000", "The most nodes in a query's tree, with its views and aliases written out. Items of a long IN list do not count.";
        MAX_GATHER_ROWS "riffle.query.maxGatherRows", Count, "3000000", "The most rows, or partial groups, gathered on one shard for a query.";
        MAX_GATHER_BYTES "riffle.query.maxGatherBytes", Count, "536870912", "The most bytes gathered on one shard for a query.";
        TRUST_FOREIGN_KEYS "riffle.query.trustForeignKeys", Flag, "true", "Count rows and find offsets without the joins that follow PostgreSQL's foreign keys. Turn it off if replication or a loader can leave orphans.";
        MAX_CONCURRENT "riffle.query.maxConcurrent", Count, "256", "The most queries running or waiting for a connection. One more gets status 429.";
        FOLD_POSITIONS "riffle.positions.fold", Flag, "true", "A serving broker folds the changes of position indexes, where its role may. This is its only write.";
        MEMORY_MB "riffle.memory.maxMB", Count, "1024", "One budget for all queries' plans, gathered rows and unsent replies, and for SQLite's heap. Queries wait for it.";
        STALL_TIMEOUT "riffle.listen.stallTimeout", Duration, "30s", "How long a client may leave a reply or a stream of rows unread before it is cut off.";
        IDLE_TRANSACTION_TIMEOUT "riffle.listen.idleTransactionTimeout", Duration, "1m", "A client that holds the snapshots of a REPEATABLE READ transaction is cut off after being idle this long.";
        TIMEOUT "riffle.query.timeout", Duration, "2m", "The deadline of a live query, unless its `timeoutMs` gives another.";
        LONG_TIMEOUT "riffle.query.longTimeout", Duration, "1h", "The deadline of a query that is stored or streamed, and the most that `timeoutMs` may ask for.";
        MAX_CONNECTIONS "riffle.listen.maxConnections", Count, "4096", "The most open client connections on each listener.";
    }
    "Caches" {
        MAX_STALE_MS "riffle.query.maxStaleMs", Whole, "0", "How old remembered positions and totals may be, when a request does not say. Above 0, pages may be inexact.";
        PAGE_MAP_MB "riffle.cache.pageMapMB", Whole, "64", "Memory for remembered positions, totals and grouped results. 0 turns them off.";
        MARK_CACHE_MB "riffle.cache.marksMB", Whole, "64", "Memory for the marks of position indexes, about 1 MB for each million rows. 0 turns the cache off.";
        PLAN_CACHE_MB "riffle.cache.planMB", Whole, "32", "Memory for query plans. 0 turns the cache off.";
    }
    "Stored results" {
        PROTOCOL "pinot.broker.pagination.protocol" | "pinot.broker.cursor.response.store.type", Choice(&["memory", "file", "s3", "gcs"]), "memory", "Where results are stored.";
        EXPIRATION "pinot.broker.pagination.expiration" | "pinot.broker.cursor.response.store.expiration", Duration, "1h", "How long a result is kept after it is submitted.";
        TEMP_DIR "pinot.broker.pagination.temp.dir" | "pinot.broker.cursor.response.store.file.temp.dir", Text, "/tmp/pinot/query/broker", "Holds the `file` store when it has no data directory.";
        FILE_DIR "pinot.broker.pagination.file.data.dir" | "pinot.broker.cursor.response.store.file.data.dir", Url, "", "The `file` store: a path, or a `file://`, `s3://` or `gs://` URL.";
        S3_DIR "pinot.broker.pagination.s3.data.dir", Url, "", "The `s3` store: an `s3://BUCKET/PREFIX` URL.";
        GCS_DIR "pinot.broker.pagination.gcs.data.dir", Url, "", "The `gcs` store: a `gs://BUCKET/PREFIX` URL.";
        MEMORY_STORE_MB "riffle.store.memory.maxMB", Count, "256", "The size of the `memory` store.";
        STORE_TIMEOUT "riffle.store.timeout", Duration, "30s", "How long one read or write of the store may take, retries included.";
    }
    "S3 and GCS" {
        S3_REGION "pinot.broker.pagination.s3.region" | "pinot.broker.storage.factory.s3.region", Text, "", "The bucket's region. Otherwise `AWS_REGION`.";
        S3_ENDPOINT "pinot.broker.pagination.s3.endpoint" | "pinot.broker.storage.factory.s3.endpoint", Url, "", "The URL of an S3-compatible server. Otherwise `AWS_ENDPOINT_URL`, or Amazon's.";
        S3_ACCESS_KEY "pinot.broker.pagination.s3.accessKey" | "pinot.broker.storage.factory.s3.accessKey", Secret, "", "The access key. Otherwise `AWS_ACCESS_KEY_ID`.";
        S3_SECRET_KEY "pinot.broker.pagination.s3.secretKey" | "pinot.broker.storage.factory.s3.secretKey", Secret, "", "The secret key. Otherwise `AWS_SECRET_ACCESS_KEY`.";
        GCS_KEY_FILE "pinot.broker.pagination.gcs.gcpKey" | "pinot.broker.storage.factory.gs.gcpKey", Text, "", "A service account's JSON key file. Otherwise `GOOGLE_APPLICATION_CREDENTIALS`.";
        GCS_ENDPOINT "pinot.broker.pagination.gcs.endpoint", Url, "", "The URL of a GCS emulator.";
        GCS_TOKEN "pinot.broker.pagination.gcs.token", Secret, "", "A bearer token for GCS, in place of a key file.";
        INSTANCE_CREDENTIALS "riffle.store.useInstanceCredentials", Flag, "false", "With no keys given, ask the cloud's instance metadata service for them.";
    }
    "Cleaners" {
        SWEEP_PERIOD "controller.cluster.pagination.cleaner.frequencyPeriod" | "pinot.broker.cursor.response.store.cleaner.frequencyPeriod" | "controller.cluster.response.store.cleaner.frequencyPeriod", Duration, "1h", "How often expired results are deleted.";
        SWEEP_DELAY "controller.cluster.pagination.cleaner.initialDelay" | "pinot.broker.cursor.response.store.cleaner.initialDelay" | "controller.cluster.response.store.cleaner.initialDelay", Delay, "random", "The wait before the first sweep. `random` is up to one period.";
        QUOTA_ENABLED "pinot.broker.pagination.file.enableStorageCleaner", Flag, "false", "Turns the quota cleaner on. Can be changed live.";
        QUOTA_MB "pinot.broker.pagination.file.maxStoragePerBrokerMB", Count, "1024", "The quota for this broker's results. Can be changed live.";
        QUOTA_CRITICAL "pinot.broker.pagination.file.criticalStorageThresholdPercent", Percent, "90", "Cleaning starts above this share of the quota. Can be changed live.";
        QUOTA_TARGET "pinot.broker.pagination.file.targetStorageThresholdPercent", Percent, "60", "Cleaning stops at this share of the quota. Can be changed live.";
    }
    "Access" {
        AUTH_TOKEN "riffle.auth.token.*", Secret, "", "This user's secret: a Bearer token, a Basic password or a PostgreSQL password. Any one turns authentication on.";
        AUTH_LOGIN "riffle.auth.login.*", Secret, "", "`ROLE:PASSWORD`: this user's queries log in to the shards as that role.";
        AUTH_ADMINS "riffle.auth.admins", Text, "", "Users, separated by commas, who may list, sweep, change settings and touch others' results.";
        ALLOW_ANONYMOUS "riffle.auth.allowAnonymous", Flag, "false", "With authentication off, listen beyond loopback and accept any `Host` and origin.";
        TLS_CERT "riffle.tls.certFile", Text, "", "A PEM certificate chain. With the key, turns TLS on for every listener.";
        TLS_KEY "riffle.tls.keyFile", Text, "", "The certificate's PEM private key.";
        TLS_CA "riffle.tls.caFile", Text, "", "PEM certificates to trust for shards and brokers, in place of the system's.";
    }
    "Process and proxy" {
        BROKER_ID "riffle.broker.id" | "pinot.broker.instance.id", Text, "", "This broker's name in replies and in the store. Otherwise `Broker_HOST_PORT`.";
        BROKER_HOST "riffle.broker.host" | "pinot.broker.hostname", Text, "", "The `brokerHost` in replies. Otherwise the listening address, or the machine's name when that is a wildcard.";
        DRAIN_DELAY "riffle.shutdown.delay", Delay, "0s", "How long to go on accepting requests after SIGTERM, while reporting not ready.";
        DRAIN_TIMEOUT "riffle.shutdown.timeout", Duration, "30s", "How long running requests may take to finish after that.";
        LOG_FORMAT "riffle.log.format", Choice(&["text", "json"]), "text", "The form of the log on standard error. `RUST_LOG` sets its level.";
        SLOW_QUERY "riffle.log.slowQuery", Span, "1s", "A query that takes longer is logged, with its user, shape, strategy and slowest shard.";
        LOG_STATEMENTS "riffle.log.statements", Flag, "false", "Logs a line for each statement on the PostgreSQL and MySQL ports.";
        LOG_LITERALS "riffle.log.literals", Flag, "false", "SQL is logged with its literals and comments, which are otherwise masked.";
        PROXY_HEALTH_PERIOD "riffle.proxy.healthPeriod", Duration, "2s", "How often the proxy checks each broker's readiness.";
        PROXY_TIMEOUT "riffle.proxy.healthTimeout", Duration, "5s", "How long a broker may take to accept the proxy's connection, or to answer a health check.";
        SWEEP_TOKEN_URL "controller.admin.auth.url", Url, "", "A `file://` URL of the admin token that the proxy sweeps with. It is read again for each sweep.";
    }
}
