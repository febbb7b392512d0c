"""A short storm passes the audit, and the audit notices when a safeguard is taken out."""

import signal

import pytest

from tests.faults import report
from tests.faults.audit import audit
from tests.faults.evidence import Evidence
from tests.faults.injections import FAULTS, Strike
from tests.faults.members import send
from tests.faults.site import LEASE, Site
from tests.faults.storm import Fault, Storm
from tests.lab.ledger import Ledger
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.postgresql, pytest.mark.direct]
SMALL_CAST = ("first worker", "second worker", "only producer")


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        yield site


def test_the_promises_hold_through_every_kind_of_fault(site, tmp_path):
    with Storm(site, tmp_path, seed=1, jobs_a_second=100) as storm:
        storm.rage(jobs=500, faults=len(FAULTS))
        storm.calm()
        evidence = Evidence(storm)
        findings = audit(evidence)
    print(report.summary(evidence))
    assert not findings, report.failure(evidence, findings)
    assert {fault.kind for fault in storm.faults} == set(FAULTS)
    assert {row.cluster for row in evidence.rows} >= {"new", "attic"}
    assert any(row.missed for row in evidence.rows)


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


def test_the_audit_fails_without_recovery(site, tmp_path):
    with Storm(site, tmp_path, seed=3, kinds=["slow"], cast=SMALL_CAST, disabled="recovery") as storm:
        freeze_while_it_runs_a_job(storm)
        storm.members[0].end(signal.SIGKILL, whole=True)
        assert ("everything_finished", "is still running") in failed_checks(storm, patience=2 * LEASE)


def test_the_audit_fails_without_the_limit_check(site, tmp_path):
    with Storm(site, tmp_path, seed=4, kinds=["limited"], cast=SMALL_CAST, disabled="limits") as storm:
        wait_for(lambda: len(Ledger(tmp_path).entries("end")) >= 30)
        assert "limits_held" in dict(failed_checks(storm))
