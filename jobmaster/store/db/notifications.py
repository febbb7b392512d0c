"""Hints that there is something to do. Polling is the truth: a lost hint costs time and nothing else.

A hint is sent after the commit and outside the caller's transaction, because NOTIFY serialises commits. A sender says
nothing again for QUIET seconds, so whoever hears a hint looks once more after that time.
"""

import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import Final, NamedTuple

from django.db import DatabaseError, InterfaceError, connections, transaction

from jobmaster.models.django_internals import is_inside_a_test_case
from jobmaster.store.db import dialects

logger = logging.getLogger("jobmaster")

QUIET = 0.01
_REMEMBERED_HINTS = 1000


class Topic:
    DUE: Final = "due"  # a bucket has a job to claim
    RETURNED: Final = "returned"  # the same, and it may be ahead of jobs already claimed
    KEYED: Final = "keyed"  # the same, and it has a key
    BUCKETS: Final = "buckets"  # when or whether something can be claimed has changed
    CLAIMS: Final = "claims"  # a claimed job was cancelled or released
    WORKERS: Final = "workers"
    SCHEDULES: Final = "schedules"
    DECLARATIONS: Final = "declarations"
    WAITLISTS: Final = "waitlists"
    HOUSEKEEPING: Final = "housekeeping"  # there is something to forward or purge
    ANYTHING: Final = "anything"


class Hint(NamedTuple):
    topic: str
    lane: str = ""
    priority: int = 0


_last_sent: dict[tuple[str, str, Hint], float] = {}


def send(db: str, cluster: str, hint: Hint) -> None:
    connection = connections[db]
    if not dialects.of_connection(connection).sends_hints:
        return
    if connection.in_atomic_block:
        # A project's tests may count their commit callbacks.
        if not is_inside_a_test_case(db):
            transaction.on_commit(partial(_notify, db, cluster, hint), using=db)
    elif connection.get_autocommit():
        _notify(db, cluster, hint)


def _notify(db: str, cluster: str, hint: Hint) -> None:
    now = time.monotonic()
    if now - _last_sent.get((db, cluster, hint), -QUIET) < QUIET:
        return
    if len(_last_sent) > _REMEMBERED_HINTS:
        _last_sent.clear()
    _last_sent[db, cluster, hint] = now
    try:
        dialects.of(db).notify(connections[db], "\n".join([cluster, *map(str, hint)]))
    except (DatabaseError, InterfaceError) as error:
        # The work is committed, and the caller must not think otherwise.
        logger.warning("Could not wake the workers; they will find the work by polling: %s", error)


class Listener:
    """Hears one cluster's hints on the calling thread's connection, for as long as that connection lasts."""

    def __init__(self, db: str, cluster: str) -> None:
        self._cluster = cluster
        self._hearing = dialects.of(db).listen(connections[db])
        self.is_listening = self._hearing.is_listening

    def hear(self, seconds: float) -> Iterator[Hint]:
        """Wait that long at most for the next hints."""
        for text in self._hearing.hear(seconds):
            match text and text.split("\n"):
                case None:
                    yield Hint(Topic.ANYTHING)
                case [self._cluster, topic, lane, priority] if priority.isdecimal():
                    yield Hint(topic, lane, int(priority))
