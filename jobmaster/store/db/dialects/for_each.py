"""One SELECT for each of many keys: one statement on PostgreSQL, and a loop on SQLite, where statements are cheap."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from django.db import connections

from jobmaster.store.db import clock, dialects
from jobmaster.store.db.dialects.portable_sql import as_moment
from jobmaster.store.db.dialects.postgresql_jobs import current_time

_TYPES = {int: "bigint", str: "text"}
_GIVEN = re.compile(r"\bgiven\.(\w+)")
_IN_INDEX_ORDER = ", ".join(
    f"set_config('{name}', 'off', true)" for name in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
)


class Query:
    """The values that a statement's parts name as `%(name)s`."""

    def __init__(self, db: str, **values: Any) -> None:
        self._connection = connections[db]
        self.is_postgresql = dialects.of(db).has_job_statements
        self.skip_locked = " FOR NO KEY UPDATE SKIP LOCKED" * self.is_postgresql
        adapt = self._connection.ops.adapt_datetimefield_value
        self._values = {name: adapt(one) if isinstance(one, datetime) else one for name, one in values.items()}

    def is_among(self, column: str, values: Collection[str] | Collection[int]) -> str:
        """A condition with one parameter, however many the values are."""
        if not values:
            return "false"
        name = f"among_{len(self._values)}"
        if self.is_postgresql:
            self._values[name] = list(values)
            return f"{column} = ANY(%({name})s::{_TYPES[type(next(iter(values)))]}[])"
        self._values[name] = json.dumps(list(values))
        return f"{column} IN (SELECT value FROM json_each(%({name})s))"

    def for_each(self, given: Sequence[Mapping[str, Any]], select: str) -> list[list[tuple[Any, ...]]]:
        """The rows for each of `given`, whose texts and integers `select` names as `given.name`."""
        if not given:
            return []
        with self._connection.cursor() as cursor:
            if not self.is_postgresql:
                select = _GIVEN.sub(r"%(given_\1)s", select)
                own = ({f"given_{name}": value for name, value in one.items()} for one in given)
                return [cursor.execute(select, self._values | one).fetchall() for one in own]
            types = {name: _TYPES[type(value)] for name, value in given[0].items()}
            # JSON is far cheaper to send than arrays.
            columns = {f"given_{name}": json.dumps([one[name] for one in given]) for name in types}
            sources = ", ".join(f"json_array_elements_text(%({name})s::json)" for name in columns)
            typed = ", ".join(f"{name}::{kind} AS {name}" for name, kind in types.items())
            cursor.execute(
                f"""SELECT given.position, found.* FROM (
                    SELECT {typed}, position FROM ROWS FROM ({sources})
                    WITH ORDINALITY AS given({", ".join(types)}, position) OFFSET 0
                ) AS given, LATERAL ({select}) AS found""",
                self._values | columns,
            )
            found: list[list[tuple[Any, ...]]] = [[] for _ in given]
            for row in cursor.fetchall():
                found[row[0] - 1].append(row[1:])
        return found

    def moment(self, value: datetime | str) -> datetime:
        return as_moment(self._connection, value)


def keep_to_indexes(db: str, *, is_own_transaction: bool) -> datetime:
    """For the rest of the transaction, since one bad plan would be paid once for each key. Returns the time."""
    if not (is_own_transaction and dialects.of(db).has_job_statements):
        return clock.now(db)
    with connections[db].cursor() as cursor:
        now: datetime = cursor.execute(f"SELECT {current_time()}, {_IN_INDEX_ORDER}").fetchone()[0]
    return now.astimezone(UTC)
