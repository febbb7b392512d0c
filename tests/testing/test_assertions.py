from datetime import date

import pytest

from jobmaster.exceptions import UnknownJob
from jobmaster.testing import assert_enqueued, assert_not_enqueued, drain, enqueued
from tests.lab import jobs

pytestmark = pytest.mark.django_db


def message_of(assertion, *args, **match):
    with pytest.raises(AssertionError) as raised:
        assertion(*args, **match)
    return str(raised.value).split("\n")


def test_arguments_match_by_position_or_name_and_as_stored():
    job = jobs.fail.enqueue((date(2027, 1, 2),), message="hello")
    jobs.fail.enqueue(2)
    assert assert_enqueued(jobs.fail, kwargs={"times": (date(2027, 1, 2),)}) == [job]
    assert assert_enqueued(jobs.fail, args=[[date(2027, 1, 2)], "hello"]) == [job]
    assert_not_enqueued(jobs.fail, args=[2, "hello"])


def test_fields_names_and_aliases():
    first, second = jobs.echo.using(priority="high", lane="mail").enqueue(), jobs.echo.using(run_after="1d").enqueue()
    assert enqueued() == enqueued("lab.old_echo") == [first, second]
    assert enqueued(jobs.echo, priority="High", lane__startswith="ma") == [first]
    assert enqueued(status__in=["held"]) == [second]
    drain()
    assert enqueued() == [second]


def test_a_failure_shows_what_is_waiting():
    assert message_of(assert_enqueued, jobs.echo)[1] == "No job is waiting."
    jobs.nothing.enqueue(1, two="2")
    assert message_of(assert_enqueued, jobs.echo)[1:] == ["Waiting:", "  tests.lab.jobs.nothing(1, two='2')"]
    jobs.echo.enqueue(7)
    assert message_of(assert_enqueued, jobs.echo, args=[8], priority="high") == [
        "Expected 1 waiting job(s) like (tests.lab.jobs.echo, args=[8], priority='high'), found 0.",
        "Waiting:",
        "  tests.lab.jobs.echo(7) priority='medium'",
    ]


def test_a_long_list_is_cut_but_not_before_the_unwanted_job():
    jobs.echo.enqueue_many((number,) for number in range(15))
    assert message_of(assert_enqueued, jobs.echo)[-1] == "  and 5 more"
    assert message_of(assert_not_enqueued, jobs.echo, args=[14])[2:] == ["  tests.lab.jobs.echo(14)"]


def test_a_misspelling_cannot_pass():
    with pytest.raises(UnknownJob, match="Did you mean"):
        assert_not_enqueued("tests.lab.jobs.ecko")
    with pytest.raises(TypeError, match="valeu"):
        assert_not_enqueued(jobs.echo, kwargs={"valeu": 1})
    with pytest.raises(TypeError, match="is not a job"):
        assert_not_enqueued(jobs.echo.func)
