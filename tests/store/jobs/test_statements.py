"""The hand-written statements, in sessions and on tables that are not as Django would have them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from jobmaster import Priority
from jobmaster.models import Job
from jobmaster.store.cluster import clusters
from jobmaster.store.db import clock
from jobmaster.store.jobs.progress import store_news
from jobmaster.store.jobs.start import start
from jobmaster.values.attempts import LogLine
from tests.lab import jobs
from tests.store.jobs.steps import succeed, take, take_batch

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db]
MOMENT = datetime(2020, 3, 4, 5, 6, 7, 123456, tzinfo=UTC)


def execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.description and cursor.fetchall()


@pytest.mark.parametrize(
    "setting",
    [
        "extra_float_digits = 0",
        "extra_float_digits = -15",
        "IntervalStyle = sql_standard",
        "IntervalStyle = iso_8601",
        "DateStyle = 'ISO, DMY'",
        "TimeZone = 'Asia/Kathmandu'",
        "standard_conforming_strings = off",
        "array_nulls = off",
    ],
)
def test_a_job_goes_its_way_whatever_the_session_is_set_to(setting):
    execute(f"SET LOCAL {setting}")
    odd = jobs.echo.using(run_after=MOMENT, timeout=90_000.25, stop_grace=1.75, metadata={"text": "\\'%s"})
    ids = [*odd.enqueue_many([("\\'\x1f",)] * 3), odd.enqueue("\\'\x1f").pk]
    overdue = jobs.echo.using(run_after=timedelta(hours=-1)).enqueue()
    first = take_batch(2)
    assert first.reached == {Priority.MEDIUM: (MOMENT, str(ids[1]))}
    claims = first.claims + take_batch(9, first.reached).claims
    assert [taken.job.id for taken in claims] == [str(pk) for pk in (*ids, overdue.pk)]
    assert {(taken.job.timeout, taken.job.stop_grace) for taken in claims[:4]} == {(90_000.25, 1.75)}
    assert start(clusters.get(), claims) == claims == list(filter(succeed(claims).stored.get, claims))
    execute("SET LOCAL TimeZone = 'UTC'")
    stored = Job.objects.filter(pk__in=ids).values_list("args", "metadata", "run_after")
    assert list(stored) == [(["\\'\x1f"], {"text": "\\'%s"}, MOMENT)] * 4
    run_after, created_at = Job.objects.values_list("run_after", "created_at").get(pk=overdue.pk)
    assert created_at - run_after == timedelta(hours=1)


def test_a_delay_of_days_is_as_long_in_a_zone_that_changes_its_clocks():
    execute("SET LOCAL TimeZone = 'Europe/Berlin'")
    now, zone = clock.now("default"), ZoneInfo("Europe/Berlin")
    delays = (timedelta(days=days) for days in range(30, 360, 30))
    delay = next(delay for delay in delays if (now + delay).astimezone(zone).dst() != now.astimezone(zone).dst())
    later = jobs.echo.using(run_after=delay)
    later.enqueue()
    later.enqueue_many([()])
    execute("SET LOCAL TimeZone = 'UTC'")
    assert [job.run_after - job.created_at for job in Job.objects.all()] == [delay] * 2


def test_claim_start_and_settle_touch_only_their_own_rows_of_a_partitioned_table():
    with transaction.atomic():
        execute("""
            ALTER TABLE jobmaster_job RENAME TO whole;
            CREATE TABLE jobmaster_job (LIKE whole INCLUDING DEFAULTS) PARTITION BY LIST (args);
            CREATE TABLE ours PARTITION OF jobmaster_job FOR VALUES IN ('["ours"]');
            CREATE TABLE theirs PARTITION OF jobmaster_job DEFAULT
        """)
        ours, theirs = (jobs.echo.enqueue(whose) for whose in ("ours", "theirs"))

        def statuses():
            return [Job.objects.get(pk=one.pk).status for one in (ours, theirs)]

        def require_the_same_ctid():
            assert execute("SELECT count(DISTINCT ctid), count(DISTINCT tableoid) FROM jobmaster_job") == [(1, 2)]

        require_the_same_ctid()
        claims = take(1)
        assert statuses() == ["claimed", "queued"]
        others = take(1)
        require_the_same_ctid()
        assert start(clusters.get(), claims) == claims
        assert statuses() == ["running", "claimed"]
        start(clusters.get(), others)
        require_the_same_ctid()
        assert list(succeed(claims).stored) == claims
        assert statuses() == ["succeeded", "running"]
        transaction.set_rollback(True)


def talk_and_succeed(claims):
    for taken in claims:
        taken.started_at, taken.result, taken.progress = taken.claimed_at, "7", {"done": 1}
        taken.logs.append(LogLine(taken.claimed_at, 20, "lab", "begun"))
    assert len(store_news(clusters.get(), claims)) == len(claims)
    for taken in claims:
        taken.logs.append(LogLine(taken.claimed_at, 20, "lab", "done"))
    assert len(succeed(claims).stored) == len(claims)


def test_news_and_successes_take_as_many_statements_for_many_jobs_as_for_one(django_assert_num_queries):
    jobs.echo.enqueue_many([()] * 601)
    one, *many = take(1) + [taken for _ in range(30) for taken in take(20)]
    with CaptureQueriesContext(connection) as for_one:
        talk_and_succeed([one])
    with django_assert_num_queries(len(for_one)):
        talk_and_succeed(many)


@pytest.mark.parametrize("rows", [200, 800, 5000])
@pytest.mark.parametrize("analysed", ["never", "when empty", "when emptied", "when full"])
def test_a_batch_reads_only_its_own_rows_whatever_the_statistics_say(rows, analysed):
    def rows_read():
        return execute("""
            SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE oid = 'jobmaster_job'::regclass
                OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'jobmaster_job'::regclass)
        """)[0][0]

    execute("TRUNCATE jobmaster_job CASCADE")
    if analysed == "when emptied":
        jobs.echo.enqueue_many([()] * 100)
        execute("DELETE FROM jobmaster_job")
    if analysed in ("when empty", "when emptied"):
        execute("ANALYZE jobmaster_job")
    jobs.echo.enqueue_many([()] * rows)
    if analysed == "when full":
        execute("ANALYZE jobmaster_job")
    claims = take(100)
    before = rows_read()
    assert start(clusters.get(), claims) == claims
    talk_and_succeed(claims)
    # A few versions of each row, for each of three statements. A small table may be read whole, but not for each job.
    assert rows_read() - before < 30 * len(claims)
