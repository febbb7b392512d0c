"""The database's clock, which alone decides what is due and whose lease is over."""

from collections.abc import Callable
from datetime import datetime, timedelta

from django.db import connections

from jobmaster.store.db import dialects

_NOT_AHEAD = timedelta(0)
_set_ahead: tuple[timedelta, Callable[[], bool]] | None = None


def now(db: str) -> datetime:
    connection = connections[db]
    return dialects.of_connection(connection).now(connection, ahead())


def set_ahead(by: timedelta, for_as_long_as: Callable[[], bool]) -> None:
    """For `jobmaster.testing`: the store in this process acts as if `by` had passed, until the test ends."""
    global _set_ahead
    _set_ahead = by, for_as_long_as


def ahead() -> timedelta:
    global _set_ahead
    if _set_ahead and not _set_ahead[1]():
        _set_ahead = None
    return _set_ahead[0] if _set_ahead else _NOT_AHEAD
