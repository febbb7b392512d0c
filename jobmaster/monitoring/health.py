"""Health: "down" if a database that has work cannot be read, "degraded" if anything else is wrong, otherwise "ok"."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import Annotated, Literal, NotRequired, TypedDict

from django.db import connections
from django.utils import translation
from django.utils.translation import gettext as _

from jobmaster.monitoring.diagnosis import Finding, Quarantined, diagnose, problem
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.process.database_errors import cause_of
from jobmaster.queries.records import Keys, Public, Word
from jobmaster.store.cluster import clusters
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.base import TimeLimitReached

OK, DEGRADED, DOWN = STATUSES = ("ok", "degraded", "down")
COMPONENTS = ("database", "coordinator", "workers", "cron")
PATIENCE = 5.0
_OUTAGES = (TimeoutError, TimeLimitReached, *DATABASE_ERRORS)


class HealthProblem(Finding):
    status: str
    cluster: NotRequired[Public[str | None]]


class BriefHealth(TypedDict):
    status: Public[Word]
    components: Public[Annotated[dict[str, Word], Keys(COMPONENTS)]]


class Health(BriefHealth):
    problems: Public[list[HealthProblem]]
    schedules: dict[Literal["quarantined"], list[Quarantined]]


_Findings = tuple[list[HealthProblem], list[Quarantined]]
# By database, cluster and language. Anybody may ask for health, so callers share the examination that is under way.
_under_way: dict[tuple[str, str | None, str | None], Future[_Findings]] = {}
os.register_at_fork(after_in_child=_under_way.clear)


def check(cluster_name: str | None = None, *, language: str | None = None) -> Health:
    """Of one cluster or all, and by default in English. It returns within PATIENCE, whatever the databases do."""
    with translation.override(language):
        return _check(cluster_name)


def _check(cluster_name: str | None) -> Health:
    deadline = time.monotonic() + PATIENCE
    problems: list[HealthProblem] = []
    quarantined: list[Quarantined] = []
    for db, (examination, is_joined) in {db: _start(db, cluster_name) for db in _databases(cluster_name)}.items():
        try:
            if is_joined and examination.exception(max(0, deadline - time.monotonic())):
                # It may have begun in an outage that is over.
                examination = _start(db, cluster_name)[0]
            found = examination.result(max(0, deadline - time.monotonic()))
        except _OUTAGES as error:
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


def unreachable(health: Health) -> list[HealthProblem]:
    return [one for one in health["problems"] if one["code"] == "unreachable"]


def without_details(health: Health) -> BriefHealth:
    return {"status": health["status"], "components": health["components"]}


def _databases(cluster_name: str | None) -> list[str]:
    declared = clusters.declared()
    if cluster_name in declared:
        return [declared[cluster_name].database]
    # A cluster that is only a row is in the first.
    return clusters.databases()[: 1 if cluster_name else None]


def _start(db: str, cluster_name: str | None) -> tuple[Future[_Findings], bool]:
    """An examination, and whether it was under way already. Its own thread and connection can be given up on."""
    examination: Future[_Findings] = Future()
    language = translation.get_language()

    def run(examine: Callable[[str, str | None], _Findings]) -> None:
        try:
            with translation.override(language):
                examination.set_result(examine(db, cluster_name))
        except Exception as error:
            examination.set_exception(error)

    if connections[db].in_atomic_block:
        # An open transaction must see its own rows.
        run(_examine)
    elif (earlier := _under_way.setdefault((db, cluster_name, language), examination)) is not examination:
        return earlier, True
    else:
        try:
            threading.Thread(target=run, args=[_examine_apart], name="jobmaster health", daemon=True).start()
        except RuntimeError as error:
            del _under_way[db, cluster_name, language]
            examination.set_exception(error)
    return examination, False


def _examine_apart(db: str, cluster_name: str | None) -> _Findings:
    try:
        # The server must give up first: it would not notice a cut connection while it waits for a lock.
        with (
            closing(ThreadConnections("the health check", PATIENCE + 1)),
            dialects.of(db).time_limit(connections[db], PATIENCE),
        ):
            return _examine(db, cluster_name)
    finally:
        del _under_way[db, cluster_name, translation.get_language()]


def _examine(db: str, cluster_name: str | None) -> _Findings:
    problems: list[HealthProblem] = []
    quarantined: list[Quarantined] = []
    for cluster in [clusters.get(cluster_name)] if cluster_name else clusters.every().values():
        if cluster.database == db:
            found = diagnose(cluster)
            problems += [{"status": DEGRADED, "cluster": cluster.name, **one} for one in found[0]]
            quarantined += found[1]
    return problems, quarantined


def _unreachable(db: str, error: Exception) -> HealthProblem:
    there = [cluster for cluster in (clusters.declared() | clusters.last_seen()).values() if cluster.database == db]
    only_history = there and all(cluster.is_archived for cluster in there)
    cause = cause_of(error) or _("no answer in %(seconds)g seconds") % {"seconds": PATIENCE}
    message = _("The database '%(database)s' cannot be read: %(cause)s") % {"database": db, "cause": cause}
    found = problem("database", "unreachable", message, database=db)
    return {"status": DEGRADED if only_history else DOWN, "cluster": None, **found}
