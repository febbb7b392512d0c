from contextlib import contextmanager
from datetime import date, timedelta
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, IntegrityError
from django.db.models import F
from django.db.models.signals import post_save
from django.forms import modelform_factory
from django.utils import timezone

import jobmaster
from jobmaster.exceptions import (
    InvalidOption,
    InvalidPayload,
    InvalidTransition,
    PayloadTooLarge,
    PriorityDisabled,
    UnknownJob,
)
from jobmaster.models import Dependency, Job, Log
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab.jobs import echo, fail
from tests.store.rows import DAY, add_history, both_databases, coordinate, hourly

pytestmark = pytest.mark.django_db


def force(job, **columns):
    table(Job, "default").filter(pk=job.pk).update(**columns)


def fresh(job):
    return jobmaster.get_job(job.pk)


@contextmanager
def refused(error=InvalidTransition, match=None):
    """And nothing is written, and the test's transaction goes on."""
    before = list(Job.objects.order_by("pk").values())
    with pytest.raises(error, match=match):
        yield
    assert list(Job.objects.order_by("pk").values()) == before


def assigned(job, values):
    for name, value in values.items():
        setattr(job, name, value)
    return job


WAYS = {
    "save": lambda job, **values: assigned(job, values).save(),
    "asave": lambda job, **values: async_to_sync(assigned(job, values).asave)(),
    "save_base": lambda job, **values: assigned(job, values).save_base(),
    "update_fields": lambda job, **values: assigned(job, values).save(update_fields=values),
    "update": lambda job, **values: Job.objects.filter(pk=job.pk).update(**values),
    "aupdate": lambda job, **values: async_to_sync(Job.objects.filter(pk=job.pk).aupdate)(**values),
    "bulk_update": lambda job, **values: Job.objects.bulk_update([assigned(job, values)], values),
    "update_or_create": lambda job, **values: Job.objects.update_or_create(values, pk=job.pk),
}


@pytest.fixture(params=WAYS)
def write(request):
    return WAYS[request.param]


def test_a_stale_instance_does_not_run_its_job_again(write):
    stale = echo.using(max_retries=0).enqueue("once")
    drain()
    write(stale, metadata={"a": date(2027, 1, 2)})
    assert drain() == []
    job = fresh(stale)
    assert (job.status, job.attempts, job.result, job.metadata) == ("succeeded", 1, "once", {"a": date(2027, 1, 2)})


def test_metadata_is_changed_in_place_and_key_by_key():
    first = echo.using(metadata={"gone": 0, "nested": {"flag": 1}}).enqueue()
    second, held = Job.objects.only("name").get(), first.metadata
    second.metadata["b"] = 2
    held["nested"]["flag"] = True
    first.save()
    del held["gone"]
    first.save()
    second.save()
    first.save()
    assert fresh(first).metadata == {"nested": {"flag": True}, "b": 2}
    assert fresh(first).metadata["nested"]["flag"] is True


def test_a_refreshed_instance_has_no_changes_and_a_save_sends_the_signal():
    def listen(instance, update_fields, **kwargs):
        heard.append((instance is job, set(update_fields)))

    job, heard = echo.enqueue(), []
    drain()
    job.refresh_from_db()
    job.max_retries = F("max_retries") * 0 + 9
    post_save.connect(listen, Job)
    job.save()
    post_save.disconnect(listen, Job)
    assert (heard, job.max_retries) == ([(True, {"max_retries"})], 9)


def test_what_the_store_owns_is_refused_with_what_to_use(write):
    job = echo.enqueue()
    drain()
    for name, value, advice in [
        ("status", "queued", r"retry\(\)"),
        ("claim", uuid4(), r"release\(\)"),
        ("cancel_requested", True, r"cancel\(\)"),
        ("unique_key", "k", r"enqueue\(\)"),
        ("cluster", "another", "MIGRATE_TO"),
    ]:
        with refused(match=advice):
            write(fresh(job), **{name: value})
    with refused(InvalidOption, r"retry\(\)"):
        write(fresh(job), finished_at=None)


