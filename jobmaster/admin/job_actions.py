"""Actions on any number of jobs, a few seconds at a time.

The jobs are walked in the order of their ids, so parents come before their dependants and none comes twice. Where a
request runs out of time, the page that it returns posts the rest of the walk.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from django.db.models import Q, QuerySet

from jobmaster.models import Job
from jobmaster.queries.reading import time_limit
from jobmaster.store.db.paging import ids_after
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.jobs import operations
from jobmaster.store.upkeep import purge_jobs

STEP_SECONDS = 3.0


@dataclass(frozen=True)
class Action:
    label: str
    done: str
    permission: str
    applies_to: Q
    # Completes "Only ...".
    rule: str
    apply: Callable[[QuerySet[Job]], int]
    # If it has one, it always asks first.
    warning: str = ""


def _operation(label: str, done: str, operation: operations.Operation, warning: str = "") -> Action:
    return Action(label, done, "operate_job", operation.applies_to, operation.rule, operation.apply_to_all, warning)


ACTIONS = {
    "retry": _operation("Retry", "Retried", operations.RETRY),
    "run_now": _operation("Run now", "Brought forward", operations.RUN_NOW),
    "cancel": _operation("Cancel", "Cancelled", operations.CANCEL),
    "release": _operation(
        "Release",
        "Released",
        operations.RELEASE,
        "Release a job only if you know that its worker is dead. Otherwise it may run twice at once.",
    ),
    "purge": Action(
        "Purge",
        "Purged",
        "purge_job",
        Q(finished_at__isnull=False),
        "a finished job that nothing depends on or refers to can be purged",
        lambda jobs: sum(purge_jobs.purge_jobs(jobs)),
        "They are removed with their failures and logs, or moved if the cluster has an archive.",
    ),
}


def step(action: Action, selected: QuerySet[Job], after: UUID | None) -> tuple[int, UUID | None]:
    """Returns how many it changed, and the id after which to go on, if it has not come to the end."""
    deadline, changed, db = time.monotonic() + STEP_SECONDS, 0, selected.db
    while True:
        batch = ids_after(selected.filter(action.applies_to), after, BATCH)
        changed += action.apply(table(Job, db).filter(pk__in=batch)) if batch else 0
        if len(batch) < BATCH:
            return changed, None
        after = batch[-1]
        if time.monotonic() > deadline:
            return changed, after


def count(action: Action, selected: QuerySet[Job], cap: int) -> int:
    with time_limit(selected.db):
        return selected.filter(action.applies_to).order_by().values("status")[:cap].count()
