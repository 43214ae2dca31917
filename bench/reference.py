"""The right page at any offset, from the database that has all the rows."""

from harness import Database
from harness.database import Row

from .measure import Rows
from .queries import PAGE_ROWS, Query


class Reference:
    """Walks the index from the nearest offset already known, so that checking deep pages does not dominate a run."""

    def __init__(self, whole: Database, query: Query) -> None:
        self._whole = whole
        self._query = query
        self._keys = {0: whole.run(query.keys_sql("true", 0))[0]}

    def key(self, offset: int) -> Row:
        """The sort key and id of the row at `offset`."""
        known = max(other for other in self._keys if other <= offset)
        key, row_id = self._keys[known]
        sql = self._query.keys_sql(self._query.from_key, offset - known)
        self._keys[offset] = self._whole.run(sql, [key, key, row_id])[0]
        return self._keys[offset]

    def page(self, offset: int, size: int = PAGE_ROWS) -> Rows:
        key, row_id = self.key(offset)
        return self._whole.run(f"{self._query.where(self._query.from_key)} LIMIT {size}", [key, key, row_id])
