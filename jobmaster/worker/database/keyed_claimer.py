"""What a worker believes about the jobs with keys in one lane, and whose turn is next."""

import math
import time
from collections import defaultdict
from collections.abc import Collection

from jobmaster.values.attempts import Claim, Ending, KeyedBatch

# A search reads every job that this worker cannot run. If it keeps taking long to find nothing, it is made less often.
_SLOW, _SLOW_SEARCHES, _ROUND_TRIPS = 0.05, 2, 6
_MOST_EXTRA = 500
_TIME_SHARE, _LONGEST_REST = 0.1, 5.0


class KeyedClaimer:
    def __init__(self) -> None:
        # The priorities that are worth a search now.
        self.due: set[int] = set()
        # For the claim that is under way.
        self.quotas: dict[int, int] = {}
        self.served: dict[int, int] = {}
        # How many jobs to look at beyond a quota. Keys that are full would otherwise be passed a few at a time.
        self.extra = 0
        # The claims that may yet be handed back, in order, each with its turn.
        self._unended: list[tuple[Claim, int]] = []
        self._heard: set[int] = set()
        self._has_the_odd_job: defaultdict[int, bool] = defaultdict(bool)
        self._slow_searches = 0
        self._rests_until = 0.0
        # When other priorities will be worth a search.
        self._later: dict[int, float] = {}

    def hear(self, priority: int) -> None:
        self._heard.add(priority)
        if time.monotonic() < self._rests_until:
            self._put_off(priority, self._rests_until)
        else:
            self.due.add(priority)

    def _put_off(self, priority: int, until: float) -> None:
        self._later[priority] = min(until, self._later.get(priority, until))

    def wake(self, now: float) -> float:
        """Returns when to call again."""
        self.due.update(priority for priority, at in self._later.items() if at <= now)
        self._later = {priority: at for priority, at in self._later.items() if at > now}
        return min(self._later.values(), default=math.inf)

    def hurry(self) -> None:
        self._rests_until = 0
        self.wake(math.inf)

    def take_share(self, quotas: dict[int, int], plain_due: Collection[int]) -> dict[int, int]:
        """Begins a claim with half of each quota, or all if nothing else is due. Returns what is left."""
        self._heard.clear()
        self._return_to_lost_turns()
        self.quotas = {}
        for priority in self.due.intersection(quotas):
            share = quotas[priority]
            if priority in plain_due:
                self._has_the_odd_job[priority] ^= bool(share % 2)
                share = (share + self._has_the_odd_job[priority]) // 2
            if share:
                self.quotas[priority] = share
        return {priority: rest for priority, quota in quotas.items() if (rest := quota - self.quotas.get(priority, 0))}

    def _return_to_lost_turns(self) -> None:
        """Or the keys that come just after a slow one would be claimed ahead, and handed back, in every round."""
        for claim, turn in reversed(self._unended):
            if claim.ending == Ending.UNSTARTED:
                self.served[claim.priority] = turn - 1
        self._unended = [one for one in self._unended if not one[0].ending]

    def end_claim(self, batch: KeyedBatch, took: float, round_trip: float) -> None:
        if batch.was_locked_out:
            # The thread has other claims to make meanwhile.
            self._rests_until = time.monotonic() + took
            while self.due:
                self._put_off(self.due.pop(), self._rests_until)
            return
        self.served |= batch.reached
        self._unended += zip(batch.claims, batch.turns, strict=True)
        self.extra = min(2 * batch.turned_away, _MOST_EXTRA) if batch.has_more else 0
        self.due = (self.due - (self.quotas.keys() - self._heard)) | batch.has_more
        for priority in batch.reached if batch.opens_at < math.inf else ():
            self._put_off(priority, batch.opens_at)
        was_slow = not batch.reached and took > _SLOW + _ROUND_TRIPS * round_trip
        self._slow_searches = self._slow_searches + 1 if was_slow else 0
        if self._slow_searches >= _SLOW_SEARCHES:
            self._rests_until = time.monotonic() + min(took / _TIME_SHARE, _LONGEST_REST)
