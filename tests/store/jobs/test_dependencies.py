import signal
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import transaction
from django.db.models import Count

import jobmaster
from jobmaster import job
from jobmaster.exceptions import InvalidOption
from jobmaster.models import Dependency, Job
from jobmaster.store.cluster.lookup import dependencies_of
from jobmaster.testing import drain
from tests.lab import jobs
from tests.store.jobs.steps import elsewhere, succeed, take
from tests.store.rows import both_databases, coordinate
from tests.support.waiting import wait_for, wait_for_status, wait_until_finished

pytestmark = pytest.mark.django_db(transaction=True)
failing = jobs.fail.using(max_retries=0)


def statuses(*made):
    return [jobmaster.get_job(one.pk).status for one in made]


def test_a_dependant_waits_for_all_its_parents():
    early, late = jobs.echo.enqueue(), jobs.echo.using(run_after="1h").enqueue()
    child = jobs.echo.using(depends_on=[early, str(late.pk)]).enqueue()
    assert drain() == [early]
    assert statuses(child) == ["blocked"]
    assert drain("1h") == [late, child]


def test_parents_that_have_already_finished():
    good, bad = jobs.echo.enqueue(), failing.enqueue()
    drain(raise_errors=False)
    assert jobs.echo.using(depends_on=good, run_after="1h").enqueue().status == "held"
    assert jobs.echo.using(depends_on=Job.objects.filter(pk=good.pk)).enqueue().status == "queued"
    assert jobs.echo.using(depends_on=[good, bad]).enqueue().status == "cancelled"
    assert jobs.echo.using(depends_on=[]).enqueue().status == "queued"


@pytest.mark.slow
def test_a_failure_cancels_a_chain_of_any_length_and_retry_revives_it():
    chain = [jobs.fail.using(max_retries=0).enqueue(times=1)]
    for _ in range(60):
        chain.append(jobs.echo.using(depends_on=chain[-1]).enqueue())
    drain(raise_errors=False)
    assert statuses(*chain) == ["failed"] + ["cancelled"] * 60
    assert jobmaster.get_job(chain[1].pk).error == f"It depends on job {chain[0].pk}, which ended as failed."
    chain[1].retry()
    assert chain[1].status == "cancelled"
    assert Job.objects.retry() == 61
    assert drain() == chain


def test_a_cancelled_or_deleted_parent_cancels_too():
    cancelled, deleted = (jobs.echo.using(run_after="1h").enqueue() for _ in range(2))
    children = [jobs.echo.using(depends_on=parent).enqueue() for parent in (cancelled, deleted)]
    cancelled.cancel()
    assert statuses(*children) == ["cancelled", "blocked"]
    deleted.delete()
    drain()
    assert statuses(*children) == ["cancelled", "cancelled"]


def test_a_revived_parent_is_waited_for_again():
    bad, slow = failing.enqueue(), jobs.echo.using(run_after="1h").enqueue()
    summary = jobs.summarise.using(depends_on=[bad, slow]).enqueue()
    drain(raise_errors=False)
    bad.retry()
    slow.cancel()
    assert statuses(summary) == ["blocked"]
    assert drain(raise_errors=False)[-1].result == {"cancelled": 1, "failed": 1}


def test_parents_must_exist_in_the_same_cluster(configure):
    configure(CLUSTERS={"eu": {}})
    with pytest.raises(InvalidOption, match="there is no job"):
        jobs.echo.using(depends_on=[uuid4()]).enqueue()
    with pytest.raises(InvalidOption, match="is in the cluster 'eu'"):
        jobs.echo.using(depends_on=jobs.echo.using(cluster="eu").enqueue()).enqueue()
    with pytest.raises(InvalidOption, match="must be jobs or their ids"):
        jobs.echo.using(depends_on=[42])
    assert Job.objects.count() == 1


@pytest.mark.slow
def test_a_summary_of_many_jobs_runs_once_after_the_last(processes, ledger):
    processes.worker()
    processes.worker()
    with transaction.atomic():
        parents = jobs.nothing.enqueue_many([()] * 3000) + failing.enqueue_many([()] * 30)
        summary = jobs.summarise.using(depends_on=parents).enqueue()
        fan_out = jobs.mark.using(depends_on=summary).enqueue_many([("after",)] * 600)
    wait_until_finished(Job.objects)
    assert wait_for_status(summary, "succeeded").result == {"failed": 30, "succeeded": 3000}
    assert (summary.attempts, len(ledger.labels())) == (1, len(fan_out))


@pytest.mark.postgresql
def test_a_dependant_that_commits_after_its_parent_finished_and_whose_process_then_dies(processes, ledger):
    processes.worker()
    parent = jobs.mark.enqueue(gate="go")
    with transaction.atomic():
        child = jobs.echo.using(depends_on=parent).enqueue()
        ledger.open("go")
        wait_for_status(parent, "succeeded")
        # What a death right after the commit would lose.
        transaction.get_connection().run_on_commit.clear()
    wait_for_status(child, "succeeded")
    assert not Dependency.objects.filter(pending=True).exists()


