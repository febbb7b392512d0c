"""Apart from conftest.py, so that the storm's workers do not import pytest."""

from tests.settings import INSTALLED_APPS

THE_THREE_SETTINGS = {
    "INSTALLED_APPS": [*INSTALLED_APPS, "jobmaster.integrations.celery", "tests.lab.on_celery"],
    "CELERY_BROKER_URL": "jobmaster://",
    "CELERY_RESULT_BACKEND": "jobmaster",
}
