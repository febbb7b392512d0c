import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib.auth.models import Permission
from django.db import connections
from django.utils import timezone

from jobmaster import job, schedule
from jobmaster.models import Schedule, Worker
from jobmaster.monitoring import diagnosis, health
from jobmaster.queries import reading
from jobmaster.store.cluster import clusters, events, lanes
from jobmaster.store.db.transactions import table
from tests.lab import jobs
from tests.monitoring.states import ago, forced, live_worker, waiting_since
from tests.support.postgres import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(databases="__all__")
with_commits = pytest.mark.django_db(databases="__all__", transaction=True)

TOKEN = {"Authorization": "Bearer sesame"}


def problems():
    return {problem["code"]: problem for problem in health.check()["problems"]}


def test_all_is_well_with_a_worker_and_work_that_is_barely_due():
    live_worker()
    waiting_since(ago(seconds=5))
    waiting_since(ago(minutes=2))
    assert health.check()["status"] == "ok"


def test_a_worker_whose_lease_is_over_counts_for_nothing():
    live_worker(lease_until=ago(seconds=1))
    assert set(problems()) == {"no_coordinator", "no_worker"}


@pytest.mark.parametrize(
    ("code", "worker", "columns", "words"),
    [
        ("unserved_lane", {"lanes": {"mail": 1}}, {}, "no live worker serves it"),
        ("unknown_job", {}, {"name": "gone.away"}, "knows the job gone.away"),
        ("unfit_arguments", {}, {"unfit": True}, "do not fit"),
        ("cron_disabled_in_workers", {"cron_enabled": False}, {"schedule_id": uuid4()}, "CRON.ENABLED"),
        ("behind", {}, {}, "not keeping up"),
        ("held_overdue", {}, {"status": "held"}, "no coordinator has queued them"),
    ],
)
def test_overdue_work_is_reported_with_its_cause(code, worker, columns, words):
    live_worker(**worker)
    waiting_since(ago(minutes=20), **columns)
    (problem,) = problems().values()
    assert problem["code"] == code
    assert words in problem["message"] and "20m" in problem["message"]


def test_a_paused_lane_is_a_problem_only_once_work_waits_in_it():
    live_worker()
    lanes.set_paused(clusters.get(), "default", True)
    assert not problems()
    waiting_since(ago(minutes=2))
    assert problems()["paused"]["lane"] == "default"


def test_a_job_enqueued_for_a_past_instant_is_not_overdue_at_once():
    live_worker(lanes={"mail": 1})
    jobs.nothing.using(run_after=ago(days=3)).enqueue()
    assert not problems()


def test_jobs_of_a_vanished_worker_are_reported():
    live_worker()
    claim = {"status": "running", "worker_id": uuid4(), "claim": uuid4()}
    holder = forced(jobs.nothing.enqueue(), slot_held_until=timezone.now() + timedelta(hours=1), **claim)
    forced(jobs.nothing.enqueue(), **claim)
    assert problems()["slot_held"]["job"] == str(holder.pk)
    assert problems()["orphans"]["message"].startswith("1 job")


def test_quarantined_and_late_schedules_and_failing_duties_are_reported():
    live_worker(cron_enabled=False)
    for name in ("broken", "late"):
        Schedule.objects.create(name=name, job_name=jobs.nothing.name, every="1h")
    Schedule.objects.update(next_run_at=ago(minutes=5))
    table(Schedule, "default").filter(name="broken").update(quarantine="cron: nonsense")
    events.record_problem(clusters.get(), "retention", "the archive is down")
    found = health.check()
    assert [(one["name"], one["reason"]) for one in found["schedules"]["quarantined"]] == [("broken", "cron: nonsense")]
    assert found["components"] == {"database": "ok", "coordinator": "degraded", "workers": "ok", "cron": "degraded"}
    assert "no live coordinator has cron enabled" in problems()["schedule_overdue"]["message"]
    assert "the archive is down" in problems()["failing_duty"]["message"]


def test_with_cron_disabled_the_active_schedules_are_listed_as_quarantined(configure):
    live_worker()
    Schedule.objects.create(name="active", job_name=jobs.nothing.name, every="1h")
    Schedule.objects.create(name="draft", job_name=jobs.nothing.name, every="1h", status="draft")
    schedule(name="in code", every="1h")(job(name="declared")(lambda: None))
    configure(CRON={"ENABLED": False})
    found = health.check()
    assert (found["status"], found["components"]["cron"]) == ("degraded", "degraded")
    assert [one["name"] for one in found["schedules"]["quarantined"]] == ["active", "in code"]


def test_an_archive_needs_no_worker_but_must_have_no_work(configure):
    live_worker()
    configure(CLUSTERS={"old": {}})
    stranded = jobs.nothing.using(cluster="old").enqueue()
    configure(CLUSTERS={"old": {"MODE": "archived"}, "older": {"MODE": "archived"}})
    assert [(one["code"], one["cluster"]) for one in health.check()["problems"]] == [
        ("work_in_archive", stranded.cluster)
    ]


@pytest.mark.postgresql
def test_an_old_transaction_is_named(postgres, monkeypatch):
    live_worker()
    with postgres.connect(connections["default"].settings_dict["NAME"]) as other, other.transaction():
        other.execute("SELECT pg_current_xact_id()")
        assert not problems()
        monkeypatch.setattr(diagnosis, "OLD_TRANSACTION", timedelta(0))
        assert f"pid {other.info.backend_pid}" in problems()["old_transaction"]["message"]


