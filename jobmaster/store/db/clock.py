"""The database's clock, which alone decides what is due and whose lease is over."""

import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from types import BuiltinFunctionType

from django.db import connections
from django.utils import timezone

from jobmaster.models.django_internals import is_running_tests
from jobmaster.store.db import dialects

_NOT_AHEAD = timedelta(0)
_set_ahead: tuple[timedelta, Callable[[], bool]] | None = None


def now(db: str) -> datetime:
    connection = connections[db]
    return faked() or dialects.of_connection(connection).now(connection, ahead())


def faked() -> datetime | None:
    """The time, while a test fakes it. Outside tests the host's clock counts for nothing, however it was set."""
    if not is_running_tests():
        return None
    time_machine = sys.modules.get("time_machine")
    is_faked = (
        (time_machine and time_machine.escape_hatch.is_travelling())
        # By freezegun.
        or not isinstance(time.time, BuiltinFunctionType)
        # By a mock.
        or getattr(timezone.now, "__module__", None) != timezone.__name__
    )
    return timezone.now() + ahead() if is_faked else None


def set_ahead(by: timedelta, for_as_long_as: Callable[[], bool]) -> None:
    """For `jobmaster.testing`: the store in this process acts as if `by` had passed, until the test ends."""
    global _set_ahead
    _set_ahead = by, for_as_long_as


def ahead() -> timedelta:
    global _set_ahead
    if _set_ahead and not _set_ahead[1]():
        _set_ahead = None
    return _set_ahead[0] if _set_ahead else _NOT_AHEAD
