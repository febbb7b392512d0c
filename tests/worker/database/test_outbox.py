import sys

import pytest
from django.db import connection

from jobmaster.models import Failure, Job, Log
from jobmaster.process.troubles import Troubles
from jobmaster.store.cluster import clusters
from jobmaster.store.jobs.recover import recover
from jobmaster.store.jobs.start import start
from jobmaster.values.attempts import Ending, LogLine
from jobmaster.worker.database import refusals
from jobmaster.worker.database.outbox import Outbox
from tests.lab import jobs
from tests.support.outages import unreachable
from tests.worker.stand_ins import claim_all


class Site:
    def __init__(self, thread, clock):
        self.thread, self.clock, self.settled, self.troubles = thread, clock, [], Troubles()
        self.outbox = Outbox("default", thread, self.troubles, lambda claims, _: self.settled.extend(claims))

    def ended(self, count=1, ending=Ending.SUCCEEDED):
        jobs.nothing.enqueue_many([()] * count)
        return [claim.end(ending, self.clock.now) for claim in claim_all()]

    def step(self, seconds=0.02, running=(), times=1):
        for _ in range(times):
            self.outbox.step(self.clock.advance(seconds), list(running))
            self.thread.run()

    def store_among_others(self, ending=Ending.SUCCEEDED, **parts):
        """Returns the row of the one outcome that has these parts."""
        claims = self.ended(7)
        culprit = claims[4].end(ending, self.clock.now)
        for name, value in parts.items():
            setattr(culprit, name, value)
        self.outbox.add(claims)
        self.step(times=2)
        assert (set(self.settled), self.thread.errors) == (set(claims), [])
        assert set(Job.objects.exclude(pk=culprit.job.id).values_list("status", "error")) == {("succeeded", "")}
        assert self.codes == ["write_refused"]
        return Job.objects.get(pk=culprit.job.id)

    def lines(self, *messages, level=20):
        return [LogLine(self.clock.now, level, "lab", message) for message in messages]

    @property
    def codes(self):
        return [trouble["code"] for trouble in self.troubles.current()]


@pytest.fixture
def site(thread, clock):
    return Site(thread, clock)


def messages():
    return list(Log.objects.order_by("pk").values_list("message", flat=True))


def test_outcomes_gather_in_a_backlog_and_go_at_once_otherwise(site):
    site.outbox.add(first := site.ended(), more_to_come=True)
    site.step(0.15)
    assert site.settled == []
    site.outbox.add(second := site.ended())
    site.step(0)
    assert site.settled == first + second


def test_the_outcome_of_a_limited_job_never_waits(site):
    jobs.nothing.using(concurrency_limit=1).enqueue()
    site.outbox.add([claim_all()[0].end(Ending.SUCCEEDED, site.clock.now)], more_to_come=True)
    site.step(0)
    assert Job.objects.get().status == "succeeded"


def test_it_is_behind_until_heavy_outcomes_are_stored(site):
    claims = site.ended(4)
    for claim in claims:
        claim.result = '"' + "x" * 1_600_000 + '"'
    site.outbox.add(claims)
    assert site.outbox.is_behind
    site.step()
    assert (len(site.settled), site.outbox.is_behind) == (2, False)


def test_a_job_is_shown_as_running_only_once_it_has_taken_a_while(site):
    jobs.nothing.enqueue()
    (claim,) = claim_all()
    claim.started_at = site.clock.now
    for seconds, status in [(0.1, "claimed"), (0.3, "running")]:
        site.step(seconds, [claim])
        assert Job.objects.get().status == status


def test_a_running_jobs_lines_are_stored_once_and_then_let_go(site):
    jobs.nothing.enqueue()
    (claim,) = claim_all()
    claim.started_at, claim.logs = site.clock.now, site.lines("one")
    site.outbox.step(site.clock.advance(1), [claim])
    claim.logs += site.lines("two")
    site.outbox.add_news(claim)
    site.thread.run()
    assert (messages(), [line.message for line in claim.logs]) == (["one"], ["two"])
    site.outbox.step(site.clock.advance(1), [claim])
    claim.logs += site.lines("three")
    site.outbox.add([claim.end(Ending.SUCCEEDED, site.clock.now)])
    site.thread.run()
    site.step()
    assert (messages(), Job.objects.get().log_lines) == (["one", "two", "three"], 3)