def test_only_the_token_and_permitted_staff_get_details_or_metrics(client, configure, django_user_model):
    def is_let_in(**headers):
        answer = client.get("/jobmaster/health", headers=headers)
        assert (answer.status_code, answer.json()["status"]) == (200, "degraded")
        has_details = set(answer.json()) != {"status", "components"}
        assert client.get("/jobmaster/metrics", headers=headers).status_code == (200 if has_details else 401)
        return has_details

    assert not any(is_let_in(Authorization=given) for given in ("", "Bearer", "Bearer ", "Bearer None"))
    configure(MONITORING_TOKEN="sesame")
    assert not any(is_let_in(Authorization=given) for given in ("", "Bearer sesam", "Basic sesame", "Bearer sésame"))
    assert is_let_in(**TOKEN) and is_let_in(Authorization="bearer  sesame ")
    client.force_login(user := django_user_model.objects.create(username="someone", is_staff=True))
    assert not is_let_in()
    user.user_permissions.add(Permission.objects.get(codename="view_job"))
    assert is_let_in()


@contextmanager
def reached_through(alias, port):
    settings = connections[alias].settings_dict
    usual, settings["PORT"] = settings["PORT"], port
    connections[alias].close()
    try:
        yield
    finally:
        settings["PORT"] = usual


@with_commits
@pytest.mark.postgresql
@pytest.mark.direct
def test_health_is_down_when_the_database_refuses_or_falls_silent(admin_client, configure, postgres, monkeypatch):
    configure(MONITORING_TOKEN="sesame")
    monkeypatch.setitem(connections["default"].settings_dict, "ATOMIC_REQUESTS", True)
    with reached_through("default", free_port()):
        answer = admin_client.get("/jobmaster/health")
        assert (answer.status_code, set(answer.json())) == (503, {"status", "components"})
        assert (
            'jobmaster_health{component="database"} 2.0' in admin_client.get("/jobmaster/metrics", headers=TOKEN).text
        )
    monkeypatch.setattr(health, "PATIENCE", 0.3)
    with Proxy(postgres.port) as proxy, reached_through("default", proxy.port):
        proxy.go_silent()
        answer = admin_client.get("/jobmaster/health", headers=TOKEN)
    assert (answer.status_code, set(answer.json()["components"].values())) == (503, {"down"})
    assert "no answer in 0.3 seconds" in answer.json()["problems"][0]["message"]


@with_commits
@pytest.mark.postgresql
@pytest.mark.direct
@pytest.mark.parametrize(("mode", "status"), [("archived", "degraded"), ("active", "down")])
def test_a_second_database_that_is_out_of_reach(configure, admin_client, mode, status):
    live_worker()
    configure(CLUSTERS={"far": {"DATABASE": "other", "MODE": mode}})
    with reached_through("other", free_port()):
        assert (health.check()["status"], health.check("default")["status"]) == (status, "ok")
        assert "cannot be read" in admin_client.get("/admin/jobmaster/?cluster=far").text


@contextmanager
def locked(postgres, table):
    """Yields a function that counts the sessions which wait for the lock."""
    name = connections["default"].settings_dict["NAME"]
    with postgres.connect(name) as other, other.transaction():
        other.execute(f"LOCK TABLE {table}")
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = %s::regclass"
        yield lambda: other.execute(waiting, [table]).fetchone()[0]


def examinations():
    return sum(thread.name == "jobmaster health" for thread in threading.enumerate())


@with_commits
@pytest.mark.postgresql
def test_a_crowd_shares_one_examination_and_a_hung_database_keeps_none(postgres, monkeypatch):
    live_worker()
    monkeypatch.setattr(health, "PATIENCE", 0.5)
    wait_for(lambda: not examinations())
    with locked(postgres, "jobmaster_worker") as waiting, ThreadPoolExecutor(20) as crowd:
        asked, seen = [crowd.submit(health.check) for _ in range(20)], []
        wait_for(lambda: seen.append(waiting()) or all(one.done() for one in asked))
        assert max(seen) == 1
        assert {one.result()["status"] for one in asked} == {"down"}
        wait_for(lambda: not examinations() and not waiting())
    monkeypatch.undo()
    assert health.check()["status"] == "ok"
    table(Worker, "default").delete()
    assert health.check()["status"] == "degraded"


@with_commits
@pytest.mark.postgresql
def test_a_scrape_does_not_wait_for_ever_behind_a_lock(client, configure, postgres, monkeypatch):
    configure(MONITORING_TOKEN="sesame")
    monkeypatch.setattr(reading, "SEARCH_SECONDS", 0.1)
    with locked(postgres, "jobmaster_tally") as waiting:
        assert client.get("/jobmaster/metrics", headers=TOKEN).status_code == 503
        assert not waiting()


def test_it_all_works_without_the_admin_and_auth(processes):
    script = (
        "import json, sys; from django.template import engines; from django.test import Client; engines.all(); "
        "get = Client(headers={'host': 'localhost'}).get; "
        "answers = [get('/health').json()['status'], get('/metrics').status_code]; "
        "print(json.dumps([*answers, 'django.contrib.admin' in sys.modules]))"
    )
    bare = {"INSTALLED_APPS": ["jobmaster"], "MIDDLEWARE": [], "ROOT_URLCONF": "jobmaster.urls"}
    output = processes.run("shell", "-v0", "-c", script, **bare).output
    assert json.loads(output.splitlines()[-1]) == ["degraded", 401, False]
