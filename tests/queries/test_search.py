from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from jobmaster.exceptions import InvalidOption
from jobmaster.models import Job
from jobmaster.queries import job_search, reading, scanning, selection, terms
from jobmaster.queries.job_list import listing
from jobmaster.queries.selection import JobFilter
from jobmaster.store.cluster import clusters
from jobmaster.store.db.transactions import table
from tests.lab import jobs
from tests.lab.secret_jobs import pay
from tests.monitoring.states import ago, finished, forced

pytestmark = pytest.mark.django_db

SECRET = "hunter2-hunter2"


def pages(wanted, take=50):
    cursor = None
    while True:
        yield (page := listing(clusters.get(), wanted, take=take, cursor=cursor))
        if not (cursor := page["cursor"]):
            return


def found(search="", take=50, payloads=True, **filters):
    wanted = JobFilter(search=search, payloads=payloads, **filters)
    return [job["id"] for page in pages(wanted, take) for job in page["jobs"]]


def ids(*some):
    return [str(job.pk) for job in some]


def failed(job, error, **columns):
    return forced(job, **{"status": "failed", "error": error, "finished_at": timezone.now()} | columns)


@pytest.fixture
def out_of_time(monkeypatch):
    monkeypatch.setattr(scanning, "SCAN_SECONDS", 0)
    monkeypatch.setattr(scanning, "FIRST_STEP", 2)


def test_an_argument_is_found_however_it_was_passed_and_typed():
    by_position, by_name = jobs.echo.enqueue(151), jobs.echo.enqueue(value="151")
    nested = jobs.nothing.enqueue(order={"ids": [7, 151]})
    for near in (1510, 2151, 0.151, 151.5, "a151f"):
        jobs.echo.enqueue(near)
    for typed in ("151", " #151 ", "\ufeff151,", '"151"'):
        assert found(typed) == ids(nested, by_name, by_position), typed
    for typed in ("value=151", "VALUE = 151", 'value="151"', "value:151", '"value": 151', "echo 151"):
        assert found(typed) == ids(by_name, by_position), typed
    assert found("ids=151") == ids(nested)
    assert found("alue=151") == found("value=15") == []


@pytest.mark.parametrize(
    ("value", "typed"),
    [
        ("Ann@Example.com", "ann@example.COM"),
        ("Müller", "MÜLLER"),
        ("東京", "東京"),
        ('say "hi" \\ now', "'\"hi\" \\ now'"),
        ("two words", "value=\u201ctwo words\u201d"),
        ("100%_(", "100%_("),
        (Decimal("19.90"), "19.90"),
        (True, "value=True"),
        (key := uuid4(), str(key).upper()),
    ],
    ids=range(9),
)
def test_any_value_is_found(value, typed):
    job, _other = jobs.echo.enqueue(value), jobs.echo.enqueue("something else")
    assert found(typed) == ids(job)


def test_words_of_an_error_are_found_in_any_order_and_status():
    declined = failed(jobs.echo.enqueue(151), "CardError: the card was declined (402)")
    retrying = forced(jobs.nothing.enqueue(), error="TimeoutError: declined to wait")
    assert found("declined") == ids(retrying, declined)
    assert found("Declined card") == found("CardError: the card was declined (402)") == ids(declined)
    assert found("failed 151") == found('"was declined"') == found("declined", status="failed") == ids(declined)
    assert found('"declined card"') == found("...") == []


def test_the_short_id_that_lists_show_is_found_without_leave_to_see_payloads():
    job, _other = jobs.echo.enqueue(), jobs.echo.enqueue()
    assert found(job.pk.hex[-8:].upper(), payloads=False) == found(job.pk.hex[-8:]) == ids(job)


def test_a_tag_or_a_name_is_looked_up_and_quotes_search_for_it_as_text():
    first, second = (jobs.nothing.using(tags=["order:151", "vip"]).enqueue(n) for n in ("one", "two"))
    other = jobs.echo.enqueue("nothing for order:151")
    assert found("order:151", take=1) == found(tag="order:151") == ids(second, first)
    assert found("order:151 one") == found("one", tag="vip") == ids(first)
    assert found("vip", tag="order:151") == found("nothing") == ids(second, first)
    assert found("151") == found('"order:151"') == found('"nothing"') == ids(other, second, first)
    for payloads, meanings in (True, "tag name words id"), (False, "public_words name public_words id"):
        searches = [JobFilter(search=text, payloads=payloads) for text in ("vip", "echo", "151", str(other.pk))]
        assert [next(pages(wanted))["searched_as"] for wanted in searches] == meanings.split()


def test_without_leave_no_payload_is_searched_or_shown():
    failed(jobs.echo.using(tags="order:151").enqueue("private"), "ValueError: private")
    assert (
        found("private", payloads=False) == found("value=private", payloads=False) == found("151", payloads=False) == []
    )
    assert "private" not in str(list(pages(JobFilter())))
    with pytest.raises(InvalidOption, match="payloads"):
        found(cause="ValueError: private", payloads=False)
    assert found("order:151", payloads=False) == []
    with pytest.raises(InvalidOption, match="payloads"):
        found(tag="order:151", payloads=False)


def secretive_jobs():
    return [
        pay.enqueue("first", SECRET),
        forced(pay.enqueue("second", "other"), args=["second", SECRET]),
        jobs.log_in.using(tags="{api_token}").enqueue("ann", {}, SECRET),
        jobs.nothing.enqueue(url=f"https://example.com/?t={SECRET}", options={"password": SECRET}),
        failed(jobs.nothing.using(metadata={"api_key": SECRET}).enqueue(), f"Refused {SECRET}"),
    ]