def test_heavy_news_goes_in_turns_and_outcomes_go_between(site):
    jobs.nothing.enqueue_many([()] * 7)
    *running, done = claim_all()
    for claim in running:
        claim.started_at, claim.logs = site.clock.now, site.lines(*["line"] * 1000)
    site.outbox.add([done.end(Ending.SUCCEEDED, site.clock.now)])
    site.step(1, running)
    assert (site.settled, Log.objects.count()) == ([done], 5000)
    site.step(0, running)
    assert Log.objects.count() == 6000


@pytest.mark.direct
def test_an_outage_drops_nothing(site):
    claims = site.ended(5)
    claims[0].result, claims[0].logs = "7", site.lines("kept")
    site.outbox.add(claims)
    with unreachable("default"):
        site.step(10, times=5)
    assert (site.settled, site.codes) == ([], ["outcome_not_stored"])
    site.step(3, times=5)
    assert set(Job.objects.values_list("status", "error")) == {("succeeded", "")}
    assert (Job.objects.get(pk=claims[0].job.id).result, messages(), site.codes) == (7, ["kept"], [])


@pytest.mark.postgresql
@pytest.mark.direct
def test_a_locked_row_is_tried_again_and_becomes_a_trouble(site, postgres):
    locked, other = site.ended(2)
    site.outbox.add([locked, other])
    with postgres.connect(connection.settings_dict["NAME"]) as holder, holder.transaction():
        holder.execute("SELECT FROM jobmaster_job WHERE id = %s FOR UPDATE", [locked.job.id])
        site.step(times=2, seconds=1)
        assert (site.settled, site.codes) == ([other], [])
        site.step(30)
        assert site.codes == ["outcome_not_stored"]
    site.step(1)
    assert site.settled == [other, locked]


def test_a_level_that_overflows_is_brought_within_bounds(site):
    job = site.store_among_others(logs=site.lines("loud", level=sys.maxsize * 4), result="7")
    assert (job.status, job.result, Log.objects.get().level, messages()) == ("succeeded", 7, 50, ["loud"])
    assert "standard levels" in job.error


def test_only_the_refused_line_is_dropped(site, triggers):
    triggers.refuse("INSERT", "jobmaster_log", "NEW.message = 'poison'")
    job = site.store_among_others(logs=site.lines("one", "two", "poison", "four"), progress={"done": 1})
    assert messages() == ["one", "two", "The database refused this line.", "four"]
    assert (job.status, job.progress) == ("succeeded", {"done": 1})
    assert "not that one" in job.error
    assert job.error.endswith("so some lines of its log were dropped.")
    assert "not that one" not in str(site.troubles.current())


@pytest.mark.parametrize(
    "how",
    [
        {},
        pytest.param({"deferred": True}, marks=pytest.mark.postgresql),
        pytest.param({"by": "RAISE disk_full"}, marks=pytest.mark.postgresql),
        pytest.param({"by": "PERFORM no_such_function()"}, marks=pytest.mark.postgresql),
    ],
    ids=["trigger", "at the commit", "with an outage's code", "broken trigger"],
)
def test_a_refused_result_is_dropped_and_the_job_has_still_succeeded(site, triggers, how):
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.result IS NOT NULL", **how)
    job = site.store_among_others(result="7", logs=site.lines("kept"))
    assert (job.status, job.attempts, job.result, messages()) == ("succeeded", 1, None, ["kept"])
    assert job.error.endswith("so its result was dropped.")


def test_a_failure_whose_traceback_is_refused_is_still_retried(site, triggers):
    triggers.refuse("INSERT", "jobmaster_failure", "NEW.traceback <> ''")
    job = site.store_among_others(Ending.ERROR, error="ValueError: boom", traceback="poison")
    assert (job.status, job.retries_used) == ("queued", 1)
    assert Failure.objects.get().error.startswith("ValueError: boom The database refused")
    assert job.error.endswith("its traceback was dropped.")


