"""Preparing to start, on a thread, so that a process can wait for its database and still hear signals."""

import logging
import time

from jobmaster.conf import get_settings
from jobmaster.process import startup
from jobmaster.process.connections import DATABASE_ERRORS
from jobmaster.process.database_errors import is_outage
from jobmaster.process.role import Role
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.event_loop import EventLoop

logger = logging.getLogger("jobmaster")


class FirstContact:
    def __init__(self, role: Role, loop: EventLoop) -> None:
        self._role = role
        self._answer: list[ClusterConfig] | Exception | None = None
        self._began_at = time.monotonic()
        self._thread = DatabaseThread("starting", loop, self._on_error)
        self._ask()

    @property
    def is_over(self) -> bool:
        return self._answer is not None

    def close(self) -> list[ClusterConfig] | None:
        """The clusters in scope, if the database has answered. Raises what keeps the process from starting."""
        self._thread.dismiss()
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer

    def _ask(self) -> None:
        self._thread.ask("start", self._prepare, self._on_done, self._ask)

    def _prepare(self) -> list[ClusterConfig] | Exception:
        role = self._role
        try:
            startup.prepare(role.cluster)
            if role.cluster and role.lanes:
                clusters.get(role.cluster).require_writable()
            return startup.in_scope(clusters.every(), role.cluster)
        except Exception as error:
            if isinstance(error, DATABASE_ERRORS) and is_outage(error):
                raise
            return error

    def _on_done(self, answer: list[ClusterConfig] | Exception) -> None:
        self._answer = answer

    def _on_error(self, task: str, error: Exception, times: int) -> None:
        if times == 1:
            logger.warning("Waiting for the database before starting.")
        # Whoever runs a burst is waiting for its end.
        if self._role.burst and time.monotonic() - self._began_at > get_settings().worker.claim_lease.total_seconds():
            self._answer = error
