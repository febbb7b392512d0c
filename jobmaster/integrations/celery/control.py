"""The two commands of Celery's remote control that need no word from a worker: `ping` and `revoke`."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from celery import states
from celery.backends.base import DisabledBackend
from django.db.models import Q, QuerySet

from jobmaster.exceptions import InvalidTransition
from jobmaster.integrations.celery import discovery, entries
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.cluster.workers import live_workers
from jobmaster.store.db import clock
from jobmaster.store.db.paging import batches
from jobmaster.store.db.transactions import table
from jobmaster.store.jobs import operations


def obey(command: str, arguments: dict[str, Any], destination: list[str] | None) -> list[dict[str, Any]]:
    """Returns the replies: one for each host with a live worker."""
    if command == "revoke":
        ids = arguments["task_id"]
        revoke([str(one) for one in (ids if isinstance(ids, list | tuple | set) else [ids])], arguments["terminate"])
    elif command != "ping":
        raise NotImplementedError(
            f"Of Celery's remote control jobmaster has ping and revoke, and not {command!r}. "
            "The admin and `manage.py jobmaster` show and change what workers do."
        )
    answer = {"ok": "pong" if command == "ping" else "flagged as revoked"}
    return [{node: answer} for node in _live_nodes() if not destination or node in destination]


def _live_nodes() -> list[str]:
    hosts: set[str] = set()
    for cluster in clusters.every().values():
        if not cluster.is_archived:
            workers = live_workers(cluster, clock.now(cluster.database)).filter(runs_jobs=True)
            hosts.update(workers.values_list("hostname", flat=True))
    return [f"jobmaster@{host}" for host in sorted(hosts)]


def revoke(task_ids: list[str], terminate: bool) -> None:
    """An id is marked first, since its job may be yet to come: that of a retry, or of a later step in a chain."""
    moving: set[str] = set()
    for page in batches(task_ids):
        for task_id in page:
            entries.mark_revoked(task_id)
        spared: set[str] = set()
        names: dict[str, str] = {}
        for db in clusters.databases():
            # A job with no message is its own task id.
            jobs = table(Job, db).filter(Q(reference__in=page) | Q(pk__in=_uuids(page), on_abort__isnull=False))
            jobs = jobs.exclude(cluster__in=clusters.archived_names())
            operations.CANCEL.apply_to_all(jobs if terminate else jobs.exclude(status=Job.Status.RUNNING))
            names |= _names_by_task_id(jobs)
            spared.update(_names_by_task_id(jobs.filter(status=Job.Status.RUNNING)))
            moving.update(_names_by_task_id(jobs.filter(status=Job.Status.BLOCKED, blocked_on=Job.BlockedOn.MOVE)))
        for task_id in set(page) - spared - moving:
            backend = discovery.app_of(discovery.find(names[task_id]) if task_id in names else None).backend
            if isinstance(backend, DisabledBackend):
                continue
            if backend.get_state(task_id) in (states.PENDING, states.RETRY):
                backend.mark_as_revoked(task_id, "revoked")
    if moving:
        raise InvalidTransition(f"The task {min(moving)} is being moved to another database. Revoke it again shortly.")


def _names_by_task_id(jobs: QuerySet[Job]) -> dict[str, str]:
    return {reference or str(pk): name for pk, reference, name in jobs.values_list("pk", "reference", "name")}


def repeat_revocation(task_id: str) -> None:
    if entries.is_revoked(task_id):
        revoke([task_id], terminate=False)


def _uuids(texts: list[str]) -> list[UUID]:
    ids = []
    for text in texts:
        with suppress(ValueError):
            ids.append(UUID(text))
    return ids
