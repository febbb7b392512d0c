"""A process's presence in one cluster: the thread that renews its lease and hears its hints."""

import logging
import math
import threading
import time
from collections.abc import Callable

from jobmaster.conf import get_settings
from jobmaster.models import Worker
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.process.troubles import Trouble
from jobmaster.store.cluster import workers
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects
from jobmaster.store.db.notifications import QUIET, Hint, Listener, Topic

logger = logging.getLogger("jobmaster")

# How soon the thread notices that it should end.
_LONGEST_LISTEN = 0.1
# A connection that is closed for being idle has lasted this long at least.
_SHORTEST_IDLE = 0.5


class Presence:
    def __init__(self, cluster: ClusterConfig, worker: Worker, on_stop_request: Callable[[], None]) -> None:
        settings = get_settings().worker
        self.worker = worker
        # Called on this thread, with each hint.
        self.subscribers: list[Callable[[Hint], None]] = []
        # On the monotonic clock, counted from before the renewal was sent, so never later than the database's.
        self.lease_ends = 0.0
        self._cluster = cluster
        self._on_stop_request = on_stop_request
        self._lease = settings.claim_lease.total_seconds()
        self._interval = settings.heartbeat_interval.total_seconds()
        # SQLite's write lock holds up every renewal at once, and another's lease may end a heartbeat before ours.
        self._margin = 0 if dialects.of(cluster.database).can_be_cut_off else (self._lease - self._interval) / 2
        self._in_contact_since = math.inf
        self._renew_at = 0.0
        self._told: list[Trouble] = []
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"jobmaster presence {cluster.name}", daemon=True)

    @property
    def has_had_a_lease_of_contact(self) -> bool:
        """Only then can it tell that another process is gone, and not merely cut off by the same outage."""
        now = time.monotonic()
        return now - self._in_contact_since >= self._lease and now < self.lease_ends - self._margin

    def start(self) -> None:
        self._thread.start()

    def tell_troubles(self, troubles: list[Trouble]) -> None:
        """If they have changed, the lease is renewed early."""
        self.worker.troubles = troubles

    def leave(self) -> None:
        self._leaving.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _run(self) -> None:
        own = ThreadConnections("the heartbeat", patience=max(1, (self._lease - self._interval) / 4))
        was_cut_off, was_listening = False, True
        while not self._leaving.is_set():
            try:
                with own.guard():
                    listener = Listener(self._cluster.database, self._cluster.name)
                    self._renew()
                    self._tell(Hint(Topic.ANYTHING))
                if was_cut_off:
                    logger.warning("[%s] The database answers again.", self._cluster.name)
                if was_listening and not listener.is_listening:
                    logger.warning(
                        "[%s] The database is behind a pooler, which passes no hints: work is found by polling.",
                        self._cluster.name,
                    )
                was_cut_off, was_listening = False, listener.is_listening
                self._attend(own, listener)
            except Exception:
                was_cut_off, self._in_contact_since = True, math.inf
                self._leaving.wait(min(own.pause, self._interval))
        try:
            with own.guard():
                workers.leave(self._cluster.database, self.worker)
        except Exception:
            logger.warning("[%s] Could not sign off; the lease will run out.", self._cluster.name)
        own.close()

    def _attend(self, own: ThreadConnections, listener: Listener) -> None:
        """Returns when it should leave, or when the connection has been closed between statements."""
        echoes: dict[Hint, float] = {}
        connected_at = time.monotonic()
        while not self._leaving.is_set():
            now = time.monotonic()
            with own.guard():
                if now >= self._renew_at or self.worker.troubles != self._told:
                    self._renew()
                wait = min(self._renew_at, now + _LONGEST_LISTEN, *echoes.values()) - now
                try:
                    heard = set(listener.hear(max(wait, 0.001)))
                except DATABASE_ERRORS:
                    if time.monotonic() - connected_at < _SHORTEST_IDLE:
                        raise
                    # Servers and firewalls close idle connections. It is an outage only if no new one can be made.
                    own.close()
                    return
                now = time.monotonic()
                due = {hint for hint, at in echoes.items() if at <= now}
                # A sender says nothing for a moment after a hint, so each is repeated once after that moment.
                echoes = {hint: at for hint, at in echoes.items() if at > now}
                echoes |= {hint: now + QUIET for hint in heard if hint.topic != Topic.ANYTHING}
                for hint in heard | due:
                    self._tell(hint)

    def _renew(self) -> None:
        sent_at, self._told = time.monotonic(), self.worker.troubles
        self._renew_at = sent_at + self._interval
        should_stop = workers.renew(self._cluster.database, self.worker)
        if time.monotonic() > self.lease_ends - self._margin or self._in_contact_since == math.inf:
            self._in_contact_since = time.monotonic()
        self.lease_ends = sent_at + self._lease
        if should_stop:
            self._on_stop_request()

    def _tell(self, hint: Hint) -> None:
        is_for_us = hint.topic in (Topic.WORKERS, Topic.ANYTHING)
        if is_for_us and workers.stop_is_requested(self._cluster.database, self.worker):
            self._on_stop_request()
        for subscriber in self.subscribers:
            subscriber(hint)
