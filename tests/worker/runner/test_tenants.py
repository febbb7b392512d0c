"""The real django-tenants, with the recipe of the docs and without it."""

import json
from collections import Counter

import pytest

from tests.support.examples import example

pytestmark = [pytest.mark.postgresql, pytest.mark.direct]

SET_UP = """
from django.core.management import call_command
from django.db import connection
from django_tenants.utils import schema_context
from tests.lab.tenants import jobs

call_command("migrate_schemas", shared=True, verbosity=0)
connection.cursor().execute("CREATE SCHEMA acme; CREATE SCHEMA bolt")
"""
WITH_THE_RECIPE = """
from datetime import timedelta
from django.utils import timezone
from jobmaster.models import Schedule
from jobmaster.store.db.transactions import table

for tenant in ["acme", "bolt", "acme"]:
    with schema_context(tenant):
        jobs.index.enqueue(1)
with schema_context("bolt"):
    jobs.fail.enqueue()
    jobs.look_async.enqueue()
jobs.look.enqueue("plain")
hourly = Schedule.objects.create(
    name="hourly", job_name=jobs.look.name, args=["schedule"], every="1h", metadata={"tenant": "acme"}
)
hourly.trigger()
table(Schedule, "default").update(next_run_at=timezone.now() - timedelta(seconds=1))
"""
WITHOUT = """
for how in ["without a query", "with a query", "with a reset"]:
    jobs.wander.enqueue(how)
    jobs.look.enqueue("next")
"""


@pytest.fixture
def run_project(postgres, processes, tmp_path):
    recipe = example("# shop/tenants.py", "jobs.md")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/tenants.py").write_text(recipe)
    postgres.create_database("tenants")
    database = {"NAME": "tenants", "USER": "postgres", "HOST": "127.0.0.1", "PORT": postgres.port}

    def run(script, **env):
        env |= {"DJANGO_SETTINGS_MODULE": "tests.lab.tenants.settings", "LAB_DATABASE": json.dumps(database)}
        env["PYTHONPATH"] = str(tmp_path)
        processes.run("shell", "--no-imports", "-c", SET_UP + script, env=env)
        processes.burst("--processes", 1, env=env)

    yield run
    with postgres.connect() as admin:
        admin.execute("DROP DATABASE tenants WITH (FORCE)")


@pytest.mark.slow
def test_the_recipe_carries_the_tenant_to_keys_schedules_and_failure_handlers(run_project, ledger):
    run_project(WITH_THE_RECIPE, LAB_MIDDLEWARE="shop.tenants.tenant_middleware")
    assert Counter(ledger.labels()) == {
        "index 1 in acme": 1,
        "index 1 in bolt": 1,
        "on_failure in bolt": 1,
        "async in bolt": 1,
        "plain in public": 1,
        # Once by hand, and once by the clock.
        "schedule in acme": 2,
    }


@pytest.mark.slow
def test_a_job_that_sets_a_schema_leaves_the_next_in_the_public_one(run_project, ledger):
    run_project(WITHOUT, LAB_MIDDLEWARE="", LAB_LIMITS_SET_CALLS="1")
    assert Counter(ledger.labels()) == {"next in public": 3, "wandering in acme": 2}
