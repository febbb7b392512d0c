from datetime import timedelta

import pytest
from django.utils import timezone

from jobmaster import get_job, job
from jobmaster.models import Job, RateUse, Schedule
from jobmaster.monitoring import health
from jobmaster.store.db.transactions import table
from jobmaster.testing import drain
from tests.lab.jobs import echo
from tests.monitoring.states import ago

pytestmark = pytest.mark.django_db


def statuses(jobs):
    return [get_job(one.pk).status for one in jobs]


def test_a_suspended_job_gives_up_its_slot_and_needs_one_to_resume(resuming):
    slot = {"concurrency_limit": 1, "concurrency_key": "one"}
    waiting, other = resuming.waits.using(**slot).enqueue(), echo.using(**slot).enqueue()
    drain()
    assert statuses([waiting, other]) == ["blocked", "succeeded"]
    table(Job, "default").filter(pk=other.pk).update(status="running", finished_at=None)
    waiting.signal("go")
    assert (drain(), get_job(waiting.pk).blocked_on) == ([], "concurrency")
    table(Job, "default").filter(pk=other.pk).update(status="succeeded", finished_at=timezone.now())
    assert drain()[0].status == "succeeded"


def test_a_job_that_hands_over_stays_first_in_line_for_its_slot():
    order = []

    @job(takes_context=True, concurrency_limit=1)
    def three_steps(context, label):
        for number in range(3):
            context.step(str(number), order.append, label)

    three_steps.enqueue_many([("a",), ("b",), ("c",)])
    drain(interrupt=True)
    assert "".join(order) == "aaabbbccc"


@pytest.mark.parametrize("slot", [{}, {"concurrency_limit": 1}])
def test_resuming_spends_no_rate_start_but_a_retry_does(slot):
    @job(takes_context=True, rate_limit="1/d", retry_delay=0, **slot)
    def limited(context):
        context.step("one", int)
        context.sleep("nap", "1h")
        return 1 / (context.attempt - 1)

    first = limited.enqueue()
    drain(advance="2h", raise_errors=False, interrupt=True)
    first.refresh_from_db()
    assert (first.attempts, first.blocked_on, RateUse.objects.count()) == (1, "rate", 1)


def test_a_suspended_job_absorbs_no_duplicate_and_never_expires(resuming):
    napping = resuming.naps.using(unique_key="one", expires="1m")
    first = napping.enqueue("1h")
    drain(advance="30m")
    assert napping.enqueue().pk != first.pk
    drain(advance="1h")
    assert statuses([first]) == ["succeeded"]


@pytest.mark.parametrize(
    ("overlap", "meanwhile"),
    [
        ("skip", ["held", "skipped", "skipped"]),
        ("queue", ["held", "skipped", "blocked"]),
        ("allow", ["held", "held", "held"]),
    ],
)
def test_a_suspended_occurrence_counts_as_running_and_is_not_superseded(resuming, overlap, meanwhile):
    schedule = Schedule.objects.create(
        name="hourly", job_name=resuming.naps.name, args=["150m"], every="1h", overlap=overlap
    )
    drain(advance=schedule.next_run_at - timezone.now() + timedelta(minutes=130))
    occurrences = list(schedule.jobs.order_by("scheduled_for"))
    assert statuses(occurrences) == meanwhile
    drain(advance="30m")
    assert statuses(occurrences) == ["succeeded", meanwhile[1], "held" if overlap != "skip" else "skipped"]


def test_cancelling_a_suspended_holder_frees_its_key(resuming):
    schedule = Schedule.objects.create(name="yearly", job_name=resuming.waits.name, cron="@yearly", overlap="queue")
    holder = schedule.trigger()
    drain()
    behind = schedule.trigger()
    drain()
    assert get_job(behind.pk).blocked_on == "singleton"
    holder.cancel()
    drain()
    assert get_job(behind.pk).blocked_on == "signal"


def test_a_job_that_has_waited_long_is_not_overdue(resuming):
    part = echo.using(run_after="1w").enqueue()
    waiting = [resuming.naps.enqueue("1w"), resuming.waits.enqueue(), resuming.joins.enqueue([part.pk])]
    drain()
    table(Job, "default").update(created_at=ago(days=3))
    table(Job, "default").filter(status="blocked").update(run_after=ago(days=3))
    waiting[1].signal("go")
    part.cancel()
    assert not [problem for problem in health.check()["problems"] if "have waited" in problem["message"]]
