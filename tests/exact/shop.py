"""A small shop with one table for each way of placing rows, and with many NULLs and ties."""

import random

SETTINGS = {
    "riffle.table.customers.shardKey": "id",
    "riffle.table.orders.shardKey": "customer_id",
    "riffle.table.items.parent": "order_id:orders.id",
    "riffle.table.visits.shardKey": "customer_id",
    "riffle.table.products.replicated": True,
}

# A name compares by its locale or its bytes, and a word ignores case.
TYPES = {
    "sqlite": {"name": "text", "word": "text COLLATE NOCASE", "money": "real"},
    "postgres": {"name": 'varchar(20) COLLATE "en-x-icu"', "word": "citext", "money": "numeric(8, 2)"},
    "mysql": {
        "name": "varchar(20) COLLATE utf8mb4_bin",
        "word": "varchar(20) COLLATE utf8mb4_general_ci",
        "money": "decimal(8, 2)",
    },
}

SCHEMA = [
    "CREATE TABLE products (id int NOT NULL PRIMARY KEY, name {name} NOT NULL, price {money})",
    "CREATE TABLE customers (id int NOT NULL PRIMARY KEY, name {name}, nick {word}, score int, born date)",
    """CREATE TABLE orders (id int NOT NULL PRIMARY KEY, customer_id int NOT NULL REFERENCES customers (id),
        status {name} NOT NULL, total {money}, weight double precision, placed date NOT NULL)""",
    """CREATE TABLE items (id int NOT NULL PRIMARY KEY, order_id int NOT NULL REFERENCES orders (id),
        product_id int, qty int NOT NULL)""",
    "CREATE TABLE visits (customer_id int, nick {word}, score int)",
    "CREATE TABLE notes (customer_id int, name {name}, score int)",
    "CREATE INDEX orders_by_day ON orders (placed, id)",
    "CREATE INDEX orders_by_total ON orders (total, id)",
    "CREATE INDEX orders_by_customer ON orders (customer_id)",
    "CREATE INDEX customers_by_nick ON customers (nick)",
    "CREATE VIEW large_orders AS SELECT id, customer_id, total FROM orders WHERE total > 5",
    # The engines print this back in other words.
    """CREATE VIEW trimmed AS SELECT id, trim(status) AS status, CAST(id % 7 AS char) AS digit FROM orders o
        WHERE NOT EXISTS (SELECT 1 FROM items WHERE order_id = o.id AND qty = 0)""",
    "CREATE VIEW sales AS SELECT status, count(*) AS qty, sum(total) AS total FROM orders GROUP BY status",
]

NAMES = ["'ann'", "'Bob'", "'bob'", "'Émile'", "'_x'", "'zed'", "'o''neil'", "''"]
WORDS = ["'ab'", "'AB'", "'Cd'", "'cd'", "'ef'", "'Z'"]
STATUSES = ["'new'", "'paid'", "'Sent'"]
DAYS = [f"'2024-0{month}-1{day}'" for month in (1, 2) for day in range(4)]
# Quarters add up exactly, in any order, even as floats.
AMOUNTS = [f"{quarters / 4:.2f}" for quarters in (-7, 1, 5, 9, 10, 22, 23, 39, 401)]
CUSTOMERS, ORDERS, ITEMS, PRODUCTS = 14, 45, 60, 6


def load(cluster):
    rng = random.Random(0)

    def maybe(values):
        return "NULL" if rng.random() < 0.2 else rng.choice(values)

    def row(*cells):
        return ", ".join(map(str, cells))

    if cluster.engine == "postgres":
        cluster.run("CREATE EXTENSION IF NOT EXISTS citext SCHEMA public")
    cluster.run(*(statement.format(**TYPES[cluster.engine]) for statement in SCHEMA))
    scores, anybody = range(-1, 5), range(1, CUSTOMERS + 3)
    buyers = {order: rng.randint(1, CUSTOMERS - 2) for order in range(1, ORDERS + 1)}
    cluster.insert("products", ((None, row(n, rng.choice(NAMES), maybe(AMOUNTS))) for n in range(1, PRODUCTS + 1)))
    cluster.insert(
        "customers",
        ((n, row(n, maybe(NAMES), maybe(WORDS), maybe(scores), maybe(DAYS))) for n in range(1, CUSTOMERS + 1)),
    )
    cluster.insert(
        "orders",
        (
            (buyer, row(order, buyer, rng.choice(STATUSES), maybe(AMOUNTS), maybe(AMOUNTS), rng.choice(DAYS)))
            for order, buyer in buyers.items()
        ),
    )
    orders = enumerate(rng.choices(range(1, ORDERS - 3), k=ITEMS), 1)
    products = range(1, PRODUCTS + 2)
    cluster.insert("items", ((buyers[order], row(n, order, maybe(products), n % 4)) for n, order in orders))
    # A NULL shard key says nothing of where its row is.
    visitors = enumerate(maybe(anybody) for _ in range(20))
    visits = [(n if who == "NULL" else who, row(who, maybe(WORDS), maybe(scores))) for n, who in visitors]
    cluster.insert("visits", visits + visits[:6])
    notes = [row(maybe(anybody), maybe(NAMES), maybe(scores)) for _ in range(12)]
    cluster.insert("notes", ((rng.randrange(2), note) for note in notes + notes[:5] * 2))
