"""What a worker believes about one lane's buckets, so that it asks the database only for work that is likely there."""

import time
from collections import Counter

from jobmaster.values.attempts import Batch, Place
from jobmaster.worker.database.shares import Shares

# Under an old snapshot, a search from a bucket's start reads the entry of every job that has finished since. So in a
# backlog each search starts where the last one ended, and looking at the start takes at most this share of the time.
_TIME_SHARE = 0.1


class Claimer:
    def __init__(self) -> None:
        self.due: set[int] = set()
        self.is_claiming = False
        self._shares = Shares()
        self._quotas: dict[int, int] = {}
        # Priorities that were heard of while a claim was under way, which that claim may not have seen.
        self._heard: set[int] = set()
        self._reached: dict[int, Place] = {}
        self._after: dict[int, Place] = {}
        # Priorities that may have a job before the place reached.
        self._to_rewind: set[int] = set()
        self._began_at = self._may_rewind_at = 0.0

    def hear(self, priority: int, *, from_the_start: bool) -> None:
        self.due.add(priority)
        self._heard.add(priority)
        if from_the_start:
            self._to_rewind.add(priority)

    def begin_claim(self, count: int) -> tuple[dict[int, int], dict[int, Place]]:
        """The quotas, and where each search may start."""
        self.is_claiming, self._began_at = True, time.monotonic()
        self._quotas = self._shares.divide(self.due, count)
        self._heard.clear()
        rewinding = self._to_rewind if self._began_at >= self._may_rewind_at else set()
        self._after = {key: self._reached[key] for key in (self._quotas.keys() & self._reached) - rewinding}
        self._to_rewind -= self._quotas.keys() - self._after.keys()
        return self._quotas, self._after

    def end_claim(self, batch: Batch | None) -> None:
        self.is_claiming = False
        if batch is None:
            return
        if len(self._after) < len(self._quotas):
            self._may_rewind_at = self._began_at + (time.monotonic() - self._began_at) / _TIME_SHARE
        counts = Counter([claim.priority for claim in batch.claims])
        for priority, quota in self._quotas.items():
            if counts[priority] == quota:
                self._reached[priority] = batch.reached[priority]
                continue
            self._shares.refund(priority, quota - counts[priority])
            self._reached.pop(priority, None)
            # A bucket is empty only if a search from its start says so.
            if priority not in self._heard and priority not in self._after:
                self.due.discard(priority)
