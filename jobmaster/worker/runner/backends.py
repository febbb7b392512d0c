"""A runner's sessions, noted in memory that it shares with the fork server, which ends them if the runner dies."""

import mmap
import secrets
import struct
import threading
import time
from contextlib import suppress

from django.db import connections

from jobmaster.process.connections import DATABASE_ERRORS, without_pool
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.sessions import Backend

# The number of an alias, counted from one, and a Backend.
_ENTRY = struct.Struct("=Iqqq")
MOST_ENTRIES = 500
_PAUSE = 0.1


class Backends:
    """The memory has a byte that says whether the runner is at work, one for each alias in use, and the entries."""

    def __init__(self) -> None:
        self.label = f"jobmaster-{secrets.token_hex(6)}"
        self._numbers = {alias: number for number, alias in enumerate(connections, 1)}
        self._start = 1 + len(self._numbers)
        self._memory = mmap.mmap(-1, self._start + MOST_ENTRIES * _ENTRY.size)

    def set_busy(self, is_busy: bool) -> None:
        self._memory[0] = is_busy

    def add(self, alias: str, backend: Backend | None, place: int | None) -> None:
        """Without a backend, as behind a pooler, statements are found by the label."""
        if number := self._numbers.get(alias):
            self._memory[number] = True
            if backend and place is not None:
                _ENTRY.pack_into(self._memory, self._start + place * _ENTRY.size, number, *backend)

    @property
    def aliases_at_work(self) -> list[str]:
        return [alias for alias, number in self._numbers.items() if self._memory[0] and self._memory[number]]

    def end_statements(self, alias: str) -> None:
        """It tries until it succeeds."""
        entries = _ENTRY.iter_unpack(self._memory[self._start :])
        backends = [Backend(*rest) for number, *rest in entries if number == self._numbers[alias]]
        dialect = dialects.of(alias)
        connection = without_pool(alias, **dialect.own_connection_options)
        while True:
            with suppress(*DATABASE_ERRORS):
                return dialect.end_statements(connection, self.label, backends)
            time.sleep(_PAUSE)


def end_statements(of_dead_runners: list[Backends], patience: float) -> None:
    """In a process that is about to exit. One database that is silent does not hold up the others."""
    deadline = time.monotonic() + patience
    threads = [
        threading.Thread(target=backends.end_statements, args=[alias], daemon=True)
        for backends in of_dead_runners
        for alias in backends.aliases_at_work
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
