"""Running duties: for ever on a thread, or once on the caller's."""

import math
import threading
import time
from collections.abc import Sequence

from jobmaster.conf import get_settings
from jobmaster.coordinator.duties import HOUSEKEEPING, TIMELY
from jobmaster.coordinator.duty import Duty, Turn
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.process.database_errors import cause_of, kind_of
from jobmaster.process.presence import Presence
from jobmaster.store.cluster import clusters, events
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.notifications import Hint, Topic


def _cause(error: Exception) -> str:
    return cause_of(error) or kind_of(error)


def run_once(cluster: ClusterConfig) -> list[str]:
    """One pass of every duty. Returns what went wrong."""
    problems = []
    for duty in (*HOUSEKEEPING, *TIMELY):
        try:
            exhaust(duty, cluster)
            events.clear_problem(cluster, duty.name)
        except Exception as error:
            problems.append(f"{duty.name}: {_cause(error)}")
            try:
                events.record_problem(cluster, duty.name, _cause(error))
            except DATABASE_ERRORS:
                # Its own database is the trouble, and the other duties would only say the same.
                break
    return problems


def exhaust(duty: Duty, cluster: ClusterConfig, *, may_judge: bool = True) -> None:
    """Give a duty turns until it has nothing more to do now.

    A process that lives for one pass has no history of contact to wait for, so it trusts the leases as they stand.
    """
    turn = Turn(cluster, may_judge)
    while duty.applies_to(cluster):
        bookmark = turn.bookmark
        if duty.run(turn) != 0 and (not turn.bookmark or turn.bookmark == bookmark):
            return


class DutyLoop:
    """A thread that gives each duty its turn when it is due. A duty that fails is reported, and the others go on."""

    def __init__(self, cluster: ClusterConfig, duties: Sequence[Duty], presence: Presence) -> None:
        self._cluster = cluster
        self._presence = presence
        self._turns = {duty: Turn(cluster, may_judge=False) for duty in duties}
        self._due_at = dict.fromkeys(duties, 0.0)
        self._hinted: set[Duty] = set()
        # When to ask the database whether a duty has a problem on record. Another coordinator may have left one.
        self._clear_at = dict.fromkeys(duties, 0.0)
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=f"jobmaster duties {cluster.name}", daemon=True)
        presence.subscribers.append(self._hear)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _hear(self, hint: Hint) -> None:
        for duty in self._turns:
            if hint.topic in duty.topics or (duty.topics and hint.topic == Topic.ANYTHING):
                self._hinted.add(duty)
                self._wake.set()

    def _run(self) -> None:
        own = ThreadConnections(f"coordinating {self._cluster.name}")
        while not self._stopping:
            self._wake.clear()
            for duty in self._turns:
                if not self._stopping and (duty in self._hinted or self._due_at[duty] <= time.monotonic()):
                    self._hinted.discard(duty)
                    self._due_at[duty] = self._take_turn(own, duty) + time.monotonic()
            self._wake.wait(min(self._due_at.values()) - time.monotonic())
        own.close()

    def _take_turn(self, own: ThreadConnections, duty: Duty) -> float:
        """Returns the seconds until its next."""
        poll = get_settings().worker.poll_interval.total_seconds()
        turn = self._turns[duty]
        try:
            with own.guard():
                turn.cluster = clusters.get(self._cluster.name)
                turn.may_judge = self._presence.has_had_a_lease_of_contact
                delay = duty.run(turn) if duty.applies_to(turn.cluster) else None
                if time.monotonic() >= self._clear_at[duty]:
                    events.clear_problem(turn.cluster, duty.name)
                    self._clear_at[duty] = time.monotonic() + 30 * poll
        except Exception as error:
            self._clear_at[duty], pause = 0, own.pause
            try:
                with own.guard():
                    events.record_problem(turn.cluster, duty.name, _cause(error))
            except Exception:
                # The database is away, so the other duties wait too. A hint follows when it is back.
                self._wake.wait(max(pause, poll))
            return max(pause, poll)
        return min(math.inf if delay is None else delay, duty.polls * poll)
