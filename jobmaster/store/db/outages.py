"""Waiting for the database, where giving up would lose or repeat work that is done."""

import time
from collections.abc import Callable
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connections

from jobmaster.store.db import dialects
from jobmaster.store.db.transactions import drop_if_broken

Answer = TypeVar("Answer")


def _pause() -> None:
    time.sleep(0.1)


def outlast(db: str, work: Callable[[], Answer], may_wait: Callable[[], bool], *, reconnects: bool = False) -> Answer:
    """Try `work`, which must be safe to repeat, until the database answers or `may_wait` says no.

    With `reconnects`, the first connection that is found broken is replaced at once, whatever `may_wait` would say.
    """
    while True:
        try:
            return work()
        except (InterfaceError, OperationalError) as error:
            if drop_if_broken(db) and reconnects:
                reconnects = False
                continue
            if connections[db].in_atomic_block or not (dialects.of(db).may_pass(error) and may_wait()):
                raise
        _pause()
