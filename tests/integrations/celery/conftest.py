"""The tests' project has no Celery. These tests give it the three settings, and take them away again."""

import pytest
from django.apps import apps
from django.core.checks.registry import registry as check_registry
from django.db import connection
from django.test import override_settings

from jobmaster.api import registry
from jobmaster.coordinator.duties import HOUSEKEEPING
from tests.integrations.celery.settings import THE_THREE_SETTINGS


@pytest.fixture(scope="module")
def celery_models(django_db_setup, django_db_blocker):
    sources, duties = list(registry.sources), list(HOUSEKEEPING)
    checks = set(check_registry.registered_checks)
    with override_settings(**THE_THREE_SETTINGS):
        models = list(apps.get_app_config("jobmaster_celery").get_models())
        with django_db_blocker.unblock(), connection.schema_editor() as editor:
            for model in models:
                editor.create_model(model)
        definitions, schedules = dict(registry.definitions), dict(registry.schedules)
        yield models
        with django_db_blocker.unblock(), connection.schema_editor() as editor:
            for model in reversed(models):
                editor.delete_model(model)
    registry.sources[:], HOUSEKEEPING[:] = sources, duties
    check_registry.registered_checks &= checks
    for known, before in ((registry.definitions, definitions), (registry.schedules, schedules)):
        known.clear()
        known.update(before)


@pytest.fixture
def app(celery_models, db, ledger):
    from tests.lab.on_celery import celery_app

    celery_app.set_current()
    return celery_app


@pytest.fixture
def worker(app, processes):
    """Starts a real worker, with the three settings and any others."""
    return lambda *arguments, **options: processes.worker(*arguments, **THE_THREE_SETTINGS | options)
