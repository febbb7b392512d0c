import sys

import django
import pytest
from django.core.exceptions import ImproperlyConfigured

import jobmaster
from jobmaster.api import other_queues, registry
from jobmaster.exceptions import UnknownJob
from jobmaster.models import Job
from jobmaster.testing import drain
from tests.lab import jobs

OURS = {"BACKEND": "jobmaster.backend.JobMasterBackend"}


@pytest.fixture
def install(write_module, settings, monkeypatch):
    """Install an app with this `tasks.py`. Dramatiq stands for the queue that is absent."""
    monkeypatch.setattr(registry, "_passed_over", set())
    other_queues.warn_once.cache_clear()

    def install(source):
        write_module("guest.__init__", "")
        write_module("guest.tasks", source)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "guest"]

    return install


@pytest.mark.django_db
@pytest.mark.parametrize(
    "source",
    [
        "from dramatiq import actor",
        "import dramatiq.brokers.redis",
        "try:\n    import dramatiq\nexcept ImportError:\n    raise ImportError('Please install Dramatiq')",
    ],
)
def test_an_app_that_lacks_another_queue_is_passed_over_with_one_warning(install, caplog, source):
    install(source)
    with pytest.raises(UnknownJob):
        jobmaster.enqueue("no.such.job")
    jobmaster.enqueue(jobs.echo.name, [1])
    drain()
    assert Job.objects.get().result == 1
    assert [message for message in caplog.messages if "guest" in message] == [
        "Passing over guest.tasks, because dramatiq is not installed."
    ]


@pytest.mark.django_db
@pytest.mark.parametrize("by_name", [True, False], ids=["enqueue by name", "drain"])
def test_an_app_that_lacks_celery_is_passed_over(install, monkeypatch, caplog, by_name):
    made = jobs.echo.enqueue(1)
    monkeypatch.setitem(sys.modules, "celery", None)
    install("from celery import shared_task")
    if by_name:
        with pytest.raises(UnknownJob):
            jobmaster.enqueue("no.such.job")
    else:
        assert drain() == [made]
    assert "Passing over guest.tasks, because celery is not installed." in caplog.messages


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import no_such_library", ModuleNotFoundError),
        ("from django.db import no_such_name", ImportError),
        ("try:\n    import dramatiq\nexcept ImportError:\n    import no_such_library", ModuleNotFoundError),
        ("1 / 0", ZeroDivisionError),
        ("import dramatiq\nfrom jobmaster import job\n@job\ndef would_never_run(): ...", ModuleNotFoundError),
    ],
)
def test_any_other_broken_module_is_fatal(install, source, error):
    install(source)
    for _ in range(2):
        with pytest.raises(error):
            registry.discover()


def test_a_module_that_the_settings_ask_for_is_never_passed_over(write_module, configure):
    configure(IMPORTS=[write_module("asked_for", "import dramatiq")])
    with pytest.raises(ImproperlyConfigured, match="dramatiq"):
        registry.discover()


@pytest.mark.parametrize(("source", "is_fatal"), [("import django_rq", False), ("import no_such_library", True)])
def test_another_backend_is_passed_over_only_for_its_queue(write_module, settings, caplog, source, is_fatal):
    other_queues.warn_once.cache_clear()
    settings.TASKS = {"default": OURS, "other": {"BACKEND": write_module("their_backend", source) + ".Backend"}}
    if is_fatal:
        with pytest.raises(ModuleNotFoundError):
            registry.discover()
    else:
        registry.discover()
        assert "Passing over TASKS['other'], because django_rq is not installed." in caplog.messages


def test_a_worker_runs_beside_queues_that_are_not_installed(processes, install, settings, tmp_path):
    install("import dramatiq")
    made = jobs.echo.enqueue(1)
    framework = [] if "django_tasks" in settings.INSTALLED_APPS or django.VERSION >= (6, 0) else ["django_tasks"]
    worker = processes.burst(
        INSTALLED_APPS=[*settings.INSTALLED_APPS, *framework],
        TASKS={"default": OURS, "other": {"BACKEND": "absent_queue.Backend"}},
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert jobmaster.get_job(made.pk).result == 1
    assert "guest.tasks, because dramatiq" in worker.output
    assert "TASKS['other'], because absent_queue" in worker.output