@pytest.mark.parametrize(("ending", "status"), [(Ending.ERROR, "queued"), (Ending.FATAL, "failed")])
def test_an_attempt_ends_though_every_failure_row_is_refused(site, triggers, ending, status):
    triggers.refuse("INSERT", "jobmaster_failure", "true")
    job = site.store_among_others(ending, error="ValueError: boom", logs=site.lines("kept"))
    assert (job.status, job.attempts, messages(), Failure.objects.count()) == (status, 1, ["kept"], 0)
    assert job.error.startswith("ValueError: boom The database refused")
    assert job.error.endswith("so the attempt is missing from its failures.")


def test_a_vanished_workers_jobs_are_recovered_though_a_failure_row_is_refused(triggers):
    jobs.nothing.using(max_retries=0).enqueue_many([()] * 3)
    start(clusters.get(), claim_all())
    culprit = Job.objects.order_by("pk")[1]
    triggers.refuse("INSERT", "jobmaster_failure", f"NEW.job_id = '{culprit.pk.hex}'")
    assert recover(clusters.get()) == 3
    assert set(Job.objects.values_list("status", "error")) == {("failed", "Its worker vanished.")}
    assert [job.failures.count() for job in Job.objects.order_by("pk")] == [1, 0, 1]


def test_a_delay_past_the_end_of_time_is_dropped(site):
    assert "the delay that it asked for" in site.store_among_others(Ending.SNOOZED, delay=1e18).error


def test_a_job_whose_ending_is_refused_fails_and_is_not_run_again(site, triggers):
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.status = 'queued' AND OLD.status = 'claimed'")
    job = site.store_among_others(Ending.SNOOZED, delay=1)
    assert job.status == "failed"
    assert "its attempt ended as 'snoozed'" in job.error


def test_while_every_write_is_refused_outcomes_are_kept_whole(site, triggers):
    claims = site.ended(3)
    claims[0].result = "7"
    triggers.refuse("UPDATE", "jobmaster_job", "true")
    site.outbox.add(claims)
    site.step(3, times=3)
    assert (site.settled, site.codes) == ([], ["outcome_not_stored"])
    triggers.drop()
    site.step(3)
    assert set(Job.objects.values_list("status", "error")) == {("succeeded", "")}
    assert Job.objects.get(pk=claims[0].job.id).result == 7


def test_a_refusal_that_ends_while_it_is_being_mended_drops_nothing(site, triggers, monkeypatch):
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.result IS NOT NULL")
    would_settle = refusals.would_settle

    def until_the_first_refusal(cluster, claim):
        return would_settle(cluster, claim) or triggers.drop()

    monkeypatch.setattr(refusals, "would_settle", until_the_first_refusal)
    (claim,) = site.ended()
    claim.result = "7"
    site.outbox.add([claim])
    site.step(times=2)
    assert (Job.objects.values_list("status", "result", "error").get(), site.codes) == (("succeeded", 7, ""), [])


@pytest.mark.postgresql
def test_an_outcome_that_always_looks_like_an_outage_holds_up_no_other(site, triggers):
    cancelled = "PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(5)"
    triggers.refuse("UPDATE", "jobmaster_job", "NEW.result IS NOT NULL", by=cancelled)
    culprit, *others = site.ended(8)
    culprit.result = "7"
    site.outbox.add([culprit, *others])
    site.step(4, times=12)
    assert (set(site.settled), site.codes) == (set(others), ["outcome_not_stored"])


def test_a_running_jobs_refused_line_holds_up_no_other_jobs_news(site, triggers):
    triggers.refuse("INSERT", "jobmaster_log", "NEW.message = 'poison'")
    jobs.nothing.enqueue_many([()] * 2)
    culprit, other = running = claim_all()
    culprit.logs, other.logs = site.lines("poison", "later"), site.lines("fine")
    site.step(1000, running)
    site.step(1, running)
    assert (set(Job.objects.values_list("status", flat=True)), messages()) == ({"running"}, ["fine"])
    assert site.codes == ["write_refused"]
    site.outbox.add([culprit.end(Ending.SUCCEEDED, site.clock.now)])
    site.step(times=2)
    assert messages() == ["fine", "The database refused this line.", "later"]
