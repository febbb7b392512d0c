"""Clusters in the settings, in rows, and in both."""

import uuid
from datetime import timedelta

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import transaction

import jobmaster
from jobmaster.api import registry
from jobmaster.exceptions import PriorityDisabled, UnknownCluster, UnknownJob
from jobmaster.models import Cluster, Job, Move, Schedule
from jobmaster.store.cluster import clusters
from jobmaster.testing import drain
from tests.lab.jobs import nothing
from tests.store.rows import both_databases, finish, hourly
from tests.support.waiting import wait_for_status

pytestmark = both_databases
ARCHIVED = {"MODE": "archived"}

# The other clusters, the keys of the cluster "x", the key at fault, and the cause.
BROKEN = [
    ({}, {"TRANSIENT_THRESHOLD": "25h"}, "TRANSIENT_THRESHOLD", "at most"),
    ({}, {"RETENTION_TTL": "9m"}, "RETENTION_TTL", "at least 10m"),
    ({}, {"DISABLED_PRIORITIES": ["Medium"]}, "DISABLED_PRIORITIES", "medium"),
    ({}, {"DISABLED_PRIORITIES": ["urgent"]}, "DISABLED_PRIORITIES", "urgent"),
    ({}, {"TIME_ZONE": "Mars/Olympus"}, "TIME_ZONE", "Mars/Olympus"),
    ({}, {"DEFAULT_MAX_RETRIES": -1}, "DEFAULT_MAX_RETRIES", "0"),
    ({}, {"MAX_MESSAGE_BYTES": 0}, "MAX_MESSAGE_BYTES", "no limit"),
    ({}, {"MODE": "migrating"}, "MODE", "MIGRATE_TO"),
    ({}, {"MIGRATE_TO": "nowhere"}, "MIGRATE_TO", "no cluster 'nowhere'"),
    ({}, {"MIGRATE_TO": "x"}, "MIGRATE_TO", "must be active"),
    ({"y": ARCHIVED}, {"MIGRATE_TO": "y"}, "MIGRATE_TO", "must be active"),
    ({"z": {}, "y": {"MIGRATE_TO": "z"}}, {"MIGRATE_TO": "y"}, "MIGRATE_TO", "must be active"),
    ({"y": {}}, ARCHIVED | {"MIGRATE_TO": "y"}, "MIGRATE_TO", "archived cluster cannot migrate"),
    ({}, {"ARCHIVE_TO": "nowhere"}, "ARCHIVE_TO", "no cluster 'nowhere'"),
    ({"y": {}}, {"ARCHIVE_TO": "y"}, "ARCHIVE_TO", "must be an archived cluster"),
    ({}, ARCHIVED | {"ARCHIVE_TO": "x"}, "ARCHIVE_TO", "cycle"),
]


def start_up():
    apps.get_app_config("jobmaster").ready()


def row(name, keys):
    return Cluster(name=name, **{key.lower(): value for key, value in keys.items()})


@pytest.mark.parametrize(("others", "keys", "key", "cause"), BROKEN)
def test_a_rule_holds_for_rows_and_at_start_up(configure, others, keys, key, cause):
    for name, other in others.items():
        row(name, other).save()
    for check in (Cluster.clean, Cluster.save):
        with pytest.raises(ValidationError) as refusal:
            check(row("x", keys))
        assert cause in refusal.value.message_dict[key.lower()][0]

    configure(CLUSTERS={"default": {}, "x": keys} | others)
    with pytest.raises(ImproperlyConfigured, match=f"'x'.*{key}.*{cause}"):
        start_up()


def test_a_cycle_of_two_archives_is_refused(configure):
    first = Cluster.objects.create(name="a", mode="archived")
    Cluster.objects.create(name="b", mode="archived", archive_to="a")
    first.archive_to = "b"
    with pytest.raises(ValidationError, match="cycle"):
        first.clean()
    configure(CLUSTERS={"default": {}, "a": ARCHIVED | {"ARCHIVE_TO": "b"}, "b": ARCHIVED | {"ARCHIVE_TO": "a"}})
    with pytest.raises(ImproperlyConfigured, match="cycle"):
        start_up()


def test_a_cluster_cannot_be_changed_or_deleted_from_under_another():
    target = Cluster.objects.create(name="new")
    source = Cluster.objects.create(name="old", migrate_to=" new ")
    assert (source.mode, clusters.get("old").migrate_to) == ("migrating", "new")
    target.mode = "archived"
    for change in (target.save, target.delete):
        with pytest.raises(ValidationError, match="migrate_to of the cluster 'old'"):
            change()
    source.migrate_to = ""
    source.save()
    assert clusters.get("old").mode == "active"
    target.delete()
    assert "new" not in clusters.every()


