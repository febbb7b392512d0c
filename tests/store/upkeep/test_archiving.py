import signal
import threading

import pytest
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

import jobmaster
from jobmaster.exceptions import ClusterArchived, InvalidTransition
from jobmaster.models import Failure, Job, Log, Move, Problem, Schedule
from jobmaster.monitoring import health
from jobmaster.store.cluster import clusters, lanes
from jobmaster.store.db.transactions import table
from jobmaster.store.moves import protocol
from jobmaster.store.upkeep import purge_jobs
from jobmaster.testing import drain
from tests.lab.jobs import nothing
from tests.lab.models import Invoice
from tests.store.rows import (
    DAY,
    add_history,
    both_databases,
    coordinate,
    finish,
    hourly,
    old_jobs,
    retired,
    rows_of,
    total,
    with_other_at,
)
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

pytestmark = both_databases


def test_what_retention_removes_arrives_whole(archive_anywhere):
    jobs = add_history(old_jobs(230, "failed"))
    Invoice.objects.create(job_id=jobs[-1])
    Log.objects.create(cluster="default", created_at=timezone.now() - DAY, level=20, logger="x", message="event")
    add_history(jobs[:200])
    before = Job.objects.values().get(pk=jobs[0])
    coordinate()

    assert Job.objects.in_cluster("attic").values().get(pk=jobs[0]) == before | {"cluster": "attic"}
    assert (Job.objects.in_cluster("attic").count(), Job.objects.in_cluster("default").get().pk) == (229, jobs[-1])
    job = jobmaster.get_job(jobs[0])
    assert list(job.logs.values_list("cluster", "message")) == [("attic", "first"), ("attic", "second")] * 2
    assert [failure.error for failure in job.failures.all()] == ["boom"] * 2
    assert Log.objects.in_cluster("attic").get(job=None).message == "event"
    assert (total(Job), total(Failure), total(Log), total(Move)) == (230, 430, 861, 0)


def test_a_page_that_another_purger_is_moving_is_passed_with_one_read(archive):
    source, progress = clusters.get(), purge_jobs.Progress()
    ids = old_jobs(3)
    protocol.freeze(Job, source, clusters.get("attic"), ids)
    with CaptureQueriesContext(connections["default"]) as queries:
        assert purge_jobs._purge_batch(source, timezone.now(), progress, ids) == []
    assert (progress.missed, progress.kept) == (3, 0)
    assert len([query for query in queries if "jobmaster_cluster" not in query["sql"]]) == 1


def test_an_archive_holds_every_schedule_that_had_a_name(archive_anywhere):
    for _ in range(2):
        last = retired("report")
        coordinate()
    assert {schedule.name for schedule in Schedule.objects.in_cluster("attic")} == {"report", f"report~{last.pk.hex}"}
    assert total(Schedule) == 2


def test_an_archive_is_purged_only_by_its_own_ttl(archive_anywhere, configure):
    (kept,), _ = old_jobs(), old_jobs(age=40 * DAY)
    coordinate()
    with pytest.raises(ClusterArchived):
        purge_jobs.older_than(clusters.get("attic"), DAY)
    with pytest.raises(ClusterArchived):
        list(purge_jobs.purge_jobs(Job.objects.in_cluster("attic")))
    configure(CLUSTERS={"attic": {"RETENTION_TTL": "30d"}})
    coordinate("attic")
    assert Job.objects.in_cluster("attic").get().pk == kept


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_job_revived_while_it_is_archived_is_neither_lost_nor_doubled(archive, is_copied):
    revived, archived = add_history(old_jobs(2, "failed"))
    source = clusters.get()
    move = protocol.freeze(Job, source, clusters.get("attic"), [revived, archived])
    if is_copied:
        protocol.copy(source, move)
    jobmaster.get_job(revived).retry()
    coordinate()
    assert (rows_of(revived), rows_of(archived)) == ([("default", "queued")], [("attic", "failed")])
    assert total(Failure) == 2
    assert [job.pk for job in drain()] == [revived]


def test_a_job_that_finishes_again_replaces_its_stale_copy(archive):
    (pk,) = old_jobs(status="failed")
    source, attic = clusters.get(), clusters.get("attic")
    first = protocol.freeze(Job, source, attic, [pk])
    protocol.copy(source, first)
    jobmaster.get_job(pk).retry()
    protocol.finish(source, protocol.freeze(Job, source, attic, finish([pk])))
    protocol.finish(source, first)
    assert rows_of(pk) == [("attic", "succeeded")]


