"""What a worker believes about one lane's buckets, so that it asks the database only for work that is likely there.

A search from a bucket's start can be slow. Under an old snapshot it reads the entry of every job that has finished
since, and it reads every job that this worker cannot run. So a search starts where the last one ended while there is
a backlog, or while the bucket is slow to search. A job may turn up before that place, so the search is rewound too,
within a share of the time.
"""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from uuid import UUID

from jobmaster.values.attempts import Batch, KeyedBatch, Place
from jobmaster.worker.database.keyed_claimer import KeyedClaimer
from jobmaster.worker.database.poller import ClockReading
from jobmaster.worker.database.shares import Shares

_REWIND_SHARE_IN_A_BACKLOG, _REWIND_SHARE_WHEN_SLOW = 0.1, 0.05
_LONGEST_UNREWOUND = 30.0
# A search that comes to a bucket's end is slow if it takes this much longer than its jobs account for.
_SLOW, _TIME_A_JOB = 0.008, 100e-6
# It takes this many in a row, since one may only have been unlucky.
_SLOW_SEARCHES = 2
# A job is due a moment before its transaction commits. One that takes longer than this is found by rewinding.
_COMMIT_LAG = 1.0
_BEFORE_ANY_ID = str(UUID(int=0))


@dataclass
class _Bucket:
    # Where the next search may start.
    reached: Place | None = None
    # Whether there may be a job before that place.
    needs_rewinding: bool = False
    may_rewind_at: float = 0.0
    slow_searches: int = 0

    @property
    def is_slow(self) -> bool:
        return self.slow_searches >= _SLOW_SEARCHES


class Claimer:
    def __init__(self) -> None:
        # The priorities that are worth a search now.
        self.due: set[int] = set()
        self.keyed = KeyedClaimer()
        self.is_claiming = False
        # When its last claim failed, or 0 if that one did not.
        self.failed_at = 0.0
        self._buckets: defaultdict[int, _Bucket] = defaultdict(_Bucket)
        self._shares = Shares()
        self._quotas: dict[int, int] = {}
        self._after: dict[int, Place] = {}
        # Priorities that were heard of while a claim was under way, which that claim may not have seen.
        self._heard: set[int] = set()
        self._began_at = 0.0

    @property
    def has_due_work(self) -> bool:
        return bool(self.due or self.keyed.due)

    def hear(self, priority: int, *, from_the_start: bool) -> None:
        self.due.add(priority)
        self._heard.add(priority)
        self._buckets[priority].needs_rewinding |= from_the_start

    def wake(self, now: float) -> float:
        """Make due each bucket that has waited long enough to be rewound. Returns when the next will have."""
        waiting = {key: one for key, one in self._buckets.items() if one.needs_rewinding and key not in self.due}
        self.due.update(key for key, bucket in waiting.items() if now >= bucket.may_rewind_at)
        return min([self.keyed.wake(now), *(one.may_rewind_at for one in waiting.values() if now < one.may_rewind_at)])

    def hurry(self) -> None:
        """Let each bucket be rewound at once."""
        for bucket in self._buckets.values():
            bucket.may_rewind_at = 0
        self.keyed.hurry()

    def begin_claim(self, count: int) -> tuple[dict[int, int], dict[int, Place]]:
        """The quotas of jobs with no key, and where each search may start. `keyed` has the rest."""
        self.is_claiming, self._began_at = True, time.monotonic()
        self._quotas, self._after = (
            self.keyed.take_share(self._shares.divide(self.due | self.keyed.due, count), self.due),
            {},
        )
        self._heard.clear()
        for priority in self._quotas:
            bucket = self._buckets[priority]
            if bucket.reached and not (bucket.needs_rewinding and self._began_at >= bucket.may_rewind_at):
                self._after[priority] = bucket.reached
            else:
                bucket.needs_rewinding = False
        return self._quotas, self._after

    def claim_failed(self) -> None:
        self.is_claiming, self.failed_at = False, time.monotonic()
        for priority in self._quotas:
            self._buckets[priority].needs_rewinding = True

    def end_keyed_claim(self, batch: KeyedBatch, took: float, reading: ClockReading | None) -> None:
        counts = Counter([claim.priority for claim in batch.claims])
        for priority, quota in self.keyed.quotas.items():
            self._shares.refund(priority, quota - counts[priority])
        self.keyed.end_claim(batch, took, reading.round_trip if reading else 0)

    def end_claim(self, batch: Batch, took: float, reading: ClockReading | None) -> None:
        self.is_claiming, self.failed_at, now = False, 0.0, time.monotonic()
        counts = Counter([claim.priority for claim in batch.claims])
        for priority, quota in self._quotas.items():
            bucket, was_rewound = self._buckets[priority], priority not in self._after
            if counts[priority] == quota:
                bucket.reached = batch.reached[priority]
            else:
                self._shares.refund(priority, quota - counts[priority])
                bucket.reached = None
                if was_rewound and reading:
                    was_slow = took > reading.round_trip + _SLOW + _TIME_A_JOB * len(batch.claims)
                    bucket.slow_searches = bucket.slow_searches + 1 if was_slow else 0
                if bucket.is_slow and reading:
                    bucket.reached = reading.at(self._began_at - _COMMIT_LAG), _BEFORE_ANY_ID
                # A bucket is empty only if a search from its start says so.
                bucket.needs_rewinding |= not was_rewound
                if priority not in self._heard and (was_rewound or bucket.is_slow):
                    self.due.discard(priority)
            if was_rewound:
                share = _REWIND_SHARE_WHEN_SLOW if bucket.is_slow else _REWIND_SHARE_IN_A_BACKLOG
                bucket.may_rewind_at = now + min(took / share - took, _LONGEST_UNREWOUND)
