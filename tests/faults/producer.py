"""A process that enqueues at a steady pace, in transactions of which some roll back and some are cut off.

Each transaction writes its jobs' ids to the ledger before it ends, and a note of its own to the database. The note is
the witness: whether it is there afterwards tells whether the transaction committed, even if nobody heard the answer.
"""

import random
import threading
import time
from importlib import import_module
from itertools import count
from uuid import uuid4

from django.db import DatabaseError, InterfaceError, connections, transaction

from jobmaster import Priority
from jobmaster.models import Schedule
from jobmaster.store.cluster import clusters
from tests.faults import terms
from tests.faults.celery_tasks import enqueue_workflow
from tests.faults.jobs import brief, hang, mourn, reindex, stuck, tick, work
from tests.faults.sharing import enqueue_crowd
from tests.faults.site import COUNT_WAITING, IN_USE, REFUSED_LINE
from tests.lab.ledger import Ledger
from tests.lab.models import Note

DELAY = 1.5
_ROLLED_BACK = 0.1
_TRANSACTIONS_A_PAUSE = 2
_LONGEST_CATCH_UP = 5
_HOT_THREADS = 3
_STEADY = ("plain", "exactly once", "repeated")
# These may return a job that exists.
ABSORBED = ("unique", "repeated")
_MOST_PLAIN_AMONG_THE_OTHERS = 15
# On a slow machine it waits for the workers, once it is this many seconds of work ahead of them.
_LONGEST_LEAD, _SMALLEST_LEAD = 15, 100


def _plain(using, rng, size):
    """The others' slow jobs keep batches small, so what a long storm needs beyond that goes to a lane of its own."""
    mixed = min(size, _MOST_PLAIN_AMONG_THE_OTHERS)
    return using(work).enqueue_many([()] * mixed) + using(work, lane="bulk").enqueue_many([()] * (size - mixed))


def _family(using, rng, size):
    parents = using(work).enqueue_many([{"seconds": 0.02}, {"failures": rng.choice([0, 1, 100])}])
    children = using(work, depends_on=parents).enqueue_many([()] * 2)
    return parents + children + [using(work, depends_on=children).enqueue().pk]


def _limited(using, rng, size):
    limit = rng.choice([1, 2])
    limited = using(work, concurrency_limit=limit, concurrency_key=f"{limit}", timeout="2s")
    return limited.enqueue_many([{"seconds": 0.03}] * 6)


def _many_keys(using, rng, size):
    """Short jobs, so that they are claimed ahead and follow each other in their slots."""
    options = {"concurrency_limit": 1, "concurrency_key": "tenant {metadata[tenant]}", "timeout": "2s"}
    ids = []
    for tenant in rng.sample(range(100), 8):
        keyed = using(work, **options, fair_key=f"{rng.randrange(3)}", metadata={"tenant": tenant})
        ids += keyed.enqueue_many([()] * rng.choice([1, 2, 2, 20]))
    return ids


def _shared_and_limited(using, rng, size):
    """Hundreds could begin at once. They share their slots with jobs that run alone."""
    return using(brief, concurrency_limit=2, concurrency_key="2").enqueue_many([()] * 20)


def _two_limits(using, rng, size):
    """They share their rate with the bursts, and their slots with the limited jobs."""
    both = using(work, concurrency_limit=2, concurrency_key="2", rate_limit="20/s", rate_key="rate", timeout="2s")
    return both.enqueue_many([{"seconds": 0.01}] * 5)


def _bursts(using, rng, size):
    return using(work, rate_limit="20/s", rate_key="rate").enqueue_many([()] * rng.choice([2, 2, 2, 2, 2, 2, 2, 70]))


def _exactly_once(name):
    return lambda using, rng, size: getattr(import_module("tests.faults.exactly_once_jobs"), name)(using, rng)


# Each takes a function that applies options, a source of randomness and a size, and returns the ids of its jobs.
KINDS = {
    "plain": _plain,
    "once": lambda using, rng, size: using(work, max_retries=0).enqueue_many([{"seconds": 0.02}] * 8),
    "slow": lambda using, rng, size: [using(work, max_retries=n).enqueue(seconds=0.8).pk for n in (0, 3)],
    "flaky": lambda using, rng, size: using(work).enqueue_many([{"failures": 2}, {"snoozes": 1}]),
    "doomed": lambda using, rng, size: [using(work, max_retries=1, on_failure=mourn).enqueue(failures=100).pk],
    "hanging": lambda using, rng, size: [using(hang).enqueue().pk],
    "delayed": lambda using, rng, size: using(work, run_after=DELAY).enqueue_many([()] * 5),
    "unique": lambda using, rng, size: [using(work, unique_key=f"{rng.randrange(2)}", run_after=0.3).enqueue().pk],
    "family": _family,
    "limited": _limited,
    "rated": _bursts,
    "many keys": _many_keys,
    "two limits": _two_limits,
    "shared and limited": _shared_and_limited,
    "stuck": lambda using, rng, size: [using(stuck, concurrency_key="stuck").enqueue().pk],
    "refused": lambda using, rng, size: using(work).enqueue_many([{}, {"says": REFUSED_LINE}, {}]),
    "crowd": enqueue_crowd,
    "sealed": terms.enqueue_sealed,
    "expiring": terms.enqueue_expiring,
    "repeated": terms.enqueue_repeated,
    "workflow": enqueue_workflow,
    "exactly once": _exactly_once("enqueue_a_few"),
    "exactly once, awkward": _exactly_once("enqueue_awkward"),
    "gated and atomic": _exactly_once("enqueue_gated"),
    "gated": lambda using, rng, size: [using(work, max_retries=0).enqueue(gate="go").pk],
}
# A hot key has threads of its own. Nobody opens a gate unless a test does.
USUAL_KINDS = (*(kind for kind in KINDS if "gated" not in kind), "hot")


