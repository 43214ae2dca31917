"""Random queries over the shop, each with one right answer but for the order of its ties."""

import itertools
import re
from dataclasses import dataclass, field

from . import shop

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
}
NUMBERS = ("int", "money", "float")
NO_LIMIT = {"postgres": " OFFSET 0", "sqlite": " LIMIT -1 OFFSET 0"}


@dataclass(frozen=True)
class Value:
    sql: str
    # A mean is only shown and sorted, because sums of means depend on their order.
    kind: str
    # Values that identify the same thing make a natural join.
    identifies: str | None = None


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

    def query(self):
        """Returns the SQL before ORDER BY, the keys, and the parameters."""
        self.numbers, self.ctes = itertools.count(), {}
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
        return re.sub("<<(.*?)>>", bind, body), [re.sub("<<|>>", "", key) for key in order], params

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, choices):
        return self.rng.choice(choices)

    def some(self, choices, least, most):
        return self.rng.sample(choices, min(len(choices), self.rng.randint(least, most)))

    def column(self, scope, kinds):
        fitting = [value for value in scope if value.kind in kinds]
        return self.pick(fitting) if fitting else None

    def table_query(self, depth):
        inner = self.compound(depth) if self.chance(self.compound_share) else self.select(depth)
        if self.chance(self.limit_share):
            keys = [f"{at + 1}{self.pick(['', ' DESC'])}" for at in range(len(inner.outputs))]
            inner.sql += f" ORDER BY {', '.join(keys)} LIMIT {self.rng.randint(1, 12)} OFFSET {self.pick([0, 0, 3])}"
        elif self.flavour in NO_LIMIT and self.chance(0.1):
            inner.sql += NO_LIMIT[self.flavour]
        return inner

    def compound(self, depth):
        operator = self.pick(["UNION", "UNION ALL", "UNION ALL", "INTERSECT", "EXCEPT"])
        # MySQL itself gets these wrong if a column is NOT NULL on one side only.
        form = "CASE WHEN TRUE THEN {} END" if self.flavour == "mysql" and "UNION" not in operator else "{}"
        left = self.select(depth - 1, form=form)
        right = self.select(depth - 1, like=left.outputs, form=form)
        return Select(f"{left.sql} {operator} {right.sql}", left.outputs) if right else left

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
        return f"{source} {alias}", [Value(f"{alias}.{c.sql}", c.kind, c.identifies) for c in columns]

    def link(self, left, right):
        """Two values to equate, which usually identify the same thing."""
        alike = [(a, b) for a in left for b in right if a.kind == b.kind != "mean"]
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
            if index == 0 and len(names) == 1 and self.chance(0.5):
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
        if column.kind in ("word", "mean") or self.chance(0.65):
            return column
        if depth > 0 and self.chance(0.4):
            rest, inner = self.subquery(scope, depth)
            aggregate = self.aggregate(inner)
            return Value(f"(SELECT {aggregate.sql} {rest})", aggregate.kind)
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
        if value.kind == "mean" or self.chance(0.15):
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
        names = ["count"] + ["min", "max"] * (value.kind != "word") + ["sum", "sum", "avg"] * (value.kind in NUMBERS)
        name = self.pick(names)
        sql = f"{name}({'DISTINCT ' * self.chance(0.25)}{value.sql})"
        if self.chance(0.2):
            name, sql = "count", "count(*)"
        if not self.is_mysql and self.chance(0.2):
            sql += f" FILTER (WHERE {self.condition(scope, 0)})"
        return Value(sql, {"count": "int", "avg": "mean"}.get(name, value.kind))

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
            groups = list(dict.fromkeys(self.value(scope, 0) for _ in range(self.pick([0, 1, 1, 1, 2]))))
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
        elif may_star and self.chance(0.15):
            return Select(f"SELECT * {rest}", [Value("", "")], [key.sql for key in keys])
        else:
            values = [self.value(scope, depth) for _ in range(self.rng.randint(1, 4))]
            values += [self.window(scope)] if self.chance(0.15) else []
        outputs = [Value(f"c{at}", value.kind, value.identifies) for at, value in enumerate(values)]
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
