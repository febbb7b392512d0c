from collections import Counter

import pytest

from jobmaster.process.troubles import Troubles
from jobmaster.values.attempts import Ending
from jobmaster.worker.pool.pool import Pool
from tests.worker.stand_ins import ORIGIN, Runner, made_up_claim


class Site:
    """A pool, and a cluster worker's part around it: lanes with so many due jobs, each claimed at once."""

    origin = ORIGIN

    def __init__(self, clock, cap):
        self.clock, self.troubles = clock, Troubles()
        self.pool = Pool(cap, self._new_runner, self.troubles)
        self.lanes, self.due, self.outcomes, self.reserved = {}, Counter(), [], []
        self.started, self.spawn_error, self.questions = [], None, 0

    def _new_runner(self, owner, kind):
        if self.spawn_error:
            raise self.spawn_error
        self.started.append(Runner(owner, self.clock))
        return self.started[-1]

    def enqueue(self, name, count=1000, size=4, is_capped=True):
        if name not in self.lanes:
            self.lanes[name] = self.pool.add_lane(self, name, size, is_capped=is_capped)
        self.due[name] += count
        self.pool.ask_for_turn(self.lanes[name], self.clock.now)
        return self.lanes[name]

    def step(self, seconds=0):
        now = self.clock.advance(seconds)
        for _ in range(3):
            self.pool.step(now)
            for lane in self.pool.lanes_of(self):
                lane.dispatch(now)
                count = min(self.due[lane.lane], lane.room(now, 500))
                self.due[lane.lane] -= count
                lane.take([made_up_claim(now, lane.lane) for _ in range(count)], now)

    def finish(self, *names, each_took=1.0):
        """The jobs that run in these lanes, or in all."""
        for runner in self.alive:
            if runner.jobs and (not names or runner.jobs[0].lane in names):
                runner.finish(each_took)

    @property
    def alive(self):
        return [runner for runner in self.started if not runner.is_dead]

    @property
    def running(self):
        return Counter(runner.jobs[0].lane for runner in self.alive if runner.jobs)

    @property
    def handed_back(self):
        return [claim for claim in self.outcomes if claim.ending == Ending.UNSTARTED]

    def has_due_work(self, lane, kind):
        self.questions += 1
        return self.due[lane] > 0

    def is_claiming(self, lane, kind):
        return False

    def record_starts(self, reserved):
        self.reserved += reserved

    def finished(self, claims, more_to_come=False):
        self.outcomes += claims
        self.due.update(claim.lane for claim in claims if claim.ending == Ending.UNSTARTED)


@pytest.fixture
def site(clock):
    """Call it with the cap."""
    return lambda cap=16: Site(clock, cap)
