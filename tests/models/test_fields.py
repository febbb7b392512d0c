from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F, Max
from django.forms import modelform_factory

from jobmaster.models import Job, Schedule
from tests.lab.jobs import echo


@pytest.mark.postgresql
@pytest.mark.parametrize("style", ["iso_8601", "sql_standard"])
def test_durations_are_read_in_any_interval_style(db, style):
    timeout = timedelta(days=400, microseconds=1)
    connection.cursor().execute(f"SET LOCAL IntervalStyle = {style}")
    echo.using(timeout=timeout).enqueue()
    assert Job.objects.get(timeout__in=Job.objects.values("timeout")).timeout == timeout
    Job.objects.update(timeout=F("timeout") + F("timeout"))
    assert Job.objects.all()[:1].aggregate(longest=Max("timeout")) == {"longest": 2 * timeout}


def test_a_schedules_form_takes_and_shows_never():
    field = modelform_factory(Schedule, fields=["timeout"])().fields["timeout"]
    assert field.prepare_value(field.clean(" Never ")) == "never"
