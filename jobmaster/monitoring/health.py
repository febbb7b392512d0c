"""Health: "down" if a database that has work cannot be read, "degraded" if anything else is wrong, otherwise "ok"."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing

from django.db import connections

from jobmaster.monitoring.diagnosis import diagnose, problem
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.queries.reading import Data
from jobmaster.store.cluster import clusters

OK, DEGRADED, DOWN = STATUSES = ("ok", "degraded", "down")
COMPONENTS = ("database", "coordinator", "workers", "cron")
PATIENCE = 5.0

_Findings = tuple[list[Data], list[Data]]


def check(cluster_name: str | None = None) -> Data:
    """Of one cluster or all, with details. It returns within PATIENCE, whatever the databases do."""
    deadline = time.monotonic() + PATIENCE
    problems: list[Data] = []
    quarantined: list[Data] = []
    for db, examination in {db: _start(db, cluster_name) for db in _databases(cluster_name)}.items():
        try:
            found = examination.result(max(0, deadline - time.monotonic()))
        except (TimeoutError, *DATABASE_ERRORS) as error:
            found = [_unreachable(db, error)], []
        problems += found[0]
        quarantined += found[1]
    components = {
        name: max((one["status"] for one in problems if one["component"] == name), key=STATUSES.index, default=OK)
        for name in COMPONENTS
    }
    if DOWN in components.values():
        # Nothing works without its database, and what could not be examined must not pass for well.
        components = dict.fromkeys(COMPONENTS, DOWN)
    return {
        "status": max(components.values(), key=STATUSES.index),
        "components": components,
        "problems": problems,
        "schedules": {"quarantined": quarantined},
    }


def unreachable(report: Data) -> list[Data]:
    return [one for one in report["problems"] if one["code"] == "unreachable"]


def without_details(report: Data) -> Data:
    return {"status": report["status"], "components": report["components"]}


def _databases(cluster_name: str | None) -> list[str]:
    declared = clusters.declared()
    if cluster_name in declared:
        return [declared[cluster_name].database]
    # A cluster that is only a row is in the first.
    return clusters.databases()[: 1 if cluster_name else None]


def _start(db: str, cluster_name: str | None) -> Future[_Findings]:
    """On a thread with its own connection, which can be given up on. An open transaction must see its own rows."""
    examination: Future[_Findings] = Future()

    def run(examine: Callable[[str, str | None], _Findings]) -> None:
        try:
            examination.set_result(examine(db, cluster_name))
        except Exception as error:
            examination.set_exception(error)

    if connections[db].in_atomic_block:
        run(_examine)
    else:
        threading.Thread(target=run, args=[_examine_apart], name="jobmaster health", daemon=True).start()
    return examination


def _examine_apart(db: str, cluster_name: str | None) -> _Findings:
    with closing(ThreadConnections("the health check", PATIENCE)):
        return _examine(db, cluster_name)


def _examine(db: str, cluster_name: str | None) -> _Findings:
    problems: list[Data] = []
    quarantined: list[Data] = []
    for cluster in [clusters.get(cluster_name)] if cluster_name else clusters.every().values():
        if cluster.database == db:
            found = diagnose(cluster)
            problems += [{"status": DEGRADED, "cluster": cluster.name, **one} for one in found[0]]
            quarantined += [{"cluster": cluster.name, **one} for one in found[1]]
    return problems, quarantined


def _unreachable(db: str, error: Exception) -> Data:
    there = [cluster for cluster in (clusters.declared() | clusters.last_seen()).values() if cluster.database == db]
    only_history = there and all(cluster.is_archived for cluster in there)
    cause = " ".join(str(error).split())[:300] or f"no answer in {PATIENCE:g} seconds"
    found = problem("database", "unreachable", f"The database {db!r} cannot be read: {cause}", database=db)
    return {"status": DEGRADED if only_history else DOWN, "cluster": None, **found}
