"""The keys of limits behind which most jobs wait."""

import time
from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from typing import NotRequired, TypedDict
from uuid import UUID

from django.db import models
from django.db.models import QuerySet

from jobmaster.models import Job
from jobmaster.queries import jobs, scanning
from jobmaster.queries.payloads import Masking
from jobmaster.queries.reading import COUNT_CAP, Count, count_up_to, iso, time_limit
from jobmaster.queries.records import Id, Moment, Payload, Public, Word
from jobmaster.store.cluster import catalog
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import clock
from jobmaster.store.db.dialects import gates as gate_sql
from jobmaster.store.db.dialects import keyed_jobs
from jobmaster.store.db.transactions import table
from jobmaster.store.limits import keys
from jobmaster.values.attempts import Gate

MOST_KEYS, MOST_HOLDERS = 25, 5
# Waiting jobs that one statement counts, and the most that are counted for one key.
STEP, _DEPTH_CAP = 20_000, 100_000


class JobLink(TypedDict):
    id: Public[Id]
    name: Public[str]


class LimitSummary(TypedDict):
    kind: Public[Word]
    key: NotRequired[Payload[str]]
    waiting: Public[Count]
    first_in_line: Public[JobLink]
    # Slots that are held or, of a rate, the starts in its latest period.
    used: Public[int]
    limit: Public[int]
    period_seconds: Public[float | None]
    holders: Public[list[JobLink]]
    # None if it has room. A slot opens sooner if its holder ends sooner.
    opens_at: Public[Moment | None]


class Limits(TypedDict):
    limits: Public[list[LimitSummary]]
    # How many keys have jobs waiting. If it is capped, the time ran out before all had been counted.
    keys: Public[Count]


def listing(cluster: ClusterConfig, *, payloads: bool = False) -> Limits:
    db = cluster.database
    waiting, is_cut_short = _waiting(cluster)
    gates = [gate for gate, _count in waiting.most_common(MOST_KEYS)]
    query = keyed_jobs.query(db, cluster.name, clock.now(db))
    used, heads = gate_sql.use_and_heads(query, gates)
    openings = gate_sql.openings(query, [gate for gate in gates if gate.kind == keys.RATE])
    firsts = table(Job, db).defer("result").in_bulk([head.id for head in heads.values()])
    holders, spec = _holders(cluster, gates), cache(catalog.find_or_assume)
    limits = []
    for gate in gates:
        if gate not in heads or not (first := firsts.get(UUID(heads[gate].id))):
            continue
        limit = getattr(first, f"{gate.kind}_limit", 1)
        ends: list[datetime] = [job.slot_held_until for job in holders[gate] if job.slot_held_until]
        opens_at = openings.get(gate) if gate.kind == keys.RATE else min(ends, default=None)
        period = first.rate_period if gate.kind == keys.RATE else None
        summary: LimitSummary = {
            "kind": gate.kind,
            "waiting": {"count": min(waiting[gate], _DEPTH_CAP), "capped": waiting[gate] > _DEPTH_CAP},
            "first_in_line": _link(first),
            "used": used[gate],
            "limit": limit,
            "period_seconds": period.total_seconds() if period else None,
            "holders": [_link(job) for job in holders[gate][:MOST_HOLDERS]],
            "opens_at": iso(opens_at) if used[gate] >= limit else None,
        }
        limits.append(summary | {"key": Masking(first.name, first, spec).value(gate.key)} if payloads else summary)
    return {"limits": limits, "keys": {"count": len(waiting), "capped": is_cut_short}}


def _link(job: Job) -> JobLink:
    return {"id": str(job.pk), "name": job.name}


def _waiting(cluster: ClusterConfig) -> tuple[Counter[Gate], bool]:
    """The kinds take turns, and a step passes over the rest of its last key, so that no backlog hides the others."""
    waiting: Counter[Gate] = Counter()
    blocked = jobs.with_status(cluster, Job.Status.BLOCKED)
    places, deadline = [(kind, "") for kind in keys.KINDS], time.monotonic() + scanning.SCAN_SECONDS
    while places and not (places[0][1] and time.monotonic() > deadline):
        kind, after = places.pop(0)
        with time_limit(cluster.database):
            counts, last = _count_some(blocked.filter(blocked_on=kind, blocked_key__gt=after))
        waiting.update({Gate(kind, key): count for key, count in counts.items()})
        places += [(kind, last)] if last else []
    return waiting, bool(places)


def _count_some(rest: QuerySet[Job]) -> tuple[dict[str, int], str | None]:
    """The first keys with their counts, and the last of them if there may be more."""
    last = rest.order_by("blocked_key").values_list("blocked_key", flat=True)[STEP:].first()
    whole = rest.filter(blocked_key__lt=last) if last else rest
    counts = dict(whole.values_list("blocked_key").annotate(models.Count("blocked_key")))
    if last:
        counts[last] = count_up_to(rest.filter(blocked_key=last), _DEPTH_CAP + 1, ["-priority"])["count"]
    return counts, last


def _holders(cluster: ClusterConfig, gates: list[Gate]) -> dict[Gate, list[Job]]:
    """Those that must end soonest come first."""
    holders = defaultdict(list)
    active = table(Job, cluster.database).filter(cluster=cluster.name, status__in=Job.ACTIVE, finished_at__isnull=True)
    for kind in {gate.kind for gate in gates}:
        own = active.filter(**{f"{kind}_key__in": [gate.key for gate in gates if gate.kind == kind]})
        for job in own.only("name", "slot_held_until", f"{kind}_key").order_by("slot_held_until", "id")[:COUNT_CAP]:
            holders[Gate(kind, getattr(job, f"{kind}_key"))].append(job)
    return holders
