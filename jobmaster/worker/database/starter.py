"""Recording starts before their jobs run: one commit at a time, so that those that come up meanwhile share the next."""

import time
from collections.abc import Callable
from functools import partial

from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.jobs.start import slot_margin, start
from jobmaster.values.attempts import Claim
from jobmaster.worker.database.thread import DatabaseThread
from jobmaster.worker.pool.runner_handle import RunnerHandle
from jobmaster.worker.runner.protocol import BACKSTOP

Reservations = list[tuple[Claim, RunnerHandle]]


class Starter:
    def __init__(self, thread: DatabaseThread, on_recorded: Callable[[Reservations, list[Claim], float], None]) -> None:
        """`on_recorded` is told what was asked for, which of the claims may start, and by when."""
        self._thread = thread
        self._on_recorded = on_recorded
        self._waiting: Reservations = []
        self._is_recording = False

    def add(self, reserved: Reservations) -> None:
        self._waiting += reserved

    def give_up(self) -> None:
        """A start that will not follow is not recorded: it would count against a rate limit."""
        if self._waiting:
            reserved, self._waiting = self._waiting, []
            self._on_recorded(reserved, [], 0)

    def step(self, cluster: ClusterConfig) -> None:
        if self._is_recording or not self._waiting:
            return
        reserved, self._waiting, self._is_recording = self._waiting, [], True
        # Fixed before the commit: a job that begins by then is dead before anybody else may take its slot.
        start_by = time.monotonic() + slot_margin().total_seconds() - BACKSTOP - 0.25

        def on_done(started: list[Claim]) -> None:
            self._is_recording = False
            self._on_recorded(reserved, started, start_by)

        self._thread.ask(partial(start, cluster, [claim for claim, _ in reserved]), on_done, partial(on_done, []))
