"""A value that the shards work out must compare as it would in place, though it is gathered into a column."""

import pytest

from .cluster import Spelling, assert_exact, assert_exact_but_for_ties

WORDS = {"sqlite": "text COLLATE NOCASE", "mysql": "varchar(9) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci"}
MIXED = {
    "mysql": [
        "SELECT count(DISTINCT concat(k, word)) FROM tags JOIN (SELECT id, 'x' AS k FROM orders) d USING (id)",
        "SELECT t.id, d.id FROM tags t JOIN (SELECT id, 'ab' AS k FROM orders UNION ALL SELECT id, 'z' FROM items) d "
        "ON d.k = t.word AND d.id < 3",
        "SELECT id FROM customers WHERE name IN (SELECT DISTINCT upper(name) COLLATE utf8mb4_general_ci FROM notes)",
        "SELECT concat(max(word), max(monthname(day))) FROM tags GROUP BY id % 4",
        "SELECT id FROM products WHERE name < (SELECT max(word) FROM tags)",
    ],
    "sqlite": [
        "SELECT id FROM tags WHERE code IN (SELECT max(qty) FROM items GROUP BY order_id)",
        "SELECT t.id, g.id FROM tags t LEFT JOIN (SELECT id, coalesce(qty, 0) AS m FROM items) g ON g.m = t.code",
        "SELECT t.id FROM tags t JOIN (SELECT qty + 0 AS m FROM items ORDER BY id LIMIT 9) g ON g.m = t.code",
        "SELECT t.id FROM tags t JOIN (SELECT qty + 0 AS m FROM items) g ON g.m = CAST(t.id AS text)",
        "SELECT qty + 1 AS k, count(*) FROM items GROUP BY 1 HAVING k = CAST(2 AS text)",
        """WITH RECURSIVE r (x) AS (SELECT code FROM tags WHERE id = 0 UNION SELECT x FROM r)
            SELECT * FROM r JOIN (SELECT qty + 1 AS k, count(*) AS n FROM items GROUP BY 1) t ON t.k = r.x""",
        "SELECT lower(code), lower(word) FROM tags GROUP BY lower(code), word HAVING lower(code) = word",
        "SELECT id FROM tags WHERE code IN (SELECT DISTINCT upper(nick) COLLATE NOCASE FROM visits)",
    ],
}
# In these, one spelling of a word stands for several.
MIXED_WORDS = {
    "mysql": [
        "SELECT concat(word, date_format(day, ' %Y')), count(*) FROM tags GROUP BY word, date_format(day, ' %Y')",
        "SELECT word FROM tags WHERE id < 2 UNION SELECT IF(id > 9, 'AB', 'q') FROM orders GROUP BY 1",
    ],
}
# With room for 25 rows, these pass only if the shards do the grouping.
APART = {
    "postgres": [
        """SELECT date_trunc('month', placed)::date, coalesce(placed::text, 'all'), grouping(placed), count(*)
            FROM orders GROUP BY ROLLUP (date_trunc('month', placed)::date, placed) ORDER BY 1, 2""",
    ],
    "mysql": [
        """SELECT monthname(placed), status, sum(count(*)) OVER (PARTITION BY status ORDER BY monthname(placed))
            FROM orders GROUP BY 1, 2 ORDER BY 1, 2""",
        """SELECT concat(status, ': ', count(*)), monthname(placed) AS m FROM orders GROUP BY status, m
            HAVING status <> 'new' AND m <> 'May' ORDER BY 1, 2""",
        """SELECT status, count(*) FROM orders GROUP BY 1
            UNION ALL SELECT monthname(placed), count(*) FROM orders GROUP BY 1 ORDER BY 1""",
        "SELECT json_object('who', lower(nick), 'n', max(hex(score))) FROM visits GROUP BY nick ORDER BY nick",
        "SELECT ifnull(placed, 'all'), count(*) FROM orders GROUP BY month(placed), placed WITH ROLLUP",
    ],
    "sqlite": [
        """SELECT p.id, n FROM products p JOIN (SELECT lower(status) AS k, count(*) AS n FROM orders GROUP BY 1) g
            ON g.k < p.name ORDER BY 1, 2""",
        "SELECT CASE nick WHEN 'ab' THEN max(score) ELSE min(score) END FROM visits GROUP BY nick ORDER BY nick",
        "SELECT max(nick) FROM visits UNION ALL SELECT max(status) FROM orders ORDER BY 1",
        "SELECT lower(status) || count(*) FROM orders GROUP BY status COLLATE NOCASE ORDER BY 1",
    ],
}


def cases(queries):
    return pytest.mark.parametrize(("engine", "sql"), [(engine, sql) for engine in queries for sql in queries[engine]])


@pytest.fixture(scope="module")
def tagged():
    return set()


@pytest.fixture
def tags(cluster, tagged):
    if cluster not in tagged:
        cluster.run(f"CREATE TABLE tags (id int PRIMARY KEY, code varchar(9), word {WORDS[cluster.engine]}, day date)")
        codes, words = ["1", "ab", "3", "AB", "cd"], ["ab", "AB", "cd", "Z"]
        cluster.insert("tags", ((n, f"{n}, '{codes[n % 5]}', '{words[n % 4]}', '2024-01-01'") for n in range(20)))
        tagged.add(cluster)
    return cluster


@cases(MIXED)
def test_a_computed_value_yields_to_a_column(tags, client, sql):
    assert_exact_but_for_ties(tags, client, sql, ["1"], spelling=Spelling(caseless=[0]))


@cases(MIXED_WORDS)
def test_a_computed_word_yields_to_a_column(tags, client, sql):
    assert_exact_but_for_ties(tags, client, sql, ["1"], spelling=Spelling(free=[0], caseless=[0]))


@cases(APART)
def test_values_that_do_not_meet_are_still_grouped_on_the_shards(cluster, frugal, sql):
    assert_exact(cluster, frugal, sql)
