import time
from collections.abc import Iterator

from jobmaster.coordinator.duty import Duty
from jobmaster.coordinator.passes import in_passes
from jobmaster.store import leftovers, retention
from jobmaster.store.clusters import ClusterConfig
from jobmaster.store.wakeups import Topic

# Jobs that something keeps are looked at again after this many seconds for each of them.
_REST_PER_KEPT_JOB = 0.05
_LONGEST_REST = 20_000.0


class _Retention:
    """Each pass goes on from where the last ended, and only now and then starts from the oldest job."""

    def __init__(self) -> None:
        self._progress = retention.Progress()
        self._start_over_at = 0.0

    def __call__(self, cluster: ClusterConfig) -> Iterator[int]:
        leftovers.forget_requests(cluster)
        if selection := retention.expired(cluster):
            if starts_over := time.monotonic() >= self._start_over_at:
                self._progress = retention.Progress()
            yield from retention.purge(selection, self._progress)
            if starts_over:
                # Not all that are left: a job that another purger has locked is no reason to rest.
                self._start_over_at = time.monotonic() + min(self._progress.kept * _REST_PER_KEPT_JOB, _LONGEST_REST)
            yield from leftovers.purge_schedules(cluster, selection.finished_before)
            yield from leftovers.purge_events(cluster, selection.finished_before)


RETENTION = Duty("retention", in_passes(_Retention), polls=10, in_archived_clusters=True)
PURGES = Duty(
    "purges",
    in_passes(lambda: retention.carry_out_requests),
    topics=(Topic.HOUSEKEEPING,),
    polls=5,
    in_archived_clusters=True,
)
