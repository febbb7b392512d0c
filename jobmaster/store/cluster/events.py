"""What happens in a cluster apart from any one job: stored as `Log` rows, and told to `logging`."""

import logging
from functools import partial

from django.db import transaction

from jobmaster.models import Log, Problem
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import table
from jobmaster.values import bounds
from jobmaster.values.text import one_line, storable

logger = logging.getLogger("jobmaster")


def record(cluster: ClusterConfig, message: str, level: int = logging.INFO) -> None:
    db = cluster.database
    message = storable(message, bounds.LOG_LINE_LENGTH)
    table(Log, db).create(
        cluster=cluster.name, created_at=clock.now(db), level=level, logger=logger.name, message=message
    )
    transaction.on_commit(partial(logger.log, level, "[%s] %s", cluster.name, one_line(message)), using=db)


def record_problem(cluster: ClusterConfig, duty: str, message: str) -> None:
    problem = Problem(
        cluster=cluster.name,
        duty=duty,
        message=storable(message, bounds.ERROR_LENGTH),
        seen_at=clock.now(cluster.database),
    )
    table(Problem, cluster.database).bulk_create(
        [problem], update_conflicts=True, unique_fields=["cluster", "duty"], update_fields=["message", "seen_at"]
    )


def clear_problem(cluster: ClusterConfig, duty: str) -> None:
    problems = table(Problem, cluster.database).filter(cluster=cluster.name, duty=duty)
    if problems.exists():
        problems.delete()
