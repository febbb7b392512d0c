"""A job's lines, progress and result, whether they come while it runs, with its success or with its failure."""

import time
from datetime import timedelta

import pytest

from jobmaster.models import Job, Log
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs.progress import store_news
from jobmaster.store.jobs.settle import settle
from jobmaster.values import payload
from jobmaster.values.attempts import Ending, LogLine
from tests.lab import jobs
from tests.store.jobs.steps import take

pytestmark = pytest.mark.django_db
ODD_TEXTS = ["", "\x1f", "NULL", "a \"b\" \\ 'c'\n{d,e}", "100%s %(now)s", "é\U0001f600", " "]


def tell(claims):
    return store_news(clusters.get(), claims)


def ending_as(ending):
    return lambda claims: list(settle(clusters.get(), [c.end(ending, time.monotonic()) for c in claims]).stored)


@pytest.fixture(params=[tell, ending_as(Ending.SUCCEEDED), ending_as(Ending.FATAL)], ids=["news", "success", "failure"])
def store(request):
    return request.param


def begun(count):
    claims = take(count)
    for taken in claims:
        taken.started_at = time.monotonic() - 10
    return claims


def say(taken, *messages):
    taken.logs += [LogLine(taken.started_at + 2, 25, message, message) for message in messages]


def messages(taken):
    return list(Log.objects.filter(job=taken.job.id).values_list("message", flat=True))


def test_each_job_of_a_batch_gets_its_own_lines_and_progress(store):
    jobs.echo.enqueue_many([()] * 5)
    claims = begun(3) + begun(2)
    say(claims[1], *ODD_TEXTS)
    say(claims[3], "")
    claims[2].progress = {"done": 1.5, "total": None, "message": "".join(ODD_TEXTS)}
    assert set(store(claims)) == set(claims)
    for taken in claims:
        job = Job.objects.get(pk=taken.job.id)
        assert (job.progress, job.log_lines, job.attempts) == (taken.progress, len(taken.logs), 1)
        lines = job.logs.values_list("cluster", "attempt", "level", "logger", "message")
        assert list(lines) == [("default", 1, *line[1:]) for line in taken.logs]
        for line in job.logs.all():
            assert abs(line.created_at - job.started_at - timedelta(seconds=2)) < timedelta(milliseconds=1)


def test_each_success_of_a_batch_gets_its_own_result():
    results = [None, *ODD_TEXTS, None, {"a": [1, None]}, 0, False, None]
    jobs.echo.enqueue_many([()] * len(results))
    claims = begun(len(results))
    for taken, result in zip(claims, results, strict=True):
        taken.result = None if result is None else payload.dumps(result)
    ending_as(Ending.SUCCEEDED)(claims)
    assert [Job.objects.get(pk=taken.job.id).result for taken in claims] == results


def test_saying_it_again_stores_no_line_twice(store):
    jobs.echo.enqueue()
    (taken,) = begun(1)
    say(taken, "one", "two")
    assert tell([taken]) == tell([taken]) == [taken]
    say(taken, "three")
    store([taken])
    store([taken])
    assert messages(taken) == ["one", "two", "three"]
    assert Job.objects.values_list("log_lines", "attempts").get() == (3, 1)


def test_a_later_attempts_lines_follow_those_of_the_first(store):
    jobs.echo.using(retry_delay=0).enqueue()
    for store_it, message in [(ending_as(Ending.ERROR), "first"), (store, "second")]:
        (taken,) = begun(1)
        say(taken, message)
        store_it([taken])
    assert list(Log.objects.values_list("attempt", "message")) == [(1, "first"), (2, "second")]
    assert Job.objects.get().log_lines == 2


def test_a_void_claim_stores_nothing_even_beside_the_current_one(store):
    jobs.echo.enqueue()
    (void,) = begun(1)
    Job.objects.release()
    (current,) = begun(1)
    say(void, "void", "void")
    say(current, "current")
    void.progress = {"done": 1}
    assert store([void, current]) == [current]
    assert (messages(current), Job.objects.values_list("progress", "log_lines").get()) == (["current"], (None, 1))