def test_no_secret_matches_and_the_rest_of_its_job_does():
    first, *_ = secretive_jobs()
    for typed in (SECRET, "hunter2", f"card={SECRET}", f"password={SECRET}", "encrypted", first.args[1].token[-20:]):
        assert found(typed) == [], typed
    assert found(tag=SECRET) == []
    assert found("label=first") == ids(first)
    assert SECRET not in str([job["call"] for job in next(pages(JobFilter(payloads=True)))["jobs"]])


def test_a_right_guess_at_a_secret_is_the_same_work_as_a_wrong_one():
    secretive = secretive_jobs()
    jobs.echo.enqueue("ordinary")
    for guess in ("hunter2", "hunter3"):
        judge = job_search.Judge(tuple(terms.parse(guess)), payloads=True)
        assert set(judge.candidates(table(Job, "default"))) == set(secretive)


def test_rows_show_named_arguments_and_leave_large_ones_unread():
    jobs.log_in.enqueue("ann", {"password": SECRET}, api_token=SECRET)
    jobs.nothing.enqueue(1, "x" * 100)
    jobs.echo.enqueue("x" * 30_000)
    assert [job["call"] for job in next(pages(JobFilter(payloads=True)))["jobs"]] == [
        "(large arguments)",
        f'1, "{"x" * 58}…',
        'user="ann", credentials={"password": "********"}, api_token="********"',
    ]


def test_a_period_is_about_the_end_of_a_finished_job_and_the_enqueueing_of_another():
    old, lately = ago(hours=5), ago(minutes=5)
    waiting, long_waiting = jobs.echo.enqueue(), forced(jobs.echo.enqueue(), created_at=old)
    ended = [finished(status=status, at=lately - timedelta(seconds=n))[0] for n, status in enumerate(Job.FINISHED * 2)]
    (long_ago,) = finished(at=old)
    assert found(since=ago(hours=1), take=3) == ids(waiting, *ended)
    assert found(until=ago(hours=1)) == ids(long_waiting, long_ago)
    assert found(since=ago(hours=1), status="failed") == ids(ended[1], ended[5])


@pytest.mark.parametrize("filters", [{}, {"status": "failed"}, {"since": ago(days=1)}, {"tag": "all:of"}])
def test_a_search_that_runs_out_of_time_says_how_far_it_got_and_goes_on_from_there(out_of_time, filters):
    made = [jobs.echo.using(tags="all:of").enqueue(151 if n % 5 == 0 else 7) for n in range(17)]
    made = [failed(job, "", finished_at=job.created_at) for job in made]
    seen = list(pages(JobFilter(search="151", payloads=True, **filters), take=2))
    assert [job["id"] for page in seen for job in page["jobs"]] == ids(*made[15::-5])
    reached = [page["reached"] for page in seen if "reached" in page]
    assert len(reached) > 5 and reached == sorted(set(reached), reverse=True)
    assert seen[0]["count"]["capped"]


def test_filters_that_no_index_serves_are_read_in_steps(out_of_time, monkeypatch):
    rare = [forced(job, lane="rare") for job in finished(9)[::4]]
    step = scanning._step

    def slow_unless_bounded(stretch, place, size, most):
        if not place.is_wide:
            raise reading.SearchTooSlow
        return step(stretch, place, size, most)

    monkeypatch.setattr(scanning, "_step", slow_unless_bounded)
    for status in ("", "failed"):
        assert found(lane="rare", status=status) == ids(*reversed(rare))
        assert "reached" in next(pages(JobFilter(status, lane="rare")))


def test_a_slow_statement_is_stopped_on_every_database():
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    with pytest.raises(reading.SearchTooSlow), reading.time_limit("default", 0.02), connection.cursor() as cursor:
        cursor.execute(endless)
    assert found() == []


def test_a_filtered_list_has_a_count():
    finished(5)
    counts = [page.get("count") for page in pages(JobFilter(name=jobs.nothing.name), take=2)]
    assert counts == [{"count": 5, "capped": False}] * 3
    finished(2, status="succeeded")
    for _ in range(3):
        jobs.echo.using(tags="a:b").enqueue()
    for filters, count in (
        ({"since": ago(hours=1)}, 10),
        ({"tag": "a:b", "payloads": True}, 3),
        ({"lane": "default", "status": "queued"}, 3),
    ):
        assert next(pages(JobFilter(**filters), take=2))["count"] == {"count": count, "capped": False}
    assert next(pages(JobFilter(search='"nothing"'), take=2))["count"] == {"count": 2, "capped": True}


def test_a_walk_gives_exactly_the_jobs_that_the_list_shows(out_of_time):
    wanted, walked, cursor = JobFilter(search="151", payloads=True), [], None
    matches = [failed(jobs.echo.enqueue(151), "") for _ in range(3)]
    failed(jobs.echo.enqueue(1510), "")
    jobs.echo.enqueue(151)
    while True:
        some, cursor = selection.step(clusters.get(), wanted, cursor, Q(status="failed"))
        walked += some
        if not cursor:
            break
    assert walked == [job.pk for job in reversed(matches)]


@pytest.mark.parametrize("payloads", [False, True])
def test_a_cursor_holds_no_key_since_that_may_quote_a_secret(payloads):
    for _ in range(2):
        forced(jobs.echo.enqueue(), status="blocked", blocked_on="rate", blocked_key="private")
    cursor = next(pages(JobFilter("blocked", payloads=payloads), take=1))["cursor"]
    assert b"private" not in reading.urlsafe_base64_decode(cursor)


@pytest.mark.parametrize("search", ["x" * 501, "x " * 41])
def test_a_search_has_limits(search):
    with pytest.raises(InvalidOption, match="at most"):
        found(search)
