"""From queued to claimed. Each claim has a token of its own, and only that token can change the job afterwards."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from django.db import connections
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from jobmaster.models import Job
from jobmaster.store.cluster import lanes
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.transactions import atomic, is_postgresql, skipping_locked, table
from jobmaster.values.attempts import Assignment, Claim

# A job's place in its bucket: its `run_after` and id.
Place = tuple[datetime, str]


@dataclass(frozen=True)
class Claimant:
    """A worker, and what it can run."""

    worker_id: UUID
    names: frozenset[str]
    runs_occurrences: bool = True
    unfit_shapes: frozenset[int] = frozenset()


class Batch(NamedTuple):
    claims: list[Claim]
    # For each priority, the place of the last job taken.
    reached: dict[int, Place]


def claim(
    cluster: ClusterConfig, claimant: Claimant, lane: str, quotas: Mapping[int, int], after: Mapping[int, Place]
) -> Batch:
    """Claim up to a quota of due jobs from each of a lane's buckets: highest priority first, then in order.

    A search may start `after` a place, to skip index entries that an old snapshot keeps from being cleaned up.
    """
    run = _claim_in_one_statement if is_postgresql(cluster.database) else claim_portably
    return run(cluster, claimant, lane, quotas, after)


def claim_portably(
    cluster: ClusterConfig, claimant: Claimant, lane: str, quotas: Mapping[int, int], after: Mapping[int, Place]
) -> Batch:
    db, token = cluster.database, uuid4()
    with atomic(db):
        now = clock.now(db)
        due = table(Job, db).filter(
            status=Job.Status.QUEUED, cluster=cluster.name, lane=lane, run_after__lte=now, name__in=claimant.names
        )
        due = due.exclude(shape__in=claimant.unfit_shapes).exclude(lane__in=lanes.paused(cluster))
        if not claimant.runs_occurrences:
            due = due.filter(schedule__isnull=True)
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
        taken.update(status=Job.Status.CLAIMED, claim=token, worker_id=claimant.worker_id, absorbs_duplicates=False)
        return Batch(claims_of(taken.order_by("-priority", "run_after", "pk"), now), reached)


def claims_of(jobs: QuerySet[Job], now: datetime) -> list[Claim]:
    """Rebuild claims from their rows. That of a running job has its recorded start."""
    texts = {f"{name}_text": Cast(name, TextField()) for name in ("args", "kwargs", "metadata")}
    claims, here = [], time.monotonic()
    job: Any
    for job in jobs.defer("args", "kwargs", "metadata", "result", "error").annotate(**texts):
        is_running = job.status == Job.Status.RUNNING
        assignment = Assignment(
            id=str(job.pk),
            name=job.name,
            args=job.args_text,
            kwargs=job.kwargs_text,
            metadata=job.metadata_text,
            attempt=job.attempts if is_running else job.attempts + 1,
            is_last_attempt=job.retries_used >= job.max_retries,
            timeout=job.timeout.total_seconds(),
            scheduled_for=job.scheduled_for and job.scheduled_for.timestamp(),
            scheduled_zone=job.scheduled_zone,
            log_lines=job.log_lines,
            shape=job.shape,
            waited=(now - max(job.run_after, job.created_at)).total_seconds(),
            limited=bool(job.singleton_key or job.concurrency_key or job.rate_key),
            recovered=job.recovered,
        )
        started_at = here - (now - job.started_at).total_seconds() if is_running else 0.0
        claims.append(Claim(assignment, str(job.claim), job.lane, job.priority, here, started_at))
    return claims


# The fields of Assignment, then what orders the jobs. Times are numbers, which load many times faster.
_RETURNED = """
    id::text, name, args::text, kwargs::text, metadata::text, attempts + 1, retries_used >= max_retries,
    date_part('epoch', timeout), date_part('epoch', scheduled_for), scheduled_zone, log_lines, shape,
    date_part('epoch', {now} - greatest(run_after, created_at)),
    coalesce(singleton_key, concurrency_key, rate_key) IS NOT NULL, recovered,
    priority, date_part('epoch', run_after)
"""


@lru_cache(maxsize=256)
def _conditions(db: str, cluster: str, lane: str, claimant: Claimant) -> tuple[str, str]:
    """That a job is one for this worker, and that its lane is not paused. Quoted once, as there may be many names."""
    quote = connections[db].ops.compose_sql  # type: ignore[attr-defined]
    fits = quote("cluster = %s AND lane = %s AND name = ANY(%s::text[])", [cluster, lane, list(claimant.names)])
    fits += quote(" AND shape <> ALL(%s::bigint[])", [list(claimant.unfit_shapes)]) if claimant.unfit_shapes else ""
    fits += "" if claimant.runs_occurrences else " AND schedule_id IS NULL"
    paused = quote("SELECT FROM jobmaster_lane WHERE cluster = %s AND name = %s AND paused", [cluster, lane])
    return fits, f"NOT EXISTS ({paused})"


def _claim_in_one_statement(
    cluster: ClusterConfig, claimant: Claimant, lane: str, quotas: Mapping[int, int], after: Mapping[int, Place]
) -> Batch:
    token, now = str(uuid4()), clock.now_sql()
    fits, lane_is_open = _conditions(cluster.database, cluster.name, lane, claimant)
    buckets = []
    for priority, quota in quotas.items():
        beyond = ""
        if priority in after:
            moment, last_id = after[priority]
            beyond = f"AND (run_after, id) > ('{moment.isoformat()}', '{UUID(last_id)}')"
        buckets.append(
            f"""ARRAY(SELECT ctid FROM jobmaster_job
            WHERE status = 'queued' AND {fits} AND priority = {priority:d} AND run_after <= {now} {beyond}
            ORDER BY run_after, id LIMIT {quota:d} FOR NO KEY UPDATE SKIP LOCKED)"""
        )
    with connections[cluster.database].cursor() as cursor:
        cursor.execute(
            f"""UPDATE jobmaster_job
            SET status = 'claimed', claim = '{token}', worker_id = '{claimant.worker_id}', absorbs_duplicates = false
            WHERE ctid = ANY({" || ".join(buckets)}) AND {lane_is_open}
            RETURNING {_RETURNED.format(now=now)}"""
        )
        rows = cursor.fetchall()
    rows.sort(key=lambda row: (-row[-2], row[-1], row[0]))
    here, new = time.monotonic(), tuple.__new__
    claims = [Claim(new(Assignment, row[:-2]), token, lane, row[-2], here) for row in rows]
    last = {row[-2]: row for row in rows}
    return Batch(claims, {priority: (datetime.fromtimestamp(row[-1], UTC), row[0]) for priority, row in last.items()})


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
    return table(Job, db).filter(pk__in=[c.job.id for c in claims], claim__in={c.token for c in claims})


def lock_current(db: str, claims: Collection[Claim], fields: Collection[str]) -> list[tuple[Claim, Job]]:
    """The fence: the claims that are still their jobs' own, in order, each with its locked row."""
    rows = skipping_locked(still_claimed(db, claims)).only("claim", *fields)
    jobs = {(str(job.pk), str(job.claim)): job for job in rows}
    return [(c, job) for c in claims if (job := jobs.pop((c.job.id, c.token), None))]
