"""The queries that are paged."""

from dataclasses import dataclass

PAGE_ROWS = 50
ORDER_COLUMNS = "o.id, o.created_at, o.customer_id, o.amount, o.status, o.recipient"


@dataclass(frozen=True)
class Query:
    """A list of orders, sorted by `key` and then by id. The join must not change the number of rows."""

    key: str
    columns: str = ORDER_COLUMNS
    join: str = ""

    @property
    def sql(self) -> str:
        return self.where("")

    @property
    def from_key(self) -> str:
        """The condition for a row and all after it. Unlike a row comparison, it is an index range on MariaDB too."""
        return f"o.{self.key} >= %s AND (o.{self.key} > %s OR o.id >= %s)"

    def where(self, condition: str) -> str:
        clause = f" WHERE {condition}" if condition else ""
        return f"SELECT {self.columns} FROM orders o{self.join}{clause} ORDER BY o.{self.key}, o.id"

    def page_sql(self, offset: int) -> str:
        return f"{self.sql} LIMIT {PAGE_ROWS} OFFSET {offset}"

    def keys_sql(self, condition: str, offset: int) -> str:
        """Finds one row's key and id in the index alone."""
        return f"SELECT {self.key}, id FROM orders o WHERE {condition} ORDER BY {self.key}, id LIMIT 1 OFFSET {offset}"


BY_TIME = Query("created_at")
BY_RECIPIENT = Query("recipient")
WITH_CUSTOMER = Query("created_at", f"{ORDER_COLUMNS}, c.name", " JOIN customers c ON c.id = o.customer_id")
WITH_SELLER = Query("created_at", f"{ORDER_COLUMNS}, s.name", " LEFT JOIN sellers s ON s.id = o.customer_id")
