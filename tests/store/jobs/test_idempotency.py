import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.db import connection, transaction
from django.utils import timezone

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency, IdempotencyKey, Job, Schedule, Tag
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab import jobs
from tests.lab.models import Note
from tests.store.jobs.steps import elsewhere, on_its_own_connection, uncommitted
from tests.store.rows import DAY, both_databases, coordinate, finish, total
from tests.support.waiting import wait_for

pytestmark = both_databases
once = jobs.echo.using(idempotency_key="{value}")


@pytest.mark.parametrize("status", ["queued", *Job.FINISHED])
def test_a_repeated_call_returns_the_job_in_any_status(status):
    first = once.using(tags="first").enqueue("k")
    if status != "queued":
        finish([first.pk], status)
    again = jobmaster.enqueue(jobs.echo.name, ["other"], idempotency_key=" k ", tags="second", depends_on=first)
    assert (again, again.status, again.args, again.idempotency_key) == (first, status, ["k"], "k")
    assert (total(Job), total(Tag), total(Dependency)) == (1, 1, 0)


def test_a_key_belongs_to_one_name_in_one_cluster(configure):
    configure(CLUSTERS={"default": {}, "eu": {}})
    made = {once.enqueue("k"), once.using(cluster="eu").enqueue("k"), jobs.nothing.using(idempotency_key="k").enqueue()}
    assert len(made) == 3


def test_many_get_an_id_each():
    old, parent = once.enqueue("old"), jobs.nothing.enqueue()
    ids = once.using(depends_on=parent).enqueue_many([("b",), ("old",), ("a",), ("b",)])
    assert [Job.objects.get(pk=pk).args for pk in ids] == [["b"], ["old"], ["a"], ["b"]]
    assert (ids[1], total(Job), total(Dependency)) == (old.pk, 4, 2)


def test_calls_that_race_in_any_order_make_one_job_for_each_key():
    def call(seed):
        keys = random.Random(seed).sample(range(1200), 1200)
        return dict(zip(keys, once.enqueue_many((key,) for key in keys), strict=True))

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(on_its_own_connection(call), range(4))
    assert others == [first] * 3
    assert set(Job.objects.values_list("pk", flat=True)) == set(first.values())


def is_anyone_waiting():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
        return cursor.fetchone()


@pytest.mark.postgresql
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_the_second_of_two_transactions_waits_and_gets_the_firsts_job(level):
    def second():
        with transaction.atomic():
            connection.cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
            own = once.enqueue("own")
            found, ids = once.enqueue("k"), once.enqueue_many([("own",), ("k",), ("free",)])
            Note.objects.create(text="the transaction goes on")
        assert ids[:2] == [own.pk, found.pk]
        return found

    with ThreadPoolExecutor(1) as pool:
        with uncommitted(lambda: once.enqueue("k")) as first:
            caller = pool.submit(on_its_own_connection(second))
            wait_for(is_anyone_waiting)
        assert caller.result() == first
    assert (total(Job), Note.objects.count()) == (3, 1)


@pytest.mark.postgresql
def test_an_old_snapshot_does_not_return_a_job_that_has_gone():
    gone = once.enqueue("k")
    with transaction.atomic():
        connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert Job.objects.count() == 1
        elsewhere(Job.objects.all().delete)
        new = once.enqueue("k")
    assert [new] == list(Job.objects.all()) != [gone]


def test_a_rollback_frees_the_key():
    with suppress(ZeroDivisionError), transaction.atomic():
        once.enqueue("k")
        raise ZeroDivisionError
    assert [once.enqueue("k")] == drain()


def test_a_job_that_sql_has_deleted_frees_its_key():
    once.enqueue("k")
    connection.cursor().execute("DELETE FROM jobmaster_job")
    assert [once.enqueue("k")] == drain()


def test_the_id_that_a_caller_in_another_database_gets_comes_true_whoever_is_first():
    with transaction.atomic(using="other"):
        promised, overtaken = once.enqueue("promised"), once.enqueue("overtaken")
        assert (once.enqueue_many([("promised",)]), total(Job)) == ([promised.pk], 0)
        assert elsewhere(lambda: once.enqueue("overtaken")) == overtaken
    assert drain() == [overtaken, promised]


def test_a_reserved_id_whose_caller_rolled_back_is_used_or_forgotten():
    with transaction.atomic(using="other"):
        once.enqueue_many([("used",), ("forgotten",)])
        transaction.set_rollback(True, using="other")
    assert [once.enqueue("used")] == drain()
    table(IdempotencyKey, "default").filter(key="forgotten").update(reserved_at=timezone.now() - 8 * DAY)
    coordinate()
    assert list(IdempotencyKey.objects.values_list("key", flat=True)) == ["used"]


def test_a_key_holds_on_both_sides_of_a_migration(migrate_anywhere):
    stays, moves = once.enqueue("stays"), once.using(run_after="1d").enqueue("moves")
    migrate_anywhere()
    coordinate()
    assert [jobmaster.get_job(one.pk).cluster for one in (stays, moves)] == ["default", "new"]
    for cluster in ("default", "new"):
        assert [once.using(cluster=cluster).enqueue(key) for key in ("stays", "moves")] == [stays, moves]
    assert total(Job) == total(IdempotencyKey) == 2


def test_archiving_frees_a_key_again_and_again(archive_anywhere):
    for _ in range(2):
        finish([once.enqueue("k").pk])
        coordinate()
    assert list(Job.objects.in_cluster("attic").values_list("idempotency_key", flat=True)) == ["k", "k"]
    assert total(IdempotencyKey) == 0


def test_retention_frees_a_key(configure):
    configure(CLUSTERS={"default": {"RETENTION_TTL": "1h"}})
    finish([once.enqueue("k").pk])
    coordinate()
    assert total(Job) == total(IdempotencyKey) == 0


def test_every_occurrence_and_failure_handler_runs():
    @job(name="once", idempotency_key="fixed")
    def fixed(job_id=None): ...

    jobs.fail.using(max_retries=0, on_failure=fixed).enqueue_many([(), ()])
    Schedule.objects.create(name="hourly", job_name="once", every="1h")
    assert [one.name for one in drain(advance="2h", raise_errors=False)].count("once") == 4


def test_it_goes_with_neither_a_unique_key_nor_a_secret():
    with pytest.raises(InvalidOption, match="idempotency_key: cannot go with a unique_key"):
        once.using(unique_key="k").enqueue("k")
    with pytest.raises(InvalidOption, match="idempotency_key: is stored in plain text"):
        job(name="pay", idempotency_key="{card}", secret_args=["card"])(lambda card: None)
