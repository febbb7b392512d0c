import pytest

from jobmaster.values.attempts import Assignment
from jobmaster.worker.runner.protocol import FrameReader, frame, pack, unpack
from tests.worker.stand_ins import made_up_claim

# The database makes no difference.
pytestmark = pytest.mark.direct
JOB = made_up_claim(0).job


def across_the_pipe(jobs):
    ((packed,),) = FrameReader().feed(frame((pack(jobs),)))
    return unpack(packed, len(jobs))


@pytest.mark.parametrize("count", [1, 3])
def test_jobs_that_differ_in_nothing_all_arrive(count):
    arrived = across_the_pipe([JOB] * count)
    assert arrived == [JOB] * count
    assert {type(job) for job in arrived} == {Assignment}


@pytest.mark.parametrize("place", range(3))
def test_a_job_keeps_whichever_field_it_alone_has(place):
    for field in Assignment._fields:
        jobs = [JOB] * 3
        jobs[place] = JOB._replace(**{field: "its own"})
        assert across_the_pipe(jobs) == jobs


def test_what_a_batch_has_in_common_is_sent_once():
    jobs = [made_up_claim(0).job for _ in range(3)]
    assert frame((pack(jobs),)).count(JOB.name.encode()) == 1
