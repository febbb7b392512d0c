"""From queued to claimed. Each claim has a token of its own, and only that token can change the job afterwards."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from jobmaster.models import Job
from jobmaster.store.cluster import lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock, dialects, job_rows, notifications
from jobmaster.store.db.dialects import postgresql_jobs
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.job_columns import FIELDS, JSON_COLUMNS
from jobmaster.store.db.notifications import Hint, Topic
from jobmaster.store.db.transactions import atomic, skipping_locked, table
from jobmaster.store.limits import keys, waitlist
from jobmaster.values.attempts import Assignment, Batch, Claim, Claimant, Permit, Place
from jobmaster.values.turns import turn_of


def claim(
    cluster: ClusterConfig, claimant: Claimant, lane: str, quotas: Mapping[int, int], after: Mapping[int, Place]
) -> Batch:
    """Claim up to a quota of due jobs with no key from each of a lane's buckets: highest priority first, then in order.

    A search may start `after` a place, to skip index entries that an old snapshot keeps from being cleaned up.
    """
    if dialects.of(cluster.database).has_job_statements:
        batch = postgresql_jobs.claim(cluster.database, cluster.name, claimant, lane, quotas, after, uuid4())
    else:
        batch = claim_portably(cluster, claimant, lane, quotas, after)
    if limited := [one for one in batch.claims if one.job.limited]:
        _give_turns(cluster, limited)
        return Batch([one for one in batch.claims if not one.job.limited], batch.reached)
    return batch


def _give_turns(cluster: ClusterConfig, claims: list[Claim]) -> None:
    """A limited job that was stored with no `turn`, as by version 0.1, goes back to be claimed through its gates."""
    db, queued = cluster.database, {"status": Job.Status.QUEUED, "claim": None}
    with atomic(db):
        jobs = list(still_claimed(db, claims).select_for_update(no_key=True).only("lane", "priority", *keys.FIELDS))
        job_rows.update(db, {job.pk: queued | {"turn": turn_of(vars(job))} for job in jobs})
        waitlist.remind(cluster, (gate for job in jobs for gate in keys.gates_of(job)))
        for lane, priority in {(job.lane, job.priority) for job in jobs}:
            for topic in (Topic.KEYED, Topic.DUE):
                notifications.send(db, cluster.name, Hint(topic, lane, priority))


def claim_portably(
    cluster: ClusterConfig, claimant: Claimant, lane: str, quotas: Mapping[int, int], after: Mapping[int, Place]
) -> Batch:
    db, token = cluster.database, uuid4()
    with atomic(db):
        now = clock.now(db)
        due = table(Job, db).filter(status=Job.Status.QUEUED, cluster=cluster.name, lane=lane, run_after__lte=now)
        due = due.filter(fitting(claimant), turn=0).exclude(lane__in=lanes.paused(cluster))
        ids, reached = [], {}
        for priority, quota in quotas.items():
            bucket = due.filter(priority=priority).order_by("run_after", "pk")
            if priority in after:
                moment, last_id = after[priority]
                bucket = bucket.filter(Q(run_after__gt=moment) | Q(pk__gt=last_id), run_after__gte=moment)
            for run_after, pk in skipping_locked(bucket).values_list("run_after", "pk")[:quota]:
                ids.append(pk)
                reached[priority] = (run_after, str(pk))
        taken = table(Job, db).filter(pk__in=ids)
        taken.update(status=Job.Status.CLAIMED, claim=token, worker_id=claimant.worker_id)
        return Batch(claims_of(taken.order_by("-priority", "run_after", "pk"), now), reached)


def fitting(claimant: Claimant) -> Q:
    """That a job is one for this worker."""
    fits = Q(name__in=claimant.names) & ~Q(call_form__in=claimant.unfit_call_forms)
    if claimant.shared_names:
        is_shared = Q(name__in=claimant.shared_names, max_retries__gt=0, runs_alone=False)
        fits &= is_shared if claimant.takes_shared else ~is_shared
    return fits if claimant.runs_occurrences else fits & Q(schedule__isnull=True)


def claims_of(jobs: QuerySet[Job], now: datetime) -> list[Claim]:
    """Rebuild claims from their rows. That of a running job has its recorded start."""
    payloads = JSON_COLUMNS.intersection(Assignment._fields)
    texts = {f"{name}_text": Cast(name, TextField()) for name in payloads}
    claims, here = [], time.monotonic()
    job: Any
    for job in jobs.defer(*payloads, "result", "error").annotate(**texts):
        is_running = job.status == Job.Status.RUNNING
        may_expire = job.expires_at and not job.started_at
        due_at = max(filter(None, (job.run_after, job.created_at, None if is_running else job.started_at)))
        fields = {name: _as_assigned(job, name) for name in Assignment._fields if name in FIELDS}
        assignment = Assignment(
            **fields,
            attempt=job.attempts if is_running else job.attempts + 1,
            is_last_attempt=job.retries_used >= job.max_retries,
            waited=(now - due_at).total_seconds(),
            limited=bool(job.singleton_key or job.concurrency_key or job.rate_key),
            is_watched=bool(job.recovered or job.singleton_key or may_expire),
            expires_in=(job.expires_at - now).total_seconds() if may_expire else None,
            may_share=job.max_retries > 0 and not job.runs_alone,
        )
        started_at = here - (now - job.started_at).total_seconds() if is_running else 0.0
        permit = Permit(keys.gates_of(job)) if assignment.limited else None
        claims.append(Claim(assignment, str(job.claim), job.lane, job.priority, here, started_at, permit=permit))
    return claims


def _as_assigned(job: Job, name: str) -> Any:
    match getattr(job, f"{name}_text" if name in JSON_COLUMNS else name):
        case datetime() as moment:
            return moment.timestamp()
        case timedelta() as duration:
            return duration.total_seconds()
        case UUID() as pk:
            return str(pk)
        case value:
            return value


def claimed_by(db: str, worker_id: UUID, among: Collection[Claim] | None = None) -> dict[tuple[str, str], bool]:
    """What the database says a worker holds: for each id and token, whether someone wants it cancelled."""
    own = table(Job, db).filter(status__in=Job.ACTIVE, worker_id=worker_id)
    rows = own if among is None else still_claimed(db, among)
    return {(str(pk), str(token)): cancel for pk, token, cancel in rows.values_list("pk", "claim", "cancel_requested")}


def rebuild(db: str, keys: Collection[tuple[str, str]]) -> list[Claim]:
    """The claims with these ids and tokens, of which a worker has no memory."""
    rows = table(Job, db).filter(pk__in=[pk for pk, _ in keys], claim__in={token for _, token in keys})
    return [claim for claim in claims_of(rows, clock.now(db)) if (claim.job.id, claim.token) in keys]


def still_claimed(db: str, claims: Collection[Claim]) -> QuerySet[Job]:
    """The rows that may still belong to these claims. One job may carry the token of another of them."""
    return among(table(Job, db), [c.job.id for c in claims]).filter(claim__in={c.token for c in claims})


def lock_current(db: str, claims: Collection[Claim], fields: Collection[str]) -> list[tuple[Claim, Job]]:
    """The fence: the claims that are still their jobs' own, in order, each with its locked row."""
    rows = skipping_locked(still_claimed(db, claims)).only("claim", *fields)
    jobs = {(str(job.pk), str(job.claim)): job for job in rows}
    return [(c, job) for c in claims if (job := jobs.pop((c.job.id, c.token), None))]
