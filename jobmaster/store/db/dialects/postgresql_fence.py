"""The statements by which a runner holds on to its claim. Values are written into them, so that several go as one."""

from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.errors import SerializationFailure

from jobmaster.values.attempts import Hold

# A runner that freezes, or is cut off, while it has the row's lock loses its transaction.
LET_GO_IF_SILENT = "SET LOCAL idle_in_transaction_session_timeout = '10s'"
_KEEPS_ITS_SNAPSHOT = "SELECT setting LIKE ANY('{rep%,ser%}') FROM pg_settings WHERE name = 'transaction_isolation'"
_keeps_its_snapshot: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def own_row(hold: Hold, lock: str = "NO KEY UPDATE") -> str:
    """A SELECT that waits for the job's row and locks it, and finds none if the claim is lost."""
    is_own = f"id = '{UUID(hold.job_id)}' AND claim = '{UUID(hold.token)}'"
    return f"SELECT id, cancel_requested FROM jobmaster_job WHERE {is_own} FOR {lock}"


def lock(hold: Hold) -> bool | None:
    """Whether it is to be cancelled, or None if the claim is lost."""
    with connections[hold.database].cursor() as cursor:
        row = cursor.execute(f"{own_row(hold)}; {LET_GO_IF_SILENT}").fetchone()
    return bool(row[1]) if row else None


def keeps_its_snapshot(connection: BaseDatabaseWrapper) -> bool:
    """Whether transactions are above READ COMMITTED, and so cannot lock a row that has changed since they began."""
    if connection.connection is None or connection.connection not in _keeps_its_snapshot:
        with transaction.atomic(using=connection.alias), connection.cursor() as cursor:
            (_keeps_its_snapshot[connection.connection],) = cursor.execute(_KEEPS_ITS_SNAPSHOT).fetchone()
    return _keeps_its_snapshot[connection.connection]


def keep_news_away(hold: Hold) -> bool:
    """News passes over a row with this lock. A cancellation and a takeover do not. False if the claim is lost."""
    with connections[hold.database].cursor() as cursor:
        return bool(cursor.execute(own_row(hold, "KEY SHARE")).fetchone())


def is_conflict(error: BaseException) -> bool:
    return isinstance(error.__cause__, SerializationFailure)
