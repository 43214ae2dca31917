-- One shard of a made-up shop, and a role that can only read it. It needs psql 15 or later.
\getenv shard_count SHARD_COUNT
\getenv shard_number SHARD_NUMBER
\getenv password POSTGRES_PASSWORD

CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    created_at timestamptz NOT NULL,
    total numeric(10, 2) NOT NULL
);

INSERT INTO customers
SELECT id, 'Customer ' || id FROM generate_series(0, 999) id WHERE id % :shard_count = :shard_number;

INSERT INTO orders
SELECT id, id % 1000, timestamptz '2024-01-01 00:00Z' + id * 7919 % 500009 * interval '1 minute', id * 37 % 20000 / 100.0
FROM generate_series(1::bigint, 200000) id WHERE id % 1000 % :shard_count = :shard_number;

CREATE INDEX ON orders (created_at, id);
VACUUM ANALYZE;

CREATE ROLE riffle LOGIN PASSWORD :'password';
GRANT SELECT ON customers, orders TO riffle;
