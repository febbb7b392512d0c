"""The main thread of a worker or coordinator process: its clusters, its signals and its end."""

import gc
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from django.db import connections

from jobmaster.conf import get_settings
from jobmaster.coordinator.duties import DECLARING, HOUSEKEEPING, TIMELY
from jobmaster.coordinator.loop import DutyLoop, run_once
from jobmaster.process import orphans, startup
from jobmaster.process.console import console
from jobmaster.process.presence import Presence
from jobmaster.process.role import Role
from jobmaster.process.troubles import Troubles
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.telemetry.processes import worker_changed
from jobmaster.values.sharing import RunnerKind
from jobmaster.worker.cluster_worker import ClusterWorker
from jobmaster.worker.console import ConsoleThread
from jobmaster.worker.database.first_contact import FirstContact
from jobmaster.worker.event_loop import EventLoop
from jobmaster.worker.pool.pool import Pool
from jobmaster.worker.pool.runner_handle import RunnerHandle
from jobmaster.worker.pool.runner_process import RunnerOwner, RunnerProcess
from jobmaster.worker.pool.runners import allow_descriptors_for
from jobmaster.worker.pool.shared_handle import SharedHandle
from jobmaster.worker.runner.forkserver import ForkServer, ForkServerDied
from jobmaster.worker.runner.steps import shutdown

_TICK = 1.0
_LONGEST_NAP = 0.008
# At the end, how long outcomes may wait for a database that does not answer, and threads for their last statement.
_LAST_WORDS = 5.0


@dataclass
class _Membership:
    presence: Presence
    loops: list[DutyLoop]
    cluster_worker: ClusterWorker | None


