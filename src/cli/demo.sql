-- One shard of the demo. Everything is made up, and the same on every run.
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
BEGIN;

CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price REAL NOT NULL);
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    created_at TEXT NOT NULL,
    customer_id INTEGER NOT NULL REFERENCES customers,
    product_id INTEGER NOT NULL REFERENCES products,
    status TEXT NOT NULL,
    total REAL NOT NULL
);

INSERT INTO products
SELECT 1 + kind.key * 5 + finish.key, finish.value || ' ' || kind.value, 9.5 + (kind.key * 37 + finish.key * 11) % 90
FROM json_each('["lamp", "chair", "shelf", "stool", "tray", "clock", "frame", "bench"]') kind,
    json_each('["Oak", "Ash", "Steel", "Birch", "Brass"]') finish;

WITH RECURSIVE numbers (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM numbers WHERE id < 20000)
INSERT INTO customers
SELECT id, format('Customer %05d', id), substr('USUSUSDEDEFRJPBRINGBCA', id * 7919 % 11 * 2 + 1, 2)
FROM numbers WHERE id % :shards = :shard;

WITH RECURSIVE numbers (id, noise) AS (
    SELECT 1, 48271 UNION ALL SELECT id + 1, noise * 48271 % 2147483647 FROM numbers WHERE id < :orders
)
INSERT INTO orders
SELECT numbers.id, datetime(1704067200 + numbers.id * 60 + noise / 7 % 600, 'unixepoch'), 1 + noise % 20000, products.id,
    CASE noise / 100003 % 10 WHEN 0 THEN 'new' WHEN 1 THEN 'refunded' WHEN 2 THEN 'paid' WHEN 3 THEN 'paid' ELSE 'shipped' END,
    price * (1 + noise / 1009 % 5)
FROM numbers CROSS JOIN products
WHERE (1 + noise % 20000) % :shards = :shard AND products.id = 1 + noise / 20011 % 40;

CREATE INDEX orders_created_at ON orders (created_at);
CREATE INDEX orders_customer_id ON orders (customer_id);
COMMIT;
PRAGMA journal_mode = WAL;
