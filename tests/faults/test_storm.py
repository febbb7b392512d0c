"""A short storm passes the audit, and the audit notices when a safeguard is taken out."""

import signal

import psutil
import pytest

from tests.faults import report
from tests.faults.audit import LONGEST_ABSORBING, audit
from tests.faults.evidence import Evidence
from tests.faults.injections import FAULTS, Strike
from tests.faults.members import send
from tests.faults.site import ALIASES, LEASE, Site
from tests.faults.storm import Fault, Storm
from tests.lab.ledger import Ledger
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.postgresql, pytest.mark.direct, pytest.mark.slow]
SMALL_CAST = ("first worker", "second worker", "only producer")

# What the faults must have met. How soon each turns up depends on the machine, so the storm goes on until all have.
MUST_BE_MET = (
    "cluster = 'attic' AND name LIKE 'storm.flow.%' AND NOT is_copy",
    "metadata -> 'missed' IS NOT NULL",
    "name = 'storm.stuck' AND id IN (SELECT job_id FROM jobmaster_failure WHERE kind = 'timeout')",
    "error LIKE '%refused this outcome%'",
    "name LIKE 'storm.atomic.%' AND status = 'succeeded'",
    "name LIKE 'storm.atomic.%' AND status = 'failed'",
    "name LIKE 'storm.book.%'",
    "name LIKE 'storm.task.%'",
)
MOST_FAULTS = 10 * len(FAULTS)


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        yield site


def test_the_promises_hold_through_every_kind_of_fault(site, tmp_path):
    with Storm(site, tmp_path, seed=1, jobs_a_second=100) as storm:

        def has_met_all():
            count = "SELECT count(*) FROM jobmaster_job WHERE "
            unmet = next((jobs for jobs in MUST_BE_MET if not site.total(count + jobs, aliases=ALIASES)), None)
            assert not unmet or len(storm.faults) < MOST_FAULTS, f"No job has {unmet}"
            return not unmet

        storm.rage(jobs=500, faults=len(FAULTS), until=has_met_all)
        storm.calm()
        evidence = Evidence(storm)
        findings = audit(evidence)
    print(report.summary(evidence))
    assert not findings, report.failure(evidence, findings)
    assert {fault.kind for fault in storm.faults} == set(FAULTS)
    assert {row.cluster for row in evidence.rows} >= {"new", "attic"}
    assert any(row.missed for row in evidence.rows)
    assert any(row.name == "storm.stuck" and ["1", "timeout"] in row.failures for row in evidence.rows)
    assert any("refused this outcome" in row.error for row in evidence.rows)
    assert any((run.changes_seen or 0) > 1 for runs in evidence.runs.values() for run in runs)
    assert {row.status for row in evidence.rows if row.name.startswith("storm.atomic.")} == {"succeeded", "failed"}
    assert any(row.name.startswith("storm.flow.") and row.cluster == "attic" for row in evidence.rows)
    assert any(row.idempotency_key and len(evidence.enqueued[row.id]) > 1 for row in evidence.rows)


def freeze_while_it_runs_a_job(storm):
    """Returns the worker's processes. The fault goes on record, so that it explains the repeats that it causes."""
    worker = storm.members[0]
    holds_one = """
        SELECT count(*) FROM jobmaster_job JOIN jobmaster_worker ON jobmaster_worker.id = worker_id
        WHERE status = 'running' AND pid = %s AND jobmaster_job.started_at > now() - interval '600 ms'
    """

    def is_caught():
        send(frozen := worker.everybody(), signal.SIGSTOP)
        if storm.site.total(holds_one, [worker.process.pid]):
            return frozen
        send(frozen, signal.SIGCONT)

    storm.faults.append(Fault("SIGSTOP", Strike(worker.name, excuses=worker.process.pid), storm.began))
    return wait_for(is_caught)


def failed_checks(storm, **patience):
    storm.calm(**patience)
    evidence = Evidence(storm)
    findings = audit(evidence)
    assert f"seed {storm.seed}" in report.failure(evidence, findings)
    return {(finding.check, finding.cause) for finding in findings}


def test_the_audit_fails_without_fencing(site, tmp_path):
    with Storm(site, tmp_path, seed=2, kinds=["slow"], cast=SMALL_CAST, disabled="fencing") as storm:
        frozen = freeze_while_it_runs_a_job(storm)
        storm.members[-1].end(signal.SIGTERM)
        # Until the job has finished elsewhere, or the rightful outcome would cover up the stale one.
        lost = "SELECT job_id FROM jobmaster_failure WHERE kind = 'lost'"
        wait_for(lambda: site.query(f"SELECT id FROM jobmaster_job WHERE finished_at IS NOT NULL AND id IN ({lost})"))
        send(frozen, signal.SIGCONT)
        assert "each_attempt_has_one_outcome" in dict(failed_checks(storm))


def test_the_audit_fails_without_the_fence_of_the_statements_alone(site, tmp_path):
    """A plain success is kept behind a silent network until its job has been given up for lost."""
    cast, ledger = ("remote worker", "only coordinator", "only producer"), Ledger(tmp_path)
    with Storm(site, tmp_path, seed=5, kinds=["gated"], cast=cast, disabled="the statements' fence") as storm:
        worker = storm.members[0]
        pk = wait_for(lambda: ledger.entries("start"))[0]["job"]

        def status():
            return site.query("SELECT status FROM jobmaster_job WHERE id = %s", [pk])[0][0]

        storm.members[-1].end(signal.SIGTERM)
        worker.proxy.go_silent()
        storm.faults.append(Fault("silent network", Strike(worker.name, excuses=worker.process.pid), storm.began))
        ledger.open("go")
        wait_for(lambda: status() == "failed")
        worker.proxy.restore()
        wait_for(lambda: status() == "succeeded")
        assert ("each_attempt_has_one_outcome", "has 1 attempts, and outcomes for [1, 1]") in failed_checks(storm)


