"""What is wrong in one cluster, in words that say what to do about it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TypedDict, Unpack

from django.db import connections
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from jobmaster.api import registry
from jobmaster.conf import get_settings
from jobmaster.models import Job, Problem, Schedule, Worker
from jobmaster.monitoring import overdue
from jobmaster.queries import jobs, schedules, wording
from jobmaster.queries.records import Id, Public, Word
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock, dialects
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import recover
from jobmaster.store.schedules.quarantine import without_payload
from jobmaster.store.schedules.saving import default_cluster
from jobmaster.store.upkeep import cluster_rules

OLD_TRANSACTION = timedelta(minutes=10)
_MOST_LISTED = 100
_MOST_TOLD = 5


class Subject(TypedDict, total=False):
    database: str
    job: Id
    lane: str
    schedule: Id | None
    # Only on a worker's trouble.
    worker: Id


class Finding(Subject):
    component: str
    code: Public[Word]
    # It may quote an exception, so an agent passes on only those that it knows to be plain.
    message: Public[str]


class Quarantined(TypedDict):
    cluster: str
    id: Id | None
    name: str
    reason: str


def problem(component: str, code: str, message: str, **subject: Unpack[Subject]) -> Finding:
    return {"component": component, "code": code, "message": message, **subject}


def diagnose(cluster: ClusterConfig) -> tuple[list[Finding], list[Quarantined]]:
    """Its problems, and its quarantined schedules."""
    now = clock.now(cluster.database)
    failing = _("The coordinator's duty “%(duty)s” is failing: %(error)s")
    problems = [
        problem("coordinator", "failing_duty", failing % {"duty": row.duty, "error": row.message})
        for row in table(Problem, cluster.database).filter(cluster=cluster.name).order_by("duty")
    ]
    if cluster.is_archived:
        if cluster_rules.has_unfinished_work(cluster):
            message = _("This archived cluster has unfinished jobs or active schedules, and nothing will run them.")
            problems.append(problem("workers", "work_in_archive", message))
        if cluster.name == get_settings().default_cluster:
            message = _(
                "The default cluster is archived, so nothing can be enqueued. Change DEFAULT_CLUSTER or its mode."
            )
            problems.append(problem("workers", "default_is_archived", message))
        return problems, []
    workers = list(live_workers(cluster, now))
    quarantined = _quarantined(cluster)
    problems += [
        *_coordinator(cluster, now, workers),
        *_workers(cluster, now, workers),
        *_cron(cluster, now, workers, quarantined),
        *_old_transaction(cluster.database),
    ]
    return problems, quarantined


def _for(duration: timedelta) -> str:
    return wording.span(duration.total_seconds())


def _coordinator(cluster: ClusterConfig, now: datetime, workers: list[Worker]) -> Iterator[Finding]:
    if not any(worker.coordinates for worker in workers):
        message = _(
            "No coordinator is live, so schedules do not fire, lost jobs are not recovered and statistics stand still. "
            "Start jobmaster_worker or jobmaster_coordinator."
        )
        yield problem("coordinator", "no_coordinator", message)
    late = now - overdue.OVERDUE
    held = jobs.with_status(cluster, Job.Status.HELD).filter(run_after__lt=late).order_by("run_after")
    if (first := held.values_list("run_after", "created_at").first()) and max(first) < late:
        message = _("Held jobs have been due for %(span)s, and no coordinator has queued them.")
        yield problem("coordinator", "held_overdue", message % {"span": _for(now - max(first))})


def _workers(cluster: ClusterConfig, now: datetime, workers: list[Worker]) -> Iterator[Finding]:
    if not any(worker.runs_jobs for worker in workers):
        yield problem("workers", "no_worker", _("No worker is live, so no job runs. Start jobmaster_worker."))
    for worker in workers:
        for trouble in worker.troubles:
            subject: Subject = {"lane": trouble["lane"]} if trouble.get("lane") else {}
            subject["worker"] = str(worker.pk)
            message = _("The worker %(worker)s: %(trouble)s") % {"worker": worker, "trouble": trouble["message"]}
            yield problem("workers", trouble["code"], message, **subject)
    for code, name, message in overdue.causes(cluster, now, workers):
        yield problem("workers", code, message, lane=name)
    orphans = recover.orphans(cluster, now)
    for pk, name, until in orphans.filter(slot_held_until__gt=now).values_list("pk", "name", "slot_held_until")[
        :_MOST_TOLD
    ]:
        message = _(
            "The worker of %(job)s has vanished, and the job holds its slot for another %(span)s. "
            "Release it if you know that the process is dead."
        ) % {"job": name, "span": _for((until or now) - now)}
        yield problem("workers", "slot_held", message, job=str(pk))
    if lost := orphans.exclude(slot_held_until__gt=now).count():
        message = ngettext(
            "%(count)d job of a vanished worker waits for a coordinator to recover it.",
            "%(count)d jobs of vanished workers wait for a coordinator to recover them.",
            lost,
        )
        yield problem("workers", "orphans", message % {"count": lost})


def _quarantined(cluster: ClusterConfig) -> list[Quarantined]:
    rows = schedules.of(cluster)
    if get_settings().cron.enabled:
        broken = rows.exclude(quarantine="").order_by("id").values_list("pk", "name", "quarantine")
        return [
            {"cluster": cluster.name, "id": str(pk), "name": name, "reason": without_payload(cause)}
            for pk, name, cause in broken[:_MOST_LISTED]
        ]
    active = rows.filter(status=Schedule.Status.ACTIVE).order_by("name").values_list("name", "pk")
    ids: dict[str, str | None] = {name: str(pk) for name, pk in active[:_MOST_LISTED]}
    # Where no process has cron enabled, a schedule in code never gets a row.
    registry.discover()
    stored = set(rows.filter(from_code=True).values_list("name", flat=True))
    for name, fields in registry.schedules.items():
        if name not in stored and (fields["cluster"] or default_cluster(fields["job_name"])) == cluster.name:
            ids.setdefault(name, None)
    reason = _("CRON.ENABLED is false in this process.")
    return [{"cluster": cluster.name, "id": pk, "name": name, "reason": reason} for name, pk in ids.items()]


def _cron(
    cluster: ClusterConfig, now: datetime, workers: list[Worker], quarantined: list[Quarantined]
) -> Iterator[Finding]:
    if not get_settings().cron.enabled:
        if quarantined:
            message = _("CRON.ENABLED is false in this process, so it neither fires nor runs the active schedules.")
            yield problem("cron", "cron_disabled", message)
        return
    for entry in quarantined[:_MOST_TOLD]:
        message = _("The schedule %(name)s is quarantined: %(reason)s") % entry
        yield problem("cron", "quarantined", message, schedule=entry["id"])
    if len(quarantined) > _MOST_TOLD:
        yield problem("cron", "quarantined", _("More schedules are quarantined."))
    first = schedules.timed(cluster).first()
    if first and first.next_run_at and (late := now - first.next_run_at) > overdue.OVERDUE:
        is_attended = any(worker.coordinates and worker.cron_enabled for worker in workers)
        why = _("the coordinators are not keeping up") if is_attended else _("no live coordinator has cron enabled")
        message = _("The schedule %(name)s should have fired %(span)s ago: %(why)s.")
        message %= {"name": first.name, "span": _for(late), "why": why}
        yield problem("cron", "schedule_overdue", message, schedule=str(first.pk))


def _old_transaction(db: str) -> Iterator[Finding]:
    if found := dialects.of(db).oldest_transaction(connections[db], OLD_TRANSACTION):
        message = _(
            "A transaction (backend pid %(pid)s) has been open for %(span)s. "
            "It holds back vacuum, and claiming slows down until it ends."
        ) % {"pid": found[0], "span": _for(found[1])}
        yield problem("database", "old_transaction", message)
