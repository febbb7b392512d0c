"""How fast a lane's jobs are finishing, and so how many are worth holding: only those that will start in a moment."""

import math

from jobmaster.values.attempts import Claim

_HORIZON = 0.06
# The supervisor wakes to top a runner up at half of this, so a shorter one costs it more turns.
_RUNNER_HORIZON = 0.03
_SLOWEST_CLAIM = 0.5
_DEEPEST_QUEUE = 250
# What a runner spends around each job.
_OVERHEAD = 10e-6
# The mean follows about this many jobs.
_MEMORY = 10


class Prefetch:
    def __init__(self) -> None:
        self._mean = math.inf
        self._recent = 0.0
        self._recent_at = 0.0
        self._growth = 2
        # What finished before a slow claim was sent must still count when it is answered.
        self.claim_took = 0.0

    def record(self, claims: list[Claim]) -> None:
        mean = sum([claim.finished_at - claim.started_at for claim in claims]) / len(claims) + _OVERHEAD
        # A long job counts for no more than it takes to stop looking ahead, so that short ones soon make up for it.
        mean = min(mean, _HORIZON * _MEMORY)
        kept = 0 if self._mean == math.inf else (1 - 1 / _MEMORY) ** len(claims)
        self._mean = mean + (self._mean - mean) * kept if kept else mean
        # Jobs that each wait for a commit go no faster for being held, and twice as many would go stale.
        self._growth = 1 if claims[-1].job.needs_recorded_start else 2
        now = claims[-1].finished_at
        self._recent, self._recent_at = self._recently_finished(now) + len(claims), max(now, self._recent_at)

    def _recently_finished(self, now: float) -> float:
        return self._recent * math.exp(
            min(self._recent_at - now, 0) / max(_HORIZON, 2 * min(self.claim_took, _SLOWEST_CLAIM))
        )

    def look_ahead(self, runners: int, now: float) -> int:
        """How many jobs to hold beyond one for each free runner."""
        # A slow claim is answered seldom, so it asks for as much more as several quick ones would have come to.
        growth = self._growth ** max(1, min(self.claim_took, _SLOWEST_CLAIM) / _HORIZON)
        return min(self.about_to_start(runners), int(growth * self._recently_finished(now)))

    def about_to_start(self, runners: int) -> int:
        """How many jobs so many runners get through in a moment."""
        return int(runners * _HORIZON / self._mean)

    def time_for(self, jobs: int) -> float:
        return jobs * self._mean if jobs > 0 and self._mean < math.inf else 0

    @property
    def queue_depth(self) -> int:
        """How many jobs to give one runner at once."""
        return min(max(1, int(_RUNNER_HORIZON / self._mean)), _DEEPEST_QUEUE)
