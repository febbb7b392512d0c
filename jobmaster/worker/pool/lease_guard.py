"""Having a cluster's jobs dead before a lease that cannot be renewed ends, since others may then take them over."""

import math
from collections.abc import Iterable

from jobmaster.conf import get_settings
from jobmaster.values.attempts import Ending
from jobmaster.worker.pool.dispatcher import Dispatcher

# How long before the end of the lease jobs are told to stop at the latest, and are killed.
_SHORTEST_NOTICE, _KILL_MARGIN = 1.0, 0.25


class LeaseGuard:
    def __init__(self) -> None:
        settings = get_settings().worker
        # A job's `stop_grace` is honoured as far as this allows. Until then a late renewal does no harm.
        self.longest_notice = (settings.claim_lease - settings.heartbeat_interval).total_seconds() / 2
        self._kill_margin = min(_KILL_MARGIN, self.longest_notice / 5)
        self._shortest_grace = min(_SHORTEST_NOTICE, self.longest_notice - self._kill_margin)
        self._kill_at: float | None = None

    def step(self, now: float, lease_ends: float, lanes: Iterable[Dispatcher]) -> float:
        """Returns when to call again."""
        if now < lease_ends - self.longest_notice:
            self._kill_at = None
            return lease_ends - self.longest_notice
        deadline = lease_ends - self._kill_margin
        if now < deadline:
            self._kill_at = deadline
        elif self._kill_at is None:
            # The process was frozen. It is too late either way, so its jobs get a moment to clean up.
            self._kill_at = now + self._shortest_grace
        again = math.inf
        for runner in [runner for lane in lanes for runner in lane.runners if runner.jobs]:
            stop_at = deadline - max(self._shortest_grace, *[claim.job.stop_grace for claim in runner.jobs])
            if now >= stop_at:
                runner.stop(None, Ending.INTERRUPTED, "Its worker could not renew its lease.")
            if now >= self._kill_at:
                runner.kill()
            else:
                again = min(again, stop_at if now < stop_at else self._kill_at)
        return again