@pytest.mark.slow
def test_on_failure_follows_a_final_failure_of_any_cause(processes, ledger):
    options = {"on_failure": jobs.echo, "max_retries": 0}
    doomed = processes.worker()
    lost = wait_for_status(jobs.mark.using(**options).enqueue(gate="never"), "running")
    doomed.signal_all(signal.SIGKILL)
    lost.release()
    failed = [
        lost,
        jobs.fail.using(**options).using(max_retries=2).enqueue(),
        jobs.die.using(**options).enqueue(),
        jobs.mark.using(**options, timeout="200ms").enqueue(gate="never"),
    ]
    jobs.fail.using(on_failure=jobs.echo.name).enqueue(times=1)
    jobs.mark.using(**options).enqueue().cancel()
    processes.worker()
    wait_for(lambda: statuses(*failed) == ["failed"] * 4)
    wait_until_finished(Job.objects)
    handled = Job.objects.filter(name=jobs.echo.name).values_list("result", flat=True)
    assert sorted(handled) == sorted(one.pk for one in failed)


def test_a_handler_that_does_not_fit_cannot_keep_a_failure_from_being_stored():
    misfit = job(name="lab.misfit")(lambda: None)
    made = failing.using(on_failure=misfit).enqueue()
    with pytest.raises(jobmaster.exceptions.InvalidPayload, match=r"do not fit lab\.misfit"):
        drain(raise_errors=False)
    assert statuses(made) == ["failed"]
    assert Job.objects.get(name="lab.misfit").args == [made.pk]


@pytest.mark.postgresql
def test_a_dependant_born_while_its_parents_success_is_being_committed_needs_no_sweep():
    parent = jobs.echo.enqueue()
    claims = take()
    with transaction.atomic():
        succeed(claims)
        child = elsewhere(jobs.echo.using(depends_on=parent).enqueue)
        assert child.status == "blocked"
    assert statuses(child) == ["queued"]


def test_dependencies_come_in_the_order_given_also_after_a_retry():
    a, b, c = jobs.echo.enqueue(), jobs.echo.enqueue(), failing.enqueue(times=1)
    jobs.echo.using(depends_on=[a, b, c]).enqueue()
    child = jobs.echo.using(depends_on=[c, a, b, a], allow_failed_dependencies=True).enqueue()
    drain(raise_errors=False)
    parents = dependencies_of(child.pk)
    assert (list(parents), parents.first(), parents.last()) == ([c, a, b], c, b)
    assert list(parents.values_list("status", flat=True)) == ["failed", "succeeded", "succeeded"]
    # The order is no column of a group.
    assert dict(parents.values_list("status").annotate(Count("pk"))) == {"failed": 1, "succeeded": 2}
    assert len(parents.values("status").distinct()) == 2
    assert parents.retry() == 1
    drain()
    assert list(dependencies_of(child.pk)) == [c, a, b]


@both_databases
@pytest.mark.parametrize("forwarded", ["none", "some", "all"])
def test_dependencies_come_in_the_order_given_wherever_a_migration_has_left_them(migrate, forwarded):
    delays = {"none": [0, 0, 0], "some": ["1d", 0, 0], "all": ["1d"] * 3}[forwarded]
    a, b, c = (jobs.echo.using(run_after=delay).enqueue() for delay in delays)
    drain()
    child = jobs.echo.using(depends_on=[c, a, b], run_after="1d").enqueue()
    migrate()
    coordinate()
    assert jobmaster.get_job(child.pk).cluster == "new"
    assert list(dependencies_of(child.pk)) == [c, a, b]
    assert list(dependencies_of(child.pk).values_list("pk", flat=True)) == [c.pk, a.pk, b.pk]
    assert list(dependencies_of(child.pk).values_list("name").annotate(Count("pk"))) == [(jobs.echo.name, 3)]


@pytest.mark.parametrize("fits", [True, False])
def test_a_handler_inherits_the_failed_jobs_metadata(fits):
    key = "{metadata[tenant]}" if fits else "{metadata[absent]}"

    @job(metadata={"tenant": "public", "team": "ops"}, concurrency_limit=1, concurrency_key=key, takes_context=True)
    def alert(context, job_id):
        return context.metadata

    inherited = {"tenant": "acme", "price": Decimal("1.10")}
    failing.using(on_failure=alert, metadata=inherited).enqueue()
    _, handler = drain(raise_errors=False)
    assert handler.result == {"team": "ops"} | inherited
    assert handler.concurrency_key == ("acme" if fits else None)
