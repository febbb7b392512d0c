"""A session that jobs use: whether one has changed it, and stopping its statement."""

import re
import sqlite3
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from django.db import OperationalError
from django.db.backends.base.base import BaseDatabaseWrapper

_KEEPS_TO_ITS_TRANSACTION = re.compile(
    r"[\s(]*(select|insert|update|delete|with|savepoint|release|rollback|begin|commit|notify|lock"
    r"|set (local|transaction|constraints)|$)"
)
_CHANGES_THE_SESSION = re.compile(r"set_config|advisory_lock|get_lock|into\s+temp")
_STEPS_BETWEEN_LOOKS = 100_000


def may_change_session(sql: object) -> bool:
    """It errs towards yes, which costs a reset. Nothing that a queryset sends counts."""
    if not isinstance(sql, str):
        return True
    text = sql.lower()
    # The plain searches are many times quicker than the pattern.
    if ("set_config" in text or "_lock" in text or "temp" in text) and _CHANGES_THE_SESSION.search(text):
        return True
    return not all(map(_KEEPS_TO_ITS_TRANSACTION.match, text.split(";")))


class Backend(NamedTuple):
    """A server's process. The times, in microseconds, tell it from others that have its id elsewhere or later."""

    pid: int
    server_started_at: int
    seen_at: int


class Session:
    """Make one for each new connection."""

    backend: Backend | None = None
    is_behind_pooler = False

    def __init__(self, connection: BaseDatabaseWrapper, label: str) -> None:
        """Behind a pooler, `Dialect.end_statements` finds its statements by the `label`."""
        self.connection, self.label = connection, label
        self.is_changed = False
        self.used_at = time.monotonic()
        self._raw = connection.connection
        self._stop: BaseException | None = None
        self._watch()

    @property
    def is_open(self) -> bool:
        return self.connection.connection is self._raw

    def _watch(self) -> None:
        wrappers = self.connection.execute_wrappers
        # First, because `execute_wrapper()` removes the last when its block ends.
        wrappers[:] = [self, *(wrapper for wrapper in wrappers if not isinstance(wrapper, Session))]

    def __call__(self, execute: Callable[..., Any], sql: str, *more: Any) -> Any:
        self._stop, self.used_at = None, time.monotonic()
        self.is_changed = self.is_changed or may_change_session(sql)
        try:
            return execute(sql, *more)
        except OperationalError:
            if self._stop:
                raise self._stop from None
            raise

    def cancel(self, stop: BaseException) -> None:
        """End the statement that is running, if one is. It does not wait, and any thread may ask."""
        self._stop = stop

    def reset(self) -> bool:
        """Make it as it was when new, if that can be done without a new connection."""
        return False


class SQLiteSession(Session):
    def _watch(self) -> None:
        super()._watch()
        raw: sqlite3.Connection = self._raw
        # This also lets Python's signal handlers run during a statement. SQLite swallows what they raise.
        raw.set_progress_handler(lambda: self._stop is not None, _STEPS_BETWEEN_LOOKS)
