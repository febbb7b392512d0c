"""A row arrives in another database as it was."""

from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connections, transaction
from django.db.models.signals import post_init
from django.utils import timezone

from jobmaster.models import Job, Log
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import BATCH, table
from jobmaster.store.moves import protocol
from tests.store.rows import add_history, both_databases, old_jobs

pytestmark = both_databases

ODD = "\\'\"%s {NULL}, \x1f\n€😀"


def archive_jobs(ids):
    source = clusters.get()
    return protocol.finish(source, protocol.freeze(Job, source, clusters.get("attic"), ids))


@contextmanager
def arriving_unchanged():
    ids = old_jobs(5)
    for pk, result in zip(ids, (ODD, "null", "", 0.1 + 0.2, None), strict=True):
        table(Job, "default").filter(pk=pk).update(
            args=[ODD, 10**30, None, Decimal("1.10"), timezone.now()],
            kwargs={ODD: {"id": None}},
            result=result,
            error=ODD,
            envelope='{"b": 1,  "a": 2}',
            call_form=2**63 - 1,
            timeout=timedelta(days=400, microseconds=1),
        )
    before = list(table(Job, "default").order_by("pk").values())
    yield ids
    assert list(table(Job, "other").order_by("pk").values()) == [row | {"cluster": "attic"} for row in before]


def test_odd_values_arrive_unchanged(archive):
    with arriving_unchanged() as ids:
        archive_jobs(ids)


@pytest.mark.postgresql
@pytest.mark.parametrize("db", ["default", "other"])
def test_the_two_sessions_need_not_be_set_alike(archive, db):
    settings = (
        "IntervalStyle = sql_standard",
        "DateStyle = 'ISO, DMY'",
        "array_nulls = off",
        "extra_float_digits = -15",
    )
    with arriving_unchanged() as ids, transaction.atomic(using=db):
        for setting in settings:
            connections[db].cursor().execute(f"SET LOCAL {setting}")
        archive_jobs(ids)


@pytest.mark.postgresql
def test_columns_are_matched_by_name(archive):
    swap = "; ".join(
        f"ALTER TABLE jobmaster_job RENAME {old} TO {new}"
        for old, new in (("args", "spare"), ("kwargs", "args"), ("spare", "kwargs"))
    )
    connections["other"].cursor().execute(swap)
    try:
        with arriving_unchanged() as ids:
            archive_jobs(ids)
    finally:
        connections["other"].cursor().execute(swap)


@pytest.mark.postgresql
def test_no_instance_is_made_of_a_finished_job_or_its_parts(archive):
    ids, made = add_history(old_jobs(2)), set()

    def note(sender, **kwargs):
        made.add(sender)

    post_init.connect(note)
    try:
        assert sorted(archive_jobs(ids)) == sorted(ids)
    finally:
        post_init.disconnect(note)
    assert not made & {Job, Log}


def test_many_lines_keep_their_order_and_take_new_ids(archive):
    ids, line = old_jobs(2), {"cluster": "default", "created_at": timezone.now(), "level": 20}
    lines = table(Log, "default").bulk_create(
        Log(job_id=ids[number % 2], message=str(number), **line) for number in range(2 * BATCH + 2)
    )
    table(Log, "other").bulk_create([Log(pk=lines[-1].pk + 10 * BATCH, **line)])
    table(Log, "default").filter(pk=lines[-1].pk).update(id=lines[-1].pk + 10 * BATCH)
    archive_jobs(ids)
    for first, pk in enumerate(ids):
        arrived = table(Log, "other").filter(job_id=pk, cluster="attic").values_list("message", flat=True)
        assert list(map(int, arrived)) == list(range(first, len(lines), 2))