def create_schedules():
    policies = [("catch_up", "queue", ""), ("latest", "skip", "shared"), ("latest", "queue", "shared")]
    for misfire, overlap, key in [*policies, ("skip", "allow", "")]:
        name = f"{misfire}-{overlap}"
        options = {"misfire": misfire, "overlap": overlap, "singleton_key": key, "max_catch_up": 3}
        Schedule.objects.create(name=name, job_name=tick.name, args=[name], cron="* * * * * *", **options)


def produce(seed, jobs_a_second, pause, kinds, follows_migration):
    """Each transaction has the steady kinds, whose plain jobs keep the pace, and one of the other kinds in turn."""
    rng, ledger, due = random.Random(seed), Ledger(), time.monotonic()
    period = pause / _TRANSACTIONS_A_PAUSE
    for number in range(_HOT_THREADS * ("hot" in kinds)):
        threading.Thread(target=_keep_a_key_hot, args=[random.Random(f"{seed} {number}")], daemon=True).start()
    if not (others := [kind for kind in kinds if kind not in (*_STEADY, "hot")]):
        threading.Event().wait()
    for turn in count(rng.randrange(len(others))):
        due = max(due + period, time.monotonic() - _LONGEST_CATCH_UP)
        time.sleep(max(0, due - time.monotonic()))
        chosen = [others[turn % len(others)], *(kind for kind in _STEADY if kind in kinds)]
        try:
            waiting = sum(connections[db].cursor().execute(COUNT_WAITING).fetchone()[0] for db in IN_USE)
            if waiting > _SMALLEST_LEAD + _LONGEST_LEAD * jobs_a_second:
                continue
            cluster, size = clusters.get(), jobs_a_second * period
            if cluster.is_migrating:
                # Most of the traffic follows the migration, and the rest is forwarded.
                size *= 1.7 if follows_migration else 0.3
                cluster = clusters.get(cluster.migrate_to) if follows_migration else cluster
            _transact(ledger, rng, cluster, chosen, round(size))
        except (DatabaseError, InterfaceError):
            connections.close_all()


def _transact(ledger, rng, cluster, kinds, size):
    def using(definition, **options):
        # A limit holds within one cluster, and through its migration.
        keys = {name: f"{cluster.name}:{key}" for name, key in options.items() if name.endswith("_key")}
        return definition.using(cluster=cluster.name, priority=rng.choice(list(Priority)), **options | keys)

    using.cluster, using.database = cluster.name, cluster.database
    name, began = uuid4().hex, time.monotonic()
    with transaction.atomic(using=cluster.database):
        ids = {kind: KINDS[kind](using, rng, size) for kind in kinds}
        number = sum(len(some) for kind, some in ids.items() if kind not in ABSORBED)
        Note.objects.using(cluster.database).create(text=f"{name} {number}")
        ledger.write("enqueued", transaction=name, began=began, ids=ids)
        transaction.set_rollback(rng.random() < _ROLLED_BACK, using=cluster.database)


def _keep_a_key_hot(rng):
    """Back-to-back transactions that enqueue one key, and then make a change that names the job which they got."""
    while True:
        try:
            cluster, name, began = clusters.get(), uuid4().hex, time.monotonic()
            cluster = clusters.get(cluster.migrate_to) if cluster.is_migrating else cluster
            with transaction.atomic(using=cluster.database):
                pk = reindex.using(cluster=cluster.name, unique_key="hot", run_after=0.3).enqueue().pk
                time.sleep(rng.uniform(0.1, 0.5))
                Note.objects.using(cluster.database).create(text=f"{name} 0 {pk}")
                Ledger().write("enqueued", transaction=name, began=began, ids={"hot": [pk]})
                transaction.set_rollback(rng.random() < _ROLLED_BACK, using=cluster.database)
        except (DatabaseError, InterfaceError):
            connections.close_all()
            time.sleep(0.2)