@pytest.mark.postgresql
def test_a_retry_that_waits_for_the_archivers_lock_revives_nothing(archive, configure, postgres):
    configure(CLUSTERS={"attic": {"DATABASE": "default"}})
    job, refusals = jobmaster.get_job(*old_jobs(status="failed")), []

    def retry():
        try:
            job.retry()
        except InvalidTransition as error:
            refusals.append(error)
        finally:
            connections.close_all()

    thread = threading.Thread(target=retry)
    with transaction.atomic(), postgres.connect() as observer:
        assert sum(purge_jobs.purge(purge_jobs.expired(clusters.get()))) == 1
        thread.start()
        wait_for(lambda: observer.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
    thread.join()
    assert (len(refusals), rows_of(job.pk)) == (1, [("attic", "failed")])


@pytest.mark.parametrize("step", ["freeze", "copy", "depart", "activate"])
def test_archiving_survives_a_kill_after_each_step(archive, processes, settings, step):
    add_history(old_jobs(3))
    dying = processes.start(
        "jobmaster_coordinator",
        "--once",
        env={"LAB_DIES_AFTER": f"job {step}"},
        JOBMASTER=settings.JOBMASTER | {"IMPORTS": ["tests.lab.dies_while_moving"]},
    )
    assert (dying.finish(), total(Move)) == (-signal.SIGKILL, 1)
    coordinate()
    assert Job.objects.in_cluster("attic").filter(move_id=None).count() == 3
    assert (total(Job), total(Failure), total(Move)) == (3, 3, 0)


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_nothing_is_deleted_while_the_archive_is_down(archive, processes, postgres):
    def accept_connections(is_up):
        name = connections["other"].settings_dict["NAME"]
        with postgres.connect() as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {is_up}")
            if not is_up:
                admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    add_history(old_jobs(5))
    connections["other"].close()
    accept_connections(False)
    try:
        processes.start("jobmaster_coordinator")
        problem = wait_for(Problem.objects.filter(duty="retention").first)
        assert "the cluster 'attic' in the database 'other'" in problem.message
        assert any("moved to the cluster 'attic'" in found["message"] for found in health.check("default")["problems"])
        assert (Job.objects.filter(move_id=None).count(), Failure.objects.count()) == (5, 5)
    finally:
        accept_connections(True)
    wait_for(lambda: not (Job.objects.exists() or Move.objects.exists() or Problem.objects.exists()))
    assert (Job.objects.in_cluster("attic").count(), total(Failure)) == (5, 5)


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.direct
def test_other_duties_go_on_while_the_archive_is_silent(archive, processes, postgres):
    with Proxy(postgres.port) as proxy:
        proxy.go_silent()
        databases = with_other_at(proxy.port)
        databases["other"]["OPTIONS"]["connect_timeout"] = 2
        old_jobs()
        processes.start("jobmaster_coordinator", DATABASES=databases)
        wait_for(Problem.objects.filter(duty="retention").exists)
        parent = nothing.enqueue()
        dependant = nothing.using(depends_on=[parent]).enqueue()
        # Behind the store's back, so that only the coordinator's sweep can notice.
        finish([parent.pk], age=0 * DAY)
        wait_for(Job.objects.filter(pk=dependant.pk, status="queued").exists)
        assert Problem.objects.filter(duty="retention").exists()


WRITES = {
    "enqueue": lambda job, schedule: nothing.using(cluster="attic").enqueue(),
    "enqueue_many": lambda job, schedule: nothing.using(cluster="attic").enqueue_many([()]),
    "enqueue by name": lambda job, schedule: jobmaster.enqueue(nothing.name, cluster="attic"),
    "create": lambda job, schedule: Job.objects.create(cluster="attic", name="x"),
    "bulk_create": lambda job, schedule: Job.objects.bulk_create([Job(cluster="attic", name="x")]),
    "bulk_update": lambda job, schedule: Job.objects.in_cluster("attic").bulk_update([job], ["name"]),
    "save": lambda job, schedule: job.save(),
    "save elsewhere": lambda job, schedule: setattr(job, "cluster", "default") or job.save(),
    "delete": lambda job, schedule: job.delete(),
    "update all": lambda job, schedule: Job.objects.in_cluster("attic").update(name="x"),
    "update into": lambda job, schedule: Job.objects.in_cluster("default").update(cluster="attic"),
    "delete all": lambda job, schedule: Job.objects.in_cluster("attic").delete(),
    "retry": lambda job, schedule: job.retry(),
    "retry all": lambda job, schedule: Job.objects.in_cluster("attic").retry(),
    "cancel": lambda job, schedule: job.cancel(),
    "create a log": lambda job, schedule: job.logs.create(created_at=timezone.now(), level=20),
    "update logs": lambda job, schedule: job.logs.update(message="x"),
    "delete a log": lambda job, schedule: job.logs.first().delete(),
    "create a failure": lambda job, schedule: job.failures.create(
        attempt=2, started_at=timezone.now(), finished_at=timezone.now()
    ),
    "save a failure": lambda job, schedule: job.failures.get().save(),
    "delete failures": lambda job, schedule: job.failures.all().delete(),
    "create a schedule's job": lambda job, schedule: schedule.jobs.create(name="x"),
    "clear a schedule's jobs": lambda job, schedule: schedule.jobs.clear(),
    "create a schedule": lambda job, schedule: hourly(cluster="attic"),
    "bulk_create schedules": lambda job, schedule: Schedule.objects.bulk_create([Schedule(cluster="attic")]),
    "save a schedule": lambda job, schedule: schedule.save(),
    "retire": lambda job, schedule: schedule.retire(),
    "trigger": lambda job, schedule: schedule.trigger(),
    "backfill": lambda job, schedule: schedule.backfill(timezone.now() - DAY, timezone.now()),
    "delete a schedule": lambda job, schedule: schedule.delete(),
    "update schedules": lambda job, schedule: Schedule.objects.in_cluster("attic").update(status="active"),
    "pause a lane": lambda job, schedule: lanes.set_paused(clusters.get("attic"), "default", True),
}


def test_an_archived_cluster_is_read_only_through_every_public_path(archive_anywhere, second_database):
    def everything():
        return [list(table(model, second_database).values()) for model in (Job, Failure, Log, Schedule)]

    (pk,) = add_history(old_jobs(status="failed"))
    table(Job, "default").update(schedule=retired())
    coordinate()
    before, accepted = everything(), []
    for name, write in WRITES.items():
        try:
            write(jobmaster.get_job(pk), Schedule.objects.in_cluster("attic").get())
            accepted.append(name)
        except ClusterArchived:
            pass
    assert accepted == []
    assert everything() == before


def test_an_instance_read_before_it_was_archived_is_read_only_too(archive, configure):
    configure(CLUSTERS={"attic": {"DATABASE": "default"}})
    stale = jobmaster.get_job(*old_jobs())
    coordinate()
    for write in (stale.save, stale.delete):
        with pytest.raises(ClusterArchived):
            write()


@pytest.mark.parametrize("method", ["add", "set", "update"])
@pytest.mark.parametrize("relation", ["jobs", "logs", "failures"])
def test_no_row_is_linked_into_an_archive_or_out_of_it(archive, configure, relation, method):
    def family(schedule):
        (pk,) = add_history(old_jobs())
        table(Job, "default").filter(pk=pk).update(schedule=schedule)
        return schedule if relation == "jobs" else Job.objects.get(pk=pk)

    def link(owner, donor):
        rows = getattr(donor, relation).all()
        if method == "update":
            rows.update(**{getattr(owner, relation).field.name: owner})
        else:
            getattr(getattr(owner, relation), method)(*(rows if method == "add" else [rows]))

    def everything():
        return [list(model.objects.order_by("pk").values()) for model in (Job, Failure, Log)]

    configure(CLUSTERS={"attic": {"DATABASE": "default"}})
    archived = family(retired())
    coordinate()
    live, other = family(hourly()), family(hourly("other"))
    before = everything()
    with transaction.atomic():
        for owner, donor in ((archived, live), (live, archived)):
            with pytest.raises(ClusterArchived):
                link(owner, donor)
        assert everything() == before
    link(live, other)
    assert not getattr(other, relation).exists()
