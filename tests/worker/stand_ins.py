"""What stands around one of the supervisor's parts in a direct test. The database is always the real one."""

import math
import time
from collections import deque
from uuid import uuid4

from jobmaster.api import registry
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs import claim as claiming
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.values.attempts import Assignment, Claim, Claimant, Ending, Origin
from jobmaster.values.priority import Priority
from jobmaster.values.sharing import RunnerKind

WORKER_ID = uuid4()

ORIGIN = Origin("default", "default", 1000)


def made_up_claim(now, lane="default", priority=Priority.MEDIUM, **fields):
    """For a part that never takes it to the database."""
    usual = {"id": str(uuid4()), "name": "made up", "timeout": 60, "stop_grace": 1}
    return Claim(Assignment(**dict.fromkeys(Assignment._fields) | usual | fields), "token", lane, int(priority), now)


def claim_all():
    claimant = Claimant(WORKER_ID, frozenset(registry.definitions))
    claims = claiming.claim(clusters.get(), claimant, "default", {Priority.MEDIUM: 10_000}, {}).claims
    claims += claim_keyed(clusters.get(), claimant, "default", {Priority.MEDIUM: 10_000}, {}).claims
    for claim in claims:
        claim.started_at = time.monotonic()
    return claims


class Errands:
    """A DatabaseThread whose errands run on the test's thread, when it says so."""

    def __init__(self):
        self.errors = []
        self._queue = deque()

    @property
    def errands(self):
        return len(self._queue)

    def ask(self, task, work, on_done, on_failure, *, first=False):
        (self._queue.appendleft if first else self._queue.append)((work, on_done, on_failure))

    def run(self):
        while self._queue:
            work, on_done, on_failure = self._queue.popleft()
            try:
                answer = work()
            except Exception as error:
                self.errors.append(error)
                on_failure()
            else:
                on_done(answer)

    def fail(self):
        self._queue.popleft()[2]()


class Runner:
    """A runner's handle with no process behind it. Its jobs end when the test says so."""

    next_look = math.inf
    slow_jobs = ()
    start_error = ""

    def __init__(self, owner, clock, kind=RunnerKind.EXCLUSIVE):
        self.kind = kind
        self.owner, self.jobs, self.active_at = owner, [], clock.now
        self.is_reserved = self.is_dead = self.is_starting = False
        self.stopped_for = None
        self._clock = clock

    @property
    def is_available(self):
        return not (self.is_reserved or self.is_dead or self.is_starting)

    def give(self, claims, origin):
        self.jobs += claims

    def finish(self, each_took=1.0):
        done, self.jobs, self.active_at = self.jobs, [], self._clock.now
        for claim in done:
            claim.started_at = self._clock.now - each_took
            claim.end(Ending.SUCCEEDED, self._clock.now)
        self.owner.finished(done)

    def take_back(self):
        self.jobs, unstarted = self.jobs[:1], self.jobs[1:]
        if unstarted:
            self.owner.returned(unstarted)

    def police(self, now):
        pass

    def stop(self, claim, ending, error):
        self.stopped_for = ending

    def kill(self):
        self.is_dead, self.jobs = True, []

    def dismiss(self):
        assert not self.jobs
        self.is_dead = True
