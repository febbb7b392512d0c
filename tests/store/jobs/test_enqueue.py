from datetime import datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.http import HttpResponse
from django.urls import path
from django.utils import timezone

import jobmaster
from jobmaster import Priority, job
from jobmaster.api import registry
from jobmaster.exceptions import InvalidOption, InvalidPayload, PayloadTooLarge, UnknownCluster, UnknownJob
from jobmaster.models import Job, Schedule
from jobmaster.signals import before_enqueue
from jobmaster.store.cluster import catalog
from jobmaster.testing import drain
from tests.lab import jobs
from tests.lab.models import Note

pytestmark = pytest.mark.django_db


def view(request):
    jobs.echo.enqueue("from a view")
    return HttpResponse(1 / int(request.GET["divisor"]))


urlpatterns = [path("", view)]


def test_the_returned_job_is_what_was_stored():
    returned = jobs.echo.using(run_after="5m", retry_delay=["1s", 2], metadata={"a": timedelta(1)}).enqueue((1, 2))
    stored = Job.objects.values().get()
    assert {name: getattr(returned, name) for name in stored} == stored
    assert (stored["cluster"], stored["lane"], stored["priority"]) == ("default", "default", Priority.MEDIUM)
    assert (stored["timeout"], stored["max_retries"], stored["status"]) == (timedelta(minutes=1), 3, "queued")
    assert stored["run_after"] - stored["created_at"] == timedelta(minutes=5)


def test_the_nearest_option_wins_and_metadata_is_merged(configure):
    configure(CLUSTERS={"default": {"DEFAULT_TIMEOUT": "5m", "DEFAULT_MAX_RETRIES": 9}})
    defined = job(lane="a", priority="high", max_retries=1, metadata={"x": 1, "y": 1})(lambda: None)
    made = defined.using(lane="b", metadata={"y": 2}).using(max_retries=0, metadata={"z": 3}).enqueue()
    assert (made.lane, made.priority, made.max_retries, made.timeout) == ("b", Priority.HIGH, 0, timedelta(minutes=5))
    assert made.metadata == {"x": 1, "y": 2, "z": 3}
    assert defined.enqueue().lane == "a"


def test_a_job_beyond_the_look_ahead_window_is_held():
    moment = timezone.now() + timedelta(minutes=11)
    held = Job.objects.get(pk=jobs.echo.using(run_after=moment).enqueue().pk)
    assert (held.status, held.run_after) == ("held", moment)
    with pytest.raises(InvalidOption, match="naive"):
        jobs.echo.using(run_after=datetime(2030, 1, 1))  # noqa: DTZ001


@pytest.mark.django_db(transaction=True)
def test_a_view_that_raises_under_atomic_requests_leaves_no_job(client, settings, monkeypatch):
    settings.ROOT_URLCONF = __name__
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    with pytest.raises(ZeroDivisionError):
        client.get("/?divisor=0")
    assert not Job.objects.exists()
    client.get("/?divisor=1")
    assert Job.objects.count() == 1


def test_a_savepoint_that_rolls_back_takes_its_job_with_it():
    kept = jobs.echo.enqueue()
    with transaction.atomic():
        jobs.echo.enqueue()
        transaction.set_rollback(True)
    assert list(Job.objects.all()) == [kept]


@pytest.mark.parametrize("bad", [float("nan"), "a\0b", "\ud800"], ids=["nan", "nul", "surrogate"])
def test_a_bad_argument_leaves_the_transaction_usable(bad):
    with transaction.atomic():
        for attempt in (
            lambda: jobs.echo.enqueue(bad),
            lambda: jobs.echo.enqueue_many([(1,), (bad,)]),
            lambda: jobs.echo.using(metadata={"tag": bad}).enqueue(),
        ):
            with pytest.raises(InvalidPayload):
                attempt()
        Note.objects.create()
    assert (Note.objects.count(), Job.objects.count()) == (1, 0)


def test_arguments_must_fit_the_function_and_the_cluster(configure):
    with pytest.raises(InvalidPayload, match=r"do not fit tests\.lab\.jobs\.echo: .*'colour'"):
        jobs.echo.enqueue(colour="red")
    with pytest.raises(PayloadTooLarge, match="MAX_MESSAGE_BYTES allows 131072"):
        jobs.echo.enqueue("é" * 70_000)
    with pytest.raises(UnknownCluster, match="there are: default"):
        jobs.echo.using(cluster="eu").enqueue()
    configure(CLUSTERS={"default": {"MAX_MESSAGE_BYTES": -1}})
    assert jobs.echo.enqueue("é" * 70_000).status == "queued"


