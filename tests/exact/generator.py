"""Random queries over the shop, each with one right answer but for its ties and some spellings of a word."""

import itertools
import re
from dataclasses import dataclass, field, replace

from . import shop
from .cluster import EVERY_COLUMN, Spelling

TABLES = {
    "customers": {"id": "int", "name": "name", "nick": "word", "score": "int", "born": "day"},
    "orders": {
        "id": "int",
        "customer_id": "int",
        "status": "name",
        "total": "money",
        "weight": "float",
        "placed": "day",
    },
    "items": {"id": "int", "order_id": "int", "product_id": "int", "qty": "int"},
    "products": {"id": "int", "name": "name", "price": "money"},
    "visits": {"customer_id": "int", "nick": "word", "score": "int"},
    "notes": {"customer_id": "int", "name": "name", "score": "int"},
    "large_orders": {"id": "int", "customer_id": "int", "total": "money"},
    "sales": {"status": "name", "qty": "int", "total": "money"},
}
# What each table's id identifies.
IDS = {"customers": "customer_id", "orders": "order_id", "large_orders": "order_id", "products": "product_id"}
LITERALS = {
    "int": [str(number) for number in range(8)],
    "name": shop.NAMES + shop.STATUSES,
    "word": shop.WORDS,
    "day": shop.DAYS,
    "money": shop.AMOUNTS,
    "float": shop.AMOUNTS,
    "label": shop.NAMES + shop.STATUSES,
    "text": ["'1'", "'12'", "'3'", "'2024-01-12'", "'ab'", "'Bob'"],
}
# A label is a name that is made to ignore case. Only values of one kind meet, so their collations never conflict.
CASELESS = ("word", "label")
# These have no literals, and meet no other value. A mean is any inexact quotient, whose sums depend on their order.
SHOWN = ("mean", "row")
# From each kind, the casts and collations that lead to another.
CONVERSIONS = {
    "postgres": {
        "int": [("CAST({} AS text)", "text"), ("CAST({} AS numeric(12, 2))", "money"), ("{}::bigint", "int")],
        "money": [("CAST({} AS int)", "int"), ("{}::float8", "float")],
        "float": [("CAST({} AS bigint)", "int"), ("{}::numeric(12, 2)", "money")],
        "day": [("{}::text", "text"), ("CAST({}::timestamp AS date)", "day")],
        "name": [('({} COLLATE "C")', "text"), ("CAST({} AS varchar(1))", "name"), ("{}::citext", "label")],
        "word": [("CAST({} AS text)", "text")],
    },
    "mysql": {
        "int": [("CAST({} AS CHAR)", "text"), ("CAST({} AS DECIMAL(12, 2))", "money"), ("CAST({} AS SIGNED)", "int")],
        "money": [("CAST({} AS SIGNED)", "int"), ("CAST({} AS DOUBLE)", "float")],
        "float": [("CAST({} AS DECIMAL(12, 2))", "money")],
        "day": [("CAST({} AS CHAR)", "text"), ("CAST(CAST({} AS DATETIME) AS DATE)", "day")],
        "name": [("({} COLLATE utf8mb4_unicode_ci)", "label")],
        "word": [("({} COLLATE utf8mb4_bin)", "name")],
    },
    "sqlite": {
        "int": [("CAST({} AS text)", "text"), ("CAST({} AS real)", "float")],
        "money": [("CAST({} AS integer)", "int"), ("CAST({} AS text)", "text")],
        "float": [("CAST({} AS integer)", "int")],
        "day": [("CAST({} AS integer)", "int")],
        "name": [("({} COLLATE NOCASE)", "label"), ("CAST({} AS text)", "name")],
        "word": [("({} COLLATE BINARY)", "name")],
    },
}
NUMBERS = ("int", "money", "float")
NO_LIMIT = {"postgres": " OFFSET 0", "sqlite": " LIMIT -1 OFFSET 0"}


@dataclass(frozen=True)
class Value:
    sql: str
    kind: str
    # Values that identify the same thing make a natural join.
    identifies: str | None = None
    # The database chose it from among equal words, so nothing may depend on its spelling.
    is_free: bool = False


