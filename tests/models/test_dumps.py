from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.apps import apps
from django.core.management import call_command
from django.forms import model_to_dict

from jobmaster import job
from jobmaster.models import Cluster, Job, Log, Schedule
from jobmaster.models.django_internals import delete_in_one_statement
from jobmaster.store.cluster import catalog
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab.jobs import echo, fail

pytestmark = pytest.mark.django_db
MODELS = list(apps.get_app_config("jobmaster").get_models())
MOMENT = datetime(2027, 10, 31, 2, 30, 0, 123456, ZoneInfo("Europe/Berlin"), fold=1)
VALUES = [
    *(Decimal("1.10"), date(2027, 1, 2), MOMENT, datetime.fromisoformat("2027-01-02T03:04:05.000006")),
    *(time(1, 2, 3, 4, UTC), timedelta(-1, 2, 3), UUID(int=7), 1e22, 1e-7, 1.0, 2**70, True, None),
    *("2027-01-02", " é\u2028\x1b\r\n", "", '{"a": 1}', {"$type": "decimal", "$value": "1"}, [{"a": [Decimal(1)]}]),
]
TEXTS = [" padded\n", "\x1b[31mred", "a\r\nb", 'jobmaster-json:"x"', "plain <é>"]


def everything():
    rows = ((model, row) for model in MODELS for row in model.objects.order_by("pk").values())
    return [f"{model.__name__}.{name} = {value!r}" for model, row in rows for name, value in row.items()]


@pytest.mark.parametrize("kind", ["json", "jsonl", "xml", "yaml"])
def test_a_dump_loads_exactly(kind, tmp_path):
    job(name="keyed", unique_key="{day}", metadata={"price": Decimal("1.10")})(lambda day=date(2027, 1, 2): None)
    catalog.publish()
    echo.using(metadata={"all": VALUES}, timeout="never").enqueue_many((value,) for value in VALUES)
    failing = fail.using(timeout=timedelta(seconds=1, microseconds=1), retry_delay="1h").enqueue()
    echo.using(depends_on=failing, rate_limit="1/500ms").enqueue(value=VALUES)
    Schedule.objects.create(name="s", job_name=echo.name, args=[VALUES], every="1h", start_at=MOMENT).trigger()
    Cluster.objects.create(name="eu", retention_ttl="400d", disabled_priorities=["very_low"])
    drain(raise_errors=False)
    Log.objects.bulk_create(Log(cluster="default", created_at=MOMENT, level=20, message=text) for text in TEXTS)
    before, path = everything(), tmp_path / f"dump.{kind}"
    call_command("dumpdata", "jobmaster", format=kind, output=path, verbosity=0)
    for model in MODELS:
        delete_in_one_statement(table(model, "default"))
    call_command("loaddata", path, verbosity=0)
    assert everything() == before


def test_forms_still_see_plain_values():
    made = Job(created_at=MOMENT, result=Decimal(1), args=[{"$type": "decimal", "$value": "1"}])
    made.clean_fields(exclude=["cluster", "name"])
    shown = model_to_dict(made)
    assert [shown[name] for name in ("created_at", "result", "args")] == [MOMENT, Decimal(1), made.args]
    assert made.args == [{"$type": "decimal", "$value": "1"}]