def test_the_audit_fails_without_the_fence_of_an_atomic_job(site, tmp_path):
    """Its runner goes on while its supervisor is frozen, and commits beside the one that has taken the job over."""
    ledger, kinds = Ledger(tmp_path), ["gated and atomic"]
    with Storm(site, tmp_path, seed=10, kinds=kinds, cast=SMALL_CAST, disabled="the runner's fence") as storm:
        supervisor = psutil.Process(wait_for(lambda: ledger.entries("start"))[0]["worker"])
        supervisor.suspend()
        storm.faults.append(Fault("SIGSTOP", Strike("a supervisor", excuses=supervisor.pid), storm.began))
        wait_for(lambda: len(ledger.entries("start")) == 2)
        ledger.open("go")
        wait_for(lambda: len(ledger.entries("called back")) == 2)
        supervisor.resume()
        assert ("effects_are_exactly_once", "is succeeded, and has 2 effects for 1 on record") in failed_checks(storm)


def test_the_audit_fails_if_jobs_resume_wrongly(site, tmp_path):
    kinds = ["exactly once, awkward", "exactly once"]
    with Storm(site, tmp_path, seed=11, kinds=kinds, cast=SMALL_CAST, disabled="resuming") as storm:
        resumed = "SELECT count(*) FROM jobmaster_job WHERE name LIKE 'storm.flow.%' AND status = 'succeeded'"
        deaf = "SELECT count(*) FROM jobmaster_job JOIN jobmaster_signal ON job_id = jobmaster_job.id"
        wait_for(lambda: site.total(resumed) and site.total(f"{deaf} WHERE blocked_on = 'signal'"))
        failed = dict(failed_checks(storm, patience=1))
        assert {"steps_are_kept_and_not_run_again", "no_signal_is_lost", "loops_skip_nothing"} <= set(failed)


def test_the_audit_fails_without_recovery(site, tmp_path):
    with Storm(site, tmp_path, seed=3, kinds=["slow"], cast=SMALL_CAST, disabled="recovery") as storm:
        freeze_while_it_runs_a_job(storm)
        storm.members[0].end(signal.SIGKILL, whole=True)
        assert ("everything_finished", "is still running") in failed_checks(storm, patience=2 * LEASE)


def test_the_audit_fails_if_a_repeat_met_no_fault_of_its_own(site, tmp_path):
    cast, ledger = ("only worker", "only producer"), Ledger(tmp_path)
    with Storm(site, tmp_path, seed=12, kinds=["gated"], cast=cast) as storm:
        wait_for(lambda: ledger.entries("start"))
        storm.members[0].end(signal.SIGKILL, whole=True)
        storm.faults.append(Fault("SIGKILL", Strike("another", excuses=storm.members[1].process.pid), storm.began))
        ledger.open("go")
        assert set(dict(failed_checks(storm))) == {"repeats_have_a_cause"}


@pytest.mark.parametrize("kind", ["limited", "two limits", "shared and limited"])
def test_the_audit_fails_without_the_limit_check(site, tmp_path, kind):
    with Storm(site, tmp_path, seed=4, kinds=[kind], cast=SMALL_CAST, disabled="limits") as storm:
        wait_for(lambda: len(Ledger(tmp_path).entries("end")) >= 30)
        assert "limits_held" in dict(failed_checks(storm))


def test_the_audit_fails_if_a_stopped_jobs_statement_goes_on(site, tmp_path):
    with Storm(site, tmp_path, seed=6, kinds=["stuck"], cast=SMALL_CAST, disabled="cancelling") as storm:
        wait_for(lambda: Ledger(tmp_path).entries("overlap"))
        causes = [cause for check, cause in failed_checks(storm) if check == "stopped_statements_ended"]
        assert sorted(cause.split()[0] for cause in causes) == ["began", "was"]


def test_the_audit_fails_if_a_refused_outcome_is_not_mended(site, tmp_path):
    with Storm(site, tmp_path, seed=7, kinds=["refused"], cast=SMALL_CAST, disabled="mending") as storm:
        wait_for(lambda: len(Ledger(tmp_path).entries("end")) >= 3)
        assert ("refusals_hit_only_their_cause", "never had its outcome stored") in failed_checks(storm, patience=LEASE)


def test_the_audit_fails_if_a_unique_job_does_not_wait_for_its_callers(site, tmp_path):
    with Storm(site, tmp_path, seed=8, kinds=["hot"], cast=SMALL_CAST, disabled="pins") as storm:

        def has_missed_a_change():
            notes = [text.split()[-1] for (text,) in site.query("SELECT text FROM lab_note")]
            return any(notes.count(run["job"]) > run["changes"] for run in Ledger(tmp_path).entries("saw"))

        wait_for(has_missed_a_change)
        assert "every_change_was_seen" in dict(failed_checks(storm))


def test_the_audit_fails_if_a_hot_key_absorbs_for_ever(site, tmp_path):
    cast = (*SMALL_CAST, "second producer")
    with Storm(site, tmp_path, seed=9, kinds=["hot"], cast=cast, disabled="the end of absorbing") as storm:

        def has_starved():
            calls, first = Ledger(tmp_path).entries("enqueued"), {}
            spans = (call["began"] - first.setdefault(call["ids"]["hot"][0], call["began"]) for call in calls)
            return max(spans, default=0) > LONGEST_ABSORBING + 2

        wait_for(has_starved)
        assert "hot_keys_kept_running" in dict(failed_checks(storm))
