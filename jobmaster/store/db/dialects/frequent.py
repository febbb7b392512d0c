"""A small write that a runner may send for every job, in the cheapest way that its database has."""

from collections.abc import Sequence

from django.db import connections

from jobmaster.store.db import clock, dialects
from jobmaster.store.db.dialects import postgresql_jobs, postgresql_plans


def unix_time(db: str) -> str:
    """The database's clock as SQL, which spares a write the round trip that reading it would take."""
    if dialects.of(db).has_job_statements:
        return f"date_part('epoch', {postgresql_jobs.current_time()})"
    return repr(clock.now(db).timestamp())


def write(db: str, sql: str, values: Sequence[bytes | float]) -> None:
    connection = connections[db]
    # psycopg begins a transaction only at a cursor's first statement, so without a cursor this could commit by itself.
    if dialects.of_connection(connection).has_job_statements and connection.get_autocommit():
        texts = [f"\\x{value.hex()}" if isinstance(value, bytes) else str(value) for value in values]
        postgresql_plans.execute(connection, sql, [*texts])
    else:
        with connection.cursor() as cursor:
            cursor.execute(sql, values)
