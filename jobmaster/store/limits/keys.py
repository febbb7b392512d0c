"""A job's gates, and their locks."""

import zlib
from collections.abc import Iterable

from django.db import connections
from django.db.models import QuerySet

from jobmaster.models import Job
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db import dialects
from jobmaster.store.db.dialects.keyed_jobs import Candidate
from jobmaster.store.db.transactions import is_own_transaction, lock_names, table
from jobmaster.values.attempts import Gate
from jobmaster.values.turns import LIMIT_KEYS

SINGLETON, CONCURRENCY, RATE = KINDS = (
    Job.BlockedOn.SINGLETON.value,
    Job.BlockedOn.CONCURRENCY.value,
    Job.BlockedOn.RATE.value,
)
FIELDS = LIMIT_KEYS
# Gates share locks, because PostgreSQL has room for only a few thousand in all.
_LOCKS = 128
# A frozen process keeps its locks for ten seconds, and the thread that waits for them has other jobs to see to.
_PATIENCE = 0.5


def gates_of(job: Job | Candidate) -> list[Gate]:
    own = job.singleton_key, job.concurrency_key, job.rate_key
    return [Gate(kind, key) for kind, key in zip(KINDS, own, strict=True) if key]


def limit_at(gate: Gate, job: Candidate) -> int:
    if gate.kind == SINGLETON:
        # A suspended job is counted as a use of its own key.
        return 1 + job.holds_its_singleton_key
    return job.concurrency_limit if gate.kind == CONCURRENCY else job.rate_limit


def has_passed(gate: Gate, job: Candidate) -> bool:
    return job.gates_passed > KINDS.index(gate.kind)


def lock(cluster: ClusterConfig, gates: Iterable[Gate]) -> set[Gate]:
    """Once in a transaction. Returns the gates that it has had to leave, because somebody keeps their locks."""
    db = cluster.database
    names = {gate: f"{cluster.name} gate {zlib.crc32(gate.key.encode()) % _LOCKS}" for gate in gates}
    if not is_own_transaction(db):
        lock_names(db, set(names.values()))
        return set()
    kept = dialects.of(db).lock_names_within(connections[db], set(names.values()), _PATIENCE)
    return {gate for gate, name in names.items() if name in kept}


def unfinished(cluster: ClusterConfig, gate: Gate) -> QuerySet[Job]:
    jobs = table(Job, cluster.database).filter(cluster=cluster.name, finished_at__isnull=True)
    return jobs.filter(**{f"{gate.kind}_key": gate.key})