@pytest.mark.parametrize(
    "add_work",
    [
        lambda: nothing.using(cluster="old").enqueue(),
        lambda: hourly(cluster="old"),
        lambda: Move.objects.create(cluster="old", ids=[]),
    ],
    ids=["job", "schedule", "move"],
)
def test_unfinished_work_blocks_archiving_and_deleting(add_work):
    cluster = Cluster.objects.create(name="old")
    work = add_work()
    cluster.mode = "archived"
    for change in (cluster.save, cluster.delete):
        with pytest.raises(ValidationError, match="still has"):
            change()
    work.delete()
    cluster.save()
    assert clusters.get("old").is_archived


def test_history_blocks_deleting():
    cluster = Cluster.objects.create(name="old")
    finish([nothing.using(cluster="old").enqueue().pk])
    with pytest.raises(ValidationError, match="still has jobs"):
        cluster.delete()


def test_a_key_in_the_settings_wins_and_is_never_copied_into_the_row(configure):
    configure(CLUSTERS={"default": {}, "eu": {"DEFAULT_TIMEOUT": "5m", "RETENTION_TTL": None}})
    clusters.create_declared(using="default")
    cluster = Cluster.objects.get(name="eu")
    assert cluster.default_timeout == timedelta(minutes=1)
    cluster.default_timeout, cluster.default_max_retries, cluster.retention_ttl = "2m", 7, "1h"
    cluster.save()
    clusters.create_declared(using="default")

    job = nothing.using(cluster="eu").enqueue()
    assert (job.timeout, job.max_retries, clusters.get("eu").retention_ttl) == (timedelta(minutes=5), 7, None)
    assert nothing.enqueue().max_retries == 3
    assert Cluster.objects.get(name="eu").default_timeout == timedelta(minutes=2)


@pytest.mark.slow
def test_a_running_worker_serves_a_cluster_that_is_added_as_a_row(processes):
    processes.worker("--processes", 1)
    Cluster.objects.create(name="added")
    assert wait_for_status(nothing.using(cluster="added").enqueue(), "succeeded").cluster == "added"


@pytest.fixture
def only_plain_jobs():
    registry.definitions.clear()
    registry.definitions[nothing.name] = nothing


def _define_a_job():
    jobmaster.job(name="lab.lowly", priority="very_low")(lambda: None)


def _define_a_schedule():
    jobmaster.schedule(name="lowly", every="1h", priority="very_low")(nothing)


@pytest.mark.parametrize("define", [_define_a_job, _define_a_schedule])
def test_code_that_wants_a_disabled_priority_stops_start_up_and_the_rows_change(configure, only_plain_jobs, define):
    configure(CLUSTERS={"default": {}, "eu": {"DISABLED_PRIORITIES": ["very_low"]}})
    define()
    start_up()
    with pytest.raises(ValidationError, match="lowly has the priority very low"):
        Cluster(name="default", disabled_priorities=["very_low"]).clean()
    configure(CLUSTERS={"default": {"DISABLED_PRIORITIES": ["very_low"]}})
    with pytest.raises(ImproperlyConfigured, match="lowly has the priority very low"):
        start_up()


def test_a_disabled_priority_refuses_calls_and_schedules_but_still_drains(configure):
    lowly = nothing.using(priority="very_low")
    waiting = lowly.enqueue()
    configure(CLUSTERS={"default": {"DISABLED_PRIORITIES": ["VeryLow"]}})
    for call in (lowly.enqueue, lambda: lowly.enqueue_many([()]), lambda: hourly(priority="very_low")):
        with pytest.raises(PriorityDisabled):
            call()
    assert not Schedule.objects.exists()
    assert [job.pk for job in drain()] == [waiting.pk]


def test_jobs_are_found_in_their_clusters_database(migrate):
    here, there = nothing.enqueue(), nothing.using(cluster="new").enqueue()
    assert [Job.objects.in_cluster(name).get() for name in ("default", "new")] == [here, there]
    assert list(Job.objects.all()) == [here]
    assert jobmaster.get_job(f" {str(there.pk).upper()} ").cluster == "new"
    with pytest.raises(UnknownCluster, match="default, new"):
        Job.objects.in_cluster("nowhere")
    for unknown in (uuid.uuid4(), "42"):
        with pytest.raises(UnknownJob):
            jobmaster.get_job(unknown)


@pytest.mark.parametrize("commits", [True, False])
def test_a_job_waits_for_the_only_open_transaction_even_on_another_database(migrate, commits):
    elsewhere = nothing.using(cluster="new")
    with transaction.atomic():
        ids = {elsewhere.enqueue().pk, *elsewhere.enqueue_many([(), ()])}
        with transaction.atomic():
            elsewhere.enqueue()
            transaction.set_rollback(True)
        assert not Job.objects.in_cluster("new").exists()
        transaction.set_rollback(not commits)
    assert {job.pk for job in Job.objects.in_cluster("new")} == (ids if commits else set())
