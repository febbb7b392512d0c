"""A runner tells of quick successes several at a time, so some are still untold when the next job begins."""

from jobmaster.models import Failure, Job, Log
from tests.lab import jobs
from tests.support.waiting import wait_until_finished


def test_what_befalls_a_job_amid_quick_ones_is_its_own(processes):
    odd = []
    for _ in range(3):
        for enqueue in (
            jobs.die.using(max_retries=1, retry_delay="1h").enqueue,
            jobs.refuse.enqueue,
            jobs.talk.enqueue,
            lambda: jobs.mark.enqueue("slow", seconds=0.05),
        ):
            jobs.nothing.enqueue_many([()] * 100)
            odd.append(enqueue().pk)
    processes.worker("--processes", "1")
    quick = Job.objects.filter(name=jobs.nothing.name)
    wait_until_finished(Job.objects.exclude(name=jobs.die.name))
    assert set(quick.values_list("status", "attempts", "result", "log_lines")) == {("succeeded", 1, None, 0)}
    assert list(Failure.objects.order_by("job").values_list("job", "kind")) == [
        pair for at in (0, 4, 8) for pair in ((odd[at], "crashed"), (odd[at + 1], "error"))
    ]
    assert set(Log.objects.exclude(job=None).values_list("job", flat=True)) == set(odd[2::4])
    assert [job.result for job in Job.objects.filter(pk__in=odd[3::4])] == ["slow"] * 3
