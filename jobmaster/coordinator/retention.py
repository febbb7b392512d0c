"""The passes of the retention duty."""

import time
from collections.abc import Iterator

from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.upkeep import purge_history, purge_jobs

# Jobs that something keeps are looked at again after this many seconds for each of them.
_REST_PER_KEPT_JOB = 0.05
_LONGEST_REST = 20_000.0


class Retention:
    """Each pass goes on from where the last ended, and only now and then starts from the oldest job."""

    def __init__(self) -> None:
        self._progress = purge_jobs.Progress()
        self._start_over_at = 0.0

    def __call__(self, cluster: ClusterConfig) -> Iterator[int]:
        purge_history.forget_requests(cluster)
        if selection := purge_jobs.expired(cluster):
            if starts_over := time.monotonic() >= self._start_over_at:
                self._progress = purge_jobs.Progress()
            yield from purge_jobs.purge(selection, self._progress)
            if starts_over:
                # Not all that are left: a job that another purger has locked is no reason to rest.
                self._start_over_at = time.monotonic() + min(self._progress.kept * _REST_PER_KEPT_JOB, _LONGEST_REST)
            yield from purge_history.purge_schedules(cluster, selection.finished_before)
            yield from purge_history.purge_events(cluster, selection.finished_before)
