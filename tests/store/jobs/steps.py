"""A worker's steps, taken one at a time, and work on a second connection."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

from django.db import connections, transaction

from jobmaster import Priority
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs import claim
from jobmaster.store.jobs.claim_keyed import claim_keyed
from jobmaster.store.jobs.settle import settle
from jobmaster.values.attempts import Claimant, Ending
from tests.lab import jobs
from tests.support.waiting import wait_for


def take_batch(count, after=None):
    claimant = Claimant(uuid4(), frozenset([jobs.echo.name]))
    return claim.claim(clusters.get(), claimant, "default", {Priority.MEDIUM: count}, after or {})


def take_keyed(count=10, after=None, followers=0, names=(jobs.echo.name,), lane="default", **how):
    quotas = dict.fromkeys(Priority.values, count)
    return claim_keyed(clusters.get(), Claimant(uuid4(), frozenset(names)), lane, quotas, after or {}, followers, **how)


def take(count=10):
    return take_batch(count).claims + take_keyed(count).claims


def succeed(claims):
    for taken in claims:
        taken.started_at = time.monotonic()
        taken.end(Ending.SUCCEEDED, time.monotonic())
    return settle(clusters.get(), claims)


def on_its_own_connection(work):
    def run(*args):
        try:
            return work(*args)
        finally:
            connections.close_all()

    return run


def elsewhere(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(on_its_own_connection(work)).result()


@contextmanager
def uncommitted(enqueue):
    """Gives the job that a caller on another connection has enqueued. It commits when the block ends."""
    made, may_commit = [], threading.Event()

    def call():
        with transaction.atomic():
            made.append(enqueue())
            may_commit.wait()

    with ThreadPoolExecutor(1) as pool:
        caller = pool.submit(on_its_own_connection(call))
        try:
            wait_for(lambda: made or (caller.done() and caller.result()))
            yield made[0]
        finally:
            may_commit.set()
