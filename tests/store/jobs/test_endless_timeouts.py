"""A slot or a singleton key is held for as long as the timeout, so there must be one."""

import pytest

from jobmaster import job
from jobmaster.exceptions import InvalidOption, JobMasterError
from jobmaster.models import Job, Schedule
from jobmaster.testing import drain

pytestmark = pytest.mark.django_db


def test_a_call_cannot_add_a_concurrency_limit_to_a_job_without_a_timeout():
    endless = job(timeout="never", name="endless")(lambda: None)
    with pytest.raises(InvalidOption, match='cannot be "never" with a concurrency_limit'):
        endless.using(concurrency_limit=1).enqueue()
    assert not Job.objects.exists()
    endless.using(rate_limit="1/s").enqueue()
    assert [ran.status for ran in drain()] == ["succeeded"]


def test_the_schedule_of_a_job_without_a_timeout_must_allow_overlap():
    endless = job(timeout="never", name="endless")(lambda: None)
    fields = {"name": "hourly", "job_name": endless.name, "every": "1h"}
    with pytest.raises(JobMasterError, match='cannot be "never" with a schedule'):
        Schedule.objects.create(**fields)
    Schedule.objects.create(**fields, overlap="allow").trigger()
    assert [ran.status for ran in drain()] == ["succeeded"]
