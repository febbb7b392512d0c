"""What a schedule would do from now on, worked out by the code that fires it, and with nothing written."""

from collections.abc import Sequence
from copy import copy
from datetime import datetime
from uuid import UUID

from jobmaster.cron import Dropped
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.schedules import cursors
from jobmaster.store.schedules.occurrences import Occurrences
from jobmaster.store.schedules.timings import timing_of, zone_of


class _Rehearsal(Occurrences):
    last: datetime | None = None

    def add(self, schedule: Schedule, instants: Sequence[datetime], **how: bool) -> list[UUID]:
        self.last = instants[-1]
        return []

    def add_record(self, schedule: Schedule, dropped: Dropped) -> None:
        pass


def next_runs(schedule: Schedule, count: int) -> list[datetime]:
    """As if it were active, and saved as it is. A first one in the past is a run that starts at once.

    Its timing alone would not tell: after a change of zone, the pending run keeps its wall-clock time.
    """
    cluster, ahead = clusters.get(schedule.cluster), copy(schedule)
    now = clock.now(cluster.database)
    ahead.status, due = Schedule.Status.ACTIVE, _Rehearsal(cluster, now)
    cursors.advance(cluster, ahead, now, due)
    runs = [due.last] if due.last else []
    if cursor := ahead.next_run_at:
        timing = timing_of(ahead, zone_of(ahead, cluster), now)
        # The cursor may stand just past an instant that has run.
        if first := timing.first_from(cursor):
            runs += [first, *timing.upcoming(count, first)]
    return runs[:count]
