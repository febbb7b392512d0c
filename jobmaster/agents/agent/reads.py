"""At an agent: what it tells its hub, made from the summaries that its own admin shows."""

from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from jobmaster.agents.agent import changes
from jobmaster.agents.protocol.answers import NOT_SHARED
from jobmaster.agents.protocol.messages import Refusal
from jobmaster.models import Job
from jobmaster.monitoring import health
from jobmaster.process.connections import DATABASE_ERRORS, ThreadConnections
from jobmaster.queries import job_detail, jobs, lanes, schedules, workers
from jobmaster.queries.reading import Data
from jobmaster.store.cluster import clusters, lookup
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock

_TAKE = 50
# Their messages are our own words about names and times. Any other may quote an exception.
_PLAIN_PROBLEMS = {
    *("no_coordinator", "no_worker", "held_overdue", "slot_held", "orphans", "work_in_archive", "old_transaction"),
    *("cron_disabled", "schedule_overdue", "paused", "unserved_lane", "unknown_job", "cron_disabled_in_workers"),
    *("unfit_arguments", "behind"),
}


def report(connections: ThreadConnections) -> Data:
    """Its line in the hub's fleet. Without a database there is still its health to tell."""
    line: Data = {"health": health.check(), "clusters": [], "counts": None}
    with suppress(*DATABASE_ERRORS), connections.guard():
        line["clusters"] = _clusters()
        counted = [jobs.counts(cluster) for cluster in clusters.every().values() if not cluster.is_archived]
        line["counts"] = {
            status: {
                "count": sum(counts[status]["count"] for counts in counted),
                "capped": any(counts[status]["capped"] for counts in counted),
            }
            for status in Job.Status.values
        }
    return line


def _clusters() -> list[Data]:
    return [{"name": cluster.name, "mode": str(cluster.mode)} for cluster in clusters.every().values()]


def _scope(given: Data) -> tuple[ClusterConfig, Data]:
    cluster = clusters.get(given.get("cluster"))
    return cluster, {"cluster": cluster.name, "clusters": _clusters()}


def _with_rulings(rows: list[Data], name_key: str) -> list[Data]:
    types = {name: changes.job_type(name) for name in {row[name_key] for row in rows}}
    rulings = {name: {"job_type": kind, "may_change": changes.allows(kind)} for name, kind in types.items()}
    return [row | rulings[row[name_key]] for row in rows]


def _overview(given: Data, payloads: bool) -> Data:
    cluster, scope = _scope(given)
    return scope | {
        "counts": jobs.counts(cluster),
        "lanes": lanes.listing(cluster, clock.now(cluster.database)),
        "coming": schedules.coming(cluster),
    }


def _health(given: Data, payloads: bool) -> Data:
    found = health.check(given.get("cluster"))
    for problem in found["problems"]:
        if not payloads and problem["code"] not in _PLAIN_PROBLEMS:
            what = problem["code"].replace("_", " ")
            problem["message"] = f"{problem['component'].capitalize()}: {what}. {NOT_SHARED}"
    return found


def _workers(given: Data, payloads: bool) -> Data:
    cluster, scope = _scope(given)
    now = clock.now(cluster.database)
    return scope | {"workers": workers.listing(cluster, now), "lanes": lanes.listing(cluster, now)}


def _list_jobs(given: Data, payloads: bool) -> Data:
    cluster, scope = _scope(given)
    wanted = jobs.JobFilter(**{key: given[key] for key in ("status", "search", "lane") if key in given})
    page = jobs.listing(cluster, wanted, take=given.get("take", _TAKE), cursor=given.get("cursor"), payloads=payloads)
    return scope | page | {"jobs": _with_rulings(page["jobs"], "name")}


def _show_job(given: Data, payloads: bool) -> Data:
    return _with_rulings([job_detail.detail(lookup.get_job(given["id"]), payloads=payloads)], "name")[0]


def _list_schedules(given: Data, payloads: bool) -> Data:
    cluster, scope = _scope(given)
    page = schedules.listing(cluster, **{key: given[key] for key in given.keys() - {"cluster"}})
    return scope | page | {"schedules": _with_rulings(page["schedules"], "job_name")}


def _show_schedule(given: Data, payloads: bool) -> Data:
    if not (schedule := schedules.by_id(given["id"])):
        raise Refusal(HTTPStatus.NOT_FOUND, f"There is no schedule {given['id']}.")
    return _with_rulings([schedules.detail(schedule, payloads=payloads)], "job_name")[0]


def _list_job_types(given: Data, payloads: bool) -> Data:
    allowed = [spec for spec in jobs.known() if changes.allows(spec.name)]
    return {"job_types": [{"name": spec.name, "parameters": list(spec.signature.parameters)} for spec in allowed]}


READERS: dict[str, Callable[[Data, bool], Data]] = {
    "overview": _overview,
    "health": _health,
    "workers": _workers,
    "list_jobs": _list_jobs,
    "show_job": _show_job,
    "list_schedules": _list_schedules,
    "show_schedule": _show_schedule,
    "list_job_types": _list_job_types,
}