def test_enqueue_many_keeps_order_and_takes_tuples_and_dicts():
    awkward = "\x1f'\"\\,{}%s"
    ids = jobs.echo.enqueue_many({"value": [n, awkward]} if n % 2 else ([n, awkward],) for n in range(4500))
    stored = list(Job.objects.order_by("pk"))
    assert [one.pk for one in stored] == ids
    assert [one.kwargs.get("value") or one.args[0] for one in stored] == [[n, awkward] for n in range(4500)]
    assert jobs.echo.enqueue_many([]) == []


def test_enqueue_many_is_all_or_nothing():
    with pytest.raises(InvalidPayload, match="item 4100: a int is neither a dict"):
        jobs.echo.enqueue_many([(n,) for n in range(4100)] + [7])
    assert not Job.objects.exists()


def test_enqueue_many_can_draw_on_a_queryset():
    Note.objects.bulk_create(Note() for _ in range(2500))
    assert len(jobs.echo.enqueue_many(Note.objects.values_list("pk").iterator(100))) == 2500


def test_enqueueing_from_async_code():
    assert async_to_sync(jobs.echo.aenqueue)(1).args == [1]
    assert async_to_sync(jobmaster.aenqueue)(jobs.echo.name, [2], lane="mail").lane == "mail"


def test_enqueueing_by_name_or_alias():
    assert jobmaster.enqueue(" lab.old_echo ", kwargs={"value": 1}).name == jobs.echo.name
    with pytest.raises(UnknownJob, match=r"Did you mean 'tests\.lab\.jobs\.echo'"):
        jobmaster.enqueue("tests.lab.jobs.ecko")


def test_a_process_without_the_code_gets_the_published_options():
    @job(name="far.away", lane="far", timeout="7s", unique_key="{region}:{account}")
    def far_away(account, region="eu", *, password="not published"):
        pass

    catalog.publish()
    del registry.definitions["far.away"]
    made = jobmaster.enqueue("far.away", args=[42])
    assert (made.lane, made.timeout, made.unique_key) == ("far", timedelta(seconds=7), "eu:42")
    assert "not published" not in str(catalog.find("far.away").signature)
    with pytest.raises(InvalidPayload, match="account"):
        jobmaster.enqueue("far.away")


def test_before_enqueue_may_add_metadata():
    def tag(name, metadata, **kwargs):
        metadata["request"] = name

    before_enqueue.connect(tag)
    try:
        jobs.echo.using(metadata={"own": 1}).enqueue()
        jobs.echo.enqueue_many([()])
    finally:
        before_enqueue.disconnect(tag)
    tagged = {"request": jobs.echo.name}
    assert list(Job.objects.order_by("pk").values_list("metadata", flat=True)) == [tagged | {"own": 1}, tagged]
    assert jobs.echo.enqueue().metadata == {}


class StaleReplica:
    """The other database has the tables and none of the rows."""

    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


@pytest.mark.slow
@pytest.mark.django_db(databases=["default", "other"], transaction=True)
def test_every_read_that_leads_to_a_write_uses_the_write_alias(settings, processes):
    settings.DATABASE_ROUTERS = [f"{__name__}.StaleReplica"]
    failing = jobs.fail.using(max_retries=0).enqueue()
    assert jobs.echo.using(unique_key="k").enqueue() == jobs.echo.using(unique_key="k").enqueue()
    dependant = jobs.echo.using(depends_on=failing, allow_failed_dependencies=True).enqueue()
    Schedule.objects.create(name="s", job_name=jobs.echo.name, cron="@daily").trigger()
    processes.burst(DATABASE_ROUTERS=settings.DATABASE_ROUTERS)
    assert jobmaster.get_job(dependant.pk).status == "succeeded"
    assert Job.objects.filter(status="failed").retry() == 1
    failing.cancel()
    assert failing.status == "cancelled"
    failing.retry()
    assert [ran.status for ran in drain(raise_errors=False)] == ["failed"]
    assert not Job.objects.exists()
