"""What a worker believes about one lane's buckets, so that it asks the database only for work that is likely there."""

from collections import Counter

from jobmaster.store.claim import Batch, Place
from jobmaster.worker.shares import Shares


class Buckets:
    def __init__(self) -> None:
        self.due: set[int] = set()
        self.is_claiming = False
        self._shares = Shares()
        self._quotas: dict[int, int] = {}
        # Priorities that were heard of while a claim was under way, which that claim may not have seen.
        self._heard: set[int] = set()
        # In a backlog each search starts where the last ended, until there is reason to look at the start again.
        self._reached: dict[int, Place] = {}
        self._rewound: set[int] = set()
        self._searched_part: set[int] = set()

    def hear(self, priority: int, *, from_the_start: bool) -> None:
        self.due.add(priority)
        self._heard.add(priority)
        if from_the_start:
            self._reached.pop(priority, None)
            self._rewound.add(priority)

    def begin_claim(self, count: int) -> tuple[dict[int, int], dict[int, Place]]:
        """The quotas, and where each search may start."""
        self.is_claiming = True
        self._quotas = self._shares.divide(self.due, count)
        self._heard.clear()
        self._rewound.clear()
        after = {priority: self._reached[priority] for priority in self._quotas if priority in self._reached}
        self._searched_part = set(after)
        return self._quotas, after

    def end_claim(self, batch: Batch | None) -> None:
        self.is_claiming = False
        if batch is None:
            return
        counts = Counter([claim.priority for claim in batch.claims])
        for priority, quota in self._quotas.items():
            if counts[priority] == quota:
                if priority not in self._rewound:
                    self._reached[priority] = batch.reached[priority]
                continue
            self._shares.refund(priority, quota - counts[priority])
            self._reached.pop(priority, None)
            # A bucket is empty only if a search from its start says so.
            if priority not in self._heard and priority not in self._searched_part:
                self.due.discard(priority)
