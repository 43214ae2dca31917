CREATE TYPE status AS ENUM ('new', 'paid', 'closed');

CREATE TABLE customers (id integer PRIMARY KEY, name varchar(40) NOT NULL UNIQUE);
INSERT INTO customers SELECT n, 'customer ' || n FROM generate_series(0, 19) n;

CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    created_at timestamptz NOT NULL,
    amount numeric(12, 2) NOT NULL CHECK (amount >= 0),
    status status NOT NULL DEFAULT 'new',
    note text
);
CREATE INDEX orders_by_time ON orders (created_at, id);
COMMENT ON TABLE orders IS 'What was bought';
INSERT INTO orders
SELECT n, n % 20, timestamptz '2024-03-30 00:00Z' + n * 7919 % 1009 * interval '7 min 0.25 s', n * 37 % 1000 / 8.0,
    (enum_range(NULL::status))[n % 3 + 1], CASE WHEN n % 7 > 0 THEN 'né ' || n END
FROM generate_series(1, 3050) n;

CREATE TABLE samples (
    id integer PRIMARY KEY, flag boolean, small smallint, single real, double float8, exact numeric, padded char(4),
    bytes bytea, day date, clock time, moment timestamp, span interval, key uuid, document jsonb, host inet,
    numbers integer[], grid text[][], period int4range
);
INSERT INTO samples VALUES
    (1, true, -32768, 0.1, 1e100, 12345678901234567890.000100, 'a', '\x00ff', '2024-02-29', '23:59:59.999999',
        '1999-12-31 23:59:59.5', '1 mon 2 days 00:00:03', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1, null]}',
        '10.0.0.1/8', '{1,NULL,3}', '{{"a b",c},{"\"",NULL}}', '[1,5)'),
    (2, false, 0, 'Infinity', -0.0, -0.5, '', '', '0001-01-01', '00:00', '2000-01-01', '-1 day',
        '00000000-0000-0000-0000-000000000000', 'null', '::1', '{}', '{}', 'empty');
INSERT INTO samples (id) VALUES (3);

CREATE SCHEMA archive;
CREATE TABLE archive.orders (id bigint PRIMARY KEY, reason text);
INSERT INTO archive.orders SELECT n, 'old' FROM generate_series(1, 9) n;