@dataclass
class Select:
    sql: str
    outputs: list
    # Expressions that it can be ordered by, besides its outputs.
    hidden_keys: list = field(default_factory=list)


class Generator:
    # How often a relation is a query, and how often such a query is a set operation or has a LIMIT.
    derived_share, compound_share, limit_share = 0.3, 0.2, 0.25
    # How often a SELECT is DISTINCT, and a join has no equality.
    distinct_share, loose_share = 0.15, 0.03

    def __init__(self, rng, flavour):
        self.rng, self.flavour = rng, flavour
        self.is_mysql = flavour in ("mysql", "mariadb")
        self.conversions = CONVERSIONS["mysql" if self.is_mysql else flavour]

    def query(self):
        """Returns the SQL before ORDER BY, the keys, the parameters, and the outputs' `Spelling`."""
        self.numbers, self.ctes, self.has_free_values = itertools.count(), {}, False
        definitions = []
        while self.chance(0.15):
            name, inner = f"w{next(self.numbers)}", self.table_query(1)
            definitions.append(f"{name} AS ({inner.sql})")
            self.ctes[name] = inner.outputs
        select = self.compound(2) if self.chance(0.12) else self.select(self.pick([0, 1, 1, 2]), may_star=True)
        keys = [self.pick([str(at + 1), output.sql or str(at + 1)]) for at, output in enumerate(select.outputs)]
        keys = self.some(keys + select.hidden_keys, 0, 3)
        nulls = [""] if self.is_mysql else ["", "", " NULLS FIRST", " NULLS LAST"]
        order = [key + self.pick(["", " DESC"]) + self.pick(nulls) for key in keys]
        params = []

        def bind(found):
            params.append(int(found[1]) if found[1].isdigit() else found[1][1:-1].replace("''", "'"))
            return f"${len(params)}" if self.flavour == "postgres" else "?"

        body = (f"WITH {', '.join(definitions)} " if definitions else "") + select.sql
        free = [at for at, output in enumerate(select.outputs) if output.is_free]
        caseless = [at for at, output in enumerate(select.outputs) if output.kind in CASELESS]
        spelling = Spelling(free, caseless if select.outputs[0].kind else EVERY_COLUMN)
        return re.sub("<<(.*?)>>", bind, body), [re.sub("<<|>>", "", key) for key in order], params, spelling

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, choices):
        return self.rng.choice(choices)

    def some(self, choices, least, most):
        return self.rng.sample(choices, min(len(choices), self.rng.randint(least, most)))

    def column(self, scope, kinds):
        fitting = [value for value in scope if value.kind in kinds]
        return self.pick(fitting) if fitting else None

    def chosen(self, value):
        """The value once it stands for all that equal it: in a group, a set, a `max` or the last rows of a LIMIT."""
        if value.kind not in CASELESS:
            return value
        self.has_free_values = True
        return replace(value, is_free=True)

    def still_caseless(self, value):
        """On SQLite, an aggregate or a subquery loses its column's collation."""
        is_lost = self.flavour == "sqlite" and value.kind in CASELESS
        return replace(value, sql=f"({value.sql} COLLATE NOCASE)") if is_lost else value

    def table_query(self, depth):
        inner = self.compound(depth) if self.chance(self.compound_share) else self.select(depth)
        if self.chance(self.limit_share):
            keys = [f"{at + 1}{self.pick(['', ' DESC'])}" for at in range(len(inner.outputs))]
            inner.sql += f" ORDER BY {', '.join(keys)} LIMIT {self.rng.randint(1, 12)} OFFSET {self.pick([0, 0, 3])}"
            inner.outputs = list(map(self.chosen, inner.outputs))
        elif self.flavour in NO_LIMIT and self.chance(0.1):
            inner.sql += NO_LIMIT[self.flavour]
        return inner

    def compound(self, depth):
        operator = self.pick(["UNION", "UNION ALL", "UNION ALL", "INTERSECT", "EXCEPT"])
        # MySQL itself gets these wrong if a column is NOT NULL on one side only.
        form = "CASE WHEN TRUE THEN {} END" if self.flavour == "mysql" and "UNION" not in operator else "{}"
        left = self.select(depth - 1, form=form)
        right = self.select(depth - 1, like=left.outputs, form=form)
        if not right:
            return left
        pairs = zip(left.outputs, right.outputs, strict=True)
        outputs = [self.chosen(one) if operator != "UNION ALL" or other.is_free else one for one, other in pairs]
        return Select(f"{left.sql} {operator} {right.sql}", outputs)

    def relation(self, depth):
        alias = f"t{next(self.numbers)}"
        if depth > 0 and self.chance(self.derived_share):
            inner = self.table_query(depth - 1)
            source, columns = f"({inner.sql})", inner.outputs
        elif self.ctes and self.chance(0.5):
            source, columns = self.pick(list(self.ctes.items()))
        else:
            source = self.pick([*TABLES, "orders", "orders", "customers"])
            columns = [
                Value(name, kind, IDS.get(source) if name == "id" else name if name.endswith("_id") else None)
                for name, kind in TABLES[source].items()
            ]
        scope = [replace(column, sql=f"{alias}.{column.sql}") for column in columns]
        if self.flavour == "postgres" and self.chance(0.2) and not any(column.is_free for column in columns):
            scope.append(self.whole_row(alias, columns))
        return f"{source} {alias}", scope

    def whole_row(self, alias, columns):
        column = self.pick(columns)
        forms = [Value(form.format(alias), "text") for form in ("CAST({} AS text)", "(to_jsonb({})::text)")]
        forms += [Value(f"(({alias} IS NULL)::int)", "int"), replace(column, sql=f"(({alias}).{column.sql})")]
        # Rows that differ only in the case of a word are equal.
        forms += [Value(alias, "row")] * 2 * all(column.kind not in CASELESS for column in columns)
        return self.pick(forms)

    def link(self, left, right):
        """Two values to equate, which usually identify the same thing."""
        alike = [(a, b) for a in left for b in right if a.kind == b.kind and a.kind not in SHOWN]
        natural = [(a, b) for a, b in alike if a.identifies and a.identifies == b.identifies]
        pairs = natural if natural and self.chance(0.85) else alike
        return self.pick(pairs) if pairs else None

    def source(self, depth):
        sql, scope = self.relation(depth)
        for index in range(self.pick([0, 0, 0, 1, 1, 1, 2])):
            other, columns = self.relation(depth)
            if not (pair := self.link(scope, columns)):
                break
            join = self.pick(["JOIN"] * 4 + ["LEFT JOIN"] * 3 + ["RIGHT JOIN"] + ["FULL JOIN"] * (not self.is_mysql))
            names = {value.sql.partition(".")[2] for value in pair}
            is_of_columns = not any("(" in value.sql for value in pair)
            if index == 0 and is_of_columns and len(names) == 1 and self.chance(0.5):
                sql += f" {join} {other} USING ({names.pop()})"
                return sql, scope + columns
            extra = f" AND {self.condition(scope + columns, 0)}" if self.chance(0.25) else ""
            # PostgreSQL's FULL JOIN needs one.
            operator = ">" if join != "FULL JOIN" and self.chance(self.loose_share) else "="
            sql += f" {join} {other} ON {pair[0].sql} {operator} {pair[1].sql}{extra}"
            scope = scope + columns
        return sql, scope

    def value(self, scope, depth):
        column = self.pick(scope)
        if column.kind in self.conversions and not column.is_free and self.chance(0.12):
            form, kind = self.pick(self.conversions[column.kind])
            return Value(form.format(f"({column.sql})" if " " in column.sql else column.sql), kind)
        if column.kind in NUMBERS and self.chance(0.07):
            return self.quotient(column, self.column(scope, NUMBERS))
        if column.kind in CASELESS + SHOWN or self.chance(0.7):
            return column
        if depth > 0 and self.chance(0.4):
            rest, inner = self.subquery(scope, depth)
            aggregate = self.aggregate(inner)
            return self.still_caseless(replace(aggregate, sql=f"(SELECT {aggregate.sql} {rest})"))
        other, literal = self.column(scope, [column.kind]).sql, self.pick(LITERALS[column.kind])
        forms = [
            f"coalesce({column.sql}, {other})",
            f"nullif({column.sql}, {other})",
            f"CASE WHEN {self.condition(scope, 0, may_bind=False)} THEN {column.sql} ELSE {other} END",
        ]
        if column.kind in NUMBERS:
            forms += [f"{column.sql} + {other}", f"abs({column.sql} - {literal})", f"{column.sql} * 2"]
        if column.kind == "int":
            forms += [f"abs({column.sql}) % 3"]
        if column.kind == "name":
            forms += [f"upper({column.sql})", f"substr({column.sql}, 1, 1)"]
        return Value(self.pick(forms), column.kind)

    def quotient(self, dividend, divisor):
        by = self.pick([f"nullif({divisor.sql}, 0)", "3"])
        if dividend.kind == divisor.kind == "int" and (not self.is_mysql or self.chance(0.5)):
            return Value(f"({dividend.sql} {'DIV' if self.is_mysql else '/'} {by})", "int")
        if dividend.kind == "float" and self.chance(0.5):
            # Halves add up exactly, in any order.
            return Value(f"({dividend.sql} / 2)", "float")
        # Equal numerics could otherwise differ in their trailing zeros.
        form = "round(({} / {})::numeric, 6)" if self.flavour == "postgres" else "({} / {})"
        return Value(form.format(dividend.sql, by), "mean")

    def subquery(self, outer, depth):
        """The FROM and WHERE of a subquery, which is usually correlated, and its columns."""
        sql, scope = self.source(0) if self.chance(0.2) else self.relation(depth - 1)
        pair = self.link(scope, outer) if self.chance(0.75) else None
        terms = [f"{pair[0].sql} = {pair[1].sql}"] if pair else []
        terms += [self.condition(scope, depth - 1)] if self.chance(0.4) else []
        return f"FROM {sql}" + (f" WHERE {' AND '.join(terms)}" if terms else ""), scope

    def condition(self, scope, depth, may_bind=True):
        if self.chance(0.2):
            sides = [self.condition(scope, depth, may_bind) for _ in range(2)]
            return self.pick(["({} OR {})", "{} AND {}", "NOT ({} AND {})"]).format(*sides)
        if depth > 0 and self.chance(0.2) and (test := self.against_scalar(scope, depth)):
            return test
        if depth > 0 and self.chance(0.5):
            negation = self.pick(["", "", "NOT "])
            if self.chance(0.5):
                return f"{negation}EXISTS (SELECT 1 {self.subquery(scope, depth)[0]})"
            rest, inner = self.subquery(scope if self.chance(0.2) else [], depth)
            if pair := self.link(scope, inner):
                return f"{pair[0].sql} {negation}IN (SELECT {pair[1].sql} {rest})"
        value = self.value(scope, depth)
        if value.kind in SHOWN or self.chance(0.15):
            return f"{value.sql} IS {self.pick(['NOT ', 'NOT ', ''])}NULL"
        first, second = self.rng.sample(LITERALS[value.kind], 2)
        if may_bind and value.kind not in ("money", "float") and self.chance(0.3):
            first = f"<<{first}>>"
        operator, other = self.pick(["=", "<>", "<>", "<", ">", ">=", "<="]), self.column(scope, [value.kind])
        tests = [f"{operator} {first}"] * 4 + [f"IN ({first}, {second})", f"NOT BETWEEN {first} AND {second}"]
        return f"{value.sql} {self.pick([*tests, f'{operator} {other.sql}'] if other else tests)}"

    def against_scalar(self, scope, depth):
        """Compares a column with a subquery that has one value for the whole query."""
        rest, inner = self.subquery([], depth)
        is_aggregate = self.chance(0.5)
        if not (pair := self.link(scope, [self.aggregate(inner)] if is_aggregate else inner)):
            return None
        first_row = "" if is_aggregate else f" ORDER BY 1 DESC LIMIT 1 OFFSET {self.rng.randrange(9)}"
        return f"{pair[0].sql} {self.pick(['=', '<>', '<', '>='])} (SELECT {pair[1].sql} {rest}{first_row})"

    def aggregate(self, scope):
        value = self.value(scope, 0)
        names = ["count"] + ["min", "max"] * (value.kind != "row") + ["sum", "sum", "avg"] * (value.kind in NUMBERS)
        name = self.pick(names)
        sql = f"{name}({'DISTINCT ' * self.chance(0.25)}{value.sql})"
        if self.chance(0.2):
            name, sql = "count", "count(*)"
        if not self.is_mysql and self.chance(0.2):
            sql += f" FILTER (WHERE {self.condition(scope, 0)})"
        return self.still_caseless(self.chosen(Value(sql, {"count": "int", "avg": "mean"}.get(name, value.kind))))

    def window(self, scope):
        partition = f"PARTITION BY {self.pick(scope).sql}" if self.chance(0.7) else ""
        order = f"ORDER BY {self.pick(scope).sql}{self.pick(['', ' DESC'])}"
        number = self.column(scope, NUMBERS)
        forms = [Value(f"{name}() OVER ({partition} {order})", "int") for name in ("rank", "dense_rank")]
        forms += [Value(f"count(*) OVER ({partition})", "int")]
        forms += [Value(f"sum({number.sql}) OVER ({partition} {order})", number.kind)] if number else []
        return self.pick(forms)

    def select(self, depth, like=None, may_star=False, form="{}"):
        """With `like`, its outputs have those kinds, or there is no such query."""
        source, scope = self.source(depth)
        where = f" WHERE {self.condition(scope, depth)}" if self.chance(0.55) else ""
        is_distinct, keys = self.chance(self.distinct_share), [self.value(scope, 0) for _ in range(2)]
        if self.chance(0.15) and (reference := self.column(scope, ["int"])):
            # As an ORM follows a foreign key, for its columns alone.
            alias = f"t{next(self.numbers)}"
            source += f" LEFT JOIN customers {alias} ON {alias}.id = {reference.sql}"
            scope = scope + [Value(f"{alias}.{name}", kind) for name, kind in TABLES["customers"].items()]
        rest = f"FROM {source}{where}"
        if like:
            pairs = [self.link([output], scope) for output in like]
            if None in pairs:
                return None
            values = [value for _, value in pairs]
        elif self.chance(0.35):
            groups = [self.chosen(self.value(scope, 0)) for _ in range(self.pick([0, 1, 1, 1, 2]))]
            groups = list(dict.fromkeys(groups))
            values = self.some(groups, 1, 2) + [self.aggregate(scope) for _ in range(self.rng.randint(1, 3))]
            keys = [*groups, self.aggregate(scope)]
            form_of_groups = self.pick(["{}"] * 6 + ["ROLLUP ({})"] * (self.flavour == "postgres"))
            rest += f" GROUP BY {form_of_groups.format(', '.join(group.sql for group in groups))}" if groups else ""
            if is_filtered := self.chance(0.3):
                rest += f" HAVING {self.condition([self.aggregate(scope), self.aggregate(scope)], 0)}"
            # MariaDB itself gets these wrong.
            is_unsafe = self.flavour == "mariadb" and is_filtered and "(DISTINCT" in f"{values} {keys} {rest}"
            if groups and self.chance(0.15) and not is_unsafe:
                values.append(self.window([value for value in values if "<<" not in value.sql] or groups))
        elif may_star and not self.has_free_values and self.chance(0.2):
            return Select(f"SELECT * {rest}", [Value("", "")], [key.sql for key in keys])
        else:
            values = [self.value(scope, depth) for _ in range(self.rng.randint(1, 4))]
            values += [self.window(scope)] if self.chance(0.15) else []
        values = list(map(self.chosen, values)) if is_distinct else values
        outputs = [replace(value, sql=f"c{at}") for at, value in enumerate(values)]
        items = ", ".join(f"{form.format(value.sql)} AS c{at}" for at, value in enumerate(values))
        hidden_keys = [] if is_distinct else [key.sql for key in keys]
        return Select(f"SELECT {'DISTINCT ' * is_distinct}{items} {rest}", outputs, hidden_keys)


class KeyGenerator(Generator):
    """Passes bare keys through joins, subqueries and set operations, where the planner must track their shards."""

    derived_share, compound_share, limit_share = 0.5, 0.5, 0.05
    distinct_share, loose_share = 0.35, 0.1

    def relation(self, depth):
        sql, columns = super().relation(depth)
        return sql, [column for column in columns if column.identifies] or columns

    def value(self, scope, depth):
        return super().value(scope, depth) if self.chance(0.15) else self.pick(scope)