class Supervisor:
    def __init__(self, role: Role) -> None:
        self._role = role
        self._signals = 0
        self._stop_requested = False
        self._forkserver_died = False
        self._memberships: dict[str, _Membership] = {}
        self._runners: WeakValueDictionary[int, RunnerProcess] = WeakValueDictionary()
        self._troubles = Troubles()
        self._pool = Pool(role.max_processes, self._new_runner, self._troubles)
        self._workers: list[ClusterWorker] = []
        self._is_prepared = False
        self._tick_at = 0.0
        # In a burst: how much had been run when each of the last looks for more work began.
        self._looks: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self._signals += 1

    def _on_stop_request(self) -> None:
        self._stop_requested = True
        self._loop.post(lambda: None)

    def run(self, introduce: Callable[[list[ClusterConfig]], None]) -> None:
        """Until it is told to stop. `introduce` is given the clusters in scope, once the database has answered.

        Raises ForkServerDied, after handing back its jobs, if it can start no runner.
        """
        self._announce("starting")
        self._forkserver = ForkServer() if self._role.lanes else None
        # The main thread waits this long for the interpreter after each system call, when another thread is busy.
        sys.setswitchinterval(0.00005)
        # Otherwise garbage waits until it is a quarter as much as all that Django has loaded.
        gc.freeze()
        # Claims form no cycles, so young objects are collected only when they outnumber a backlog's; old ones about
        # as often as by default.
        gc.set_threshold(20_000, 1, 0)
        self._loop, self._console = EventLoop(), ConsoleThread()
        if self._forkserver:
            self._loop.watch(self._forkserver.control, self._on_runner_exit)
        try:
            if (in_scope := self._wait_for_database()) is not None:
                introduce(in_scope)
                self._announce("ready")
                allow_descriptors_for(self._role.most_runners(len(in_scope)))
                self._is_prepared, self._tick_at = True, 0
                self._turn_until(self._should_stop)
                self._announce("stopping")
                self._shut_down()
                self._announce("stopped")
        finally:
            self._close()
        if self._forkserver_died:
            raise ForkServerDied

    def _announce(self, phase: str) -> None:
        if self._role.lanes and worker_changed.receivers:
            worker_changed.send_robust(None, phase=phase)
            connections.close_all()

    def _wait_for_database(self) -> list[ClusterConfig] | None:
        """None if it is told to stop first."""
        contact = FirstContact(self._role, self._loop)
        self._turn_until(lambda: contact.is_over or self._is_asked_to_stop)
        return contact.close()

    def _turn_until(self, is_done: Callable[[], bool], deadline: float = math.inf) -> None:
        pool = self._pool
        while (now := time.monotonic()) < deadline:
            try:
                if now >= self._tick_at:
                    self._tick(now)
                again = [worker.ask_for_turns(now) for worker in self._workers]
                again.append(pool.step(now))
                again += [worker.step(now) for worker in self._workers]
                if is_done():
                    return
                # Waking for every outcome costs more than a short job, so while runners have work, let outcomes gather.
                if 0 < (spare := pool.spare_time) < math.inf:
                    time.sleep(min(spare / 2, _LONGEST_NAP))
                self._loop.turn(min(self._tick_at, deadline, pool.next_look, *again) - time.monotonic())
                for worker in self._workers:
                    worker.gather_starts()
            except ForkServerDied:
                self._lose_forkserver()

    def _tick(self, now: float) -> None:
        self._tick_at = now + _TICK
        if self._role.heartbeat_file:
            with suppress(OSError):
                self._role.heartbeat_file.touch()
        orphans.reap()
        if self._console.is_stuck:
            self._troubles.note("logging_stuck", "Its logging is stuck: nobody reads its output, or a handler hangs.")
        for membership in self._memberships.values():
            in_cluster = membership.cluster_worker.troubles(now) if membership.cluster_worker else []
            membership.presence.tell_troubles(self._troubles.current() + in_cluster)
        if self._is_prepared and not self._is_asked_to_stop:
            for cluster in startup.in_scope(clusters.last_seen(), self._role.cluster):
                if cluster.name not in self._memberships:
                    self._memberships[cluster.name] = self._join(cluster)

    def _join(self, cluster: ClusterConfig) -> _Membership:
        role = self._role
        worker = startup.describe_self(cluster, role.lanes, coordinates=role.coordinates)
        worker.max_processes = role.max_processes or None
        presence = Presence(cluster, worker, self._on_stop_request)
        # A burst coordinates between its rounds instead.
        duties = [TIMELY, HOUSEKEEPING] if role.coordinates and not role.burst else [[DECLARING]]
        loops = [DutyLoop(cluster, some, presence) for some in duties]
        cluster_worker = None
        if role.lanes:
            cluster_worker = ClusterWorker(cluster, role, presence, self._pool, self._loop, self._console)
            self._workers.append(cluster_worker)
        presence.start()
        for loop in loops:
            loop.start()
        return _Membership(presence, loops, cluster_worker)

    def _new_runner(self, owner: RunnerOwner, kind: RunnerKind) -> RunnerHandle | SharedHandle:
        assert self._forkserver
        parts = (owner, self._loop, self._forkserver)
        runner = RunnerHandle(*parts) if kind == RunnerKind.EXCLUSIVE else SharedHandle(*parts, kind)
        self._runners[runner.number] = runner
        return runner

    def _on_runner_exit(self) -> None:
        assert self._forkserver
        number, exit_code = self._forkserver.read_exit()
        if runner := self._runners.get(number):
            runner.ended(exit_code)

    def _lose_forkserver(self) -> None:
        assert self._forkserver
        self._forkserver_died = True
        self._loop.forget(self._forkserver.control)
        for cluster_worker in self._workers:
            cluster_worker.stop_claiming()
        self._pool.runners.interrupt_jobs("Its worker lost its fork server.")

    @property
    def _is_asked_to_stop(self) -> bool:
        return bool(self._signals or self._stop_requested or self._forkserver_died)

    @property
    def _has_runners(self) -> bool:
        return bool(self._forkserver and self._forkserver.runners) and not self._forkserver_died

    def _should_stop(self) -> bool:
        return self._is_asked_to_stop or (self._role.burst and self._burst_is_over())

    def _burst_is_over(self) -> bool:
        """When two looks in a row have found nothing: one cluster's pass may bring work to another."""
        if not all(cluster_worker.is_quiet for cluster_worker in self._workers):
            return False
        self._looks = [*self._looks[-2:], sum(cluster_worker.jobs_run for cluster_worker in self._workers)]
        if self._looks == self._looks[:1] * 3:
            return True
        for cluster_worker in self._workers:
            cluster_worker.look_again(run_once if self._role.coordinates else lambda cluster: None)
        return False

    def _shut_down(self) -> None:
        workers = self._workers
        for membership in self._memberships.values():
            for loop in membership.loops:
                loop.stop()
        for cluster_worker in workers:
            cluster_worker.stop_claiming()
        shutdown.announce()
        pool, timeout = self._pool, get_settings().worker.shutdown_timeout.total_seconds()
        if not pool.is_idle:
            console.info("Stopping. Running jobs have %g s to finish; signal again to skip the wait.", timeout)
        self._turn_until(lambda: pool.is_idle or self._signals > 1, time.monotonic() + timeout)
        grace, signals = pool.runners.interrupt_jobs("Its worker was shut down."), self._signals
        if grace > _LAST_WORDS:
            console.info("Interrupted jobs have up to %g s to clean up; signal again to kill them.", grace)
        self._turn_until(lambda: pool.is_idle or self._signals > signals, time.monotonic() + grace + _TICK)
        signals, deadline = self._signals, time.monotonic() + _LAST_WORDS
        pool.runners.dismiss()
        self._turn_until(lambda: all(worker.holds_nothing for worker in workers), deadline)
        self._turn_until(lambda: not self._has_runners or self._signals > signals, deadline)
        if left := sum(len(worker.claims) for worker in workers):
            console.warning("%d outcome(s) could not be stored. A coordinator will recover those jobs.", left)

    def _close(self) -> None:
        self._pool.runners.kill()
        for cluster_worker in self._workers:
            cluster_worker.close()
        if self._forkserver:
            self._forkserver.close()
        deadline = time.monotonic() + _LAST_WORDS
        for membership in self._memberships.values():
            membership.presence.leave()
            for loop in membership.loops:
                loop.stop()
        for membership in self._memberships.values():
            membership.presence.join(max(0, deadline - time.monotonic()))
            for loop in membership.loops:
                loop.join(max(0, deadline - time.monotonic()))
        if self._is_prepared:
            console.info("Stopped.")
        if not self._console.close():
            # Python's own exit would wait for the same handler or pipe.
            os._exit(1 if self._forkserver_died or sys.exception() else 0)
        self._loop.close()
