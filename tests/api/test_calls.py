import subprocess
import sys
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidOption, InvalidPayload
from jobmaster.models import Job
from jobmaster.testing import drain
from tests.support.processes import ROOT

pytestmark = pytest.mark.django_db


def test_an_argument_may_have_any_name():
    defined = job(lambda **given: given)
    given = dict.fromkeys(["self", "func", "args", "kwargs", "name", "context"], 1)
    defined.enqueue(**given)

    async def enqueue():
        await defined.aenqueue(**given)
        await jobmaster.aenqueue(defined.name, kwargs=given)

    async_to_sync(enqueue)()
    drain()
    assert [made.result for made in Job.objects.all()] == [given] * 3


def test_the_public_modules_need_no_import_of_their_own():
    code = """
import django, jobmaster
jobmaster.signals.before_enqueue, jobmaster.exceptions.UnknownJob
django.setup()
jobmaster.testing.drain, jobmaster.backend.JobMasterBackend, jobmaster.admin.register, jobmaster.models.Job
assert not hasattr(jobmaster, "misspelt")
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env={"DJANGO_SETTINGS_MODULE": "tests.settings"}, check=True)


def test_a_key_can_name_metadata():
    defined, tenant = job(unique_key="{metadata[tenant]}:{pk}")(lambda pk: None), uuid4()
    for each in ("acme", "acme", tenant):
        defined.using(metadata={"tenant": each}).enqueue(1)
    defined.using(metadata={"tenant": "acme"}).enqueue_many([(1,), (2,)])
    assert sorted(Job.objects.values_list("unique_key", flat=True)) == sorted(["acme:1", "acme:2", f"{tenant}:1"])
    with pytest.raises(InvalidPayload, match=r"metadata .* do not fill .*'tenant'"):
        defined.enqueue(1)
    with pytest.raises(InvalidOption, match="no argument 'metadata'"):
        defined.using(unique_key="{metadata}").enqueue(1)


@pytest.mark.parametrize("func", [lambda metadata: None, lambda **given: None])
def test_an_argument_called_metadata_keeps_its_meaning_in_a_key(func):
    defined = job(unique_key="{metadata[tenant]}", metadata={"tenant": "the job's"})(func)
    assert defined.enqueue(metadata={"tenant": "the argument's"}).unique_key == "the argument's"
