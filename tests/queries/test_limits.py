from datetime import timedelta
from uuid import UUID, uuid4

import pytest
from django.utils import timezone

from jobmaster.models import RateUse
from jobmaster.queries import limits, scanning
from jobmaster.queries.reading import iso
from jobmaster.store.cluster import clusters
from tests.lab import jobs
from tests.monitoring.states import forced
from tests.queries.test_search import found, ids

pytestmark = pytest.mark.django_db


def blocked(key, count=1, kind="concurrency", cluster="default"):
    limit = {"concurrency_limit": 1} if kind == "concurrency" else {"rate_limit": "1/m"}
    definition = jobs.nothing.using(cluster=cluster, **limit, **{f"{kind}_key": key})
    return [forced(definition.enqueue(), status="blocked", blocked_on=kind, blocked_key=key) for _ in range(count)]


def holding(key, until):
    job = jobs.echo.using(concurrency_limit=1, concurrency_key=key).enqueue()
    return forced(job, status="running", claim=uuid4(), started_at=timezone.now(), slot_held_until=until)


def test_keys_come_by_how_many_wait_with_their_use_holders_and_opening():
    soon = timezone.now() + timedelta(minutes=5)
    blocked("free")
    waiting, holder = blocked("tenant:7", 3), holding("tenant:7", soon)
    blocked("mail", 2, "rate")
    RateUse.objects.create(cluster="default", key="mail", expires_at=soon)
    listed = limits.listing(clusters.get(), payloads=True)["limits"]
    assert [(one["key"], one["waiting"]["count"], one["used"], one["limit"], one["opens_at"]) for one in listed] == [
        ("tenant:7", 3, 1, 1, iso(soon)),
        ("mail", 2, 1, 1, iso(soon)),
        ("free", 1, 0, 1, None),
    ]
    assert [one["id"] for one in listed[0]["holders"]] == ids(holder) and listed[1]["period_seconds"] == 60
    assert found(limit=("concurrency", UUID(listed[0]["first_in_line"]["id"]))) == ids(holder, *reversed(waiting))
    assert found(limit=("concurrency", uuid4())) == []
    assert "tenant" not in str(limits.listing(clusters.get()))


def test_one_backlog_hides_no_other_and_running_out_of_time_is_said(monkeypatch):
    monkeypatch.setattr(limits, "STEP", 2)
    counts = {"b": 5, "d": 3, "a": 1, "c": 1}
    for key, count in counts.items():
        blocked(key, count)
    listed = limits.listing(clusters.get(), payloads=True)
    assert {one["key"]: one["waiting"]["count"] for one in listed["limits"]} == counts
    monkeypatch.setattr(scanning, "SCAN_SECONDS", 0)
    assert limits.listing(clusters.get())["keys"] == {"count": 2, "capped": True}
