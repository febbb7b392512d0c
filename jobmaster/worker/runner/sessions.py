"""Every database session in a runner, whichever thread has opened it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

from jobmaster.process.database_errors import first_line, is_out_of_connections
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.sessions import Session
from jobmaster.worker.runner.backends import MOST_ENTRIES, Backends

_PAUSE_FOR_ROOM = 0.1


class Opened(NamedTuple):
    session: Session
    thread: threading.Thread
    # Of its entry in `Backends`.
    place: int | None


class Sessions:
    def __init__(self, backends: Backends, on_no_room: Callable[[str], None]) -> None:
        # Replaced and never changed, so that a signal handler can read it without the lock.
        self.opened: tuple[Opened, ...] = ()
        self._backends = backends
        self._on_no_room = on_no_room
        self._lock = threading.Lock()
        self._is_forked_copy = False
        self._plain_connect = BaseDatabaseWrapper.connect
        os.register_at_fork(after_in_child=self._disown)

    def connect(self, connection: BaseDatabaseWrapper) -> None:
        """In place of Django's own."""
        self._connect_when_there_is_room(connection)
        session = dialects.of_connection(connection).session_class(connection, self._backends.label)
        self.forget_ended()
        with self._lock:
            taken = {one.place for one in self.opened}
            free = (place for place in range(MOST_ENTRIES) if place not in taken)
            place = None if self._is_forked_copy else next(free, None)
            self.opened += (Opened(session, threading.current_thread(), place),)
        if session.backend or session.is_behind_pooler:
            self._backends.add(connection.alias, session.backend, place)

    def _connect_when_there_is_room(self, connection: BaseDatabaseWrapper) -> None:
        has_said_so = False
        while True:
            try:
                return self._plain_connect(connection)
            except Exception as error:
                if not is_out_of_connections(error):
                    raise
                if not has_said_so:
                    self._on_no_room(first_line(error))
                has_said_so = True
            time.sleep(_PAUSE_FOR_ROOM)

    def forget_ended(self) -> None:
        """Django leaves the connection of a thread that has ended, and its locks, to the garbage collector."""
        with self._lock:
            for session, thread, _ in self.opened:
                if session.is_open and not thread.is_alive() and not session.connection.allow_thread_sharing:
                    session.connection.inc_thread_sharing()
                    with suppress(Exception):
                        session.connection.close()
            self.opened = tuple(one for one in self.opened if one.session.is_open or lives_on_changed(one.session))

    def cancel_statements(self, stop: BaseException) -> None:
        for one in self.opened:
            if one.session.is_open:
                one.session.cancel(stop)

    def _disown(self) -> None:
        # Kept, so that no connection of the parent's is closed by being collected.
        self._inherited, self.opened = self.opened, ()
        self._lock, self._is_forked_copy = threading.Lock(), True


def lives_on_changed(session: Session) -> bool:
    """Closing only gives a connection back, if Django pools it."""
    return session.is_changed and (session.is_open or bool(session.connection.settings_dict["OPTIONS"].get("pool")))
