import runpy
from datetime import date, timedelta
from importlib.util import find_spec

import django
import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone

import jobmaster
from jobmaster import Priority
from jobmaster.api import registry
from jobmaster.exceptions import InvalidPayload, UnknownCluster
from jobmaster.models import Job
from jobmaster.testing import assert_enqueued, drain
from tests.backend import tasks
from tests.backend.framework import IMMEDIATE, InvalidTask, api, backend

pytestmark = pytest.mark.django_db


def plain():
    pass


def test_a_task_imported_before_the_setting_was_overridden_runs(mailoutbox):
    result = tasks.email_users.enqueue(["user@example.com"], "Hello", message="Hello there!")
    assert (result.status, result.attempts, result.started_at, result.backend) == ("READY", 0, None, "default")
    assert_enqueued(tasks.email_users, kwargs={"subject": "Hello"}, max_retries=0)
    assert not mailoutbox
    drain()
    assert tasks.email_users.get_result(result.id).return_value == 1
    assert mailoutbox[0].subject == "Hello"


def test_async_calls_and_tasks():
    result = async_to_sync(tasks.count_notes.aenqueue)()
    drain()
    async_to_sync(result.arefresh)()
    assert result.return_value == async_to_sync(tasks.count_notes.aget_result)(result.id).return_value == [1, 0]


def test_priorities_map_onto_the_five_levels_in_order():
    numbers = [-100, -50, -49, -1, 0, 1, 49, 50, 100]
    results = [tasks.echo.using(priority=number).enqueue() for number in numbers]
    assert [jobmaster.get_job(result.id).priority for result in results] == [1, 1, 2, 2, 3, 4, 4, 5, 5]
    assert [tasks.echo.get_result(result.id).task.priority for result in results] == numbers


def test_using_chooses_the_lane_the_time_and_the_backend(settings, configure):
    configure(CLUSTERS={"default": {}, "eu": {}})
    settings.TASKS = {"default": backend(CLUSTER="eu", TIMEOUT="5m"), "plain": backend()}
    later = tasks.echo.using(backend="plain", queue_name="mail", run_after=timezone.now() + timedelta(hours=1))
    result, usual = later.enqueue(1), jobmaster.get_job(tasks.echo.enqueue(2).id)
    job = jobmaster.get_job(result.id)
    assert (job.cluster, job.lane, job.run_after, job.timeout.seconds) == ("default", "mail", later.run_after, 60)
    assert (usual.cluster, usual.lane, usual.timeout.seconds) == ("eu", "default", 300)
    assert tasks.echo.get_result(result.id).task == later
    assert [one.result for one in drain("59m")] == [2]
    assert [one.result for one in drain("1m")] == [1]


def test_using_leaves_the_definition_as_declared():
    tasks.email_users.using(priority=-100, queue_name="bulk")
    job = jobmaster.enqueue("tests.backend.tasks.email_users", args=[[], "", ""])
    assert (job.priority, job.lane, job.max_retries) == (Priority.HIGH, "default", 0)


def test_a_task_enqueued_by_name_has_a_result():
    job = jobmaster.enqueue("tests.backend.tasks.describe", args=[0])
    dated = jobmaster.enqueue("tests.backend.tasks.echo", args=[date(2027, 1, 2)], run_after="1h")
    drain()
    assert tasks.describe.get_result(str(job.pk)).return_value[:3] == [str(job.pk), "RUNNING", 1]
    assert tasks.echo.get_result(str(dated.pk)).args == [date(2027, 1, 2)]


def test_tasks_are_not_registered_unless_a_backend_points_here(settings):
    settings.TASKS = {"default": IMMEDIATE}
    registry.definitions.pop("tests.backend.tasks.echo", None)
    registry.discover()
    assert "tests.backend.tasks.echo" not in registry.definitions


def test_a_rollback_takes_the_task_with_it():
    with transaction.atomic():
        tasks.echo.enqueue()
        transaction.set_rollback(True)
    assert not Job.objects.exists()


def test_arguments_are_normalised_as_django_does():
    result = tasks.echo.enqueue({"pair": (1, 2), "bytes": b"abc", "$type": "uuid"})
    assert result.args == [drain()[0].result] == [{"pair": [1, 2], "bytes": "abc", "$type": "uuid"}]


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ([date(2027, 1, 2)], TypeError, "Unsupported type"),
        ([{1: "one"}], InvalidPayload, "key that is not text"),
        ([1, 2], InvalidPayload, "do not fit tests.backend.tasks.echo"),
    ],
)
def test_bad_arguments_are_refused(args, error, message):
    with pytest.raises(error, match=message):
        tasks.echo.enqueue(*args)
    assert not Job.objects.exists()


def test_bad_tasks_are_refused(settings):
    with pytest.raises(InvalidTask, match="lane: is 500 characters long"):
        tasks.echo.using(queue_name="q" * 500)
    jobmaster.job(plain)
    with pytest.raises(InvalidTask, match="already the name of a job"):
        api.task(plain)
    settings.TASKS = {"default": backend() | {"QUEUES": ["default"]}}
    with pytest.raises(InvalidTask, match="Queue 'mail' is not valid"):
        tasks.echo.using(queue_name="mail")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (backend(RETRIES=1), r"TASKS\['default'\]\['OPTIONS'\]\['RETRIES'\]: unknown key; the keys are .*MAX_RETRIES"),
        (backend(MAX_RETRIES=-1), "'MAX_RETRIES'.*whole number"),
        (backend(TIMEOUT="soon"), "'TIMEOUT'.*soon"),
        (backend(RETRY_DELAY=[]), "'RETRY_DELAY'.*must list"),
        (backend(CLUSTER=3), "'CLUSTER'.*must be text"),
        (backend() | {"OPTIONS": []}, "must be a dict"),
        (backend() | {"QUEUES": "mail"}, "'QUEUES'.*must be a list"),
    ],
)
def test_bad_settings_name_their_key(settings, params, message):
    settings.TASKS = {"default": params}
    with pytest.raises(ImproperlyConfigured, match=message):
        api.task_backends["default"]


def test_options_are_read_as_people_type_them(settings):
    settings.TASKS = {"default": backend(max_retries=" 2", Timeout="90s", CLUSTER=None)}
    job = jobmaster.get_job(tasks.echo.enqueue().id)
    assert (job.max_retries, job.timeout.seconds) == (2, 90)


def test_an_unknown_cluster_is_named(settings):
    settings.TASKS = {"default": backend(CLUSTER="mars")}
    with pytest.raises(UnknownCluster, match="mars"):
        tasks.echo.enqueue()


def test_the_app_must_be_installed(settings):
    assert api.default_task_backend.check() == []
    settings.INSTALLED_APPS = ["django.contrib.contenttypes"]
    assert [error.id for error in api.default_task_backend.check()] == ["jobmaster.E003"]


@pytest.mark.skipif(django.VERSION >= (6, 0), reason="Django has the framework itself.")
def test_an_old_backport_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("django_tasks.__version__", "0.11.0")
    with pytest.raises(ImproperlyConfigured, match=r"django-tasks 0\.12 or newer, and 0\.11\.0 is installed"):
        runpy.run_path(find_spec("jobmaster.backend.framework").origin)
