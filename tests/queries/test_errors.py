from datetime import datetime

import pytest

from jobmaster.queries import errors
from jobmaster.queries.causes import cause_of, clue_to
from jobmaster.store.cluster import clusters
from tests.lab import jobs
from tests.monitoring.states import ago, finished
from tests.queries.test_search import failed, found, ids

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("shop.S3Error: order 151 was declined.", "shop.S3Error: order … was declined."),
        ("No user 'ann' at ann@example.com\nDETAIL: more", "No user … at …"),
        ("OSError: [Errno 2] No such file: '/tmp/a'", "OSError: [Errno 2] No such file: …"),
        ("HTTPError: 503 Server Error for url: https://x.test/a?b=1", "HTTPError: 503 Server Error for url: https:…"),
        ("Gone: 01a2cc97-3751-709b-9833-dc71faa55f1e didn't answer in 2.5s", "Gone: … didn't answer in …"),
        ("KeyError: 'email'", "KeyError: 'email'"),
        ("Bad\tthing " + "x" * 300, "Bad\\tthing " + "x" * 149),
        ("", "…"),
    ],
    ids=range(8),
)
def test_a_cause_leaves_out_what_differs_from_job_to_job(error, cause):
    assert cause_of(error) == cause and clue_to(cause) in error


def test_each_group_is_what_its_filters_select():
    times = [ago(hours=n) for n in (3, 2, 1)]
    declined = [failed(jobs.echo.enqueue(n), f"Declined: order {n}", finished_at=at) for n, at in enumerate(times)]
    failed(jobs.echo.enqueue(), "Declined: order 7 twice", finished_at=ago(hours=4))
    failed(jobs.nothing.enqueue(), "Declined: order 8", finished_at=ago(hours=5))
    finished(status="cancelled")
    groups = errors.grouped(clusters.get(), payloads=True)["groups"]
    assert [(group["name"], group["cause"], group["count"]) for group in groups] == [
        (jobs.echo.name, "Declined: order …", 3),
        (jobs.echo.name, "Declined: order … twice", 1),
        (jobs.nothing.name, "Declined: order …", 1),
    ]
    first = groups[0]
    assert [datetime.fromisoformat(first[end]) for end in ("first_at", "last_at")] == times[::2]
    assert (first["example"]["error"], first["example"]["call"]) == ("Declined: order 2", "value=2")
    assert found(status="failed", name=first["name"], cause=first["cause"]) == ids(*reversed(declined))
    assert errors.grouped(clusters.get(), times[0], times[2])["failures"] == 2


def test_without_payloads_groups_are_by_name_alone():
    for error in ("Private: one", "Private: two"):
        failed(jobs.echo.enqueue("private"), error)
    grouped = errors.grouped(clusters.get())
    assert [group["count"] for group in grouped["groups"]] == [2] and "rivate" not in str(grouped)


def test_only_the_latest_are_read_and_older_ones_follow_without_a_gap(monkeypatch):
    monkeypatch.setattr(errors, "USUALLY_READ", 3)
    for hours in (1, 2, 3):
        finished(2, at=ago(hours=hours))
    latest = errors.grouped(clusters.get())
    older = errors.grouped(clusters.get(), until=datetime.fromisoformat(latest["reached"]))
    assert (latest["failures"], older["failures"], older["reached"]) == (4, 2, None)
    assert errors.grouped(clusters.get(), thorough=True)["failures"] == 6