def test_backdating_makes_a_held_job_due_and_a_finished_one_old(write):
    job, past = echo.using(run_after="30d").enqueue(), timezone.now() - DAY
    with refused(match="only a finished job"):
        write(fresh(job), finished_at=past)
    write(job, run_after=past)
    assert fresh(job).status == "queued"
    assert drain() == [job]
    write(job, finished_at=past)
    assert fresh(job).finished_at == past


def test_an_update_takes_expressions_and_is_all_or_nothing(monkeypatch):
    monkeypatch.setattr("jobmaster.store.jobs.edits.BATCH", 2)
    ids = echo.enqueue_many([()] * 5)
    assert Job.objects.filter(status="queued").update(run_after=F("run_after") + 30 * DAY, priority="high") == 5
    assert Job.objects.filter(status="held", priority="high").count() == 5
    table(Job, "default").filter(pk=ids[-1]).update(status="running")
    with refused(match="is running, so its timeout"):
        Job.objects.update(timeout="1h")


def test_new_arguments_are_checked_and_get_their_call_form(write):
    job, twin = echo.enqueue(), echo.enqueue(date(2027, 1, 2))
    with refused(InvalidPayload, "do not fit"):
        write(fresh(job), args=[1, 2])
    force(job, unfit=True)
    write(job, args=[date(2027, 1, 2)])
    assert (fresh(job).call_form, fresh(job).unfit) == (twin.call_form, False)
    assert [one.result for one in drain()] == [date(2027, 1, 2)] * 2


def test_changes_get_the_checks_of_enqueue(configure):
    configure(CLUSTERS={"default": {"MAX_MESSAGE_BYTES": 100, "DISABLED_PRIORITIES": ["low"]}})
    echo.using(concurrency_limit=1).enqueue()
    for error, values in [
        (PayloadTooLarge, {"args": ["x" * 200]}),
        (InvalidPayload, {"args": [object()]}),
        (InvalidPayload, {"args": "text"}),
        (PriorityDisabled, {"priority": "low"}),
        (InvalidOption, {"lane": ""}),
        (InvalidOption, {"max_retries": -1}),
        (InvalidOption, {"timeout": "never"}),
        (InvalidOption, {"metadata": []}),
        (InvalidTransition, {"name": fail.name}),
    ]:
        with refused(error):
            Job.objects.update(**values)


def test_arguments_that_made_a_key_stay_until_the_job_has_succeeded():
    echo.using(unique_key="{value}").enqueue("secret")
    with refused(match="has a key"):
        Job.objects.update(args=["another"])
    drain()
    assert Job.objects.update(args=[], kwargs={}, result=None) == 1
    assert Job.objects.values_list("args", "result").get() == ([], None)


def test_a_job_is_not_made_by_copying_or_overwriting():
    job = echo.enqueue()
    for attempt in (
        lambda: assigned(fresh(job), {"pk": None}).save(),
        lambda: assigned(fresh(job), {"pk": uuid4()}).save(),
        lambda: Job.objects.bulk_create([assigned(fresh(job), {"pk": None})]),
        lambda: Job.objects.bulk_create([Job(pk=job.pk, name="x")], None, False, True, ["status"], ["id"]),
        lambda: Job.objects.create(name=echo.name, status="running"),
        lambda: Job.objects.get_or_create(name=echo.name, concurrency_key="k"),
        lambda: Job.objects.create(name=jobmaster.job(name="limited", concurrency_limit=1)(lambda: None).name),
    ):
        with refused():
            attempt()
    with refused(IntegrityError):
        Job(pk=job.pk, name=echo.name).save()


def test_plain_and_finished_jobs_can_be_created():
    made = Job.objects.create(name=echo.name, args=[1])
    (old,) = Job.objects.bulk_create([Job(name="long.gone", status="failed")])
    assert fresh(old).finished_at is not None
    assert drain() == [made]
    assert made.call_form == echo.enqueue(2).call_form


