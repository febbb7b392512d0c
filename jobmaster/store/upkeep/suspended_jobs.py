"""What forwarding must know of jobs that have steps."""

from collections.abc import Collection
from uuid import UUID

from django.db.models import Q

from jobmaster.models import Job, Step
from jobmaster.store.cluster.clusters import ClusterConfig
from jobmaster.store.db.dialects.by_key import among
from jobmaster.store.db.transactions import BATCH, skipping_locked, table
from jobmaster.store.jobs import waiting
from jobmaster.store.limits.keys import KINDS, SINGLETON
from jobmaster.values.attempts import Gate


def kept_by_atomic_steps(db: str, ids: Collection[UUID]) -> set[UUID]:
    """Their next atomic step could not commit with its record in another database."""
    steps = among(table(Step, db), ids, "job_id").filter(kind=Step.Kind.ATOMIC)
    return set(steps.order_by().values_list("job_id", flat=True).distinct())


def singleton_holders(cluster: ClusterConfig, gates: Collection[Gate]) -> dict[UUID, Gate]:
    """The suspended jobs that hold any of these keys. Each goes first, and the rest of its key follows it.

    The jobs that wait behind one are held here. They could not drain, and must not start once it has gone.
    """
    if not (wanted := [gate.key for gate in gates if gate.kind == SINGLETON]):
        return {}
    jobs = table(Job, cluster.database).filter(cluster=cluster.name, finished_at__isnull=True)
    holds = Q(status__in=Job.WAITING, gates_passed__gt=0, suspended_for__isnull=False)
    holders = dict(jobs.filter(holds, singleton_key__in=wanted).values_list("pk", "singleton_key"))
    in_line = Q(status=Job.Status.QUEUED) | Q(status=Job.Status.BLOCKED, blocked_on__in=KINDS)
    behind = jobs.filter(in_line, singleton_key__in=set(holders.values())).exclude(pk__in=holders)
    if ids := list(skipping_locked(behind).values_list("pk", flat=True)[:BATCH]):
        among(table(Job, cluster.database), ids).update(status=Job.Status.HELD, gates_passed=0, **waiting.UNBLOCKED)
    return {pk: Gate(SINGLETON, str(key)) for pk, key in holders.items()}
