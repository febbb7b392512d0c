import importlib

import pytest
from django.core.exceptions import ImproperlyConfigured

from jobmaster.exceptions import InvalidOption
from jobmaster.testing import drain
from tests.backend.framework import api, backend
from tests.lab.models import Note


def atomic_task(settings, given):
    settings.TASKS = {"default": backend(), "atomic": backend(ATOMIC=given)}
    return importlib.reload(importlib.import_module("tests.lab.atomic_tasks")).write


def test_a_task_is_told_to_have_finished_as_its_transaction_has(transactional_db, settings, heard):
    write = atomic_task(settings, True)
    for text in ("stays", "raises", "rolls back"):
        write.enqueue(text)
    drain(raise_errors=False)
    finished = [(result.args, result.status) for name, _, result in heard if name == "finished"]
    assert finished == [(["stays"], "SUCCESSFUL"), (["raises"], "FAILED"), (["rolls back"], "FAILED")]
    assert [note.text for note in Note.objects.all()] == ["stays"]


def test_another_database_is_refused(db, settings):
    with pytest.raises(InvalidOption, match="its writes to the database 'other'"):
        atomic_task(settings, "other").enqueue("")
    settings.TASKS = {"default": backend(ATOMIC="nowhere")}
    with pytest.raises(ImproperlyConfigured, match=r"\['ATOMIC'\].*an alias in DATABASES"):
        api.task_backends.create_connection("default")
