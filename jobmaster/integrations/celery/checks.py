from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error, Warning

from jobmaster.api import registry
from jobmaster.integrations.celery.beat import entries
from jobmaster.integrations.celery.discovery import celery_apps, discover


def check_broker(**kwargs: Any) -> list[CheckMessage]:
    if not celery_apps():
        # The project may make its app in a module of tasks.
        registry.import_job_modules()
    if celery_apps():
        return []
    hint = (
        'Set CELERY_BROKER_URL = "jobmaster://", and remove any environment variable of that name, which Celery '
        "prefers. Import the module that makes your Celery app in the project's __init__.py."
    )
    message = "No Celery app has jobmaster as its broker, so jobmaster's workers will run no task."
    return [Warning(message, hint=hint, id="jobmaster_celery.W001")]


def check_periodic_tasks(**kwargs: Any) -> list[CheckMessage]:
    if not apps.is_installed("django_celery_beat"):
        return []
    message = "django-celery-beat is installed, but jobmaster's workers do not run its periodic tasks."
    hint = "Copy them with `manage.py jobmaster schedules import-beat`, and then take it out of INSTALLED_APPS."
    return [Warning(message, hint=hint, id="jobmaster_celery.W002")]


def check_beat_schedule(**kwargs: Any) -> list[CheckMessage]:
    """Any module of tasks may add an entry."""
    registry.import_job_modules()
    discover()
    return [
        Error(problem, hint="Change the entry, or remove it.", id="jobmaster_celery.E001")
        for problem in entries.problems
    ]