def test_a_schedules_related_manager_cannot_take_its_waiting_jobs():
    schedule, other = hourly(), hourly("other")
    job = schedule.trigger()
    for attempt in (
        lambda: other.jobs.add(fresh(job)),
        lambda: other.jobs.set([fresh(job)], bulk=False),
        lambda: schedule.jobs.set([]),
        lambda: schedule.jobs.remove(fresh(job), bulk=False),
        lambda: schedule.jobs.clear(bulk=False),
    ):
        with refused():
            attempt()


def test_a_model_form_shows_a_refusal_as_an_error():
    job, form = echo.enqueue(), modelform_factory(Job, fields=["status", "lane"])
    assert "retry()" in str(form({"status": "failed", "lane": "mail"}, instance=fresh(job)).errors)
    drain()
    form({"status": "queued", "lane": "mail"}, instance=job).save()
    assert (fresh(job).status, fresh(job).lane) == ("succeeded", "mail")


def test_no_log_is_left_without_its_job():
    job = echo.enqueue()
    add_history([job.pk])
    line, failure = job.logs.first(), job.failures.get()
    Job.objects.all().delete()
    line.message = failure.error = "edited"
    for row in (line, failure):
        with refused(DatabaseError):
            row.save()
    with refused(UnknownJob):
        job.logs.create(created_at=timezone.now(), level=20)
    assert not Log.objects.exists()


@both_databases
def test_a_stale_instance_follows_its_job_to_another_database(configure):
    configure(CLUSTERS={"default": {}, "new": {"DATABASE": "other"}})
    stale = echo.using(run_after="30d").enqueue()
    configure(CLUSTERS={"default": {"MIGRATE_TO": "new"}})
    coordinate()
    stale.lane = "mail"
    stale.save()
    assert Job.objects.in_cluster("new").get().lane == "mail"
    stale.delete()
    assert not Job.objects.in_cluster("new").exists()


@pytest.fixture(params=["instance", "queryset"])
def delete(request):
    return lambda job: (fresh(job) if request.param == "instance" else Job.objects.filter(pk=job.pk)).delete()


@pytest.mark.django_db(transaction=True)
def test_deleting_a_parent_settles_its_dependants_at_once(delete):
    waiting, done = echo.enqueue(), echo.enqueue()
    doomed, freed = echo.using(depends_on=waiting).enqueue(), echo.using(depends_on=done).enqueue()
    # As if its worker had died before it looked at the dependants.
    force(done, status="succeeded", finished_at=timezone.now())
    assert delete(waiting) == (1, {"jobmaster.Job": 1})
    delete(done)
    assert (fresh(doomed).status, fresh(freed).status) == ("cancelled", "queued")
    assert not Dependency.objects.filter(pending=True).exists()


@pytest.mark.django_db(transaction=True)
def test_deleting_an_admitted_job_gives_its_room_to_the_next(delete):
    admitted, behind = (echo.using(concurrency_limit=1, concurrency_key="k").enqueue() for _ in range(2))
    force(behind, status="blocked", blocked_on="concurrency", blocked_key="k")
    delete(admitted)
    assert fresh(behind).status == "queued"


def test_a_job_that_holds_a_slot_or_is_moving_is_not_deleted(delete):
    holder, moving = echo.using(concurrency_limit=1).enqueue(), echo.enqueue()
    force(holder, status="running", slot_held_until=timezone.now() + timedelta(minutes=1))
    force(moving, move_id=uuid4())
    with refused(match=r"cancel\(\)"):
        delete(holder)
    for attempt in (lambda: delete(moving), lambda: Job.objects.update(lane="mail")):
        with refused(match="being moved"):
            attempt()


def test_everything_can_be_cleaned_up():
    parent = echo.using(unique_key="k", concurrency_limit=1).enqueue()
    echo.using(depends_on=parent).enqueue()
    add_history([parent.pk])
    everything = Job.objects.all()
    assert len(everything) == 2
    counts = {"jobmaster.Job": 2, "jobmaster.Dependency": 1, "jobmaster.Failure": 1, "jobmaster.Log": 2}
    assert everything.delete() == (6, counts)
    assert not everything
